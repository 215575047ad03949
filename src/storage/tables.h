/*
 * tables.h
 *		Creates and drops an outbox's private tables.
 */
#ifndef OUTBOX_STORAGE_TABLES_H
#define OUTBOX_STORAGE_TABLES_H

#include "catalog/outbox.h"

/* Give a foreign table that has none its storage and its binding. */
extern void tables_create(Oid relid);

/* An unused prefix that derives from the outbox's name. */
extern char *tables_choose_prefix(Oid relid);

/* Create the binding, and those tables of the current layout that the storage with this prefix lacks. */
extern void tables_create_missing(Oid relid, const char *prefix);

extern void tables_drop(const Storage *storage);

/* Let the outbox's owner read the storage, as its pg_dump must, and nobody else. */
extern void tables_grant_to_owner(const Outbox *outbox);

#endif
