/*
 * pattern_syntax.c
 *		From ECMA-262's regular expressions to PCRE2's.
 *
 * Compile options cover most differences, and the others are rewritten here.  Syntax that only PCRE2 has is
 * rejected, since the consumers' validators would interpret it differently.
 */
#include "postgres.h"
#include "compat.h"

#include <ctype.h>

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "contract/json_schema/pattern.h"

#define ANY_BUT_LINE_END "[^\\n\\r\\u2028\\u2029]"
#define SPACES "\\t-\\r \\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff"
#define NOT_SPACES                                                                                           \
	"\\u0000-\\u0008\\u000e-\\u001f!-\\u009f\\u00a1-\\u167f\\u1681-\\u1fff\\u200b-\\u2027\\u202a-\\u202e"    \
	"\\u2030-\\u205e\\u2060-\\u2fff\\u3001-\\ufefe\\uff00-\\u{10ffff}"
#define ESCAPE_LETTERS "bBcdDfknpPrsStuvwWx"
#define UNICODE_ESCAPE_LEN 6

/* PCRE2 knows Unicode's general categories by their short names only. */
static const char *const category_names[][2] = {
	{"Letter", "L"},
	{"Cased_Letter", "L&"},
	{"Uppercase_Letter", "Lu"},
	{"Lowercase_Letter", "Ll"},
	{"Titlecase_Letter", "Lt"},
	{"Modifier_Letter", "Lm"},
	{"Other_Letter", "Lo"},
	{"Mark", "M"},
	{"Combining_Mark", "M"},
	{"Nonspacing_Mark", "Mn"},
	{"Spacing_Mark", "Mc"},
	{"Enclosing_Mark", "Me"},
	{"Number", "N"},
	{"Decimal_Number", "Nd"},
	{"digit", "Nd"},
	{"Letter_Number", "Nl"},
	{"Other_Number", "No"},
	{"Punctuation", "P"},
	{"punct", "P"},
	{"Connector_Punctuation", "Pc"},
	{"Dash_Punctuation", "Pd"},
	{"Open_Punctuation", "Ps"},
	{"Close_Punctuation", "Pe"},
	{"Initial_Punctuation", "Pi"},
	{"Final_Punctuation", "Pf"},
	{"Other_Punctuation", "Po"},
	{"Symbol", "S"},
	{"Math_Symbol", "Sm"},
	{"Currency_Symbol", "Sc"},
	{"Modifier_Symbol", "Sk"},
	{"Other_Symbol", "So"},
	{"Separator", "Z"},
	{"Space_Separator", "Zs"},
	{"Line_Separator", "Zl"},
	{"Paragraph_Separator", "Zp"},
	{"Other", "C"},
	{"Control", "Cc"},
	{"cntrl", "Cc"},
	{"Format", "Cf"},
	{"Surrogate", "Cs"},
	{"Private_Use", "Co"},
	{"Unassigned", "Cn"},
};

typedef struct Translation
{
	const char *in;
	StringInfoData out;
	bool in_class;
	const char *error_message;
} Translation;

static bool
skip_prefix(Translation *t, const char *prefix)
{
	if (strncmp(t->in, prefix, strlen(prefix)) != 0)
		return false;
	t->in += strlen(prefix);
	return true;
}

/* Called after "\p{" or "\P{".  Does not consume the closing brace. */
static void
translate_property(Translation *t)
{
	Bytes name;

	if (!skip_prefix(t, "General_Category="))
		skip_prefix(t, "gc=");
	name = bytes_of(t->in, (int) strcspn(t->in, "}"));
	t->in += name.len;
	for (size_t i = 0; i < lengthof(category_names); i++)
		if (bytes_equal(name, bytes_of_cstring(category_names[i][0])))
			name = bytes_of_cstring(category_names[i][1]);
	appendBinaryStringInfo(&t->out, name.data, name.len);
}

