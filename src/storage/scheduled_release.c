/*
 * scheduled_release.c
 *		Moves a batch of due events from the table of scheduled events to the log.
 *
 * The scan steps through index entries and not through visible rows, so that it can stop and resume among
 * dead ones.  It fetches rows with a dirty snapshot, since it must pass none that can still become visible
 * without reporting it.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/event.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/scheduled_release.h"
#include "storage/scheduled_row.h"
#include "storage/segment.h"
#include "storage/try_lock.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Each batch costs the relay a flush of the WAL before it can send. */
#define BATCH_EVENTS 4096
#define BATCH_BYTES (1024 * 1024)

/* Index entries, dead and skipped ones included. */
#define BATCH_ENTRIES 8192

/*
 * Dead entries that are passed in search of the next delivery time.  Each release may pass them again, so
 * beyond this number it is cheaper to wake up at the time of a dead one.
 */
#define MAX_FUTURE_ENTRIES 64

typedef struct ReleaseScan
{
	const ReleaseRequest *request;
	Relation table;
	Relation index;
	TupleTableSlot *row;

	int entry_count;
	int future_entry_count;
	ScheduledKey next; /* the entry at which the batch has ended */

	StringInfoData events; /* of the deleted rows */
	int event_count;
	bool has_large_event;
} ReleaseScan;

bool
scheduled_release_try_lock(const Outbox *outbox, OutboxShared *shared)
{
	/* Only the caller switches segments. */
	return try_lock_table(outbox->storage.scheduled, RowExclusiveLock) &&
		   try_lock_table(outbox->storage.log[shared->log.segment], RowExclusiveLock);
}

static ScheduledKey
get_entry_key(IndexScanDesc entries)
{
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	index_deform_tuple(entries->xs_itup, entries->xs_itupdesc, values, nulls);
	return (ScheduledKey){DatumGetTimestampTz(values[0]), DatumGetInt64(values[1])};
}

/* Delete scan->row and add its event to the batch, or else report the transaction that prevents that. */
static void
release_row(ReleaseScan *scan, ScheduledKey key)
{
	const ReleaseRequest *request = scan->request;
	TM_FailureData failure;
	TM_Result result;
	Bytes stored;

	if (!table_tuple_satisfies_snapshot(scan->table, scan->row, GetActiveSnapshot()))
	{
		HeapTuple tuple = ExecFetchSlotHeapTuple(scan->row, false, NULL);

		request->record_blocker(HeapTupleHeaderGetRawXmin(tuple->t_data), key, request->arg);
		return;
	}
	result = table_tuple_delete(scan->table, &scan->row->tts_tid, GetCurrentCommandId(true),
								GetActiveSnapshot(), InvalidSnapshot, false, &failure, false);
	if (result != TM_Ok)
	{
		if (result != TM_Deleted)
			request->record_blocker(failure.xmax, key, request->arg);
		return;
	}

	stored = scheduled_row_get_event(scan->row);
	appendBinaryStringInfoNT(&scan->events, stored.data, stored.len);
	scan->has_large_event |= stored.len > RUN_MAX_BYTES;
	scan->event_count++;
}

/* False if the batch ends before the current entry. */
static bool
process_entry(ReleaseScan *scan, IndexScanDesc entries, ScheduledKey key)
{
	bool is_due = key.deliver_at <= scan->request->now;

	if (scan->event_count >= BATCH_EVENTS || scan->events.len >= BATCH_BYTES ||
		++scan->entry_count > BATCH_ENTRIES || (!is_due && ++scan->future_entry_count > MAX_FUTURE_ENTRIES))
		return false;
	if (!index_fetch_heap(entries, scan->row))
		return true;
	if (is_due)
		release_row(scan, key);
	return is_due;
}

/* False if the batch has ended among the entries that match the keys. */
static bool
scan_entries(ReleaseScan *scan, ScanKey keys, int key_count)
{
	SnapshotData dirty;
	IndexScanDesc entries;
	bool finished = true;

	InitDirtySnapshot(dirty);
	entries = begin_index_scan(scan->table, scan->index, &dirty, key_count);
	entries->xs_want_itup = true;
	index_rescan(entries, keys, key_count, NULL, 0);
	while (finished && index_getnext_tid(entries, ForwardScanDirection) != NULL)
	{
		ScheduledKey key = get_entry_key(entries);

		CHECK_FOR_INTERRUPTS();
		finished = process_entry(scan, entries, key);
		if (!finished)
			scan->next = key;
	}
	index_endscan(entries);
	return finished;
}

static void
delete_due_rows(ReleaseScan *scan)
{
	ScheduledKey from = scan->request->from;
	ScanKeyData same_time[2];
	ScanKeyData later_time;

	ScanKeyInit(&same_time[0], 1, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ,
				TimestampTzGetDatum(from.deliver_at));
	ScanKeyInit(&same_time[1], 2, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(from.sequence));
	ScanKeyInit(&later_time, 1, BTGreaterStrategyNumber, F_TIMESTAMPTZ_GT,
				TimestampTzGetDatum(from.deliver_at));
	if (scan_entries(scan, same_time, lengthof(same_time)))
		(void) scan_entries(scan, &later_time, 1);
}

static void
append_to_log(const ReleaseScan *scan, const Outbox *outbox, OutboxShared *shared)
{
	SegmentWriter *writer = segment_open(outbox, shared, scan->has_large_event);
	Bytes events = bytes_of(scan->events.data, scan->events.len);

	segment_reserve(writer, scan->request->reservation, scan->event_count);
	while (events.len > 0)
	{
		Bytes run = event_pop(&events);
		int count = 1;

		for (; count < RUN_MAX_EVENTS && events.len >= EVENT_LENGTH_SIZE &&
			   run.len + event_get_length(events.data) <= RUN_MAX_BYTES;
			 count++)
			run.len += event_pop(&events).len;
		segment_write(writer, (bytea *) DatumGetPointer(bytes_to_datum(run)), count);
	}
	segment_close(writer);
}

ScheduledKey
scheduled_release_batch(const Outbox *outbox, OutboxShared *shared, const ReleaseRequest *request)
{
	ReleaseScan scan = {.request = request,
						.table = scheduled_row_open_table(outbox->storage.scheduled, NoLock),
						.next = SCHEDULED_KEY_MAX};

	if (RelationGetNumberOfBlocks(scan.table) > 0)
	{
		scan.index = scheduled_row_open_index(scan.table, SCHEDULED_DELIVER_AT);
		scan.row = table_slot_create(scan.table, NULL);
		initStringInfo(&scan.events);
		delete_due_rows(&scan);
		ExecDropSingleTupleTableSlot(scan.row);
		index_close(scan.index, NoLock);
	}
	table_close(scan.table, NoLock);
	if (scan.event_count > 0)
		append_to_log(&scan, outbox, shared);
	return scan.next;
}
