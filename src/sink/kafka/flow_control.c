/*
 * flow_control.c
 *		Limits the bytes that librdkafka has at a time, and measures how slow the cluster is.
 *
 * What librdkafka has cannot be taken back: a drain and a commit must wait for it, and look-ups queue behind
 * it on the connection.  So it gets about a second's worth, and the rest waits in the partitions' queues.  As
 * in TCP, the limit grows with each prompt acknowledgement and falls after a late one.
 *
 * A quota needs a second rule.  The broker lets ten seconds' worth pass at full speed, and then reads nothing
 * from the connection for a throttle time that grows with the excess.  So while there are throttle times, the
 * limit follows the average rate.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/client.h"
#include "sink/kafka/flow_control.h"

#define MIN_BYTES ((int64) 8 * 1024)
#define MAX_BYTES ((int64) 256 * 1024 * 1024)

/* How long records may queue, beyond the base latency; and the same under a quota, at the average rate. */
#define MAX_QUEUE_MS 1000
#define QUOTA_QUEUE_MS 200

/* The broker measures a quota over 11 s by default, so a client that exceeds it is throttled that often. */
#define RATE_PERIOD_MS 10000
#define DELAY_MEMORY_MS 12000

/* An acknowledgement that takes this long is late at any base latency.  An outage causes one or two. */
#define LATE_ACK_MS 2000
#define SLOW_LATE_COUNT 3

/* librdkafka calls this inside client_pop_event(). */
static void
record_throttle_time(rd_kafka_t *rk, const char *broker_name, int32_t broker_id, int throttle_ms, void *arg)
{
	FlowControl *flow = arg;
	int64 now = client_get_time_ms();

	if (throttle_ms <= 0)
		return;
	if (!flow_control_has_quota(flow, now))
		flow->quota_since = now;
	if (now + throttle_ms < flow->muted_until)
		return;
	flow->muted_until = now + throttle_ms;
	flow->throttle_ms = throttle_ms;
	flow->muted_broker = broker_id;
}

void
flow_control_init(FlowControl *flow, rd_kafka_conf_t *conf)
{
	*flow = (FlowControl){.max_bytes = FLOW_INITIAL_BYTES, .base_latency = MAX_QUEUE_MS};
	if (conf == NULL)
		return;
	rd_kafka_conf_set_opaque(conf, flow);
	rd_kafka_conf_set_throttle_cb(conf, record_throttle_time);
}

bool
flow_control_has_quota(const FlowControl *flow, int64 now)
{
	return flow->muted_until != 0 && now - flow->muted_until < DELAY_MEMORY_MS;
}

bool
flow_control_is_slow(const FlowControl *flow, int64 now)
{
	return flow->late_count >= SLOW_LATE_COUNT && now - flow->late_at < DELAY_MEMORY_MS + flow->late_latency;
}

/* False if the record was already in flight at the last late acknowledgement. */
static bool
try_count_late_ack(FlowControl *flow, int64 latency, int64 now)
{
	int64 sent_at = now - latency;

	if (sent_at < flow->late_at)
		return false;
	flow->late_count =
		sent_at - flow->late_at < DELAY_MEMORY_MS ? Min(flow->late_count + 1, SLOW_LATE_COUNT) : 1;
	flow->late_at = now;
	flow->late_latency = latency;
	return true;
}

static void
adjust_limit(FlowControl *flow, int64 acked_bytes, int64 latency, int64 now)
{
	int64 max_latency = flow->base_latency + MAX_QUEUE_MS;
	bool is_late = latency > Min(max_latency, LATE_ACK_MS) && try_count_late_ack(flow, latency, now);

	if (latency > max_latency)
	{
		if (is_late)
			flow->max_bytes = flow->max_bytes * max_latency / latency / 2;
	}
	else if (flow->muted_until - now > MAX_QUEUE_MS)
		flow->max_bytes /= 2;
	else if (flow->has_waiters || flow->in_flight_bytes + acked_bytes >= flow->max_bytes / 2)
		flow->max_bytes += acked_bytes / 2;

	if (flow_control_has_quota(flow, now))
		flow->max_bytes = Min(
			flow->max_bytes, flow->recent_bytes * (QUOTA_QUEUE_MS + 2 * flow->base_latency) / RATE_PERIOD_MS);
	flow->max_bytes = Min(Max(flow->max_bytes, MIN_BYTES), MAX_BYTES);
}

void
flow_control_record_ack(FlowControl *flow, const rd_kafka_message_t *report, int64 now)
{
	int64 latency = Max(rd_kafka_message_latency(report) / 1000, 1);

	flow->recent_bytes =
		flow->recent_bytes * RATE_PERIOD_MS / (RATE_PERIOD_MS + now - flow->acked_at) + flow->reported_bytes;
	flow->acked_at = now;
	if (latency > LATE_ACK_MS)
		flow->queued_at = now;

	/* A latency that persists at the lowest limit is not caused by queueing. */
	if (latency < flow->base_latency || (flow->max_bytes == MIN_BYTES && !flow_control_has_quota(flow, now)))
		flow->base_latency = latency;
	adjust_limit(flow, flow->reported_bytes, latency, now);
	flow->reported_bytes = 0;
}
