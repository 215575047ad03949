/*
 * protocol.c
 *		Decides a cluster's security.protocol.
 *
 * librdkafka defaults to plaintext, and ignores the TLS and SASL properties that its protocol does not use.
 * Here a request for TLS, by a URL scheme or by a TLS property, is either honoured or an error.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/protocol.h"
#include "util/input.h"
#include "util/options.h"

#define LAYER_TLS 0x01
#define LAYER_SASL 0x02

/* Indexed by LAYER_ bits. */
static const char *const protocol_names[] = {"plaintext", "ssl", "sasl_plaintext", "sasl_ssl"};

/* Schemes that ask for TLS, besides those that contain "ssl" or "tls". */
static const char *const tls_schemes[] = {"https", "kafkas", "sb", "secure"};

/* Schemes that say nothing about security. */
static const char *const neutral_schemes[] = {"kafka", "tcp", "http"};

/* Returns -1 if the name is not among the first name_count names. */
static int
find_name_index(const char *const *names, int name_count, const char *name)
{
	for (int i = 0; i < name_count; i++)
		if (strcmp(names[i], name) == 0)
			return i;
	return -1;
}

#define FIND_NAME_INDEX(names, name) find_name_index(names, lengthof(names), name)

/* The layers that a protocol has, or that a lower-case scheme or listener name asks for at least. */
static int
get_name_layers(const char *name)
{
	bool has_tls = strstr(name, "ssl") || strstr(name, "tls") || FIND_NAME_INDEX(tls_schemes, name) >= 0;

	return (has_tls ? LAYER_TLS : 0) | (strstr(name, "sasl") ? LAYER_SASL : 0);
}

/* The layer without which librdkafka ignores a property, or 0. */
static int
get_property_layer(const char *name)
{
	if (strstr(name, "ssl."))
		return LAYER_TLS;
	return strncmp(name, "sasl.", strlen("sasl.")) == 0 ? LAYER_SASL : 0;
}

bool
protocol_has_tls(const char *protocol)
{
	return get_name_layers(protocol) & LAYER_TLS;
}

bool
protocol_has_sasl(const char *protocol)
{
	return get_name_layers(protocol) & LAYER_SASL;
}

const char *
protocol_get_effective(List *properties)
{
	const char *configured = options_get_value(properties, KAFKA_PROTOCOL);
	int layers = 0;
	ListCell *cell;

	if (configured)
		return configured;
	foreach (cell, properties)
		layers |= get_property_layer(lfirst_node(DefElem, cell)->defname);
	return layers & LAYER_SASL ? NULL : protocol_names[layers];
}

bool
protocol_is_name(const char *name)
{
	const char *keyword = input_normalize_keyword(name);

	return FIND_NAME_INDEX(protocol_names, keyword) >= 0 || strcmp(keyword, "tls") == 0;
}

/* A protocol's own name admits only that protocol; any other scheme admits those that have its layers. */
static bool
scheme_admits_protocol(const char *scheme, const char *protocol)
{
	if (FIND_NAME_INDEX(protocol_names, scheme) >= 0)
		return strcmp(scheme, protocol) == 0;
	return (get_name_layers(scheme) & ~get_name_layers(protocol)) == 0;
}

/* False for a listener's name such as "external" or "sasl", which may or may not have TLS. */
static bool
scheme_determines_tls(const char *scheme)
{
	return (get_name_layers(scheme) & LAYER_TLS) || strstr(scheme, "plaintext");
}

const char *
protocol_resolve_schemes(List *schemes, const char *configured, bool is_given)
{
	int layers = configured ? get_name_layers(configured) : 0;
	const char *protocol = NULL;
	ListCell *cell;

	/* A scheme may add a layer to a stored protocol, but never removes one. */
	foreach (cell, schemes)
		if (!is_given && scheme_determines_tls(lfirst(cell)))
		{
			layers |= get_name_layers(lfirst(cell));
			protocol = protocol_names[layers];
		}

	foreach (cell, schemes)
	{
		const char *scheme = lfirst(cell);
		const char *effective = protocol ? protocol : configured;

		if (FIND_NAME_INDEX(neutral_schemes, scheme) >= 0)
			continue;
		if (effective == NULL)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("scheme \"%s://\" of a Kafka broker needs a value for \"%s\"", scheme, KAFKA_PROTOCOL),
				errhint("Set \"%s\" to plaintext, ssl, sasl_plaintext or sasl_ssl.", KAFKA_PROTOCOL));
		if (!scheme_admits_protocol(scheme, effective))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("scheme \"%s://\" of a Kafka broker conflicts with \"%s\" %s", scheme,
						   KAFKA_PROTOCOL, effective),
					configured && strcmp(configured, effective) == 0
						? 0
						: errdetail("All brokers of a cluster use one protocol."),
					errhint("Leave the schemes out, and set \"%s\" to the protocol of the brokers' listener.",
							KAFKA_PROTOCOL));
	}
	return protocol;
}

void
protocol_check_property(List *properties, const char *name)
{
	const char *protocol = options_get_value(properties, KAFKA_PROTOCOL);
	int layer = get_property_layer(name);

	if (protocol && (layer & ~get_name_layers(protocol)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("Kafka property \"%s\" has no effect with \"%s\" %s", name, KAFKA_PROTOCOL, protocol),
				errhint("Set \"%s\" to %s, or leave the property out.", KAFKA_PROTOCOL,
						protocol_names[layer | get_name_layers(protocol)]));
}
