/*
 * traffic.h
 *		What librdkafka's threads report about its requests.
 */
#ifndef OUTBOX_SINK_KAFKA_TRAFFIC_H
#define OUTBOX_SINK_KAFKA_TRAFFIC_H

#include <stdatomic.h>

#include "sink/kafka/errors.h"

typedef struct Traffic
{
	atomic_llong metadata_at;		   /* when librdkafka last got metadata, at anyone's request */
	atomic_int disconnected_broker_id; /* the last to lose a produce request; the reader resets it to -1 */
	atomic_uint produce_count;		   /* of produce requests that were written to a socket; it wraps */
} Traffic;

/* Has the client that is made of "conf", which may be NULL, update *traffic. */
extern void traffic_init(Traffic *traffic, rd_kafka_conf_t *conf);

#endif
