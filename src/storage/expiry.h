/*
 * expiry.h
 *		Which segments and parked events have expired.
 */
#ifndef OUTBOX_STORAGE_EXPIRY_H
#define OUTBOX_STORAGE_EXPIRY_H

#include "shmem/shared.h"
#include "storage/journal.h"

/* The bounds of a segment of the log, the rows of open and prepared transactions included. */
typedef struct SegmentSpan
{
	bool has_rows; /* the rest is 0 without any */
	Position first;
	Position last;
	TimestampTz oldest;
	TimestampTz newest;
} SegmentSpan;

/* Keeps no lock. */
extern SegmentSpan expiry_get_span(const Outbox *outbox, int segment);

/* From the first to the last position of each segment. */
extern PositionSet *expiry_get_logged_positions(const Outbox *outbox);

/* When a segment that receives no more rows expires; DT_NOEND until the journal has passed all of it. */
extern TimestampTz expiry_get_segment_deadline(const Outbox *outbox, const SegmentSpan *span,
											   const JournalEntry *journal);

/* The positions whose events, unless parked, are in the archive. */
extern PositionSet *expiry_get_archived_positions(const Outbox *outbox);

/* Add a range to those positions. */
extern void expiry_record_archived(const Outbox *outbox, Position first, Position last);

/* The first range of a segment's positions that is not in "archived".  False if there is none. */
extern bool expiry_find_unarchived(const SegmentSpan *span, const PositionSet *archived,
								   PositionRange *range);

/* One bounded step of a pass over the parked events. */
typedef struct ExpiryScan
{
	PositionSet *expired;	/* delivered or discarded, out of the log, and past retention */
	Position next;			/* where the next step begins; 0 if there is none */
	int64 kept_bytes;		/* of the other rows */
	bool has_expiring_rows; /* some of those will expire without an operator's action */
} ExpiryScan;

extern ExpiryScan expiry_scan_parked(const Outbox *outbox, Position from);

/* Delete such rows. */
extern void expiry_remove_parked(const Outbox *outbox, const PositionSet *expired);

/* The latest created_at of any event that is stored or has been removed; 0 if there never was one. */
extern TimestampTz expiry_find_newest_time(const Outbox *outbox);

/* Record that events created up to this time may have been removed. */
extern void expiry_record_removal(const Outbox *outbox, TimestampTz newest);

#endif
