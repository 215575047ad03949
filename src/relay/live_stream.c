/*
 * live_stream.c
 *		Sends the events of the log to the broker, and parks those that cannot be sent now.
 *
 * Batches are read and sent while earlier ones await their acknowledgements.  At any failure the stream
 * stops, drains its publisher, and makes all events that the broker has not acknowledged unread again.  The
 * topic at fault is held by then, so the second read parks its events and sends the rest.
 *
 * With transactions the window is one broker transaction, and nothing in it counts as delivered before the
 * commit.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/live_stream.h"
#include "storage/log_row.h"
#include "util/wait_point.h"
#include "utils/timestamp.h"

#define BATCH_EVENTS 1024
#define BATCH_BYTES ((int64) 512 * 1024)

/*
 * Each read ends in a request for every partition that it touches, and under load those would take a quarter
 * of the writers' throughput.  So reads are a millisecond apart for each RATE_STEP events a second.
 */
#define RATE_SAMPLE_PERIOD MILLISECONDS(50)
#define RATE_STEP 1500
#define MAX_READ_INTERVAL MILLISECONDS(8)

/* COMMIT PREPARED does not wake the relay. */
#define MAX_PREPARED_POLL_INTERVAL MILLISECONDS(100)

void
live_stream_init(LiveStream *stream, Publisher *publisher, CursorRecovery *recovery, TopicTable *topics,
				 const KeyBlocker *blocker)
{
	*stream = (LiveStream){.loop = recovery->loop,
						   .lifecycle = publisher->lifecycle,
						   .shared = recovery->shared,
						   .xact = recovery->xact,
						   .reporter = recovery->reporter,
						   .checkpointer = recovery->checkpointer,
						   .cursor = recovery->cursor,
						   .reader = recovery->reader,
						   .recovery = recovery,
						   .topics = topics,
						   .blocker = blocker,
						   .publisher = publisher};
}

void
live_stream_start(LiveStream *stream)
{
	publisher_clear_health(stream->publisher);
	log_reader_reset(stream->reader);
	stream->load_lsn = stream->xact->barrier_lsn;
	stream->read_requested = true;
}

/*
 * Remove all entries from the window, or only those before the first unacknowledged one.  Acknowledged
 * entries count as delivered if acks_are_final.
 */
static void
retire_entries(LiveStream *stream, bool all, bool acks_are_final)
{
	Window *window = &stream->cursor->window;
	TimestampTz now = GetCurrentTimestamp();

	while (window->tail < (all ? window->head : window->unsent) &&
		   (all || window_get_entry(window, window->tail)->state != ENTRY_UNACKED))
	{
		const WindowEntry *entry = window_pop(window);

		if (acks_are_final && entry->state == ENTRY_ACKNOWLEDGED)
		{
			reporter_count_delivery(stream->reporter, entry->size, now - entry->created_at);
			checkpointer_add_delivered(stream->checkpointer, 1);
			topic_table_count_delivery(stream->topics, entry->topic);
			publisher_record_response(stream->publisher);
		}
		checkpointer_mark_cursor_moved(stream->checkpointer);
	}
}

static PositionSet *
find_possibly_stored(const Window *window, bool acks_are_final)
{
	PositionSet *positions = positions_empty();

	for (uint64 i = window->tail; i < window->unsent; i++)
	{
		const WindowEntry *entry = window_get_entry(window, i);

		if (entry->state == ENTRY_ACKNOWLEDGED ? !acks_are_final
											   : entry->state == ENTRY_UNACKED && !entry->returned)
			positions_add(positions, entry->position, entry->position);
	}
	return positions;
}

/* Empty the window, making every event that is not known to be delivered unread again. */
static void
abandon_window(LiveStream *stream)
{
	bool acks_are_final = !stream->publisher->transactional;

	if (publisher_may_have_stored(stream->publisher, stream->cursor->window.in_flight))
		in_doubt_add_logged(stream->checkpointer->in_doubt,
							find_possibly_stored(&stream->cursor->window, acks_are_final));
	log_reader_rewind(stream->reader, acks_are_final);
	retire_entries(stream, true, acks_are_final);
	durability_cancel(&stream->durability);
	cursor_recovery_cancel(stream->recovery);
}

