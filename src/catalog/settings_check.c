/*
 * settings_check.c
 *		Refuses new values of settings that are well-formed but cannot do what was meant.
 *
 * These checks are not part of parsing, because a value that an earlier version stored must still load and
 * restore.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/cluster.h"
#include "catalog/settings_check.h"
#include "catalog/topic.h"
#include "mb/pg_wchar.h"
#include "utils/acl.h"
#include "utils/builtins.h"

/* Every record has the header "id", whose name and value take this many bytes. */
#define ID_HEADER_SIZE 38

static SettingsCheckCallback check_callback;

static OUTBOX_NORETURN void
report_invalid_setting(const char *name, const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for outbox setting \"%s\"", name), errdetail_internal("%s", detail),
			errhint("%s", hint));
	pg_unreachable();
}

/* True for a word that was meant to turn a setting on or off, and not as a name. */
static bool
is_switch_word(const char *text)
{
	static const char *const words[] = {"true", "false", "yes", "no", "on", "off", "1", "0", "none", "null"};

	for (size_t i = 0; i < lengthof(words); i++)
		if (pg_strcasecmp(text, words[i]) == 0)
			return true;
	return false;
}

static void
check_cluster(const char *cluster, bool is_new_outbox)
{
	const char *similar_name;
	StringInfoData names;
	ListCell *cell;

	if (cluster_find(cluster))
		return;
	if (strpbrk(cluster, "[{,:"))
		report_invalid_setting(
			"cluster", psprintf("\"%s\" is a list or an address, not the name of one cluster.", cluster),
			"Give the name in the argument \"cluster\" of outbox_connect(). For several clusters, create an outbox for each.");

	initStringInfo(&names);
	foreach (cell, cluster_list_names())
		appendStringInfo(&names, "%s\"%s\"", names.len > 0 ? ", " : "", (char *) lfirst(cell));
	if (names.len == 0)
		return;

	/* A new outbox may precede its cluster, and has no delivery that a mistake could stop. */
	similar_name = cluster_find_name_ignoring_case(cluster);
	ereport(
		is_new_outbox && similar_name == NULL ? WARNING : ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
		errmsg("cluster \"%s\" does not exist", cluster), errdetail("The clusters are: %s.", names.data),
		similar_name
			? errhint("Names are case-sensitive: set \"cluster\" to \"%s\".", similar_name)
			: errhint(
				  "Set \"cluster\" to one of them, or define it with outbox_connect(brokers, cluster => %s).",
				  quote_literal_cstr(cluster)));
}

/* The topic of an event that names none, if its aggregate type and event type are both "sample". */
static Bytes
expand_topic_template(const Outbox *outbox, const char *sample)
{
	const Bytes values[TOPIC_PLACEHOLDERS] = {
		[TOPIC_AGGREGATE_TYPE] = bytes_of_cstring(sample),
		[TOPIC_EVENT_TYPE] = bytes_of_cstring(sample),
		[TOPIC_SCHEMA] = outbox->schema_name,
		[TOPIC_DATABASE] = outbox->database_name,
	};
	StringInfoData name;

	initStringInfo(&name);
	topic_expand(&name, outbox->settings.topic, values);
	return bytes_of(name.data, name.len);
}

static void
check_topic_template(const Outbox *outbox)
{
	if (is_switch_word(outbox->settings.topic))
		report_invalid_setting(
			"topic", psprintf("Every event would go to a topic named \"%s\".", outbox->settings.topic),
			"Give a topic name, or JSON null for the default.");
	topic_check_name(expand_topic_template(outbox, "x"));
}

/* If the template gives every event the same topic, "allowed_topics" must allow that. */
static void
check_constant_topic_allowed(const Outbox *outbox)
{
	Bytes topic = expand_topic_template(outbox, "x");

	if (topic.len == expand_topic_template(outbox, "xx").len)
		topic_check_allowed(topic, outbox->settings.allowed_topics);
}

/* Returns the last character of the bracket expression at text, which is part of a valid pattern. */
static const char *
skip_bracket_expression(const char *text)
{
	text += text[1] == '^' ? 2 : 1;
	for (const char *c = text; *c; c++)
	{
		if (*c == ']' && c > text)
			return c;
		if (*c == '\\' && c[1])
			c++;
		else if (*c == '[' && c[1] && strchr(":.=", c[1]) && strchr(c, ']'))
			c = strchr(c, ']');
	}
	return text + strlen(text) - 1;
}

