/*
 * scheduled.c
 *		Reads and deletes the scheduled events that have not entered the log.
 *
 * The table is accessed directly.  Under REPEATABLE READ, a DELETE statement would fail on a row that the
 * relay has just released.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/query.h"
#include "catalog/subscription.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/scheduled.h"
#include "storage/scheduled_row.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

typedef struct Deletion
{
	const Outbox *outbox;
	Relation table;
	TupleTableSlot *row;
	Snapshot snapshot;
	int64 deleted_count;
} Deletion;

static Deletion
begin_deletion(const Outbox *outbox)
{
	Relation table = scheduled_row_open_table(outbox->storage.scheduled, RowExclusiveLock);

	return (Deletion){outbox, table, table_slot_create(table, NULL), RegisterSnapshot(GetLatestSnapshot())};
}

/* False if deletion->row had been deleted already. */
static bool
delete_row(Deletion *deletion)
{
	TM_FailureData failure;
	TM_Result result;

	if (deletion->deleted_count == 0)
		subscription_check_writable(&deletion->outbox->storage);
	result = table_tuple_delete(deletion->table, &deletion->row->tts_tid, GetCurrentCommandId(true),
								deletion->snapshot, InvalidSnapshot, true, &failure, false);
	if (result != TM_Ok && result != TM_Deleted && result != TM_SelfModified)
		elog(ERROR, "unexpected result %d of deleting a scheduled event", (int) result);
	deletion->deleted_count += result == TM_Ok;
	return result == TM_Ok;
}

static int64
end_deletion(Deletion *deletion)
{
	ExecDropSingleTupleTableSlot(deletion->row);
	UnregisterSnapshot(deletion->snapshot);
	table_close(deletion->table, NoLock);
	CommandCounterIncrement();
	return deletion->deleted_count;
}

int64
scheduled_delete_by_ids(const Outbox *outbox, const pg_uuid_t *ids, int id_count, bool *found)
{
	Deletion deletion;
	Relation index;
	IndexScanDesc scan;
	ScanKeyData key;

	if (!scheduled_is_supported(outbox))
		return 0;
	deletion = begin_deletion(outbox);
	if (RelationGetNumberOfBlocks(deletion.table) == 0)
		return end_deletion(&deletion);

	index = scheduled_row_open_index(deletion.table, SCHEDULED_ID);
	scan = begin_index_scan(deletion.table, index, deletion.snapshot, 1);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_UUID_EQ, (Datum) 0);
	for (int i = 0; i < id_count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		key.sk_argument = UUIDPGetDatum(&ids[i]);
		index_rescan(scan, &key, 1, NULL, 0);
		while (index_getnext_slot(scan, ForwardScanDirection, deletion.row))
			if (delete_row(&deletion) && found)
				found[i] = true;
	}
	index_endscan(scan);
	index_close(index, NoLock);
	return end_deletion(&deletion);
}

static MemoryContext
create_row_context(void)
{
	return AllocSetContextCreate(CurrentMemoryContext, "outbox scheduled row", ALLOCSET_DEFAULT_SIZES);
}

int64
scheduled_delete_by_aggregate(const Outbox *outbox, Bytes aggregate_type, Bytes key)
{
	MemoryContext row_context;
	Deletion deletion;
	TableScanDesc scan;

	if (!scheduled_is_supported(outbox))
		return 0;
	row_context = create_row_context();
	deletion = begin_deletion(outbox);
	scan = table_beginscan(deletion.table, deletion.snapshot, 0, NULL);
	while (table_scan_getnextslot(scan, ForwardScanDirection, deletion.row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		Event event;

		CHECK_FOR_INTERRUPTS();
		event_read(scheduled_row_get_event(deletion.row), &event);
		if (bytes_equal(event.key, key) && bytes_equal(event.aggregate_type, aggregate_type))
			(void) delete_row(&deletion);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	table_endscan(scan);
	MemoryContextDelete(row_context);
	return end_deletion(&deletion);
}

static void
visit_row(TupleTableSlot *row, ScheduledVisitor visitor, void *arg)
{
	ScheduledEvent scheduled = {DatumGetTimestampTz(scheduled_row_get_datum(row, SCHEDULED_DELIVER_AT)),
								DatumGetTimestampTz(scheduled_row_get_datum(row, SCHEDULED_CREATED_AT))};

	event_read(scheduled_row_get_event(row), &scheduled.event);
	visitor(&scheduled, arg);
}

void
scheduled_visit(const Outbox *outbox, Snapshot snapshot, ScheduledVisitor visitor, void *arg)
{
	MemoryContext row_context;
	Relation table;
	Relation index;
	TupleTableSlot *row;
	IndexScanDesc scan;

	if (!scheduled_is_supported(outbox))
		return;
	row_context = create_row_context();
	table = scheduled_row_open_table(outbox->storage.scheduled, AccessShareLock);
	index = scheduled_row_open_index(table, SCHEDULED_DELIVER_AT);
	row = table_slot_create(table, NULL);
	scan = begin_index_scan(table, index, snapshot, 0);
	index_rescan(scan, NULL, 0, NULL, 0);
	while (index_getnext_slot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		CHECK_FOR_INTERRUPTS();
		visit_row(row, visitor, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(row);
	index_close(index, AccessShareLock);
	table_close(table, AccessShareLock);
	MemoryContextDelete(row_context);
}

int64
scheduled_count_events(const Outbox *outbox)
{
	if (!scheduled_is_supported(outbox))
		return 0;
	return rows_get_int64(storage_query(outbox, "SELECT count(*) FROM @scheduled"), 0, 0);
}
