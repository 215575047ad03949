/*
 * message_queue.h
 *		A FIFO queue of copies of messages that cannot be sent yet.
 */
#ifndef OUTBOX_SINK_MESSAGE_QUEUE_H
#define OUTBOX_SINK_MESSAGE_QUEUE_H

#include "format/message.h"

/* A single chunk, for pfree(). */
typedef struct QueuedMessage
{
	struct QueuedMessage *next;
	uint64 token;
	Message message;
	MessageHeader headers[FLEXIBLE_ARRAY_MEMBER]; /* followed by all the bytes */
} QueuedMessage;

/* Empty when zeroed. */
typedef struct MessageQueue
{
	QueuedMessage *head;
	QueuedMessage *tail;
} MessageQueue;

/* The total length of the key, the value and the headers. */
static inline int64
message_queue_get_data_size(const Message *message)
{
	int64 size = (int64) message->key.len + message->value.len;

	for (int i = 0; i < message->nheaders; i++)
		size += (int64) message->headers[i].name.len + message->headers[i].value.len;
	return size;
}

extern QueuedMessage *message_queue_copy(MemoryContext context, const Message *message, uint64 token);

static inline void
message_queue_push(MessageQueue *queue, QueuedMessage *queued)
{
	queued->next = NULL;
	if (queue->head)
		queue->tail->next = queued;
	else
		queue->head = queued;
	queue->tail = queued;
}

/* The queue must not be empty. */
static inline QueuedMessage *
message_queue_pop(MessageQueue *queue)
{
	QueuedMessage *queued = queue->head;

	queue->head = queued->next;
	return queued;
}

#endif
