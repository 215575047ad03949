/*
 * cursor_topic.h
 *		The compacted topic in which transactions store their cursor.
 */
#ifndef OUTBOX_SINK_KAFKA_CURSOR_TOPIC_H
#define OUTBOX_SINK_KAFKA_CURSOR_TOPIC_H

#include "sink/kafka/client.h"

typedef enum CursorOutcome
{
	CURSOR_READ,
	CURSOR_RETRY,
	CURSOR_FAILED
} CursorOutcome;

typedef struct CursorRead
{
	const char *topic;
	int partition;
	const SinkTopicSpec *spec; /* NULL: a missing topic has no cursor, and stays missing */
	rd_kafka_conf_t *conf;	   /* a consumer's; the call takes ownership */

	CursorOutcome outcome;
	Bytes cursor; /* from malloc; the caller frees it */
	SinkError failure;
} CursorRead;

/* How the topic is to be created, allocated in the current context. */
extern SinkTopicSpec *cursor_topic_build_spec(void);

/* A call (client.h) on a CursorRead: finds the partition's last committed record. */
extern void cursor_topic_read(KafkaClient *client, void *arg);

#endif
