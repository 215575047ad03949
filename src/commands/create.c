/*
 * create.c
 *		outbox_create(), outbox_alter() and outbox_drop().
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/binding.h"
#include "catalog/guc.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_foreign_table.h"
#include "commands/definition.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "fdw/drop.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "storage/migration.h"
#include "storage/state.h"
#include "storage/tables.h"
#include "util/input.h"
#include "util/options.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

OUTBOX_FUNCTION(outbox_create);
OUTBOX_FUNCTION(outbox_alter);
OUTBOX_FUNCTION(outbox_drop);

static void
run_as_caller(const char *sql)
{
	int result;

	SPI_connect();
	result = SPI_execute(sql, false, 0);
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
	SPI_finish();
}

/* As DefElems in their clean spelling.  One that is to be reset has no arg. */
static List *
get_settings_argument(FunctionCallInfo fcinfo, int argument)
{
	List *settings = NIL;
	ListCell *cell;

	if (PG_ARGISNULL(argument))
		return NIL;
	foreach (cell, input_get_json_members(PG_GETARG_JSONB_P(argument), "settings"))
	{
		DefElem *typed = lfirst(cell);
		const Setting *setting = setting_find(typed->defname);
		Node *value =
			typed->arg ? (Node *) makeString(pstrdup(setting_normalize(setting, defGetString(typed)))) : NULL;

		if (options_find(settings, setting->name))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("outbox setting \"%s\" is given more than once", setting->name),
					errhint("Keep one of its spellings."));
		settings = lappend(settings, makeDefElem(pstrdup(setting->name), value, -1));
	}
	return settings;
}

/* Not by ALTER FOREIGN TABLE, whose lock would wait for every emitter and stop all others meanwhile. */
static void
store_settings(Oid relid, List *given)
{
	Relation catalog = table_open(ForeignTableRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(FOREIGNTABLEREL, ObjectIdGetDatum(relid));
	int column = Anum_pg_foreign_table_ftoptions;
	List *options = NIL;
	ListCell *cell;
	Datum value;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for foreign table %u", relid);
	foreach (cell, GetForeignTable(relid)->options)
		if (!options_find(given, lfirst_node(DefElem, cell)->defname))
			options = lappend(options, lfirst(cell));
	foreach (cell, given)
		if (lfirst_node(DefElem, cell)->arg)
			options = lappend(options, lfirst(cell));

	value = transformGenericOptions(ForeignTableRelationId, PointerGetDatum(NULL), options, InvalidOid);
	isnull = options == NIL;
	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 1, &column, &value, &isnull);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);

	CacheInvalidateRelcacheByRelid(relid);
	InvokeObjectPostAlterHook(ForeignTableRelationId, relid, 0);
	CommandCounterIncrement();
}

static Oid
create_table(Oid schema, const char *table)
{
	const char *name = quote_qualified_identifier(get_namespace_name_or_temp(schema), table);
	StringInfoData sql;

	if (object_aclcheck(ForeignServerRelationId, extension_get()->server, GetUserId(), ACL_USAGE) !=
		ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to create an outbox"),
				errhint("A superuser can run: GRANT USAGE ON FOREIGN SERVER " OUTBOX_SERVER " TO %s.",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));

	initStringInfo(&sql);
	appendStringInfo(&sql, "CREATE FOREIGN TABLE %s (", name);
	for (int i = 0; i < OUTBOX_COLUMNS; i++)
		appendStringInfo(&sql, "%s%s %s", i > 0 ? ", " : "", quote_identifier(outbox_columns[i].name),
						 format_type_be_qualified(outbox_columns[i].type));
	appendStringInfoString(&sql, ") SERVER " OUTBOX_SERVER);
	for (int i = 0; i < OUTBOX_COLUMNS; i++)
		appendStringInfo(&sql, "; COMMENT ON COLUMN %s.%s IS %s", name,
						 quote_identifier(outbox_columns[i].name),
						 quote_literal_cstr(outbox_columns[i].comment));
	run_as_caller(sql.data);
	return get_relname_relid(table, schema);
}

static RangeVar *
get_name_argument(FunctionCallInfo fcinfo, int argument)
{
	List *parts = NIL;

	if (PG_ARGISNULL(argument) ||
		!SplitIdentifierString(text_to_cstring(PG_GETARG_TEXT_PP(argument)), '.', &parts) || parts == NIL ||
		list_length(parts) > 2 || *(char *) linitial(parts) == '\0' || *(char *) llast(parts) == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid name for an outbox"),
				errhint("Write it as a table's name in SQL, such as 'outbox_log' or 'billing.\"Outbox\"'."));
	return makeRangeVar(list_length(parts) == 2 ? linitial(parts) : NULL, llast(parts), -1);
}

