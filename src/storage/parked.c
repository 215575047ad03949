/*
 * parked.c
 *		The queues of parked events, over their runs and their rows.
 */
#include "postgres.h"

#include "compat.h"

#include "storage/log_row.h"
#include "storage/parked.h"
#include "storage/parked_keys.h"
#include "storage/parked_runs.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* The limits of one step that copies events from the log to rows. */
#define MAX_COPIED_EVENTS 4096
#define MAX_COPIED_BYTES ((int64) 4 * 1024 * 1024)

/* A step's cost for each topic, in events. */
#define TOPIC_COPY_COST 16

#define SKIP_ERROR "skipped by outbox_skip()"

/* The runs and rows as last committed, with the caller's earlier changes. */
typedef struct ParkedView
{
	const Outbox *outbox;
	Snapshot snapshot;
	ParkedRuns *runs;
} ParkedView;

static ParkedView
open_view(const Outbox *outbox)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	return (ParkedView){outbox, snapshot, parked_runs_open(outbox, snapshot)};
}

static void
close_view(const ParkedView *view)
{
	parked_runs_close(view->runs);
	UnregisterSnapshot(view->snapshot);
}

/*
 * The positions within "range" of the topic's events that wait in runs and have no row.  If there are more
 * than min_count, the result may end early.
 */
static PositionSet *
find_waiting(const ParkedView *view, Bytes topic, PositionRange range, int64 min_count)
{
	Position progress = parked_runs_get_progress(view->runs, topic);
	PositionSet *waiting = positions_empty();

	range.first = Max(range.first, progress + 1);
	while (range.first <= range.last && positions_count(waiting) < min_count)
	{
		PositionSet *listed = parked_runs_read(view->runs, topic, range, min_count);

		if (listed->count == 0)
			break;
		range.first = positions_get_last(listed) + 1;
		listed =
			positions_difference(listed, parked_rows_find_positions(view->outbox, view->snapshot, listed));
		waiting = positions_union(waiting, listed);
	}
	return waiting;
}

/* Copy the log's events at these positions into "events", until there are max_count or they reach max_bytes.
 */
static int
read_log_events(const ParkedView *view, const PositionSet *positions, int max_count, int64 max_bytes,
				ParkedEvent *events)
{
	Reader *reader = reader_open(view->outbox->storage.log, SEGMENTS, view->snapshot, ForwardScanDirection);
	int64 bytes = 0;
	int count = 0;
	HeapTuple tuple;

	reader_seek_set(reader, positions, &log_row_format);
	while (count < max_count && bytes < max_bytes && (tuple = reader_next_in_set(reader)) != NULL)
	{
		const LogRow *row = log_row(tuple);
		Bytes run = log_row_get_events(row);

		for (Position position = log_row_get_first_position(row);
			 position <= row->last_position && count < max_count && bytes < max_bytes; position++)
		{
			Bytes stored = event_pop(&run);
			ParkedEvent *parked = &events[count];

			if (!positions_contain(positions, position))
				continue;
			*parked =
				(ParkedEvent){position, row->created_at,
							  bytes_of(memcpy(palloc(stored.len), stored.data, stored.len), stored.len)};
			event_read(parked->stored, &parked->event);
			parked->topic = parked->event.topic;
			bytes += stored.len;
			count++;
		}
	}
	reader_close(reader);
	return count;
}

static PositionSet *
get_event_positions(const ParkedEvent *events, int count)
{
	PositionSet *positions = positions_empty();

	for (int i = 0; i < count; i++)
		positions_add(positions, events[i].position, events[i].position);
	return positions;
}

/* The same for events that wait in runs, which the log must have.  Allocates *events. */
static int
read_waiting_events(const ParkedView *view, const PositionSet *waiting, int max_count, int64 max_bytes,
					ParkedEvent **events)
{
	int64 waiting_count = positions_count(waiting);
	PositionSet *missing;
	int count;

	*events = palloc(Min(max_count, waiting_count) * sizeof(ParkedEvent));
	if (waiting_count == 0)
		return 0;
	count = read_log_events(view, waiting, max_count, max_bytes, *events);
	missing = positions_difference(waiting, get_event_positions(*events, count));
	if (count == 0 || (missing->count > 0 && missing->ranges[0].first < (*events)[count - 1].position))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("log of outbox %s lacks the parked event at position %lld", view->outbox->name,
					   (long long) missing->ranges[0].first),
				errhint("Restore all tables of the schema " PRIVATE_SCHEMA " from one backup."));
	return count;
}

