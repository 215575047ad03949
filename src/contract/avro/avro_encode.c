/*
 * avro_encode.c
 *		Encoding a JSON value in Avro's binary form.
 *
 * Numbers, times and unions have files of their own.
 */
#include "postgres.h"

#include "compat.h"

#include <limits.h>

#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/uuid.h"

#include "contract/avro/avro_internal.h"

#define FIELDS_ON_STACK 32
#define STRING_BYTES_PER_STEP 8
#define CONFLUENT_MAGIC 0
#define CONFLUENT_HEADER_SIZE 5

static pg_noinline Bytes
convert_to_utf8(Bytes text)
{
	const char *utf8 = pg_server_to_any(text.data, text.len, PG_UTF8);

	return utf8 == text.data ? text : bytes_of(utf8, (int) strlen(utf8));
}

static inline void
put_string(AvroEncoder *encoder, Bytes text)
{
	Bytes utf8 = unlikely(encoder->needs_conversion) ? convert_to_utf8(text) : text;

	avro_put_long(encoder->out, utf8.len);
	avro_put_raw(encoder->out, utf8);
	if (unlikely(utf8.data != text.data))
		pfree(unconstify(char *, utf8.data));
}

/* Returns -1 if digit is not hexadecimal.  Random digits would defeat branch prediction, hence the table. */
static inline int
parse_hex_digit(unsigned char digit)
{
	static const int8 values_plus_one[UCHAR_MAX + 1] = {
		['0'] = 1,	['1'] = 2,	['2'] = 3,	['3'] = 4,	['4'] = 5,	['5'] = 6,	['6'] = 7,	['7'] = 8,
		['8'] = 9,	['9'] = 10, ['a'] = 11, ['b'] = 12, ['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16,
		['A'] = 11, ['B'] = 12, ['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16};

	return values_plus_one[digit] - 1;
}

/* Like hex_decode(), which cannot fail without an ERROR that quotes its input. */
static inline bool
read_hex(const char *src, int size, char *dest)
{
	for (int i = 0; i < size; i++, src += 2)
	{
		int high = parse_hex_digit(src[0]);
		int low = parse_hex_digit(src[1]);

		if ((high | low) < 0)
			return false;
		dest[i] = (char) (high << 4 | low);
	}
	return true;
}

static bool
read_uuid(Bytes text, char *dest)
{
	const char *src = text.data;

	return text.len == 2 * UUID_LEN + 4 && src[8] == '-' && src[13] == '-' && src[18] == '-' &&
		   src[23] == '-' && read_hex(src, 4, dest) && read_hex(src + 9, 2, dest + 4) &&
		   read_hex(src + 14, 2, dest + 6) && read_hex(src + 19, 2, dest + 8) &&
		   read_hex(src + 24, 6, dest + 10);
}

static bool
encode_uuid(AvroEncoder *encoder, const AvroSchema *type, Bytes text, const AvroPath *path)
{
	char uuid[UUID_LEN];

	if (!read_uuid(text, uuid))
		return avro_reject(&encoder->walk, path, "expected a uuid of 8-4-4-4-12 hexadecimal digits");
	if (type->kind == AVRO_FIXED)
		avro_put_raw(encoder->out, bytes_of(uuid, UUID_LEN));
	else
		put_string(encoder, text);
	return true;
}

/* Decode Avro's JSON form of bytes: one character up to U+00FF for each.  Returns the byte count, or -1. */
static int
read_code_points(Bytes utf8, char *dest)
{
	int size = 0;

	for (int i = 0; i < utf8.len; i += pg_utf_mblen((const unsigned char *) &utf8.data[i]))
	{
		pg_wchar code_point = utf8_to_unicode((const unsigned char *) &utf8.data[i]);

		if (code_point > 0xFF)
			return -1;
		dest[size++] = (char) code_point;
	}
	return size;
}

/* Decode into dest, whose capacity is text.len bytes.  Returns the byte count, or -1. */
static int
read_bytes(const AvroEncoder *encoder, Bytes text, char *dest)
{
	if (text.len >= 2 && text.data[0] == '\\' && text.data[1] == 'x')
		return text.len % 2 == 0 && read_hex(text.data + 2, text.len / 2 - 1, dest) ? text.len / 2 - 1 : -1;

	/* With bytea_output = escape, to_jsonb writes escapes that would otherwise be decoded as characters. */
	if (!encoder->in_default && memchr(text.data, '\\', text.len) != NULL)
		return -1;
	return read_code_points(encoder->needs_conversion ? convert_to_utf8(text) : text, dest);
}

static bool
encode_bytes(AvroEncoder *encoder, const AvroSchema *type, Bytes text, const AvroPath *path)
{
	char *decoded = palloc(text.len);
	int size = read_bytes(encoder, text, decoded);
	bool fits = size >= 0 && (type->kind == AVRO_BYTES || size == type->count);

	if (fits && type->kind == AVRO_BYTES)
		avro_put_long(encoder->out, size);
	if (fits)
		avro_put_raw(encoder->out, bytes_of(decoded, size));
	pfree(decoded);

	if (size < 0)
		return avro_reject(&encoder->walk, path, "expected bytes as \\x and pairs of hexadecimal digits");
	return fits || avro_reject(&encoder->walk, path, "expected exactly %d bytes", type->count);
}

static bool
encode_enum(AvroEncoder *encoder, const AvroSchema *type, Bytes symbol, const AvroPath *path)
{
	int index = avro_find_member(type, symbol);

	if (index < 0)
		return avro_reject(&encoder->walk, path, "not a symbol of the enum %s", type->full_name);
	avro_put_long(encoder->out, index);
	return true;
}

/* An array or map is encoded as one block. */
static bool
encode_collection(AvroEncoder *encoder, const AvroSchema *type, const JsonbContainer *container,
				  const AvroPath *path)
{
	int count = (int) JsonContainerSize(container);
	JsonbCursor keys = jsonb_cursor_start(container);
	JsonbCursor values = type->kind == AVRO_MAP ? jsonb_cursor_values(container) : keys;

	if (count > 0)
		avro_put_long(encoder->out, count);
	for (int i = 0; i < count; i++)
	{
		AvroPath step = AVRO_PATH_INDEX(path, i);

		if (type->kind == AVRO_MAP)
		{
			step.key = json_view_next_key(&keys);
			avro_consume_steps(&encoder->walk, step.key.len / STRING_BYTES_PER_STEP);
			put_string(encoder, step.key);
		}
		if (!avro_encode_item(encoder, type->element, json_view_next(&values), &step))
			return false;
	}
	avro_put_long(encoder->out, 0);
	return true;
}

/*
 * Store the object's values in items at their fields' indexes, and zero the rest.  The object's keys and
 * record->members are sorted in the same order.
 */
static bool
match_fields(AvroEncoder *encoder, const AvroSchema *record, const JsonbContainer *object, JsonView *items,
			 const AvroPath *path)
{
	JsonbCursor keys = jsonb_cursor_start(object);
	JsonbCursor values = jsonb_cursor_values(object);
	const AvroMember *member = record->members;
	const AvroMember *end = member + record->count;

	memset(items, 0, sizeof(JsonView) * record->count);
	for (uint32 remaining = JsonContainerSize(object); remaining > 0; remaining--, member++)
	{
		Bytes key = json_view_next_key(&keys);

		while (member < end && json_key_compare(member->name, key) != 0)
			member++;
		if (member == end)
			return avro_reject(&encoder->walk, &(AvroPath){path, key}, "not a field of the record %s",
							   record->full_name);
		items[member->index] = json_view_next(&values);
	}
	return true;
}

static bool
encode_absent_field(AvroEncoder *encoder, const AvroField *field, const AvroPath *path)
{
	if (!field->has_default)
	{
		/* Many serializers omit null fields. */
		if (field->type->accepts & KIND_NULL)
			return avro_encode_item(encoder, field->type, (JsonView){KIND_NULL}, path);
		return avro_reject(&encoder->walk, path, "required field is missing");
	}

	/* While the schema is being compiled, encoded_default may not be set yet. */
	if (encoder->in_default)
		return avro_encode_item(encoder, field->type, field->default_json, path);

	avro_consume_steps(&encoder->walk, field->encoded_default.len);
	avro_put_raw(encoder->out, field->encoded_default);
	return true;
}

static bool
encode_record(AvroEncoder *encoder, const AvroSchema *record, const JsonbContainer *object,
			  const AvroPath *path)
{
	JsonView stack_items[FIELDS_ON_STACK];
	JsonView *items =
		record->count <= FIELDS_ON_STACK ? stack_items : palloc(sizeof(JsonView) * record->count);
	bool was_in_event_record = encoder->in_event_record;
	bool ok;

	encoder->in_event_record |= record->is_event_record;
	avro_consume_steps(&encoder->walk, record->count);
	ok = match_fields(encoder, record, object, items, path);
	for (int i = 0; ok && i < record->count; i++)
	{
		const AvroField *field = &record->fields[i];
		AvroPath step = {path, field->name};

		ok = items[i].kind != 0 ? avro_encode_item(encoder, field->type, items[i], &step)
								: encode_absent_field(encoder, field, &step);
	}
	encoder->in_event_record = was_in_event_record;
	if (items != stack_items)
		pfree(items);
	return ok;
}

static pg_noinline bool
encode_container(AvroEncoder *encoder, const AvroSchema *type, const JsonbContainer *container,
				 const AvroPath *path)
{
	bool ok;

	avro_descend(&encoder->walk);
	ok = type->kind == AVRO_RECORD ? encode_record(encoder, type, container, path)
								   : encode_collection(encoder, type, container, path);
	encoder->walk.depth--;
	return ok;
}

static bool
is_number_text(Bytes text)
{
	for (int i = 0; i < text.len; i++)
		if (strchr("0123456789.-", text.data[i]) == NULL)
			return false;
	return text.len > 0;
}

static pg_noinline bool
encode_logical_string(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	AvroLogicalKind logical_kind = type->logical->logical_kind;
	Bytes text = json_view_get_string(item);

	if (logical_kind != AVRO_DECIMAL && logical_kind != AVRO_UUID)
		return avro_encode_time(encoder, type, item, path);

	/* The specification gives a default in the underlying type's form, in which "0.00" is 8083333.60. */
	if (encoder->in_default && type->kind != AVRO_STRING)
	{
		if (logical_kind == AVRO_DECIMAL && is_number_text(text))
			return avro_reject(&encoder->walk, path,
							   "a decimal's default would be read as bytes unless it is a JSON number");
		return encode_bytes(encoder, type, text, path);
	}
	return logical_kind == AVRO_DECIMAL ? avro_encode_decimal(encoder, type, item, path)
										: encode_uuid(encoder, type, text, path);
}

static inline bool
encode_from_string(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	if (type->logical != NULL)
		return encode_logical_string(encoder, type, item, path);
	if (type->kind == AVRO_STRING)
	{
		put_string(encoder, json_view_get_string(item));
		return true;
	}
	if (type->kind == AVRO_ENUM)
		return encode_enum(encoder, type, json_view_get_string(item), path);
	if (type->kind == AVRO_BYTES || type->kind == AVRO_FIXED)
		return encode_bytes(encoder, type, json_view_get_string(item), path);
	return avro_encode_real(encoder, type, item, path);
}

static inline bool
encode_from_number(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	if (type->kind == AVRO_INT || type->kind == AVRO_LONG)
		return avro_encode_integer(encoder, type, item, path);
	if (type->kind == AVRO_FLOAT || type->kind == AVRO_DOUBLE)
		return avro_encode_real(encoder, type, item, path);
	return avro_encode_decimal(encoder, type, item, path);
}

bool
avro_reject_kind(AvroEncoder *encoder, const char *expected, JsonKind found, const AvroPath *path)
{
	return encoder->walk.violation != NULL &&
		   avro_reject(&encoder->walk, path, "expected %s, found %s", expected, json_kinds_describe(found));
}

bool
avro_encode_item(AvroEncoder *encoder, const AvroSchema *type, JsonView item, const AvroPath *path)
{
	if (unlikely(encoder->out->len > encoder->max_size))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("event is too large"),
				errdetail("Its payload has more than %lld bytes in Avro, with the schema's defaults.",
						  (long long) encoder->max_size),
				errhint("Emit a reference to the data, or split it into several events."));
	avro_consume_steps(&encoder->walk, 1 + (item.kind == KIND_STRING ? item.len / STRING_BYTES_PER_STEP : 0));
	if (type->kind == AVRO_UNION)
		return avro_encode_union(encoder, type, item, path);
	if (unlikely((type->accepts & item.kind) == 0))
		return avro_reject_kind(encoder, avro_get_type_name(type), item.kind, path);

	if (item.kind == KIND_STRING)
		return encode_from_string(encoder, type, item, path);
	if (item.kind == KIND_NUMBER)
		return encode_from_number(encoder, type, item, path);
	if (item.kind == KIND_ARRAY || item.kind == KIND_OBJECT)
		return encode_container(encoder, type, json_view_get_container(item), path);
	if (item.kind == KIND_BOOLEAN)
		*avro_reserve_bytes(encoder->out, 1) = (char) item.len;
	return true;
}

AvroEncoder
avro_make_encoder(StringInfo out, const char *subject, int64 steps, AvroViolation *violation)
{
	return (AvroEncoder){.walk = {.subject = subject, .steps_left = steps, .violation = violation},
						 .out = out,
						 .max_size = PG_INT64_MAX,
						 .needs_conversion = GetDatabaseEncoding() != PG_UTF8};
}

bool
avro_encode(const AvroSchema *schema, Jsonb *payload, StringInfo out, int64 max_size,
			AvroViolation *violation)
{
	int64 steps = AVRO_MAX_STEPS + (int64) VARSIZE(payload) * AVRO_STEPS_PER_PAYLOAD_BYTE;
	AvroEncoder encoder = avro_make_encoder(out, "Avro payload", steps, violation);
	int start = out->len;
	bool ok;

	encoder.max_size = max_size;
	ok = avro_encode_item(&encoder, schema, json_view_of(payload), NULL);
	if (ok && unlikely(encoder.ambiguity.rule != NULL))
	{
		ok = false;
		if (violation != NULL)
			*violation = encoder.ambiguity;
	}
	if (!ok)
		out->len = start;
	out->data[out->len] = '\0';
	return ok;
}

void
avro_add_framing(const AvroSchema *schema, int32 registry_id, StringInfo value)
{
	uint32 big_endian_id = pg_hton32(registry_id);
	int skipped = 0;
	int size;

	/* Confluent's serializers write top-level bytes without their length. */
	if (schema->kind == AVRO_BYTES)
		while (IS_HIGHBIT_SET(value->data[skipped++]))
			continue;
	size = value->len - skipped;

	enlargeStringInfo(value, CONFLUENT_HEADER_SIZE);
	memmove(value->data + CONFLUENT_HEADER_SIZE, value->data + skipped, size + 1);
	value->data[0] = CONFLUENT_MAGIC;
	memcpy(value->data + 1, &big_endian_id, sizeof(big_endian_id));
	value->len = CONFLUENT_HEADER_SIZE + size;
}
