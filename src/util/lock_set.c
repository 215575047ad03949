/*
 * lock_set.c
 *		Locks several relations that other transactions lock in any order.
 *
 * PostgreSQL aborts the transaction that detects a deadlock, and each waiter checks only once, after
 * deadlock_timeout.  The wait here checks at its start and then repeatedly, so that it detects a deadlock
 * before the others do.  It then releases its locks, and the next attempt starts with the one that it was
 * waiting for. Leaving the lock's queue at a timeout instead would let new transactions overtake it without
 * end.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "util/lock_set.h"
#include "utils/resowner.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#define MAX_ATTEMPTS 20
#define FIRST_CHECK_DELAY_MS 1

/* Its handler makes a lock wait check for a deadlock, and has no effect outside one. */
static TimeoutId
get_check_timeout(void)
{
	static TimeoutId timeout = MAX_TIMEOUTS;

	if (timeout == MAX_TIMEOUTS)
		timeout = RegisterTimeout(USER_TIMEOUT, CheckDeadLockAlert);
	return timeout;
}

static void
lock_relation(Oid relid, volatile Oid *awaited)
{
	if (ConditionalLockRelationOid(relid, AccessExclusiveLock))
		return;
	*awaited = relid;
	enable_timeout_every(get_check_timeout(),
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), FIRST_CHECK_DELAY_MS),
						 Max(DeadlockTimeout / 10, 1));
	LockRelationOid(relid, AccessExclusiveLock);
	disable_timeout(get_check_timeout(), false);
}

/* Returns NULL on success.  After an error the locks are released, and *first is the one that was awaited. */
static ErrorData *
try_lock_all(const List *relids, Oid *first)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	volatile Oid awaited = *first;

	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		lock_relation(*first, &awaited);
		for (int i = 0; i < list_length(relids); i++)
			lock_relation(list_nth_oid(relids, i), &awaited);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		disable_timeout(get_check_timeout(), false);
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	*first = awaited;
	return error;
}

void
lock_set_acquire(const List *relids)
{
	Oid first = relids != NIL ? linitial_oid(relids) : InvalidOid;

	for (int attempt = 1; OidIsValid(first); attempt++)
	{
		ErrorData *error = try_lock_all(relids, &first);

		if (error == NULL)
			return;
		if (error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED || attempt == MAX_ATTEMPTS)
			ReThrowError(error);
	}
}
