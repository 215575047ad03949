/*
 * columns.c
 *		An event as a row of its outbox.
 */
#include "postgres.h"

#include "compat.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/pg_conversion.h"
#include "catalog/pg_namespace.h"
#include "fdw/columns.h"
#include "mb/pg_wchar.h"
#include "optimizer/optimizer.h"
#include "util/jsonb_parse.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#define HEX_PREFIX "\\x"
#define HEX_PREFIX_LENGTH 2

ColumnSet
columns_find_used(Node *expression, Index varno)
{
	Bitmapset *attributes = NULL;
	ColumnSet used = 0;

	pull_varattnos(expression, varno, &attributes);
	if (bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, attributes))
		return ALL_COLUMNS;
	for (int column = 0; column < OUTBOX_COLUMNS; column++)
		if (bms_is_member(column + 1 - FirstLowInvalidHeapAttributeNumber, attributes))
			used |= COLUMN_BIT(column);
	return used;
}

/* Returns NULL_BYTES where PostgreSQL's own conversions would raise an error. */
static Bytes
convert_encoding(Bytes text, int from, int to)
{
	int capacity = text.len * MAX_CONVERSION_GROWTH + 1;
	unsigned char *converted;
	Oid conversion;

	if (text.data == NULL || pg_encoding_verifymbstr(from, text.data, text.len) != text.len)
		return NULL_BYTES;
	if (from == to || from == PG_SQL_ASCII || to == PG_SQL_ASCII)
		return text;

	/* FindDefaultConversionProc() would depend on search_path. */
	conversion = FindDefaultConversion(PG_CATALOG_NAMESPACE, from, to);
	converted = palloc(capacity);
	if (!OidIsValid(conversion) ||
		pg_do_encoding_conversion_buf(conversion, from, to, (unsigned char *) text.data, text.len, converted,
									  capacity, true) != text.len)
		return NULL_BYTES;
	return bytes_of_cstring((char *) converted);
}

Bytes
columns_field_to_text(Bytes field)
{
	Bytes text = convert_encoding(field, PG_UTF8, GetDatabaseEncoding());
	char *hex;

	if (text.data != NULL || field.data == NULL)
		return text;
	hex = palloc(HEX_PREFIX_LENGTH + 2 * (size_t) field.len + 1);
	strlcpy(hex, HEX_PREFIX, HEX_PREFIX_LENGTH + 1);
	return bytes_of(hex,
					HEX_PREFIX_LENGTH + (int) hex_encode(field.data, field.len, hex + HEX_PREFIX_LENGTH));
}

Bytes
columns_text_to_field(Bytes text)
{
	if (text.len > MAX_EVENT_SIZE_LIMIT ||
		(text.len >= HEX_PREFIX_LENGTH && memcmp(text.data, HEX_PREFIX, HEX_PREFIX_LENGTH) == 0))
		return NULL_BYTES;
	return convert_encoding(text, GetDatabaseEncoding(), PG_UTF8);
}

static void
push_field(JsonbParseState **state, JsonbIteratorToken token, Bytes field)
{
	Bytes text = columns_field_to_text(field);
	JsonbValue value = {.type = text.data ? jbvString : jbvNull};

	value.val.string.val = unconstify(char *, text.data);
	value.val.string.len = text.len;
	pushJsonbValue(state, token, &value);
}

static Jsonb *
headers_to_jsonb(Bytes headers)
{
	JsonbParseState *state = NULL;
	Bytes name;
	Bytes value;

	if (headers.len == 0)
		return NULL;
	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	while (event_pop_header(&headers, &name, &value))
	{
		push_field(&state, WJB_KEY, name);
		push_field(&state, WJB_VALUE, value);
	}
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

const char *
columns_get_status_name(EventStatus status)
{
	switch (status)
	{
		case STATUS_UNCOMMITTED:
			return "uncommitted";
		case STATUS_PENDING:
			return "pending";
		case STATUS_DELIVERED:
			return "delivered";
		case STATUS_DEAD:
			return "dead";
		case STATUS_DISCARDED:
			return "discarded";
	}
	pg_unreachable();
}

/* Until the time of commit is known, created_at is now(), as an ordinary table's default would make it. */
ScannedEvent
columns_make_uncommitted(const Event *event)
{
	return (ScannedEvent){
		.event = *event, .created_at = GetCurrentTransactionStartTimestamp(), .status = STATUS_UNCOMMITTED};
}

static NullableDatum
pointer_to_nullable(const void *pointer)
{
	return (NullableDatum){PointerGetDatum(pointer), pointer == NULL};
}

static NullableDatum
bytes_to_nullable(Bytes bytes)
{
	return bytes.data ? (NullableDatum){bytes_to_datum(bytes), false} : pointer_to_nullable(NULL);
}

static NullableDatum
get_column_value(const ScannedEvent *scanned, TimestampTz processed_at, OutboxColumn column)
{
	const Event *event = &scanned->event;

	switch (column)
	{
		case COLUMN_ID:
			return pointer_to_nullable(memcpy(palloc(UUID_LEN), &event->id, UUID_LEN));
		case COLUMN_AGGREGATE_TYPE:
			return bytes_to_nullable(columns_field_to_text(event->aggregate_type));
		case COLUMN_AGGREGATE_ID:
			return bytes_to_nullable(columns_field_to_text(event->key));
		case COLUMN_EVENT_TYPE:
			return bytes_to_nullable(columns_field_to_text(event->event_type));
		case COLUMN_PAYLOAD:
			return pointer_to_nullable(jsonb_parse(event->payload));
		case COLUMN_PAYLOAD_BYTES:
			return bytes_to_nullable(event->payload);
		case COLUMN_HEADERS:
			return pointer_to_nullable(headers_to_jsonb(event->headers));
		case COLUMN_TOPIC:
			return bytes_to_nullable(columns_field_to_text(event->topic));
		case COLUMN_POSITION:
			return (NullableDatum){Int64GetDatum(scanned->position), scanned->status == STATUS_UNCOMMITTED};
		case COLUMN_CREATED_AT:
			return (NullableDatum){TimestampTzGetDatum(scanned->created_at), false};
		case COLUMN_STATUS:
			return pointer_to_nullable(cstring_to_text(columns_get_status_name(scanned->status)));
		case COLUMN_PROCESSED_AT:
			return (NullableDatum){TimestampTzGetDatum(processed_at), processed_at == 0};
		case COLUMN_PUBLISH_ATTEMPTS:
			return (NullableDatum){Int32GetDatum(scanned->attempts), false};
		case OUTBOX_COLUMNS:
			break;
	}
	pg_unreachable();
}

void
columns_fill(const ScannedEvent *scanned, TimestampTz processed_at, ColumnSet requested, Datum *values,
			 bool *nulls)
{
	for (int column = 0; column < OUTBOX_COLUMNS; column++)
	{
		NullableDatum value = (requested & COLUMN_BIT(column))
								  ? get_column_value(scanned, processed_at, column)
								  : pointer_to_nullable(NULL);

		values[column] = value.value;
		nulls[column] = value.isnull;
	}
}
