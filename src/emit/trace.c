/*
 * trace.c
 *		W3C trace context, which lets a consumer's span join the emitter's trace.
 *
 * Tracing must never abort a transaction, so nothing here raises an error, not even SET.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "emit/trace.h"
#include "emit/trace_lists.h"
#include "parser/scansup.h"
#include "tcop/tcopprot.h"
#include "util/ascii.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#define TRACEPARENT "traceparent"
#define TRACESTATE "tracestate"
#define BAGGAGE "baggage"

/* Version, trace id, parent id and flags. */
#define PARENT_FORM "xx-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx"
#define PARENT_LENGTH ((int) sizeof(PARENT_FORM) - 1)
#define TRACE_ID_OFFSET 3
#define TRACE_ID_LENGTH 32
#define PARENT_ID_OFFSET 36
#define PARENT_ID_LENGTH 16
#define FLAGS_OFFSET 53

/* The other flags are reserved, and must be sent as zero. */
#define FLAG_SAMPLED 0x01
#define FLAG_RANDOM 0x02

struct TraceContext
{
	char parent[PARENT_LENGTH + 1];
	char state[TRACESTATE_MAX_LENGTH];
	int state_length;
};

static char *parent_setting;
static char *state_setting;
static bool settings_changed = true;

/* The last statement that was searched.  Its address alone is not enough: the next one may have the same. */
static struct
{
	const char *text;
	TimestampTz started_at;
	bool traced;
	TraceContext context;
} statement;

static void
assign_trace_setting(const char *value, void *extra)
{
	settings_changed = true;
}

void
trace_define_settings(void)
{
	DefineCustomStringVariable("outbox.traceparent", "Sets the W3C traceparent of emitted events.", NULL,
							   &parent_setting, "", PGC_USERSET, GUC_NOT_IN_SAMPLE, NULL,
							   assign_trace_setting, NULL);
	DefineCustomStringVariable("outbox.tracestate", "Sets the W3C tracestate of emitted events.", NULL,
							   &state_setting, "", PGC_USERSET, GUC_NOT_IN_SAMPLE, NULL, assign_trace_setting,
							   NULL);
}

static bool
parse_parent(TraceContext *context, Bytes text)
{
	char *parent = context->parent;
	bool is_later_version;
	long flags;

	if (text.len < PARENT_LENGTH)
		return false;
	for (int i = 0; i < PARENT_LENGTH; i++)
	{
		char c = text.data[i] >= 'A' && text.data[i] <= 'F' ? text.data[i] + ('a' - 'A') : text.data[i];

		if (PARENT_FORM[i] == '-' ? c != '-' : !((c >= '0' && c <= '9') || (c >= 'a' && c <= 'f')))
			return false;
		parent[i] = c;
	}
	parent[PARENT_LENGTH] = '\0';

	if (strncmp(parent, "ff", 2) == 0 || strspn(parent + TRACE_ID_OFFSET, "0") == TRACE_ID_LENGTH ||
		strspn(parent + PARENT_ID_OFFSET, "0") == PARENT_ID_LENGTH)
		return false;

	/* A later version may have further fields.  The known ones make a context of version 00. */
	is_later_version = strncmp(parent, "00", 2) != 0;
	if (text.len > PARENT_LENGTH && (!is_later_version || text.data[PARENT_LENGTH] != '-'))
		return false;
	flags = strtol(parent + FLAGS_OFFSET, NULL, 16) & (FLAG_SAMPLED | (is_later_version ? 0 : FLAG_RANDOM));
	parent[0] = parent[1] = parent[FLAGS_OFFSET] = '0';
	parent[FLAGS_OFFSET + 1] = (char) ('0' + flags);
	return true;
}

static bool
parse_context(TraceContext *context, Bytes parent, Bytes state)
{
	if (!parse_parent(context, bytes_trim(parent)))
		return false;
	context->state_length = trace_clean_state(state, context->state);
	return true;
}

/* Python's sqlcommenter doubles each "%" for a driver that does not always undo that. */
static Bytes
decode_url(Bytes text)
{
	char *decoded = palloc(text.len + 1);
	int length = 0;

	for (int i = 0; i < text.len; i++)
	{
		const char *c = text.data + i;

		if (c[0] == '%' && i + 2 < text.len && isxdigit((unsigned char) c[1]) &&
			isxdigit((unsigned char) c[2]))
		{
			length += (int) hex_decode(c + 1, 2, decoded + length);
			i += 2;
		}
		else if (c[0] != '%' || i + 1 == text.len || c[1] != '%')
			decoded[length++] = c[0];
	}
	return bytes_of(decoded, length);
}

