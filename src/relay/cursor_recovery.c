/*
 * cursor_recovery.c
 *		Exactly-once delivery: writes the cursor to the broker, and recovers it when a publisher opens.
 *
 * Each broker transaction carries a CursorRecord of what it completes, so the broker knows of deliveries that
 * the journal and the parked events lost in a crash.  A new sink fences its predecessor, reads that record,
 * and merges it into the journal.
 *
 * The record may come from a future that a restore or a failover has undone, or from a clone of this server.
 * Its positions could then name events that were never sent.  So it is trusted only if this database has the
 * very event that it names as the last, or has just been promoted from the timeline that wrote it.  Ignoring
 * it can repeat events, but loses none.
 *
 * That event may expire once the journal has passed it, and a prepared transaction's events can
 * be sent later still, with lower positions.  A record of such late events also names the highest of them,
 * and is written only when the journal has everything else.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "relay/cursor_recovery.h"
#include "storage/parked.h"
#include "storage/scan.h"
#include "storage/watermark.h"
#include "util/wait_point.h"

void
cursor_recovery_init(CursorRecovery *recovery, RelayConfig *config, RelayXact *xact, LogReader *reader)
{
	*recovery = (CursorRecovery){.loop = xact->loop,
								 .shared = xact->slot->shared,
								 .config = config,
								 .xact = xact,
								 .reporter = reader->checkpointer->reporter,
								 .checkpointer = reader->checkpointer,
								 .cursor = reader->cursor,
								 .reader = reader};
}

/* The caller sets record.delivered to the events that this commit delivers and the journal does not count
 * yet. */
static void
begin_commit(const JournalEntry *journal, Publisher *publisher, CursorRecord record)
{
	record.instance_id = shared_get_instance_id();
	record.timeline = GetWALInsertionTimeLine();
	record.delivered += journal->delivered;
	record.parked = journal->parked;
	record.skew = journal->skew;
	if (record.last != 0)
		WAIT_POINT("relay_before_broker_commit");
	publisher_begin_commit(publisher, cursor_record_encode(&record));
}

static void
commit_with_journal(CursorRecovery *recovery, const Outbox *outbox, bool has_broker_cursor)
{
	checkpointer_set_broker_cursor(recovery->checkpointer, has_broker_cursor);
	checkpointer_write_journal(recovery->checkpointer, outbox);
	relay_xact_commit_barrier(recovery->xact);
	event_loop_skip_sleep(recovery->loop);
}

/* True once a durable journal entry includes all of the live stream's earlier commits. */
static bool
try_sync_journal(CursorRecovery *recovery)
{
	if (recovery->has_unjournaled_commit)
	{
		const Outbox *outbox = relay_xact_begin(recovery->xact);

		if (outbox == NULL)
			return false;
		commit_with_journal(recovery, outbox, true);
		recovery->journal_lsn = recovery->xact->barrier_lsn;
		recovery->has_unjournaled_commit = false;
	}
	return durability_poll(&recovery->durability, recovery->loop, recovery->journal_lsn);
}

void
cursor_recovery_commit_window(CursorRecovery *recovery, Publisher *publisher)
{
	LogCursor *cursor = recovery->cursor;
	CursorRecord record = {.positions = cursor->unread};

	if (cursor->last_sent >= recovery->last_committed)
	{
		recovery->last_committed = cursor->last_sent;
		recovery->last_committed_id = cursor->last_sent_id;
		durability_cancel(&recovery->durability);
	}
	else if (try_sync_journal(recovery))
	{
		record.late = cursor->last_sent;
		record.late_id = cursor->last_sent_id;
	}
	else
		return;

	record.last = recovery->last_committed;
	record.last_id = recovery->last_committed_id;
	for (uint64 i = cursor->window.tail; i < cursor->window.head; i++)
		record.delivered += window_get_entry(&cursor->window, i)->state != ENTRY_SKIPPED;
	log_cursor_clear_last_sent(cursor);
	recovery->has_unjournaled_commit = true;
	begin_commit(&recovery->checkpointer->journal, publisher, record);
}

void
cursor_recovery_commit_batch(CursorRecovery *recovery, Publisher *publisher, CursorRecord batch)
{
	begin_commit(&recovery->checkpointer->journal, publisher, batch);
}

int64
cursor_recovery_count_finished(const CursorRecovery *recovery, const Outbox *outbox)
{
	ParkedCounts counts = parked_counts_read(outbox);

	return recovery->checkpointer->journal.parked - counts.waiting - counts.dead;
}

static bool
has_event(const Outbox *outbox, Position position, const pg_uuid_t *id)
{
	ScanFilter filter = scan_make_filter();
	const ScannedEvent *found;
	EventScan *scan;
	bool matches;

	filter.first = filter.last = position;
	filter.statuses |= STATUS_DISCARDED;
	filter.includes_stubs = true;
	scan = scan_begin(outbox, &filter);
	found = scan_next(scan);
	matches = found && memcmp(&found->event.id, id, sizeof(pg_uuid_t)) == 0;
	scan_end(scan);
	return matches;
}

