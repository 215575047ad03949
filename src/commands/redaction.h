/*
 * redaction.h
 *		Finds SQL text that may contain a cluster's secret, and masks its constants.
 *
 * For use while an error is being reported: the text may be invalid SQL, and no catalog is read.
 */
#ifndef OUTBOX_COMMANDS_REDACTION_H
#define OUTBOX_COMMANDS_REDACTION_H

/*
 * True if the text, which may be NULL, calls outbox_connect() outside its comments and constants, or gives a
 * secret property a value anywhere.
 */
extern bool redaction_is_needed(const char *text);

/* The same for EXPLAIN's output in any format, where a call may be inside a string. */
extern bool redaction_is_needed_in_plan(const char *plan);

/* What to remove besides the contents of comments and string constants. */
typedef enum RedactionLevel
{
	REDACT_CONSTANTS,		   /* nothing else */
	REDACT_QUOTED_IDENTIFIERS, /* their contents too, unless they are a secret's name or outbox_connect */
	REDACT_FROM_FIRST_QUOTE	   /* everything from the first constant or quoted identifier on */
} RedactionLevel;

/* Returns a masked copy. */
extern char *redaction_mask_statement(const char *text, RedactionLevel level);

#endif
