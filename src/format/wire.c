/*
 * wire.c
 *		An event as a message.
 *
 * An event is stored with its key and payload as they were emitted, and is formatted here when it is sent.
 * Only the parts that depend on an attached table's columns are computed at emit: see wire.h.
 */
#include "postgres.h"

#include "compat.h"

#include "format/wire.h"
#include "format/wire_cloudevents.h"
#include "format/wire_json.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define INITIAL_HEADER_CAPACITY 16

/* A buffer that a large event has grown beyond this size is freed. */
#define MAX_RETAINED_BUFFER_SIZE (4 * 1024 * 1024)

/* Any time whose Unix milliseconds have as many digits as the current time's. */
#define SAMPLE_TIME (USECS_PER_DAY * 365 * 30)

/* The Connect schemas of the columns of Debezium's standard outbox table. */
#define TEXT_KEY_SCHEMA LITERAL("{\"type\":\"string\",\"optional\":false}")
#define BINARY_KEY_SCHEMA LITERAL("{\"type\":\"bytes\",\"optional\":false}")
#define JSON_VALUE_SCHEMA                                                                                    \
	LITERAL("{\"type\":\"string\",\"optional\":true,\"name\":\"io.debezium.data.Json\",\"version\":1}")
#define BINARY_VALUE_SCHEMA LITERAL("{\"type\":\"bytes\",\"optional\":true}")

static MessageBuilder builder;

static inline bool
is_connect_format(uint8 format)
{
	return format == FORMAT_CONNECT_JSON || format == FORMAT_CONNECT_JSON_SCHEMA;
}

static inline bool
is_cloudevents_format(uint8 format)
{
	return format == FORMAT_CLOUDEVENTS || format == FORMAT_CLOUDEVENTS_JSON;
}

static pg_noinline void
reallocate_buffer(StringInfo buffer)
{
	MemoryContext old_context = MemoryContextSwitchTo(TopMemoryContext);
	char *old = buffer->data;

	initStringInfo(buffer);
	if (old)
		pfree(old);
	MemoryContextSwitchTo(old_context);
}

static inline void
clear_buffer(StringInfo buffer)
{
	if (unlikely(buffer->data == NULL || buffer->maxlen > MAX_RETAINED_BUFFER_SIZE))
		reallocate_buffer(buffer);
	buffer->len = 0;
}

static inline void
reset_builder(void)
{
	if (unlikely(builder.message.headers == NULL))
	{
		builder.message.headers =
			MemoryContextAlloc(TopMemoryContext, INITIAL_HEADER_CAPACITY * sizeof(MessageHeader));
		builder.header_capacity = INITIAL_HEADER_CAPACITY;
	}
	builder.message.nheaders = 0;
	clear_buffer(&builder.key);
	clear_buffer(&builder.value);
	clear_buffer(&builder.time);
}

static Bytes
encode_connect_field(StringInfo out, uint8 format, Bytes schema, Bytes field, bool binary)
{
	if (format == FORMAT_CONNECT_JSON_SCHEMA)
		wire_open_schema(out, schema);
	wire_append_field(out, field, binary);
	if (format == FORMAT_CONNECT_JSON_SCHEMA)
		wire_append(out, LITERAL("}"));
	return wire_get_contents(out);
}

static Bytes
encode_connect_value(StringInfo out, const Event *event)
{
	bool binary = event->flags & EVENT_BINARY_PAYLOAD;
	Bytes default_schema = binary ? BINARY_VALUE_SCHEMA : JSON_VALUE_SCHEMA;

	return encode_connect_field(out, event->format, event->source.data ? event->source : default_schema,
								event->payload, binary);
}

static inline Bytes
encode_key(const Event *event)
{
	bool binary = event->flags & EVENT_BINARY_KEY;

	if (event->wire_key.data)
		return event->wire_key;
	if (event->key_format == FORMAT_RAW || event->key.data == NULL)
		return event->key;
	return encode_connect_field(&builder.key, event->key_format, binary ? BINARY_KEY_SCHEMA : TEXT_KEY_SCHEMA,
								event->key, binary);
}

static inline Bytes
encode_value(const Event *event)
{
	if (event->wire_value.data)
		return event->wire_value;
	if (!is_connect_format(event->format) || event->payload.data == NULL)
		return event->payload;
	return encode_connect_value(&builder.value, event);
}

/* A header of the event overrides one of the same name from the setting type_header or time_header. */
static void
set_header_names(const OutboxSettings *settings, Event *event)
{
	Bytes headers = event->headers;
	MessageHeader header;

	event->type_header = bytes_equal(event->type_header, WIRE_NO_HEADER) ? NULL_BYTES : settings->type_header;
	event->time_header = settings->time_header;
	while (event_pop_header(&headers, &header.name, &header.value))
	{
		if (bytes_equal(header.name, event->type_header))
			event->type_header = NULL_BYTES;
		if (bytes_equal(header.name, event->time_header))
			event->time_header = NULL_BYTES;
	}
}

