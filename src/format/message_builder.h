/*
 * message_builder.h
 *		A message under construction.
 */
#ifndef OUTBOX_FORMAT_MESSAGE_BUILDER_H
#define OUTBOX_FORMAT_MESSAGE_BUILDER_H

#include "format/message.h"
#include "lib/stringinfo.h"

/* The message being built, and the buffers that it may point into. */
typedef struct MessageBuilder
{
	Message message;
	int header_capacity;
	StringInfoData key;
	StringInfoData value;
	StringInfoData time;
} MessageBuilder;

static inline void
message_builder_add_header(MessageBuilder *builder, Bytes name, Bytes value)
{
	Message *message = &builder->message;

	if (unlikely(message->nheaders == builder->header_capacity))
	{
		message->headers = repalloc(message->headers, 2 * builder->header_capacity * sizeof(MessageHeader));
		builder->header_capacity *= 2;
	}
	message->headers[message->nheaders++] = (MessageHeader){name, value};
}

#endif
