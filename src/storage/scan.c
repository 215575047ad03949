/*
 * scan.c
 *		An outbox's committed events with their status, in order, from the log and the parked events together.
 *
 * The filter becomes a set of positions for each of the two, and only rows that overlap the set are read.
 * One snapshot covers both, the runs and the journal, so an event that is being parked is seen once, before
 * or after.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "miscadmin.h"
#include "storage/journal.h"
#include "storage/log_row.h"
#include "storage/lookup.h"
#include "storage/parked.h"
#include "storage/parked_runs.h"
#include "storage/scan.h"
#include "storage/watermark.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* The rows of the log, or the parked rows, that overlap a set of positions. */
typedef struct ScanSource
{
	Reader *reader; /* NULL at the end */
	const PositionSet *positions;
	HeapTuple row; /* NULL if the next one has yet to be read */
} ScanSource;

struct EventScan
{
	const Outbox *outbox;
	ScanFilter filter;
	MemoryContext context;
	PositionSet *cursor;
	JournalSearch *search; /* NULL until it is needed */

	ScanSource log;
	MemoryContext run_context;
	Bytes *run;		  /* the events of log.row */
	int unread_count; /* how many of them */

	ParkedRuns *runs;
	ScanSource parked;
	MemoryContext parked_context;

	ScannedEvent current;
	TimestampTz changed_at; /* if that is or was parked */
};

ScanFilter
scan_make_filter(void)
{
	return (ScanFilter){.last = LAST_POSITION,
						.since = DT_NOBEGIN,
						.until = DT_NOEND,
						.statuses = STATUS_PENDING | STATUS_DELIVERED | STATUS_DEAD};
}

static bool
is_in_time_range(const ScanFilter *filter, TimestampTz created_at)
{
	return created_at >= filter->since && created_at <= filter->until;
}

bool
scan_filter_matches(const ScanFilter *filter, const ScannedEvent *scanned)
{
	return (filter->statuses & scanned->status) && is_in_time_range(filter, scanned->created_at) &&
		   (filter->id == NULL || memcmp(filter->id, &scanned->event.id, UUID_LEN) == 0) &&
		   (filter->ids == NULL || id_set_contains(filter->ids, &scanned->event.id)) &&
		   (filter->key.data == NULL || bytes_equal(filter->key, scanned->event.key));
}

/*
 * Positions run ahead of the clock after it was set back, or in a burst.  The journal knows by how much for
 * those that it has passed, and shared memory for those issued since start-up; for any between, it is
 * unknown.
 */
static PositionSet *
get_positions_created_until(const Outbox *outbox, const JournalEntry *journal, TimestampTz until)
{
	OutboxShared *shared = outbox_preloaded ? shared_find(outbox->relid) : NULL;
	LogState log = shared ? watermark_read(shared).log : (LogState){0};
	PositionSet *positions = positions_empty();

	positions_add(positions, 0, position_add(until, Max(journal->skew, log.skew)));
	positions_add(positions, journal->next_position,
				  log.loaded_generation ? log.first_issued : LAST_POSITION);
	return positions;
}

static PositionSet *
get_filter_positions(const Outbox *outbox, const ScanFilter *filter, const JournalEntry *journal)
{
	PositionSet *positions = positions_empty();

	positions_add(positions, Max(filter->first, filter->since), Min(filter->last, LAST_POSITION));
	if (filter->until == DT_NOEND)
		return positions;
	return positions_intersection(positions, get_positions_created_until(outbox, journal, filter->until));
}

/* Where the log can have events of these statuses that have no parked row. */
static PositionSet *
get_status_positions(const EventScan *scan, int statuses)
{
	PositionSet *positions = positions_empty();

	if (statuses & STATUS_DELIVERED)
		positions_add(positions, 0, positions_get_last_range_start(scan->cursor) - 1);
	else if (statuses & STATUS_PENDING)
		positions = parked_runs_get_waiting_bounds(scan->runs);
	return (statuses & STATUS_PENDING) ? positions_union(positions, scan->cursor) : positions;
}

