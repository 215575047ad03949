/*
 * parked_runs.c
 *		All access to the tables of parked runs.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/private_table.h"
#include "catalog/query.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/parked_runs.h"
#include "storage/reader.h"
#include "util/bytes_table.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* The columns, as layout.c defines them.  The first three are the primary key. */
enum
{
	RUNS_TOPIC = 1,
	RUNS_KIND,
	RUNS_LAST_POSITION,
	RUNS_WRITTEN_AT,
	RUNS_POSITIONS, /* the first and last position of each range; empty in a progress row */
	RUNS_COLUMNS = RUNS_POSITIONS
};

/* The values are stored. */
typedef enum RowKind
{
	KIND_CANCELLED = 'c',
	KIND_PROGRESS = 'p',
	KIND_RUN = 'r'
} RowKind;

#define CANCELLED_TOPIC bytes_of("", 0)

/* So that a row fits a page. */
#define MAX_RANGES_PER_RUN 448

typedef struct RunTable
{
	int segment;
	Relation table;
	Relation index;
} RunTable;

/* The first row of a kind that ends at or after any position within "range". */
typedef struct CachedRow
{
	PositionRange range;
	TimestampTz written_at; /* 0 if there is no such row */
	PositionSet *positions;
} CachedRow;

typedef struct CachedTopic
{
	Bytes name;
	CachedRow run;
	CachedRow progress;
} CachedTopic;

struct ParkedRuns
{
	const Outbox *outbox;
	Snapshot snapshot;
	MemoryContext context;
	MemoryContext lookup_context; /* these two are NULL until the first cached look-up */
	HTAB *cache;
	int table_count; /* empty tables are left out */
	RunTable tables[SEGMENTS];
};

#define foreach_table(table, runs)                                                                           \
	for (RunTable * (table) = (runs)->tables; (table) < (runs)->tables + (runs)->table_count; (table)++)

ParkedRuns *
parked_runs_open(const Outbox *outbox, Snapshot snapshot)
{
	ParkedRuns *runs = palloc(sizeof(ParkedRuns));

	*runs = (ParkedRuns){.outbox = outbox, .snapshot = snapshot, .context = CurrentMemoryContext};
	for (int i = 0; i < SEGMENTS && parked_runs_are_supported(outbox); i++)
	{
		Relation table = table_open(outbox->storage.runs[i], AccessShareLock);

		if (RelationGetNumberOfBlocks(table) == 0)
			table_close(table, AccessShareLock);
		else
			runs->tables[runs->table_count++] = (RunTable){i, table, reader_open_primary_key(table)};
	}
	return runs;
}

void
parked_runs_close(ParkedRuns *runs)
{
	foreach_table (table, runs)
	{
		index_close(table->index, AccessShareLock);
		table_close(table->table, AccessShareLock);
	}
	if (runs->cache)
	{
		hash_destroy(runs->cache);
		MemoryContextDelete(runs->lookup_context);
	}
	pfree(runs);
}

static Datum
get_column(const RunTable *table, HeapTuple tuple, int column)
{
	bool isnull;
	Datum value = heap_getattr(tuple, column, RelationGetDescr(table->table), &isnull);

	if (isnull)
		elog(ERROR, "row of parked runs has a null in column %d", column);
	return value;
}

/* Add the run's positions within "range" to the set.  Returns their number. */
static int64
add_run_positions(PositionSet *positions, const RunTable *table, HeapTuple tuple, PositionRange range)
{
	Datum datum = get_column(table, tuple, RUNS_POSITIONS);
	ArrayType *array = DatumGetArrayTypeP(datum);
	int bound_count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	const int64 *bounds = (const int64 *) ARR_DATA_PTR(array);
	int64 count = 0;

	if (ARR_HASNULL(array) || bound_count % 2 != 0)
		elog(ERROR, "row of parked runs has invalid positions");
	for (int i = 0; i < bound_count; i += 2)
	{
		PositionRange part = {Max(bounds[i], range.first), Min(bounds[i + 1], range.last)};

		positions_add(positions, part.first, part.last);
		count += Max(part.last - part.first + 1, 0);
	}
	if ((Pointer) array != DatumGetPointer(datum))
		pfree(array);
	return count;
}

