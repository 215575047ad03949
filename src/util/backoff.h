/*
 * backoff.h
 *		Exponential back-off.
 */
#ifndef OUTBOX_UTIL_BACKOFF_H
#define OUTBOX_UTIL_BACKOFF_H

#include "common/pg_prng.h"

/* first_delay after one failure, doubled for each further one, up to max_delay.  In any unit of time. */
static inline int64
backoff_get_delay(int failure_count, int64 first_delay, int64 max_delay)
{
	int doublings = Min(Max(failure_count - 1, 0), 20);

	return Min(first_delay << doublings, max_delay);
}

/* Shorten a delay by up to a quarter, at random. */
static inline int64
backoff_apply_jitter(int64 delay)
{
	return delay - (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, delay / 4);
}

#endif
