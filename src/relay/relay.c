/*
 * relay.c
 *		The background worker that sends one outbox's events.
 *
 * It is one loop over steps that never block, so it holds no lock on the storage and no snapshot while it
 * sleeps, and always notices a shutdown.  lifecycle.h has its phases.
 *
 * After an error it starts no further transaction.  It drains its sinks, leaves what the broker has
 * acknowledged in a handover (shmem/handover.h), and exits.  So the next relay repeats nothing.
 *
 * Each module of this directory owns one struct: other modules may read it, but change it only through the
 * module's functions.  A module calls only those in earlier lines of this list:
 *
 *		relay_error
 *		event_loop, window, in_doubt, cursor_record, relay_slot, transaction_limit
 *		lifecycle, durability, log_cursor, relay_config, reporter
 *		relay_xact, shortage, topic_table, key_blocker
 *		checkpointer, publisher, releaser
 *		log_reader, change_applier, topic_prober
 *		cursor_recovery
 *		live_stream, retry_stream
 *		rewrite_guard
 *		relay
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "relay/live_stream.h"
#include "relay/releaser.h"
#include "relay/retry_stream.h"
#include "relay/rewrite_guard.h"
#include "relay/shortage.h"
#include "storage/ipc.h"
#include "storage/parked_runs.h"
#include "storage/reader.h"
#include "storage/watermark.h"
#include "tcop/tcopprot.h"
#include "util/wait_point.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "worker/worker.h"

/* How long an urgent stop waits for the broker, and then for the lock that the journal needs. */
#define DRAIN_TIMEOUT SECONDS(5)
#define FINAL_JOURNAL_TIMEOUT SECONDS(1)

/* The locks on the outbox and its storage are conditional.  This bounds the wait for others, as on a catalog.
 */
#define LOCK_TIMEOUT_VALUE "5s"

/* How soon a relay that gives up its worker slot is needed again, to poll for what wakes no relay. */
#define POLL_RESTART_INTERVAL SECONDS(2)

/* How soon a relay checks again whether a restore has created the primary keys. */
#define RESTORE_POLL_INTERVAL_MS 10000

/* Shorter waits are normal, and do not change the reported state. */
#define REPORTED_WAIT MILLISECONDS(500)

/* After a relay has failed, its successor reports RELAY_FAILING for this long, or until it is idle. */
#define FAILING_GRACE_PERIOD_MS 10000

extern PGDLLEXPORT void outbox_relay_main(Datum argument);

typedef struct Relay
{
	EventLoop loop;
	Lifecycle lifecycle;
	RelaySlot slot;
	RelayConfig config;
	RelayXact xact;
	StatusReporter reporter;
	Shortage shortage;
	LogCursor cursor;
	InDoubt in_doubt;
	TopicTable topics;
	KeyBlocker blocker;
	Checkpointer checkpointer;
	Releaser releaser;
	LogReader reader;
	ChangeApplier applier;
	Publisher publishers[STREAM_COUNT];
	CursorRecovery recovery;
	LiveStream live_stream;
	RetryStream retry_stream;
	RewriteGuard guard;

	bool config_replaced;	  /* since the storage was loaded; that ends the back-offs of topics */
	bool has_aborted_streams; /* the last drain has timed out */
} Relay;

/* True while an immediate exit would cause no duplicates. */
static volatile sig_atomic_t can_exit_immediately = true;

static void
handle_sigterm(SIGNAL_ARGS)
{
	/* MyProc may have been released. */
	if (proc_exit_inprogress)
		return;

	SignalHandlerForShutdownRequest(postgres_signal_arg);
	if (can_exit_immediately)
		die(postgres_signal_arg);
}

static bool
has_waited_long(EventLoop *loop, MonotonicTime wait_start)
{
	return wait_start != 0 && event_loop_is_due(loop, wait_start + REPORTED_WAIT);
}