/* A scan of the topic's rows of one kind, from the first that ends at or past "from" in this direction. */
static SysScanDesc
begin_scan(const ParkedRuns *runs, const RunTable *table, Datum topic, RowKind kind, Position from,
		   ScanDirection direction)
{
	bool forward = ScanDirectionIsForward(direction);
	ScanKeyData keys[3];

	CHECK_FOR_INTERRUPTS();
	ScanKeyInit(&keys[0], RUNS_TOPIC, BTEqualStrategyNumber, F_TEXTEQ, topic);
	ScanKeyInit(&keys[1], RUNS_KIND, BTEqualStrategyNumber, F_CHAREQ, CharGetDatum(kind));
	ScanKeyInit(&keys[2], RUNS_LAST_POSITION,
				forward ? BTGreaterEqualStrategyNumber : BTLessEqualStrategyNumber,
				forward ? F_INT8GE : F_INT8LE, Int64GetDatum(from));
	return systable_beginscan_ordered(table->table, table->index, runs->snapshot, lengthof(keys), keys);
}

/* The highest last_position up to max_position among the topic's rows of one kind; 0 if there is none. */
static Position
find_last_in_table(const ParkedRuns *runs, const RunTable *table, Datum topic, RowKind kind,
				   Position max_position)
{
	SysScanDesc scan = begin_scan(runs, table, topic, kind, max_position, BackwardScanDirection);
	HeapTuple tuple = systable_getnext_ordered(scan, BackwardScanDirection);
	Position last = tuple ? DatumGetInt64(get_column(table, tuple, RUNS_LAST_POSITION)) : 0;

	systable_endscan_ordered(scan);
	return last;
}

static Position
find_last(ParkedRuns *runs, Datum topic, RowKind kind, Position max_position)
{
	Position last = 0;

	foreach_table (table, runs)
	{
		Position position = find_last_in_table(runs, table, topic, kind, max_position);

		last = Max(last, position);
	}
	return last;
}

Position
parked_runs_get_progress(ParkedRuns *runs, Bytes topic)
{
	return find_last(runs, bytes_to_datum(topic), KIND_PROGRESS, LAST_POSITION);
}

Position
parked_runs_get_last_position(ParkedRuns *runs, Bytes topic)
{
	return find_last(runs, bytes_to_datum(topic), KIND_RUN, LAST_POSITION);
}

