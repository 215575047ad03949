/*
 * conditions.h
 *		Turns a query's conditions into a ScanFilter.
 *
 * The filter passes every event that satisfies them, and perhaps more: the executor still checks each row.
 */
#ifndef OUTBOX_FDW_CONDITIONS_H
#define OUTBOX_FDW_CONDITIONS_H

#include "fdw/columns.h"
#include "nodes/execnodes.h"

/*
 * For the planner.  Returns the column and operator of each clause that can narrow a scan, in a form that a
 * plan can hold, and sets *operands to the expressions that the columns are compared with.
 */
extern List *conditions_plan(List *clauses, Index varno, List **operands);

extern ColumnSet conditions_get_columns(List *conditions);

/* For the executor.  The filter points into the current context. */
extern ScanFilter conditions_evaluate(List *conditions, List *operand_states, ExprContext *context);

#endif
