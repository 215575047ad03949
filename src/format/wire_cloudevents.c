/*
 * wire_cloudevents.c
 *		The Kafka binding of CloudEvents 1.0, in its binary and its structured mode.
 *
 * An event sets attributes of its own through the headers that the binary mode would use: "ce_NAME" and
 * "content-type".  They are checked and normalized at emit, so encoding a stored event cannot fail.
 */
#include "postgres.h"

#include "compat.h"

#include "format/wire_cloudevents.h"
#include "format/wire_json.h"
#include "format/wire_syntax.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "util/ascii.h"

#define PREFIX "ce_"
#define PREFIX_LENGTH ((int) sizeof(PREFIX) - 1)
#define CONTENT_TYPE LITERAL("content-type")
#define CONTROL_CHARACTER_HINT                                                                               \
	"Remove control characters, such as tabs and line breaks, and Unicode noncharacters."

typedef enum DataKind
{
	DATA_JSON,
	DATA_TEXT,
	DATA_BINARY,
	DATA_AVRO
} DataKind;

static const char *const content_types[] = {
	[DATA_JSON] = "application/json",
	[DATA_TEXT] = "text/plain",
	[DATA_BINARY] = "application/octet-stream",
	[DATA_AVRO] = "application/avro",
};

typedef struct Attributes
{
	Bytes source;
	Bytes subject;
	Bytes content_type;
} Attributes;

static inline DataKind
get_data_kind(const Event *event)
{
	if (event->wire_value.data)
		return event->flags & EVENT_ENVELOPE ? DATA_JSON : DATA_AVRO;
	if (event->flags & EVENT_BINARY_PAYLOAD)
		return DATA_BINARY;
	return event->flags & EVENT_JSON_PAYLOAD ? DATA_JSON : DATA_TEXT;
}

static inline bool
is_attribute(Bytes header)
{
	return header.len >= PREFIX_LENGTH && memcmp(header.data, PREFIX, PREFIX_LENGTH) == 0;
}

static inline Bytes
get_attribute_name(Bytes header)
{
	return bytes_of(header.data + PREFIX_LENGTH, header.len - PREFIX_LENGTH);
}

static bool
is_settable(Bytes name)
{
	static const char *const reserved_names[] = {"specversion", "id",	"type",
												 "time",		"data", "datacontenttype"};

	for (size_t i = 0; i < lengthof(reserved_names); i++)
		if (bytes_equal(name, bytes_of_cstring(reserved_names[i])))
			return false;
	for (int i = 0; i < name.len; i++)
		if ((name.data[i] < 'a' || name.data[i] > 'z') && (name.data[i] < '0' || name.data[i] > '9'))
			return false;
	return name.len > 0;
}

static char *
get_header_name(Bytes name)
{
	return pg_any_to_server(pnstrdup(name.data, name.len), name.len, PG_UTF8);
}

static void
report_invalid_name(int elevel, Bytes name)
{
	ereport(elevel, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("header \"%s\" cannot be a CloudEvents attribute", get_header_name(name)),
			errhint("Use ce_source, ce_subject, ce_dataschema, content-type, or \"ce_\" and a name of your "
					"own in lower-case letters and digits."));
}

/* Report a header's value at elevel, and return false. */
static bool
report_invalid_value(int elevel, Bytes name, const char *hint)
{
	ereport(elevel, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("header \"%s\" has a value that is not valid in a CloudEvent", get_header_name(name)),
			elevel < ERROR ? errdetail("The event is sent without that header.") : 0, errhint("%s", hint));
	return false;
}

static bool
has_json_data(const Event *event)
{
	DataKind kind = get_data_kind(event);
	Bytes payload = event->payload;

	if (kind == DATA_JSON || kind == DATA_AVRO)
		return kind == DATA_JSON;
	return pg_encoding_verifymbstr(PG_UTF8, payload.data, payload.len) == payload.len &&
		   wire_is_json(payload);
}

static bool
normalize_content_type(const Event *event, MessageHeader *header, int elevel)
{
	header->name = CONTENT_TYPE;
	if (header->value.len == 0)
		return true;

	header->value = wire_normalize_media_type(header->value);
	if (header->value.data == NULL)
		return report_invalid_value(elevel, header->name,
									"Pass a media type, such as \"text/plain; charset=utf-8\".");

	/* The Kafka binding recognizes the structured mode by this prefix. */
	if (event->format == FORMAT_CLOUDEVENTS &&
		bytes_has_prefix_ignoring_case(header->value, "application/cloudevents"))
		return report_invalid_value(
			elevel, header->name,
			"To send a payload that is a whole CloudEvent, use an outbox whose \"format\" is \"raw\".");

	if (wire_is_json_media_type(header->value) && event->payload.data && !has_json_data(event))
		return report_invalid_value(elevel, header->name,
									"The event's data is not JSON: pass its real media type, or none.");
	return true;
}

