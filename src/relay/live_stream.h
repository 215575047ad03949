/*
 * live_stream.h
 *		Sends the events of the log to the broker, and parks those that cannot be sent now.
 */
#ifndef OUTBOX_RELAY_LIVE_STREAM_H
#define OUTBOX_RELAY_LIVE_STREAM_H

#include "relay/cursor_recovery.h"
#include "relay/key_blocker.h"

/* Spaces reads of the log according to the rate of events. */
typedef struct ReadThrottle
{
	MonotonicTime last_read_at;
	MonotonicTime interval;
	MonotonicTime sampled_at;
	uint64 sampled_head; /* Window.head at sampled_at */
} ReadThrottle;

typedef struct LiveStream
{
	EventLoop *loop;
	const Lifecycle *lifecycle;
	OutboxShared *shared;
	RelayXact *xact;
	StatusReporter *reporter;
	Checkpointer *checkpointer;
	LogCursor *cursor;
	LogReader *reader;
	CursorRecovery *recovery;
	TopicTable *topics;
	const KeyBlocker *blocker;
	Publisher *publisher;

	bool read_requested; /* read even if no commit is pending */
	ReadThrottle throttle;
	XLogRecPtr load_lsn;	 /* covers the discards of earlier relays, which unblocked their keys */
	XLogRecPtr required_lsn; /* must be durable before the unsent events are sent */
	DurabilityWait durability;
} LiveStream;

extern void live_stream_init(LiveStream *stream, Publisher *publisher, CursorRecovery *recovery,
							 TopicTable *topics, const KeyBlocker *blocker);

/* Call after the transaction that loaded the storage has committed. */
extern void live_stream_start(LiveStream *stream);

/*
 * Do a bounded amount of work.  Unless the phase is PHASE_RUNNING, drain the publisher and close it.  An open
 * publisher gets no new batch before paused_until.
 */
extern void live_stream_step(LiveStream *stream, MonotonicTime paused_until);

/* True if the stream can read and waits only for a commit. */
extern bool live_stream_is_waiting_for_commit(const LiveStream *stream, MonotonicTime paused_until);

/* True if the stream must read the log even without another commit. */
static inline bool
live_stream_needs_read(const LiveStream *stream)
{
	return stream->reader->has_unread_events || stream->read_requested;
}

#endif
