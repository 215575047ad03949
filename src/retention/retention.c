/*
 * retention.c
 *		Rotates the segments, and removes expired events.
 *
 * 1. Once the current segment is half of "retention" old, writers and the journal switch to an empty one.  So
 *	  three segments are in use at a time, and the fourth is a spare for when one cannot be truncated yet.
 * 2. Any other segment is truncated when the journal has passed all of it, its newest event is older than
 *	  "retention", and the archive, if any, has its events.  Each is truncated separately, so that a prepared
 *	  transaction pins only its own.
 * 3. TRUNCATE leaves no dead rows and is not blocked by old snapshots.  Its locks are acquired conditionally,
 *	  since all other sessions would queue behind a waiter.  A writer that still uses the segment holds its
 *	  lock before it reserves positions, so what is seen under the exclusive lock is final.
 * 4. Events that still wait in parked runs are first copied to parked rows, so that no topic pins a segment.
 * 5. Parked rows override the log's, so they are deleted only after that.  A sweep over them takes many short
 *	  steps, and begins no more often than a rotation.
 * 6. Rotation and TRUNCATE need disk space.  After a write has failed for lack of it, the tail of each
 *    expired segment, the current one included, is first removed in place, and other writes are left to the
 *    next call.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/guc.h"
#include "catalog/query.h"
#include "retention/archiver.h"
#include "retention/parked_expiry.h"
#include "retention/reclaim.h"
#include "retention/retention.h"
#include "retention/standby.h"
#include "storage/expiry.h"
#include "storage/lmgr.h"
#include "storage/parked.h"
#include "storage/parked_runs.h"
#include "storage/procarray.h"
#include "storage/size.h"
#include "storage/try_lock.h"
#include "storage/watermark.h"
#include "util/wait_point.h"

#define RETRY_INTERVAL_MS 1000

/* Short queries and standby feedback often delay truncation.  In units of outbox.min_rotation_age. */
#define ERROR_THRESHOLD_PERIODS 2

/* The relay sends nothing while it rewrites the parked events. */
#define MAX_REWRITTEN_BYTES ((int64) 32 * 1024 * 1024)

/* Another transaction that keeps an expired segment from being truncated. */
typedef struct Blocker
{
	const char *message;
	const char *hint;
} Blocker;

static const Blocker segment_lock_blocker = {
	"a dump, a long query or a prepared transaction keeps expired events from being removed",
	"They will be removed when it ends.  pg_locks shows it, with locks in the schema " PRIVATE_SCHEMA "."};

static const Blocker old_snapshot_blocker = {
	"a transaction that began while events were parked keeps expired events from being removed",
	"They will be removed when it ends.  pg_stat_activity shows it, with the oldest backend_xmin."};

static const Blocker parked_lock_blocker = {
	"a transaction that has cancelled, erased or skipped events keeps expired events from being removed",
	"They will be removed when it ends.  Look for it in pg_stat_activity."};

typedef struct RetentionRun
{
	const Outbox *outbox;
	OutboxShared *shared;
	RetentionState *state;
	JournalEntry *journal;
	int current_segment;
	TimestampTz now;
	int64 rotation_period; /* microseconds */
	TimestampTz next_run_at;
	const Blocker *blocker; /* NULL if there is none */
	bool has_copied;		/* this transaction has given rows to parked events */
	ErrorInfo error;
} RetentionRun;

static void
schedule_run(RetentionRun *run, TimestampTz at)
{
	run->next_run_at = Min(run->next_run_at, at);
}

static void
schedule_retry(RetentionRun *run)
{
	schedule_run(run, TimestampTzPlusMilliseconds(run->now, Min(RETRY_INTERVAL_MS, outbox_min_rotation_age)));
}

/* True if "at" has been reached; otherwise the next run is scheduled for it. */
static bool
is_due(RetentionRun *run, TimestampTz at)
{
	if (at > run->now)
		schedule_run(run, at);
	return at <= run->now;
}

static bool
is_segment_empty(const RetentionRun *run, int segment)
{
	return size_measure_table(run->outbox->storage.log[segment]) == 0 &&
		   size_measure_table(run->outbox->storage.journal[segment]) == 0 &&
		   run->state->segments[segment].reclaimed_newest == 0;
}

