/*
 * dispatch.c
 *		The entry points of sink.h that do more than call a callback.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/key_gate.h"
#include "sink/registry.h"

Sink *
sink_open(const SinkConfig *config)
{
	const SinkType *type = sink_registry_get_type(config->properties);
	const SinkRoutine *routine = sink_registry_load(type);
	SinkConfig module_config = *config;

	if (config->cursor_topic && routine->transactions == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a %s cluster does not support exactly-once delivery", type->display_name),
				errhint("Set \"delivery\" to at_least_once with outbox_alter()."));

	module_config.properties = sink_registry_strip_type(config->properties);
	return routine->is_gapless(module_config.properties) ? routine->open(&module_config)
														 : key_gate_open(routine, &module_config);
}

SinkLimits
sink_get_limits(const Sink *sink)
{
	SinkLimits limits = sink ? sink->routine->get_limits(sink) : SINK_MIN_LIMITS;

	limits.max_messages = Max(limits.max_messages, SINK_MIN_LIMITS.max_messages);
	limits.max_bytes = Max(limits.max_bytes, SINK_MIN_LIMITS.max_bytes);
	return limits;
}
