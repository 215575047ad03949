/*
 * versions.c
 *		Compiled schema versions of either format, and each backend's cache of the active ones.
 *
 * The first event for an outbox reads the checksums of the event types that have a schema, and the first
 * event of such a type compiles its versions.  A change to any function invalidates both, since functions
 * store them.
 */
#include "postgres.h"

#include "compat.h"

#include "contract/versions.h"
#include "util/relation_cache.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

typedef struct Contract
{
	Bytes event_type; /* in UTF-8 */
	List *versions;
} Contract;

typedef struct ChecksumEntry
{
	uint32 checksum;
	char status; /* for simplehash */
	bool is_compiled;
	List *contracts; /* of the event types that have this checksum and an active version */
} ChecksumEntry;

#define SH_PREFIX checksums
#define SH_ELEMENT_TYPE ChecksumEntry
#define SH_KEY_TYPE uint32
#define SH_KEY checksum
#define SH_HASH_KEY(table, key) (key)
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static RelationCache cache = {"outbox contracts", (const int[]){PROCOID, NO_SYSCACHE}};

SchemaVersion *
version_compile(const StoredSchema *schema)
{
	SchemaVersion *version = palloc0(sizeof(SchemaVersion));

	version->number = schema->version;
	version->number_text = bytes_of_cstring(psprintf("%d", schema->version));
	version->registry_id = schema->registry_id;
	if (strcmp(schema->format, SCHEMA_FORMAT_AVRO) == 0)
		version->avro = avro_compile(schema->document, schema->event_type);
	else
		version->json = json_schema_compile(schema->document);
	return version;
}

static void *
read_checksums(RelationCacheEntry *entry, void *arg)
{
	checksums_hash *checksums = checksums_create(CurrentMemoryContext, 8, NULL);
	const Outbox *outbox = outbox_get(entry->relid);
	List *stored;
	ListCell *cell;

	/* Layout 1 announces its changes there. */
	entry->other_relid = outbox->storage.schemas;
	stored = stored_schema_list_checksums(outbox);
	foreach (cell, stored)
	{
		bool found;

		checksums_insert(checksums, (uint32) lfirst_int(cell), &found)->is_compiled = false;
	}
	return checksums;
}

static inline Contract *
find_contract(const List *contracts, Bytes event_type)
{
	ListCell *cell;

	foreach (cell, contracts)
		if (bytes_equal(((Contract *) lfirst(cell))->event_type, event_type))
			return lfirst(cell);
	return NULL;
}

static List *
add_version(List *contracts, const StoredSchema *schema)
{
	Bytes event_type = stored_schema_convert_event_type(pstrdup(schema->event_type));
	Contract *contract = find_contract(contracts, event_type);

	if (contract == NULL)
	{
		contract = palloc(sizeof(Contract));
		*contract = (Contract){event_type, NIL};
		contracts = lappend(contracts, contract);
	}
	contract->versions = lcons(version_compile(schema), contract->versions);
	return contracts;
}

static pg_noinline void
compile_contracts(Oid relid, ChecksumEntry *entry, MemoryContext parent)
{
	List *schemas = stored_schema_list_by_checksum(outbox_get(relid), entry->checksum);

	/* The context is reparented only at the end, so that an error frees it. */
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "contract", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ListCell *cell;

	entry->contracts = NIL;
	foreach (cell, schemas)
		if (((StoredSchema *) lfirst(cell))->active)
			entry->contracts = add_version(entry->contracts, lfirst(cell));
	entry->is_compiled = true;
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, parent);
}

const List *
versions_get_active(const Outbox *outbox, Bytes event_type)
{
	checksums_hash *checksums;
	ChecksumEntry *entry;
	const Contract *contract;

	/*
	 * Registration blocks no emitter, so one that already holds its lock would otherwise miss the
	 * invalidation.
	 */
	AcceptInvalidationMessages();
	checksums = relation_cache_find(&cache, outbox->relid);
	if (unlikely(checksums == NULL))
		checksums = relation_cache_build(&cache, outbox->relid, read_checksums, NULL);
	if (checksums->members == 0 || event_type.data == NULL)
		return NIL;

	entry = checksums_lookup(checksums, stored_schema_compute_checksum(event_type));
	if (entry == NULL)
		return NIL;
	if (unlikely(!entry->is_compiled))
		compile_contracts(outbox->relid, entry, checksums->ctx);
	contract = find_contract(entry->contracts, event_type);
	return contract ? contract->versions : NIL;
}
