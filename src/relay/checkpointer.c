/*
 * checkpointer.c
 *		Writes the relay's progress to the journal, and schedules the backlog measurement and retention.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "relay/checkpointer.h"
#include "retention/retention.h"
#include "shmem/handover.h"
#include "shmem/schedule.h"
#include "storage/parked.h"
#include "storage/watermark.h"
#include "util/wait_point.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define CHECKPOINT_INTERVAL SECONDS(1)

/* While outbox_wait() is waiting. */
#define REQUESTED_JOURNAL_INTERVAL MILLISECONDS(2)

/* After an abort the cursor stays ahead of the journal.  Only the abort of parking makes it invalid. */
static void
handle_transaction_end(XactEvent event, void *arg)
{
	Checkpointer *checkpointer = arg;
	JournalEntry *journal = &checkpointer->journal;

	if (event == XACT_EVENT_COMMIT)
	{
		if (checkpointer->has_unrecorded_sends && checkpointer->in_doubt->is_prepared)
		{
			schedule_clear_unrecorded_sends(checkpointer->shared);
			checkpointer->has_unrecorded_sends = false;
		}
		in_doubt_end_transaction(checkpointer->in_doubt, true);
		checkpointer->committed = *journal;
		checkpointer->uncommitted_deliveries = 0;
	}
	else if (event == XACT_EVENT_ABORT)
	{
		in_doubt_end_transaction(checkpointer->in_doubt, false);
		journal->segment = checkpointer->committed.segment;
		journal->sequence = checkpointer->committed.sequence;
		journal->parked = checkpointer->committed.parked;
		journal->delivered -= checkpointer->uncommitted_deliveries;
		checkpointer->uncommitted_deliveries = 0;
		checkpointer->journal_dirty = checkpointer->journal_behind = true;
	}
}

void
checkpointer_init(Checkpointer *checkpointer, const LogCursor *cursor, InDoubt *in_doubt,
				  StatusReporter *reporter)
{
	*checkpointer = (Checkpointer){.loop = reporter->loop,
								   .shared = reporter->shared,
								   .cursor = cursor,
								   .in_doubt = in_doubt,
								   .reporter = reporter,
								   .journal = {.cursor = positions_empty(), .in_doubt = positions_empty()}};
	RegisterXactCallback(handle_transaction_end, checkpointer);
}

static void
apply_handover(Checkpointer *checkpointer, const Handover *handover)
{
	PositionSet *cursor = checkpointer->journal.cursor;

	positions_assign(cursor, positions_intersection(cursor, handover->cursor));
	checkpointer_raise_delivered(checkpointer, handover->delivered);
	checkpointer_raise_skew(checkpointer, handover->skew);
	checkpointer->has_inherited_batch = handover->batch != NULL;
	checkpointer->journal_dirty = checkpointer->journal_behind = true;
}

void
checkpointer_load(Checkpointer *checkpointer, const Outbox *outbox, bool copied)
{
	JournalEntry latest = journal_read_latest(outbox, SnapshotSelf);
	EarlierSends earlier = schedule_get_earlier_sends(checkpointer->shared);
	const Handover *handover;

	in_doubt_load(checkpointer->in_doubt, journal_get_in_doubt(&latest, checkpointer->shared), latest.cursor);
	checkpointer->has_unrecorded_sends = !copied && (earlier.are_unrecorded || earlier.may_include_cursor);

	/* The sets of "latest" last only to the end of the transaction. */
	positions_assign(checkpointer->journal.cursor, latest.cursor);
	positions_assign(checkpointer->journal.in_doubt, latest.in_doubt);
	latest.cursor = checkpointer->journal.cursor;
	latest.in_doubt = checkpointer->journal.in_doubt;
	checkpointer->journal = latest;

	/* An entry that stayed open would also put the events of this run of the server in doubt. */
	checkpointer->journal_dirty = !copied && (journal_is_open(&latest) || checkpointer->has_unrecorded_sends);
	checkpointer->journal_behind = false;
	checkpointer->has_inherited_batch = false;
	checkpointer->measured_at = 0;
	checkpointer->is_copy = copied;
	checkpointer->retention_due_at = copied ? 0 : checkpointer->loop->now;

	/* A handover does not describe events that a restore has brought. */
	if (copied)
		handover_discard(checkpointer->shared);
	if ((handover = handover_read(checkpointer->shared)) != NULL)
		apply_handover(checkpointer, handover);
}

