/*
 * probe.c
 *		Connects afresh and reports what would keep events from arriving.
 */
#include "postgres.h"
#include "compat.h"

#include "miscadmin.h"
#include "sink/kafka/client.h"
#include "sink/kafka/configuration.h"
#include "sink/kafka/diagnosis.h"
#include "sink/kafka/probe.h"
#include "sink/kafka/requests.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#define CONNECT_TIMEOUT_MS 3000
#define ATTEMPT_TIMEOUT_MS 250
#define REQUEST_TIMEOUT_MS 2000

/* The calls' arguments and results, in the client's context. */
typedef struct ProbeState
{
	KafkaClient *client;
	Diagnosis diagnosis;
	MemoryContextCallback cleanup;

	TopicRequest *topics; /* each one's owner is its ProbeResult on writing */
	int topic_count;
	int timeout;
	rd_kafka_resp_err_t code;
	const rd_kafka_metadata_t *metadata;
	bool *reachable; /* for each broker in the metadata */
} ProbeState;

static void
fetch_metadata(KafkaClient *client, void *arg)
{
	ProbeState *state = arg;

	state->code = requests_fetch_metadata(client->rk, state->topics, state->topic_count, state->timeout,
										  &state->metadata);
}

static void
free_metadata(void *arg)
{
	ProbeState *state = arg;

	if (state->metadata)
		rd_kafka_metadata_destroy(state->metadata);
}

/* A request for a broker's own settings goes to that broker, and even a denial shows that it is reachable. */
static void
check_brokers_reachable(rd_kafka_t *rk, ProbeState *state)
{
	rd_kafka_queue_t *responses = rd_kafka_queue_new(rk);

	for (int i = 0; i < state->metadata->broker_cnt; i++)
	{
		rd_kafka_AdminOptions_t *options =
			requests_build_options(rk, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, REQUEST_TIMEOUT_MS);
		rd_kafka_ConfigResource_t *request;
		char id[16];

		snprintf(id, sizeof(id), "%d", state->metadata->brokers[i].id);
		request = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_BROKER, id);
		rd_kafka_AdminOptions_set_opaque(options, &state->reachable[i]);
		rd_kafka_DescribeConfigs(rk, &request, 1, options, responses);
		rd_kafka_ConfigResource_destroy(request);
		rd_kafka_AdminOptions_destroy(options);
	}
	for (int i = 0; i < state->metadata->broker_cnt; i++)
	{
		rd_kafka_event_t *response = rd_kafka_queue_poll(responses, -1);

		*(bool *) rd_kafka_event_opaque(response) = !kafka_error_is_transient(rd_kafka_event_error(response));
		rd_kafka_event_destroy(response);
	}
	rd_kafka_queue_destroy(responses);
}

#if RD_KAFKA_VERSION >= 0x02030000
static void
parse_permission(ProbeState *state, const rd_kafka_TopicDescription_t *description)
{
	TopicRequest *topic =
		requests_find(state->topics, state->topic_count, rd_kafka_TopicDescription_name(description));
	size_t count = 0;
	const rd_kafka_AclOperation_t *allowed =
		rd_kafka_TopicDescription_authorized_operations(description, &count);

	if (topic == NULL || rd_kafka_TopicDescription_error(description) || allowed == NULL)
		return;
	*(ProbeResult *) topic->owner = PROBE_NO;
	for (size_t i = 0; i < count; i++)
		if (allowed[i] == RD_KAFKA_ACL_OPERATION_WRITE || allowed[i] == RD_KAFKA_ACL_OPERATION_ALL)
			*(ProbeResult *) topic->owner = PROBE_YES;
}

