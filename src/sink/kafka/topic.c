/*
 * topic.c
 *		Partitioning, and the queueing of records before librdkafka gets them.
 *
 * A broker that has no state for this producer on a partition accepts any sequence number there.  If it
 * rejects one batch and accepts the next, librdkafka reports both as stored.  So a cold partition gets one
 * record, and the rest wait in a queue of its own until that is acknowledged.
 *
 * The same queue keeps batches within a topic's max.message.bytes where that is below batch.size, so that
 * only a record that is too large by itself is ever rejected for its size.
 */
#include "postgres.h"
#include "compat.h"

#include "common/pg_prng.h"
#include "sink/kafka/producer_internal.h"

/* A cold start costs only a round trip, and the topic may have been re-created in the meantime. */
#define COLD_AFTER_MS 1000

/* Records without a key move on to the next partition after this many bytes. */
#define STICKY_BYTES (64 * 1024)

/* The most that Kafka's framing adds. */
#define RECORD_OVERHEAD 36
#define HEADER_OVERHEAD 10

StaticAssertDecl(sizeof(void *) >= sizeof(uint64), "a token travels as librdkafka's opaque pointer");

static inline int64
get_record_size(const Message *record)
{
	return RECORD_OVERHEAD + (int64) record->nheaders * HEADER_OVERHEAD + message_queue_get_data_size(record);
}

/* A delivery report gives the same size. */
static inline int64
get_key_and_value_size(const Message *record)
{
	return (record->key.data ? record->key.len : 0) + (int64) (record->value.data ? record->value.len : 0);
}

static void
drop_pending_record(KafkaProducer *producer, KafkaTopic *topic, const Message *record, uint64 token)
{
	producer_return_record(producer, topic, token);
	topic->pending--;
	producer->pending--;
	producer->pending_bytes -= get_key_and_value_size(record);
}

static void
drop_queue(KafkaProducer *producer, KafkaTopic *topic, MessageQueue *queue)
{
	while (queue->head)
	{
		QueuedMessage *held = message_queue_pop(queue);

		drop_pending_record(producer, topic, &held->message, held->token);
		pfree(held);
	}
}

void
topic_drop_held(KafkaProducer *producer, KafkaTopic *topic)
{
	drop_queue(producer, topic, &topic->unrouted);
	topic->unrouted_bytes = 0;
	for (int i = 0; i < topic->partition_count; i++)
		drop_queue(producer, topic, &topic->partitions[i].held);
}

static int
choose_sticky_partition(KafkaTopic *topic, int64 size)
{
	for (int tried = 0; tried < topic->partition_count; tried++)
	{
		if (topic->sticky_capacity > 0 && topic->partitions[topic->sticky_partition].leader >= 0)
			break;
		topic->sticky_partition = (topic->sticky_partition + 1) % topic->partition_count;
		topic->sticky_capacity = STICKY_BYTES;
	}
	topic->sticky_capacity -= size;
	return topic->sticky_partition;
}

/* A chosen partition may be out of range. */
static inline int
choose_partition(KafkaTopic *topic, const Message *record, int64 size)
{
	if (record->partition >= 0)
		return record->partition;
	if (topic->partition_count == 1)
		return 0;
	if (record->key.data == NULL)
		return choose_sticky_partition(topic, size);
	return rd_kafka_msg_partitioner_murmur2(topic->handle, record->key.data, record->key.len,
											topic->partition_count, NULL, NULL);
}

void
topic_lower_batch_limit(KafkaTopic *topic, int64 bytes)
{
	int64 *limit = &topic->persistent_state->batch_limit;

	*limit = *limit == 0 ? bytes : Min(*limit, bytes);
}

void
topic_record_oversized_batch(KafkaTopic *topic, int records, int64 bytes)
{
	int64 rejected_bytes = bytes + (int64) records * RECORD_OVERHEAD;
	int64 *limit = &topic->persistent_state->batch_limit;

	*limit = (*limit == 0 ? rejected_bytes : Min(*limit, rejected_bytes)) / 2 + 1;
}

static inline int64
get_batch_limit(const KafkaTopic *topic)
{
	return topic->persistent_state->batch_limit == 0
			   ? topic->batch_limit
			   : Min(topic->batch_limit, topic->persistent_state->batch_limit);
}