static RelayState
get_reported_state(Relay *relay)
{
	EventLoop *loop = &relay->loop;
	const PublisherHealth *live_health = &relay->publishers[STREAM_LIVE].health;
	RelayState previous = relay->reporter.report.state;
	bool has_work = relay->reader.has_unread_events || window_get_count(&relay->cursor.window) > 0 ||
					!lifecycle_is_running(&relay->lifecycle);

	if (relay->config.state != RELAY_RUNNING)
		return relay->config.state;
	if (live_health->unreachable || relay->publishers[STREAM_RETRY].health.unreachable)
		return RELAY_RETRYING;
	if (has_waited_long(loop, relay->live_stream.durability.started_at) ||
		has_waited_long(loop, relay->recovery.durability.started_at) ||
		has_waited_long(loop, relay->retry_stream.durability.started_at))
		return RELAY_AWAITING_STANDBY;
	if (has_waited_long(loop, relay->xact.lock_wait_start))
		return RELAY_AWAITING_LOCK;
	if (publisher_is_throttled(&relay->publishers[STREAM_LIVE]) ||
		publisher_is_throttled(&relay->publishers[STREAM_RETRY]))
		return RELAY_THROTTLED;
	if (previous == RELAY_FAILING && !relay->slot.idle &&
		!TimestampDifferenceExceeds(schedule_read(relay->slot.shared).started_at, GetCurrentTimestamp(),
									FAILING_GRACE_PERIOD_MS))
		return RELAY_FAILING;

	/* A new relay or sink keeps the state that its predecessor reported, until it has a result of its own. */
	if (previous == RELAY_RETRYING && has_work && !live_health->has_response)
		return RELAY_RETRYING;
	if (previous == RELAY_AWAITING_STANDBY && (has_work || relay->live_stream.read_requested) &&
		!durability_get_last_result())
		return RELAY_AWAITING_STANDBY;
	return RELAY_RUNNING;
}

static void
publish_status(Relay *relay)
{
	/* In the other phases the cursor is not loaded. */
	if (lifecycle_is_running(&relay->lifecycle) || lifecycle_is_draining(&relay->lifecycle))
	{
		Position lowest;

		if (log_cursor_get_lowest(&relay->cursor, &lowest))
			reporter_set_processed_below(&relay->reporter, lowest);
		reporter_set_counts(&relay->reporter, relay->checkpointer.journal.delivered,
							relay->topics.held_count);
		reporter_set_parked_lock_wait(&relay->reporter, relay->applier.lock_wait_start);
	}
	reporter_publish(&relay->reporter, get_reported_state(relay), relay->slot.idle);
}

/*
 * Write the journal, the history and the backlog, as far as they are due or "force" is set.  False if the
 * outbox was locked.
 */
static bool
write_checkpoint(Relay *relay, bool force)
{
	Checkpointer *checkpointer = &relay->checkpointer;
	bool journal_due = checkpointer_is_journal_due(checkpointer, force);
	bool measurement_due = checkpointer_is_measurement_due(checkpointer, force);
	bool caught_up = window_get_count(&relay->cursor.window) == 0 && !relay->reader.has_unread_events;
	const Outbox *outbox;

	if (journal_due || relay->topics.holds_changed)
		topic_table_publish(&relay->topics);
	if (!journal_due && !measurement_due && relay->reporter.history == NIL)
		return true;

	outbox = relay_xact_begin(&relay->xact);
	if (outbox == NULL)
		return false;
	if (journal_due)
		checkpointer_write_journal_if_changed(checkpointer, outbox);
	reporter_write_history(&relay->reporter, outbox);
	publish_status(relay);
	if (measurement_due || (journal_due && caught_up))
		checkpointer_measure_backlog(checkpointer, outbox);
	relay_xact_commit(&relay->xact);
	checkpointer_discard_recorded_handover(checkpointer);
	pgstat_report_stat(true);
	event_loop_skip_sleep(&relay->loop);
	return true;
}

/* When a relay must run again after this one has exited, even if nothing is committed; or 0. */
static TimestampTz
get_next_start_time(const Relay *relay)
{
	MonotonicTime now = relay->loop.now;
	bool may_send = relay->config.state == RELAY_RUNNING;
	bool must_poll = (may_send && relay->reader.prepared_ranges != NIL) ||
					 change_applier_has_work(&relay->applier) ||
					 releaser_has_skipped_events(&relay->releaser);
	MonotonicTime times[] = {relay->checkpointer.retention_due_at,
							 must_poll ? now + POLL_RESTART_INTERVAL : 0,
							 may_send ? topic_table_get_next_attempt_time(&relay->topics) : 0};
	MonotonicTime earliest = 0;

	for (size_t i = 0; i < lengthof(times); i++)
		if (times[i] != 0 && (earliest == 0 || times[i] < earliest))
			earliest = times[i];
	return earliest == 0 ? 0 : GetCurrentTimestamp() + (earliest - now);
}

