/*
 * type.c
 *		Look-ups in a sink type's options, and the normalization of their names and values.
 */
#include "postgres.h"

#include "compat.h"

#include "common/string.h"
#include "sink/type.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#define WORD_SEPARATORS "_- "

const SinkOption *
sink_type_find_option(const SinkType *type, const char *name)
{
	for (const SinkOptionAlias *alias = type->aliases; alias->alias; alias++)
		if (strcmp(alias->alias, name) == 0)
			name = alias->name;
	for (const SinkOption *option = type->options; option->name; option++)
		if (strcmp(option->name, name) == 0)
			return option;
	return NULL;
}

char *
sink_type_respell(char *text, bool upper_case, char separator)
{
	for (char *c = text; *c; c++)
		if (strchr(WORD_SEPARATORS, *c))
			*c = separator;
		else
			*c = (char) (upper_case ? pg_ascii_toupper(*c) : pg_ascii_tolower(*c));
	return text;
}

static const char *
get_unknown_option_hint(const SinkType *type, const char *name)
{
	int length = (int) strlen(name);
	int min_distance = Min(length / 2, 4) + 1;
	const char *closest_name = NULL;

	for (const SinkOptionHint *hint = type->hints; hint->prefix; hint++)
		if (strncmp(name, hint->prefix, strlen(hint->prefix)) == 0)
			return hint->hint;

	for (const SinkOption *option = type->options; option->name; option++)
	{
		int distance =
			varstr_levenshtein(name, length, option->name, (int) strlen(option->name), 1, 1, 1, true);

		/* "username" for "sasl.username" */
		if (length > 3 && strstr(option->name, name))
			distance = Min(distance, 2);
		if (distance < min_distance)
		{
			min_distance = distance;
			closest_name = option->name;
		}
	}
	return closest_name ? psprintf("Perhaps you meant \"%s\".", closest_name)
						: "The manual's page on connecting lists the properties.";
}

const SinkOption *
sink_type_resolve_option(const SinkType *type, const char *input)
{
	char *name = sink_type_respell(input_trim(input), false, '.');
	const SinkOption *option = sink_type_find_option(type, name);

	if (option)
		return option;

	/* What follows "=" in a pasted line may be a secret. */
	name[Min(strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789."), NAMEDATALEN)] = '\0';
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s property \"%s\" is not supported", type->display_name, name),
			errhint("%s", get_unknown_option_hint(type, name)));
	pg_unreachable();
}

bool
sink_type_is_secret(const SinkType *type, const char *name)
{
	const SinkOption *option = sink_type_find_option(type, name);

	return option && option->kind == SINK_OPTION_SECRET;
}

const char *
sink_type_get_file_target(const SinkType *type, const char *name)
{
	const SinkOption *option = sink_type_find_option(type, name);

	return option && option->kind == SINK_OPTION_SECRET_FILE ? option[-1].name : NULL;
}

const char *
sink_type_get_other_form(const SinkType *type, const char *name)
{
	const SinkOption *option = sink_type_find_option(type, name);

	if (option && option[1].kind == SINK_OPTION_SECRET_FILE)
		return option[1].name;
	return sink_type_get_file_target(type, name);
}

/* True if text starts with a spelling that sink_type_resolve_option() accepts for the name. */
static bool
starts_with_name(const char *text, const char *name)
{
	for (; *name; text++, name++)
		if ((char) pg_ascii_tolower(*text) != *name &&
			!(*name == '.' && *text && strchr(WORD_SEPARATORS, *text)))
			return false;
	return true;
}

size_t
sink_type_match_secret_name(const SinkType *type, const char *text)
{
	for (const SinkOption *option = type->options; option->name; option++)
		if (option->kind == SINK_OPTION_SECRET && starts_with_name(text, option->name))
			return strlen(option->name);
	for (const SinkOptionAlias *alias = type->aliases; alias->alias; alias++)
		if (starts_with_name(text, alias->alias) && sink_type_is_secret(type, alias->name))
			return strlen(alias->alias);
	return 0;
}

void
sink_type_report_invalid_value(const SinkType *type, const SinkOption *option, const char *detail,
							   const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for %s property \"%s\"", type->display_name, option->name),
			detail && option->kind != SINK_OPTION_SECRET ? errdetail("%s.", detail) : 0, errhint("%s", hint));
	pg_unreachable();
}

/* A client library may read "5s" as 5, and "010" as 8. */
static char *
normalize_number(const SinkType *type, const SinkOption *option, const char *text)
{
	char *end;
	double number = strtod(text, &end);

	if (end == text || *end != '\0' || text[strspn(text, "+-.0123456789eE")] != '\0' ||
		number < PG_INT32_MIN || number > PG_INT32_MAX)
		sink_type_report_invalid_value(type, option, NULL, "Give a number, without a unit.");
	if (option->kind == SINK_OPTION_INTEGER && number != (int) number)
		sink_type_report_invalid_value(type, option, NULL, "Give a whole number.");
	return psprintf("%.10g", number);
}

char *
sink_type_normalize_value(const SinkType *type, const SinkOption *option, const char *input)
{
	char *text = input_trim(input);
	bool boolean;

	if (text[0] == '\0')
		sink_type_report_invalid_value(type, option, "It is empty",
									   "To remove a property, set it to JSON null.");

	switch (option->kind)
	{
		case SINK_OPTION_TEXT:
		case SINK_OPTION_SECRET_FILE:
			break;
		case SINK_OPTION_SECRET:
			text = pstrdup(input);
			pg_strip_crlf(text);
			break;
		case SINK_OPTION_KEYWORD:
			return sink_type_respell(text, false, '_');
		case SINK_OPTION_BOOLEAN:
			if (!parse_bool(text, &boolean))
				sink_type_report_invalid_value(type, option, NULL, "Use true or false.");
			return pstrdup(boolean ? "true" : "false");
		case SINK_OPTION_INTEGER:
		case SINK_OPTION_DECIMAL:
			return normalize_number(type, option, text);
	}
	return text;
}
