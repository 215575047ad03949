/*
 * duration.c
 *		Lengths of time, written as SQL intervals.
 */
#include "postgres.h"

#include "compat.h"

#include "util/duration.h"
#include "util/input.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

bool
duration_parse(const char *text, int64 *micros)
{
	const Interval *interval;
	Datum parsed;
	int years;
	double total;

	if (!input_try_call(interval_in, CStringGetDatum(text), &parsed))
		return false;
	interval = DatumGetIntervalP(parsed);
	total =
		((double) interval->month * DAYS_PER_MONTH + interval->day) * USECS_PER_DAY + (double) interval->time;
	if (total < 0 || total > (double) MAX_DURATION_MICROS)
		return false;

	/* A year is longer than twelve months of 30 days. */
	years = Max(interval->month, 0) / MONTHS_PER_YEAR;
	*micros = (int64) (total + years * (DAYS_PER_YEAR - MONTHS_PER_YEAR * DAYS_PER_MONTH) * USECS_PER_DAY);
	return true;
}
