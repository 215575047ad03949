/*
 * scheduled_sample.c
 *		Estimates for the scheduled events, from a sample of their table's pages.
 *
 * Exact totals would need a row of increments in each commit, or a scan of the whole table.
 */
#include "postgres.h"

#include "compat.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "storage/scheduled.h"
#include "storage/scheduled_row.h"
#include "storage/scheduled_sample.h"
#include "utils/snapmgr.h"

#define MAX_SAMPLE_PAGES 256

typedef struct SampleTotals
{
	int64 event_count;
	int64 bytes;
} SampleTotals;

static void
add_page(SampleTotals *totals, TableScanDesc scan, TupleTableSlot *row, BlockNumber page)
{
	table_rescan(scan, NULL);
	heap_setscanlimits(scan, page, 1);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		Datum event = scheduled_row_get_datum(row, SCHEDULED_EVENT);

		totals->event_count++;
		totals->bytes += ExecFetchSlotHeapTuple(row, false, NULL)->t_len + SCHEDULED_ROW_OVERHEAD;
		if (VARATT_IS_EXTERNAL(DatumGetPointer(event)))
			totals->bytes += (int64) toast_datum_size(event);
	}
}

static SampleTotals
estimate_totals(Relation table, Snapshot snapshot)
{
	int64 page_count = RelationGetNumberOfBlocks(table);
	SampleTotals totals = {0};
	int64 sampled_count = 0;
	int64 stride = 1;
	TupleTableSlot *row;
	TableScanDesc scan;

	if (page_count == 0)
		return totals;

	/* With a power of two, the same pages are read while the table grows, and so stay cached. */
	while (page_count > stride * MAX_SAMPLE_PAGES)
		stride *= 2;
	row = table_slot_create(table, NULL);
	scan = table_beginscan_strat(table, snapshot, 0, NULL, false, false);
	for (int64 page = 0; page < page_count; page += stride, sampled_count++)
		add_page(&totals, scan, row, (BlockNumber) page);
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(row);

	totals.event_count = totals.event_count * page_count / sampled_count;
	totals.bytes = totals.bytes / sampled_count * page_count;
	return totals;
}

int64
scheduled_sample_count(const Outbox *outbox, Snapshot snapshot)
{
	Relation table;
	int64 event_count;

	if (!scheduled_is_supported(outbox))
		return 0;
	table = scheduled_row_open_table(outbox->storage.scheduled, AccessShareLock);
	event_count = estimate_totals(table, snapshot).event_count;
	table_close(table, AccessShareLock);
	return event_count;
}

int64
scheduled_sample_size(const Outbox *outbox)
{
	SnapshotData snapshot;
	Relation table;
	int64 bytes;

	if (!scheduled_is_supported(outbox) ||
		!ConditionalLockRelationOid(outbox->storage.scheduled, AccessShareLock))
		return 0;
	table = scheduled_row_open_table(outbox->storage.scheduled, NoLock);

	/* The cached horizon would miss the end of a snapshot until another transaction id has ended too. */
	if (RelationGetNumberOfBlocks(table) > 0)
		(void) GetOldestNonRemovableTransactionId(table);
	InitNonVacuumableSnapshot(snapshot, GlobalVisTestFor(table));
	bytes = estimate_totals(table, &snapshot).bytes;
	table_close(table, AccessShareLock);
	return bytes;
}