static bool
is_rotation_due(RetentionRun *run)
{
	int64 size = size_measure_table(run->outbox->storage.log[run->current_segment]);
	int64 max_size = run->outbox->settings.max_size;
	SegmentSpan span;

	if (run->state->segments[run->current_segment].reclaimed_newest != 0)
		return true;
	if (size == 0)
		return false;

	/* Or expired events could fill the outbox before their segment is rotated. */
	if (max_size > 0 && size >= max_size / SEGMENTS)
		return true;

	/* Without rows it holds what failed commits have left, unless its first commit is under way. */
	span = expiry_get_span(run->outbox, run->current_segment);
	if (!span.has_rows)
		return watermark_read(run->shared).held_since == 0;
	return is_due(run, span.oldest + run->rotation_period);
}

static void
rotate_segment(RetentionRun *run)
{
	for (int step = 1; step < SEGMENTS; step++)
	{
		int segment = (run->current_segment + step) % SEGMENTS;

		if (!is_segment_empty(run, segment))
			continue;
		if (!try_lock_segment(run->outbox, segment, RowExclusiveLock))
		{
			schedule_retry(run);
			continue;
		}
		journal_append(run->outbox, segment, run->journal);
		log_state_switch_segment(run->shared, segment);
		parked_expiry_reset(&run->state->segments[run->current_segment]);
		run->current_segment = segment;
		WAIT_POINT("retention_after_switch");
		return;
	}
}

/*
 * A restart, or a rotation that failed to commit, can leave the latest entry in a segment that will be
 * truncated.
 */
static void
move_journal_to_current_segment(RetentionRun *run)
{
	if (run->journal->sequence != 0 && run->journal->segment != run->current_segment)
		journal_append(run->outbox, run->current_segment, run->journal);
}

/* True if the parked events of an expired segment allow its truncation; otherwise work towards that. */
static bool
release_parked_events(RetentionRun *run, int segment, const SegmentSpan *span)
{
	const Outbox *outbox = run->outbox;
	SegmentExpiry *expiry = &run->state->segments[segment];
	List *topic_names;

	/* Copies count only once they are committed. */
	if (run->has_copied)
		return false;

	switch (parked_expiry_find_obstacle(outbox, segment, span, expiry, &topic_names))
	{
		case OBSTACLE_NONE:
			return true;
		case OBSTACLE_UNCHECKED_TOPICS:
			schedule_run(run, run->now);
			break;
		case OBSTACLE_MAX_SIZE:
			schedule_run(run, run->now + run->rotation_period);
			break;
		case OBSTACLE_OLD_SNAPSHOT:
			run->blocker = &old_snapshot_blocker;
			break;
		case OBSTACLE_WAITING_EVENTS:
			if (run->state->disk_full)
				break;
			if (!parked_try_lock(outbox->relid))
			{
				run->blocker = &parked_lock_blocker;
				break;
			}
			parked_expiry_copy(outbox, span, topic_names, expiry);
			run->has_copied = true;
			schedule_run(run, run->now);
			break;
	}
	return false;
}

static bool
can_truncate(RetentionRun *run, int segment, SegmentSpan *span)
{
	PositionRange unarchived;

	*span = expiry_get_span(run->outbox, segment);
	if (!is_due(run, expiry_get_segment_deadline(run->outbox, span, run->journal)) ||
		!release_parked_events(run, segment, span))
		return false;
	if (run->outbox->settings.archive == NULL ||
		!expiry_find_unarchived(span, expiry_get_archived_positions(run->outbox), &unarchived))
		return true;
	schedule_run(run, archiver_request_start(run->shared, &run->error));
	return false;
}

/* Retry soon, and report an error if truncation has been blocked for over 2 * outbox.min_rotation_age. */
static void
postpone_truncation(RetentionRun *run, TimestampTz since, const char *message, const char *hint)
{
	if (run->now - since > (int64) outbox_min_rotation_age * 1000 * ERROR_THRESHOLD_PERIODS)
		error_info_set(&run->error, message, hint);
	schedule_retry(run);
}

/*
 * Replaying an exclusive lock cancels a standby's dump.  A standby shows that it runs no long query by
 * getting its xmin past a transaction of ours, or as far as this server's open transactions let it.  It
 * must also be past parked_horizon, if that is valid.
 */
static bool
must_wait_for_standby(RetentionRun *run, TransactionId parked_horizon)
{
	RetentionState *state = run->state;
	TransactionId xmin = standby_get_oldest_xmin(run->outbox);

	if (!TransactionIdIsValid(xmin) || state->disk_full || size_is_full(run->outbox))
		return false;
	if (state->standby_since == 0)
	{
		state->standby_since = run->now;
		state->standby_horizon = GetTopTransactionId();
	}
	else if ((TransactionIdFollows(xmin, state->standby_horizon) || xmin == GetOldestActiveTransactionId()) &&
			 (!TransactionIdIsValid(parked_horizon) || TransactionIdFollows(xmin, parked_horizon)))
		return false;
	if (TimestampDifferenceExceeds(state->standby_since, run->now, outbox_max_standby_delay))
		return false;

	postpone_truncation(run, state->standby_since,
						"a long query on a standby keeps expired events from being removed",
						"They will be removed when it ends, or after \"outbox.max_standby_delay\".");
	return true;
}

