/*
 * broker_list.h
 *		The value of bootstrap.servers.
 */
#ifndef OUTBOX_SINK_KAFKA_BROKER_LIST_H
#define OUTBOX_SINK_KAFKA_BROKER_LIST_H

#include "nodes/pg_list.h"

/* "host:port,host:port" from a list in any common notation.  ERROR if it is invalid. */
extern char *broker_list_normalize(const char *input);

/* The URL schemes that broker_list_normalize() leaves out, as lower-case C strings. */
extern List *broker_list_get_schemes(const char *input);

/* True if a normalized list contains this "host:port". */
extern bool broker_list_contains(const char *list, const char *address);

#endif
