/*
 * migration.c
 *		Migrates an outbox's storage from layout 1 to layout 2.
 *
 * Layout 2 has more tables, stores contracts as functions, and derives the prefix from the outbox's name and
 * not from its OID.  No event is moved.  The state row and its table's OID do not change, so the stamp stays
 * valid.
 *
 * An emit keeps its lock on the outbox until its transaction has ended, also through PREPARE TRANSACTION, and
 * the relay locks the outbox in each of its transactions.  So under the exclusive lock no other backend has
 * buffered events or uses the old names.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/binding.h"
#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "catalog/query.h"
#include "catalog/stored_schema.h"
#include "catalog/subscription.h"
#include "commands/comment.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "shmem/shared.h"
#include "storage/lmgr.h"
#include "storage/migration.h"
#include "storage/tables.h"
#include "util/lock_set.h"
#include "util/wait_point.h"
#include "utils/guc.h"

/* $1 is a table, $2 the old prefix and $3 the new one.  Renaming a primary key renames its index. */
static const char rename_statements[] =
	"SELECT format(statement, name, $3 || substr(name, length($2) + 1), $1::regclass) FROM ("
	"SELECT 1, 'ALTER TABLE %3$s RENAME CONSTRAINT %1$I TO %2$I', conname::text "
	"FROM pg_constraint WHERE conrelid = $1 UNION ALL "
	"SELECT 2, 'ALTER INDEX " PRIVATE_SCHEMA ".%I RENAME TO %I', relname "
	"FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = $1 AND NOT indisprimary UNION ALL "
	"SELECT 3, 'ALTER TABLE %3$s RENAME TO %2$I', relname FROM pg_class WHERE oid = $1"
	") objects (step, statement, name) WHERE starts_with(name, $2 || '_') ORDER BY step";

static const char *const outdated_column_comments[OUTBOX_COLUMNS] = {
	[COLUMN_TOPIC] = "The Kafka topic; from the setting topic by default",
	[COLUMN_POSITION] = "The place in commit order; null until commit",
	[COLUMN_PUBLISH_ATTEMPTS] = "How often Kafka has taken or refused the event",
};

/* Fills in only the fields that identify the storage, so that invalid settings do not prevent a migration. */
static bool
load_outbox(Oid relid, int layout, Outbox *outbox)
{
	Oid binding = extension_is_outbox(relid) ? binding_find(relid) : InvalidOid;

	if (!OidIsValid(binding) || binding_get_layout(binding) != layout)
		return false;
	*outbox = (Outbox){.relid = relid, .name = outbox_get_qualified_name(relid), .layout = layout};
	return layout_find_outbox_storage(relid, &outbox->storage) &&
		   layout_is_complete(&outbox->storage, layout);
}

/* The foreign table and its private tables, or NIL unless it has layout 1. */
static List *
list_relations_to_lock(Oid relid)
{
	Outbox outbox;
	bool found;

	LockRelationOid(relid, AccessShareLock);
	found = load_outbox(relid, 1, &outbox);
	UnlockRelationOid(relid, AccessShareLock);
	return found ? lcons_oid(relid, layout_list_tables(&outbox.storage)) : NIL;
}

static bool
is_published(const Storage *storage)
{
	return server_query("SELECT FROM pg_publication_tables WHERE schemaname = '" PRIVATE_SCHEMA
						"' AND starts_with(tablename, $1 || '_') LIMIT 1",
						ARG_TEXT(NameStr(storage->prefix)))
			   .count > 0;
}

static void
rename_tables(const Storage *storage, const char *new_prefix)
{
	List *relids = layout_list_tables(storage);
	ListCell *cell;

	foreach (cell, relids)
	{
		Rows statements = server_query(rename_statements, ARG_OID(lfirst_oid(cell)),
									   ARG_TEXT(NameStr(storage->prefix)), ARG_TEXT(new_prefix));

		for (int64 i = 0; i < statements.count; i++)
			server_command(rows_get_text(statements, i, 0));
	}
}

/* A comment that the user has changed is kept. */
static void
update_column_comments(Oid relid)
{
	for (int i = 0; i < OUTBOX_COLUMNS; i++)
	{
		char *comment = outdated_column_comments[i] ? GetComment(relid, RelationRelationId, i + 1) : NULL;

		if (comment && strcmp(comment, outdated_column_comments[i]) == 0)
			CreateComments(relid, RelationRelationId, i + 1, outbox_columns[i].comment);
	}
}

