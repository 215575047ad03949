/*
 * private_table.c
 *		Checks, and direct inserts and updates, on one table of the private schema.
 *
 * Statements on these tables run as the extension's owner.  private_access.c keeps other roles from attaching
 * code to them.  The check here does not rely on that: a database that has not been updated from 1.0.0 has no
 * such guard, and event triggers can be disabled.
 */
#include "postgres.h"

#include "compat.h"

#include "access/heapam.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/extension.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/private_table.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

bool
private_table_exists(Oid relid)
{
	Oid schema = get_namespace_oid(PRIVATE_SCHEMA, true);

	return OidIsValid(schema) && get_rel_namespace(relid) == schema && extension_get() != NULL;
}

/* Trusted functions are immutable, and either built in or the extension's own C functions. */
static bool
is_untrusted_function(Oid function, void *context)
{
	if (func_volatile(function) != PROVOLATILE_IMMUTABLE)
		return true;
	return function >= FirstNormalObjectId &&
		   (get_func_namespace(function) != extension_get()->private_schema ||
			GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) != ClanguageId);
}

static bool
contains_untrusted_code(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, CoerceToDomain) || IsA(node, CoerceViaIO) ||
		check_functions_in_node(node, is_untrusted_function, NULL))
		return true;
	return expression_tree_walker(node, contains_untrusted_code, NULL);
}

static bool
is_untrusted_expression(const char *serialized)
{
	return contains_untrusted_code(stringToNode(serialized), NULL);
}

/* Reads pg_index, because the relcache's copy of an expression is constant-folded, which executes it. */
static bool
is_untrusted_index(Oid index)
{
	static const AttrNumber columns[] = {Anum_pg_index_indexprs, Anum_pg_index_indpred};
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	bool untrusted = false;

	/* It may have been dropped concurrently. */
	if (!HeapTupleIsValid(tuple))
		return false;
	for (size_t i = 0; i < lengthof(columns); i++)
	{
		bool isnull;
		Datum expression = SysCacheGetAttr(INDEXRELID, tuple, columns[i], &isnull);

		untrusted |= !isnull && is_untrusted_expression(TextDatumGetCString(expression));
	}
	ReleaseSysCache(tuple);
	return untrusted;
}

static const char *
describe_untrusted_column_object(TupleDesc columns)
{
	const TupleConstr *constraints = columns->constr;

	for (int i = 0; i < columns->natts; i++)
		if (TupleDescAttr(columns, i)->atttypid >= FirstNormalObjectId)
			return psprintf("the type of column \"%s\"", NameStr(TupleDescAttr(columns, i)->attname));
	for (int i = 0; constraints && i < constraints->num_defval; i++)
		if (is_untrusted_expression(constraints->defval[i].adbin))
			return psprintf("the default of column \"%s\"",
							NameStr(TupleDescAttr(columns, constraints->defval[i].adnum - 1)->attname));
	for (int i = 0; constraints && i < constraints->num_check; i++)
		if (is_untrusted_expression(constraints->check[i].ccbin))
			return psprintf("constraint \"%s\"", constraints->check[i].ccname);
	return NULL;
}

/* NULL if the table has no such object. */
static const char *
describe_untrusted_object(Relation table)
{
	List *indexes;
	ListCell *cell;

	if (table->rd_rules)
		return "a rule";
	if (table->rd_rel->relkind != RELKIND_RELATION)
		return "another kind of relation";
	if (table->rd_rel->relforcerowsecurity && table->rd_rsdesc && !superuser_arg(table->rd_rel->relowner))
		return "forced row security";
	if (table->rd_rel->relhassubclass && find_inheritance_children(RelationGetRelid(table), NoLock) != NIL)
		return "a child table";
	if (RelationGetStatExtList(table) != NIL)
		return "extended statistics";

	indexes = RelationGetIndexList(table);
	foreach (cell, indexes)
		if (is_untrusted_index(lfirst_oid(cell)))
			return psprintf("index \"%s\"", get_rel_name(lfirst_oid(cell)));
	list_free(indexes);
	return describe_untrusted_column_object(RelationGetDescr(table));
}

