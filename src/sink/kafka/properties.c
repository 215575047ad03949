/*
 * properties.c
 *		Validates a cluster's properties: the option callbacks of SinkRoutine.
 */
#include "postgres.h"
#include "compat.h"

#include <librdkafka/rdkafka.h>

#include "nodes/makefuncs.h"
#include "sink/kafka/broker_list.h"
#include "sink/kafka/configuration.h"
#include "sink/kafka/properties.h"
#include "sink/kafka/protocol.h"
#include "util/input.h"
#include "util/options.h"

static const char *const mechanisms[] = {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"};

static char *
normalize_mechanism(const SinkOption *option, const char *input)
{
	char *value = sink_type_respell(sink_type_normalize_value(&kafka_sink_type, option, input), true, '-');

	for (size_t i = 0; i < lengthof(mechanisms); i++)
		if (strcmp(value, mechanisms[i]) == 0)
			return value;
	sink_type_report_invalid_value(&kafka_sink_type, option, NULL,
								   "Use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI.");
}

static char *
normalize_value(const SinkOption *option, const char *input)
{
	char *trimmed = input_trim(input);

	if (strcmp(option->name, KAFKA_BROKERS) == 0)
		return broker_list_normalize(trimmed);
	if (strcmp(option->name, "sasl.mechanism") == 0)
		return normalize_mechanism(option, input);

	/* The Java client turns the check of host names off in this way. */
	if (trimmed[0] == '\0' && strcmp(option->name, "ssl.endpoint.identification.algorithm") == 0)
		return pstrdup("none");

	/* The mask would hide a stray space in a user name. */
	return sink_type_normalize_value(&kafka_sink_type, option,
									 strcmp(option->name, "sasl.username") == 0 ? trimmed : input);
}

static void
check_with_librdkafka(const SinkOption *option, const char *value)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	char error_text[256];
	rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, option->name, value, error_text, sizeof(error_text));

	rd_kafka_conf_destroy(conf);
	if (result == RD_KAFKA_CONF_OK)
		return;
	if (result == RD_KAFKA_CONF_UNKNOWN || strstr(error_text, "not supported in this build"))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the installed librdkafka %s does not support property \"%s\"", rd_kafka_version_str(),
					   option->name),
				errhint("Install librdkafka %s.",
						option->required_library ? option->required_library : "built with OpenSSL"));
	sink_type_report_invalid_value(&kafka_sink_type, option, error_text,
								   "The manual's page on connecting lists the values.");
}

char *
properties_normalize(const SinkOption *option, const char *input, bool is_ddl)
{
	const char *file_target = sink_type_get_file_target(&kafka_sink_type, option->name);
	char *value = normalize_value(option, input);

	check_with_librdkafka(file_target ? sink_type_find_option(&kafka_sink_type, file_target) : option, value);

	/* The canonical form lacks the scheme, and with it the request for TLS. */
	if (is_ddl && strcmp(option->name, KAFKA_BROKERS) == 0 && broker_list_get_schemes(input) != NIL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("Kafka property \"%s\" cannot have a scheme in a foreign server's options", option->name),
			errhint(
				"Write \"%s\" '%s' and set \"%s\" to the listener's protocol, or pass the list to outbox_connect().",
				option->name, value, KAFKA_PROTOCOL));
	return value;
}

List *
properties_derive(List *inputs, List *changes, List *stored_options)
{
	bool changes_protocol = options_find(changes, KAFKA_PROTOCOL) != NULL;
	List *schemes = NIL;
	const char *protocol;
	ListCell *cell;

	foreach (cell, inputs)
	{
		DefElem *input = lfirst(cell);

		if (input->arg && strcmp(input->defname, KAFKA_BROKERS) == 0)
			schemes = list_concat(schemes, broker_list_get_schemes(strVal(input->arg)));
	}
	protocol = protocol_resolve_schemes(
		schemes, options_get_value(changes_protocol ? changes : stored_options, KAFKA_PROTOCOL),
		changes_protocol);
	return protocol ? list_make1(makeDefElem(KAFKA_PROTOCOL, (Node *) makeString(pstrdup(protocol)), -1))
					: NIL;
}

/* Pairs of durations, of which the first must not exceed the second. */
static const struct
{
	const char *lower;
	const char *upper;
} ordered_durations[] = {
	{"reconnect.backoff.ms", "reconnect.backoff.max.ms"},
	{"socket.timeout.ms", "transaction.timeout.ms"},
	{"linger.ms", "transaction.timeout.ms"},
};

/* ERROR if the named property, which has just been set, conflicts with the cluster's other properties. */
static void
check_conflicts(List *properties, const char *name)
{
	protocol_check_property(properties, name);

	if (strcmp(name, "linger.ms") == 0 &&
		strtod(options_get_value(properties, name), NULL) > KAFKA_MAX_LINGER_MS)
		sink_type_report_invalid_value(
			&kafka_sink_type, sink_type_find_option(&kafka_sink_type, name),
			"A partition whose records wait that long would be reported as stalled",
			"Give at most " CppAsString2(KAFKA_MAX_LINGER_MS) ".");

	for (size_t i = 0; i < lengthof(ordered_durations); i++)
	{
		const char *lower_name = ordered_durations[i].lower;
		const char *upper_name = ordered_durations[i].upper;
		const char *lower = options_get_value(properties, lower_name);
		const char *upper = options_get_value(properties, upper_name);

		if ((strcmp(name, lower_name) == 0 || strcmp(name, upper_name) == 0) && lower && upper &&
			strtod(lower, NULL) > strtod(upper, NULL))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("Kafka property \"%s\" (%s) must not exceed \"%s\" (%s)", lower_name, lower,
						   upper_name, upper),
					errhint("Change one of them, or remove it with JSON null."));
	}
}

void
properties_validate(List *properties, List *changes)
{
	ListCell *cell;

	foreach (cell, changes)
		if (lfirst_node(DefElem, cell)->arg)
			check_conflicts(properties, lfirst_node(DefElem, cell)->defname);
	configuration_warn_if_unusable(properties);
}
