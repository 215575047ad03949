/*
 * connect_type.h
 *		A column's values as Debezium, with its default settings, hands them to Kafka Connect.
 */
#ifndef OUTBOX_ATTACH_CONNECT_TYPE_H
#define OUTBOX_ATTACH_CONNECT_TYPE_H

#include "lib/stringinfo.h"
#include "nodes/primnodes.h"
#include "util/bytes.h"

typedef struct ConnectType
{
	Oid type; /* below any domain; text for every type that is stored as text */
	int32 typmod;
	const struct TypeRule *rule;
	struct ConnectType *element; /* of an array */
	Bytes schema;				 /* a JSON object, in UTF-8 */
} ConnectType;

/* "fallback" is the column's DEFAULT, if it has one.  Allocates in the current context. */
extern ConnectType *connect_type_make(Oid type, int32 typmod, bool optional, Node *fallback);

/* The value of a DEFAULT that is a literal, or else NULL.  Calls no user-defined function. */
extern Const *connect_evaluate_literal(Node *expression);

/* The value as in a header: bare UTF-8, and base64 for bytea.  It may point into the argument. */
extern Bytes connect_type_format_value(const ConnectType *type, NullableDatum value);

/* Append the value as JSON. */
extern void connect_type_append(StringInfo out, const ConnectType *type, NullableDatum value);

#endif
