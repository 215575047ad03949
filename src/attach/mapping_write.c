/*
 * mapping_write.c
 *		Writes the mapping of an attached table as JSON.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/condition.h"
#include "attach/mapping.h"
#include "catalog/pg_type.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

typedef struct Writer
{
	StringInfo out;
	Oid relid;	   /* if columns go by name */
	List *columns; /* otherwise, the columns written so far */
} Writer;

static void
write_column(Writer *writer, AttrNumber column)
{
	ListCell *cell;

	if (OidIsValid(writer->relid))
	{
		escape_json(writer->out, get_attname(writer->relid, column, false));
		return;
	}
	writer->columns = list_append_unique_int(writer->columns, column);
	foreach (cell, writer->columns)
		if (lfirst_int(cell) == column)
			appendStringInfo(writer->out, "%d", foreach_current_index(cell));
}

static void
write_string(Writer *writer, const char *key, const char *value)
{
	if (value == NULL)
		return;
	appendStringInfo(writer->out, ", \"%s\": ", key);
	escape_json(writer->out, value);
}

static void
write_extracted_source(Writer *writer, const ValueSource *source)
{
	ListCell *cell;

	appendStringInfoString(writer->out, "{\"column\": ");
	write_column(writer, source->column);
	if (source->has_path)
	{
		appendStringInfoString(writer->out, ", \"path\": [");
		foreach (cell, source->path)
		{
			appendStringInfoString(writer->out, foreach_current_index(cell) > 0 ? ", " : "");
			escape_json(writer->out, lfirst(cell));
		}
		appendStringInfoChar(writer->out, ']');
	}
	if (source->form != FORM_DEFAULT)
		write_string(writer, "as", mapping_get_form_name(source->form));
	appendStringInfoChar(writer->out, '}');
}

static void
write_value_source(Writer *writer, const ValueSource *source)
{
	if (!value_source_exists(source))
		appendStringInfoString(writer->out, "null");
	else if (value_source_is_extracted(source))
		write_extracted_source(writer, source);
	else if (source->constant == NULL)
		write_column(writer, source->column);
	else
	{
		appendStringInfoString(writer->out, "{\"value\": ");
		if (source->constant_type == TEXTOID)
			escape_json(writer->out, source->constant);
		else
			appendStringInfoString(writer->out, source->constant);
		if (source->column != InvalidAttrNumber)
		{
			appendStringInfoString(writer->out, ", \"column\": ");
			write_column(writer, source->column);
		}
		appendStringInfoChar(writer->out, '}');
	}
}

static void
write_member(Writer *writer, const char *name, const ValueSource *source)
{
	escape_json(writer->out, name);
	appendStringInfoString(writer->out, ": ");
	write_value_source(writer, source);
}

/* A single mark is written without an array. */
static void
write_marks(Writer *writer, const List *marks)
{
	ListCell *cell;

	if (marks == NIL)
		return;
	appendStringInfo(writer->out, ", \"mark\": %s", list_length(marks) > 1 ? "[" : "");
	foreach (cell, marks)
	{
		appendStringInfoString(writer->out, foreach_current_index(cell) > 0 ? ", " : "");
		write_value_source(writer, lfirst(cell));
	}
	appendStringInfoString(writer->out, list_length(marks) > 1 ? "]" : "");
}

static void
write_named_sources(Writer *writer, const char *key, const List *sources)
{
	ListCell *cell;

	if (sources == NIL)
		return;
	appendStringInfo(writer->out, ", \"%s\": [", key);
	foreach (cell, sources)
	{
		appendStringInfoString(writer->out, foreach_current_index(cell) > 0 ? ", {" : "{");
		write_member(writer, ((ValueSource *) lfirst(cell))->name, lfirst(cell));
		appendStringInfoChar(writer->out, '}');
	}
	appendStringInfoChar(writer->out, ']');
}

/* A part that has default names is written even if it has no column, so that this reads back the same. */
static char *
write_mapping(Writer *writer, const Mapping *mapping, const char *where)
{
	for (int part = 0; part < PARTS; part++)
	{
		if (!value_source_exists(&mapping->parts[part]) && !mapping_has_default_names(part))
			continue;
		appendStringInfoString(writer->out, writer->out->len > 0 ? ", " : "{");
		write_member(writer, mapping_get_key(part), &mapping->parts[part]);
	}
	write_marks(writer, mapping->marks);
	write_named_sources(writer, "headers", mapping->headers);
	write_named_sources(writer, "envelope", mapping->envelope);
	if (!mapping->keep_rows)
		appendStringInfoString(writer->out, ", \"keep_rows\": false");
	if (mapping->send_replicated)
		appendStringInfoString(writer->out, ", \"send_replicated\": true");
	write_string(writer, "schema_prefix", mapping->schema_prefix);
	write_string(writer, "id_prefix", mapping->id_prefix);
	write_string(writer, "where", where);
	appendStringInfoChar(writer->out, '}');
	return writer->out->data;
}

char *
mapping_show(Oid relid, const Mapping *mapping)
{
	Writer writer = {makeStringInfo(), relid};

	return write_mapping(&writer, mapping,
						 mapping->condition ? condition_deparse(relid, mapping->condition, NULL)
											: mapping->where);
}

char *
mapping_store(const Mapping *mapping, List **columns)
{
	Writer writer = {makeStringInfo()};
	char *stored = write_mapping(&writer, mapping, mapping->where);

	*columns = list_concat_unique_int(writer.columns, condition_list_columns(mapping->condition));
	return stored;
}
