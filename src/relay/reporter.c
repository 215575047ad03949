/*
 * reporter.c
 *		The relay's status: its report in shared memory, its rows for the history, and pg_stat_activity.
 */
#include "postgres.h"

#include "compat.h"

#include "pgstat.h"
#include "relay/reporter.h"
#include "storage/history.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/* shown_activity is a RelayState, with this flag while the relay is idle. */
#define ACTIVITY_IDLE 0x100
#define ACTIVITY_NONE (-1)

/* So that thousands of held topics neither displace the rest of the history nor fill the server log. */
#define TOPIC_ENTRY_PERIOD SECONDS(60)
#define MAX_TOPIC_ENTRIES 30

/* The queue grows only while the history cannot be written. */
#define MAX_QUEUED_ENTRIES 100

typedef struct HistoryEntry
{
	const char *action;
	char *topic;
	char *detail;
} HistoryEntry;

static const char *const activity_names[] = {
	[RELAY_RUNNING] = "sending",
	[RELAY_RETRYING] = "retrying",
	[RELAY_THROTTLED] = "throttled",
	[RELAY_AWAITING_STANDBY] = "waiting for a synchronous standby",
	[RELAY_AWAITING_LOCK] = "waiting for a lock",
	[RELAY_FAILING] = "starting again after an error",
	[RELAY_HALTED] = "stopped",
	[RELAY_PAUSED] = "paused",
	[RELAY_COPIED] = "copied",
	[RELAY_NO_CLUSTER] = "no cluster",
};

void
reporter_init(StatusReporter *reporter, EventLoop *loop, OutboxShared *shared)
{
	*reporter = (StatusReporter){.loop = loop, .shared = shared, .shown_activity = ACTIVITY_NONE};
	reporter->history_context =
		AllocSetContextCreate(TopMemoryContext, "outbox history", ALLOCSET_SMALL_SIZES);
	shared_read_report(shared, &reporter->report);
}

void
reporter_set_name(StatusReporter *reporter, const char *outbox_name)
{
	strlcpy(reporter->report.name, outbox_name, sizeof(reporter->report.name));
}

void
reporter_set_error(StatusReporter *reporter, const char *message, const char *hint)
{
	error_info_set(&reporter->report.last_error, message, hint);
}

void
reporter_set_retention_error(StatusReporter *reporter, const ErrorInfo *error)
{
	reporter->report.retention = *error;
}

void
reporter_set_shortage(StatusReporter *reporter, const ErrorInfo *error)
{
	ErrorInfo *shortage = &reporter->report.shortage;

	if (error && shortage->at == 0)
	{
		reporter_count_failure(reporter);
		reporter_add_history(reporter, "write failed", NULL, error->message);
	}
	*shortage = error ? *error : (ErrorInfo){0};
}

void
reporter_set_parked_lock_wait(StatusReporter *reporter, TimestampTz since)
{
	reporter->report.parked_lock_wait_start = since;
}

void
reporter_set_processed_below(StatusReporter *reporter, Position position)
{
	reporter->report.processed_below = position;
}

void
reporter_set_counts(StatusReporter *reporter, int64 delivered_count, int held_topic_count)
{
	reporter->report.delivered = delivered_count;
	reporter->report.held_topics = held_topic_count;
}

void
reporter_set_backlog(StatusReporter *reporter, int64 event_count, TimestampTz oldest, int64 ordinal,
					 int64 dead_letter_count)
{
	reporter->report.backlog = event_count;
	reporter->report.oldest = oldest;
	reporter->report.backlog_ordinal = ordinal;
	reporter->report.dead_letters = dead_letter_count;
}

void
reporter_count_failure(StatusReporter *reporter)
{
	reporter->report.failures++;
}

void
reporter_count_delivery(StatusReporter *reporter, int size, int64 latency)
{
	RelayReport *report = &reporter->report;
	int bucket = reporter->latency_bucket;

	/* Consecutive events mostly share a bucket, so the search starts at the last one. */
	while (bucket > 0 && latency <= latency_bounds[bucket - 1])
		bucket--;
	while (bucket < LATENCY_BUCKETS - 1 && latency > latency_bounds[bucket])
		bucket++;
	reporter->latency_bucket = bucket;
	report->latencies[bucket]++;
	report->latency_sum += (double) Max(latency, 0) * 1e-6;
	report->delivered_bytes += size;
}

static void
queue_entry(StatusReporter *reporter, const char *action, const char *topic, const char *detail)
{
	MemoryContext caller;
	HistoryEntry *entry;

	if (list_length(reporter->history) >= MAX_QUEUED_ENTRIES)
		return;
	caller = MemoryContextSwitchTo(reporter->history_context);
	entry = palloc(sizeof(HistoryEntry));
	*entry = (HistoryEntry){action, topic ? pstrdup(topic) : NULL, detail ? pstrdup(detail) : NULL};
	reporter->history = lappend(reporter->history, entry);
	MemoryContextSwitchTo(caller);
	event_loop_skip_sleep(reporter->loop);
}

void
reporter_add_history(StatusReporter *reporter, const char *action, const char *topic, const char *detail)
{
	if (topic && reporter->loop->now >= reporter->period_ends_at)
	{
		reporter->period_ends_at = reporter->loop->now + TOPIC_ENTRY_PERIOD;
		reporter->topic_entry_count = 0;
	}
	if (topic == NULL || ++reporter->topic_entry_count <= MAX_TOPIC_ENTRIES)
		queue_entry(reporter, action, topic, detail);
	else if (reporter->topic_entry_count == MAX_TOPIC_ENTRIES + 1)
		queue_entry(reporter, "entries omitted", NULL,
					"further entries about topics are omitted for up to a minute; see outbox_topics");
}

void
reporter_write_history(StatusReporter *reporter, const Outbox *outbox)
{
	ListCell *cell;

	foreach (cell, reporter->history)
	{
		const HistoryEntry *entry = lfirst(cell);

		history_add(outbox, entry->action, entry->topic, entry->detail);
	}
	reporter->history = NIL;
	MemoryContextReset(reporter->history_context);
}

static void
change_state(StatusReporter *reporter, RelayState state)
{
	RelayReport *report = &reporter->report;
	TimestampTz now = GetCurrentTimestamp();

	if (report->state == RELAY_FAILING)
		reporter_add_history(reporter, "relay failed", NULL, report->last_error.message);
	if (state == RELAY_RETRYING)
		reporter_add_history(reporter, "cluster unreachable", NULL, report->last_error.message);
	else if (state == RELAY_HALTED)
		reporter_add_history(reporter, "stopped", NULL, report->last_error.message);
	else if ((state == RELAY_RUNNING || state == RELAY_THROTTLED) &&
			 (report->state == RELAY_RETRYING || report->state == RELAY_FAILING))
		reporter_add_history(
			reporter, "recovered", NULL,
			psprintf("after %ld s", TimestampDifferenceMilliseconds(report->state_since, now) / 1000));
	report->state = state;
	report->state_since = now;
}

void
reporter_publish(StatusReporter *reporter, RelayState state, bool idle)
{
	int activity = (int) state | (idle ? ACTIVITY_IDLE : 0);

	if (state != reporter->report.state)
		change_state(reporter, state);
	shared_write_report(reporter->shared, &reporter->report);

	if (activity != reporter->shown_activity)
		pgstat_report_activity(idle ? STATE_IDLE : STATE_RUNNING,
							   psprintf("outbox %s: %s", reporter->report.name, activity_names[state]));
	reporter->shown_activity = activity;
}