/* The value of "\uXXXX" at text, or 0. */
static pg_wchar
parse_code_unit(const char *text)
{
	char digits[5];

	if (strncmp(text, "\\u", 2) != 0)
		return 0;
	strlcpy(digits, text + 2, sizeof(digits));
	return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (pg_wchar) strtoul(digits, NULL, 16) : 0;
}

static void
translate_escape(Translation *t)
{
	char letter = t->in[1];
	pg_wchar unit = parse_code_unit(t->in);

	if (is_utf16_surrogate_first(unit) &&
		is_utf16_surrogate_second(parse_code_unit(t->in + UNICODE_ESCAPE_LEN)))
	{
		t->in += UNICODE_ESCAPE_LEN;
		appendStringInfo(&t->out, "\\u{%x}", surrogate_pair_to_codepoint(unit, parse_code_unit(t->in)));
		t->in += UNICODE_ESCAPE_LEN;
	}
	else if (skip_prefix(t, "\\s") || skip_prefix(t, "\\S"))
		appendStringInfo(&t->out, t->in_class ? "%s" : "[%s]", letter == 's' ? SPACES : NOT_SPACES);
	else if (skip_prefix(t, "\\v"))
		appendStringInfoString(&t->out, "\\u000b");
	else if (skip_prefix(t, "\\p{") || skip_prefix(t, "\\P{"))
	{
		appendStringInfo(&t->out, "\\%c{", letter);
		translate_property(t);
	}
	else if (letter == '\0')
		t->error_message = "it ends with a backslash";
	else if (!IS_HIGHBIT_SET(letter) && isalpha((unsigned char) letter) && !strchr(ESCAPE_LETTERS, letter))
		t->error_message = psprintf("ECMA-262 has no escape \\%c", letter);
	else
	{
		appendBinaryStringInfo(&t->out, t->in, 2);
		t->in += 2;

		/* As in "[\w-.]": a hyphen after a class escape is a literal. */
		if (t->in_class && strchr("dDwW", letter) && skip_prefix(t, "-"))
			appendStringInfoString(&t->out, "\\-");
	}
}

static void
translate_in_class(Translation *t)
{
	if (strncmp(t->in, "[:", 2) == 0 && strncmp(t->in + 2 + strcspn(t->in + 2, ":]"), ":]", 2) == 0)
		t->error_message = "ECMA-262 has no classes such as [:alpha:]";
	else if (skip_prefix(t, "["))
		appendStringInfoString(&t->out, "\\[");
	else
	{
		t->in_class = *t->in != ']';
		appendStringInfoChar(&t->out, *t->in++);
	}
}

static void
translate_outside_class(Translation *t)
{
	const char *in = t->in;

	if (skip_prefix(t, "."))
		appendStringInfoString(&t->out, ANY_BUT_LINE_END);
	else if (in[0] == '(' && (in[1] == '*' || (in[1] == '?' && !strchr(":=!<", in[2]))))
		t->error_message = "ECMA-262 has no such group; flags such as (?i) are not part of it";
	else if (skip_prefix(t, "["))
	{
		/* PCRE2 would parse "[.a.]" and "[:a:]" as POSIX syntax. */
		appendStringInfoString(&t->out, in[1] != '\0' && strchr(".:=", in[1]) ? "[\\" : "[");
		t->in_class = true;
	}
	else
		appendStringInfoChar(&t->out, *t->in++);
}

char *
pattern_translate(const char *source, int *longest_class, const char **error_message)
{
	Translation t = {.in = source};
	int class_start = 0;

	initStringInfo(&t.out);
	*longest_class = 0;
	while (*t.in && t.error_message == NULL)
	{
		if (t.in_class)
			*longest_class = Max(*longest_class, t.out.len - class_start);
		else
			class_start = t.out.len;

		if (*t.in == '\\')
			translate_escape(&t);
		else if (t.in_class)
			translate_in_class(&t);
		else
			translate_outside_class(&t);
	}
	*error_message = t.error_message;
	return t.error_message ? NULL : t.out.data;
}
