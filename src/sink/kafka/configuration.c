/*
 * configuration.c
 *		From a cluster's properties to librdkafka's configuration.
 *
 * Three layers, each over the last: our defaults, the user's properties, and the fixed values that the
 * guarantees require.
 */
#include "postgres.h"
#include "compat.h"

#include <fcntl.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "nodes/parsenodes.h"
#include "sink/kafka/configuration.h"
#include "sink/kafka/errors.h"
#include "sink/kafka/protocol.h"
#include "util/options.h"

/* Space for a record's framing, which max_record_size does not count. */
#define RECORD_FRAMING (64 * 1024)
#define LIBRDKAFKA_MAX_MESSAGE 1000000000

#define BOM "\xEF\xBB\xBF"
#define WHITE_SPACE " \t\r\n"

#define HINT_CONNECT "Correct the cluster's options with outbox_connect()."

typedef struct Setting
{
	const char *name;
	const char *value;
} Setting;

static const Setting defaults[] = {
	{"client.id", "outbox"},
	{"client.software.name", "outbox"},
	{"client.software.version", OUTBOX_VERSION},
	{"socket.nagle.disable", "true"},
	{"socket.keepalive.enable", "true"},
	{"reconnect.backoff.ms", "20"},
	{"reconnect.backoff.max.ms", "500"},
	{"topic.metadata.refresh.interval.ms", "30000"},

	/* These two must expire for an unresponsive broker before stall.c reports a topic error. */
	{"socket.connection.setup.timeout.ms", "10000"},
	{"socket.timeout.ms", "20000"},

	/* Telemetry would delay closing. */
	{"enable.metrics.push", "false"},

	/* librdkafka runs kinit with system(), during which the whole process ignores SIGQUIT. */
	{"sasl.kerberos.min.time.before.relogin", "0"},
	{NULL},
};

static const Setting producer_defaults[] = {
	/* A partition has one full batch in flight at a time, so batches grow with the load by themselves. */
	{"linger.ms", "0"},

	/* lz4 would save 60% of the bytes for 15% more time, but not every broker and consumer can read it. */
	{"compression.type", "none"},
	{"request.timeout.ms", "15000"},
	{"retry.backoff.ms", "50"},
	{NULL},
};

static const Setting producer_fixed[] = {
	{"enable.idempotence", "true"},
	{"acks", "all"},
	{"message.timeout.ms", "0"},

	/* librdkafka would re-create every deleted topic that it has a handle for; see discovery.c. */
	{"allow.auto.create.topics", "false"},

	/* The caller bounds what is outstanding. */
	{"queue.buffering.max.messages", "10000000"},
	{"queue.buffering.max.kbytes", "2147483647"},
	{NULL},
};

static const Setting reader_fixed[] = {
	{"allow.auto.create.topics", "false"},
	{"isolation.level", "read_committed"},
	{"enable.partition.eof", "true"},
	{"enable.auto.commit", "false"},
	{"auto.offset.reset", "error"},
	{"fetch.wait.max.ms", "5"},
	{"fetch.error.backoff.ms", "20"},
	{"queued.max.messages.kbytes", "8192"},

	/* With a rack, a follower could serve the read, and it may not know of the last commit yet. */
	{"client.rack", ""},
	{NULL},
};

/* A configuration under construction.  Only the first error is kept. */
typedef struct ConfigBuilder
{
	rd_kafka_conf_t *conf;
	SinkError *failure;
	bool failed;
} ConfigBuilder;

/* Strips a byte order mark and surrounding white space.  Returns why the rest is invalid, or NULL. */
static const char *
trim_password(char *text, int length)
{
	const char *start = text;

	if (length == KAFKA_PASSWORD_SIZE)
		return "it is too long for a password";
	if (pg_encoding_verifymbstr(PG_UTF8, text, length) != length)
		return "it is not UTF-8 text";

	while (length > 0 && strchr(WHITE_SPACE, text[length - 1]))
		length--;
	text[length] = '\0';
	if (strncmp(start, BOM, strlen(BOM)) == 0)
		start += strlen(BOM);
	start += strspn(start, WHITE_SPACE);
	memmove(text, start, strlen(start) + 1);

	if (text[0] == '\0')
		return "it is empty";
	return strpbrk(text, "\r\n") ? "it has more than one line" : NULL;
}

bool
configuration_read_password(const char *property, const char *path, char *password, SinkError *failure)
{
	int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	ssize_t length = file < 0 ? -1 : read(file, password, KAFKA_PASSWORD_SIZE);
	const char *error_text = length < 0 ? strerror(errno) : trim_password(password, (int) length);

	if (file >= 0)
		close(file);
	if (error_text)
	{
		sink_error_set(failure, SINK_ERROR_CONNECTION,
					   "The file must hold only the password, and be readable by the user that PostgreSQL "
					   "runs as.",
					   "could not read %s \"%s\": %s", property, path, error_text);
		return false;
	}
	return true;
}

