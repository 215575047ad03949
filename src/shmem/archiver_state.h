/*
 * archiver_state.h
 *		Accessors for an outbox's ArchiverState.  Each takes and releases the entry's report_mutex.
 */
#ifndef OUTBOX_SHMEM_ARCHIVER_STATE_H
#define OUTBOX_SHMEM_ARCHIVER_STATE_H

#include "shmem/shared.h"

extern ArchiverState archiver_state_read(OutboxShared *shared);
extern void archiver_state_write(OutboxShared *shared, const ArchiverState *state);
extern void archiver_state_set_not_before(OutboxShared *shared, TimestampTz not_before);

/* Record that no worker slot was free, and clear not_before.  Returns no_slot_since. */
extern TimestampTz archiver_state_mark_no_slot(OutboxShared *shared, TimestampTz now);

/* Make this process the outbox's archiver.  False if there is one already. */
extern bool archiver_state_try_attach(OutboxShared *shared);

/* Does nothing unless this process is the outbox's archiver. */
extern void archiver_state_detach(OutboxShared *shared);

#endif
