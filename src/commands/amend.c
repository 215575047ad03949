/*
 * amend.c
 *		outbox_amend() and outbox_amend_bytes(), which replace a dead letter's payload.
 *
 * Its row keeps its position, and so its order within its key.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_type.h"
#include "commands/arguments.h"
#include "emit/convert.h"
#include "emit/emit.h"
#include "miscadmin.h"
#include "storage/history.h"
#include "storage/parked.h"

enum
{
	AMEND_ID,
	AMEND_PAYLOAD,
	AMEND_OUTBOX
};

OUTBOX_FUNCTION(outbox_amend_jsonb);
OUTBOX_FUNCTION(outbox_amend_json);
OUTBOX_FUNCTION(outbox_amend_text);
OUTBOX_FUNCTION(outbox_amend_bytes);

static void
amend_dead_letter(const Outbox *outbox, const ParkedEvent *dead_letter, NullableDatum payload,
				  Oid payload_type)
{
	MemoryContext caller = emit_begin(outbox);
	Event event = dead_letter->event;
	StringInfoData stored;
	Jsonb *jsonb = NULL;

	event.flags &= ~(EVENT_BINARY_PAYLOAD | EVENT_JSON_PAYLOAD | EVENT_ENVELOPE);
	event.payload = event.wire_value = NULL_BYTES;
	if (payload_type != BYTEAOID)
		jsonb = convert_json_payload(&event, payload, payload_type, outbox->settings.tombstones);
	else if (!payload.isnull)
		convert_payload(&event, payload.value, BYTEAOID);
	emit_prepare_amended(outbox, &dead_letter->event, &event, jsonb);

	initStringInfo(&stored);
	event_write(&stored, &event);
	parked_rows_replace_event(outbox, dead_letter->position, bytes_of(stored.data, stored.len));
	emit_end(caller);
}

static Datum
amend_from_arguments(FunctionCallInfo fcinfo, Oid payload_type)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, AMEND_OUTBOX, OUTBOX_OWNER, RowExclusiveLock);
	char id[UUID_TEXT_LENGTH + 1] = "";
	ParkedEvent *dead_letters;
	int count;

	PreventCommandIfReadOnly("outbox_amend()");
	if (PG_ARGISNULL(AMEND_ID))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("id must not be null"),
				errhint("The view outbox_dead_letters shows the ids."));
	event_format_id(PG_GETARG_UUID_P(AMEND_ID), id);

	/* A replay's copy has the same id. */
	count = parked_rows_lock_dead_letters(outbox, PG_GETARG_UUID_P(AMEND_ID), &dead_letters);
	if (count == 0)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("outbox %s has no dead letter with id %s", outbox->name, id),
			errhint(
				"The view outbox_dead_letters shows the ids.  To replace a pending event, call outbox_cancel() and emit another."));
	for (int i = 0; i < count; i++)
		amend_dead_letter(outbox, &dead_letters[i], fcinfo->args[AMEND_PAYLOAD], payload_type);
	history_add(outbox, "amend", NULL, psprintf("%s, id %s", argument_format_event_count(count), id));
	PG_RETURN_VOID();
}

Datum
outbox_amend_jsonb(PG_FUNCTION_ARGS)
{
	return amend_from_arguments(fcinfo, JSONBOID);
}

Datum
outbox_amend_json(PG_FUNCTION_ARGS)
{
	return amend_from_arguments(fcinfo, JSONOID);
}

Datum
outbox_amend_text(PG_FUNCTION_ARGS)
{
	return amend_from_arguments(fcinfo, TEXTOID);
}

Datum
outbox_amend_bytes(PG_FUNCTION_ARGS)
{
	return amend_from_arguments(fcinfo, BYTEAOID);
}
