/*
 * retry_stream.h
 *		Sends parked events to the broker.
 */
#ifndef OUTBOX_RELAY_RETRY_STREAM_H
#define OUTBOX_RELAY_RETRY_STREAM_H

#include "relay/change_applier.h"
#include "relay/cursor_recovery.h"
#include "relay/topic_prober.h"

typedef struct RetryBatch RetryBatch;

typedef struct RetryStream
{
	EventLoop *loop;
	const Lifecycle *lifecycle;
	RelayXact *xact;
	StatusReporter *reporter;
	Checkpointer *checkpointer;
	CursorRecovery *recovery;
	TopicTable *topics;
	KeyBlocker *blocker;
	ChangeApplier *applier;
	Publisher *publisher;
	Publisher *live_publisher; /* with transactions, it must have recovered before this stream's does */

	RetryBatch *batch; /* NULL if there is none */
	DurabilityWait durability;
	TopicProber prober;
	bool last_was_due;					/* the last batch's topic was in QUEUE_DUE */
	MonotonicTime prefer_healthy_until; /* until then, topics without failed attempts go first */
	MonotonicTime yield_until;		 /* until then, a live stream that is behind has the process to itself */
	MonotonicTime catch_up_deadline; /* of the latest pause of the live stream */
	RelayTopic *catch_up_topic;		 /* the last batch was sent in that pause; or NULL */
} RetryStream;

extern void retry_stream_init(RetryStream *stream, Publisher *publisher, Publisher *live_publisher,
							  CursorRecovery *recovery, ChangeApplier *applier);

/* Call after the transaction that loaded the storage has committed. */
extern void retry_stream_start(RetryStream *stream);

/* Do a bounded amount of work.  Outside PHASE_RUNNING, finish the batch and close the publisher. */
extern void retry_stream_step(RetryStream *stream);

/* True if the stream has a batch that is in flight, or about to be. */
extern bool retry_stream_has_unfinished_batch(const RetryStream *stream);

/* True if the stream has no sink and nothing in flight.  It may have yet to record its last batch. */
extern bool retry_stream_is_closed(const RetryStream *stream);

/* Record a finished batch, which an open outbox_skip() can prevent.  True if the stream has no batch left. */
extern bool retry_stream_try_record_outcome(RetryStream *stream);

/* The acknowledged events of a finished batch that is not recorded, and their *topic; or NULL. */
extern PositionSet *retry_stream_get_unrecorded(const RetryStream *stream, const char **topic);

/* Close the publisher without draining it.  The next step records what has been acknowledged. */
extern void retry_stream_abort(RetryStream *stream);

/* If the batch still waits to be sent, leave its events to a later one. */
extern void retry_stream_drop_unsent_batch(RetryStream *stream);

/* Until when the live stream should read nothing, so that a topic's queue can become empty; or 0. */
extern MonotonicTime retry_stream_get_catch_up_deadline(const RetryStream *stream);

/* The callbacks of the stream's publisher; "arg" is the stream. */
extern void retry_stream_acknowledge(void *arg, uint64 index);
extern void retry_stream_return(void *arg, uint64 index);

#endif