/*
 * Move the topic's progress up to its first waiting event that is not in "finished".  Returns that event's
 * position, or LAST_POSITION if there is none.
 */
static Position
advance_progress(const ParkedView *view, Bytes topic, const PositionSet *finished)
{
	PositionSet *waiting =
		find_waiting(view, topic, (PositionRange){0, LAST_POSITION}, positions_count(finished) + 1);
	PositionSet *remaining = positions_difference(waiting, finished);
	Position next = remaining->count > 0 ? remaining->ranges[0].first : LAST_POSITION;

	parked_runs_set_progress(view->runs, topic, next - 1);
	return next;
}

/* Give rows to events of one topic that wait in runs.  The caller updates ParkedCounts. */
static void
move_to_rows(const ParkedView *view, const ParkedEvent *events, int count, ParkedOutcome outcome)
{
	if (count == 0)
		return;
	advance_progress(view, events[0].topic, get_event_positions(events, count));
	parked_rows_insert(view->outbox, events, count, outcome);
}

static int
compare_topics(const void *a, const void *b)
{
	const ParkedEvent *x = *(const ParkedEvent *const *) a;
	const ParkedEvent *y = *(const ParkedEvent *const *) b;
	int order = bytes_compare(x->topic, y->topic);

	return order != 0 ? order : (x->position > y->position) - (x->position < y->position);
}

/* Append runs for queued events of one topic.  Returns the number of leading ones that need a row instead. */
static int
append_runs(ParkedRuns *runs, const ParkedEvent **events, int count)
{
	Bytes topic = events[0]->topic;
	Position last_listed = parked_runs_get_last_position(runs, topic);
	PositionSet *run = positions_empty();
	int late_count = 0;

	while (late_count < count && events[late_count]->position <= last_listed)
		late_count++;
	for (int i = late_count; i < count; i++)
	{
		positions_add(run, events[i]->position, events[i]->position);
		if (i + 1 == count || events[i + 1]->segment != events[i]->segment)
		{
			parked_runs_append(runs, events[i]->segment, topic, run);
			run = positions_empty();
		}
	}
	return late_count;
}

void
parked_insert(const Outbox *outbox, const ParkedEvent *events, int count)
{
	const ParkedEvent **queued = palloc(count * sizeof(ParkedEvent *));
	ParkedEvent *rows = palloc(count * sizeof(ParkedEvent));
	ParkedView view = open_view(outbox);
	int queued_count = 0;
	int row_count = 0;

	for (int i = 0; i < count; i++)
	{
		if (events[i].blocked || !parked_runs_are_supported(outbox))
			rows[row_count++] = events[i];
		else
			queued[queued_count++] = &events[i];
	}
	qsort(queued, queued_count, sizeof(ParkedEvent *), compare_topics);
	for (int start = 0, end = 0; start < queued_count; start = end)
	{
		int late_count;

		while (end < queued_count && bytes_equal(queued[end]->topic, queued[start]->topic))
			end++;
		late_count = append_runs(view.runs, queued + start, end - start);
		for (int i = 0; i < late_count; i++)
			rows[row_count++] = *queued[start + i];
	}
	close_view(&view);
	if (row_count > 0)
		parked_rows_insert(outbox, rows, row_count, (ParkedOutcome){PARKED_QUEUED});
	parked_counts_add(outbox, count, 0);
}

List *
parked_list_queued_topics(const Outbox *outbox)
{
	ParkedView view = open_view(outbox);
	List *topics = list_concat(
		parked_rows_list_next_topics(outbox, view.snapshot, PARKED_QUEUED, &(ParkedCursor){0}, INT_MAX),
		parked_runs_list_waiting_topics(view.runs));

	close_view(&view);
	return topics;
}

/* Events in order of position. */
typedef struct EventSource
{
	ParkedEvent *events;
	int count;
} EventSource;

