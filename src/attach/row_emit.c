/*
 * row_emit.c
 *		Turns a row of an attached table into an event.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "attach/row_converter.h"
#include "attach/trace_properties.h"
#include "catalog/pg_type.h"
#include "emit/convert.h"
#include "emit/emit.h"
#include "emit/expansion.h"
#include "format/wire.h"
#include "format/wire_json.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

/* 9999-12-31 23:59:59.999: later times are beyond RFC 3339, and beyond most clients. */
#define MAX_TIMESTAMP_MILLIS INT64CONST(253402300799999)

static inline NullableDatum
get_field_value(const Field *field, const TupleTableSlot *row)
{
	NullableDatum value;

	if (field->column == InvalidAttrNumber)
		return (NullableDatum){field->constant, field->type == NULL};
	value = (NullableDatum){row->tts_values[field->column - 1], row->tts_isnull[field->column - 1]};
	return unlikely(field->extractor) ? extractor_get_value(field->extractor, value) : value;
}

static void
check_json_text_columns(const RowConverter *converter, const TupleTableSlot *row)
{
	ListCell *cell;

	foreach (cell, converter->json_text_fields)
	{
		const Field *field = lfirst(cell);

		if (!row->tts_isnull[field->column - 1])
			extractor_check_json(field->extractor, row->tts_values[field->column - 1]);
	}
}

static inline bool
is_extracted_as(const Field *field, Oid type)
{
	return field->extractor && field->extractor->result_type == type;
}

static inline Bytes
format_field(const Field *field, const TupleTableSlot *row)
{
	return connect_type_format_value(field->type, get_field_value(field, row));
}

/* Text that holds a uuid is the event's id too, so that outbox_preview() and outbox_retry() find it. */
static void
set_id(Event *event, const Field *field, const TupleTableSlot *row)
{
	NullableDatum id = get_field_value(field, row);

	if (!id.isnull)
		event->flags |= EVENT_SOURCE_ID;
	if (!id.isnull && field->type->type != UUIDOID)
	{
		event->id_text = connect_type_format_value(field->type, id);
		id.isnull = event->id_text.len != UUID_TEXT_LENGTH ||
					!input_try_call(uuid_in, CStringGetDatum(pnstrdup(event->id_text.data, UUID_TEXT_LENGTH)),
									&id.value);
	}
	if (id.isnull)
		event_generate_id(&event->id);
	else
		event->id = *DatumGetUUIDP(id.value);
}

static void
prepend_id_prefix(Event *event, Bytes prefix)
{
	char uuid[UUID_TEXT_LENGTH];
	StringInfoData id;

	event_format_id(&event->id, uuid);
	initStringInfo(&id);
	wire_append(&id, prefix);
	wire_append(&id, event->id_text.data ? event->id_text : bytes_of(uuid, sizeof(uuid)));
	event->id_text = wire_get_contents(&id);
	event->id_prefix = prefix;
}

static void
set_key(Event *event, const Field *field, const TupleTableSlot *row, WireFormat format)
{
	NullableDatum key = get_field_value(field, row);
	StringInfoData out;

	if (field->type == NULL)
		return;
	if (field->type->type == BYTEAOID && !key.isnull)
	{
		event->key = bytes_of_datum(key.value);
		event->flags |= EVENT_BINARY_KEY;
	}
	else
		event->key = connect_type_format_value(field->type, key);
	if (format == FORMAT_RAW)
		return;

	expansion_check_size(event->key.len);
	initStringInfo(&out);
	if (format == FORMAT_CONNECT_JSON_SCHEMA)
		wire_open_schema(&out, field->type->schema);
	connect_type_append(&out, field->type, key);
	if (format == FORMAT_CONNECT_JSON_SCHEMA)
		appendStringInfoChar(&out, '}');
	event->wire_key = wire_get_contents(&out);
}

static int64
get_integer_value(const Field *field, Datum value)
{
	if (field->type->type == INT2OID)
		return DatumGetInt16(value);
	return field->type->type == INT4OID ? DatumGetInt32(value) : DatumGetInt64(value);
}

static void
set_partition(Event *event, const RowConverter *converter, const TupleTableSlot *row)
{
	const Field *field = &converter->parts[PART_PARTITION];
	NullableDatum value = get_field_value(field, row);
	int64 partition;

	if (value.isnull)
		return;
	partition = get_integer_value(field, value.value);
	if (partition < 0 || partition > PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("partition " INT64_FORMAT " in a row of table \"%s\" is out of range", partition,
					   converter->table_name),
				errhint("Partitions are numbered from 0.  Null lets the key choose one."));
	event->partition = event_encode_number(partition);
}

