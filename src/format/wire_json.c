/*
 * wire_json.c
 *		JSON as Kafka Connect's JsonConverter writes it.
 *
 * The output must be identical byte for byte, because a key's partition is a hash of its bytes.
 */
#include "postgres.h"

#include "compat.h"

#include "common/base64.h"
#include "common/jsonapi.h"
#include "format/wire_json.h"
#include "mb/pg_wchar.h"
#include "util/ascii.h"
#include "utils/datetime.h"

/* Output capacity is reserved for this many input bytes at a time, since one byte can expand to six. */
#define CHUNK_SIZE 4096
#define MAX_ESCAPE_SIZE 6

static const char hex_digits[] = "0123456789ABCDEF";

typedef struct ByteEncoding
{
	char text[2];
	uint16 len; /* 0 if the byte needs a Unicode escape */
} ByteEncoding;

static ByteEncoding byte_encodings[256];

static void
initialize_byte_encodings(void)
{
	static const char escapes[][2] = {{'\b', 'b'}, {'\t', 't'}, {'\n', 'n'}, {'\f', 'f'},
									  {'\r', 'r'}, {'"', '"'},	{'\\', '\\'}};

	/* From 0xF0 on, a byte begins a character above U+FFFF. */
	for (int byte = ' '; byte < 0xF0; byte++)
		byte_encodings[byte] = (ByteEncoding){{(char) byte}, 1};
	for (size_t i = 0; i < lengthof(escapes); i++)
		byte_encodings[(uint8) escapes[i][0]] = (ByteEncoding){{'\\', escapes[i][1]}, 2};
}

static char *
write_unicode_escape(char *dest, pg_wchar unit)
{
	*dest++ = '\\';
	*dest++ = 'u';
	for (int shift = 12; shift >= 0; shift -= 4)
		*dest++ = hex_digits[(unit >> shift) & 0x0f];
	return dest;
}

static pg_noinline char *
write_surrogates(char *dest, const uint8 *character)
{
	pg_wchar offset = utf8_to_unicode(character) - 0x10000;

	return write_unicode_escape(write_unicode_escape(dest, 0xD800 + (offset >> 10)),
								0xDC00 + (offset & 0x3ff));
}

/* Payloads have a quote every few bytes, so a lookup table is faster than a search for the next one. */
void
wire_append_string(StringInfo out, Bytes text)
{
	const uint8 *src = (const uint8 *) text.data;
	const uint8 *end = src + text.len;

	if (unlikely(byte_encodings[' '].len == 0))
		initialize_byte_encodings();

	wire_append(out, LITERAL("\""));
	while (src < end)
	{
		const uint8 *chunk_end = src + Min(end - src, CHUNK_SIZE);
		char *dest;

		enlargeStringInfo(out, (int) (chunk_end - src + 1) * MAX_ESCAPE_SIZE);
		dest = out->data + out->len;
		while (src < chunk_end)
		{
			const ByteEncoding *encoding = &byte_encodings[*src];
			size_t len = encoding->len;

			if (likely(len != 0))
			{
				memcpy(dest, encoding->text, sizeof(encoding->text));
				dest += len;
				src++;
			}
			else if (*src >= 0xF0 && end - src >= 4)
			{
				dest = write_surrogates(dest, src);
				src += 4;
			}
			else
				dest = write_unicode_escape(dest, *src++);
		}
		out->len = (int) (dest - out->data);
	}
	wire_append(out, LITERAL("\""));
}

void
wire_append_base64(StringInfo out, Bytes data)
{
	int encoded_size = (int) Min(((int64) data.len + 2) / 3 * 4, PG_INT32_MAX);

	enlargeStringInfo(out, encoded_size);
	out->len += pg_b64_encode((const void *) data.data, data.len, out->data + out->len, encoded_size);
	out->data[out->len] = '\0';
}

void
wire_append_field(StringInfo out, Bytes field, bool binary)
{
	if (field.data == NULL)
		wire_append(out, LITERAL("null"));
	else if (!binary)
		wire_append_string(out, field);
	else
	{
		wire_append(out, LITERAL("\""));
		wire_append_base64(out, field);
		wire_append(out, LITERAL("\""));
	}
}

void
wire_open_schema(StringInfo out, Bytes schema)
{
	wire_append(out, LITERAL("{\"schema\":"));
	wire_append(out, schema);
	wire_append(out, LITERAL(",\"payload\":"));
}

/* The formatted second is cached, since consecutive events were mostly committed in the same second. */
void
wire_append_time(StringInfo out, TimestampTz time)
{
	static TimestampTz last_second = DT_NOBEGIN;
	static char text[MAXDATELEN];
	static int len;
	int64 micros = (time % USECS_PER_SEC + USECS_PER_SEC) % USECS_PER_SEC;

	if (time - micros != last_second)
	{
		struct pg_tm tm;
		fsec_t fraction;

		if (timestamp2tm(time, NULL, &tm, &fraction, NULL, NULL) != 0)
			ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE), errmsg("timestamp out of range"));
		len = snprintf(text, sizeof(text), "%s%04d-%02d-%02dT%02d:%02d:%02d.000000Z",
					   tm.tm_year < 0 ? "-" : (tm.tm_year > 9999 ? "+" : ""), abs(tm.tm_year), tm.tm_mon,
					   tm.tm_mday, tm.tm_hour, tm.tm_min, tm.tm_sec);
		last_second = time - micros;
	}
	wire_append(out, bytes_of(text, len));
	for (char *digit = out->data + out->len - 2; micros > 0; micros /= 10)
		*digit-- = (char) ('0' + micros % 10);
}

void
wire_append_path(StringInfo out, Bytes name)
{
	appendStringInfoCharMacro(out, '/');
	ascii_append_percent_encoded(out, name, "_-.");
}

bool
wire_is_json(Bytes text)
{
	JsonSemAction no_actions = {0};
	JsonLexContext *lexer;

	if (text.len == 0)
		return false;
	lexer = makeJsonLexContextCstringLen(NULL, unconstify(char *, text.data), text.len, PG_UTF8, false);
	return pg_parse_json(lexer, &no_actions) == JSON_SUCCESS;
}

void
wire_detect_json(Event *event)
{
	if (!(event->flags & (EVENT_JSON_PAYLOAD | EVENT_BINARY_PAYLOAD)) && wire_is_json(event->payload))
		event->flags |= EVENT_JSON_PAYLOAD;
}
