/*
 * bytes_table.h
 *		Hash tables whose key is a byte string.
 */
#ifndef OUTBOX_UTIL_BYTES_TABLE_H
#define OUTBOX_UTIL_BYTES_TABLE_H

#include "util/bytes.h"
#include "utils/hsearch.h"

/* An entry begins with its key, a Bytes.  After entering one, the caller points the key at a lasting copy. */
extern HTAB *bytes_table_create(const char *name, Size entry_size, MemoryContext context);

#endif
