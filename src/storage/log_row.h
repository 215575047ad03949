/*
 * log_row.h
 *		The rows of the log.
 */
#ifndef OUTBOX_STORAGE_LOG_ROW_H
#define OUTBOX_STORAGE_LOG_ROW_H

#include "access/htup_details.h"
#include "datatype/timestamp.h"
#include "storage/reader.h"
#include "util/bytes.h"
#include "util/positions.h"
#include "utils/snapshot.h"

/* A row holds a run of events from one transaction: as many as fit a page, or a single larger one. */
#define RUN_MAX_BYTES 8096
#define RUN_MAX_EVENTS 1024

/* The columns of a segment, as layout.c defines them. */
typedef struct LogRow
{
	Position last_position;
	int64 ordinal; /* of its last event; the difference of two counts events, aborted ones too */
	TimestampTz created_at;
	int32 count;
	int32 origin; /* log_row_get_origin() if it was written to a copy that had not been adopted; else 0 */
} LogRow;

#define LOG_ROW_COLUMNS 6

static inline const LogRow *
log_row(HeapTuple tuple)
{
	return (const LogRow *) GETSTRUCT(tuple);
}

static inline Position
log_row_get_first_position(const LogRow *row)
{
	return row->last_position - row->count + 1;
}

/* For reader_seek_set(). */
extern const RunFormat log_row_format;

/* The run, for event_pop().  It points into the row, or is detoasted into the current context. */
static inline Bytes
log_row_get_events(const LogRow *row)
{
	return bytes_of_datum(PointerGetDatum(row + 1));
}

/*
 * The header of the first row in these segments that ends at or after min_position; all zeros if there is
 * none. Keeps no lock.
 */
extern LogRow log_row_find_first(const Oid *segments, int segment_count, Snapshot snapshot,
								 Position min_position);

/* The same for the last row that ends at or before max_position. */
extern LogRow log_row_find_last(const Oid *segments, int segment_count, Snapshot snapshot,
								Position max_position);

/* Distinguishes this database from the one that it was copied from. */
extern int32 log_row_get_origin(void);

#endif
