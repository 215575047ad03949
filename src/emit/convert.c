/*
 * convert.c
 *		SQL values as the UTF-8 fields of an event.
 *
 * No error raised here quotes a payload, which is why JSON is not checked with json_in().
 */
#include "postgres.h"

#include "compat.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "catalog/settings.h"
#include "common/jsonapi.h"
#include "emit/convert.h"
#include "emit/expansion.h"
#include "mb/pg_wchar.h"
#include "util/input.h"
#include "util/jsonb_parse.h"
#include "util/jsonb_walk.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

/* A jsonb of small numbers is at most this many times the size of its text. */
#define JSONB_OVERHEAD 6

/* All that the output functions of PostgreSQL's own types look at. */
static const char *const output_settings[][2] = {
	{"DateStyle", "ISO, YMD"},	   {"TimeZone", "UTC"},
	{"IntervalStyle", "postgres"}, {"extra_float_digits", "1"},
	{"bytea_output", "hex"},	   {"lc_monetary", "C"},
	{"search_path", "pg_catalog"}, {"quote_all_identifiers", "off"},
};

Bytes
convert_text(Bytes text)
{
	char *converted;

	if (likely(GetDatabaseEncoding() == PG_UTF8) || text.len == 0)
		return text;
	if (GetDatabaseEncoding() == PG_SQL_ASCII && !pg_verify_mbstr(PG_UTF8, text.data, text.len, true))
		ereport(ERROR, errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
				errmsg("event has text that is not UTF-8"),
				errdetail("The database's encoding is SQL_ASCII, so its text cannot be converted."),
				errhint("Convert the text with convert_from(), or send it with outbox_emit_bytes()."));
	converted = pg_server_to_any(text.data, text.len, PG_UTF8);
	return converted == text.data ? text : bytes_of_cstring(converted);
}

int
convert_fix_output_settings(void)
{
	int guc_level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(output_settings); i++)
		set_config_option(output_settings[i][0], output_settings[i][1], PGC_SUSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	return guc_level;
}

static Bytes
format_value(Datum value, Oid type)
{
	bool ignores_settings = type == NUMERICOID || type == NAMEOID || type == OIDOID || type_is_enum(type);
	int guc_level = ignores_settings ? NewGUCNestLevel() : convert_fix_output_settings();
	Oid function;
	bool is_varlena;
	char *text;

	getTypeOutputInfo(type, &function, &is_varlena);
	text = OidOutputFunctionCall(function, value);
	AtEOXact_GUC(false, guc_level);
	return bytes_of_cstring(text);
}

static Bytes
format_integer(int64 value)
{
	char *text = palloc(MAXINT8LEN + 1);

	return bytes_of(text, pg_lltoa(value, text));
}

static Bytes
convert_jsonb_key(Jsonb *value)
{
	JsonbItem root = jsonb_root_item(value);

	if (root.type == JENTRY_ISNULL)
		return NULL_BYTES;
	return convert_text(root.type == JENTRY_ISSTRING ? bytes_of(root.data, (int) root.len)
													 : expansion_format_jsonb(value));
}

Bytes
convert_key(Datum value, Oid type, bool *binary)
{
	char *uuid;

	*binary = type == BYTEAOID;
	switch (type)
	{
		case BYTEAOID:
			return bytes_of_datum(value);
		case TEXTOID:
		case VARCHAROID:
			return convert_text(bytes_of_datum(value));
		case BPCHAROID:
			return convert_text(bytes_of_datum(DirectFunctionCall1(rtrim1, value)));
		case INT2OID:
			return format_integer(DatumGetInt16(value));
		case INT4OID:
			return format_integer(DatumGetInt32(value));
		case INT8OID:
			return format_integer(DatumGetInt64(value));
		case BOOLOID:
			return bytes_of_cstring(DatumGetBool(value) ? "true" : "false");
		case UUIDOID:
			uuid = palloc(UUID_TEXT_LENGTH);
			event_format_id(DatumGetUUIDP(value), uuid);
			return bytes_of(uuid, UUID_TEXT_LENGTH);
		case JSONOID:
			return convert_jsonb_key(
				DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(TextDatumGetCString(value)))));
		case JSONBOID:
			return convert_jsonb_key(DatumGetJsonbP(value));
		default:
			if (getBaseType(type) != type)
				return convert_key(value, getBaseType(type), binary);
			expansion_check_value(value, type);
			return convert_text(format_value(value, type));
	}
}

