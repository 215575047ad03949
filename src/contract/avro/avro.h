/*
 * avro.h
 *		Avro contracts: compiling a schema, encoding a JSON payload, and comparing two schemas.
 */
#ifndef OUTBOX_CONTRACT_AVRO_AVRO_H
#define OUTBOX_CONTRACT_AVRO_AVRO_H

#include "lib/stringinfo.h"
#include "utils/jsonb.h"

typedef struct AvroSchema AvroSchema;

/*
 * The location of and reason for a rejection.  Both are allocated in the current context; neither quotes a
 * value.
 */
typedef struct AvroViolation
{
	char *path; /* a JSON Pointer into the payload, "" for the root; "*" is any item or map key */
	char *rule; /* a lower-case phrase, such as "expected a long" */
} AvroViolation;

/*
 * Compile a schema into the current memory context; the result does not point into the document.  In a
 * union, a record whose name is event_type is the branch for a payload's object.
 *
 * A schema that is invalid or exceeds a limit raises an ERROR that names the path.
 */
extern AvroSchema *avro_compile(Jsonb *document, const char *event_type);

/*
 * Append the payload's binary encoding, without any framing, and return true.
 *
 * If the schema does not accept the payload, leave "out" unchanged, fill *violation unless that is NULL, and
 * return false.  A payload that exceeds the depth or step limit, or takes "out" past max_size bytes, is an
 * ERROR. Call this in a short-lived context.
 */
extern bool avro_encode(const AvroSchema *schema, Jsonb *payload, StringInfo out, int64 max_size,
						AvroViolation *violation);

/* Put Confluent's framing around "value", which holds the result of avro_encode() and nothing else. */
extern void avro_add_framing(const AvroSchema *schema, int32 registry_id, StringInfo value);

/*
 * True if a consumer with the schema "reader" can read everything written with "writer".  Otherwise fills
 * *violation.
 *
 * Backward compatibility is avro_can_read(new, old), forward is avro_can_read(old, new).
 */
extern bool avro_can_read(const AvroSchema *reader, const AvroSchema *writer, AvroViolation *violation);

#endif
