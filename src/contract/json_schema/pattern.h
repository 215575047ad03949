/*
 * pattern.h
 *		JSON Schema's regular expressions (ECMA-262, in Unicode mode), run by PCRE2 within a step budget.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_PATTERN_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_PATTERN_H

#include "util/bytes.h"

typedef struct Pattern
{
	Bytes source;
	void *code;
	size_t size;		/* of the code */
	int longest_repeat; /* the largest n in "{n}" */
	int longest_class;	/* in bytes of PCRE2's syntax */
	bool has_back_references;
} Pattern;

/*
 * Compile in the current memory context. source must outlive the result.  On failure, sets *error_message and
 * returns NULL.
 */
extern Pattern *pattern_compile(Bytes source, const char **error_message);

/*
 * True if pattern matches anywhere in subject, which is in the server's encoding.  Subtracts its cost from
 * *steps.  If steps or memory are exhausted, *steps is left negative and the result is undefined.  Checks for
 * interrupts.
 */
extern bool pattern_matches(const Pattern *pattern, Bytes subject, int64 *steps);

/*
 * Translate a UTF-8 ECMA-262 expression to PCRE2's syntax.  On failure, sets *error_message and returns NULL.
 */
extern char *pattern_translate(const char *source, int *longest_class, const char **error_message);

#endif