OUTBOX_NORETURN static void
report_untrusted_object(Relation table, const char *object)
{
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("%s is not allowed on private table " PRIVATE_SCHEMA ".%s", object,
				   RelationGetRelationName(table)),
			errdetail("It could run code with the privileges of the outbox extension's owner."),
			errhint("Remove it as a superuser, and exclude the schema " PRIVATE_SCHEMA
					" from tools that alter every table."));
}

void
private_table_check_definition(Relation table)
{
	const char *object = describe_untrusted_object(table);

	if (object)
		report_untrusted_object(table, object);
}

/* Changing session_replication_role resets the plan cache, so it is left alone where there is no trigger. */
void
private_table_suppress_triggers(Relation table)
{
	if (likely(table->trigdesc == NULL))
		return;
	for (int i = 0; i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgenabled == TRIGGER_FIRES_ALWAYS || trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA)
			report_untrusted_object(table, psprintf("trigger \"%s\"", trigger->tgname));
	}
	set_config_option("session_replication_role", "replica", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
					  0, false);
}

static void
insert_index_entries(Relation table, HeapTuple tuple)
{
	EState *executor = CreateExecutorState();
	ResultRelInfo *target = makeNode(ResultRelInfo);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple);

	InitResultRelInfo(target, table, 0, NULL, 0);
	ExecOpenIndices(target, false);
	insert_index_tuples(target, ExecStoreHeapTuple(tuple, slot, false), executor);
	ExecCloseIndices(target);
	ExecDropSingleTupleTableSlot(slot);
	FreeExecutorState(executor);
}

void
private_table_insert_row(Oid relid, Datum *values, bool *nulls, int column_count, bool decodable)
{
	Relation table = table_open(relid, RowExclusiveLock);
	bool is_new_table = table->rd_createSubid != InvalidSubTransactionId;
	HeapTuple tuple;

	private_table_check_definition(table);
	if (RelationGetNumberOfAttributes(table) != column_count)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("private table " PRIVATE_SCHEMA ".%s has %d columns, expected %d",
					   RelationGetRelationName(table), RelationGetNumberOfAttributes(table), column_count),
				errhint("Tables in the schema " PRIVATE_SCHEMA " must not be altered."));

	tuple = heap_form_tuple(RelationGetDescr(table), values, nulls);
	heap_insert(table, tuple, GetCurrentCommandId(true),
				decodable && !is_new_table ? 0 : HEAP_INSERT_NO_LOGICAL, NULL);
	if (table->rd_rel->relhasindex)
		insert_index_entries(table, tuple);
	table_close(table, NoLock);
	CommandCounterIncrement();
}

struct PrivateUpdater
{
	EState *executor;
	ResultRelInfo *target;
	TupleTableSlot *old_row;
	TupleTableSlot *new_row;
};

PrivateUpdater *
private_table_begin_update(Oid relid)
{
	Relation table = table_open(relid, RowExclusiveLock);
	PrivateUpdater *updater = palloc(sizeof(PrivateUpdater));

	private_table_check_definition(table);
	*updater = (PrivateUpdater){CreateExecutorState(), makeNode(ResultRelInfo),
								MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple),
								MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple)};
	InitResultRelInfo(updater->target, table, 0, NULL, 0);
	updater->target->ri_TrigDesc = NULL;
	ExecOpenIndices(updater->target, false);
	return updater;
}

void
private_table_update_row(PrivateUpdater *updater, HeapTuple row, int column, Datum value)
{
	HeapTuple new_row = heap_modify_tuple_by_cols(row, updater->new_row->tts_tupleDescriptor, 1, &column,
												  &value, &(bool){false});

	ExecSimpleRelationUpdate(updater->target, updater->executor, NULL,
							 ExecStoreHeapTuple(row, updater->old_row, false),
							 ExecStoreHeapTuple(new_row, updater->new_row, true));
	ExecClearTuple(updater->old_row);
	ExecClearTuple(updater->new_row);
	ResetPerTupleExprContext(updater->executor);
}

void
private_table_end_update(PrivateUpdater *updater)
{
	ExecDropSingleTupleTableSlot(updater->old_row);
	ExecDropSingleTupleTableSlot(updater->new_row);
	ExecCloseIndices(updater->target);
	FreeExecutorState(updater->executor);
	table_close(updater->target->ri_RelationDesc, NoLock);
	CommandCounterIncrement();
}
