/*
 * temporary_client.h
 *		A librdkafka handle that lasts for one call (client.h).
 *
 * It is for requests that would harm the producer: they would leave topic handles behind, which librdkafka
 * never frees, or delay or close the connection that records use.
 */
#ifndef OUTBOX_SINK_KAFKA_TEMPORARY_CLIENT_H
#define OUTBOX_SINK_KAFKA_TEMPORARY_CLIENT_H

#include "sink/kafka/client.h"
#include "sink/kafka/requests.h"

typedef struct TemporaryClient
{
	rd_kafka_conf_t *conf; /* until it is opened */
	const char *brokers;
	MemoryContextCallback cleanup;

	rd_kafka_t *rk;
	TopicRequest *topics; /* those that it has handles for */
	int topic_count;
	const rd_kafka_metadata_t *metadata; /* outlives rk */
	KafkaError error;					 /* why it could not be opened */
} TemporaryClient;

/*
 * For the main thread.  *temporary must be in "context", whose deletion frees what is left of it.  False,
 * with *failure filled, if the properties cannot work.
 */
extern bool temporary_client_init(TemporaryClient *temporary, MemoryContext context, List *properties,
								  bool allow_auto_creation, SinkError *failure);

/*
 * Connects, and sets the metadata of the topics, which are sorted.  With list_all it requests all topics of
 * the cluster instead of naming these: that creates none, and omits those that are missing or forbidden.
 * False if there is no response in time, or if "owner" is closing.
 */
extern bool temporary_client_open(TemporaryClient *temporary, KafkaClient *owner, TopicRequest *topics,
								  int topic_count, bool list_all);

/*
 * Sends the broker a request that changes nothing and needs no ACL, with at least padding_size bytes beside
 * its header and the first topic's name.  Returns no error if the broker responds.
 */
extern rd_kafka_resp_err_t temporary_client_ping(TemporaryClient *temporary, KafkaClient *owner,
												 int broker_id, int64 padding_size, int timeout_ms);

/* Must follow temporary_client_open(), whatever that returned. */
extern void temporary_client_close(TemporaryClient *temporary);

#endif
