/*
 * id_column.c
 *		The type and the sequence of an attached table's id column.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/table.h"
#include "attach/id_column.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_sequence.h"
#include "catalog/pg_type.h"
#include "commands/sequence.h"
#include "nodes/nodeFuncs.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

bool
id_column_is_numeric(Oid relid, const Mapping *mapping)
{
	AttrNumber column = mapping->parts[PART_ID].column;
	Oid type = column == InvalidAttrNumber ? InvalidOid : get_atttype(relid, column);

	type = OidIsValid(type) ? getBaseType(type) : InvalidOid;
	return type == INT2OID || type == INT4OID || type == INT8OID || type == NUMERICOID;
}

static Oid
find_default_sequence(Oid relid, AttrNumber column)
{
	Relation catalog = table_open(AttrDefaultRelationId, AccessShareLock);
	Node *node = NULL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&keys[0], Anum_pg_attrdef_adrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	ScanKeyInit(&keys[1], Anum_pg_attrdef_adnum, BTEqualStrategyNumber, F_INT2EQ, Int16GetDatum(column));
	scan = systable_beginscan(catalog, AttrDefaultIndexId, true, NULL, lengthof(keys), keys);
	tuple = systable_getnext(scan);
	if (tuple)
		node = strip_implicit_coercions(stringToNode(TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_attrdef_adbin, RelationGetDescr(catalog), &isnull))));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	if (node == NULL || !IsA(node, FuncExpr) || ((FuncExpr *) node)->funcid != F_NEXTVAL)
		return InvalidOid;
	node = linitial(((FuncExpr *) node)->args);
	return IsA(node, Const) ? DatumGetObjectId(((Const *) node)->constvalue) : InvalidOid;
}

Oid
id_column_find_sequence(Oid relid, const Mapping *mapping)
{
	AttrNumber column = mapping->parts[PART_ID].column;
	List *sequences = getOwnedSequences(relid);
	ListCell *cell;

	foreach (cell, sequences)
	{
		Oid owning_table;
		int32 owning_column;

		if (sequenceIsOwned(lfirst_oid(cell), DEPENDENCY_INTERNAL, &owning_table, &owning_column) &&
			owning_column == column)
			return lfirst_oid(cell);
	}
	return find_default_sequence(relid, column);
}

static bool
is_ascending(Oid sequence)
{
	HeapTuple tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(sequence));

	return HeapTupleIsValid(tuple) && ((Form_pg_sequence) GETSTRUCT(tuple))->seqincrement > 0;
}

/* pg_sequence_last_value() would check the current user's privileges, and has no value after RESTART. */
bool
id_column_read_last_id(Oid relid, const Mapping *mapping, int64 *last_id)
{
	Oid sequence = id_column_find_sequence(relid, mapping);
	Oid owner = GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relid));
	Relation relation = OidIsValid(sequence) ? try_relation_open(sequence, AccessShareLock) : NULL;
	bool found = false;

	if (relation == NULL)
		return false;
	if (is_ascending(sequence) && !RELATION_IS_OTHER_TEMP(relation) &&
		pg_class_aclcheck(sequence, owner, ACL_SELECT | ACL_USAGE) == ACLCHECK_OK)
	{
		SysScanDesc scan = systable_beginscan(relation, InvalidOid, false, SnapshotAny, 0, NULL);
		HeapTuple tuple = systable_getnext(scan);
		Form_pg_sequence_data state = tuple ? (Form_pg_sequence_data) GETSTRUCT(tuple) : NULL;

		found = state != NULL;
		if (found)
			*last_id = state->last_value <= 0 ? 0 : state->last_value - !state->is_called;
		systable_endscan(scan);
	}
	relation_close(relation, AccessShareLock);
	return found;
}
