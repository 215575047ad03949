/*
 * access_hook.c
 *		The object access hook for the triggers and names of attached tables.
 *
 * It checks who creates or replaces an attachment's trigger, and tells change_log.c of every change that
 * can separate an attachment from its table's name.  Unlike an event trigger, the hook sees each route to an
 * object, CASCADE included, and does not depend on the extension's SQL version.
 *
 * The hook runs before CommandCounterIncrement(), so an ordinary catalog lookup still finds the old row.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "attach/access_hook.h"
#include "attach/attachment.h"
#include "attach/change_log.h"
#include "attach/mapping_check.h"
#include "attach/session.h"
#include "catalog/objectaccess.h"
#include "catalog/outbox.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

static object_access_hook_type next_hook;

/* InvalidOid for a partition's copy, which PostgreSQL makes from a trigger that has passed the checks. */
static Oid
get_trigger_table(HeapTuple trigger)
{
	Form_pg_trigger form = trigger ? (Form_pg_trigger) GETSTRUCT(trigger) : NULL;

	return form && !OidIsValid(form->tgparentid) ? form->tgrelid : InvalidOid;
}

/* PostgreSQL asks only for the privilege TRIGGER, but the table emits with the privileges of its owner. */
static void
check_table_owner(Oid relid)
{
	if (OidIsValid(relid) && !object_ownercheck(RelationRelationId, relid, GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of table \"%s\" to create or replace a trigger that attaches it",
					   get_rel_name(relid)),
				errhint("Connect as its owner, and call outbox_attach()."));
}

/*
 * Otherwise a role that may not emit could prepare a mapping that takes effect when the table gets a new
 * owner.  With --use-set-session-authorization, a superuser's restore creates triggers before the grants.
 */
static void
check_outbox_privilege(Oid outbox)
{
	if (extension_is_outbox(outbox) && !session_is_superuser_restore())
		outbox_check_privilege(outbox, ACL_INSERT);
}

static void
handle_trigger_creation(Oid trigger)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	HeapTuple replaced = attachment_fetch_trigger(catalog, trigger, NULL);
	HeapTuple created = attachment_fetch_trigger(catalog, trigger, SnapshotSelf);

	/* A table's first trigger is visible already, because setting relhastriggers increments the command id.
	 */
	if (replaced && created && ItemPointerEquals(&replaced->t_self, &created->t_self))
		replaced = NULL;
	check_table_owner(get_trigger_table(replaced));
	check_table_owner(get_trigger_table(created));
	if (OidIsValid(get_trigger_table(replaced)))
		change_log_record_attachment(get_trigger_table(replaced));
	if (created)
	{
		check_outbox_privilege(attachment_parse_outbox(created, RelationGetDescr(catalog)));
		change_log_record_trigger(((Form_pg_trigger) GETSTRUCT(created))->tgrelid, trigger);
	}
	table_close(catalog, AccessShareLock);
}

/* Dropping a table drops its triggers first. */
static void
handle_trigger_drop(Oid trigger)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Oid relid = get_trigger_table(attachment_fetch_trigger(catalog, trigger, NULL));

	table_close(catalog, AccessShareLock);
	if (OidIsValid(relid))
		change_log_record_attachment(relid);
}

static void
handle_object_access(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (next_hook)
		next_hook(access, catalog, object, column, arg);
	if ((access != OAT_POST_CREATE && access != OAT_POST_ALTER && access != OAT_DROP &&
		 access != OAT_TRUNCATE) ||
		column != 0 ||
		(catalog != TriggerRelationId && catalog != RelationRelationId && catalog != NamespaceRelationId) ||
		extension_get() == NULL)
		return;

	if (catalog == TriggerRelationId && access == OAT_POST_CREATE)
		handle_trigger_creation(object);
	else if (catalog == TriggerRelationId && access == OAT_DROP)
		handle_trigger_drop(object);
	else if (catalog == NamespaceRelationId && access == OAT_POST_ALTER)
		change_log_record_schema(object);
	else if (catalog == RelationRelationId && access == OAT_POST_CREATE)
		change_log_record_creation(object);
	else if (catalog == RelationRelationId && access == OAT_POST_ALTER)
		change_log_record_alteration(object);
	else if (catalog == RelationRelationId && access == OAT_TRUNCATE)
		change_log_record_truncation(object);
}

void
access_install_hooks(void)
{
	next_hook = object_access_hook;
	object_access_hook = handle_object_access;
	mapping_check_install_callback();
}
