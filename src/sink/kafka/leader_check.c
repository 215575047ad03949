/*
 * leader_check.c
 *		Finds out on a new connection whether the leader of a stalled partition responds.
 *
 * A broker handles one request of a connection at a time.  While a produce request waits for replication,
 * the producer's look-ups wait behind it, and its requests time out.  That looks like an outage, in which no
 * topic fails, although topics on other brokers could proceed.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/producer_internal.h"
#include "sink/kafka/temporary_client.h"
#include "utils/memutils.h"

#define FIRST_CHECK_MS 10000
#define CHECK_INTERVAL_MS 2000
#define REQUEST_TIMEOUT_MS 3000

/* The leader must have responded for this long, which the producer's recovery from an outage never takes. */
#define MIN_RESPONSIVE_MS 10000

/* By then the producer has replaced a dead connection, with the default socket.timeout.ms. */
#define MIN_STALLED_MS 25000

struct LeaderCheck
{
	MemoryContext context;
	TemporaryClient temporary;
	TopicRequest topic;
	int broker_id;
	bool has_response;
};

static void
run_check(KafkaClient *client, void *arg)
{
	LeaderCheck *check = arg;

	check->has_response = temporary_client_open(&check->temporary, client, &check->topic, 1, false) &&
						  temporary_client_ping(&check->temporary, client, check->broker_id, 0,
												REQUEST_TIMEOUT_MS) == RD_KAFKA_RESP_ERR_NO_ERROR;
	temporary_client_close(&check->temporary);
}

static void
start_check(KafkaProducer *producer, const KafkaTopic *topic, int broker_id)
{
	KafkaClient *client = producer->client;
	MemoryContext context =
		AllocSetContextCreate(client->context, "outbox Kafka leader check", ALLOCSET_SMALL_SIZES);
	LeaderCheck *check = MemoryContextAllocZero(context, sizeof(LeaderCheck));
	SinkError failure;

	check->context = context;
	check->topic.name = topic->name;
	check->broker_id = broker_id;

	/* outage.c reports a password file that cannot be read. */
	if (!temporary_client_init(&check->temporary, context, producer->config.properties, false, &failure))
	{
		MemoryContextDelete(context);
		return;
	}
	client_start_call(client, &client->leader_check, run_check, check);
	producer->leader_check = check;
}

static int64
get_stalled_time(const KafkaProducer *producer, const Partition *partition)
{
	if (partition->in_flight == 0 || partition->leader < 0)
		return 0;
	return producer->now - Max(partition->progress_at, partition->leader_at);
}

static void
update_partition(KafkaProducer *producer, KafkaTopic *topic, int index, bool has_response)
{
	Partition *partition = &topic->partitions[index];
	int64 stalled_ms = get_stalled_time(producer, partition);
	int64 responsive_ms;

	partition->leader_checked_at = producer->now;
	if (!has_response || partition->leader_responsive_since < producer->now - stalled_ms)
		partition->leader_responsive_since = has_response ? producer->now : 0;
	if (!has_response)
		return;

	responsive_ms = producer->now - partition->leader_responsive_since;
	if (responsive_ms >= MIN_RESPONSIVE_MS && stalled_ms >= MIN_STALLED_MS)
		stall_check_in_flight(producer, topic, index, Min(stalled_ms, FIRST_CHECK_MS + responsive_ms));
}

static void
finish_check(KafkaProducer *producer)
{
	LeaderCheck *check = producer->leader_check;
	ListCell *cell;

	producer->leader_check = NULL;
	foreach (cell, producer->active_topics)
	{
		KafkaTopic *topic = lfirst(cell);

		for (int i = 0; i < topic->partition_count && topic->state != TOPIC_FAILED; i++)
			if (topic->partitions[i].leader == check->broker_id && topic->partitions[i].in_flight > 0)
				update_partition(producer, topic, i, check->has_response);
	}
	MemoryContextDelete(check->context);
}

void
leader_check_advance(KafkaProducer *producer)
{
	const KafkaTopic *chosen_topic = NULL;
	const Partition *chosen = NULL;
	ListCell *cell;

	if (client_reap_call(&producer->client->leader_check))
		finish_check(producer);

	/* A quota also keeps a broker from reading one connection. */
	if (producer->leader_check || producer->now < producer->next_leader_check_at ||
		flow_control_has_quota(&producer->flow, producer->now))
		return;
	producer->next_leader_check_at = producer->now + CHECK_INTERVAL_MS;

	foreach (cell, producer->active_topics)
	{
		const KafkaTopic *topic = lfirst(cell);

		for (int i = 0; i < topic->partition_count && topic->state != TOPIC_FAILED; i++)
		{
			const Partition *partition = &topic->partitions[i];

			if (get_stalled_time(producer, partition) > FIRST_CHECK_MS &&
				(chosen == NULL || partition->leader_checked_at < chosen->leader_checked_at))
			{
				chosen_topic = topic;
				chosen = partition;
			}
		}
	}
	if (chosen)
		start_check(producer, chosen_topic, chosen->leader);
}