/* Describes how a valid regular expression reads as a list or a wildcard pattern instead, or returns NULL. */
static const char *
find_pattern_mistake(const char *pattern)
{
	if (is_switch_word(pattern))
		return psprintf("It would allow only a topic named \"%s\".", pattern);
	if (pattern[0] == '[' && skip_bracket_expression(pattern)[1] == '\0')
		return "It is one bracket expression, which matches only names of one character.";

	for (const char *c = pattern; *c; c++)
	{
		if (*c == '\\' && c[1])
			c += pg_mblen(c + 1);
		else if (*c == '[')
			c = skip_bracket_expression(c);
		else if (*c == '{' && c[1] >= '0' && c[1] <= '9' && strchr(c, '}'))
			c = strchr(c, '}');
		else if (strncmp(c, "(?#", 3) == 0 && strchr(c, ')'))
			c = strchr(c, ')');
		else if (strncmp(c, "(?", 2) == 0)
			c += 1 + strspn(c + 2, ":=!<");
		else if (!topic_is_valid_character(*c) && !strchr("^$|()*+?", *c))
			return psprintf("It requires the character \"%.*s\", which no topic name has.", pg_mblen(c),
							(unsigned char) *c < ' ' ? " " : c);
		else if (topic_is_valid_character(*c) && *c != '.' && c[1] == '*' && (c[2] == '\0' || c[2] == '|'))
			return psprintf("\"%c*\" matches only repetitions of \"%c\"; any characters are \".*\".", *c, *c);
	}
	return NULL;
}

static void
check_allowed_topics(const char *pattern)
{
	const char *mistake = pattern ? find_pattern_mistake(pattern) : NULL;

	if (mistake)
		report_invalid_setting(
			"allowed_topics", mistake,
			"Give a regular expression such as \"orders|shop[.].*\", a JSON array of them, or JSON null to allow every topic.");
}

static void
check_header_name(const char *name, Bytes header, Bytes other_header)
{
	if (header.data == NULL)
		return;
	if (is_switch_word(pnstrdup(header.data, header.len)) || strchr("[{", header.data[0]))
		report_invalid_setting(name, "It is a switch, a list or an object, not a name.",
							   "Give the header's name, or \"\" for no header.");
	if (header.len == other_header.len && memcmp(header.data, other_header.data, header.len) == 0)
		report_invalid_setting(name, "\"type_header\" and \"time_header\" name the same header.",
							   "Give each its own name.");
}

static void
check_operators(const char *role)
{
	if (role && !OidIsValid(get_role_oid(role, true)))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("role \"%s\" does not exist", role),
			errhint(
				"Set \"operators\" to one name from pg_roles, without quotes, and grant that role to the others."));
}

/* A size of 0 means no limit. */
static void
check_size(const char *name, int64 size, int64 minimum)
{
	if (size > 0 && size < minimum)
		report_invalid_setting(
			name, psprintf("A limit of " INT64_FORMAT " bytes would refuse events of any size.", size),
			"A number without a unit counts bytes. Add a unit, as in \"10 MB\".");
}

void
settings_check_new_value(const Outbox *outbox, const char *name, bool is_new_outbox)
{
	const OutboxSettings *settings = &outbox->settings;

	if (strcmp(name, "cluster") == 0)
		check_cluster(settings->cluster, is_new_outbox);
	else if (strcmp(name, "topic") == 0)
		check_topic_template(outbox);
	else if (strcmp(name, "allowed_topics") == 0)
		check_allowed_topics(settings->allowed_topics);
	else if (strcmp(name, "type_header") == 0)
		check_header_name(name, settings->type_header, settings->time_header);
	else if (strcmp(name, "time_header") == 0)
		check_header_name(name, settings->time_header, settings->type_header);
	else if (strcmp(name, "max_event_size") == 0)
		check_size(name, settings->max_event_size, ID_HEADER_SIZE);
	else if (strcmp(name, "operators") == 0)
		check_operators(settings->operators);
	else if (strcmp(name, "max_size") == 0)
		check_size(name, settings->max_size, BLCKSZ);

	if (strcmp(name, "topic") == 0 || strcmp(name, "allowed_topics") == 0)
		check_constant_topic_allowed(outbox);
	if (check_callback)
		check_callback(outbox, name);
}

void
settings_check_set_callback(SettingsCheckCallback callback)
{
	check_callback = callback;
}
