/*
 * launcher.c
 *		The background worker that starts relays.
 *
 * An outbox gets its entry in shared memory when it is first used, or from the discovery worker ("outbox
 * scout") that runs once in each database after the server has started.  The launcher starts a relay for each
 * entry that has work, longest waiting first.  An idle relay keeps running, for low latency, until its slot
 * is needed; then idle relays exit at once, and busy ones after a time slice.
 */
#include "postgres.h"

#include "compat.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/guc.h"
#include "catalog/pg_database.h"
#include "catalog/subscription.h"
#include "miscadmin.h"
#include "shmem/release_state.h"
#include "shmem/schedule.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "util/backoff.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"
#include "worker/launcher.h"
#include "worker/worker.h"

/* The launcher itself, logical replication's, and one for checks, archiving and discovery. */
#define RESERVED_SLOTS 3

/* A slice doubles after one that left events in flight, since finding the cause can take the relay a minute.
 */
#define TIME_SLICE_MS 5000
#define MAX_TIME_SLICE_MS 80000

#define SLOT_POLL_INTERVAL_MS 50
#define DISCOVERY_RETRY_MS 30000

/* No back-off is longer, so a later time means that the clock has jumped. */
#define MAX_SLEEP_MS 60000

extern PGDLLEXPORT void outbox_launcher_main(Datum argument);
extern PGDLLEXPORT void outbox_discovery_main(Datum argument);

typedef struct StartedWorker
{
	OutboxKey key;
	BackgroundWorkerHandle *handle;
} StartedWorker;

typedef struct ScheduleEntry
{
	OutboxKey key;
	RelaySchedule schedule;
} ScheduleEntry;

static List *relays; /* of Worker; those of an earlier launcher are known only by their entries */
static List *undiscovered_databases; /* OIDs of databases */
static StartedWorker discovery_worker;
static List *failed_databases;
static TimestampTz discovery_retry_at;

static TimestampTz now;
static TimestampTz wake_at;

void
launcher_register(void)
{
	/* Nothing may be sent from the servers that pg_upgrade and pg_createsubscriber start. */
	if (!IsBinaryUpgrade && !subscription_is_converting_standby())
		worker_register_permanent("launcher", "outbox_launcher_main");
}

void
outbox_discovery_main(Datum argument)
{
	List *relids;

	worker_connect(die);
	StartTransactionCommand();
	relids = extension_list_outboxes();
	for (int i = 0; i < list_length(relids); i++)
		shared_get(list_nth_oid(relids, i));
	CommitTransactionCommand();
	shared_set_visited_database(MyDatabaseId);
}

/* True if "at" has been reached; otherwise the launcher wakes then. */
static bool
is_due(TimestampTz at)
{
	if (at > now)
		wake_at = Min(wake_at, at);
	return at <= now;
}

static bool
has_delay_elapsed(TimestampTz not_before)
{
	return is_due(not_before) || TimestampDifferenceExceeds(now, not_before, MAX_SLEEP_MS);
}

static List *
list_databases(bool only_usable)
{
	MemoryContext caller = CurrentMemoryContext;
	List *databases = NIL;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);
		MemoryContext transaction = MemoryContextSwitchTo(caller);

		/* Not template0, nor what an interrupted DROP DATABASE leaves. */
		if (!only_usable ||
			((database->datallowconn || !database->datistemplate) && database->datconnlimit >= -1))
			databases = lappend_oid(databases, database->oid);
		MemoryContextSwitchTo(transaction);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
	return databases;
}

static bool
has_stopped(const StartedWorker *worker)
{
	pid_t pid;

	return GetBackgroundWorkerPid(worker->handle, &pid) == BGWH_STOPPED;
}

static StartedWorker
start_worker(const char *kind, const char *function, OutboxKey key)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	StartedWorker worker = {key, worker_start(kind, function, key, 0)};

	MemoryContextSwitchTo(caller);
	return worker;
}

/* Run one discovery worker at a time.  False if one is due but no slot is free. */
static bool
run_discovery(const List *databases)
{
	if (discovery_worker.handle && has_stopped(&discovery_worker))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		/* A database that fails must not delay the others. */
		if (shared_get_visited_database() != discovery_worker.key.database)
			failed_databases = lappend_oid(failed_databases, discovery_worker.key.database);
		discovery_retry_at = TimestampTzPlusMilliseconds(now, DISCOVERY_RETRY_MS);
		MemoryContextSwitchTo(caller);
		pfree(discovery_worker.handle);
		discovery_worker.handle = NULL;
	}
	if (undiscovered_databases == NIL && failed_databases != NIL && has_delay_elapsed(discovery_retry_at))
	{
		undiscovered_databases = failed_databases;
		failed_databases = NIL;
	}
	while (undiscovered_databases != NIL && !list_member_oid(databases, linitial_oid(undiscovered_databases)))
		undiscovered_databases = list_delete_first(undiscovered_databases);
	if (discovery_worker.handle || undiscovered_databases == NIL)
		return true;

	discovery_worker = start_worker("scout", "outbox_discovery_main",
									(OutboxKey){linitial_oid(undiscovered_databases), InvalidOid});
	if (discovery_worker.handle)
		undiscovered_databases = list_delete_first(undiscovered_databases);
	return discovery_worker.handle != NULL;
}

static bool
is_starting_or_running(OutboxKey key)
{
	ListCell *cell;

	foreach (cell, relays)
		if (memcmp(&((StartedWorker *) lfirst(cell))->key, &key, sizeof(key)) == 0)
			return true;
	return false;
}

static void
remove_stopped_relays(void)
{
	ListCell *cell;

	foreach (cell, relays)
	{
		StartedWorker *relay = lfirst(cell);

		if (!has_stopped(relay))
			continue;
		relays = foreach_delete_current(relays, cell);
		pfree(relay->handle);
		pfree(relay);
	}
}

