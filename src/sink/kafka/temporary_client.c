/*
 * temporary_client.c
 *		A librdkafka handle that lasts for one call.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/configuration.h"
#include "sink/kafka/temporary_client.h"
#include "util/options.h"

/* The timeout doubles at each attempt, since librdkafka tries to connect only once in each wait. */
#define FIRST_TIMEOUT_MS 500
#define MAX_TIMEOUT_MS 4000

#define POLL_MS 100
#define MAX_NAME_LENGTH 16384

static void
free_resources(void *arg)
{
	TemporaryClient *temporary = arg;

	if (temporary->conf)
		rd_kafka_conf_destroy(temporary->conf);
	if (temporary->metadata)
		rd_kafka_metadata_destroy(temporary->metadata);
}

bool
temporary_client_init(TemporaryClient *temporary, MemoryContext context, List *properties,
					  bool allow_auto_creation, SinkError *failure)
{
	*temporary = (TemporaryClient){.conf = configuration_build_admin(properties, failure),
								   .brokers = options_get_value(properties, "bootstrap.servers"),
								   .cleanup = {.func = free_resources, .arg = temporary}};
	if (temporary->conf == NULL)
		return false;
	MemoryContextRegisterResetCallback(context, &temporary->cleanup);

	/* Once connected, librdkafka sends a request for each new handle.  So the brokers are added last. */
	(void) rd_kafka_conf_set(temporary->conf, "bootstrap.servers", "", NULL, 0);
	if (allow_auto_creation)
		(void) rd_kafka_conf_set(temporary->conf, "allow.auto.create.topics", "true", NULL, 0);
	return true;
}

bool
temporary_client_open(TemporaryClient *temporary, KafkaClient *owner, TopicRequest *topics, int topic_count,
					  bool list_all)
{
	char error_text[SINK_ERROR_TEXT_SIZE];
	rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR__DESTROY;

	temporary->rk = rd_kafka_new(RD_KAFKA_PRODUCER, temporary->conf, error_text, sizeof(error_text));
	if (temporary->rk == NULL)
	{
		kafka_error_set(&temporary->error, RD_KAFKA_RESP_ERR__FAIL, error_text);
		return false;
	}
	temporary->conf = NULL;
	temporary->topics = topics;
	temporary->topic_count = list_all ? 0 : topic_count;
	for (int i = 0; i < temporary->topic_count; i++)
		topics[i].handle = rd_kafka_topic_new(temporary->rk, topics[i].name, NULL);
	(void) rd_kafka_brokers_add(temporary->rk, temporary->brokers);

	/* A client without handles requests all topics. */
	for (int timeout = FIRST_TIMEOUT_MS;
		 code != RD_KAFKA_RESP_ERR_NO_ERROR && timeout <= MAX_TIMEOUT_MS && !atomic_load(&owner->closing);
		 timeout *= 2)
		code = requests_fetch_metadata(temporary->rk, topics, topic_count, timeout, &temporary->metadata);
	kafka_error_set(&temporary->error, code, NULL);
	return code == RD_KAFKA_RESP_ERR_NO_ERROR;
}

void
temporary_client_close(TemporaryClient *temporary)
{
	for (int i = 0; i < temporary->topic_count; i++)
		if (temporary->topics[i].handle)
			rd_kafka_topic_destroy(temporary->topics[i].handle);
	if (temporary->rk)
		rd_kafka_destroy(temporary->rk);
	temporary->rk = NULL;
}

/* The padding consists of names of settings, each with a length of two bytes. */
static rd_kafka_ConfigResource_t *
build_padded_resource(const char *topic_name, int64 padding_size)
{
	rd_kafka_ConfigResource_t *resource = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic_name);
	char name[MAX_NAME_LENGTH + 1];

	memset(name, 'x', MAX_NAME_LENGTH);
	name[MAX_NAME_LENGTH] = '\0';
	for (int64 remaining = padding_size; remaining > 0; remaining -= MAX_NAME_LENGTH + 2)
		(void) rd_kafka_ConfigResource_set_config(
			resource, name + MAX_NAME_LENGTH - Min(remaining, MAX_NAME_LENGTH), "");
	return resource;
}

rd_kafka_resp_err_t
temporary_client_ping(TemporaryClient *temporary, KafkaClient *owner, int broker_id, int64 padding_size,
					  int timeout_ms)
{
	rd_kafka_queue_t *responses = rd_kafka_queue_new(temporary->rk);
	rd_kafka_AdminOptions_t *options =
		requests_build_options(temporary->rk, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, timeout_ms);
	rd_kafka_ConfigResource_t *resource = build_padded_resource(temporary->topics[0].name, padding_size);
	rd_kafka_event_t *response = NULL;
	rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR__DESTROY;

	(void) rd_kafka_AdminOptions_set_broker(options, broker_id, NULL, 0);
	rd_kafka_DescribeConfigs(temporary->rk, &resource, 1, options, responses);
	rd_kafka_ConfigResource_destroy(resource);
	rd_kafka_AdminOptions_destroy(options);

	while (response == NULL && !atomic_load(&owner->closing))
		response = rd_kafka_queue_poll(responses, POLL_MS);
	if (response)
	{
		/* An error for the resource, such as a missing ACL, is not the response's. */
		code = rd_kafka_event_error(response);
		rd_kafka_event_destroy(response);
	}
	rd_kafka_queue_destroy(responses);
	return code;
}
