/*
 * reporter.h
 *		The relay's status: its report in shared memory, its rows for the history, and pg_stat_activity.
 */
#ifndef OUTBOX_RELAY_REPORTER_H
#define OUTBOX_RELAY_REPORTER_H

#include "relay/event_loop.h"
#include "shmem/shared.h"

typedef struct StatusReporter
{
	EventLoop *loop;
	OutboxShared *shared;

	RelayReport report; /* shared memory has it as of the last reporter_publish() */
	int latency_bucket; /* of the last delivery */
	int shown_activity; /* in pg_stat_activity */

	MemoryContext history_context;
	List *history; /* entries that are yet to be written */

	/* The current period of the rate limit on history entries about topics. */
	MonotonicTime period_ends_at;
	int64 topic_entry_count; /* the omitted ones included */
} StatusReporter;

/* Continues from the report of the previous relay. */
extern void reporter_init(StatusReporter *reporter, EventLoop *loop, OutboxShared *shared);

extern void reporter_set_name(StatusReporter *reporter, const char *outbox_name);
extern void reporter_set_error(StatusReporter *reporter, const char *message, const char *hint);
extern void reporter_set_retention_error(StatusReporter *reporter, const ErrorInfo *error);
extern void reporter_set_parked_lock_wait(StatusReporter *reporter, TimestampTz since);

/* NULL ends the shortage. */
extern void reporter_set_shortage(StatusReporter *reporter, const ErrorInfo *error);

extern void reporter_set_processed_below(StatusReporter *reporter, Position position);
extern void reporter_set_counts(StatusReporter *reporter, int64 delivered_count, int held_topic_count);

/* "ordinal" is LogState.ordinal at the watermark below which the backlog was measured. */
extern void reporter_set_backlog(StatusReporter *reporter, int64 event_count, TimestampTz oldest,
								 int64 ordinal, int64 dead_letter_count);

extern void reporter_count_failure(StatusReporter *reporter);

/* "latency" is from commit to acknowledgement, in microseconds. */
extern void reporter_count_delivery(StatusReporter *reporter, int size, int64 latency);

/*
 * Queue a history entry.  "action" must be a constant; "topic" and "detail" are copied, and may be NULL.
 * Entries with a topic are limited in rate, and one entry says when others are omitted.
 */
extern void reporter_add_history(StatusReporter *reporter, const char *action, const char *topic,
								 const char *detail);

/* Write the queued entries in the caller's transaction. */
extern void reporter_write_history(StatusReporter *reporter, const Outbox *outbox);

/* Copy the report, with this state, to shared memory.  A change of state may queue history entries. */
extern void reporter_publish(StatusReporter *reporter, RelayState state, bool idle);

#endif
