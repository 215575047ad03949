/*
 * health.c
 *		An outbox's health state, with its cause and a hint.
 *
 * The state is the first that applies of: what keeps any relay from sending (a standby, a copy, a pause),
 * what keeps this relay from sending, what delays some events, and a lack of progress with no known
 * cause. The storage decides where it can, because a relay's report lags behind commands and is lost at a
 * restart.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "attach/fault.h"
#include "catalog/cluster.h"
#include "catalog/guc.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "monitor/health.h"
#include "monitor/inspect.h"
#include "shmem/rewrite_lock.h"
#include "shmem/schedule.h"
#include "storage/journal.h"
#include "storage/log_row.h"
#include "storage/parked.h"
#include "storage/scheduled_sample.h"
#include "storage/size.h"
#include "storage/state.h"
#include "storage/watermark.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Shorter waits are normal, and are not reported. */
#define REPORTED_WAIT_MS 2000
#define STALL_TIMEOUT_MS 30000

#define NO_STANDBY_MESSAGE "the synchronous standbys have not confirmed the latest commits"

const char *const health_state_names[HEALTH_STATES] = {"running", "degraded",	"throttled", "retrying",
													   "waiting", "stopped",	"paused",	 "disabled",
													   "copied",  "no cluster", "standby"};

static bool
has_elapsed(TimestampTz since, int milliseconds)
{
	return since != 0 && TimestampDifferenceExceeds(since, GetCurrentTimestamp(), milliseconds);
}

/* Returns true, so that a rule can end with it.  The cause is NULL if the state is no error. */
static bool
set_state(Health *health, HealthState state, const char *cause, TimestampTz at, const char *hint)
{
	health->state = state;
	health->hint = hint && hint[0] ? hint : "The server log and the view outbox_history say more.";
	if (cause)
	{
		health->error = cause;
		health->error_at = at;
	}
	return true;
}

static bool
set_state_from_error(Health *health, HealthState state, const ErrorInfo *error)
{
	return set_state(health, state, error->message, error->at, error->hint);
}

static bool
is_sending_disabled(Health *health, bool copied, bool paused)
{
	if (RecoveryInProgress())
		return set_state(health, HEALTH_STANDBY, NULL, 0,
						 "The primary sends the events.  This server takes over when it is promoted.");
	if (copied)
		return set_state(
			health, HEALTH_COPIED, NULL, 0,
			"This is a restored or copied outbox.  If it replaces the original, drop any subscription that fills it, and have its owner call outbox_resume(adopt => true).");
	if (!outbox_publish)
		return set_state(
			health, HEALTH_DISABLED, NULL, 0,
			"A superuser can set \"outbox.publish\" to on and reload, unless this server is a clone of one that sends.");
	if (paused)
		return set_state(
			health, HEALTH_PAUSED, NULL, 0,
			"Its owner or an operator can call outbox_resume().  The view outbox_history shows who paused it.");
	return false;
}

static bool
are_events_left_out(Health *health, const Outbox *outbox, const OutboxState *state)
{
	return state->events_left_out && !RecoveryInProgress() &&
		   set_state(health, HEALTH_COPIED,
					 "the outbox was restored without its data, so any undelivered events were left out", 0,
					 state_build_left_out_hint(outbox));
}

static bool
is_cluster_missing(Health *health, const Outbox *outbox)
{
	ForeignServer *cluster = cluster_find(outbox->settings.cluster);

	if (cluster == NULL)
		return set_state(
			health, HEALTH_NO_CLUSTER, NULL, 0,
			psprintf("Events are kept until a superuser defines the cluster \"%s\" with outbox_connect().",
					 outbox->settings.cluster));
	if (!cluster_is_usable_by(cluster, outbox->owner))
		return set_state(
			health, HEALTH_NO_CLUSTER,
			health->schedule.unauthorized ? health->report.last_error.message : NULL,
			health->report.last_error.at,
			psprintf(
				"The owner may not use the cluster.  Only a superuser can allow that.  Run GRANT USAGE ON FOREIGN SERVER %s TO %s.",
				quote_identifier(cluster->servername),
				quote_identifier(GetUserNameFromId(outbox->owner, false))));
	return false;
}

