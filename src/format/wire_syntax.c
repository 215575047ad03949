/*
 * wire_syntax.c
 *		The syntax of CloudEvents attributes: strings, URIs and media types.
 */
#include "postgres.h"

#include "compat.h"

#include <arpa/inet.h>

#include "format/wire_json.h"
#include "format/wire_syntax.h"
#include "mb/pg_wchar.h"
#include "util/ascii.h"

/* RFC 3986's unreserved characters and sub-delimiters, beside letters and digits. */
#define URI_PUNCTUATION "-._~!$&'()*+,;="
#define URI_PATH_PUNCTUATION URI_PUNCTUATION "%:@/?"

bool
wire_is_attribute_string(Bytes text)
{
	for (int i = 0; i < text.len;)
	{
		const unsigned char *next = (const unsigned char *) text.data + i;
		pg_wchar code = *next;

		i += IS_HIGHBIT_SET(code) ? pg_utf_mblen(next) : 1;
		if (i > text.len)
			return false;
		if (IS_HIGHBIT_SET(code))
			code = utf8_to_unicode(next);
		if (code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0xFDD0 && code <= 0xFDEF) ||
			(code & 0xFFFE) == 0xFFFE)
			return false;
	}
	return true;
}

/* Remove the first byte of *text if it is "expected". */
static bool
skip_character(Bytes *text, char expected)
{
	if (text->len == 0 || text->data[0] != expected)
		return false;
	*text = bytes_skip(*text, 1);
	return true;
}

/* The length of the prefix that has none of these delimiters. */
static int
find_delimiter(Bytes text, const char *delimiters)
{
	int length = 0;

	while (length < text.len && !ascii_is_one_of(text.data[length], delimiters))
		length++;
	return length;
}

/*
 * The length of "scheme:", or 0. java.net.URI rejects a scheme that is followed by nothing or only a
 * fragment.
 */
static int
get_scheme_length(Bytes uri)
{
	int length = ascii_span(uri, "+-.");

	if (length == 0 || !ascii_is_letter(uri.data[0]) || length + 1 >= uri.len || uri.data[length] != ':' ||
		uri.data[length + 1] == '#')
		return 0;
	return length + 1;
}

bool
wire_uri_has_scheme(Bytes uri)
{
	return get_scheme_length(uri) > 0;
}

/* [userinfo@]host[:port] */
static bool
is_valid_authority(Bytes authority)
{
	Bytes rest = authority;
	Bytes user = bytes_split(&rest, '@');
	StringInfoData encoded_user;

	if (rest.data == NULL)
		rest = authority;
	else
	{
		initStringInfo(&encoded_user);
		ascii_append_percent_encoded(&encoded_user, user, URI_PUNCTUATION "%:");
		if (encoded_user.len != user.len)
			return false;
	}

	if (skip_character(&rest, '['))
	{
		Bytes host = bytes_split(&rest, ']');
		struct in6_addr address;

		if (rest.data == NULL || inet_pton(AF_INET6, pnstrdup(host.data, host.len), &address) != 1)
			return false;
	}
	else
		rest = bytes_skip(rest, ascii_span(rest, URI_PUNCTUATION));

	if (skip_character(&rest, ':'))
		while (rest.len > 0 && ascii_is_digit(rest.data[0]))
			rest = bytes_skip(rest, 1);
	return rest.len == 0;
}

/* The length of the scheme and the authority, or 0 if there are none or they are invalid. */
static int
get_origin_length(Bytes uri)
{
	int scheme_length = get_scheme_length(uri);
	Bytes rest = bytes_skip(uri, scheme_length);
	Bytes authority;

	if (!bytes_has_prefix_ignoring_case(rest, "//"))
		return scheme_length;
	rest = bytes_skip(rest, 2);
	authority = bytes_of(rest.data, find_delimiter(rest, "/?#"));
	return rest.len > 0 && is_valid_authority(authority) ? scheme_length + 2 + authority.len : 0;
}

Bytes
wire_normalize_uri(Bytes text)
{
	int origin_length = get_origin_length(text);
	Bytes fragment = bytes_skip(text, origin_length);
	Bytes path = bytes_split(&fragment, '#'); /* with the query */
	StringInfoData out;

	initStringInfo(&out);
	wire_append(&out, bytes_of(text.data, origin_length));

	/* A relative path must not look as if it began with an authority or a scheme. */
	if (origin_length == 0 && bytes_has_prefix_ignoring_case(path, "//"))
	{
		wire_append(&out, LITERAL("/%2F"));
		path = bytes_skip(path, 2);
	}
	else if (origin_length == 0)
	{
		Bytes first_segment = bytes_of(path.data, find_delimiter(path, "/?"));

		ascii_append_percent_encoded(&out, first_segment, URI_PUNCTUATION "%@");
		path = bytes_skip(path, first_segment.len);
	}
	ascii_append_percent_encoded(&out, path, URI_PATH_PUNCTUATION);

	if (fragment.data)
	{
		appendStringInfoChar(&out, '#');
		ascii_append_percent_encoded(&out, fragment, URI_PATH_PUNCTUATION);
	}
	return wire_get_contents(&out);
}

static bool
skip_token(Bytes *text)
{
	int length = ascii_span(*text, ASCII_TOKEN_PUNCTUATION);

	*text = bytes_skip(*text, length);
	return length > 0;
}

static bool
skip_parameter_value(Bytes *text)
{
	if (!skip_character(text, '"'))
		return skip_token(text);
	while (!skip_character(text, '"'))
	{
		skip_character(text, '\\');
		if (text->len == 0 || IS_HIGHBIT_SET(text->data[0]))
			return false;
		*text = bytes_skip(*text, 1);
	}
	return true;
}

/* The SDKs recognize JSON only in lower case, and with no space before the first ";". */
Bytes
wire_normalize_media_type(Bytes text)
{
	Bytes rest = bytes_trim(text);
	const char *start = rest.data;
	Bytes parameters;
	StringInfoData out;

	if (!wire_is_attribute_string(rest) || !skip_token(&rest) || !skip_character(&rest, '/') ||
		!skip_token(&rest))
		return NULL_BYTES;

	initStringInfo(&out);
	for (const char *c = start; c < rest.data; c++)
		appendStringInfoChar(&out, (char) pg_ascii_tolower(*c));

	parameters = bytes_trim(rest);
	for (rest = parameters; rest.len > 0; rest = bytes_trim(rest))
	{
		if (!skip_character(&rest, ';'))
			return NULL_BYTES;
		rest = bytes_trim(rest);
		if (!skip_token(&rest) || !skip_character(&rest, '=') || !skip_parameter_value(&rest))
			return NULL_BYTES;
	}
	wire_append(&out, parameters);
	return wire_get_contents(&out);
}

bool
wire_is_json_media_type(Bytes media_type)
{
	Bytes name = bytes_trim(bytes_split(&media_type, ';'));
	Bytes suffix = bytes_skip(name, Max(name.len - (int) strlen("/json"), 0));

	return bytes_equal_ignoring_case(suffix, "/json") || bytes_equal_ignoring_case(suffix, "+json");
}
