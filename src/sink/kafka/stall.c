/*
 * stall.c
 *		Decides when a partition that acknowledges nothing fails its topic.
 *
 * Failing it lets other topics proceed.  But the broker may have stored the records that are in flight, and
 * without transactions the next producer then repeats them.  So the timeout is short only if that cannot
 * happen, or if other topics are being delayed.  Timeouts count only the time during which the cluster was
 * responsive.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/producer_internal.h"

/* An election replaces one leader with the next; there is none only while no replica is eligible. */
#define BLOCKING_LEADERLESS_MS 500
#define LEADERLESS_MS 3000

/* By default Kafka removes a stalled follower from the in-sync replicas within 45 seconds. */
#define BLOCKING_STALLED_MS 15000
#define STALLED_MS 60000

/* A topic counts as in use for this long after its last acknowledgement. */
#define IN_USE_MS 60000

/* A topic with pending records counts as healthy for this long after an acknowledgement. */
#define RECENT_ACK_MS 500

void
stall_explain_no_leader(const KafkaTopic *topic, int index, SinkError *failure)
{
	sink_error_set(failure, SINK_ERROR_TOPIC, "Start a broker that holds a replica of the partition.",
				   "topic \"%s\": partition %d has no leader", topic->name, index);
}

/* True if the caller may have stopped publishing until this partition's records are acknowledged. */
static bool
is_blocking_caller(const KafkaProducer *producer, const Partition *partition)
{
	return producer->transaction || producer->pending > SINK_MIN_LIMITS.max_messages / 2 ||
		   producer->published_count - partition->progress_count > SINK_MIN_LIMITS.max_messages ||
		   producer->pending_bytes > SINK_MIN_LIMITS.max_bytes / 2;
}

/* True if some topic is in use and has no record waiting, or is still getting acknowledgements. */
static bool
has_other_healthy_topic(KafkaProducer *producer, const KafkaTopic *stalled_topic)
{
	dlist_iter iter;

	dlist_foreach (iter, &producer->acked_topics)
	{
		const KafkaTopic *topic = dlist_container(KafkaTopic, acked_node, iter.cur);
		int64 idle_ms = producer->now - topic->acked_at;

		if (idle_ms > IN_USE_MS)
			break;
		if (topic != stalled_topic && (topic->pending == 0 || idle_ms < RECENT_ACK_MS))
			return true;
	}
	return false;
}

static bool
has_stall_timed_out(KafkaProducer *producer, const KafkaTopic *topic, const Partition *partition,
					int64 stalled_ms)
{
	if (stalled_ms <= BLOCKING_STALLED_MS)
		return false;
	return stalled_ms > STALLED_MS || producer->transaction ||
		   (is_blocking_caller(producer, partition) && has_other_healthy_topic(producer, topic));
}

void
stall_check_in_flight(KafkaProducer *producer, KafkaTopic *topic, int index, int64 stalled_ms)
{
	SinkError failure;

	if (!has_stall_timed_out(producer, topic, &topic->partitions[index], stalled_ms))
		return;
	sink_error_set(&failure, SINK_ERROR_TOPIC,
				   "Check that it has as many replicas in sync as the topic's min.insync.replicas, and "
				   "see the log of its leader.",
				   "topic \"%s\": partition %d accepts no records", topic->name, index);
	producer_fail(producer, topic, &failure);
}

void
stall_check_partition(KafkaProducer *producer, KafkaTopic *topic, int index)
{
	Partition *partition = &topic->partitions[index];
	int64 stalled_ms;
	SinkError failure;

	/* A leader that cannot be reached is an outage. */
	if (diagnosis_get_broker_error(&producer->diagnosis, partition->leader, producer->now))
		return;
	stalled_ms = producer_get_responsive_time(producer, Max(partition->progress_at, partition->leader_at));

	if (partition->leader < 0 &&
		stalled_ms > (is_blocking_caller(producer, partition) ? BLOCKING_LEADERLESS_MS : LEADERLESS_MS))
	{
		stall_explain_no_leader(topic, index, &failure);
		producer_fail(producer, topic, &failure);
	}
	else if (partition->in_flight > 0)
		stall_check_in_flight(producer, topic, index, stalled_ms);
}
