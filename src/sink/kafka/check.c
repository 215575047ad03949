/*
 * check.c
 *		The rows of outbox_check() on a Kafka cluster and its topics.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/topic.h"
#include "sink/kafka/check.h"
#include "sink/kafka/probe.h"
#include "sink/kafka/protocol.h"

#define CURSOR_ITEM "cursor topic"
#define CURSOR_ACL_HINT                                                                                               \
	"Give the cluster's user ACLs that allow Create, Read and Write on topics with the prefix \"" CURSOR_TOPIC_PREFIX \
	"\", and Write on transactional ids with the same.  Or set \"delivery\" to at_least_once."

/* The outbox that rows are reported for. */
typedef struct OutboxCheck
{
	const SinkCheck *check;
	int index; /* in check->requirements */
	const SinkRequirements *requirements;
} OutboxCheck;

#define REPORT_ROW(outbox, ...) (outbox)->check->report((outbox)->index, __VA_ARGS__)

static void
report_error(const OutboxCheck *outbox, const char *item, const SinkError *error)
{
	REPORT_ROW(outbox, item, false, error->hint, "%s", error->message);
}

static void
check_replication(const OutboxCheck *outbox, const ProbedTopic *topic, int broker_count)
{
	char *item = psprintf("replication of %s", topic->name);
	int replication_factor = topic->replication_factor;
	int min_insync_replicas = topic->min_insync_replicas;
	char *detail = min_insync_replicas > 0 ? psprintf("replication factor %d, min.insync.replicas %d",
													  replication_factor, min_insync_replicas)
										   : psprintf("replication factor %d", replication_factor);

	/* A cluster of one broker is for development, and allows no higher replication factor. */
	if (replication_factor == 1)
		REPORT_ROW(
			outbox, item, broker_count == 1,
			"Delivered events are lost with their broker.  In production, use a replication factor of 3.",
			"%s", detail);
	else if (min_insync_replicas == 1)
		REPORT_ROW(outbox, item, false,
				   "Kafka may acknowledge an event that only one broker has.  Set min.insync.replicas to 2.",
				   "%s", detail);
	else
		REPORT_ROW(outbox, item, true,
				   min_insync_replicas >= replication_factor
					   ? "The topic is held whenever one of its brokers is down."
					   : NULL,
				   "%s", detail);
}

static void
check_size_limit(const OutboxCheck *outbox, const ProbedTopic *topic)
{
	bool fits = topic->max_message_bytes >= outbox->requirements->max_event_size;

	if (topic->max_message_bytes > 0)
		REPORT_ROW(
			outbox, psprintf("size limit of %s", topic->name), fits,
			fits ? NULL
				 : "An event between the two can become a dead letter.  Raise the topic's limit, or lower "
				   "\"max_event_size\" with outbox_alter().",
			"max.message.bytes is %d, and max_event_size is " INT64_FORMAT, topic->max_message_bytes,
			outbox->requirements->max_event_size);
}

static void
check_topic(const OutboxCheck *outbox, const ProbedTopic *topic, int broker_count)
{
	char *item = psprintf("topic %s", topic->name);

	if (topic->exists == PROBE_NO && outbox->requirements->creates_topics)
		REPORT_ROW(outbox, item, true, NULL, "does not exist, and is created for its next event");
	else if (topic->error)
		report_error(outbox, item, topic->error);
	else
		REPORT_ROW(outbox, item, true, NULL, "exists with %d partition%s%s", topic->partitions,
				   topic->partitions == 1 ? "" : "s",
				   topic->writable == PROBE_YES ? ", and is writable" : "");

	if (topic->exists != PROBE_YES)
		return;
	check_size_limit(outbox, topic);
	check_replication(outbox, topic, broker_count);
}

static void
check_cursor_topic(const OutboxCheck *outbox, const ProbedTopic *topic, int broker_count)
{
	if (topic->writable == PROBE_NO)
		REPORT_ROW(outbox, CURSOR_ITEM, false, CURSOR_ACL_HINT, "the cluster's user may not use \"%s\"",
				   topic->name);
	else if (topic->exists == PROBE_NO && outbox->requirements->has_cursor)
		REPORT_ROW(
			outbox, CURSOR_ITEM, false,
			"If this is the wrong cluster, correct it with outbox_connect().  Otherwise call outbox_resume() "
			"to go on from the journal, which may repeat the last events.",
			"\"%s\" held the cursor of exactly-once delivery, but is gone", topic->name);
	else if (topic->exists == PROBE_NO)
		REPORT_ROW(
			outbox, CURSOR_ITEM, true,
			"If the cluster's user may not create topics, create it with cleanup.policy=compact and " CppAsString2(
				SINK_CURSOR_PARTITIONS) " partitions.",
			"\"%s\" does not exist yet; the relay creates it", topic->name);
	else if (topic->error)
		report_error(outbox, CURSOR_ITEM, topic->error);
	else if (topic->partitions < SINK_CURSOR_PARTITIONS)
		REPORT_ROW(outbox, CURSOR_ITEM, false, "Give it " CppAsString2(SINK_CURSOR_PARTITIONS) " partitions.",
				   "\"%s\" has too few partitions", topic->name);
	else if (topic->expires)
		REPORT_ROW(outbox, CURSOR_ITEM, false, "Set its cleanup.policy to compact.",
				   "\"%s\" deletes old records, and so would lose the cursor", topic->name);
	else
		REPORT_ROW(outbox, CURSOR_ITEM, true, NULL, "\"%s\" exists", topic->name);

	if (topic->exists == PROBE_YES)
		check_replication(outbox, topic, broker_count);
}

/* The outbox's topics start at first_index in probe->topics, and its cursor topic follows them. */
static void
report_probe(const OutboxCheck *outbox, const Probe *probe, int first_index)
{
	int broker_count = list_length(probe->brokers);
	int topic_count = list_length(outbox->requirements->topics);
	ListCell *cell;

	if (probe->error)
	{
		report_error(outbox, outbox->check->connection_item, probe->error);
		return;
	}
	REPORT_ROW(outbox, outbox->check->connection_item, true, NULL,
			   "connected with librdkafka %s, security.protocol %s", probe_get_library_version(),
			   protocol_get_effective(outbox->check->properties));
	foreach (cell, probe->brokers)
	{
		const ProbedBroker *broker = lfirst(cell);
		char *item = psprintf("broker %d", broker->id);

		if (broker->error)
			report_error(outbox, item, broker->error);
		else
			REPORT_ROW(outbox, item, true, NULL, "answers at %s", broker->address);
	}
	for (int i = 0; i < topic_count; i++)
		check_topic(outbox, list_nth(probe->topics, first_index + i), broker_count);
	if (outbox->requirements->cursor_topic)
		check_cursor_topic(outbox, list_nth(probe->topics, first_index + topic_count), broker_count);
}

void
kafka_check_cluster(const SinkCheck *check)
{
	List *topic_names = NIL;
	List *first_indexes = NIL;
	const Probe *probe;
	ListCell *cell;

	foreach (cell, check->requirements)
	{
		const SinkRequirements *requirements = lfirst(cell);

		first_indexes = lappend_int(first_indexes, list_length(topic_names));
		topic_names = list_concat(topic_names, requirements->topics);
		if (requirements->cursor_topic)
			topic_names = lappend(topic_names, requirements->cursor_topic);
	}

	probe = probe_cluster(check->properties, topic_names);
	for (int i = 0; i < list_length(check->requirements); i++)
		report_probe(&(OutboxCheck){check, i, list_nth(check->requirements, i)}, probe,
					 list_nth_int(first_indexes, i));
}
