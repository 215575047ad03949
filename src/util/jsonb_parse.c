/*
 * jsonb_parse.c
 *		A payload's bytes as jsonb.
 *
 * Most drivers send JSON as text, and jsonb_in() costs ten times as much as checking a contract.  So a fast
 * path tokenizes a typical document and writes the same bytes that jsonb_in() would.  Rare or invalid input
 * (exponents, duplicate keys, surrogates, other encodings, any syntax error) falls back to jsonb_in().
 */
#include "postgres.h"

#include "compat.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "util/input.h"
#include "util/jsonb_parse.h"
#include "util/jsonb_walk.h"
#include "util/short_numeric.h"
#include "utils/builtins.h"

/* Small enough that neither the stack nor the limits of jsonb need checking. */
#define MAX_SIZE (4 * 1024 * 1024)
#define MAX_DEPTH 64

typedef struct Token
{
	uint32 type;   /* JENTRY_ISSTRING and so on */
	uint32 header; /* a container's flags and count */
	int size;	   /* in tokens: its children follow it, an object's as key, value, key, value */
	Bytes text;
} Token;

typedef struct Parser
{
	const char *cursor; /* the text ends in a zero byte */
	Token *tokens;
	int count;
	int capacity;
} Parser;

typedef const Token *Key;

#define ST_SORT sort_keys
#define ST_ELEMENT_TYPE Key
#define ST_COMPARE(a, b) json_key_compare((*(a))->text, (*(b))->text)
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static inline bool
skip_character(Parser *parser, char expected)
{
	if (*parser->cursor != expected)
		return false;
	parser->cursor++;
	return true;
}

static inline void
skip_space(Parser *parser)
{
	while (*parser->cursor == ' ' || *parser->cursor == '\n' || *parser->cursor == '\t' ||
		   *parser->cursor == '\r')
		parser->cursor++;
}

static inline int
skip_digits(Parser *parser)
{
	const char *start = parser->cursor;

	while (*parser->cursor >= '0' && *parser->cursor <= '9')
		parser->cursor++;
	return (int) (parser->cursor - start);
}

/* Always returns true, so that it can end a chain of && conditions. */
static inline bool
add_token(Parser *parser, uint32 type, const char *start, const char *end)
{
	if (unlikely(parser->count == parser->capacity))
	{
		parser->capacity *= 2;
		parser->tokens = repalloc(parser->tokens, parser->capacity * sizeof(Token));
	}
	parser->tokens[parser->count++] = (Token){type, 0, 1, bytes_of(start, (int) (end - start))};
	return true;
}

/* Return the code point of the escape that follows a backslash, or 0. */
static pg_wchar
parse_escape(Parser *parser)
{
	static const char letters[] = "\"\\/bfnrt";
	static const char unescaped[] = "\"\\/\b\f\n\r\t";
	const char *letter = strchr(letters, *parser->cursor);
	char digits[5];
	pg_wchar unit;

	if (*parser->cursor++ != 'u')
		return letter ? unescaped[letter - letters] : 0;
	strncpy(digits, parser->cursor, 4);
	digits[4] = '\0';
	if (strspn(digits, "0123456789abcdefABCDEF") != 4)
		return 0;
	parser->cursor += 4;
	unit = (pg_wchar) strtoul(digits, NULL, 16);
	return is_utf16_surrogate_first(unit) || is_utf16_surrogate_second(unit) ? 0 : unit;
}

/* No escape is shorter than its character, so the string is unescaped in place. */
static pg_noinline bool
parse_escaped_string(Parser *parser, const char *start)
{
	unsigned char *dest = (unsigned char *) parser->cursor;

	while (!skip_character(parser, '"'))
	{
		pg_wchar character = (unsigned char) *parser->cursor++;

		if (character < ' ')
			return false;
		if (character != '\\')
			*dest++ = (unsigned char) character;
		else if ((character = parse_escape(parser)) != 0)
			dest += pg_utf_mblen(unicode_to_utf8(character, dest));
		else
			return false;
	}
	return add_token(parser, JENTRY_ISSTRING, start, (const char *) dest);
}

/* Called after the opening quote. */
static inline bool
parse_string(Parser *parser)
{
	const char *start = parser->cursor;
	const char *end = start;

	while (*end != '"' && *end != '\\' && (unsigned char) *end >= ' ')
		end++;
	parser->cursor = end;
	return skip_character(parser, '"') ? add_token(parser, JENTRY_ISSTRING, start, end)
									   : parse_escaped_string(parser, start);
}

static bool
parse_number(Parser *parser)
{
	const char *start = parser->cursor;

	(void) skip_character(parser, '-');
	return (skip_character(parser, '0') || skip_digits(parser) > 0) &&
		   (!skip_character(parser, '.') || skip_digits(parser) > 0) &&
		   parser->cursor - start <= SHORT_NUMERIC_MAX_TEXT &&
		   add_token(parser, JENTRY_ISNUMERIC, start, parser->cursor);
}

static inline bool
parse_literal(Parser *parser, const char *literal, uint32 type)
{
	if (strncmp(parser->cursor, literal, strlen(literal)) != 0)
		return false;
	parser->cursor += strlen(literal);
	return add_token(parser, type, literal, literal);
}

static bool parse_value(Parser *parser, int depth);

