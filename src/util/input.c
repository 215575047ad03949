/*
 * input.c
 *		Normalization and parsing of names and values that users supply.
 */
#include "postgres.h"

#include "compat.h"

#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "parser/scansup.h"
#include "util/input.h"

/* Return the byte length of the white space character at the start of text, or 0. */
static size_t
get_space_length(const char *text)
{
	/*
	 * Common in pasted text: two no-break spaces, the ideographic and zero-width spaces, a byte order mark.
	 */
	static const char *const unicode[] = {"\xC2\xA0", "\xE2\x80\xAF", "\xE3\x80\x80", "\xE2\x80\x8B",
										  "\xEF\xBB\xBF"};

	if (!IS_HIGHBIT_SET(*text) || GetDatabaseEncoding() != PG_UTF8)
		return scanner_isspace(*text) ? 1 : 0;
	for (size_t i = 0; i < lengthof(unicode); i++)
		if (strncmp(text, unicode[i], strlen(unicode[i])) == 0)
			return strlen(unicode[i]);
	return 0;
}

char *
input_trim(const char *input)
{
	const char *end;

	while (get_space_length(input) > 0)
		input += get_space_length(input);
	end = input;
	for (const char *c = input; *c;)
		if (get_space_length(c) > 0)
			c += get_space_length(c);
		else
			end = ++c;
	return pnstrdup(input, end - input);
}

char *
input_normalize_spaces(const char *input)
{
	char *normalized = input_trim(input);
	char *out = normalized;

	for (const char *c = normalized; *c;)
	{
		size_t space = get_space_length(c);

		*out++ = (char) (space > 0 ? ' ' : *c);
		c += Max(space, 1);
	}
	*out = '\0';
	return normalized;
}

char *
input_normalize_keyword(const char *input)
{
	char *keyword = input_normalize_spaces(input);

	for (char *c = keyword; *c; c++)
		*c = (char) (*c == '-' || *c == ' ' ? '_' : pg_ascii_tolower(*c));
	return keyword;
}

char *
input_get_json_text(const JsonbValue *value)
{
	if (value->type == jbvNull)
		return NULL;
	if (value->type == jbvString)
		return pnstrdup(value->val.string.val, value->val.string.len);
	return JsonbToCString(NULL, &JsonbValueToJsonb(unconstify(JsonbValue *, value))->root, 0);
}

List *
input_get_json_members(Jsonb *object, const char *object_name)
{
	List *members = NIL;
	JsonbIterator *iterator;
	JsonbValue value;

	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a JSON object", object_name),
				errhint("Write it as '{\"name\": \"value\"}', and encode it only once."));

	iterator = JsonbIteratorInit(&object->root);
	JsonbIteratorNext(&iterator, &value, false);
	while (JsonbIteratorNext(&iterator, &value, true) == WJB_KEY)
	{
		char *name = input_get_json_text(&value);
		char *text;

		JsonbIteratorNext(&iterator, &value, true);
		text = input_get_json_text(&value);
		members = lappend(members, makeDefElem(name, text ? (Node *) makeString(text) : NULL, -1));
	}
	return members;
}

/* Such a function holds no resource but memory, so catching its error needs no subtransaction. */
bool
input_try_call(PGFunction function, Datum argument, Datum *result)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool accepted = true;

	PG_TRY();
	{
		*result = DirectFunctionCall3(function, argument, ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
	}
	PG_CATCH();
	{
		int category = ERRCODE_TO_CATEGORY(geterrcode());

		if (category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_PROGRAM_LIMIT_EXCEEDED &&
			category != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
		accepted = false;
	}
	PG_END_TRY();
	return accepted;
}
