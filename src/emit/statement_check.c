/*
 * statement_check.c
 *		Refuses statements in which an emit would not run exactly once for each resulting row.
 *
 * The executor computes a row before it locks, updates, inserts or counts it.  It may then skip the row, or
 * under READ COMMITTED compute it again from its newest version (EvalPlanQual).  And it never computes a WITH
 * query or the output of an EXISTS that nothing reads.  An emit in such a position gives wrong events.
 *
 * The check runs when a statement is planned, on the rewritten query, so a cached plan pays nothing.  It
 * visits each query level, and searches expressions only where a level has one of these shapes.  It does not
 * look into functions, whose own statements are checked when those are planned.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/outbox.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "emit/statement_check.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/syscache.h"

/* Of the C symbols in functions.c. */
#define EMIT_SYMBOL_PREFIX "outbox_emit_"
#define SCHEDULE_SYMBOL_PREFIX "outbox_emit_scheduled_"

#define DETAIL_CONCURRENT_CHANGE                                                                             \
	"If another transaction changes a row first, the event is emitted twice, or for a row that is skipped."
#define HINT_RETURNING                                                                                       \
	"Emit in RETURNING. To store the event's id, generate it in the row and pass it on: RETURNING outbox_emit(..., id => event_id)."
#define HINT_OUTER_SELECT                                                                                    \
	"Emit in the outer SELECT, or in the RETURNING clause of an INSERT, UPDATE or DELETE."

typedef struct Hazard
{
	const char *position; /* completes the message "outbox_emit() is not allowed ..." */
	const char *detail;
	const char *hint;
} Hazard;

static const Hazard row_lock_hazard = {
	"in a SELECT that locks rows",
	"It is called before each row is locked: also for a row that is then skipped, and twice for one that another transaction has changed.",
	"Lock in a subquery and emit outside it: SELECT outbox_emit(...) FROM (SELECT ... FOR UPDATE) AS locked."};
static const Hazard update_hazard = {"in SET or WHERE of an UPDATE or DELETE", DETAIL_CONCURRENT_CHANGE,
									 HINT_RETURNING};
static const Hazard join_hazard = {
	"in SET or WHERE of an UPDATE or DELETE with a join",
	"It is called for each match of the join, although a row is changed only once.", HINT_RETURNING};
static const Hazard ties_hazard = {
	"in a SELECT with FETCH WITH TIES", "It is also called for the first row that does not tie.",
	"Apply FETCH in a subquery and emit outside it: SELECT outbox_emit(...) FROM (SELECT ... WITH TIES) AS page."};
static const Hazard merge_hazard = {
	"in WHEN MATCHED of a MERGE", DETAIL_CONCURRENT_CHANGE,
	"Emit from an AFTER trigger, or use UPDATE ... RETURNING outbox_emit(...)."};
static const Hazard conflict_hazard = {
	"in the rows of an INSERT whose ON CONFLICT can skip them",
	"It is called before the conflict is found, so also for a row that is not stored.", HINT_RETURNING};
static const Hazard offset_hazard = {
	"in a SELECT with OFFSET", "It is also called for the rows that OFFSET skips.",
	"Apply OFFSET in a subquery and emit outside it: SELECT outbox_emit(...) FROM (SELECT ... OFFSET ...) AS page."};
static const Hazard unreferenced_cte_hazard = {
	"in a WITH query that is not used", "PostgreSQL never runs such a SELECT, so no event would be emitted.",
	HINT_OUTER_SELECT};
static const Hazard exists_hazard = {"in the select list of EXISTS",
									 "PostgreSQL does not compute that list, so no event would be emitted.",
									 HINT_OUTER_SELECT};

/* Counts the references to one WITH query. */
typedef struct CteReferenceSearch
{
	const char *name;
	Index levels_up;
	int reference_count;
} CteReferenceSearch;

static planner_hook_type next_hook;

/* Set if the statement being checked is correct only at this transaction's isolation level, or under its
 * locks. */
static bool depends_on_transaction;

/* The name of the last call that was found, for the message. */
static const char *found_function;

static bool
is_emit_function(const FuncExpr *call)
{
	HeapTuple tuple;
	bool is_emit = false;

	if (call->funcresulttype != UUIDOID || call->funcid < FirstNormalObjectId)
		return false;
	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->funcid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", call->funcid);
	if (((Form_pg_proc) GETSTRUCT(tuple))->prolang == ClanguageId)
	{
		bool is_null;
		char *symbol = TextDatumGetCString(SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &is_null));

		is_emit = strncmp(symbol, EMIT_SYMBOL_PREFIX, strlen(EMIT_SYMBOL_PREFIX)) == 0;
		if (is_emit)
			found_function = strncmp(symbol, SCHEDULE_SYMBOL_PREFIX, strlen(SCHEDULE_SYMBOL_PREFIX)) == 0
								 ? "outbox_schedule"
								 : "outbox_emit";
	}
	ReleaseSysCache(tuple);
	return is_emit;
}

