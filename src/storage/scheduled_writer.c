/*
 * scheduled_writer.c
 *		Writes a transaction's scheduled events to their table.
 *
 * Sequence numbers order the events of one delivery time.  As with positions, they are reserved just before
 * the commit, and lie above both the clock and everything stored.  They have a counter of their own, because
 * positions are counted as backlog.
 */
#include "postgres.h"

#include "compat.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/event.h"
#include "catalog/private_table.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/log_row.h"
#include "storage/scheduled_row.h"
#include "storage/scheduled_writer.h"
#include "storage/size.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

struct ScheduledWriter
{
	const Outbox *outbox;
	OutboxShared *shared;

	Relation table;
	EState *executor;
	ResultRelInfo *target;
	TupleTableSlot *slot;

	TimestampTz created_at;
	int32 origin;
	int64 next_sequence;
	int64 bytes;
	ScheduledWriteResult result;
};

/* Dead and prepared rows count too.  0 if the table is empty. */
static int64
find_highest_sequence(const Outbox *outbox)
{
	Reader *reader = reader_open(&outbox->storage.scheduled, 1, SnapshotAny, BackwardScanDirection);
	HeapTuple tuple;
	int64 sequence;

	reader_seek(reader, LAST_POSITION);
	tuple = reader_next(reader);
	sequence = tuple ? reader_get_key(tuple) : 0;
	reader_close(reader);
	return sequence;
}

ScheduledWriter *
scheduled_writer_open(const Outbox *outbox, OutboxShared *shared, int64 event_count)
{
	ScheduledWriter *writer = palloc(sizeof(ScheduledWriter));
	Relation table = scheduled_row_open_table(outbox->storage.scheduled, RowExclusiveLock);
	int64 min_sequence = find_highest_sequence(outbox) + 1;

	/* Index expressions run as the emitter.  A superuser is trusted not to add any. */
	if (!superuser_arg(table->rd_rel->relowner))
		private_table_check_definition(table);
	*writer = (ScheduledWriter){.outbox = outbox,
								.shared = shared,
								.table = table,
								.executor = CreateExecutorState(),
								.target = makeNode(ResultRelInfo),
								.slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple),
								.created_at = GetCurrentTimestamp(),
								.origin = shared->log.copied ? log_row_get_origin() : 0};
	InitResultRelInfo(writer->target, table, 0, NULL, 0);
	ExecOpenIndices(writer->target, false);

	writer->next_sequence =
		release_state_reserve_sequences(shared, Max(min_sequence, writer->created_at), event_count);
	writer->result = (ScheduledWriteResult){{writer->next_sequence, writer->next_sequence + event_count - 1},
											SCHEDULED_KEY_MAX};
	return writer;
}

/* Allocates in the current context. */
static void
insert_row(ScheduledWriter *writer, TimestampTz deliver_at, Bytes stored)
{
	ScheduledKey key = {deliver_at, writer->next_sequence++};
	Event event;
	Datum values[SCHEDULED_COLUMNS] = {
		[SCHEDULED_SEQUENCE] = Int64GetDatum(key.sequence),
		[SCHEDULED_DELIVER_AT] = TimestampTzGetDatum(deliver_at),
		[SCHEDULED_CREATED_AT] = TimestampTzGetDatum(writer->created_at),
		[SCHEDULED_ID] = UUIDPGetDatum(&event.id),
		[SCHEDULED_ORIGIN] = Int32GetDatum(writer->origin),
		[SCHEDULED_EVENT] = bytes_to_datum(stored),
	};
	bool nulls[SCHEDULED_COLUMNS] = {false};
	HeapTuple tuple;

	Assert(key.sequence <= writer->result.sequences.last);
	event_read(stored, &event);
	tuple = heap_form_tuple(RelationGetDescr(writer->table), values, nulls);
	writer->bytes += tuple->t_len + SCHEDULED_ROW_OVERHEAD;
	writer->result.lowest = release_state_min_key(writer->result.lowest, key);

	simple_heap_insert(writer->table, tuple);
	insert_index_tuples(writer->target, ExecStoreHeapTuple(tuple, writer->slot, false), writer->executor);
	ExecClearTuple(writer->slot);
}

void
scheduled_writer_insert(ScheduledWriter *writer, TimestampTz deliver_at, Bytes stored)
{
	MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->executor));

	insert_row(writer, deliver_at, stored);
	MemoryContextSwitchTo(caller);
	ResetPerTupleExprContext(writer->executor);
}

void
scheduled_writer_renumber(ScheduledWriter *writer, PositionRange sequences)
{
	Reader *reader = reader_open(&writer->outbox->storage.scheduled, 1, SnapshotSelf, ForwardScanDirection);
	HeapTuple tuple;

	reader_seek(reader, sequences.first);
	while ((tuple = reader_next(reader)) != NULL && reader_get_key(tuple) <= sequences.last)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->executor));
		Datum values[SCHEDULED_COLUMNS];
		bool nulls[SCHEDULED_COLUMNS];

		heap_deform_tuple(tuple, RelationGetDescr(writer->table), values, nulls);
		insert_row(writer, DatumGetTimestampTz(values[SCHEDULED_DELIVER_AT]),
				   bytes_of_datum(values[SCHEDULED_EVENT]));
		simple_heap_delete(writer->table, &tuple->t_self);
		MemoryContextSwitchTo(caller);
		ResetPerTupleExprContext(writer->executor);
	}
	reader_close(reader);
}

ScheduledWriteResult
scheduled_writer_close(ScheduledWriter *writer)
{
	ScheduledWriteResult result = writer->result;

	ExecDropSingleTupleTableSlot(writer->slot);
	ExecCloseIndices(writer->target);
	FreeExecutorState(writer->executor);
	table_close(writer->table, NoLock);
	size_record_written(writer->outbox, writer->shared, writer->bytes);
	pfree(writer);
	return result;
}
