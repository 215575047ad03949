/*
 * schedule.c
 *		Accessors for an outbox's RelaySchedule.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "miscadmin.h"
#include "shmem/schedule.h"
#include "utils/timestamp.h"

/* A relay that may not send exits after each release, so this limits how often one is started for that. */
#define SUSPENDED_RELEASE_INTERVAL USECS_PER_SEC

RelaySchedule
schedule_read(OutboxShared *shared)
{
	RelaySchedule schedule;

	SpinLockAcquire(&shared->mutex);
	schedule = shared->schedule;
	SpinLockRelease(&shared->mutex);
	return schedule;
}

EarlierSends
schedule_get_earlier_sends(OutboxShared *shared)
{
	EarlierSends earlier;

	SpinLockAcquire(&shared->mutex);
	earlier.are_unrecorded = shared->schedule.has_unrecorded_sends;
	earlier.may_include_cursor = shared->schedule.has_inherited_journal;

	/* unrecorded_below covers the events that this run of the server did not write. */
	earlier.last =
		Max(shared->log.unrecorded_below, shared->log.copied ? 0 : shared->schedule.issued_at_exit) - 1;
	SpinLockRelease(&shared->mutex);
	return earlier;
}

void
schedule_request_journal(OutboxShared *shared)
{
	bool suspended;

	SpinLockAcquire(&shared->mutex);
	shared->schedule.journal_requested = true;
	suspended = shared->schedule.suspended;
	SpinLockRelease(&shared->mutex);
	if (!suspended)
		shared_wake(shared);
}

/* Returns true if a relay is running. */
static bool
request_exit(OutboxShared *shared, bool block_start)
{
	Latch *latch;

	SpinLockAcquire(&shared->mutex);
	latch = shared->schedule.latch;
	shared->schedule.start_blocked |= block_start;
	shared->schedule.exit_requested = latch != NULL;
	SpinLockRelease(&shared->mutex);
	if (latch)
		SetLatch(latch);
	return latch != NULL;
}

bool
schedule_block_start(OutboxShared *shared)
{
	return request_exit(shared, true);
}

void
schedule_unblock_start(OutboxShared *shared, TimestampTz not_before)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.start_blocked = false;
	shared->schedule.pending = true;
	shared->schedule.not_before = not_before;
	SpinLockRelease(&shared->mutex);
}

TimestampTz
schedule_get_start_time(const RelaySchedule *schedule, TimestampTz now)
{
	TimestampTz release_at = schedule->release_at;

	/* started_at is in the future if the clock has jumped back. */
	if (schedule->suspended && schedule->started_at <= now)
		release_at = Max(release_at, schedule->started_at + SUSPENDED_RELEASE_INTERVAL);
	return schedule->next_start_at != 0 ? Min(schedule->next_start_at, release_at) : release_at;
}

RelaySchedule
schedule_update_pending_since(OutboxShared *shared, TimestampTz now)
{
	RelaySchedule *schedule = &shared->schedule;
	RelaySchedule result;

	SpinLockAcquire(&shared->mutex);
	if (schedule->pid == 0 && !schedule->start_blocked && outbox_publish &&
		((schedule->pending && !schedule->suspended) || schedule_get_start_time(schedule, now) <= now))
		schedule->pending_since = schedule->pending_since ? schedule->pending_since : now;
	else
	{
		schedule->pending_since = 0;
		schedule->no_slot = false;
	}
	result = *schedule;
	SpinLockRelease(&shared->mutex);
	return result;
}

void
schedule_mark_no_slot(OutboxShared *shared)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.no_slot = shared->schedule.pid == 0;
	SpinLockRelease(&shared->mutex);
}

void
schedule_request_exit(OutboxShared *shared)
{
	(void) request_exit(shared, false);
}

bool
schedule_try_attach(OutboxShared *shared)
{
	RelaySchedule *schedule = &shared->schedule;
	TimestampTz now = GetCurrentTimestamp();
	bool attached;

	SpinLockAcquire(&shared->mutex);
	attached = schedule->pid == 0 && !schedule->start_blocked;
	if (attached)
	{
		schedule->pid = MyProcPid;
		schedule->latch = MyLatch;
		schedule->started_at = now;
		schedule->pending = true;
		schedule->dead_letters_changed = false;
		schedule->pending_since = 0;
		schedule->suspended = false;
		schedule->no_slot = false;
		schedule->next_start_at = 0;
	}
	SpinLockRelease(&shared->mutex);
	return attached;
}

