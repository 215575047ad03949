/*
 * flow_control.h
 *		Limits the bytes that librdkafka has at a time, and measures how slow the cluster is.
 */
#ifndef OUTBOX_SINK_KAFKA_FLOW_CONTROL_H
#define OUTBOX_SINK_KAFKA_FLOW_CONTROL_H

#include "sink/kafka/errors.h"
#include "sink/sink.h"

/* Stands for a record's headers and framing, whose size a delivery report does not give. */
#define FLOW_RECORD_OVERHEAD 128

/* The limit at first, and what a partition may have beyond the limit while the cluster is not known to be
 * slow. */
#define FLOW_INITIAL_BYTES ((int64) 64 * 1024)

typedef struct FlowControl
{
	int64 max_bytes;
	int64 in_flight_bytes;
	int64 reported_bytes; /* since the last flow_control_record_ack() */
	bool has_waiters;	  /* a record has been refused, and throttle.c decides whose turn it is */
	int64 turn_bytes;	  /* by which the partition whose turn it is may exceed max_bytes */
	int64 record_bytes;	  /* of the last that was sent */
	int next_topic;		  /* its index in the producer's list */
	int next_partition;

	int64 base_latency; /* of an acknowledgement, with nothing queued before it */
	int64 recent_bytes; /* acknowledged; they decay with time */
	int64 acked_at;
	int64 queued_at; /* when an acknowledgement last took seconds */

	/* An acknowledgement counts as late at most once for the records that were in flight together. */
	int late_count; /* without a long gap */
	int64 late_at;
	int64 late_latency;

	int64 quota_since; /* since when there have been throttle times, without a long gap */
	int64 muted_until; /* when the last of them ends; or 0 */
	int throttle_ms;   /* that one */
	int muted_broker;

	bool is_limited;   /* by a quota or by late acknowledgements */
	bool is_throttled; /* "throttle" is being reported */
	SinkError throttle;
} FlowControl;

/* Has the client that is made of "conf", which may be NULL, report throttle times. */
extern void flow_control_init(FlowControl *flow, rd_kafka_conf_t *conf);

/* Call with the last record of each acknowledged batch. */
extern void flow_control_record_ack(FlowControl *flow, const rd_kafka_message_t *report, int64 now);

/* True if acknowledgements have lately been late, again and again. */
extern bool flow_control_is_slow(const FlowControl *flow, int64 now);

/* True if a broker has lately reported a throttle time. */
extern bool flow_control_has_quota(const FlowControl *flow, int64 now);

/*
 * True if a record may be sent to a partition that has this many in flight.  Unless the cluster is known to
 * be slow, a stalled partition may have used up the limit, and must not stop the others.
 */
static inline bool
flow_control_admit(FlowControl *flow, int partition_in_flight)
{
	if (likely(!flow->has_waiters && flow->in_flight_bytes < flow->max_bytes + flow->turn_bytes) ||
		(!flow->is_limited && partition_in_flight * flow->record_bytes < FLOW_INITIAL_BYTES))
		return true;
	flow->has_waiters = true;
	return false;
}

static inline void
flow_control_record_sent(FlowControl *flow, const Message *record)
{
	flow->record_bytes = FLOW_RECORD_OVERHEAD + (record->key.data ? record->key.len : 0) +
						 (int64) (record->value.data ? record->value.len : 0);
	flow->in_flight_bytes += flow->record_bytes;
}

/* Call for every delivery report, of a failure too. */
static inline void
flow_control_record_report(FlowControl *flow, const rd_kafka_message_t *report)
{
	int64 size = FLOW_RECORD_OVERHEAD + (int64) (report->key_len + report->len);

	flow->in_flight_bytes -= size;
	flow->reported_bytes += size;
}

#endif
