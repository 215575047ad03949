/*
 * migration.h
 *		Migrates an outbox's storage from layout 1 to layout 2.
 */
#ifndef OUTBOX_STORAGE_MIGRATION_H
#define OUTBOX_STORAGE_MIGRATION_H

/* True if the outbox has layout 1.  It needs no lock and keeps none. */
extern bool migration_is_needed(Oid relid);

/*
 * Migrate the outbox if it has layout 1, under AccessExclusiveLock.  That outdates every Outbox that was
 * fetched for it.  The caller has checked the privileges.
 */
extern void migration_migrate_outbox(Oid relid);

#endif
