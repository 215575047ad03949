/*
 * producer.c
 *		A producer's life cycle, its delivery reports and its failures.
 *
 * When a broker rejects a batch, librdkafka stops for all topics rather than leave a gap.  The batch's
 * reports carry the real error, and all other reports say only that their records were purged.  The producer
 * is then stopped, and the topic's failure is the only one reported.
 */
#include "postgres.h"
#include "compat.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "sink/kafka/configuration.h"
#include "sink/kafka/producer_internal.h"
#include "utils/memutils.h"

/* The interval between checks is shortest after a look-up is requested, and then grows. */
#define MIN_CHECK_INTERVAL_MS 2
#define MAX_CHECK_INTERVAL_MS 250

/* How long a stopped producer waits for the delivery report that has the cause. */
#define STOP_REASON_TIMEOUT_MS 2000

/* After a failure, how long to wait for the next acknowledgement; and for one from a failed topic. */
#define DRAIN_TIMEOUT_MS 5000
#define FAILED_TOPIC_DRAIN_TIMEOUT_MS 1000

/* How long a transaction's abort may take before the producer is replaced instead. */
#define ABORT_DRAIN_TIMEOUT_MS 1000

/* The lower bound of Producer.max_metadata_age. */
#define MIN_METADATA_AGE_MS 1000

/*
 * More in flight than SINK_MIN_LIMITS costs memory and cache misses.  But librdkafka makes a request for each
 * partition, so with many partitions it takes more records to fill the requests.
 */
#define IN_FLIGHT_PER_PARTITION 192
#define MAX_IN_FLIGHT 98304
#define BYTES_PER_IN_FLIGHT_RECORD 512

/* Records that wait for discovery do not count against the limit, up to one for each of this many topics. */
#define MAX_DISCOVERY_TOPICS 32768

#define MALLOC_TRIM_THRESHOLD (16 * 1024 * 1024)

static char *
copy_string(const char *string)
{
	return string ? pstrdup(string) : NULL;
}

static SinkConfig
copy_config(const SinkConfig *config)
{
	SinkConfig copy = *config;

	copy.properties = copyObjectImpl(config->properties);
	copy.transactional_id = copy_string(config->transactional_id);
	copy.cursor_topic = copy_string(config->cursor_topic);
	if (config->create_topics)
	{
		SinkTopicSpec *spec = palloc(sizeof(SinkTopicSpec));

		*spec = *config->create_topics;
		spec->config = copyObjectImpl(spec->config);
		copy.create_topics = spec;
	}
	return copy;
}

/* glibc would give each acknowledged batch's memory back to the kernel, and then fault it in again. */
static void
keep_freed_memory(void)
{
#ifdef __GLIBC__
	(void) mallopt(M_TRIM_THRESHOLD, MALLOC_TRIM_THRESHOLD);
	(void) mallopt(M_MMAP_THRESHOLD, MALLOC_TRIM_THRESHOLD / 4);
#endif
}

Sink *
producer_open(const SinkConfig *config)
{
	/* A failure with interceptors leaks memory, so further attempts are trials without them. */
	static bool last_open_failed;
	bool is_trial = last_open_failed;
	KafkaClient *client = client_create();
	MemoryContext caller_context = MemoryContextSwitchTo(client->context);
	KafkaProducer *producer = palloc0(sizeof(KafkaProducer));
	rd_kafka_conf_t *conf;
	SinkError failure;

	keep_freed_memory();
	producer->base.routine = &kafka_sink_routine;
	producer->client = client;
	producer->records = AllocSetContextCreate(client->context, "outbox held records", ALLOCSET_DEFAULT_SIZES);
	producer->headers = header_pool_create();
	producer->config = copy_config(config);
	producer->diagnosis = (Diagnosis){.context = client->context, .properties = producer->config.properties};
	producer->now = client_get_time_ms();
	MemoryContextSwitchTo(caller_context);

	conf = config->only_read_cursor ? configuration_build_admin(config->properties, &failure)
									: configuration_build_producer(config, &failure);
	flow_control_init(&producer->flow, conf);
	traffic_init(&producer->traffic, is_trial ? NULL : conf);
	last_open_failed = !client_connect(client, RD_KAFKA_PRODUCER, conf, !is_trial, &failure);
	if (last_open_failed)
	{
		producer_fail(producer, NULL, &failure);
		return &producer->base;
	}
	if (is_trial)
	{
		producer_close(&producer->base);
		return producer_open(config);
	}
	producer->max_metadata_age =
		Max(configuration_get_integer(client->rk, "topic.metadata.refresh.interval.ms"), MIN_METADATA_AGE_MS);
	if (config->transactional_id || config->only_read_cursor)
		transaction_start(producer);
	return &producer->base;
}

