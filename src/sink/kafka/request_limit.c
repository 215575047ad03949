/*
 * request_limit.c
 *		Detects records that exceed a broker's socket.request.max.bytes.
 *
 * The broker closes the connection without a response, and librdkafka sends the request again for ever.  A
 * faulty network looks the same to the producer, and few users may read the setting.  So when a partition's
 * requests keep being lost, a temporary client tests the broker with padded requests that change nothing:
 *
 * 1. A request of the suspected size must close the connection.  It is halved until one is accepted.
 * 2. The partition is paused, so that the producer's connection stays open for the other partitions.
 * 3. In each of several rounds, one connection must carry more than the suspected size in requests of the
 *    accepted size.  Then the suspected size must close that connection, and a new one too.
 *
 * A network that drops connections at random, after some time or after some bytes does not pass step 3.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/configuration.h"
#include "sink/kafka/producer_internal.h"
#include "sink/kafka/temporary_client.h"
#include "utils/memutils.h"

/* A partition is tested once this many checks have found newly lost requests. */
#define MIN_LOSS_COUNT 2

/* Random losses pass all rounds with a probability of at most (4/27)^6, or 1 in 94,000. */
#define ROUND_COUNT 6

/* The pause after a test that finds no limit. */
#define TEST_INTERVAL_MS 2000

#define REQUEST_TIMEOUT_MS 30000

/* No limit is assumed to be lower. */
#define MIN_ACCEPTED_SIZE 512

/* The most that a produce request adds to its records, beside the header and the names. */
#define PRODUCE_OVERHEAD 96

typedef enum RequestOutcome
{
	REQUEST_ACCEPTED,
	REQUEST_DISCONNECTED,
	REQUEST_INCONCLUSIVE
} RequestOutcome;

/* Its sizes are those of a request's records. */
struct RequestLimitTest
{
	MemoryContext context;
	TemporaryClient temporary;
	TopicRequest topic;
	int partition;
	int broker_id;
	int64 overhead;
	int64 suspected_size;
	int64 started_at;

	int64 accepted_size;
	bool is_confirmed; /* the partition then stays paused */
};

static RequestOutcome
send_padded_request(KafkaClient *client, RequestLimitTest *test, int64 size)
{
	rd_kafka_resp_err_t code = temporary_client_ping(&test->temporary, client, test->broker_id,
													 size + test->overhead, REQUEST_TIMEOUT_MS);

	if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
		return REQUEST_ACCEPTED;
	return code == RD_KAFKA_RESP_ERR__TRANSPORT ? REQUEST_DISCONNECTED : REQUEST_INCONCLUSIVE;
}

/* False unless the suspected size closes the connection and a smaller one is accepted. */
static bool
find_accepted_size(KafkaClient *client, RequestLimitTest *test)
{
	for (int64 size = test->suspected_size; size >= MIN_ACCEPTED_SIZE; size /= 2)
	{
		RequestOutcome outcome = send_padded_request(client, test, size);

		test->accepted_size = size;
		if (outcome != REQUEST_DISCONNECTED)
			return outcome == REQUEST_ACCEPTED && size < test->suspected_size;
	}
	return false;
}

static bool
confirm_limit(KafkaClient *client, RequestLimitTest *test)
{
	for (int round = 0; round < ROUND_COUNT; round++)
	{
		for (int64 sent = 0; sent < test->suspected_size; sent += test->accepted_size)
			if (send_padded_request(client, test, test->accepted_size) != REQUEST_ACCEPTED)
				return false;
		for (int attempt = 0; attempt < 2; attempt++)
			if (send_padded_request(client, test, test->suspected_size) != REQUEST_DISCONNECTED)
				return false;
	}
	return true;
}

static void
run_test(KafkaClient *client, void *arg)
{
	RequestLimitTest *test = arg;

	if (temporary_client_open(&test->temporary, client, &test->topic, 1, false) &&
		find_accepted_size(client, test))
	{
		rd_kafka_topic_partition_list_t *partitions = rd_kafka_topic_partition_list_new(1);

		(void) rd_kafka_topic_partition_list_add(partitions, test->topic.name, test->partition);
		(void) rd_kafka_pause_partitions(client->rk, partitions);
		test->is_confirmed = confirm_limit(client, test);
		if (!test->is_confirmed)
			(void) rd_kafka_resume_partitions(client->rk, partitions);
		rd_kafka_topic_partition_list_destroy(partitions);
	}
	temporary_client_close(&test->temporary);
}

