/*
 * change_applier.h
 *		Acts on the retries, discards, skips and erasures of parked events, while the live stream goes on.
 */
#ifndef OUTBOX_RELAY_CHANGE_APPLIER_H
#define OUTBOX_RELAY_CHANGE_APPLIER_H

#include "relay/checkpointer.h"
#include "relay/key_blocker.h"
#include "relay/topic_table.h"

/* A pass over the parked rows of one state. */
typedef struct RowPass
{
	int remaining_count; /* of passes, including the one under way: a change behind the cursor needs another
						  */
	ParkedCursor cursor;
} RowPass;

typedef struct ChangeApplier
{
	EventLoop *loop;
	RelayXact *xact;
	Checkpointer *checkpointer;
	TopicTable *topics;
	KeyBlocker *blocker;

	bool enabled;
	RowPass retrying;
	RowPass discarding;
	RowPass blocked;
	int unchecked_topic_count; /* active topics whose events may all have been skipped */
	bool filter_is_stale;
	MonotonicTime next_rebuild_at;
	MonotonicTime next_step_at;
	TimestampTz lock_wait_start; /* 0 unless the last attempt for parked_lock() failed */
} ChangeApplier;

extern void change_applier_init(ChangeApplier *applier, RelayXact *xact, Checkpointer *checkpointer,
								TopicTable *topics, KeyBlocker *blocker);

/* Call when the storage is loaded.  A copy's storage is left as it is. */
extern void change_applier_start(ChangeApplier *applier, bool is_copy);

/* Notice the changes that commands have announced. */
extern void change_applier_poll(ChangeApplier *applier);

/* Try for parked_lock().  With it, the key blocker covers all dead letters that outbox_skip() has made. */
extern bool change_applier_try_lock(ChangeApplier *applier, const Outbox *outbox);

/* Do a bounded amount of work, in a transaction of its own.  No parked event may be in flight. */
extern void change_applier_step(ChangeApplier *applier);

/* Call when a topic has no more events to send, so that the filter loses their keys. */
extern void change_applier_record_empty_queue(ChangeApplier *applier);

/* True if a step has work, even if it waits for the lock. */
extern bool change_applier_has_work(const ChangeApplier *applier);

static inline bool
change_applier_is_busy(const ChangeApplier *applier)
{
	return change_applier_has_work(applier) && applier->lock_wait_start == 0;
}

#endif
