/*
 * extension.c
 *		The extension as installed in this database, and its foreign tables.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/extension.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_proc.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/syscache.h"

static Extension extension;
static bool extension_valid;

static void
invalidate_extension(Datum arg, int cache_id, uint32 hash)
{
	extension_valid = false;
}

/* The constant that outbox_private.installation_id() returns, read without executing anything. */
static uint32
read_installation_id(Oid private_schema)
{
	HeapTuple tuple =
		SearchSysCache3(PROCNAMEARGSNSP, CStringGetDatum("installation_id"),
						PointerGetDatum(buildoidvector(NULL, 0)), ObjectIdGetDatum(private_schema));
	bool isnull;
	char *body;

	if (!HeapTupleIsValid(tuple))
		return 0;
	body = TextDatumGetCString(SysCacheGetAttr(PROCNAMEARGSNSP, tuple, Anum_pg_proc_prosrc, &isnull));
	ReleaseSysCache(tuple);
	return (uint32) strtoul(body + strcspn(body, "0123456789"), NULL, 10);
}

/* Returns a copy of the extension's row in pg_extension, or NULL.  Sets *version unless that is NULL. */
static Form_pg_extension
read_extension_row(char **version)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum("outbox"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	if (tuple && version)
		*version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &isnull));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuple ? (Form_pg_extension) GETSTRUCT(tuple) : NULL;
}

const Extension *
extension_get(void)
{
	static bool callbacks_registered;
	Form_pg_extension row;

	if (extension_valid)
		return &extension;
	if (!callbacks_registered)
	{
		/* The extension is created, updated and dropped together with functions. */
		CacheRegisterSyscacheCallback(PROCOID, invalidate_extension, 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, invalidate_extension, 0);
		callbacks_registered = true;
	}

	row = read_extension_row(NULL);
	if (row == NULL)
		return NULL;
	extension.schema = row->extnamespace;
	extension.owner = row->extowner;
	extension.private_schema = get_namespace_oid(PRIVATE_SCHEMA, true);
	extension.server = get_foreign_server_oid(OUTBOX_SERVER, true);
	extension.installation_id = read_installation_id(extension.private_schema);
	extension_valid = OidIsValid(extension.server);
	return &extension;
}

char *
extension_get_version(void)
{
	char *version = "";

	read_extension_row(&version);
	return version;
}

bool
extension_is_outbox(Oid relid)
{
	Oid server = GetSysCacheOid1(FOREIGNTABLEREL, Anum_pg_foreign_table_ftserver, ObjectIdGetDatum(relid));

	return OidIsValid(server) && extension_get() && server == extension.server;
}

List *
extension_list_outboxes(void)
{
	Relation catalog = table_open(ForeignTableRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, ForeignTableRelidIndexId, true, NULL, 0, NULL);
	List *relids = NIL;
	HeapTuple tuple;

	while (extension_get() && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_foreign_table table = (Form_pg_foreign_table) GETSTRUCT(tuple);

		if (table->ftserver == extension.server)
			relids = lappend_oid(relids, table->ftrelid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relids;
}

/* Not GetForeignTable(), which fails if the table has just been dropped. */
bool
extension_read_outbox_options(Oid relid, List **options)
{
	HeapTuple tuple = SearchSysCache1(FOREIGNTABLEREL, ObjectIdGetDatum(relid));
	Datum stored;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return false;
	stored = SysCacheGetAttr(FOREIGNTABLEREL, tuple, Anum_pg_foreign_table_ftoptions, &isnull);
	*options = isnull ? NIL : untransformRelOptions(stored);
	ReleaseSysCache(tuple);
	return true;
}