/* The last position up to which the record describes this database's events; 0 if there is none. */
static Position
get_trusted_limit(OutboxShared *shared, const Outbox *outbox, const CursorRecord *record)
{
	LogState log = watermark_read(shared).log;

	if (has_event(outbox, record->last, &record->last_id))
		return record->last;
	if (record->timeline != 0 && record->timeline == watermark_get_promoted_timeline())
		return Min(record->last, Min(log.first_issued, log.next_position) - 1);
	return record->late != 0 && has_event(outbox, record->late, &record->late_id) ? record->late : 0;
}

static void
merge_live_record(CursorRecovery *recovery, const Outbox *outbox, const CursorRecord *record)
{
	Checkpointer *checkpointer = recovery->checkpointer;
	Position limit;

	/* The record also passes events that were parked, which is valid only if their parking has survived. */
	if (record->parked > checkpointer->journal.parked)
		return;
	limit = get_trusted_limit(recovery->shared, outbox, record);
	if (limit == 0)
		return;
	log_cursor_intersect(recovery->cursor,
						 positions_union(record->positions, positions_between(limit + 1, LAST_POSITION)));
	checkpointer_raise_delivered(checkpointer, record->delivered);

	/* The journal's skew must cover all events that it passes, and this relay has not read these. */
	checkpointer_raise_skew(checkpointer, record->skew);
}

/* Send nothing more until outbox_resume() is called. */
static void
halt_relay(CursorRecovery *recovery, const char *message, const char *hint)
{
	relay_config_halt(recovery->config, recovery->shared);
	reporter_set_error(recovery->reporter, message, hint);
	reporter_count_failure(recovery->reporter);
	lifecycle_handle_event(recovery->xact->lifecycle, LIFECYCLE_RESTART);
}

void
cursor_recovery_load(CursorRecovery *recovery, const Outbox *outbox)
{
	Checkpointer *checkpointer = recovery->checkpointer;
	RelayState state = recovery->config->state;
	bool ends_halt = state == RELAY_RUNNING && schedule_read(recovery->shared).required_resumes != 0;

	/* The broker's cursor cannot be ahead then, and so the outbox may resume on another cluster. */
	bool is_journal_complete = state == RELAY_PAUSED && checkpointer_has_broker_cursor(checkpointer) &&
							   in_doubt_is_empty(checkpointer->in_doubt);

	if (!ends_halt && !is_journal_complete)
		return;
	checkpointer_set_broker_cursor(checkpointer, false);
	checkpointer_write_journal(checkpointer, outbox);
	if (ends_halt)
		schedule_clear_halt(recovery->shared);
}

/* This and the next two functions commit the caller's transaction.  "record" is NULL if there is none. */
static void
check_cursor_owner(CursorRecovery *recovery, const Outbox *outbox, Publisher *publisher,
				   const CursorRecord *record)
{
	bool has_broker_cursor = checkpointer_has_broker_cursor(recovery->checkpointer);
	bool has_other_owner = has_broker_cursor && record && record->instance_id != shared_get_instance_id();

	publisher_close(publisher);
	if (has_other_owner)
		halt_relay(
			recovery, "fenced: another server with the same outbox is sending to this cluster",
			"Stop the other server, or set outbox.publish = off there. Then call outbox_resume() here.");
	else
		publisher_open(publisher, PUBLISHER_RECOVERING);

	/* Another server's records must not count as this server's progress, even after a restart. */
	commit_with_journal(recovery, outbox, has_broker_cursor && !has_other_owner);
}

static void
recover_live_stream(CursorRecovery *recovery, const Outbox *outbox, Publisher *publisher,
					const CursorRecord *record)
{
	bool has_broker_cursor = checkpointer_has_broker_cursor(recovery->checkpointer);

	if (has_broker_cursor && record == NULL)
	{
		publisher_close(publisher);
		halt_relay(
			recovery, psprintf("the cursor in topic \"%s\" is gone", recovery->config->cursor_topic),
			"If the topic was deleted or the cluster changed, call outbox_resume(). Delivery then goes on "
			"from the journal, and may repeat the last second's events.");
		relay_xact_commit(recovery->xact);
		return;
	}
	if (has_broker_cursor)
		merge_live_record(recovery, outbox, record);
	WAIT_POINT("relay_during_recovery");

	commit_with_journal(recovery, outbox, has_broker_cursor);
	recovery->last_committed = 0;
	log_cursor_clear_last_sent(recovery->cursor);
	log_reader_mark_unread_events(recovery->reader);
	recovery->journal_lsn = recovery->xact->barrier_lsn;
	if (recovery->config->exactly_once)
		publisher_set_state(publisher, PUBLISHER_SYNCING);
	else
	{
		publisher_close(publisher);
		publisher_open(publisher, PUBLISHER_RECOVERING_RETRY);
	}
}