static void
record_error(ConfigBuilder *builder, const char *hint, const char *error_text)
{
	if (!builder->failed)
		sink_error_set(builder->failure, SINK_ERROR_CONNECTION, hint, "%s", error_text);
	builder->failed = true;
}

static void
set_property(ConfigBuilder *builder, const char *name, const char *value)
{
	char error_text[SINK_ERROR_TEXT_SIZE];

	if (rd_kafka_conf_set(builder->conf, name, value, error_text, sizeof(error_text)) != RD_KAFKA_CONF_OK)
		record_error(builder, HINT_CONNECT, error_text);
}

/* Skips those that the installed librdkafka does not have. */
static void
set_defaults(ConfigBuilder *builder, const Setting *settings)
{
	for (; settings->name; settings++)
		(void) rd_kafka_conf_set(builder->conf, settings->name, settings->value, NULL, 0);
}

static void
set_fixed(ConfigBuilder *builder, const Setting *settings)
{
	for (; settings->name; settings++)
		set_property(builder, settings->name, settings->value);
}

/* Sets each secret that has a ".file" property whose name starts with the prefix. */
static void
set_secrets_from_files(ConfigBuilder *builder, List *properties, const char *prefix)
{
	char password[KAFKA_PASSWORD_SIZE];
	ListCell *cell;

	foreach (cell, properties)
	{
		DefElem *property = lfirst_node(DefElem, cell);
		const char *target = sink_type_get_file_target(&kafka_sink_type, property->defname);

		if (builder->failed || target == NULL || strncmp(target, prefix, strlen(prefix)) != 0)
			continue;
		if (configuration_read_password(property->defname, strVal(property->arg), password, builder->failure))
			set_property(builder, target, password);
		else
			builder->failed = true;
	}
	explicit_bzero(password, sizeof(password));
}

/* Rejects the configuration unless it has the named property, as a value or as a file. */
static void
require_property(ConfigBuilder *builder, List *properties, const char *name, const char *required_by)
{
	const char *file_form = sink_type_get_other_form(&kafka_sink_type, name);
	char error_text[SINK_ERROR_TEXT_SIZE];

	if (options_get_value(properties, name) || (file_form && options_get_value(properties, file_form)))
		return;
	snprintf(error_text, sizeof(error_text), "%s needs %s, which is not set", required_by,
			 file_form ? file_form : name);
	record_error(builder, "Set it with outbox_connect().", error_text);
}

static void
complete_tls(ConfigBuilder *builder, List *properties)
{
	if (options_get_value(properties, "ssl.keystore.location"))
		require_property(builder, properties, "ssl.keystore.password", "ssl.keystore.location");
	set_secrets_from_files(builder, properties, "ssl.");
}

/* librdkafka would try Kerberos with an incomplete login. */
static void
complete_login(ConfigBuilder *builder, List *properties)
{
	const char *mechanism = options_get_value(properties, "sasl.mechanism");

	if (mechanism == NULL)
		record_error(builder,
					 "Set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or GSSAPI.",
					 "security.protocol asks for SASL, but sasl.mechanism is not set");
	else if (strcmp(mechanism, "OAUTHBEARER") == 0)
	{
		if (rd_kafka_conf_set(builder->conf, "sasl.oauthbearer.method", "oidc", NULL, 0) != RD_KAFKA_CONF_OK)
			record_error(
				builder,
				"Install librdkafka built with libcurl, as Confluent's and conda-forge's packages are.",
				"the installed librdkafka cannot fetch OAuth tokens");
		require_property(builder, properties, "sasl.oauthbearer.token.endpoint.url", mechanism);
		require_property(builder, properties, "sasl.oauthbearer.client.id", mechanism);
		require_property(builder, properties, "sasl.oauthbearer.client.secret", mechanism);
		set_secrets_from_files(builder, properties, "sasl.oauthbearer.");
	}
	else if (strcmp(mechanism, "GSSAPI") != 0)
	{
		require_property(builder, properties, "sasl.username", mechanism);
		require_property(builder, properties, "sasl.password", mechanism);
		set_secrets_from_files(builder, properties, "sasl.password");
	}
}

static void
complete_security(ConfigBuilder *builder, List *properties)
{
	const char *protocol = protocol_get_effective(properties);

	if (protocol == NULL)
	{
		record_error(builder,
					 "Set security.protocol to sasl_ssl, or to sasl_plaintext if the listener has no TLS.",
					 "a SASL login is configured, but security.protocol is not");
		return;
	}
	set_property(builder, KAFKA_PROTOCOL, protocol);
	if (protocol_has_tls(protocol))
		complete_tls(builder, properties);
	if (protocol_has_sasl(protocol))
		complete_login(builder, properties);
}

