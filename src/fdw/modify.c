/*
 * modify.c
 *		INSERT, COPY and TRUNCATE on an outbox, and the rejection of UPDATE and DELETE.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "catalog/query.h"
#include "emit/buffer.h"
#include "emit/convert.h"
#include "emit/emit.h"
#include "executor/executor.h"
#include "fdw/columns.h"
#include "fdw/drop.h"
#include "fdw/wrapper.h"
#include "shmem/shared.h"
#include "storage/expiry.h"
#include "storage/history.h"
#include "storage/parked_runs.h"
#include "storage/scheduled.h"
#include "util/jsonb_parse.h"
#include "utils/rel.h"

typedef struct OutboxInsertState
{
	ColumnSet returned_columns; /* read by RETURNING, WITH CHECK OPTION or AFTER triggers */
	TupleTableSlot *slot;		/* for those columns */
} OutboxInsertState;

static List *
plan_modify(PlannerInfo *root, ModifyTable *plan, Index varno, int subplan)
{
	ColumnSet returned_columns = 0;

	if (plan->returningLists)
		returned_columns |= columns_find_used(list_nth(plan->returningLists, subplan), varno);
	if (plan->withCheckOptionLists)
		returned_columns |= columns_find_used(list_nth(plan->withCheckOptionLists, subplan), varno);
	return list_make1_int(returned_columns);
}

static void
begin_insert(EState *estate, ResultRelInfo *target, ColumnSet returned_columns)
{
	OutboxInsertState *insert_state = palloc(sizeof(OutboxInsertState));
	bool has_after_triggers = target->ri_TrigDesc && target->ri_TrigDesc->trig_insert_after_row;

	guc_require_preload();
	insert_state->returned_columns = has_after_triggers ? ALL_COLUMNS : returned_columns;
	insert_state->slot =
		ExecInitExtraTupleSlot(estate, RelationGetDescr(target->ri_RelationDesc), &TTSOpsVirtual);
	target->ri_FdwState = insert_state;
}

static void
begin_modify(ModifyTableState *state, ResultRelInfo *target, List *planned, int subplan, int flags)
{
	if (state->operation == CMD_INSERT && !(flags & EXEC_FLAG_EXPLAIN_ONLY))
		begin_insert(state->ps.state, target, linitial_int(planned));
}

static void
begin_copy(ModifyTableState *state, ResultRelInfo *target)
{
	begin_insert(state->ps.state, target, 0);
}

static Bytes
get_bytes_column(const TupleTableSlot *row, OutboxColumn column)
{
	return row->tts_isnull[column] ? NULL_BYTES : bytes_of_datum(row->tts_values[column]);
}

static Bytes
get_text_column(const TupleTableSlot *row, OutboxColumn column)
{
	return row->tts_isnull[column] ? NULL_BYTES : convert_text(get_bytes_column(row, column));
}

/* NULL for a JSON null too, which is how some ORMs write a field that was not set. */
static Jsonb *
get_jsonb_column(const TupleTableSlot *row, OutboxColumn column)
{
	Jsonb *value = row->tts_isnull[column] ? NULL : DatumGetJsonbP(row->tts_values[column]);
	JsonbValue scalar;

	return value && JsonbExtractScalar(&value->root, &scalar) && scalar.type == jbvNull ? NULL : value;
}

static bool
is_empty_jsonb(Jsonb *value)
{
	JsonbValue scalar;

	if (JsonbExtractScalar(&value->root, &scalar))
		return scalar.type == jbvString && scalar.val.string.len == 0;
	return JB_ROOT_COUNT(value) == 0;
}

/* Set event->payload from row.  Returns the payload as jsonb if it is available in that form, else NULL. */
static Jsonb *
choose_payload(const Outbox *outbox, const TupleTableSlot *row, Event *event)
{
	Jsonb *json = get_jsonb_column(row, COLUMN_PAYLOAD);
	Bytes bytes = get_bytes_column(row, COLUMN_PAYLOAD_BYTES);
	Jsonb *parsed;

	if (bytes.data == NULL || (json && bytes.len == 0))
		return convert_json_payload(event, (NullableDatum){JsonbPGetDatum(json), json == NULL}, JSONBOID,
									outbox->settings.tombstones);

	/* A row that was read from an outbox or an archive has its payload in both forms. */
	parsed = json ? jsonb_parse(bytes) : NULL;
	if (parsed && compareJsonbContainers(&parsed->root, &json->root) == 0)
	{
		event->payload = bytes;
		event->flags |= EVENT_JSON_PAYLOAD;
		return parsed;
	}

	if (json && !is_empty_jsonb(json))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("columns \"payload\" and \"payload_bytes\" hold different payloads"),
				errhint("Insert one of them, and leave the other null."));
	return convert_payload(event, row->tts_values[COLUMN_PAYLOAD_BYTES], BYTEAOID);
}

