/*
 * discovery.c
 *		Finds out whether topics exist, and creates them, apart from the producer.
 *
 * librdkafka keeps a topic's handle until the client is destroyed, requests its metadata every second while
 * the topic is missing, and takes time quadratic in the number of handles.  If auto-creation is allowed,
 * those requests also re-create any topic that was deleted.  So the producer never allows it, and gets only
 * a few handles for topics that may not exist (lookup.c).  A temporary client does the rest, one call at a
 * time:
 *
 * 1. It looks up the topics whose records wait without a handle.
 * 2. It creates the missing topics that records wait for.
 * 3. It does both for probes.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/producer_internal.h"
#include "sink/kafka/temporary_client.h"
#include "util/options.h"
#include "utils/memutils.h"

/* Topics that one call requests by name.  A controller refuses to create over 10,000 partitions at once. */
#define MAX_NAMED_TOPICS 250

/* Each call logs in anew.  These limit their rate, except for a full call of probes. */
#define RECORD_CALL_INTERVAL_MS 100
#define PROBE_CALL_INTERVAL_MS 500
#define PROBE_CALL_BURST 4

/* How long a call waits for the caller to stop publishing to further unknown topics. */
#define MAX_DEFERRAL_MS 200

#define CREATE_TIMEOUT_MS 5000
#define VALIDATE_TIMEOUT_MS 1000

struct DiscoveryCall
{
	MemoryContext context;
	TemporaryClient temporary;
	const SinkTopicSpec *spec;
	bool is_for_probes;
	bool may_auto_create;
	int64 started_at;

	bool has_response;
	int topic_count;
	TopicRequest topics[FLEXIBLE_ARRAY_MEMBER];
};

typedef struct TopicProbeResult
{
	bool available;
	SinkError error;
} TopicProbeResult;

/* A list of all topics is one cheap request, where their names would take many calls. */
static bool
lists_all_topics(const DiscoveryCall *call)
{
	return call->topic_count > MAX_NAMED_TOPICS;
}

static void
run_discovery(KafkaClient *client, void *arg)
{
	DiscoveryCall *call = arg;

	call->has_response = temporary_client_open(&call->temporary, client, call->topics, call->topic_count,
											   lists_all_topics(call));
	if (call->has_response)
	{
		for (int i = 0; i < call->topic_count; i++)
			call->topics[i].create &= requests_is_topic_missing(&call->topics[i]);
		requests_create_topics(call->temporary.rk, call->topics, call->topic_count, call->spec,
							   call->spec ? CREATE_TIMEOUT_MS : VALIDATE_TIMEOUT_MS);
	}
	temporary_client_close(&call->temporary);
}

static bool
allows_auto_creation(const KafkaProducer *producer)
{
	const char *value = options_get_value(producer->config.properties, "allow.auto.create.topics");

	/* With create_topics the broker would be quicker, and create the topic with its own settings. */
	return producer->config.create_topics == NULL && (value == NULL || strcmp(value, "true") == 0);
}

/* Starts a call for the first topic_count of the topics. */
static void
start_call(KafkaProducer *producer, List *topics, int topic_count, bool is_for_probes)
{
	KafkaClient *client = producer->client;
	const SinkTopicSpec *spec = producer->config.create_topics;
	MemoryContext context =
		AllocSetContextCreate(client->context, "outbox Kafka discovery", ALLOCSET_SMALL_SIZES);
	DiscoveryCall *call =
		MemoryContextAllocZero(context, offsetof(DiscoveryCall, topics) + topic_count * sizeof(TopicRequest));
	SinkError failure;

	/* Records do not wait for many topics to be created, and a validation only improves a message. */
	bool sends_creation = topic_count <= KAFKA_FEW_TOPICS || (is_for_probes && spec);

	call->context = context;
	call->spec = spec;
	call->is_for_probes = is_for_probes;
	call->started_at = producer->now;
	for (int i = 0; i < topic_count; i++)
	{
		KafkaTopic *topic = list_nth(topics, i);

		call->topics[i] = (TopicRequest){.name = topic->name, .owner = topic, .create = sends_creation};
	}
	call->topic_count = requests_sort(call->topics, topic_count);
	call->may_auto_create = allows_auto_creation(producer) && !lists_all_topics(call);

	if (!temporary_client_init(&call->temporary, context, producer->config.properties, call->may_auto_create,
							   &failure))
	{
		MemoryContextDelete(context);
		producer_fail(producer, NULL, &failure);
		return;
	}
	client_start_call(client, &client->discovery, run_discovery, call);
	producer->discovery.call = call;
}

