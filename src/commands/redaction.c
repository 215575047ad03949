/*
 * redaction.c
 *		Finds SQL text that may contain a cluster's secret, and masks its constants.
 *
 * PostgreSQL's scanner raises an error on invalid text, so this has a scanner of its own for the few kinds of
 * token that matter.  Interrupts cannot be served during error reporting; the time is linear in the text's
 * length.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/redaction.h"
#include "lib/stringinfo.h"
#include "parser/parser.h"
#include "sink/registry.h"

#define FUNCTION_NAME "outbox_connect"
#define WHITE_SPACE " \t\r\n\f\v"

/* Bounds the memory that reporting an error takes. */
#define MAX_MASKED_LENGTH (1024 * 1024)

typedef enum TokenType
{
	TOKEN_WORD,
	TOKEN_QUOTED_IDENTIFIER,
	TOKEN_STRING,
	TOKEN_COMMENT,
	TOKEN_SPACE,
	TOKEN_OTHER
} TokenType;

typedef struct Scanner
{
	/* The current token. */
	TokenType type;
	const char *start;
	const char *end;

	bool expects_body;	  /* it follows a keyword that may introduce a routine's body */
	const char *body_tag; /* the dollar quote around the body being scanned, or NULL */
	size_t body_tag_length;
} Scanner;

static bool
is_word_character(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
		   IS_HIGHBIT_SET(c);
}

static bool
token_equals(const Scanner *scanner, const char *text)
{
	return (size_t) (scanner->end - scanner->start) == strlen(text) &&
		   pg_strncasecmp(scanner->start, text, strlen(text)) == 0;
}

/* The skip_ functions return the end of the token at text; an unterminated one ends with the text. */
static const char *
skip_quoted(const char *text, bool has_escapes)
{
	char quote = *text;

	for (text++; *text; text++)
	{
		if ((*text == quote && text[1] == quote) || (has_escapes && *text == '\\' && text[1]))
			text++;
		else if (*text == quote)
			return text + 1;
	}
	return text;
}

static const char *
skip_block_comment(const char *text)
{
	int depth = 0;

	do
	{
		int step = strncmp(text, "/*", 2) == 0 ? 1 : strncmp(text, "*/", 2) == 0 ? -1 : 0;

		depth += step;
		text += step == 0 ? 1 : 2;
	} while (*text && depth > 0);
	return text;
}

static const char *
skip_dollar_quoted(const char *text, size_t tag_length)
{
	const char *next = text + tag_length;

	for (; *next; next++)
		if (*next == '$' && strncmp(next, text, tag_length) == 0)
			return next + tag_length;
	return next;
}

/* The length of the "$tag$" at text, or 0. */
static size_t
get_tag_length(const char *text)
{
	size_t length = 1;

	if (text[0] != '$' || (text[1] >= '0' && text[1] <= '9'))
		return 0;
	while (is_word_character(text[length]))
		length++;
	return text[length] == '$' ? length + 1 : 0;
}

/* The body of DO or CREATE FUNCTION is scanned as code, and any other dollar-quoted text as a constant. */
static void
scan_dollar_quote(Scanner *scanner, size_t tag_length)
{
	bool ends_body = scanner->body_tag && tag_length == scanner->body_tag_length &&
					 strncmp(scanner->start, scanner->body_tag, tag_length) == 0;

	if (ends_body || (scanner->expects_body && scanner->body_tag == NULL))
	{
		scanner->body_tag = ends_body ? NULL : scanner->start;
		scanner->body_tag_length = tag_length;
		scanner->end = scanner->start + tag_length;
		return;
	}
	scanner->type = TOKEN_STRING;
	scanner->end = skip_dollar_quoted(scanner->start, tag_length);
}