static bool
find_emit_walker(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncExpr) && is_emit_function((FuncExpr *) node))
		return true;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_emit_walker, context, 0);
	return expression_tree_walker(node, find_emit_walker, context);
}

/* Takes an expression, a list or a query, and also searches its subqueries. */
static bool
contains_emit(void *node)
{
	return find_emit_walker(node, NULL);
}

/* Installing a newer library must fail no write, so this only warns until the extension has been updated. */
static void
report_hazard(const Hazard *hazard)
{
	int level = strcmp(extension_get_version(), "1.0.0") == 0 ? WARNING : ERROR;

	ereport(level, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("%s() is not allowed %s", found_function, hazard->position),
			errdetail_internal("%s", hazard->detail), errhint("%s", hazard->hint));
}

/* True if the planner would merge this subquery into its parent; after is_simple_subquery(). */
static bool
is_pulled_up(const RangeTblEntry *entry)
{
	const Query *query = entry->subquery;

	return !(entry->security_barrier || query->hasForUpdate || query->sortClause || query->limitCount ||
			 query->limitOffset || query->cteList || query->hasTargetSRFs ||
			 contain_volatile_functions((Node *) query->targetList));
}

/*
 * True if another transaction can make the executor skip or recompute a row of this table.  Above READ
 * COMMITTED a concurrent change is a serialization failure instead, but SKIP LOCKED still skips.
 */
static bool
is_contended_table(const RangeTblEntry *entry, bool skips_locked)
{
	Relation table;
	bool is_temporary;
	bool is_protected;

	if (entry->rtekind != RTE_RELATION ||
		(entry->relkind != RELKIND_RELATION && entry->relkind != RELKIND_PARTITIONED_TABLE))
		return false;

	table = table_open(entry->relid, NoLock);
	is_temporary = RelationUsesLocalBuffers(table);

	/* ShareLock keeps out writers, and ExclusiveLock also those who lock rows. */
	is_protected = (IsolationUsesXactSnapshot() && !skips_locked) ||
				   CheckRelationLockedByMe(table, skips_locked ? ExclusiveLock : ShareLock, true);
	table_close(table, NoLock);
	depends_on_transaction |= is_protected && !is_temporary;
	return !is_temporary && !is_protected;
}

/* True if this query level locks rows of a contended table after it has computed its select list. */
static bool
locks_contended_table(const Query *query)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, query->rowMarks)
	{
		const RowMarkClause *mark = lfirst(cell);
		const RangeTblEntry *entry = rt_fetch(mark->rti, query->rtable);

		if (entry->rtekind == RTE_SUBQUERY ? is_pulled_up(entry) && locks_contended_table(entry->subquery)
										   : is_contended_table(entry, mark->waitPolicy == LockWaitSkip))
			return true;
	}
	return false;
}

/*
 * True if the level emits for each row that it scans: in its select list or SET, its conditions, LATERAL, or
 * an operand of UNION.
 */
static bool
emits_for_each_row(const Query *query)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (query->setOperations && entry->subquery && emits_for_each_row(entry->subquery))
			return true;
		if (entry->lateral && (contains_emit(entry->subquery) || contains_emit(entry->functions)))
			return true;
	}
	return contains_emit(query->targetList) || contains_emit(query->jointree);
}

/* An INSERT action is computed once, after the row is known to be missing. */
static bool
emits_for_matched_row(const Query *query)
{
	ListCell *cell;

	foreach (cell, query->mergeActionList)
		if (lfirst_node(MergeAction, cell)->commandType != CMD_INSERT && contains_emit(lfirst(cell)))
			return true;
	return false;
}

static bool
emits_for_proposed_row(const Query *query)
{
	ListCell *cell;

	/* The SELECT or the VALUES list of several rows. */
	foreach (cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (contains_emit(entry->values_lists) || (entry->subquery && emits_for_each_row(entry->subquery)))
			return true;
	}
	return contains_emit(query->targetList);
}

/* OFFSET 0 is the usual way to keep the planner from merging a subquery. */
static bool
offset_skips_rows(const Query *query)
{
	Node *offset = eval_const_expressions(NULL, query->limitOffset);

	return !IsA(offset, Const) ||
		   (!((Const *) offset)->constisnull && DatumGetInt64(((Const *) offset)->constvalue) != 0);
}

/* WHERE CURRENT OF changes the one row that its cursor has fetched. */
static bool
contains_current_of(Node *node, void *context)
{
	return node && (IsA(node, CurrentOfExpr) || expression_tree_walker(node, contains_current_of, context));
}

static bool
has_join(const Query *query)
{
	return list_length(query->jointree->fromlist) > 1;
}

