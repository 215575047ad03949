/*
 * rewriter.c
 *		Replaces stored events by stubs, wherever they are.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/private_table.h"
#include "shmem/shared.h"
#include "storage/log_row.h"
#include "storage/parked.h"
#include "storage/parked_runs.h"
#include "storage/rewriter.h"
#include "util/bytes_table.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#define BATCH_ROWS 1024

/* Parked rows of one class, with their stubs. */
typedef struct RowBatch
{
	int count;
	Datum positions[BATCH_ROWS];
	Datum stubs[BATCH_ROWS];
	MemoryContext context;
} RowBatch;

/* A topic's events that wait in runs. */
typedef struct TopicPositions
{
	Bytes name;
	PositionSet *positions;
} TopicPositions;

struct Rewriter
{
	const Outbox *outbox;
	Snapshot snapshot;
	const PositionSet *cursor;
	Position locked_from;
	bool may_cancel;
	MemoryContext context;		/* holds this struct */
	MemoryContext step_context; /* reset after each row or topic */

	PositionSet *positions; /* of all events */
	RowBatch batches[PARKED_CLASS_COUNT];
	HTAB *topics;
	bool has_undelivered;
};

static bool
overlaps_cursor(const PositionSet *cursor, Position first, Position last)
{
	return cursor->ranges[positions_search(cursor, first)].first <= last;
}

static Position
find_transaction_start(const Outbox *outbox, Snapshot snapshot, const LogRow *row)
{
	Reader *reader = reader_open(outbox->storage.log, SEGMENTS, snapshot, BackwardScanDirection);
	Position first = log_row_get_first_position(row);
	HeapTuple tuple;

	reader_seek(reader, first - 1);
	while ((tuple = reader_next(reader)) != NULL && log_row(tuple)->last_position == first - 1 &&
		   log_row(tuple)->created_at == row->created_at)
		first = log_row_get_first_position(log_row(tuple));
	reader_close(reader);
	return first;
}

Position
rewriter_find_lock_position(const Outbox *outbox, Snapshot snapshot, const PositionSet *cursor,
							Position position)
{
	LogRow row;

	if (!overlaps_cursor(cursor, position - RUN_MAX_EVENTS, position_add(position, RUN_MAX_EVENTS)))
		return LAST_POSITION;

	/* The log may no longer have a parked event. */
	row = log_row_find_first(outbox->storage.log, SEGMENTS, snapshot, position);
	if (row.count == 0 || log_row_get_first_position(&row) > position ||
		!overlaps_cursor(cursor, log_row_get_first_position(&row), row.last_position))
		return LAST_POSITION;
	return find_transaction_start(outbox, snapshot, &row);
}

Rewriter *
rewriter_begin(const Outbox *outbox, Snapshot snapshot, const PositionSet *cursor, Position locked_from,
			   bool may_cancel)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox rewriter", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Rewriter *rewriter = palloc0(sizeof(Rewriter));

	rewriter->outbox = outbox;
	rewriter->snapshot = snapshot;
	rewriter->cursor = cursor;
	rewriter->locked_from = locked_from;
	rewriter->may_cancel = may_cancel;
	rewriter->context = context;
	rewriter->step_context = AllocSetContextCreate(context, "outbox rewriter step", ALLOCSET_DEFAULT_SIZES);
	rewriter->positions = positions_empty();
	rewriter->topics = bytes_table_create("outbox rewriter topics", sizeof(TopicPositions), context);
	for (int i = 0; i < PARKED_CLASS_COUNT; i++)
		rewriter->batches[i].context =
			AllocSetContextCreate(context, "outbox rewriter batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(caller);
	return rewriter;
}

OUTBOX_NORETURN static void
report_concurrent_change(const Rewriter *rewriter)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("could not remove events from outbox %s because of a concurrent change",
				   rewriter->outbox->name),
			errhint("Try again."));
}

static void
write_stub(StringInfo out, const Event *event)
{
	event_write(out, &(Event){.id = event->id, .flags = EVENT_ERASED});
}

static void
flush_batch(Rewriter *rewriter, ParkedClass class)
{
	RowBatch *batch = &rewriter->batches[class];
	MemoryContext caller = MemoryContextSwitchTo(batch->context);

	if (batch->count > 0 && parked_rows_erase(rewriter->outbox, class, batch->positions, batch->stubs,
											  batch->count) != batch->count)
		report_concurrent_change(rewriter);
	batch->count = 0;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(batch->context);
}

static void
add_parked_row(Rewriter *rewriter, ParkedClass class, const ScannedEvent *scanned)
{
	RowBatch *batch = &rewriter->batches[class];
	MemoryContext caller = MemoryContextSwitchTo(batch->context);
	StringInfoData stub;

	initStringInfo(&stub);
	write_stub(&stub, &scanned->event);
	batch->positions[batch->count] = Int64GetDatum(scanned->position);
	batch->stubs[batch->count++] = bytes_to_datum(bytes_of(stub.data, stub.len));
	pfree(stub.data);
	MemoryContextSwitchTo(caller);
	if (batch->count == BATCH_ROWS)
		flush_batch(rewriter, class);
}