static void
fetch_permissions(rd_kafka_t *rk, ProbeState *state)
{
	const char **names = state->topic_count > 0 ? malloc(state->topic_count * sizeof(char *)) : NULL;
	rd_kafka_TopicCollection_t *request;
	rd_kafka_AdminOptions_t *options;
	rd_kafka_queue_t *responses;
	rd_kafka_event_t *response;
	const rd_kafka_TopicDescription_t **descriptions = NULL;
	size_t count = 0;

	if (names == NULL)
		return;
	for (int i = 0; i < state->topic_count; i++)
		names[i] = state->topics[i].name;
	request = rd_kafka_TopicCollection_of_topic_names(names, state->topic_count);
	options = requests_build_options(rk, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, REQUEST_TIMEOUT_MS);
	(void) rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
	responses = rd_kafka_queue_new(rk);

	rd_kafka_DescribeTopics(rk, request, options, responses);
	response = rd_kafka_queue_poll(responses, -1);
	if (rd_kafka_event_error(response) == RD_KAFKA_RESP_ERR_NO_ERROR)
		descriptions =
			rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(response), &count);
	for (size_t i = 0; i < count; i++)
		parse_permission(state, descriptions[i]);

	rd_kafka_event_destroy(response);
	rd_kafka_queue_destroy(responses);
	rd_kafka_AdminOptions_destroy(options);
	rd_kafka_TopicCollection_destroy(request);
	free(names);
}
#else
#define fetch_permissions(rk, state) ((void) 0)
#endif

static void
fetch_details(KafkaClient *client, void *arg)
{
	ProbeState *state = arg;
	bool any_reachable = false;

	check_brokers_reachable(client->rk, state);
	for (int i = 0; i < state->metadata->broker_cnt; i++)
		any_reachable |= state->reachable[i];
	if (!any_reachable)
		return;
	requests_describe_topics(client->rk, state->topics, state->topic_count, REQUEST_TIMEOUT_MS);
	fetch_permissions(client->rk, state);
}

static void
run_call(ProbeState *state, KafkaCallFunction function)
{
	KafkaClient *client = state->client;
	bool finished = false;

	client_start_call(client, &client->lookup, function, state);
	while (!finished)
	{
		rd_kafka_event_t *event;

		(void) WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH,
								 client->wake_pipe[0], -1, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();

		client_clear_wakeups(client);
		finished = client_reap_call(&client->lookup);
		while ((event = client_pop_event(client)) != NULL)
			if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_ERROR)
				diagnosis_record_error(&state->diagnosis, event, client_get_time_ms());
	}
}

static ProbeState *
create_state(KafkaClient *client, List *properties, List *topic_names)
{
	MemoryContext caller_context = MemoryContextSwitchTo(client->context);
	ProbeState *state = palloc0(sizeof(ProbeState));
	ListCell *cell;

	state->client = client;
	state->diagnosis = (Diagnosis){.context = client->context, .properties = properties};
	state->cleanup = (MemoryContextCallback){.func = free_metadata, .arg = state};
	MemoryContextRegisterResetCallback(client->context, &state->cleanup);

	state->topics = palloc(list_length(topic_names) * sizeof(TopicRequest));
	foreach (cell, topic_names)
		state->topics[state->topic_count++] =
			(TopicRequest){.name = pstrdup(lfirst(cell)),
						   .handle = client_open_topic(client, lfirst(cell), NULL),
						   .owner = palloc0(sizeof(ProbeResult)),
						   .describe = true};
	state->topic_count = requests_sort(state->topics, state->topic_count);
	MemoryContextSwitchTo(caller_context);
	return state;
}

/* A rejected login or handshake is not retried. */
static bool
connect_to_cluster(ProbeState *state)
{
	int64 deadline = client_get_time_ms() + CONNECT_TIMEOUT_MS;
	const rd_kafka_resp_err_t *error_code = &state->diagnosis.latest.error.code;

	do
	{
		int remaining_ms = (int) Max(deadline - client_get_time_ms(), 1);

		state->timeout = state->code == RD_KAFKA_RESP_ERR__TIMED_OUT ? remaining_ms
																	 : Min(ATTEMPT_TIMEOUT_MS, remaining_ms);
		run_call(state, fetch_metadata);
		if (state->code == RD_KAFKA_RESP_ERR_NO_ERROR)
			return true;
	} while (client_get_time_ms() < deadline && *error_code != RD_KAFKA_RESP_ERR__AUTHENTICATION &&
			 *error_code != RD_KAFKA_RESP_ERR__SSL);
	return false;
}

