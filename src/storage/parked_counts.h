/*
 * parked_counts.h
 *		The counts of parked events.
 *
 * They are stored as a table of increments, so that no writer waits for another.
 */
#ifndef OUTBOX_STORAGE_PARKED_COUNTS_H
#define OUTBOX_STORAGE_PARKED_COUNTS_H

#include "catalog/outbox.h"
#include "datatype/timestamp.h"

typedef struct ParkedCounts
{
	int64 waiting; /* queued, blocked or retrying */
	int64 dead;
	TimestampTz removed_before; /* retention has removed no event created from then on; 0 if none at all */
} ParkedCounts;

/* As last committed. */
extern ParkedCounts parked_counts_read(const Outbox *outbox);

/* Only for the modules that store parked events. */
extern void parked_counts_add(const Outbox *outbox, int64 waiting, int64 dead);

/* Add a row that changes no count, for a change that leaves them as they are. */
extern void parked_counts_record_change(const Outbox *outbox);

/* Raise removed_before to this time. */
extern void parked_counts_raise_removed_before(const Outbox *outbox, TimestampTz removed_before);

/* For the relay: replace the increments by their sum. */
extern void parked_counts_compact(const Outbox *outbox);

/* Compact the counts, by TRUNCATE where that is safe.  The caller has their table locked exclusively. */
extern void parked_counts_truncate(const Outbox *outbox);

#endif