static void
add_run_event(Rewriter *rewriter, const ScannedEvent *scanned)
{
	MemoryContext caller = MemoryContextSwitchTo(rewriter->context);
	Bytes name = scanned->event.topic;
	bool found;
	TopicPositions *topic = hash_search(rewriter->topics, &name, HASH_ENTER, &found);

	if (!found)
		*topic = (TopicPositions){bytes_of(pnstrdup(name.data, name.len), name.len), positions_empty()};
	positions_add(topic->positions, scanned->position, scanned->position);
	MemoryContextSwitchTo(caller);
}

void
rewriter_add(Rewriter *rewriter, const ScannedEvent *scanned)
{
	bool is_pending = scanned->status == STATUS_PENDING;
	bool is_dead = scanned->status == STATUS_DEAD;

	if (is_pending && !rewriter->may_cancel)
		report_concurrent_change(rewriter);
	positions_add(rewriter->positions, scanned->position, scanned->position);
	rewriter->has_undelivered |= is_pending || is_dead;
	if (scanned->has_row)
		add_parked_row(rewriter,
					   is_pending ? PARKED_CLASS_WAITING
					   : is_dead  ? PARKED_CLASS_DEAD
								  : PARKED_CLASS_FINISHED,
					   scanned);
	else if (scanned->in_run && is_pending)
		add_run_event(rewriter, scanned);
}

static void
cancel_run_events(Rewriter *rewriter)
{
	HASH_SEQ_STATUS scan;
	TopicPositions *topic;
	int64 count = 0;

	hash_seq_init(&scan, rewriter->topics);
	while ((topic = hash_seq_search(&scan)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(rewriter->step_context);

		parked_cancel_in_runs(rewriter->outbox, topic->name, topic->positions);
		count += positions_count(topic->positions);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(rewriter->step_context);
	}
	parked_counts_add(rewriter->outbox, -count, 0);
}

/* Returns the row's new events, which never need more space, and adds the pending ones to "cancelled". */
static Datum
build_log_events(const Rewriter *rewriter, const LogRow *row, PositionSet *cancelled)
{
	Bytes run = log_row_get_events(row);
	PositionSet selected =
		positions_get_overlapping(rewriter->positions, log_row_get_first_position(row), row->last_position);
	StringInfoData events;

	initStringInfo(&events);
	enlargeStringInfo(&events, Min(run.len, RUN_MAX_BYTES));
	for (Position position = log_row_get_first_position(row); position <= row->last_position; position++)
	{
		Bytes stored = event_pop(&run);
		Event event;

		if (!positions_contain(&selected, position))
		{
			appendBinaryStringInfoNT(&events, stored.data, stored.len);
			continue;
		}
		event_read(stored, &event);
		write_stub(&events, &event);
		if (positions_contain(rewriter->cursor, position))
			positions_add(cancelled, position, position);
	}
	return bytes_to_datum(bytes_of(events.data, events.len));
}

/* The transaction's snapshot would then see its own version of the row beside the one before the update. */
static bool
is_updated_since_snapshot(HeapTuple row)
{
	TransactionId xmin = HeapTupleHeaderGetXmin(row->t_data);

	return IsolationUsesXactSnapshot() && (row->t_data->t_infomask & HEAP_UPDATED) &&
		   !TransactionIdIsCurrentTransactionId(xmin) && XidInMVCCSnapshot(xmin, GetTransactionSnapshot());
}

static void
rewrite_segment(Rewriter *rewriter, int segment)
{
	const Outbox *outbox = rewriter->outbox;
	Reader *reader = reader_open(&outbox->storage.log[segment], 1, rewriter->snapshot, ForwardScanDirection);
	PositionSet *cancelled = positions_empty();
	PrivateUpdater *updater = NULL;
	HeapTuple tuple;

	reader_seek_set(reader, rewriter->positions, &log_row_format);
	while ((tuple = reader_next_in_set(reader)) != NULL)
	{
		const LogRow *row = log_row(tuple);
		Position first = log_row_get_first_position(row);
		MemoryContext caller;

		/* A pending row below the lock has been committed since the lock's position was chosen. */
		if ((first < rewriter->locked_from && overlaps_cursor(rewriter->cursor, first, row->last_position)) ||
			is_updated_since_snapshot(tuple))
			report_concurrent_change(rewriter);
		if (updater == NULL)
			updater = private_table_begin_update(outbox->storage.log[segment]);
		caller = MemoryContextSwitchTo(rewriter->step_context);
		private_table_update_row(updater, tuple, LOG_ROW_COLUMNS, build_log_events(rewriter, row, cancelled));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(rewriter->step_context);
	}
	reader_close(reader);
	if (updater)
		private_table_end_update(updater);

	if (cancelled->count > 0)
	{
		ParkedRuns *runs = parked_runs_open(outbox, rewriter->snapshot);

		parked_runs_append_cancelled(runs, segment, cancelled);
		parked_runs_close(runs);
	}
}

void
rewriter_end(Rewriter *rewriter)
{
	MemoryContext caller = MemoryContextSwitchTo(rewriter->context);

	for (int class = 0; class < PARKED_CLASS_COUNT; class ++)
		flush_batch(rewriter, class);
	cancel_run_events(rewriter);
	for (int segment = 0; segment < SEGMENTS; segment++)
		if (rewriter->positions->count > 0)
			rewrite_segment(rewriter, segment);
	if (rewriter->has_undelivered)
		shared_announce_dead_letter_change(rewriter->outbox->relid);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(rewriter->context);
}
