/*
 * size.c
 *		The disk space of an outbox's events, and the setting "max_size".
 *
 * Measuring costs as much as dozens of emits, so emitters share an estimate.  They refresh it themselves,
 * since there may be no relay, and always before they reject an event.
 */
#include "postgres.h"

#include "compat.h"

#include "access/relation.h"
#include "access/xact.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/scheduled_sample.h"
#include "storage/size.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#define ESTIMATE_MAX_AGE_MS 1000

/* pg_total_relation_size() would wait for locks, and count the FSM and VM forks, which vary with VACUUM. */
int64
size_measure_table(Oid relid)
{
	Relation relation;
	int64 bytes;

	if (!OidIsValid(relid) || !ConditionalLockRelationOid(relid, AccessShareLock))
		return 0;

	/* An index may have been dropped concurrently. */
	relation = try_relation_open(relid, NoLock);
	if (relation == NULL)
	{
		UnlockRelationOid(relid, AccessShareLock);
		return 0;
	}
	bytes = (int64) RelationGetNumberOfBlocks(relation) * BLCKSZ;
	if (bytes > 0)
	{
		List *indexes = RelationGetIndexList(relation);

		for (int i = 0; i < list_length(indexes); i++)
			bytes += size_measure_table(list_nth_oid(indexes, i));
		bytes += size_measure_table(relation->rd_rel->reltoastrelid);
		list_free(indexes);
	}
	relation_close(relation, AccessShareLock);
	return bytes;
}

int64
size_measure(const Outbox *outbox)
{
	int64 bytes = size_measure_table(outbox->storage.parked) + scheduled_sample_size(outbox);

	for (int i = 0; i < SEGMENTS; i++)
		bytes += size_measure_table(outbox->storage.log[i]) + size_measure_table(outbox->storage.journal[i]) +
				 size_measure_table(outbox->storage.runs[i]);
	return bytes;
}

bool
size_is_full(const Outbox *outbox)
{
	return outbox->settings.max_size > 0 && size_measure(outbox) >= outbox->settings.max_size;
}

static char *
format_size(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(bytes)));
}

void
size_check(const Outbox *outbox, int64 buffered_bytes)
{
	int64 limit = outbox->settings.max_size;
	OutboxShared *shared;
	SizeEstimate size;

	if (limit == 0)
		return;
	shared = shared_get(outbox->relid);
	size = shared_read_size(shared);
	if (size.bytes + buffered_bytes < limit &&
		!TimestampDifferenceExceeds(size.measured_at, GetCurrentStatementStartTimestamp(),
									ESTIMATE_MAX_AGE_MS))
		return;

	size = (SizeEstimate){size_measure(outbox), GetCurrentTimestamp()};
	shared_write_size(shared, size);

	if (size.bytes + buffered_bytes >= limit)
		ereport(
			ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg("outbox %s is full", outbox->name),
			errdetail("It holds %s, this transaction adds %s, and its \"max_size\" is %s.",
					  format_size(size.bytes), format_size(buffered_bytes), format_size(limit)),
			errhint(
				"See in outbox_status whether events are being delivered.  If they are, raise \"max_size\" or "
				"shorten \"retention\" with outbox_alter()."));
}

void
size_record_written(const Outbox *outbox, OutboxShared *shared, int64 bytes)
{
	if (outbox->settings.max_size != 0)
		shared_add_size(shared, bytes);
}
