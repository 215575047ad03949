/*
 * The compiled form of an Avro schema, and the internal declarations of this directory.
 */
#ifndef OUTBOX_CONTRACT_AVRO_AVRO_INTERNAL_H
#define OUTBOX_CONTRACT_AVRO_AVRO_INTERNAL_H

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "port/pg_bitutils.h"

#include "contract/avro/avro.h"
#include "contract/json_view.h"

/* The limits that docs/avro.md states. */
#define AVRO_MAX_SCHEMA_SIZE (1024 * 1024)
#define AVRO_MAX_NAME_LENGTH 255
#define AVRO_MAX_PRECISION 1000
#define AVRO_MAX_DEPTH 500
#define AVRO_MAX_STEPS 5000000
#define AVRO_STEPS_PER_PAYLOAD_BYTE 50

typedef enum AvroKind
{
	AVRO_NULL,
	AVRO_BOOLEAN,
	AVRO_INT, /* each of these four can be promoted to the later ones */
	AVRO_LONG,
	AVRO_FLOAT,
	AVRO_DOUBLE,
	AVRO_BYTES,
	AVRO_STRING, /* the last primitive */
	AVRO_RECORD,
	AVRO_ENUM,
	AVRO_FIXED,
	AVRO_ARRAY,
	AVRO_MAP,
	AVRO_UNION
} AvroKind;

typedef enum AvroLogicalKind
{
	AVRO_DECIMAL,
	AVRO_UUID,
	AVRO_DATE,
	AVRO_TIME,
	AVRO_TIMESTAMP,
	AVRO_LOCAL_TIMESTAMP
} AvroLogicalKind;

typedef struct AvroLogicalType
{
	const char *name;
	AvroKind kind;
	AvroLogicalKind logical_kind;
	int fraction_digits; /* of a second */
} AvroLogicalType;

/* A field's name or an enum's symbol, and its index in the schema. */
typedef struct AvroMember
{
	Bytes name;
	int index;
} AvroMember;

typedef struct AvroField
{
	Bytes name;
	List *aliases; /* of C strings */
	const AvroSchema *type;
	bool has_default;
	Bytes encoded_default;
	JsonView default_json; /* valid only while compiling */
} AvroField;

/* The branches of a union that could accept one type of JSON, in the order to try them. */
typedef struct AvroCandidates
{
	int count;
	int *indexes;
} AvroCandidates;

/* A schema is a graph of types, with a cycle wherever a record refers to itself. */
struct AvroSchema
{
	AvroKind kind;
	int accepts;					/* the JsonKinds that it could accept */
	const AvroLogicalType *logical; /* or NULL */
	int precision;					/* decimal */
	int scale;
	int count; /* of fields, symbols or branches, or a fixed's bytes */

	const char *full_name; /* record, enum, fixed; else NULL */
	const char *short_name;
	List *aliases;		   /* of full names */
	bool is_event_record;  /* a record whose full or short name is the event type */
	bool has_event_record; /* a union with such a branch */

	AvroMember *members; /* record, enum; sorted by json_key_compare() */
	AvroField *fields;
	bool has_default_symbol;
	const AvroSchema *element; /* array, map */
	const AvroSchema **branches;
	AvroCandidates *candidates; /* union; indexed by the number of a JsonKind's lowest bit */
};

/* A segment of a JSON Pointer, allocated in the stack frame that descends into it.  The root is NULL. */
typedef struct AvroPath
{
	const struct AvroPath *parent;
	Bytes key; /* without data, "len" is an array index */
} AvroPath;

#define AVRO_PATH_KEY(parent, key) ((AvroPath){parent, bytes_of_cstring(key)})
#define AVRO_PATH_INDEX(parent, index) ((AvroPath){parent, bytes_of(NULL, index)})

/* The state of one pass over a schema or payload. */
typedef struct AvroWalk
{
	const char *subject; /* the subject of the error message if a limit is exceeded */
	int64 steps_left;
	int depth;
	AvroViolation *violation; /* NULL while rejections are not being recorded */
} AvroWalk;

