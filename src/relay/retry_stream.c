/*
 * retry_stream.c
 *		Sends parked events to the broker.
 *
 * The stream has a publisher of its own, because a rejection ends a sink for every topic.  It sends one
 * batch at a time, of one topic.  A batch is a single event after any failure, and twice the last one after
 * a success.  So a queue drains quickly, and an event that the broker rejects is soon sent alone, which is
 * the only proof that it is the cause.  Most are rejected for their size, so an event that is far larger
 * than the rest of a rejected batch is a suspect: it is sent alone when its turn comes, and the batch size
 * only halves.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/retry_stream.h"
#include "storage/watermark.h"
#include "util/wait_point.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define MAX_BATCH_SIZE 4096
#define MAX_BATCH_BYTES ((int64) 4 * 1024 * 1024)

/* Each row costs an UPDATE, and a transaction of the live stream can wait for several such batches. */
#define MAX_ROW_BATCH_SIZE 1024

/*
 * Rejected events come in runs.  Up to this batch size the sink keeps one event in flight, so that a
 * rejection does not force a new sink.
 */
#define MAX_ONE_IN_FLIGHT_BATCH_SIZE 32

/*
 * Under load a queue never empties, unless the live stream stops adding to it during its last batch.  It
 * pauses for at most CATCH_UP_TIMEOUT, and then runs for at least CATCH_UP_INTERVAL.
 */
#define CATCH_UP_TIMEOUT MILLISECONDS(100)
#define CATCH_UP_INTERVAL MILLISECONDS(400)

/* A batch that fails takes long.  After one, healthy topics go first for this many times as long. */
#define HEALTHY_TIME_FACTOR 4

typedef enum RetryBatchState
{
	BATCH_UNSENT,
	BATCH_SENT,
	BATCH_FINISHED /* only its outcome is left to record */
} RetryBatchState;

/* No lock is held while one is in flight; see storage/parked.h. */
struct RetryBatch
{
	MemoryContext context;
	RetryBatchState state;
	RelayTopic *topic;
	char *topic_name;	  /* outlives "topic" */
	int64 finished_count; /* for its CursorRecord */
	ParkedEvent *events;
	bool *acknowledged;
	bool *possibly_stored; /* published, and not returned by the sink */
	int count;
	int unacked_count;
	XLogRecPtr required_lsn; /* must be durable before it is sent */
	MonotonicTime started_at;
	bool has_error;
	SinkError error;
};

void
retry_stream_init(RetryStream *stream, Publisher *publisher, Publisher *live_publisher,
				  CursorRecovery *recovery, ChangeApplier *applier)
{
	*stream = (RetryStream){.loop = recovery->loop,
							.lifecycle = publisher->lifecycle,
							.xact = recovery->xact,
							.reporter = recovery->reporter,
							.checkpointer = recovery->checkpointer,
							.recovery = recovery,
							.topics = applier->topics,
							.blocker = applier->blocker,
							.applier = applier,
							.publisher = publisher,
							.live_publisher = live_publisher};
	topic_prober_init(&stream->prober, stream->topics, publisher);
}

void
retry_stream_start(RetryStream *stream)
{
	publisher_clear_health(stream->publisher);
	stream->catch_up_topic = NULL;
	if (stream->batch)
		stream->batch->topic = topic_table_find(stream->topics, bytes_of_cstring(stream->batch->topic_name));
}

void
retry_stream_acknowledge(void *arg, uint64 index)
{
	RetryBatch *batch = ((RetryStream *) arg)->batch;

	batch->acknowledged[index] = true;
	batch->unacked_count--;
}

void
retry_stream_return(void *arg, uint64 index)
{
	((RetryStream *) arg)->batch->possibly_stored[index] = false;
}

MonotonicTime
retry_stream_get_catch_up_deadline(const RetryStream *stream)
{
	return stream->catch_up_topic ? stream->catch_up_deadline : 0;
}

/* Those for which "selected" is true, or all if that is NULL. */
static PositionSet *
get_batch_positions(const RetryBatch *batch, const bool *selected)
{
	PositionSet *positions = positions_empty();

	for (int i = 0; i < batch->count; i++)
		if (selected == NULL || selected[i])
			positions_add(positions, batch->events[i].position, batch->events[i].position);
	return positions;
}