static void
recover_retry_stream(CursorRecovery *recovery, const Outbox *outbox, Publisher *publisher,
					 const CursorRecord *record)
{
	/* If a restore has undone earlier batches, they are sent again, and this one must follow them. */
	bool is_trusted = record && record->positions->count > 0 &&
					  record->finished_count <= cursor_recovery_count_finished(recovery, outbox) &&
					  get_trusted_limit(recovery->shared, outbox, record) == record->last;

	if (is_trusted && !checkpointer_try_record_earlier_batch(recovery->checkpointer, recovery->xact, outbox,
															 record->positions, record->topic))
	{
		relay_xact_commit(recovery->xact);
		return;
	}
	WAIT_POINT("relay_during_recovery");
	if (publisher->stream == STREAM_RETRY)
	{
		commit_with_journal(recovery, outbox, checkpointer_has_broker_cursor(recovery->checkpointer));
		publisher_set_state(publisher, PUBLISHER_READY);
		return;
	}

	/* exactly_once is off, and the journal now has all that the broker knew. */
	commit_with_journal(recovery, outbox, false);
	schedule_set_owns_cursor(recovery->shared, false);
	publisher_close(publisher);
}

static void
process_recovered_record(CursorRecovery *recovery, Publisher *publisher)
{
	const Outbox *outbox;
	CursorRecord *record;
	Bytes encoded;

	if (!sink_get_recovered_cursor(publisher->sink, &encoded) ||
		(outbox = relay_xact_begin(recovery->xact)) == NULL)
		return;
	record = cursor_record_decode(encoded);
	if (publisher->state == PUBLISHER_CHECKING_OWNER)
		check_cursor_owner(recovery, outbox, publisher, record);
	else if (publisher->stream == STREAM_LIVE && publisher->state == PUBLISHER_RECOVERING)
		recover_live_stream(recovery, outbox, publisher, record);
	else
		recover_retry_stream(recovery, outbox, publisher, record);
}

/* The claim overwrites the recovered record, so the journal entry that includes it must be durable first. */
static void
begin_claim(CursorRecovery *recovery, Publisher *publisher)
{
	if (!durability_poll(&recovery->durability, recovery->loop, recovery->journal_lsn))
		return;
	WAIT_POINT("relay_before_claim");

	/* The window is empty and last_sent is 0, so this record completes no event. */
	cursor_recovery_commit_window(recovery, publisher);
	publisher_set_state(publisher, PUBLISHER_CLAIMING);
}

static void
finish_claim(CursorRecovery *recovery, Publisher *publisher)
{
	const Outbox *outbox;

	if ((publisher->committing && !publisher_poll_commit(publisher)) ||
		(outbox = relay_xact_begin(recovery->xact)) == NULL)
		return;
	schedule_set_owns_cursor(recovery->shared, true);
	commit_with_journal(recovery, outbox, true);
	publisher_record_response(publisher);
	publisher_set_state(publisher, PUBLISHER_READY);
}

static PublisherState
choose_initial_state(const CursorRecovery *recovery, const Publisher *publisher)
{
	if (!cursor_recovery_is_needed(recovery))
		return PUBLISHER_READY;
	if (publisher->stream == STREAM_LIVE && !publisher->health.cursor_is_ours &&
		schedule_read(recovery->shared).owns_cursor)
		return PUBLISHER_CHECKING_OWNER;
	return PUBLISHER_RECOVERING;
}

bool
cursor_recovery_prepare_publisher(CursorRecovery *recovery, Publisher *publisher)
{
	if (publisher->state == PUBLISHER_CLOSED &&
		event_loop_is_due(recovery->loop, publisher->health.reopen_at))
		publisher_open(publisher, choose_initial_state(recovery, publisher));
	if (publisher->failed)
		return false;

	switch (publisher->state)
	{
		case PUBLISHER_CHECKING_OWNER:
		case PUBLISHER_RECOVERING:
		case PUBLISHER_RECOVERING_RETRY:
			process_recovered_record(recovery, publisher);
			break;
		case PUBLISHER_SYNCING:
			begin_claim(recovery, publisher);
			break;
		case PUBLISHER_CLAIMING:
			finish_claim(recovery, publisher);
			break;
		case PUBLISHER_CLOSED:
		case PUBLISHER_READY:
			break;
	}
	return publisher->state == PUBLISHER_READY;
}

void
cursor_recovery_cancel(CursorRecovery *recovery)
{
	durability_cancel(&recovery->durability);
	log_cursor_clear_last_sent(recovery->cursor);
}
