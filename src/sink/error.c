/*
 * error.c
 *		An error that a sink reports.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/error.h"

void
sink_error_sanitize_text(char *text)
{
	for (char *c = text; *c; c++)
		if (*c < ' ' || *c > '~')
			*c = '?';
}

void
sink_error_set(SinkError *error, SinkErrorScope scope, const char *hint, const char *format, ...)
{
	va_list arguments;

	error->scope = scope;
	error->topic = NULL;
	strlcpy(error->hint, hint, sizeof(error->hint));

	va_start(arguments, format);
	vsnprintf(error->message, sizeof(error->message), format, arguments);
	va_end(arguments);
	sink_error_sanitize_text(error->message);
}