/* True if a record of this size may be sent now.  It is then deducted from the partition's capacity. */
static inline bool
try_admit_record(KafkaProducer *producer, KafkaTopic *topic, Partition *partition, int64 size)
{
	if (!flow_control_admit(&producer->flow, partition->in_flight))
		return false;
	if (partition->in_flight == 0)
	{
		bool cold = partition->acked_at == 0 || producer->now - partition->acked_at > COLD_AFTER_MS;

		if (producer->paused || partition->leader < 0 || !transaction_admit_topic(producer, topic))
			return false;
		partition->capacity = cold || producer->config.one_in_flight ? 0 : get_batch_limit(topic);
		partition->sent_bytes = partition->max_record_size = 0;
		partition->is_rejected = false;
		partition_record_progress(producer, partition);
	}
	else if (size > partition->capacity)
		return false;

	partition->capacity -= size;
	partition->sent_bytes += size;
	partition->max_record_size = Max(partition->max_record_size, size);
	return true;
}

static inline void
produce_record(KafkaProducer *producer, KafkaTopic *topic, int index, const Message *record, uint64 token)
{
	rd_kafka_headers_t *headers = header_pool_fill(producer->headers, record);
	unsigned int produce_count = atomic_load(&producer->traffic.produce_count);
	Partition *partition = &topic->partitions[index];
	rd_kafka_resp_err_t code;

	if (partition->in_flight == 0 || partition->produce_count != produce_count)
	{
		partition->produce_count = produce_count;
		partition->untransmitted_token = token;
	}
	code = rd_kafka_producev(producer->client->rk, RD_KAFKA_V_RKT(topic->handle), RD_KAFKA_V_PARTITION(index),
							 RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
							 RD_KAFKA_V_KEY(record->key.data, record->key.len),
							 RD_KAFKA_V_VALUE(unconstify(char *, record->value.data), record->value.len),
							 RD_KAFKA_V_TIMESTAMP(record->timestamp), RD_KAFKA_V_HEADERS(headers),
							 RD_KAFKA_V_OPAQUE((void *) (uintptr_t) token), RD_KAFKA_V_END);
	if (likely(code == RD_KAFKA_RESP_ERR_NO_ERROR))
	{
		partition->in_flight++;
		producer->in_flight++;
		flow_control_record_sent(&producer->flow, record);
		return;
	}

	if (headers)
		rd_kafka_headers_destroy(headers);
	drop_pending_record(producer, topic, record, token);
	producer_handle_rejection(producer, topic, code);
}

static void
hold_for_partition(KafkaProducer *producer, Partition *partition, QueuedMessage *held)
{
	if (!partition_is_waiting(partition))
	{
		partition_record_progress(producer, partition);
		producer->lookup_requested |= partition->leader < 0;
	}
	message_queue_push(&partition->held, held);
}

/* The topic gets its first pending record.  What earlier records have waited for does not count for it. */
static void
activate_topic(KafkaProducer *producer, KafkaTopic *topic)
{
	MemoryContext caller_context;

	topic->missing_since = topic->unusable_since = 0;
	topic->creation = CREATION_NOT_REQUESTED;
	if (topic->is_active)
		return;
	caller_context = MemoryContextSwitchTo(producer->client->context);
	producer->active_topics = lappend(producer->active_topics, topic);
	MemoryContextSwitchTo(caller_context);
	topic->is_active = true;
}

void
topic_prune_active(KafkaProducer *producer)
{
	int kept_count = 0;
	ListCell *cell;

	foreach (cell, producer->active_topics)
	{
		KafkaTopic *topic = lfirst(cell);

		topic->is_active = topic->pending > 0 || topic->state == TOPIC_FAILED;
		if (topic->is_active)
			lfirst(list_nth_cell(producer->active_topics, kept_count++)) = topic;
	}

	/* list_truncate() would leak a list that it empties. */
	if (kept_count == 0)
		list_free(producer->active_topics);
	producer->active_topics = kept_count == 0 ? NIL : list_truncate(producer->active_topics, kept_count);
}

void
topic_publish(Sink *sink, SinkTopic *sink_topic, const Message *record, uint64 token)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	KafkaTopic *topic = (KafkaTopic *) sink_topic;
	int64 size = get_record_size(record);

	if (unlikely(topic->state == TOPIC_FAILED || producer->stopped_at != 0))
	{
		producer_return_record(producer, topic, token);
		return;
	}

	/* An idle producer may not have been polled for long. */
	if (producer->pending++ == 0)
		producer->waiting_since = producer->now = client_get_time_ms();
	if (topic->pending++ == 0)
		activate_topic(producer, topic);
	producer->pending_bytes += get_key_and_value_size(record);
	producer->published_count++;
	topic->has_timestamps |= record->timestamp != 0;

	/* The number of partitions may have changed since the last look-up. */
	if (unlikely(record->partition >= topic->partition_count ||
				 (record->partition < 0 && producer->now - topic->looked_up_at > producer->max_metadata_age)))
		topic->state = TOPIC_UNKNOWN;

	if (likely(topic->state == TOPIC_READY))
	{
		int index = choose_partition(topic, record, size);
		Partition *partition = &topic->partitions[index];

		if (likely(partition->held.head == NULL && try_admit_record(producer, topic, partition, size)))
			produce_record(producer, topic, index, record, token);
		else
			hold_for_partition(producer, partition, message_queue_copy(producer->records, record, token));
	}
	else
	{
		producer->lookup_requested |= topic->unrouted.head == NULL;
		topic->unrouted_bytes += size;
		message_queue_push(&topic->unrouted, message_queue_copy(producer->records, record, token));
	}
}

