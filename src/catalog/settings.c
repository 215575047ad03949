/*
 * settings.c
 *		An outbox's settings, which are the OPTIONS of its foreign table.
 *
 * Parsing looks nothing up in the catalogs: a restore creates the table before what its settings name.
 */
#include "postgres.h"

#include "compat.h"

#include <ctype.h>

#include "catalog/event.h"
#include "catalog/settings.h"
#include "catalog/topic.h"
#include "commands/defrem.h"
#include "mb/pg_wchar.h"
#include "util/duration.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/json.h"
#include "utils/varlena.h"

#define MAX_HEADER_NAME_LENGTH 255
#define DIGITS "0123456789"

static bool
is_none(const char *text)
{
	static const char *const spellings[] = {"", "none", "null", "false", "off"};

	for (size_t i = 0; i < lengthof(spellings); i++)
		if (pg_strcasecmp(text, spellings[i]) == 0)
			return true;
	return false;
}

/* "maxEventSize", "max-event-size" and "max.event.size" all match max_event_size. */
static bool
matches_keyword(const char *typed, const char *name)
{
	for (const char *c = input_normalize_keyword(typed);; c++, name++)
	{
		c += strspn(c, "_.");
		name += strspn(name, "_");
		if (*c != *name || *c == '\0')
			return *c == *name;
	}
}

/* Some serialisers write 12 as 12.0. */
static char *
strip_zero_fraction(char *text)
{
	char *fraction = text + strspn(text, "-" DIGITS);

	if (fraction > text && strcmp(fraction, ".0") == 0)
		*fraction = '\0';
	return text;
}

static const char *
parse_name(const Setting *setting, const char *text, void *field)
{
	*(char **) field = pstrdup(text);
	return text[0] != '\0' && strlen(text) < NAMEDATALEN ? text : NULL;
}

static const char *
parse_role(const Setting *setting, const char *text, void *field)
{
	*(char **) field = NULL;
	return is_none(text) ? "" : parse_name(setting, text, field);
}

static const char *
parse_table(const Setting *setting, const char *text, void *field)
{
	List *parts;

	*(char **) field = is_none(text) ? NULL : pstrdup(text);
	return SplitIdentifierString(pstrdup(text), '.', &parts) && list_length(parts) <= 2 ? text : NULL;
}

static const char *
parse_template(const Setting *setting, const char *text, void *field)
{
	topic_check_template(pg_server_to_any(text, (int) strlen(text), PG_UTF8));
	*(char **) field = pstrdup(text);
	return text;
}

/* One pattern for a JSON array of them; NULL if it is anything else. */
static const char *
join_patterns(const char *array)
{
	Datum parsed;
	JsonbValue *element;
	char *joined = NULL;

	if (!input_try_call(jsonb_in, CStringGetDatum(array), &parsed))
		return NULL;
	for (uint32 i = 0; (element = getIthJsonbValueFromContainer(&DatumGetJsonbP(parsed)->root, i)); i++)
	{
		char *pattern;

		if (element->type != jbvString)
			return NULL;
		pattern = input_trim(input_get_json_text(element));
		joined = joined ? psprintf("%s|%s", joined, pattern) : pattern;
	}
	return joined;
}

static const char *
parse_pattern(const Setting *setting, const char *text, void *field)
{
	/* A JSON array would also parse as a bracket expression. */
	if (strncmp(text, "[\"", 2) == 0)
		text = join_patterns(text);
	if (text == NULL)
		return NULL;
	topic_check_pattern(text);
	*(char **) field = text[0] == '\0' ? NULL : pstrdup(text);
	return text;
}

static const char *
parse_choice(const Setting *setting, const char *text, void *field)
{
	for (int i = 0; setting->choices[i]; i++)
	{
		if (matches_keyword(text, setting->choices[i]))
		{
			*(int *) field = i;
			return setting->choices[i];
		}
	}
	return NULL;
}

/* YAML turns off into false. */
static const char *
parse_validate(const Setting *setting, const char *text, void *field)
{
	bool enabled;

	if (parse_bool(text, &enabled))
		text = enabled ? "error" : "off";
	return parse_choice(setting, text, field);
}

