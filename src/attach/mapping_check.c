/*
 * mapping_check.c
 *		Refuses a mapping and settings of its outbox that would together fail every insert.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "attach/attachment.h"
#include "attach/column.h"
#include "attach/id_check.h"
#include "attach/mapping_check.h"
#include "catalog/settings_check.h"
#include "catalog/topic.h"
#include "emit/convert.h"
#include "format/wire.h"
#include "miscadmin.h"
#include "storage/scheduled.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/rel.h"

static void
require_part(Relation table, const Mapping *mapping, Part part, const char *reason)
{
	if (!value_source_exists(&mapping->parts[part]))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("table \"%s\" has no column for the %s", RelationGetRelationName(table),
				   mapping_get_key(part)),
			errdetail("%s  The columns are %s.", reason, column_list_names(table)),
			errhint("Name a column in the mapping's key \"%s\", or give it a constant as {\"value\": ...}.",
					mapping_get_key(part)));
}

/* A column's values are not known yet, so a valid sample value replaces them. */
static Bytes
get_placeholder_value(Relation table, const Mapping *mapping, Part part, const char *template, bool *exact)
{
	const char *constant = mapping->parts[part].constant;

	if (strstr(input_normalize_keyword(template), psprintf("{%s}", mapping_get_key(part))) == NULL)
		return NULL_BYTES;
	require_part(table, mapping, part,
				 psprintf("Without a \"topic\" in the mapping, the topic is \"%s\".", template));
	*exact &= constant != NULL;
	return convert_text(bytes_of_cstring(constant ? constant : "x"));
}

static void
check_topic(Relation table, const Mapping *mapping, const Outbox *outbox)
{
	const ValueSource *topic = &mapping->parts[PART_TOPIC];
	const char *template = outbox->settings.topic;
	bool exact = true;
	Bytes name;

	if (topic->column != InvalidAttrNumber)
		return;
	if (topic->constant)
		name = convert_text(bytes_of_cstring(topic->constant));
	else
	{
		Bytes values[TOPIC_PLACEHOLDERS] = {
			[TOPIC_SCHEMA] = outbox->schema_name, [TOPIC_DATABASE] = outbox->database_name};
		StringInfo expanded = makeStringInfo();

		values[TOPIC_AGGREGATE_TYPE] =
			get_placeholder_value(table, mapping, PART_AGGREGATE_TYPE, template, &exact);
		values[TOPIC_EVENT_TYPE] = get_placeholder_value(table, mapping, PART_EVENT_TYPE, template, &exact);
		topic_expand(expanded, template, values);
		name = bytes_of(expanded->data, expanded->len);
	}
	topic_check_name(name);
	if (exact)
		topic_check_allowed(name, outbox->settings.allowed_topics);
}

static void
check_cloudevents(Relation table, const Mapping *mapping, const Outbox *outbox)
{
	const char *type = mapping->parts[PART_EVENT_TYPE].constant;
	Event sample = {.event_type = bytes_of_cstring(type ? type : "x")};
	StringInfo headers = makeStringInfo();
	ListCell *cell;

	if (outbox->settings.format != FORMAT_CLOUDEVENTS && outbox->settings.format != FORMAT_CLOUDEVENTS_JSON)
		return;
	require_part(table, mapping, PART_EVENT_TYPE, "A CloudEvent needs a type.");
	foreach (cell, mapping->headers)
		event_append_header(headers, convert_text(bytes_of_cstring(((ValueSource *) lfirst(cell))->name)),
							NULL_BYTES);
	sample.headers = bytes_of(headers->data, headers->len);
	wire_prepare(outbox, &sample);
}

static void
check_scheduling(const Mapping *mapping, const Outbox *outbox)
{
	if (value_source_exists(&mapping->parts[PART_DELIVER_AT]) && !scheduled_is_supported(outbox))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the mapping's key \"deliver_at\" cannot be used with storage layout %d of outbox %s",
				   outbox->layout, outbox->name),
			errhint("Run ALTER EXTENSION outbox UPDATE.  If that is done, the outbox's owner can migrate it "
					"with SELECT outbox_create(%s).",
					quote_literal_cstr(outbox->name)));
}

void
mapping_check_against_outbox(Relation table, const Mapping *mapping, const Outbox *outbox)
{
	attachment_check_privilege(RelationGetRelationName(table), table->rd_rel->relowner, outbox->relid);
	check_topic(table, mapping, outbox);
	check_cloudevents(table, mapping, outbox);
	check_scheduling(mapping, outbox);
}

static void
add_table_context(void *table_name)
{
	errcontext("checking the new settings against attached table %s", (const char *) table_name);
}

static void
check_attached_table(Relation table, const Outbox *outbox, const char *setting)
{
	Oid relid = RelationGetRelid(table);
	Attachment attachment = attachment_read(relid);
	const Mapping *mapping = attachment_try_load_mapping(&attachment);
	ErrorContextCallback callback = {error_context_stack, add_table_context,
									 attachment_get_table_name(relid)};

	if (mapping == NULL || attachment.outbox != outbox->relid)
		return;
	error_context_stack = &callback;
	if (strcmp(setting, "format") == 0)
		check_cloudevents(table, mapping, outbox);
	if (strcmp(setting, "topic") == 0 || strcmp(setting, "allowed_topics") == 0)
		check_topic(table, mapping, outbox);
	if (strcmp(setting, "topic") == 0 || strcmp(setting, "cluster") == 0)
		id_check_new_settings(relid, mapping, outbox->relid);
	error_context_stack = callback.previous;
}

static void
check_new_setting(const Outbox *outbox, const char *setting)
{
	List *relids;
	ListCell *cell;

	if (strcmp(setting, "format") != 0 && strcmp(setting, "topic") != 0 &&
		strcmp(setting, "allowed_topics") != 0 && strcmp(setting, "cluster") != 0)
		return;
	relids = attachment_list_tables(outbox->relid);
	foreach (cell, relids)
	{
		Relation table = try_table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (table == NULL)
			continue;
		check_attached_table(table, outbox, setting);
		table_close(table, AccessShareLock);
	}
}

void
mapping_check_install_callback(void)
{
	settings_check_set_callback(check_new_setting);
}
