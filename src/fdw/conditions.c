/*
 * conditions.c
 *		Turns a query's conditions into a ScanFilter.
 */
#include "postgres.h"

#include "compat.h"

#include "access/stratnum.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "fdw/conditions.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/date.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

/* An addition to the B-tree strategy numbers. */
#define NOT_EQUAL_STRATEGY (BTMaxStrategyNumber + 1)

/* "column operator operand".  An array operand represents IN or NOT IN. */
typedef struct Condition
{
	OutboxColumn column;
	int strategy;
	Oid operand_type;
} Condition;

static List *
pack_condition(Condition condition)
{
	return list_make3_int(condition.column, condition.strategy, (int) condition.operand_type);
}

static Condition
unpack_condition(List *packed)
{
	return (Condition){linitial_int(packed), lsecond_int(packed), (Oid) lthird_int(packed)};
}

/* Returns OUTBOX_COLUMNS if expression is not a plain column reference. */
static OutboxColumn
get_expression_column(Node *expression, Index varno)
{
	const Var *var = (Var *) expression;

	if (IsA(expression, RelabelType))
		return get_expression_column((Node *) ((RelabelType *) expression)->arg, varno);
	return IsA(expression, Var) && (Index) var->varno == varno && var->varlevelsup == 0 && var->varattno > 0
			   ? var->varattno - 1
			   : OUTBOX_COLUMNS;
}

