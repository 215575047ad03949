/*
 * message_size.c
 *		Adds the size and the limit to the failure of a batch that exceeds max.message.bytes.
 *
 * The broker's response has neither.  The limit may have been changed since the topic was last described, so
 * the producer withholds its failures until it has described the topic again.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/producer_internal.h"
#include "sink/kafka/requests.h"

#define DESCRIBE_TIMEOUT_MS 1000

/* Rejections come in runs, which share a description for this long. */
#define MAX_DESCRIPTION_AGE_MS 1000

/* A record's attributes, and the deltas of its timestamp and offset if it is the first of its batch. */
#define FIRST_RECORD_OVERHEAD 3

typedef struct SizeRejection
{
	TopicRequest topic;
	SinkError *failure;
	int record_count;
	int64 size;
} SizeRejection;

/* The size of a field with a zigzag varint for its length. */
static int64
get_field_size(int64 length)
{
	int64 size = length + 1;

	for (int64 remaining = 2 * length; remaining >= 0x80; remaining >>= 7)
		size++;
	return size;
}

int64
message_size_get_batch_size(const rd_kafka_message_t *report)
{
	int64 size =
		FIRST_RECORD_OVERHEAD + get_field_size((int64) report->key_len) + get_field_size((int64) report->len);
	rd_kafka_headers_t *headers;
	int header_count = 0;
	const char *name;
	const void *value;
	size_t value_size;

	if (rd_kafka_message_headers(report, &headers) == RD_KAFKA_RESP_ERR_NO_ERROR)
		for (; rd_kafka_header_get_all(headers, header_count, &name, &value, &value_size) ==
			   RD_KAFKA_RESP_ERR_NO_ERROR;
			 header_count++)
			size += get_field_size((int64) strlen(name)) + get_field_size((int64) value_size);
	size += get_field_size(header_count) - header_count;
	return KAFKA_BATCH_OVERHEAD + get_field_size(size);
}

static void
set_message(const SizeRejection *rejection, int limit)
{
	SinkError *failure = rejection->failure;
	char limit_text[32] = "";

	/* The user may not read the limit, or it has been raised since. */
	if (limit > 0 && (rejection->record_count > 1 || limit < rejection->size))
		snprintf(limit_text, sizeof(limit_text), " (%d)", limit);

	if (rejection->record_count > 1)
		snprintf(failure->message, sizeof(failure->message),
				 "batch of %d messages exceeds max.message.bytes%s of topic \"%s\"", rejection->record_count,
				 limit_text, rejection->topic.name);
	else
		snprintf(failure->message, sizeof(failure->message),
				 "message size " INT64_FORMAT " exceeds max.message.bytes%s of topic \"%s\"", rejection->size,
				 limit_text, rejection->topic.name);
	sink_error_sanitize_text(failure->message);
}

void
message_size_explain(KafkaProducer *producer, KafkaTopic *topic, SinkError *failure, int record_count,
					 int64 size)
{
	MemoryContext caller_context = MemoryContextSwitchTo(producer->client->context);
	SizeRejection *rejection = palloc(sizeof(SizeRejection));

	*rejection = (SizeRejection){.topic = {.name = topic->name, .owner = topic, .describe = true},
								 .failure = failure,
								 .record_count = record_count,
								 .size = size};
	producer->size_rejections = lappend(producer->size_rejections, rejection);
	MemoryContextSwitchTo(caller_context);
}

static void
run_describe(KafkaClient *client, void *arg)
{
	requests_describe_topics(client->rk, arg, 1, DESCRIBE_TIMEOUT_MS);
}

void
message_size_advance(KafkaProducer *producer)
{
	KafkaClient *client = producer->client;

	while (producer->size_rejections != NIL)
	{
		SizeRejection *rejection = linitial(producer->size_rejections);
		KafkaTopic *topic = rejection->topic.owner;

		if (client_reap_call(&client->message_size))
		{
			topic->max_message_bytes = rejection->topic.max_message_bytes;
			topic->described_at = producer->now;
		}
		else if (client->message_size.running)
			return;
		else if (producer->now - topic->described_at > MAX_DESCRIPTION_AGE_MS)
		{
			client_start_call(client, &client->message_size, run_describe, &rejection->topic);
			return;
		}
		set_message(rejection, topic->max_message_bytes);
		producer->size_rejections = list_delete_first(producer->size_rejections);
		pfree(rejection);
	}
}
