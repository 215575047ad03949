/*
 * query.h
 *		SQL on an outbox's storage, as the extension's owner.
 */
#ifndef OUTBOX_CATALOG_QUERY_H
#define OUTBOX_CATALOG_QUERY_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "catalog/outbox.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/snapshot.h"
#include "utils/timestamp.h"

typedef struct QueryArg
{
	Oid type;
	Datum value;
	bool isnull;
} QueryArg;

#define ARG(type, datum) ((QueryArg){(type), (datum), false})
#define ARG_NULL(type) ((QueryArg){(type), 0, true})
#define ARG_BOOL(x) ARG(BOOLOID, BoolGetDatum(x))
#define ARG_INT4(x) ARG(INT4OID, Int32GetDatum(x))
#define ARG_OID(x) ARG(OIDOID, ObjectIdGetDatum(x))
#define ARG_INT8(x) ARG(INT8OID, Int64GetDatum(x))
#define ARG_TIME(x) ARG(TIMESTAMPTZOID, TimestampTzGetDatum(x))
#define ARG_TEXT(x) query_make_text_arg(x)

/* Passes on an argument of the calling SQL function. */
#define ARG_PASS(type, n) ((QueryArg){(type), PG_GETARG_DATUM(n), PG_ARGISNULL(n)})

extern QueryArg query_make_text_arg(const char *text);
extern QueryArg query_make_array_arg(Oid element_type, Datum *elements, bool *nulls, int count);

typedef struct Rows
{
	int64 count; /* returned, or else changed */
	TupleDesc columns;
	HeapTuple *tuples;
} Rows;

/*
 * Run one statement, with QueryArgs for its parameters.  "@parked" stands for the private table of that name.
 * It sees the latest committed data and the caller's own, whatever the isolation level.  The rows are in the
 * caller's memory context.  It fires no trigger.  ERROR if a table has other code that the extension did not
 * define.
 */
#define storage_query(outbox, ...)                                                                           \
	storage_query_internal(&(outbox)->storage, NULL, __VA_ARGS__, ARG_NULL(InvalidOid))
extern Rows storage_query_internal(const Storage *storage, Snapshot snapshot, const char *sql, ...);

/* The same for a SELECT that must agree with other reads in this snapshot. */
#define storage_query_in_snapshot(outbox, snapshot, ...)                                                     \
	storage_query_internal(&(outbox)->storage, snapshot, __VA_ARGS__, ARG_NULL(InvalidOid))

/* The same for a statement that reads only the catalogs. */
#define server_query(...) storage_query_internal(NULL, NULL, __VA_ARGS__, ARG_NULL(InvalidOid))

/* The same for utility statements, of which there may be several. */
extern void storage_command(const Storage *storage, const char *sql);
#define server_command(sql) storage_command(NULL, sql)

/* Rows and columns count from 0.  A NULL is 0, false or a null pointer. */
extern Datum rows_get_datum(Rows rows, int64 row, int column, bool *isnull);
extern int64 rows_get_int64(Rows rows, int64 row, int column);
extern int32 rows_get_int32(Rows rows, int64 row, int column);
extern bool rows_get_bool(Rows rows, int64 row, int column);
extern char *rows_get_text(Rows rows, int64 row, int column);
extern Bytes rows_get_bytes(Rows rows, int64 row, int column);

#endif
