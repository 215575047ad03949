/*
 * producer_internal.h
 *		State and functions shared by the producer's source files.
 *
 *		producer.c		its life cycle, delivery reports and failures
 *		topic.c			partitioning, and the queueing of records before librdkafka gets them
 *		lookup.c		metadata look-ups, and the topic errors that they detect
 *		discovery.c		probes, the creation of topics, and look-ups without a handle
 *		missing_topics.c	the timeout for a topic that does not exist
 *		stall.c			the timeouts for a partition that acknowledges nothing
 *		leader_check.c	whether the leader of such a partition responds
 *		request_limit.c	detecting records that exceed socket.request.max.bytes
 *		message_size.c	the error for records that exceed max.message.bytes
 *		outage.c		detecting that the cluster does not respond
 *		throttle.c		records that wait for flow control, and reporting that the cluster is slow
 *		transaction.c	fencing, recovery and commit
 *
 * All times are client_get_time_ms()'s.
 */
#ifndef OUTBOX_SINK_KAFKA_PRODUCER_INTERNAL_H
#define OUTBOX_SINK_KAFKA_PRODUCER_INTERNAL_H

#include "sink/kafka/client.h"
#include "sink/kafka/diagnosis.h"
#include "sink/kafka/flow_control.h"
#include "sink/kafka/header_pool.h"
#include "sink/kafka/traffic.h"
#include "sink/message_queue.h"
#include "sink/sink.h"

/* Up to this many unknown topics at once are expected to exist, or to be created promptly. */
#define KAFKA_FEW_TOPICS 32

/* The header of a batch. */
#define KAFKA_BATCH_OVERHEAD 61

typedef struct DiscoveryCall DiscoveryCall;
typedef struct LeaderCheck LeaderCheck;
typedef struct Lookup Lookup;
typedef struct RequestLimitTest RequestLimitTest;
typedef struct Transaction Transaction;

typedef struct Partition
{
	MessageQueue held;
	int in_flight;		  /* records that librdkafka has */
	int64 capacity;		  /* bytes that may still be added to those; 0 while it is cold */
	int leader;			  /* a broker's id, or -1 */
	int64 acked_at;		  /* its last acknowledgement; 0 makes it cold */
	int64 progress_at;	  /* that, or when its records began to wait */
	int64 progress_count; /* the producer's published_count at that time */
	int64 leader_at;	  /* when the leader last changed */
	int loss_count;		  /* checks since progress_at that found requests to its leader lost */

	/* Set by leader_check.c while the partition is stalled. */
	int64 leader_checked_at;
	int64 leader_responsive_since;

	/* Of the records sent since in_flight was last 0. */
	int64 sent_bytes;
	int64 max_record_size;
	bool is_rejected; /* the broker has refused one, and so stores none that follows */

	/* None of them from this token on has been transmitted while Traffic.produce_count has this value. */
	uint64 untransmitted_token;
	unsigned int produce_count;

	int64 next_offset;	 /* after the last acknowledged record; 0 if there has been none */
	List *implicit_acks; /* tokens of the records since then that were reported without an offset */
} Partition;

typedef enum TopicState
{
	TOPIC_UNKNOWN, /* records wait for metadata */
	TOPIC_READY,
	TOPIC_FAILED
} TopicState;

/* In order of progress. */
typedef enum TopicCreation
{
	CREATION_NOT_REQUESTED,
	CREATION_REQUESTED,
	CREATION_CONFIRMED /* by Kafka, though metadata may not show the topic yet */
} TopicCreation;

typedef struct KafkaTopic
{
	char *name;
	void *owner;
	SinkTopicState *persistent_state;
	rd_kafka_topic_t *handle;	 /* NULL until its first look-up by the producer */
	bool has_speculative_handle; /* it got the handle before it was known to exist, and still is not */
	bool exists;				 /* as discovery last found */
	bool is_active;				 /* it is in active_topics */
	TopicState state;
	bool has_valid_metadata; /* its failure has scope MESSAGE, so its metadata is still valid */
	MessageQueue unrouted;
	int64 unrouted_bytes;
	int pending; /* records held back or in flight */

	Partition *partitions;
	int partition_count;
	int sticky_partition; /* where records without a key go */
	int64 sticky_capacity;
	int64 batch_limit;	   /* the bytes that are sure to fit one batch; 0 until that has been asked */
	bool has_timestamps;   /* some record has an explicit timestamp */
	int max_message_bytes; /* as of described_at; 0 if unknown */
	int64 described_at;	   /* after a rejection for size */

	int64 acked_at;
	dlist_node acked_node; /* in acked_topics, unless acked_at is 0 */
	int64 looked_up_at;
	int64 missing_since;  /* 0 unless the last look-up missed it */
	int64 unusable_since; /* 0 unless the last look-up had a transient error, or too few partitions */
	TopicCreation creation;
} KafkaTopic;

