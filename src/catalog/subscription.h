/*
 * subscription.h
 *		Finds the logical replication subscriptions that write to an outbox's storage.
 */
#ifndef OUTBOX_CATALOG_SUBSCRIPTION_H
#define OUTBOX_CATALOG_SUBSCRIPTION_H

#include "catalog/layout.h"

/* A row of pg_subscription_rel. */
typedef struct SubscribedTable
{
	Oid subscription;
	Oid relid;
	bool awaits_copy; /* its initial copy has not started */
} SubscribedTable;

/* A list of SubscribedTable, empty if no subscription writes to the storage. */
extern List *subscription_list_tables(const Storage *storage);

/* ERROR if a subscription writes to the storage, since a local change would conflict or be overwritten. */
extern void subscription_check_writable(const Storage *storage);

/* True while pg_createsubscriber runs this server to convert it from a standby. */
extern bool subscription_is_converting_standby(void);

#endif