/*
 * True if the end of the time slice must wait.  Recovery and one broker transaction may take longer than a
 * slice, and every successor would start them again.
 */
static bool
must_extend_time_slice(const Relay *relay)
{
	RelayState state = relay->reporter.report.state;

	return !relay->slot.idle && (state == RELAY_RUNNING || state == RELAY_THROTTLED) &&
		   !schedule_read(relay->slot.shared).start_blocked &&
		   (publisher_awaits_first_commit(&relay->publishers[STREAM_LIVE]) ||
			publisher_awaits_first_commit(&relay->publishers[STREAM_RETRY]));
}

static void
process_control_requests(Relay *relay)
{
	uint64 previous_generation = relay->slot.generation;
	RelayRequests requests;

	worker_process_signals();
	requests = relay_slot_pop_requests(&relay->slot);
	releaser_set_release_time(&relay->releaser, requests.release_at);
	log_reader_set_rewrite_lock(&relay->reader, &requests.rewrite);
	if (requests.write_journal)
		checkpointer_request_journal(&relay->checkpointer);

	if ((requests.exit && !must_extend_time_slice(relay)) || ShutdownRequestPending || !outbox_publish)
	{
		lifecycle_handle_event(&relay->lifecycle, LIFECYCLE_EXIT);
		lifecycle_set_drain_timeout(&relay->lifecycle, DRAIN_TIMEOUT);
	}
	else if (requests.generation != previous_generation)
		lifecycle_handle_event(&relay->lifecycle, LIFECYCLE_CONFIG_CHANGED);
	if (requests.apply_changes)
		change_applier_poll(&relay->applier);
}

static void
load_config(Relay *relay)
{
	const Outbox *outbox = relay_xact_begin(&relay->xact);

	if (outbox == NULL)
		return;
	relay->config_replaced |= relay->config.context != NULL;
	if (relay_config_load(&relay->config, &relay->slot, outbox))
		lifecycle_set_drain_timeout(&relay->lifecycle, DRAIN_TIMEOUT);
	reporter_set_name(&relay->reporter, outbox->name);
	if (relay_config_is_unauthorized(&relay->config))
		reporter_set_error(
			&relay->reporter,
			psprintf("the outbox's owner may not use cluster \"%s\"", relay->config.cluster_name),
			"Grant it USAGE on that foreign server.");

	/* Before the commit, which checks the owner's privilege only against a current configuration. */
	lifecycle_handle_event(&relay->lifecycle, LIFECYCLE_CONFIG_LOADED);
	relay_xact_commit(&relay->xact);
}

/*
 * True if a restore has yet to create the primary keys, without which the storage cannot be read.
 */
static bool
is_restore_in_progress(const Outbox *outbox)
{
	return !reader_can_open(outbox->storage.journal, SEGMENTS) ||
		   !reader_can_open(outbox->storage.log, SEGMENTS) || !reader_can_open(&outbox->storage.parked, 1) ||
		   (parked_runs_are_supported(outbox) && !reader_can_open(outbox->storage.runs, SEGMENTS));
}

static void
load_storage(Relay *relay)
{
	const Outbox *outbox = relay_xact_begin(&relay->xact);
	bool copied = relay->config.state == RELAY_COPIED;

	if (outbox == NULL)
		return;
	if (copied && is_restore_in_progress(outbox))
	{
		relay_xact_commit(&relay->xact);
		publish_status(relay);
		relay_slot_try_exit_suspended(
			&relay->slot, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESTORE_POLL_INTERVAL_MS));
		event_loop_skip_sleep(&relay->loop);
		return;
	}

	watermark_load_log_state(outbox);
	checkpointer_load(&relay->checkpointer, outbox, copied);
	log_cursor_reset(&relay->cursor, relay->checkpointer.journal.cursor);
	reporter_set_processed_below(&relay->reporter, relay->cursor.unread->ranges[0].first);
	relay_xact_raise_barrier_to_flush(&relay->xact);
	cursor_recovery_load(&relay->recovery, outbox);
	topic_table_reset(&relay->topics, !relay->config_replaced);
	change_applier_start(&relay->applier, copied);
	releaser_load(&relay->releaser, outbox);
	if (!copied)
		topic_table_load_holds(&relay->topics, outbox, relay->config.hold_keys);
	relay_xact_commit_barrier(&relay->xact);

	live_stream_start(&relay->live_stream);
	retry_stream_start(&relay->retry_stream);
	relay->config_replaced = false;
	relay->has_aborted_streams = false;
	lifecycle_handle_event(&relay->lifecycle, LIFECYCLE_STORAGE_LOADED);
	can_exit_immediately = false;
	WAIT_POINT("relay_after_load");
}