/* If a limit has cut a source short, the merge reaches that limit before it passes that source's end. */
static int
merge_sources(EventSource *sources, int source_count, int max_count, int64 max_bytes, ParkedEvent *events)
{
	int64 bytes = 0;
	int count;

	for (count = 0; count < max_count && bytes < max_bytes; count++)
	{
		EventSource *lowest = NULL;

		for (EventSource *source = sources; source < sources + source_count; source++)
			if (source->count > 0 && (lowest == NULL || source->events->position < lowest->events->position))
				lowest = source;
		if (lowest == NULL)
			break;
		events[count] = *lowest->events++;
		lowest->count--;
		bytes += events[count].stored.len;
	}
	return count;
}

/* The states of the rows that wait.  Blocked ones are part of a queue only if keys are not held. */
static const ParkedState waiting_states[] = {PARKED_QUEUED, PARKED_RETRYING, PARKED_BLOCKED};

int
parked_read_queued(const Outbox *outbox, const char *topic, bool hold_keys, Position first, int max_count,
				   int64 max_bytes, ParkedEvent **events)
{
	ParkedView view = open_view(outbox);
	PositionSet *waiting =
		find_waiting(&view, bytes_of_cstring(topic), (PositionRange){0, LAST_POSITION}, max_count);
	EventSource sources[1 + lengthof(waiting_states)] = {0};
	int64 total_count;

	sources[0].count = read_waiting_events(&view, waiting, max_count, max_bytes, &sources[0].events);
	total_count = sources[0].count;
	for (size_t i = 0; i < lengthof(waiting_states); i++)
	{
		EventSource *source = &sources[i + 1];

		if (waiting_states[i] != PARKED_BLOCKED || !hold_keys)
			source->count = parked_rows_read_events(outbox, waiting_states[i], topic, first, max_count,
													max_bytes, &source->events);
		total_count += source->count;
	}
	close_view(&view);
	*events = palloc(total_count * sizeof(ParkedEvent));
	return merge_sources(sources, lengthof(sources), max_count, max_bytes, *events);
}

bool
parked_has_queued(const Outbox *outbox, const char *topic, bool hold_keys)
{
	ParkedEvent *events;

	return parked_read_queued(outbox, topic, hold_keys, 0, 1, 1, &events) > 0;
}

void
parked_mark_blocked(const Outbox *outbox, const ParkedEvent *events, int count)
{
	PositionSet *rows = positions_empty();
	ParkedEvent *from_runs = NULL;
	int run_count = 0;

	for (int i = 0; i < count; i++)
	{
		if (events[i].blocked && events[i].has_row)
			positions_add(rows, events[i].position, events[i].position);
		else if (events[i].blocked)
		{
			if (from_runs == NULL)
				from_runs = palloc(count * sizeof(ParkedEvent));
			from_runs[run_count++] = events[i];
		}
	}
	parked_rows_set_state(outbox, rows, PARKED_BLOCKED);
	if (run_count > 0)
	{
		ParkedView view = open_view(outbox);

		move_to_rows(&view, from_runs, run_count, (ParkedOutcome){PARKED_QUEUED});
		close_view(&view);
		pfree(from_runs);
	}
}

/* The topic of a parked event; NULL_BYTES if the event is erased or no longer stored. */
static Bytes
find_topic(const Outbox *outbox, Position position)
{
	char *row_topic = parked_rows_find_topic(outbox, position);
	ParkedEvent event = {.topic = NULL_BYTES};
	ParkedView view;

	if (row_topic)
		return bytes_of_cstring(row_topic);
	view = open_view(outbox);
	read_log_events(&view, positions_between(position, position), 1, PG_INT64_MAX, &event);
	close_view(&view);
	return event.topic;
}