static const char *
parse_boolean(const Setting *setting, const char *text, void *field)
{
	if (!parse_bool(text, field))
		return NULL;
	return *(bool *) field ? "true" : "false";
}

/* PostgreSQL reads 7 as seconds and 6M as minutes, which may not be what was meant. */
static bool
has_clear_unit(const char *duration)
{
	bool found = false;

	for (const char *c = duration; *c; c++)
	{
		if (*c == 'M' && !isalpha((unsigned char) c[1]) && duration[0] != 'P')
			return false;
		found |= isalpha((unsigned char) *c) || *c == ':';
	}
	return found;
}

static const char *
parse_duration(const Setting *setting, const char *typed, void *field)
{
	const char *text = input_normalize_spaces(typed);
	int64 micros;

	if (!duration_parse(text, &micros) || (micros > 0 && !has_clear_unit(text)))
		return NULL;
	*(int64 *) field = micros;
	return text;
}

/* The form that pg_size_bytes() parses, whose GB is the G, Gi and GiB of other tools.  NULL if ambiguous. */
static const char *
normalize_size(const char *typed)
{
	char *text = strip_zero_fraction(input_normalize_spaces(typed));
	int length = (int) strspn(text, "." DIGITS);
	const char *unit = input_normalize_keyword(text + length);

	/* 500.000 may be half a million. */
	if (unit[0] == '\0' || strcmp(unit, "b") == 0)
		return strchr(text, '.') ? NULL : pnstrdup(text, length);
	if (strchr("kmgt", unit[0]) &&
		(unit[1] == '\0' || strcmp(unit + 1, "i") == 0 || strcmp(unit + 1, "ib") == 0))
		return psprintf("%.*s %cB", length, text, pg_ascii_toupper(unit[0]));
	return text;
}

static const char *
parse_size(const Setting *setting, const char *typed, void *field)
{
	const char *text = is_none(typed) ? "none" : normalize_size(typed);
	Datum parsed = Int64GetDatum(0);

	if (text == NULL)
		return NULL;
	if (!is_none(text) &&
		(!input_try_call(pg_size_bytes, CStringGetTextDatum(text), &parsed) || DatumGetInt64(parsed) <= 0))
		return NULL;
	*(int64 *) field = DatumGetInt64(parsed);
	return text;
}

static const char *
parse_event_size(const Setting *setting, const char *text, void *field)
{
	const char *normalized = is_none(text) ? NULL : parse_size(setting, text, field);

	return normalized && *(int64 *) field <= MAX_EVENT_SIZE_LIMIT ? normalized : NULL;
}

static const char *
parse_header_name(const Setting *setting, const char *text, void *field)
{
	char *name = pg_server_to_any(pstrdup(text), (int) strlen(text), PG_UTF8);

	/* true asks for the header, but does not name it. */
	if (strlen(name) > MAX_HEADER_NAME_LENGTH || strcmp(name, "id") == 0 || pg_strcasecmp(name, "true") == 0)
		return NULL;
	*(Bytes *) field = is_none(text) ? NULL_BYTES : bytes_of_cstring(name);
	return is_none(text) ? "" : text;
}

/* A JSON array, or just the names. */
static const char *
parse_indexes(const Setting *setting, const char *text, void *field)
{
	static const char *const spellings[] = {"[]", "[\"id\"]", "[\"aggregate_id\"]",
											"[\"id\", \"aggregate_id\"]"};
	const char *separators = "[]{}\"', \t\r\n";
	int indexes = 0;
	char *rest;

	for (char *name = strtok_r(pstrdup(text), separators, &rest); name;
		 name = strtok_r(NULL, separators, &rest))
	{
		if (matches_keyword(name, "id"))
			indexes |= INDEX_ID;
		else if (matches_keyword(name, "aggregate_id"))
			indexes |= INDEX_AGGREGATE_ID;
		else if (!is_none(name))
			return NULL;
	}
	*(int *) field = indexes;
	return spellings[indexes];
}

