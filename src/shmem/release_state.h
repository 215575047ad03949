/*
 * release_state.h
 *		Accessors for an outbox's ReleaseState and RelaySchedule.release_at.  Each takes and releases the
 *		entry's mutex.
 *
 * relay/releaser.c describes the protocol that they implement.
 */
#ifndef OUTBOX_SHMEM_RELEASE_STATE_H
#define OUTBOX_SHMEM_RELEASE_STATE_H

#include "shmem/shared.h"

/* Below and above the key of every scheduled event. */
#define SCHEDULED_KEY_MIN ((ScheduledKey){DT_NOBEGIN, 0})
#define SCHEDULED_KEY_MAX ((ScheduledKey){DT_NOEND, 0})

/* Timers do not follow a jump of the clock, so a process that waits for release_at sleeps at most this long.
 */
#define RELEASE_CLOCK_POLL_INTERVAL USECS_PER_SEC

static inline ScheduledKey
release_state_min_key(ScheduledKey a, ScheduledKey b)
{
	return a.deliver_at < b.deliver_at || (a.deliver_at == b.deliver_at && a.sequence < b.sequence) ? a : b;
}

/* For backends. */

/* Reserve event_count consecutive sequence numbers, none below min_sequence.  Returns the first. */
extern int64 release_state_reserve_sequences(OutboxShared *shared, int64 min_sequence, int64 event_count);

/* True if any has been reserved since the server started. */
extern bool release_state_has_reserved(OutboxShared *shared);

/* Report the lowest key of a transaction that other sessions see as committed or prepared.  Cannot fail. */
extern void release_state_record_commit(OutboxShared *shared, ScheduledKey lowest);

/* For the relay. */

/* Returns the key from which to scan: SCHEDULED_KEY_MIN at the first call for this generation. */
extern ScheduledKey release_state_load(OutboxShared *shared, uint64 generation);

/* Let no relay start for the events that are scheduled now, before the next generation. */
extern void release_state_disable(OutboxShared *shared);

/* Returns the lowest key that has been reported since the last call, or SCHEDULED_KEY_MAX. */
extern ScheduledKey release_state_pop_committed(OutboxShared *shared);

/* Both values are as of the last release_state_pop_committed().  Later commits are taken into account. */
extern void release_state_record_scan(OutboxShared *shared, ScheduledKey lowest, TimestampTz release_at);

#endif
