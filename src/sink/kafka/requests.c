/*
 * requests.c
 *		Metadata and administrative requests, for many topics at a time.
 */
#include "postgres.h"
#include "compat.h"

#include "lib/qunique.h"
#include "nodes/parsenodes.h"
#include "sink/kafka/requests.h"

/* Topics in one administrative request.  A controller refuses to create over 10,000 partitions at once. */
#define MAX_TOPICS_PER_REQUEST 100

static int
compare_names(const void *a, const void *b)
{
	return strcmp(((const TopicRequest *) a)->name, ((const TopicRequest *) b)->name);
}

int
requests_sort(TopicRequest *topics, int count)
{
	qsort(topics, count, sizeof(TopicRequest), compare_names);
	return (int) qunique(topics, count, sizeof(TopicRequest), compare_names);
}

TopicRequest *
requests_find(TopicRequest *topics, int count, const char *name)
{
	TopicRequest key = {.name = name};

	return name ? bsearch(&key, topics, count, sizeof(TopicRequest), compare_names) : NULL;
}

rd_kafka_resp_err_t
requests_fetch_metadata(rd_kafka_t *rk, TopicRequest *topics, int count, int timeout_ms,
						const rd_kafka_metadata_t **metadata)
{
	/* librdkafka asks about one topic, or about all that have a handle. */
	rd_kafka_resp_err_t code =
		rd_kafka_metadata(rk, 0, count == 1 ? topics->handle : NULL, metadata, timeout_ms);

	for (int i = 0; code == RD_KAFKA_RESP_ERR_NO_ERROR && i < (*metadata)->topic_cnt; i++)
	{
		TopicRequest *topic = requests_find(topics, count, (*metadata)->topics[i].topic);

		if (topic)
			topic->metadata = &(*metadata)->topics[i];
	}
	return code;
}

rd_kafka_AdminOptions_t *
requests_build_options(rd_kafka_t *rk, rd_kafka_admin_op_t operation, int timeout_ms)
{
	rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(rk, operation);

	(void) rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, NULL, 0);
	return options;
}

static rd_kafka_NewTopic_t *
build_new_topic(TopicRequest *topic, const SinkTopicSpec *spec)
{
	char error_text[SINK_ERROR_TEXT_SIZE];
	rd_kafka_NewTopic_t *new_topic =
		rd_kafka_NewTopic_new(topic->name, spec ? spec->partitions : 1, spec ? spec->replication_factor : 1,
							  error_text, sizeof(error_text));
	ListCell *cell;

	if (new_topic == NULL)
	{
		kafka_error_set(&topic->creation, RD_KAFKA_RESP_ERR_INVALID_CONFIG, error_text);
		return NULL;
	}
	foreach (cell, spec ? spec->config : NIL)
	{
		DefElem *setting = lfirst(cell);

		(void) rd_kafka_NewTopic_set_config(new_topic, setting->defname, ((String *) setting->arg)->sval);
	}
	kafka_error_set(&topic->creation, RD_KAFKA_RESP_ERR__TIMED_OUT, NULL);
	return new_topic;
}

static void
parse_create_response(rd_kafka_event_t *response, TopicRequest *topics, int count)
{
	size_t result_count = 0;
	const rd_kafka_topic_result_t **results = NULL;

	if (rd_kafka_event_error(response) == RD_KAFKA_RESP_ERR_NO_ERROR)
		results =
			rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(response), &result_count);
	else
		for (int i = 0; i < count; i++)
			kafka_error_set(&topics[i].creation, rd_kafka_event_error(response),
							rd_kafka_event_error_string(response));

	for (size_t i = 0; i < result_count; i++)
	{
		TopicRequest *topic = requests_find(topics, count, rd_kafka_topic_result_name(results[i]));

		if (topic)
			kafka_error_set(&topic->creation, rd_kafka_topic_result_error(results[i]),
							rd_kafka_topic_result_error_string(results[i]));
	}
}