void
checkpointer_save_handover(const Checkpointer *checkpointer, bool acks_are_final, PositionSet *batch,
						   const char *topic)
{
	const LogCursor *cursor = checkpointer->cursor;
	Handover handover = {
		.delivered = checkpointer->journal.delivered, .skew = checkpointer->journal.skew, .batch = batch};

	if (checkpointer->has_inherited_batch)
	{
		const Handover *inherited = handover_read(checkpointer->shared);

		handover.batch = inherited->batch;
		topic = inherited->topic;
	}
	if (handover.batch)
		strlcpy(handover.topic, topic, sizeof(handover.topic));
	handover.cursor = positions_union(cursor->unread, window_get_positions(&cursor->window, acks_are_final));
	handover_save(checkpointer->shared, &handover);
}

void
checkpointer_waive_entry(Checkpointer *checkpointer)
{
	schedule_mark_unrecorded_sends(checkpointer->shared);
	checkpointer->has_unrecorded_sends = checkpointer->journal_dirty = true;
	in_doubt_waive_entry(checkpointer->in_doubt);
}

void
checkpointer_discard_recorded_handover(const Checkpointer *checkpointer)
{
	if (!checkpointer->journal_behind && !checkpointer->has_inherited_batch)
		handover_discard(checkpointer->shared);
}

bool
checkpointer_try_record_earlier_batch(Checkpointer *checkpointer, RelayXact *xact, const Outbox *outbox,
									  const PositionSet *positions, const char *topic)
{
	int64 dead_count = parked_counts_read(outbox).dead;
	int64 recorded_count;

	if (!parked_try_mark_delivered(outbox, positions, topic, &recorded_count))
	{
		event_loop_wake_after(checkpointer->loop, LOCK_RETRY_INTERVAL);
		return false;
	}
	checkpointer_mark_parked_changed(checkpointer);
	checkpointer_add_delivered(checkpointer, recorded_count);

	/* outbox_skip() had made dead letters of them, and only a load unblocks their keys. */
	if (parked_counts_read(outbox).dead < dead_count)
		lifecycle_handle_event(xact->lifecycle, LIFECYCLE_RESTART);
	return true;
}

void
checkpointer_record_inherited_batch(Checkpointer *checkpointer, RelayXact *xact)
{
	const Handover *handover = handover_read(checkpointer->shared);
	const Outbox *outbox = relay_xact_begin(xact);
	bool recorded;

	if (outbox == NULL)
		return;
	recorded =
		checkpointer_try_record_earlier_batch(checkpointer, xact, outbox, handover->batch, handover->topic);
	if (recorded)
	{
		checkpointer_write_journal(checkpointer, outbox);
		event_loop_skip_sleep(checkpointer->loop);
	}
	relay_xact_commit_barrier(xact);
	checkpointer->has_inherited_batch = !recorded;
	checkpointer_discard_recorded_handover(checkpointer);
}

bool
checkpointer_is_journal_due(const Checkpointer *checkpointer, bool force)
{
	MonotonicTime interval =
		checkpointer->journal_requested ? REQUESTED_JOURNAL_INTERVAL : CHECKPOINT_INTERVAL;

	return checkpointer->journal_dirty &&
		   (force || event_loop_is_due(checkpointer->loop, checkpointer->journal_written_at + interval));
}

