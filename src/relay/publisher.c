/*
 * publisher.c
 *		A stream's sink, and the handling of the failures that are the cluster's.
 */
#include "postgres.h"

#include "compat.h"

#include "format/wire.h"
#include "relay/publisher.h"
#include "util/backoff.h"
#include "util/wait_point.h"

/* Delivery must resume within two seconds of the cluster's recovery. */
#define FIRST_BACKOFF MILLISECONDS(50)
#define MAX_BACKOFF SECONDS(1)

/* Time for the server that has fenced this relay to write its own instance id in the cursor. */
#define FENCED_BACKOFF SECONDS(3)

/* A publisher that has work sends its first event this soon after it has opened or recovered. */
#define FIRST_SEND_TIMEOUT SECONDS(1)

/* How long a sink may take to return the messages that were never transmitted. */
#define WITHDRAW_TIMEOUT MILLISECONDS(250)

/* An open sink's threads wake several times a second. */
#define IDLE_TIMEOUT SECONDS(300)

void
publisher_init(Publisher *publisher, StreamKind stream, Lifecycle *lifecycle, const RelayConfig *config,
			   StatusReporter *reporter, PublisherCallbacks callbacks)
{
	*publisher = (Publisher){.loop = lifecycle->loop,
							 .lifecycle = lifecycle,
							 .config = config,
							 .reporter = reporter,
							 .stream = stream,
							 .callbacks = callbacks};
	transaction_limit_init(&publisher->limit, publisher->loop, &reporter->shared->backoffs[stream],
						   stream == STREAM_LIVE);
}

void
publisher_clear_health(Publisher *publisher)
{
	Assert(publisher->state == PUBLISHER_CLOSED);
	publisher->transactional = false;
	publisher->health = (PublisherHealth){0};
}

void
publisher_open(Publisher *publisher, PublisherState state)
{
	SinkConfig sink_config = publisher->config->sink;
	bool transactional = state != PUBLISHER_READY;
	StreamKind stream = state == PUBLISHER_RECOVERING_RETRY ? STREAM_RETRY : publisher->stream;

	Assert(publisher->state == PUBLISHER_CLOSED);
	sink_config.acknowledged = publisher->callbacks.acknowledged;
	sink_config.returned = publisher->callbacks.returned;
	sink_config.arg = publisher->callbacks.arg;
	sink_config.one_in_flight = publisher->health.one_in_flight && !transactional;
	if (transactional)
	{
		sink_config.cursor_topic = publisher->config->cursor_topic;
		sink_config.cursor_partition = stream;
		sink_config.only_read_cursor = state == PUBLISHER_CHECKING_OWNER;
		if (state != PUBLISHER_CHECKING_OWNER)
			sink_config.transactional_id = psprintf("%s.%d", sink_config.cursor_topic, stream);
	}
	publisher->sink = sink_open(&sink_config);
	publisher->transactional = transactional;
	publisher->state = state;
	publisher->epoch++;
	publisher->used_at = publisher->loop->now;
	publisher->health.cursor_is_ours = false;
	event_loop_skip_sleep(publisher->loop);
}

void
publisher_close(Publisher *publisher)
{
	if (publisher->sink)
		sink_close(publisher->sink);
	transaction_limit_record_abort(&publisher->limit);
	publisher->health.throttled = false;
	publisher->sink = NULL;
	publisher->state = PUBLISHER_CLOSED;
	publisher->committing = false;
	publisher->failed = false;
	publisher->withdrawn_at = 0;
	publisher->epoch++;
}

static void
record_unreachable(Publisher *publisher, const SinkError *error)
{
	StatusReporter *reporter = publisher->reporter;
	PublisherHealth *health = &publisher->health;

	if (!health->unreachable)
		reporter_count_failure(reporter);
	if (!health->unreachable || strcmp(reporter->report.last_error.message, error->message) != 0)
		reporter_set_error(reporter, error->message, error->hint);
	health->unreachable = true;
	health->timed_out = false;
	health->has_response = false;
}

