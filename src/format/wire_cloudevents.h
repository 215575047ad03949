/*
 * wire_cloudevents.h
 *		The formats cloudevents and cloudevents_json.
 */
#ifndef OUTBOX_FORMAT_WIRE_CLOUDEVENTS_H
#define OUTBOX_FORMAT_WIRE_CLOUDEVENTS_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "format/message_builder.h"

/* At emit.  Raises an ERROR if the event is not a valid CloudEvent. */
extern void cloudevents_prepare(const Outbox *outbox, Event *event);

/* Convert builder->message from the raw format to a CloudEvent. */
extern void cloudevents_encode(MessageBuilder *builder, const Event *event, Bytes id, TimestampTz created_at);

#endif
