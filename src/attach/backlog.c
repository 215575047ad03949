/*
 * backlog.c
 *		Emits the rows that a table still has to send when it is attached.
 *
 * They go first because nobody else can insert until this transaction has committed.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "attach/attachment.h"
#include "attach/backlog.h"
#include "attach/column.h"
#include "attach/condition.h"
#include "attach/mark.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

/* Small, since a batch is in memory and payloads can be large. */
#define BATCH_SIZE 100

/* Matches the JSON escapes that jsonb refuses, and captures the others, so that none is matched in part. */
#define ESCAPE_PATTERN "(\\\\ud[89ab]..\\\\ud[c-f]..|\\\\[^u])|\\\\u(?:0000|d[89a-f]..)"

/* A condition that parses as one expression cannot escape its enclosing parentheses. */
static const char *
build_condition(Relation table, const Mapping *mapping, const char *input)
{
	char *condition = condition_trim(input);

	if (condition[0] == '\0')
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("backlog must not be empty"),
			errhint(
				"Pass a condition such as 'processed_at IS NULL', 'true' for every row, or NULL for none."));

	condition_check_syntax(condition, "the argument \"backlog\"");
	if (mapping->condition == NULL)
		return condition;
	return psprintf("(%s\n) AND (%s)", condition,
					condition_deparse(RelationGetRelid(table), mapping->condition, NULL));
}

static bool
is_integer(Relation table, AttrNumber column)
{
	Oid type = getBaseType(TupleDescAttr(RelationGetDescr(table), column - 1)->atttypid);

	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* A serial number is best: the rows of one transaction often share their time. */
static ValueSource
get_default_order(Relation table, const Mapping *mapping)
{
	AttrNumber column = mapping->parts[PART_ID].column;

	if (column == InvalidAttrNumber || !is_integer(table, column))
		column = column_guess(table, "order_by", NAMES("id"));
	if (column == InvalidAttrNumber || !is_integer(table, column))
		column = mapping->parts[PART_TIMESTAMP].has_path ? InvalidAttrNumber
														 : mapping->parts[PART_TIMESTAMP].column;
	if (column == InvalidAttrNumber)
		column = column_guess(table, "order_by",
							  NAMES("created_at", "created_on", "created", "timestamp", "occurred_at",
									"occurred_on", "occurred_on_utc"));
	if (column == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the order of the backlog of table \"%s\" is unknown", RelationGetRelationName(table)),
				errhint("Name the columns that give it in the mapping's key \"order_by\"."));
	return (ValueSource){.column = column};
}

/* An expression for the column as jsonb: NULL if it is blank, and without \u0000 and unpaired surrogates. */
static const char *
build_jsonb_cast(const char *column)
{
	return psprintf(
		"NULLIF(pg_catalog.btrim(pg_catalog.regexp_replace(%s::pg_catalog.text COLLATE pg_catalog.\"C\", "
		"%s, E'\\\\1', 'gi'), E' \\t\\n\\r'), '')::pg_catalog.jsonb",
		column, quote_literal_cstr(ESCAPE_PATTERN));
}

/* A path sorts as jsonb does: numbers by value, and strings by the database's collation. */
static void
append_sort_key(StringInfo sql, Relation table, ValueSource source)
{
	const char *column = quote_identifier(column_get_name(table, source.column));
	ListCell *cell;

	if (!source.has_path)
	{
		appendStringInfo(sql, "%s, ", column);
		return;
	}
	if (row_converter_get_json_type(TupleDescAttr(RelationGetDescr(table), source.column - 1)) != JSONBOID)
		column = build_jsonb_cast(column);
	appendStringInfo(sql, "NULLIF(%s OPERATOR(pg_catalog.#>) ARRAY[", column);
	foreach (cell, source.path)
		appendStringInfo(sql, "%s%s", foreach_current_index(cell) > 0 ? ", " : "",
						 quote_literal_cstr(lfirst(cell)));
	appendStringInfoString(sql, "]::pg_catalog.text[], 'null'), ");
}

static char *
build_mark_assignments(Relation table, const List *marks)
{
	StringInfo sql = makeStringInfo();
	ListCell *cell;

	foreach (cell, marks)
		appendStringInfo(sql, "%s%s = $%d", sql->len > 0 ? ", " : "",
						 quote_identifier(column_get_name(table, ((ValueSource *) lfirst(cell))->column)),
						 foreach_current_index(cell) + 1);
	return sql->data;
}

