/*
 * mark.c
 *		The columns that say that a row of an attached table has been sent.
 *
 * A row that is inserted with the mark has been sent before: a job is moving it, or a dump is being loaded.
 * Only the BEFORE trigger can tell, because the AFTER trigger sees every row marked, and nothing identifies a
 * row from one to the other but its values.  So the first counts marked rows by a hash of their mapped
 * columns, and the second subtracts from the count.  Every doubt is resolved in favor of emitting.
 *
 * A mark counts only if it is older than the transaction.  A trigger or a query can copy a row that has just
 * been stamped into another INSERT, and an application can fill in the column from its own clock.
 *
 * A condition such as "status = 'NEW'" is false once the row is stamped, and a row can also be inserted with
 * the stamp's value.  So the BEFORE trigger counts both kinds of row, under two hashes: one of the
 * condition's other columns, and one of those and the mapped columns.  The AFTER trigger uses the first hash
 * if another trigger has changed a mapped column in between.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "attach/column.h"
#include "attach/condition.h"
#include "attach/mark.h"
#include "attach/session.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

/* How far a client's clock, or the time at which it built a row, can precede the transaction's start. */
#define MAX_CLOCK_SKEW USECS_PER_MINUTE

/* How far a local time can be behind UTC, and an upper bound of how far it can be ahead. */
#define MAX_ZONE_LAG (12 * USECS_PER_HOUR)
#define MAX_ZONE_LEAD (2 * USECS_PER_DAY)

typedef struct MarkColumn
{
	const MarkField *mark;
	int number;
	Oid type;
	int16 type_length;
	bool by_value;
	bool is_current_time; /* else the mark is one fixed value */
} MarkColumn;

struct MarkStamper
{
	const RowConverter *converter;
	Oid relid;
	List *columns;					  /* of MarkColumn, as are the next two */
	List *conclusive_columns;		  /* those in which a new row's value cannot look like the mark */
	List *condition_columns;		  /* those that the mapping's condition reads */
	List *hashed_columns;			  /* column numbers, as is the next */
	List *unmarked_condition_columns; /* the others that the condition reads */
};

typedef struct MarkedRows
{
	uint64 row_hash;
	int64 row_count;	 /* of rows that had the mark already */
	int64 stamped_count; /* of rows that were given it */
} MarkedRows;

/* Of MarkedRows, in TopTransactionContext.  Each is NULL until it has had an entry. */
static HTAB *marked_rows;	 /* rows with the mark of an earlier transaction */
static HTAB *condition_rows; /* rows with the stamp in the columns that the condition reads */

/* The last transaction that stamped a row of any table. */
static FullTransactionId stamping_transaction;

/* A time is what assigning now() to the column would store. */
Datum
mark_get_value(const MarkField *mark)
{
	const ConnectType *type = mark->field.type;
	Datum now = TimestampTzGetDatum(GetCurrentTransactionStartTimestamp());

	/* A time is read anew for each row, since it can be "now". */
	if (mark->constant)
		return TypeCategory(type->type) == TYPCATEGORY_DATETIME
				   ? row_converter_parse_constant(mark->constant, type->type, type->typmod)
				   : mark->field.constant;
	if (type->type == BOOLOID)
		return BoolGetDatum(true);
	if (type->type == DATEOID)
		return DirectFunctionCall1(timestamptz_date, now);
	if (type->type == TIMESTAMPOID)
		now = DirectFunctionCall1(timestamptz_timestamp, now);
	return DirectFunctionCall2(timestamp_scale, now, Int32GetDatum(type->typmod));
}

static bool
equals_stamp(const MarkColumn *column, Datum value)
{
	return datum_image_eq(value, mark_get_value(column->mark), column->by_value, column->type_length);
}

/* The number of microseconds in one unit of a time mark. */
static int64
get_time_unit(const MarkColumn *column)
{
	return column->type == DATEOID ? USECS_PER_DAY : 1;
}

/* The units from 2000-01-01 to the value. */
static int64
get_time_offset(const MarkColumn *column, Datum value)
{
	return get_time_unit(column) == USECS_PER_DAY ? DatumGetDateADT(value) : DatumGetTimestamp(value);
}

