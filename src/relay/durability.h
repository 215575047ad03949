/*
 * durability.h
 *		Waits, without blocking, until a commit would survive a crash or a failover.
 */
#ifndef OUTBOX_RELAY_DURABILITY_H
#define OUTBOX_RELAY_DURABILITY_H

#include "access/xlogdefs.h"
#include "relay/event_loop.h"

typedef struct DurabilityWait
{
	MonotonicTime started_at; /* 0 unless it is waiting for the standbys */
} DurabilityWait;

/*
 * Flush the WAL up to "lsn".  True if the synchronous standbys have confirmed it; otherwise schedules the
 * next poll.
 */
extern bool durability_poll(DurabilityWait *wait, EventLoop *loop, XLogRecPtr lsn);

static inline void
durability_cancel(DurabilityWait *wait)
{
	wait->started_at = 0;
}

/* The result of this process's last durability_poll(), on any wait; false before the first. */
extern bool durability_get_last_result(void);

#endif