typedef struct Discovery
{
	DiscoveryCall *call; /* the running one */
	bool has_failed;	 /* the last call got no response, and is to be repeated */

	int64 requested_at; /* since when records have needed a call; or 0 */
	int64 next_record_call_at;
	int last_active_topic_count; /* as of the previous poll */

	List *probes; /* of KafkaTopic, oldest first; those of the running call too */
	List *probe_results;
	int64 next_probe_call_at;
} Discovery;

typedef struct RequestLimit
{
	RequestLimitTest *test; /* the running one */
	int64 next_test_at;
} RequestLimit;

typedef struct KafkaProducer
{
	Sink base;
	KafkaClient *client;   /* its context holds the producer */
	MemoryContext records; /* for those held back */
	HeaderPool *headers;
	SinkConfig config;
	List *active_topics;	 /* includes all that have failed or have pending records; each check prunes it */
	dlist_head acked_topics; /* the most recently acknowledged first */
	int speculative_handle_count;
	int partition_count; /* of all topics */
	int64 now;			 /* as of the last poll */

	int pending;		 /* records held back or in flight */
	int64 pending_bytes; /* of their keys and values */
	int64 published_count;
	int in_flight;
	int64 waiting_since; /* since when there has been something to wait for */
	int64 acked_at;
	bool paused; /* no transaction is open to take records */
	FlowControl flow;
	Traffic traffic;

	List *failures;
	int popped_failure_count;
	List *size_rejections; /* failures whose message is incomplete; see message_size.c */
	int64 failed_at;	   /* the first failure, or 0 */
	int64 stopped_at;	   /* when it stopped for all topics, or 0 */
	bool cluster_failed;
	bool is_withdrawn;
	bool must_be_replaced; /* librdkafka has rejected a record, and its state may be unusable */

	int max_metadata_age; /* keys are not assigned to partitions by older metadata */
	Lookup *lookup;		  /* the running one */
	bool lookup_requested;
	int lookup_timeout;
	int64 fast_checks_since; /* when an immediate look-up was last requested */
	int64 next_check;
	Discovery discovery;
	RequestLimit request_limit;
	LeaderCheck *leader_check; /* the running one */
	int64 next_leader_check_at;

	Diagnosis diagnosis;
	int64 responded_at;
	int64 responsive_since; /* since when the cluster has responded promptly, without a gap */
	bool in_outage;
	int64 outage_seen_at; /* when it was last detected */
	SinkError outage;

	Transaction *transaction; /* NULL without transactions */
} KafkaProducer;

static inline bool
partition_is_waiting(const Partition *partition)
{
	return partition->in_flight > 0 || partition->held.head != NULL;
}

static inline void
partition_record_progress(const KafkaProducer *producer, Partition *partition)
{
	partition->progress_at = producer->now;
	partition->progress_count = producer->published_count;
	partition->loss_count = 0;
}

/* Milliseconds for which the cluster has been responsive, counted from "since" at the earliest. */
static inline int64
producer_get_responsive_time(const KafkaProducer *producer, int64 since)
{
	return producer->now - Max(since, producer->responsive_since);
}

/* module.c, and the callbacks that it lists.  sink.h has their contracts. */

extern const SinkRoutine kafka_sink_routine;

extern Sink *producer_open(const SinkConfig *config);
extern void producer_close(Sink *sink);
extern SinkTopic *producer_open_topic(Sink *sink, const char *name, void *owner,
									  SinkTopicState *persistent_state);
extern SinkLimits producer_get_limits(const Sink *sink);
extern void topic_publish(Sink *sink, SinkTopic *sink_topic, const Message *record, uint64 token);
extern long producer_poll(Sink *sink);
extern pgsocket producer_get_wait_socket(Sink *sink);
extern bool producer_pop_error(Sink *sink, SinkError *failure);
extern const SinkError *outage_get_error(Sink *sink);
extern const SinkError *throttle_get_error(Sink *sink);
extern int64 throttle_get_capacity(const Sink *sink);
extern void producer_drain(Sink *sink);
extern void producer_withdraw(Sink *sink);
extern bool producer_is_drained(Sink *sink);
extern bool producer_reset(Sink *sink);
extern bool transaction_get_recovered_cursor(Sink *sink, Bytes *cursor);
extern void transaction_commit(Sink *sink, Bytes cursor);
extern bool transaction_is_committed(Sink *sink);
extern int transaction_get_timeout(const Sink *sink);
extern void discovery_start_probe(Sink *sink, SinkTopic *topic);
extern bool discovery_pop_probe_result(Sink *sink, bool *available, SinkError *error);

/* producer.c */

/* Stops the topic and reports it; or the whole producer, if the scope is neither MESSAGE nor TOPIC. */
extern void producer_fail(KafkaProducer *producer, KafkaTopic *topic, const SinkError *failure);

/* Tells the caller that the broker has not stored this record, and never will. */
extern void producer_return_record(KafkaProducer *producer, const KafkaTopic *topic, uint64 token);

/* librdkafka or the broker has rejected a record of this topic. */
extern void producer_handle_rejection(KafkaProducer *producer, KafkaTopic *topic, rd_kafka_resp_err_t code);