static bool
needs_discovery(const KafkaProducer *producer, const KafkaTopic *topic)
{
	if (topic->unrouted.head == NULL || transaction_owns_topic(producer, topic))
		return false;
	if (topic->handle == NULL)
		return !topic->exists;
	return topic->missing_since != 0 && topic->creation == CREATION_NOT_REQUESTED;
}

static void
start_call_for_records(KafkaProducer *producer)
{
	List *topics = NIL;
	ListCell *cell;

	producer->discovery.requested_at = 0;
	foreach (cell, producer->active_topics)
		if (needs_discovery(producer, lfirst(cell)))
			topics = lappend(topics, lfirst(cell));
	if (topics == NIL)
	{
		producer->discovery.has_failed &= producer->discovery.probes != NIL;
		return;
	}
	start_call(producer, topics, list_length(topics), false);
	producer->discovery.next_record_call_at = producer->now + RECORD_CALL_INTERVAL_MS;
	list_free(topics);
}

static void
start_call_for_probes(KafkaProducer *producer)
{
	Discovery *discovery = &producer->discovery;
	int64 earliest = producer->now - PROBE_CALL_BURST * PROBE_CALL_INTERVAL_MS;

	start_call(producer, discovery->probes, Min(list_length(discovery->probes), MAX_NAMED_TOPICS), true);
	discovery->next_probe_call_at =
		Min(Max(discovery->next_probe_call_at, earliest), producer->now) + PROBE_CALL_INTERVAL_MS;
}

static bool
has_leader(const rd_kafka_metadata_topic_t *metadata)
{
	for (int i = 0; i < metadata->partition_cnt; i++)
		if (metadata->partitions[i].leader >= 0)
			return true;
	return false;
}

/*
 * Metadata says the same of a topic that the broker is about to create and of one that it never will.  A
 * validate-only creation may distinguish them, and detects a collision with another name.
 */
static TopicCreation
get_creation_state(const DiscoveryCall *call, const TopicRequest *request)
{
	rd_kafka_resp_err_t code = request->creation.code;

	if (request->create && (code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
							(call->spec && code == RD_KAFKA_RESP_ERR_NO_ERROR)))
		return CREATION_CONFIRMED;
	return request->create || call->may_auto_create ? CREATION_REQUESTED : CREATION_NOT_REQUESTED;
}

/* True, with *failure filled, if waiting for the topic is of no use. */
static bool
get_permanent_error(const DiscoveryCall *call, const TopicRequest *request, SinkError *failure)
{
	rd_kafka_resp_err_t code = request->metadata ? request->metadata->err : RD_KAFKA_RESP_ERR_NO_ERROR;
	const char *text = NULL;

	if (!call->has_response)
	{
		sink_error_set(failure, SINK_ERROR_TOPIC,
					   "Check that the brokers given to outbox_connect() accept new connections and logins.",
					   "topic \"%s\": could not open a connection to look it up: %s", request->name,
					   call->temporary.error.text);
		return true;
	}
	if (request->create && get_creation_state(call, request) != CREATION_CONFIRMED &&
		(call->spec || request->creation.code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION))
	{
		code = request->creation.code;
		text = request->creation.text;
	}
	if (code == RD_KAFKA_RESP_ERR_NO_ERROR || code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
		kafka_error_is_transient(code))
		return false;
	kafka_error_classify(failure, code, request->name, text);
	failure->scope = SINK_ERROR_TOPIC;
	return true;
}

static void
finish_probe(KafkaProducer *producer, const DiscoveryCall *call, const TopicRequest *request)
{
	KafkaTopic *topic = request->owner;
	MemoryContext caller_context = MemoryContextSwitchTo(producer->client->context);
	TopicProbeResult *result = palloc0(sizeof(TopicProbeResult));

	producer->discovery.probe_results = lappend(producer->discovery.probe_results, result);
	MemoryContextSwitchTo(caller_context);

	topic->exists = requests_is_topic_present(request);
	if (topic->exists && has_leader(request->metadata))
		result->available = true;
	else if (topic->exists)
		stall_explain_no_leader(topic, 0, &result->error);
	else if (!get_permanent_error(call, request, &result->error))
		missing_topics_explain(producer, topic, get_creation_state(call, request), &result->error);
	result->error.topic = topic->owner;
}

