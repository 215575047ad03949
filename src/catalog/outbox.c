/*
 * outbox.c
 *		Finds outboxes, and keeps each backend's cache of them.
 */
#include "postgres.h"

#include "compat.h"

#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/binding.h"
#include "catalog/database_name.h"
#include "catalog/definer.h"
#include "catalog/guc.h"
#include "catalog/namespace.h"
#include "catalog/outbox.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_type.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "util/relation_cache.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

const ColumnDefinition outbox_columns[OUTBOX_COLUMNS] = {
	{"id", UUIDOID, "Sent in the header id; a UUIDv7 by default"},
	{"aggregate_type", TEXTOID, "What kind of thing the event is about; it chooses the topic by default"},
	{"aggregate_id", TEXTOID, "The record key; events of one key keep their order"},
	{"event_type", TEXTOID, "What happened; sent in the header type"},
	{"payload", JSONBOID, "The record value as JSON; insert this or payload_bytes"},
	{"payload_bytes", BYTEAOID, "The exact bytes of the payload"},
	{"headers", JSONBOID, "Further record headers, as a flat object"},
	{"topic", TEXTOID, "The topic; from the setting topic by default"},
	{"position", INT8OID, "The position in commit order; null until commit"},
	{"created_at", TIMESTAMPTZOID, "The time of commit"},
	{"status", TEXTOID, "uncommitted, pending, delivered or dead"},
	{"processed_at", TIMESTAMPTZOID, "When the delivery was recorded"},
	{"publish_attempts", INT4OID, "How often the broker has accepted or refused the event"},
};

/* Bindings are functions, and topic templates use the schema's name. */
static RelationCache cache = {"outbox", (const int[]){PROCOID, NAMESPACEOID, NO_SYSCACHE}};

char *
outbox_get_qualified_name(Oid relid)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid));
}

void
outbox_check_columns(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	TupleDesc columns = RelationGetDescr(table);
	bool is_unchanged = columns->natts == OUTBOX_COLUMNS;

	for (int i = 0; is_unchanged && i < OUTBOX_COLUMNS; i++)
		is_unchanged = TupleDescAttr(columns, i)->atttypid == outbox_columns[i].type &&
					   namestrcmp(&TupleDescAttr(columns, i)->attname, outbox_columns[i].name) == 0;
	if (!is_unchanged)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("the columns of outbox \"%s\" cannot be changed", RelationGetRelationName(table)),
			errhint("Put further data in the payload or the headers, or use outbox_attach() on a table of "
					"your own."));
	table_close(table, NoLock);
}

static Bytes
convert_name_to_utf8(char *name)
{
	/* Bytes of no known encoding can only end in an invalid topic name, which is reported then. */
	if (GetDatabaseEncoding() == PG_SQL_ASCII)
		return bytes_of_cstring(name);
	return bytes_of_cstring(pg_server_to_any(name, (int) strlen(name), PG_UTF8));
}

static void *
build_outbox(RelationCacheEntry *entry, void *arg)
{
	Oid relid = entry->relid;
	Oid binding = *(Oid *) arg;
	Outbox *outbox = palloc0(sizeof(Outbox));
	Relation table = table_open(relid, NoLock);
	char *schema = get_namespace_name(RelationGetNamespace(table));

	outbox->relid = relid;
	outbox->context = CurrentMemoryContext;
	outbox->owner = table->rd_rel->relowner;
	outbox->name = quote_qualified_identifier(schema, RelationGetRelationName(table));
	outbox->schema_name = convert_name_to_utf8(schema);
	outbox->database_name = bytes_of_cstring(database_name_get_utf8(MyDatabaseId));
	table_close(table, NoLock);

	/* The extension's version does not matter, so that a new library fails no write before the update. */
	outbox->layout = binding_get_layout(binding);
	if (outbox->layout < 1 || outbox->layout > STORAGE_LAYOUT)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("outbox %s has storage layout %d, but this library supports layouts 1 to %d",
					   outbox->name, outbox->layout, STORAGE_LAYOUT),
				errhint("Install the version of the extension that wrote it, or a later one, and run ALTER "
						"EXTENSION outbox UPDATE."));
	outbox_check_columns(relid);
	settings_parse(GetForeignTable(relid)->options, &outbox->settings);
	if (!layout_find_storage(get_func_name(binding), &outbox->storage) ||
		!layout_is_complete(&outbox->storage, outbox->layout))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("storage of outbox %s is incomplete", outbox->name),
				errhint("Tables in the schema " PRIVATE_SCHEMA " must keep their names."));
	return outbox;
}

Outbox *
outbox_find(Oid relid)
{
	Outbox *outbox = relation_cache_find(&cache, relid);
	Oid binding;

	if (likely(outbox))
		return outbox;
	binding = extension_is_outbox(relid) ? binding_find(relid) : InvalidOid;
	return OidIsValid(binding) ? relation_cache_build(&cache, relid, build_outbox, &binding) : NULL;
}

static void
require_outbox_table(Oid relid)
{
	char *name;

	if (extension_is_outbox(relid))
		return;
	name = get_rel_name(relid);
	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("outbox with OID %u does not exist", relid),
				errhint("The view outbox_status lists the outboxes."));
	ereport(
		ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("\"%s\" is not an outbox", name),
		errhint(
			"Create one with outbox_create().  To send the rows of an ordinary table, use outbox_attach()."));
}

Outbox *
outbox_get(Oid relid)
{
	Outbox *outbox = outbox_find(relid);

	if (outbox)
		return outbox;
	require_outbox_table(relid);
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("outbox \"%s\" has no storage, so any undelivered events were left out", get_rel_name(relid)),
		errdetail("It was restored or created without its part of the schema " PRIVATE_SCHEMA "."),
		errhint("To include them, restore a dump that has the schema " PRIVATE_SCHEMA
				".  To start without them, call outbox_create(%s).",
				quote_literal_cstr(quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
															  get_rel_name(relid)))));
}

