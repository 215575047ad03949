/*
 * diagnosis.c
 *		Records connection errors, and chooses a message and a hint for them.
 *
 * librdkafka has few codes for this, so the error text is parsed.  Nothing but hints, and the choice between
 * waiting for a broker and holding a topic, depends on it.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/broker_list.h"
#include "sink/kafka/configuration.h"
#include "sink/kafka/diagnosis.h"
#include "util/options.h"

/* librdkafka repeats a lasting error every 30 s, at the next attempt to connect. */
#define ERROR_LIFETIME_MS 45000

#define FIRST_SCRAM_FOR_KAFKA_4 0x02060100

#define HINT_CLIENT_CERTIFICATE                                                                              \
	"The broker wants a client certificate that it trusts. Check ssl.certificate.location and ssl.key.location."
#define HINT_PROTOCOL                                                                                         \
	"The broker may be restarting. If this lasts, check that the port is Kafka's and that security.protocol " \
	"matches its listener: plaintext, ssl, sasl_plaintext or sasl_ssl."
#define HINT_NO_RESPONSE                                                                                     \
	"Check that the brokers are running and not overloaded, that no firewall drops the traffic, and that "   \
	"security.protocol matches the listener."
#define HINT_ADVERTISED                                                                                      \
	"The cluster advertises this address, but the database server cannot reach it. Start that broker, or "   \
	"correct its advertised.listeners."
#define HINT_OLD_SCRAM                                                                                            \
	"Check sasl.username and the password. Against Kafka 4, SCRAM needs librdkafka 2.6.1 or later, and an older " \
	"one is installed: upgrade it, or use PLAIN over TLS."

/* The first match applies.  A code of 0 matches any, and so does a NULL text. */
static const struct
{
	rd_kafka_resp_err_t code;
	const char *text;
	const char *hint;
} error_patterns[] = {
	{0, "OAUTHBEARER token",
	 "Check sasl.oauthbearer.token.endpoint.url, and the client's id, secret and scope."},
	{0, "Unsupported SASL mechanism", "Set sasl.mechanism to one that the broker's listener offers."},
	{0, "Request not valid in current SASL state",
	 "The listener takes no SASL login. Check security.protocol."},
	{RD_KAFKA_RESP_ERR__AUTHENTICATION, NULL,
	 "The broker refused the login. Check sasl.mechanism, and sasl.username and the password or the OAuth "
	 "client."},
	{0, "certificate verify failed",
	 "Set ssl.ca.location to the authority that signed the broker's certificate, and connect by a host name "
	 "that the certificate lists."},
	{0, "certificate required", HINT_CLIENT_CERTIFICATE},
	{0, "bad certificate", HINT_CLIENT_CERTIFICATE},
	{0, "certificate unknown", HINT_CLIENT_CERTIFICATE},
	{0, "unknown ca", HINT_CLIENT_CERTIFICATE},
	{0, "SSL handshake",
	 "The TLS handshake failed. Check that the listener uses TLS, as security.protocol says."},
	{RD_KAFKA_RESP_ERR__RESOLVE, NULL, "Check the broker's host name, and DNS on the database server."},
	{0, "Connection refused",
	 "Nothing listens there. Check that the broker is running, and its host and port."},
	{0, "Connect to",
	 "Check the broker's host and port, and the network between it and the database server."},
	{0, "timed out", HINT_NO_RESPONSE},
	{0, NULL, HINT_PROTOCOL},
};

/* Parses "scheme://host:port/id: text (after 3ms in state CONNECT)". */
static void
parse_error(ConnectionError *parsed, rd_kafka_resp_err_t code, const char *text)
{
	const char *name_end = strstr(text, ": ");
	const char *slash = NULL;
	char *suffix;

	parsed->broker_id = -1;
	parsed->address[0] = '\0';
	if (name_end && memchr(text, ' ', name_end - text) == NULL)
	{
		for (const char *c = text; c < name_end; c++)
			if (*c == '/')
			{
				text = slash ? slash + 1 : text;
				slash = c;
			}
		if (slash)
			snprintf(parsed->address, sizeof(parsed->address), "%.*s", (int) (slash - text), text);
		if (slash && slash[1] >= '0' && slash[1] <= '9')
			parsed->broker_id = (int) strtol(slash + 1, NULL, 10);
		text = name_end + strlen(": ");
	}

	kafka_error_set(&parsed->error, code, text);
	suffix = strstr(parsed->error.text, " (after ");
	if (suffix)
		*suffix = '\0';
}

static ConnectionError *
find_broker(const Diagnosis *diagnosis, int broker_id)
{
	ListCell *cell;

	foreach (cell, diagnosis->brokers)
		if (((ConnectionError *) lfirst(cell))->broker_id == broker_id)
			return lfirst(cell);
	return NULL;
}