static bool
is_unused(const Publisher *publisher)
{
	return event_loop_is_due(publisher->loop, publisher->used_at + FIRST_SEND_TIMEOUT);
}

static void
check_throttle(Publisher *publisher)
{
	const SinkError *throttle = sink_get_throttle(publisher->sink);
	StatusReporter *reporter = publisher->reporter;

	/* The error of any other state, and that of a timeout, has priority. */
	if (throttle && !publisher->health.unreachable && !publisher->health.timed_out &&
		(reporter->report.state == RELAY_RUNNING || reporter->report.state == RELAY_THROTTLED))
		reporter_set_error(reporter, throttle->message, throttle->hint);
	publisher->health.throttled = throttle != NULL;
}

void
publisher_poll(Publisher *publisher, bool stream_is_idle)
{
	const SinkError *outage;
	long timeout_ms;

	if (stream_is_idle && publisher->state == PUBLISHER_READY && !publisher->failed &&
		event_loop_is_due(publisher->loop, publisher->used_at + IDLE_TIMEOUT))
	{
		publisher_close(publisher);
		publisher_record_response(publisher);
	}
	if (unlikely(publisher->health.timed_out) && stream_is_idle &&
		(publisher->state == PUBLISHER_CLOSED || publisher->state == PUBLISHER_READY) && is_unused(publisher))
		publisher->health.timed_out = false;
	if (publisher->sink == NULL)
		return;

	timeout_ms = sink_poll(publisher->sink);
	if (timeout_ms >= 0)
		event_loop_wake_after(publisher->loop, 1 + MILLISECONDS(timeout_ms));

	/* An outage ends when the cluster responds at all, but a failure only with a response to an event. */
	outage = sink_get_outage(publisher->sink);
	if (outage)
		record_unreachable(publisher, outage);
	else if (publisher->health.failure_count == 0)
		publisher->health.unreachable = false;
	check_throttle(publisher);
}

static void
handle_timeout(Publisher *publisher, const SinkError *error)
{
	reporter_count_failure(publisher->reporter);
	reporter_set_error(publisher->reporter, error->message, error->hint);
	transaction_limit_record_timeout(&publisher->limit);
	publisher->health.timed_out = true;
	publisher->used_at = publisher->loop->now;
}

static void
handle_cluster_error(Publisher *publisher, const SinkError *error)
{
	PublisherHealth *health = &publisher->health;
	bool fenced = error->scope == SINK_ERROR_FENCED;
	MonotonicTime delay;

	record_unreachable(publisher, error);
	health->failure_count++;
	delay = fenced ? FENCED_BACKOFF : backoff_get_delay(health->failure_count, FIRST_BACKOFF, MAX_BACKOFF);
	health->reopen_at = publisher->loop->now + backoff_apply_jitter(delay);

	/* Only the live stream's recovery checks whether another server owns the cursor. */
	if (fenced && publisher->stream == STREAM_RETRY)
		lifecycle_handle_event(publisher->lifecycle, LIFECYCLE_RESTART);
}

bool
publisher_pop_error(Publisher *publisher, SinkError *error)
{
	while (publisher->sink && sink_pop_error(publisher->sink, error))
	{
		publisher->failed = true;
		publisher->health.cursor_is_ours = error->topic != NULL || error->scope == SINK_ERROR_AMBIGUOUS;
		publisher->has_outcome = true;
		if (error->topic)
		{
			publisher_record_response(publisher);
			return true;
		}
		if (error->scope == SINK_ERROR_TIMEOUT)
			handle_timeout(publisher, error);
		else if (error->scope != SINK_ERROR_AMBIGUOUS)
			handle_cluster_error(publisher, error);
	}
	return false;
}

BatchLimit
publisher_limit_batch(const Publisher *publisher, BatchLimit batch)
{
	if (!publisher->transactional || publisher->state != PUBLISHER_READY)
		return batch;
	batch.max_events = transaction_limit_get_batch_events(&publisher->limit, batch.max_events);
	batch.max_bytes = Min(batch.max_bytes, sink_get_transaction_capacity(publisher->sink));
	return batch;
}