void
producer_close(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	MemoryContextDelete(producer->records);
	client_close(producer->client);
}

SinkTopic *
producer_open_topic(Sink *sink, const char *name, void *owner, SinkTopicState *persistent_state)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	MemoryContext caller_context = MemoryContextSwitchTo(producer->client->context);
	KafkaTopic *topic = palloc0(sizeof(KafkaTopic));

	topic->name = pstrdup(name);
	topic->owner = owner;
	topic->persistent_state = persistent_state;
	MemoryContextSwitchTo(caller_context);
	return (SinkTopic *) topic;
}

pgsocket
producer_get_wait_socket(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	return producer->client->wake_pipe[0];
}

SinkLimits
producer_get_limits(const Sink *sink)
{
	const KafkaProducer *producer = (const KafkaProducer *) sink;
	int64 max_messages = Min((int64) producer->partition_count * IN_FLIGHT_PER_PARTITION, MAX_IN_FLIGHT);
	int topic_count = list_length(producer->active_topics);

	if (topic_count > KAFKA_FEW_TOPICS && (producer->discovery.requested_at != 0 || producer->discovery.call))
		max_messages =
			Max(max_messages, SINK_MIN_LIMITS.max_messages + Min(topic_count, MAX_DISCOVERY_TOPICS));
	return (SinkLimits){.max_messages = max_messages, .max_bytes = max_messages * BYTES_PER_IN_FLIGHT_RECORD};
}

static void
drop_all_held(KafkaProducer *producer)
{
	ListCell *cell;

	foreach (cell, producer->active_topics)
		topic_drop_held(producer, lfirst(cell));
}

static void
stop_all_topics(KafkaProducer *producer)
{
	if (producer->stopped_at != 0)
		return;
	producer->stopped_at = producer->now;
	producer->fast_checks_since = producer->now;
	producer->next_check = 0;
	drop_all_held(producer);
}

void
producer_fail(KafkaProducer *producer, KafkaTopic *topic, const SinkError *failure)
{
	bool is_topic_error =
		topic && (failure->scope == SINK_ERROR_MESSAGE || failure->scope == SINK_ERROR_TOPIC);
	MemoryContext caller_context;
	SinkError *report;

	if (is_topic_error && transaction_owns_topic(producer, topic))
		is_topic_error = false;
	if (is_topic_error ? topic->state == TOPIC_FAILED : producer->cluster_failed)
		return;

	caller_context = MemoryContextSwitchTo(producer->client->context);
	report = palloc(sizeof(SinkError));
	*report = *failure;
	producer->failures = lappend(producer->failures, report);
	MemoryContextSwitchTo(caller_context);
	if (producer->failed_at == 0)
		producer->failed_at = producer->now;

	if (is_topic_error)
	{
		report->topic = topic->owner;
		topic->has_valid_metadata = topic->state == TOPIC_READY && failure->scope == SINK_ERROR_MESSAGE;
		topic->state = TOPIC_FAILED;
		topic_drop_held(producer, topic);
	}
	else
	{
		if (report->scope == SINK_ERROR_MESSAGE || report->scope == SINK_ERROR_TOPIC)
			report->scope = SINK_ERROR_CONNECTION;
		producer->cluster_failed = true;
		stop_all_topics(producer);
	}
}

void
producer_return_record(KafkaProducer *producer, const KafkaTopic *topic, uint64 token)
{
	if (!transaction_owns_topic(producer, topic))
		producer->config.returned(producer->config.arg, token);
}

void
producer_handle_rejection(KafkaProducer *producer, KafkaTopic *topic, rd_kafka_resp_err_t code)
{
	SinkError failure;

	if (kafka_error_is_side_effect(code))
	{
		stop_all_topics(producer);
		return;
	}

	kafka_error_classify(&failure, code, topic->name, NULL);

	/* A wrong clock would turn every event into a dead letter. */
	if (code == RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP && !topic->has_timestamps)
		failure.scope = SINK_ERROR_TOPIC;
	producer->must_be_replaced |= !producer->config.one_in_flight || failure.scope != SINK_ERROR_MESSAGE;
	producer_fail(producer, topic, &failure);
}