/* Not parse_int(), which rounds 1.5 and reads 010 as octal. */
static bool
parse_count(const char *text, int *count)
{
	double number;

	if (!parse_real(text, &number, 0, NULL) || (number != -1 && (number < 1 || number > PG_INT16_MAX)))
		return false;
	*count = (int) number;
	return *count == number;
}

static bool
parse_object(const char *text, List **members)
{
	Datum parsed;
	ListCell *cell;

	if (!input_try_call(jsonb_in, CStringGetDatum(text), &parsed) ||
		!JB_ROOT_IS_OBJECT(DatumGetJsonbP(parsed)))
		return false;
	*members = input_get_json_members(DatumGetJsonbP(parsed), "setting");
	foreach (cell, *members)
	{
		DefElem *member = lfirst(cell);

		member->defname = input_trim(member->defname);
		if (member->arg == NULL)
			*members = foreach_delete_current(*members, cell);
		else
			strVal(member->arg) = strip_zero_fraction(input_trim(strVal(member->arg)));
	}
	return true;
}

static const char *
format_create_topics(const CreateTopics *create)
{
	StringInfoData members;
	ListCell *cell;

	initStringInfo(&members);
	if (create->partitions != -1)
		appendStringInfo(&members, ", \"partitions\": %d", create->partitions);
	if (create->replication_factor != -1)
		appendStringInfo(&members, ", \"replication_factor\": %d", create->replication_factor);
	foreach (cell, create->config)
	{
		appendStringInfoString(&members, foreach_current_index(cell) == 0 ? ", \"config\": {" : ", ");
		escape_json(&members, lfirst_node(DefElem, cell)->defname);
		appendStringInfoString(&members, ": ");
		escape_json(&members, defGetString(lfirst(cell)));
	}
	return members.len == 0 ? "true"
							: psprintf("{%s%s}", members.data + strlen(", "), create->config ? "}" : "");
}

static const char *
parse_create_topics(const Setting *setting, const char *text, void *field)
{
	CreateTopics *create = palloc(sizeof(CreateTopics));
	List *members = NIL;
	ListCell *cell;
	bool enabled = !is_none(text);

	if (enabled && !parse_bool(text, &enabled))
	{
		if (!parse_object(text, &members))
			return NULL;
		enabled = true;
	}

	*create = (CreateTopics){.partitions = -1, .replication_factor = -1};
	foreach (cell, members)
	{
		char *name = lfirst_node(DefElem, cell)->defname;
		char *value = defGetString(lfirst(cell));

		if (!((matches_keyword(name, "partitions") && parse_count(value, &create->partitions)) ||
			  (matches_keyword(name, "replication_factor") &&
			   parse_count(value, &create->replication_factor)) ||
			  (matches_keyword(name, "config") && parse_object(value, &create->config))))
			return NULL;
	}
	*(CreateTopics **) field = enabled ? create : NULL;
	return enabled ? format_create_topics(create) : "false";
}

#define FIELD(name) offsetof(OutboxSettings, name)
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

