/*
 * module.c
 *		The entry point of the module outbox_kafka.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/kafka/check.h"
#include "sink/kafka/producer_internal.h"
#include "sink/kafka/properties.h"

PG_MODULE_MAGIC;

/* The producer is idempotent and stops at the first rejection; topic.c closes the remaining gap. */
static bool
is_gapless(List *properties)
{
	return true;
}

static const SinkTransactionRoutine transaction_routine = {
	.get_recovered_cursor = transaction_get_recovered_cursor,
	.commit = transaction_commit,
	.is_committed = transaction_is_committed,
	.get_timeout = transaction_get_timeout,
	.get_capacity = throttle_get_capacity,
};

static const SinkProbeRoutine probe_routine = {
	.start = discovery_start_probe,
	.pop_result = discovery_pop_probe_result,
};

const SinkRoutine kafka_sink_routine = {
	.api_version = SINK_API_VERSION,
	.normalize_option = properties_normalize,
	.derive_options = properties_derive,
	.validate_options = properties_validate,
	.check = kafka_check_cluster,
	.is_gapless = is_gapless,
	.open = producer_open,
	.close = producer_close,
	.open_topic = producer_open_topic,
	.get_limits = producer_get_limits,
	.publish = topic_publish,
	.poll = producer_poll,
	.get_wait_socket = producer_get_wait_socket,
	.pop_error = producer_pop_error,
	.get_outage = outage_get_error,
	.get_throttle = throttle_get_error,
	.drain = producer_drain,
	.withdraw = producer_withdraw,
	.is_drained = producer_is_drained,
	.reset = producer_reset,
	.transactions = &transaction_routine,
	.probes = &probe_routine,
};

const SinkRoutine *
outbox_sink_get_routine(void)
{
	return &kafka_sink_routine;
}
