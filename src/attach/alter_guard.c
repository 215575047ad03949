/*
 * alter_guard.c
 *		Watches ALTER TABLE on attached tables.
 *
 * Dependencies are what protects a mapped column.  But PostgreSQL's own hint is to add CASCADE, which would
 * leave a table that takes no inserts, so this reports an error first.  It only advises, and therefore takes
 * no lock.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/attachment.h"
#include "catalog/namespace.h"
#include "commands/event_trigger.h"
#include "utils/lsyscache.h"

static void
check_column(Oid relid, const Attachment *attachment, const AlterTableCmd *command)
{
	bool dropping = command->subtype == AT_DropColumn;

	if (!list_member_int(attachment->columns, get_attnum(relid, command->name)))
		return;
	ereport(
		ERROR, errcode(dropping ? ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST : ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot %s column \"%s\" of table \"%s\" because outbox \"%s\" sends it",
			   dropping ? "drop" : "alter the type of", command->name, get_rel_name(relid),
			   get_rel_name(attachment->outbox)),
		errhint("In one transaction, call outbox_detach(), alter the table, and call outbox_attach().  The "
				"view outbox_attachments shows the present mapping."));
}

static bool
has_command(const AlterTableStmt *statement, AlterTableType type)
{
	ListCell *cell;

	foreach (cell, statement->cmds)
		if (lfirst_node(AlterTableCmd, cell)->subtype == type)
			return true;
	return false;
}

static void
check_before_alter(Oid relid, const Attachment *attachment, const AlterTableStmt *statement)
{
	ListCell *cell;

	foreach (cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		if (command->subtype == AT_DropColumn || command->subtype == AT_AlterColumnType)
			check_column(relid, attachment, command);
	}
}

static void
warn_if_only_on_origin(Oid relid, const Attachment *attachment, const AlterTableStmt *statement)
{
	ListCell *cell;
	ListCell *name;

	foreach (cell, statement->cmds)
	{
		AlterTableCmd *command = lfirst_node(AlterTableCmd, cell);

		foreach (name, command->subtype == AT_EnableTrig ? attachment->row_triggers : NIL)
			if (strcmp(command->name, lfirst(name)) == 0)
				ereport(
					WARNING,
					errmsg("trigger \"%s\" does not fire while session_replication_role is replica",
						   command->name),
					errhint("Use ENABLE ALWAYS TRIGGER, unless such sessions insert only rows that are sent "
							"elsewhere."));
	}
}

static void
warn_if_partition_detached(Oid relid, const Attachment *attachment, const AlterTableStmt *statement)
{
	const AlterTableCmd *command = linitial_node(AlterTableCmd, statement->cmds);

	/* DETACH PARTITION cannot be combined with another command. */
	if ((command->subtype == AT_DetachPartition || command->subtype == AT_DetachPartitionFinalize) &&
		!attachment_is_guard(attachment))
		ereport(WARNING,
				errmsg("inserts into \"%s\" do not emit now that it is no partition of attached table \"%s\"",
					   castNode(PartitionCmd, command->def)->name->relname, get_rel_name(relid)),
				errhint("If the application inserts into it directly, attach it with outbox_attach()."));
}

static void
check_after_alter(Oid relid, const Attachment *attachment, const AlterTableStmt *statement)
{
	bool disables = has_command(statement, AT_DisableTrig) || has_command(statement, AT_DisableTrigAll) ||
					has_command(statement, AT_DisableTrigUser) ||
					has_command(statement, AT_EnableReplicaTrig);
	bool enables_all = has_command(statement, AT_EnableTrigAll) || has_command(statement, AT_EnableTrigUser);

	warn_if_partition_detached(relid, attachment, statement);
	if (disables && !attachment->enabled)
		ereport(WARNING, errmsg("inserts into attached table \"%s\" do not emit now", get_rel_name(relid)),
				errhint("When you are done, run: ALTER TABLE %s ENABLE ALWAYS TRIGGER outbox_attach.",
						attachment_get_table_name(relid)));

	/* That has turned ALWAYS into the default, which a session in the role of a replica would not fire. */
	else if (enables_all && attachment->enabled)
		attachment_enable(relid);
	else
		warn_if_only_on_origin(relid, attachment, statement);
}

OUTBOX_FUNCTION(outbox_guard_attached);
Datum
outbox_guard_attached(PG_FUNCTION_ARGS)
{
	const EventTriggerData *trigger = (EventTriggerData *) fcinfo->context;
	const AlterTableStmt *statement;
	Attachment attachment;
	Oid relid;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	if (!IsA(trigger->parsetree, AlterTableStmt) || ((AlterTableStmt *) trigger->parsetree)->cmds == NIL)
		PG_RETURN_VOID();

	statement = (AlterTableStmt *) trigger->parsetree;
	relid = RangeVarGetRelid(statement->relation, NoLock, true);
	attachment = attachment_read(relid);
	if (attachment.triggers == NIL)
		PG_RETURN_VOID();

	if (strcmp(trigger->event, "ddl_command_start") == 0)
		check_before_alter(relid, &attachment, statement);
	else
		check_after_alter(relid, &attachment, statement);
	PG_RETURN_VOID();
}