static void
update_waiting_topic(KafkaProducer *producer, const DiscoveryCall *call, const TopicRequest *request)
{
	KafkaTopic *topic = request->owner;
	SinkError failure;

	if (requests_is_topic_present(request))
	{
		topic->exists = true;
		topic->missing_since = 0;
	}
	else if (topic->unrouted.head == NULL)
		return;
	else if (get_permanent_error(call, request, &failure))
		producer_fail(producer, topic, &failure);
	else
	{
		topic->creation = Max(topic->creation, get_creation_state(call, request));

		/* For a topic with a handle, the producer's look-ups are more recent. */
		if (topic->handle == NULL)
			missing_topics_record(producer, topic);
	}
}

static void
finish_call(KafkaProducer *producer)
{
	Discovery *discovery = &producer->discovery;
	DiscoveryCall *call = discovery->call;

	/* In an outage the call is repeated.  Otherwise its topics must not wait without an error. */
	bool is_final =
		call->has_response || (discovery->has_failed && producer->responded_at > call->started_at &&
							   producer->responsive_since <= call->started_at);

	discovery->call = NULL;
	discovery->has_failed = !is_final;
	producer->lookup_requested = true;
	producer->next_check = 0;
	if (!is_final)
	{
		discovery->requested_at = producer->now;
		discovery->next_probe_call_at = producer->now + PROBE_CALL_INTERVAL_MS;
	}
	for (int i = 0; i < call->topic_count && is_final; i++)
	{
		if (call->is_for_probes)
			finish_probe(producer, call, &call->topics[i]);
		else
			update_waiting_topic(producer, call, &call->topics[i]);
	}
	if (call->is_for_probes && is_final)
		discovery->probes = list_delete_first_n(discovery->probes, call->topic_count);
	MemoryContextDelete(call->context);
}

void
discovery_request_if_needed(KafkaProducer *producer, const KafkaTopic *topic)
{
	if (producer->discovery.requested_at == 0 && needs_discovery(producer, topic))
		producer->discovery.requested_at = producer->now;
}

/* Each failure costs the caller a drain, so one call should cover all of a burst of unknown topics. */
static int64
get_record_call_time(const KafkaProducer *producer)
{
	const Discovery *discovery = &producer->discovery;
	int topic_count = list_length(producer->active_topics);
	bool is_in_burst = topic_count > discovery->last_active_topic_count + KAFKA_FEW_TOPICS &&
					   producer->now - discovery->requested_at < MAX_DEFERRAL_MS;

	return Max(discovery->next_record_call_at, producer->now + (is_in_burst ? 1 : 0));
}

static int64
get_probe_call_time(const KafkaProducer *producer)
{
	const Discovery *discovery = &producer->discovery;

	return list_length(discovery->probes) >= MAX_NAMED_TOPICS && !discovery->has_failed
			   ? producer->now
			   : discovery->next_probe_call_at;
}

void
discovery_reap_call(KafkaProducer *producer)
{
	if (client_reap_call(&producer->client->discovery))
		finish_call(producer);
}

int64
discovery_start_call_if_due(KafkaProducer *producer)
{
	Discovery *discovery = &producer->discovery;
	int64 record_call_at = discovery->requested_at != 0 ? get_record_call_time(producer) : PG_INT64_MAX;
	int64 probe_call_at = discovery->probes != NIL ? get_probe_call_time(producer) : PG_INT64_MAX;

	discovery->last_active_topic_count = list_length(producer->active_topics);
	if (discovery->call || producer->stopped_at != 0)
		return PG_INT64_MAX;
	if (record_call_at <= producer->now)
		start_call_for_records(producer);
	else if (probe_call_at <= producer->now)
		start_call_for_probes(producer);
	return discovery->call ? PG_INT64_MAX : Min(record_call_at, probe_call_at);
}

void
discovery_start_probe(Sink *sink, SinkTopic *topic)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	MemoryContext caller_context = MemoryContextSwitchTo(producer->client->context);

	producer->discovery.probes = lappend(producer->discovery.probes, topic);
	MemoryContextSwitchTo(caller_context);

	/* The caller need not poll after this, as it must after publishing. */
	if (list_length(producer->discovery.probes) == 1)
		client_wake(producer->client);
}

bool
discovery_pop_probe_result(Sink *sink, bool *available, SinkError *error)
{
	Discovery *discovery = &((KafkaProducer *) sink)->discovery;
	TopicProbeResult *result;

	if (discovery->probe_results == NIL)
		return false;
	result = llast(discovery->probe_results);
	discovery->probe_results = list_delete_last(discovery->probe_results);
	*available = result->available;
	*error = result->error;
	pfree(result);
	return true;
}
