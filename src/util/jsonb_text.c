/*
 * jsonb_text.c
 *		Writing jsonb as text.
 *
 * JsonbToCString() would be most of the cost of an emit: it copies each string before escaping it a byte at a
 * time, and allocates for each number and container.  This writes the same bytes straight into the buffer.
 *
 * The write position is passed as a pointer, and out->len is updated only when the buffer must grow.  Each
 * value reserves RESERVE_MARGIN bytes more than it needs, so that punctuation needs no capacity check.
 */
#include "postgres.h"

#include "compat.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"

#include "util/jsonb_text.h"
#include "util/jsonb_walk.h"
#include "util/short_numeric.h"

/* Strings are copied and checked this many bytes at a time, in a vector register if the machine has any. */
#define CHUNK_SIZE 16
typedef uint8 Chunk __attribute__((vector_size(CHUNK_SIZE)));

/* Covers a literal or an escape, the quotes and separator around it, and a whole chunk stored at its end. */
#define RESERVE_MARGIN (CHUNK_SIZE + 16)

#define WRITE_LITERAL(dest, text) (memcpy(dest, text, sizeof(text) - 1), (dest) + sizeof(text) - 1)

typedef struct TextWriter
{
	StringInfo out;
	const char *out_end;
	const char
		*input_end; /* of the whole datum: a chunk may be read past a string's end, but not past this */
	int64 max_size;
	void (*report_overflow)(void);
} TextWriter;

static char *write_container(TextWriter *writer, char *dest, const JsonbContainer *container);

static pg_noinline char *
grow_buffer(TextWriter *writer, const char *dest, size_t size)
{
	StringInfo out = writer->out;

	out->len = (int) (dest - out->data);
	if (out->len + (int64) size > writer->max_size)
		writer->report_overflow();
	enlargeStringInfo(out, (int) size + RESERVE_MARGIN);
	writer->out_end = out->data + out->maxlen;
	return out->data + out->len;
}

static inline char *
reserve_bytes(TextWriter *writer, char *dest, size_t size)
{
	return likely((size_t) (writer->out_end - dest) > size + RESERVE_MARGIN)
			   ? dest
			   : grow_buffer(writer, dest, size);
}

/* Return the index, in memory order, of the first byte of mask that is not 0. */
static inline int
find_first_nonzero_byte(uint64 mask)
{
#ifdef WORDS_BIGENDIAN
	mask = pg_bswap64(mask);
#endif
	return (int) ((unsigned) pg_rightmost_one_pos64(mask) / BITS_PER_BYTE);
}

/* How many of a chunk's bytes come before the first that must be escaped. */
static inline int
count_unescaped_bytes(Chunk chunk)
{
	Chunk mask = (Chunk) ((chunk < ' ') | (chunk == '"') | (chunk == '\\'));
	uint64 halves[2];

	memcpy(halves, &mask, CHUNK_SIZE);
	if (halves[0] != 0)
		return find_first_nonzero_byte(halves[0]);
	return halves[1] != 0 ? CHUNK_SIZE / 2 + find_first_nonzero_byte(halves[1]) : CHUNK_SIZE;
}

static pg_noinline Chunk
read_last_chunk(const char *src, const char *end)
{
	Chunk chunk = {0};

	memcpy(&chunk, src, end - src);
	return chunk;
}