/* topic.c */

/* Applies fresh metadata, and sends the records that waited for it. */
extern void topic_update(KafkaProducer *producer, KafkaTopic *topic,
						 const rd_kafka_metadata_topic_t *metadata);

/* Sends those held records that may be sent now. */
extern void topic_release_partition(KafkaProducer *producer, KafkaTopic *topic, int index);
extern void topic_release_all(KafkaProducer *producer);

/* Kafka has rejected these records, together, for their size. */
extern void topic_record_oversized_batch(KafkaTopic *topic, int records, int64 bytes);

/* For this producer and its successors. */
extern void topic_lower_batch_limit(KafkaTopic *topic, int64 bytes);

extern void topic_drop_held(KafkaProducer *producer, KafkaTopic *topic);

/* Discards the state of the partitions, unless a record is waiting in one of them. */
extern void topic_reset_idle_partitions(KafkaProducer *producer, KafkaTopic *topic);

/* Removes from active_topics those that have neither failed nor have pending records. */
extern void topic_prune_active(KafkaProducer *producer);

/* Makes a topic with no pending records unknown and cold again. */
extern void topic_reset(KafkaProducer *producer, KafkaTopic *topic);

/* lookup.c */

/* Starts a look-up if any topic needs one.  None may be running. */
extern void lookup_start(KafkaProducer *producer);

/* Acts on the look-up whose call has finished. */
extern void lookup_finish(KafkaProducer *producer);

/* discovery.c */

/* Requests a call if this topic's records need one. */
extern void discovery_request_if_needed(KafkaProducer *producer, const KafkaTopic *topic);

/* Acts on the running call, if it has finished. */
extern void discovery_reap_call(KafkaProducer *producer);

/* Call at each poll.  Returns when a call is due, or PG_INT64_MAX. */
extern int64 discovery_start_call_if_due(KafkaProducer *producer);

/* missing_topics.c */

/* A response says that the topic does not exist. */
extern void missing_topics_record(KafkaProducer *producer, KafkaTopic *topic);

/* Fails the missing topics if their records have waited long enough, or else advances next_check. */
extern void missing_topics_check(KafkaProducer *producer);
extern void missing_topics_explain(const KafkaProducer *producer, const KafkaTopic *topic,
								   TopicCreation creation, SinkError *failure);

/* stall.c */

/* Fails the topic if this waiting partition has timed out.  The topic's metadata must be fresh. */
extern void stall_check_partition(KafkaProducer *producer, KafkaTopic *topic, int index);

/* The same for records that have been in flight to a responsive leader for stalled_ms. */
extern void stall_check_in_flight(KafkaProducer *producer, KafkaTopic *topic, int index, int64 stalled_ms);
extern void stall_explain_no_leader(const KafkaTopic *topic, int index, SinkError *failure);

/* leader_check.c */

/* Acts on a finished check, and starts the next if a partition is stalled. */
extern void leader_check_advance(KafkaProducer *producer);

/* request_limit.c */

/* Starts a test if a partition's requests keep being lost. */
extern void request_limit_check(KafkaProducer *producer);

/* Acts on the running test, if it has finished. */
extern void request_limit_reap_call(KafkaProducer *producer);

/* message_size.c */

/* The size of an uncompressed batch of only this record. */
extern int64 message_size_get_batch_size(const rd_kafka_message_t *report);

/* Has message_size_advance() rewrite this element of producer->failures.  size applies to a single record. */
extern void message_size_explain(KafkaProducer *producer, KafkaTopic *topic, SinkError *failure,
								 int record_count, int64 size);
extern void message_size_advance(KafkaProducer *producer);

/* outage.c */

/* The cluster has responded: through this broker, or -1 if that is not known. */
extern void outage_record_response(KafkaProducer *producer, int broker_id);
extern void outage_check(KafkaProducer *producer);

/* throttle.c */

/* Sends the records that flow control now admits, and updates the report.  Call at each poll. */
extern void throttle_advance(KafkaProducer *producer);

/* transaction.c; all but the first do nothing without transactions. */

extern void transaction_start(KafkaProducer *producer);
extern void transaction_advance(KafkaProducer *producer);

/* True if the topic may send to a partition that has nothing in flight.  The caller must then do so. */
extern bool transaction_admit_topic(KafkaProducer *producer, KafkaTopic *topic);
extern void transaction_record_ack(KafkaProducer *producer, KafkaTopic *topic);

/* Since when a call to the transaction coordinator, or recovery, has been under way; or 0. */
extern int64 transaction_get_wait_start(const KafkaProducer *producer);

/* These two are for a transactional producer that has failed.  True while it may yet become usable again. */
extern bool transaction_is_aborting(const KafkaProducer *producer);

/* Begin the next transaction.  False unless the last one has been aborted. */
extern bool transaction_try_restart(KafkaProducer *producer);

extern bool transaction_is_committing(const KafkaProducer *producer);
extern bool transaction_owns_topic(const KafkaProducer *producer, const KafkaTopic *topic);

#endif
