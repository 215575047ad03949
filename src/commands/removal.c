/*
 * removal.c
 *		Finds the events that a cancel or an erasure names, and takes them from the relay.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/subscription.h"
#include "commands/removal.h"
#include "emit/buffer.h"
#include "miscadmin.h"
#include "shmem/rewrite_lock.h"
#include "storage/journal.h"
#include "storage/log_row.h"
#include "storage/parked.h"
#include "storage/parked_runs.h"
#include "storage/proc.h"
#include "storage/rewriter.h"
#include "storage/watermark.h"
#include "util/monotonic_clock.h"
#include "util/wait_point.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

#define UNDELIVERED (STATUS_PENDING | STATUS_DEAD)
#define ANY_STORED (UNDELIVERED | STATUS_DELIVERED | STATUS_DISCARDED)

/* The deadlock detector does not see a wait for the relay, which needs at most five seconds. */
#define RELAY_TIMEOUT SECONDS(15)

static bool
matches_event(const Removal *removal, const Event *event)
{
	if (removal->ids)
		return id_set_contains(removal->ids, &event->id);
	return bytes_equal(event->key, removal->key) &&
		   bytes_equal(event->aggregate_type, removal->aggregate_type);
}

bool
removal_matches_uncommitted(const Removal *removal)
{
	BufferScan *scan = buffer_scan_begin(removal->outbox->relid);
	Event event;

	while (buffer_scan_next(scan, &event))
		if (matches_event(removal, &event))
			return true;
	return false;
}

static EventScan *
begin_scan(const Removal *removal, Snapshot snapshot, int statuses, Position first)
{
	ScanFilter filter = scan_make_filter();

	filter.first = first;
	filter.statuses = statuses;
	filter.ids = removal->ids;
	filter.key = removal->key;
	filter.snapshot = snapshot;
	return scan_begin(removal->outbox, &filter);
}

static const ScannedEvent *
find_next_match(const Removal *removal, EventScan *scan)
{
	const ScannedEvent *scanned;

	while ((scanned = scan_next(scan)) != NULL && removal->ids == NULL &&
		   !matches_event(removal, &scanned->event))
		continue;
	return scanned;
}

bool
removal_matches_stored(const Removal *removal, int statuses)
{
	EventScan *scan = begin_scan(removal, GetLatestSnapshot(), statuses, 0);
	bool found = find_next_match(removal, scan) != NULL;

	scan_end(scan);
	return found;
}

/* LAST_POSITION if the cursor has passed the rows of all matching events. */
static Position
find_lock_position(const Removal *removal, int statuses)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	PositionSet *cursor = journal_read_latest(removal->outbox, snapshot).cursor;
	EventScan *scan =
		begin_scan(removal, snapshot, statuses, Max(cursor->ranges[0].first - RUN_MAX_EVENTS, 0));
	Position position = LAST_POSITION;
	const ScannedEvent *scanned;

	while (position == LAST_POSITION && (scanned = find_next_match(removal, scan)) != NULL)
		position = rewriter_find_lock_position(removal->outbox, snapshot, cursor, scanned->position);
	scan_end(scan);
	UnregisterSnapshot(snapshot);
	return position;
}

static bool
is_relay_locked_out(OutboxShared *shared, MonotonicTime waited)
{
	RelayReport report;

	shared_read_report(shared, &report);
	return report.state == RELAY_AWAITING_LOCK && waited > MILLISECONDS(DeadlockTimeout);
}

static void
wait_for_relay(const Outbox *outbox, OutboxShared *shared)
{
	MonotonicTime started_at = monotonic_clock_read();

	while (!rewrite_lock_is_confirmed(shared))
	{
		MonotonicTime waited = monotonic_clock_read() - started_at;

		if (is_relay_locked_out(shared, waited))
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("cannot remove pending events from outbox %s while its relay waits for a lock",
						   outbox->name),
					errdetail("A schema change of the outbox is waiting, or has not been committed."),
					errhint("Try again when that has ended, in a transaction of its own."));
		if (waited > RELAY_TIMEOUT)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("the relay of outbox %s has not said which events are in flight", outbox->name),
					errhint("Try again when outbox_status shows no error."));
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 1 + (long) (waited / MILLISECONDS(16)), PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

static void
require_current_layout(const Outbox *outbox)
{
	if (!parked_runs_are_supported(outbox))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot remove pending events from outbox %s because it has storage layout %d",
					   outbox->name, outbox->layout),
				errhint("Its owner can migrate it with SELECT outbox_create(%s).",
						quote_literal_cstr(outbox->name)));
}

RemovalResult
removal_apply(const Removal *removal)
{
	const Outbox *outbox = removal->outbox;
	OutboxShared *shared = watermark_load_log_state(outbox);
	int statuses = removal->only_undelivered ? UNDELIVERED : ANY_STORED;
	RemovalResult result = {0};
	const ScannedEvent *scanned;
	PositionSet *in_doubt;
	Position locked_from;
	JournalEntry journal;
	Rewriter *rewriter;
	Snapshot snapshot;
	EventScan *scan;
	bool has_undelivered;

	subscription_check_writable(&outbox->storage);

	/* This also serializes removals, so that none overwrites another's version of a row. */
	parked_lock(outbox);
	has_undelivered = removal->ids && removal_matches_stored(removal, UNDELIVERED);
	if (has_undelivered)
		require_current_layout(outbox);
	locked_from = find_lock_position(removal, statuses);
	if (has_undelivered || locked_from != LAST_POSITION)
	{
		rewrite_lock_acquire(shared, locked_from);
		wait_for_relay(outbox, shared);
	}

	/* Only now, so that the relay could record the batch that it had in flight. */
	if (has_undelivered)
		parked_lock_all_topics(outbox);
	WAIT_POINT("removal_after_lock");

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	journal = journal_read_latest(outbox, snapshot);
	in_doubt = journal_get_in_doubt(&journal, shared);
	rewriter = rewriter_begin(outbox, snapshot, journal.cursor, locked_from, has_undelivered);
	scan = begin_scan(removal, snapshot, statuses, 0);
	while ((scanned = find_next_match(removal, scan)) != NULL)
	{
		/* An erasure does not promise that a dead letter has never been sent. */
		if (!removal->includes_in_doubt &&
			(scanned->status & (removal->only_undelivered ? UNDELIVERED : STATUS_PENDING)) &&
			positions_contain(in_doubt, scanned->position))
			result.in_doubt_count++;
		else
		{
			rewriter_add(rewriter, scanned);
			result.removed_count++;
		}
	}
	scan_end(scan);
	rewriter_end(rewriter);
	UnregisterSnapshot(snapshot);
	return result;
}
