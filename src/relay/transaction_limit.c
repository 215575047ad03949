/*
 * transaction_limit.c
 *		Decides when a broker transaction is full.
 *
 * A broker transaction takes no further database transaction once it has reached a soft limit or its
 * deadline.  The streams send no faster than the sink's capacity allows, so the commit follows soon.
 *
 * If it times out nevertheless, the next ones get fewer events, and each commit raises that limit again.  A
 * database transaction is split only at a hard limit, or after it has failed in a broker transaction of its
 * own: first at the deadline, which a broker that has recovered never reaches, and then by events too.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/transaction_limit.h"

/* The manual's limits for a transaction that arrives whole are the difference, less two batches. */
#define SOFT_TRANSACTION_EVENTS 65536
#define SOFT_TRANSACTION_BYTES ((int64) 32 * 1024 * 1024)
#define HARD_TRANSACTION_BYTES ((int64) 128 * 1024 * 1024)

/* The deadline is a fraction of the timeout, and short enough that a restart discards little work. */
#define TIMEOUT_DIVISOR 4
#define MAX_OPEN_TIME SECONDS(2)

#define SHRINK_DIVISOR 4

void
transaction_limit_init(TransactionLimit *limit, EventLoop *loop, TransactionBackoff *backoff,
					   bool keeps_transactions_whole)
{
	*limit = (TransactionLimit){
		.loop = loop, .backoff = backoff, .keeps_transactions_whole = keeps_transactions_whole};
}

static bool
is_past_deadline(const TransactionLimit *limit)
{
	return limit->event_count > 0 && limit->loop->now >= limit->deadline;
}

static bool
has_max_events(const TransactionLimit *limit)
{
	return limit->backoff->max_events != 0 && limit->event_count >= limit->backoff->max_events;
}

static int
get_failure_count(const TransactionLimit *limit, TimestampTz created_at)
{
	return created_at == limit->backoff->failed_created_at ? limit->backoff->failure_count : 0;
}

bool
transaction_limit_is_reached(const TransactionLimit *limit, const Window *window,
							 TimestampTz unfinished_created_at)
{
	int failure_count = get_failure_count(limit, unfinished_created_at);

	if (unfinished_created_at == 0)
		return window_get_count(window) >= SOFT_TRANSACTION_EVENTS ||
			   window->bytes >= SOFT_TRANSACTION_BYTES || is_past_deadline(limit) || has_max_events(limit);
	return window->bytes >= HARD_TRANSACTION_BYTES || (failure_count >= 1 && is_past_deadline(limit)) ||
		   (failure_count >= 2 && has_max_events(limit));
}

int
transaction_limit_get_batch_events(const TransactionLimit *limit, int max_events)
{
	/* Past the limit, batches only finish a database transaction. */
	if (limit->backoff->max_events == 0 || has_max_events(limit))
		return max_events;
	return (int) Min(max_events, limit->backoff->max_events - limit->event_count);
}

void
transaction_limit_record_event(TransactionLimit *limit, const Sink *sink, TimestampTz created_at)
{
	if (limit->event_count == 0)
	{
		MonotonicTime timeout = MILLISECONDS(sink_get_transaction_timeout(sink));

		limit->deadline = limit->loop->now + Min(timeout / TIMEOUT_DIVISOR, MAX_OPEN_TIME);
	}
	if (limit->event_count == 0 || created_at != limit->last_created_at)
		limit->preceding_count = limit->event_count;
	limit->last_created_at = created_at;
	limit->event_count++;
}

void
transaction_limit_record_commit(TransactionLimit *limit)
{
	TransactionBackoff *backoff = limit->backoff;

	if (has_max_events(limit) && !is_past_deadline(limit))
		backoff->max_events = backoff->max_events < SOFT_TRANSACTION_EVENTS ? 2 * backoff->max_events : 0;
	limit->event_count = 0;
}

void
transaction_limit_record_timeout(TransactionLimit *limit)
{
	TransactionBackoff *backoff = limit->backoff;
	int64 max_events = limit->event_count / SHRINK_DIVISOR;

	if (limit->event_count == 0)
		return;
	if (limit->keeps_transactions_whole && limit->preceding_count > 0)
	{
		/* The last database transaction may be the cause, so the next attempt ends before it. */
		max_events = Min(max_events, limit->preceding_count);
	}
	else
	{
		backoff->failure_count = get_failure_count(limit, limit->last_created_at) + 1;
		backoff->failed_created_at = limit->last_created_at;
	}
	backoff->max_events = Max(max_events, 1);
	limit->event_count = 0;
}

void
transaction_limit_record_abort(TransactionLimit *limit)
{
	limit->event_count = 0;
}
