/*
 * log_reader.c
 *		Reads the next batch of events from the log into the window.
 *
 * The order of the steps is what keeps events from being lost or reordered:
 *
 * 1. Read the watermark.  Whatever commits later and could depend on what is read now lies above it.
 * 2. Check which prepared transactions have ended.
 * 3. Scan the unread positions below the watermark, lowest first, with a dirty snapshot.  A row whose writer
 *    is still in progress can only be prepared, and stays unread as a PreparedRange.
 */
#include "postgres.h"

#include "compat.h"

#include "access/transam.h"
#include "access/xlog.h"
#include "catalog/event.h"
#include "relay/log_reader.h"
#include "storage/procarray.h"
#include "storage/segment.h"
#include "util/wait_point.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* Consecutive events of a prepared transaction. */
typedef struct PreparedRange
{
	PositionRange range;
	TransactionId xid;
} PreparedRange;

/* The state of one log_reader_read_batch(). */
typedef struct BatchScan
{
	LogReader *reader;
	Reader *rows;
	int segments[SEGMENTS]; /* of each of its tables */
	int max_events;
	int64 max_bytes;
	bool finish_transaction_only; /* stop at the end of the transaction that the last read began */
	PositionSet *done;			  /* read, or found to hold nothing */
	PreparedRange *last_prepared; /* the last that this scan has found */
} BatchScan;

void
log_reader_init(LogReader *reader, const RelaySlot *slot, LogCursor *cursor, Checkpointer *checkpointer)
{
	*reader =
		(LogReader){.loop = checkpointer->loop, .slot = slot, .cursor = cursor, .checkpointer = checkpointer};
	initStringInfo(&reader->batch);
}

void
log_reader_reset(LogReader *reader)
{
	list_free_deep(reader->prepared_ranges);
	reader->prepared_ranges = NIL;
	reader->stop_after = 0;
	reader->has_stopped = false;
	reader->has_unread_events = false;
}

/* The commit log answers in constant time, while the list of transactions has every prepared one. */
static bool
is_still_prepared(TransactionId xid)
{
	return (!TransactionIdDidCommit(xid) && !TransactionIdDidAbort(xid)) || TransactionIdIsInProgress(xid);
}

/* Drop the ranges whose transactions have ended.  Returns the positions of the others. */
static PositionSet *
recheck_prepared_ranges(LogReader *reader)
{
	PositionSet *in_progress = positions_empty();
	ListCell *cell;

	foreach (cell, reader->prepared_ranges)
	{
		PreparedRange *prepared = lfirst(cell);

		if (is_still_prepared(prepared->xid))
			positions_add(in_progress, prepared->range.first, prepared->range.last);
		else
		{
			reader->prepared_ranges = foreach_delete_current(reader->prepared_ranges, cell);
			pfree(prepared);
		}
	}
	return in_progress;
}

/*
 * True if the row belongs to a prepared transaction.  One that commits in the middle of the scan must not
 * have its later rows read first.
 */
static bool
record_if_prepared(BatchScan *scan, HeapTuple tuple, PositionRange range)
{
	TransactionId xid = reader_get_open_transaction(scan->rows);
	MemoryContext caller;

	if (scan->last_prepared && scan->last_prepared->xid == HeapTupleHeaderGetRawXmin(tuple->t_data) &&
		scan->last_prepared->range.last + 1 == range.first)
	{
		scan->last_prepared->range.last = range.last;
		return true;
	}
	if (likely(!TransactionIdIsValid(xid)))
		return false;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	scan->last_prepared = palloc(sizeof(PreparedRange));
	*scan->last_prepared = (PreparedRange){range, xid};
	scan->reader->prepared_ranges = lappend(scan->reader->prepared_ranges, scan->last_prepared);
	scan->reader->prepared_found_at = scan->reader->loop->now;
	MemoryContextSwitchTo(caller);
	return true;
}

/* Add the row's events within "range" to the window.  No event lies between gap_start and the first one. */
static void
add_row_to_batch(BatchScan *scan, const LogRow *row, Position gap_start, PositionRange range)
{
	LogReader *reader = scan->reader;
	int segment = scan->segments[reader_get_table_index(scan->rows)];
	Bytes run = log_row_get_events(row);

	for (Position position = log_row_get_first_position(row); position <= range.last; position++)
	{
		Bytes stored = event_pop(&run);

		if (position < range.first)
			continue;
		appendBinaryStringInfoNT(&reader->batch, stored.data, stored.len);
		window_add(&reader->cursor->window, position == range.first ? gap_start : position, position,
				   row->created_at, stored.len, segment);
	}
	checkpointer_raise_skew(reader->checkpointer, row->last_position - row->created_at);
	reader->continue_at = range.last + 1;
	reader->continue_created_at = row->created_at;
}

/* For the first position of a transaction's events. */
static bool
must_stop_before(LogReader *reader, Position position)
{
	if (likely(reader->stop_after == 0) || position <= reader->stop_after)
		return false;
	reader->has_stopped = window_get_count(&reader->cursor->window) > 0;
	if (!reader->has_stopped)
		reader->stop_after = 0;
	return reader->has_stopped;
}

