/*
 * uri.c
 *		Resolving URI references.
 */
#include "postgres.h"
#include "compat.h"

#include <ctype.h>

#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "contract/json_schema/uri.h"
#include "util/bytes.h"

/* Each part includes its punctuation, so an absent one is empty. */
typedef struct Uri
{
	Bytes scheme;
	Bytes authority;
	Bytes path;
	Bytes query;
	const char *fragment;
} Uri;

static Bytes
pop_prefix(const char **text, size_t len)
{
	Bytes part = bytes_of(*text, (int) len);

	*text += len;
	return part;
}

static Uri
parse_uri(const char *text)
{
	size_t scheme_len = strcspn(text, ":/?#");
	Uri uri;

	uri.scheme = pop_prefix(&text, text[scheme_len] == ':' ? scheme_len + 1 : 0);
	uri.authority = pop_prefix(&text, strncmp(text, "//", 2) == 0 ? 2 + strcspn(text + 2, "/?#") : 0);
	uri.path = pop_prefix(&text, strcspn(text, "?#"));
	uri.query = pop_prefix(&text, strcspn(text, "#"));
	uri.fragment = *text == '#' ? text + 1 : text;
	return uri;
}

/* Append path with its "." and ".." segments resolved. */
static void
append_path(StringInfo out, const char *path)
{
	int root;

	if (*path == '/')
		appendStringInfoChar(out, *path++);
	root = out->len;
	while (*path)
	{
		size_t len = strcspn(path, "/");
		size_t with_slash = len + (path[len] == '/');

		if (len == 2 && path[0] == '.' && path[1] == '.')
		{
			if (out->len > root)
				out->len--;
			while (out->len > root && out->data[out->len - 1] != '/')
				out->len--;
			out->data[out->len] = '\0';
		}
		else if (len != 1 || path[0] != '.')
			appendBinaryStringInfo(out, path, (int) with_slash);
		path += with_slash;
	}
}

static char *
merge_paths(const Uri *base, Bytes relative)
{
	int directory = base->path.len;

	while (directory > 0 && base->path.data[directory - 1] != '/')
		directory--;
	return psprintf("%s%.*s%.*s", base->authority.len > 0 && base->path.len == 0 ? "/" : "", directory,
					base->path.data, relative.len, relative.data);
}

static char *
percent_decode(const char *text)
{
	char *decoded = palloc(strlen(text) + 1);
	char *out = decoded;

	while (*text)
	{
		if (text[0] == '%' && isxdigit((unsigned char) text[1]) && isxdigit((unsigned char) text[2]) &&
			strncmp(text, "%00", 3) != 0)
		{
			out += hex_decode(text + 1, 2, out);
			text += 3;
		}
		else
			*out++ = *text++;
	}
	*out = '\0';
	return decoded;
}

char *
uri_resolve(const char *base, const char *reference, char **fragment)
{
	Uri base_uri = parse_uri(base);
	Uri target = parse_uri(reference);
	char *path = pnstrdup(target.path.data, target.path.len);
	StringInfoData out;

	if (target.scheme.len == 0 && target.authority.len == 0)
	{
		target.authority = base_uri.authority;
		if (target.path.len == 0)
		{
			path = pnstrdup(base_uri.path.data, base_uri.path.len);
			if (target.query.len == 0)
				target.query = base_uri.query;
		}
		else if (path[0] != '/')
			path = merge_paths(&base_uri, target.path);
	}
	if (target.scheme.len == 0)
		target.scheme = base_uri.scheme;

	initStringInfo(&out);
	appendBinaryStringInfo(&out, target.scheme.data, target.scheme.len);
	appendBinaryStringInfo(&out, target.authority.data, target.authority.len);
	append_path(&out, path);
	appendBinaryStringInfo(&out, target.query.data, target.query.len);
	*fragment = percent_decode(target.fragment);
	return out.data;
}
