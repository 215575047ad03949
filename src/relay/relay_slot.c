/*
 * relay_slot.c
 *		A relay's ownership of its outbox's entry in shared memory, from start to exit.
 *
 * A relay that fails exits, leaving the message for the views, and the launcher starts another after a
 * back-off.
 */
#include "postgres.h"

#include "compat.h"

#include "postmaster/interrupt.h"
#include "relay/relay_slot.h"
#include "storage/ipc.h"
#include "util/backoff.h"
#include "util/monotonic_clock.h"
#include "utils/timestamp.h"
#include "worker/worker.h"

#define FIRST_BACKOFF MILLISECONDS(200)
#define MAX_BACKOFF SECONDS(30)

static emit_log_hook_type next_log_hook;
static RelayError fatal_error;

/* The hook is not called for what log_min_messages suppresses, so the exit code decides whether a relay
 * failed. */
static void
record_fatal_error(ErrorData *error)
{
	if (error->elevel == FATAL && error->message)
		relay_error_describe(error, &fatal_error);
	if (next_log_hook)
		next_log_hook(error);
}

static void
publish_failure(OutboxShared *shared, const RelayError *error)
{
	RelayReport report;

	shared_read_report(shared, &report);
	if (error->info.at != 0)
		report.last_error = error->info;
	else
		error_info_set(&report.last_error, "the relay exited with an error that was not logged",
					   "Set \"log_min_messages\" to error and reload, to see it.");
	if (report.state != RELAY_FAILING)
		report.state_since = report.last_error.at;
	report.state = RELAY_FAILING;
	report.failures++;
	shared_write_report(shared, &report);
	shared->retention.disk_full |= error->is_disk_full;
}

static void
release_at_exit(int code, Datum arg)
{
	const RelaySlot *slot = (RelaySlot *) DatumGetPointer(arg);
	OutboxShared *shared = slot->shared;
	bool failed = relay_slot_has_failed(slot) || (code != 0 && !ShutdownRequestPending);
	int64 delay;

	if (shared == NULL)
		return;
	if (failed)
		publish_failure(shared, relay_slot_has_failed(slot) ? &slot->error : &fatal_error);
	delay = backoff_get_delay(schedule_read(shared).failures + 1, FIRST_BACKOFF, MAX_BACKOFF);
	schedule_detach_for_restart(shared, failed, GetCurrentTimestamp() + backoff_apply_jitter(delay));
	shared_wake_launcher();
}

static void
attach_to_entry(OutboxShared *shared, void *arg)
{
	RelaySlot *slot = arg;

	if (schedule_try_attach(shared))
		slot->shared = shared;
}

void
relay_slot_acquire(RelaySlot *slot)
{
	*slot = (RelaySlot){0};
	before_shmem_exit(release_at_exit, PointerGetDatum(slot));
	shared_visit_one(worker_get_key(), attach_to_entry, slot);
	if (slot->shared == NULL)
		proc_exit(0);
	next_log_hook = emit_log_hook;
	emit_log_hook = record_fatal_error;
}

RelayRequests
relay_slot_pop_requests(RelaySlot *slot)
{
	RelayRequests requests = schedule_pop_requests(slot->shared);

	slot->generation = requests.generation;
	return requests;
}

void
relay_slot_set_idle(RelaySlot *slot, bool idle)
{
	if (idle == slot->idle)
		return;
	slot->idle = idle;
	schedule_set_idle(slot->shared, idle);
}

OUTBOX_NORETURN static void
exit_detached(RelaySlot *slot)
{
	slot->shared = NULL;
	shared_wake_launcher();
	proc_exit(0);
}

void
relay_slot_exit(RelaySlot *slot, uint64 config_generation, bool has_work, TimestampTz next_start_at)
{
	schedule_detach(slot->shared, config_generation, has_work, next_start_at);
	exit_detached(slot);
}

void
relay_slot_try_exit_suspended(RelaySlot *slot, TimestampTz next_start_at)
{
	if (schedule_try_detach_suspended(slot->shared, slot->generation, next_start_at))
		exit_detached(slot);
}

void
relay_slot_exit_dropped(RelaySlot *slot)
{
	OutboxKey key = slot->shared->key;

	slot->shared = NULL;
	shared_remove(key);
	proc_exit(0);
}
