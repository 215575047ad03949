/*
 * mapping.c
 *		Reads the mapping of an attached table.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/column.h"
#include "attach/condition.h"
#include "attach/mapping.h"
#include "catalog/event.h"
#include "catalog/pg_type.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

typedef struct PartRule
{
	const char *key;
	const char *const *default_names;
	const char *const *fallback_names; /* tried only if no column has a default name */
} PartRule;

static const PartRule part_rules[PARTS] = {
	[PART_ID] = {"id", NAMES("id", "event_id"), NAMES("message_id")},
	[PART_AGGREGATE_TYPE] = {"aggregate_type", NAMES("aggregate_type")},
	[PART_AGGREGATE_ID] = {"aggregate_id", NAMES("aggregate_id"),
						   NAMES("key", "event_key", "message_key", "partition_key")},
	[PART_EVENT_TYPE] = {"event_type", NAMES("type", "event_type"), NAMES("message_type")},
	[PART_PAYLOAD] = {"payload", NAMES("payload"), NAMES("body", "content", "data", "event_data")},
	[PART_TOPIC] = {"topic", NAMES("topic")},
	[PART_PARTITION] = {"partition"},
	[PART_TIMESTAMP] = {"timestamp"},
	[PART_DELIVER_AT] = {"deliver_at"},
	[PART_TRACE_CONTEXT] = {"trace_context", NAMES("tracing_span_context")},
	[PART_HEADER_OBJECT] = {"header_object"},
};

static const char *const form_names[FORM_COUNT] = {
	[FORM_JSON] = "json", [FORM_TEXT] = "text", [FORM_BASE64] = "base64"};

#define SOURCE_SYNTAX "the name of a column, {\"column\": ..., \"path\": [...]}, or {\"value\": ...}"
#define MARK_SYNTAX "the name of a column, {\"column\": ..., \"value\": ...}, or an array of these"
#define ORDER_SYNTAX "the name of a column, {\"column\": ..., \"path\": [...]}, or an array of these"
#define NAMED_SOURCES_SYNTAX                                                                                 \
	"{\"name\": \"column\", ...}, or [\"column\", {\"name\": \"column\"}, ...] to keep an order.  "          \
	"A JSON column of headers goes in \"header_object\""

typedef struct Reader
{
	Relation table; /* NULL if columns must be given by number */
	List *columns;	/* what the numbers of a stored mapping refer to */
	const char *key;
	bool ignores_columns; /* every column name reads as column 1 */
} Reader;

const char *
mapping_get_key(Part part)
{
	return part_rules[part].key;
}

bool
mapping_has_default_names(Part part)
{
	return part_rules[part].default_names != NULL;
}

const char *
mapping_get_form_name(ValueForm form)
{
	return form_names[form];
}

OUTBOX_NORETURN static void
report_invalid_value(const Reader *reader, const char *expected)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for the mapping's key \"%s\"", reader->key),
			errhint("It takes %s.", expected));
}

OUTBOX_NORETURN static void
report_invalid_source(const Reader *reader)
{
	if (strcmp(reader->key, "mark") == 0)
		report_invalid_value(reader, MARK_SYNTAX);
	report_invalid_value(reader, strcmp(reader->key, "order_by") == 0 ? ORDER_SYNTAX : SOURCE_SYNTAX);
}

static AttrNumber
read_column(const Reader *reader, const JsonbValue *value)
{
	if (value->type == jbvString && reader->ignores_columns)
		return 1;
	if (value->type == jbvString && reader->table)
		return column_find(reader->table, reader->key, input_get_json_text(value));
	if (value->type == jbvNumeric && reader->columns != NIL)
	{
		int index = pg_strtoint32(input_get_json_text(value));

		if (index >= 0 && index < list_length(reader->columns))
			return (AttrNumber) list_nth_int(reader->columns, index);
	}
	report_invalid_source(reader);
}

static bool
is_object(const JsonbValue *value)
{
	return value->type == jbvBinary && JsonContainerIsObject(value->val.binary.data);
}

static bool
is_array(const JsonbValue *value)
{
	return value->type == jbvBinary && !is_object(value);
}