static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *planned)
{
	OutboxInsertState *insert_state = target->ri_FdwState;
	const Outbox *outbox = outbox_get(RelationGetRelid(target->ri_RelationDesc));
	MemoryContext old_context;
	Event event = {0};
	Jsonb *headers;

	slot_getallattrs(row);
	old_context = emit_begin(outbox);
	if (row->tts_isnull[COLUMN_ID])
		event_generate_id(&event.id);
	else
		event.id = *DatumGetUUIDP(row->tts_values[COLUMN_ID]);
	event.aggregate_type = get_text_column(row, COLUMN_AGGREGATE_TYPE);
	event.key = get_text_column(row, COLUMN_AGGREGATE_ID);
	event.event_type = get_text_column(row, COLUMN_EVENT_TYPE);
	event.topic = get_text_column(row, COLUMN_TOPIC);
	headers = get_jsonb_column(row, COLUMN_HEADERS);
	if (headers)
		event.headers = convert_headers(&event, JsonbPGetDatum(headers), JSONBOID);
	emit_event(outbox, &event, choose_payload(outbox, row, &event));

	if (insert_state->returned_columns != 0)
	{
		ScannedEvent emitted = columns_make_uncommitted(&event);

		row = ExecClearTuple(insert_state->slot);
		columns_fill(&emitted, 0, insert_state->returned_columns, row->tts_values, row->tts_isnull);
		ExecMaterializeSlot(ExecStoreVirtualTuple(row));
	}
	emit_end(old_context);
	return row;
}

static TupleTableSlot *
reject_update(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *planned)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot update events in outbox \"%s\"", RelationGetRelationName(target->ri_RelationDesc)),
		errhint(
			"Emit a new event instead, or correct a dead letter with outbox_amend().  In an ORM, declare the entity immutable."));
}

static TupleTableSlot *
reject_delete(EState *estate, ResultRelInfo *target, TupleTableSlot *row, TupleTableSlot *planned)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot delete events from outbox \"%s\"", RelationGetRelationName(target->ri_RelationDesc)),
		errhint(
			"Delivered events expire after the setting \"retention\".  Remove pending ones with outbox_cancel(), and stored data with outbox_erase() or outbox_erase_events()."));
}

/* The journal is not truncated, so that the cursor and the count of deliveries are preserved. */
static void
truncate_outboxes(List *tables, DropBehavior behavior, bool restart_sequences)
{
	ListCell *cell;

	guc_require_preload();
	foreach (cell, tables)
	{
		const Outbox *outbox = outbox_get(RelationGetRelid((Relation) lfirst(cell)));
		StringInfoData command;
		TimestampTz newest;

		drop_check_delivered(
			outbox, "truncate",
			"Commit this transaction's events, follow any hint in outbox_status, and call outbox_wait().  To give up on events, call outbox_cancel().");

		newest = expiry_find_newest_time(outbox);
		initStringInfo(&command);
		appendStringInfoString(&command, "TRUNCATE ");
		for (int i = 0; i < SEGMENTS; i++)
		{
			appendStringInfo(&command, "@log_%d, ", i);
			if (parked_runs_are_supported(outbox))
				appendStringInfo(&command, "@runs_%d, ", i);
		}
		if (scheduled_is_supported(outbox))
			appendStringInfoString(&command, "@scheduled, ");
		appendStringInfoString(&command, "@parked, @tally, @archived");
		storage_command(&outbox->storage, command.data);
		expiry_record_removal(outbox, newest);

		buffer_truncate(outbox->relid);
		history_add(outbox, "truncate", NULL, NULL);
		shared_announce_change(outbox->relid);
	}
}

void
modify_add_callbacks(FdwRoutine *routine)
{
	routine->PlanForeignModify = plan_modify;
	routine->BeginForeignModify = begin_modify;
	routine->BeginForeignInsert = begin_copy;
	routine->ExecForeignInsert = insert_row;
	routine->ExecForeignUpdate = reject_update;
	routine->ExecForeignDelete = reject_delete;
	routine->ExecForeignTruncate = truncate_outboxes;
}
