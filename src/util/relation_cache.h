/*
 * relation_cache.h
 *		A backend's cache of data that is derived from a relation's definition.
 */
#ifndef OUTBOX_UTIL_RELATION_CACHE_H
#define OUTBOX_UTIL_RELATION_CACHE_H

#include "utils/hsearch.h"

#define NO_SYSCACHE (-1)

typedef struct RelationCacheEntry
{
	Oid relid;
	bool valid;
	void *data; /* NULL until it is built */
	MemoryContext context;

	/* The build function may set these two. */
	Oid other_relid;	  /* a second relation whose invalidation invalidates the entry */
	int ignored_syscache; /* one of the cache's syscaches that does not */
} RelationCacheEntry;

typedef struct RelationCache
{
	const char *name;	  /* also of its entries' memory contexts */
	const int *syscaches; /* whose changes invalidate every entry; ends with NO_SYSCACHE */
	HTAB *entries;
	RelationCacheEntry *last_used;
} RelationCache;

/* Returns the entry's data, allocated in the current memory context.  It must not use the same cache. */
typedef void *(*RelationCacheBuilder)(RelationCacheEntry *entry, void *arg);

/*
 * Build the data of a relation for which relation_cache_find() has returned NULL.  After an invalidation,
 * the data stays allocated at least to the end of the transaction.
 */
extern void *relation_cache_build(RelationCache *cache, Oid relid, RelationCacheBuilder build, void *arg);

/* NULL if the relation has no valid data. */
static inline void *
relation_cache_find(RelationCache *cache, Oid relid)
{
	RelationCacheEntry *entry = cache->last_used;

	if (unlikely(entry == NULL || entry->relid != relid))
		entry = cache->last_used =
			cache->entries ? hash_search(cache->entries, &relid, HASH_FIND, NULL) : NULL;
	return likely(entry && entry->valid) ? entry->data : NULL;
}

#endif
