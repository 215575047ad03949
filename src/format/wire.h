/*
 * wire.h
 *		An event as a message.
 *
 * Before wire_prepare(), an attached table may fill in what depends on its columns:
 *
 *		wire_key	the key, in the outbox's key format
 *		wire_value	with EVENT_ENVELOPE: the whole value in Connect's formats, and otherwise the data
 *		source		the payload's schema in connect_json_schema; the attribute of that name in CloudEvents
 *		type_header	WIRE_NO_HEADER, if the table has no event type
 */
#ifndef OUTBOX_FORMAT_WIRE_H
#define OUTBOX_FORMAT_WIRE_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "format/message.h"

#define WIRE_NO_HEADER bytes_of("", 0)

/*
 * At emit: copy into event the settings that determine its message.  Raises an ERROR if the event cannot be
 * sent in that format.
 */
extern void wire_prepare(const Outbox *outbox, Event *event);

/* The same for a copy of a stored event with another payload, and without the original's wire_value. */
extern void wire_prepare_amended(const Outbox *outbox, const Event *original, Event *event);

/* True if an envelope in this format holds a JSON value as it is, and not in a string. */
extern bool wire_embeds_json(WireFormat format);

/* Append the start of an envelope, up to the end of its payload. */
extern void wire_open_envelope(StringInfo out, Event *event, WireFormat format);

/*
 * Return the bytes that the event's message counts against the broker's size limit, without protocol framing.
 */
extern int64 wire_get_size(const Event *event);

/* The message points into the event and into this module's buffers, and is valid until the next call. */
extern const Message *wire_encode(const Event *event, TimestampTz created_at);

#endif