/* The outbox's own limit is checked on the finished message; this avoids converting a huge value. */
static void
check_raw_size(Datum value, Oid type)
{
	Size size = toast_raw_datum_size(value) - VARHDRSZ;

	if (size > (Size) MAX_EVENT_SIZE_LIMIT * (type == JSONBOID ? JSONB_OVERHEAD : 1))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("event is too large"),
				errdetail("Its payload has %zu bytes, and no outbox takes more than %d.", size,
						  MAX_EVENT_SIZE_LIMIT),
				errhint("Store the data elsewhere, and emit a reference to it."));
}

Jsonb *
convert_payload(Event *event, Datum value, Oid type)
{
	Jsonb *jsonb = NULL;

	check_raw_size(value, type);
	if (type == JSONBOID)
		jsonb = DatumGetJsonbP(value);
	event->payload = jsonb ? expansion_format_jsonb(jsonb) : bytes_of_datum(value);

	if (type == BYTEAOID)
		event->flags |= EVENT_BINARY_PAYLOAD;
	else
		event->payload = convert_text(event->payload);
	if (type == JSONBOID || type == JSONOID)
		event->flags |= EVENT_JSON_PAYLOAD;
	return jsonb;
}

static inline bool
is_json_space(char c)
{
	return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

Bytes
convert_trim_json(Bytes text)
{
	while (text.len > 0 && is_json_space(*text.data))
		text = bytes_of(text.data + 1, text.len - 1);
	while (text.len > 0 && is_json_space(text.data[text.len - 1]))
		text.len--;
	return text;
}

int
convert_find_json_error(Bytes text, int encoding)
{
	JsonLexContext *lex =
		makeJsonLexContextCstringLen(NULL, unconstify(char *, text.data), text.len, encoding, false);

	if (pg_parse_json(lex, &nullSemAction) == JSON_SUCCESS)
		return -1;
	return lex->token_start ? (int) (lex->token_start - text.data) : text.len;
}

/* True if this JSON string, in UTF-8 with its quotes, holds an object or an array. */
static bool
is_encoded_twice(Bytes string)
{
	StringInfoData plain;
	Bytes content;

	/* Only the syntax matters, and no serialiser writes that with \u, so those escapes may stay. */
	initStringInfo(&plain);
	for (const char *c = string.data + 1; *c != '"'; c++)
	{
		if (*c != '\\' || c[1] == 'u')
			appendStringInfoCharMacro(&plain, *c);
		else if (*++c == 'n' || *c == 'r' || *c == 't')
			appendStringInfoChar(&plain, ' ');
		else
			appendStringInfoChar(&plain, *c);
	}
	content = convert_trim_json(bytes_of(plain.data, plain.len));
	return content.len > 0 && (*content.data == '{' || *content.data == '[') &&
		   convert_find_json_error(content, PG_UTF8) < 0;
}

Jsonb *
convert_json_payload(Event *event, NullableDatum value, Oid type, bool tombstones)
{
	Jsonb *jsonb = value.isnull ? NULL : convert_payload(event, value.value, type);
	int error_at = !value.isnull && type == TEXTOID ? convert_find_json_error(event->payload, PG_UTF8) : -1;
	Bytes text = value.isnull ? NULL_BYTES : convert_trim_json(event->payload);

	if (error_at >= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION), errmsg("payload is not valid JSON"),
				errdetail("The fault is at byte %d of %d.", Min(error_at + 1, event->payload.len),
						  event->payload.len),
				errhint("Serialise it as JSON, or send it as it is with outbox_emit_bytes()."));

	if (text.len == 0 || *text.data == 'n')
	{
		if (!tombstones)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("payload must not be null"),
					errdetail("A null value deletes its key from a compacted topic."),
					errhint("Pass '{}' for an event without data, or turn on the setting \"tombstones\"."));
		event->payload = NULL_BYTES;
		event->flags &= ~EVENT_JSON_PAYLOAD;
		return NULL;
	}
	if (unlikely(*text.data == '"') && is_encoded_twice(text))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("payload is encoded as JSON twice"),
			errdetail("It is a JSON string that holds an object or an array."),
			errhint("Let either the application or the driver serialise it, not both.  To send it as it is, "
					"use outbox_emit_bytes()."));
	event->flags |= EVENT_JSON_PAYLOAD;
	return jsonb;
}

