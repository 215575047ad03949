/*
 * errors.h
 *		The scope and the hint of each of librdkafka's errors.
 *
 * Any thread may call these.
 */
#ifndef OUTBOX_SINK_KAFKA_ERRORS_H
#define OUTBOX_SINK_KAFKA_ERRORS_H

#include <librdkafka/rdkafka.h>

#include "sink/sink.h"

/* An error as librdkafka gave it. */
typedef struct KafkaError
{
	rd_kafka_resp_err_t code;
	char text[SINK_ERROR_TEXT_SIZE];
} KafkaError;

/* Without a text, the code's own is used. */
extern void kafka_error_set(KafkaError *error, rd_kafka_resp_err_t code, const char *text);

/* True if the code only says that a record failed because another did. */
extern bool kafka_error_is_side_effect(rd_kafka_resp_err_t code);

/* True if Kafka did not respond, or is not ready, so that a retry may succeed. */
extern bool kafka_error_is_transient(rd_kafka_resp_err_t code);

/* Fills *failure with the code's scope and hint.  topic and text may be NULL. */
extern void kafka_error_classify(SinkError *failure, rd_kafka_resp_err_t code, const char *topic,
								 const char *text);

#endif