/* The caller holds the mutex.  The entry can be removed as soon as that is released. */
static void
clear_relay(OutboxShared *shared)
{
	RelaySchedule *schedule = &shared->schedule;

	schedule->issued_at_exit = shared->log.next_position;
	schedule->pid = 0;
	schedule->latch = NULL;
	schedule->listening = false;
	schedule->exit_requested = false;
	schedule->idle = false;
}

/* The caller holds the mutex. */
static bool
has_unseen_change(const OutboxShared *shared, uint64 generation)
{
	return shared->generation != generation || shared->schedule.dead_letters_changed;
}

void
schedule_detach(OutboxShared *shared, uint64 generation, bool has_work, TimestampTz next_start_at)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.pending |= has_work || has_unseen_change(shared, generation);
	shared->schedule.next_start_at = next_start_at;
	shared->schedule.failures = 0;
	clear_relay(shared);
	SpinLockRelease(&shared->mutex);
}

bool
schedule_try_detach_suspended(OutboxShared *shared, uint64 generation, TimestampTz next_start_at)
{
	bool detached;

	SpinLockAcquire(&shared->mutex);
	detached = !has_unseen_change(shared, generation);
	if (detached)
	{
		shared->schedule.suspended = true;
		shared->schedule.next_start_at = next_start_at;
		shared->schedule.failures = 0;
		clear_relay(shared);
	}
	SpinLockRelease(&shared->mutex);
	return detached;
}

void
schedule_detach_for_restart(OutboxShared *shared, bool failed, TimestampTz not_before)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.pending = true;
	shared->schedule.suspended = false;
	shared->schedule.failures += failed;
	shared->schedule.not_before = not_before;
	clear_relay(shared);
	SpinLockRelease(&shared->mutex);
}

RelayRequests
schedule_pop_requests(OutboxShared *shared)
{
	RelayRequests requests;

	SpinLockAcquire(&shared->mutex);
	requests.generation = shared->generation;
	requests.rewrite = shared->rewrite;
	requests.exit = shared->schedule.exit_requested;
	requests.write_journal = shared->schedule.journal_requested;
	requests.apply_changes = shared->schedule.dead_letters_changed;
	requests.release_at = shared->schedule.release_at;
	shared->schedule.journal_requested = false;
	SpinLockRelease(&shared->mutex);
	return requests;
}

bool
schedule_pop_dead_letter_change(OutboxShared *shared)
{
	bool changed;

	SpinLockAcquire(&shared->mutex);
	changed = shared->schedule.dead_letters_changed;
	shared->schedule.dead_letters_changed = false;
	SpinLockRelease(&shared->mutex);
	return changed;
}

bool
schedule_pop_pending(OutboxShared *shared)
{
	bool pending;

	SpinLockAcquire(&shared->mutex);
	pending = shared->schedule.pending;
	shared->schedule.pending = false;
	shared->schedule.listening = false;
	SpinLockRelease(&shared->mutex);
	return pending;
}

bool
schedule_listen(OutboxShared *shared)
{
	bool listening;

	SpinLockAcquire(&shared->mutex);
	listening = shared->schedule.listening = !shared->schedule.pending;
	SpinLockRelease(&shared->mutex);
	return listening;
}

void
schedule_record_drain(OutboxShared *shared, bool finished)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.unfinished_drains = finished ? 0 : shared->schedule.unfinished_drains + 1;
	SpinLockRelease(&shared->mutex);
}

void
schedule_set_idle(OutboxShared *shared, bool idle)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.idle = idle;
	if (idle)
		shared->schedule.failures = 0;
	SpinLockRelease(&shared->mutex);
}

void
schedule_set_unauthorized(OutboxShared *shared, bool unauthorized)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.unauthorized = unauthorized;
	SpinLockRelease(&shared->mutex);
}

void
schedule_mark_unrecorded_sends(OutboxShared *shared)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.has_unrecorded_sends = true;
	SpinLockRelease(&shared->mutex);
}

void
schedule_clear_unrecorded_sends(OutboxShared *shared)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.has_unrecorded_sends = shared->schedule.has_inherited_journal = false;
	SpinLockRelease(&shared->mutex);
}

void
schedule_set_owns_cursor(OutboxShared *shared, bool owns_cursor)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.owns_cursor = owns_cursor;
	SpinLockRelease(&shared->mutex);
}

void
schedule_halt(OutboxShared *shared, int64 required_resumes)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.required_resumes = required_resumes;
	shared->schedule.owns_cursor = false;
	SpinLockRelease(&shared->mutex);
}

void
schedule_clear_halt(OutboxShared *shared)
{
	SpinLockAcquire(&shared->mutex);
	shared->schedule.required_resumes = 0;
	SpinLockRelease(&shared->mutex);
}
