/*
 * watermark.h
 *		Issues positions, and tracks the one below which every transaction has ended.
 */
#ifndef OUTBOX_STORAGE_WATERMARK_H
#define OUTBOX_STORAGE_WATERMARK_H

#include "shmem/log_state.h"

/* The outbox's entry, with its counter above everything in the log and the journal.  Not during recovery. */
extern OutboxShared *watermark_load_log_state(const Outbox *outbox);

/* ERROR if the pool is empty.  Called at emit, so that COMMIT cannot fail for lack of a reservation. */
extern PositionReservation *watermark_allocate_reservation(void);

/* Free the reservation, in flight or not, once other sessions can see the outcome.  Cannot fail. */
extern void watermark_release(PositionReservation *reservation, TransactionOutcome outcome);

static inline Watermark
watermark_read(OutboxShared *shared)
{
	return log_state_read_watermark(shared, false);
}

/* For _PG_init(). */
extern void watermark_install_hooks(void);

/* The timeline that this run of the server has been promoted from; 0 if there is none. */
extern TimeLineID watermark_get_promoted_timeline(void);

#endif
