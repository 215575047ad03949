/*
 * bytes_table.c
 *		Hash tables whose key is a byte string.
 */
#include "postgres.h"

#include "compat.h"

#include "common/hashfn.h"
#include "util/bytes_table.h"

static uint32
hash_key(const void *key, Size size)
{
	const Bytes *bytes = key;

	return hash_bytes((const unsigned char *) bytes->data, bytes->len);
}

static int
compare_keys(const void *a, const void *b, Size size)
{
	return !bytes_equal(*(const Bytes *) a, *(const Bytes *) b);
}

HTAB *
bytes_table_create(const char *name, Size entry_size, MemoryContext context)
{
	HASHCTL control = {.keysize = sizeof(Bytes),
					   .entrysize = entry_size,
					   .hash = hash_key,
					   .match = compare_keys,
					   .hcxt = context};

	return hash_create(name, 16, &control, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}
