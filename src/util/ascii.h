/*
 * ascii.h
 *		Character classes and percent-encoding for the grammars of header values, whatever the locale.
 */
#ifndef OUTBOX_UTIL_ASCII_H
#define OUTBOX_UTIL_ASCII_H

#include "lib/stringinfo.h"
#include "parser/scansup.h"
#include "util/bytes.h"

static inline bool
ascii_is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static inline bool
ascii_is_lower(char c)
{
	return c >= 'a' && c <= 'z';
}

static inline bool
ascii_is_letter(char c)
{
	return ascii_is_lower(c) || (c >= 'A' && c <= 'Z');
}

static inline bool
ascii_is_hex_digit(char c)
{
	return ascii_is_digit(c) || (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F');
}

static inline bool
ascii_is_one_of(char c, const char *characters)
{
	return c != '\0' && strchr(characters, c) != NULL;
}

static inline bool
ascii_is_alnum_or(char c, const char *punctuation)
{
	return ascii_is_letter(c) || ascii_is_digit(c) || ascii_is_one_of(c, punctuation);
}

/* The length of the prefix that has only letters, digits and this punctuation. */
static inline int
ascii_span(Bytes text, const char *punctuation)
{
	int length = 0;

	while (length < text.len && ascii_is_alnum_or(text.data[length], punctuation))
		length++;
	return length;
}

/* The characters that an HTTP token (RFC 9110, section 5.6.2) allows besides letters and digits. */
#define ASCII_TOKEN_PUNCTUATION "!#$%&'*+-.^_`|~"

/*
 * Append text, percent-encoding all but letters, digits and this punctuation.  If that includes "%", the
 * escapes that the text already has are kept, and any other "%" is encoded.
 */
static inline void
ascii_append_percent_encoded(StringInfo out, Bytes text, const char *punctuation)
{
	for (int i = 0; i < text.len; i++)
	{
		const char *c = text.data + i;

		if (ascii_is_alnum_or(*c, punctuation) &&
			(*c != '%' || (i + 2 < text.len && ascii_is_hex_digit(c[1]) && ascii_is_hex_digit(c[2]))))
			appendStringInfoCharMacro(out, *c);
		else
			appendStringInfo(out, "%%%02X", (uint8) *c);
	}
}

static inline Bytes
bytes_skip(Bytes text, int count)
{
	return bytes_of(text.data + count, text.len - count);
}

static inline Bytes
bytes_trim(Bytes text)
{
	while (text.len > 0 && scanner_isspace(text.data[0]))
		text = bytes_skip(text, 1);
	while (text.len > 0 && scanner_isspace(text.data[text.len - 1]))
		text.len--;
	return text;
}

/*
 * Return the bytes before the first separator.  Set *rest to the bytes after it, or to NULL_BYTES if there is
 * no separator.
 */
static inline Bytes
bytes_split(Bytes *rest, char separator)
{
	const char *found = rest->len > 0 ? memchr(rest->data, separator, rest->len) : NULL;
	Bytes first = found ? bytes_of(rest->data, (int) (found - rest->data)) : *rest;

	*rest = found ? bytes_skip(*rest, first.len + 1) : NULL_BYTES;
	return first;
}

/* "prefix" must be in lower case. */
static inline bool
bytes_has_prefix_ignoring_case(Bytes text, const char *prefix)
{
	for (int i = 0; prefix[i] != '\0'; i++)
		if (i == text.len || (char) pg_ascii_tolower(text.data[i]) != prefix[i])
			return false;
	return true;
}

/* "expected" must be in lower case. */
static inline bool
bytes_equal_ignoring_case(Bytes text, const char *expected)
{
	return text.len == (int) strlen(expected) && bytes_has_prefix_ignoring_case(text, expected);
}

#endif