/* Record the delivery of those of these events that wait in runs.  Returns their number. */
static int64
mark_delivered_in_runs(const ParkedView *view, Bytes topic, const PositionSet *positions)
{
	PositionRange bounds = {positions->ranges[0].first, positions_get_last(positions)};
	PositionSet *delivered =
		positions_intersection(positions, find_waiting(view, topic, bounds, PG_INT64_MAX));
	int64 count = positions_count(delivered);
	PositionSet *unpassed;

	if (count == 0)
		return 0;
	unpassed = positions_intersection(
		delivered, positions_between(advance_progress(view, topic, delivered), LAST_POSITION));
	if (unpassed->count > 0)
	{
		ParkedEvent *events;
		int event_count = read_waiting_events(view, unpassed, (int) count, PG_INT64_MAX, &events);

		parked_rows_insert(view->outbox, events, event_count,
						   (ParkedOutcome){PARKED_DELIVERED, .attempts = 1});
	}
	parked_counts_add(view->outbox, -count, 0);
	return count;
}

/* The same for those that have a row, and release rows that they have blocked. */
static bool
try_mark_delivered_in_rows(const Outbox *outbox, Bytes topic, const PositionSet *positions, int64 *count)
{
	ParkedKey *keys;
	ParkedKey *released;
	int key_count;
	int released_count;

	if (!parked_rows_try_mark_delivered(outbox, positions, topic, count, &keys, &key_count))
		return false;
	released_count = parked_keys_find_releasable(outbox, keys, key_count, &released);
	parked_rows_set_state(outbox, parked_keys_get_positions(released, released_count), PARKED_RETRYING);
	return true;
}

bool
parked_try_mark_delivered(const Outbox *outbox, const PositionSet *positions, const char *topic, int64 *count)
{
	Bytes queue = topic ? bytes_of_cstring(topic) : find_topic(outbox, positions_get_last(positions));
	PositionSet *rows;
	ParkedView view;
	bool succeeded;

	*count = 0;
	if (queue.data == NULL)
		return true;
	if (!parked_try_lock_topic(outbox, queue))
		return false;

	view = open_view(outbox);
	rows = parked_rows_find_positions(outbox, view.snapshot, positions);
	succeeded = rows->count == 0 || try_mark_delivered_in_rows(outbox, queue, rows, count);
	if (succeeded)
		*count += mark_delivered_in_runs(&view, queue, positions);
	close_view(&view);
	return succeeded;
}

bool
parked_try_record_failure(const Outbox *outbox, const ParkedEvent *event, const char *error, bool dead)
{
	ParkedView view;
	bool is_in_run;

	if (!parked_try_lock_topic(outbox, event->topic))
		return false;

	/* It may have got a row since it was read. */
	view = open_view(outbox);
	is_in_run =
		find_waiting(&view, event->topic, (PositionRange){event->position, event->position}, 1)->count > 0;
	if (is_in_run && dead)
	{
		move_to_rows(&view, event, 1, (ParkedOutcome){PARKED_DEAD, 1, error});
		parked_counts_add(outbox, -1, 1);
	}
	close_view(&view);
	return is_in_run || parked_rows_try_record_failure(outbox, event->position, event->topic, error, dead);
}

/*
 * Give rows to the topic's first events that wait in runs at or below position "last", within the limits of
 * one step.  Returns their number, and adds their size to *bytes.
 */
static int
copy_step(const Outbox *outbox, Bytes topic, Position last, ParkedOutcome outcome, int64 *bytes)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox parked copies", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ParkedView view = open_view(outbox);
	PositionSet *waiting = find_waiting(&view, topic, (PositionRange){0, last}, MAX_COPIED_EVENTS);
	ParkedEvent *events;
	int count = read_waiting_events(&view, waiting, MAX_COPIED_EVENTS, MAX_COPIED_BYTES, &events);

	move_to_rows(&view, events, count, outcome);
	for (int i = 0; i < count; i++)
		*bytes += events[i].stored.len;
	close_view(&view);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return count;
}

void
parked_copy_from_log(const Outbox *outbox, const List *topic_names, Position last)
{
	int64 bytes = 0;
	int cost = 0;

	for (int i = 0; i < list_length(topic_names) && cost < MAX_COPIED_EVENTS && bytes < MAX_COPIED_BYTES; i++)
		cost += TOPIC_COPY_COST + copy_step(outbox, bytes_of_cstring(list_nth(topic_names, i)), last,
											(ParkedOutcome){PARKED_QUEUED}, &bytes);
}

