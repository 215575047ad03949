/*
 * outage.c
 *		Detects that the cluster does not respond.
 *
 * A lost connection alone is no outage: brokers close idle ones, and a cluster outlives one broker.  An
 * outage requires a pending request and a timeout without any response.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/configuration.h"
#include "sink/kafka/producer_internal.h"
#include "util/options.h"

/* The time without a response that makes an outage, without and with a recorded connection error. */
#define RESPONSE_TIMEOUT_MS 3000
#define RESPONSE_TIMEOUT_AFTER_ERROR_MS 1000

/* A new cluster takes some seconds to set up its transaction log. */
#define COORDINATOR_TIMEOUT_MS 10000

/* A longer gap between two responses restarts responsive_since. */
#define MAX_RESPONSE_GAP_MS 1500

void
outage_record_response(KafkaProducer *producer, int broker_id)
{
	if (producer->now - producer->responded_at > MAX_RESPONSE_GAP_MS)
		producer->responsive_since = producer->now;
	producer->responded_at = producer->now;
	diagnosis_record_response(&producer->diagnosis, broker_id);

	if (producer->in_outage && (producer->responsive_since == producer->now || producer->pending == 0))
		producer->next_check = 0;
}

static bool
is_cluster_unresponsive(const KafkaProducer *producer)
{
	int64 since = producer->pending > 0 ? producer->waiting_since : transaction_get_wait_start(producer);
	int limit = producer->diagnosis.latest.error.code ? RESPONSE_TIMEOUT_AFTER_ERROR_MS : RESPONSE_TIMEOUT_MS;
	int64 responded_at = Max(producer->responded_at, atomic_load(&producer->traffic.metadata_at));

	if (flow_control_is_slow(&producer->flow, producer->now))
		limit += (int) producer->flow.late_latency;
	if (producer->in_outage || producer->discovery.has_failed)
		return producer->now - responded_at > limit;
	return since != 0 && producer->now - Max(since, responded_at) > limit;
}

/* The bootstrap address may respond while the brokers that it names cannot be reached. */
static const ConnectionError *
find_unreachable_leader(const KafkaProducer *producer)
{
	ListCell *cell;

	foreach (cell, producer->active_topics)
	{
		const KafkaTopic *topic = lfirst(cell);

		for (int i = 0; i < topic->partition_count && topic->pending > 0; i++)
		{
			const Partition *partition = &topic->partitions[i];
			const ConnectionError *error;

			/* An outage that has begun does not end while a leader is unreachable. */
			if (partition->in_flight == 0 ||
				(!producer->in_outage &&
				 producer->now - partition->progress_at <= RESPONSE_TIMEOUT_AFTER_ERROR_MS))
				continue;
			error = diagnosis_get_broker_error(&producer->diagnosis, partition->leader, producer->now);
			if (error)
				return error;
		}
	}
	return NULL;
}

/* librdkafka does not report each failed login, so the file is read for as long as the outage lasts. */
static void
reload_password(KafkaProducer *producer)
{
	const char *path = options_get_value(producer->config.properties, KAFKA_PASSWORD_FILE);
	const char *user = options_get_value(producer->config.properties, "sasl.username");
	rd_kafka_t *rk = producer->client->rk;
	char password[KAFKA_PASSWORD_SIZE];
	char current_password[KAFKA_PASSWORD_SIZE] = "";
	size_t size = sizeof(current_password);

	if (path == NULL || user == NULL ||
		!configuration_read_password(KAFKA_PASSWORD_FILE, path, password, &producer->outage))
		return;

	/* Setting it cuts the pause between attempts short. */
	(void) rd_kafka_conf_get(rd_kafka_conf(rk), "sasl.password", current_password, &size);
	if (strcmp(password, current_password) != 0)
	{
		rd_kafka_error_t *error = rd_kafka_sasl_set_credentials(rk, user, password);

		if (error)
			rd_kafka_error_destroy(error);
	}
	explicit_bzero(password, sizeof(password));
	explicit_bzero(current_password, sizeof(current_password));
}

/* A broker that is starting responds before it accepts records, and should not end the outage twice. */
static bool
is_in_grace_period(const KafkaProducer *producer)
{
	return producer->in_outage && producer->pending > 0 && producer->acked_at < producer->outage_seen_at &&
		   producer->now - producer->outage_seen_at < RESPONSE_TIMEOUT_MS;
}

void
outage_check(KafkaProducer *producer)
{
	const Diagnosis *diagnosis = &producer->diagnosis;
	const ConnectionError *cause = find_unreachable_leader(producer);
	bool is_unresponsive = is_cluster_unresponsive(producer);
	int64 busy_since = transaction_get_wait_start(producer);
	bool is_detected = true;

	if (is_unresponsive && (cause == NULL || diagnosis->latest.error.code))
		cause = &diagnosis->latest;

	if (is_unresponsive || cause)
		diagnosis_explain(diagnosis, cause, &producer->outage);
	else if (busy_since != 0 &&
			 producer->now - Max(busy_since, producer->responsive_since) > COORDINATOR_TIMEOUT_MS)
		sink_error_set(
			&producer->outage, SINK_ERROR_CONNECTION,
			"Check that every broker is reachable at its advertised.listeners, and that there are as "
			"many as transaction.state.log.replication.factor.",
			"no answer from Kafka's transaction coordinator, or about topic \"%s\"",
			producer->config.cursor_topic);
	else
		is_detected = false;

	if (is_detected)
		producer->outage_seen_at = producer->now;
	producer->in_outage = is_detected || is_in_grace_period(producer);

	if (is_unresponsive || cause || diagnosis->latest.error.code == RD_KAFKA_RESP_ERR__AUTHENTICATION)
		reload_password(producer);
}

const SinkError *
outage_get_error(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	return producer->in_outage ? &producer->outage : NULL;
}
