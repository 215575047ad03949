/*
 * try_lock.c
 *		Conditional locks on an outbox's private tables.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "storage/lmgr.h"
#include "storage/try_lock.h"
#include "utils/rel.h"

bool
try_lock_table(Oid relid, LOCKMODE mode)
{
	Relation table;
	List *indexes;
	Oid toast;

	if (!OidIsValid(relid))
		return true;
	if (!ConditionalLockRelationOid(relid, mode))
		return false;
	table = table_open(relid, NoLock);
	indexes = RelationGetIndexList(table);
	toast = table->rd_rel->reltoastrelid;
	table_close(table, NoLock);

	for (int i = 0; i < list_length(indexes); i++)
		if (!ConditionalLockRelationOid(list_nth_oid(indexes, i), mode))
			return false;
	return try_lock_table(toast, mode);
}

bool
try_lock_segment(const Outbox *outbox, int segment, LOCKMODE mode)
{
	const Storage *storage = &outbox->storage;

	/* A standby replays these locks in this order and waits for each, so it must be that of its queries. */
	return try_lock_table(storage->runs[segment], mode) && try_lock_table(storage->log[segment], mode) &&
		   try_lock_table(storage->journal[segment], mode);
}

bool
try_lock_log(const Outbox *outbox)
{
	for (int i = 0; i < SEGMENTS; i++)
		if (!try_lock_table(outbox->storage.log[i], AccessShareLock))
			return false;
	return true;
}

/* A waiter that is queued for one mode does not block a session that holds another, so one mode is enough. */
bool
try_lock_storage(const Outbox *outbox)
{
	const Storage *storage = &outbox->storage;

	for (int i = 0; i < SEGMENTS; i++)
		if (!try_lock_table(storage->runs[i], RowExclusiveLock) ||
			!try_lock_table(storage->journal[i], RowExclusiveLock))
			return false;
	return try_lock_log(outbox) && try_lock_table(storage->parked, RowExclusiveLock) &&
		   try_lock_table(storage->tally, RowExclusiveLock) &&
		   try_lock_table(storage->history, RowExclusiveLock) &&
		   try_lock_table(storage->archived, AccessShareLock) &&
		   try_lock_table(storage->state, AccessShareLock);
}
