/*
 * properties.h
 *		Validates a cluster's properties: the option callbacks of SinkRoutine.
 */
#ifndef OUTBOX_SINK_KAFKA_PROPERTIES_H
#define OUTBOX_SINK_KAFKA_PROPERTIES_H

#include "nodes/pg_list.h"
#include "sink/type.h"

extern char *properties_normalize(const SinkOption *option, const char *input, bool is_ddl);
extern List *properties_derive(List *inputs, List *changes, List *stored_options);
extern void properties_validate(List *properties, List *changes);

#endif
