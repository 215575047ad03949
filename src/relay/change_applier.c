/*
 * change_applier.c
 *		Acts on the retries, discards, skips and erasures of parked events, while the live stream goes on.
 *
 * A command only changes the states of rows, any number of them, and announces that it has.  From then on
 * the live stream looks every key up, so it is right whatever the change was.  Meanwhile, in bounded steps:
 *
 * - the topics that have retrying rows are given to the retry stream;
 * - discarding rows are finished, which releases rows that they have blocked;
 * - blocked rows that nothing precedes any more are released;
 * - held topics that have no events left are released.
 *
 * Then the key blocker's filter is rebuilt.  A starting relay does the same, so none of this state is stored.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/change_applier.h"
#include "storage/parked_keys.h"
#include "utils/timestamp.h"

#define ROWS_PER_STEP 2048
#define TOPICS_PER_STEP 128

#define MIN_REBUILD_INTERVAL MILLISECONDS(200)
#define LOCK_POLL_INTERVAL MILLISECONDS(100)

void
change_applier_init(ChangeApplier *applier, RelayXact *xact, Checkpointer *checkpointer, TopicTable *topics,
					KeyBlocker *blocker)
{
	*applier = (ChangeApplier){
		.loop = xact->loop, .xact = xact, .checkpointer = checkpointer, .topics = topics, .blocker = blocker};
}

static void
request_pass(RowPass *pass)
{
	pass->remaining_count = pass->cursor.topic[0] == '\0' ? 1 : 2;
}

static void
finish_pass(RowPass *pass)
{
	*pass = (RowPass){.remaining_count = pass->remaining_count - 1};
}

static void
request_all_passes(ChangeApplier *applier)
{
	key_blocker_invalidate_filter(applier->blocker);
	applier->filter_is_stale = true;
	request_pass(&applier->retrying);
	request_pass(&applier->discarding);
	if (applier->blocker->config->hold_keys)
		request_pass(&applier->blocked);
}

void
change_applier_start(ChangeApplier *applier, bool is_copy)
{
	change_applier_init(applier, applier->xact, applier->checkpointer, applier->topics, applier->blocker);
	applier->enabled = !is_copy;
	if (applier->enabled)
		request_all_passes(applier);
}

void
change_applier_poll(ChangeApplier *applier)
{
	if (likely(!schedule_pop_dead_letter_change(applier->checkpointer->shared)) || !applier->enabled)
		return;
	request_all_passes(applier);
	applier->unchecked_topic_count = applier->topics->active_count;
	checkpointer_mark_parked_changed(applier->checkpointer);
	event_loop_skip_sleep(applier->loop);
}

bool
change_applier_try_lock(ChangeApplier *applier, const Outbox *outbox)
{
	if (!parked_try_lock(outbox->relid))
	{
		if (applier->lock_wait_start == 0)
			applier->lock_wait_start = GetCurrentTimestamp();
		return false;
	}
	applier->lock_wait_start = 0;

	/* A transaction announces its change before it releases the lock. */
	change_applier_poll(applier);
	return true;
}

void
change_applier_record_empty_queue(ChangeApplier *applier)
{
	applier->filter_is_stale |= applier->blocker->filter != NULL;
}

static void
find_retrying_topics(ChangeApplier *applier, const Outbox *outbox)
{
	RowPass *pass = &applier->retrying;
	List *topics = parked_rows_list_next_topics(outbox, NULL, PARKED_RETRYING, &pass->cursor, ROWS_PER_STEP);
	ListCell *cell;

	foreach (cell, topics)
	{
		const WaitingTopic *waiting = lfirst(cell);

		topic_table_record_queued(applier->topics,
								  topic_table_find(applier->topics, bytes_of_cstring(waiting->name)),
								  waiting->first);
	}
	if (pass->cursor.topic[0] == '\0')
		finish_pass(pass);
}

static int
read_next_rows(RowPass *pass, const Outbox *outbox, ParkedState state, ParkedKey **rows)
{
	int count = parked_rows_read_keys(outbox, state, &pass->cursor, ROWS_PER_STEP, rows);

	if (count < ROWS_PER_STEP)
		finish_pass(pass);
	return count;
}