static pg_noinline char *
write_escape(char *dest, unsigned char byte)
{
	static const char letters[] = {
		['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};

	*dest++ = '\\';
	if (letters[byte] != '\0')
	{
		*dest++ = letters[byte];
		return dest;
	}
	dest = WRITE_LITERAL(dest, "u00");
	return dest + hex_encode((const char *) &byte, 1, dest);
}

static pg_attribute_always_inline char *
write_string(TextWriter *writer, char *dest, JsonbItem string)
{
	const char *src = string.data;
	const char *end = src + string.len;

	dest = reserve_bytes(writer, dest, string.len);
	*dest++ = '"';
	for (;;)
	{
		Chunk chunk;
		int unescaped_count;

		if (likely(writer->input_end - src >= CHUNK_SIZE))
			memcpy(&chunk, src, CHUNK_SIZE);
		else
			chunk = read_last_chunk(src, end);
		memcpy(dest, &chunk, CHUNK_SIZE);

		unescaped_count = count_unescaped_bytes(chunk);
		if (unescaped_count >= end - src)
			break;
		src += unescaped_count;
		dest += unescaped_count;
		if (unescaped_count < CHUNK_SIZE)
		{
			dest = write_escape(dest, *src++);
			dest = reserve_bytes(writer, dest, end - src);
		}
	}
	dest += end - src;
	*dest++ = '"';
	return dest;
}

#define TEN_PAIRS(tens)                                                                                      \
	tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

static inline char *
write_group(char *dest, uint32 group)
{
	static const char pairs[] = TEN_PAIRS("0") TEN_PAIRS("1") TEN_PAIRS("2") TEN_PAIRS("3") TEN_PAIRS("4")
		TEN_PAIRS("5") TEN_PAIRS("6") TEN_PAIRS("7") TEN_PAIRS("8") TEN_PAIRS("9");

	memcpy(dest, &pairs[group / 100 * 2], 2);
	memcpy(dest + 2, &pairs[group % 100 * 2], 2);
	return dest + NUMERIC_GROUP_DIGITS;
}

/* Without leading zeros: they are moved to the end, where the next bytes overwrite them. */
static inline char *
write_leading_group(char *dest, uint32 group)
{
	if (group < 10)
		return write_group(dest, group * 1000) - 3;
	if (group < 100)
		return write_group(dest, group * 100) - 2;
	return group < 1000 ? write_group(dest, group * 10) - 1 : write_group(dest, group);
}

static pg_noinline char *
write_long_numeric(TextWriter *writer, char *dest, Numeric number)
{
	char *text = DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(number)));
	size_t len = strlen(text);

	dest = reserve_bytes(writer, dest, len);
	memcpy(dest, text, len + 1);
	pfree(text);
	return dest + len;
}

static inline char *
write_numeric(TextWriter *writer, char *dest, Numeric stored)
{
	ShortNumeric number;

	if (!short_numeric_read(stored, &number))
		return write_long_numeric(writer, dest, stored);

	dest = reserve_bytes(writer, dest, Max(number.weight, 0) * NUMERIC_GROUP_DIGITS + number.scale);
	if (number.negative)
		*dest++ = '-';
	dest = write_leading_group(dest, number.weight < 0 ? 0 : short_numeric_group(&number, 0));
	for (int i = 1; i <= number.weight; i++)
		dest = write_group(dest, short_numeric_group(&number, i));

	if (number.scale > 0)
	{
		char *end = dest + 1 + number.scale;

		*dest++ = '.';
		for (int i = number.weight + 1; dest < end; i++)
			dest = write_group(dest, short_numeric_group(&number, i));
		dest = end;
	}
	return dest;
}

static pg_attribute_always_inline char *
write_item(TextWriter *writer, char *dest, JsonbItem item)
{
	if (item.type == JENTRY_ISSTRING)
		return write_string(writer, dest, item);
	if (item.type == JENTRY_ISNUMERIC)
		return write_numeric(writer, dest, jsonb_item_numeric(item));
	if (item.type == JENTRY_ISCONTAINER)
		return write_container(writer, dest, jsonb_item_container(item));

	dest = reserve_bytes(writer, dest, 0);
	if (item.type == JENTRY_ISNULL)
		return WRITE_LITERAL(dest, "null");
	return item.type == JENTRY_ISBOOL_TRUE ? WRITE_LITERAL(dest, "true") : WRITE_LITERAL(dest, "false");
}

static char *
write_container(TextWriter *writer, char *dest, const JsonbContainer *container)
{
	bool is_object = JsonContainerIsObject(container);
	JsonbCursor keys = jsonb_cursor_start(container);
	JsonbCursor values = is_object ? jsonb_cursor_values(container) : keys;

	check_stack_depth();

	dest = reserve_bytes(writer, dest, 0);
	*dest++ = is_object ? '{' : '[';
	for (uint32 remaining = JsonContainerSize(container); remaining > 0; remaining--)
	{
		CHECK_FOR_INTERRUPTS();
		if (is_object)
		{
			dest = write_string(writer, dest, jsonb_cursor_next(&keys));
			dest = WRITE_LITERAL(dest, ": ");
		}
		dest = write_item(writer, dest, jsonb_cursor_next(&values));
		if (remaining > 1)
			dest = WRITE_LITERAL(dest, ", ");
	}
	dest = reserve_bytes(writer, dest, 0);
	*dest++ = is_object ? '}' : ']';
	return dest;
}

void
jsonb_append_text(StringInfo out, Jsonb *value, int64 max_size, void (*report_overflow)(void))
{
	TextWriter writer = {out, out->data + out->maxlen, (const char *) value + VARSIZE(value), max_size,
						 report_overflow};
	char *dest = write_item(&writer, out->data + out->len, jsonb_root_item(value));

	*dest = '\0';
	out->len = (int) (dest - out->data);
}