void
requests_create_topics(rd_kafka_t *rk, TopicRequest *topics, int count, const SinkTopicSpec *spec,
					   int timeout_ms)
{
	rd_kafka_queue_t *responses = rd_kafka_queue_new(rk);
	rd_kafka_AdminOptions_t *options = requests_build_options(rk, RD_KAFKA_ADMIN_OP_CREATETOPICS, timeout_ms);
	bool is_responding = true;

	(void) rd_kafka_AdminOptions_set_operation_timeout(options, timeout_ms, NULL, 0);
	(void) rd_kafka_AdminOptions_set_validate_only(options, spec == NULL, NULL, 0);

	for (int first = 0, end = 0; first < count; first = end)
	{
		rd_kafka_NewTopic_t *new_topics[MAX_TOPICS_PER_REQUEST];
		size_t new_topic_count = 0;

		for (; end < count && new_topic_count < MAX_TOPICS_PER_REQUEST; end++)
			if (topics[end].create &&
				(new_topics[new_topic_count] = build_new_topic(&topics[end], spec)) != NULL)
				new_topic_count++;
		if (new_topic_count > 0 && is_responding)
		{
			rd_kafka_event_t *response;

			rd_kafka_CreateTopics(rk, new_topics, new_topic_count, options, responses);
			response = rd_kafka_queue_poll(responses, -1);
			is_responding = rd_kafka_event_error(response) != RD_KAFKA_RESP_ERR__TIMED_OUT;
			parse_create_response(response, topics + first, end - first);
			rd_kafka_event_destroy(response);
		}
		rd_kafka_NewTopic_destroy_array(new_topics, new_topic_count);
	}
	rd_kafka_AdminOptions_destroy(options);
	rd_kafka_queue_destroy(responses);
}

static void
parse_topic_settings(const rd_kafka_ConfigResource_t *resource, TopicRequest *topic)
{
	size_t entry_count;
	const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &entry_count);

	for (size_t i = 0; i < entry_count; i++)
	{
		const char *name = rd_kafka_ConfigEntry_name(entries[i]);
		const char *value = rd_kafka_ConfigEntry_value(entries[i]);

		if (value == NULL)
			continue;
		if (strcmp(name, "max.message.bytes") == 0)
			topic->max_message_bytes = (int) strtol(value, NULL, 10);
		else if (strcmp(name, "min.insync.replicas") == 0)
			topic->min_insync_replicas = (int) strtol(value, NULL, 10);
		else if (strcmp(name, "cleanup.policy") == 0)
			topic->expires = strstr(value, "delete") != NULL;
	}
}

static void
parse_describe_response(rd_kafka_event_t *response, TopicRequest *topics, int count)
{
	size_t result_count;
	const rd_kafka_ConfigResource_t **results = rd_kafka_DescribeConfigs_result_resources(
		rd_kafka_event_DescribeConfigs_result(response), &result_count);

	for (size_t i = 0; i < result_count; i++)
	{
		TopicRequest *topic = requests_find(topics, count, rd_kafka_ConfigResource_name(results[i]));

		if (topic)
			parse_topic_settings(results[i], topic);
	}
}

void
requests_describe_topics(rd_kafka_t *rk, TopicRequest *topics, int count, int timeout_ms)
{
	rd_kafka_queue_t *responses = rd_kafka_queue_new(rk);
	rd_kafka_AdminOptions_t *options =
		requests_build_options(rk, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, timeout_ms);
	int request_count = 0;

	for (int next = 0; next < count;)
	{
		rd_kafka_ConfigResource_t *resources[MAX_TOPICS_PER_REQUEST];
		size_t resource_count = 0;

		for (; next < count && resource_count < MAX_TOPICS_PER_REQUEST; next++)
			if (topics[next].describe)
				resources[resource_count++] =
					rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topics[next].name);
		if (resource_count == 0)
			break;
		rd_kafka_DescribeConfigs(rk, resources, resource_count, options, responses);
		rd_kafka_ConfigResource_destroy_array(resources, resource_count);
		request_count++;
	}

	while (request_count-- > 0)
	{
		rd_kafka_event_t *response = rd_kafka_queue_poll(responses, -1);

		if (rd_kafka_event_error(response) == RD_KAFKA_RESP_ERR_NO_ERROR)
			parse_describe_response(response, topics, count);
		rd_kafka_event_destroy(response);
	}
	rd_kafka_AdminOptions_destroy(options);
	rd_kafka_queue_destroy(responses);
}
