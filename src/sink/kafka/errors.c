/*
 * errors.c
 *		The scope and the hint of each of librdkafka's errors.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/errors.h"

#define CODE(name) RD_KAFKA_RESP_ERR_##name

/* _INVALID_DIFFERENT_RECORD, which headers before 2.4.0 lack. */
#define INVALID_DIFFERENT_RECORD (-138)

typedef struct ErrorClass
{
	rd_kafka_resp_err_t code;
	SinkErrorScope scope;
	const char *hint;
} ErrorClass;

#define HINT_TOO_LARGE                                                                                       \
	"Raise the topic's max.message.bytes and call outbox_retry(), or call outbox_discard()."
#define HINT_INVALID "A compacted topic needs a key, and a broker may check more. See the broker's log."
#define HINT_MISSING "Create the topic, or set create_topics with outbox_alter()."
#define HINT_CREATE_TOPICS "Correct create_topics with outbox_alter(), or create the topic yourself."
#define HINT_FENCED "Another server is publishing this outbox. On a clone, set outbox.publish to off."

/* A code that is not listed has scope CONNECTION, so that an unknown error never makes a dead letter. */
static const ErrorClass classes[] = {
	{CODE(MSG_SIZE_TOO_LARGE), SINK_ERROR_MESSAGE, HINT_TOO_LARGE},
	{CODE(RECORD_LIST_TOO_LARGE), SINK_ERROR_MESSAGE,
	 "Raise the topic's segment.bytes and call outbox_retry(), or call outbox_discard()."},
	{CODE(INVALID_RECORD), SINK_ERROR_MESSAGE, HINT_INVALID},
	{CODE(INVALID_MSG), SINK_ERROR_MESSAGE, HINT_INVALID},
	{CODE(INVALID_TIMESTAMP), SINK_ERROR_MESSAGE,
	 "Check the clocks, and the topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms."},

	{CODE(UNKNOWN_TOPIC_OR_PART), SINK_ERROR_TOPIC, HINT_MISSING},
	{CODE(_UNKNOWN_TOPIC), SINK_ERROR_TOPIC, HINT_MISSING},
	{CODE(_UNKNOWN_PARTITION), SINK_ERROR_TOPIC, HINT_MISSING},
	{CODE(TOPIC_AUTHORIZATION_FAILED), SINK_ERROR_TOPIC,
	 "Give the cluster's user an ACL that allows Write on the topic, and Create if it is to be created."},
	{CODE(TOPIC_EXCEPTION), SINK_ERROR_TOPIC,
	 "Kafka takes \".\" and \"_\" in topic names for the same. Call outbox_skip(), then outbox_retry() with "
	 "new_topic."},
	{CODE(POLICY_VIOLATION), SINK_ERROR_TOPIC,
	 "Ask the cluster's operator which policy applies to the topic."},
	{CODE(INVALID_PARTITIONS), SINK_ERROR_TOPIC, HINT_CREATE_TOPICS},
	{CODE(INVALID_REPLICATION_FACTOR), SINK_ERROR_TOPIC, HINT_CREATE_TOPICS},
	{CODE(INVALID_CONFIG), SINK_ERROR_TOPIC, HINT_CREATE_TOPICS},

	{CODE(_FENCED), SINK_ERROR_FENCED, HINT_FENCED},
	{CODE(PRODUCER_FENCED), SINK_ERROR_FENCED, HINT_FENCED},
	{CODE(INVALID_PRODUCER_EPOCH), SINK_ERROR_FENCED, HINT_FENCED},

	{CODE(CLUSTER_AUTHORIZATION_FAILED), SINK_ERROR_CONNECTION,
	 "Give the cluster's user an ACL that allows Write on its topics; before Kafka 2.8, also IdempotentWrite on "
	 "the cluster."},
	{CODE(TRANSACTIONAL_ID_AUTHORIZATION_FAILED), SINK_ERROR_CONNECTION,
	 "Give the cluster's user an ACL that allows Write on this TransactionalId."},
	{CODE(INVALID_TRANSACTION_TIMEOUT), SINK_ERROR_CONNECTION,
	 "Set transaction.timeout.ms to no more than the broker's transaction.max.timeout.ms."},
	{CODE(UNSUPPORTED_COMPRESSION_TYPE), SINK_ERROR_CONNECTION,
	 "Choose another compression.type with outbox_connect()."},
	{CODE(_UNSUPPORTED_FEATURE), SINK_ERROR_CONNECTION,
	 "The broker must support idempotent producers, and transactions for exactly_once."},
};

static const ErrorClass default_class = {
	CODE(UNKNOWN), SINK_ERROR_CONNECTION,
	"Delivery is tried again by itself. If this lasts, see the broker's log."};

void
kafka_error_set(KafkaError *error, rd_kafka_resp_err_t code, const char *text)
{
	error->code = code;
	strlcpy(error->text, text && text[0] ? text : rd_kafka_err2str(code), sizeof(error->text));
}

bool
kafka_error_is_side_effect(rd_kafka_resp_err_t code)
{
	return code == CODE(_PURGE_QUEUE) || code == CODE(_PURGE_INFLIGHT) || code == CODE(_DESTROY) ||
		   code == CODE(_FATAL) || code == CODE(_STATE) || (int) code == INVALID_DIFFERENT_RECORD;
}

bool
kafka_error_is_transient(rd_kafka_resp_err_t code)
{
	switch (code)
	{
		case CODE(_UNSUPPORTED_FEATURE):
		case CODE(_INVALID_ARG):
			return false;
		case CODE(REQUEST_TIMED_OUT):
		case CODE(LEADER_NOT_AVAILABLE):
		case CODE(NOT_LEADER_FOR_PARTITION):
		case CODE(NOT_CONTROLLER):
		case CODE(OFFSET_NOT_AVAILABLE):
		case CODE(KAFKA_STORAGE_ERROR):
		case CODE(THROTTLING_QUOTA_EXCEEDED):
			return true;
		default:
			return code < CODE(_END);
	}
}

void
kafka_error_classify(SinkError *failure, rd_kafka_resp_err_t code, const char *topic, const char *text)
{
	const ErrorClass *class = &default_class;

	for (size_t i = 0; i < lengthof(classes); i++)
		if (classes[i].code == code)
			class = &classes[i];
	if (text == NULL)
		text = rd_kafka_err2str(code);

	if (topic)
		sink_error_set(failure, class->scope, class->hint, "topic \"%s\": %s", topic, text);
	else
		sink_error_set(failure, class->scope == SINK_ERROR_FENCED ? class->scope : SINK_ERROR_CONNECTION,
					   class->hint, "%s", text);
}