const Setting outbox_settings[] = {
	{"cluster", "kafka", parse_name, FIELD(cluster), NULL, "the name that was given to outbox_connect()",
	 "The cluster that receives the events"},
	{"topic", "outbox.event.{aggregate_type}", parse_template, FIELD(topic), NULL, "a topic name",
	 "The topic of an event that names none"},
	{"allowed_topics", NULL, parse_pattern, FIELD(allowed_topics), NULL,
	 "a regular expression, or an array of them", "A regular expression that every topic must match whole"},
	{"create_topics", NULL, parse_create_topics, FIELD(create_topics), NULL,
	 "true, false, or an object such as {\"partitions\": 6, \"replication_factor\": 3, \"config\": {}}",
	 "How to create a missing topic"},
	{"delivery", "at_least_once", parse_choice, FIELD(delivery), CHOICES("at_least_once", "exactly_once"),
	 "at_least_once or exactly_once", "Whether a crash may repeat events"},
	{"on_reject", "hold_key", parse_choice, FIELD(on_reject), CHOICES("hold_key", "continue"),
	 "hold_key or continue", "Whether later events of a dead letter's key wait for it"},
	{"retention", "24 hours", parse_duration, FIELD(retention), NULL,
	 "0, or up to 100 years with a unit, such as \"90 minutes\" or \"7 days\"",
	 "How long delivered events are kept"},
	{"indexes", NULL, parse_indexes, FIELD(indexes), NULL, "[\"id\"], [\"aggregate_id\"], both, or []",
	 "The columns by which look-ups are fast"},
	{"archive", NULL, parse_table, FIELD(archive), NULL, "the name of a table",
	 "A table that receives events before they are removed"},
	{"max_event_size", "1000000", parse_event_size, FIELD(max_event_size), NULL,
	 "a size of up to 64 MB, such as 1000000 or \"2 MB\"", "The largest key, value and headers of one event"},
	{"max_size", NULL, parse_size, FIELD(max_size), NULL, "a size such as \"10 GB\", or null",
	 "The size of storage past which emitting fails"},
	{"tombstones", "false", parse_boolean, FIELD(tombstones), NULL, "true or false",
	 "Whether a null payload is sent as a null value"},
	{"validate", "error", parse_validate, FIELD(validate), CHOICES("error", "warn", "off"),
	 "error, warn or off", "What the violation of a schema does"},
	{"format", "raw", parse_choice, FIELD(format),
	 CHOICES("raw", "connect_json", "connect_json_schema", "cloudevents", "cloudevents_json"),
	 "raw, connect_json, connect_json_schema, cloudevents or cloudevents_json",
	 "The form of a record's value"},
	{"key_format", "raw", parse_choice, FIELD(key_format),
	 CHOICES("raw", "connect_json", "connect_json_schema"), "raw, connect_json or connect_json_schema",
	 "The form of a record's key"},
	{"type_header", "type", parse_header_name, FIELD(type_header), NULL,
	 "a header name of up to 255 bytes other than \"id\", or \"\"", "The header that carries the event type"},
	{"time_header", NULL, parse_header_name, FIELD(time_header), NULL,
	 "a header name of up to 255 bytes other than \"id\", or \"\"",
	 "The header that carries the time of commit"},
	{"operators", NULL, parse_role, FIELD(operators), NULL, "the name of a role, or null",
	 "A role that may pause, resume, retry, discard, skip, cancel and replay"},
	{NULL},
};

const Setting *
setting_find(const char *typed)
{
	StringInfoData names;

	for (const Setting *setting = outbox_settings; setting->name; setting++)
		if (matches_keyword(typed, setting->name))
			return setting;

	initStringInfo(&names);
	for (const Setting *setting = outbox_settings; setting->name; setting++)
		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "", setting->name);
	ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME), errmsg("unknown outbox setting \"%s\"", typed),
			errhint("The settings are: %s.", names.data));
}

static const char *
parse_setting(const Setting *setting, const char *typed, OutboxSettings *settings)
{
	const char *normalized = setting->parse(setting, input_trim(typed), (char *) settings + setting->offset);

	if (normalized == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for outbox setting \"%s\": \"%s\"", setting->name, typed),
				errhint("It takes %s.", setting->expects));
	return normalized;
}

const char *
setting_normalize(const Setting *setting, const char *typed)
{
	OutboxSettings scratch;

	return parse_setting(setting, typed, &scratch);
}

void
settings_parse(List *options, OutboxSettings *settings)
{
	ListCell *cell;

	memset(settings, 0, sizeof(*settings));
	for (const Setting *setting = outbox_settings; setting->name; setting++)
		if (setting->default_value)
			parse_setting(setting, setting->default_value, settings);
	foreach (cell, options)
		parse_setting(setting_find(lfirst_node(DefElem, cell)->defname), defGetString(lfirst(cell)),
					  settings);
}

const char *
settings_get_operators(List *options)
{
	char *role = NULL;
	ListCell *cell;

	foreach (cell, options)
		if (matches_keyword(lfirst_node(DefElem, cell)->defname, "operators"))
			(void) parse_role(NULL, input_trim(defGetString(lfirst(cell))), &role);
	return role;
}
