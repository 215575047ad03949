/*
 * row_converter.c
 *		Prepares a mapping for rows of one tuple descriptor.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/column.h"
#include "attach/row_converter.h"
#include "catalog/database_name.h"
#include "catalog/pg_type.h"
#include "emit/convert.h"
#include "executor/spi.h"
#include "format/wire_json.h"
#include "miscadmin.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#define TYPES(...) ((const Oid[]){__VA_ARGS__, InvalidOid})

typedef struct TypeRestriction
{
	const Oid *types; /* NULL allows any */
	const char *hint;
} TypeRestriction;

static const TypeRestriction mark_types = {
	TYPES(TIMESTAMPTZOID, TIMESTAMPOID, DATEOID, BOOLOID),
	"It takes a timestamp, date or boolean column, or any other as {\"column\": ..., \"value\": ...}."};

static const TypeRestriction part_types[PARTS] = {
	[PART_PAYLOAD] = {TYPES(JSONBOID, JSONOID, TEXTOID, XMLOID, BYTEAOID),
					  "It takes a column of type jsonb, json, text, xml or bytea."},
	[PART_PARTITION] = {TYPES(INT2OID, INT4OID, INT8OID), "It takes an integer column."},
	[PART_TIMESTAMP] = {TYPES(TIMESTAMPOID, TIMESTAMPTZOID, INT8OID),
						"It takes a timestamp, or a bigint of milliseconds since 1970."},
	[PART_DELIVER_AT] = {TYPES(TIMESTAMPOID, TIMESTAMPTZOID, INT8OID),
						 "It takes a timestamp, or a bigint of milliseconds since 1970."},
	[PART_TRACE_CONTEXT] = {TYPES(TEXTOID), "It takes a text column."},
	[PART_HEADER_OBJECT] = {TYPES(JSONBOID, JSONOID, TEXTOID),
							"It takes a column of type jsonb, json or text."},
};

static Bytes
convert_name(const char *name)
{
	return convert_text(bytes_of_cstring(pstrdup(name)));
}

Datum
row_converter_parse_constant(const char *constant, Oid type, int32 typmod)
{
	Oid input;
	Oid parameter;

	getTypeInputInfo(type, &input, &parameter);
	return OidInputFunctionCall(input, unconstify(char *, constant), parameter, typmod);
}

Oid
row_converter_get_json_type(const FormData_pg_attribute *column)
{
	Oid type = connect_type_make(column->atttypid, -1, true, NULL)->type;

	if (type != JSONBOID && type != JSONOID && type != TEXTOID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of type %s cannot have a \"path\" or an \"as\"",
					   NameStr(column->attname), format_type_be(column->atttypid)),
				errhint("They take a column of type jsonb, json or text."));
	return type;
}

/* The type of the value at a path, unless the mapping gives one with "as". */
static Oid
get_path_type(Part part)
{
	if (part == PART_PAYLOAD || part == PART_HEADER_OBJECT)
		return JSONOID;
	if (part == PART_TIMESTAMP || part == PART_DELIVER_AT)
		return TIMESTAMPTZOID;
	return part == PART_PARTITION ? INT8OID : TEXTOID;
}

static const Extractor *
make_extractor(const RowConverter *converter, const ValueSource *source, Form_pg_attribute column,
			   Oid path_type)
{
	const Oid result_types[FORM_COUNT] = {
		[FORM_DEFAULT] = path_type, [FORM_JSON] = JSONOID, [FORM_TEXT] = TEXTOID, [FORM_BASE64] = BYTEAOID};
	Oid column_type = row_converter_get_json_type(column);
	Extractor *extractor = palloc(sizeof(Extractor));

	*extractor =
		(Extractor){.table_name = converter->table_name,
					.column_name = pstrdup(NameStr(column->attname)),
					.column_type = column_type,
					.reads_json = source->has_path || source->form == FORM_JSON || column_type != TEXTOID,
					.path = source->path,
					.result_type = result_types[source->form]};
	return extractor;
}

static void
register_json_text_field(RowConverter *converter, const Field *field)
{
	ListCell *cell;

	if (field->extractor->column_type != TEXTOID || !field->extractor->reads_json)
		return;
	foreach (cell, converter->json_text_fields)
		if (((Field *) lfirst(cell))->column == field->column)
			return;
	converter->json_text_fields =
		lappend(converter->json_text_fields, memcpy(palloc(sizeof(Field)), field, sizeof(Field)));
}