typedef struct AvroEncoder
{
	AvroWalk walk;
	StringInfo out;
	int64 max_size;		   /* of "out" */
	bool in_default;	   /* the value comes from the schema, not from a payload */
	bool needs_conversion; /* the server's encoding is not UTF-8 */
	bool in_event_record;  /* inside the record that the event type selected; it selects no nested branch */

	/*
	 * The first value in the output that matches several branches of a union; "rule" is NULL if there is
	 * none.  The payload is rejected only at the end, because an earlier failure would make an outer union
	 * choose another branch.
	 */
	AvroViolation ambiguity;
} AvroEncoder;

/* avro_walk.c */

extern const char *const avro_kind_names[AVRO_UNION + 1];

/* A type's name for messages: its logical type, its full name, or its kind. */
extern const char *avro_get_type_name(const AvroSchema *type);

/* The index of a record's field or an enum's symbol, or -1. */
extern int avro_find_member(const AvroSchema *type, Bytes name);

extern char *avro_format_path(const AvroPath *path);

/* Fill walk->violation unless that is NULL, and return false. */
extern bool avro_reject(AvroWalk *walk, const AvroPath *path, const char *format, ...)
	pg_attribute_printf(3, 4);

/* Raise the ERROR for a walk that is too deep or out of steps. */
extern void avro_report_limit_exceeded(const AvroWalk *walk) __attribute__((noreturn));

/*
 * avro_encode.c.  Each encoder appends the item and returns true, or rejects it and may leave partial output.
 */

extern bool avro_encode_item(AvroEncoder *encoder, const AvroSchema *type, JsonView item,
							 const AvroPath *path);
extern AvroEncoder avro_make_encoder(StringInfo out, const char *subject, int64 steps,
									 AvroViolation *violation);

/* Reject an item that has the wrong JSON type. */
extern bool avro_reject_kind(AvroEncoder *encoder, const char *expected, JsonKind found,
							 const AvroPath *path);

/* avro_union.c */

/* Compute the JSON types that type accepts and, for a union, the branches to try for each. */
extern void avro_index_kinds(AvroSchema *type);
extern bool avro_encode_union(AvroEncoder *encoder, const AvroSchema *type, JsonView item,
							  const AvroPath *path);

/* avro_number.c */
extern bool avro_encode_integer(AvroEncoder *encoder, const AvroSchema *type, JsonView item,
								const AvroPath *path);
extern bool avro_encode_real(AvroEncoder *encoder, const AvroSchema *type, JsonView item,
							 const AvroPath *path);
extern bool avro_encode_decimal(AvroEncoder *encoder, const AvroSchema *type, JsonView item,
								const AvroPath *path);

/* avro_time.c */
extern bool avro_encode_time(AvroEncoder *encoder, const AvroSchema *type, JsonView item,
							 const AvroPath *path);

/* Subtract from walk->steps_left.  A step is about the cost of visiting one small value. */
static inline void
avro_consume_steps(AvroWalk *walk, int64 steps)
{
	CHECK_FOR_INTERRUPTS();
	walk->steps_left -= steps;
	if (unlikely(walk->steps_left < 0))
		avro_report_limit_exceeded(walk);
}

/* Increment and check walk->depth.  The caller decrements it afterwards. */
static inline void
avro_descend(AvroWalk *walk)
{
	check_stack_depth();
	if (unlikely(++walk->depth > AVRO_MAX_DEPTH))
		avro_report_limit_exceeded(walk);
}

/* Add "size" bytes to the output, for the caller to fill. */
static inline char *
avro_reserve_bytes(StringInfo out, int size)
{
	if (unlikely(out->maxlen - out->len <= size))
		enlargeStringInfo(out, size);
	out->len += size;
	return out->data + out->len - size;
}

/* An int, long, length or index: zigzag, then seven bits to a byte. */
static inline void
avro_put_long(StringInfo out, int64 value)
{
	uint64 bits = ((uint64) value << 1) ^ (value < 0 ? PG_UINT64_MAX : 0);
	char *dest = avro_reserve_bytes(out, 10);

	for (; bits >= 0x80; bits >>= 7)
		*dest++ = (char) (bits | 0x80);
	*dest++ = (char) bits;
	out->len = (int) (dest - out->data);
}

static inline void
avro_put_raw(StringInfo out, Bytes bytes)
{
	memcpy(avro_reserve_bytes(out, bytes.len), bytes.data, bytes.len);
}

#endif
