/*
 * releaser.c
 *		Appends scheduled events to the log when they are due.
 *
 * One transaction deletes a batch of rows and writes their events to the log, so each event enters the log
 * once, and is from then on like any other.
 *
 * The cursor is a key in the index on (deliver_at, sequence).  Scans start there, so they do not pass the
 * dead entries of earlier releases again.  Every row is at or above the cursor, unless it is:
 *
 * - of a transaction that has committed or been prepared since the last scan.  That transaction has reported
 *   its lowest key in shared memory, and lowered release_at.
 * - due, but was being inserted or deleted when the scan passed it.  That transaction is a Blocker, and is
 *   polled until it has ended.
 *
 * A release takes its snapshot first, then lowers the cursor for both cases, and moves only rows that the
 * snapshot sees.  So if it moves an event, it has also found all that were committed before that one.
 */
#include "postgres.h"

#include "compat.h"

#include "access/transam.h"
#include "access/xact.h"
#include "relay/releaser.h"
#include "storage/procarray.h"
#include "storage/scheduled.h"
#include "storage/scheduled_release.h"
#include "storage/watermark.h"
#include "util/wait_point.h"
#include "utils/timestamp.h"

/* Between releases that each leave nothing due.  It limits the transaction ids that they use. */
#define MIN_RELEASE_INTERVAL MILLISECONDS(2)

#define MAX_BLOCKER_POLL_INTERVAL MILLISECONDS(100)

typedef struct Blocker
{
	TransactionId xid;	 /* the hash key; invalid for several transactions that have locked a row */
	ScheduledKey lowest; /* of the rows that were skipped for it */
} Blocker;

static void
on_transaction_event(XactEvent event, void *arg)
{
	Releaser *releaser = arg;

	if (releaser->reservation == NULL || (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT))
		return;
	watermark_release(releaser->reservation,
					  event == XACT_EVENT_COMMIT ? OUTCOME_COMMITTED : OUTCOME_ABORTED);
	releaser->reservation = NULL;
}

void
releaser_init(Releaser *releaser, RelayXact *xact)
{
	*releaser = (Releaser){.loop = xact->loop, .xact = xact, .shared = xact->slot->shared};
	RegisterXactCallback(on_transaction_event, releaser);
}

static void
clear_blockers(Releaser *releaser)
{
	hash_destroy(releaser->blockers);
	releaser->blockers = NULL;
}

void
releaser_load(Releaser *releaser, const Outbox *outbox)
{
	const RelayConfig *config = releaser->xact->config;

	clear_blockers(releaser);
	releaser->has_more = false;
	releaser->enabled = config->state != RELAY_COPIED && scheduled_is_supported(outbox);
	if (releaser->enabled)
		releaser->cursor = release_state_load(releaser->shared, config->generation);
	else
		release_state_disable(releaser->shared);
	event_loop_skip_sleep(releaser->loop);
}

static void
record_blocker(TransactionId xid, ScheduledKey key, void *arg)
{
	Releaser *releaser = arg;
	HASHCTL control = {.keysize = sizeof(TransactionId), .entrysize = sizeof(Blocker)};
	Blocker *blocker;
	bool found;

	if (releaser->blockers == NULL)
		releaser->blockers = hash_create("outbox release blockers", 16, &control, HASH_ELEM | HASH_BLOBS);
	blocker = hash_search(releaser->blockers, &xid, HASH_ENTER, &found);
	blocker->lowest = found ? release_state_min_key(blocker->lowest, key) : key;
	if (!found && TransactionIdIsValid(xid))
		releaser->blocker_found_at = releaser->loop->now;
}

/* The commit log answers in constant time, while the list of transactions has every prepared one. */
static bool
is_in_progress(TransactionId xid)
{
	return TransactionIdIsNormal(xid) &&
		   ((!TransactionIdDidCommit(xid) && !TransactionIdDidAbort(xid)) || TransactionIdIsInProgress(xid));
}

