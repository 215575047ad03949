/*
 * expansion.c
 *		Stops the conversion of a value whose text is far larger than an event may be.
 *
 * The 10 bytes of the number 1e131000 make 131,001 bytes of text.  The exact check of an event's size needs
 * the finished message, so the checks here only bound the memory that is used before it.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_type.h"
#include "catalog/settings.h"
#include "emit/expansion.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "util/jsonb_text.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* An event that is too large by less than this gets the error that has its exact size. */
#define SIZE_MARGIN ((int64) 4 * 1024 * 1024)

/*
 * Under an Avro contract the text of a payload does not count towards max_event_size.  A jsonb whose numbers
 * fit in a double has at most this many bytes of text for each of its own.
 */
#define MAX_JSONB_RATIO 32

static int64 size_limit = MAX_EVENT_SIZE_LIMIT;

void
expansion_set_max_event_size(int64 max_event_size)
{
	size_limit = max_event_size;
}

OUTBOX_NORETURN static void
report_too_large(void)
{
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("event is too large"),
			errdetail("A part of it converts to far more than the %lld bytes that the outbox takes.",
					  (long long) size_limit),
			errhint("Emit a reference to the data.  Pass a number with a large exponent as a string."));
}

void
expansion_check_size(int64 size)
{
	if (unlikely(size > size_limit + SIZE_MARGIN))
		report_too_large();
}

Bytes
expansion_format_jsonb(Jsonb *value)
{
	int64 max_size = Min(size_limit + (int64) MAX_JSONB_RATIO * VARSIZE(value), MAX_EVENT_SIZE_LIMIT);
	StringInfoData text;

	initStringInfo(&text);
	jsonb_append_text(&text, value, max_size + SIZE_MARGIN, report_too_large);
	return bytes_of(text.data, text.len);
}

static void add_number_sizes(Datum value, Oid type, int64 *size);

static void
add_elements(Datum value, int64 *size)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	NullableDatum element;

	while (array_iterate(elements, &element.value, &element.isnull))
		if (!element.isnull)
			add_number_sizes(element.value, ARR_ELEMTYPE(array), size);
	array_free_iterator(elements);
}

static void
add_fields(Datum value, int64 *size)
{
	HeapTupleHeader row = DatumGetHeapTupleHeader(value);
	TupleDesc columns = lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));

	for (int i = 0; i < columns->natts; i++)
	{
		NullableDatum field = {.isnull = true};

		if (!TupleDescAttr(columns, i)->attisdropped)
			field.value = GetAttributeByNum(row, (AttrNumber) (i + 1), &field.isnull);
		if (!field.isnull)
			add_number_sizes(field.value, TupleDescAttr(columns, i)->atttypid, size);
	}
	ReleaseTupleDesc(columns);
}

static void
add_number_sizes(Datum value, Oid type, int64 *size)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	type = getBaseType(type);
	if (type == NUMERICOID || type == JSONBOID)
	{
		const char *text = type == JSONBOID ? expansion_format_jsonb(DatumGetJsonbP(value)).data
											: DatumGetCString(DirectFunctionCall1(numeric_out, value));

		*size += (int64) strlen(text);
		pfree(unconstify(char *, text));
		expansion_check_size(*size);
	}
	else if (type_is_array(type))
		add_elements(value, size);
	else if (type_is_rowtype(type))
		add_fields(value, size);
}

void
expansion_check_value(Datum value, Oid type)
{
	int64 size = 0;

	if (type != NUMERICOID)
		add_number_sizes(value, type, &size);
}
