/*
 * jsonb_walk.h
 *		Reading a jsonb container's children in place.
 *
 * JsonbIterator allocates for each container and fills a JsonbValue for each token, which costs more than
 * anything that emit does with the token.  The layout read here is the on-disk one of utils/jsonb.h.
 */
#ifndef OUTBOX_UTIL_JSONB_WALK_H
#define OUTBOX_UTIL_JSONB_WALK_H

#include "util/bytes.h"
#include "utils/jsonb.h"

/* A value inside a jsonb datum. */
typedef struct JsonbItem
{
	const char *data; /* a string's bytes; for a number or container, its alignment padding comes first */
	uint32 len;
	uint32 type; /* JENTRY_ISSTRING and so on */
} JsonbItem;

/* A position among an array's elements, an object's keys, or an object's values. */
typedef struct JsonbCursor
{
	const JEntry *entry;
	const char *base;
	uint32 offset;
} JsonbCursor;

/* A cursor on an array's first element or an object's first key.  Keys are sorted by length, then bytes. */
static inline JsonbCursor
jsonb_cursor_start(const JsonbContainer *container)
{
	size_t children = (size_t) JsonContainerSize(container) * (JsonContainerIsObject(container) ? 2 : 1);

	return (JsonbCursor){container->children, (const char *) &container->children[children], 0};
}

/* A cursor on an object's first value. */
static inline JsonbCursor
jsonb_cursor_values(const JsonbContainer *object)
{
	JsonbCursor cursor = jsonb_cursor_start(object);

	cursor.entry += JsonContainerSize(object);
	cursor.offset = getJsonbOffset(object, (int) JsonContainerSize(object));
	return cursor;
}

/* Return the item at the cursor, and advance the cursor.  The caller counts the items. */
static inline JsonbItem
jsonb_cursor_next(JsonbCursor *cursor)
{
	JEntry entry = *cursor->entry++;
	uint32 start = cursor->offset;
	uint32 len = JBE_OFFLENFLD(entry) - (JBE_HAS_OFF(entry) ? start : 0);

	cursor->offset = start + len;
	return (JsonbItem){cursor->base + start, len, entry & JENTRY_TYPEMASK};
}

/* jsonb's order of keys: by length, then by bytes. */
static inline int
json_key_compare(Bytes a, Bytes b)
{
	return a.len != b.len ? a.len - b.len : memcmp(a.data, b.data, a.len);
}

/* The whole datum as an item. */
static inline JsonbItem
jsonb_root_item(const Jsonb *value)
{
	if (JsonContainerIsScalar(&value->root))
	{
		JsonbCursor cursor = jsonb_cursor_start(&value->root);

		return jsonb_cursor_next(&cursor);
	}
	return (JsonbItem){(const char *) &value->root, VARSIZE(value) - VARHDRSZ, JENTRY_ISCONTAINER};
}

static inline const char *
jsonb_item_aligned(JsonbItem item)
{
	return item.data + (INTALIGN(item.data) - (uintptr_t) item.data);
}

static inline const JsonbContainer *
jsonb_item_container(JsonbItem item)
{
	Assert(item.type == JENTRY_ISCONTAINER);
	return (const JsonbContainer *) jsonb_item_aligned(item);
}

static inline Numeric
jsonb_item_numeric(JsonbItem item)
{
	Assert(item.type == JENTRY_ISNUMERIC);
	return (Numeric) jsonb_item_aligned(item);
}

#endif
