/*
 * result.c
 *		The rows that a set-returning function gives.
 */
#include "postgres.h"

#include "compat.h"

#include "funcapi.h"
#include "monitor/result.h"

#define MAX_COLUMNS 16

void
result_add_row(FunctionCallInfo fcinfo, const QueryArg *cells, int count)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	bool matches = count == result->setDesc->natts && count <= MAX_COLUMNS;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	for (int i = 0; matches && i < count; i++)
	{
		matches = cells[i].type == TupleDescAttr(result->setDesc, i)->atttypid;
		values[i] = cells[i].value;
		nulls[i] = cells[i].isnull;
	}
	if (!matches)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the installed outbox extension does not match its library"),
				errhint("Run ALTER EXTENSION outbox UPDATE."));
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

QueryArg
cell_name(const char *name)
{
	return name ? ARG(NAMEOID, DirectFunctionCall1(namein, CStringGetDatum(name))) : ARG_NULL(NAMEOID);
}

QueryArg
cell_interval(int64 micros)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = micros;
	return ARG(INTERVALOID, IntervalPGetDatum(interval));
}
