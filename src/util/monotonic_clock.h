/*
 * monotonic_clock.h
 *		A clock for timeouts, which changes of the system time do not affect.
 */
#ifndef OUTBOX_UTIL_MONOTONIC_CLOCK_H
#define OUTBOX_UTIL_MONOTONIC_CLOCK_H

#include <time.h>

#include "datatype/timestamp.h"

/* A time or a duration, in microseconds. */
typedef int64 MonotonicTime;

#define MILLISECONDS(n) ((MonotonicTime) (n) *1000)
#define SECONDS(n) ((MonotonicTime) (n) *1000000)

/* Offset by a day, so that a time that is still 0 lies far in the past.  Safe on any thread. */
static inline MonotonicTime
monotonic_clock_read(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return SECONDS(now.tv_sec + SECS_PER_DAY) + now.tv_nsec / 1000;
}

#endif
