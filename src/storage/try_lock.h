/*
 * try_lock.h
 *		Conditional locks on an outbox's private tables.
 *
 * The locks last to the end of the transaction.  These return false at the first that is not available.
 */
#ifndef OUTBOX_STORAGE_TRY_LOCK_H
#define OUTBOX_STORAGE_TRY_LOCK_H

#include "catalog/outbox.h"

/* A table, its TOAST table and the indexes of both.  True for InvalidOid. */
extern bool try_lock_table(Oid relid, LOCKMODE mode);

/* The log, the journal and the parked runs of one segment. */
extern bool try_lock_segment(const Outbox *outbox, int segment, LOCKMODE mode);

/* For reading the log. */
extern bool try_lock_log(const Outbox *outbox);

/* For reading every table, and for writing to those that a relay writes to. */
extern bool try_lock_storage(const Outbox *outbox);

#endif
