/*
 * json_view.h
 *		jsonb values as JSON Schema sees them: their types, their equality and their paths.
 */
#ifndef OUTBOX_CONTRACT_JSON_VIEW_H
#define OUTBOX_CONTRACT_JSON_VIEW_H

#include "util/bytes.h"
#include "util/jsonb_walk.h"

/*
 * Bit flags, so that a set of types is a mask.  A number has both of its bits until a check needs to
 * distinguish them.
 */
typedef enum JsonKind
{
	KIND_NULL = 1 << 0,
	KIND_BOOLEAN = 1 << 1,
	KIND_INTEGER = 1 << 2,
	KIND_FRACTION = 1 << 3,
	KIND_STRING = 1 << 4,
	KIND_ARRAY = 1 << 5,
	KIND_OBJECT = 1 << 6,
	KIND_NUMBER = KIND_INTEGER | KIND_FRACTION,
	KIND_ANY = (1 << 7) - 1
} JsonKind;

/* One value inside a jsonb.  It does not own the data. */
typedef struct JsonView
{
	JsonKind kind;
	uint32 len;		  /* its size in bytes; for a boolean, its value */
	const char *data; /* a string's bytes, a Numeric or a JsonbContainer */
} JsonView;

static inline const JsonbContainer *
json_view_get_container(JsonView view)
{
	return (const JsonbContainer *) view.data;
}

/* The number of an array's items or an object's properties. */
static inline int
json_view_get_count(JsonView view)
{
	return (int) JsonContainerSize(json_view_get_container(view));
}

static inline Bytes
json_view_get_string(JsonView view)
{
	return bytes_of(view.data, (int) view.len);
}

static inline JsonView
json_view_of_string(Bytes string)
{
	return (JsonView){KIND_STRING, string.len, string.data};
}

static pg_attribute_always_inline JsonView
json_view_of_item(JsonbItem item)
{
	switch (item.type)
	{
		case JENTRY_ISSTRING:
			return (JsonView){KIND_STRING, item.len, item.data};
		case JENTRY_ISNUMERIC:
			return (JsonView){KIND_NUMBER, item.len, jsonb_item_aligned(item)};
		case JENTRY_ISCONTAINER:
			return (JsonView){JsonContainerIsObject(jsonb_item_container(item)) ? KIND_OBJECT : KIND_ARRAY,
							  item.len, jsonb_item_aligned(item)};
		case JENTRY_ISNULL:
			return (JsonView){KIND_NULL, 0, item.data};
		default:
			return (JsonView){KIND_BOOLEAN, item.type == JENTRY_ISBOOL_TRUE, item.data};
	}
}

/* The whole of a detoasted jsonb. */
static inline JsonView
json_view_of(const Jsonb *jsonb)
{
	return json_view_of_item(jsonb_root_item(jsonb));
}

/* A cursor on an array's first item or an object's first key. */
static inline JsonbCursor
json_view_open_cursor(JsonView view)
{
	return jsonb_cursor_start(json_view_get_container(view));
}

static inline JsonbCursor
json_view_open_value_cursor(JsonView object)
{
	return jsonb_cursor_values(json_view_get_container(object));
}

static pg_attribute_always_inline JsonView
json_view_next(JsonbCursor *cursor)
{
	return json_view_of_item(jsonb_cursor_next(cursor));
}

static inline Bytes
json_view_next_key(JsonbCursor *cursor)
{
	JsonbItem key = jsonb_cursor_next(cursor);

	return bytes_of(key.data, (int) key.len);
}

/* An array's item with this index, which must exist. */
extern JsonView json_view_get_child(JsonView view, int index);

/* Look up an object's property.  value may be NULL. */
extern bool json_view_find(JsonView object, Bytes key, JsonView *value);

/* A total order in which values that JSON Schema calls equal, such as 1 and 1.0, compare as 0. */
extern int json_view_compare(JsonView a, JsonView b);

/* json_view_compare() on two JsonView pointers, for qsort and bsearch.  It checks for interrupts. */
extern int json_view_compare_indirect(const void *a, const void *b);

/* Return a palloc'd array of the items, in json_view_compare() order. */
extern JsonView *json_view_sort_items(JsonView array);

/* JSON Schema's names for a set of types: "string or null". */
extern char *json_kinds_describe(int kinds);

/* Return the set of types for one JSON Schema type name, or 0. */
extern int json_kinds_parse(Bytes name);

/* Append "/" and key, escaped as in a JSON Pointer.  A long key is truncated. */
extern void json_pointer_append(StringInfo pointer, Bytes key);

#endif
