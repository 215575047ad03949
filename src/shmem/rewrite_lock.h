/*
 * rewrite_lock.h
 *		Lets a transaction cancel or erase events that the relay has not passed.
 *
 * 1. The transaction takes parked_lock(), which excludes other holders and keeps the relay from starting a
 *    batch of parked events.  Then it locks the log from some position on.
 * 2. The relay reads nothing from there on.  It takes back what it has read there already, writes a journal
 *    entry that says exactly which events are in doubt, and confirms.  A relay that starts later sees the
 *    lock before it reads.
 * 3. The transaction reads that entry, and rewrites the events.
 * 4. Its end releases the lock.  The relay sends later events only once its commit is durable.
 */
#ifndef OUTBOX_SHMEM_REWRITE_LOCK_H
#define OUTBOX_SHMEM_REWRITE_LOCK_H

#include "shmem/shared.h"

/*
 * Acquire or extend the lock, until the end of the transaction or the abort of the subtransaction.  "first"
 * is LAST_POSITION if only parked events are concerned.  The caller holds parked_lock().
 */
extern void rewrite_lock_acquire(OutboxShared *shared, Position first);

/* True once the relay has confirmed the holder's last request, or if no relay is running. */
extern bool rewrite_lock_is_confirmed(OutboxShared *shared);

extern RewriteLock rewrite_lock_read(OutboxShared *shared);

/* For the relay. */
extern void rewrite_lock_confirm(OutboxShared *shared, uint64 request_count);

/* The first position that the relay must not read. */
static inline Position
rewrite_lock_get_first(const RewriteLock *lock)
{
	return lock->pid != 0 ? lock->first : LAST_POSITION;
}

#endif