static bool
is_relay_blocked(Health *health)
{
	const RelayReport *report = &health->report;
	const RelaySchedule *schedule = &health->schedule;
	bool waited = has_elapsed(report->state_since, REPORTED_WAIT_MS);

	if (report->state == RELAY_FAILING || report->state == RELAY_HALTED)
		return set_state_from_error(health, HEALTH_STOPPED, &report->last_error);
	if (schedule->pid == 0 && !shared_has_launcher() &&
		has_elapsed(health->backlog.oldest, REPORTED_WAIT_MS) && has_elapsed(PgStartTime, REPORTED_WAIT_MS))
		return set_state(health, HEALTH_WAITING, HEALTH_NO_LAUNCHER_MESSAGE, 0, HEALTH_NO_SLOT_HINT);
	if (schedule->pid == 0 && schedule->no_slot && has_elapsed(schedule->pending_since, REPORTED_WAIT_MS))
		return set_state(health, HEALTH_WAITING, "no background worker slot is free for the relay",
						 schedule->pending_since, HEALTH_NO_SLOT_HINT);
	if (report->state == RELAY_RETRYING)
		return set_state_from_error(health, HEALTH_RETRYING, &report->last_error);
	if (report->state == RELAY_AWAITING_STANDBY && waited)
		return set_state(health, HEALTH_WAITING, NO_STANDBY_MESSAGE, report->state_since,
						 HEALTH_NO_STANDBY_HINT);
	if (report->state == RELAY_AWAITING_LOCK && waited)
		return set_state(health, HEALTH_WAITING, INSPECT_LOCKED_MESSAGE, report->state_since,
						 INSPECT_LOCKED_HINT);

	if (rewrite_lock_get_first(&health->rewrite) != LAST_POSITION &&
		has_elapsed(health->rewrite.acquired_at, REPORTED_WAIT_MS))
		return set_state(health, HEALTH_WAITING,
						 "events wait for an open transaction that has cancelled or erased earlier ones",
						 health->rewrite.acquired_at,
						 psprintf("They are sent when it ends.  It is in process %d.", health->rewrite.pid));

	/* An emitter that waits for a standby does so inside COMMIT, where it still holds the watermark. */
	if (!has_elapsed(health->held_since, REPORTED_WAIT_MS))
		return false;
	if (health->awaits_standby)
		return set_state(health, HEALTH_WAITING, NO_STANDBY_MESSAGE, health->held_since,
						 HEALTH_NO_STANDBY_HINT);
	return set_state(health, HEALTH_WAITING, "a transaction with events has not finished its COMMIT",
					 health->held_since,
					 "Later events follow when it has.  Look for it in pg_stat_activity.");
}

static bool
has_failing_topic(Health *health)
{
	const ErrorInfo *latest = NULL;
	ListCell *cell;

	foreach (cell, health->topics)
	{
		const TopicReport *topic = lfirst(cell);

		if (report_is_topic_failing(topic) && (latest == NULL || topic->last_error.at > latest->at))
			latest = &topic->last_error;
	}
	return latest && set_state_from_error(health, HEALTH_DEGRADED, latest);
}

static bool
has_held_topic(Health *health)
{
	return health->report.held_topics > 0 &&
		   set_state(health, HEALTH_DEGRADED, NULL, 0, "The view outbox_topics shows which topics are held.");
}

static bool
has_dead_letter(Health *health, const Outbox *outbox)
{
	const char *error = NULL;
	TimestampTz failed_at = 0;

	if (health->dead_letters <= 0)
		return false;
	if (outbox)
		error = parked_rows_find_dead_letter_error(outbox, &failed_at);
	return set_state(health, HEALTH_DEGRADED, error, failed_at, HEALTH_DEAD_LETTER_HINT);
}