/* Lower the cursor to the rows of the blockers that have ended, and remove those. */
static void
recheck_blockers(Releaser *releaser)
{
	HASH_SEQ_STATUS scan;
	Blocker *blocker;

	releaser->blockers_polled_at = releaser->loop->now;
	if (releaser->blockers == NULL)
		return;
	hash_seq_init(&scan, releaser->blockers);
	while ((blocker = hash_seq_search(&scan)) != NULL)
	{
		if (is_in_progress(blocker->xid))
			continue;
		releaser->cursor = release_state_min_key(releaser->cursor, blocker->lowest);
		hash_search(releaser->blockers, &blocker->xid, HASH_REMOVE, NULL);
	}
	if (hash_get_num_entries(releaser->blockers) == 0)
		clear_blockers(releaser);
}

/* Blockers are polled less often the longer ago the last one was found. */
static bool
is_blocker_poll_due(const Releaser *releaser)
{
	MonotonicTime polled_at = releaser->blockers_polled_at;
	MonotonicTime interval = MILLISECONDS(1) + (polled_at - releaser->blocker_found_at) / 8;

	return event_loop_is_due(releaser->loop, polled_at + Min(interval, MAX_BLOCKER_POLL_INTERVAL));
}

bool
releaser_poll(Releaser *releaser)
{
	TimestampTz due_at;
	TimestampTz now;

	if (!releaser->enabled)
		return false;
	while (releaser->blockers && is_blocker_poll_due(releaser))
		recheck_blockers(releaser);

	due_at = Min(releaser->release_at, releaser->cursor.deliver_at);
	if (likely(due_at == DT_NOEND))
		return false;
	now = GetCurrentTimestamp();
	if (due_at <= now)
		return event_loop_is_due(releaser->loop, releaser->not_before);
	releaser->has_more = false;
	event_loop_wake_after(releaser->loop, Min(due_at, now + RELEASE_CLOCK_POLL_INTERVAL) - now);
	return false;
}

bool
releaser_has_skipped_events(const Releaser *releaser)
{
	return releaser->enabled &&
		   (releaser->blockers || releaser->cursor.deliver_at < schedule_read(releaser->shared).release_at);
}

/* The key from which a successor must scan, since it does not inherit the blockers. */
static ScheduledKey
get_lowest_key(const Releaser *releaser)
{
	ScheduledKey lowest = releaser->cursor;
	HASH_SEQ_STATUS scan;
	Blocker *blocker;

	if (releaser->blockers == NULL)
		return lowest;
	hash_seq_init(&scan, releaser->blockers);
	while ((blocker = hash_seq_search(&scan)) != NULL)
		lowest = release_state_min_key(lowest, blocker->lowest);
	return lowest;
}

void
releaser_release_batch(Releaser *releaser)
{
	OutboxShared *shared = releaser->shared;
	const Outbox *outbox = relay_xact_begin_log_read(releaser->xact);
	ReleaseRequest request = {.record_blocker = record_blocker, .arg = releaser};
	ScheduledKey next;

	releaser->has_more = false;
	if (outbox == NULL)
		return;

	/* After a change of the generation the outbox may be a copy, and the next load decides. */
	if (watermark_read(shared).generation != releaser->xact->config->generation ||
		!scheduled_release_try_lock(outbox, shared))
	{
		relay_xact_commit(releaser->xact);
		releaser->not_before = releaser->loop->now + LOCK_RETRY_INTERVAL;
		event_loop_wake_after(releaser->loop, LOCK_RETRY_INTERVAL);
		return;
	}

	releaser->cursor = release_state_min_key(releaser->cursor, release_state_pop_committed(shared));
	recheck_blockers(releaser);
	request.from = releaser->cursor;
	request.now = GetCurrentTimestamp();
	request.reservation = releaser->reservation = watermark_allocate_reservation();
	next = scheduled_release_batch(outbox, shared, &request);
	if (request.reservation->shared)
		WAIT_POINT("release_before_commit");
	relay_xact_commit(releaser->xact);

	releaser->cursor = next;
	releaser->has_more = next.deliver_at <= request.now;
	releaser->not_before = releaser->has_more ? 0 : releaser->loop->now + MIN_RELEASE_INTERVAL;
	release_state_record_scan(shared, get_lowest_key(releaser), next.deliver_at);
	event_loop_skip_sleep(releaser->loop);
}