/*
 * Instances of an application that start together all ask for the same outbox: the later ones must find it.
 */
static void
lock_name(Oid schema, const char *table)
{
	uint32 hash = hash_combine(schema, hash_bytes((const unsigned char *) table, (int) strlen(table)));

	LockDatabaseObject(ForeignServerRelationId, extension_get()->server, 1 + hash % PG_UINT16_MAX,
					   ExclusiveLock);
}

Datum
outbox_create(PG_FUNCTION_ARGS)
{
	RangeVar *name = get_name_argument(fcinfo, 0);
	List *settings = get_settings_argument(fcinfo, 1);
	bool if_not_exists = !PG_ARGISNULL(2) && PG_GETARG_BOOL(2);
	Oid schema;
	Oid relid;

	guc_require_preload();
	PreventCommandIfReadOnly("outbox_create()");
	schema = RangeVarGetAndCheckCreationNamespace(name, NoLock, NULL);
	lock_name(schema, name->relname);
	relid = get_relname_relid(name->relname, schema);

	if (!OidIsValid(relid))
		relid = create_table(schema, name->relname);
	else if (!extension_is_outbox(relid))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation \"%s\" already exists and is not an outbox", name->relname),
				errhint("Choose another name.  To send the rows of that table, pass it to outbox_attach()."));
	else if (!OidIsValid(binding_find(relid)))
	{
		outbox_check_privilege(relid, OUTBOX_OWNER);
		LockRelationOid(relid, AccessExclusiveLock);
		definition_check_table(relid);
		ereport(NOTICE, errmsg("giving outbox \"%s\" new, empty storage", name->relname));
	}
	else if (!if_not_exists && settings == NIL && object_ownercheck(RelationRelationId, relid, GetUserId()) &&
			 migration_is_needed(relid))
	{
		ereport(NOTICE, errmsg("outbox \"%s\" already exists, migrating its storage", name->relname));
		migration_migrate_outbox(relid);
		PG_RETURN_OID(relid);
	}
	else if (if_not_exists)
	{
		ereport(NOTICE, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("outbox \"%s\" already exists, skipping", name->relname));
		PG_RETURN_OID(relid);
	}
	else
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("outbox \"%s\" already exists", name->relname),
				errhint("Pass if_not_exists => true, or change its settings with outbox_alter()."));

	store_settings(relid, settings);
	tables_create(relid);
	state_adopt(outbox_get(relid));
	definition_apply_settings(outbox_get(relid), settings, true);
	PG_RETURN_OID(relid);
}

Datum
outbox_alter(PG_FUNCTION_ARGS)
{
	List *settings = get_settings_argument(fcinfo, 0);
	Oid relid;

	PreventCommandIfReadOnly("outbox_alter()");
	relid = outbox_get_argument(fcinfo, 1, OUTBOX_OWNER, ShareUpdateExclusiveLock)->relid;
	if (settings != NIL)
	{
		store_settings(relid, settings);
		definition_apply_settings(outbox_get(relid), settings, false);
	}
	PG_RETURN_VOID();
}

Datum
outbox_drop(PG_FUNCTION_ARGS)
{
	Oid relid = PG_GETARG_OID(0);
	bool force = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);
	const Outbox *outbox;

	guc_require_preload();
	PreventCommandIfReadOnly("outbox_drop()");

	/* Not the default outbox: to_regclass() gives NULL for a mistyped name. */
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("the outbox to drop must not be null"),
				errhint("The view outbox_status lists the outboxes."));

	/* Before the lock, so that other roles cannot queue for it, and after it, since the owner may change. */
	outbox_check_privilege(relid, OUTBOX_OWNER);
	LockRelationOid(relid, AccessExclusiveLock);
	outbox_check_privilege(relid, OUTBOX_OWNER);

	outbox = force ? NULL : outbox_find(relid);
	if (outbox)
		drop_check_delivered(outbox, "drop", "Wait for them with outbox_wait(), or pass force => true.");
	run_as_caller(psprintf("DROP FOREIGN TABLE %s", outbox_get_qualified_name(relid)));
	PG_RETURN_VOID();
}
