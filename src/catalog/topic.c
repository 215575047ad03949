/*
 * topic.c
 *		Topic names, and the templates that they come from.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_collation.h"
#include "catalog/topic.h"
#include "mb/pg_wchar.h"
#include "regex/regex.h"
#include "utils/builtins.h"

static const char *const placeholders[TOPIC_PLACEHOLDERS] = {
	[TOPIC_AGGREGATE_TYPE] = "{aggregate_type}",
	[TOPIC_EVENT_TYPE] = "{event_type}",
	[TOPIC_SCHEMA] = "{schema}",
	[TOPIC_DATABASE] = "{database}",
};

bool
topic_is_valid_character(char c)
{
	return (c >= 'a' && c <= 'z') || c == '.' || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
		   c == '_' || c == '-';
}

static inline bool
starts_with(Bytes name, const char *prefix)
{
	return (size_t) name.len >= strlen(prefix) && memcmp(name.data, prefix, strlen(prefix)) == 0;
}

/* Control characters would let a name forge lines in the server log. */
static char *
make_printable(Bytes name)
{
	int len = pg_encoding_mbcliplen(PG_UTF8, name.data, name.len, MAX_TOPIC_LENGTH + 1);
	char *copy = pnstrdup(name.data, len);

	for (char *c = copy; *c; c++)
		if ((unsigned char) *c < ' ')
			*c = '?';
	return pg_any_to_server(copy, (int) strlen(copy), PG_UTF8);
}

static const char *
find_name_error(Bytes name)
{
	if (name.len == 0 || name.len > MAX_TOPIC_LENGTH)
		return "A topic name has from 1 to " CppAsString2(MAX_TOPIC_LENGTH) " characters.";
	for (int i = 0; i < name.len; i++)
		if (!topic_is_valid_character(name.data[i]))
			return "A topic name can contain only letters, digits, \".\", \"_\" and \"-\".";
	if (name.len <= 2 && name.data[0] == '.' && name.data[name.len - 1] == '.')
		return "A topic name cannot be \".\" or \"..\".";
	if (starts_with(name, "__") || starts_with(name, CURSOR_TOPIC_PREFIX))
		return "Names that start with \"__\" or \"" CURSOR_TOPIC_PREFIX "\" are reserved.";
	return NULL;
}

void
topic_check_name(Bytes name)
{
	const char *detail = find_name_error(name);

	if (detail)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid topic name \"%s\"", make_printable(name)), errdetail_internal("%s", detail),
				errhint("Change the aggregate type or the setting \"topic\", or pass another topic."));
}

void
topic_check_template(const char *template)
{
	Bytes samples[TOPIC_PLACEHOLDERS];
	StringInfoData name;
	const char *detail;

	for (int i = 0; i < TOPIC_PLACEHOLDERS; i++)
		samples[i] = bytes_of_cstring("x");
	initStringInfo(&name);
	topic_expand(&name, template, samples);
	detail = find_name_error(bytes_of(name.data, name.len));
	if (detail)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid topic template \"%s\"", make_printable(bytes_of_cstring(template))),
				errdetail_internal("%s", detail),
				strstr(template, "${")
					? errhint("Write a placeholder without \"$\", as in {aggregate_type}.")
					: errhint("Use a template such as \"outbox.event.{aggregate_type}\"."));
}

static bool
matches_pattern(Bytes name, const char *pattern)
{
	return RE_compile_and_execute(cstring_to_text(psprintf("^(?:%s)$", pattern)),
								  unconstify(char *, name.data), name.len, REG_ADVANCED, C_COLLATION_OID, 0,
								  NULL);
}

void
topic_check_allowed(Bytes name, const char *pattern)
{
	if (pattern && !matches_pattern(name, pattern))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("topic \"%s\" is not allowed in this outbox", make_printable(name)),
				errdetail("The whole name must match the regular expression \"%s\".", pattern),
				errhint("Use another topic, or change the setting \"allowed_topics\"."));
}

static void
add_pattern_hint(void *arg)
{
	errhint("The setting \"allowed_topics\" takes a regular expression, such as \"orders\\..*|invoices\".");
}

void
topic_check_pattern(const char *pattern)
{
	ErrorContextCallback callback = {.previous = error_context_stack, .callback = add_pattern_hint};

	error_context_stack = &callback;
	/* Compile it without the anchors too, which "a)|(b" would otherwise escape. */
	RE_compile_and_cache(cstring_to_text(pattern), REG_ADVANCED, C_COLLATION_OID);
	matches_pattern(bytes_of_cstring(""), pattern);
	error_context_stack = callback.previous;
}

void
topic_expand(StringInfo out, const char *template, const Bytes values[TOPIC_PLACEHOLDERS])
{
	const char *brace;

	while ((brace = strchr(template, '{')) != NULL)
	{
		int i = 0;

		while (i < TOPIC_PLACEHOLDERS && pg_strncasecmp(brace, placeholders[i], strlen(placeholders[i])) != 0)
			i++;
		if (i == TOPIC_PLACEHOLDERS)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unknown placeholder in the topic template at \"%s\"", brace),
					errhint("Use {aggregate_type}, {event_type}, {schema} or {database}."));
		if (values[i].len == 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
					errmsg("topic name needs %s, which is %s", placeholders[i],
						   values[i].data ? "empty" : "null"),
					errhint("Give it a value, or pass a topic."));

		appendBinaryStringInfo(out, template, (int) (brace - template));
		appendBinaryStringInfo(out, values[i].data, values[i].len);
		template = brace + strlen(placeholders[i]);
	}
	appendStringInfoString(out, template);
}
