/*
 * extractor.c
 *		The value that a mapping's "path" and "as" take from a column.
 *
 * json and text are scanned in place.  The operator #> would quote the payload in its errors, and refuses a
 * document that has \u0000 in any string.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/extractor.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "emit/convert.h"
#include "emit/expansion.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "util/input.h"
#include "util/jsonb_parse.h"
#include "util/jsonb_walk.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#define NULL_DATUM ((NullableDatum){.isnull = true})

OUTBOX_NORETURN static void
report_invalid_value(const Extractor *extractor, const char *expected)
{
	StringInfo path = makeStringInfo();
	ListCell *cell;

	foreach (cell, extractor->path)
		appendStringInfo(path, "/%s", (const char *) lfirst(cell));
	ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			errmsg("value of column \"%s\" in a row of table \"%s\" is not %s", extractor->column_name,
				   extractor->table_name, expected),
			path->len > 0 ? errdetail("The value is at the path \"%s\".", path->data) : 0,
			errhint("Correct the row, or the table's mapping, which the view outbox_attachments shows."));
}

/* -1 unless the step is an array index. */
static int
parse_index(const char *step)
{
	size_t digit_count = strspn(step, "0123456789");

	return digit_count > 0 && digit_count < 10 && step[digit_count] == '\0' ? pg_strtoint32(step) : -1;
}

/* The JSON text at the path, or NULL. */
static Bytes
find_in_jsonb(Jsonb *document, const List *path)
{
	JsonbValue root = {.type = jbvBinary, .val.binary.data = &document->root};
	JsonbValue *value = &root;
	ListCell *cell;

	if (path == NIL)
		return expansion_format_jsonb(document);
	foreach (cell, path)
	{
		const char *step = lfirst(cell);
		JsonbContainer *container = value->type == jbvBinary ? value->val.binary.data : NULL;

		if (container == NULL || JsonContainerIsScalar(container))
			return NULL_BYTES;
		if (JsonContainerIsObject(container))
			value = getKeyJsonValueFromContainer(container, step, (int) strlen(step), NULL);
		else
			value =
				parse_index(step) < 0 ? NULL : getIthJsonbValueFromContainer(container, parse_index(step));
		if (value == NULL)
			return NULL_BYTES;
	}
	return expansion_format_jsonb(JsonbValueToJsonb(value));
}

/* The scanner's input is valid JSON, so it skips the separators with the white space. */
static const char *
skip_separators(const char *cursor, const char *end)
{
	while (cursor < end && (scanner_isspace(*cursor) || *cursor == ',' || *cursor == ':'))
		cursor++;
	return cursor;
}

static const char *
skip_string(const char *cursor, const char *end)
{
	for (cursor++; cursor < end && *cursor != '"'; cursor++)
		cursor += *cursor == '\\';
	return Min(cursor + 1, end);
}

/* Return the value or member name at *cursor, and move on to the next. */
static Bytes
pop_value(const char **cursor, const char *end)
{
	const char *start = *cursor;
	const char *next = start;
	int depth = 0;

	if (*start == '"' || *start == '{' || *start == '[')
	{
		do
		{
			depth += (*next == '{' || *next == '[') - (*next == '}' || *next == ']');
			next = *next == '"' ? skip_string(next, end) : next + 1;
		} while (depth > 0 && next < end);
	}
	else
	{
		do
			next++;
		while (next < end && !scanner_isspace(*next) && *next != ',' && *next != '}' && *next != ']');
	}
	*cursor = skip_separators(next, end);
	return bytes_of(start, (int) (next - start));
}

/* The contents of a JSON string.  NULL if text cannot hold them. */
static Bytes
unquote_string(Bytes string)
{
	Jsonb *parsed;

	if (memchr(string.data, '\\', string.len) == NULL)
		return bytes_of(string.data + 1, string.len - 2);
	parsed = jsonb_parse(convert_text(string));
	return parsed ? bytes_of(jsonb_root_item(parsed).data, (int) jsonb_root_item(parsed).len) : NULL_BYTES;
}

