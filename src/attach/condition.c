/*
 * condition.c
 *		SQL conditions on the rows of an attached table.
 *
 * Nothing here depends on a trigger: a condition is evaluated on any slot that holds a row.
 */
#include "postgres.h"

#include "compat.h"

#include "access/attmap.h"
#include "access/sysattr.h"
#include "attach/condition.h"
#include "common/string.h"
#include "emit/convert.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "parser/scansup.h"
#include "rewrite/rewriteManip.h"
#include "util/input.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#define WHERE_ORIGIN "the mapping's key \"where\""

struct ConditionState
{
	ExprState *expression;
	ExprContext *context;
};

typedef struct ConditionText
{
	const char *text;
	const char *origin;
} ConditionText;

static void
add_condition_context(void *arg)
{
	const ConditionText *condition = arg;
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(condition->text);
	}
	errcontext("condition of %s", condition->origin);
}

char *
condition_trim(const char *input)
{
	char *text = input_trim(input);

	if (pg_str_endswith(text, ";"))
		text[strlen(text) - 1] = '\0';
	if (pg_strncasecmp(text, "where", 5) == 0 && (scanner_isspace(text[5]) || text[5] == '('))
		return input_trim(text + 5);
	return text;
}

/* The backlog's query has parameters of its own, which a condition must not read. */
static bool
reject_parameters_walker(Node *node, void *context)
{
	if (node && IsA(node, ParamRef))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("there is no parameter $%d", ((ParamRef *) node)->number),
				errhint("Write the value in the condition."));
	return raw_expression_tree_walker(node, reject_parameters_walker, context);
}

/*
 * This mode of the parser reads a SELECT without its first keyword.  The grammar guarantees that a WHERE
 * clause is one expression, so it remains to reject the clauses that can follow.
 */
static Node *
parse_where_clause(const char *clause)
{
	RawStmt *statement = linitial_node(RawStmt, raw_parser(clause, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, statement->stmt);
	SelectStmt *expected = makeNode(SelectStmt);

	expected->whereClause = select->whereClause;
	if (!equal(select, expected))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("condition must be a single expression"),
				errhint("Write what would follow WHERE, such as: kind = 'external' AND sent_at IS NULL."));
	reject_parameters_walker(select->whereClause, NULL);
	return select->whereClause;
}

void
condition_check_syntax(const char *text, const char *origin)
{
	const char *clause = psprintf("WHERE %s", text);
	ErrorContextCallback callback = {error_context_stack, add_condition_context,
									 &(ConditionText){clause, origin}};

	error_context_stack = &callback;
	parse_where_clause(clause);
	error_context_stack = callback.previous;
}

List *
condition_list_columns(Node *condition)
{
	Bitmapset *members = NULL;
	List *columns = NIL;

	pull_varattnos(condition, 1, &members);
	for (int member = -1; (member = bms_next_member(members, member)) >= 0;)
		columns = lappend_int(columns, member + FirstLowInvalidHeapAttributeNumber);
	return columns;
}

static void
check_columns(Relation table, Node *condition)
{
	List *columns = condition_list_columns(condition);
	ListCell *cell;

	foreach (cell, columns)
	{
		char generated;

		if (lfirst_int(cell) <= 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("condition cannot refer to a system column or to the whole row"),
					errhint("Name the columns of the table."));
		generated = TupleDescAttr(RelationGetDescr(table), lfirst_int(cell) - 1)->attgenerated;
		if (generated && generated != ATTRIBUTE_GENERATED_STORED)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("condition cannot refer to virtual column \"%s\"",
						   get_attname(RelationGetRelid(table), (AttrNumber) lfirst_int(cell), false)),
					errhint("Write the column's expression in its place."));
	}
}

/* A column may be qualified by the table's name or, as in a trigger, by NEW. */
static void
add_table_names(ParseState *parser, Relation table)
{
	addNSItemToQuery(parser,
					 addRangeTableEntryForRelation(parser, table, AccessShareLock, NULL, false, false), false,
					 true, true);
	if (strcmp(RelationGetRelationName(table), "new") != 0)
		addNSItemToQuery(parser,
						 addRangeTableEntryForRelation(parser, table, AccessShareLock, makeAlias("new", NIL),
													   false, false),
						 false, true, false);
}

Node *
condition_parse(Relation table, const char *input)
{
	const char *clause = psprintf("WHERE %s", condition_trim(input));
	ErrorContextCallback callback = {error_context_stack, add_condition_context,
									 &(ConditionText){clause, WHERE_ORIGIN}};
	ParseState *parser = make_parsestate(NULL);
	Node *condition;

	error_context_stack = &callback;
	parser->p_sourcetext = clause;
	add_table_names(parser, table);
	condition = transformWhereClause(parser, parse_where_clause(clause), EXPR_KIND_TRIGGER_WHEN, "WHERE");
	assign_expr_collations(parser, condition);
	ChangeVarNodes(condition, 2, 1, 0);
	free_parsestate(parser);
	check_columns(table, condition);

	/* This finds the errors that do not depend on the row. */
	condition_prepare(condition);
	error_context_stack = callback.previous;
	return condition;
}

char *
condition_deparse(Oid relid, Node *condition, const char *alias)
{
	int guc_level = convert_fix_output_settings();
	char *text = deparse_expression(condition, deparse_context_for(alias ? alias : "row", relid),
									alias != NULL, false);

	AtEOXact_GUC(false, guc_level);
	return text;
}

Node *
condition_map_columns(Relation table, Node *condition, TupleDesc rows)
{
	AttrMap *map = make_attrmap(RelationGetNumberOfAttributes(table));
	List *columns = condition_list_columns(condition);
	bool has_whole_row;
	ListCell *cell;

	check_columns(table, condition);
	foreach (cell, columns)
	{
		const char *name = NameStr(TupleDescAttr(RelationGetDescr(table), lfirst_int(cell) - 1)->attname);
		int number = SPI_fnumber(rows, name);

		if (number <= 0)
			elog(ERROR, "rows of table \"%s\" lack column \"%s\"", RelationGetRelationName(table), name);
		map->attnums[lfirst_int(cell) - 1] = (AttrNumber) number;
	}
	return map_variable_attnos(condition, 1, 0, map, InvalidOid, &has_whole_row);
}

ConditionState *
condition_prepare(Node *condition)
{
	ConditionState *state = palloc(sizeof(ConditionState));

	state->expression = ExecInitExpr(expression_planner((Expr *) condition), NULL);
	state->context = CreateStandaloneExprContext();
	return state;
}

bool
condition_evaluate(ConditionState *state, TupleTableSlot *row)
{
	bool isnull;
	Datum result;

	state->context->ecxt_scantuple = row;
	result = ExecEvalExprSwitchContext(state->expression, state->context, &isnull);
	ResetExprContext(state->context);
	return !isnull && DatumGetBool(result);
}
