/*
 * traffic.c
 *		The interceptors on librdkafka's requests.  They run on its threads.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/kafka/client.h"
#include "sink/kafka/traffic.h"

#define API_KEY_PRODUCE 0
#define API_KEY_METADATA 3

/*
 * Also called for requests that get no response.  librdkafka sends a metadata request of its own for each new
 * topic.  With hundreds of them a look-up waits for many seconds, during which only these responses show that
 * the cluster is reachable.
 */
static rd_kafka_resp_err_t
record_response(rd_kafka_t *rk, int socket, const char *broker_name, int32_t broker_id, int16_t api_key,
				int16_t api_version, int32_t correlation_id, size_t size, int64_t round_trip_time,
				rd_kafka_resp_err_t code, void *arg)
{
	Traffic *traffic = arg;

	if (api_key == API_KEY_METADATA && code == RD_KAFKA_RESP_ERR_NO_ERROR)
		atomic_store(&traffic->metadata_at, client_get_time_ms());
	else if (api_key == API_KEY_PRODUCE && code == RD_KAFKA_RESP_ERR__TRANSPORT)
		atomic_store(&traffic->disconnected_broker_id, broker_id);
	return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* Called once the last byte is written, and before any delivery report of the request. */
static rd_kafka_resp_err_t
record_request(rd_kafka_t *rk, int socket, const char *broker_name, int32_t broker_id, int16_t api_key,
			   int16_t api_version, int32_t correlation_id, size_t size, void *arg)
{
	if (api_key == API_KEY_PRODUCE)
		atomic_fetch_add(&((Traffic *) arg)->produce_count, 1);
	return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t
add_interceptors(rd_kafka_t *rk, const rd_kafka_conf_t *conf, void *arg, char *error_text, size_t error_size)
{
	(void) rd_kafka_interceptor_add_on_request_sent(rk, "outbox", record_request, arg);
	return rd_kafka_interceptor_add_on_response_received(rk, "outbox", record_response, arg);
}

void
traffic_init(Traffic *traffic, rd_kafka_conf_t *conf)
{
	*traffic = (Traffic){.disconnected_broker_id = -1};
	if (conf)
		(void) rd_kafka_conf_interceptor_add_on_new(conf, "outbox", add_interceptors, traffic);
}
