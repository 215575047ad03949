/*
 * ddl.c
 *		Watches the DDL that concerns outboxes and clusters.
 *
 * A statement's result is checked, not its text: by then PostgreSQL has checked the privileges and taken the
 * locks, and an error undoes it.  Announcing a change forbids PREPARE TRANSACTION, so a statement that
 * concerns no outbox or cluster announces nothing.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/cluster.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "commands/ddl.h"
#include "commands/definition.h"
#include "commands/roles.h"
#include "shmem/shared.h"
#include "storage/lmgr.h"
#include "storage/tables.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* What a statement may touch. */
typedef struct AffectedObjects
{
	RangeVar *altered; /* a table whose definition changes */
	bool new_owner;	   /* of that */
	List *settings;	   /* likewise, as DefElems */
	List *related;	   /* of RangeVar: tables that it creates, or joins to others */
	List *servers;	   /* of String */
	Oid renamed_schema;
	bool owners; /* it can change the owner of any table */
} AffectedObjects;

typedef struct OutboxOwner
{
	Oid relid;
	Oid owner;
} OutboxOwner;

static ProcessUtility_hook_type next_hook;
static object_access_hook_type next_access_hook;

static void
analyze_alter_table(const AlterTableStmt *statement, AffectedObjects *affected)
{
	ListCell *cell;

	affected->altered = statement->relation;
	foreach (cell, statement->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		if (command->subtype == AT_ChangeOwner)
			affected->new_owner = true;
		else if (command->subtype == AT_GenericOptions)
			affected->settings = list_concat(affected->settings, (List *) command->def);
		else if (command->subtype == AT_AddInherit)
			affected->related = lappend(affected->related, command->def);
		else if (command->subtype == AT_AttachPartition)
			affected->related = lappend(affected->related, ((PartitionCmd *) command->def)->name);
	}
}

static void
check_rename_allowed(const char *kind, const char *name, const char *fixed_name)
{
	if (strcmp(name, fixed_name) == 0 && extension_get())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("cannot rename %s \"%s\"", kind, name),
				errdetail("The outbox extension finds it by its name."));
}

static void
analyze_rename(const RenameStmt *statement, AffectedObjects *affected)
{
	affected->altered = statement->relation;
	if (statement->renameType == OBJECT_SCHEMA)
	{
		check_rename_allowed("schema", statement->subname, PRIVATE_SCHEMA);
		affected->renamed_schema = get_namespace_oid(statement->subname, true);
	}
	else if (statement->renameType == OBJECT_FOREIGN_SERVER)
	{
		check_rename_allowed("server", strVal(statement->object), OUTBOX_SERVER);
		affected->servers = list_make1(statement->object);
	}
	else if (statement->renameType == OBJECT_FDW)
		check_rename_allowed("foreign-data wrapper", strVal(statement->object), CLUSTER_WRAPPER);
}

static List *
list_servers(Node *statement)
{
	switch (nodeTag(statement))
	{
		case T_CreateForeignServerStmt:
			return list_make1(makeString(((CreateForeignServerStmt *) statement)->servername));
		case T_AlterForeignServerStmt:
			return list_make1(makeString(((AlterForeignServerStmt *) statement)->servername));
		case T_CreateUserMappingStmt:
			return list_make1(makeString(((CreateUserMappingStmt *) statement)->servername));
		case T_AlterUserMappingStmt:
			return list_make1(makeString(((AlterUserMappingStmt *) statement)->servername));
		case T_DropUserMappingStmt:
			return list_make1(makeString(((DropUserMappingStmt *) statement)->servername));
		case T_AlterOwnerStmt:
			return ((AlterOwnerStmt *) statement)->objectType == OBJECT_FOREIGN_SERVER
					   ? list_make1(((AlterOwnerStmt *) statement)->object)
					   : NIL;
		case T_DropStmt:
			return ((DropStmt *) statement)->removeType == OBJECT_FOREIGN_SERVER
					   ? ((DropStmt *) statement)->objects
					   : NIL;
		case T_GrantStmt:
			return ((GrantStmt *) statement)->objtype == OBJECT_FOREIGN_SERVER
					   ? ((GrantStmt *) statement)->objects
					   : NIL;
		default:
			return NIL;
	}
}

