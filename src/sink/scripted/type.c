/*
 * type.c
 *		The scripted sink's type and options.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/scripted/type.h"

#ifdef OUTBOX_TESTING

static const SinkOption options[] = {
	{"output.directory", SINK_OPTION_TEXT},
	{"gapless", SINK_OPTION_BOOLEAN},  /* never store a message before an earlier one of its topic */
	{"key.gate", SINK_OPTION_BOOLEAN}, /* ask for the key gate */
	{NULL},
};

const SinkType scripted_sink_type = {
	.name = "scripted",
	.display_name = "scripted",
	.library_name = "PostgreSQL",
	.brokers_option = "output.directory",
	.brokers_example = "/tmp/messages",
	.options = options,
	.aliases = (const SinkOptionAlias[]){{NULL}},
	.hints = (const SinkOptionHint[]){{NULL}},
};

#endif
