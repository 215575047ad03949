/*
 * scheduled_writer.h
 *		Writes a transaction's scheduled events to their table.
 */
#ifndef OUTBOX_STORAGE_SCHEDULED_WRITER_H
#define OUTBOX_STORAGE_SCHEDULED_WRITER_H

#include "shmem/release_state.h"
#include "util/positions.h"

typedef struct ScheduledWriter ScheduledWriter;

typedef struct ScheduledWriteResult
{
	PositionRange sequences; /* those that were reserved */
	ScheduledKey lowest;	 /* of the rows written; SCHEDULED_KEY_MAX if there are none */
} ScheduledWriteResult;

/* Lock the table, and reserve sequence numbers for up to event_count rows.  Needs an active snapshot. */
extern ScheduledWriter *scheduled_writer_open(const Outbox *outbox, OutboxShared *shared, int64 event_count);

/* Insert a stored event with the next sequence number. */
extern void scheduled_writer_insert(ScheduledWriter *writer, TimestampTz deliver_at, Bytes stored);

/* Give the next sequence numbers to the rows that remain of those that this transaction wrote earlier. */
extern void scheduled_writer_renumber(ScheduledWriter *writer, PositionRange sequences);

extern ScheduledWriteResult scheduled_writer_close(ScheduledWriter *writer);

#endif
