/*
 * shared.c
 *		Each outbox's entry in shared memory.
 *
 * The locking rules are in shared.h.
 */
#include "postgres.h"

#include "compat.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/guc.h"
#include "miscadmin.h"
#include "shmem/shared.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/syscache.h"

#define TRANCHE "outbox"

typedef struct ServerShared
{
	uint64 instance_id;
	Latch *volatile launcher;
	volatile Oid visited_database;
} ServerShared;

static ServerShared *server;
static HTAB *entries;
static LWLock *entries_lock;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

/* What the current transaction has announced.  The lists hold OIDs, in TopTransactionContext. */
typedef struct Announcements
{
	List *changed;
	List *created; /* those of them that do not exist if it aborts */
	List *dropped; /* those that do not exist if it commits */
	List *dead_letters_changed;
	bool roles_changed;
	bool committed;
} Announcements;

static Announcements announced;

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(add_size(MAXALIGN(sizeof(ServerShared)),
									hash_estimate_size(outbox_max_outboxes, sizeof(OutboxShared))));
	RequestNamedLWLockTranche(TRANCHE, 1);
	report_request_memory();
}

static void
attach_memory(void)
{
	HASHCTL control = {.keysize = sizeof(OutboxKey), .entrysize = sizeof(OutboxShared)};
	bool found;

	if (next_startup_hook)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	server = ShmemInitStruct("outbox server", sizeof(ServerShared), &found);
	if (!found)
	{
		server->launcher = NULL;
		server->visited_database = InvalidOid;
		if (!pg_strong_random(&server->instance_id, sizeof(server->instance_id)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values"));
	}
	entries = ShmemInitHash("outbox entries", outbox_max_outboxes, outbox_max_outboxes, &control,
							HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	entries_lock = &GetNamedLWLockTranche(TRANCHE)->lock;
	report_attach_memory();
	LWLockRelease(AddinShmemInitLock);
}

OutboxShared *
shared_find(Oid relid)
{
	OutboxKey key = {MyDatabaseId, relid};
	OutboxShared *shared;

	LWLockAcquire(entries_lock, LW_SHARED);
	shared = hash_search(entries, &key, HASH_FIND, NULL);
	LWLockRelease(entries_lock);
	return shared;
}

OutboxShared *
shared_get(Oid relid)
{
	OutboxKey key = {MyDatabaseId, relid};
	OutboxShared *shared = shared_find(relid);
	bool found;

	if (likely(shared != NULL))
		return shared;

	LWLockAcquire(entries_lock, LW_EXCLUSIVE);
	shared = hash_search(entries, &key, HASH_ENTER_NULL, &found);
	if (shared && !found)
	{
		/* Even if this transaction aborts, a relay must start, to detect that and remove the entry. */
		*shared = (OutboxShared){
			.key = key, .generation = 1, .schedule = {.pending = true, .release_at = DT_NOEND}};
		SpinLockInit(&shared->mutex);
		SpinLockInit(&shared->report_mutex);
		dlist_init(&shared->log.in_flight);
	}
	LWLockRelease(entries_lock);

	if (shared == NULL)
		ereport(
			ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg("this server has too many outboxes"),
			errhint("Raise \"outbox.max_outboxes\" (now %d) and restart the server.", outbox_max_outboxes));
	shared_wake_launcher();
	return shared;
}

void
shared_visit(Oid database, void (*visitor)(OutboxShared *shared, void *arg), void *arg)
{
	HASH_SEQ_STATUS scan;
	OutboxShared *shared;

	LWLockAcquire(entries_lock, LW_SHARED);
	hash_seq_init(&scan, entries);
	while ((shared = hash_seq_search(&scan)) != NULL)
		if (!OidIsValid(database) || shared->key.database == database)
			visitor(shared, arg);
	LWLockRelease(entries_lock);
}

void
shared_visit_one(OutboxKey key, void (*visitor)(OutboxShared *shared, void *arg), void *arg)
{
	OutboxShared *shared;

	LWLockAcquire(entries_lock, LW_SHARED);
	shared = hash_search(entries, &key, HASH_FIND, NULL);
	if (shared)
		visitor(shared, arg);
	LWLockRelease(entries_lock);
}

void
shared_remove(OutboxKey key)
{
	OutboxShared *shared;

	/* A relay sets its pid only under the shared lock. */
	LWLockAcquire(entries_lock, LW_EXCLUSIVE);
	shared = hash_search(entries, &key, HASH_FIND, NULL);
	if (shared && (shared->schedule.pid == 0 || shared->schedule.pid == MyProcPid))
	{
		report_remove_topics(shared->key);
		if (shared->handover != DSM_HANDLE_INVALID)
			dsm_unpin_segment(shared->handover);
		hash_search(entries, &key, HASH_REMOVE, NULL);
	}
	LWLockRelease(entries_lock);
}

Latch *
shared_mark_pending(OutboxShared *shared)
{
	RelaySchedule *schedule = &shared->schedule;
	bool newly_pending = !schedule->pending;

	schedule->pending = true;
	if (schedule->listening)
	{
		schedule->listening = false;
		return schedule->latch;
	}
	return newly_pending && schedule->pid == 0 && !schedule->suspended ? server->launcher : NULL;
}

void
shared_wake(OutboxShared *shared)
{
	Latch *latch;

	SpinLockAcquire(&shared->mutex);
	latch = shared_mark_pending(shared);
	if (shared->schedule.pid != 0)
		latch = shared->schedule.latch;
	SpinLockRelease(&shared->mutex);
	if (latch)
		SetLatch(latch);
}

void
shared_read_report(OutboxShared *shared, RelayReport *report)
{
	SpinLockAcquire(&shared->report_mutex);
	*report = shared->report;
	SpinLockRelease(&shared->report_mutex);
}

void
shared_write_report(OutboxShared *shared, const RelayReport *report)
{
	SpinLockAcquire(&shared->report_mutex);
	shared->report = *report;
	SpinLockRelease(&shared->report_mutex);
}

SizeEstimate
shared_read_size(OutboxShared *shared)
{
	SizeEstimate size;

	SpinLockAcquire(&shared->report_mutex);
	size = shared->size;
	SpinLockRelease(&shared->report_mutex);
	return size;
}

void
shared_write_size(OutboxShared *shared, SizeEstimate size)
{
	SpinLockAcquire(&shared->report_mutex);
	shared->size = size;
	SpinLockRelease(&shared->report_mutex);
}

void
shared_add_size(OutboxShared *shared, int64 bytes)
{
	SpinLockAcquire(&shared->report_mutex);
	shared->size.bytes += bytes;
	SpinLockRelease(&shared->report_mutex);
}

void
shared_set_launcher(Latch *latch)
{
	server->launcher = latch;
}

bool
shared_has_launcher(void)
{
	return server->launcher != NULL;
}

void
shared_wake_launcher(void)
{
	Latch *latch = server->launcher;

	if (latch)
		SetLatch(latch);
}

void
shared_set_visited_database(Oid database)
{
	server->visited_database = database;
}

Oid
shared_get_visited_database(void)
{
	return server->visited_database;
}

uint64
shared_get_instance_id(void)
{
	return server->instance_id;
}

static void
append_unique_oid(List **list, Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	*list = list_append_unique_oid(*list, relid);
	MemoryContextSwitchTo(caller);
}

static bool
relation_exists(Oid relid)
{
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid));
}

static bool
is_created_in_transaction(Oid relid)
{
	Relation relation;
	bool created;

	/* Its creator always gets the lock. */
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;
	relation = try_relation_open(relid, NoLock);
	created = relation && relation->rd_createSubid != InvalidSubTransactionId;
	if (relation)
		relation_close(relation, NoLock);
	UnlockRelationOid(relid, AccessShareLock);
	return created;
}

void
shared_announce_change(Oid relid)
{
	List *relids;
	ListCell *cell;

	if (!outbox_preloaded)
		return;
	relids = OidIsValid(relid) ? list_make1_oid(relid) : extension_list_outboxes();
	foreach (cell, relids)
	{
		Oid changed_relid = lfirst_oid(cell);

		append_unique_oid(&announced.changed, changed_relid);
		if (is_created_in_transaction(changed_relid))
			append_unique_oid(&announced.created, changed_relid);
		if (relation_exists(changed_relid))
			shared_get(changed_relid);
	}
}

void
shared_announce_dead_letter_change(Oid relid)
{
	if (!outbox_preloaded)
		return;
	append_unique_oid(&announced.dead_letters_changed, relid);
	shared_get(relid);
}

void
shared_announce_role_change(void)
{
	announced.roles_changed = true;
}

void
shared_raise_generation(OutboxShared *shared)
{
	SpinLockAcquire(&shared->mutex);
	shared->generation++;
	shared->schedule.suspended = false;
	shared->schedule.not_before = 0;
	SpinLockRelease(&shared->mutex);
	shared_wake(shared);
}

static void
raise_generation(OutboxShared *shared, void *arg)
{
	shared_raise_generation(shared);
}

static void
raise_generations(void)
{
	ListCell *cell;

	foreach (cell, announced.changed)
		shared_visit_one((OutboxKey){MyDatabaseId, lfirst_oid(cell)}, raise_generation, NULL);
}

static void
mark_dead_letters_changed(OutboxShared *shared, void *arg)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.dead_letters_changed = true;
	shared->schedule.suspended = false;
	SpinLockRelease(&shared->mutex);
	shared_wake(shared);
}