static void
start_test(KafkaProducer *producer, KafkaTopic *topic, int index, int64 size)
{
	KafkaClient *client = producer->client;
	const char *transactional_id = producer->config.transactional_id;
	MemoryContext context =
		AllocSetContextCreate(client->context, "outbox Kafka request limit", ALLOCSET_SMALL_SIZES);
	RequestLimitTest *test = MemoryContextAllocZero(context, sizeof(RequestLimitTest));
	SinkError failure;

	test->context = context;
	test->topic = (TopicRequest){.name = topic->name, .owner = topic};
	test->partition = index;
	test->broker_id = topic->partitions[index].leader;
	test->overhead = PRODUCE_OVERHEAD + (transactional_id ? (int64) strlen(transactional_id) : 0);
	test->suspected_size = size;
	test->started_at = producer->now;

	if (!temporary_client_init(&test->temporary, context, producer->config.properties, false, &failure))
	{
		MemoryContextDelete(context);
		producer_fail(producer, NULL, &failure);
		return;
	}
	(void) rd_kafka_conf_set(test->temporary.conf, "reconnect.backoff.ms", "0", NULL, 0);
	client_start_call(client, &client->request_limit, run_test, test);
	producer->request_limit.test = test;
}

void
request_limit_reap_call(KafkaProducer *producer)
{
	RequestLimitTest *test = producer->request_limit.test;
	KafkaTopic *topic;
	Partition *partition;
	SinkError failure;

	if (!client_reap_call(&producer->client->request_limit))
		return;
	producer->request_limit.test = NULL;
	topic = test->topic.owner;
	partition = test->partition < topic->partition_count ? &topic->partitions[test->partition] : NULL;

	if (test->is_confirmed)
	{
		/* If the suspected records were acknowledged after all, those that follow are not at fault. */
		bool is_at_fault =
			partition && partition->in_flight > 0 && partition->progress_at <= test->started_at;

		sink_error_set(
			&failure, is_at_fault ? SINK_ERROR_MESSAGE : SINK_ERROR_TOPIC,
			"Raise the broker's socket.request.max.bytes and call outbox_retry(), or call outbox_discard().",
			"request size " INT64_FORMAT " exceeds socket.request.max.bytes (at least " INT64_FORMAT
			") of broker %d, which closes the connection, for topic \"%s\"",
			test->suspected_size + test->overhead, test->accepted_size + test->overhead, test->broker_id,
			topic->name);
		topic_lower_batch_limit(topic, test->accepted_size);
		producer->must_be_replaced = true;
		producer_fail(producer, topic, &failure);
	}
	else
		producer->request_limit.next_test_at = producer->now + TEST_INTERVAL_MS;
	if (partition)
		partition->loss_count = 0;
	MemoryContextDelete(test->context);
}

/* An upper bound of the records in any one of the partition's requests. */
static int64
get_request_size(const Partition *partition, int batch_size)
{
	return Max(partition->max_record_size, Min(partition->sent_bytes, batch_size));
}

void
request_limit_check(KafkaProducer *producer)
{
	RequestLimit *limit = &producer->request_limit;
	int broker_id = atomic_exchange(&producer->traffic.disconnected_broker_id, -1);
	KafkaTopic *suspected_topic = NULL;
	int suspected_index = 0;
	int64 suspected_size = (int64) 2 * MIN_ACCEPTED_SIZE;
	int batch_size;
	ListCell *cell;

	if (broker_id < 0)
		return;
	batch_size = configuration_get_integer(producer->client->rk, "batch.size");

	/* A disconnection loses the requests of all the broker's partitions.  The largest is the suspect. */
	foreach (cell, producer->active_topics)
	{
		KafkaTopic *topic = lfirst(cell);

		for (int i = 0; i < topic->partition_count && topic->state != TOPIC_FAILED; i++)
		{
			Partition *partition = &topic->partitions[i];

			if (partition->in_flight == 0 || partition->leader != broker_id ||
				++partition->loss_count < MIN_LOSS_COUNT ||
				get_request_size(partition, batch_size) <= suspected_size)
				continue;
			suspected_topic = topic;
			suspected_index = i;
			suspected_size = get_request_size(partition, batch_size);
		}
	}
	if (suspected_topic && limit->test == NULL && producer->now >= limit->next_test_at)
		start_test(producer, suspected_topic, suspected_index, suspected_size);
}
