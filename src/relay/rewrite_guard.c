/*
 * rewrite_guard.c
 *		The relay's side of a rewrite lock.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/rewrite_guard.h"

/* How long the broker may take to acknowledge the locked events, as at a pause. */
#define LIVE_TIMEOUT SECONDS(5)

/* The retry stream's batch may be of any topic, so it is not given up, but counts as in doubt after this. */
#define RETRY_TIMEOUT SECONDS(1)

void
rewrite_guard_init(RewriteGuard *guard, LiveStream *live_stream, RetryStream *retry_stream)
{
	*guard = (RewriteGuard){.live_stream = live_stream, .retry_stream = retry_stream};
}

static bool
try_clear_live_stream(const RewriteGuard *guard, Position first)
{
	LiveStream *stream = guard->live_stream;

	if (!window_reaches(&stream->cursor->window, first))
		return true;
	if (event_loop_is_due(stream->loop, guard->requested_at + LIVE_TIMEOUT))
		publisher_withdraw(stream->publisher);
	else
		publisher_interrupt(stream->publisher);
	return false;
}

static bool
try_clear_retry_stream(const RewriteGuard *guard)
{
	RetryStream *stream = guard->retry_stream;

	retry_stream_drop_unsent_batch(stream);
	if (retry_stream_has_unfinished_batch(stream) && publisher_has_outage(stream->publisher))
		publisher_interrupt(stream->publisher);
	return stream->batch == NULL || event_loop_is_due(stream->loop, guard->requested_at + RETRY_TIMEOUT);
}

bool
rewrite_guard_poll(RewriteGuard *guard)
{
	const LiveStream *stream = guard->live_stream;
	const RewriteLock *lock = &stream->reader->rewrite;
	bool is_live_stream_clear;

	in_doubt_widen_cover(stream->checkpointer->in_doubt, rewrite_lock_get_first(lock));
	if (likely(lock->pid == 0 || lock->confirmed_count == lock->request_count))
	{
		guard->requested_at = 0;
		return false;
	}
	if (guard->requested_at == 0)
		guard->requested_at = stream->loop->now;

	/* The steps that follow may clear the streams without causing a wake-up. */
	event_loop_wake_after(stream->loop, MILLISECONDS(1) + (stream->loop->now - guard->requested_at) / 8);
	is_live_stream_clear = try_clear_live_stream(guard, lock->first);
	return try_clear_retry_stream(guard) && is_live_stream_clear;
}

void
rewrite_guard_confirm(RewriteGuard *guard)
{
	const LiveStream *stream = guard->live_stream;
	const RewriteLock *lock = &stream->reader->rewrite;
	Checkpointer *checkpointer = stream->checkpointer;

	if (!checkpointer->is_copy)
	{
		const Outbox *outbox = relay_xact_begin(stream->xact);

		if (outbox == NULL)
			return;
		in_doubt_narrow_cover(checkpointer->in_doubt, lock->first);
		checkpointer_write_journal_if_changed(checkpointer, outbox);
		relay_xact_commit(stream->xact);
	}
	rewrite_lock_confirm(stream->shared, lock->request_count);
	guard->requested_at = 0;
}
