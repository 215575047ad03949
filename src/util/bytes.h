/*
 * bytes.h
 *		A byte string that does not own its data.
 */
#ifndef OUTBOX_UTIL_BYTES_H
#define OUTBOX_UTIL_BYTES_H

#include "fmgr.h"

/* NULL and empty are distinct in a message: NULL has no data pointer, empty has one. */
typedef struct Bytes
{
	const char *data;
	int len;
} Bytes;

#define NULL_BYTES ((Bytes){NULL, 0})

static inline Bytes
bytes_of(const char *data, int len)
{
	return (Bytes){data, len};
}

static inline Bytes
bytes_of_cstring(const char *string)
{
	return string ? bytes_of(string, (int) strlen(string)) : NULL_BYTES;
}

/* The contents of a text or bytea, detoasted. */
static inline Bytes
bytes_of_datum(Datum datum)
{
	struct varlena *value = PG_DETOAST_DATUM_PACKED(datum);

	return bytes_of(VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value));
}

/* A copy as a text or bytea. */
static inline Datum
bytes_to_datum(Bytes bytes)
{
	struct varlena *value = palloc(VARHDRSZ + bytes.len);

	SET_VARSIZE(value, VARHDRSZ + bytes.len);
	memcpy(VARDATA(value), bytes.data, bytes.len);
	return PointerGetDatum(value);
}

static inline bool
bytes_equal(Bytes a, Bytes b)
{
	if (a.data == NULL || b.data == NULL)
		return a.data == b.data;
	return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

/* Orders by length first, which is enough for grouping.  Neither may be NULL. */
static inline int
bytes_compare(Bytes a, Bytes b)
{
	return a.len != b.len ? a.len - b.len : memcmp(a.data, b.data, a.len);
}

#endif
