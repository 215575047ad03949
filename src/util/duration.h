/*
 * duration.h
 *		Lengths of time, written as SQL intervals.
 */
#ifndef OUTBOX_UTIL_DURATION_H
#define OUTBOX_UTIL_DURATION_H

#include "datatype/timestamp.h"

#define MAX_DURATION_YEARS 100
#define MAX_DURATION_MICROS ((int64) (MAX_DURATION_YEARS * DAYS_PER_YEAR) * USECS_PER_DAY)

/*
 * Sets *micros, counting a year as 365.25 days and a month as 30.  False unless the text is an interval from
 * 0 to MAX_DURATION_MICROS as SQL compares them, with years of 360 days.  A setting's check hook can call it.
 */
extern bool duration_parse(const char *text, int64 *micros);

#endif