/* Walks an object's members or an array's elements, which have no name. */
static bool
read_next_child(JsonbIterator **iterator, char **name, JsonbValue *child)
{
	JsonbIteratorToken token;

	*name = NULL;
	while ((token = JsonbIteratorNext(iterator, child, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			*name = input_get_json_text(child);
		else if (token == WJB_VALUE || token == WJB_ELEM)
			return true;
	}
	return false;
}

static void
read_constant(const JsonbValue *value, ValueSource *source)
{
	Datum number;

	source->constant = input_get_json_text(value);
	source->constant_type = value->type == jbvBool ? BOOLOID : TEXTOID;
	if (value->type == jbvNumeric && input_try_call(int8in, CStringGetDatum(source->constant), &number))
		source->constant_type = INT8OID;
}

static List *
read_path(const Reader *reader, const JsonbValue *value)
{
	const char *expected =
		"a \"path\" that is an array of names and of indexes from 0, such as [\"Headers\", \"id\"]";
	List *path = NIL;
	JsonbIterator *iterator;
	JsonbValue child;
	char *name;

	if (!is_array(value))
		report_invalid_value(reader, expected);
	for (iterator = JsonbIteratorInit(value->val.binary.data); read_next_child(&iterator, &name, &child);)
	{
		char *step = input_get_json_text(&child);

		if (child.type != jbvString && (child.type != jbvNumeric || step[strspn(step, "0123456789")] != '\0'))
			report_invalid_value(reader, expected);
		path = lappend(path, step);
	}
	return path;
}

static ValueForm
read_form(const Reader *reader, const JsonbValue *value)
{
	for (int form = FORM_DEFAULT + 1; value->type == jbvString && form < FORM_COUNT; form++)
		if (strcmp(input_normalize_keyword(input_get_json_text(value)), form_names[form]) == 0)
			return form;
	report_invalid_value(reader, "an \"as\" of \"json\", \"text\" or \"base64\"");
}

static ValueSource
read_value_source(const Reader *reader, const JsonbValue *value)
{
	ValueSource source = {0};
	JsonbIterator *iterator;
	JsonbValue child;
	char *name;

	if (value->type == jbvNull)
		return source;
	if (!is_object(value))
		return (ValueSource){.column = read_column(reader, value)};

	for (iterator = JsonbIteratorInit(value->val.binary.data); read_next_child(&iterator, &name, &child);)
	{
		name = input_normalize_keyword(name);
		if (strcmp(name, "value") == 0)
			read_constant(&child, &source);
		else if (strcmp(name, "column") == 0)
			source.column = read_column(reader, &child);
		else if (strcmp(name, "path") == 0)
		{
			source.has_path = child.type != jbvNull;
			source.path = source.has_path ? read_path(reader, &child) : NIL;
		}
		else if (strcmp(name, "as") == 0)
			source.form = child.type == jbvNull ? FORM_DEFAULT : read_form(reader, &child);
		else
			report_invalid_source(reader);
	}
	if (strcmp(reader->key, "mark") == 0)
	{
		if (source.column == InvalidAttrNumber || value_source_is_extracted(&source))
			report_invalid_source(reader);
	}
	else if ((source.column != InvalidAttrNumber) == (source.constant != NULL) ||
			 (source.constant && value_source_is_extracted(&source)))
		report_invalid_source(reader);
	return source;
}

static List *
append_source(List *sources, ValueSource source)
{
	return lappend(sources, memcpy(palloc(sizeof(ValueSource)), &source, sizeof(ValueSource)));
}

/* One source, or an array of them.  Nulls are left out. */
static List *
read_source_list(const Reader *reader, const JsonbValue *value)
{
	List *sources = NIL;
	JsonbIterator *iterator;
	JsonbValue child;
	char *name;

	if (!is_array(value))
		return value->type == jbvNull ? NIL : append_source(NIL, read_value_source(reader, value));
	for (iterator = JsonbIteratorInit(value->val.binary.data); read_next_child(&iterator, &name, &child);)
		if (child.type != jbvNull)
			sources = append_source(sources, read_value_source(reader, &child));
	return sources;
}

static List *
read_marks(const Reader *reader, const JsonbValue *value)
{
	List *marks = read_source_list(reader, value);
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, marks)
		columns = list_append_unique_int(columns, ((ValueSource *) lfirst(cell))->column);
	if (list_length(columns) < list_length(marks) && !reader->ignores_columns)
		report_invalid_value(reader, "each column only once");
	return marks;
}

static List *
add_named_source(const Reader *reader, List *sources, const char *name, const JsonbValue *value)
{
	const char *reserved = strcmp(reader->key, "headers") == 0 ? "id" : "payload";
	ValueSource *source = palloc(sizeof(ValueSource));
	bool is_invalid_name;
	ListCell *cell;

	if (name == NULL && reader->table == NULL)
		report_invalid_value(reader, "an array of objects");
	if (name && is_array(value))
		report_invalid_value(reader, NAMED_SOURCES_SYNTAX);
	*source = name ? read_value_source(reader, value) : (ValueSource){.column = read_column(reader, value)};
	if (!value_source_exists(source))
		return sources;
	source->name = pstrdup(name ? name : column_get_name(reader->table, source->column));

	is_invalid_name = source->name[0] == '\0' || strcmp(source->name, reserved) == 0;
	foreach (cell, sources)
		is_invalid_name |= strcmp(source->name, ((ValueSource *) lfirst(cell))->name) == 0;
	if (is_invalid_name)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("name \"%s\" cannot be used in the mapping's key \"%s\"", source->name, reader->key),
				errhint("Each name must be unique, not empty, and other than \"%s\", which is always sent.",
						reserved));
	return lappend(sources, source);
}

