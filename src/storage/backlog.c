/*
 * backlog.c
 *		How many committed events are pending, and since when.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "shmem/shared.h"
#include "storage/backlog.h"
#include "storage/journal.h"
#include "storage/log_row.h"
#include "storage/parked_runs.h"
#include "utils/snapmgr.h"

/* Bounds the pages that are read, which after a restart come from the disk. */
#define MAX_COUNTED_BYTES (512 * 1024)

#define MAX_TOPICS_PER_ESTIMATE 1024

static int64
count_cancelled_events(const Outbox *outbox, const PositionSet *cursor, Snapshot snapshot)
{
	ParkedRuns *runs = parked_runs_open(outbox, snapshot);
	int64 count = parked_runs_count_cancelled(runs, cursor);

	parked_runs_close(runs);
	return count;
}

static bool
has_only_stubs(const LogRow *row)
{
	Bytes run = log_row_get_events(row);
	Event event = {.flags = EVENT_ERASED};

	while (run.len > 0 && (event.flags & EVENT_ERASED))
		event_read(event_pop(&run), &event);
	return event.flags & EVENT_ERASED;
}

Backlog
backlog_measure_log(const Outbox *outbox, const PositionSet *cursor, Snapshot snapshot)
{
	int64 cancelled_count = count_cancelled_events(outbox, cursor, snapshot);
	Reader *reader = reader_open(outbox->storage.log, SEGMENTS, snapshot, ForwardScanDirection);
	Backlog backlog = {0};
	bool has_oldest = false;
	HeapTuple tuple = NULL;

	for (const PositionRange *range = cursor->ranges; range < cursor->ranges + cursor->count; range++)
	{
		uint32 bytes = 0;

		/* A seek for each prepared transaction would pass the invisible rows of all later ones. */
		if (tuple == NULL || log_row(tuple)->last_position < range->first)
		{
			reader_seek(reader, range->first);
			if ((tuple = reader_next(reader)) == NULL)
				break;
		}
		for (; tuple && log_row_get_first_position(log_row(tuple)) <= range->last;
			 tuple = reader_next(reader))
		{
			const LogRow *row = log_row(tuple);

			/* Behind more cancelled events than are read here, the result is too early. */
			if (!has_oldest)
			{
				backlog.oldest = row->created_at;
				has_oldest = cancelled_count == 0 || !has_only_stubs(row);
			}
			backlog.count +=
				Min(row->last_position, range->last) - Max(log_row_get_first_position(row), range->first) + 1;
			if (row->last_position >= range->last)
				break;
			bytes += tuple->t_len;
			if (bytes >= MAX_COUNTED_BYTES)
			{
				LogRow last = log_row_find_last(outbox->storage.log, SEGMENTS, snapshot, range->last);

				backlog.count += Max(last.ordinal - row->ordinal, 0);
				break;
			}
		}
	}
	reader_close(reader);
	backlog.count -= cancelled_count;
	return backlog.count > 0 ? backlog : (Backlog){0};
}

/* The log's events within these bounds that the journal has not passed. */
static Backlog
measure_pending_range(const Outbox *outbox, Position first, Position last)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	PositionSet *cursor = journal_read_latest(outbox, snapshot).cursor;
	Backlog backlog =
		backlog_measure_log(outbox, positions_intersection(cursor, positions_between(first, last)), snapshot);

	UnregisterSnapshot(snapshot);
	return backlog;
}

/* The log is read first: an event that is parked meanwhile is then seen twice, rather than not at all. */
static Backlog
measure_with_parked(const Outbox *outbox, Position last, BacklogEstimator *estimator, int max_topics)
{
	OutboxShared *shared = outbox_preloaded ? shared_find(outbox->relid) : NULL;
	RelayReport report = {0};
	Backlog backlog;
	int64 waiting;

	if (shared)
		shared_read_report(shared, &report);
	backlog = measure_pending_range(outbox, report.processed_below, last);
	waiting = parked_counts_read(outbox).waiting;
	if (waiting <= 0)
	{
		*estimator = (BacklogEstimator){0};
		return backlog;
	}

	if (!estimator->scanning)
		estimator->scan = (OldestScan){0};
	estimator->scanning = !parked_continue_oldest_scan(outbox, &estimator->scan, max_topics);
	if (!estimator->scanning || estimator->oldest_parked == 0)
		estimator->oldest_parked = estimator->scan.created_at;
	if (estimator->oldest_parked != 0 && (backlog.count == 0 || estimator->oldest_parked < backlog.oldest))
		backlog.oldest = estimator->oldest_parked;
	backlog.count += waiting;
	return backlog;
}

Backlog
backlog_measure(const Outbox *outbox, Position last)
{
	return measure_with_parked(outbox, last, &(BacklogEstimator){0}, INT_MAX);
}

Backlog
backlog_estimate(const Outbox *outbox, Position last, BacklogEstimator *estimator)
{
	return measure_with_parked(outbox, last, estimator, MAX_TOPICS_PER_ESTIMATE);
}

/* This too reads the log first. */
bool
backlog_exists_below(const Outbox *outbox, Position limit)
{
	OldestScan scan = {0};

	if (measure_pending_range(outbox, 0, limit - 1).count > 0)
		return true;
	if (parked_counts_read(outbox).waiting > 0)
		(void) parked_continue_oldest_scan(outbox, &scan, INT_MAX);
	return scan.position != 0 && scan.position < limit;
}
