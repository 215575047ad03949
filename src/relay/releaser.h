/*
 * releaser.h
 *		Appends scheduled events to the log when they are due.
 */
#ifndef OUTBOX_RELAY_RELEASER_H
#define OUTBOX_RELAY_RELEASER_H

#include "relay/relay_xact.h"
#include "shmem/log_state.h"
#include "shmem/release_state.h"
#include "utils/hsearch.h"

typedef struct Releaser
{
	EventLoop *loop;
	RelayXact *xact;
	OutboxShared *shared;

	bool enabled;			/* false for a copy, and for layout 1 */
	ScheduledKey cursor;	/* where the next scan starts, unless a commit lowers it */
	TimestampTz release_at; /* RelaySchedule.release_at at the start of this iteration */
	bool has_more;			/* the last batch ended before all due events were released */
	MonotonicTime not_before;

	HTAB *blockers; /* of Blocker; NULL if there are none */
	MonotonicTime blocker_found_at;
	MonotonicTime blockers_polled_at;

	PositionReservation *reservation; /* of the open transaction, or NULL */
} Releaser;

/* *releaser must last until the process exits. */
extern void releaser_init(Releaser *releaser, RelayXact *xact);

/* Call whenever the storage is loaded. */
extern void releaser_load(Releaser *releaser, const Outbox *outbox);

static inline void
releaser_set_release_time(Releaser *releaser, TimestampTz release_at)
{
	releaser->release_at = release_at;
}

/* True if releaser_release_batch() has work; otherwise schedules a wake-up for when it may have. */
extern bool releaser_poll(Releaser *releaser);

/* Runs in a transaction of its own.  Does nothing if a lock is not available. */
extern void releaser_release_batch(Releaser *releaser);

/* True if events were skipped for a blocker and are not released yet.  release_at does not cover those. */
extern bool releaser_has_skipped_events(const Releaser *releaser);

#endif
