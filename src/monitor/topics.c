/*
 * topics.c
 *		The topics that an outbox uses, and the view outbox_topics.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/health.h"
#include "monitor/inspect.h"
#include "monitor/result.h"
#include "monitor/topics.h"
#include "shmem/shared.h"
#include "storage/parked.h"
#include "storage/scan.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

/* Reports are lost at a restart, so this many events are read for their topics in any case. */
#define LATEST_EVENTS 10000

#define UNREPORTED_HINT                                                                                      \
	"outbox_check() shows the cause.  Errors are kept for at most \"outbox.max_topics\" topics."

typedef struct TopicUsageTable
{
	HTAB *by_name;
	List *topics;
	TopicUse *last; /* neighbouring events mostly share their topic */
} TopicUsageTable;

static TopicUse *
find_or_add_topic(TopicUsageTable *table, Bytes name)
{
	TopicUse new_entry = {0};
	bool found;

	if (table->last && bytes_equal(name, bytes_of_cstring(table->last->report.name)))
		return table->last;

	if (name.data != NULL)
		memcpy(new_entry.report.name, name.data, Min(name.len, MAX_TOPIC_LENGTH));
	table->last = hash_search(table->by_name, new_entry.report.name, HASH_ENTER, &found);
	if (!found)
	{
		*table->last = new_entry;
		table->topics = lappend(table->topics, table->last);
	}
	return table->last;
}

static void
add_parked_counts(TopicUsageTable *table, const Outbox *outbox)
{
	List *topic_counts = parked_list_topic_counts(outbox);
	ListCell *cell;

	foreach (cell, topic_counts)
	{
		const ParkedTopicCounts *counts = lfirst(cell);
		TopicUse *topic = find_or_add_topic(table, counts->topic);

		topic->backlog += counts->waiting;
		topic->dead_letters += counts->dead;
	}
}

/* A topic has no report beyond outbox.max_topics, nor after a restart until a relay has run. */
static void
add_unreported_holds(TopicUsageTable *table, const Outbox *outbox)
{
	List *queued = parked_list_queued_topics(outbox);
	ListCell *cell;

	foreach (cell, queued)
	{
		TopicUse *topic = find_or_add_topic(table, bytes_of_cstring(((WaitingTopic *) lfirst(cell))->name));

		topic->report.held |= !topic->is_reported;
	}
}

static void
add_log_events(TopicUsageTable *table, const Outbox *outbox, const ScanFilter *filter, int64 limit,
			   bool pending)
{
	EventScan *scan = scan_begin(outbox, filter);
	const ScannedEvent *scanned;

	while (limit-- > 0 && (scanned = scan_next(scan)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (!scanned->has_row)
			find_or_add_topic(table, scanned->event.topic)->backlog += pending && !scanned->in_run;
	}
	scan_end(scan);
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(((const TopicUse *) lfirst(a))->report.name, ((const TopicUse *) lfirst(b))->report.name);
}

List *
topics_list_used(const Outbox *outbox, bool count_all)
{
	HASHCTL control = {
		.keysize = MAX_TOPIC_LENGTH + 1, .entrysize = sizeof(TopicUse), .hcxt = CurrentMemoryContext};
	TopicUsageTable table = {
		hash_create("topics in use", 64, &control, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT)};
	OutboxShared *shared = shared_find(outbox->relid);
	List *reports = shared ? report_list_topics(shared->key) : NIL;
	ScanFilter latest = scan_make_filter();
	ScanFilter pending = scan_make_filter();
	RelayReport report = {0};
	ListCell *cell;

	if (shared)
		shared_read_report(shared, &report);
	foreach (cell, reports)
	{
		const TopicReport *topic = lfirst(cell);
		TopicUse *use = find_or_add_topic(&table, bytes_of_cstring(topic->name));

		use->report = *topic;
		use->is_reported = true;
	}
	add_parked_counts(&table, outbox);
	add_unreported_holds(&table, outbox);

	latest.backward = true;
	pending.statuses = STATUS_PENDING;

	/* Earlier events are delivered or parked, though the journal may not record that yet. */
	pending.first = Max(pending.first, report.processed_below);

	PushActiveSnapshot(GetLatestSnapshot());
	add_log_events(&table, outbox, &latest, LATEST_EVENTS, false);
	add_log_events(&table, outbox, &pending, count_all ? PG_INT64_MAX : LATEST_EVENTS, true);
	PopActiveSnapshot();

	list_sort(table.topics, compare_names);
	return table.topics;
}

/* The others concern only some topics, or delay only those that have a backlog. */
static bool
stops_every_topic(HealthState state)
{
	return state != HEALTH_RUNNING && state != HEALTH_DEGRADED && state != HEALTH_THROTTLED;
}

typedef struct TopicState
{
	const char *name;
	const char *error; /* NULL if there is no current one */
	TimestampTz error_at;
	const char *hint;
} TopicState;

static TopicState
get_topic_state(const TopicUse *topic, const Health *health)
{
	const TopicReport *report = &topic->report;
	const ErrorInfo *error = &report->last_error;
	TopicState outbox_state = {health_state_names[health->state], health->error, health->error_at,
							   health->hint};

	if (report_is_topic_failing(report))
		return (TopicState){"held", error->message, error->at, error->hint};
	if (report->held && stops_every_topic(health->state))
		return (TopicState){"held", health->error, health->error_at, health->hint};
	if (report->held)
		return (TopicState){"held", .hint = topic->is_reported ? NULL : UNREPORTED_HINT};
	if (stops_every_topic(health->state))
		return outbox_state;
	if (topic->dead_letters > 0)
		return (TopicState){"degraded", error->message, error->at, HEALTH_DEAD_LETTER_HINT};
	if (topic->backlog > 0 && health->state == HEALTH_THROTTLED)
		return outbox_state;
	return (TopicState){"running"};
}

static void
add_topics(const Outbox *outbox, void *fcinfo)
{
	const Health *health = health_get_outbox(outbox->relid);
	List *topics = health ? topics_list_used(outbox, true) : NIL;
	bool may_lack_reports = report_is_full();
	ListCell *cell;

	foreach (cell, topics)
	{
		const TopicUse *topic = lfirst(cell);
		const TopicReport *report = &topic->report;
		TopicState state = get_topic_state(topic, health);
		bool unknown = may_lack_reports && !topic->is_reported;

		result_add(fcinfo, cell_outbox(outbox->relid), ARG_TEXT(report->name), ARG_TEXT(state.name),
				   ARG_INT8(topic->backlog), cell_unless(unknown, ARG_INT8(report->delivered)),
				   ARG_INT8(topic->dead_letters), cell_unless(unknown, ARG_INT4(report->attempts)),
				   cell_time(report->next_attempt), cell_text(state.error), cell_time(state.error_at),
				   cell_text(state.hint));
	}
}

OUTBOX_FUNCTION(outbox_topics);

Datum
outbox_topics(PG_FUNCTION_ARGS)
{
	guc_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	inspect_outboxes(add_topics, fcinfo);
	return (Datum) 0;
}