void
wire_prepare(const Outbox *outbox, Event *event)
{
	event->format = (uint8) outbox->settings.format;
	event->key_format = (uint8) outbox->settings.key_format;
	set_header_names(&outbox->settings, event);

	if (is_cloudevents_format(event->format))
		cloudevents_prepare(outbox, event);
	else if (is_connect_format(event->format) && event->payload.data == NULL &&
			 event->wire_value.data == NULL && !outbox->settings.tombstones)
		event->wire_value = encode_connect_value(makeStringInfo(), event);
}

/* Connect's formats hold JSON in a string.  The others embed it, as Debezium does when it expands it. */
bool
wire_embeds_json(WireFormat format)
{
	return !is_connect_format(format);
}

void
wire_open_envelope(StringInfo out, Event *event, WireFormat format)
{
	bool embeds_payload = wire_embeds_json(format) && !(event->flags & EVENT_QUOTED_PAYLOAD);

	if (embeds_payload)
		wire_detect_json(event);
	wire_append(out, LITERAL("{\"payload\":"));
	if (embeds_payload && (event->flags & EVENT_JSON_PAYLOAD))
		wire_append(out, event->payload);
	else
		wire_append_field(out, event->payload, event->flags & EVENT_BINARY_PAYLOAD);
}

/* The envelope's other members were columns of an attached table, so only its stored form has them. */
static void
copy_envelope(Event original, Event *event)
{
	Bytes envelope = original.wire_value;
	StringInfo old_start = makeStringInfo();
	StringInfo out = makeStringInfo();
	const char *found;

	if (event->wire_value.data)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("an event cannot have both an envelope and an Avro schema"),
				errhint("Discard it, and emit another."));
	wire_open_envelope(old_start, &original, original.format);
	found = memmem(envelope.data, envelope.len, old_start->data, old_start->len);
	if (found == NULL)
		elog(ERROR, "envelope of a stored event does not contain its payload");

	wire_append(out, bytes_of(envelope.data, (int) (found - envelope.data)));
	wire_open_envelope(out, event, event->format);
	found += old_start->len;
	wire_append(out, bytes_of(found, (int) (envelope.data + envelope.len - found)));
	event->wire_value = wire_get_contents(out);
	event->flags |= EVENT_ENVELOPE;
}

void
wire_prepare_amended(const Outbox *outbox, const Event *original, Event *event)
{
	bool has_envelope = original->flags & EVENT_ENVELOPE;
	bool was_binary = original->flags & EVENT_BINARY_PAYLOAD;
	Outbox at_emit = *outbox;

	if (event->format == FORMAT_CONNECT_JSON_SCHEMA && (has_envelope || event->source.data) &&
		original->payload.data && event->payload.data &&
		was_binary != ((event->flags & EVENT_BINARY_PAYLOAD) != 0))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("payload does not match the Connect schema that the event has from its table"),
				errhint("Call %s().", was_binary ? "outbox_amend_bytes" : "outbox_amend"));
	if (has_envelope && (event->payload.data || !outbox->settings.tombstones))
		copy_envelope(*original, event);

	at_emit.settings.format = event->format;
	at_emit.settings.key_format = event->key_format;
	at_emit.settings.type_header = event->type_header;
	at_emit.settings.time_header = event->time_header;
	wire_prepare(&at_emit, event);
}

const Message *
wire_encode(const Event *event, TimestampTz created_at)
{
	static char uuid[UUID_TEXT_LENGTH];
	static char millis[MAXINT8LEN + 1];
	Bytes id = event->id_text;
	Bytes headers = event->headers;
	MessageHeader header;

	reset_builder();
	builder.message.key = encode_key(event);
	builder.message.value = encode_value(event);
	builder.message.partition = event->partition.data ? (int32) event_decode_number(event->partition) : -1;
	builder.message.timestamp = event->timestamp.data ? event_decode_number(event->timestamp) : 0;

	if (id.data == NULL)
	{
		event_format_id(&event->id, uuid);
		id = bytes_of(uuid, sizeof(uuid));
	}
	if (event->replayed_at.data)
		created_at = event_decode_number(event->replayed_at);

	message_builder_add_header(&builder, LITERAL("id"), id);
	if (event->type_header.data)
		message_builder_add_header(&builder, event->type_header, event->event_type);
	if (event->time_header.data)
		message_builder_add_header(
			&builder, event->time_header,
			bytes_of(millis, pg_lltoa((created_at + UNIX_EPOCH_MICROS) / 1000, millis)));
	while (event_pop_header(&headers, &header.name, &header.value))
		message_builder_add_header(&builder, header.name, header.value);
	if (event->flags & EVENT_REPLAY)
		message_builder_add_header(&builder, LITERAL("outbox_replay"), LITERAL("true"));

	if (is_cloudevents_format(event->format))
		cloudevents_encode(&builder, event, id, created_at);
	return &builder.message;
}

int64
wire_get_size(const Event *event)
{
	int64 size = (int64) event->key.len + event->payload.len;
	const Message *message;

	/* No format makes the event smaller, and encoding it could run out of memory. */
	if (size > MAX_EVENT_SIZE_LIMIT)
		return size;

	message = wire_encode(event, SAMPLE_TIME);
	size = (int64) message->key.len + message->value.len;
	for (int i = 0; i < message->nheaders; i++)
		size += message->headers[i].name.len + message->headers[i].value.len;
	return size;
}
