/*
 * type.h
 *		The Kafka sink's type and options.
 */
#ifndef OUTBOX_SINK_KAFKA_TYPE_H
#define OUTBOX_SINK_KAFKA_TYPE_H

#include "sink/type.h"

#define KAFKA_BROKERS "bootstrap.servers"

/* The properties that end in ".file" are this extension's, and not librdkafka's. */
#define KAFKA_PASSWORD_FILE "sasl.password.file"

/* The largest linger.ms that takes effect; well below the time after which lookup.c reports a stall. */
#define KAFKA_MAX_LINGER_MS 10000

extern const SinkType kafka_sink_type;

#endif
