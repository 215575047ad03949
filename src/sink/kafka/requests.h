/*
 * requests.h
 *		Metadata and administrative requests, for many topics at a time.
 *
 * They block, so they are for a call's thread (client.h).
 */
#ifndef OUTBOX_SINK_KAFKA_REQUESTS_H
#define OUTBOX_SINK_KAFKA_REQUESTS_H

#include "sink/kafka/errors.h"

typedef struct TopicRequest
{
	const char *name;
	rd_kafka_topic_t *handle;
	void *owner;

	const rd_kafka_metadata_topic_t *metadata; /* NULL if the response does not mention it */

	bool create;
	KafkaError creation;

	bool describe;
	int max_message_bytes; /* 0 if unknown */
	int min_insync_replicas;
	bool expires; /* its cleanup.policy is known to delete old records */
} TopicRequest;

static inline bool
requests_is_topic_present(const TopicRequest *topic)
{
	return topic->metadata && topic->metadata->err == RD_KAFKA_RESP_ERR_NO_ERROR &&
		   topic->metadata->partition_cnt > 0;
}

static inline bool
requests_is_topic_missing(const TopicRequest *topic)
{
	return topic->metadata && topic->metadata->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
}

/* The others need an array in this order.  Drops repeated names, and returns how many are left. */
extern int requests_sort(TopicRequest *topics, int count);

/* Sets each topic's metadata, which points into *metadata.  The caller destroys that. */
extern rd_kafka_resp_err_t requests_fetch_metadata(rd_kafka_t *rk, TopicRequest *topics, int count,
												   int timeout_ms, const rd_kafka_metadata_t **metadata);

/* Creates the topics marked "create".  Without a spec, only validates the request. */
extern void requests_create_topics(rd_kafka_t *rk, TopicRequest *topics, int count, const SinkTopicSpec *spec,
								   int timeout_ms);

/* Reads the settings of the topics marked "describe", as far as the cluster returns them. */
extern void requests_describe_topics(rd_kafka_t *rk, TopicRequest *topics, int count, int timeout_ms);

/* Options for an administrative request that succeeds or fails within the timeout. */
extern rd_kafka_AdminOptions_t *requests_build_options(rd_kafka_t *rk, rd_kafka_admin_op_t operation,
													   int timeout_ms);

/* The topic of this name, or NULL. */
extern TopicRequest *requests_find(TopicRequest *topics, int count, const char *name);

#endif