static void
confirm_rewrite_lock(void *arg)
{
	rewrite_guard_confirm(arg);
}

static void
write_covering_entry(void *arg)
{
	Relay *relay = arg;
	const Outbox *outbox = relay_xact_begin(&relay->xact);

	if (outbox == NULL)
		return;
	checkpointer_write_journal(&relay->checkpointer, outbox);
	relay_xact_commit(&relay->xact);
	event_loop_skip_sleep(&relay->loop);
}

static void
step_streams(Relay *relay)
{
	live_stream_step(&relay->live_stream, retry_stream_get_catch_up_deadline(&relay->retry_stream));
	if (!relay->checkpointer.has_inherited_batch)
		retry_stream_step(&relay->retry_stream);

	if (unlikely(relay->in_doubt.needs_entry) && lifecycle_is_running(&relay->lifecycle) &&
		!shortage_try_task(&relay->shortage, TASK_COVER, write_covering_entry, relay))
		checkpointer_waive_entry(&relay->checkpointer);
}

/* A batch that has yet to be recorded survives a load, but not an exit. */
static bool
are_streams_closed(const Relay *relay)
{
	return relay->publishers[STREAM_LIVE].state == PUBLISHER_CLOSED &&
		   retry_stream_is_closed(&relay->retry_stream) &&
		   (relay->retry_stream.batch == NULL || !lifecycle_is_exiting(&relay->lifecycle) ||
			relay_slot_has_failed(&relay->slot));
}

/* Does nothing before the first load, so that the previous relay's handover stays. */
static void
save_handover(Relay *relay)
{
	const char *topic = NULL;
	PositionSet *batch;

	if (relay->cursor.unread->count == 0)
		return;
	retry_stream_abort(&relay->retry_stream);
	batch = retry_stream_get_unrecorded(&relay->retry_stream, &topic);
	checkpointer_save_handover(&relay->checkpointer, !relay->publishers[STREAM_LIVE].transactional, batch,
							   topic);
}

OUTBOX_NORETURN static void
exit_failed(Relay *relay)
{
	save_handover(relay);

	/* With the state unchanged, so that consecutive failures count as one in the history. */
	reporter_publish(&relay->reporter, relay->reporter.report.state, false);
	proc_exit(1);
}

static void
handle_error(Relay *relay, const RelayError *error)
{
	if (relay_slot_has_failed(&relay->slot))
		exit_failed(relay);
	relay_slot_set_error(&relay->slot, error);
	relay_xact_disable(&relay->xact);
	window_unskip_unsent(&relay->cursor.window);
	lifecycle_handle_event(&relay->lifecycle, LIFECYCLE_EXIT);
	lifecycle_set_drain_timeout(&relay->lifecycle, DRAIN_TIMEOUT);
	if (!lifecycle_is_draining(&relay->lifecycle))
		exit_failed(relay);
}

static void
continue_draining(Relay *relay)
{
	if (lifecycle_has_drain_timed_out(&relay->lifecycle, 0) && !are_streams_closed(relay))
	{
		relay->has_aborted_streams = true;
		for (int i = 0; i < STREAM_COUNT; i++)
			publisher_withdraw(&relay->publishers[i]);
	}
	if (!are_streams_closed(relay))
		return;
	if (relay_slot_has_failed(&relay->slot))
		exit_failed(relay);
	if (in_doubt_clear_cover(&relay->in_doubt))
		checkpointer_mark_cursor_moved(&relay->checkpointer);
	if (write_checkpoint(relay, true))
	{
		reporter_set_shortage(&relay->reporter, NULL);
		publish_status(relay);
		lifecycle_handle_event(&relay->lifecycle, LIFECYCLE_DRAINED);
		can_exit_immediately = true;
	}
}