/* Advances to the next token.  False at the end of the text. */
static bool
scan_token(Scanner *scanner)
{
	const char *text = scanner->end;
	size_t tag_length = get_tag_length(text);

	if (*text == '\0')
		return false;
	scanner->start = text;
	scanner->end = text + 1;
	scanner->type = TOKEN_OTHER;

	if (tag_length > 0)
		scan_dollar_quote(scanner, tag_length);
	else if (strchr(WHITE_SPACE, *text))
		scanner->type = TOKEN_SPACE;
	else if (strncmp(text, "--", 2) == 0 || strncmp(text, "/*", 2) == 0)
	{
		scanner->type = TOKEN_COMMENT;
		scanner->end = *text == '-' ? text + strcspn(text, "\r\n") : skip_block_comment(text);
	}
	else if (*text == '\'' || pg_strncasecmp(text, "e'", 2) == 0)
	{
		scanner->type = TOKEN_STRING;
		scanner->end =
			*text == '\'' ? skip_quoted(text, !standard_conforming_strings) : skip_quoted(text + 1, true);
	}
	else if (*text == '"')
	{
		scanner->type = TOKEN_QUOTED_IDENTIFIER;
		scanner->end = skip_quoted(text, false);
	}
	else if (is_word_character(*text))
	{
		scanner->type = TOKEN_WORD;
		while (is_word_character(*scanner->end))
			scanner->end++;
	}

	if (scanner->type != TOKEN_SPACE && scanner->type != TOKEN_COMMENT)
		scanner->expects_body =
			token_equals(scanner, "do") || token_equals(scanner, "as") || token_equals(scanner, "plpgsql");
	return true;
}

static bool
calls_connect_function(const char *text)
{
	Scanner scanner = {.end = text};
	bool follows_name = false;

	while (scan_token(&scanner))
	{
		if (follows_name && token_equals(&scanner, "("))
			return true;
		if (scanner.type != TOKEN_SPACE && scanner.type != TOKEN_COMMENT)
			follows_name =
				token_equals(&scanner, FUNCTION_NAME) || token_equals(&scanner, "\"" FUNCTION_NAME "\"");
	}
	return false;
}

/*
 * True if what follows a property's name is a value: in JSON, a properties file, an argument list or OPTIONS.
 */
static bool
precedes_value(const char *text)
{
	text += strspn(text, "\\");
	if (*text == '"' || *text == '\'')
		text++;
	text += strspn(text, WHITE_SPACE);
	return (*text && strchr(":=,'$", *text)) || pg_strncasecmp(text, "e'", 2) == 0;
}

static bool
assigns_secret(const char *text)
{
	for (const char *c = text; *c; c++)
	{
		bool starts_word = is_word_character(*c) && (c == text || !is_word_character(c[-1]));
		size_t name_length = starts_word ? sink_registry_match_secret_name(c) : 0;

		if (name_length > 0 && precedes_value(c + name_length))
			return true;
	}
	return false;
}

bool
redaction_is_needed(const char *text)
{
	return text && (calls_connect_function(text) || assigns_secret(text));
}

bool
redaction_is_needed_in_plan(const char *plan)
{
	for (const char *c = plan; *c; c++)
		if (pg_strncasecmp(c, FUNCTION_NAME, strlen(FUNCTION_NAME)) == 0)
			return true;
	return assigns_secret(plan);
}

/* True if the current token, a quoted identifier, is outbox_connect or the name of a secret. */
static bool
is_known_identifier(const Scanner *scanner)
{
	size_t name_length = sink_registry_match_secret_name(scanner->start + 1);

	return token_equals(scanner, "\"" FUNCTION_NAME "\"") || scanner->start + name_length + 2 == scanner->end;
}

/* The replacement for the current token, or NULL to keep it. */
static const char *
get_token_mask(const Scanner *scanner, RedactionLevel level)
{
	switch (scanner->type)
	{
		case TOKEN_STRING:
			return "'...'";
		case TOKEN_COMMENT:
			return "/* ... */";
		case TOKEN_QUOTED_IDENTIFIER:
			return level == REDACT_QUOTED_IDENTIFIERS && !is_known_identifier(scanner) ? "\"...\"" : NULL;
		default:
			return NULL;
	}
}

char *
redaction_mask_statement(const char *text, RedactionLevel level)
{
	Scanner scanner = {.end = text};
	StringInfoData masked;

	initStringInfo(&masked);
	while (scan_token(&scanner))
	{
		bool is_quoted = scanner.type == TOKEN_STRING || scanner.type == TOKEN_QUOTED_IDENTIFIER;
		const char *mask = get_token_mask(&scanner, level);
		size_t length = mask ? strlen(mask) : (size_t) (scanner.end - scanner.start);

		if ((level == REDACT_FROM_FIRST_QUOTE && is_quoted) || masked.len + length > MAX_MASKED_LENGTH)
		{
			appendStringInfoString(&masked, "...");
			break;
		}
		appendBinaryStringInfo(&masked, mask ? mask : scanner.start, (int) length);
	}
	return masked.data;
}