/* The value of key='value' among a comment's tags, or of Rails' older key:value. */
static Bytes
find_tag(Bytes comment, const char *key)
{
	int key_length = (int) strlen(key);

	while (comment.len > 0)
	{
		Bytes tag = bytes_trim(bytes_split(&comment, ','));

		if (tag.len > key_length && bytes_equal_ignoring_case(bytes_of(tag.data, key_length), key) &&
			strchr("=:", tag.data[key_length]))
		{
			Bytes value = bytes_trim(bytes_of(tag.data + key_length + 1, tag.len - key_length - 1));

			if (value.len >= 2 && value.data[0] == '\'' && value.data[value.len - 1] == '\'')
				value = bytes_of(value.data + 1, value.len - 2);
			return decode_url(value);
		}
	}
	return NULL_BYTES;
}

static bool
parse_comment(TraceContext *context, const char *start, const char *end)
{
	Bytes comment = bytes_of(start, (int) (end - start));

	return parse_context(context, find_tag(comment, TRACEPARENT), find_tag(comment, TRACESTATE));
}

static bool
search_leading_comments(TraceContext *context, const char *text)
{
	for (;;)
	{
		const char *end;

		while (scanner_isspace(*text))
			text++;
		if (strncmp(text, "/*", 2) != 0 || (end = strstr(text + 2, "*/")) == NULL)
			return false;
		if (parse_comment(context, text + 2, end))
			return true;
		text = end + 2;
	}
}

static bool
search_trailing_comments(TraceContext *context, const char *text)
{
	int end = (int) strlen(text);

	for (;;)
	{
		int start;

		while (end > 0 && (scanner_isspace(text[end - 1]) || text[end - 1] == ';'))
			end--;
		if (end < 4 || strncmp(text + end - 2, "*/", 2) != 0)
			return false;
		for (start = end - 4; text[start] != '/' || text[start + 1] != '*'; start--)
			if (start == 0)
				return false;
		if (parse_comment(context, text + start + 2, text + end - 2))
			return true;
		end = start;
	}
}

/* Only comments at either end count, so that the text of a payload is never taken for one. */
static const TraceContext *
find_statement_context(void)
{
	if (debug_query_string == NULL)
		return NULL;
	if (statement.text != debug_query_string || statement.started_at != GetCurrentStatementStartTimestamp())
	{
		statement.traced = search_trailing_comments(&statement.context, debug_query_string) ||
						   search_leading_comments(&statement.context, debug_query_string);
		statement.text = debug_query_string;
		statement.started_at = GetCurrentStatementStartTimestamp();
	}
	return statement.traced ? &statement.context : NULL;
}

const TraceContext *
trace_get_current(void)
{
	static TraceContext settings_context;
	static bool settings_valid;

	if (unlikely(settings_changed))
	{
		settings_valid = parse_context(&settings_context, bytes_of_cstring(parent_setting),
									   bytes_of_cstring(state_setting));
		settings_changed = false;
	}
	return settings_valid ? &settings_context : find_statement_context();
}

static void
append_context(StringInfo headers, const TraceContext *context)
{
	event_append_header(headers, bytes_of_cstring(TRACEPARENT), bytes_of(context->parent, PARENT_LENGTH));
	if (context->state_length > 0)
		event_append_header(headers, bytes_of_cstring(TRACESTATE),
							bytes_of(context->state, context->state_length));
}

/* A header of that name without any key=value pair is the application's own data. */
static bool
is_baggage(Bytes name, Bytes value)
{
	return bytes_equal_ignoring_case(name, BAGGAGE) && value.len > 0 &&
		   memchr(value.data, '=', value.len) != NULL;
}

/* Clean the baggage, and put the context at the index of the first header that it replaces. */
static Bytes
rewrite_headers(Bytes headers, const TraceContext *context)
{
	StringInfoData replaced;
	Bytes name;
	Bytes value;

	initStringInfo(&replaced);
	while (event_pop_header(&headers, &name, &value))
	{
		if (is_baggage(name, value))
		{
			value = trace_clean_baggage(value);
			if (value.len > 0)
				event_append_header(&replaced, bytes_of_cstring(BAGGAGE), value);
		}
		else if (!bytes_equal_ignoring_case(name, TRACEPARENT) &&
				 !bytes_equal_ignoring_case(name, TRACESTATE))
			event_append_header(&replaced, name, value);
		else if (context)
		{
			append_context(&replaced, context);
			context = NULL;
		}
	}
	if (context)
		append_context(&replaced, context);
	return replaced.len > 0 ? bytes_of(replaced.data, replaced.len) : NULL_BYTES;
}

void
trace_apply(Event *event, const TraceContext *fallback)
{
	Bytes headers = event->headers;
	Bytes parent = NULL_BYTES;
	Bytes state = NULL_BYTES;
	Bytes name;
	Bytes value;
	bool has_own = false;
	TraceContext given;

	while (headers.len > 0 && event_pop_header(&headers, &name, &value))
	{
		Bytes *field = bytes_equal_ignoring_case(name, TRACEPARENT)	 ? &parent
					   : bytes_equal_ignoring_case(name, TRACESTATE) ? &state
																	 : NULL;

		if (field)
			*field = value;
		has_own |= field != NULL || is_baggage(name, value);
	}

	if (has_own || fallback)
		event->headers =
			rewrite_headers(event->headers, parse_context(&given, parent, state) ? &given : fallback);
}
