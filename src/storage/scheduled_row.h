/*
 * scheduled_row.h
 *		The rows and indexes of the table of scheduled events, for storage/scheduled*.c.
 */
#ifndef OUTBOX_STORAGE_SCHEDULED_ROW_H
#define OUTBOX_STORAGE_SCHEDULED_ROW_H

#include "access/htup_details.h"
#include "datatype/timestamp.h"
#include "executor/tuptable.h"
#include "util/bytes.h"
#include "utils/relcache.h"
#include "utils/uuid.h"

/* The columns, as layout.c defines them. */
typedef enum ScheduledColumn
{
	SCHEDULED_SEQUENCE,
	SCHEDULED_DELIVER_AT,
	SCHEDULED_CREATED_AT,
	SCHEDULED_ID,
	SCHEDULED_ORIGIN, /* as LogRow.origin */
	SCHEDULED_EVENT,
	SCHEDULED_COLUMNS
} ScheduledColumn;

/* A row's line pointer and its three index entries, roughly. */
#define SCHEDULED_ROW_OVERHEAD 96

/* ERROR if the table has other columns. */
extern Relation scheduled_row_open_table(Oid relid, LOCKMODE lockmode);

/* The index whose first column is SCHEDULED_DELIVER_AT or SCHEDULED_ID.  ERROR if there is none. */
extern Relation scheduled_row_open_index(Relation table, ScheduledColumn column);

/* No column is nullable. */
static inline Datum
scheduled_row_get_datum(TupleTableSlot *row, ScheduledColumn column)
{
	slot_getsomeattrs(row, (int) column + 1);
	return row->tts_values[column];
}

/* The stored event.  It points into the row, or is detoasted into the current context. */
static inline Bytes
scheduled_row_get_event(TupleTableSlot *row)
{
	return bytes_of_datum(scheduled_row_get_datum(row, SCHEDULED_EVENT));
}

#endif
