/*
 * probe.h
 *		Connects afresh and reports what would keep events from arriving.  It writes and creates nothing.
 */
#ifndef OUTBOX_SINK_KAFKA_PROBE_H
#define OUTBOX_SINK_KAFKA_PROBE_H

#include "sink/sink.h"

typedef enum ProbeResult
{
	PROBE_UNKNOWN,
	PROBE_NO,
	PROBE_YES
} ProbeResult;

typedef struct ProbedBroker
{
	int id;
	char *address;	  /* "host:port", as advertised */
	SinkError *error; /* NULL if it responds at that address */
} ProbedBroker;

typedef struct ProbedTopic
{
	char *name;
	ProbeResult exists;	  /* unknown if the user may not see it */
	ProbeResult writable; /* known if it is forbidden outright, or with librdkafka 2.3.0 or later */
	SinkError *error;	  /* missing, forbidden, leaderless or short of replicas; or NULL */

	/* Each is 0 if unknown.  The last three require the ACL DescribeConfigs. */
	int partitions;
	int replication_factor;
	int max_message_bytes;
	int min_insync_replicas;
	bool expires; /* its cleanup.policy deletes old records */
} ProbedTopic;

typedef struct Probe
{
	SinkError *error; /* why it could not connect or log in, and both lists are empty; or NULL */
	List *brokers;	  /* of ProbedBroker */
	List *topics;	  /* of ProbedTopic, in the order asked */
} Probe;

/*
 * Only for a background worker.  Takes the cluster's properties as SinkConfig does, and a list of C
 * strings.  Waits interruptibly, three seconds if Kafka does not respond and never over ten.  The result is
 * in the current memory context.
 */
extern Probe *probe_cluster(List *properties, List *topic_names);

/* Such as "2.0.2". */
extern const char *probe_get_library_version(void);

#endif