static void
free_batch(RetryStream *stream)
{
	const RetryBatch *batch = stream->batch;

	in_doubt_end_batch(stream->checkpointer->in_doubt, get_batch_positions(batch, batch->acknowledged),
					   get_batch_positions(batch, batch->possibly_stored));
	key_blocker_set_batch(stream->blocker, NULL, 0);
	MemoryContextDelete(stream->batch->context);
	stream->batch = NULL;
	durability_cancel(&stream->durability);
	event_loop_skip_sleep(stream->loop);
}

PositionSet *
retry_stream_get_unrecorded(const RetryStream *stream, const char **topic)
{
	if (stream->batch == NULL || stream->batch->state != BATCH_FINISHED)
		return NULL;
	*topic = stream->batch->topic_name;
	return get_batch_positions(stream->batch, stream->batch->acknowledged);
}

/* False, with nothing changed, if another transaction has locked one of the events. */
static bool
try_record_deliveries(RetryStream *stream, const Outbox *outbox, TimestampTz now)
{
	const RetryBatch *batch = stream->batch;
	int64 recorded_count;
	int row_count = 0;

	if (!parked_try_mark_delivered(outbox, get_batch_positions(batch, batch->acknowledged),
								   batch->topic->report.name, &recorded_count))
		return false;
	checkpointer_mark_parked_changed(stream->checkpointer);
	for (int i = 0; i < batch->count; i++)
	{
		if (!batch->acknowledged[i])
			continue;
		row_count += batch->events[i].has_row;
		reporter_count_delivery(stream->reporter, batch->events[i].stored.len,
								now - batch->events[i].created_at);
		checkpointer_add_delivered(stream->checkpointer, 1);
		topic_table_count_delivery(stream->topics, batch->topic);
	}
	topic_table_record_success(stream->topics, batch->topic);
	topic_table_double_batch_size(batch->topic,
								  2 * row_count > MAX_ROW_BATCH_SIZE ? MAX_ROW_BATCH_SIZE : MAX_BATCH_SIZE);
	publisher_record_response(stream->publisher);
	checkpointer_write_journal(stream->checkpointer, outbox);
	return true;
}

/* The first unacknowledged event that is about the largest, if that is twice the mean; or 0. */
static Position
find_suspect(const RetryBatch *batch)
{
	int64 total_size = 0;
	int64 max_size = 0;

	for (int i = 0; i < batch->count; i++)
	{
		total_size += batch->events[i].stored.len;
		if (!batch->acknowledged[i])
			max_size = Max(max_size, batch->events[i].stored.len);
	}
	for (int i = 0; i < batch->count && max_size * batch->count >= 2 * total_size; i++)
		if (!batch->acknowledged[i] && batch->events[i].stored.len > max_size / 2)
			return batch->events[i].position;
	return 0;
}

static void
record_error(RetryStream *stream, const Outbox *outbox)
{
	const RetryBatch *batch = stream->batch;
	const ParkedEvent *parked = &batch->events[0];
	bool dead = batch->error.scope == SINK_ERROR_MESSAGE;
	bool was_suspect = batch->count == 1 && parked->position == batch->topic->suspect;
	int batch_size = batch->topic->batch_size;
	MonotonicTime now = stream->loop->now;
	Position suspect = find_suspect(batch);

	topic_table_record_failure(stream->topics, batch->topic, STREAM_RETRY, &batch->error);
	if (dead && (suspect != 0 || was_suspect))
		topic_table_set_suspect(batch->topic, suspect, Max(batch_size / 2, 1));
	stream->catch_up_topic = NULL;
	stream->prefer_healthy_until = now + HEALTHY_TIME_FACTOR * (now - batch->started_at);
	if (batch->count > 1)
		return;

	/* If the event is locked, an open transaction has skipped it.  If that rolls back, it is sent again. */
	if (parked_try_record_failure(outbox, parked, batch->error.message, dead) && dead)
	{
		checkpointer_mark_parked_changed(stream->checkpointer);
		key_blocker_add_dead_letter(stream->blocker, &parked->event);
	}
	if (dead)
		topic_table_record_dead_letter(stream->topics, batch->topic, &parked->event, &batch->error);
}

