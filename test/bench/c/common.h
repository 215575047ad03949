/*
 * common.h
 *		Helpers that all benchmark programs use.
 */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline void *
check_allocation(void *allocated)
{
	if (allocated == NULL)
		errx(1, "out of memory");
	return allocated;
}

static inline int64_t
get_microseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (int64_t) now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

#endif
