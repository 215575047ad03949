/*
 * key_gate.c
 *		Keeps the order of each key on a broker that can store a message after rejecting an earlier one.
 *
 * A key has an entry from its first message until all its messages are acknowledged.  Its later messages wait
 * in the entry's queue, and each acknowledgement releases one.  A rejected message is never acknowledged, so
 * nothing behind it is sent; the caller drains the sink, and publishes them all again.
 *
 * Other keys never wait in that queue, and queued messages are added to the sink's limits, up to
 * MAX_QUEUED_MESSAGES and MAX_QUEUED_BYTES.  So a hot key delays the others only when the relay's window,
 * from the oldest unacknowledged event to the newest, is full.
 */
#include "postgres.h"

#include "compat.h"

#include "common/hashfn.h"
#include "lib/ilist.h"
#include "sink/key_gate.h"
#include "sink/message_queue.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#define MAX_QUEUED_MESSAGES 65536
#define MAX_QUEUED_BYTES ((int64) 32 * 1024 * 1024)

StaticAssertDecl(sizeof(uintptr_t) <= sizeof(uint64), "the wrapped sink's token is a pointer");

/* Keys whose hashes collide share an entry, which orders more than is required. */
typedef struct GateKey
{
	SinkTopic *topic;
	uint64 hash;
} GateKey;

/* Its address is the wrapped sink's token.  A message without a key has one outside the hash table. */
typedef struct GateEntry
{
	GateKey key;  /* key.topic is NULL for a message without a key */
	uint64 token; /* the caller's, for the message in flight */
	MessageQueue queue;
	slist_node node; /* in KeyGate.acknowledged_entries */
} GateEntry;

typedef struct KeyGate
{
	Sink base;
	Sink *inner;
	void (*acknowledged)(void *arg, uint64 token);
	void (*returned)(void *arg, uint64 token);
	void *arg;

	MemoryContext context;		 /* holds this struct */
	MemoryContext entry_context; /* holds the entries and their queues */
	HTAB *entries;
	slist_head acknowledged_entries; /* empty except within gate_poll() */
	int64 queued_count;
	int64 queued_bytes;
} KeyGate;

static void
clear_entries(KeyGate *gate)
{
	HASHCTL control = {
		.keysize = sizeof(GateKey), .entrysize = sizeof(GateEntry), .hcxt = gate->entry_context};

	MemoryContextReset(gate->entry_context);
	gate->entries = hash_create("outbox key gate", 256, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	gate->queued_count = gate->queued_bytes = 0;
}

static void
send_message(KeyGate *gate, GateEntry *entry, SinkTopic *topic, const Message *message, uint64 token)
{
	entry->token = token;
	sink_publish(gate->inner, topic, message, (uintptr_t) entry);
}

static void
gate_publish(Sink *sink, SinkTopic *topic, const Message *message, uint64 token)
{
	KeyGate *gate = (KeyGate *) sink;
	GateKey key;
	GateEntry *entry;
	bool found;

	if (message->key.data == NULL)
	{
		send_message(gate, MemoryContextAllocZero(gate->entry_context, sizeof(GateEntry)), topic, message,
					 token);
		return;
	}

	memset(&key, 0, sizeof(key));
	key.topic = topic;
	key.hash = hash_bytes_extended((const unsigned char *) message->key.data, message->key.len, 0);
	entry = hash_search(gate->entries, &key, HASH_ENTER, &found);
	if (found)
	{
		message_queue_push(&entry->queue, message_queue_copy(gate->entry_context, message, token));
		gate->queued_count++;
		gate->queued_bytes += message_queue_get_data_size(message);
	}
	else
	{
		entry->queue = (MessageQueue){NULL};
		send_message(gate, entry, topic, message, token);
	}
}

/* This may not call the wrapped sink, so gate_poll() sends the key's next message. */
static void
record_acknowledgement(void *arg, uint64 token)
{
	KeyGate *gate = arg;
	GateEntry *entry = (GateEntry *) (uintptr_t) token;

	gate->acknowledged(gate->arg, entry->token);
	slist_push_head(&gate->acknowledged_entries, &entry->node);
}

static void
record_return(void *arg, uint64 token)
{
	KeyGate *gate = arg;

	gate->returned(gate->arg, ((GateEntry *) (uintptr_t) token)->token);
}

static QueuedMessage *
pop_message(KeyGate *gate, GateEntry *entry)
{
	QueuedMessage *queued = message_queue_pop(&entry->queue);

	gate->queued_count--;
	gate->queued_bytes -= message_queue_get_data_size(&queued->message);
	return queued;
}

static long
gate_poll(Sink *sink)
{
	KeyGate *gate = (KeyGate *) sink;
	long timeout = sink_poll(gate->inner);

	while (!slist_is_empty(&gate->acknowledged_entries))
	{
		slist_node *node = slist_pop_head_node(&gate->acknowledged_entries);
		GateEntry *entry = slist_container(GateEntry, node, node);

		if (entry->queue.head)
		{
			QueuedMessage *queued = pop_message(gate, entry);

			send_message(gate, entry, entry->key.topic, &queued->message, queued->token);
			pfree(queued);

			/* The wrapped sink needs a poll to flush it. */
			timeout = 0;
		}
		else if (entry->key.topic)
			hash_search(gate->entries, &entry->key, HASH_REMOVE, NULL);
		else
			pfree(entry);
	}
	return timeout;
}

static void
return_queued_messages(KeyGate *gate)
{
	HASH_SEQ_STATUS scan;
	GateEntry *entry;

	if (gate->queued_count == 0)
		return;
	hash_seq_init(&scan, gate->entries);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		while (entry->queue.head)
		{
			QueuedMessage *queued = pop_message(gate, entry);

			gate->returned(gate->arg, queued->token);
			pfree(queued);
		}
	}
}

