/*
 * select.c
 *		SELECT on an outbox: its committed events in order, and those of the current transaction.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "commands/explain.h"
#include "emit/buffer.h"
#include "executor/executor.h"
#include "fdw/conditions.h"
#include "fdw/wrapper.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planmain.h"
#include "optimizer/restrictinfo.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

/*
 * An outbox has no statistics.  This estimate keeps the planner from rescanning it for every row of a join.
 */
#define ASSUMED_EVENTS 100000

/* The cost of opening the segments and reading the journal. */
#define STARTUP_COST 50

/* Uncommitted events have a NULL position, so they follow the query's NULLS FIRST or NULLS LAST. */
#define ORDER_BACKWARD 0x01
#define ORDER_UNCOMMITTED_FIRST 0x02

/* The members of a plan's fdw_private. */
enum
{
	PLANNED_ORDER,
	PLANNED_COLUMNS,
	PLANNED_CONDITIONS
};

typedef struct OutboxScanState
{
	const Outbox *outbox;
	int order;
	ColumnSet columns;
	List *conditions;
	List *operands;			 /* of ExprState */
	BufferScan *uncommitted; /* NULL if the transaction had no events when the query began */

	/* One pass over the events; a rescan begins another. */
	MemoryContext context;
	bool started;
	ScanFilter filter;
	EventScan *committed; /* NULL once they have all been read */
	bool has_more_uncommitted;
	Tuplestorestate *reversed_uncommitted;
	TupleTableSlot *uncommitted_slot;
} OutboxScanState;

static void
estimate_size(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	outbox_check_columns(relid);
	rel->tuples = ASSUMED_EVENTS;
	set_baserel_size_estimates(root, rel);
}

/* The query's first sort key, if that is the position. */
static PathKey *
find_position_key(PlannerInfo *root, RelOptInfo *rel)
{
	PathKey *key = root->query_pathkeys ? linitial(root->query_pathkeys) : NULL;
	Var *position = makeVar((int) rel->relid, COLUMN_POSITION + 1, INT8OID, -1, InvalidOid, 0);

	if (key && key->pk_opfamily == INTEGER_BTREE_FAM_OID && !key->pk_eclass->ec_has_volatile &&
		find_ec_member_matching_expr(key->pk_eclass, (Expr *) position, rel->relids))
		return key;
	return NULL;
}

static void
add_paths(PlannerInfo *root, RelOptInfo *rel, Oid relid)
{
	PathKey *key = find_position_key(root, rel);
	Cost startup = STARTUP_COST + rel->baserestrictcost.startup;
	Cost total = startup + rel->tuples * (cpu_tuple_cost + rel->baserestrictcost.per_tuple);
	int order = 0;

	if (key)
		order = (pathkey_is_descending(key) ? ORDER_BACKWARD : 0) |
				(key->pk_nulls_first ? ORDER_UNCOMMITTED_FIRST : 0);
	add_path(rel, (Path *) create_foreign_path(root, rel, rel->rows, startup, total,
											   key ? list_make1(key) : NIL, list_make1_int(order)));
}

static ForeignScan *
make_plan(PlannerInfo *root, RelOptInfo *rel, Oid relid, ForeignPath *path, List *targets, List *restrictions,
		  Plan *outer)
{
	List *clauses = extract_actual_clauses(restrictions, false);
	ColumnSet columns = columns_find_used((Node *) rel->reltarget->exprs, rel->relid) |
						columns_find_used((Node *) clauses, rel->relid);
	List *operands;
	List *conditions = conditions_plan(clauses, rel->relid, &operands);

	return make_foreignscan(
		targets, clauses, rel->relid, operands,
		list_make3(makeInteger(linitial_int(path->fdw_private)), makeInteger(columns), conditions), NIL, NIL,
		outer);
}

static void
begin_scan(ForeignScanState *node, int flags)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Relation table = node->ss.ss_currentRelation;
	OutboxScanState *state = palloc0(sizeof(OutboxScanState));

	node->fdw_state = state;
	state->outbox = outbox_get(RelationGetRelid(table));
	state->order = intVal(list_nth(plan->fdw_private, PLANNED_ORDER));
	state->columns = intVal(list_nth(plan->fdw_private, PLANNED_COLUMNS));
	state->conditions = list_nth(plan->fdw_private, PLANNED_CONDITIONS);
	state->operands = ExecInitExprList(plan->fdw_exprs, &node->ss.ps);
	state->context = AllocSetContextCreate(CurrentMemoryContext, "outbox scan", ALLOCSET_SMALL_SIZES);

	/* Begin the buffer scan now, so that a statement never reads the events that it emits. */
	if (buffer_get_event_count(RelationGetRelid(table)) > 0)
	{
		state->uncommitted = buffer_scan_begin(RelationGetRelid(table));
		state->uncommitted_slot =
			ExecInitExtraTupleSlot(node->ss.ps.state, RelationGetDescr(table), &TTSOpsMinimalTuple);
	}
}

static bool
read_uncommitted(OutboxScanState *state, TupleTableSlot *slot)
{
	Event event;

	while (buffer_scan_next(state->uncommitted, &event))
	{
		ScannedEvent uncommitted = columns_make_uncommitted(&event);

		if (!scan_filter_matches(&state->filter, &uncommitted))
			continue;
		ExecClearTuple(slot);
		columns_fill(&uncommitted, 0, state->columns, slot->tts_values, slot->tts_isnull);
		ExecStoreVirtualTuple(slot);
		return true;
	}
	return false;
}

