/*
 * private_guard.c
 *		Checks users' statements on the private schema.
 *
 * DDL is checked by an event trigger, because a restore needs no preload.  It runs in the statement's own
 * transaction, so no other session ever sees the grant or the trigger.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "attach/session.h"
#include "catalog/binding.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/private_access.h"
#include "catalog/private_table.h"
#include "commands/event_trigger.h"
#include "commands/extension.h"
#include "commands/private_guard.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/size.h"
#include "storage/state.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#define WRITE_PRIVILEGES (ACL_INSERT | ACL_UPDATE | ACL_DELETE)

OUTBOX_FUNCTION(outbox_protect_private_schema);
OUTBOX_FUNCTION(outbox_guard_private_schema);

static ExecutorCheckPerms_hook_type next_permission_hook;
static object_access_hook_type next_access_hook;

static void
check_table_definition(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);

	private_table_check_definition(table);
	table_close(table, AccessShareLock);
}

/* Called by the install and update scripts. */
Datum
outbox_protect_private_schema(PG_FUNCTION_ARGS)
{
	bool is_update = PG_GETARG_BOOL(0);
	ListCell *cell;

	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to reset the privileges of schema " PRIVATE_SCHEMA));
	private_access_reset_schema(is_update);
	foreach (cell, private_access_list_tables())
	{
		Oid relid = lfirst_oid(cell);
		Oid outbox = binding_get_outbox(binding_find(relid));

		/* Emitters lock the outbox before its tables, so the other order could deadlock with their commits.
		 */
		if (OidIsValid(outbox) && private_access_needs_exclusive_lock(relid))
			LockRelationOid(outbox, AccessExclusiveLock);

		/* A trigger that is being created must commit first, and emitters need not wait. */
		LockRelationOid(relid, RowExclusiveLock);
		private_access_reset_table(relid, is_update);
		check_table_definition(relid);
	}
	PG_RETURN_VOID();
}

/* InvalidOid unless the name is that of a private table.  RangeVarGetRelid() would require USAGE on the
 * schema. */
static Oid
find_private_table(const RangeVar *name)
{
	Oid relid = name->schemaname ? get_relname_relid(name->relname, get_namespace_oid(name->schemaname, true))
								 : RelnameGetRelid(name->relname);

	return private_table_exists(relid) && get_rel_relkind(relid) == RELKIND_RELATION ? relid : InvalidOid;
}

static void
guard_table(const RangeVar *name, bool warn)
{
	Oid relid = find_private_table(name);

	if (!OidIsValid(relid))
		return;
	private_access_reset_table(relid, warn);
	check_table_definition(relid);
}

static void
guard_grant(const GrantStmt *statement)
{
	bool names_schema = list_member(statement->objects, makeString(PRIVATE_SCHEMA));
	ListCell *cell;

	if (statement->objtype == OBJECT_SCHEMA && names_schema)
		private_access_reset_schema(true);
	if (statement->objtype != OBJECT_TABLE)
		return;

	if (statement->targtype == ACL_TARGET_ALL_IN_SCHEMA)
	{
		foreach (cell, names_schema ? private_access_list_tables() : NIL)
			private_access_reset_table(lfirst_oid(cell), true);
		return;
	}
	foreach (cell, statement->objects)
	{
		Oid relid = find_private_table(lfirst(cell));

		if (OidIsValid(relid))
			private_access_reset_table(relid, true);
	}
}

Datum
outbox_guard_private_schema(PG_FUNCTION_ARGS)
{
	Node *statement;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function was not called by an event trigger"));

	statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	switch (nodeTag(statement))
	{
		case T_CreateStmt:
			guard_table(((CreateStmt *) statement)->relation, false);
			break;
		case T_AlterTableStmt:
			guard_table(((AlterTableStmt *) statement)->relation, true);
			break;
		case T_CreateTrigStmt:
			guard_table(((CreateTrigStmt *) statement)->relation, true);
			break;
		case T_IndexStmt:
			guard_table(((IndexStmt *) statement)->relation, true);
			break;
		case T_RuleStmt:
			guard_table(((RuleStmt *) statement)->relation, true);
			break;
		case T_CreateStatsStmt:
			guard_table(linitial_node(RangeVar, ((CreateStatsStmt *) statement)->relations), true);
			break;
		case T_GrantStmt:
			guard_grant((GrantStmt *) statement);
			break;
		case T_AlterOwnerStmt:
			private_access_reset_schema(true);
			break;
		default:
			break;
	}
	PG_RETURN_VOID();
}