static int
get_operator_strategy(Oid opno, OutboxColumn column)
{
	Oid family = lookup_type_cache(outbox_columns[column].type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	if (get_op_opfamily_strategy(get_negator(opno), family) == BTEqualStrategyNumber)
		return NOT_EQUAL_STRATEGY;
	return get_op_opfamily_strategy(opno, family);
}

static bool
can_narrow_scan(Condition condition)
{
	Oid type = condition.operand_type;
	bool equal = condition.strategy == BTEqualStrategyNumber;
	bool bound = condition.strategy != InvalidStrategy && condition.strategy != NOT_EQUAL_STRATEGY;

	switch (condition.column)
	{
		case COLUMN_POSITION:
			return bound && (type == INT8OID || type == INT4OID || type == INT2OID);
		case COLUMN_CREATED_AT:
			return bound && (type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID);
		case COLUMN_STATUS:
			return (equal || condition.strategy == NOT_EQUAL_STRATEGY) &&
				   (type == TEXTOID || type == TEXTARRAYOID);
		case COLUMN_ID:
			return equal && type == UUIDOID;
		case COLUMN_AGGREGATE_ID:
			return equal && type == TEXTOID;
		default:
			return false;
	}
}

/* The operand, or NULL if the clause cannot narrow a scan. */
static Node *
match_clause(Node *clause, Index varno, Condition *condition)
{
	const ScalarArrayOpExpr *list = IsA(clause, ScalarArrayOpExpr) ? (ScalarArrayOpExpr *) clause : NULL;
	List *arguments;
	Node *operand;
	Oid collation = exprInputCollation(clause);
	Oid opno;

	if (list == NULL && !IsA(clause, OpExpr))
		return NULL;
	arguments = list ? list->args : ((OpExpr *) clause)->args;
	opno = list ? list->opno : ((OpExpr *) clause)->opno;
	if (list_length(arguments) != 2 || (OidIsValid(collation) && !get_collation_isdeterministic(collation)))
		return NULL;

	condition->column = get_expression_column(linitial(arguments), varno);
	operand = lsecond(arguments);
	if (condition->column == OUTBOX_COLUMNS && list == NULL)
	{
		condition->column = get_expression_column(lsecond(arguments), varno);
		operand = linitial(arguments);
		opno = get_commutator(opno);
	}
	if (condition->column == OUTBOX_COLUMNS || contain_var_clause(operand) ||
		contain_volatile_functions(operand) || contain_subplans(operand))
		return NULL;

	condition->strategy = get_operator_strategy(opno, condition->column);
	condition->operand_type = getBaseType(exprType(operand));
	if (list && list->useOr != (condition->strategy == BTEqualStrategyNumber))
		return NULL;
	return can_narrow_scan(*condition) ? operand : NULL;
}

List *
conditions_plan(List *clauses, Index varno, List **operands)
{
	List *conditions = NIL;
	ListCell *cell;

	*operands = NIL;
	foreach (cell, clauses)
	{
		Condition condition;
		Node *operand = match_clause(lfirst(cell), varno, &condition);

		if (operand)
		{
			conditions = lappend(conditions, pack_condition(condition));
			*operands = lappend(*operands, copyObjectImpl(operand));
		}
	}
	return conditions;
}

ColumnSet
conditions_get_columns(List *conditions)
{
	ColumnSet columns = 0;
	ListCell *cell;

	foreach (cell, conditions)
		columns |= COLUMN_BIT(unpack_condition(lfirst(cell)).column);
	return columns;
}

/* A date or timestamp outside the range of timestamptz becomes infinity or -infinity. */
static int64
operand_to_int64(Datum operand, Oid type)
{
	int overflow;

	switch (type)
	{
		case INT2OID:
			return DatumGetInt16(operand);
		case INT4OID:
			return DatumGetInt32(operand);
		case DATEOID:
			return date2timestamptz_opt_overflow(DatumGetDateADT(operand), &overflow);
		case TIMESTAMPOID:
			return timestamp2timestamptz_opt_overflow(DatumGetTimestamp(operand), &overflow);
		default:
			return DatumGetInt64(operand);
	}
}

static void
narrow_range(int64 *low, int64 *high, int strategy, int64 operand)
{
	if (strategy == BTGreaterStrategyNumber && operand < PG_INT64_MAX)
		operand++;
	else if (strategy == BTLessStrategyNumber && operand > PG_INT64_MIN)
		operand--;

	if (strategy >= BTEqualStrategyNumber)
		*low = Max(*low, operand);
	if (strategy <= BTEqualStrategyNumber)
		*high = Min(*high, operand);
}

/* Return the EventStatus bits for operand, which is a status name or an array of them. */
static int
parse_statuses(Datum operand, Oid type)
{
	Datum *names = &operand;
	bool *nulls = NULL;
	int count = 1;
	int statuses = 0;

	if (type == TEXTARRAYOID)
		deconstruct_array(DatumGetArrayTypeP(operand), TEXTOID, -1, false, TYPALIGN_INT, &names, &nulls,
						  &count);
	for (int i = 0; i < count; i++)
		for (int status = STATUS_UNCOMMITTED; status <= STATUS_DEAD; status <<= 1)
			if (!(nulls && nulls[i]) &&
				bytes_equal(bytes_of_datum(names[i]), bytes_of_cstring(columns_get_status_name(status))))
				statuses |= status;
	return statuses;
}

static void
narrow_filter(ScanFilter *filter, Condition condition, Datum operand)
{
	Oid type = condition.operand_type;

	switch (condition.column)
	{
		case COLUMN_POSITION:
			narrow_range(&filter->first, &filter->last, condition.strategy, operand_to_int64(operand, type));
			filter->statuses &= ~STATUS_UNCOMMITTED;
			break;
		case COLUMN_CREATED_AT:
			narrow_range(&filter->since, &filter->until, condition.strategy, operand_to_int64(operand, type));
			break;
		case COLUMN_STATUS:
			filter->statuses &= condition.strategy == NOT_EQUAL_STRATEGY ? ~parse_statuses(operand, type)
																		 : parse_statuses(operand, type);
			break;
		case COLUMN_ID:
			filter->id = DatumGetUUIDP(datumCopy(operand, false, UUID_LEN));
			break;
		case COLUMN_AGGREGATE_ID:
			filter->key = columns_text_to_field(bytes_of_datum(datumCopy(operand, false, -1)));
			break;
		default:
			pg_unreachable();
	}
}

ScanFilter
conditions_evaluate(List *conditions, List *operand_states, ExprContext *context)
{
	ScanFilter filter = scan_make_filter();
	ListCell *condition;
	ListCell *state;

	filter.statuses |= STATUS_UNCOMMITTED;
	forboth(condition, conditions, state, operand_states)
	{
		bool isnull;
		Datum operand = ExecEvalExprSwitchContext(lfirst(state), context, &isnull);

		if (isnull)
			filter.statuses = 0;
		else
			narrow_filter(&filter, unpack_condition(lfirst(condition)), operand);
	}
	return filter;
}