static void
check_row_processing(const Query *query)
{
	const RangeTblEntry *target =
		query->resultRelation ? rt_fetch(query->resultRelation, query->rtable) : NULL;
	const OnConflictExpr *conflict = query->onConflict;

	switch (query->commandType)
	{
		case CMD_SELECT:
			if (query->rowMarks && emits_for_each_row(query) && locks_contended_table(query))
				report_hazard(&row_lock_hazard);
			if (query->limitOffset && emits_for_each_row(query) && offset_skips_rows(query))
				report_hazard(&offset_hazard);
			if (query->limitOption == LIMIT_OPTION_WITH_TIES && emits_for_each_row(query))
				report_hazard(&ties_hazard);
			break;
		case CMD_UPDATE:
		case CMD_DELETE:
			if (target == NULL || !emits_for_each_row(query) ||
				contains_current_of(query->jointree->quals, NULL))
				break;
			if (has_join(query))
				report_hazard(&join_hazard);
			else if (is_contended_table(target, false))
				report_hazard(&update_hazard);
			break;
		case CMD_MERGE:
			if (target && emits_for_matched_row(query) && is_contended_table(target, false))
				report_hazard(&merge_hazard);
			break;
		case CMD_INSERT:
			if (conflict &&
				(conflict->action == ONCONFLICT_NOTHING || conflict->onConflictWhere ||
				 contains_emit(conflict->onConflictSet)) &&
				emits_for_proposed_row(query))
				report_hazard(&conflict_hazard);
			break;
		default:
			break;
	}
}

static bool
count_cte_references_walker(Node *node, CteReferenceSearch *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		const RangeTblEntry *entry = (RangeTblEntry *) node;

		if (entry->rtekind == RTE_CTE && entry->ctelevelsup == search->levels_up &&
			strcmp(entry->ctename, search->name) == 0)
			search->reference_count++;
		return false;
	}
	if (!IsA(node, Query))
		return expression_tree_walker(node, count_cte_references_walker, search);

	search->levels_up++;
	query_tree_walker((Query *) node, count_cte_references_walker, search, QTW_EXAMINE_RTES_BEFORE);
	search->levels_up--;
	return false;
}

/* A WITH query is unused if it is a SELECT to which only unused ones refer.  Those come later in the list. */
static void
check_unused_ctes(const Query *query)
{
	List *unused_queries = NIL;

	for (int i = list_length(query->cteList) - 1; i >= 0; i--)
	{
		CommonTableExpr *cte = list_nth(query->cteList, i);
		CteReferenceSearch search = {.name = cte->ctename};

		CHECK_FOR_INTERRUPTS();
		count_cte_references_walker((Node *) unused_queries, &search);
		if (castNode(Query, cte->ctequery)->commandType != CMD_SELECT ||
			cte->cterefcount > search.reference_count)
			continue;
		if (contains_emit(cte->ctequery))
			report_hazard(&unreferenced_cte_hazard);
		unused_queries = lappend(unused_queries, cte->ctequery);
	}
}

/* After simplify_EXISTS_query(), which discards the select list unless one of these needs it. */
static void
check_exists(const Query *query)
{
	if (!(query->setOperations || query->hasAggs || query->groupingSets || query->hasWindowFuncs ||
		  query->hasTargetSRFs || query->havingQual || query->limitOffset || query->rowMarks) &&
		contains_emit(query->targetList))
		report_hazard(&exists_hazard);
}

static void check_query(Query *query);

static bool
check_sublinks_walker(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		check_query((Query *) node);
		return false;
	}
	if (IsA(node, SubLink) && ((SubLink *) node)->subLinkType == EXISTS_SUBLINK)
		check_exists(castNode(Query, ((SubLink *) node)->subselect));
	return expression_tree_walker(node, check_sublinks_walker, context);
}

static void
check_query(Query *query)
{
	ListCell *cell;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	check_row_processing(query);
	check_unused_ctes(query);

	foreach (cell, query->cteList)
		check_query(castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery));
	foreach (cell, query->rtable)
		if (lfirst_node(RangeTblEntry, cell)->rtekind == RTE_SUBQUERY)
			check_query(lfirst_node(RangeTblEntry, cell)->subquery);
	if (query->hasSubLinks)
		query_tree_walker(query, check_sublinks_walker, NULL, QTW_IGNORE_RC_SUBQUERIES);
}

static PlannedStmt *
check_and_plan(Query *query, const char *text, int cursor_options, ParamListInfo parameters)
{
	PlannedStmt *plan;
	bool is_transient;

	depends_on_transaction = false;
	check_query(query);
	is_transient = depends_on_transaction;
	plan = next_hook(query, text, cursor_options, parameters);

	/* The plan cache then plans the statement again, and so checks it, once TransactionXmin has advanced. */
	plan->transientPlan |= is_transient;
	return plan;
}

void
statement_check_install_hook(void)
{
	next_hook = planner_hook ? planner_hook : standard_planner;
	planner_hook = check_and_plan;
}
