/*
 * result.h
 *		The rows that a set-returning function gives.
 */
#ifndef OUTBOX_MONITOR_RESULT_H
#define OUTBOX_MONITOR_RESULT_H

#include "catalog/query.h"

/* After InitMaterializedSRF().  Takes a QueryArg for each column. */
#define result_add(fcinfo, ...)                                                                              \
	result_add_row(fcinfo, (QueryArg[]){__VA_ARGS__}, lengthof(((QueryArg[]){__VA_ARGS__})))
extern void result_add_row(FunctionCallInfo fcinfo, const QueryArg *cells, int count);

static inline QueryArg
cell_unless(bool isnull, QueryArg cell)
{
	cell.isnull |= isnull;
	return cell;
}

static inline QueryArg
cell_outbox(Oid relid)
{
	return cell_unless(!OidIsValid(relid), ARG(REGCLASSOID, ObjectIdGetDatum(relid)));
}

/* 0 and the empty string stand for NULL. */
static inline QueryArg
cell_time(TimestampTz time)
{
	return cell_unless(time == 0, ARG_TIME(time));
}

static inline QueryArg
cell_text(const char *text)
{
	return ARG_TEXT(text && text[0] ? text : NULL);
}

extern QueryArg cell_name(const char *name);
extern QueryArg cell_interval(int64 micros);

#endif
