/*
 * relation_cache.c
 *		A backend's cache of data that is derived from a relation's definition.
 *
 * Invalidation callbacks only mark entries, because callers may be using their data.  The next build removes
 * the marked entries, and their memory is freed when the transaction ends.
 */
#include "postgres.h"

#include "compat.h"

#include "util/relation_cache.h"
#include "utils/inval.h"
#include "utils/memutils.h"

static void
invalidate_by_relation(Datum cache, Oid relid)
{
	HASH_SEQ_STATUS scan;
	RelationCacheEntry *entry;

	hash_seq_init(&scan, ((RelationCache *) DatumGetPointer(cache))->entries);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (!OidIsValid(relid) || entry->relid == relid || entry->other_relid == relid)
			entry->valid = false;
}

static void
invalidate_by_syscache(Datum cache, int syscache, uint32 hash)
{
	HASH_SEQ_STATUS scan;
	RelationCacheEntry *entry;

	hash_seq_init(&scan, ((RelationCache *) DatumGetPointer(cache))->entries);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (entry->ignored_syscache != syscache)
			entry->valid = false;
}

static void
initialize_cache(RelationCache *cache)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(RelationCacheEntry)};

	cache->entries = hash_create(cache->name, 16, &control, HASH_ELEM | HASH_BLOBS);
	CacheRegisterRelcacheCallback(invalidate_by_relation, PointerGetDatum(cache));
	for (const int *syscache = cache->syscaches; *syscache != NO_SYSCACHE; syscache++)
		CacheRegisterSyscacheCallback(*syscache, invalidate_by_syscache, PointerGetDatum(cache));
}

static void
remove_invalid_entries(RelationCache *cache)
{
	HASH_SEQ_STATUS scan;
	RelationCacheEntry *entry;

	cache->last_used = NULL;
	hash_seq_init(&scan, cache->entries);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		if (entry->valid)
			continue;
		if (entry->context)
			MemoryContextSetParent(entry->context, TopTransactionContext);
		hash_search(cache->entries, &entry->relid, HASH_REMOVE, NULL);
	}
}

void *
relation_cache_build(RelationCache *cache, Oid relid, RelationCacheBuilder build, void *arg)
{
	/* An error frees the context, since it is not yet a child of CacheMemoryContext. */
	MemoryContext context =
		AllocSetContextCreateInternal(CurrentMemoryContext, cache->name, ALLOCSET_SMALL_SIZES);
	MemoryContext caller;
	RelationCacheEntry *entry;

	if (cache->entries == NULL)
		initialize_cache(cache);
	remove_invalid_entries(cache);

	/* Valid from before the build, so that an invalidation during it is not lost. */
	entry = hash_search(cache->entries, &relid, HASH_ENTER, NULL);
	*entry = (RelationCacheEntry){.relid = relid, .valid = true, .ignored_syscache = NO_SYSCACHE};

	caller = MemoryContextSwitchTo(context);
	entry->data = build(entry, arg);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, CacheMemoryContext);
	entry->context = context;
	return entry->data;
}
