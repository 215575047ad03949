/*
 * reclaim.h
 *		Frees disk space without needing any.
 */
#ifndef OUTBOX_RETENTION_RECLAIM_H
#define OUTBOX_RETENTION_RECLAIM_H

/*
 * Remove the last few megabytes of a table at once, even if the transaction aborts.  The caller holds
 * AccessExclusiveLock on it, its TOAST table and their indexes, and no snapshot may need any of its rows.
 */
extern void reclaim_table_tail(Oid relid);

#endif
