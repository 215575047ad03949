/*
 * parked.h
 *		Parked events: those that could not be sent when the cursor passed them.
 *
 * An event that only waits for its topic is listed in a run (parked_runs.h), so that neither parking nor
 * sending it copies or updates anything.  It gets a row of its own (parked_rows.h) if
 *
 * - it is a dead letter, or is blocked behind one;
 * - it is still waiting when its segment of the log expires;
 * - its position is below the topic's last run, as a prepared transaction's can be; or
 * - it was delivered ahead of an earlier event that failed.
 *
 * A topic's queue is the merge of both, in order of position.  The functions here cover both, and keep
 * ParkedCounts up to date.
 *
 * Nothing is locked while an event is in flight, so outbox_skip() and the calls after it can change it
 * meanwhile.  If the broker then acknowledges the event, it becomes delivered, as if that had come first.
 */
#ifndef OUTBOX_STORAGE_PARKED_H
#define OUTBOX_STORAGE_PARKED_H

#include "storage/parked_counts.h"
#include "storage/parked_lock.h"
#include "storage/parked_rows.h"

/*
 * For the relay.  None of these waits for a lock on parked events.  Those that return false have then changed
 * nothing, because another transaction has a lock that they need.
 */

/* Park events of the log, which are in order of position, as blocked or queued. */
extern void parked_insert(const Outbox *outbox, const ParkedEvent *events, int count);

/* A WaitingTopic for each topic that has queued events.  A topic may occur twice. */
extern List *parked_list_queued_topics(const Outbox *outbox);

/*
 * Read a topic's first queued or retrying events, and blocked ones unless hold_keys, into the current
 * context, until there are max_count or they reach max_bytes.  "first" is a lower bound of their positions.
 * Returns their number.
 */
extern int parked_read_queued(const Outbox *outbox, const char *topic, bool hold_keys, Position first,
							  int max_count, int64 max_bytes, ParkedEvent **events);

/* True if that would find an event. */
extern bool parked_has_queued(const Outbox *outbox, const char *topic, bool hold_keys);

/* Store the state of those events just read in which "blocked" is set.  The caller holds parked_lock(). */
extern void parked_mark_blocked(const Outbox *outbox, const ParkedEvent *events, int count);

/*
 * Record that these events of one queue were delivered.  "topic" is NULL if it is unknown.  Sets *count to
 * the number of those for which that was not recorded yet.  Events that they have blocked become retrying.
 */
extern bool parked_try_mark_delivered(const Outbox *outbox, const PositionSet *positions, const char *topic,
									  int64 *count);

/* Make an event just sent a dead letter if "dead" is set.  Otherwise only its row, if any, counts the
 * attempt. */
extern bool parked_try_record_failure(const Outbox *outbox, const ParkedEvent *event, const char *error,
									  bool dead);

/*
 * Give rows to some of these topics' events up to position "last" that wait in runs, in a bounded step.  The
 * caller holds parked_lock().
 */
extern void parked_copy_from_log(const Outbox *outbox, const List *topic_names, Position last);

/*
 * For commands and monitoring.
 */

/* Make the topic's waiting events dead letters, and return their number.  Takes parked_lock(). */
extern int64 parked_skip_topic(const Outbox *outbox, const char *topic);

/* Take events that wait in the topic's runs out of its queue.  The caller holds the topic's lock, and updates
 * ParkedCounts. */
extern void parked_cancel_in_runs(const Outbox *outbox, Bytes topic, const PositionSet *positions);

/* ParkedTopicCounts of the events that are neither delivered nor discarded.  A topic may have two entries. */
extern List *parked_list_topic_counts(const Outbox *outbox);

/* The search for the first waiting event, which reads every topic that has one.  It starts zeroed. */
typedef struct OldestScan
{
	int source; /* the runs, and then the rows of each waiting state */
	ParkedCursor cursor;

	/* The first that has been found; 0 if there is none. */
	Position position;
	TimestampTz created_at;
} OldestScan;

/* Read up to max_topics topics of each source.  True once the scan has ended.  One call uses one snapshot. */
extern bool parked_continue_oldest_scan(const Outbox *outbox, OldestScan *scan, int max_topics);

#endif