static void
start_source(ScanSource *source, Reader *reader, const RunFormat *runs)
{
	source->reader = reader;
	reader_seek_set(reader, source->positions, runs);
}

static void
close_source(ScanSource *source)
{
	if (source->reader)
		reader_close(source->reader);
	source->reader = NULL;
}

/* False at the end. */
static bool
read_row(ScanSource *source)
{
	source->row = source->reader ? reader_next_in_set(source->reader) : NULL;
	if (source->row == NULL)
		close_source(source);
	return source->row != NULL;
}

EventScan *
scan_begin(const Outbox *outbox, const ScanFilter *filter)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox scan", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	EventScan *scan = palloc0(sizeof(EventScan));
	ScanDirection direction = filter->backward ? BackwardScanDirection : ForwardScanDirection;
	JournalEntry journal;
	PositionSet *positions;

	scan->outbox = outbox;
	scan->context = context;
	scan->run_context = AllocSetContextCreate(context, "outbox run", ALLOCSET_DEFAULT_SIZES);
	scan->parked_context = AllocSetContextCreate(context, "outbox parked event", ALLOCSET_DEFAULT_SIZES);
	scan->filter = *filter;
	scan->filter.snapshot = RegisterSnapshot(filter->snapshot ? filter->snapshot : GetActiveSnapshot());

	journal = journal_read_latest(outbox, scan->filter.snapshot);
	scan->cursor = journal.cursor;
	scan->runs = parked_runs_open(outbox, scan->filter.snapshot);
	positions = get_filter_positions(outbox, filter, &journal);
	scan->parked.positions = positions;
	scan->log.positions = positions_intersection(positions, get_status_positions(scan, filter->statuses));
	scan->log.positions = positions_intersection(
		scan->log.positions,
		lookup_find_positions(outbox,
							  filter->id ? &(IdSet){unconstify(pg_uuid_t *, filter->id), 1} : filter->ids,
							  filter->key, scan->filter.snapshot));

	if (scan->log.positions->count > 0)
		start_source(&scan->log, reader_open(outbox->storage.log, SEGMENTS, scan->filter.snapshot, direction),
					 &log_row_format);
	if (scan->parked.positions->count > 0)
		start_source(&scan->parked, parked_rows_open_reader(outbox, scan->filter.snapshot, direction), NULL);
	MemoryContextSwitchTo(caller);
	return scan;
}

static void
unpack_run(EventScan *scan, const LogRow *row)
{
	MemoryContext caller;
	Bytes events;

	MemoryContextReset(scan->run_context);
	caller = MemoryContextSwitchTo(scan->run_context);
	events = log_row_get_events(row);
	scan->run = palloc(row->count * sizeof(Bytes));
	for (int i = 0; i < row->count; i++)
		scan->run[i] = event_pop(&events);
	scan->unread_count = row->count;
	MemoryContextSwitchTo(caller);
}

/* The position of the log's next event, which stays unread.  False at the end. */
static bool
peek_log(EventScan *scan, Position *position)
{
	const LogRow *row;

	while (scan->unread_count == 0)
	{
		if (!read_row(&scan->log))
			return false;
		if (is_in_time_range(&scan->filter, log_row(scan->log.row)->created_at))
			unpack_run(scan, log_row(scan->log.row));
	}
	row = log_row(scan->log.row);
	*position = scan->filter.backward ? log_row_get_first_position(row) + scan->unread_count - 1
									  : row->last_position - scan->unread_count + 1;
	return true;
}