bool
outbox_is_operator(Oid relid)
{
	HeapTuple tuple =
		extension_is_outbox(relid) ? SearchSysCache1(FOREIGNTABLEREL, ObjectIdGetDatum(relid)) : NULL;
	const char *name;
	bool isnull;
	Datum options;
	Oid role;

	if (!HeapTupleIsValid(tuple))
		return false;
	options = SysCacheGetAttr(FOREIGNTABLEREL, tuple, Anum_pg_foreign_table_ftoptions, &isnull);
	name = isnull ? NULL : settings_get_operators(untransformRelOptions(options));
	ReleaseSysCache(tuple);
	role = name ? get_role_oid(name, true) : InvalidOid;
	return OidIsValid(role) && has_privs_of_role(GetUserId(), role);
}

void
outbox_check_privilege(Oid relid, AclMode privilege)
{
	bool missing = false;

	if (privilege == OUTBOX_OWNER)
	{
		require_outbox_table(relid);
		if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("must be owner of outbox \"%s\"", get_rel_name(relid)),
					errhint("Connect as its owner, or as a member of that role."));
	}
	else if (privilege == OUTBOX_OPERATOR)
	{
		require_outbox_table(relid);
		if (!object_ownercheck(RelationRelationId, relid, GetUserId()) && !outbox_is_operator(relid))
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner or operator of outbox \"%s\"", get_rel_name(relid)),
				errhint("Connect as its owner, or as a member of the role in its setting \"operators\"."));
	}
	else if (pg_class_aclcheck_ext(relid, GetUserId(), privilege, &missing) != ACLCHECK_OK)
	{
		require_outbox_table(relid);
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for outbox \"%s\"", get_rel_name(relid)),
				errhint("Its owner can grant %s on it.", privilege == ACL_INSERT ? "INSERT" : "SELECT"));
	}
}

/* Creating another outbox is the wrong remedy when the right one is only missing from search_path. */
static const char *
build_missing_outbox_hint(const char *table)
{
	ListCell *cell;

	foreach (cell, extension_list_outboxes())
	{
		char *name = get_rel_name(lfirst_oid(cell));
		char *schema = get_namespace_name(get_rel_namespace(lfirst_oid(cell)));

		if (name && schema && strcmp(name, table) == 0)
			return psprintf(
				"Schema \"%s\" has one.  Put that on search_path, with USAGE, or name the outbox in the "
				"argument \"outbox\" or the setting \"outbox.default_table\".",
				schema);
	}
	return "Create it with outbox_create(), or name another in the argument \"outbox\" or the "
		   "setting \"outbox.default_table\".";
}

static bool
has_outbox_of_same_name(Oid relid, const char *table)
{
	ListCell *cell;

	foreach (cell, extension_list_outboxes())
	{
		char *name = lfirst_oid(cell) == relid ? NULL : get_rel_name(lfirst_oid(cell));

		if (name && strcmp(name, table) == 0)
			return true;
	}
	return false;
}

/* True if the caller can act as the table's owner, and lacks the privileges of the current user. */
static bool
is_callers_table(Oid relid, Oid caller)
{
	Oid owner = GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relid));

	return is_member_of_role(caller, owner) && !has_privs_of_role(caller, GetUserId());
}

/*
 * A SECURITY DEFINER function may leave the choice among tenants' outboxes to its caller's search_path, but
 * not the choice of one that the caller owns and can therefore read.
 */
static Oid
find_on_search_path(const char *table)
{
	static UserSetting search_path = {"search_path"};
	Oid relid = RelnameGetRelid(table);

	if (OidIsValid(relid) && definer_is_set_by_caller(&search_path) &&
		get_rel_namespace(relid) != extension_get()->schema &&
		(is_callers_table(relid, GetOuterUserId()) || is_callers_table(relid, GetSessionUserId())) &&
		has_outbox_of_same_name(relid, table))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("a caller's search_path cannot direct a SECURITY DEFINER function to the caller's own "
					   "outbox \"%s.%s\"",
					   get_namespace_name(get_rel_namespace(relid)), table),
				errhint("Give the function a SET search_path clause, or name the outbox in the argument "
						"\"outbox\"."));
	return relid;
}

Oid
outbox_get_argument_oid(FunctionCallInfo fcinfo, int argument)
{
	const TableName *name;
	const char *schema;
	const char *table;
	Oid relid;

	if (!PG_ARGISNULL(argument))
		return PG_GETARG_OID(argument);

	name = guc_get_default_table();
	schema = NameStr(name->schema);
	table = NameStr(name->table);
	relid = schema[0] ? get_relname_relid(table, LookupExplicitNamespace(schema, true))
					  : find_on_search_path(table);
	if (!OidIsValid(relid) && !schema[0] && extension_get())
		relid = get_relname_relid(table, extension_get()->schema);
	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("outbox \"%s%s%s\" does not exist", schema, schema[0] ? "." : "", table),
				guc_is_default_table_ignored()
					? errdetail("A SECURITY DEFINER function ignores its caller's \"outbox.default_table\".")
					: 0,
				errhint("%s", build_missing_outbox_hint(table)));
	return relid;
}

Outbox *
outbox_get_argument(FunctionCallInfo fcinfo, int argument, AclMode privilege, LOCKMODE lockmode)
{
	Oid relid;

	guc_require_preload();
	relid = outbox_get_argument_oid(fcinfo, argument);
	outbox_check_privilege(relid, privilege);
	LockRelationOid(relid, lockmode);
	return outbox_get(relid);
}