static ProbedBroker *
build_broker_result(const ProbeState *state, int index)
{
	const rd_kafka_metadata_broker_t *metadata = &state->metadata->brokers[index];
	const ConnectionError *cause =
		diagnosis_get_broker_error(&state->diagnosis, metadata->id, client_get_time_ms());
	ProbedBroker *broker = palloc0(sizeof(ProbedBroker));
	ConnectionError timeout_error = {.broker_id = metadata->id};

	broker->id = metadata->id;
	broker->address = psprintf("%s:%d", metadata->host, metadata->port);
	sink_error_sanitize_text(broker->address);
	if (state->reachable[index])
		return broker;

	strlcpy(timeout_error.address, broker->address, sizeof(timeout_error.address));
	kafka_error_set(&timeout_error.error, RD_KAFKA_RESP_ERR__TRANSPORT, "Connect to it timed out");
	broker->error = palloc(sizeof(SinkError));
	diagnosis_explain(&state->diagnosis, cause ? cause : &timeout_error, broker->error);
	return broker;
}

static void
add_partition_results(ProbedTopic *topic, const rd_kafka_metadata_topic_t *metadata)
{
	topic->partitions = metadata->partition_cnt;
	for (int i = 0; i < metadata->partition_cnt; i++)
	{
		const rd_kafka_metadata_partition_t *partition = &metadata->partitions[i];

		if (i == 0 || partition->replica_cnt < topic->replication_factor)
			topic->replication_factor = partition->replica_cnt;

		/* Kafka 4 asks for no more replicas than there are. */
		if (topic->error == NULL &&
			(partition->leader < 0 ||
			 partition->isr_cnt < Min(topic->min_insync_replicas, partition->replica_cnt)))
		{
			topic->error = palloc(sizeof(SinkError));
			sink_error_set(topic->error, SINK_ERROR_TOPIC, "Start the brokers that hold its replicas.",
						   "topic \"%s\": partition %d has %s", topic->name, partition->id,
						   partition->leader < 0 ? "no leader"
												 : "fewer replicas in sync than min.insync.replicas");
		}
	}
}

static ProbedTopic *
build_topic_result(const TopicRequest *request)
{
	ProbedTopic *topic = palloc0(sizeof(ProbedTopic));
	rd_kafka_resp_err_t code = request->metadata ? request->metadata->err : RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;

	topic->name = pstrdup(request->name);
	topic->writable = *(ProbeResult *) request->owner;
	topic->max_message_bytes = request->max_message_bytes;
	topic->min_insync_replicas = request->min_insync_replicas;
	topic->expires = request->expires;

	if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		topic->exists = PROBE_YES;
		add_partition_results(topic, request->metadata);
		if (topic->writable == PROBE_NO)
			code = RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
	}
	else if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		topic->writable = PROBE_NO;
	else if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		topic->exists = PROBE_NO;

	if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		topic->error = palloc(sizeof(SinkError));
		kafka_error_classify(topic->error, code, topic->name, NULL);
	}
	return topic;
}

static void
run_probe(Probe *probe, KafkaClient *client, List *properties, List *topic_names)
{
	ProbeState *state;
	ListCell *cell;

	probe->error = palloc(sizeof(SinkError));
	if (!client_connect(client, RD_KAFKA_PRODUCER, configuration_build_admin(properties, probe->error), false,
						probe->error))
		return;
	state = create_state(client, properties, topic_names);
	if (!connect_to_cluster(state))
	{
		diagnosis_explain(&state->diagnosis, &state->diagnosis.latest, probe->error);
		return;
	}
	probe->error = NULL;

	state->reachable = MemoryContextAllocZero(client->context, state->metadata->broker_cnt * sizeof(bool));
	run_call(state, fetch_details);
	for (int i = 0; i < state->metadata->broker_cnt; i++)
		probe->brokers = lappend(probe->brokers, build_broker_result(state, i));
	foreach (cell, topic_names)
		probe->topics =
			lappend(probe->topics,
					build_topic_result(requests_find(state->topics, state->topic_count, lfirst(cell))));
}

Probe *
probe_cluster(List *properties, List *topic_names)
{
	Probe *probe = palloc0(sizeof(Probe));
	KafkaClient *client = client_create();

	PG_TRY();
	{
		run_probe(probe, client, properties, topic_names);
	}
	PG_FINALLY();
	{
		client_close(client);
	}
	PG_END_TRY();
	return probe;
}

const char *
probe_get_library_version(void)
{
	return rd_kafka_version_str();
}
