/*
 * journal.c
 *		The durable record of delivery progress.
 *
 * A row holds a whole cursor: everything from next_position on, and the holes below it as pairs of first and
 * last position.  The same array then has the ranges that are not in doubt, with negated bounds.  So an
 * entry of version 1.0.0 leaves every event in doubt, and a subscriber of either layout can store a row of
 * the other.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "catalog/private_table.h"
#include "catalog/query.h"
#include "shmem/schedule.h"
#include "storage/journal.h"
#include "utils/array.h"
#include "utils/memutils.h"

enum
{
	JOURNAL_NEXT_POSITION,
	JOURNAL_SEQUENCE,
	JOURNAL_WRITTEN_AT,
	JOURNAL_DELIVERED,
	JOURNAL_SKEW,
	JOURNAL_HAS_BROKER_CURSOR,
	JOURNAL_HOLES,
	JOURNAL_PARKED,
	JOURNAL_COLUMNS
};

struct JournalSearch
{
	Reader *reader;
	MemoryContext context; /* for the entry */
	JournalEntry entry;	   /* the first to pass the known positions; zeros if none has */
	PositionRange known;
};

static Datum
get_column(Reader *reader, HeapTuple tuple, int index)
{
	bool isnull;
	Datum value = heap_getattr(tuple, index + 1, reader_get_columns(reader), &isnull);

	if (isnull)
		elog(ERROR, "journal row has a null in column %d", index + 1);
	return value;
}

/* No event has position 0, which could not be negated. */
static PositionSet *
get_complement(const PositionSet *positions)
{
	return positions_difference(positions_between(1, LAST_POSITION), positions);
}

static JournalEntry
read_entry(Reader *reader, HeapTuple tuple)
{
	ArrayType *holes = DatumGetArrayTypeP(get_column(reader, tuple, JOURNAL_HOLES));
	int count = ArrayGetNItems(ARR_NDIM(holes), ARR_DIMS(holes));
	const int64 *bounds = (const int64 *) ARR_DATA_PTR(holes);
	PositionSet *unsent = positions_empty();
	JournalEntry entry = {
		.cursor = positions_empty(),
		.next_position = DatumGetInt64(get_column(reader, tuple, JOURNAL_NEXT_POSITION)),
		.sequence = DatumGetInt64(get_column(reader, tuple, JOURNAL_SEQUENCE)),
		.written_at = DatumGetTimestampTz(get_column(reader, tuple, JOURNAL_WRITTEN_AT)),
		.delivered = DatumGetInt64(get_column(reader, tuple, JOURNAL_DELIVERED)),
		.parked = DatumGetInt64(get_column(reader, tuple, JOURNAL_PARKED)),
		.skew = DatumGetInt64(get_column(reader, tuple, JOURNAL_SKEW)),
		.has_broker_cursor = DatumGetBool(get_column(reader, tuple, JOURNAL_HAS_BROKER_CURSOR)),
		.segment = reader_get_table_index(reader),
	};

	if (ARR_HASNULL(holes) || count % 2 != 0 || entry.next_position > LAST_POSITION)
		elog(ERROR, "journal row %lld is damaged", (long long) entry.sequence);
	for (int i = 0; i < count; i += 2)
	{
		if (bounds[i] >= 0)
			positions_add(entry.cursor, bounds[i], bounds[i + 1]);
		else
			positions_add(unsent, -bounds[i], -bounds[i + 1]);
	}
	entry.in_doubt = get_complement(unsent);
	positions_add(entry.cursor, entry.next_position, LAST_POSITION);
	return entry;
}

JournalEntry
journal_read_latest(const Outbox *outbox, Snapshot snapshot)
{
	Reader *reader = reader_open(outbox->storage.journal, SEGMENTS, snapshot, BackwardScanDirection);
	JournalEntry entry;
	HeapTuple tuple;

	reader_seek(reader, LAST_POSITION);
	tuple = reader_next(reader);
	entry =
		tuple ? read_entry(reader, tuple)
			  : (JournalEntry){.cursor = positions_between(0, LAST_POSITION), .in_doubt = positions_empty()};
	reader_close(reader);
	return entry;
}