static void
release_chains(ChangeApplier *applier, const Outbox *outbox, const ParkedKey *keys, int count)
{
	ParkedKey *rows;
	int row_count = parked_keys_find_releasable(outbox, keys, count, &rows);

	parked_rows_set_state(outbox, parked_keys_get_positions(rows, row_count), PARKED_RETRYING);
	for (int i = 0; i < row_count; i++)
		topic_table_record_queued(applier->topics, topic_table_find(applier->topics, rows[i].topic),
								  rows[i].position);
}

/* False if there were none. */
static bool
finish_discards(ChangeApplier *applier, const Outbox *outbox)
{
	ParkedKey *rows;
	int count = read_next_rows(&applier->discarding, outbox, PARKED_DISCARDING, &rows);

	if (count == 0)
		return false;
	parked_rows_set_state(outbox, parked_keys_get_positions(rows, count), PARKED_DISCARDED);
	release_chains(applier, outbox, rows, count);

	/* The next step passes these rows' index entries again, and marks them dead for every later scan. */
	if (count == ROWS_PER_STEP && bytes_equal(rows[0].topic, rows[count - 1].topic))
		applier->discarding.cursor.position = rows[0].position - 1;

	/* Retention looks for finished rows only when the journal has advanced. */
	checkpointer_write_journal(applier->checkpointer, outbox);
	return true;
}

static void
sweep_blocked_rows(ChangeApplier *applier, const Outbox *outbox)
{
	ParkedKey *rows;
	int count = read_next_rows(&applier->blocked, outbox, PARKED_BLOCKED, &rows);

	release_chains(applier, outbox, rows, count);
}

static void
release_empty_topics(ChangeApplier *applier, const Outbox *outbox)
{
	TopicTable *topics = applier->topics;

	applier->unchecked_topic_count = Min(applier->unchecked_topic_count, topics->active_count);
	for (int i = 0; i < TOPICS_PER_STEP && applier->unchecked_topic_count > 0; i++)
	{
		RelayTopic *topic = topic_table_rotate_active(topics);

		applier->unchecked_topic_count--;
		if (topic->has_queued &&
			!parked_has_queued(outbox, topic->report.name, applier->blocker->config->hold_keys))
			topic_table_release(topics, topic);
	}
}

static bool
has_unfinished_pass(const ChangeApplier *applier)
{
	return applier->retrying.remaining_count > 0 || applier->discarding.remaining_count > 0 ||
		   applier->blocked.remaining_count > 0 || applier->unchecked_topic_count > 0;
}

bool
change_applier_has_work(const ChangeApplier *applier)
{
	return applier->filter_is_stale || has_unfinished_pass(applier);
}

/* True if discards were finished. */
static bool
continue_passes(ChangeApplier *applier, const Outbox *outbox)
{
	bool has_discarded = applier->discarding.remaining_count > 0 && finish_discards(applier, outbox);

	if (applier->retrying.remaining_count > 0)
		find_retrying_topics(applier, outbox);
	if (applier->blocked.remaining_count > 0)
		sweep_blocked_rows(applier, outbox);
	release_empty_topics(applier, outbox);
	if (!has_unfinished_pass(applier) && applier->next_rebuild_at <= applier->loop->now)
	{
		key_blocker_rebuild_filter(applier->blocker, outbox);
		applier->filter_is_stale = false;
		applier->next_rebuild_at = applier->loop->now + MIN_REBUILD_INTERVAL;
	}
	return has_discarded;
}

void
change_applier_step(ChangeApplier *applier)
{
	EventLoop *loop = applier->loop;
	const Outbox *outbox;

	if (likely(!change_applier_has_work(applier)) || !event_loop_is_due(loop, applier->next_step_at) ||
		(!has_unfinished_pass(applier) && !event_loop_is_due(loop, applier->next_rebuild_at)) ||
		(outbox = relay_xact_begin(applier->xact)) == NULL)
		return;

	event_loop_skip_sleep(loop);
	if (!change_applier_try_lock(applier, outbox))
		applier->next_step_at = loop->now + LOCK_POLL_INTERVAL;
	else if (continue_passes(applier, outbox))
	{
		/* A failover must not undo a discard after a later event of its key has been sent. */
		relay_xact_commit_barrier(applier->xact);
		key_blocker_set_discard_lsn(applier->blocker, applier->xact->barrier_lsn);
		return;
	}
	relay_xact_commit(applier->xact);
}
