/*
 * json_schema.h
 *		JSON Schema contracts (2020-12 and draft 7): compiling a schema, checking a payload, comparing two.
 */
#ifndef OUTBOX_CONTRACT_JSON_SCHEMA_JSON_SCHEMA_H
#define OUTBOX_CONTRACT_JSON_SCHEMA_JSON_SCHEMA_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

typedef struct JsonSchema JsonSchema;

/* The location of and reason for a validation failure.  It never quotes a value of the payload. */
typedef struct Violation
{
	char *path;		 /* a JSON Pointer into the payload, "" for the root; "*" is any item or property */
	char *rule;		 /* the keyword and its requirement: "minimum: must be at least 0" */
	bool over_limit; /* validation exceeded the step or depth limit */
} Violation;

#define OVER_LIMIT_HINT "Flatten the payload, or simplify the schema's patterns and alternatives."

/*
 * Compile a detoasted document into the current memory context, which also keeps a copy of it.
 *
 * A schema that is invalid, exceeds a limit or is unsupported raises an ERROR that names the location.
 */
extern JsonSchema *json_schema_compile(const Jsonb *document);

/* Format the locations of the first keywords that are neither applied nor known annotations; NULL if none. */
extern const char *json_schema_ignored_keywords(const JsonSchema *schema);

/* True if payload is valid.  False also if it cannot be checked within the limits. */
extern bool json_schema_accepts(const JsonSchema *schema, const Jsonb *payload);

/* Return the payload's first "limit" Violations.  An over_limit Violation is the only element of its list. */
extern List *json_schema_violations(const JsonSchema *schema, const Jsonb *payload, int limit);

/*
 * True if "reader" provably accepts every payload of "writer".  Otherwise fills *violation.
 *
 * The writer is assumed not to use a property that only the reader declares; otherwise no optional property
 * could ever be added.  Call this in a short-lived context.
 */
extern bool json_schema_can_read(const JsonSchema *reader, const JsonSchema *writer, Violation *violation);

#endif
