/*
 * type.c
 *		The librdkafka properties that a cluster may have.
 *
 * An allowlist, because some properties run code as soon as they are set, and others break the guarantees.
 * This file is also linked into outbox.so, so it must not use librdkafka.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/kafka/type.h"

#define NEEDS_OIDC "built with libcurl, as Confluent's and conda-forge's packages are"
#define NEEDS_NEW_OIDC "2.11.0 or later, built with libcurl"

static const SinkOption options[] = {
	{"bootstrap.servers", SINK_OPTION_TEXT},
	{"client.id", SINK_OPTION_TEXT},
	{"client.rack", SINK_OPTION_TEXT},
	{"client.dns.lookup", SINK_OPTION_KEYWORD, "2.2.0 or later"},
	{"broker.address.family", SINK_OPTION_KEYWORD},
	{"broker.address.ttl", SINK_OPTION_INTEGER},
	{"security.protocol", SINK_OPTION_KEYWORD},

	{"ssl.ca.location", SINK_OPTION_TEXT},
	{"ssl.ca.pem", SINK_OPTION_SECRET},
	{"ssl.crl.location", SINK_OPTION_TEXT},
	{"ssl.certificate.location", SINK_OPTION_TEXT},
	{"ssl.certificate.pem", SINK_OPTION_TEXT},
	{"ssl.key.location", SINK_OPTION_TEXT},
	{"ssl.key.pem", SINK_OPTION_SECRET},
	{"ssl.key.password", SINK_OPTION_SECRET},
	{"ssl.key.password.file", SINK_OPTION_SECRET_FILE},
	{"ssl.keystore.location", SINK_OPTION_TEXT},
	{"ssl.keystore.password", SINK_OPTION_SECRET},
	{"ssl.keystore.password.file", SINK_OPTION_SECRET_FILE},
	{"ssl.cipher.suites", SINK_OPTION_TEXT},
	{"ssl.curves.list", SINK_OPTION_TEXT},
	{"ssl.sigalgs.list", SINK_OPTION_TEXT},
	{"ssl.endpoint.identification.algorithm", SINK_OPTION_KEYWORD},
	{"enable.ssl.certificate.verification", SINK_OPTION_BOOLEAN},

	{"sasl.mechanism", SINK_OPTION_TEXT},
	{"sasl.username", SINK_OPTION_SECRET},
	{"sasl.password", SINK_OPTION_SECRET},
	{"sasl.password.file", SINK_OPTION_SECRET_FILE},
	{"sasl.kerberos.service.name", SINK_OPTION_TEXT},
	{"sasl.kerberos.principal", SINK_OPTION_TEXT},
	{"sasl.oauthbearer.method", SINK_OPTION_KEYWORD, NEEDS_OIDC},
	{"sasl.oauthbearer.token.endpoint.url", SINK_OPTION_TEXT, NEEDS_OIDC},
	{"sasl.oauthbearer.client.id", SINK_OPTION_TEXT, NEEDS_OIDC},
	{"sasl.oauthbearer.client.secret", SINK_OPTION_SECRET, NEEDS_OIDC},
	{"sasl.oauthbearer.client.secret.file", SINK_OPTION_SECRET_FILE, NEEDS_OIDC},
	{"sasl.oauthbearer.scope", SINK_OPTION_TEXT, NEEDS_OIDC},
	{"sasl.oauthbearer.extensions", SINK_OPTION_TEXT, NEEDS_OIDC},
	{"https.ca.location", SINK_OPTION_TEXT, NEEDS_NEW_OIDC},
	{"https.ca.pem", SINK_OPTION_SECRET, NEEDS_NEW_OIDC},

	{"compression.type", SINK_OPTION_KEYWORD},
	{"compression.level", SINK_OPTION_INTEGER},
	{"linger.ms", SINK_OPTION_DECIMAL},
	{"batch.size", SINK_OPTION_INTEGER},
	{"batch.num.messages", SINK_OPTION_INTEGER},
	{"allow.auto.create.topics", SINK_OPTION_BOOLEAN},
	{"topic.metadata.refresh.interval.ms", SINK_OPTION_INTEGER},
	{"request.timeout.ms", SINK_OPTION_INTEGER},
	{"transaction.timeout.ms", SINK_OPTION_INTEGER},
	{"retry.backoff.ms", SINK_OPTION_INTEGER},
	{"reconnect.backoff.ms", SINK_OPTION_INTEGER},
	{"reconnect.backoff.max.ms", SINK_OPTION_INTEGER},
	{"connections.max.idle.ms", SINK_OPTION_INTEGER},
	{"socket.timeout.ms", SINK_OPTION_INTEGER},
	{"socket.connection.setup.timeout.ms", SINK_OPTION_INTEGER},
	{"socket.keepalive.enable", SINK_OPTION_BOOLEAN},
	{"socket.send.buffer.bytes", SINK_OPTION_INTEGER},
	{"socket.receive.buffer.bytes", SINK_OPTION_INTEGER},
	{NULL},
};

static const SinkOptionAlias aliases[] = {
	{"metadata.broker.list", "bootstrap.servers"},
	{"sasl.mechanisms", "sasl.mechanism"},
	{"compression.codec", "compression.type"},
	{"queue.buffering.max.ms", "linger.ms"},
	{"sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"},
	{"sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"},
	{NULL},
};

#define HINT_FIXED "Leave it out: outbox sets it, so that no event is lost, repeated or reordered."
#define HINT_SIZE "Set max_event_size with outbox_alter() instead."
#define HINT_CODE "Leave it out: it would run outside code in the database server."
#define HINT_KERBEROS "Keep the Kerberos ticket of the server's user fresh from outside PostgreSQL."
#define HINT_FORMAT "Set format and key_format with outbox_alter() instead."

/* For properties that users copy from the configuration of another client. */
static const SinkOptionHint hints[] = {
	{"acks", HINT_FIXED},
	{"request.required.acks", HINT_FIXED},
	{"enable.idempotence", HINT_FIXED},
	{"enable.gapless.guarantee", HINT_FIXED},
	{"retries", HINT_FIXED},
	{"message.send.max.retries", HINT_FIXED},
	{"max.in.flight", HINT_FIXED},
	{"message.timeout.ms", HINT_FIXED},
	{"delivery.", HINT_FIXED},
	{"queue.buffering.", HINT_FIXED},
	{"queuing.strategy", HINT_FIXED},
	{"buffer.memory", HINT_FIXED},
	{"partitioner", "Leave it out: a key goes to the partition that the Java client would choose."},
	{"transactional.id", "Set delivery to exactly_once with outbox_alter() instead."},
	{"message.max.bytes", HINT_SIZE},
	{"max.request.size", HINT_SIZE},
	{"key.serializer", HINT_FORMAT},
	{"value.serializer", HINT_FORMAT},
	{"plugin.library.paths", HINT_CODE},
	{"interceptor", HINT_CODE},
	{"ssl.engine.", HINT_CODE},
	{"ssl.providers", HINT_CODE},
	{"sasl.kerberos.k", HINT_KERBEROS},
	{"sasl.kerberos.min.", HINT_KERBEROS},
	{"sasl.jaas.config",
	 "That is the Java client's. Set sasl.mechanism, sasl.username and sasl.password.file."},
	{"sasl.login.", "That is the Java client's. For OAuth, set sasl.mechanism to OAUTHBEARER and the "
					"sasl.oauthbearer properties."},
	{"ssl.truststore.",
	 "That is the Java client's. Export the certificates as PEM, and set ssl.ca.location."},
	{"ssl.keystore.type", "Leave it out: ssl.keystore.location is always a PKCS#12 file."},
	{"ssl.keystore.key", "That is the Java client's. Set ssl.key.pem."},
	{"ssl.keystore.certificate.chain", "That is the Java client's. Set ssl.certificate.pem."},
	{"send.buffer.bytes", "That is the Java client's. Set socket.send.buffer.bytes."},
	{"receive.buffer.bytes", "That is the Java client's. Set socket.receive.buffer.bytes."},
	{"metadata.max.age.ms", "Set topic.metadata.refresh.interval.ms instead."},
	{"session.timeout.ms", "Leave it out: it is a consumer's property."},
	{"group.id", "Leave it out: it is a consumer's property."},
	{NULL},
};

const SinkType kafka_sink_type = {
	.name = "kafka",
	.display_name = "Kafka",
	.library_name = "librdkafka",
	.brokers_option = KAFKA_BROKERS,
	.brokers_example = "localhost:9092",
	.options = options,
	.aliases = aliases,
	.hints = hints,
};
