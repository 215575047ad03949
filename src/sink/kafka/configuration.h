/*
 * configuration.h
 *		From a cluster's properties to librdkafka's configuration.
 */
#ifndef OUTBOX_SINK_KAFKA_CONFIGURATION_H
#define OUTBOX_SINK_KAFKA_CONFIGURATION_H

#include <librdkafka/rdkafka.h>

#include "sink/kafka/type.h"
#include "sink/sink.h"

/* An upper bound on the size of a cursor's record. */
#define KAFKA_CURSOR_MAX_BYTES (2 * 1024 * 1024)

/* These return NULL, and fill *failure, if the properties cannot work. */
extern rd_kafka_conf_t *configuration_build_producer(const SinkConfig *config, SinkError *failure);

/* For a producer that sends only metadata and administrative requests. */
extern rd_kafka_conf_t *configuration_build_admin(List *properties, SinkError *failure);

/* For a consumer that reads only what is committed, and creates no topic by asking for it. */
extern rd_kafka_conf_t *configuration_build_consumer(List *properties, SinkError *failure);

/* A WARNING if these properties, each of them valid, cannot work as they stand.  Connects to nothing. */
extern void configuration_warn_if_unusable(List *properties);

/* The effective value of an integer property. */
extern int configuration_get_integer(rd_kafka_t *rk, const char *name);

#define KAFKA_PASSWORD_SIZE 8192

/*
 * Reads the file at path, the value of the named property, into KAFKA_PASSWORD_SIZE bytes.  False, with
 * *failure filled, if the file holds no password.
 */
extern bool configuration_read_password(const char *property, const char *path, char *password,
										SinkError *failure);

#endif