/* One statement both changes and returns the rows, so that the condition is evaluated once. */
static char *
build_backlog_query(Relation table, const Mapping *mapping, const char *condition)
{
	char *rows = psprintf("%s%s", table->rd_rel->relkind == RELKIND_RELATION ? "ONLY " : "",
						  attachment_get_table_name(RelationGetRelid(table)));
	StringInfo sql = makeStringInfo();
	ListCell *cell;

	appendStringInfoString(sql, "WITH outbox_backlog AS (");
	if (!mapping->keep_rows)
		appendStringInfo(sql, "DELETE FROM %s WHERE (%s\n) RETURNING *", rows, condition);
	else if (mapping->marks != NIL)
		appendStringInfo(sql, "UPDATE %s SET %s WHERE (%s\n) RETURNING *", rows,
						 build_mark_assignments(table, mapping->marks), condition);
	else
		appendStringInfo(sql, "SELECT * FROM %s WHERE (%s\n)", rows, condition);

	appendStringInfoString(sql, ") SELECT * FROM outbox_backlog ORDER BY ");
	if (mapping->order_by == NIL)
		append_sort_key(sql, table, get_default_order(table, mapping));
	foreach (cell, mapping->order_by)
		append_sort_key(sql, table, *(ValueSource *) lfirst(cell));
	appendStringInfoString(sql, "pg_catalog.row_number() OVER ()");
	return sql->data;
}

static void
check_sees_every_row(Relation table)
{
	if (IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("a backlog can be taken only at isolation level READ COMMITTED"),
				errdetail("This transaction cannot see the rows that were committed after it began."),
				errhint("Start it with BEGIN ISOLATION LEVEL READ COMMITTED."));
	if (check_enable_rls(RelationGetRelid(table), InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security could hide part of the backlog of table \"%s\"",
					   RelationGetRelationName(table)),
				errhint("Attach it as a role with BYPASSRLS, or use NO FORCE ROW LEVEL SECURITY meanwhile."));
}

static Portal
open_backlog(Relation table, const Mapping *mapping, const char *condition)
{
	char *sql = build_backlog_query(table, mapping, condition);
	List *marks = row_converter_make(table, mapping, RelationGetDescr(table))->marks;
	Oid *types = palloc(list_length(marks) * sizeof(Oid));
	Datum *values = palloc(list_length(marks) * sizeof(Datum));
	ListCell *cell;

	foreach (cell, marks)
	{
		const MarkField *mark = lfirst(cell);

		types[foreach_current_index(cell)] =
			getBaseType(TupleDescAttr(RelationGetDescr(table), mark->field.column - 1)->atttypid);
		values[foreach_current_index(cell)] = mark_get_value(mark);
	}
	if (marks != NIL)
		mark_record_stamp();
	return SPI_cursor_open_with_args(NULL, sql, list_length(marks), types, values, NULL, false,
									 CURSOR_OPT_NO_SCROLL);
}

uint64
backlog_emit(Relation table, const Mapping *mapping, const char *condition, const Outbox *outbox)
{
	uint64 count = 0;
	TupleTableSlot *row;
	RowConverter *converter;
	Portal portal;

	check_sees_every_row(table);
	SPI_connect();
	portal = open_backlog(table, mapping, build_condition(table, mapping, condition));
	converter = row_converter_make(table, mapping, portal->tupDesc);
	row = MakeSingleTupleTableSlot(portal->tupDesc, &TTSOpsHeapTuple);

	for (uint64 fetched = BATCH_SIZE; fetched == BATCH_SIZE; count += fetched)
	{
		SPITupleTable *batch;

		SPI_cursor_fetch(portal, true, BATCH_SIZE);
		batch = SPI_tuptable;
		fetched = SPI_processed;
		for (uint64 i = 0; i < fetched; i++)
		{
			CHECK_FOR_INTERRUPTS();
			row_converter_emit(converter, outbox, ExecStoreHeapTuple(batch->vals[i], row, false));
		}
		ExecClearTuple(row);
		SPI_freetuptable(batch);
	}

	ExecDropSingleTupleTableSlot(row);
	SPI_cursor_close(portal);
	SPI_finish();
	return count;
}