static void
insert_entry(const Outbox *outbox, const JournalEntry *entry, Datum holes)
{
	Datum values[JOURNAL_COLUMNS] = {
		[JOURNAL_NEXT_POSITION] = Int64GetDatum(entry->next_position),
		[JOURNAL_SEQUENCE] = Int64GetDatum(entry->sequence),
		[JOURNAL_WRITTEN_AT] = TimestampTzGetDatum(entry->written_at),
		[JOURNAL_DELIVERED] = Int64GetDatum(entry->delivered),
		[JOURNAL_SKEW] = Int64GetDatum(entry->skew),
		[JOURNAL_HAS_BROKER_CURSOR] = BoolGetDatum(entry->has_broker_cursor),
		[JOURNAL_HOLES] = holes,
		[JOURNAL_PARKED] = Int64GetDatum(entry->parked),
	};
	bool nulls[JOURNAL_COLUMNS] = {false};

	private_table_insert_row(outbox->storage.journal[entry->segment], values, nulls, JOURNAL_COLUMNS, true);
}

void
journal_append(const Outbox *outbox, int segment, JournalEntry *entry)
{
	const PositionSet *cursor = entry->cursor;
	const PositionSet *unsent = get_complement(entry->in_doubt);
	Datum *bounds = palloc(2 * sizeof(Datum) * (cursor->count + unsent->count));
	int count = 0;

	/* The latest entry must sort last, so events that become unread again count as holes. */
	entry->next_position = Max(entry->next_position, positions_get_last_range_start(cursor));
	entry->written_at = GetCurrentTimestamp();
	entry->segment = segment;

	/* With a plain counter, a promoted standby that then subscribes would share keys with its publisher. */
	entry->sequence = Max(entry->sequence + 1, entry->written_at);

	for (int i = 0; i < cursor->count && cursor->ranges[i].first < entry->next_position; i++)
	{
		bounds[count++] = Int64GetDatum(cursor->ranges[i].first);
		bounds[count++] = Int64GetDatum(Min(cursor->ranges[i].last, entry->next_position - 1));
	}
	for (int i = 0; i < unsent->count; i++)
	{
		bounds[count++] = Int64GetDatum(-unsent->ranges[i].first);
		bounds[count++] = Int64GetDatum(-unsent->ranges[i].last);
	}
	insert_entry(outbox, entry, query_make_array_arg(INT8OID, bounds, NULL, count).value);
}

PositionSet *
journal_get_in_doubt(const JournalEntry *entry, OutboxShared *shared)
{
	EarlierSends earlier = schedule_get_earlier_sends(shared);
	const PositionSet *stored = entry->in_doubt;
	Position last = Max(earlier.last, positions_get_last_range_start(entry->cursor) - 1);

	if (earlier.are_unrecorded)
		return positions_between(1, last);
	if (earlier.may_include_cursor)
		stored = positions_union(stored,
								 positions_intersection(entry->cursor, positions_between(1, earlier.last)));
	return positions_intersection(stored,
								  positions_between(1, journal_is_open(entry) ? last : LAST_POSITION));
}

JournalSearch *
journal_search_begin(const Outbox *outbox, Snapshot snapshot)
{
	JournalSearch *search = palloc0(sizeof(JournalSearch));

	search->reader = reader_open(outbox->storage.journal, SEGMENTS, snapshot, ForwardScanDirection);
	search->context = AllocSetContextCreate(CurrentMemoryContext, "outbox journal", ALLOCSET_SMALL_SIZES);
	search->known = (PositionRange){1, 0};
	return search;
}

static bool
read_next_entry(JournalSearch *search)
{
	HeapTuple tuple = reader_next(search->reader);
	MemoryContext caller;

	MemoryContextReset(search->context);
	caller = MemoryContextSwitchTo(search->context);
	search->entry = tuple ? read_entry(search->reader, tuple) : (JournalEntry){0};
	MemoryContextSwitchTo(caller);
	return tuple != NULL;
}

TimestampTz
journal_find_passed_at(JournalSearch *search, Position position)
{
	JournalEntry *entry = &search->entry;

	if (position < search->known.first || position > search->known.last)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(search));

		reader_seek(search->reader, position + 1);
		MemoryContextSwitchTo(caller);

		/* The result also applies to later positions that every entry read here treats like this one. */
		search->known = (PositionRange){position, LAST_POSITION};
		while (read_next_entry(search))
		{
			PositionRange range = entry->cursor->ranges[positions_search(entry->cursor, position)];
			bool passed = position < range.first;

			search->known.last = Min(search->known.last, passed ? range.first - 1 : range.last);
			if (passed)
				break;
		}
	}
	return entry->written_at;
}

void
journal_search_end(JournalSearch *search)
{
	reader_close(search->reader);
	MemoryContextDelete(search->context);
	pfree(search);
}
