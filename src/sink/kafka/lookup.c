/*
 * lookup.c
 *		Metadata look-ups, and the topic errors that they detect.
 *
 * librdkafka retries most errors indefinitely, without reporting them.  So while records wait, their topics
 * are looked up repeatedly.  That distinguishes a topic error from an outage: a topic fails only on fresh
 * metadata, and its timeouts count only the time during which the cluster was responsive.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/configuration.h"
#include "sink/kafka/producer_internal.h"
#include "sink/kafka/requests.h"
#include "utils/memutils.h"

/* How long records wait before their topic is looked up.  Under load, each partition adds a delay. */
#define SLOW_ACK_MS 500
#define DELAY_PER_PARTITION_MS 1
#define MAX_PARTITION_DELAY_MS 5000

/* How long the cursor topic may be missing, and any topic unusable, before that is an error. */
#define PROPAGATION_MS 10000
#define UNUSABLE_MS 3000

/* A handle saves the connection that discovery.c opens, but one for a missing topic has a lasting cost. */
#define MAX_SPECULATIVE_HANDLES 128

/* A response that takes longer restarts responsive_since. */
#define SLOW_RESPONSE_MS 1000

/* Timeouts start short, because librdkafka tries to connect only once in each wait. */
#define MIN_TIMEOUT_MS 25
#define CONNECT_TIMEOUT_MS 250
#define MAX_TIMEOUT_MS 30000
#define ADMIN_TIMEOUT_MS 1000

struct Lookup
{
	MemoryContext context;
	MemoryContextCallback cleanup;
	int timeout;

	rd_kafka_resp_err_t code;
	const rd_kafka_metadata_t *metadata;
	int64 elapsed_ms;

	int topic_count;
	TopicRequest topics[FLEXIBLE_ARRAY_MEMBER];
};

static void
run_lookup(KafkaClient *client, void *arg)
{
	Lookup *lookup = arg;
	int64 start = client_get_time_ms();

	lookup->code = requests_fetch_metadata(client->rk, lookup->topics, lookup->topic_count, lookup->timeout,
										   &lookup->metadata);
	lookup->elapsed_ms = client_get_time_ms() - start;
	if (lookup->code != RD_KAFKA_RESP_ERR_NO_ERROR || atomic_load(&client->closing))
		return;

	requests_describe_topics(client->rk, lookup->topics, lookup->topic_count,
							 Max(lookup->timeout, ADMIN_TIMEOUT_MS));
}

static void
free_metadata(void *arg)
{
	Lookup *lookup = arg;

	if (lookup->metadata)
		rd_kafka_metadata_destroy(lookup->metadata);
}

static bool
needs_describing(const KafkaTopic *topic)
{
	return topic->state == TOPIC_READY && topic->batch_limit == 0;
}

static bool
needs_lookup(const KafkaProducer *producer, const KafkaTopic *topic)
{
	bool busy = producer->now - producer->acked_at < SLOW_ACK_MS;
	int ack_timeout =
		SLOW_ACK_MS +
		(busy ? Min(producer->partition_count * DELAY_PER_PARTITION_MS, MAX_PARTITION_DELAY_MS) : 0);

	if (topic->state == TOPIC_FAILED)
		return false;
	if (topic->unrouted.head || needs_describing(topic))
		return true;

	/* Refresh a busy topic's metadata before it expires, so that its records never wait for that. */
	if (topic->acked_at > topic->looked_up_at &&
		producer->now - topic->looked_up_at > producer->max_metadata_age / 2)
		return true;

	/* Each response also makes librdkafka ask for its producer id, which it otherwise does twice a second. */
	if (topic->pending > 0 && producer->acked_at == 0)
		return true;

	for (int i = 0; i < topic->partition_count && topic->pending > 0; i++)
	{
		const Partition *partition = &topic->partitions[i];

		if (partition_is_waiting(partition) &&
			(partition->leader < 0 || producer->now - partition->progress_at > ack_timeout))
			return true;
	}
	return false;
}

