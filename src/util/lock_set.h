/*
 * lock_set.h
 *		Locks several relations that other transactions lock in any order.
 */
#ifndef OUTBOX_UTIL_LOCK_SET_H
#define OUTBOX_UTIL_LOCK_SET_H

#include "nodes/pg_list.h"

/*
 * Take AccessExclusiveLock on each relation of an OID list, to the end of the transaction.  lock_timeout
 * applies to each.  ERROR if a deadlock recurs at every attempt.
 */
extern void lock_set_acquire(const List *relids);

#endif
