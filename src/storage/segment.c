/*
 * segment.c
 *		Writes a transaction's events to the log.
 *
 * Setting up the executor would cost more than the rest of a small transaction's emit, so that is done only
 * for a segment that has more indexes than its primary key: by the setting "indexes", or during REINDEX
 * CONCURRENTLY.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/private_table.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/segment.h"
#include "storage/size.h"
#include "util/wait_point.h"
#include "utils/rel.h"

/* A row's line pointer and primary key entry, roughly. */
#define ROW_OVERHEAD 32

struct SegmentWriter
{
	const Outbox *outbox;
	OutboxShared *shared;
	bool has_large_run;

	int segment;
	Relation table;
	Relation key; /* its only index; or NULL, and the next three are set */
	EState *executor;
	ResultRelInfo *target;
	TupleTableSlot *slot;

	const PositionReservation *reservation;
	int64 written_count;
	int64 bytes;
};

static void
lock_toast(Oid relid)
{
	Relation toast = table_open(relid, RowExclusiveLock);
	List *indexes = RelationGetIndexList(toast);

	for (int i = 0; i < list_length(indexes); i++)
		LockRelationOid(list_nth_oid(indexes, i), RowExclusiveLock);
	table_close(toast, NoLock);
}

static void
open_current_segment(SegmentWriter *writer)
{
	Oid key;

	/* A stale value does no harm: the reservation checks it. */
	writer->segment = writer->shared->log.segment;
	writer->table = table_open(writer->outbox->storage.log[writer->segment], RowExclusiveLock);
	if (writer->has_large_run)
		lock_toast(writer->table->rd_rel->reltoastrelid);

	key = relation_primary_key(writer->table);
	writer->key = NULL;
	if (OidIsValid(key) && list_length(writer->table->rd_indexlist) == 1)
	{
		writer->key = index_open(key, RowExclusiveLock);
		return;
	}

	/* Index expressions run as the emitter.  A superuser is trusted not to add any. */
	if (!superuser_arg(writer->table->rd_rel->relowner))
		private_table_check_definition(writer->table);
	writer->executor = CreateExecutorState();
	writer->target = makeNode(ResultRelInfo);
	InitResultRelInfo(writer->target, writer->table, 0, NULL, 0);
	ExecOpenIndices(writer->target, false);
	writer->slot = MakeSingleTupleTableSlot(RelationGetDescr(writer->table), &TTSOpsHeapTuple);
}

void
segment_close(SegmentWriter *writer)
{
	if (writer->key)
		index_close(writer->key, NoLock);
	else
	{
		ExecDropSingleTupleTableSlot(writer->slot);
		ExecCloseIndices(writer->target);
		FreeExecutorState(writer->executor);
	}
	table_close(writer->table, NoLock);
	size_record_written(writer->outbox, writer->shared, writer->bytes);
}

SegmentWriter *
segment_open(const Outbox *outbox, OutboxShared *shared, bool has_large_run)
{
	SegmentWriter *writer = palloc(sizeof(SegmentWriter));

	*writer = (SegmentWriter){.outbox = outbox, .shared = shared, .has_large_run = has_large_run};
	GetCurrentTransactionId();
	open_current_segment(writer);
	return writer;
}

void
segment_reserve(SegmentWriter *writer, PositionReservation *reservation, int64 count)
{
	while (!log_state_reserve_positions(writer->shared, reservation, writer->segment, count))
	{
		segment_close(writer);
		open_current_segment(writer);
	}
	writer->reservation = reservation;
	WAIT_POINT("commit_after_reserve");
}

void
segment_write(SegmentWriter *writer, const bytea *events, int count)
{
	const PositionReservation *reservation = writer->reservation;
	int64 written_count = writer->written_count + count;
	Datum values[LOG_ROW_COLUMNS] = {
		Int64GetDatum(reservation->first + written_count - 1),
		Int64GetDatum(reservation->ordinal + written_count),
		Int64GetDatum(reservation->created_at),
		Int32GetDatum(count),
		Int32GetDatum(reservation->copied ? log_row_get_origin() : 0),
		PointerGetDatum(events),
	};
	bool nulls[LOG_ROW_COLUMNS] = {false};
	HeapTuple tuple;

	if (RelationGetNumberOfAttributes(writer->table) != LOG_ROW_COLUMNS || written_count > reservation->count)
		elog(ERROR, "cannot write to \"%s\"", RelationGetRelationName(writer->table));
	writer->written_count = written_count;

	tuple = heap_form_tuple(RelationGetDescr(writer->table), values, nulls);
	writer->bytes += tuple->t_len + ROW_OVERHEAD;
	simple_heap_insert(writer->table, tuple);
	if (writer->key)
		index_insert(writer->key, values, nulls, &tuple->t_self, writer->table, UNIQUE_CHECK_YES, false,
					 NULL);
	else
	{
		ExecStoreHeapTuple(tuple, writer->slot, false);
		insert_index_tuples(writer->target, writer->slot, writer->executor);
		ExecClearTuple(writer->slot);
		ResetPerTupleExprContext(writer->executor);
	}
	heap_freetuple(tuple);
}