bool
producer_pop_error(Sink *sink, SinkError *failure)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	if (producer->popped_failure_count == list_length(producer->failures) || producer->size_rejections != NIL)
		return false;
	*failure = *(SinkError *) list_nth(producer->failures, producer->popped_failure_count++);
	return true;
}

static void
fail_without_offset(KafkaProducer *producer, KafkaTopic *topic)
{
	SinkError failure;

	kafka_error_classify(&failure, RD_KAFKA_RESP_ERR_UNKNOWN, topic->name,
						 "a record was acknowledged without an offset");
	producer_fail(producer, NULL, &failure);
}

/*
 * When a batch succeeds, librdkafka first reports the earlier ones that await a retry as stored, without
 * offsets.  That is wrong if the broker had no state for the producer, and so accepted a gap in the sequence.
 * The successful batch's offset decides: see confirm_implicit_acks().
 */
static void
defer_implicit_ack(KafkaProducer *producer, KafkaTopic *topic, Partition *partition, void *token)
{
	MemoryContext caller_context;

	if (partition == NULL || partition->next_offset == 0 || partition->in_flight == 0)
	{
		fail_without_offset(producer, topic);
		return;
	}
	caller_context = MemoryContextSwitchTo(producer->client->context);
	partition->implicit_acks = lappend(partition->implicit_acks, token);
	MemoryContextSwitchTo(caller_context);
}

static void
clear_implicit_acks(Partition *partition)
{
	list_free(partition->implicit_acks);
	partition->implicit_acks = NIL;
}

/*
 * The broker has acknowledged an earlier record of this producer, so it has lost its state only if the
 * partition was created anew or truncated.  Then the offsets leave no gap for the records in between.
 */
static void
confirm_implicit_acks(KafkaProducer *producer, KafkaTopic *topic, Partition *partition, int64 offset)
{
	ListCell *cell;

	if (offset < partition->next_offset + list_length(partition->implicit_acks))
		fail_without_offset(producer, topic);
	else if (!transaction_owns_topic(producer, topic))
		foreach (cell, partition->implicit_acks)
			producer->config.acknowledged(producer->config.arg, (uintptr_t) lfirst(cell));
	clear_implicit_acks(partition);
}

/*
 * librdkafka's status is not enough: it also says "not persisted" after a former leader has appended a record
 * and could not confirm its replication.
 */
static void
return_if_not_stored(KafkaProducer *producer, const KafkaTopic *topic, Partition *partition,
					 const rd_kafka_message_t *report)
{
	uint64 token = (uintptr_t) report->_private;

	if (rd_kafka_message_status(report) != RD_KAFKA_MSG_STATUS_NOT_PERSISTED)
		return;

	/* The codes of brokers are positive. */
	partition->is_rejected |= report->err > 0;
	if (partition->is_rejected || (token >= partition->untransmitted_token &&
								   partition->produce_count == atomic_load(&producer->traffic.produce_count)))
		producer_return_record(producer, topic, token);
}