/* An empty window may have no capacity until read_batch() reserves it. */
static bool
has_capacity_for_batch(const Window *window)
{
	return window_get_count(window) == 0 ||
		   window_get_count(window) + BATCH_EVENTS + RUN_MAX_EVENTS <= (int64) window->capacity;
}

static bool
is_transaction_full(const LiveStream *stream)
{
	const Window *window = &stream->cursor->window;
	const LogReader *reader = stream->reader;

	return !has_capacity_for_batch(window) || log_reader_is_at_stop(reader) ||
		   transaction_limit_is_reached(&stream->publisher->limit, window,
										reader->continue_at != 0 ? reader->continue_created_at : 0);
}

static bool
can_read(const LiveStream *stream, MonotonicTime paused_until)
{
	const Window *window = &stream->cursor->window;
	const Publisher *publisher = stream->publisher;
	SinkLimits limits = sink_get_limits(publisher->sink);

	if (!lifecycle_is_running(stream->lifecycle) || publisher->failed || publisher->committing ||
		window_get_unsent_count(window) > 0)
		return false;

	/* A closed publisher is opened only once a read has found events. */
	if (publisher->state != PUBLISHER_READY)
		return publisher->state == PUBLISHER_CLOSED && !stream->reader->has_unread_events;
	if (window->in_flight + BATCH_EVENTS > limits.max_messages ||
		window->in_flight_bytes >= limits.max_bytes || !has_capacity_for_batch(window) ||
		(publisher->transactional &&
		 (is_transaction_full(stream) ||
		  window->in_flight_bytes >= sink_get_transaction_capacity(publisher->sink))))
		return false;
	return event_loop_is_due(stream->loop, paused_until);
}

static bool
has_read_interval_elapsed(const LiveStream *stream)
{
	return event_loop_is_due(stream->loop, stream->throttle.last_read_at + stream->throttle.interval);
}

bool
live_stream_is_waiting_for_commit(const LiveStream *stream, MonotonicTime paused_until)
{
	return can_read(stream, paused_until) && !stream->read_requested && has_read_interval_elapsed(stream);
}

/* Prepared transactions are polled less often the longer ago the last one was found. */
static bool
is_prepared_poll_due(const LiveStream *stream)
{
	MonotonicTime last_read_at = stream->throttle.last_read_at;
	MonotonicTime interval = MILLISECONDS(1) + (last_read_at - stream->reader->prepared_found_at) / 8;

	return stream->reader->prepared_ranges != NIL &&
		   event_loop_is_due(stream->loop, last_read_at + Min(interval, MAX_PREPARED_POLL_INTERVAL));
}

static bool
is_read_due(const LiveStream *stream)
{
	if (live_stream_needs_read(stream))
		return true;
	return has_read_interval_elapsed(stream) &&
		   (schedule_pop_pending(stream->shared) || is_prepared_poll_due(stream));
}

static void
update_throttle(ReadThrottle *throttle, MonotonicTime now, uint64 window_head)
{
	MonotonicTime period = now - throttle->sampled_at;
	int64 events_per_second;

	throttle->last_read_at = now;
	if (period < RATE_SAMPLE_PERIOD)
		return;
	events_per_second = SECONDS(window_head - throttle->sampled_head) / period;
	throttle->interval = Min(MILLISECONDS(events_per_second / RATE_STEP), MAX_READ_INTERVAL);
	throttle->sampled_at = now;
	throttle->sampled_head = window_head;
}

/* Unsent events whose topic is held or whose key may be blocked. */
typedef struct ParkingCandidates
{
	int count;
	ParkedEvent *events;
	RelayTopic **topics;
	uint64 *window_indexes;
} ParkingCandidates;