/* A timestamp without a zone is in UTC.  librdkafka takes 0 for the time of sending. */
static void
set_timestamp(Event *event, const RowConverter *converter, const TupleTableSlot *row)
{
	const Field *field = &converter->parts[PART_TIMESTAMP];
	NullableDatum value = get_field_value(field, row);
	int64 millis;

	if (value.isnull)
		return;
	millis = DatumGetInt64(value.value);
	if (field->type->type != INT8OID)
		millis = millis / 1000 - (millis % 1000 < 0) + UNIX_EPOCH_MICROS / 1000;
	if (millis <= 0 || millis > MAX_TIMESTAMP_MILLIS)
		ereport(
			ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("timestamp in a row of table \"%s\" is out of range", converter->table_name),
			errdetail("The time of a record must be after 1970-01-01 00:00 UTC, and before the year 10000."),
			errhint("Null stands for the time of sending."));
	event->timestamp = event_encode_number(millis);
}

/*
 * DT_NOBEGIN for a plain emit.  Applications write their current time into such a column for a row without a
 * delay, and that is after the start of the transaction.  Scheduling those rows would lose their order.
 */
static TimestampTz
get_delivery_time(const RowConverter *converter, const TupleTableSlot *row)
{
	const Field *field = &converter->parts[PART_DELIVER_AT];
	NullableDatum value = get_field_value(field, row);
	TimestampTz time;

	if (likely(value.isnull))
		return DT_NOBEGIN;
	time = DatumGetInt64(value.value);
	if (field->type->type == INT8OID)
		time = Min(Max(time, 0), MAX_TIMESTAMP_MILLIS + 1) * 1000 - UNIX_EPOCH_MICROS;

	/* A number in a smaller unit would schedule the event for a time that never comes. */
	if ((field->type->type == INT8OID || field->extractor) &&
		time >= (MAX_TIMESTAMP_MILLIS + 1) * 1000 - UNIX_EPOCH_MICROS)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("\"deliver_at\" in a row of table \"%s\" is out of range", converter->table_name),
				errhint("An integer is a number of milliseconds since 1970, before the year 10000."));
	return time > GetCurrentStatementStartTimestamp() ? time : DT_NOBEGIN;
}

static void
append_header_object(StringInfo headers, const Event *event, const Field *field, const TupleTableSlot *row)
{
	NullableDatum object = get_field_value(field, row);
	Bytes converted = object.isnull ? NULL_BYTES : convert_headers(event, object.value, field->type->type);

	if (converted.data)
		wire_append(headers, converted);
}

static void
set_headers(Event *event, const RowConverter *converter, const TupleTableSlot *row)
{
	Bytes trace = format_field(&converter->parts[PART_TRACE_CONTEXT], row);
	StringInfoData headers;
	ListCell *cell;

	if (converter->headers == NIL && trace.data == NULL && converter->parts[PART_HEADER_OBJECT].type == NULL)
		return;

	initStringInfo(&headers);
	foreach (cell, converter->headers)
	{
		event_append_header(&headers, ((Field *) lfirst(cell))->name, format_field(lfirst(cell), row));
		expansion_check_size(headers.len);
	}
	append_header_object(&headers, event, &converter->parts[PART_HEADER_OBJECT], row);
	if (trace.data)
		trace_properties_append_headers(&headers, trace);
	if (headers.len > 0)
		event->headers = wire_get_contents(&headers);
}

static bool
is_blank(Bytes text)
{
	for (int i = 0; i < text.len; i++)
		if ((uint8) text.data[i] > ' ')
			return false;
	return true;
}

static Jsonb *
set_payload(Event *event, const Field *field, const TupleTableSlot *row, bool tombstones)
{
	NullableDatum payload = get_field_value(field, row);
	Oid type = field->type->type == XMLOID ? TEXTOID : field->type->type;
	Jsonb *parsed = payload.isnull ? NULL : convert_payload(event, payload.value, type);

	if (tombstones && type == TEXTOID && is_blank(event->payload))
		event->payload = NULL_BYTES;
	return parsed;
}

static void
append_member_schema(StringInfo out, const ConnectType *type, Bytes name)
{
	wire_append(out, bytes_of(type->schema.data, type->schema.len - 1));
	wire_append(out, LITERAL(",\"field\":"));
	wire_append_string(out, name);
	wire_append(out, LITERAL("}"));
}

