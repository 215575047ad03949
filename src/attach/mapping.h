/*
 * mapping.h
 *		Which columns of an attached table make which parts of an event.
 */
#ifndef OUTBOX_ATTACH_MAPPING_H
#define OUTBOX_ATTACH_MAPPING_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"

typedef enum Part
{
	PART_ID,
	PART_AGGREGATE_TYPE,
	PART_AGGREGATE_ID,
	PART_EVENT_TYPE,
	PART_PAYLOAD,
	PART_TOPIC,
	PART_PARTITION,
	PART_TIMESTAMP,
	PART_DELIVER_AT,
	PART_TRACE_CONTEXT,
	PART_HEADER_OBJECT, /* a JSON column of further headers */
	PARTS
} Part;

/* How a column's value, or the value at a path in it, is read. */
typedef enum ValueForm
{
	FORM_DEFAULT, /* it depends on the key */
	FORM_JSON,
	FORM_TEXT,
	FORM_BASE64,
	FORM_COUNT
} ValueForm;

/* A column or a constant.  A mark may have both. */
typedef struct ValueSource
{
	char *name; /* of a header, or of a member of the envelope */
	AttrNumber column;
	bool has_path;
	List *path; /* of C strings; NIL is the whole document */
	ValueForm form;
	char *constant;
	Oid constant_type; /* text, bigint or boolean */
} ValueSource;

/* True if the value is computed from the column, and so has another type. */
static inline bool
value_source_is_extracted(const ValueSource *source)
{
	return source->has_path || source->form != FORM_DEFAULT;
}

static inline bool
value_source_exists(const ValueSource *source)
{
	return source->column != InvalidAttrNumber || source->constant != NULL;
}

typedef struct Mapping
{
	ValueSource parts[PARTS];
	List *headers;	 /* of ValueSource */
	List *envelope;	 /* of ValueSource */
	List *marks;	 /* of ValueSource */
	List *order_by;	 /* of ValueSource; not stored */
	char *where;	 /* the condition's text when the table was attached, or NULL */
	Node *condition; /* "where", parsed; the stored form leaves it to a trigger */
	char *schema_prefix;
	char *id_prefix; /* NULL if not given; empty confirms that there is none */
	bool keep_rows;
	bool send_replicated;
} Mapping;

/* The key of the mapping that names a part. */
extern const char *mapping_get_key(Part part);

/* True if a mapping that leaves the part out finds it by the names of the columns. */
extern bool mapping_has_default_names(Part part);

/* The value of "as" that names a form other than FORM_DEFAULT. */
extern const char *mapping_get_form_name(ValueForm form);

/* As a user wrote it.  Parts that it leaves out are found by their default names. */
extern Mapping *mapping_parse(Relation table, Jsonb *input);

/* The JSON of a mapping, with every column by its present name. */
extern char *mapping_show(Oid relid, const Mapping *mapping);

/*
 * The stored form: each column is an index into a list of column numbers, so that it may be renamed.  The
 * list also has the columns of the condition.  Loading does not set Mapping.condition.
 */
extern char *mapping_store(const Mapping *mapping, List **columns);
extern Mapping *mapping_load(Relation table, const char *stored, List *columns);

/* Like mapping_load(), but needs no lock.  NULL unless "stored" is what mapping_store() writes. */
extern Mapping *mapping_try_load(const char *stored, List *columns);

/* Read the result of mapping_show() without its table: column numbers are meaningless.  NULL if malformed. */
extern Mapping *mapping_try_parse_constants(const char *shown);

#endif
