/*
 * scheduled_row.c
 *		The rows and indexes of the table of scheduled events.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/extension.h"
#include "catalog/pg_am.h"
#include "storage/scheduled_row.h"
#include "utils/rel.h"

Relation
scheduled_row_open_table(Oid relid, LOCKMODE lockmode)
{
	Relation table = table_open(relid, lockmode);

	if (RelationGetNumberOfAttributes(table) != SCHEDULED_COLUMNS)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("private table " PRIVATE_SCHEMA ".%s has %d columns, expected %d",
					   RelationGetRelationName(table), RelationGetNumberOfAttributes(table),
					   SCHEDULED_COLUMNS),
				errhint("Tables in the schema " PRIVATE_SCHEMA " must not be altered."));
	return table;
}

/* Names are no guide, since REINDEX CONCURRENTLY changes them. */
static bool
is_usable_index(Relation index, ScheduledColumn column)
{
	Form_pg_index definition = index->rd_index;

	if (!definition->indisvalid || index->rd_rel->relam != BTREE_AM_OID || index->rd_indoption[0] != 0 ||
		definition->indkey.values[0] != (int) column + 1 ||
		!heap_attisnull(index->rd_indextuple, Anum_pg_index_indpred, NULL))
		return false;
	return column != SCHEDULED_DELIVER_AT ||
		   (definition->indnkeyatts == 2 && definition->indkey.values[1] == SCHEDULED_SEQUENCE + 1);
}

Relation
scheduled_row_open_index(Relation table, ScheduledColumn column)
{
	List *indexes = RelationGetIndexList(table);

	for (int i = 0; i < list_length(indexes); i++)
	{
		Relation index = index_open(list_nth_oid(indexes, i), AccessShareLock);

		if (is_usable_index(index, column))
			return index;
		index_close(index, AccessShareLock);
	}
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("outbox storage \"%s\" has no index on column \"%s\"", RelationGetRelationName(table),
				   NameStr(TupleDescAttr(RelationGetDescr(table), column)->attname)),
			errhint("If the database is being restored, wait until that has finished."));
}