int64
parked_skip_topic(const Outbox *outbox, const char *topic)
{
	Bytes name = bytes_of_cstring(topic);
	ParkedOutcome skipped = {PARKED_DEAD, .error = SKIP_ERROR};
	int64 copied_count = 0;
	int64 bytes = 0;
	int64 row_count;
	ParkedView view;
	Position last;

	parked_lock_topic(outbox, name);

	/* The relay goes on parking, so the end is fixed first. */
	view = open_view(outbox);
	last = parked_runs_get_last_position(view.runs, name);
	close_view(&view);

	row_count = parked_rows_skip_topic(outbox, topic, SKIP_ERROR);
	for (int count; (count = copy_step(outbox, name, last, skipped, &bytes)) > 0;)
		copied_count += count;
	parked_counts_add(outbox, -copied_count, copied_count);
	return row_count + copied_count;
}

void
parked_cancel_in_runs(const Outbox *outbox, Bytes topic, const PositionSet *positions)
{
	ParkedView view = open_view(outbox);
	Position first_waiting = advance_progress(&view, topic, positions);
	PositionSet *unpassed =
		positions_intersection(positions, positions_between(first_waiting, LAST_POSITION));

	if (unpassed->count > 0)
		parked_runs_remove(view.runs, topic, unpassed);
	close_view(&view);
}

/* Counts in steps, so that memory does not grow with the queue. */
static int64
count_waiting(const ParkedView *view, const WaitingTopic *topic, MemoryContext step_context)
{
	MemoryContext caller = MemoryContextSwitchTo(step_context);
	PositionRange range = {topic->first, LAST_POSITION};
	PositionSet *waiting;
	int64 count = 0;

	while ((waiting = find_waiting(view, bytes_of_cstring(topic->name), range, 65536))->count > 0)
	{
		count += positions_count(waiting);
		range.first = positions_get_last(waiting) + 1;
		MemoryContextReset(step_context);
	}
	MemoryContextSwitchTo(caller);
	return count;
}

List *
parked_list_topic_counts(const Outbox *outbox)
{
	MemoryContext step_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox parked count", ALLOCSET_DEFAULT_SIZES);
	ParkedView view = open_view(outbox);
	List *result = parked_rows_list_topic_counts(outbox, view.snapshot);
	List *topics = parked_runs_list_waiting_topics(view.runs);
	ListCell *cell;

	foreach (cell, topics)
	{
		const WaitingTopic *topic = lfirst(cell);
		ParkedTopicCounts *counts = palloc(sizeof(ParkedTopicCounts));

		*counts =
			(ParkedTopicCounts){bytes_of_cstring(topic->name), count_waiting(&view, topic, step_context)};
		result = lappend(result, counts);
	}
	close_view(&view);
	MemoryContextDelete(step_context);
	return result;
}

/* The sources of an OldestScan are the runs, and then the rows in each waiting state. */
#define OLDEST_SCAN_SOURCES (1 + (int) lengthof(waiting_states))

bool
parked_continue_oldest_scan(const Outbox *outbox, OldestScan *scan, int max_topics)
{
	ParkedView view = open_view(outbox);

	while (scan->source < OLDEST_SCAN_SOURCES)
	{
		List *topics = scan->source == 0 ? parked_runs_list_next_topics(view.runs, &scan->cursor, max_topics)
										 : parked_rows_list_next_topics(outbox, view.snapshot,
																		waiting_states[scan->source - 1],
																		&scan->cursor, max_topics);
		const WaitingTopic *oldest = NULL;
		ListCell *cell;

		foreach (cell, topics)
			if (oldest == NULL || ((WaitingTopic *) lfirst(cell))->first < oldest->first)
				oldest = lfirst(cell);
		if (oldest && (scan->position == 0 || oldest->first < scan->position))
		{
			scan->position = oldest->first;
			scan->created_at = oldest->created_at != 0 ? oldest->created_at
													   : log_row_find_first(outbox->storage.log, SEGMENTS,
																			view.snapshot, oldest->first)
															 .created_at;
		}
		if (scan->cursor.topic[0] != '\0')
			break;
		scan->source++;
	}
	close_view(&view);
	return scan->source == OLDEST_SCAN_SOURCES;
}