static Field
make_field(RowConverter *converter, Relation table, const ValueSource *source, TupleDesc rows, Oid path_type)
{
	Field field = {.name = source->name ? convert_name(source->name) : NULL_BYTES};
	Form_pg_attribute column;

	if (source->column == InvalidAttrNumber)
	{
		if (source->constant)
		{
			field.type = connect_type_make(source->constant_type, -1, false, NULL);
			field.constant = row_converter_parse_constant(source->constant, source->constant_type, -1);
		}
		return field;
	}

	column = TupleDescAttr(RelationGetDescr(table), source->column - 1);
	if (column->attgenerated && column->attgenerated != ATTRIBUTE_GENERATED_STORED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("virtual column \"%s\" cannot be mapped", NameStr(column->attname)),
				errhint("Declare it GENERATED ALWAYS AS (...) STORED."));

	field.column = (AttrNumber) SPI_fnumber(rows, NameStr(column->attname));
	if (field.column <= 0 || TupleDescAttr(rows, field.column - 1)->atttypid != column->atttypid)
		elog(ERROR, "rows of table \"%s\" lack column \"%s\"", converter->table_name,
			 NameStr(column->attname));
	converter->last_column = Max(converter->last_column, field.column);

	if (value_source_is_extracted(source))
	{
		field.extractor = make_extractor(converter, source, column, path_type);
		field.type = connect_type_make(field.extractor->result_type, -1, true, NULL);
		register_json_text_field(converter, &field);
		return field;
	}
	field.type = connect_type_make(
		column->atttypid, column->atttypmod, !column->attnotnull,
		column->atthasdef && !column->attgenerated ? build_column_default(table, source->column) : NULL);
	if (source->constant)
		field.constant = row_converter_parse_constant(source->constant, column->atttypid, column->atttypmod);
	return field;
}

static List *
make_fields(RowConverter *converter, Relation table, const List *sources, TupleDesc rows, Oid path_type)
{
	List *fields = NIL;
	ListCell *cell;

	foreach (cell, sources)
	{
		Field *field = palloc(sizeof(Field));

		*field = make_field(converter, table, lfirst(cell), rows, path_type);
		fields = lappend(fields, field);
	}
	return fields;
}

static void
check_type(const Field *field, const char *key, const TypeRestriction *restriction)
{
	if (field->type == NULL || restriction->types == NULL)
		return;
	for (const Oid *oid = restriction->types; OidIsValid(*oid); oid++)
		if (*oid == field->type->type)
			return;
	ereport(
		ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
		errmsg("the mapping's key \"%s\" cannot have type %s", key, format_type_be(field->type->type)),
		errhint("%s%s", restriction->hint, field->extractor ? "  With a \"path\", leave out \"as\"." : ""));
}

static List *
make_marks(RowConverter *converter, Relation table, const List *sources, TupleDesc rows)
{
	List *marks = NIL;
	ListCell *cell;

	foreach (cell, sources)
	{
		const ValueSource *source = lfirst(cell);
		MarkField *mark = palloc(sizeof(MarkField));

		*mark = (MarkField){make_field(converter, table, source, rows, InvalidOid), source->constant};
		if (mark->constant == NULL)
			check_type(&mark->field, "mark", &mark_types);
		marks = lappend(marks, mark);
	}
	return marks;
}

RowConverter *
row_converter_make(Relation table, const Mapping *mapping, TupleDesc rows)
{
	RowConverter *converter = palloc0(sizeof(RowConverter));
	const Bytes path[] = {bytes_of_cstring(database_name_get_utf8(MyDatabaseId)),
						  convert_name(get_namespace_name(RelationGetNamespace(table))),
						  convert_name(RelationGetRelationName(table))};
	StringInfo source = makeStringInfo();

	converter->table_name = pstrdup(RelationGetRelationName(table));
	for (int part = 0; part < PARTS; part++)
	{
		converter->parts[part] =
			make_field(converter, table, &mapping->parts[part], rows, get_path_type(part));
		check_type(&converter->parts[part], mapping_get_key(part), &part_types[part]);
	}
	converter->headers = make_fields(converter, table, mapping->headers, rows, TEXTOID);
	converter->envelope = make_fields(converter, table, mapping->envelope, rows, JSONOID);
	converter->marks = make_marks(converter, table, mapping->marks, rows);

	for (size_t i = 0; i < lengthof(path); i++)
		wire_append_path(source, path[i]);
	converter->source = wire_get_contents(source);
	converter->id_prefix = mapping->id_prefix ? convert_name(mapping->id_prefix) : NULL_BYTES;
	converter->schema_prefix =
		mapping->schema_prefix
			? convert_name(mapping->schema_prefix)
			: bytes_of_cstring(psprintf("%.*s.%.*s.%.*s", path[0].len, path[0].data, path[1].len,
										path[1].data, path[2].len, path[2].data));
	return converter;
}