/* The buffer reads only forward, but "ORDER BY position DESC LIMIT 1" should give the latest event. */
static void
reverse_uncommitted(OutboxScanState *state, TupleTableSlot *slot)
{
	MemoryContext row_context;
	MemoryContext old_context;

	state->reversed_uncommitted = tuplestore_begin_heap(true, false, work_mem);
	row_context = AllocSetContextCreate(CurrentMemoryContext, "outbox row", ALLOCSET_DEFAULT_SIZES);
	old_context = MemoryContextSwitchTo(row_context);
	while (read_uncommitted(state, slot))
	{
		tuplestore_puttupleslot(state->reversed_uncommitted, slot);
		ExecClearTuple(slot);
		MemoryContextReset(row_context);
	}
	while (tuplestore_advance(state->reversed_uncommitted, true))
		CHECK_FOR_INTERRUPTS();
	MemoryContextSwitchTo(old_context);
}

static bool
fetch_next_uncommitted(OutboxScanState *state, TupleTableSlot *slot)
{
	if (!state->has_more_uncommitted)
		return false;
	if (state->reversed_uncommitted == NULL)
		state->has_more_uncommitted = read_uncommitted(state, slot);
	else
	{
		/* A row that is read back from the file belongs to the slot, which outlives the current context. */
		MemoryContext old_context = MemoryContextSwitchTo(state->context);

		state->has_more_uncommitted =
			tuplestore_gettupleslot(state->reversed_uncommitted, false, false, state->uncommitted_slot);
		MemoryContextSwitchTo(old_context);
		if (state->has_more_uncommitted)
			ExecCopySlot(slot, state->uncommitted_slot);
	}
	return state->has_more_uncommitted;
}

static void
end_committed_scan(OutboxScanState *state)
{
	if (state->committed)
		scan_end(state->committed);
	state->committed = NULL;
}

static bool
fetch_next_committed(OutboxScanState *state, TupleTableSlot *slot)
{
	const ScannedEvent *scanned = state->committed ? scan_next(state->committed) : NULL;
	TimestampTz processed_at = 0;

	if (scanned == NULL)
	{
		end_committed_scan(state);
		return false;
	}
	if (state->columns & COLUMN_BIT(COLUMN_PROCESSED_AT))
		processed_at = scan_get_processed_at(state->committed);
	columns_fill(scanned, processed_at, state->columns, slot->tts_values, slot->tts_isnull);
	ExecStoreVirtualTuple(slot);
	return true;
}

/* Called at the first fetch, because the operands may depend on other plan nodes. */
static void
start_pass(OutboxScanState *state, ForeignScanState *node)
{
	MemoryContext old_context = MemoryContextSwitchTo(state->context);
	ScanFilter *filter = &state->filter;

	*filter = conditions_evaluate(state->conditions, state->operands, node->ss.ps.ps_ExprContext);
	filter->backward = state->order & ORDER_BACKWARD;
	filter->snapshot = node->ss.ps.state->es_snapshot;
	if (filter->statuses & ~STATUS_UNCOMMITTED)
		state->committed = scan_begin(state->outbox, filter);

	state->has_more_uncommitted = state->uncommitted && (filter->statuses & STATUS_UNCOMMITTED);
	if (state->has_more_uncommitted)
		buffer_scan_rewind(state->uncommitted);
	if (state->has_more_uncommitted && filter->backward)
		reverse_uncommitted(state, node->ss.ss_ScanTupleSlot);
	state->started = true;
	MemoryContextSwitchTo(old_context);
}

static TupleTableSlot *
fetch_next_row(ForeignScanState *node)
{
	OutboxScanState *state = node->fdw_state;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;

	if (!state->started)
		start_pass(state, node);
	ExecClearTuple(slot);
	if ((state->order & ORDER_UNCOMMITTED_FIRST) && fetch_next_uncommitted(state, slot))
		return slot;
	if (!fetch_next_committed(state, slot))
		fetch_next_uncommitted(state, slot);
	return slot;
}

static void
end_pass(ForeignScanState *node)
{
	OutboxScanState *state = node->fdw_state;

	end_committed_scan(state);
	if (state->reversed_uncommitted)
	{
		ExecClearTuple(state->uncommitted_slot);
		tuplestore_end(state->reversed_uncommitted);
	}
	state->reversed_uncommitted = NULL;
	state->started = false;
	MemoryContextReset(state->context);
}

static void
explain_scan(ForeignScanState *node, ExplainState *explain)
{
	const OutboxScanState *state = node->fdw_state;
	ColumnSet narrowing = conditions_get_columns(state->conditions);
	List *names = NIL;

	for (int column = 0; column < OUTBOX_COLUMNS; column++)
		if (narrowing & COLUMN_BIT(column))
			names = lappend(names, pstrdup(outbox_columns[column].name));
	if (names != NIL)
		ExplainPropertyList("Narrowed By", names, explain);
	if (state->order & ORDER_BACKWARD)
		ExplainPropertyText("Scan Direction", "Backward", explain);
}

void
select_add_callbacks(FdwRoutine *routine)
{
	routine->GetForeignRelSize = estimate_size;
	routine->GetForeignPaths = add_paths;
	routine->GetForeignPlan = make_plan;
	routine->BeginForeignScan = begin_scan;
	routine->IterateForeignScan = fetch_next_row;
	routine->ReScanForeignScan = end_pass;
	routine->EndForeignScan = end_pass;
	routine->ExplainForeignScan = explain_scan;
}
