/*
 * message_queue.c
 *		A FIFO queue of copies of messages that cannot be sent yet.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/message_queue.h"

/* Copies the bytes to *destination, and advances that. */
static Bytes
copy_bytes(Bytes bytes, char **destination)
{
	char *copy = *destination;

	if (bytes.data == NULL)
		return NULL_BYTES;
	memcpy(copy, bytes.data, bytes.len);
	*destination += bytes.len;
	return bytes_of(copy, bytes.len);
}

QueuedMessage *
message_queue_copy(MemoryContext context, const Message *message, uint64 token)
{
	Size data_offset = offsetof(QueuedMessage, headers) + message->nheaders * sizeof(MessageHeader);
	QueuedMessage *queued =
		MemoryContextAllocHuge(context, data_offset + message_queue_get_data_size(message));
	char *destination = (char *) queued + data_offset;

	queued->token = token;
	queued->message = *message;
	queued->message.key = copy_bytes(message->key, &destination);
	queued->message.value = copy_bytes(message->value, &destination);
	queued->message.headers = queued->headers;
	for (int i = 0; i < message->nheaders; i++)
	{
		queued->headers[i].name = copy_bytes(message->headers[i].name, &destination);
		queued->headers[i].value = copy_bytes(message->headers[i].value, &destination);
	}
	return queued;
}
