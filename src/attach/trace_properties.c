/*
 * trace_properties.c
 *		The column in which Debezium's outbox keeps a trace context.
 *
 * It is written by Properties.store(), which never continues a line.  What cannot be read is left out: a
 * trace is no reason to fail a transaction.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/trace_properties.h"
#include "format/wire_json.h"
#include "util/input.h"

#define BLANKS " \t\f"
#define TRACEPARENT_LENGTH 55

static const char *const trace_headers[] = {"traceparent", "tracestate", "baggage"};

/* These headers are printable ASCII, in which only punctuation is escaped. */
static Bytes
unescape_property(char *value)
{
	char *to = value;

	for (const char *from = value; *from; from++)
	{
		if (*from == '\\' && from[1] != '\0')
			from++;
		*to++ = *from;
	}
	return bytes_of(value, (int) (to - value));
}

static void
append_line(StringInfo headers, char *line)
{
	size_t name_length = strcspn(line, "=:" BLANKS);
	char *value = line + name_length;

	if (strlen(line) == TRACEPARENT_LENGTH && strspn(line, "0123456789abcdef-") == TRACEPARENT_LENGTH)
	{
		event_append_header(headers, LITERAL("traceparent"), bytes_of_cstring(line));
		return;
	}

	value += strspn(value, BLANKS);
	value += *value == '=' || *value == ':';
	value += strspn(value, BLANKS);
	for (size_t i = 0; i < lengthof(trace_headers) && *value != '\0'; i++)
		if (strlen(trace_headers[i]) == name_length &&
			pg_strncasecmp(line, trace_headers[i], name_length) == 0)
			event_append_header(headers, bytes_of_cstring(trace_headers[i]), unescape_property(value));
}

void
trace_properties_append_headers(StringInfo headers, Bytes properties)
{
	char *rest;

	for (char *line = strtok_r(pnstrdup(properties.data, properties.len), "\r\n", &rest); line;
		 line = strtok_r(NULL, "\r\n", &rest))
		append_line(headers, input_trim(line));
}
