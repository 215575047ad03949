/*
 * condition.h
 *		SQL conditions on the rows of an attached table.  A parsed condition's Vars have varno 1.
 */
#ifndef OUTBOX_ATTACH_CONDITION_H
#define OUTBOX_ATTACH_CONDITION_H

#include "executor/tuptable.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

typedef struct ConditionState ConditionState;

/* A copy without a leading WHERE, a final semicolon and the white space around them. */
extern char *condition_trim(const char *input);

/* ERROR unless the text is exactly one expression.  "origin" names its argument or key, for the error. */
extern void condition_check_syntax(const char *text, const char *origin);

/* Parse the mapping's key "where".  ERROR unless it is a boolean expression of one row's own columns. */
extern Node *condition_parse(Relation table, const char *input);

/* The text, which means the same under any settings.  "alias" qualifies each column unless it is NULL. */
extern char *condition_deparse(Oid relid, Node *condition, const char *alias);

/* The numbers of the columns that it reads. */
extern List *condition_list_columns(Node *condition);

/* A copy of the table's condition for rows that have its columns in any order. */
extern Node *condition_map_columns(Relation table, Node *condition, TupleDesc rows);

/*
 * Plan the condition, in the current memory context.  This checks the current user's privileges on its
 * functions, so the result must not outlive the statement.
 */
extern ConditionState *condition_prepare(Node *condition);

/* False if the condition is false or NULL.  Runs user code, so call it outside emit_begin(). */
extern bool condition_evaluate(ConditionState *state, TupleTableSlot *row);

#endif