/* If reading stops at min_count, range->last is lowered to the last position read. */
static PositionSet *
read_table(const ParkedRuns *runs, const RunTable *table, Datum topic, PositionRange *range, int64 min_count)
{
	SysScanDesc scan = begin_scan(runs, table, topic, KIND_RUN, range->first, ForwardScanDirection);
	PositionSet *positions = positions_empty();
	int64 count = 0;
	HeapTuple tuple;

	while ((tuple = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL)
	{
		Position last = DatumGetInt64(get_column(table, tuple, RUNS_LAST_POSITION));

		CHECK_FOR_INTERRUPTS();
		count += add_run_positions(positions, table, tuple, *range);
		if (count >= min_count)
			range->last = Min(range->last, last);
		if (last >= range->last)
			break;
	}
	systable_endscan_ordered(scan);
	return positions;
}

PositionSet *
parked_runs_read(ParkedRuns *runs, Bytes topic, PositionRange range, int64 min_count)
{
	Datum name = bytes_to_datum(topic);
	PositionSet *positions = positions_empty();

	foreach_table (table, runs)
		positions = positions_union(positions, read_table(runs, table, name, &range, min_count));
	return positions_intersection(positions, positions_between(range.first, range.last));
}

/* The first topic in the table after "previous"; NULL if there is none. */
static char *
find_next_topic(const ParkedRuns *runs, const RunTable *table, const char *previous)
{
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	char *topic;

	ScanKeyInit(&key, RUNS_TOPIC, BTGreaterStrategyNumber, F_TEXT_GT, CStringGetTextDatum(previous));
	scan = systable_beginscan_ordered(table->table, table->index, runs->snapshot, 1, &key);
	tuple = systable_getnext_ordered(scan, ForwardScanDirection);
	topic = tuple ? TextDatumGetCString(get_column(table, tuple, RUNS_TOPIC)) : NULL;
	systable_endscan_ordered(scan);
	return topic;
}

/* The topic's first position in this table that is not passed; 0 if there is none. */
static Position
find_first_waiting_in_table(const ParkedRuns *runs, const RunTable *table, Datum topic)
{
	PositionRange range = {find_last_in_table(runs, table, topic, KIND_PROGRESS, LAST_POSITION) + 1,
						   LAST_POSITION};
	PositionSet *positions = read_table(runs, table, topic, &range, 1);
	Position first = positions->count > 0 ? positions->ranges[0].first : 0;

	pfree(positions->ranges);
	return first;
}

/* The same for all tables. */
static char *
find_next_topic_in_any(ParkedRuns *runs, const char *previous)
{
	char *next = NULL;

	foreach_table (table, runs)
	{
		char *name = find_next_topic(runs, table, previous);

		if (name && (next == NULL || strcmp(name, next) < 0))
			next = name;
	}
	return next;
}

List *
parked_runs_list_next_topics(ParkedRuns *runs, ParkedCursor *cursor, int max_count)
{
	List *topics = NIL;

	for (int i = 0; i < max_count; i++)
	{
		WaitingTopic topic = {find_next_topic_in_any(runs, cursor->topic), LAST_POSITION};

		strlcpy(cursor->topic, topic.name ? topic.name : "", sizeof(cursor->topic));
		if (topic.name == NULL)
			break;
		foreach_table (table, runs)
		{
			Position first = find_first_waiting_in_table(runs, table, CStringGetTextDatum(topic.name));

			if (first != 0)
				topic.first = Min(topic.first, first);
		}
		if (topic.first != LAST_POSITION)
			topics = lappend(topics, memcpy(palloc(sizeof(topic)), &topic, sizeof(topic)));
	}
	return topics;
}

List *
parked_runs_list_waiting_topics(ParkedRuns *runs)
{
	return parked_runs_list_next_topics(runs, &(ParkedCursor){0}, INT_MAX);
}

static int
compare_first_positions(const ListCell *a, const ListCell *b)
{
	const WaitingTopic *x = lfirst(a);
	const WaitingTopic *y = lfirst(b);

	return (x->first > y->first) - (x->first < y->first);
}

/* Up to this many positions of a topic are exact; one range covers the others. */
#define MAX_EXACT_BOUNDS 1024

PositionSet *
parked_runs_get_waiting_bounds(ParkedRuns *runs)
{
	List *topics = parked_runs_list_waiting_topics(runs);
	PositionSet *bounds = positions_empty();
	ListCell *cell;

	/* In this order most ranges are added at the end. */
	list_sort(topics, compare_first_positions);
	foreach (cell, topics)
	{
		const WaitingTopic *topic = lfirst(cell);
		Bytes name = bytes_of_cstring(topic->name);
		int64 exact_count = Max(MAX_EXACT_BOUNDS / list_length(topics), 1);
		PositionSet *exact =
			parked_runs_read(runs, name, (PositionRange){topic->first, LAST_POSITION}, exact_count);
		int range_count = (int) Min(exact->count, exact_count);

		for (int i = 0; i < range_count; i++)
			positions_add(bounds, exact->ranges[i].first, exact->ranges[i].last);
		positions_add(bounds, exact->ranges[range_count - 1].last + 1,
					  parked_runs_get_last_position(runs, name));
	}
	return bounds;
}

Position
parked_runs_find_first_waiting(const Outbox *outbox, Snapshot snapshot)
{
	ParkedRuns *runs = parked_runs_open(outbox, snapshot);
	List *topics = parked_runs_list_waiting_topics(runs);
	Position first = LAST_POSITION;
	ListCell *cell;

	foreach (cell, topics)
		first = Min(first, ((WaitingTopic *) lfirst(cell))->first);
	parked_runs_close(runs);
	return first;
}

bool
parked_runs_scan_segment(const Outbox *outbox, Snapshot snapshot, int segment, char *passed_topic,
						 int max_topics, List **waiting_names)
{
	ParkedRuns *runs = parked_runs_open(outbox, snapshot);
	char *name = NULL;

	*waiting_names = NIL;
	foreach_table (table, runs)
	{
		for (int i = 0; table->segment == segment && i < max_topics; i++)
		{
			name = find_next_topic(runs, table, name ? name : passed_topic);
			if (name == NULL)
				break;
			if (find_first_waiting_in_table(runs, table, CStringGetTextDatum(name)) != 0)
				*waiting_names = lappend(*waiting_names, name);
			else if (*waiting_names == NIL)
				strlcpy(passed_topic, name, MAX_TOPIC_LENGTH + 1);
		}
	}
	parked_runs_close(runs);
	return name == NULL && *waiting_names == NIL;
}

static CachedTopic *
get_cached_topic(ParkedRuns *runs, Bytes name)
{
	MemoryContext caller = MemoryContextSwitchTo(runs->context);
	CachedTopic *topic;
	bool found;

	if (runs->cache == NULL)
	{
		runs->lookup_context =
			AllocSetContextCreate(runs->context, "outbox run look-up", ALLOCSET_DEFAULT_SIZES);
		runs->cache = bytes_table_create("outbox parked topics", sizeof(CachedTopic), runs->context);
	}
	topic = hash_search(runs->cache, &name, HASH_ENTER, &found);
	if (!found)
		*topic = (CachedTopic){.name = bytes_of(pnstrdup(name.data, name.len), name.len),
							   .run = {.range = {1, 0}, .positions = positions_empty()},
							   .progress = {.range = {1, 0}, .positions = positions_empty()}};
	MemoryContextSwitchTo(caller);
	return topic;
}

static void
load_cached_row(ParkedRuns *runs, CachedRow *row, Bytes topic, RowKind kind, Position position)
{
	MemoryContext caller = MemoryContextSwitchTo(runs->lookup_context);
	Datum name = bytes_to_datum(topic);

	row->range = (PositionRange){find_last(runs, name, kind, position - 1) + 1, LAST_POSITION};
	row->written_at = 0;
	row->positions->count = 0;
	foreach_table (table, runs)
	{
		SysScanDesc scan = begin_scan(runs, table, name, kind, position, ForwardScanDirection);
		HeapTuple tuple = systable_getnext_ordered(scan, ForwardScanDirection);

		if (tuple && DatumGetInt64(get_column(table, tuple, RUNS_LAST_POSITION)) < row->range.last)
		{
			row->range.last = DatumGetInt64(get_column(table, tuple, RUNS_LAST_POSITION));
			row->written_at = DatumGetTimestampTz(get_column(table, tuple, RUNS_WRITTEN_AT));
			row->positions->count = 0;
			add_run_positions(row->positions, table, tuple, row->range);
		}
		systable_endscan_ordered(scan);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(runs->lookup_context);
}

static const CachedRow *
get_cached_row(ParkedRuns *runs, Bytes topic, RowKind kind, Position position)
{
	CachedTopic *cached = get_cached_topic(runs, topic);
	CachedRow *row = kind == KIND_RUN ? &cached->run : &cached->progress;

	if (position < row->range.first || position > row->range.last)
		load_cached_row(runs, row, topic, kind, position);
	return row;
}

bool
parked_runs_contain(ParkedRuns *runs, Bytes topic, Position position)
{
	return runs->table_count > 0 && topic.data != NULL &&
		   positions_contain(get_cached_row(runs, topic, KIND_RUN, position)->positions, position);
}

TimestampTz
parked_runs_find_passed_at(ParkedRuns *runs, Bytes topic, Position position)
{
	return get_cached_row(runs, topic, KIND_PROGRESS, position)->written_at;
}

typedef void (*RunVisitor)(HeapTuple row, const PositionSet *listed, const PositionSet *selected, void *arg);

/*
 * Call the visitor, in a temporary context, for the table's rows that may list some of "positions".
 * "selected" includes those.
 */
static void
visit_runs(ParkedRuns *runs, const RunTable *table, Bytes topic, RowKind kind, const PositionSet *positions,
		   RunVisitor visitor, void *arg)
{
	SysScanDesc scan = begin_scan(runs, table, bytes_to_datum(topic), kind, positions->ranges[0].first,
								  ForwardScanDirection);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox run", ALLOCSET_DEFAULT_SIZES);
	HeapTuple tuple;

	while ((tuple = systable_getnext_ordered(scan, ForwardScanDirection)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		PositionSet *listed = positions_empty();

		CHECK_FOR_INTERRUPTS();
		if (add_run_positions(listed, table, tuple, (PositionRange){0, LAST_POSITION}) > 0)
		{
			PositionSet selected =
				positions_get_overlapping(positions, listed->ranges[0].first, positions_get_last(listed));

			visitor(tuple, listed, &selected, arg);
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	MemoryContextDelete(row_context);
	systable_endscan_ordered(scan);
}

static void
count_selected(HeapTuple row, const PositionSet *listed, const PositionSet *selected, void *count)
{
	*(int64 *) count += positions_count(positions_intersection(listed, selected));
}

int64
parked_runs_count_cancelled(ParkedRuns *runs, const PositionSet *cursor)
{
	int64 count = 0;

	foreach_table (table, runs)
		if (cursor->count > 0)
			visit_runs(runs, table, CANCELLED_TOPIC, KIND_CANCELLED, cursor, count_selected, &count);
	return count;
}

static Datum
make_bounds_array(const PositionRange *ranges, int range_count)
{
	Datum *bounds = palloc(2 * sizeof(Datum) * range_count);
	int bound_count = 0;
	Datum array;

	for (int i = 0; i < range_count; i++)
	{
		bounds[bound_count++] = Int64GetDatum(ranges[i].first);
		bounds[bound_count++] = Int64GetDatum(ranges[i].last);
	}
	array = query_make_array_arg(INT8OID, bounds, NULL, bound_count).value;
	pfree(bounds);
	return array;
}

static void
insert_row(const ParkedRuns *runs, int segment, Datum topic, RowKind kind, Position last,
		   const PositionRange *ranges, int range_count)
{
	Datum values[RUNS_COLUMNS] = {topic, CharGetDatum(kind), Int64GetDatum(last),
								  TimestampTzGetDatum(GetCurrentTimestamp()),
								  make_bounds_array(ranges, range_count)};
	bool nulls[RUNS_COLUMNS] = {false};

	private_table_insert_row(runs->outbox->storage.runs[segment], values, nulls, RUNS_COLUMNS, true);
}

static void
append_rows(ParkedRuns *runs, int segment, Bytes topic, RowKind kind, const PositionSet *positions)
{
	for (int start = 0; start < positions->count; start += MAX_RANGES_PER_RUN)
	{
		const PositionRange *ranges = positions->ranges + start;
		int count = Min(positions->count - start, MAX_RANGES_PER_RUN);

		insert_row(runs, segment, bytes_to_datum(topic), kind, ranges[count - 1].last, ranges, count);
	}
}

void
parked_runs_append(ParkedRuns *runs, int segment, Bytes topic, const PositionSet *positions)
{
	append_rows(runs, segment, topic, KIND_RUN, positions);
}

void
parked_runs_append_cancelled(ParkedRuns *runs, int segment, const PositionSet *positions)
{
	append_rows(runs, segment, CANCELLED_TOPIC, KIND_CANCELLED, positions);
}

/* A run that becomes empty stays, so that the topic's last position never falls below its progress. */
static void
remove_selected(HeapTuple row, const PositionSet *listed, const PositionSet *selected, void *updater)
{
	PositionSet *remaining = positions_difference(listed, selected);

	if (!positions_equal(remaining, listed))
		private_table_update_row(updater, row, RUNS_POSITIONS,
								 make_bounds_array(remaining->ranges, remaining->count));
}

void
parked_runs_remove(ParkedRuns *runs, Bytes topic, const PositionSet *positions)
{
	foreach_table (table, runs)
	{
		PrivateUpdater *updater = private_table_begin_update(RelationGetRelid(table->table));

		visit_runs(runs, table, topic, KIND_RUN, positions, remove_selected, updater);
		private_table_end_update(updater);
	}
}

void
parked_runs_set_progress(ParkedRuns *runs, Bytes topic, Position position)
{
	Datum name = bytes_to_datum(topic);

	foreach_table (table, runs)
	{
		Position first_waiting = find_first_waiting_in_table(runs, table, name);
		Position last;

		if (first_waiting == 0 || first_waiting > position)
			continue;

		/* Not beyond the runs, or it would pass the next one that is appended. */
		last = find_last_in_table(runs, table, name, KIND_RUN, LAST_POSITION);
		insert_row(runs, table->segment, name, KIND_PROGRESS, Min(position, last), NULL, 0);
	}
}
