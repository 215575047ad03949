/*
 * cursor_recovery.h
 *		Exactly-once delivery: writes the cursor to the broker, and recovers it when a publisher opens.
 */
#ifndef OUTBOX_RELAY_CURSOR_RECOVERY_H
#define OUTBOX_RELAY_CURSOR_RECOVERY_H

#include "relay/cursor_record.h"
#include "relay/durability.h"
#include "relay/log_reader.h"
#include "relay/publisher.h"

typedef struct CursorRecovery
{
	EventLoop *loop;
	OutboxShared *shared;
	RelayConfig *config;
	RelayXact *xact;
	StatusReporter *reporter;
	Checkpointer *checkpointer;
	LogCursor *cursor;
	LogReader *reader;

	/* The highest position that the live stream has committed since recovery, or 0, and its event's id. */
	Position last_committed;
	pg_uuid_t last_committed_id;
	bool has_unjournaled_commit; /* since journal_lsn */

	/* A journal entry that must be durable before a claim, or before a commit of late events. */
	XLogRecPtr journal_lsn;
	DurabilityWait durability;
} CursorRecovery;

extern void cursor_recovery_init(CursorRecovery *recovery, RelayConfig *config, RelayXact *xact,
								 LogReader *reader);

/*
 * True if publishers must be transactional, as they must once more after exactly_once is turned off.
 */
static inline bool
cursor_recovery_is_needed(const CursorRecovery *recovery)
{
	return recovery->config->exactly_once || checkpointer_has_broker_cursor(recovery->checkpointer);
}

/*
 * Open the publisher if it is closed and its back-off has ended, and run one step of its recovery.  True if
 * it can send.  This may halt the relay.
 */
extern bool cursor_recovery_prepare_publisher(CursorRecovery *recovery, Publisher *publisher);

/* Call when the live stream's publisher has failed or is closed. */
extern void cursor_recovery_cancel(CursorRecovery *recovery);

/* Start to commit the live stream's broker transaction, which holds the whole window.  If that has to wait,
 * publisher->committing stays false, and a wake-up is scheduled. */
extern void cursor_recovery_commit_window(CursorRecovery *recovery, Publisher *publisher);

/* The same for the retry stream.  "batch" has the fields that describe what it has sent. */
extern void cursor_recovery_commit_batch(CursorRecovery *recovery, Publisher *publisher, CursorRecord batch);

/* The value for CursorRecord.finished_count of a batch that is being read. */
extern int64 cursor_recovery_count_finished(const CursorRecovery *recovery, const Outbox *outbox);

/* After the journal is loaded: disregard the broker's cursor if a halt has ended, or if a pause has made it
 * redundant. */
extern void cursor_recovery_load(CursorRecovery *recovery, const Outbox *outbox);

#endif
