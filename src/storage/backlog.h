/*
 * backlog.h
 *		How many committed events are pending, and since when.
 */
#ifndef OUTBOX_STORAGE_BACKLOG_H
#define OUTBOX_STORAGE_BACKLOG_H

#include "storage/parked.h"

typedef struct Backlog
{
	int64 count;
	TimestampTz oldest; /* 0 without any */
} Backlog;

/*
 * The log's events at a cursor's positions.  The time does not depend on their number: past the first half
 * megabyte, those of transactions that failed in the middle of COMMIT are counted too.
 */
extern Backlog backlog_measure_log(const Outbox *outbox, const PositionSet *cursor, Snapshot snapshot);

/* The log's events up to "last" that neither journal nor report has passed, and the parked ones that wait. */
extern Backlog backlog_measure(const Outbox *outbox, Position last);

/* What backlog_estimate() keeps between its calls.  It starts zeroed. */
typedef struct BacklogEstimator
{
	OldestScan scan;
	bool scanning;			   /* the last call did not finish it */
	TimestampTz oldest_parked; /* as the last finished scan found it */
} BacklogEstimator;

/*
 * The same in bounded time.  If very many topics have parked events, "oldest" is up to date only after
 * several calls.
 */
extern Backlog backlog_estimate(const Outbox *outbox, Position last, BacklogEstimator *estimator);

/* True if a committed event below "limit" is pending in the journal, or is parked and waiting. */
extern bool backlog_exists_below(const Outbox *outbox, Position limit);

#endif