static bool
is_written_without_sql(const Storage *storage, Oid relid)
{
	for (int i = 0; i < SEGMENTS; i++)
		if (storage->log[i] == relid || storage->journal[i] == relid)
			return true;
	return storage->scheduled == relid;
}

/*
 * Called for an INSERT or COPY into a private table.  A restore with --data-only can load an outbox whose
 * relay is running.  The extension's own statements are restricted operations, and insert into neither the
 * log, the journal nor the scheduled events.
 */
static void
prepare_for_restored_rows(Oid table)
{
	Oid relid = binding_get_outbox(binding_find(table));
	const Outbox *outbox;

	if (!OidIsValid(relid))
		return;
	LockRelationOid(relid, AccessShareLock);
	outbox = outbox_find(relid);
	if (outbox == NULL || !(session_runs_dump_script() || is_written_without_sql(&outbox->storage, table)) ||
		state_read(outbox).copied)
		return;

	LockRelationOid(relid, ExclusiveLock);
	if (!state_read(outbox).copied && state_has_had_events(outbox))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot restore rows into outbox %s because it has events of its own", outbox->name),
				errdetail("The two cursors cannot be merged, so pending events of either would be lost."),
				errhint("Drop the outbox and create it again, or restore a dump that includes the schema."));
	state_mark_copied(outbox);
}

/*
 * Called before rows of a private table are updated, deleted or truncated.  An outbox's tables are consistent
 * only with each other and with shared memory, so a tool that empties every table would leave it damaged.
 *
 * The extension's own statements are restricted operations or part of its scripts.  Logical replication
 * applies changes without calling either hook.  The table of claims belongs to no outbox.
 */
static void
check_modification_allowed(Oid table, const char *command)
{
	Oid relid;

	if (InSecurityRestrictedOperation() || creating_extension || allowSystemTableMods)
		return;
	relid = binding_get_outbox(binding_find(table));
	if (OidIsValid(relid))
	{
		const char *name =
			quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid));

		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("%s is not allowed on private table " PRIVATE_SCHEMA ".%s", command, get_rel_name(table)),
			errdetail("The table is part of the storage of outbox %s.", name),
			errhint("Exclude the schema " PRIVATE_SCHEMA " from test cleaners and other tools that change "
					"every table.  To empty the outbox, run TRUNCATE %s.",
					name));
	}
}

/* Membership of pg_write_all_data is the one write privilege that cannot be revoked from a table. */
static void
check_write(const RTEPermissionInfo *permission)
{
	Oid role = OidIsValid(permission->checkAsUser) ? permission->checkAsUser : GetUserId();

	if (!object_ownercheck(RelationRelationId, permission->relid, role) &&
		!has_privs_of_role(role, extension_get()->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for private table " PRIVATE_SCHEMA ".%s",
					   get_rel_name(permission->relid)),
				errhint("Use the outbox's functions, and exclude the schema " PRIVATE_SCHEMA
						" from tools that write to every table."));

	/* SELECT FOR UPDATE requires ACL_UPDATE too, but updates no column. */
	if (!bms_is_empty(permission->updatedCols))
		check_modification_allowed(permission->relid, "UPDATE");
	if ((permission->requiredPerms & ACL_DELETE) != 0)
		check_modification_allowed(permission->relid, "DELETE");
	if ((permission->requiredPerms & ACL_INSERT) != 0 && !InSecurityRestrictedOperation())
		prepare_for_restored_rows(permission->relid);
}

static bool
check_permissions(PERMISSION_HOOK_PARAMETERS)
{
	ListCell *cell;

	foreach (cell, permissions)
	{
		const RTEPermissionInfo *permission = lfirst(cell);

		if ((permission->requiredPerms & WRITE_PRIVILEGES) != 0 && private_table_exists(permission->relid))
			check_write(permission);
	}
	return next_permission_hook == NULL || next_permission_hook(PERMISSION_HOOK_ARGUMENTS);
}

/* A parallel pg_restore truncates each table that it has created, before it loads the rows. */
static void
handle_object_access(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, catalog, object, column, arg);
	if (access == OAT_TRUNCATE && private_table_exists(object) &&
		!(session_runs_dump_script() && size_measure_table(object) == 0))
		check_modification_allowed(object, "TRUNCATE");
}

void
private_guard_install_hooks(void)
{
	next_access_hook = object_access_hook;
	object_access_hook = handle_object_access;
	next_permission_hook = ExecutorCheckPerms_hook;
	ExecutorCheckPerms_hook = check_permissions;
}
