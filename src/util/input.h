/*
 * input.h
 *		Normalization and parsing of names and values that users supply.
 */
#ifndef OUTBOX_UTIL_INPUT_H
#define OUTBOX_UTIL_INPUT_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

/* Return a copy of input without leading and trailing white space. */
extern char *input_trim(const char *input);

/* Like input_trim(), and replace each other white space character with an ASCII space. */
extern char *input_normalize_spaces(const char *input);

/* Like input_normalize_spaces(), in lower case and with "_" for "-" and " ". */
extern char *input_normalize_keyword(const char *input);

/* A JSON value as text: a string without its quotes, NULL for null. */
extern char *input_get_json_text(const JsonbValue *value);

/*
 * Return the members of a JSON object as DefElems with the value's text, or no arg for null.  If it is not an
 * object, raise an ERROR that names object_name.
 */
extern List *input_get_json_members(Jsonb *object, const char *object_name);

/*
 * Call a function without side effects, such as a type's input function.  Returns false if it rejects
 * argument; other errors are rethrown.
 */
extern bool input_try_call(PGFunction function, Datum argument, Datum *result);

#endif