/* A running relay checks in each of its transactions, so it is not restarted for an unrelated role. */
static void
request_privilege_check(OutboxShared *shared, void *arg)
{
	bool unauthorized;
	bool running;

	SpinLockAcquire(&shared->mutex);
	unauthorized = shared->schedule.unauthorized;
	running = shared->schedule.pid != 0;
	SpinLockRelease(&shared->mutex);
	if (unauthorized)
	{
		shared_raise_generation(shared);
		shared_wake_launcher();
	}
	else if (running)
		shared_wake(shared);
}

static void
mark_dropped(OutboxShared *shared, void *arg)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.dropped = true;
	SpinLockRelease(&shared->mutex);
}

/* No relay may ever start for these outboxes, for example with outbox.publish = off. */
static void
remove_entries(const List *relids)
{
	ListCell *cell;

	foreach (cell, relids)
	{
		OutboxKey key = {MyDatabaseId, lfirst_oid(cell)};

		shared_visit_one(key, mark_dropped, NULL);
		shared_remove(key);
	}
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	ListCell *cell;

	switch (event)
	{
		case XACT_EVENT_PRE_PREPARE:
			if (announced.changed != NIL || announced.dead_letters_changed != NIL)
				ereport(
					ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot PREPARE a transaction that has administered an outbox"),
					errhint(
						"Commit that change in a transaction of its own.  Emitting events can be prepared."));
			break;
		case XACT_EVENT_PRE_COMMIT:
			foreach (cell, announced.changed)
				if (!relation_exists(lfirst_oid(cell)))
					append_unique_oid(&announced.dropped, lfirst_oid(cell));
			break;
		case XACT_EVENT_COMMIT:
			/* Before locks are released, so that a relay that acquires one sees the new generation. */
			raise_generations();
			foreach (cell, announced.dead_letters_changed)
				shared_visit_one((OutboxKey){MyDatabaseId, lfirst_oid(cell)}, mark_dead_letters_changed,
								 NULL);
			announced.committed = true;
			break;
		default:
			break;
	}
}

/* By now the transaction has sent its cache invalidations, and has no pointer to an entry. */
static void
on_resource_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level, void *arg)
{
	if (phase != RESOURCE_RELEASE_AFTER_LOCKS || !is_top_level)
		return;

	remove_entries(announced.committed ? announced.dropped : announced.created);
	if (announced.committed && announced.roles_changed)
		shared_visit(InvalidOid, request_privilege_check, NULL);

	/* Again, since relays did not have the invalidations the first time. */
	if (announced.committed && announced.changed != NIL)
	{
		raise_generations();
		shared_wake_launcher();
	}

	/* Commits may have set "pending" while the relay was suspended, and shared_wake() then wakes nobody. */
	else if (announced.committed && announced.dead_letters_changed != NIL)
		shared_wake_launcher();
	announced = (Announcements){0};
}

void
shared_install_hooks(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterResourceReleaseCallback(on_resource_release, NULL);
}