static bool
has_broken_attachment(Health *health)
{
	const AttachFault *fault = health->attachment_faults ? linitial(health->attachment_faults) : NULL;

	return fault && set_state(health, HEALTH_DEGRADED, fault->cause, 0, fault->hint);
}

/* The outbox is NULL unless it is measured. */
static bool
is_degraded(Health *health, const Outbox *outbox)
{
	if (health->report.shortage.at != 0)
		return set_state_from_error(health, HEALTH_DEGRADED, &health->report.shortage);
	if (has_broken_attachment(health) || has_failing_topic(health) || has_dead_letter(health, outbox) ||
		has_held_topic(health))
		return true;
	if (health->report.retention.message[0])
		return set_state_from_error(health, HEALTH_DEGRADED, &health->report.retention);
	if (health->max_size > 0 && health->size >= health->max_size)
		return set_state(
			health, HEALTH_DEGRADED, "the outbox has reached its max_size, so emitting fails", 0,
			health->backlog.count > 0
				? "Its owner can raise \"max_size\" with outbox_alter().  Pending events stay until they are delivered, whatever \"retention\" is."
				: "Its owner can raise \"max_size\" or shorten \"retention\" with outbox_alter().");
	return false;
}

static bool
is_throttled(Health *health)
{
	return health->report.state == RELAY_THROTTLED &&
		   set_state_from_error(health, HEALTH_THROTTLED, &health->report.last_error);
}

/* Detects what the relay cannot report itself, such as a hung process. */
static bool
is_stalled(Health *health, const Outbox *outbox, const JournalEntry *journal)
{
	TimestampTz since = Max(Max(journal->written_at, health->report.state_since), PgStartTime);
	Backlog unsent;

	/* A throttled relay renews its error for as long as it runs. */
	if (health->report.state == RELAY_THROTTLED)
		since = Max(since, health->report.last_error.at);
	if (health->report.shortage.at != 0 || !has_elapsed(since, STALL_TIMEOUT_MS) ||
		!has_elapsed(health->backlog.oldest, STALL_TIMEOUT_MS))
		return false;

	/* Parked events are left out, since other rules report why they wait. */
	unsent = backlog_measure_log(outbox, journal->cursor, GetActiveSnapshot());
	return has_elapsed(unsent.oldest, STALL_TIMEOUT_MS) &&
		   set_state(health, HEALTH_WAITING, "events are pending, but the relay has recorded no progress",
					 Max(since, unsent.oldest),
					 "Run outbox_check(), and look for the relay in pg_stat_activity.");
}

static bool
are_parked_events_locked(Health *health, int64 waiting_count)
{
	TimestampTz since = health->report.parked_lock_wait_start;

	return waiting_count > 0 && has_elapsed(since, REPORTED_WAIT_MS) &&
		   set_state(
			   health, HEALTH_WAITING,
			   "parked events wait for an open transaction that has cancelled, erased or skipped events",
			   since, "They are sent when it ends.  Look for it in pg_stat_activity.");
}

static void
read_shared_entry(OutboxShared *shared, void *arg)
{
	Health *health = arg;
	Watermark watermark = watermark_read(shared);
	RelayReport *report = &health->report;

	shared_read_report(shared, report);
	health->schedule = schedule_read(shared);
	health->rewrite = rewrite_lock_read(shared);

	health->key = shared->key;
	health->held_since = watermark.held_since;
	health->awaits_standby = watermark.awaits_standby;
	health->delivered = report->delivered;
	health->dead_letters = report->dead_letters;
	health->backlog.count = report->backlog + Max(watermark.log.ordinal - report->backlog_ordinal, 0);
	if (health->backlog.count > 0)
		health->backlog.oldest = report->oldest ? report->oldest : watermark.log.unmeasured_since;
}

