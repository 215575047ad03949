/*
 * arguments.c
 *		What the functions that act on stored events have in common.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/topic.h"
#include "commands/arguments.h"
#include "emit/convert.h"
#include "util/input.h"
#include "utils/builtins.h"

bool
argument_get_flag(FunctionCallInfo fcinfo, int argument)
{
	return !PG_ARGISNULL(argument) && PG_GETARG_BOOL(argument);
}

char *
argument_get_topic(FunctionCallInfo fcinfo, int argument)
{
	return PG_ARGISNULL(argument) ? NULL : input_trim(TextDatumGetCString(PG_GETARG_DATUM(argument)));
}

char *
argument_get_new_topic(FunctionCallInfo fcinfo, int argument, const Outbox *outbox)
{
	char *topic = argument_get_topic(fcinfo, argument);

	if (topic)
	{
		topic_check_name(convert_text(bytes_of_cstring(topic)));
		topic_check_allowed(bytes_of_cstring(topic), outbox->settings.allowed_topics);
	}
	return topic;
}

char *
argument_format_event_count(int64 count)
{
	return psprintf("%lld event%s", (long long) count, count == 1 ? "" : "s");
}