/* An object of name to column; or an array of columns and such objects, since jsonb sorts an object. */
static List *
read_named_sources(const Reader *reader, List *sources, const JsonbValue *value)
{
	JsonbIterator *iterator;
	JsonbValue child;
	char *name;

	if (value->type == jbvNull)
		return sources;
	if (value->type != jbvBinary)
		report_invalid_value(reader, NAMED_SOURCES_SYNTAX);

	for (iterator = JsonbIteratorInit(value->val.binary.data); read_next_child(&iterator, &name, &child);)
		sources = name == NULL && is_object(&child) ? read_named_sources(reader, sources, &child)
													: add_named_source(reader, sources, name, &child);
	return sources;
}

static List *
read_order(const Reader *reader, const JsonbValue *value)
{
	List *sources = NIL;
	ListCell *cell;
	char *rest;

	if (value->type == jbvString && reader->table)
	{
		for (char *name = strtok_r(input_get_json_text(value), ",", &rest); name;
			 name = strtok_r(NULL, ",", &rest))
			sources = append_source(
				sources, (ValueSource){.column = column_find(reader->table, reader->key, input_trim(name))});
		return sources;
	}
	sources = read_source_list(reader, value);
	foreach (cell, sources)
		if (((ValueSource *) lfirst(cell))->constant || ((ValueSource *) lfirst(cell))->form != FORM_DEFAULT)
			report_invalid_source(reader);
	return sources;
}

static void
read_boolean(const Reader *reader, const JsonbValue *value, bool *result)
{
	if (value->type != jbvNull && !parse_bool(input_trim(input_get_json_text(value)), result))
		report_invalid_value(reader, "true or false");
}

static char *
read_string(const Reader *reader, const JsonbValue *value, const char *expected)
{
	if (value->type != jbvString && value->type != jbvNull)
		report_invalid_value(reader, expected);
	return input_get_json_text(value);
}

/* Finds the key however it is spelled, and stores its canonical spelling for messages. */
static bool
is_key(Reader *reader, const char *input, const char *key)
{
	reader->key = key;
	return column_names_match(input, key);
}

/* A time becomes its milliseconds, so that it does not depend on the time zone of whoever inserts. */
static void
require_number(const Reader *reader, Part part, ValueSource *source)
{
	Datum parsed;

	if (source->constant == NULL)
		return;
	source->constant_type = INT8OID;
	if (input_try_call(int8in, CStringGetDatum(source->constant), &parsed))
		source->constant = psprintf(INT64_FORMAT, DatumGetInt64(parsed));
	else if (part != PART_PARTITION &&
			 input_try_call(timestamptz_in, CStringGetDatum(source->constant), &parsed) &&
			 !TIMESTAMP_NOT_FINITE(DatumGetTimestampTz(parsed)))
		source->constant =
			psprintf(INT64_FORMAT, DatumGetTimestampTz(parsed) / 1000 + UNIX_EPOCH_MICROS / 1000);
	else
		report_invalid_value(reader, part != PART_PARTITION ? "a column, or a time as its value"
															: "a column, or an integer as its value");
}

static void
report_if_repeated(const Reader *reader, bool is_repeated)
{
	if (is_repeated)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the mapping has the key \"%s\" twice", reader->key),
				errhint("Keys match whatever their case and underscores.  Remove one of them."));
}