static ParkingCandidates
find_parking_candidates(LiveStream *stream)
{
	const Window *window = &stream->cursor->window;
	const char *next = stream->reader->batch.data;
	ParkingCandidates candidates = {0};

	for (uint64 index = window->unsent; index < window->head; index++)
	{
		const WindowEntry *entry = window_get_entry(window, index);
		ParkedEvent parked = {entry->position, entry->created_at, bytes_of(next, entry->size),
							  .segment = entry->segment};
		RelayTopic *topic;

		next += entry->size;
		event_read(parked.stored, &parked.event);
		if (parked.event.flags & EVENT_ERASED)
			continue;
		topic = topic_table_find(stream->topics, parked.event.topic);
		if (!topic->parks_events && !key_blocker_may_block(stream->blocker, &parked.event))
			continue;

		if (candidates.count == 0)
		{
			Size capacity = window->head - index;

			candidates.events = palloc(capacity * sizeof(ParkedEvent));
			candidates.topics = palloc(capacity * sizeof(RelayTopic *));
			candidates.window_indexes = palloc(capacity * sizeof(uint64));
		}
		parked.topic = topic->name;
		candidates.events[candidates.count] = parked;
		candidates.topics[candidates.count] = topic;
		candidates.window_indexes[candidates.count++] = index;
	}
	return candidates;
}

static bool
may_park(const LiveStream *stream)
{
	return stream->topics->held_count > 0 || stream->blocker->filter != NULL;
}

/* Park the unsent events whose topic is held or whose key is blocked.  False if there are none. */
static bool
park_blocked_events(LiveStream *stream, const Outbox *outbox)
{
	ParkingCandidates candidates;
	int parked_count = 0;

	if (likely(!may_park(stream)))
		return false;

	candidates = find_parking_candidates(stream);
	key_blocker_find_blocked(stream->blocker, outbox, candidates.events, candidates.count);
	for (int i = 0; i < candidates.count; i++)
	{
		if (!candidates.events[i].blocked)
		{
			if (!candidates.topics[i]->parks_events)
				continue;
			topic_table_record_queued(stream->topics, candidates.topics[i], candidates.events[i].position);
		}
		topic_table_record_parked(stream->topics, candidates.topics[i]);
		in_doubt_record_parking(stream->checkpointer->in_doubt, candidates.events[i].position);
		window_mark_skipped(&stream->cursor->window, candidates.window_indexes[i]);
		candidates.events[parked_count++] = candidates.events[i];
	}
	if (parked_count == 0)
		return false;
	parked_insert(outbox, candidates.events, parked_count);
	checkpointer_add_parked(stream->checkpointer, parked_count);
	return true;
}

static void
read_batch(LiveStream *stream)
{
	const Publisher *publisher = stream->publisher;
	Window *window = &stream->cursor->window;
	BatchLimit limit = publisher_limit_batch(publisher, (BatchLimit){BATCH_EVENTS, BATCH_BYTES});
	const Outbox *outbox =
		may_park(stream) ? relay_xact_begin(stream->xact) : relay_xact_begin_log_read(stream->xact);

	window_reserve(window, publisher->transactional ? HARD_TRANSACTION_EVENTS
													: 2 * sink_get_limits(publisher->sink).max_messages);
	stream->read_requested = outbox == NULL;
	if (outbox == NULL)
		return;
	(void) schedule_pop_pending(stream->shared);
	log_reader_read_batch(stream->reader, outbox, publisher->state == PUBLISHER_READY ? limit.max_events : 0,
						  limit.max_bytes);
	if (park_blocked_events(stream, outbox))
	{
		/* The journal passes the events in the transaction that parks them. */
		checkpointer_write_journal(stream->checkpointer, outbox);
		relay_xact_commit_barrier(stream->xact);
		WAIT_POINT("relay_after_parking");
	}
	else
		relay_xact_commit(stream->xact);
	update_throttle(&stream->throttle, stream->loop->now, window->head);
	if (!stream->reader->has_unread_events)
		topic_table_release_unparked(stream->topics);
	event_loop_skip_sleep(stream->loop);

	stream->required_lsn =
		Max(stream->reader->batch_lsn, publisher->transactional
										   ? stream->xact->barrier_lsn
										   : Max(stream->load_lsn, stream->blocker->discard_lsn));
}