static Bytes
build_envelope_schema(const Event *event, const RowConverter *converter)
{
	StringInfo out = makeStringInfo();
	StringInfo name = makeStringInfo();
	Bytes route = event->topic.len > 0 ? event->topic : event->aggregate_type;
	ListCell *cell;

	wire_append(name, converter->schema_prefix);
	appendStringInfo(name, "%s%.*s.Value", route.len > 0 ? "." : "", route.len, route.data ? route.data : "");

	wire_append(out, LITERAL("{\"type\":\"struct\",\"fields\":["));
	append_member_schema(out, converter->parts[PART_PAYLOAD].type, LITERAL("payload"));
	foreach (cell, converter->envelope)
	{
		wire_append(out, LITERAL(","));
		append_member_schema(out, ((Field *) lfirst(cell))->type, ((Field *) lfirst(cell))->name);
	}
	wire_append(out, LITERAL("],\"optional\":false,\"name\":"));
	wire_append_string(out, wire_get_contents(name));
	wire_append(out, LITERAL("}"));
	return wire_get_contents(out);
}

static void
set_envelope(Event *event, const RowConverter *converter, const TupleTableSlot *row, WireFormat format)
{
	StringInfo out = makeStringInfo();
	ListCell *cell;

	expansion_check_size(event->payload.len);
	if (format == FORMAT_CONNECT_JSON_SCHEMA)
		wire_open_schema(out, build_envelope_schema(event, converter));
	if (is_extracted_as(&converter->parts[PART_PAYLOAD], TEXTOID))
		event->flags |= EVENT_QUOTED_PAYLOAD;
	wire_open_envelope(out, event, format);
	foreach (cell, converter->envelope)
	{
		const Field *field = lfirst(cell);
		NullableDatum value = get_field_value(field, row);

		wire_append(out, LITERAL(","));
		wire_append_string(out, field->name);
		wire_append(out, LITERAL(":"));
		if (wire_embeds_json(format) && !value.isnull && is_extracted_as(field, JSONOID))
			wire_append(out, connect_type_format_value(field->type, value));
		else
			connect_type_append(out, field->type, value);
		expansion_check_size(out->len);
	}
	wire_append(out, format == FORMAT_CONNECT_JSON_SCHEMA ? LITERAL("}}") : LITERAL("}"));

	event->wire_value = wire_get_contents(out);
	event->flags |= EVENT_ENVELOPE;
}

void
row_converter_emit(const RowConverter *converter, const Outbox *outbox, TupleTableSlot *row)
{
	const OutboxSettings *settings = &outbox->settings;
	const Field *parts = converter->parts;
	Event event = {0};
	MemoryContext caller;
	Jsonb *payload;
	const char *envelope;

	slot_getsomeattrs(row, converter->last_column);
	caller = emit_begin(outbox);
	check_json_text_columns(converter, row);

	set_id(&event, &parts[PART_ID], row);
	if (converter->id_prefix.len > 0)
		prepend_id_prefix(&event, converter->id_prefix);
	set_key(&event, &parts[PART_AGGREGATE_ID], row, settings->key_format);
	event.aggregate_type = format_field(&parts[PART_AGGREGATE_TYPE], row);
	event.event_type = format_field(&parts[PART_EVENT_TYPE], row);
	event.topic = format_field(&parts[PART_TOPIC], row);
	if (parts[PART_EVENT_TYPE].type == NULL)
		event.type_header = WIRE_NO_HEADER;
	set_partition(&event, converter, row);
	set_timestamp(&event, converter, row);
	set_headers(&event, converter, row);
	payload = set_payload(&event, &parts[PART_PAYLOAD], row, settings->tombstones);

	if (converter->envelope != NIL && (event.payload.data || !settings->tombstones))
		set_envelope(&event, converter, row, settings->format);
	else if (settings->format == FORMAT_CONNECT_JSON_SCHEMA)
		event.source = parts[PART_PAYLOAD].type->schema;
	if (settings->format == FORMAT_CLOUDEVENTS || settings->format == FORMAT_CLOUDEVENTS_JSON)
		event.source = converter->source;

	envelope = event.wire_value.data;
	emit_event_at(outbox, &event, payload, get_delivery_time(converter, row));
	if (unlikely(envelope && event.wire_value.data != envelope))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("an event of table \"%s\" has both an envelope and an Avro schema", converter->table_name),
			errhint("Place those columns in the mapping's \"headers\" instead."));
	emit_end(caller);
}