void
topic_release_partition(KafkaProducer *producer, KafkaTopic *topic, int index)
{
	Partition *partition = &topic->partitions[index];

	/* A rejection empties the queue. */
	while (partition->held.head &&
		   try_admit_record(producer, topic, partition, get_record_size(&partition->held.head->message)))
	{
		QueuedMessage *held = message_queue_pop(&partition->held);

		produce_record(producer, topic, index, &held->message, held->token);
		pfree(held);
	}
}

static void
release_topic(KafkaProducer *producer, KafkaTopic *topic)
{
	for (int i = 0; i < topic->partition_count && topic->pending > 0; i++)
		topic_release_partition(producer, topic, i);
}

void
topic_release_all(KafkaProducer *producer)
{
	ListCell *cell;

	foreach (cell, producer->active_topics)
		release_topic(producer, lfirst(cell));
}

static void
add_partitions(KafkaProducer *producer, KafkaTopic *topic, int count)
{
	Partition *partitions = MemoryContextAllocZero(producer->client->context, count * sizeof(Partition));

	if (topic->partitions)
	{
		memcpy(partitions, topic->partitions, topic->partition_count * sizeof(Partition));
		pfree(topic->partitions);
	}
	for (int i = topic->partition_count; i < count; i++)
		partitions[i].leader = -1;
	topic->partitions = partitions;
	producer->partition_count += count - topic->partition_count;
	topic->partition_count = count;
	topic->sticky_partition = (int) pg_prng_uint64_range(&pg_global_prng_state, 0, count - 1);
}

static void
route_waiting_records(KafkaProducer *producer, KafkaTopic *topic)
{
	topic->unrouted_bytes = 0;
	while (topic->unrouted.head)
	{
		const Message *record = &topic->unrouted.head->message;
		int index = choose_partition(topic, record, get_record_size(record));
		SinkError failure;

		if (index < topic->partition_count)
		{
			hold_for_partition(producer, &topic->partitions[index], message_queue_pop(&topic->unrouted));
			continue;
		}
		sink_error_set(&failure, SINK_ERROR_MESSAGE,
					   "Add partitions to the topic and call outbox_retry(), or call outbox_discard().",
					   "topic \"%s\" has no partition %d", topic->name, index);
		producer_fail(producer, topic, &failure);
	}
}

void
topic_update(KafkaProducer *producer, KafkaTopic *topic, const rd_kafka_metadata_topic_t *metadata)
{
	if (metadata->partition_cnt > topic->partition_count)
		add_partitions(producer, topic, metadata->partition_cnt);

	for (int i = 0; i < metadata->partition_cnt; i++)
	{
		const rd_kafka_metadata_partition_t *partition_metadata = &metadata->partitions[i];

		if (partition_metadata->id >= 0 && partition_metadata->id < topic->partition_count &&
			topic->partitions[partition_metadata->id].leader != partition_metadata->leader)
		{
			topic->partitions[partition_metadata->id].leader = partition_metadata->leader;
			topic->partitions[partition_metadata->id].leader_at = producer->now;
		}
	}

	topic->state = TOPIC_READY;
	route_waiting_records(producer, topic);
	release_topic(producer, topic);
}

static void
free_partitions(KafkaProducer *producer, KafkaTopic *topic)
{
	producer->partition_count -= topic->partition_count;
	if (topic->partitions)
		pfree(topic->partitions);
	topic->partitions = NULL;
	topic->partition_count = 0;
}

void
topic_reset_idle_partitions(KafkaProducer *producer, KafkaTopic *topic)
{
	for (int i = 0; i < topic->partition_count; i++)
		if (partition_is_waiting(&topic->partitions[i]))
			return;
	free_partitions(producer, topic);
	topic->batch_limit = 0;
}

void
topic_reset(KafkaProducer *producer, KafkaTopic *topic)
{
	Assert(topic->pending == 0);
	free_partitions(producer, topic);
	if (topic->acked_at != 0)
		dlist_delete(&topic->acked_node);
	*topic = (KafkaTopic){.name = topic->name,
						  .owner = topic->owner,
						  .persistent_state = topic->persistent_state,
						  .handle = topic->handle,
						  .has_speculative_handle = topic->has_speculative_handle,
						  .is_active = topic->is_active};
}