/* A rejected login or handshake is often followed by a bare disconnection, which is less specific. */
static bool
is_less_specific(const ConnectionError *later, const ConnectionError *earlier)
{
	if (earlier->error.code && strstr(later->error.text, "Send failed"))
		return true;
	return (earlier->error.code == RD_KAFKA_RESP_ERR__AUTHENTICATION ||
			earlier->error.code == RD_KAFKA_RESP_ERR__SSL) &&
		   later->error.code == RD_KAFKA_RESP_ERR__TRANSPORT &&
		   strstr(later->error.text, "Connect to") == NULL;
}

void
diagnosis_record_error(Diagnosis *diagnosis, rd_kafka_event_t *event, int64 now)
{
	ConnectionError parsed_error = {.at = now};
	ConnectionError *broker_error;

	elog(DEBUG1, "librdkafka: %s: %s", rd_kafka_err2name(rd_kafka_event_error(event)),
		 rd_kafka_event_error_string(event));
	if (rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
		return;

	parse_error(&parsed_error, rd_kafka_event_error(event), rd_kafka_event_error_string(event));
	if (!is_less_specific(&parsed_error, &diagnosis->latest))
		diagnosis->latest = parsed_error;
	if (parsed_error.broker_id < 0)
		return;

	broker_error = find_broker(diagnosis, parsed_error.broker_id);
	if (broker_error == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(diagnosis->context);

		broker_error = palloc(sizeof(ConnectionError));
		diagnosis->brokers = lappend(diagnosis->brokers, broker_error);
		MemoryContextSwitchTo(caller_context);
	}
	*broker_error = parsed_error;
}

void
diagnosis_record_response(Diagnosis *diagnosis, int broker_id)
{
	ConnectionError *broker_error = find_broker(diagnosis, broker_id);

	diagnosis->latest.error.code = RD_KAFKA_RESP_ERR_NO_ERROR;
	if (broker_error)
		broker_error->error.code = RD_KAFKA_RESP_ERR_NO_ERROR;
}

const ConnectionError *
diagnosis_get_broker_error(const Diagnosis *diagnosis, int broker_id, int64 now)
{
	const ConnectionError *broker_error = find_broker(diagnosis, broker_id);

	return broker_error && broker_error->error.code && now - broker_error->at < ERROR_LIFETIME_MS
			   ? broker_error
			   : NULL;
}

static bool
is_advertised_and_unreachable(const Diagnosis *diagnosis, const ConnectionError *cause)
{
	const char *bootstrap = options_get_value(diagnosis->properties, "bootstrap.servers");

	return cause->broker_id >= 0 && !broker_list_contains(bootstrap, cause->address) &&
		   (cause->error.code == RD_KAFKA_RESP_ERR__RESOLVE || strstr(cause->error.text, "Connect to") ||
			strstr(cause->error.text, "timed out in state CONNECT"));
}

static bool
is_scram_too_old(const Diagnosis *diagnosis, const ConnectionError *cause)
{
	const char *mechanism = options_get_value(diagnosis->properties, "sasl.mechanism");

	return cause->error.code == RD_KAFKA_RESP_ERR__AUTHENTICATION && mechanism &&
		   strstr(mechanism, "SCRAM") && strstr(cause->error.text, "invalid credentials") &&
		   rd_kafka_version() < FIRST_SCRAM_FOR_KAFKA_4;
}

static const char *
choose_hint(const Diagnosis *diagnosis, const ConnectionError *cause)
{
	int i = 0;

	if (is_advertised_and_unreachable(diagnosis, cause))
		return HINT_ADVERTISED;
	if (is_scram_too_old(diagnosis, cause))
		return HINT_OLD_SCRAM;

	while ((error_patterns[i].code && error_patterns[i].code != cause->error.code) ||
		   (error_patterns[i].text && strstr(cause->error.text, error_patterns[i].text) == NULL))
		i++;
	return error_patterns[i].hint;
}

void
diagnosis_explain(const Diagnosis *diagnosis, const ConnectionError *cause, SinkError *failure)
{
	if (cause->error.code == RD_KAFKA_RESP_ERR_NO_ERROR)
		sink_error_set(failure, SINK_ERROR_CONNECTION, HINT_NO_RESPONSE, "no answer from Kafka at %s",
					   options_get_value(diagnosis->properties, "bootstrap.servers"));
	else
		sink_error_set(failure, SINK_ERROR_CONNECTION, choose_hint(diagnosis, cause),
					   "could not connect to Kafka%s%s: %s", cause->address[0] ? " at " : "", cause->address,
					   cause->error.text);
}
