/*
 * row_converter.h
 *		A mapping, prepared for rows of one tuple descriptor.
 */
#ifndef OUTBOX_ATTACH_ROW_CONVERTER_H
#define OUTBOX_ATTACH_ROW_CONVERTER_H

#include "attach/connect_type.h"
#include "attach/extractor.h"
#include "attach/mapping.h"
#include "catalog/outbox.h"
#include "executor/tuptable.h"

typedef struct Field
{
	ConnectType *type;			/* NULL if it is not mapped */
	Bytes name;					/* of a header, or of a member of the envelope */
	AttrNumber column;			/* in the rows */
	const Extractor *extractor; /* NULL if the value is the column's own */
	Datum constant;
} Field;

typedef struct MarkField
{
	Field field;
	const char *constant; /* the text of field.constant, or NULL */
} MarkField;

typedef struct RowConverter
{
	char *table_name;
	Field parts[PARTS];
	List *headers;			/* of Field */
	List *envelope;			/* of Field */
	List *marks;			/* of MarkField */
	List *json_text_fields; /* a Field for each text column that is read as JSON */
	AttrNumber last_column;
	Bytes id_prefix;
	Bytes source;		 /* for CloudEvents */
	Bytes schema_prefix; /* of an envelope's name */
} RowConverter;

/*
 * The rows have the table's columns in any order: they are a partition's, or a query's.  ERROR if a column's
 * type does not suit its part.  Allocates in the current context.
 */
extern RowConverter *row_converter_make(Relation table, const Mapping *mapping, TupleDesc rows);

/* Convert a constant of the mapping with the input function of "type". */
extern Datum row_converter_parse_constant(const char *constant, Oid type, int32 typmod);

/* The type in which a column holds JSON: jsonb, json or text.  ERROR for a column of any other. */
extern Oid row_converter_get_json_type(const FormData_pg_attribute *column);

/* Emit a row.  The caller has tested the mapping's condition, and does what emit_event() asks for. */
extern void row_converter_emit(const RowConverter *converter, const Outbox *outbox, TupleTableSlot *row);

#endif
