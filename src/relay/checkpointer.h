/*
 * checkpointer.h
 *		Writes the relay's progress to the journal, and schedules the backlog measurement and retention.
 */
#ifndef OUTBOX_RELAY_CHECKPOINTER_H
#define OUTBOX_RELAY_CHECKPOINTER_H

#include "access/xact.h"
#include "relay/in_doubt.h"
#include "relay/log_cursor.h"
#include "relay/relay_xact.h"
#include "relay/reporter.h"
#include "storage/backlog.h"
#include "storage/journal.h"

typedef struct Checkpointer
{
	EventLoop *loop;
	OutboxShared *shared;
	const LogCursor *cursor;
	InDoubt *in_doubt;
	StatusReporter *reporter;

	JournalEntry journal; /* the latest entry, except that its counters and skew run ahead */
	bool journal_dirty;	  /* the cursor may have moved since then */
	bool journal_behind;  /* journal.cursor runs ahead too, after an abort or a handover */
	bool journal_requested;
	bool has_unrecorded_sends; /* the journal has yet to cover the EarlierSends */
	bool is_copy;			   /* its journal is the original's, and nothing of it expires */
	MonotonicTime journal_written_at;

	/* What an abort restores. */
	JournalEntry committed;
	int64 uncommitted_deliveries;

	bool has_inherited_batch; /* the handover's batch is not recorded, so no parked event may be sent */

	bool parked_counts_changed;
	bool backlog_changed;
	BacklogEstimator estimator;
	MonotonicTime measured_at; /* 0 if the backlog has not been measured since the load */

	MonotonicTime retention_due_at; /* 0 if not before the next journal entry */
	MonotonicTime retention_ran_at; /* 0 if it has not run in this process */
} Checkpointer;

/* Allocates in the current context.  *checkpointer must last until the process exits. */
extern void checkpointer_init(Checkpointer *checkpointer, const LogCursor *cursor, InDoubt *in_doubt,
							  StatusReporter *reporter);

/* These take "force" to skip the rest of their interval.  Otherwise they schedule a wake-up for its end. */
extern bool checkpointer_is_journal_due(const Checkpointer *checkpointer, bool force);
extern bool checkpointer_is_measurement_due(const Checkpointer *checkpointer, bool force);

/* Each runs in a transaction of its own.  The second does nothing if a lock is not available. */
extern void checkpointer_run_retention_if_due(Checkpointer *checkpointer, RelayXact *xact);
extern void checkpointer_record_inherited_batch(Checkpointer *checkpointer, RelayXact *xact);

/*
 * Leave the unrecorded progress to the next relay.  "batch" holds the parked events of "topic" that the
 * broker has acknowledged, or is NULL.
 */
extern void checkpointer_save_handover(const Checkpointer *checkpointer, bool acks_are_final,
									   PositionSet *batch, const char *topic);

/* Let the streams publish although no entry that covers their events can be written. */
extern void checkpointer_waive_entry(Checkpointer *checkpointer);

/* Call outside a transaction. */
extern void checkpointer_discard_recorded_handover(const Checkpointer *checkpointer);

/*
 * The following run in the caller's transaction.
 */

/* Read the latest journal entry, and apply the handover of the previous relay. */
extern void checkpointer_load(Checkpointer *checkpointer, const Outbox *outbox, bool copied);

/*
 * Record the delivery of parked events that an earlier sink sent.  False, with a wake-up scheduled, if they
 * are locked.  The caller writes the journal.
 */
extern bool checkpointer_try_record_earlier_batch(Checkpointer *checkpointer, RelayXact *xact,
												  const Outbox *outbox, const PositionSet *positions,
												  const char *topic);

extern void checkpointer_write_journal(Checkpointer *checkpointer, const Outbox *outbox);
extern void checkpointer_write_journal_if_changed(Checkpointer *checkpointer, const Outbox *outbox);

/* Measures from the last published report on. */
extern void checkpointer_measure_backlog(Checkpointer *checkpointer, const Outbox *outbox);

/*
 * The following change only what will be written next, and when.
 */

/* Write the journal at a short interval, because outbox_wait() is waiting. */
static inline void
checkpointer_request_journal(Checkpointer *checkpointer)
{
	checkpointer->journal_requested = true;
}

static inline void
checkpointer_mark_cursor_moved(Checkpointer *checkpointer)
{
	checkpointer->journal_dirty = true;
}

static inline void
checkpointer_add_delivered(Checkpointer *checkpointer, int64 event_count)
{
	checkpointer->journal.delivered += event_count;
	if (IsTransactionState())
		checkpointer->uncommitted_deliveries += event_count;
}

static inline void
checkpointer_raise_delivered(Checkpointer *checkpointer, int64 total)
{
	checkpointer->journal.delivered = Max(checkpointer->journal.delivered, total);
}

static inline void
checkpointer_raise_skew(Checkpointer *checkpointer, int64 skew)
{
	checkpointer->journal.skew = Max(checkpointer->journal.skew, skew);
}

static inline void
checkpointer_mark_parked_changed(Checkpointer *checkpointer)
{
	checkpointer->parked_counts_changed = true;
}

static inline void
checkpointer_add_parked(Checkpointer *checkpointer, int64 event_count)
{
	checkpointer->journal.parked += event_count;
	checkpointer_mark_parked_changed(checkpointer);
}

/* True if the broker stores a cursor too, which may be ahead of the journal's. */
static inline bool
checkpointer_has_broker_cursor(const Checkpointer *checkpointer)
{
	return checkpointer->journal.has_broker_cursor;
}

static inline void
checkpointer_set_broker_cursor(Checkpointer *checkpointer, bool has_broker_cursor)
{
	checkpointer->journal.has_broker_cursor = has_broker_cursor;
}

#endif