/*
 * Normalize a header that sets an attribute.  If it has no valid form, report that at elevel and return
 * false.
 */
static bool
normalize_header(const Event *event, MessageHeader *header, int elevel)
{
	if (bytes_equal_ignoring_case(header->name, "content-type"))
		return normalize_content_type(event, header, elevel);
	if (!bytes_has_prefix_ignoring_case(header->name, PREFIX))
		return true;

	/* Some SDKs would treat "CE_id" as an attribute, and others would not. */
	if (!is_attribute(header->name) || !is_settable(get_attribute_name(header->name)))
	{
		report_invalid_name(is_attribute(header->name) ? ERROR : elevel, header->name);
		return false;
	}
	if (header->value.len == 0)
		return true;

	if (bytes_equal(header->name, LITERAL(PREFIX "source")))
		header->value = wire_normalize_uri(header->value);
	else if (bytes_equal(header->name, LITERAL(PREFIX "dataschema")))
	{
		header->value = wire_normalize_uri(header->value);
		if (!wire_uri_has_scheme(header->value))
			return report_invalid_value(elevel, header->name,
										"Pass an absolute URI, such as \"https://example.com/order.json\".");
	}
	else if (!wire_is_attribute_string(header->value))
		return report_invalid_value(elevel, header->name, CONTROL_CHARACTER_HINT);
	return true;
}

/*
 * Check the header that the setting type_header or time_header names.  The relay fills in its value, so one
 * that would need normalizing is left out, by clearing *name.  The emitter cannot correct a setting: hence no
 * ERROR.
 */
static void
check_setting_header(const Event *event, Bytes *name, Bytes value)
{
	MessageHeader header = {*name, value};

	if (name->data == NULL)
		return;
	if (!normalize_header(event, &header, WARNING))
		*name = NULL_BYTES;
	else if (!bytes_equal(header.name, *name) || !bytes_equal(header.value, value))
	{
		report_invalid_value(WARNING, *name, "Change the setting \"type_header\" or \"time_header\".");
		*name = NULL_BYTES;
	}
}

/* Normalize the event's own headers, and return the content type that they set, or NULL_BYTES. */
static Bytes
normalize_headers(Event *event, int elevel)
{
	Bytes headers = event->headers;
	Bytes content_type = NULL_BYTES;
	StringInfoData normalized;
	MessageHeader header;

	if (headers.len == 0)
		return NULL_BYTES;

	initStringInfo(&normalized);
	while (event_pop_header(&headers, &header.name, &header.value))
	{
		CHECK_FOR_INTERRUPTS();
		if (!normalize_header(event, &header, elevel))
			continue;
		event_append_header(&normalized, header.name, header.value);
		if (header.value.len > 0 && bytes_equal(header.name, CONTENT_TYPE))
			content_type = header.value;
	}
	event->headers = normalized.len > 0 ? wire_get_contents(&normalized) : NULL_BYTES;
	return content_type;
}

static void
check_required_attribute(const char *name, Bytes value)
{
	if (!wire_is_attribute_string(value))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s has a character that is not valid in a CloudEvent", name),
				errhint(CONTROL_CHARACTER_HINT));
}

void
cloudevents_prepare(const Outbox *outbox, Event *event)
{
	/*
	 * event->source is set only for an attached table.  Its headers may be constants of a stored mapping, and
	 * an ERROR for one of those would fail every INSERT.
	 */
	int elevel = event->source.data ? WARNING : ERROR;
	Bytes content_type;

	if (event->event_type.len == 0)
		ereport(
			ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION), errmsg("a CloudEvent needs an event type"),
			errhint("Give the event a type, or change the setting \"format\" of outbox %s.", outbox->name));
	if (event->id_text.data && event->id_text.len == 0)
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION), errmsg("a CloudEvent cannot have an empty id"),
				errhint("Give the row an id, or leave it null to have one generated."));
	check_required_attribute("event type", event->event_type);
	check_required_attribute("event id", event->id_text);

	check_setting_header(event, &event->type_header, event->event_type);
	check_setting_header(event, &event->time_header, LITERAL("0"));
	content_type = normalize_headers(event, elevel);

	/* Text of another media type stays text, even if it parses as JSON. */
	if (content_type.data == NULL || wire_is_json_media_type(content_type))
		wire_detect_json(event);
	if (event->source.data == NULL)
	{
		StringInfoData source;

		initStringInfo(&source);
		wire_append_path(&source, outbox->database_name);
		wire_append_path(&source, outbox->schema_name);
		event->source = wire_get_contents(&source);
	}
}

/*
 * True if header is called "name".  Its value replaces *attribute unless it is null or empty, which
 * CloudEvents does not allow.
 */
static bool
extract_attribute(const MessageHeader *header, Bytes name, Bytes *attribute)
{
	if (!bytes_equal(header->name, name))
		return false;
	if (header->value.len > 0)
		*attribute = header->value;
	return true;
}

