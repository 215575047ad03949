/*
 * registry.h
 *		The types of sink, and the loading of their modules.
 */
#ifndef OUTBOX_SINK_REGISTRY_H
#define OUTBOX_SINK_REGISTRY_H

#include "sink/sink.h"

/*
 * The reserved option of a foreign server that names its type.  Without it, a cluster has the default type.
 */
#define SINK_TYPE_OPTION "outbox.sink"

/* The type of the cluster that has these properties.  ERROR if they name an unknown one. */
extern const SinkType *sink_registry_get_type(const List *properties);

/* A shallow copy of the list without SINK_TYPE_OPTION, which modules never see. */
extern List *sink_registry_strip_type(const List *properties);

/* Loads the type's module on first use.  NULL, with *error filled, if it is missing or incompatible. */
extern const SinkRoutine *sink_registry_try_load(const SinkType *type, SinkError *error);

/* The same, but raises an ERROR. */
extern const SinkRoutine *sink_registry_load(const SinkType *type);

/* sink_type_match_secret_name() for all types.  Loads no module, and raises no error. */
extern size_t sink_registry_match_secret_name(const char *text);

#endif