static void
migrate_storage(const Outbox *old)
{
	List *schemas = stored_schema_list_all(old);
	bool is_subscribed = subscription_list_tables(&old->storage) != NIL;
	const char *prefix = NameStr(old->storage.prefix);
	Outbox new;
	ListCell *cell;

	update_column_comments(old->relid);
	server_command(psprintf("DROP FUNCTION " PRIVATE_SCHEMA ".%s()", prefix));

	/* Logical replication matches tables by name. */
	if (is_subscribed || is_published(&old->storage))
		ereport(WARNING, errmsg("replicated outbox %s has new private tables", old->name),
				errhint("Update the extension on the publisher and on each subscriber, and then run ALTER "
						"SUBSCRIPTION ... REFRESH PUBLICATION."));
	else
	{
		prefix = tables_choose_prefix(old->relid);
		rename_tables(&old->storage, prefix);
	}

	/* A subscription would stop at a change to this table that it has yet to apply. */
	if (!is_subscribed)
		server_command(psprintf("DROP TABLE " PRIVATE_SCHEMA ".%s_schemas", prefix));
	WAIT_POINT("migration_after_rename");
	tables_create_missing(old->relid, prefix);

	if (!load_outbox(old->relid, STORAGE_LAYOUT, &new))
		elog(ERROR, "could not find the migrated storage of outbox %s", old->name);

	if (creating_extension && schemas != NIL)
		ereport(WARNING,
				errmsg("contracts of outbox %s belong to extension \"%s\"", old->name,
					   get_extension_name(CurrentExtensionObject)),
				errdetail("As before, dumps omit them, since restoring the extension runs its scripts."),
				errhint("After a restore, register again any that those scripts do not register."));

	/* Version 1.0.0 could leave other roles with CREATE on the private schema. */
	stored_schema_drop_all(&new);
	foreach (cell, schemas)
		stored_schema_write(&new, lfirst(cell));
	shared_announce_change(old->relid);
}

/* The new objects become members only of the extension whose script created the outbox, if any. */
static void
migrate_locked_outbox(Oid relid)
{
	bool in_extension_script = creating_extension;
	Oid current_extension = CurrentExtensionObject;
	Outbox outbox;
	int guc_level;

	if (!load_outbox(relid, 1, &outbox))
		return;

	/* An event trigger that emits would find the outbox without its storage. */
	guc_level = NewGUCNestLevel();
	set_config_option("session_replication_role", "replica", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
					  0, false);
	PG_TRY();
	{
		CurrentExtensionObject = getExtensionOfObject(ProcedureRelationId, binding_find(relid));
		creating_extension = OidIsValid(CurrentExtensionObject);
		migrate_storage(&outbox);
	}
	PG_FINALLY();
	{
		creating_extension = in_extension_script;
		CurrentExtensionObject = current_extension;
	}
	PG_END_TRY();
	AtEOXact_GUC(false, guc_level);
}

bool
migration_is_needed(Oid relid)
{
	return list_relations_to_lock(relid) != NIL;
}

void
migration_migrate_outbox(Oid relid)
{
	List *relations = list_relations_to_lock(relid);

	if (relations == NIL)
		return;
	lock_set_acquire(relations);
	migrate_locked_outbox(relid);
}

OUTBOX_FUNCTION(outbox_migrate_outboxes);

/* Called by the update script, before that takes any other lock. */
Datum
outbox_migrate_outboxes(PG_FUNCTION_ARGS)
{
	List *outboxes = extension_list_outboxes();
	List *relations = NIL;
	ListCell *cell;

	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to migrate all outboxes"));
	foreach (cell, outboxes)
	{
		List *own_relations = list_relations_to_lock(lfirst_oid(cell));

		relations = list_concat(relations, own_relations);
		if (own_relations == NIL)
			outboxes = foreach_delete_current(outboxes, cell);
	}
	lock_set_acquire(relations);
	foreach (cell, outboxes)
		migrate_locked_outbox(lfirst_oid(cell));
	PG_RETURN_VOID();
}
