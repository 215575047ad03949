/*
 * throttle.c
 *		Sends the records that have waited for flow control, and reports that the cluster is slow.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/producer_internal.h"

/* Throttling is reported once it has lasted this long, and until the producer has been idle this long. */
#define REPORTED_THROTTLING_MS 2000
#define IDLE_MS 1000

/* A partition gets no turn while it has gone this long, beyond two round trips, without an acknowledgement.
 */
#define NO_PROGRESS_MS 100

/* Each partition's records are a request of their own, so a turn must be large enough to fill one. */
#define TURN_DIVISOR 8
#define MIN_TURN_BYTES ((int64) 8 * 1024)

/* A longer throttle time postpones the timeouts of topics. */
#define LONG_THROTTLE_MS 1000

/* A stalled partition would never give back its share of the limit. */
static bool
is_making_progress(const KafkaProducer *producer, const Partition *partition)
{
	return partition->in_flight == 0 ||
		   producer->now - partition->progress_at < NO_PROGRESS_MS + 2 * producer->flow.base_latency;
}

static void
give_turn(KafkaProducer *producer, KafkaTopic *topic, int index)
{
	FlowControl *flow = &producer->flow;
	Partition *partition = &topic->partitions[index];

	if (partition->held.head == NULL || !is_making_progress(producer, partition))
		return;

	/* Waiting for a turn must not make a partition cold, or it would send one record in each. */
	if (partition->in_flight == 0 && partition->acked_at == partition->progress_at)
		partition->acked_at = producer->now;

	flow->turn_bytes = Max(flow->max_bytes / TURN_DIVISOR, MIN_TURN_BYTES);
	topic_release_partition(producer, topic, index);
	flow->turn_bytes = 0;
	flow->has_waiters |= flow->in_flight_bytes >= flow->max_bytes;
}

/* Partitions take turns, so that a busy one does not starve the others. */
static void
release_waiters(KafkaProducer *producer)
{
	FlowControl *flow = &producer->flow;
	int topic_count = list_length(producer->active_topics);

	flow->has_waiters = false;

	/* The first topic may be entered in the middle, so it is visited twice. */
	for (int visited = 0; topic_count > 0 && visited <= topic_count; visited++)
	{
		KafkaTopic *topic = list_nth(producer->active_topics, flow->next_topic % topic_count);

		while (topic->pending > 0 && flow->next_partition < topic->partition_count)
		{
			give_turn(producer, topic, flow->next_partition++);
			if (flow->has_waiters)
				return;
		}
		flow->next_topic = (flow->next_topic + 1) % topic_count;
		flow->next_partition = 0;
	}
}

/* A broker that has announced a throttle time is neither unreachable nor stalled until that has passed. */
static void
extend_timeouts_while_muted(KafkaProducer *producer)
{
	const FlowControl *flow = &producer->flow;

	if (producer->now >= flow->muted_until)
		return;
	outage_record_response(producer, flow->muted_broker);
	if (flow->throttle_ms > LONG_THROTTLE_MS)
		producer->responsive_since = producer->now;
}

static void
update_report(KafkaProducer *producer)
{
	FlowControl *flow = &producer->flow;
	bool has_quota = flow_control_has_quota(flow, producer->now);
	bool is_slow = flow_control_is_slow(flow, producer->now);
	bool is_busy = producer->pending > 0 || transaction_is_committing(producer) ||
				   producer->now - producer->acked_at < IDLE_MS;

	flow->is_limited = has_quota || is_slow;
	flow->is_throttled =
		is_busy &&
		(is_slow || (has_quota && flow->muted_until - flow->quota_since >= REPORTED_THROTTLING_MS));
	if (flow->is_throttled && has_quota)
		sink_error_set(
			&flow->throttle, SINK_ERROR_CONNECTION,
			"Events are delivered as fast as the quota allows. Raise the quota of the cluster's user or "
			"client.id, or set compression.type with outbox_connect().",
			"Kafka is throttling the relay for exceeding a quota, most recently by %d ms", flow->throttle_ms);
	else if (flow->is_throttled)
		sink_error_set(
			&flow->throttle, SINK_ERROR_CONNECTION,
			"Events are delivered as fast as Kafka accepts them. Check the brokers' load and replication, and "
			"the network's bandwidth, or set compression.type with outbox_connect().",
			"Kafka is slow: it took " INT64_FORMAT " ms to acknowledge events", flow->late_latency);
}

void
throttle_advance(KafkaProducer *producer)
{
	FlowControl *flow = &producer->flow;

	/* While records take seconds, those of other partitions may only be queued behind them, and not stalled.
	 */
	producer->responsive_since = Max(producer->responsive_since, flow->queued_at);
	extend_timeouts_while_muted(producer);
	update_report(producer);
	if (flow->has_waiters && flow->in_flight_bytes < flow->max_bytes)
		release_waiters(producer);
}

const SinkError *
throttle_get_error(Sink *sink)
{
	const FlowControl *flow = &((KafkaProducer *) sink)->flow;

	return flow->is_throttled ? &flow->throttle : NULL;
}

int64
throttle_get_capacity(const Sink *sink)
{
	return 2 * ((const KafkaProducer *) sink)->flow.max_bytes;
}