/* Move the headers that override a default into *attributes. */
static void
extract_attributes(Message *message, Attributes *attributes)
{
	int kept_count = 0;

	for (int i = 0; i < message->nheaders; i++)
	{
		const MessageHeader *header = &message->headers[i];

		if (!extract_attribute(header, LITERAL(PREFIX "source"), &attributes->source) &&
			!extract_attribute(header, LITERAL(PREFIX "subject"), &attributes->subject) &&
			!extract_attribute(header, CONTENT_TYPE, &attributes->content_type) &&
			!(is_attribute(header->name) && header->value.len == 0))
			message->headers[kept_count++] = *header;
	}
	message->nheaders = kept_count;
}

static void
add_binary_headers(MessageBuilder *builder, const Event *event, Bytes id, const Attributes *attributes)
{
	message_builder_add_header(builder, LITERAL(PREFIX "specversion"), LITERAL("1.0"));
	message_builder_add_header(builder, LITERAL(PREFIX "id"), id);
	message_builder_add_header(builder, LITERAL(PREFIX "source"), attributes->source);
	message_builder_add_header(builder, LITERAL(PREFIX "type"), event->event_type);
	message_builder_add_header(builder, LITERAL(PREFIX "time"), wire_get_contents(&builder->time));
	if (attributes->subject.len > 0)
		message_builder_add_header(builder, LITERAL(PREFIX "subject"), attributes->subject);
	if (builder->message.value.data)
		message_builder_add_header(builder, CONTENT_TYPE, attributes->content_type);
}

static void
append_member(StringInfo out, Bytes prefix, Bytes text)
{
	wire_append(out, prefix);
	wire_append_string(out, text);
}

/* Extensions move from the headers into the value. */
static void
append_extensions(StringInfo out, Message *message)
{
	int kept_count = 0;

	for (int i = 0; i < message->nheaders; i++)
	{
		const MessageHeader *header = &message->headers[i];

		if (!is_attribute(header->name))
		{
			message->headers[kept_count++] = *header;
			continue;
		}
		append_member(out, LITERAL(","), get_attribute_name(header->name));
		append_member(out, LITERAL(":"), header->value);
	}
	message->nheaders = kept_count;
}

static bool
is_json_string(Bytes json)
{
	json = bytes_trim(json);
	return json.len > 0 && json.data[0] == '"';
}

static void
write_structured(MessageBuilder *builder, const Event *event, Bytes id, const Attributes *attributes)
{
	StringInfo out = &builder->value;
	Bytes data = builder->message.value;
	DataKind kind = get_data_kind(event);

	append_member(out, LITERAL("{\"specversion\":\"1.0\",\"id\":"), id);
	append_member(out, LITERAL(",\"source\":"), attributes->source);
	append_member(out, LITERAL(",\"type\":"), event->event_type);
	wire_append(out, LITERAL(",\"time\":\""));
	wire_append(out, wire_get_contents(&builder->time));
	wire_append(out, LITERAL("\""));
	if (attributes->subject.len > 0)
		append_member(out, LITERAL(",\"subject\":"), attributes->subject);
	append_extensions(out, &builder->message);
	append_member(out, LITERAL(",\"datacontenttype\":"), attributes->content_type);

	/* Under a media type other than JSON, "data" must be a string. */
	if (kind == DATA_JSON && (wire_is_json_media_type(attributes->content_type) || is_json_string(data)))
	{
		wire_append(out, LITERAL(",\"data\":"));
		wire_append(out, data);
	}
	else if (kind == DATA_JSON || kind == DATA_TEXT)
		append_member(out, LITERAL(",\"data\":"), data);
	else
	{
		wire_append(out, LITERAL(",\"data_base64\":"));
		wire_append_field(out, data, true);
	}
	wire_append(out, LITERAL("}"));

	builder->message.value = wire_get_contents(out);
	message_builder_add_header(builder, CONTENT_TYPE, LITERAL("application/cloudevents+json"));
}

void
cloudevents_encode(MessageBuilder *builder, const Event *event, Bytes id, TimestampTz created_at)
{
	Attributes attributes = {.source = event->source};

	if (!(event->flags & EVENT_BINARY_KEY) && wire_is_attribute_string(event->key))
		attributes.subject = event->key;
	attributes.content_type = bytes_of_cstring(content_types[get_data_kind(event)]);
	extract_attributes(&builder->message, &attributes);

	if (event->timestamp.data)
		created_at = builder->message.timestamp * 1000 - UNIX_EPOCH_MICROS;
	wire_append_time(&builder->time, created_at);

	/* A tombstone must keep its null value, which only the binary mode allows. */
	if (event->format == FORMAT_CLOUDEVENTS || builder->message.value.data == NULL)
		add_binary_headers(builder, event, id, &attributes);
	else
		write_structured(builder, event, id, &attributes);
}