/*
 * A standby's dump that may still see the segment's parked events as pending must not outlast them.  Without
 * hot_standby_feedback it is not known here, so it gets a recovery conflict.  That precedes the segment's
 * locks in the WAL, since the dump may need them to finish.
 */
static bool
release_standbys(RetentionRun *run, int segment, const SegmentSpan *span)
{
	TransactionId horizon =
		parked_expiry_get_horizon(run->outbox, segment, span, &run->state->segments[segment]);

	if (must_wait_for_standby(run, horizon))
		return false;
	if (TransactionIdIsValid(horizon))
		standby_log_snapshot_conflict(horizon);
	return true;
}

static void
reclaim_segment_tails(RetentionRun *run)
{
	for (int segment = 0; segment < SEGMENTS; segment++)
	{
		SegmentExpiry *expiry = &run->state->segments[segment];
		SegmentSpan span;

		if (is_segment_empty(run, segment) || !can_truncate(run, segment, &span) ||
			!release_standbys(run, segment, &span) ||
			!try_lock_segment(run->outbox, segment, AccessExclusiveLock) ||
			!can_truncate(run, segment, &span))
			continue;
		expiry->reclaimed_newest = Max(expiry->reclaimed_newest, span.newest);
		reclaim_table_tail(run->outbox->storage.log[segment]);
		WAIT_POINT("retention_after_reclaim");
	}
}

/* These tables normally only gain rows, a few for each segment, so they are truncated with a segment. */
static void
truncate_metadata_tables(const RetentionRun *run)
{
	const Outbox *outbox = run->outbox;

	if (size_measure_table(outbox->storage.archived) > 0 &&
		positions_intersection(expiry_get_archived_positions(outbox), expiry_get_logged_positions(outbox))
				->count == 0 &&
		try_lock_table(outbox->storage.archived, AccessExclusiveLock))
		storage_command(&outbox->storage, "TRUNCATE @archived");

	if (size_measure_table(outbox->storage.tally) > BLCKSZ &&
		try_lock_table(outbox->storage.tally, AccessExclusiveLock))
		parked_counts_truncate(outbox);
}

/* False if the segment is locked. */
static bool
try_truncate(RetentionRun *run, int segment)
{
	SegmentExpiry *expiry = &run->state->segments[segment];
	SegmentSpan span;

	WAIT_POINT("retention_before_lock");
	if (!try_lock_segment(run->outbox, segment, AccessExclusiveLock))
		return false;
	if (can_truncate(run, segment, &span))
	{
		char *runs = parked_runs_are_supported(run->outbox) ? psprintf(", @runs_%d", segment) : "";

		storage_command(&run->outbox->storage,
						psprintf("TRUNCATE @log_%d, @journal_%d%s", segment, segment, runs));
		expiry_record_removal(run->outbox, Max(span.newest, expiry->reclaimed_newest));
		truncate_metadata_tables(run);
		*expiry = (SegmentExpiry){0};
		WAIT_POINT("retention_after_truncate");
	}

	/* A rotation may be waiting for it, but writers must not block on this transaction's locks. */
	schedule_run(run, run->now);
	return true;
}

/*
 * A prepared transaction's events keep the journal from passing their segment, and it keeps its lock there.
 */
static bool
is_pinned_by_writer(RetentionRun *run, int segment, const SegmentSpan *span)
{
	Oid table = run->outbox->storage.log[segment];

	if (expiry_get_segment_deadline(run->outbox, span, run->journal) != DT_NOEND ||
		!is_due(run, span->newest + run->outbox->settings.retention))
		return false;
	if (!ConditionalLockRelationOid(table, ShareLock))
		return true;
	UnlockRelationOid(table, ShareLock);
	return false;
}

