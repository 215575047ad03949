/*
 * publisher.h
 *		A stream's sink, and the handling of the failures that are the cluster's.
 */
#ifndef OUTBOX_RELAY_PUBLISHER_H
#define OUTBOX_RELAY_PUBLISHER_H

#include "relay/lifecycle.h"
#include "relay/relay_config.h"
#include "relay/topic_table.h"
#include "relay/transaction_limit.h"

/* Without transactions a publisher is only ever closed or ready.  cursor_recovery.c drives the others. */
typedef enum PublisherState
{
	PUBLISHER_CLOSED,
	PUBLISHER_CHECKING_OWNER,	/* reads the broker's cursor without fencing, to see which server wrote it */
	PUBLISHER_RECOVERING,		/* fences, and reads that cursor */
	PUBLISHER_RECOVERING_RETRY, /* the same for the retry stream's, after exactly_once is turned off */
	PUBLISHER_SYNCING,			/* waits until the journal entry that includes it is durable */
	PUBLISHER_CLAIMING,			/* writes the cursor as this server's */
	PUBLISHER_READY
} PublisherState;

/* What a publisher has learned from its sinks.  It outlives each of them. */
typedef struct PublisherHealth
{
	bool unreachable;	 /* the cluster's last response was a failure */
	bool throttled;		 /* the sink reports that the cluster is slow */
	bool timed_out;		 /* a broker transaction has timed out, and none with events has committed since */
	bool has_response;	 /* an event has been acknowledged or rejected since then */
	bool cursor_is_ours; /* no other server can have claimed the broker's cursor since it was last read */
	bool one_in_flight;	 /* for the next sink; see SinkConfig */
	int failure_count;	 /* consecutive failures of the cluster */
	MonotonicTime reopen_at;
} PublisherHealth;

typedef struct BatchLimit
{
	int max_events;
	int64 max_bytes;
} BatchLimit;

/* As in SinkConfig. */
typedef struct PublisherCallbacks
{
	void (*acknowledged)(void *arg, uint64 token);
	void (*returned)(void *arg, uint64 token);
	void *arg;
} PublisherCallbacks;

typedef struct Publisher
{
	EventLoop *loop;
	Lifecycle *lifecycle;
	const RelayConfig *config;
	StatusReporter *reporter;
	StreamKind stream;
	PublisherCallbacks callbacks;

	PublisherState state;
	Sink *sink;	  /* NULL while closed */
	uint64 epoch; /* incremented whenever a sink is opened or closed */
	bool transactional;
	bool committing;
	bool has_outcome;			/* this process has committed events or had an error */
	bool failed;				/* the sink has reported an error, and must be drained and reset */
	MonotonicTime withdrawn_at; /* 0 unless the sink must be closed for that reason */
	MonotonicTime used_at;
	PublisherHealth health;
	TransactionLimit limit;
} Publisher;

extern void publisher_init(Publisher *publisher, StreamKind stream, Lifecycle *lifecycle,
						   const RelayConfig *config, StatusReporter *reporter, PublisherCallbacks callbacks);

/* Clear what a closed publisher knows of earlier sinks, including its back-off. */
extern void publisher_clear_health(Publisher *publisher);

/* The sink is transactional unless "state" is PUBLISHER_READY. */
extern void publisher_open(Publisher *publisher, PublisherState state);
extern void publisher_close(Publisher *publisher);

/*
 * Collect acknowledgements, and close the sink if stream_is_idle and it has long been unused.  The caller
 * must then call publisher_pop_error() until it returns false.
 */
extern void publisher_poll(Publisher *publisher, bool stream_is_idle);

/* The next error of an event or a topic.  Those of the cluster are handled here. */
extern bool publisher_pop_error(Publisher *publisher, SinkError *error);

/* Lower the limit of the next batch to what the broker transaction, if any, can take. */
extern BatchLimit publisher_limit_batch(const Publisher *publisher, BatchLimit batch);

/* The topic's handle in the open sink. */
extern SinkTopic *publisher_open_topic(Publisher *publisher, RelayTopic *topic);

/* The callback gets "token" when the broker has stored the event. */
extern void publisher_send(Publisher *publisher, RelayTopic *topic, const Event *event,
						   TimestampTz created_at, uint64 token);

/* Start to commit the broker transaction, with this serialized CursorRecord. */
extern void publisher_begin_commit(Publisher *publisher, Bytes cursor_record);

/* True, once, when that commit has succeeded. */
extern bool publisher_poll_commit(Publisher *publisher);

/*
 * True if the publisher is recovering or sending, and would have achieved nothing if the process exited now.
 */
extern bool publisher_awaits_first_commit(const Publisher *publisher);

/* Stop sending.  True once nothing more will be acknowledged or committed. */
extern bool publisher_drain(Publisher *publisher);

/* Give up on what is in flight, so that publisher_drain() soon succeeds.  That can cause duplicates. */
extern void publisher_withdraw(Publisher *publisher);

/* Make the stream drain, in the quickest way that causes no duplicates while the cluster responds. */
extern void publisher_interrupt(Publisher *publisher);

/* After a drain, clear the failure.  Closes the sink unless it can continue. */
extern void publisher_reset(Publisher *publisher);

/* Advance an open, transactional publisher through its recovery. */
static inline void
publisher_set_state(Publisher *publisher, PublisherState state)
{
	Assert(publisher->state != PUBLISHER_CLOSED && state > publisher->state);
	publisher->state = state;
	publisher->used_at = publisher->loop->now;
}

static inline void
publisher_mark_failed(Publisher *publisher)
{
	publisher->failed = true;
}

static inline void
publisher_set_one_in_flight(Publisher *publisher, bool one_in_flight)
{
	publisher->health.one_in_flight = one_in_flight;
}

static inline bool
publisher_is_throttled(const Publisher *publisher)
{
	return publisher->health.throttled || publisher->health.timed_out;
}

/*
 * For messages that are being abandoned.  False if they are in a broker transaction that cannot have
 * committed, since that happens only after all are acknowledged.
 */
static inline bool
publisher_may_have_stored(const Publisher *publisher, int64 unacked_count)
{
	return !publisher->transactional || (publisher->committing && unacked_count == 0);
}

/* The publisher must be open. */
static inline bool
publisher_has_outage(const Publisher *publisher)
{
	return sink_get_outage(publisher->sink) != NULL;
}

/* Record that the cluster has acknowledged or rejected an event. */
static inline void
publisher_record_response(Publisher *publisher)
{
	publisher->health.has_response = true;
	publisher->health.failure_count = 0;

	/* Only the sink knows that an outage has ended. */
	if (unlikely(publisher->health.unreachable))
		publisher->health.unreachable = publisher->sink && publisher_has_outage(publisher);
}

#endif
