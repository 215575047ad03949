/*
 * topic_table.h
 *		The topics that a relay has seen, which of them are held, and when each is retried.
 *
 * From a topic's first failure in the live stream until none of its events is queued any more, that stream
 * parks its events, so that they stay in order behind the ones that the retry stream is sending.  Retried
 * dead letters give the retry stream work without that.
 *
 * Only topic_table_reset() and topic_table_load_holds() take time in proportion to the number of topics.
 */
#ifndef OUTBOX_RELAY_TOPIC_TABLE_H
#define OUTBOX_RELAY_TOPIC_TABLE_H

#include "catalog/event.h"
#include "lib/ilist.h"
#include "lib/pairingheap.h"
#include "relay/reporter.h"
#include "relay/stream_kind.h"
#include "sink/sink.h"
#include "utils/hsearch.h"

/* What a topic waits for.  It follows from the other fields of RelayTopic; see choose_queue(). */
typedef enum TopicQueue
{
	QUEUE_NONE,
	QUEUE_UNPARKED,	   /* it has failed, and the live stream has yet to park its events */
	QUEUE_READY,	   /* its turn in the retry stream */
	QUEUE_BACKING_OFF, /* next_attempt_at, after a failure */
	QUEUE_PROBING,	   /* the result of its probe */
	QUEUE_DUE,		   /* its turn in the retry stream, for the first attempt after a failure */
	QUEUE_COUNT
} TopicQueue;

typedef struct RelayTopic
{
	Bytes name;			/* the hash key; points into the report */
	TopicReport report; /* "delivered" counts from the last topic_table_publish() */
	bool report_changed;
	slist_node changed_node;

	/* A handle is valid while its epoch is that of the stream's Publisher. */
	SinkTopic *sink_topics[STREAM_COUNT];
	uint64 sink_epochs[STREAM_COUNT];
	SinkTopicState sink_state;

	bool parks_events;		 /* the live stream sends none of its events */
	bool has_queued;		 /* some of its events may be queued or retrying */
	Position first_queued;	 /* a lower bound of their positions, unless some have been retried or released */
	MonotonicTime parked_at; /* when the live stream last parked one */
	int batch_size;			 /* of the retry stream's next batch */
	Position suspect;		 /* of an event that must be sent alone; or 0 */
	MonotonicTime next_attempt_at;
	bool probing;
	bool attempt_due;
	bool hold_in_history; /* the history has a row for the current hold */

	TopicQueue queue;
	dlist_node queue_node;		   /* in TopicTable.queues, unless it is in the heap */
	pairingheap_node backoff_node; /* for QUEUE_BACKING_OFF */
	dlist_node active_node;

	MonotonicTime next_dead_letter_history_at; /* limits the rate of history rows for dead letters */
} RelayTopic;

typedef struct TopicTable
{
	EventLoop *loop;
	StatusReporter *reporter;

	MemoryContext context;
	HTAB *by_name;
	RelayTopic *last_found;

	dlist_head queues[QUEUE_COUNT]; /* each in round-robin order */
	int queue_lengths[QUEUE_COUNT];
	pairingheap *backoffs; /* by next_attempt_at */
	dlist_head active;	   /* the topics that are in any queue */
	int active_count;
	int held_count; /* topics that park their events or are failing */

	slist_head changed; /* the topics with report_changed */
	bool holds_changed; /* a topic has been held, released or has failed since topic_table_publish() */
} TopicTable;

extern void topic_table_init(TopicTable *table, StatusReporter *reporter);

/* Keep only the topics that shared memory reports as held.  No sink may be open. */
extern void topic_table_reset(TopicTable *table, bool keep_backoffs);

/* Park the events of the topics that have queued events.  Those with only retrying ones keep their back-off.
 */
extern void topic_table_load_holds(TopicTable *table, const Outbox *outbox, bool hold_keys);

/* Adds the topic if it is new.  The result is valid until topic_table_reset(). */
extern RelayTopic *topic_table_find(TopicTable *table, Bytes name);

/* Back off if the error's scope is the topic.  After a failure in the live stream, park its events. */
extern void topic_table_record_failure(TopicTable *table, RelayTopic *topic, StreamKind stream,
									   const SinkError *error);

/* End the topic's back-off. */
extern void topic_table_record_success(TopicTable *table, RelayTopic *topic);

/* The same, since only this event was at fault, and add the dead letter to the history. */
extern void topic_table_record_dead_letter(TopicTable *table, RelayTopic *topic, const Event *event,
										   const SinkError *error);

/* Record that the topic has queued or retrying events from this position on. */
extern void topic_table_record_queued(TopicTable *table, RelayTopic *topic, Position position);

/* Record that it has none, so that the live stream sends its events. */
extern void topic_table_release(TopicTable *table, RelayTopic *topic);

/* The same for all topics in QUEUE_UNPARKED. */
extern void topic_table_release_unparked(TopicTable *table);

/* The first topic of a queue, or NULL. */
extern RelayTopic *topic_table_get_first(const TopicTable *table, TopicQueue queue);

/* Make a topic the last of its queue, which must not be QUEUE_NONE or QUEUE_BACKING_OFF. */
extern void topic_table_move_to_back(TopicTable *table, RelayTopic *topic);

/* Successive calls return each active topic in turn.  There must be one. */
extern RelayTopic *topic_table_rotate_active(TopicTable *table);

/* Move a topic to QUEUE_PROBING; and out of it or QUEUE_BACKING_OFF, to QUEUE_DUE if attempt_due is set. */
extern void topic_table_begin_probe(TopicTable *table, RelayTopic *topic);
extern void topic_table_end_probe(TopicTable *table, RelayTopic *topic, bool attempt_due);

/* When the retry stream next has work; 0 if it has none. */
extern MonotonicTime topic_table_get_next_attempt_time(const TopicTable *table);

/* Copy the changed reports to shared memory. */
extern void topic_table_publish(TopicTable *table);

static inline void
topic_table_mark_changed(TopicTable *table, RelayTopic *topic)
{
	if (likely(topic->report_changed))
		return;
	topic->report_changed = true;
	slist_push_head(&table->changed, &topic->changed_node);
}

static inline void
topic_table_record_parked(const TopicTable *table, RelayTopic *topic)
{
	topic->parked_at = table->loop->now;
}

static inline void
topic_table_set_first_queued(RelayTopic *topic, Position position)
{
	topic->first_queued = position;
}

static inline void
topic_table_double_batch_size(RelayTopic *topic, int max_batch_size)
{
	topic->batch_size = Min(2 * topic->batch_size, max_batch_size);
}

static inline void
topic_table_set_suspect(RelayTopic *topic, Position suspect, int batch_size)
{
	topic->suspect = suspect;
	topic->batch_size = batch_size;
}

static inline void
topic_table_set_sink_topic(RelayTopic *topic, StreamKind stream, SinkTopic *sink_topic, uint64 epoch)
{
	topic->sink_topics[stream] = sink_topic;
	topic->sink_epochs[stream] = epoch;
}

static inline void
topic_table_count_delivery(TopicTable *table, RelayTopic *topic)
{
	topic->report.delivered++;
	topic_table_mark_changed(table, topic);
}

#endif
