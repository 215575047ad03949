/*
 * lookup.c
 *		The setting "indexes": finds events by id or key without reading the whole log.
 *
 * A row holds many events, so each segment has a GIN index on an array of their ids, or of their keys'
 * hashes. The indexes are searched directly, since SQL would keep the segments locked to the end of the
 * transaction.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/gin.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/event.h"
#include "catalog/guc.h"
#include "catalog/query.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/expiry.h"
#include "storage/lmgr.h"
#include "storage/log_row.h"
#include "storage/lookup.h"
#include "storage/parked_lock.h"
#include "storage/watermark.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* Of the operator class array_ops. */
#define OVERLAP_STRATEGY 1

/* GIN compares each match with every entry of a search. */
#define MAX_SEARCHED_IDS 1024

typedef struct IndexKind
{
	int bit; /* in OutboxSettings.indexes */
	const char *column;
	const char *function;
} IndexKind;

static const IndexKind id_index = {INDEX_ID, "id", "event_ids"};
static const IndexKind key_index = {INDEX_AGGREGATE_ID, "aggregate_id", "event_keys"};

static Datum
make_id_entry(const pg_uuid_t *id)
{
	pg_uuid_t *copy = palloc(sizeof(pg_uuid_t));

	*copy = *id;
	return UUIDPGetDatum(copy);
}

static Datum
make_key_entry(Bytes key)
{
	return UInt32GetDatum(hash_bytes((const unsigned char *) key.data, key.len));
}

static Datum
make_entry_array(const IndexKind *kind, Datum *entries, int count)
{
	return query_make_array_arg(kind == &id_index ? UUIDOID : INT4OID, entries, NULL, count).value;
}

static Datum
extract_entries(const IndexKind *kind, Bytes run)
{
	int capacity = 8;
	Datum *entries = palloc(capacity * sizeof(Datum));
	int count = 0;

	while (run.len > 0)
	{
		Event event;

		CHECK_FOR_INTERRUPTS();
		event_read(event_pop(&run), &event);
		if (count == capacity)
		{
			capacity *= 2;
			entries = repalloc(entries, capacity * sizeof(Datum));
		}
		if (kind == &id_index)
			entries[count++] = make_id_entry(&event.id);
		else if (event.key.data)
			entries[count++] = make_key_entry(event.key);
	}
	return make_entry_array(kind, entries, count);
}

OUTBOX_FUNCTION(outbox_event_ids);
Datum
outbox_event_ids(PG_FUNCTION_ARGS)
{
	return extract_entries(&id_index, bytes_of_datum(PG_GETARG_DATUM(0)));
}

OUTBOX_FUNCTION(outbox_event_keys);
Datum
outbox_event_keys(PG_FUNCTION_ARGS)
{
	return extract_entries(&key_index, bytes_of_datum(PG_GETARG_DATUM(0)));
}

static char *
get_index_name(const Outbox *outbox, int segment, const IndexKind *kind)
{
	return psprintf("%s_log_%d_%s", NameStr(outbox->storage.prefix), segment, kind->column);
}

static bool
is_index_enabled(const Outbox *outbox, const IndexKind *kind)
{
	return (outbox->settings.indexes & kind->bit) != 0;
}

/* With only_invalid, true if the index is invalid; otherwise if it exists and is not enabled. */
static bool
must_drop_index(const Outbox *outbox, int segment, const IndexKind *kind, bool only_invalid)
{
	Oid index = get_relname_relid(get_index_name(outbox, segment, kind), extension_get()->private_schema);

	return OidIsValid(index) && (only_invalid ? !get_index_isvalid(index) : !is_index_enabled(outbox, kind));
}

static void
drop_index(const Outbox *outbox, int segment, const IndexKind *kind, bool only_invalid)
{
	if (must_drop_index(outbox, segment, kind, only_invalid))
		storage_command(&outbox->storage,
						psprintf("DROP INDEX " PRIVATE_SCHEMA ".%s", get_index_name(outbox, segment, kind)));
}

/* Commits and the relay would queue behind a DROP INDEX that waits for a dump.  This wait blocks neither. */
static void
wait_for_users_of_dropped_indexes(const Outbox *outbox)
{
	for (int segment = 0; segment < SEGMENTS; segment++)
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, outbox->storage.log[segment]);
		if (must_drop_index(outbox, segment, &id_index, false) ||
			must_drop_index(outbox, segment, &key_index, false))
			WaitForLockers(tag, AccessExclusiveLock, false);
	}
}

/* An exclusive lock on a segment waits for readers, so these are taken in the order in which readers do. */
static void
drop_indexes(const Outbox *outbox, bool only_invalid)
{
	for (int segment = 0; segment < SEGMENTS; segment++)
	{
		drop_index(outbox, segment, &id_index, only_invalid);
		drop_index(outbox, segment, &key_index, only_invalid);
	}
}

static void
create_index_if_missing(const Outbox *outbox, int segment, const IndexKind *kind)
{
	char *name = get_index_name(outbox, segment, kind);

	/* With a pending list, an arbitrary commit would merge it while it holds the watermark. */
	if (is_index_enabled(outbox, kind) &&
		!OidIsValid(get_relname_relid(name, extension_get()->private_schema)))
		storage_command(&outbox->storage,
						psprintf("CREATE INDEX %s ON @log_%d USING gin (" PRIVATE_SCHEMA
								 ".%s(events)) WITH (fastupdate = off);"
								 "COMMENT ON INDEX " PRIVATE_SCHEMA ".%s IS 'Finds events by %s'",
								 name, segment, kind->function, name, kind->column));
}

