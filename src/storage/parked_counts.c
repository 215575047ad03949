/*
 * parked_counts.c
 *		The counts of parked events.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/query.h"
#include "storage/parked_counts.h"

ParkedCounts
parked_counts_read(const Outbox *outbox)
{
	Rows sums = storage_query(
		outbox, "SELECT sum(waiting)::bigint, sum(dead)::bigint, max(removed_before) FROM @tally");

	return (ParkedCounts){rows_get_int64(sums, 0, 0), rows_get_int64(sums, 0, 1), rows_get_int64(sums, 0, 2)};
}

void
parked_counts_add(const Outbox *outbox, int64 waiting, int64 dead)
{
	if (waiting != 0 || dead != 0)
		storage_query(outbox, "INSERT INTO @tally VALUES ($1, $2)", ARG_INT8(waiting), ARG_INT8(dead));
}

void
parked_counts_record_change(const Outbox *outbox)
{
	storage_query(outbox, "INSERT INTO @tally VALUES (0, 0)");
}

void
parked_counts_raise_removed_before(const Outbox *outbox, TimestampTz removed_before)
{
	if (removed_before > parked_counts_read(outbox).removed_before)
		storage_query(outbox, "INSERT INTO @tally VALUES (0, 0, $1)", ARG_TIME(removed_before));
}

void
parked_counts_compact(const Outbox *outbox)
{
	storage_query(outbox,
				  "WITH changes AS (DELETE FROM @tally RETURNING *) "
				  "INSERT INTO @tally SELECT sum(waiting), sum(dead), max(removed_before) FROM changes "
				  "HAVING count(*) > 0");
}

void
parked_counts_truncate(const Outbox *outbox)
{
	ParkedCounts counts = parked_counts_read(outbox);

	/* A dump that has just taken its snapshot would find a truncated table empty, and so miss any counts. */
	if (counts.waiting != 0 || counts.dead != 0)
	{
		parked_counts_compact(outbox);
		return;
	}
	storage_command(&outbox->storage, "TRUNCATE @tally");
	parked_counts_raise_removed_before(outbox, counts.removed_before);
}