/* An event holds reports of one topic, and those of success are of one batch. */
static void
process_delivery_reports(KafkaProducer *producer, rd_kafka_event_t *event)
{
	const rd_kafka_message_t *report = rd_kafka_event_message_next(event);
	KafkaTopic *topic;
	bool for_caller;
	const rd_kafka_message_t *stored = NULL;
	int oversized_count = 0;
	int64 oversized_bytes = 0;
	int64 oversized_batch_size = 0;
	int failure_count = list_length(producer->failures);

	if (report == NULL)
		return;
	topic = rd_kafka_topic_opaque(report->rkt);
	for_caller = !transaction_owns_topic(producer, topic);

	for (; report; report = rd_kafka_event_message_next(event))
	{
		Partition *partition = NULL;

		if (likely(report->partition >= 0 && report->partition < topic->partition_count))
		{
			partition = &topic->partitions[report->partition];
			partition->in_flight--;
		}
		topic->pending--;
		producer->pending--;
		producer->pending_bytes -= (int64) (report->key_len + report->len);
		producer->in_flight--;
		flow_control_record_report(&producer->flow, report);

		if (unlikely(report->err != RD_KAFKA_RESP_ERR_NO_ERROR))
		{
			if (report->err == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE)
			{
				if (oversized_count++ == 0)
					oversized_batch_size = message_size_get_batch_size(report);
				oversized_bytes += (int64) (report->key_len + report->len);
			}
			if (partition)
			{
				clear_implicit_acks(partition);
				return_if_not_stored(producer, topic, partition, report);
			}
			producer_handle_rejection(producer, topic, report->err);
		}
		else if (unlikely(report->offset < 0))
			defer_implicit_ack(producer, topic, partition, report->_private);
		else
		{
			if (unlikely(partition && partition->implicit_acks != NIL))
				confirm_implicit_acks(producer, topic, partition, report->offset);
			stored = report;
			header_pool_reclaim(producer->headers, report);
			if (for_caller)
				producer->config.acknowledged(producer->config.arg, (uintptr_t) report->_private);
		}
	}
	if (oversized_count > 1)
		topic_record_oversized_batch(topic, oversized_count, oversized_bytes);
	if (oversized_count > 0 && list_length(producer->failures) > failure_count)
		message_size_explain(producer, topic, llast(producer->failures), oversized_count,
							 oversized_batch_size);
	if (stored == NULL)
		return;

	topic->partitions[stored->partition].next_offset = stored->offset + 1;
	topic->partitions[stored->partition].acked_at = producer->now;
	partition_record_progress(producer, &topic->partitions[stored->partition]);
	if (topic->acked_at != 0)
		dlist_delete(&topic->acked_node);
	dlist_push_head(&producer->acked_topics, &topic->acked_node);
	topic->acked_at = producer->now;
	producer->acked_at = producer->now;
	outage_record_response(producer, rd_kafka_message_broker_id(stored));
	flow_control_record_ack(&producer->flow, stored, producer->now);

	topic_release_partition(producer, topic, stored->partition);
	transaction_record_ack(producer, topic);
}

static void
process_events(KafkaProducer *producer)
{
	rd_kafka_event_t *event;

	while ((event = client_pop_event(producer->client)) != NULL)
	{
		if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR)
			process_delivery_reports(producer, event);
		else if (rd_kafka_event_type(event) != RD_KAFKA_EVENT_ERROR)
			continue;
		else if (rd_kafka_event_error_is_fatal(event))
			stop_all_topics(producer);
		else
			diagnosis_record_error(&producer->diagnosis, event, producer->now);
	}
}

/* Makes sure that a stopped producer reports some failure, and that no record of it waits for ever. */
static void
check_stopped_producer(KafkaProducer *producer)
{
	rd_kafka_t *rk = producer->client->rk;
	char text[SINK_ERROR_TEXT_SIZE] = "the Kafka client stopped without giving a reason";
	rd_kafka_resp_err_t code = rd_kafka_fatal_error(rk, text, sizeof(text));
	bool has_reason = code != RD_KAFKA_RESP_ERR_NO_ERROR && code != RD_KAFKA_RESP_ERR__GAPLESS_GUARANTEE;
	SinkError failure;

	/* Only once librdkafka has stopped sending: before that, purging could reorder records. */
	if (code != RD_KAFKA_RESP_ERR_NO_ERROR && producer->in_flight > 0)
		rd_kafka_purge(rk, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_NON_BLOCKING);

	/* A transaction's own calls return a more specific error. */
	if (producer->transaction)
		has_reason = false;
	if (producer->failed_at == 0 &&
		(has_reason || producer->now - producer->stopped_at > STOP_REASON_TIMEOUT_MS))
	{
		kafka_error_classify(&failure, code, NULL, text);
		producer_fail(producer, NULL, &failure);
	}
}

