/*
 * wire_json.h
 *		JSON as Kafka Connect's JsonConverter writes it.
 */
#ifndef OUTBOX_FORMAT_WIRE_JSON_H
#define OUTBOX_FORMAT_WIRE_JSON_H

#include "catalog/event.h"

#define LITERAL(text) bytes_of("" text, sizeof(text) - 1)

static inline void
wire_append(StringInfo out, Bytes bytes)
{
	if (unlikely(out->len + (int64) bytes.len >= out->maxlen))
		enlargeStringInfo(out, bytes.len);
	memcpy(out->data + out->len, bytes.data, bytes.len);
	out->len += bytes.len;
	out->data[out->len] = '\0';
}

static inline Bytes
wire_get_contents(const StringInfoData *buffer)
{
	return bytes_of(buffer->data, buffer->len);
}

/* Append UTF-8 text as a JSON string. */
extern void wire_append_string(StringInfo out, Bytes text);

/* Append base64, without quotes. */
extern void wire_append_base64(StringInfo out, Bytes data);

/* Append a key or a payload as a JSON string, which holds base64 if it is binary, or as null. */
extern void wire_append_field(StringInfo out, Bytes field, bool binary);

/* Append what precedes a value that has this schema.  A closing brace must follow the value. */
extern void wire_open_schema(StringInfo out, Bytes schema);

/* Append a finite time as 2027-01-02T01:04:05.678901Z, without quotes. */
extern void wire_append_time(StringInfo out, TimestampTz time);

/* Append "/" and a name, as a segment of a URI's path. */
extern void wire_append_path(StringInfo out, Bytes name);

/* True if the UTF-8 text is JSON. */
extern bool wire_is_json(Bytes text);

/* Set EVENT_JSON_PAYLOAD if the payload is text that is valid JSON. */
extern void wire_detect_json(Event *event);

#endif
