/*
 * release_state.c
 *		Accessors for an outbox's ReleaseState and RelaySchedule.release_at.
 */
#include "postgres.h"

#include "compat.h"

#include "shmem/release_state.h"

int64
release_state_reserve_sequences(OutboxShared *shared, int64 min_sequence, int64 event_count)
{
	int64 first;

	SpinLockAcquire(&shared->mutex);
	first = Max(shared->release.next_sequence, min_sequence);
	shared->release.next_sequence = first + event_count;
	SpinLockRelease(&shared->mutex);
	return first;
}

bool
release_state_has_reserved(OutboxShared *shared)
{
	bool has_reserved;

	SpinLockAcquire(&shared->mutex);
	has_reserved = shared->release.next_sequence != 0;
	SpinLockRelease(&shared->mutex);
	return has_reserved;
}

void
release_state_record_commit(OutboxShared *shared, ScheduledKey lowest)
{
	bool is_earliest;
	Latch *latch;

	SpinLockAcquire(&shared->mutex);
	shared->release.committed = release_state_min_key(shared->release.committed, lowest);
	is_earliest = lowest.deliver_at < shared->schedule.release_at;
	if (is_earliest)
		shared->schedule.release_at = lowest.deliver_at;
	latch = shared->schedule.latch;
	SpinLockRelease(&shared->mutex);

	if (is_earliest && latch)
		SetLatch(latch);
	else if (is_earliest)
		shared_wake_launcher();
}

ScheduledKey
release_state_load(OutboxShared *shared, uint64 generation)
{
	ScheduledKey lowest;

	SpinLockAcquire(&shared->mutex);
	if (shared->release.generation != generation)
	{
		shared->release.generation = generation;
		shared->release.lowest = SCHEDULED_KEY_MIN;
		shared->schedule.release_at = DT_NOBEGIN;
	}
	lowest = shared->release.lowest;
	SpinLockRelease(&shared->mutex);
	return lowest;
}

void
release_state_disable(OutboxShared *shared)
{
	SpinLockAcquire(&shared->mutex);
	shared->release.generation = 0;
	shared->schedule.release_at = DT_NOEND;
	SpinLockRelease(&shared->mutex);
}

ScheduledKey
release_state_pop_committed(OutboxShared *shared)
{
	ScheduledKey committed;

	SpinLockAcquire(&shared->mutex);
	committed = shared->release.committed;
	shared->release.committed = SCHEDULED_KEY_MAX;
	shared->release.lowest = release_state_min_key(shared->release.lowest, committed);
	SpinLockRelease(&shared->mutex);
	return committed;
}

void
release_state_record_scan(OutboxShared *shared, ScheduledKey lowest, TimestampTz release_at)
{
	SpinLockAcquire(&shared->mutex);
	shared->release.lowest = lowest;
	shared->schedule.release_at = Min(release_at, shared->release.committed.deliver_at);
	SpinLockRelease(&shared->mutex);
}
