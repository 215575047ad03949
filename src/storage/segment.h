/*
 * segment.h
 *		Writes a transaction's events to the log.
 */
#ifndef OUTBOX_STORAGE_SEGMENT_H
#define OUTBOX_STORAGE_SEGMENT_H

#include "storage/log_row.h"
#include "storage/watermark.h"

typedef struct SegmentWriter SegmentWriter;

/* Lock the current segment.  has_large_run means that some run may exceed RUN_MAX_BYTES. */
extern SegmentWriter *segment_open(const Outbox *outbox, OutboxShared *shared, bool has_large_run);

/* Reserve positions for this many events.  No more locks are waited for after it. */
extern void segment_reserve(SegmentWriter *writer, PositionReservation *reservation, int64 count);

/* Write the next run, given as a bytea.  Needs an active snapshot. */
extern void segment_write(SegmentWriter *writer, const bytea *events, int count);

extern void segment_close(SegmentWriter *writer);

#endif