static void
remove_segments(RetentionRun *run)
{
	RetentionState *state = run->state;

	for (int step = 1; step < SEGMENTS; step++)
	{
		int segment = (run->current_segment + step) % SEGMENTS;
		SegmentSpan span;

		if (is_segment_empty(run, segment) ||
			(run->journal->sequence > 0 && run->journal->segment == segment))
			continue;

		/* Standbys replay an exclusive lock even if nothing is truncated, so that is taken last. */
		if (!can_truncate(run, segment, &span))
		{
			if (is_pinned_by_writer(run, segment, &span))
				run->blocker = &segment_lock_blocker;
			continue;
		}
		if (!release_standbys(run, segment, &span))
			return;
		if (!try_truncate(run, segment))
			run->blocker = &segment_lock_blocker;
	}

	if (run->blocker == NULL)
	{
		state->locked_since = state->standby_since = 0;
		return;
	}
	if (state->locked_since == 0)
		state->locked_since = run->now;
	postpone_truncation(run, state->locked_since, run->blocker->message, run->blocker->hint);
}

/*
 * VACUUM makes the space of deleted rows reusable, but seldom returns it.  That matters only if it keeps the
 * outbox full.
 */
static void
shrink_parked(RetentionRun *run)
{
	const Outbox *outbox = run->outbox;
	int64 kept_bytes = run->state->sweep_bytes;

	if (kept_bytes > MAX_REWRITTEN_BYTES ||
		size_measure_table(outbox->storage.parked) < 4 * kept_bytes + outbox->settings.max_size / 4 ||
		outbox->settings.max_size == 0)
		return;

	/* Rows that an old snapshot can see survive it. */
	run->state->sweep_again = true;
	if (try_lock_table(outbox->storage.parked, AccessExclusiveLock))
		parked_rows_rewrite_table(outbox);
}

static bool
begin_sweep(RetentionRun *run)
{
	RetentionState *state = run->state;

	if ((!state->sweep_again && state->sweep_sequence == run->journal->sequence) ||
		size_measure_table(run->outbox->storage.parked) == 0 ||
		!is_due(run, state->sweep_started_at + run->rotation_period))
		return false;
	state->sweep_started_at = run->now;
	state->sweep_sequence = run->journal->sequence;
	state->sweep_next = 1;
	state->sweep_bytes = 0;
	state->sweep_again = false;
	return true;
}

static bool
try_remove_parked(RetentionRun *run, const PositionSet *expired)
{
	const Outbox *outbox = run->outbox;

	if (outbox->settings.archive)
	{
		schedule_run(run, archiver_request_start(run->shared, &run->error));
		return false;
	}
	if (!parked_try_lock(outbox->relid))
	{
		schedule_retry(run);
		return false;
	}
	expiry_remove_parked(outbox, expired);
	return true;
}

static void
sweep_parked(RetentionRun *run)
{
	RetentionState *state = run->state;
	ExpiryScan sweep;

	if (state->sweep_next == 0 && !begin_sweep(run))
		return;
	sweep = expiry_scan_parked(run->outbox, state->sweep_next);
	if (sweep.expired->count > 0)
	{
		/* The step is repeated, and then finds the rows deleted. */
		if (try_remove_parked(run, sweep.expired))
			schedule_run(run, run->now);
		return;
	}

	state->sweep_next = sweep.next;
	state->sweep_bytes += sweep.kept_bytes;
	state->sweep_again |= sweep.has_expiring_rows;
	if (sweep.next != 0)
		schedule_run(run, run->now);
	else
	{
		shrink_parked(run);
		if (state->sweep_again || state->sweep_sequence != run->journal->sequence)
			schedule_run(run, state->sweep_started_at + run->rotation_period);
	}
}

TimestampTz
retention_run(const Outbox *outbox, OutboxShared *shared, JournalEntry *journal, ErrorInfo *error)
{
	Watermark watermark = watermark_read(shared);
	RetentionRun run = {.outbox = outbox,
						.shared = shared,
						.state = &shared->retention,
						.journal = journal,
						.current_segment = watermark.log.segment,
						.now = GetCurrentTimestamp(),
						.rotation_period =
							Max(outbox->settings.retention / 2, (int64) outbox_min_rotation_age * 1000),
						.next_run_at = DT_NOEND};
	bool changed = run.state->generation != watermark.generation;

	if (changed)
	{
		run.state->generation = watermark.generation;
		run.state->sweep_again = true;
		archiver_reset_backoff(shared);
		for (int i = 0; i < SEGMENTS; i++)
			parked_expiry_restart_scan(&run.state->segments[i]);
	}

	if (run.state->disk_full)
		reclaim_segment_tails(&run);
	if (is_rotation_due(&run))
		rotate_segment(&run);
	move_journal_to_current_segment(&run);
	if (run.state->disk_full)
		schedule_retry(&run);
	else
		sweep_parked(&run);
	remove_segments(&run);
	run.state->disk_full = false;

	if (strcmp(run.error.message, error->message) != 0)
		*error = run.error;
	return run.next_run_at == DT_NOEND ? 0 : run.next_run_at;
}
