/*
 * functions.c
 *		outbox_emit(), outbox_schedule() and their _bytes variants.
 *
 * statement_check.c recognizes them by the prefixes of their symbols.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_type.h"
#include "emit/convert.h"
#include "emit/emit.h"
#include "utils/timestamp.h"

/* outbox_schedule() has deliver_at before these. */
enum
{
	EMIT_AGGREGATE_TYPE,
	EMIT_AGGREGATE_ID,
	EMIT_EVENT_TYPE,
	EMIT_PAYLOAD,
	EMIT_HEADERS,
	EMIT_ID,
	EMIT_TOPIC,
	EMIT_OUTBOX
};

OUTBOX_FUNCTION(outbox_emit_jsonb);
OUTBOX_FUNCTION(outbox_emit_json);
OUTBOX_FUNCTION(outbox_emit_text);
OUTBOX_FUNCTION(outbox_emit_bytes);
OUTBOX_FUNCTION(outbox_emit_scheduled_jsonb);
OUTBOX_FUNCTION(outbox_emit_scheduled_json);
OUTBOX_FUNCTION(outbox_emit_scheduled_text);
OUTBOX_FUNCTION(outbox_emit_scheduled_bytes);

static Bytes
get_text_argument(FunctionCallInfo fcinfo, int argument)
{
	return PG_ARGISNULL(argument) ? NULL_BYTES : convert_text(bytes_of_datum(PG_GETARG_DATUM(argument)));
}

/* "first" is the index of the argument aggregate_type. */
static Datum
emit_from_arguments(FunctionCallInfo fcinfo, int first, Oid payload_type, TimestampTz deliver_at)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, first + EMIT_OUTBOX, ACL_INSERT, RowExclusiveLock);
	NullableDatum payload = fcinfo->args[first + EMIT_PAYLOAD];
	pg_uuid_t *id = palloc(sizeof(pg_uuid_t));
	MemoryContext caller = emit_begin(outbox);
	Event event = {0};
	Jsonb *jsonb = NULL;
	bool binary_key = false;

	if (PG_ARGISNULL(first + EMIT_ID))
		event_generate_id(&event.id);
	else
		event.id = *PG_GETARG_UUID_P(first + EMIT_ID);
	event.aggregate_type = get_text_argument(fcinfo, first + EMIT_AGGREGATE_TYPE);
	event.event_type = get_text_argument(fcinfo, first + EMIT_EVENT_TYPE);
	event.topic = get_text_argument(fcinfo, first + EMIT_TOPIC);
	if (!PG_ARGISNULL(first + EMIT_AGGREGATE_ID))
		event.key = convert_key(PG_GETARG_DATUM(first + EMIT_AGGREGATE_ID),
								get_fn_expr_argtype(fcinfo->flinfo, first + EMIT_AGGREGATE_ID), &binary_key);
	if (binary_key)
		event.flags |= EVENT_BINARY_KEY;
	if (!PG_ARGISNULL(first + EMIT_HEADERS))
		event.headers = convert_headers(&event, PG_GETARG_DATUM(first + EMIT_HEADERS),
										get_fn_expr_argtype(fcinfo->flinfo, first + EMIT_HEADERS));

	if (payload_type != BYTEAOID)
		jsonb = convert_json_payload(&event, payload, payload_type, outbox->settings.tombstones);
	else if (!payload.isnull)
		convert_payload(&event, payload.value, BYTEAOID);

	emit_event_at(outbox, &event, jsonb, deliver_at);
	*id = event.id;
	emit_end(caller);
	PG_RETURN_UUID_P(id);
}

Datum
outbox_emit_jsonb(PG_FUNCTION_ARGS)
{
	return emit_from_arguments(fcinfo, 0, JSONBOID, DT_NOBEGIN);
}

Datum
outbox_emit_json(PG_FUNCTION_ARGS)
{
	return emit_from_arguments(fcinfo, 0, JSONOID, DT_NOBEGIN);
}

Datum
outbox_emit_text(PG_FUNCTION_ARGS)
{
	return emit_from_arguments(fcinfo, 0, TEXTOID, DT_NOBEGIN);
}

Datum
outbox_emit_bytes(PG_FUNCTION_ARGS)
{
	return emit_from_arguments(fcinfo, 0, BYTEAOID, DT_NOBEGIN);
}

static Datum
schedule_from_arguments(FunctionCallInfo fcinfo, Oid payload_type)
{
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("deliver_at must not be null"),
				errhint("To send the event at once in that case, pass coalesce(..., now())."));
	return emit_from_arguments(fcinfo, 1, payload_type, PG_GETARG_TIMESTAMPTZ(0));
}

Datum
outbox_emit_scheduled_jsonb(PG_FUNCTION_ARGS)
{
	return schedule_from_arguments(fcinfo, JSONBOID);
}

Datum
outbox_emit_scheduled_json(PG_FUNCTION_ARGS)
{
	return schedule_from_arguments(fcinfo, JSONOID);
}

Datum
outbox_emit_scheduled_text(PG_FUNCTION_ARGS)
{
	return schedule_from_arguments(fcinfo, TEXTOID);
}

Datum
outbox_emit_scheduled_bytes(PG_FUNCTION_ARGS)
{
	return schedule_from_arguments(fcinfo, BYTEAOID);
}