/* Called after the opening bracket. */
static bool
parse_container(Parser *parser, bool is_object, int depth)
{
	int index = parser->count;
	uint32 count = 0;

	add_token(parser, JENTRY_ISCONTAINER, parser->cursor, parser->cursor);
	for (skip_space(parser); !skip_character(parser, is_object ? '}' : ']'); skip_space(parser))
	{
		if (count++ > 0 && !skip_character(parser, ','))
			return false;
		if (is_object)
		{
			skip_space(parser);
			if (!skip_character(parser, '"') || !parse_string(parser))
				return false;
			skip_space(parser);
			if (!skip_character(parser, ':'))
				return false;
		}
		if (!parse_value(parser, depth + 1))
			return false;
	}
	parser->tokens[index].header = count | (is_object ? JB_FOBJECT : JB_FARRAY);
	parser->tokens[index].size = parser->count - index;
	return true;
}

static bool
parse_value(Parser *parser, int depth)
{
	skip_space(parser);
	switch (*parser->cursor)
	{
		case '{':
		case '[':
			return depth < MAX_DEPTH && parse_container(parser, *parser->cursor++ == '{', depth);
		case '"':
			return skip_character(parser, '"') && parse_string(parser);
		case 't':
			return parse_literal(parser, "true", JENTRY_ISBOOL_TRUE);
		case 'f':
			return parse_literal(parser, "false", JENTRY_ISBOOL_FALSE);
		case 'n':
			return parse_literal(parser, "null", JENTRY_ISNULL);
		default:
			return parse_number(parser);
	}
}

/*
 * The children in jsonb's order, in which an object's sorted keys precede its values.  NULL for duplicates.
 */
static const Token **
order_children(const Token *container)
{
	int count = (int) (container->header & JB_CMASK);
	int is_object = (container->header & JB_FOBJECT) != 0;
	const Token **children = (const Token **) palloc(sizeof(Token *) * count * (1 + is_object));
	const Token *next = container + 1;

	for (int i = 0; i < count; i++)
	{
		children[i] = next;
		next += is_object + next[is_object].size;
	}
	if (!is_object)
		return children;

	sort_keys(children, count);
	for (int i = 0; i < count; i++)
	{
		if (i > 0 && json_key_compare(children[i - 1]->text, children[i]->text) == 0)
			return NULL;
		children[count + i] = children[i] + 1;
	}
	return children;
}

/* Write to zeroed memory as convertToJsonb() would.  Returns the end, or NULL if there is a duplicate key. */
static char *
write_container(const Token *container, char *dest)
{
	JsonbContainer *result = (JsonbContainer *) dest;
	int count = (int) (container->header & JB_CMASK) * (container->header & JB_FOBJECT ? 2 : 1);
	const Token **children = order_children(container);
	char *base = (char *) &result->children[count];

	if (children == NULL)
		return NULL;
	result->header = container->header;
	dest = base;
	for (int i = 0; i < count; i++)
	{
		const Token *child = children[i];
		char *aligned = dest + (INTALIGN(dest) - (uintptr_t) dest);
		char *end;

		if (child->type == JENTRY_ISNUMERIC)
			end = aligned + short_numeric_write(child->text, (Numeric) aligned);
		else if (child->type != JENTRY_ISCONTAINER)
			end = (char *) memcpy(dest, child->text.data, child->text.len) + child->text.len;
		else if ((end = write_container(child, aligned)) == NULL)
			return NULL;

		result->children[i] =
			child->type |
			(i % JB_OFFSET_STRIDE == 0 ? JENTRY_HAS_OFF | (JEntry) (end - base) : (JEntry) (end - dest));
		dest = end;
	}
	pfree((void *) children);
	return dest;
}

static Jsonb *
parse_fast_path(Bytes text)
{
	/*
	 * Beyond its text, a token takes at most an entry, padding, a number's headers and two partial digit
	 * groups.
	 */
	const size_t token_overhead = sizeof(JEntry) + ALIGNOF_INT + VARHDRSZ + 3 * sizeof(uint16);
	char *copy = pnstrdup(text.data, text.len);
	Parser parser = {.cursor = copy, .capacity = 64};
	Jsonb *result;
	char *end;

	parser.tokens = palloc(parser.capacity * sizeof(Token));
	if (!parse_value(&parser, 0) || parser.tokens[0].type != JENTRY_ISCONTAINER)
		return NULL;
	skip_space(&parser);
	if (*parser.cursor != '\0')
		return NULL;

	result = palloc0(text.len + parser.count * token_overhead);
	end = write_container(parser.tokens, (char *) &result->root);
	pfree(parser.tokens);
	pfree(copy);
	if (end == NULL)
		return NULL;
	SET_VARSIZE(result, end - (char *) result);
	return result;
}

static Datum
parse_with_jsonb_in(PG_FUNCTION_ARGS)
{
	const Bytes *text = (const Bytes *) PG_GETARG_POINTER(0);
	char *converted = pg_any_to_server(pnstrdup(text->data, text->len), text->len, PG_UTF8);

	return DirectFunctionCall1(jsonb_in, CStringGetDatum(converted));
}

Jsonb *
jsonb_parse(Bytes text)
{
	Jsonb *result = NULL;
	Datum parsed;

	/* This also rejects a zero byte, which would truncate the text. */
	if (text.data == NULL || pg_encoding_verifymbstr(PG_UTF8, text.data, text.len) != text.len)
		return NULL;
	if (GetDatabaseEncoding() == PG_UTF8 && text.len <= MAX_SIZE)
		result = parse_fast_path(text);

	/* The error is caught because its message would quote the payload. */
	if (result == NULL && input_try_call(parse_with_jsonb_in, PointerGetDatum(&text), &parsed))
		result = DatumGetJsonbP(parsed);
	return result;
}