/* Frees the batch, unless a lock was not available. */
static void
record_outcome(RetryStream *stream)
{
	const RetryBatch *batch = stream->batch;
	const Outbox *outbox = relay_xact_begin(stream->xact);

	if (outbox == NULL)
		return;
	if (batch->unacked_count < batch->count && !try_record_deliveries(stream, outbox, GetCurrentTimestamp()))
	{
		relay_xact_commit(stream->xact);
		event_loop_wake_after(stream->loop, LOCK_RETRY_INTERVAL);
		return;
	}
	if (batch->has_error && batch->unacked_count > 0)
		record_error(stream, outbox);

	/* A session that sees this commit must find the outcome in the views too. */
	topic_table_publish(stream->topics);
	relay_xact_commit_barrier(stream->xact);
	free_batch(stream);
}

/* Events that are not acknowledged by now count as not delivered, and so do all of a broker transaction. */
static void
abandon_batch(RetryBatch *batch, const Publisher *publisher)
{
	if (!publisher_may_have_stored(publisher, batch->unacked_count))
		memset(batch->possibly_stored, false, batch->count * sizeof(bool));
	if (publisher->transactional)
	{
		memset(batch->acknowledged, 0, batch->count * sizeof(bool));
		batch->unacked_count = batch->count;
	}
	batch->state = BATCH_FINISHED;
}

bool
retry_stream_has_unfinished_batch(const RetryStream *stream)
{
	return stream->batch && stream->batch->state != BATCH_FINISHED;
}

bool
retry_stream_is_closed(const RetryStream *stream)
{
	return stream->publisher->state == PUBLISHER_CLOSED && !retry_stream_has_unfinished_batch(stream);
}

void
retry_stream_abort(RetryStream *stream)
{
	if (retry_stream_has_unfinished_batch(stream))
		abandon_batch(stream->batch, stream->publisher);
	publisher_close(stream->publisher);
}

void
retry_stream_drop_unsent_batch(RetryStream *stream)
{
	if (stream->batch && stream->batch->state == BATCH_UNSENT)
		abandon_batch(stream->batch, stream->publisher);
}

static void
send_batch(RetryStream *stream)
{
	RetryBatch *batch = stream->batch;
	const ParkedEvent *last = &batch->events[batch->count - 1];

	memset(batch->possibly_stored, true, batch->count * sizeof(bool));
	for (int i = 0; i < batch->count; i++)
		publisher_send(stream->publisher, batch->topic, &batch->events[i].event, batch->events[i].created_at,
					   i);
	if (stream->publisher->transactional)
		cursor_recovery_commit_batch(stream->recovery, stream->publisher,
									 (CursorRecord){.last = last->position,
													.last_id = last->event.id,
													.positions = get_batch_positions(batch, NULL),
													.topic = batch->topic_name,
													.finished_count = batch->finished_count});
	batch->state = BATCH_SENT;
	event_loop_skip_sleep(stream->loop);
	WAIT_POINT("relay_after_send");
}

static void
continue_batch(RetryStream *stream)
{
	Publisher *publisher = stream->publisher;
	RetryBatch *batch = stream->batch;
	InDoubt *in_doubt = stream->checkpointer->in_doubt;

	if (batch->state == BATCH_SENT &&
		(publisher->transactional ? publisher_poll_commit(publisher) : batch->unacked_count == 0))
		batch->state = BATCH_FINISHED;
	else if (publisher->failed || !lifecycle_is_running(stream->lifecycle) || publisher_has_outage(publisher))
	{
		/* In an outage too, so that the sink drops unsent events that outbox_skip() may remove. */
		if (!publisher->transactional)
			publisher_mark_failed(publisher);
		if (publisher_drain(publisher))
			abandon_batch(batch, publisher);
	}
	else if (batch->state == BATCH_UNSENT && in_doubt_try_cover_batch(in_doubt) &&
			 durability_poll(&stream->durability, stream->loop,
							 Max(batch->required_lsn, in_doubt->recorded_lsn)))
		send_batch(stream);
}

/* The batch just read may be the topic's last. */
static void
try_begin_catch_up(RetryStream *stream, RelayTopic *topic)
{
	MonotonicTime now = stream->loop->now;

	if (topic->report.attempts > 0 || now - topic->parked_at > CATCH_UP_INTERVAL)
		return;
	if (now >= stream->catch_up_deadline + CATCH_UP_INTERVAL)
		stream->catch_up_deadline = now + CATCH_UP_TIMEOUT;
	if (now < stream->catch_up_deadline)
		stream->catch_up_topic = topic;
}

