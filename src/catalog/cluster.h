/*
 * cluster.h
 *		A cluster of brokers: a foreign server, with its secrets in the PUBLIC user mapping.
 */
#ifndef OUTBOX_CATALOG_CLUSTER_H
#define OUTBOX_CATALOG_CLUSTER_H

#include "foreign/foreign.h"

#define CLUSTER_WRAPPER "outbox_kafka"

/* NULL unless a foreign server of this name exists and is a cluster. */
extern ForeignServer *cluster_find(const char *name);

/* The names of this database's clusters, as C strings. */
extern List *cluster_list_names(void);

/* The name of a cluster that equals this one apart from case, or NULL. */
extern const char *cluster_find_name_ignoring_case(const char *name);

/* True if outboxes that this role owns may send to the cluster. */
extern bool cluster_is_usable_by(const ForeignServer *cluster, Oid role);

/* The server's options and, in UTF-8, the secrets of its PUBLIC user mapping, as DefElems. */
extern List *cluster_get_properties(const ForeignServer *cluster);

#endif
