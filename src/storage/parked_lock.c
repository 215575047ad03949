/*
 * parked_lock.c
 *		The locks that serialize changes to parked events.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/parked_lock.h"

/* Sub-objects of the outbox, which PostgreSQL itself never locks.  Topics share locks, to bound their number.
 */
#define LOCK_PARKED 1
#define LOCK_DEAD_LETTERS 2
#define LOCK_FIRST_TOPIC 3
#define TOPIC_LOCK_COUNT 32

static LOCKTAG
make_lock_tag(Oid relid, uint32 subobject)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, relid, subobject);
	return tag;
}

static bool
acquire_lock(Oid relid, uint32 subobject, bool conditional)
{
	LOCKTAG tag = make_lock_tag(relid, subobject);

	return LockAcquire(&tag, ExclusiveLock, false, conditional) != LOCKACQUIRE_NOT_AVAIL;
}

static uint32
get_topic_lock(Bytes topic)
{
	return LOCK_FIRST_TOPIC + hash_bytes((const unsigned char *) topic.data, topic.len) % TOPIC_LOCK_COUNT;
}

void
parked_lock_dead_letters(const Outbox *outbox)
{
	acquire_lock(outbox->relid, LOCK_DEAD_LETTERS, false);
}

void
parked_lock_out_changes(const Outbox *outbox)
{
	LOCKTAG tag = make_lock_tag(outbox->relid, LOCK_DEAD_LETTERS);

	(void) LockAcquire(&tag, ShareLock, false, false);
}

void
parked_lock(const Outbox *outbox)
{
	parked_lock_dead_letters(outbox);
	acquire_lock(outbox->relid, LOCK_PARKED, false);
}

bool
parked_try_lock(Oid relid)
{
	return acquire_lock(relid, LOCK_PARKED, true);
}

void
parked_lock_topic(const Outbox *outbox, Bytes topic)
{
	parked_lock(outbox);
	acquire_lock(outbox->relid, get_topic_lock(topic), false);
}

void
parked_lock_all_topics(const Outbox *outbox)
{
	parked_lock(outbox);
	for (uint32 i = 0; i < TOPIC_LOCK_COUNT; i++)
		acquire_lock(outbox->relid, LOCK_FIRST_TOPIC + i, false);
}

bool
parked_try_lock_topic(const Outbox *outbox, Bytes topic)
{
	return parked_try_lock(outbox->relid) || acquire_lock(outbox->relid, get_topic_lock(topic), true);
}
