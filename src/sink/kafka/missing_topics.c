/*
 * missing_topics.c
 *		Decides how long records wait for a topic that does not exist.
 *
 * They occupy the caller's window, and keep a transaction from committing.  So they wait only as long as a
 * broker usually takes to create a topic, and not at all if they are many.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/producer_internal.h"

#define CREATION_TIMEOUT_MS 400

void
missing_topics_record(KafkaProducer *producer, KafkaTopic *topic)
{
	if (topic->missing_since != 0)
		return;
	topic->missing_since = producer->now;
	producer->next_check = 0;
}

void
missing_topics_explain(const KafkaProducer *producer, const KafkaTopic *topic, TopicCreation creation,
					   SinkError *failure)
{
	if (creation == CREATION_CONFIRMED || producer->config.create_topics)
		sink_error_set(failure, SINK_ERROR_TOPIC,
					   "Its events are sent as soon as the topic has been created.",
					   "topic \"%s\": it does not exist yet, and is being created", topic->name);
	else
		kafka_error_classify(failure, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, topic->name,
							 creation == CREATION_REQUESTED
								 ? "it does not exist, or the broker is still creating it"
								 : "it does not exist");
}

/* The cursor topic was there when the sink started, and its failure stops all topics; see lookup.c. */
static bool
is_waiting_for_creation(const KafkaProducer *producer, const KafkaTopic *topic)
{
	return topic->missing_since != 0 && topic->pending > 0 && topic->state != TOPIC_FAILED &&
		   !transaction_owns_topic(producer, topic);
}

/* Returns PG_INT64_MAX if no record waits for a missing topic. */
static int64
get_deadline(const KafkaProducer *producer)
{
	int64 deadline = PG_INT64_MAX;
	int topic_count = 0;
	int64 record_count = 0;
	int64 bytes = 0;
	ListCell *cell;

	foreach (cell, producer->active_topics)
	{
		const KafkaTopic *topic = lfirst(cell);

		if (!is_waiting_for_creation(producer, topic))
			continue;
		deadline = Min(deadline, topic->missing_since + CREATION_TIMEOUT_MS);
		topic_count++;
		record_count += topic->pending;
		bytes += topic->unrouted_bytes;
	}
	if (topic_count > KAFKA_FEW_TOPICS || record_count > SINK_MIN_LIMITS.max_messages / 2 ||
		bytes > SINK_MIN_LIMITS.max_bytes / 2)
		return producer->now;
	return deadline;
}

void
missing_topics_check(KafkaProducer *producer)
{
	int64 deadline = get_deadline(producer);
	ListCell *cell;

	if (deadline > producer->now)
	{
		producer->next_check = Min(producer->next_check, deadline);
		return;
	}

	/* All at once: the caller drains the sink now, and the others would then begin to wait again. */
	foreach (cell, producer->active_topics)
	{
		KafkaTopic *topic = lfirst(cell);
		SinkError failure;

		if (!is_waiting_for_creation(producer, topic))
			continue;
		missing_topics_explain(producer, topic, topic->creation, &failure);
		producer_fail(producer, topic, &failure);
	}
}