/* True if a look-up is needed only to learn whether the cluster responds. */
static bool
needs_heartbeat(const KafkaProducer *producer)
{
	int64 busy_since = transaction_get_wait_start(producer);

	return producer->in_outage || producer->discovery.has_failed ||
		   (busy_since != 0 && producer->now - busy_since > SLOW_ACK_MS);
}

static bool
needs_speculative_handle(const KafkaProducer *producer, const KafkaTopic *topic)
{
	return topic->handle == NULL && !topic->exists && !transaction_owns_topic(producer, topic);
}

/* The topics to look up now.  Those that get no handle are left to discovery.c. */
static List *
choose_topics(KafkaProducer *producer)
{
	List *topics = NIL;
	int unknown_count = 0;
	bool may_speculate;
	ListCell *cell;

	foreach (cell, producer->active_topics)
		if (needs_speculative_handle(producer, lfirst(cell)) && needs_lookup(producer, lfirst(cell)))
			unknown_count++;
	may_speculate = unknown_count <= KAFKA_FEW_TOPICS &&
					producer->speculative_handle_count + unknown_count <= MAX_SPECULATIVE_HANDLES;

	foreach (cell, producer->active_topics)
	{
		KafkaTopic *topic = lfirst(cell);

		if (!needs_lookup(producer, topic))
			continue;
		if (may_speculate || !needs_speculative_handle(producer, topic))
			topics = lappend(topics, topic);
		else
			discovery_request_if_needed(producer, topic);
	}
	return topics;
}

static void
add_topic(KafkaProducer *producer, Lookup *lookup, KafkaTopic *topic)
{
	if (needs_speculative_handle(producer, topic))
	{
		topic->has_speculative_handle = true;
		producer->speculative_handle_count++;
	}
	if (topic->handle == NULL)
		topic->handle = client_open_topic(producer->client, topic->name, topic);
	if (topic->handle == NULL)
	{
		producer_handle_rejection(producer, topic, RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION);
		return;
	}

	lookup->topics[lookup->topic_count++] = (TopicRequest){
		.name = topic->name,
		.handle = topic->handle,
		.owner = topic,
		.describe = needs_describing(topic),
	};
}

void
lookup_start(KafkaProducer *producer)
{
	KafkaClient *client = producer->client;
	List *requested_topics = choose_topics(producer);
	ListCell *cell;
	MemoryContext context;
	Lookup *lookup;

	if (requested_topics == NIL && !needs_heartbeat(producer))
		return;

	context = AllocSetContextCreate(client->context, "outbox Kafka look-up", ALLOCSET_SMALL_SIZES);
	lookup = MemoryContextAllocZero(context, offsetof(Lookup, topics) +
												 list_length(requested_topics) * sizeof(TopicRequest));
	lookup->context = context;
	lookup->cleanup = (MemoryContextCallback){.func = free_metadata, .arg = lookup};
	MemoryContextRegisterResetCallback(context, &lookup->cleanup);
	lookup->timeout = Max(producer->lookup_timeout, MIN_TIMEOUT_MS);

	foreach (cell, requested_topics)
		add_topic(producer, lookup, lfirst(cell));
	list_free(requested_topics);
	lookup->topic_count = requests_sort(lookup->topics, lookup->topic_count);

	client_start_call(client, &client->lookup, run_lookup, lookup);
	producer->lookup = lookup;
}

static void
fail_with_code(KafkaProducer *producer, KafkaTopic *topic, rd_kafka_resp_err_t code, const char *text)
{
	SinkError failure;

	kafka_error_classify(&failure, code, topic->name, text);
	failure.scope = SINK_ERROR_TOPIC;
	producer_fail(producer, topic, &failure);
}