/* Of equal names the last counts, as in jsonb. */
static Bytes
find_child(Bytes parent, const char *step)
{
	const char *end = parent.data + parent.len - 1;
	const char *cursor = skip_separators(parent.data + 1, end);
	bool is_object = *parent.data == '{';
	int step_index = parse_index(step);
	Bytes found = NULL_BYTES;

	if (!is_object && *parent.data != '[')
		return NULL_BYTES;
	for (int index = 0; cursor < end; index++)
	{
		bool matches = is_object
						   ? bytes_equal(unquote_string(pop_value(&cursor, end)), bytes_of_cstring(step))
						   : index == step_index;
		Bytes child = pop_value(&cursor, end);

		CHECK_FOR_INTERRUPTS();
		if (matches)
			found = child;
	}
	return found;
}

/* The JSON text at the path, as it is written, or NULL. */
static Bytes
find_in_text(Bytes document, const List *path)
{
	Bytes value = convert_trim_json(document);
	ListCell *cell;

	foreach (cell, path)
		if (value.len > 0)
			value = find_child(value, lfirst(cell));
	return value.len > 0 ? value : NULL_BYTES;
}

void
extractor_check_json(const Extractor *extractor, Datum column)
{
	Bytes text = convert_trim_json(bytes_of_datum(column));

	if (text.len > 0 && convert_find_json_error(text, GetDatabaseEncoding()) >= 0)
		report_invalid_value(&(Extractor){extractor->table_name, extractor->column_name}, "valid JSON");
}

static Datum
decode_base64_text(PG_FUNCTION_ARGS)
{
	return DirectFunctionCall2(binary_decode, PG_GETARG_DATUM(0), CStringGetTextDatum("base64"));
}

/* An integer is milliseconds since 1970, and a time without a zone is in UTC. */
static bool
try_parse_time(const char *text, Datum *result)
{
	int guc_level;
	int64 micros;
	bool is_valid;

	if (text[strspn(text, "0123456789")] == '\0')
	{
		if (!input_try_call(int8in, CStringGetDatum(text), result) ||
			pg_mul_s64_overflow(DatumGetInt64(*result), 1000, &micros))
			return false;
		*result = TimestampTzGetDatum(micros - UNIX_EPOCH_MICROS);
		return true;
	}

	/* In any other form the order of day and month would be a guess. */
	if (strspn(text, "0123456789") != 4 || text[4] != '-')
		return false;
	guc_level = convert_fix_output_settings();
	is_valid = input_try_call(timestamptz_in, CStringGetDatum(text), result);
	AtEOXact_GUC(false, guc_level);
	return is_valid;
}

static Datum
convert_to_result(const Extractor *extractor, Bytes text)
{
	Datum result;

	switch (extractor->result_type)
	{
		case BYTEAOID:
			if (!input_try_call(decode_base64_text, bytes_to_datum(text), &result))
				report_invalid_value(extractor, "base64");
			return result;
		case INT8OID:
			if (!input_try_call(int8in, CStringGetDatum(pnstrdup(text.data, text.len)), &result))
				report_invalid_value(extractor, "an integer");
			return result;
		case TIMESTAMPTZOID:
			if (!try_parse_time(pnstrdup(text.data, text.len), &result))
				report_invalid_value(extractor, "an ISO 8601 time or a number of milliseconds since 1970");
			return result;
		default:
			return bytes_to_datum(text);
	}
}

NullableDatum
extractor_get_value(const Extractor *extractor, NullableDatum column)
{
	Bytes value;

	if (column.isnull)
		return NULL_DATUM;
	if (extractor->column_type == JSONBOID)
		value = find_in_jsonb(DatumGetJsonbP(column.value), extractor->path);
	else if (extractor->reads_json)
		value = find_in_text(bytes_of_datum(column.value), extractor->path);
	else
		value = bytes_of_datum(column.value);

	if (value.data == NULL || (extractor->reads_json && *value.data == 'n'))
		return NULL_DATUM;
	if (extractor->reads_json && *value.data == '"' && extractor->result_type != JSONOID)
	{
		value = unquote_string(value);
		if (value.data == NULL)
			report_invalid_value(extractor, "a string that the type text can hold");
	}
	return (NullableDatum){convert_to_result(extractor, value)};
}
