/*
 * protocol.h
 *		Decides a cluster's security.protocol.
 */
#ifndef OUTBOX_SINK_KAFKA_PROTOCOL_H
#define OUTBOX_SINK_KAFKA_PROTOCOL_H

#include "nodes/parsenodes.h"

#define KAFKA_PROTOCOL "security.protocol"

/* The protocol of a cluster with these properties.  NULL if it has a SASL login but names no protocol. */
extern const char *protocol_get_effective(List *properties);

extern bool protocol_has_tls(const char *protocol);
extern bool protocol_has_sasl(const char *protocol);

/* True if the name is that of a protocol, such as "SASL_SSL", or a common synonym. */
extern bool protocol_is_name(const char *name);

/*
 * Return the protocol that the URL schemes of a broker list ask for, or NULL if they ask for none.
 * "configured" is the cluster's security.protocol, or NULL; is_given says that the same call sets or removes
 * it.  ERROR if the schemes conflict with each other or with "configured".
 */
extern const char *protocol_resolve_schemes(List *schemes, const char *configured, bool is_given);

/* ERROR if the named property would be ignored under the protocol that the properties name. */
extern void protocol_check_property(List *properties, const char *name);

#endif
