/*
 * expiry.c
 *		Which segments and parked events have expired.
 */
#include "postgres.h"

#include "compat.h"

#include "access/detoast.h"
#include "catalog/query.h"
#include "storage/expiry.h"
#include "storage/log_row.h"
#include "storage/parked.h"
#include "utils/snapmgr.h"

/* The relay sends nothing during a step. */
#define MAX_ROWS_PER_STEP 5000

SegmentSpan
expiry_get_span(const Outbox *outbox, int segment)
{
	const Oid *table = &outbox->storage.log[segment];
	SnapshotData dirty;
	LogRow first;
	LogRow last;

	InitDirtySnapshot(dirty);
	first = log_row_find_first(table, 1, &dirty, 0);
	last = first.count > 0 ? log_row_find_last(table, 1, &dirty, LAST_POSITION) : first;
	if (last.count == 0)
		return (SegmentSpan){0};

	/* The clock may have been set back. */
	return (SegmentSpan){true, log_row_get_first_position(&first), last.last_position,
						 Min(first.created_at, last.created_at), Max(first.created_at, last.created_at)};
}

PositionSet *
expiry_get_logged_positions(const Outbox *outbox)
{
	PositionSet *logged = positions_empty();

	for (int i = 0; i < SEGMENTS; i++)
	{
		SegmentSpan span = expiry_get_span(outbox, i);

		if (span.has_rows)
			positions_add(logged, span.first, span.last);
	}
	return logged;
}

TimestampTz
expiry_get_segment_deadline(const Outbox *outbox, const SegmentSpan *span, const JournalEntry *journal)
{
	const PositionSet *cursor = journal->cursor;

	if (!span->has_rows)
		return DT_NOBEGIN;
	if (cursor->ranges[positions_search(cursor, span->first)].first <= span->last)
		return DT_NOEND;
	return span->newest + outbox->settings.retention;
}

PositionSet *
expiry_get_archived_positions(const Outbox *outbox)
{
	Rows rows = storage_query(
		outbox, "SELECT first_position, max(last_position) FROM @archived GROUP BY 1 ORDER BY 1");
	PositionSet *archived = positions_empty();

	for (int64 i = 0; i < rows.count; i++)
		positions_add(archived, rows_get_int64(rows, i, 0), rows_get_int64(rows, i, 1));
	return archived;
}

bool
expiry_find_unarchived(const SegmentSpan *span, const PositionSet *archived, PositionRange *range)
{
	int i = positions_search(archived, span->first);

	*range = (PositionRange){span->first, span->last};
	if (i < archived->count && archived->ranges[i].first <= span->first)
		range->first = archived->ranges[i++].last + 1;
	if (i < archived->count)
		range->last = Min(range->last, archived->ranges[i].first - 1);
	return span->has_rows && range->first <= range->last;
}

void
expiry_record_archived(const Outbox *outbox, Position first, Position last)
{
	storage_query(outbox, "INSERT INTO @archived VALUES ($1, $2)", ARG_INT8(first), ARG_INT8(last));
}

typedef struct ExpiryScanState
{
	PositionSet *logged;
	TimestampTz cutoff; /* rows last changed up to this time are past retention */
	int row_count;
	ExpiryScan result;
} ExpiryScanState;

static bool
classify_parked_row(const ParkedRow *row, void *arg)
{
	ExpiryScanState *state = arg;
	ExpiryScan *result = &state->result;

	if (state->row_count++ == MAX_ROWS_PER_STEP)
	{
		result->next = row->position;
		return false;
	}
	if ((row->state == PARKED_DELIVERED || row->state == PARKED_DISCARDED) &&
		!positions_contain(state->logged, row->position) &&
		(row->changed_at ? row->changed_at : row->created_at) <= state->cutoff)
		positions_add(result->expired, row->position, row->position);
	else
	{
		result->kept_bytes += (int64) Max(row->tuple_size, toast_datum_size(row->event));
		result->has_expiring_rows |= row->state != PARKED_DEAD && row->state != PARKED_BLOCKED;
	}
	return true;
}

ExpiryScan
expiry_scan_parked(const Outbox *outbox, Position from)
{
	ExpiryScanState state = {.logged = expiry_get_logged_positions(outbox),
							 .result.expired = positions_empty()};

	state.cutoff = GetCurrentTimestamp() - outbox->settings.retention;
	parked_rows_visit(outbox, GetActiveSnapshot(), from, classify_parked_row, &state);
	return state.result;
}

void
expiry_remove_parked(const Outbox *outbox, const PositionSet *expired)
{
	expiry_record_removal(outbox, parked_rows_delete(outbox, expired));
}

TimestampTz
expiry_find_newest_time(const Outbox *outbox)
{
	TimestampTz removed_before = parked_counts_read(outbox).removed_before;
	TimestampTz newest = parked_rows_find_newest_time(outbox);

	if (removed_before != 0)
		newest = Max(newest, removed_before - 1);
	for (int i = 0; i < SEGMENTS; i++)
	{
		SegmentSpan span = expiry_get_span(outbox, i);

		newest = Max(newest, span.newest);
	}
	return newest;
}

void
expiry_record_removal(const Outbox *outbox, TimestampTz newest)
{
	if (newest != 0)
		parked_counts_raise_removed_before(outbox, newest + 1);
}
