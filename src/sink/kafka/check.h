/*
 * check.h
 *		The rows of outbox_check() on a Kafka cluster and its topics.
 */
#ifndef OUTBOX_SINK_KAFKA_CHECK_H
#define OUTBOX_SINK_KAFKA_CHECK_H

#include "sink/sink.h"

/* The check() callback of SinkRoutine. */
extern void kafka_check_cluster(const SinkCheck *check);

#endif
