/*
 * drop.c
 *		Dropping an outbox, and the check that precedes truncating one.
 *
 * The binding and the contracts have automatic dependencies on the foreign table, so PostgreSQL drops them
 * with the table, whichever command drops that.  An event trigger then drops the storage that has the
 * binding's name.  Unlike a hook, an event trigger works without shared_preload_libraries.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "catalog/binding.h"
#include "catalog/cluster.h"
#include "catalog/guc.h"
#include "catalog/query.h"
#include "commands/event_trigger.h"
#include "emit/buffer.h"
#include "fdw/drop.h"
#include "miscadmin.h"
#include "shmem/shared.h"
#include "storage/backlog.h"
#include "storage/lmgr.h"
#include "storage/parked.h"
#include "storage/scheduled.h"
#include "storage/tables.h"
#include "utils/lsyscache.h"
#include "utils/relcache.h"

OUTBOX_FUNCTION(outbox_before_drop);
OUTBOX_FUNCTION(outbox_after_drop);

static int64
count_scheduled(const Outbox *outbox)
{
	return scheduled_count_events(outbox) + buffer_get_scheduled_count(outbox->relid);
}

/* Count the pending events, the dead letters, and the events of the current transaction. */
static int64
count_undelivered(const Outbox *outbox)
{
	int64 pending = backlog_measure(outbox, LAST_POSITION).count;

	return pending + parked_counts_read(outbox).dead + buffer_get_event_count(outbox->relid);
}

void
drop_check_delivered(const Outbox *outbox, const char *verb, const char *hint)
{
	bool has_cluster = cluster_find(outbox->settings.cluster) != NULL;
	int64 count = has_cluster ? count_undelivered(outbox) : 0;

	if (count > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg_plural("cannot %s outbox %s because it has %lld undelivered event",
							  "cannot %s outbox %s because it has %lld undelivered events", count, verb,
							  outbox->name, (long long) count),
				errhint("%s", hint));

	count = has_cluster ? count_scheduled(outbox) : 0;
	if (count > 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg_plural("cannot %s outbox %s because it has %lld scheduled event",
						  "cannot %s outbox %s because it has %lld scheduled events", count, verb,
						  outbox->name, (long long) count),
			errhint(
				"The view outbox_scheduled lists them, and the owner can remove them with outbox_cancel()."));
}

static bool
has_primary_key(Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	bool found = OidIsValid(relation_primary_key(table));

	table_close(table, AccessShareLock);
	return found;
}

/* False if a restore stopped before it created the primary keys. */
static bool
can_count_undelivered(const Storage *storage)
{
	for (int i = 0; i < SEGMENTS; i++)
		if (!has_primary_key(storage->log[i]) || !has_primary_key(storage->journal[i]))
			return false;
	return true;
}

static void
prepare_outbox_drop(const Outbox *outbox)
{
	int64 count = can_count_undelivered(&outbox->storage) ? count_undelivered(outbox) : 0;

	count += count_scheduled(outbox);
	if (count > 0)
		ereport(WARNING, errmsg_plural("dropping outbox %s with %lld undelivered event",
									   "dropping outbox %s with %lld undelivered events", count, outbox->name,
									   (long long) count));
	if (outbox_preloaded)
	{
		buffer_truncate(outbox->relid);
		shared_announce_change(outbox->relid);
	}
}

/* Fill in only the fields needed to read and drop the storage, so that an unusable outbox can be dropped. */
static bool
load_outbox_for_drop(Oid relid, char *name, const char *prefix, Outbox *outbox)
{
	*outbox = (Outbox){.relid = relid, .name = name, .context = CurrentMemoryContext};
	return layout_find_storage(prefix, &outbox->storage);
}

static void
require_event_trigger(FunctionCallInfo fcinfo)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function was not called by an event trigger"));
}

static bool
is_extension_drop(const Node *statement)
{
	const DropStmt *drop = (const DropStmt *) statement;

	return IsA(statement, DropStmt) && drop->removeType == OBJECT_EXTENSION &&
		   drop->behavior == DROP_CASCADE && list_member(drop->objects, makeString("outbox")) &&
		   has_privs_of_role(GetUserId(), extension_get()->owner);
}

/*
 * DROP EXTENSION drops the storage with the private schema, and leaves no event trigger to fire afterwards.
 */
static void
prepare_drop_with_extension(Oid relid)
{
	Outbox outbox;
	Oid binding;

	LockRelationOid(relid, AccessExclusiveLock);
	binding = binding_find(relid);
	if (OidIsValid(binding) &&
		load_outbox_for_drop(relid, outbox_get_qualified_name(relid), get_func_name(binding), &outbox))
		prepare_outbox_drop(&outbox);
}

Datum
outbox_before_drop(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	require_event_trigger(fcinfo);
	foreach (cell, extension_list_outboxes())
	{
		if (is_extension_drop(((EventTriggerData *) fcinfo->context)->parsetree))
			prepare_drop_with_extension(lfirst_oid(cell));
		else
			binding_set_auto_dependencies(lfirst_oid(cell));
	}
	PG_RETURN_VOID();
}

/*
 * A binding that was neither named nor reached through a normal dependency was dropped with its foreign
 * table, which is listed before it.  If "pg_restore --clean" drops a binding by name, its later statements
 * drop the storage.
 */
Datum
outbox_after_drop(PG_FUNCTION_ARGS)
{
	Rows dropped;
	int64 table = -1;

	require_event_trigger(fcinfo);
	dropped = server_query(
		"SELECT object_type = 'function', objid::bigint, object_identity, address_names[2] "
		"FROM pg_event_trigger_dropped_objects() WHERE object_type = 'foreign table' OR "
		"(object_type = 'function' AND schema_name = '" PRIVATE_SCHEMA "' AND NOT original AND NOT normal)");

	for (int64 i = 0; i < dropped.count; i++)
	{
		Outbox outbox;

		if (!rows_get_bool(dropped, i, 0))
			table = i;
		else if (table >= 0 && load_outbox_for_drop((Oid) rows_get_int64(dropped, table, 1),
													rows_get_text(dropped, table, 2),
													rows_get_text(dropped, i, 3), &outbox))
		{
			prepare_outbox_drop(&outbox);
			tables_drop(&outbox.storage);
		}
	}
	PG_RETURN_VOID();
}