/* A batch is in order of position. */
static bool
may_send_batch(LiveStream *stream)
{
	const Window *window = &stream->cursor->window;
	InDoubt *in_doubt = stream->checkpointer->in_doubt;

	return window_get_unsent_count(window) > 0 &&
		   in_doubt_try_cover_log(in_doubt, window_get_entry(window, window->head - 1)->position) &&
		   durability_poll(&stream->durability, stream->loop,
						   Max(stream->required_lsn, in_doubt->recorded_lsn));
}

static void
send_batch(LiveStream *stream)
{
	Window *window = &stream->cursor->window;
	const char *next = stream->reader->batch.data;

	while (window->unsent < window->head)
	{
		uint64 index = window_advance_unsent(window);
		WindowEntry *entry = window_get_entry(window, index);
		Event event;

		event_read(bytes_of(next, entry->size), &event);
		next += entry->size;
		if (unlikely(event.flags & EVENT_ERASED))
			window_mark_skipped(window, index);
		if (unlikely(entry->state == ENTRY_SKIPPED))
			continue;

		window_mark_in_flight(window, entry, topic_table_find(stream->topics, event.topic));
		log_cursor_record_sent(stream->cursor, entry->position, &event.id);
		publisher_send(stream->publisher, entry->topic, &event, entry->created_at, index);
	}
	log_reader_clear_batch(stream->reader);
	event_loop_skip_sleep(stream->loop);
	WAIT_POINT("relay_after_send");
}

static void
process_responses(LiveStream *stream)
{
	Publisher *publisher = stream->publisher;
	SinkError error;

	publisher_poll(publisher, window_get_count(&stream->cursor->window) == 0);
	while (publisher_pop_error(publisher, &error))
		topic_table_record_failure(stream->topics, error.topic, STREAM_LIVE, &error);

	if (!publisher->transactional)
		retire_entries(stream, false, true);
	else if (publisher->state == PUBLISHER_READY && publisher_poll_commit(publisher))
		retire_entries(stream, true, true);
}

static void
commit_if_due(LiveStream *stream)
{
	Window *window = &stream->cursor->window;

	/* Skipped events at the start need no transaction. */
	while (window->tail < window->unsent && window_get_entry(window, window->tail)->state == ENTRY_SKIPPED)
		window_pop(window);
	if (window_get_count(window) > 0 && window_get_unsent_count(window) == 0 &&
		(!stream->reader->has_unread_events || is_transaction_full(stream)))
		cursor_recovery_commit_window(stream->recovery, stream->publisher);
}

static void
drain_publisher(LiveStream *stream)
{
	Publisher *publisher = stream->publisher;

	if (publisher->state == PUBLISHER_CLOSED || !publisher_drain(publisher))
		return;
	abandon_window(stream);
	if (lifecycle_is_running(stream->lifecycle))
		publisher_reset(publisher);
	else
		publisher_close(publisher);
	event_loop_skip_sleep(stream->loop);
}

void
live_stream_step(LiveStream *stream, MonotonicTime paused_until)
{
	Publisher *publisher = stream->publisher;

	process_responses(stream);
	if (publisher->failed || !lifecycle_is_running(stream->lifecycle))
	{
		drain_publisher(stream);
		return;
	}

	if (stream->reader->has_unread_events || publisher->state != PUBLISHER_CLOSED)
		(void) cursor_recovery_prepare_publisher(stream->recovery, publisher);
	if (can_read(stream, paused_until) && is_read_due(stream))
		read_batch(stream);

	/* Either of those may have halted the relay, or found its privilege revoked. */
	if (!lifecycle_is_running(stream->lifecycle))
		return;
	if (may_send_batch(stream))
		send_batch(stream);
	if (publisher->transactional && publisher->state == PUBLISHER_READY && !publisher->committing)
		commit_if_due(stream);
}