/* False if the batch ends within this range. */
static bool
read_range(BatchScan *scan, PositionRange requested)
{
	LogReader *reader = scan->reader;
	Position next_position = requested.first;
	Position done_start = requested.first;
	bool finished = true;
	HeapTuple tuple;

	reader_seek(scan->rows, requested.first);
	while ((tuple = reader_next(scan->rows)) != NULL &&
		   log_row_get_first_position(log_row(tuple)) <= requested.last)
	{
		const LogRow *row = log_row(tuple);
		PositionRange range = {Max(log_row_get_first_position(row), next_position),
							   Min(row->last_position, requested.last)};
		bool same_transaction =
			range.first == reader->continue_at && row->created_at == reader->continue_created_at;

		/* The second version of a row that is being rewritten. */
		if (unlikely(range.first > range.last))
			continue;

		if (unlikely(record_if_prepared(scan, tuple, range)))
		{
			positions_add(scan->done, done_start, range.first - 1);
			done_start = range.last + 1;
		}
		else if (window_get_unsent_count(&reader->cursor->window) >= scan->max_events ||
				 reader->batch.len >= scan->max_bytes ||
				 (!same_transaction &&
				  (scan->finish_transaction_only || must_stop_before(reader, range.first))))
		{
			if (!same_transaction)
				reader->continue_at = 0;
			finished = false;
			break;
		}
		else
			add_row_to_batch(scan, row, next_position, range);
		next_position = range.last + 1;
	}

	/* The cursor's open end moves only over rows, never up to a watermark that a restore could undo. */
	positions_add(scan->done, done_start,
				  finished && requested.last < positions_get_last_range_start(reader->cursor->unread)
					  ? requested.last
					  : next_position - 1);
	return finished;
}

static void
open_segments(BatchScan *scan, const Outbox *outbox, const LogState *log, Position from, Snapshot snapshot)
{
	Oid tables[SEGMENTS];
	int count = 0;

	for (int i = 0; i < SEGMENTS; i++)
	{
		if (log->segment_end[i] < from)
			continue;
		scan->segments[count] = i;
		tables[count++] = outbox->storage.log[i];
	}
	scan->rows = reader_open(tables, count, snapshot, ForwardScanDirection);
}

void
log_reader_read_batch(LogReader *reader, const Outbox *outbox, int max_events, int64 max_bytes)
{
	BatchScan scan = {.reader = reader,
					  .max_events = max_events,
					  .max_bytes = max_bytes,
					  .finish_transaction_only = reader->continue_at != 0,
					  .done = positions_empty()};
	const Window *window = &reader->cursor->window;
	PositionSet *requested;
	Watermark watermark;
	Position end;
	SnapshotData dirty;
	bool finished = true;

	Assert(window_get_unsent_count(window) == 0);
	WAIT_POINT("relay_before_watermark");
	watermark = watermark_read(reader->slot->shared);
	WAIT_POINT("relay_after_watermark");

	/* A pause that was committed before these events were must apply to them. */
	reader->has_unread_events = true;
	reader->has_stopped = false;
	if (watermark.generation != reader->slot->generation)
		return;

	end = Min(watermark.position, rewrite_lock_get_first(&reader->rewrite));
	requested =
		positions_intersection(reader->cursor->unread, positions_between(reader->continue_at, end - 1));
	if (reader->prepared_ranges != NIL)
		requested = positions_difference(requested, recheck_prepared_ranges(reader));
	if (requested->count > 0)
	{
		InitDirtySnapshot(dirty);
		open_segments(&scan, outbox, &watermark.log, requested->ranges[0].first, &dirty);
		for (int i = 0; finished && i < requested->count; i++)
			finished = read_range(&scan, requested->ranges[i]);
		reader_close(scan.rows);
	}
	if (finished)
		reader->continue_at = 0;
	reader->has_unread_events = !finished || scan.finish_transaction_only;

	if (scan.done->count > 0)
	{
		log_cursor_mark_read(reader->cursor, scan.done);
		reader->batch_lsn = Max(watermark.log.commit_lsn, reader->rewrite.commit_lsn);
		if (window_get_unsent_count(window) == 0)
			checkpointer_mark_cursor_moved(reader->checkpointer);
		else if (window_get_entry(window, window->unsent)->position < watermark.log.unrecorded_below)
		{
			/* Commits from before a restart, and of prepared transactions, are flushed once visible. */
			reader->batch_lsn = Max(reader->batch_lsn, GetFlushRecPtr(NULL));
		}
	}
	WAIT_POINT("relay_after_scan");
}

void
log_reader_set_rewrite_lock(LogReader *reader, const RewriteLock *lock)
{
	reader->has_unread_events |= rewrite_lock_get_first(lock) > rewrite_lock_get_first(&reader->rewrite);
	reader->rewrite = *lock;
}

void
log_reader_clear_batch(LogReader *reader)
{
	resetStringInfo(&reader->batch);
}

void
log_reader_rewind(LogReader *reader, bool only_unacked)
{
	const Window *window = &reader->cursor->window;

	log_cursor_rewind(reader->cursor, only_unacked);
	reader->has_unread_events |= window_get_count(window) > 0;
	if (!only_unacked && window_get_count(window) > 0)
		reader->stop_after = window_get_entry(window, window->head - 1)->position;
	reader->continue_at = 0;
	log_reader_clear_batch(reader);
}