/* Returns 0 if the installed librdkafka does not have the property. */
static int
get_integer(const rd_kafka_conf_t *conf, const char *name)
{
	char value[32] = "";
	size_t size = sizeof(value);

	(void) rd_kafka_conf_get(conf, name, value, &size);
	return (int) strtol(value, NULL, 10);
}

static void
set_integer(ConfigBuilder *builder, const char *name, int value)
{
	char text[32];

	snprintf(text, sizeof(text), "%d", value);
	set_property(builder, name, text);
}

/*
 * librdkafka requires that the property lower_name does not exceed upper_name.  Adjusts the one that the user
 * did not set, or the lower one if DDL has set both.
 */
static void
order_durations(ConfigBuilder *builder, List *properties, const char *lower_name, const char *upper_name)
{
	int lower = get_integer(builder->conf, lower_name);
	int upper = get_integer(builder->conf, upper_name);

	if (lower <= upper)
		return;
	if (options_get_value(properties, upper_name))
		set_integer(builder, lower_name, upper);
	else if (upper > 0)
		set_integer(builder, upper_name, lower);
}

static ConfigBuilder
start_builder(List *properties, const Setting *role_defaults, SinkError *failure)
{
	ConfigBuilder builder = {rd_kafka_conf_new(), failure};
	ListCell *cell;

	/* Its threads would write to the server's log; what matters also arrives as an error event. */
	rd_kafka_conf_set_log_cb(builder.conf, NULL);
	set_defaults(&builder, defaults);
	if (role_defaults)
		set_defaults(&builder, role_defaults);

	foreach (cell, properties)
	{
		DefElem *property = lfirst_node(DefElem, cell);

		if (sink_type_get_file_target(&kafka_sink_type, property->defname) == NULL)
			set_property(&builder, property->defname, strVal(property->arg));
	}
	if (options_get_value(properties, "bootstrap.servers") == NULL)
		record_error(&builder, "Name them with outbox_connect().", "the cluster has no brokers");
	complete_security(&builder, properties);
	order_durations(&builder, properties, "reconnect.backoff.ms", "reconnect.backoff.max.ms");
	order_durations(&builder, properties, "retry.backoff.ms", "retry.backoff.max.ms");
	return builder;
}

static rd_kafka_conf_t *
finish_builder(ConfigBuilder *builder)
{
	if (!builder->failed)
		return builder->conf;
	rd_kafka_conf_destroy(builder->conf);
	return NULL;
}

rd_kafka_conf_t *
configuration_build_admin(List *properties, SinkError *failure)
{
	ConfigBuilder builder = start_builder(properties, NULL, failure);

	set_property(&builder, "allow.auto.create.topics", "false");
	return finish_builder(&builder);
}

rd_kafka_conf_t *
configuration_build_producer(const SinkConfig *config, SinkError *failure)
{
	ConfigBuilder builder = start_builder(config->properties, producer_defaults, failure);
	int64 max_message_size = (int64) Max(config->max_record_size, KAFKA_CURSOR_MAX_BYTES) + RECORD_FRAMING;

	set_fixed(&builder, producer_fixed);
	set_integer(&builder, "message.max.bytes", (int) Min(max_message_size, LIBRDKAFKA_MAX_MESSAGE));
	if (get_integer(builder.conf, "linger.ms") > KAFKA_MAX_LINGER_MS)
		set_integer(&builder, "linger.ms", KAFKA_MAX_LINGER_MS);

	if (config->transactional_id)
	{
		set_property(&builder, "transactional.id", config->transactional_id);
		order_durations(&builder, config->properties, "socket.timeout.ms", "transaction.timeout.ms");
	}
	else if (!config->one_in_flight)
		set_property(&builder, "enable.gapless.guarantee", "true");
	return finish_builder(&builder);
}

rd_kafka_conf_t *
configuration_build_consumer(List *properties, SinkError *failure)
{
	ConfigBuilder builder = start_builder(properties, NULL, failure);

	set_fixed(&builder, reader_fixed);
	return finish_builder(&builder);
}

int
configuration_get_integer(rd_kafka_t *rk, const char *name)
{
	return get_integer(rd_kafka_conf(rk), name);
}

void
configuration_warn_if_unusable(List *properties)
{
	SinkError failure;
	rd_kafka_conf_t *conf = configuration_build_admin(properties, &failure);

	if (conf)
		rd_kafka_conf_destroy(conf);
	else
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("%s", failure.message),
				errhint("%s", failure.hint));
}
