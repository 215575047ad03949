/*
 * size.h
 *		The disk space of an outbox's events, and the setting "max_size".
 */
#ifndef OUTBOX_STORAGE_SIZE_H
#define OUTBOX_STORAGE_SIZE_H

#include "shmem/shared.h"

/*
 * The bytes on disk of a private table with its indexes and TOAST.  0 if it is empty, or is locked
 * exclusively, as it is while being emptied.  Keeps no lock.
 */
extern int64 size_measure_table(Oid relid);

/*
 * The same for the log, the journal and the parked events together, plus the space that scheduled events
 * occupy.  The free space in their table is left out: VACUUM seldom returns it, so it could keep an outbox
 * full.
 */
extern int64 size_measure(const Outbox *outbox);

/* True if the outbox has reached its max_size. */
extern bool size_is_full(const Outbox *outbox);

/* ERROR if it has, counting the bytes that this transaction has yet to write.  Seldom measures. */
extern void size_check(const Outbox *outbox, int64 buffered_bytes);

/* Add a commit's rows to the estimate that size_check() uses. */
extern void size_record_written(const Outbox *outbox, OutboxShared *shared, int64 bytes);

#endif