/* Append a copy of the entry to the list at *arg, and wake the launcher when its relay is due. */
static void
collect_entry(OutboxShared *shared, void *arg)
{
	ScheduleEntry *entry = palloc(sizeof(ScheduleEntry));
	List **entries = arg;

	*entry = (ScheduleEntry){shared->key, schedule_update_pending_since(shared, now)};
	if (entry->schedule.pid == 0 && !is_due(schedule_get_start_time(&entry->schedule, now)) &&
		entry->schedule.release_at != DT_NOEND)
		wake_at = Min(wake_at, now + RELEASE_CLOCK_POLL_INTERVAL);
	*entries = lappend(*entries, entry);
}

static int
compare_pending_since(const ListCell *a, const ListCell *b)
{
	return timestamp_cmp_internal(((ScheduleEntry *) lfirst(a))->schedule.pending_since,
								  ((ScheduleEntry *) lfirst(b))->schedule.pending_since);
}

/* Idle ones first, then those that have run longest. */
static int
compare_preemption_order(const ListCell *a, const ListCell *b)
{
	const RelaySchedule *x = &((ScheduleEntry *) lfirst(a))->schedule;
	const RelaySchedule *y = &((ScheduleEntry *) lfirst(b))->schedule;

	return x->idle != y->idle ? y->idle - x->idle : timestamp_cmp_internal(x->started_at, y->started_at);
}

static void
mark_no_slot(OutboxShared *shared, void *arg)
{
	schedule_mark_no_slot(shared);
}

static void
request_exit(OutboxShared *shared, void *arg)
{
	schedule_request_exit(shared);
}

static void
preempt_relays(List *running, int needed_slots)
{
	ListCell *cell;

	wake_at = Min(wake_at, TimestampTzPlusMilliseconds(now, SLOT_POLL_INTERVAL_MS));
	list_sort(running, compare_preemption_order);
	foreach (cell, running)
		needed_slots -= ((ScheduleEntry *) lfirst(cell))->schedule.exit_requested;
	foreach (cell, running)
	{
		const ScheduleEntry *entry = lfirst(cell);
		int64 time_slice_ms =
			backoff_get_delay(entry->schedule.unfinished_drains + 1, TIME_SLICE_MS, MAX_TIME_SLICE_MS);
		bool time_slice_elapsed =
			has_delay_elapsed(TimestampTzPlusMilliseconds(entry->schedule.started_at, time_slice_ms));

		if (needed_slots > 0 && !entry->schedule.exit_requested &&
			(entry->schedule.idle || time_slice_elapsed))
		{
			shared_visit_one(entry->key, request_exit, NULL);
			needed_slots--;
		}
	}
}

static bool
start_relay(OutboxKey key)
{
	StartedWorker relay = start_worker("relay", "outbox_relay_main", key);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (relay.handle)
		relays = lappend(relays, memcpy(palloc(sizeof(StartedWorker)), &relay, sizeof(StartedWorker)));
	MemoryContextSwitchTo(caller);
	return relay.handle != NULL;
}

static void
run_iteration(void)
{
	List *entries = NIL;
	List *running = NIL;
	List *waiting = NIL;
	List *databases;
	ListCell *cell;
	int free_slot_count;
	int needed_slots;

	/* Entries before databases, so that a new database's entry is not mistaken for a dropped one's. */
	remove_stopped_relays();
	shared_visit(InvalidOid, collect_entry, &entries);
	databases = list_databases(false);
	free_slot_count = Max(max_worker_processes - RESERVED_SLOTS, 1) - list_length(relays);

	foreach (cell, entries)
	{
		ScheduleEntry *entry = lfirst(cell);
		bool started_here = is_starting_or_running(entry->key);

		if (entry->schedule.pid != 0)
		{
			running = lappend(running, entry);
			free_slot_count -= !started_here;
		}
		else if (entry->schedule.dropped || !list_member_oid(databases, entry->key.database))
			shared_remove(entry->key);
		else if (!started_here && entry->schedule.pending_since != 0 &&
				 has_delay_elapsed(entry->schedule.not_before))
			waiting = lappend(waiting, entry);
	}

	needed_slots = !run_discovery(databases);
	list_sort(waiting, compare_pending_since);
	foreach (cell, waiting)
	{
		ScheduleEntry *entry = lfirst(cell);

		if (free_slot_count > 0 && start_relay(entry->key))
			free_slot_count--;
		else
		{
			shared_visit_one(entry->key, mark_no_slot, NULL);
			needed_slots++;
		}
	}

	/* Relays that have detached from their entries, or have yet to attach, may be about to exit. */
	if (needed_slots > 0)
		preempt_relays(running, needed_slots - Max(list_length(relays) - list_length(running), 0));
}

static void
clear_launcher_latch(int code, Datum arg)
{
	shared_set_launcher(NULL);
}

void
outbox_launcher_main(Datum argument)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "outbox launcher", ALLOCSET_DEFAULT_SIZES);
	uint32 wait_event;

	worker_connect(die);
	before_shmem_exit(clear_launcher_latch, 0);
	shared_set_launcher(MyLatch);
	wait_event = extension_wait_event("OutboxLauncher");

	MemoryContextSwitchTo(TopMemoryContext);
	undiscovered_databases = list_databases(true);
	for (;;)
	{
		MemoryContextReset(context);
		MemoryContextSwitchTo(context);
		ResetLatch(MyLatch);
		worker_process_signals();

		now = GetCurrentTimestamp();
		wake_at = TimestampTzPlusMilliseconds(now, MAX_SLEEP_MS);
		run_iteration();
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 TimestampDifferenceMilliseconds(now, wake_at), wait_event);
	}
}