static void
gate_drain(Sink *sink)
{
	return_queued_messages((KeyGate *) sink);
	sink_drain(((KeyGate *) sink)->inner);
}

static void
gate_withdraw(Sink *sink)
{
	return_queued_messages((KeyGate *) sink);
	sink_withdraw(((KeyGate *) sink)->inner);
}

static bool
gate_is_drained(Sink *sink)
{
	return sink_is_drained(((KeyGate *) sink)->inner);
}

static bool
gate_reset(Sink *sink)
{
	KeyGate *gate = (KeyGate *) sink;

	if (!sink_reset(gate->inner))
		return false;
	clear_entries(gate);
	return true;
}

static SinkLimits
gate_get_limits(const Sink *sink)
{
	const KeyGate *gate = (const KeyGate *) sink;
	SinkLimits limits = sink_get_limits(gate->inner);

	limits.max_messages += Min(gate->queued_count, MAX_QUEUED_MESSAGES);
	limits.max_bytes += Min(gate->queued_bytes, MAX_QUEUED_BYTES);
	return limits;
}

static void
gate_close(Sink *sink)
{
	KeyGate *gate = (KeyGate *) sink;

	sink_close(gate->inner);
	MemoryContextDelete(gate->context);
}

static SinkTopic *
gate_open_topic(Sink *sink, const char *name, void *owner, SinkTopicState *state)
{
	return sink_open_topic(((KeyGate *) sink)->inner, name, owner, state);
}

static pgsocket
gate_get_wait_socket(Sink *sink)
{
	return sink_get_wait_socket(((KeyGate *) sink)->inner);
}

static bool
gate_pop_error(Sink *sink, SinkError *error)
{
	return sink_pop_error(((KeyGate *) sink)->inner, error);
}

static const SinkError *
gate_get_outage(Sink *sink)
{
	return sink_get_outage(((KeyGate *) sink)->inner);
}

static const SinkError *
gate_get_throttle(Sink *sink)
{
	return sink_get_throttle(((KeyGate *) sink)->inner);
}

/* Only the callbacks that take an open sink. */
static const SinkRoutine gate_routine = {
	.api_version = SINK_API_VERSION,
	.close = gate_close,
	.open_topic = gate_open_topic,
	.get_limits = gate_get_limits,
	.publish = gate_publish,
	.poll = gate_poll,
	.get_wait_socket = gate_get_wait_socket,
	.pop_error = gate_pop_error,
	.get_outage = gate_get_outage,
	.get_throttle = gate_get_throttle,
	.drain = gate_drain,
	.withdraw = gate_withdraw,
	.is_drained = gate_is_drained,
	.reset = gate_reset,
};

Sink *
key_gate_open(const SinkRoutine *routine, const SinkConfig *config)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox key gate", ALLOCSET_SMALL_SIZES);
	KeyGate *gate = MemoryContextAllocZero(context, sizeof(KeyGate));
	SinkConfig inner_config = *config;

	Assert(config->cursor_topic == NULL);
	gate->base.routine = &gate_routine;
	gate->acknowledged = config->acknowledged;
	gate->returned = config->returned;
	gate->arg = config->arg;
	gate->context = context;
	gate->entry_context = AllocSetContextCreate(context, "outbox key gate entries", ALLOCSET_DEFAULT_SIZES);
	clear_entries(gate);

	inner_config.acknowledged = record_acknowledgement;
	inner_config.returned = record_return;
	inner_config.arg = gate;
	gate->inner = routine->open(&inner_config);
	MemoryContextSetParent(context, TopMemoryContext);
	return &gate->base;
}
