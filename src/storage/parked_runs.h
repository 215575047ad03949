/*
 * parked_runs.h
 *		The append-only record of the events that wait for their topic.
 *
 * Such an event stays in the log.  A run lists the positions of some events of one topic, and a progress row
 * says that the topic's events up to a position are passed: they were delivered, or have a row in the table
 * of parked_rows.h.  Each segment of the log has a table of both, which is truncated with it.
 *
 * The same tables list the events that were cancelled while the cursor had yet to pass them, under the empty
 * topic, so that the backlog can be counted without reading the log.
 *
 * The writers in parked.c maintain these invariants:
 *
 * 1. A topic's runs do not overlap, and each begins after all earlier ones.
 * 2. A segment's own progress rows cover those of its runs that are passed.
 * 3. A topic's first position that is not passed has no row.  A later one may.
 */
#ifndef OUTBOX_STORAGE_PARKED_RUNS_H
#define OUTBOX_STORAGE_PARKED_RUNS_H

#include "storage/parked_rows.h"

/* False for storage of layout 1.  The functions that read then find nothing. */
static inline bool
parked_runs_are_supported(const Outbox *outbox)
{
	return OidIsValid(outbox->storage.runs[0]);
}

typedef struct ParkedRuns ParkedRuns;

/* The caller keeps the snapshot alive.  The result lives in the current context. */
extern ParkedRuns *parked_runs_open(const Outbox *outbox, Snapshot snapshot);

/* Releases the locks that reading has taken. */
extern void parked_runs_close(ParkedRuns *runs);

/* The position up to which the topic is passed, and the last one in its runs; 0 if there is none. */
extern Position parked_runs_get_progress(ParkedRuns *runs, Bytes topic);
extern Position parked_runs_get_last_position(ParkedRuns *runs, Bytes topic);

/*
 * The positions within "range" that the topic's runs list.  If there are more than min_count, the result may
 * end early, but lacks none below its last.
 */
extern PositionSet *parked_runs_read(ParkedRuns *runs, Bytes topic, PositionRange range, int64 min_count);

/* A WaitingTopic for each topic that has a position that is not passed, in order of name. */
extern List *parked_runs_list_waiting_topics(ParkedRuns *runs);

/*
 * The same among the next max_count topics that have runs, from the one after the name in "cursor".  Sets
 * that to the last of them, or to "" if no more follow.
 */
extern List *parked_runs_list_next_topics(ParkedRuns *runs, ParkedCursor *cursor, int max_count);

/* A superset of the positions that are not passed. */
extern PositionSet *parked_runs_get_waiting_bounds(ParkedRuns *runs);

/* The lowest position that is not passed; LAST_POSITION if there is none. */
extern Position parked_runs_find_first_waiting(const Outbox *outbox, Snapshot snapshot);

/*
 * Set *waiting_names to those of the segment's next max_topics topics after passed_topic whose runs there
 * list a position that is not passed.  Advances passed_topic, a buffer for a name, over those that precede
 * the first. True if no later topic has such a position.
 */
extern bool parked_runs_scan_segment(const Outbox *outbox, Snapshot snapshot, int segment, char *passed_topic,
									 int max_topics, List **waiting_names);

/* These two are fast when successive calls for a topic have nearby positions. */
extern bool parked_runs_contain(ParkedRuns *runs, Bytes topic, Position position);

/* When the topic's progress passed this position; 0 if it has not. */
extern TimestampTz parked_runs_find_passed_at(ParkedRuns *runs, Bytes topic, Position position);

/* The number of cancelled events within "cursor". */
extern int64 parked_runs_count_cancelled(ParkedRuns *runs, const PositionSet *cursor);

/* The writes are not visible to "runs". */
extern void parked_runs_append(ParkedRuns *runs, int segment, Bytes topic, const PositionSet *positions);
extern void parked_runs_set_progress(ParkedRuns *runs, Bytes topic, Position position);
extern void parked_runs_append_cancelled(ParkedRuns *runs, int segment, const PositionSet *positions);

/* Take these positions out of the topic's runs.  The caller holds the topic's lock. */
extern void parked_runs_remove(ParkedRuns *runs, Bytes topic, const PositionSet *positions);

#endif
