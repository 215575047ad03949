/*
 * archiver_state.c
 *		Accessors for an outbox's ArchiverState.
 */
#include "postgres.h"

#include "compat.h"

#include "miscadmin.h"
#include "shmem/archiver_state.h"

ArchiverState
archiver_state_read(OutboxShared *shared)
{
	ArchiverState state;

	SpinLockAcquire(&shared->report_mutex);
	state = shared->archiver;
	SpinLockRelease(&shared->report_mutex);
	return state;
}

void
archiver_state_write(OutboxShared *shared, const ArchiverState *state)
{
	SpinLockAcquire(&shared->report_mutex);
	shared->archiver = *state;
	SpinLockRelease(&shared->report_mutex);
}

void
archiver_state_set_not_before(OutboxShared *shared, TimestampTz not_before)
{
	SpinLockAcquire(&shared->report_mutex);
	shared->archiver.not_before = not_before;
	SpinLockRelease(&shared->report_mutex);
}

TimestampTz
archiver_state_mark_no_slot(OutboxShared *shared, TimestampTz now)
{
	TimestampTz since;

	SpinLockAcquire(&shared->report_mutex);
	since = shared->archiver.no_slot_since ? shared->archiver.no_slot_since : now;
	shared->archiver.no_slot_since = since;
	shared->archiver.not_before = 0;
	SpinLockRelease(&shared->report_mutex);
	return since;
}

bool
archiver_state_try_attach(OutboxShared *shared)
{
	bool attached;

	SpinLockAcquire(&shared->report_mutex);
	attached = shared->archiver.pid == 0;
	if (attached)
		shared->archiver.pid = MyProcPid;
	SpinLockRelease(&shared->report_mutex);
	return attached;
}

void
archiver_state_detach(OutboxShared *shared)
{
	SpinLockAcquire(&shared->report_mutex);
	if (shared->archiver.pid == MyProcPid)
		shared->archiver.pid = 0;
	SpinLockRelease(&shared->report_mutex);
}
