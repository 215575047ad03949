/*
 * definition.c
 *		Validates an outbox that a function or DDL has created or altered, and applies its settings.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "catalog/cluster.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/settings_check.h"
#include "commands/definition.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "retention/archive.h"
#include "shmem/shared.h"
#include "storage/history.h"
#include "storage/lookup.h"
#include "utils/builtins.h"
#include "utils/rel.h"

/* PostgreSQL enforces none of these on a foreign table, yet plans queries as though they were enforced. */
static bool
has_constraints(const TupleConstr *constraints)
{
	return constraints &&
		   (constraints->num_check > 0 || constraints->has_not_null || constraints->has_generated_stored);
}

void
definition_check_table(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	const char *name = RelationGetRelationName(table);

	/* The end of a session drops its tables without event triggers, and no relay could read them. */
	if (isAnyTempNamespace(RelationGetNamespace(table)))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("outbox \"%s\" cannot be temporary", name),
				errhint("Create it in an ordinary schema."));
	if (has_superclass(relid) || find_inheritance_children(relid, NoLock) != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("outbox \"%s\" cannot be used in inheritance or partitioning", name),
				errhint("Join outboxes in a view, or use outbox_attach() on a table of your own."));
	outbox_check_columns(relid);
	if (has_constraints(RelationGetDescr(table)->constr))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("outbox \"%s\" cannot have constraints or generated columns", name),
			errhint("Validate payloads with outbox_register_schema(), or restrict topics with the setting "
					"\"allowed_topics\"."));
	table_close(table, NoLock);
}

static void
check_cluster_usable(const Outbox *outbox)
{
	ForeignServer *cluster = cluster_find(outbox->settings.cluster);
	const char *owner = GetUserNameFromId(outbox->owner, false);

	if (cluster && !cluster_is_usable_by(cluster, outbox->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for cluster \"%s\"", cluster->servername),
				errdetail("The owner of an outbox needs USAGE on its cluster."),
				errhint("A superuser can run: GRANT USAGE ON FOREIGN SERVER %s TO %s.",
						quote_identifier(cluster->servername), quote_identifier(owner)));
}

void
definition_apply_settings(const Outbox *outbox, List *changed_settings, bool is_new_outbox)
{
	bool cluster_changed = is_new_outbox;
	bool indexes_changed = is_new_outbox;
	StringInfoData detail;
	ListCell *cell;

	initStringInfo(&detail);
	foreach (cell, changed_settings)
	{
		DefElem *setting = lfirst(cell);

		settings_check_new_value(outbox, setting->defname, is_new_outbox);
		cluster_changed |= strcmp(setting->defname, "cluster") == 0;
		indexes_changed |= strcmp(setting->defname, "indexes") == 0;
		if (strcmp(setting->defname, "archive") == 0)
			archive_check(outbox);
		appendStringInfo(&detail, "%s%s = %s", detail.len > 0 ? ", " : "", setting->defname,
						 setting->arg ? quote_literal_cstr(defGetString(setting)) : "DEFAULT");
	}

	/* An owner who has lost the privilege can still change the other settings. */
	if (cluster_changed)
		check_cluster_usable(outbox);
	if (indexes_changed)
		lookup_sync_indexes(outbox);
	history_add(outbox, is_new_outbox ? "create" : "alter", NULL, detail.len > 0 ? detail.data : NULL);
	shared_announce_change(outbox->relid);
}
