/*
 * parked_expiry.c
 *		Whether the parked events of an expired segment allow its truncation.
 */
#include "postgres.h"

#include "compat.h"

#include "access/transam.h"
#include "catalog/query.h"
#include "miscadmin.h"
#include "retention/parked_expiry.h"
#include "storage/log_row.h"
#include "storage/parked.h"
#include "storage/parked_runs.h"
#include "storage/size.h"
#include "utils/snapmgr.h"

/* The bytes that a parked row and its index entries add to an event. */
#define PARKED_ROW_OVERHEAD 200

#define MAX_TOPICS_PER_STEP 256

/* Each change of parked events adds a row to their counts, so the newest row has the xid of the last one. */
static const char find_old_snapshot_sql[] =
	"SELECT FROM pg_stat_activity WHERE datid = $1 AND backend_type = 'client backend' "
	"AND coalesce(xact_start, backend_start) <= $2 AND age(backend_xmin) >= (SELECT min(age(xmin)) FROM @tally) "
	"LIMIT 1";

/* An estimate from above.  A topic's events are copied in order, so those of older segments come first. */
static bool
are_copies_too_large(const Outbox *outbox, int segment, Snapshot snapshot)
{
	const Oid *table = &outbox->storage.log[segment];
	LogRow first = log_row_find_first(table, 1, snapshot, 0);
	LogRow last = log_row_find_last(table, 1, snapshot, LAST_POSITION);
	int64 event_count = Max(last.ordinal - first.ordinal + first.count, 1);
	int64 segment_size = size_measure_table(*table);
	int64 waiting_count = parked_counts_read(outbox).waiting;
	bool has_older_events =
		parked_runs_find_first_waiting(outbox, snapshot) < log_row_get_first_position(&first);
	int64 copied_count = has_older_events ? waiting_count : Min(waiting_count, event_count);
	int64 copied_size = copied_count * (segment_size / event_count + PARKED_ROW_OVERHEAD);

	return copied_size > segment_size / 2 && size_measure(outbox) + copied_size > outbox->settings.max_size;
}

static bool
had_parked_events(const Outbox *outbox, int segment, const SegmentSpan *span)
{
	return size_measure_table(outbox->storage.runs[segment]) > 0 ||
		   storage_query(outbox, "SELECT FROM @parked WHERE position BETWEEN $1 AND $2 LIMIT 1",
						 ARG_INT8(span->first), ARG_INT8(span->last))
				   .count > 0;
}

/*
 * TRUNCATE ignores snapshots.  A dump that has taken its snapshot but has yet to lock the segment would find
 * neither the events that were then pending in it, nor the rows that they have got since.
 */
static bool
has_old_snapshot(const Outbox *outbox, int segment, const SegmentSpan *span, TimestampTz released_at)
{
	return had_parked_events(outbox, segment, span) &&
		   storage_query(outbox, find_old_snapshot_sql, ARG_OID(MyDatabaseId), ARG_TIME(released_at)).count >
			   0;
}

TransactionId
parked_expiry_get_horizon(const Outbox *outbox, int segment, const SegmentSpan *span,
						  const SegmentExpiry *state)
{
	Rows last_change;

	if (!had_parked_events(outbox, segment, span))
		return InvalidTransactionId;
	last_change = storage_query(outbox, "SELECT xmin FROM @tally ORDER BY age(xmin) LIMIT 1");
	if (last_change.count == 0)
		return state->released_xid;
	return TransactionIdOlder(state->released_xid, (TransactionId) rows_get_int32(last_change, 0, 0));
}

void
parked_expiry_reset(SegmentExpiry *state)
{
	*state = (SegmentExpiry){.reclaimed_newest = state->reclaimed_newest};
}

void
parked_expiry_restart_scan(SegmentExpiry *state)
{
	state->passed_topic[0] = '\0';
}

ParkedObstacle
parked_expiry_find_obstacle(const Outbox *outbox, int segment, const SegmentSpan *span, SegmentExpiry *state,
							List **topic_names)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool is_released;
	bool exceeds_max_size;

	/* A transaction that chose the segment before its rotation has written to it since. */
	if (state->scanned_last != span->last)
		parked_expiry_restart_scan(state);
	state->scanned_last = span->last;
	is_released = parked_runs_scan_segment(outbox, snapshot, segment, state->passed_topic,
										   MAX_TOPICS_PER_STEP, topic_names);
	exceeds_max_size = *topic_names != NIL && !state->copying && outbox->settings.max_size > 0 &&
					   are_copies_too_large(outbox, segment, snapshot);
	UnregisterSnapshot(snapshot);

	if (!is_released)
	{
		state->released_at = 0;
		if (*topic_names == NIL)
			return OBSTACLE_UNCHECKED_TOPICS;
		return exceeds_max_size ? OBSTACLE_MAX_SIZE : OBSTACLE_WAITING_EVENTS;
	}
	if (state->released_at == 0)
	{
		state->released_at = GetCurrentTimestamp();
		state->released_xid = ReadNextTransactionId();
		TransactionIdRetreat(state->released_xid);
	}
	return has_old_snapshot(outbox, segment, span, state->released_at) ? OBSTACLE_OLD_SNAPSHOT
																	   : OBSTACLE_NONE;
}

void
parked_expiry_copy(const Outbox *outbox, const SegmentSpan *span, const List *topic_names,
				   SegmentExpiry *state)
{
	parked_copy_from_log(outbox, topic_names, span->last);
	parked_counts_record_change(outbox);
	state->copying = true;
}