static int
read_queued_events(const RetryStream *stream, RelayTopic *topic, const Outbox *outbox, BatchLimit limit,
				   ParkedEvent **events)
{
	const char *name = topic->report.name;
	bool hold_keys = stream->blocker->config->hold_keys;
	int count = parked_read_queued(outbox, name, hold_keys, topic->first_queued, limit.max_events,
								   limit.max_bytes, events);

	/* Rows below that bound can have become retrying. */
	if (count == 0 && topic->first_queued != 0)
		count = parked_read_queued(outbox, name, hold_keys, 0, limit.max_events, limit.max_bytes, events);
	if (count > 0)
		topic_table_set_first_queued(topic, (*events)[0].position);
	for (int i = 0; i < count && topic->suspect != 0; i++)
		if ((*events)[i].position == topic->suspect)
			return Max(i, 1);
	return count;
}

/* Leaves stream->batch NULL if the topic has no event to send now.  The caller holds parked_lock(). */
static void
read_batch(RetryStream *stream, const Outbox *outbox, RelayTopic *topic)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox retry batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	RetryBatch *batch = palloc0(sizeof(RetryBatch));
	BatchLimit limit =
		publisher_limit_batch(stream->publisher, (BatchLimit){topic->batch_size, MAX_BATCH_BYTES});
	int queued_count = read_queued_events(stream, topic, outbox, limit, &batch->events);
	int64 queued_bytes = 0;

	key_blocker_find_blocked(stream->blocker, outbox, batch->events, queued_count);
	parked_mark_blocked(outbox, batch->events, queued_count);
	for (int i = 0; i < queued_count; i++)
	{
		queued_bytes += batch->events[i].stored.len;
		if (!batch->events[i].blocked)
			batch->events[batch->count++] = batch->events[i];
	}
	batch->context = context;
	batch->topic = topic;
	batch->topic_name = pstrdup(topic->report.name);
	if (stream->publisher->transactional)
		batch->finished_count = cursor_recovery_count_finished(stream->recovery, outbox);
	batch->started_at = stream->loop->now;
	batch->unacked_count = batch->count;
	batch->acknowledged = palloc0(batch->count * sizeof(bool));
	batch->possibly_stored = palloc0(batch->count * sizeof(bool));
	batch->required_lsn =
		Max(stream->xact->barrier_lsn, rewrite_lock_read(stream->xact->slot->shared).commit_lsn);
	key_blocker_set_batch(stream->blocker, batch->events, batch->count);
	MemoryContextSwitchTo(caller);

	if (queued_count == 0)
	{
		topic_table_release(stream->topics, topic);
		change_applier_record_empty_queue(stream->applier);
	}
	else if (batch->count == 0)
		topic_table_double_batch_size(topic, MAX_ROW_BATCH_SIZE);
	else
	{
		MemoryContextSetParent(context, TopMemoryContext);
		stream->batch = batch;
		in_doubt_begin_batch(stream->checkpointer->in_doubt, get_batch_positions(batch, NULL));

		/* Asking now lets this iteration write the entry. */
		(void) in_doubt_try_cover_batch(stream->checkpointer->in_doubt);
		if (queued_count < limit.max_events && queued_bytes < limit.max_bytes)
			try_begin_catch_up(stream, topic);
	}
}

/* Topics whose back-off has ended alternate with the others, unless such an attempt has recently failed. */
static RelayTopic *
choose_topic(const RetryStream *stream)
{
	RelayTopic *ready = topic_table_get_first(stream->topics, QUEUE_READY);
	RelayTopic *due = topic_table_get_first(stream->topics, QUEUE_DUE);

	if (stream->catch_up_topic && stream->catch_up_topic->queue == QUEUE_READY)
		return stream->catch_up_topic;
	if (ready && due)
		return stream->last_was_due || stream->loop->now < stream->prefer_healthy_until ? ready : due;
	return ready ? ready : due;
}

/* True if the stream's publisher can send a batch of this topic, or probes if that is NULL. */
static bool
prepare_publisher(RetryStream *stream, const RelayTopic *topic)
{
	Publisher *publisher = stream->publisher;

	if (topic && publisher->health.one_in_flight && topic->batch_size > MAX_ONE_IN_FLIGHT_BATCH_SIZE)
	{
		publisher_set_one_in_flight(publisher, false);
		publisher_close(publisher);
	}

	/* With transactions, the live publisher first verifies that the cursor topic is this server's. */
	if (cursor_recovery_is_needed(stream->recovery) &&
		!cursor_recovery_prepare_publisher(stream->recovery, stream->live_publisher))
		return false;
	return cursor_recovery_prepare_publisher(stream->recovery, publisher) && !publisher_has_outage(publisher);
}