void
lookup_sync_indexes(const Outbox *outbox)
{
	OutboxShared *shared = outbox_preloaded ? shared_find(outbox->relid) : NULL;
	int current = shared ? watermark_read(shared).log.segment : 0;

	wait_for_users_of_dropped_indexes(outbox);

	/* A cancel or an erasure writes to segments in any order, so it could deadlock with these locks. */
	parked_lock_out_changes(outbox);
	drop_indexes(outbox, true);

	/* Commits wait from the moment that their segment is locked, so that one comes last. */
	for (int step = 1; step <= SEGMENTS; step++)
	{
		create_index_if_missing(outbox, (current + step) % SEGMENTS, &id_index);
		create_index_if_missing(outbox, (current + step) % SEGMENTS, &key_index);
	}
	drop_indexes(outbox, false);
}

/* NULL unless the segment has a valid index of this name.  Its lock keeps its indexes from being dropped. */
static Relation
open_index(Relation table, const char *name)
{
	List *indexes = RelationGetIndexList(table);

	for (int i = 0; i < list_length(indexes); i++)
	{
		Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);

		if (index->rd_index->indisvalid && strcmp(RelationGetRelationName(index), name) == 0)
			return index;
		index_close(index, AccessShareLock);
	}
	return NULL;
}

static TIDBitmap *
search_index(Relation index, Datum entries, Snapshot snapshot)
{
	/* With this memory limit, the bitmap never becomes lossy. */
	TIDBitmap *matches = tbm_create(MaxAllocSize, NULL);
	IndexScanDesc scan = begin_bitmap_scan(index, snapshot, 1);
	int guc_level = NewGUCNestLevel();
	ScanKeyData key;

	/* With a limit, GIN returns a random subset of the matches. */
	if (GinFuzzySearchLimit != 0)
		set_config_option("gin_fuzzy_search_limit", "0", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
						  false);
	ScanKeyEntryInitialize(&key, 0, 1, OVERLAP_STRATEGY, InvalidOid, InvalidOid, F_ARRAYOVERLAP, entries);
	index_rescan(scan, &key, 1, NULL, 0);
	index_getbitmap(scan, matches);
	index_endscan(scan);
	AtEOXact_GUC(false, guc_level);
	return matches;
}

static void
add_rows(PositionSet *positions, Relation table, TIDBitmap *matches, Snapshot snapshot)
{
	IndexFetchTableData *fetch = table_index_fetch_begin(table);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	TBMPrivateIterator *pages = tbm_begin_private_iterate(matches);
	OffsetNumber offsets[MaxHeapTuplesPerPage];
	BlockNumber block;
	int count;

	while ((count = bitmap_next_page(pages, &block, offsets)) != 0)
	{
		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < (count < 0 ? MaxHeapTuplesPerPage : count); i++)
		{
			ItemPointerData tid;
			bool call_again = false;
			const LogRow *row;

			ItemPointerSet(&tid, block, count < 0 ? i + 1 : offsets[i]);
			if (!table_index_fetch_tuple(fetch, &tid, snapshot, slot, &call_again, NULL))
				continue;
			row = log_row(ExecFetchSlotHeapTuple(slot, false, NULL));
			positions_add(positions, log_row_get_first_position(row), row->last_position);
		}
	}
	tbm_end_private_iterate(pages);
	ExecDropSingleTupleTableSlot(slot);
	table_index_fetch_end(fetch);
}

static PositionSet *
search_segment(const Outbox *outbox, int segment, const IndexKind *kind, Datum entries, Snapshot snapshot)
{
	Relation table = table_open(outbox->storage.log[segment], AccessShareLock);
	Relation index = open_index(table, get_index_name(outbox, segment, kind));
	PositionSet *positions = positions_empty();

	if (index)
	{
		TIDBitmap *matches = search_index(index, entries, snapshot);

		add_rows(positions, table, matches, snapshot);
		tbm_free(matches);
		index_close(index, AccessShareLock);
	}
	else
	{
		SegmentSpan span = expiry_get_span(outbox, segment);

		if (span.has_rows)
			positions_add(positions, span.first, span.last);
	}
	table_close(table, AccessShareLock);
	return positions;
}

PositionSet *
lookup_find_positions(const Outbox *outbox, const IdSet *ids, Bytes key, Snapshot snapshot)
{
	PositionSet *positions;
	const IndexKind *kind;
	Datum entries;

	if (ids && ids->count <= MAX_SEARCHED_IDS && (outbox->settings.indexes & INDEX_ID))
	{
		Datum *elements = palloc(ids->count * sizeof(Datum));

		for (int i = 0; i < ids->count; i++)
			elements[i] = UUIDPGetDatum(&ids->ids[i]);
		kind = &id_index;
		entries = make_entry_array(kind, elements, ids->count);
	}
	else if (key.data && (outbox->settings.indexes & INDEX_AGGREGATE_ID))
	{
		kind = &key_index;
		entries = make_entry_array(kind, (Datum[]){make_key_entry(key)}, 1);
	}
	else
		return positions_between(0, LAST_POSITION);

	positions = positions_empty();
	for (int i = 0; i < SEGMENTS; i++)
		positions = positions_union(positions, search_segment(outbox, i, kind, entries, snapshot));
	return positions;
}