/*
 * True if some transaction can have stamped this value.  Applications write "not yet" as the epoch, the year
 * 1, the year 9999 or infinity, none of which was ever the current time.
 */
static bool
is_mark(const MarkColumn *column, Datum value)
{
	if (!column->is_current_time)
		return equals_stamp(column, value);
	return get_time_offset(column, value) >= USECS_PER_DAY / get_time_unit(column) &&
		   get_time_offset(column, value) <= (GetCurrentTimestamp() + MAX_ZONE_LEAD) / get_time_unit(column);
}

/* True if neither this transaction nor the clock of its client can have produced the time. */
static bool
is_earlier_time(const MarkColumn *column, Datum value)
{
	bool has_zone = column->type == TIMESTAMPTZOID;
	TimestampTz limit =
		GetCurrentTransactionStartTimestamp() - MAX_CLOCK_SKEW - (has_zone ? 0 : MAX_ZONE_LAG);
	int64 offset = get_time_offset(column, value);

	return offset < get_time_offset(column, mark_get_value(column->mark)) &&
		   (offset < limit / get_time_unit(column) || session_loads_dumped_row());
}

/* A fixed value does not show which transaction stamped it. */
static bool
is_earlier_mark(const MarkColumn *column, Datum value)
{
	if (!is_mark(column, value))
		return false;
	if (column->is_current_time)
		return is_earlier_time(column, value);
	return !FullTransactionIdEquals(stamping_transaction, GetTopFullTransactionId()) ||
		   session_loads_dumped_row();
}

/* In a NOT NULL column without a DEFAULT, the application must supply some time for every new row. */
static bool
can_default_to_mark(const MarkColumn *column, Relation table, const char *name)
{
	int number = SPI_fnumber(RelationGetDescr(table), name);
	Node *expression = build_column_default(table, number);
	const Const *literal = expression ? connect_evaluate_literal(expression) : NULL;

	if (expression == NULL)
		return column->is_current_time && TupleDescAttr(RelationGetDescr(table), number - 1)->attnotnull;
	return literal == NULL || (!literal->constisnull && is_mark(column, literal->constvalue));
}

static List *
add_field_columns(List *columns, const List *fields)
{
	ListCell *cell;

	foreach (cell, fields)
		columns = lappend_int(columns, ((const Field *) lfirst(cell))->column);
	return columns;
}

/* A BEFORE trigger sees no generated column, so if one is mapped, all that it can be computed from count. */
static List *
list_hashed_columns(const RowConverter *converter, TupleDesc columns)
{
	List *mapped = add_field_columns(add_field_columns(NIL, converter->headers), converter->envelope);
	List *marked = NIL;
	List *hashed = NIL;
	bool maps_generated = false;
	ListCell *cell;

	foreach (cell, converter->marks)
		marked = lappend_int(marked, ((const MarkField *) lfirst(cell))->field.column);
	for (int part = 0; part < PARTS; part++)
		mapped = lappend_int(mapped, converter->parts[part].column);
	for (int column = 1; column <= columns->natts; column++)
		maps_generated |= TupleDescAttr(columns, column - 1)->attgenerated && list_member_int(mapped, column);

	for (int column = 1; column <= columns->natts; column++)
	{
		Form_pg_attribute attribute = TupleDescAttr(columns, column - 1);

		if (!attribute->attgenerated && !attribute->attisdropped && !list_member_int(marked, column) &&
			(maps_generated || list_member_int(mapped, column)))
			hashed = lappend_int(hashed, column);
	}
	return hashed;
}

static MarkColumn *
make_column(const MarkField *mark, TupleDesc columns)
{
	const char *constant = mark->constant ? input_normalize_keyword(mark->constant) : NULL;
	MarkColumn *column = palloc(sizeof(MarkColumn));

	column->mark = mark;
	column->number = mark->field.column;
	column->type = mark->field.type->type;
	column->type_length = TupleDescAttr(columns, column->number - 1)->attlen;
	column->by_value = TupleDescAttr(columns, column->number - 1)->attbyval;
	column->is_current_time =
		(column->type == TIMESTAMPTZOID || column->type == TIMESTAMPOID || column->type == DATEOID) &&
		(constant == NULL || strstr(constant, "now") || strstr(constant, "today"));
	return column;
}

