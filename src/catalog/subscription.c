/*
 * subscription.c
 *		Finds the logical replication subscriptions that write to an outbox's storage.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xlogrecovery.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/subscription.h"
#include "postmaster/postmaster.h"
#include "replication/logicallauncher.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

List *
subscription_list_tables(const Storage *storage)
{
	Relation catalog = table_open(SubscriptionRelRelationId, AccessShareLock);
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, layout_list_tables(storage))
	{
		ScanKeyData key;
		SysScanDesc scan;
		HeapTuple tuple;

		ScanKeyInit(&key, Anum_pg_subscription_rel_srrelid, BTEqualStrategyNumber, F_OIDEQ,
					ObjectIdGetDatum(lfirst_oid(cell)));
		scan = systable_beginscan(catalog, SubscriptionRelSrrelidSrsubidIndexId, true, NULL, 1, &key);
		while ((tuple = systable_getnext(scan)) != NULL)
		{
			Form_pg_subscription_rel row = (Form_pg_subscription_rel) GETSTRUCT(tuple);
			SubscribedTable *table = palloc(sizeof(SubscribedTable));

			*table = (SubscribedTable){row->srsubid, row->srrelid, row->srsubstate == SUBREL_STATE_INIT};
			tables = lappend(tables, table);
		}
		systable_endscan(scan);
	}
	table_close(catalog, AccessShareLock);
	return tables;
}

void
subscription_check_writable(const Storage *storage)
{
	List *tables = subscription_list_tables(storage);

	if (tables != NIL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot write to an outbox that subscription \"%s\" replicates",
				   get_subscription_name(((SubscribedTable *) linitial(tables))->subscription, false)),
			errdetail("The publisher's changes would overwrite this one or conflict with it."),
			errhint("Use the outbox on the publisher, or create one with another name here.  To take over "
					"from the publisher, drop the subscription and call outbox_resume(adopt => true)."));
}

/*
 * pg_createsubscriber has no flag like pg_upgrade's IsBinaryUpgrade.  These are the options with which it
 * starts the server that it promotes.
 */
bool
subscription_is_converting_standby(void)
{
	return recoveryTarget == RECOVERY_TARGET_LSN && max_logical_replication_workers == 0 &&
		   Unix_socket_permissions == 0700 && ListenAddresses[0] == '\0';
}
