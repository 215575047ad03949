/*
 * topic.h
 *		Topic names, and the templates that they come from.
 */
#ifndef OUTBOX_CATALOG_TOPIC_H
#define OUTBOX_CATALOG_TOPIC_H

#include "lib/stringinfo.h"
#include "util/bytes.h"

#define MAX_TOPIC_LENGTH 249

/* Exactly-once delivery keeps its cursors in topics whose names start so. */
#define CURSOR_TOPIC_PREFIX "outbox.cursor."

typedef enum TopicPlaceholder
{
	TOPIC_AGGREGATE_TYPE,
	TOPIC_EVENT_TYPE,
	TOPIC_SCHEMA,
	TOPIC_DATABASE,
	TOPIC_PLACEHOLDERS
} TopicPlaceholder;

/* True for the characters that Kafka allows in a name. */
extern bool topic_is_valid_character(char c);

/* ERROR unless Kafka takes this UTF-8 name, and it is not reserved. */
extern void topic_check_name(Bytes name);

/* The same for the names that a template, in UTF-8, gives. */
extern void topic_check_template(const char *template);

/* ERROR unless the whole of this valid name matches the regular expression, if there is one. */
extern void topic_check_allowed(Bytes name, const char *pattern);

/* ERROR unless the pattern compiles. */
extern void topic_check_pattern(const char *pattern);

/*
 * Append the template with its placeholders filled in.  ERROR for an unknown one, or a NULL or empty value.
 */
extern void topic_expand(StringInfo out, const char *template, const Bytes values[TOPIC_PLACEHOLDERS]);

#endif
