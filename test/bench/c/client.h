/*
 * client.h
 *		Kafka clients that use librdkafka's standard API.
 */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <librdkafka/rdkafka.h>

#include "common.h"

/* settings are name=value, and end with NULL. */
static inline void
client_configure(rd_kafka_conf_t *conf, char *const *settings)
{
	for (; *settings; settings++)
	{
		char error_message[512];
		char *value = check_allocation(strdup(*settings));
		char *name = strsep(&value, "=");

		if (rd_kafka_conf_set(conf, name, value, error_message, sizeof(error_message)) != RD_KAFKA_CONF_OK)
			errx(1, "%s", error_message);
		free(name);
	}
}

static inline rd_kafka_t *
client_create(rd_kafka_type_t type, rd_kafka_conf_t *conf, char *const *defaults, char *const *settings)
{
	char error_message[512];
	rd_kafka_t *client;

	client_configure(conf, (char *[]){"socket.nagle.disable=true", "log_level=3", NULL});
	client_configure(conf, defaults);
	client_configure(conf, settings);
	client = rd_kafka_new(type, conf, error_message, sizeof(error_message));
	if (client == NULL)
		errx(1, "%s", error_message);
	return client;
}

static inline void
client_check_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *unused)
{
	if (message->err)
		errx(1, "a record was not delivered: %s", rd_kafka_err2str(message->err));
}

static inline rd_kafka_t *
client_create_producer(char *const *settings)
{
	char *defaults[] = {"enable.idempotence=true", "partitioner=murmur2_random", NULL};
	rd_kafka_conf_t *conf = rd_kafka_conf_new();

	rd_kafka_conf_set_dr_msg_cb(conf, client_check_delivery);
	return client_create(RD_KAFKA_PRODUCER, conf, defaults, settings);
}

/* Send the record that an outbox would send.  An empty key is sent as NULL. */
static inline void
client_send(rd_kafka_t *client, rd_kafka_topic_t *topic, const char *id, const char *type, const char *key,
			char *value, size_t length)
{
	for (;;)
	{
		rd_kafka_resp_err_t error = rd_kafka_producev(
			client, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
			RD_KAFKA_V_KEY(key[0] ? key : NULL, strlen(key)), RD_KAFKA_V_VALUE(value, length),
			RD_KAFKA_V_HEADER("id", id, -1), RD_KAFKA_V_HEADER("type", type, -1), RD_KAFKA_V_END);

		if (!error)
			return;
		if (error != RD_KAFKA_RESP_ERR__QUEUE_FULL)
			errx(1, "could not send a record: %s", rd_kafka_err2str(error));
		rd_kafka_poll(client, 100);
	}
}

#endif