/* These two make the next event of their source the current one.  False if the scan skips it. */
static bool
pop_log_event(EventScan *scan, Position position)
{
	const LogRow *row = log_row(scan->log.row);
	ScannedEvent *current = &scan->current;
	bool pending = positions_contain(scan->cursor, position);

	scan->unread_count--;
	if (!positions_contain(scan->log.positions, position))
		return false;
	event_read(scan->run[position - log_row_get_first_position(row)], &current->event);
	current->position = position;
	current->created_at = row->created_at;
	current->in_run = !pending && parked_runs_contain(scan->runs, current->event.topic, position);
	if (unlikely(current->in_run))
	{
		scan->changed_at = parked_runs_find_passed_at(scan->runs, current->event.topic, position);
		pending = scan->changed_at == 0;
	}
	current->status = pending ? STATUS_PENDING : STATUS_DELIVERED;
	current->attempts = pending ? 0 : 1;
	current->has_row = false;
	return true;
}

static EventStatus
get_row_status(ParkedState state)
{
	if (parked_state_is_waiting(state))
		return STATUS_PENDING;
	if (state == PARKED_DEAD)
		return STATUS_DEAD;
	return state == PARKED_DELIVERED ? STATUS_DELIVERED : STATUS_DISCARDED;
}

static bool
pop_parked_event(EventScan *scan)
{
	ScannedEvent *current = &scan->current;
	MemoryContext caller;
	ParkedRow row;

	parked_rows_decode(scan->parked.reader, scan->parked.row, &row);
	scan->parked.row = NULL;
	current->status = get_row_status(row.state);
	if (!(scan->filter.statuses & current->status))
		return false;

	current->position = row.position;
	current->created_at = row.created_at;
	current->attempts = row.attempts;
	current->has_row = true;
	current->in_run = false;
	scan->changed_at = row.changed_at;

	MemoryContextReset(scan->parked_context);
	caller = MemoryContextSwitchTo(scan->parked_context);
	parked_rows_decode_event(&row, &current->event);
	MemoryContextSwitchTo(caller);
	return true;
}

static const ScannedEvent *
find_next_event(EventScan *scan)
{
	bool backward = scan->filter.backward;

	for (;;)
	{
		Position logged = 0;
		bool in_log = peek_log(scan, &logged);
		bool in_parked = scan->parked.row || read_row(&scan->parked);
		Position parked = in_parked ? reader_get_key(scan->parked.row) : 0;
		bool visible;

		CHECK_FOR_INTERRUPTS();
		if (!in_log && !in_parked)
			return NULL;
		if (in_log && (!in_parked || (backward ? logged > parked : logged < parked)))
			visible = pop_log_event(scan, logged);
		else
		{
			if (in_log && logged == parked)
				scan->unread_count--;
			visible = pop_parked_event(scan);
		}
		if (visible && (scan->filter.includes_stubs || !(scan->current.event.flags & EVENT_ERASED)) &&
			scan_filter_matches(&scan->filter, &scan->current))
			return &scan->current;
	}
}

const ScannedEvent *
scan_next(EventScan *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	const ScannedEvent *next = find_next_event(scan);

	MemoryContextSwitchTo(caller);
	return next;
}

TimestampTz
scan_get_processed_at(EventScan *scan)
{
	MemoryContext caller;
	TimestampTz passed_at;

	if (scan->current.status != STATUS_DELIVERED)
		return 0;
	if (scan->current.has_row || scan->current.in_run)
		return scan->changed_at;

	caller = MemoryContextSwitchTo(scan->context);
	if (scan->search == NULL)
		scan->search = journal_search_begin(scan->outbox, scan->filter.snapshot);
	passed_at = journal_find_passed_at(scan->search, scan->current.position);
	MemoryContextSwitchTo(caller);
	return passed_at;
}

void
scan_end(EventScan *scan)
{
	close_source(&scan->log);
	close_source(&scan->parked);
	parked_runs_close(scan->runs);
	if (scan->search)
		journal_search_end(scan->search);
	UnregisterSnapshot(scan->filter.snapshot);
	MemoryContextDelete(scan->context);
}