static void
run_checks_if_due(KafkaProducer *producer)
{
	bool may_look_up = producer->lookup == NULL && producer->stopped_at == 0;
	int64 interval;

	if (producer->lookup_requested && may_look_up)
	{
		producer->lookup_requested = false;
		producer->fast_checks_since = producer->now;
	}
	else if (producer->now < producer->next_check)
		return;
	interval = (producer->now - producer->fast_checks_since) / 4;
	producer->next_check = producer->now + Min(Max(interval, MIN_CHECK_INTERVAL_MS), MAX_CHECK_INTERVAL_MS);

	if (producer->stopped_at != 0)
		check_stopped_producer(producer);
	else
	{
		outage_check(producer);
		missing_topics_check(producer);
		request_limit_check(producer);
		leader_check_advance(producer);
	}

	/* A topic whose records have all been acknowledged may still need a look-up. */
	if (may_look_up)
	{
		lookup_start(producer);
		topic_prune_active(producer);
	}
}

static bool
needs_checks(const KafkaProducer *producer)
{
	if (producer->stopped_at != 0)
		return producer->in_flight > 0 || producer->failed_at == 0;
	return producer->pending > 0 || producer->in_outage || producer->flow.is_throttled ||
		   producer->discovery.has_failed || transaction_get_wait_start(producer) != 0;
}

long
producer_poll(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	KafkaClient *client = producer->client;
	int64 next_poll;

	producer->now = client_get_time_ms();
	if (client->rk == NULL)
		return -1;

	client_clear_wakeups(client);
	process_events(producer);
	if (unlikely(producer->is_withdrawn))
		return -1;
	if (client_reap_call(&client->lookup))
		lookup_finish(producer);
	discovery_reap_call(producer);
	request_limit_reap_call(producer);
	message_size_advance(producer);
	transaction_advance(producer);
	throttle_advance(producer);
	run_checks_if_due(producer);

	next_poll = discovery_start_call_if_due(producer);
	if (needs_checks(producer))
		next_poll = Min(next_poll, producer->next_check);
	return next_poll == PG_INT64_MAX ? -1 : Max(next_poll - producer->now, 0);
}

void
producer_drain(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	/* The cursor that is being committed covers every record. */
	if (!transaction_is_committing(producer) || producer->failed_at != 0)
		drop_all_held(producer);
	if (producer->failed_at != 0)
		transaction_advance(producer);
}

void
producer_withdraw(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	producer->is_withdrawn = true;
	stop_all_topics(producer);
	client_purge(producer->client);
}

static bool
expects_acknowledgement(const KafkaProducer *producer, const KafkaTopic *topic)
{
	if (topic->state != TOPIC_FAILED || producer->stopped_at != 0)
		return topic->pending > 0;

	for (int i = 0; i < topic->partition_count; i++)
		if (topic->partitions[i].in_flight > 0 &&
			producer->now - topic->partitions[i].progress_at < FAILED_TOPIC_DRAIN_TIMEOUT_MS)
			return true;
	return false;
}

bool
producer_is_drained(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	ListCell *cell;

	if (producer->is_withdrawn)
		return producer->in_flight == 0;
	if (producer->transaction && producer->failed_at != 0)
		return !transaction_is_aborting(producer) ||
			   producer->now - producer->failed_at > ABORT_DRAIN_TIMEOUT_MS;
	if (producer->size_rejections != NIL)
		return false;

	/* A stopped producer must report a failure first. */
	if (producer->failed_at == 0)
		return producer->pending == 0 && producer->stopped_at == 0;

	/* A broker that enforces a quota responds to nothing until its throttle time has ended. */
	if (producer->now - Max(Max(producer->failed_at, producer->acked_at), producer->flow.muted_until) >
		DRAIN_TIMEOUT_MS)
		return true;

	foreach (cell, producer->active_topics)
		if (expects_acknowledgement(producer, lfirst(cell)))
			return false;
	return true;
}

bool
producer_reset(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	ListCell *cell;

	if (producer->stopped_at != 0 || producer->must_be_replaced || producer->pending > 0 ||
		producer->size_rejections != NIL ||
		(producer->transaction && producer->failed_at != 0 && !transaction_try_restart(producer)))
		return false;

	foreach (cell, producer->active_topics)
	{
		KafkaTopic *topic = lfirst(cell);

		if (topic->state == TOPIC_FAILED && topic->has_valid_metadata && producer->config.one_in_flight)
			topic->state = TOPIC_READY;
		else if (topic->state == TOPIC_FAILED)
			topic_reset(producer, topic);
	}
	list_free_deep(producer->failures);
	producer->failures = NIL;
	producer->popped_failure_count = 0;
	producer->failed_at = 0;
	return true;
}