static void
exit_if_stopped(Relay *relay)
{
	bool timed_out = relay->lifecycle.phase == PHASE_EXITING &&
					 lifecycle_has_drain_timed_out(&relay->lifecycle, FINAL_JOURNAL_TIMEOUT);
	bool has_work =
		timed_out || live_stream_needs_read(&relay->live_stream) || relay->checkpointer.retention_ran_at == 0;

	if (timed_out)
		save_handover(relay);
	if (relay->lifecycle.phase != PHASE_STOPPED && !timed_out)
		return;
	schedule_record_drain(relay->slot.shared, !relay->has_aborted_streams);
	relay_slot_exit(&relay->slot, relay->config.generation, has_work, get_next_start_time(relay));
}

static void
record_inherited_batch(void *arg)
{
	Relay *relay = arg;

	checkpointer_record_inherited_batch(&relay->checkpointer, &relay->xact);
}

static void
write_checkpoint_if_due(void *arg)
{
	(void) write_checkpoint(arg, false);
}

static void
run_retention_if_due(void *arg)
{
	Relay *relay = arg;

	checkpointer_run_retention_if_due(&relay->checkpointer, &relay->xact);
}

static void
release_scheduled_events(void *arg)
{
	releaser_release_batch(arg);
}

/* The periodic work of PHASE_RUNNING.  A relay that may not send exits once that is done. */
static void
run_maintenance(Relay *relay)
{
	if (relay->checkpointer.has_inherited_batch)
		shortage_try_task(&relay->shortage, TASK_INHERITED_BATCH, record_inherited_batch, relay);
	shortage_try_task(&relay->shortage, TASK_CHECKPOINT, write_checkpoint_if_due, relay);
	shortage_try_task(&relay->shortage, TASK_RETENTION, run_retention_if_due, relay);
	if (shortage_poll(&relay->shortage) || relay->config.state == RELAY_RUNNING ||
		relay->xact.lock_wait_start != 0 || relay->checkpointer.has_inherited_batch ||
		relay->releaser.has_more)
		return;

	publish_status(relay);
	if (!retry_stream_try_record_outcome(&relay->retry_stream))
		return;
	change_applier_step(&relay->applier);
	if (!change_applier_is_busy(&relay->applier) && write_checkpoint(relay, true))
	{
		relay_slot_try_exit_suspended(&relay->slot, get_next_start_time(relay));
		event_loop_skip_sleep(&relay->loop);
	}
}

static bool
is_idle(const Relay *relay)
{
	PublisherState retry_state = relay->publishers[STREAM_RETRY].state;

	return lifecycle_is_running(&relay->lifecycle) && !live_stream_needs_read(&relay->live_stream) &&
		   window_get_count(&relay->cursor.window) == 0 && relay->retry_stream.batch == NULL &&
		   !change_applier_is_busy(&relay->applier) && !relay->releaser.has_more &&
		   (retry_state == PUBLISHER_CLOSED || retry_state == PUBLISHER_READY);
}

/* Any step can change the phase, so one iteration may pass through several. */
static void
run_iteration(void *arg)
{
	Relay *relay = arg;
	const Lifecycle *lifecycle = &relay->lifecycle;

	process_control_requests(relay);
	if (lifecycle_needs_config(lifecycle))
		load_config(relay);
	if (lifecycle_is_running(lifecycle) && releaser_poll(&relay->releaser))
		shortage_try_task(&relay->shortage, TASK_RELEASE, release_scheduled_events, &relay->releaser);
	if ((lifecycle_is_running(lifecycle) || lifecycle_is_draining(lifecycle)) &&
		rewrite_guard_poll(&relay->guard))
		shortage_try_task(&relay->shortage, TASK_REWRITE_LOCK, confirm_rewrite_lock, &relay->guard);
	if (lifecycle_is_draining(lifecycle) ||
		(lifecycle_is_running(lifecycle) && relay->config.state == RELAY_RUNNING))
		step_streams(relay);

	if (lifecycle_is_running(lifecycle))
		run_maintenance(relay);
	else if (lifecycle_is_draining(lifecycle))
		continue_draining(relay);

	if (lifecycle_is_exiting(lifecycle))
		exit_if_stopped(relay);
	if (lifecycle->phase == PHASE_LOADING)
		load_storage(relay);

	/* Before the streams, whose writes may fail again. */
	if (lifecycle_is_running(lifecycle) && relay->slot.shared->retention.disk_full)
		shortage_try_task(&relay->shortage, TASK_RETENTION, run_retention_if_due, relay);

	relay_slot_set_idle(&relay->slot, is_idle(relay));
	publish_status(relay);
}