static void
start_batch(RetryStream *stream)
{
	RelayTopic *topic = choose_topic(stream);
	const Outbox *outbox;

	if (topic == NULL || !prepare_publisher(stream, topic) ||
		(outbox = relay_xact_begin(stream->xact)) == NULL)
		return;

	/* After a TRUNCATE, or a change of on_reject, the storage must be loaded first. */
	stream->catch_up_topic = NULL;
	if (change_applier_try_lock(stream->applier, outbox) &&
		watermark_read(stream->xact->slot->shared).generation == stream->xact->slot->generation)
	{
		stream->last_was_due = topic->queue == QUEUE_DUE;
		topic_table_move_to_back(stream->topics, topic);
		read_batch(stream, outbox, topic);
		event_loop_skip_sleep(stream->loop);
	}
	else
		event_loop_wake_after(stream->loop, LOCK_RETRY_INTERVAL);
	relay_xact_commit(stream->xact);
}

/* The publisher is opened only between batches. */
static void
start_probes(RetryStream *stream)
{
	const Publisher *publisher = stream->publisher;

	if (topic_prober_is_due(&stream->prober) &&
		(stream->batch ? publisher->state == PUBLISHER_READY && !publisher->failed
					   : prepare_publisher(stream, NULL)))
		topic_prober_start_round(&stream->prober, stream->batch ? stream->batch->topic : NULL);
}

static void
process_responses(RetryStream *stream)
{
	Publisher *publisher = stream->publisher;
	SinkError error;

	publisher_poll(publisher, stream->batch == NULL);
	while (publisher_pop_error(publisher, &error))
	{
		if (stream->batch == NULL)
			continue;
		stream->batch->has_error = true;
		stream->batch->error = error;
		if (error.scope == SINK_ERROR_MESSAGE && !publisher->transactional)
			publisher_set_one_in_flight(publisher, true);
	}
	topic_prober_collect_results(&stream->prober);
}

/* With nothing in flight: close the publisher if it is no longer needed, or else reset it after a failure. */
static void
close_or_reset_publisher(RetryStream *stream)
{
	Publisher *publisher = stream->publisher;
	bool has_work = stream->batch != NULL || stream->topics->active_count > 0;

	if (publisher->state != PUBLISHER_CLOSED && (!lifecycle_is_running(stream->lifecycle) || !has_work))
		publisher_close(publisher);
	else if (publisher->failed)
		publisher_reset(publisher);
}

bool
retry_stream_try_record_outcome(RetryStream *stream)
{
	if (stream->batch && stream->batch->state == BATCH_FINISHED)
		record_outcome(stream);
	return stream->batch == NULL;
}

/*
 * The part of a step that uses the database.  A live stream with unread events reads only one batch in each
 * iteration, so it is then given as much time as this has taken.
 */
static void
replace_batch(RetryStream *stream)
{
	bool must_yield = stream->recovery->reader->has_unread_events && stream->catch_up_topic == NULL &&
					  lifecycle_is_running(stream->lifecycle);
	MonotonicTime started_at;
	MonotonicTime finished_at;

	if (must_yield && !event_loop_is_due(stream->loop, stream->yield_until))
		return;
	started_at = monotonic_clock_read();
	if (retry_stream_try_record_outcome(stream) && lifecycle_is_running(stream->lifecycle))
	{
		change_applier_step(stream->applier);
		if (lifecycle_is_running(stream->lifecycle))
			start_batch(stream);
	}
	finished_at = monotonic_clock_read();
	stream->yield_until = finished_at + (finished_at - started_at);
}

void
retry_stream_step(RetryStream *stream)
{
	process_responses(stream);
	if (retry_stream_has_unfinished_batch(stream))
		continue_batch(stream);
	if (!retry_stream_has_unfinished_batch(stream))
		close_or_reset_publisher(stream);

	/* With nothing to send, this stream's last failure must not keep the relay's state at "retrying". */
	if (stream->topics->active_count == 0)
		publisher_record_response(stream->publisher);
	if (lifecycle_is_running(stream->lifecycle))
		start_probes(stream);
	if (!retry_stream_has_unfinished_batch(stream) &&
		(stream->batch || stream->topics->active_count > 0 || change_applier_has_work(stream->applier)))
		replace_batch(stream);
}