static void
measure_outbox(const Outbox *outbox, void *arg)
{
	Health *health = arg;
	OutboxShared *shared = shared_find(outbox->relid);
	OutboxState state = state_read(outbox);
	ParkedCounts parked = parked_counts_read(outbox);
	JournalEntry journal;

	/* The caller's snapshot may be as old as its transaction.  The end of the inspection pops this one. */
	PushActiveSnapshot(GetLatestSnapshot());
	journal = journal_read_latest(outbox, GetActiveSnapshot());
	health->backlog = backlog_measure(outbox, LAST_POSITION);
	health->delivered = Max(journal.delivered, health->report.delivered);
	health->dead_letters = parked.dead;
	health->size = size_measure(outbox);
	health->max_size = outbox->settings.max_size;
	health->scheduled_count = scheduled_sample_count(outbox, GetActiveSnapshot());
	health->topics = shared ? report_list_topics(shared->key) : NIL;
	health->retained_since =
		parked.removed_before
			? parked.removed_before
			: log_row_find_first(outbox->storage.log, SEGMENTS, GetActiveSnapshot(), 0).created_at;
	health->attachment_faults = fault_list_for_outbox(outbox->relid);
	health->measured = true;

	(void) (are_events_left_out(health, outbox, &state) ||
			is_sending_disabled(health, state.copied, state.paused) || is_cluster_missing(health, outbox) ||
			is_relay_blocked(health) || is_stalled(health, outbox, &journal) ||
			are_parked_events_locked(health, parked.waiting) || is_degraded(health, outbox) ||
			is_throttled(health));
}

Health *
health_get_outbox(Oid relid)
{
	Health *health = palloc0(sizeof(Health));
	ErrorData *error;

	health->key = (OutboxKey){MyDatabaseId, relid};
	shared_visit_one(health->key, read_shared_entry, health);
	error = inspect_outbox(relid, measure_outbox, health);
	if (error == NULL)
		return health->measured ? health : NULL;

	if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		set_state(health, HEALTH_STOPPED, error->message, 0, error->hint);
	else if (!is_sending_disabled(health, false, false))
		set_state(health, HEALTH_WAITING, error->message, 0, error->hint);
	return health;
}

List *
health_list_database(void)
{
	List *health_list = NIL;
	List *relids;
	ListCell *cell;

	guc_require_preload();
	relids = inspect_list_visible_outboxes();
	foreach (cell, relids)
	{
		Health *health = health_get_outbox(lfirst_oid(cell));

		if (health)
			health_list = lappend(health_list, health);
	}
	return health_list;
}

static void
collect_entry(OutboxShared *shared, void *arg)
{
	List **health_list = arg;
	Health *health = palloc0(sizeof(Health));

	read_shared_entry(shared, health);
	*health_list = lappend(*health_list, health);
}

List *
health_list_server(void)
{
	List *health_list = NIL;
	ListCell *cell;

	shared_visit(InvalidOid, collect_entry, &health_list);
	foreach (cell, health_list)
	{
		Health *health = lfirst(cell);
		RelayState reported = health->report.state;

		(void) (is_sending_disabled(health, reported == RELAY_COPIED, reported == RELAY_PAUSED) ||
				(reported == RELAY_NO_CLUSTER && set_state(health, HEALTH_NO_CLUSTER, NULL, 0, NULL)) ||
				is_relay_blocked(health) || is_degraded(health, NULL) || is_throttled(health));
	}
	return health_list;
}

/* A relay reports the name in the encoding of its own database, which may not be this one's. */
char *
health_get_outbox_name(const Health *health)
{
	char *name = health->key.database == MyDatabaseId ? get_rel_name(health->key.relid) : NULL;

	if (name)
		return quote_qualified_identifier(get_namespace_name(get_rel_namespace(health->key.relid)), name);

	name = pstrdup(health->report.name);
	if (!pg_verifymbstr(name, (int) strlen(name), true))
		for (char *c = name; *c; c++)
			if (IS_HIGHBIT_SET(*c))
				*c = '?';
	return name;
}

int64
health_get_lag(const Health *health)
{
	return health->backlog.oldest ? Max(GetCurrentTimestamp() - health->backlog.oldest, 0) : 0;
}