static void
wait_for_work(Relay *relay)
{
	MonotonicTime paused_until = retry_stream_get_catch_up_deadline(&relay->retry_stream);
	pgsocket sockets[STREAM_COUNT];
	int socket_count = 0;
	uint64 socket_epoch = 0;

	if (relay->config.state == RELAY_RUNNING &&
		live_stream_is_waiting_for_commit(&relay->live_stream, paused_until) &&
		!schedule_listen(relay->slot.shared))
		return;

	for (int i = 0; i < STREAM_COUNT; i++)
	{
		socket_epoch += relay->publishers[i].epoch;
		if (relay->publishers[i].sink)
			sockets[socket_count++] = sink_get_wait_socket(relay->publishers[i].sink);
	}
	event_loop_wait(&relay->loop, sockets, socket_count, socket_epoch);
}

/* The slot has been acquired.  Allocates in the current context. */
static void
init_modules(Relay *relay)
{
	Publisher *live_publisher = &relay->publishers[STREAM_LIVE];
	Publisher *retry_publisher = &relay->publishers[STREAM_RETRY];

	event_loop_init(&relay->loop);
	lifecycle_init(&relay->lifecycle, &relay->loop);
	log_cursor_init(&relay->cursor);
	in_doubt_init(&relay->in_doubt);
	reporter_init(&relay->reporter, &relay->loop, relay->slot.shared);
	shortage_init(&relay->shortage, &relay->reporter);
	relay_xact_init(&relay->xact, &relay->lifecycle, &relay->slot, &relay->config);
	topic_table_init(&relay->topics, &relay->reporter);
	key_blocker_init(&relay->blocker, &relay->config);
	checkpointer_init(&relay->checkpointer, &relay->cursor, &relay->in_doubt, &relay->reporter);
	releaser_init(&relay->releaser, &relay->xact);
	publisher_init(live_publisher, STREAM_LIVE, &relay->lifecycle, &relay->config, &relay->reporter,
				   (PublisherCallbacks){window_acknowledge, window_return, &relay->cursor.window});
	publisher_init(retry_publisher, STREAM_RETRY, &relay->lifecycle, &relay->config, &relay->reporter,
				   (PublisherCallbacks){retry_stream_acknowledge, retry_stream_return, &relay->retry_stream});
	log_reader_init(&relay->reader, &relay->slot, &relay->cursor, &relay->checkpointer);
	change_applier_init(&relay->applier, &relay->xact, &relay->checkpointer, &relay->topics, &relay->blocker);
	cursor_recovery_init(&relay->recovery, &relay->config, &relay->xact, &relay->reader);
	live_stream_init(&relay->live_stream, live_publisher, &relay->recovery, &relay->topics, &relay->blocker);
	retry_stream_init(&relay->retry_stream, retry_publisher, live_publisher, &relay->recovery,
					  &relay->applier);
	rewrite_guard_init(&relay->guard, &relay->live_stream, &relay->retry_stream);
}

void
outbox_relay_main(Datum argument)
{
	/* Static, since exit callbacks use it. */
	static Relay relay;

	/* A cancel is meant for queries, and here would only repeat events. */
	pqsignal(SIGINT, SIG_IGN);

	relay_slot_acquire(&relay.slot);
	worker_connect(handle_sigterm);
	SetConfigOption("lock_timeout", LOCK_TIMEOUT_VALUE, PGC_SUSET, PGC_S_OVERRIDE);

	MemoryContextSwitchTo(TopMemoryContext);
	init_modules(&relay);
	for (;;)
	{
		RelayError error;

		event_loop_begin_iteration(&relay.loop);
		if (relay_error_try(run_iteration, &relay, CATCH_ALL, &error))
			wait_for_work(&relay);
		else
			handle_error(&relay, &error);
	}
}
