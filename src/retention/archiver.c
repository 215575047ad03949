/*
 * archiver.c
 *		Starts the worker that fills an outbox's archive, and keeps track of it.
 *
 * The worker, in retention/archive_worker.c, can outlive the relay that started it, so its state is in shared
 * memory.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "retention/archiver.h"
#include "shmem/archiver_state.h"
#include "storage/ipc.h"
#include "util/backoff.h"
#include "utils/timestamp.h"
#include "worker/worker.h"

#define POLL_INTERVAL_MS 250
#define START_TIMEOUT_MS 1000
#define FIRST_BACKOFF USECS_PER_SEC
#define MAX_BACKOFF (256 * USECS_PER_SEC)

TimestampTz
archiver_request_start(OutboxShared *shared, ErrorInfo *error)
{
	ArchiverState archiver = archiver_state_read(shared);
	TimestampTz now = GetCurrentTimestamp();
	BackgroundWorkerHandle *handle;

	if (archiver.failures > 0)
		*error = archiver.last_error;
	if (archiver.pid != 0)
		return TimestampTzPlusMilliseconds(now, POLL_INTERVAL_MS);
	if (now < archiver.not_before)
		return archiver.failures > 0 ? archiver.not_before
									 : TimestampTzPlusMilliseconds(now, POLL_INTERVAL_MS);

	/* This also limits the restart rate of workers that die without a report. */
	archiver_state_set_not_before(shared, TimestampTzPlusMilliseconds(now, START_TIMEOUT_MS));
	handle = worker_start("archiver", "outbox_archiver_main", shared->key, 0);
	if (handle == NULL)
	{
		if (TimestampDifferenceExceeds(archiver_state_mark_no_slot(shared, now), now,
									   outbox_min_rotation_age))
			error_info_set(error, "no background worker is free to fill the archive",
						   "Raise \"max_worker_processes\" and restart the server.");
		return TimestampTzPlusMilliseconds(now, POLL_INTERVAL_MS);
	}
	pfree(handle);
	return TimestampTzPlusMilliseconds(now, POLL_INTERVAL_MS);
}

void
archiver_reset_backoff(OutboxShared *shared)
{
	archiver_state_set_not_before(shared, 0);
}

static void
detach_from_entry(OutboxShared *shared, void *arg)
{
	archiver_state_detach(shared);
}

static void
detach_at_exit(int code, Datum arg)
{
	/* The outbox is no longer locked, so its entry may be gone. */
	shared_visit_one(worker_get_key(), detach_from_entry, NULL);
}

bool
archiver_register(OutboxShared *shared)
{
	on_shmem_exit(detach_at_exit, 0);
	return archiver_state_try_attach(shared);
}

bool
archiver_record_result(OutboxShared *shared, const ErrorInfo *failure)
{
	ArchiverState last = archiver_state_read(shared);
	ArchiverState next = {.pid = last.pid};

	if (failure)
	{
		next.failures = last.failures + 1;
		next.not_before = failure->at + backoff_get_delay(next.failures, FIRST_BACKOFF, MAX_BACKOFF);
		next.last_error = *failure;
	}
	archiver_state_write(shared, &next);
	return (last.failures > 0) != (failure != NULL);
}
