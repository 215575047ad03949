/*
 * preview.c
 *		outbox_preview(): an event as the record that the relay would make of it.
 */
#include "postgres.h"

#include "compat.h"

#include "emit/buffer.h"
#include "format/wire.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/scan.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

static JsonbValue
make_json_string(Bytes utf8)
{
	JsonbValue value = {.type = jbvNull};

	if (utf8.data)
	{
		value.type = jbvString;
		value.val.string.val = pg_any_to_server(pnstrdup(utf8.data, utf8.len), utf8.len, PG_UTF8);
		value.val.string.len = (int) strlen(value.val.string.val);
	}
	return value;
}

static Datum
convert_headers_to_jsonb(const Message *message)
{
	JsonbParseState *state = NULL;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < message->nheaders; i++)
	{
		JsonbValue name = make_json_string(message->headers[i].name);
		JsonbValue value = make_json_string(message->headers[i].value);

		pushJsonbValue(&state, WJB_KEY, &name);
		pushJsonbValue(&state, WJB_VALUE, &value);
	}
	return JsonbPGetDatum(JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}

static void
add_message(ReturnSetInfo *result, const Event *event, TimestampTz created_at)
{
	const Message *message = wire_encode(event, created_at);
	bool nulls[] = {false, message->key.data == NULL, message->value.data == NULL, false};
	Datum values[] = {bytes_to_datum(event->topic), nulls[1] ? 0 : bytes_to_datum(message->key),
					  nulls[2] ? 0 : bytes_to_datum(message->value), convert_headers_to_jsonb(message)};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

OUTBOX_FUNCTION(outbox_preview);
Datum
outbox_preview(PG_FUNCTION_ARGS)
{
	Outbox *outbox = outbox_get_argument(fcinfo, 1, ACL_SELECT, AccessShareLock);
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ScanFilter filter = scan_make_filter();
	const ScannedEvent *committed;
	EventScan *scan;
	BufferScan *buffered;
	Event event;

	InitMaterializedSRF(fcinfo, 0);
	if (PG_ARGISNULL(0))
		return (Datum) 0;
	filter.id = PG_GETARG_UUID_P(0);

	scan = scan_begin(outbox, &filter);
	while ((committed = scan_next(scan)) != NULL)
		add_message(result, &committed->event, committed->created_at);
	scan_end(scan);

	for (buffered = buffer_scan_begin(outbox->relid); buffer_scan_next(buffered, &event);)
	{
		CHECK_FOR_INTERRUPTS();
		if (memcmp(event.id.data, filter.id->data, UUID_LEN) == 0)
			add_message(result, &event, GetCurrentTimestamp());
	}
	return (Datum) 0;
}
