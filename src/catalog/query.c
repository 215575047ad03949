/*
 * query.c
 *		SQL on an outbox's storage, as the extension's owner.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/private_table.h"
#include "catalog/query.h"
#include "catalog/subscription.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "utils/array.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#define MAX_ARGUMENTS 12
#define MAX_CACHED_STATEMENTS 64

/* The caller's settings must not affect these statements, which are written to use their indexes. */
static const char *const fixed_settings[][2] = {
	{"search_path", "pg_catalog, pg_temp"},
	{"default_tablespace", ""},
	{"enable_seqscan", "off"},
	{"enable_bitmapscan", "off"},
	{"enable_indexscan", "on"},
	{"enable_nestloop", "on"},
	{"enable_sort", "off"},
	{"jit", "off"},
	{"max_parallel_workers_per_gather", "0"},
	{"plan_cache_mode", "force_generic_plan"},
};

typedef struct SavedContext
{
	Oid user;
	int security_context;
	int guc_level;
} SavedContext;

typedef struct CachedStatement
{
	char *sql;
	SPIPlanPtr plan;
} CachedStatement;

static CachedStatement cached_statements[MAX_CACHED_STATEMENTS];
static int cached_statement_count;

/* An error needs no clean-up here: the abort restores the user and the settings. */
static SavedContext
switch_to_owner(void)
{
	const Extension *extension = extension_get();
	SavedContext caller;

	/* A hook can query the catalogs of a database that does not have the extension. */
	GetUserIdAndSecContext(&caller.user, &caller.security_context);
	SetUserIdAndSecContext(extension ? extension->owner : caller.user, caller.security_context |
																		   SECURITY_LOCAL_USERID_CHANGE |
																		   SECURITY_RESTRICTED_OPERATION);
	caller.guc_level = NewGUCNestLevel();
	for (size_t i = 0; i < lengthof(fixed_settings); i++)
		set_config_option(fixed_settings[i][0], fixed_settings[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
	return caller;
}

static void
restore_caller(SavedContext caller)
{
	SPI_finish();
	AtEOXact_GUC(false, caller.guc_level);
	SetUserIdAndSecContext(caller.user, caller.security_context);
}

/* Replaces each "@name" by the table's qualified name.  Sets *relids to those of the tables that exist. */
static char *
expand_table_names(const Storage *storage, const char *sql, List **relids)
{
	StringInfoData expanded;
	bool in_identifier = false;

	initStringInfo(&expanded);
	*relids = NIL;
	for (; *sql; sql++)
	{
		in_identifier ^= *sql == '"';
		if (storage && !in_identifier && sql[0] == '@' && sql[1] >= 'a' && sql[1] <= 'z')
		{
			int length = (int) strspn(sql + 1, "abcdefghijklmnopqrstuvwxyz_0123456789");
			char *name = psprintf("%s_%.*s", NameStr(storage->prefix), length, sql + 1);
			Oid relid = get_relname_relid(name, extension_get()->private_schema);

			if (OidIsValid(relid))
				*relids = list_append_unique_oid(*relids, relid);
			appendStringInfo(&expanded, PRIVATE_SCHEMA ".%s", name);
			sql += length;
		}
		else
			appendStringInfoCharMacro(&expanded, *sql);
	}
	return expanded.data;
}

/* The locks are kept, so that the definitions stay as checked until the statement has run. */
static void
check_definitions(List *relids, LOCKMODE lockmode)
{
	ListCell *cell;

	foreach (cell, relids)
	{
		Relation table = table_open(lfirst_oid(cell), lockmode);

		private_table_check_definition(table);
		if (lockmode != AccessShareLock)
			private_table_suppress_triggers(table);
		table_close(table, NoLock);
	}
}

static bool
is_write(const char *sql)
{
	return strstr(sql, "INSERT INTO @") || strstr(sql, "UPDATE @") || strstr(sql, "DELETE FROM @");
}

static void
check_query_tables(const Storage *storage, const char *sql, List *relids)
{
	if (!is_write(sql))
	{
		check_definitions(relids, AccessShareLock);
		return;
	}
	check_definitions(relids, RowExclusiveLock);

	/* These two have no key on which the publisher's rows could conflict. */
	if (list_difference_oid(relids, list_make2_oid(storage->state, storage->history)) != NIL)
		subscription_check_writable(storage);
}

/* A worker runs the same few statements repeatedly; in a backend, cached plans would only accumulate. */
static SPIPlanPtr
prepare_statement(const char *sql, int count, Oid *types)
{
	SPIPlanPtr plan;

	for (int i = 0; i < cached_statement_count; i++)
		if (strcmp(cached_statements[i].sql, sql) == 0)
			return cached_statements[i].plan;

	plan = SPI_prepare(sql, count, types);
	if (plan == NULL)
		elog(ERROR, "could not prepare \"%s\": %s", sql, SPI_result_code_string(SPI_result));
	if (MyBgworkerEntry && cached_statement_count < MAX_CACHED_STATEMENTS)
	{
		CachedStatement statement = {MemoryContextStrdup(TopMemoryContext, sql), plan};

		SPI_keepplan(plan);
		cached_statements[cached_statement_count++] = statement;
	}
	return plan;
}

static Rows
copy_result(MemoryContext context)
{
	Rows rows = {.count = (int64) SPI_processed};
	MemoryContext spi_context;

	if (SPI_tuptable == NULL)
		return rows;
	spi_context = MemoryContextSwitchTo(context);
	rows.columns = CreateTupleDescCopy(SPI_tuptable->tupdesc);
	rows.tuples = palloc(rows.count * sizeof(HeapTuple));
	for (int64 i = 0; i < rows.count; i++)
		rows.tuples[i] = heap_copytuple(SPI_tuptable->vals[i]);
	MemoryContextSwitchTo(spi_context);
	return rows;
}

Rows
storage_query_internal(const Storage *storage, Snapshot snapshot, const char *sql, ...)
{
	MemoryContext context = CurrentMemoryContext;
	Oid types[MAX_ARGUMENTS];
	Datum values[MAX_ARGUMENTS];
	char nulls[MAX_ARGUMENTS];
	int count = 0;
	va_list arguments;
	SavedContext caller;
	char *expanded;
	List *relids;
	SPIPlanPtr plan;
	Rows rows;
	int result;

	va_start(arguments, sql);
	for (QueryArg arg = va_arg(arguments, QueryArg); OidIsValid(arg.type); arg = va_arg(arguments, QueryArg))
	{
		Assert(count < MAX_ARGUMENTS);
		types[count] = arg.type;
		values[count] = arg.value;
		nulls[count++] = arg.isnull ? 'n' : ' ';
	}
	va_end(arguments);

	caller = switch_to_owner();
	expanded = expand_table_names(storage, sql, &relids);
	check_query_tables(storage, sql, relids);
	plan = prepare_statement(expanded, count, types);
	result = SPI_execute_snapshot(plan, values, nulls, snapshot ? snapshot : GetLatestSnapshot(),
								  InvalidSnapshot, false, true, 0);
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
	rows = copy_result(context);
	restore_caller(caller);
	return rows;
}

void
storage_command(const Storage *storage, const char *sql)
{
	SavedContext caller = switch_to_owner();
	List *relids;
	char *expanded = expand_table_names(storage, sql, &relids);
	int result;

	/* No other utility statement fires a table's triggers. */
	if (strncmp(sql, "TRUNCATE ", strlen("TRUNCATE ")) == 0)
		check_definitions(relids, AccessExclusiveLock);
	result = SPI_execute(expanded, false, 0);
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
	restore_caller(caller);
}

QueryArg
query_make_text_arg(const char *text)
{
	return text ? ARG(TEXTOID, CStringGetTextDatum(text)) : ARG_NULL(TEXTOID);
}

QueryArg
query_make_array_arg(Oid element_type, Datum *elements, bool *nulls, int count)
{
	int lower_bound = 1;
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(element_type, &length, &by_value, &alignment);
	return ARG(get_array_type(element_type),
			   PointerGetDatum(construct_md_array(elements, nulls, 1, &count, &lower_bound, element_type,
												  length, by_value, alignment)));
}

Datum
rows_get_datum(Rows rows, int64 row, int column, bool *isnull)
{
	Assert(row < rows.count);
	return heap_getattr(rows.tuples[row], column + 1, rows.columns, isnull);
}

int64
rows_get_int64(Rows rows, int64 row, int column)
{
	bool isnull;
	Datum value = rows_get_datum(rows, row, column, &isnull);

	return isnull ? 0 : DatumGetInt64(value);
}

int32
rows_get_int32(Rows rows, int64 row, int column)
{
	bool isnull;
	Datum value = rows_get_datum(rows, row, column, &isnull);

	return isnull ? 0 : DatumGetInt32(value);
}

bool
rows_get_bool(Rows rows, int64 row, int column)
{
	bool isnull;
	Datum value = rows_get_datum(rows, row, column, &isnull);

	return !isnull && DatumGetBool(value);
}

char *
rows_get_text(Rows rows, int64 row, int column)
{
	bool isnull;
	Datum value = rows_get_datum(rows, row, column, &isnull);

	return isnull ? NULL : TextDatumGetCString(value);
}

Bytes
rows_get_bytes(Rows rows, int64 row, int column)
{
	bool isnull;
	Datum value = rows_get_datum(rows, row, column, &isnull);

	return isnull ? NULL_BYTES : bytes_of_datum(value);
}
