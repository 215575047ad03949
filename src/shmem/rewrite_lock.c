/*
 * rewrite_lock.c
 *		Accessors for an outbox's RewriteLock.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "shmem/rewrite_lock.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

typedef struct HeldLock
{
	Oid relid;
	SubTransactionId acquired_in; /* later subtransactions have higher ids */
} HeldLock;

/* This transaction's, in TopTransactionContext. */
static List *held_locks;

static void
release_lock(OutboxShared *shared, void *arg)
{
	XLogRecPtr commit_lsn = *(XLogRecPtr *) arg;

	SpinLockAcquire(&shared->mutex);
	shared->rewrite.pid = 0;
	shared->rewrite.commit_lsn = Max(shared->rewrite.commit_lsn, commit_lsn);
	SpinLockRelease(&shared->mutex);
	shared_wake(shared);
}

/* The callbacks run once the outcome is visible, and before parked_lock() is released. */
static void
release_locks(SubTransactionId since, XLogRecPtr commit_lsn)
{
	ListCell *cell;

	foreach (cell, held_locks)
	{
		const HeldLock *held = lfirst(cell);

		if (held->acquired_in < since)
			continue;
		shared_visit_one((OutboxKey){MyDatabaseId, held->relid}, release_lock, &commit_lsn);
		held_locks = foreach_delete_current(held_locks, cell);
	}
}

/* The transaction cannot be prepared, since it has announced a change. */
static void
on_transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT)
		release_locks(TopSubTransactionId,
					  event == XACT_EVENT_COMMIT ? XactLastCommitEnd : InvalidXLogRecPtr);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent_id, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		release_locks(id, InvalidXLogRecPtr);
}

static void
record_held_lock(Oid relid)
{
	static bool are_callbacks_registered = false;
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	HeldLock *held = palloc(sizeof(HeldLock));

	if (!are_callbacks_registered)
	{
		RegisterXactCallback(on_transaction_event, NULL);
		RegisterSubXactCallback(on_subtransaction_event, NULL);
	}
	are_callbacks_registered = true;
	*held = (HeldLock){relid, GetCurrentSubTransactionId()};
	held_locks = lappend(held_locks, held);
	MemoryContextSwitchTo(caller);
}

void
rewrite_lock_acquire(OutboxShared *shared, Position first)
{
	TimestampTz now = GetCurrentTimestamp();
	RewriteLock *lock = &shared->rewrite;

	shared_announce_dead_letter_change(shared->key.relid);
	if (rewrite_lock_read(shared).pid != MyProcPid)
		record_held_lock(shared->key.relid);

	SpinLockAcquire(&shared->mutex);
	if (lock->pid != MyProcPid)
	{
		lock->pid = MyProcPid;
		lock->first = LAST_POSITION;
		lock->acquired_at = now;
	}
	lock->first = Min(lock->first, first);
	lock->request_count++;
	SpinLockRelease(&shared->mutex);
	shared_wake(shared);
}

bool
rewrite_lock_is_confirmed(OutboxShared *shared)
{
	bool confirmed;

	SpinLockAcquire(&shared->mutex);
	confirmed = shared->schedule.pid == 0 || shared->rewrite.confirmed_count == shared->rewrite.request_count;
	SpinLockRelease(&shared->mutex);
	return confirmed;
}

RewriteLock
rewrite_lock_read(OutboxShared *shared)
{
	RewriteLock lock;

	SpinLockAcquire(&shared->mutex);
	lock = shared->rewrite;
	SpinLockRelease(&shared->mutex);
	return lock;
}

void
rewrite_lock_confirm(OutboxShared *shared, uint64 request_count)
{
	SpinLockAcquire(&shared->mutex);
	shared->rewrite.confirmed_count = request_count;
	SpinLockRelease(&shared->mutex);
}