MarkStamper *
mark_make_stamper(Relation root, Relation table, const RowConverter *converter, Node *condition)
{
	List *read_columns = condition_list_columns(condition);
	MarkStamper *stamper;
	ListCell *cell;

	if (converter->marks == NIL)
		return NULL;
	stamper = palloc0(sizeof(MarkStamper));
	stamper->converter = converter;
	stamper->relid = RelationGetRelid(table);
	stamper->hashed_columns = list_hashed_columns(converter, RelationGetDescr(table));
	foreach (cell, converter->marks)
	{
		MarkColumn *column = make_column(lfirst(cell), RelationGetDescr(table));
		const char *name = column_get_name(table, (AttrNumber) column->number);

		stamper->columns = lappend(stamper->columns, column);
		if (!can_default_to_mark(column, root, name) && !can_default_to_mark(column, table, name))
			stamper->conclusive_columns = lappend(stamper->conclusive_columns, column);
		if (list_member_int(read_columns, column->number))
			stamper->condition_columns = lappend(stamper->condition_columns, column);
		read_columns = list_delete_int(read_columns, column->number);
	}
	stamper->unmarked_condition_columns = read_columns;
	return stamper;
}

void
mark_record_stamp(void)
{
	stamping_transaction = GetTopFullTransactionId();
}

HeapTuple
mark_stamp_row(const MarkStamper *stamper, HeapTuple row, TupleDesc columns)
{
	int count = list_length(stamper->columns);
	int *numbers = palloc(count * sizeof(int));
	Datum *values = palloc(count * sizeof(Datum));
	bool *nulls = palloc0(count * sizeof(bool));

	for (int i = 0; i < count; i++)
	{
		const MarkColumn *column = list_nth(stamper->columns, i);

		numbers[i] = column->number;
		values[i] = mark_get_value(column->mark);
	}
	mark_record_stamp();
	return heap_modify_tuple_by_cols(row, columns, count, numbers, values, nulls);
}

/* The same whether or not a value has been toasted. */
static uint64
hash_columns(uint64 hash, const List *columns, TupleTableSlot *row)
{
	ListCell *cell;

	foreach (cell, columns)
	{
		Form_pg_attribute attribute = TupleDescAttr(row->tts_tupleDescriptor, lfirst_int(cell) - 1);
		bool isnull;
		Datum value = slot_getattr(row, lfirst_int(cell), &isnull);
		Bytes image;

		hash = hash_combine64(hash, isnull);
		if (isnull)
			continue;
		if (attribute->attbyval)
			image = bytes_of((const char *) &value, sizeof(value));
		else if (attribute->attlen == -1)
			image = bytes_of_datum(value);
		else
			image = bytes_of(DatumGetPointer(value), attribute->attlen);
		hash = hash_combine64(hash, hash_bytes_extended((const unsigned char *) image.data, image.len, 0));
	}
	return hash;
}

static void
reset_counts(void *counts)
{
	*(HTAB **) counts = NULL;
}

