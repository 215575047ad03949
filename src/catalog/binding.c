/*
 * binding.c
 *		The private function that ties an outbox to its storage.
 *
 * Its body holds the layout's version, the foreign table and the private tables as constants, so PostgreSQL
 * records its dependence on them.  That makes the tie part of the schema, which every kind of dump carries,
 * and puts it out of reach of the outbox's owner.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/binding.h"
#include "catalog/dependency.h"
#include "catalog/extension.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* The name goes into SQL unquoted. */
static bool
is_binding_name(const char *name)
{
	return name[0] == 'o' && name[1 + strspn(name + 1, "0123456789_")] == '\0';
}

/* NULL unless the function is in the private schema.  The syscache would detoast and keep a contract. */
static Form_pg_proc
find_private_function(Oid function)
{
	Relation catalog = table_open(ProcedureRelationId, AccessShareLock);
	HeapTuple tuple = get_catalog_object_by_oid(catalog, Anum_pg_proc_oid, function);
	Form_pg_proc row = tuple ? (Form_pg_proc) GETSTRUCT(tuple) : NULL;

	table_close(catalog, AccessShareLock);
	return row && row->pronamespace == extension_get()->private_schema ? row : NULL;
}

/* The OIDs of the functions that depend on a relation, or only of those with a normal dependency. */
static List *
list_dependent_functions(Oid relid, bool only_normal)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	List *functions = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend depend = (Form_pg_depend) GETSTRUCT(tuple);

		if (depend->classid == ProcedureRelationId && (!only_normal || depend->deptype == DEPENDENCY_NORMAL))
			functions = lappend_oid(functions, depend->objid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return functions;
}

/* Version 1.0.0 could leave other roles with CREATE on the private schema, so a superuser's is preferred. */
Oid
binding_find(Oid relid)
{
	List *functions = list_dependent_functions(relid, false);
	Oid binding = InvalidOid;
	ListCell *cell;

	foreach (cell, functions)
	{
		Form_pg_proc function = find_private_function(lfirst_oid(cell));

		if (function == NULL || !is_binding_name(NameStr(function->proname)))
			continue;
		binding = function->oid;
		if (superuser_arg(function->proowner))
			break;
	}
	return binding;
}

Oid
binding_get_outbox(Oid binding)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	Oid relid = InvalidOid;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(ProcedureRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(binding));
	scan = systable_beginscan(catalog, DependDependerIndexId, true, NULL, lengthof(keys), keys);
	while (OidIsValid(binding) && !OidIsValid(relid) && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend depend = (Form_pg_depend) GETSTRUCT(tuple);

		if (depend->refclassid == RelationRelationId && extension_is_outbox(depend->refobjid))
			relid = depend->refobjid;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relid;
}

char *
binding_build_definition(const char *prefix, Oid relid, const List *tables)
{
	StringInfoData literals;
	ListCell *cell;

	initStringInfo(&literals);
	foreach (cell, tables)
		appendStringInfo(&literals, "%s'%u'::regclass", literals.len > 0 ? ", " : "", lfirst_oid(cell));
	return psprintf("CREATE FUNCTION " PRIVATE_SCHEMA
					".%s(OUT layout int, OUT outbox regclass, OUT storage regclass[]) "
					"BEGIN ATOMIC SELECT %d, '%u'::regclass, ARRAY[%s]; END;"
					"COMMENT ON FUNCTION " PRIVATE_SCHEMA ".%s IS 'Ties an outbox to its storage'",
					prefix, STORAGE_LAYOUT, relid, literals.data, prefix);
}

List *
binding_parse_constants(Datum body)
{
	Node *node = stringToNode(TextDatumGetCString(body));
	List *constants = NIL;
	ListCell *cell;

	while (node && IsA(node, List))
		node = linitial((List *) node);
	if (node == NULL || !IsA(node, Query))
		return NIL;
	foreach (cell, ((Query *) node)->targetList)
	{
		Expr *expression = lfirst_node(TargetEntry, cell)->expr;

		if (!IsA(expression, Const))
			break;
		constants = lappend(constants, expression);
	}
	return constants;
}

int
binding_get_layout(Oid binding)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(binding));
	List *constants;
	Datum body;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", binding);
	body = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosqlbody, &isnull);
	constants = isnull ? NIL : binding_parse_constants(body);
	ReleaseSysCache(tuple);
	return constants != NIL ? DatumGetInt32(linitial_node(Const, constants)->constvalue) : 0;
}

/* An object lock, which does not conflict with locks on the relation. */
void
binding_lock_dependencies(Oid relid)
{
	LockDatabaseObject(RelationRelationId, relid, 0, ExclusiveLock);

	/* Changes to pg_depend send no invalidation message. */
	InvalidateCatalogSnapshot();
}

/* No SQL can ask for an automatic dependency, so a restore brings back normal ones, which block DROP. */
void
binding_set_auto_dependencies(Oid relid)
{
	List *functions = list_dependent_functions(relid, true);
	ObjectAddress table;
	ListCell *cell;

	ObjectAddressSet(table, RelationRelationId, relid);
	foreach (cell, functions)
	{
		ObjectAddress function;

		if (find_private_function(lfirst_oid(cell)) == NULL)
			continue;
		binding_lock_dependencies(relid);
		ObjectAddressSet(function, ProcedureRelationId, lfirst_oid(cell));
		if (deleteDependencyRecordsForSpecific(ProcedureRelationId, function.objectId, DEPENDENCY_NORMAL,
											   RelationRelationId, relid) > 0)
			recordDependencyOn(&function, &table, DEPENDENCY_AUTO);
		CommandCounterIncrement();
	}
}