/* False if the statement cannot affect an outbox or a cluster. */
static bool
analyze_statement(Node *statement, AffectedObjects *affected)
{
	*affected = (AffectedObjects){0};
	switch (nodeTag(statement))
	{
		case T_AlterTableStmt:
			analyze_alter_table((AlterTableStmt *) statement, affected);
			break;
		case T_RenameStmt:
			analyze_rename((RenameStmt *) statement, affected);
			break;
		case T_AlterObjectSchemaStmt:
			affected->altered = ((AlterObjectSchemaStmt *) statement)->relation;
			break;
		case T_CreateForeignTableStmt:
			affected->related = lappend(list_copy(((CreateStmt *) statement)->inhRelations),
										((CreateStmt *) statement)->relation);
			break;
		case T_CreateStmt:
			affected->related = ((CreateStmt *) statement)->inhRelations;
			break;
		case T_ReassignOwnedStmt:
			affected->owners = true;
			break;
		default:
			affected->servers = list_servers(statement);
	}
	return affected->altered || affected->related || affected->servers ||
		   OidIsValid(affected->renamed_schema) || affected->owners;
}

static Oid
find_outbox(const RangeVar *name)
{
	Oid relid = name ? RangeVarGetRelid(name, NoLock, true) : InvalidOid;

	return extension_is_outbox(relid) ? relid : InvalidOid;
}

static bool
contains_cluster(List *servers)
{
	ListCell *cell;

	foreach (cell, servers)
		if (cluster_find(strVal(lfirst(cell))))
			return true;
	return false;
}

static Oid
get_owner(Oid relid)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relid));
}

static List *
list_owners(void)
{
	List *relids = extension_list_outboxes();
	List *owners = NIL;
	ListCell *cell;

	foreach (cell, relids)
	{
		OutboxOwner *entry = palloc(sizeof(OutboxOwner));

		*entry = (OutboxOwner){lfirst_oid(cell), get_owner(lfirst_oid(cell))};
		owners = lappend(owners, entry);
	}
	return owners;
}

/* A restore sets the owner before there is any storage, and brings the grants itself. */
static void
handle_new_owner(Oid relid)
{
	const Outbox *outbox;

	LockRelationOid(relid, AccessShareLock);
	outbox = outbox_find(relid);
	if (outbox)
		tables_grant_to_owner(outbox);
}

static void
handle_owner_changes(List *previous_owners)
{
	ListCell *cell;

	foreach (cell, previous_owners)
	{
		const OutboxOwner *previous = lfirst(cell);

		if (get_owner(previous->relid) == previous->owner)
			continue;
		handle_new_owner(previous->relid);
		shared_announce_change(previous->relid);
	}
}

static void
handle_alteration(Oid relid, const AffectedObjects *affected)
{
	const Outbox *outbox;

	/* The name was looked up without a lock, so the statement may have found another table. */
	LockRelationOid(relid, AccessShareLock);
	if (!extension_is_outbox(relid))
		return;
	definition_check_table(relid);
	if (affected->new_owner)
		handle_new_owner(relid);
	outbox = affected->settings ? outbox_find(relid) : NULL;
	if (outbox)
		definition_apply_settings(outbox, affected->settings, false);
	shared_announce_change(relid);
}

static void
handle_related_tables(const AffectedObjects *affected)
{
	ListCell *cell;

	foreach (cell, affected->related)
	{
		Oid relid = find_outbox(lfirst(cell));

		if (OidIsValid(relid))
		{
			LockRelationOid(relid, AccessShareLock);
			definition_check_table(relid);
		}
	}
	if (OidIsValid(affected->renamed_schema))
		foreach (cell, extension_list_outboxes())
			if (get_rel_namespace(lfirst_oid(cell)) == affected->renamed_schema)
				shared_announce_change(lfirst_oid(cell));
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree, ProcessUtilityContext context,
				ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	AffectedObjects affected;
	bool is_relevant = analyze_statement(statement->utilityStmt, &affected) && extension_get();
	Oid altered = is_relevant ? find_outbox(affected.altered) : InvalidOid;
	bool cluster = is_relevant && contains_cluster(affected.servers);
	List *owners = is_relevant && affected.owners ? list_owners() : NIL;

	next_hook(statement, text, read_only_tree, context, parameters, environment, destination, completion);
	if (!is_relevant)
		return;

	CommandCounterIncrement();
	if (OidIsValid(altered))
		handle_alteration(altered, &affected);
	handle_related_tables(&affected);
	handle_owner_changes(owners);
	if (cluster || contains_cluster(affected.servers))
		shared_announce_change(InvalidOid);
}

/* If CASCADE drops the extension too, no event trigger remains to free an outbox's shared entry. */
static void
handle_object_access(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (next_access_hook)
		next_access_hook(access, catalog, object, column, arg);
	if (access == OAT_DROP && catalog == RelationRelationId && column == 0 &&
		get_rel_relkind(object) == RELKIND_FOREIGN_TABLE && shared_find(object))
		shared_announce_change(object);
}

void
ddl_install_hooks(void)
{
	next_access_hook = object_access_hook;
	object_access_hook = handle_object_access;
	next_hook = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
	roles_install_hooks();
}