static void
handle_missing_topic(KafkaProducer *producer, KafkaTopic *topic)
{
	missing_topics_record(producer, topic);
	discovery_request_if_needed(producer, topic);
	if (transaction_owns_topic(producer, topic) && producer->now - topic->missing_since > PROPAGATION_MS)
		fail_with_code(producer, topic, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, "it does not exist");
}

static void
handle_existing_topic(KafkaProducer *producer, KafkaTopic *topic, const TopicRequest *request)
{
	topic->missing_since = topic->unusable_since = 0;
	topic->creation = CREATION_NOT_REQUESTED;
	if (topic->has_speculative_handle)
		producer->speculative_handle_count--;
	topic->has_speculative_handle = false;

	if (request->describe)
	{
		int limit = request->max_message_bytes;
		bool is_below_batch_size =
			limit > 0 && limit < configuration_get_integer(producer->client->rk, "batch.size");

		topic->batch_limit = is_below_batch_size ? Max(limit - KAFKA_BATCH_OVERHEAD, 1) : PG_INT64_MAX;
	}

	topic_update(producer, topic, request->metadata);
	producer->lookup_requested |= needs_describing(topic);
	for (int i = 0; i < topic->partition_count && topic->state != TOPIC_FAILED; i++)
		if (partition_is_waiting(&topic->partitions[i]))
			stall_check_partition(producer, topic, i);
}

static void
handle_topic_metadata(KafkaProducer *producer, KafkaTopic *topic, const TopicRequest *request)
{
	const rd_kafka_metadata_topic_t *metadata = request->metadata;
	bool present = requests_is_topic_present(request);

	topic->looked_up_at = producer->now;

	/* Only a topic that was deleted and created again has fewer partitions. */
	if (present && metadata->partition_cnt < topic->partition_count)
		topic_reset_idle_partitions(producer, topic);
	if (present && metadata->partition_cnt >= topic->partition_count)
		handle_existing_topic(producer, topic, request);
	else if (topic->pending == 0)
		topic_reset(producer, topic);
	else if (requests_is_topic_missing(request))
		handle_missing_topic(producer, topic);
	else if (metadata->err != RD_KAFKA_RESP_ERR_NO_ERROR && !kafka_error_is_transient(metadata->err))
		fail_with_code(producer, topic, metadata->err, NULL);
	else if (topic->partition_count == 0)
		missing_topics_record(producer, topic); /* it is being created, and has no leader yet */
	else if (topic->unusable_since == 0)
		topic->unusable_since = producer->now;
	else if (producer_get_responsive_time(producer, topic->unusable_since) > UNUSABLE_MS)
		fail_with_code(producer, topic, metadata->err,
					   present ? "it has lost partitions" : "it has no leader");
}

static int
get_next_timeout(const Lookup *lookup)
{
	if (lookup->code == RD_KAFKA_RESP_ERR_NO_ERROR)
		return (int) Min(4 * lookup->elapsed_ms, MAX_TIMEOUT_MS);
	return Min(2 * lookup->timeout,
			   lookup->code == RD_KAFKA_RESP_ERR__TIMED_OUT ? MAX_TIMEOUT_MS : CONNECT_TIMEOUT_MS);
}

void
lookup_finish(KafkaProducer *producer)
{
	Lookup *lookup = producer->lookup;

	producer->lookup = NULL;
	producer->lookup_timeout = get_next_timeout(lookup);
	if (lookup->code == RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		if (lookup->elapsed_ms > SLOW_RESPONSE_MS)
			producer->responsive_since = producer->now;
		outage_record_response(producer, -1);
	}

	for (int i = 0; i < lookup->topic_count && producer->stopped_at == 0; i++)
	{
		KafkaTopic *topic = lookup->topics[i].owner;

		if (lookup->topics[i].metadata && topic->state != TOPIC_FAILED)
			handle_topic_metadata(producer, topic, &lookup->topics[i]);
	}
	MemoryContextDelete(lookup->context);
}