static Jsonb *
parse_headers(Datum value, Oid type)
{
	Bytes text;
	Jsonb *jsonb;

	if (type == JSONBOID)
		return DatumGetJsonbP(value);
	text = convert_text(bytes_of_datum(value));
	jsonb = jsonb_parse(text);
	if (jsonb == NULL && convert_find_json_error(text, PG_UTF8) >= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION), errmsg("headers are not valid JSON"),
				errdetail("The fault is at byte %d of %d.",
						  Min(convert_find_json_error(text, PG_UTF8) + 1, text.len), text.len),
				errhint("Serialise them as a JSON object."));
	if (jsonb == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER), errmsg("headers cannot be converted to jsonb"),
			errhint(
				"Remove any \\u0000, unpaired surrogate, or character that the database's encoding lacks, "
				"and any number beyond the range of numeric."));
	return jsonb;
}

static Bytes
convert_header_value(JsonbItem item)
{
	JsonbValue container = {.type = jbvBinary};

	switch (item.type)
	{
		case JENTRY_ISSTRING:
			return convert_text(bytes_of(item.data, (int) item.len));
		case JENTRY_ISNUMERIC:
			return format_value(NumericGetDatum(jsonb_item_numeric(item)), NUMERICOID);
		case JENTRY_ISBOOL_TRUE:
			return bytes_of_cstring("true");
		case JENTRY_ISBOOL_FALSE:
			return bytes_of_cstring("false");
		case JENTRY_ISNULL:
			return NULL_BYTES;
		default:
			container.val.binary.data = unconstify(JsonbContainer *, jsonb_item_container(item));
			container.val.binary.len = (int) (item.data + item.len - jsonb_item_aligned(item));
			return convert_text(expansion_format_jsonb(JsonbValueToJsonb(&container)));
	}
}

/* Consumers recognise duplicates by the header "id", so it can only repeat the event's own. */
static void
check_id_header(const Event *event, Bytes value)
{
	Datum uuid;

	if (value.data == NULL || bytes_equal(value, event->id_text) ||
		bytes_equal(value, event_get_source_id(event)))
		return;
	if (!input_try_call(uuid_in, CStringGetDatum(pnstrdup(value.data, value.len)), &uuid) ||
		memcmp(DatumGetUUIDP(uuid)->data, event->id.data, UUID_LEN) != 0)
		ereport(ERROR, errcode(ERRCODE_RESERVED_NAME), errmsg("header \"id\" differs from the event's id"),
				errdetail("That header is reserved for the event's id."),
				errhint("Make that value the event's \"id\", or give the header another name."));
}

Bytes
convert_headers(const Event *event, Datum value, Oid type)
{
	Jsonb *headers;
	StringInfoData out;
	JsonbCursor names;
	JsonbCursor values;

	if (type == TEXTOID && convert_trim_json(bytes_of_datum(value)).len == 0)
		return NULL_BYTES;
	headers = parse_headers(value, type);

	/* PHP writes an empty map as an empty array. */
	if (jsonb_root_item(headers).type == JENTRY_ISNULL || JB_ROOT_COUNT(headers) == 0)
		return NULL_BYTES;
	if (!JB_ROOT_IS_OBJECT(headers))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("headers must be a JSON object"),
				errhint("Pass an object such as '{\"tenant\": \"acme\"}', serialised only once."));

	initStringInfo(&out);
	names = jsonb_cursor_start(&headers->root);
	values = jsonb_cursor_values(&headers->root);
	for (uint32 i = 0; i < JB_ROOT_COUNT(headers); i++)
	{
		JsonbItem key = jsonb_cursor_next(&names);
		Bytes name = convert_text(bytes_of(key.data, (int) key.len));
		Bytes text = convert_header_value(jsonb_cursor_next(&values));

		if (bytes_equal(name, bytes_of_cstring("id")))
			check_id_header(event, text);
		else
			event_append_header(&out, name, text);
		expansion_check_size(out.len);
	}
	return out.len > 0 ? bytes_of(out.data, out.len) : NULL_BYTES;
}
