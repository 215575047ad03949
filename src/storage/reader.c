/*
 * reader.c
 *		Reads the log, the journal or the parked events in the order of their primary key.
 *
 * Segments mostly follow one another, but a restore or a logical replica can make them overlap, so they are
 * merged.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/outbox.h"
#include "miscadmin.h"
#include "storage/reader.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

/* A seek costs about as much as reading rows of this total size. */
#define MAX_SKIPPED_BYTES (BLCKSZ / 2)

typedef struct ReaderSource
{
	Relation table;
	Relation index;
	SysScanDesc scan;
	HeapTuple head; /* its next row, or NULL */
	TransactionId open_transaction;
} ReaderSource;

struct Reader
{
	Snapshot snapshot;
	ScanDirection direction;
	ReaderSource *current;		  /* whose head was returned last */
	const PositionSet *positions; /* these two are for reader_next_in_set() */
	const RunFormat *runs;
	int count;
	ReaderSource sources[SEGMENTS];
};

Relation
reader_open_primary_key(Relation table)
{
	Oid index = relation_primary_key(table);

	if (!OidIsValid(index))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("outbox storage \"%s\" has no primary key", RelationGetRelationName(table)),
				errhint("If the database is being restored, wait until that has finished."));
	return index_open(index, AccessShareLock);
}

Reader *
reader_open(const Oid *tables, int count, Snapshot snapshot, ScanDirection direction)
{
	Reader *reader = palloc(sizeof(Reader));

	Assert(count <= SEGMENTS);
	*reader = (Reader){.snapshot = snapshot, .direction = direction, .count = count};
	for (int i = 0; i < count; i++)
	{
		reader->sources[i].table = table_open(tables[i], AccessShareLock);
		reader->sources[i].index = reader_open_primary_key(reader->sources[i].table);
	}
	return reader;
}

bool
reader_can_open(const Oid *tables, int count)
{
	bool has_key = true;

	for (int i = 0; has_key && i < count; i++)
	{
		Relation table = table_open(tables[i], AccessShareLock);

		has_key = OidIsValid(relation_primary_key(table));
		table_close(table, AccessShareLock);
	}
	return has_key;
}

static inline void
advance_source(Reader *reader, ReaderSource *source)
{
	source->head = systable_getnext_ordered(source->scan, reader->direction);
	source->open_transaction =
		reader->snapshot->snapshot_type == SNAPSHOT_DIRTY ? reader->snapshot->xmin : InvalidTransactionId;
}

void
reader_seek(Reader *reader, Position from)
{
	bool forward = ScanDirectionIsForward(reader->direction);

	for (ReaderSource *source = reader->sources; source < reader->sources + reader->count; source++)
	{
		ScanKeyData key;

		if (source->scan)
			systable_endscan_ordered(source->scan);
		ScanKeyInit(&key, 1, forward ? BTGreaterEqualStrategyNumber : BTLessEqualStrategyNumber,
					forward ? F_INT8GE : F_INT8LE, Int64GetDatum(from));
		source->scan = systable_beginscan_ordered(source->table, source->index, reader->snapshot, 1, &key);
		advance_source(reader, source);
	}
	reader->current = NULL;
}

static inline bool
has_lower_key(HeapTuple a, HeapTuple b)
{
	const int64 *x = (const int64 *) GETSTRUCT(a);
	const int64 *y = (const int64 *) GETSTRUCT(b);

	return x[0] != y[0] ? x[0] < y[0] : x[1] < y[1];
}

HeapTuple
reader_next(Reader *reader)
{
	bool forward = ScanDirectionIsForward(reader->direction);
	ReaderSource *next_source = NULL;

	CHECK_FOR_INTERRUPTS();
	if (reader->current)
		advance_source(reader, reader->current);
	for (ReaderSource *source = reader->sources; source < reader->sources + reader->count; source++)
		if (source->head &&
			(next_source == NULL || has_lower_key(source->head, next_source->head) == forward))
			next_source = source;
	reader->current = next_source;
	return next_source ? next_source->head : NULL;
}

/* The key at which reading must start so as not to miss a row that overlaps the range. */
static Position
get_seek_position(const Reader *reader, PositionRange range)
{
	if (ScanDirectionIsForward(reader->direction))
		return range.first;
	return position_add(range.last, reader->runs ? reader->runs->max_count - 1 : 0);
}

void
reader_seek_set(Reader *reader, const PositionSet *positions, const RunFormat *runs)
{
	int first_range = ScanDirectionIsForward(reader->direction) ? 0 : positions->count - 1;

	reader->positions = positions;
	reader->runs = runs;
	if (positions->count > 0)
		reader_seek(reader, get_seek_position(reader, positions->ranges[first_range]));
}

/* The first range, in the reader's direction, that is not wholly behind the row; NULL if there is none. */
static const PositionRange *
find_next_range(const PositionSet *positions, PositionRange row, bool backward)
{
	int i = positions_search(positions, backward ? row.last : row.first);

	if (backward && (i == positions->count || positions->ranges[i].first > row.last))
		i--;
	return i >= 0 && i < positions->count ? &positions->ranges[i] : NULL;
}

HeapTuple
reader_next_in_set(Reader *reader)
{
	bool backward = ScanDirectionIsBackward(reader->direction);
	Size skipped_bytes = 0;
	HeapTuple tuple;

	while ((tuple = reader_next(reader)) != NULL)
	{
		Position key = reader_get_key(tuple);
		PositionRange row = {reader->runs ? reader->runs->get_first_position(tuple) : key, key};
		const PositionRange *range = find_next_range(reader->positions, row, backward);
		Position start;

		if (range == NULL)
			return NULL;
		if (range->first <= row.last && range->last >= row.first)
			return tuple;
		start = get_seek_position(reader, *range);
		skipped_bytes += tuple->t_len;
		if (skipped_bytes > MAX_SKIPPED_BYTES && (!backward || start < row.first))
			reader_seek(reader, start);
	}
	return NULL;
}

TupleDesc
reader_get_columns(const Reader *reader)
{
	return RelationGetDescr(reader->current->table);
}

int
reader_get_table_index(const Reader *reader)
{
	return (int) (reader->current - reader->sources);
}

TransactionId
reader_get_open_transaction(const Reader *reader)
{
	return reader->current->open_transaction;
}

void
reader_close(Reader *reader)
{
	for (ReaderSource *source = reader->sources; source < reader->sources + reader->count; source++)
	{
		if (source->scan)
			systable_endscan_ordered(source->scan);
		index_close(source->index, AccessShareLock);
		table_close(source->table, AccessShareLock);
	}
	pfree(reader);
}