static void
create_counts(HTAB **counts)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(MarkedRows), .hcxt = TopTransactionContext};
	MemoryContextCallback *callback = MemoryContextAllocZero(TopTransactionContext, sizeof(*callback));

	callback->func = reset_counts;
	callback->arg = (void *) counts;
	MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	*counts = hash_create("marked rows", 256, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void
increment_count(HTAB **counts, uint64 row_hash, bool is_stamped)
{
	MarkedRows *entry;
	bool found;

	if (*counts == NULL)
		create_counts(counts);
	entry = hash_search(*counts, &row_hash, HASH_ENTER, &found);
	if (!found)
		*entry = (MarkedRows){row_hash};
	if (is_stamped)
		entry->stamped_count++;
	else
		entry->row_count++;
}

/* Returns false if the count is zero already. */
static bool
decrement_count(HTAB *counts, uint64 row_hash, bool is_stamped)
{
	MarkedRows *entry = hash_search(counts, &row_hash, HASH_FIND, NULL);

	if (entry == NULL || (is_stamped ? entry->stamped_count : entry->row_count) == 0)
		return false;
	if (is_stamped)
		entry->stamped_count--;
	else
		entry->row_count--;
	if (entry->stamped_count == 0 && entry->row_count == 0)
		hash_search(counts, &row_hash, HASH_REMOVE, NULL);
	return true;
}

void
mark_report_skipped_row(const MarkStamper *stamper)
{
	static FullTransactionId notified_transaction;
	static bool logged;
	const char *table_name = stamper->converter->table_name;

	if (FullTransactionIdEquals(notified_transaction, GetTopFullTransactionId()))
		return;
	notified_transaction = GetTopFullTransactionId();
	ereport(NOTICE,
			errmsg("rows that already have the mark emit no events when inserted into attached table \"%s\"",
				   table_name),
			errhint("To send a row, insert it without the mark."));
	if (!logged)
		ereport(
			LOG_SERVER_ONLY,
			errmsg("rows that already have the mark emit no events when inserted into attached table \"%s\"",
				   table_name),
			errhidestmt(true), errhidecontext(true));
	logged = true;
}

/* True if there are columns, and each has a value in the row that passes the test. */
static inline bool
test_columns(const List *columns, TupleTableSlot *row, bool (*test)(const MarkColumn *column, Datum value))
{
	ListCell *cell;

	foreach (cell, columns)
	{
		const MarkColumn *column = lfirst(cell);
		bool isnull;
		Datum value = slot_getattr(row, column->number, &isnull);

		if (isnull || !test(column, value))
			return false;
	}
	return columns != NIL;
}

bool
mark_record_arrival(const MarkStamper *stamper, TupleTableSlot *row)
{
	bool marked = test_columns(stamper->conclusive_columns, row, is_earlier_mark);
	uint64 row_hash;

	if (likely(!marked && marked_rows == NULL))
		return false;
	row_hash = hash_columns(stamper->relid, stamper->hashed_columns, row);

	/* ON CONFLICT, a trigger or an error can discard a counted row.  Its count must not absorb a new one. */
	if (marked)
		increment_count(&marked_rows, row_hash, false);
	else
		hash_search(marked_rows, &row_hash, HASH_REMOVE, NULL);
	return marked;
}

static bool
can_be_earlier_mark(const MarkColumn *column, Datum value)
{
	return !column->is_current_time || is_earlier_time(column, value);
}

/* Without the test, the count could be that of an equal row that arrived later and was discarded. */
bool
mark_consume_arrival(const MarkStamper *stamper, TupleTableSlot *row)
{
	return unlikely(marked_rows != NULL) &&
		   test_columns(stamper->conclusive_columns, row, can_be_earlier_mark) &&
		   decrement_count(marked_rows, hash_columns(stamper->relid, stamper->hashed_columns, row), false);
}

void
mark_record_match(const MarkStamper *stamper, TupleTableSlot *row, bool is_stamped)
{
	uint64 condition_hash;

	if (stamper->condition_columns == NIL ||
		(!is_stamped && !test_columns(stamper->condition_columns, row, equals_stamp)))
		return;
	condition_hash = hash_columns(stamper->relid, stamper->unmarked_condition_columns, row);
	increment_count(&condition_rows, condition_hash, is_stamped);
	increment_count(&condition_rows, hash_columns(condition_hash, stamper->hashed_columns, row), is_stamped);
}

/* Stamped rows count first, since the other count can be that of a row that was discarded. */
bool
mark_consume_match(const MarkStamper *stamper, TupleTableSlot *row)
{
	const MarkedRows *entry;
	uint64 condition_hash;
	uint64 row_hash;
	bool is_stamped;

	if (condition_rows == NULL || !test_columns(stamper->condition_columns, row, equals_stamp))
		return false;
	condition_hash = hash_columns(stamper->relid, stamper->unmarked_condition_columns, row);
	row_hash = hash_columns(condition_hash, stamper->hashed_columns, row);
	is_stamped = decrement_count(condition_rows, row_hash, true);
	if (is_stamped || decrement_count(condition_rows, row_hash, false))
	{
		decrement_count(condition_rows, condition_hash, is_stamped);
		return is_stamped;
	}

	/* Another trigger has changed the row.  Nothing is subtracted, since the count can be another row's. */
	entry = hash_search(condition_rows, &condition_hash, HASH_FIND, NULL);
	return entry == NULL || entry->stamped_count > 0;
}
