/*
 * rewrite_guard.h
 *		The relay's side of a rewrite lock; shmem/rewrite_lock.h has the protocol.
 */
#ifndef OUTBOX_RELAY_REWRITE_GUARD_H
#define OUTBOX_RELAY_REWRITE_GUARD_H

#include "relay/live_stream.h"
#include "relay/retry_stream.h"

typedef struct RewriteGuard
{
	LiveStream *live_stream;
	RetryStream *retry_stream;
	MonotonicTime requested_at; /* 0 unless a request is waiting for its confirmation */
} RewriteGuard;

extern void rewrite_guard_init(RewriteGuard *guard, LiveStream *live_stream, RetryStream *retry_stream);

/*
 * Call before the streams' steps, while the storage is loaded.  Interrupts them if they have events that are
 * locked.  True if rewrite_guard_confirm() is due.
 */
extern bool rewrite_guard_poll(RewriteGuard *guard);

/* Runs in a transaction of its own, and does nothing if a lock is not available. */
extern void rewrite_guard_confirm(RewriteGuard *guard);

#endif