void
checkpointer_write_journal(Checkpointer *checkpointer, const Outbox *outbox)
{
	MonotonicTime retention_due_at = checkpointer->retention_ran_at + CHECKPOINT_INTERVAL;

	WAIT_POINT("relay_before_journal");
	positions_assign(checkpointer->journal.cursor, log_cursor_get_positions(checkpointer->cursor));
	positions_assign(checkpointer->journal.in_doubt,
					 in_doubt_prepare_entry(checkpointer->in_doubt, checkpointer->journal.cursor));
	journal_append(outbox, watermark_read(checkpointer->shared).log.segment, &checkpointer->journal);
	checkpointer->journal_dirty = checkpointer->journal_behind = false;
	checkpointer->journal_requested = false;
	checkpointer->journal_written_at = checkpointer->loop->now;
	checkpointer->backlog_changed = true;
	if (checkpointer->retention_due_at == 0 || checkpointer->retention_due_at > retention_due_at)
		checkpointer->retention_due_at = retention_due_at;
}

void
checkpointer_write_journal_if_changed(Checkpointer *checkpointer, const Outbox *outbox)
{
	const JournalEntry *journal = &checkpointer->journal;

	if (checkpointer->journal_behind ||
		!positions_equal(journal->cursor, log_cursor_get_positions(checkpointer->cursor)) ||
		!positions_equal(journal->in_doubt, in_doubt_prepare_entry(checkpointer->in_doubt, journal->cursor)))
		checkpointer_write_journal(checkpointer, outbox);
	checkpointer->journal_dirty = false;
}

bool
checkpointer_is_measurement_due(const Checkpointer *checkpointer, bool force)
{
	bool changed = checkpointer->backlog_changed || checkpointer->parked_counts_changed ||
				   window_get_count(&checkpointer->cursor->window) > 0;

	return checkpointer->measured_at == 0 ||
		   (changed && (force || event_loop_is_due(checkpointer->loop,
												   checkpointer->measured_at + CHECKPOINT_INTERVAL)));
}

void
checkpointer_measure_backlog(Checkpointer *checkpointer, const Outbox *outbox)
{
	Watermark watermark;
	ParkedCounts parked;
	Backlog backlog;

	if (checkpointer->parked_counts_changed)
		parked_counts_compact(outbox);
	checkpointer->parked_counts_changed = false;

	watermark = log_state_read_watermark(checkpointer->shared, true);
	backlog = backlog_estimate(outbox, watermark.position - 1, &checkpointer->estimator);
	parked = parked_counts_read(outbox);
	reporter_set_backlog(checkpointer->reporter, backlog.count, backlog.oldest, watermark.ordinal,
						 parked.dead);
	if (parked.waiting + parked.dead == 0)
		in_doubt_clear_parked(checkpointer->in_doubt);
	checkpointer->measured_at = checkpointer->loop->now;
	checkpointer->backlog_changed = checkpointer->estimator.scanning;
}

void
checkpointer_run_retention_if_due(Checkpointer *checkpointer, RelayXact *xact)
{
	EventLoop *loop = checkpointer->loop;
	const Outbox *outbox;
	TimestampTz next_run_at;
	ErrorInfo error;

	if (!checkpointer->is_copy && checkpointer->shared->retention.disk_full)
		checkpointer->retention_due_at = loop->now;
	if (checkpointer->retention_due_at == 0 || !event_loop_is_due(loop, checkpointer->retention_due_at) ||
		(outbox = relay_xact_begin(xact)) == NULL)
		return;
	error = checkpointer->reporter->report.retention;
	next_run_at = retention_run(outbox, checkpointer->shared, &checkpointer->journal, &error);
	reporter_set_retention_error(checkpointer->reporter, &error);
	relay_xact_commit(xact);

	checkpointer->retention_ran_at = loop->now;
	checkpointer->retention_due_at = 0;
	if (next_run_at != 0)
	{
		MonotonicTime delay = Max(next_run_at - GetCurrentTimestamp(), 0);

		checkpointer->retention_due_at = loop->now + delay;
		event_loop_wake_after(loop, Max(delay, 1));
	}
}