static void
read_member(Reader *reader, Mapping *mapping, const char *input, const JsonbValue *value, bool *given)
{
	StringInfo keys = makeStringInfo();

	for (int part = 0; part < PARTS; part++)
	{
		if (is_key(reader, input, part_rules[part].key))
		{
			report_if_repeated(reader, given[part]);
			mapping->parts[part] = read_value_source(reader, value);
			if (part == PART_PARTITION || part == PART_TIMESTAMP || part == PART_DELIVER_AT)
				require_number(reader, part, &mapping->parts[part]);
			given[part] = true;
			return;
		}
		appendStringInfo(keys, "%s, ", part_rules[part].key);
	}

	if (is_key(reader, input, "mark"))
	{
		report_if_repeated(reader, mapping->marks != NIL);
		mapping->marks = read_marks(reader, value);
	}
	else if (is_key(reader, input, "where"))
	{
		report_if_repeated(reader, mapping->where != NULL);
		mapping->where =
			read_string(reader, value, "a string with an SQL condition, such as \"kind = 'external'\"");
	}
	else if (is_key(reader, input, "headers"))
		mapping->headers = read_named_sources(reader, mapping->headers, value);
	else if (is_key(reader, input, "envelope"))
		mapping->envelope = read_named_sources(reader, mapping->envelope, value);
	else if (is_key(reader, input, "order_by"))
		mapping->order_by = read_order(reader, value);
	else if (is_key(reader, input, "keep_rows"))
		read_boolean(reader, value, &mapping->keep_rows);
	else if (is_key(reader, input, "send_replicated"))
		read_boolean(reader, value, &mapping->send_replicated);
	else if (is_key(reader, input, "schema_prefix"))
		mapping->schema_prefix = read_string(reader, value, "a string such as \"shop.public.outbox\"");
	else if (is_key(reader, input, "id_prefix"))
		mapping->id_prefix = read_string(reader, value, "a string such as \"invoice-\"");
	else
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown mapping key \"%s\"", input),
			errhint("The keys are: %smark, where, headers, envelope, order_by, keep_rows, send_replicated, "
					"schema_prefix, id_prefix.",
					keys->data));
}

static Mapping *
read_mapping(Reader *reader, Jsonb *object, bool *given)
{
	Mapping *mapping = palloc0(sizeof(Mapping));
	JsonbIterator *iterator;
	JsonbValue value;
	char *key;

	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("mapping must be a JSON object"),
				errhint("Write it as '{\"payload\": \"column\"}', and encode it only once."));

	mapping->keep_rows = true;
	for (iterator = JsonbIteratorInit(&object->root); read_next_child(&iterator, &key, &value);)
		read_member(reader, mapping, key, &value, given);
	return mapping;
}

static void
require_payload(Relation table, const Mapping *mapping)
{
	if (!value_source_exists(&mapping->parts[PART_PAYLOAD]))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("table \"%s\" has no column for the payload", RelationGetRelationName(table)),
				errdetail("Its columns are %s.", column_list_names(table)),
				errhint("Name one of them in the mapping's key \"payload\"."));
}

Mapping *
mapping_parse(Relation table, Jsonb *input)
{
	Reader reader = {table};
	bool given[PARTS] = {0};
	Mapping *mapping = read_mapping(&reader, input, given);

	for (int part = 0; part < PARTS; part++)
	{
		const PartRule *rule = &part_rules[part];
		AttrNumber *column = &mapping->parts[part].column;

		if (given[part])
			continue;
		*column = column_guess(table, rule->key, rule->default_names);
		if (*column == InvalidAttrNumber)
			*column = column_guess(table, rule->key, rule->fallback_names);
	}

	require_payload(table, mapping);
	if (mapping->where)
	{
		mapping->condition = condition_parse(table, mapping->where);
		mapping->where = condition_deparse(RelationGetRelid(table), mapping->condition, NULL);
	}
	if (!value_source_exists(&mapping->parts[PART_AGGREGATE_ID]) && !given[PART_AGGREGATE_ID])
		ereport(WARNING, errmsg("table \"%s\" has no column for the key", RelationGetRelationName(table)),
				errdetail("Events without a key are spread over a topic's partitions, and so keep no order."),
				errhint("Name a column in the mapping's key \"aggregate_id\", or give it null to confirm."));
	return mapping;
}

Mapping *
mapping_load(Relation table, const char *stored, List *columns)
{
	Reader reader = {table, columns};
	bool given[PARTS] = {0};
	Datum object = DirectFunctionCall1(jsonb_in, CStringGetDatum(stored));
	Mapping *mapping = read_mapping(&reader, DatumGetJsonbP(object), given);

	require_payload(table, mapping);
	return mapping;
}

static Mapping *
try_read_mapping(Reader *reader, const char *stored)
{
	MemoryContext context = CurrentMemoryContext;
	Mapping *volatile mapping = NULL;
	Datum object;

	if (stored == NULL || !input_try_call(jsonb_in, CStringGetDatum(stored), &object))
		return NULL;

	/* Without a table the reader holds no resource, so the error needs no subtransaction. */
	PG_TRY();
	{
		bool given[PARTS] = {0};

		mapping = read_mapping(reader, DatumGetJsonbP(object), given);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();
	return mapping && value_source_exists(&mapping->parts[PART_PAYLOAD]) ? mapping : NULL;
}

Mapping *
mapping_try_load(const char *stored, List *columns)
{
	return try_read_mapping(&(Reader){.columns = columns}, stored);
}

Mapping *
mapping_try_parse_constants(const char *shown)
{
	return try_read_mapping(&(Reader){.ignores_columns = true}, shown);
}
