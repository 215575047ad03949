/*
 * cluster.c
 *		A cluster of brokers: a foreign server, with its secrets in the PUBLIC user mapping.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/cluster.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "mb/pg_wchar.h"
#include "utils/acl.h"
#include "utils/syscache.h"

ForeignServer *
cluster_find(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	return server && server->fdwid == get_foreign_data_wrapper_oid(CLUSTER_WRAPPER, true) ? server : NULL;
}

List *
cluster_list_names(void)
{
	Oid wrapper = get_foreign_data_wrapper_oid(CLUSTER_WRAPPER, true);
	Relation catalog = table_open(ForeignServerRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, ForeignServerNameIndexId, true, NULL, 0, NULL);
	List *names = NIL;
	HeapTuple tuple;

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_foreign_server server = (Form_pg_foreign_server) GETSTRUCT(tuple);

		if (server->srvfdw == wrapper)
			names = lappend(names, pstrdup(NameStr(server->srvname)));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return names;
}

const char *
cluster_find_name_ignoring_case(const char *name)
{
	ListCell *cell;

	foreach (cell, cluster_list_names())
		if (pg_strcasecmp(lfirst(cell), name) == 0)
			return lfirst(cell);
	return NULL;
}

bool
cluster_is_usable_by(const ForeignServer *cluster, Oid role)
{
	return object_aclcheck(ForeignServerRelationId, cluster->serverid, role, ACL_USAGE) == ACLCHECK_OK;
}

/* Not GetUserMapping(): any role with USAGE can create a mapping of its own, which that would prefer. */
static List *
read_secrets(const ForeignServer *cluster)
{
	HeapTuple tuple = SearchSysCache2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(InvalidOid),
									  ObjectIdGetDatum(cluster->serverid));
	List *secrets;
	Datum options;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	options = SysCacheGetAttr(USERMAPPINGUSERSERVER, tuple, Anum_pg_user_mapping_umoptions, &isnull);
	secrets = isnull ? NIL : untransformRelOptions(options);
	ReleaseSysCache(tuple);
	return secrets;
}

List *
cluster_get_properties(const ForeignServer *cluster)
{
	List *secrets = read_secrets(cluster);
	ListCell *cell;

	/* A login is in UTF-8, whatever the database's encoding.  SQL_ASCII has nothing to convert from. */
	foreach (cell, GetDatabaseEncoding() == PG_SQL_ASCII ? NIL : secrets)
	{
		String *value = castNode(String, lfirst_node(DefElem, cell)->arg);

		value->sval = pg_server_to_any(value->sval, (int) strlen(value->sval), PG_UTF8);
	}
	return list_concat_copy(cluster->options, secrets);
}
