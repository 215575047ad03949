/*
 * event_loop.h
 *		The time of the relay's current iteration, and when the next one is due.
 *
 * No step of the relay blocks.  A step that has to continue later schedules a wake-up here.  Wake-ups last
 * for one iteration, so each step schedules its own again every time it runs.
 */
#ifndef OUTBOX_RELAY_EVENT_LOOP_H
#define OUTBOX_RELAY_EVENT_LOOP_H

#include "util/monotonic_clock.h"

typedef struct EventLoop
{
	MemoryContext context; /* reset before each iteration */
	MonotonicTime now;	   /* at the start of this iteration */
	MonotonicTime wake_at; /* the earliest wake-up that this iteration has scheduled */

	struct WaitEventSet *wait_set;
	uint64 socket_epoch; /* for which wait_set was built */
	uint32 wait_event;
} EventLoop;

extern void event_loop_init(EventLoop *loop);

/* Reset the memory context, the latch and the wake-up, and read the clock. */
extern void event_loop_begin_iteration(EventLoop *loop);

/*
 * Sleep until the wake-up, the latch, or one of the sockets is readable.  socket_epoch must change whenever a
 * socket is opened or closed.
 */
extern void event_loop_wait(EventLoop *loop, const pgsocket *sockets, int socket_count, uint64 socket_epoch);

/* True if "at" has been reached; otherwise schedules a wake-up for it. */
static inline bool
event_loop_is_due(EventLoop *loop, MonotonicTime at)
{
	if (at <= loop->now)
		return true;
	loop->wake_at = Min(loop->wake_at, at);
	return false;
}

static inline void
event_loop_wake_after(EventLoop *loop, MonotonicTime delay)
{
	loop->wake_at = Min(loop->wake_at, loop->now + delay);
}

/* Start the next iteration without sleeping. */
static inline void
event_loop_skip_sleep(EventLoop *loop)
{
	loop->wake_at = 0;
}

#endif
