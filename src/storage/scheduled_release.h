/*
 * scheduled_release.h
 *		Moves a batch of due events from the table of scheduled events to the log.
 */
#ifndef OUTBOX_STORAGE_SCHEDULED_RELEASE_H
#define OUTBOX_STORAGE_SCHEDULED_RELEASE_H

#include "shmem/log_state.h"
#include "shmem/release_state.h"

typedef struct ReleaseRequest
{
	ScheduledKey from;
	TimestampTz now;
	PositionReservation *reservation; /* the caller releases it at the end of the transaction */

	/* Called for each due row that is skipped because transaction "xid" has inserted or deleted it. */
	void (*record_blocker)(TransactionId xid, ScheduledKey key, void *arg);
	void *arg;
} ReleaseRequest;

/* Take the locks for scheduled_release_batch().  False if one is not available. */
extern bool scheduled_release_try_lock(const Outbox *outbox, OutboxShared *shared);

/*
 * Move due events that the active snapshot sees, in the order of their keys.  Does a bounded amount of work,
 * and waits for no lock.  Returns the key at which to continue, or SCHEDULED_KEY_MAX if no row follows.
 */
extern ScheduledKey scheduled_release_batch(const Outbox *outbox, OutboxShared *shared,
											const ReleaseRequest *request);

#endif