SinkTopic *
publisher_open_topic(Publisher *publisher, RelayTopic *topic)
{
	StreamKind stream = publisher->stream;

	if (unlikely(topic->sink_epochs[stream] != publisher->epoch))
	{
		SinkTopic *sink_topic =
			sink_open_topic(publisher->sink, topic->report.name, topic, &topic->sink_state);

		topic_table_set_sink_topic(topic, stream, sink_topic, publisher->epoch);
	}
	return topic->sink_topics[stream];
}

void
publisher_send(Publisher *publisher, RelayTopic *topic, const Event *event, TimestampTz created_at,
			   uint64 token)
{
	SinkTopic *sink_topic = publisher_open_topic(publisher, topic);

	if (publisher->transactional)
		transaction_limit_record_event(&publisher->limit, publisher->sink, created_at);
	sink_publish(publisher->sink, sink_topic, wire_encode(event, created_at), token);
	publisher->used_at = publisher->loop->now;
}

void
publisher_begin_commit(Publisher *publisher, Bytes cursor_record)
{
	sink_commit(publisher->sink, cursor_record);
	publisher->committing = true;
	event_loop_skip_sleep(publisher->loop);
}

bool
publisher_poll_commit(Publisher *publisher)
{
	if (!publisher->committing || !sink_is_committed(publisher->sink))
		return false;
	publisher->committing = false;
	if (publisher->state == PUBLISHER_READY)
	{
		transaction_limit_record_commit(&publisher->limit);
		publisher->health.timed_out = false;
		publisher->has_outcome = true;
		WAIT_POINT("relay_after_broker_commit");
	}
	return true;
}

bool
publisher_awaits_first_commit(const Publisher *publisher)
{
	if (!publisher->transactional || publisher->state == PUBLISHER_CLOSED || publisher->has_outcome)
		return false;
	return publisher->state != PUBLISHER_READY || publisher->limit.event_count > 0 || !is_unused(publisher);
}

/* True if a transactional sink has failed, and is of further use if it can abort its transaction. */
static bool
may_continue(const Publisher *publisher)
{
	return publisher->failed && publisher->state == PUBLISHER_READY &&
		   lifecycle_is_running(publisher->lifecycle);
}

void
publisher_withdraw(Publisher *publisher)
{
	if (publisher->state == PUBLISHER_CLOSED || publisher->withdrawn_at != 0)
		return;
	sink_withdraw(publisher->sink);
	publisher->failed = true;
	publisher->withdrawn_at = publisher->loop->now;
	event_loop_skip_sleep(publisher->loop);
}

void
publisher_interrupt(Publisher *publisher)
{
	if (publisher_has_outage(publisher) || (publisher->transactional && !publisher->committing))
		publisher_withdraw(publisher);
	else if (!publisher->transactional)
		publisher_mark_failed(publisher);
}

bool
publisher_drain(Publisher *publisher)
{
	/* Closing aborts a transaction, so only a commit of events that is in progress needs waiting for. */
	if (publisher->transactional && !may_continue(publisher))
	{
		if (!publisher->failed && publisher->committing && publisher->state == PUBLISHER_READY)
			return false;
		publisher_withdraw(publisher);
	}
	if (publisher->withdrawn_at == 0)
		sink_drain(publisher->sink);
	return sink_is_drained(publisher->sink) ||
		   (publisher->withdrawn_at != 0 &&
			event_loop_is_due(publisher->loop, publisher->withdrawn_at + WITHDRAW_TIMEOUT));
}

void
publisher_reset(Publisher *publisher)
{
	if (publisher->withdrawn_at != 0 || (publisher->transactional && !may_continue(publisher)) ||
		!sink_reset(publisher->sink))
		publisher_close(publisher);
	transaction_limit_record_abort(&publisher->limit);
	publisher->committing = false;
	publisher->failed = false;
}
