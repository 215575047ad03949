/*
 * columns.h
 *		An event as a row of its outbox.  These functions raise no error for any stored bytes.
 */
#ifndef OUTBOX_FDW_COLUMNS_H
#define OUTBOX_FDW_COLUMNS_H

#include "nodes/nodes.h"
#include "storage/scan.h"
#include "utils/jsonb.h"

/* A bit for each OutboxColumn. */
typedef int ColumnSet;

#define COLUMN_BIT(column) (1 << (column))
#define ALL_COLUMNS (COLUMN_BIT(OUTBOX_COLUMNS) - 1)

/* In the views, null for a role that may monitor the outbox but not read it. */
#define DATA_COLUMNS                                                                                         \
	(COLUMN_BIT(COLUMN_AGGREGATE_ID) | COLUMN_BIT(COLUMN_PAYLOAD) | COLUMN_BIT(COLUMN_PAYLOAD_BYTES) |       \
	 COLUMN_BIT(COLUMN_HEADERS))

/* The columns of one range table entry that an expression uses. */
extern ColumnSet columns_find_used(Node *expression, Index varno);

/*
 * Fill two arrays of OUTBOX_COLUMNS entries, with NULL in the columns that are not in "requested".  The
 * values are copies in the current context.  "processed_at" is 0 for none.
 */
extern void columns_fill(const ScannedEvent *scanned, TimestampTz processed_at, ColumnSet requested,
						 Datum *values, bool *nulls);

/* Wrap an event of the current transaction for columns_fill(). */
extern ScannedEvent columns_make_uncommitted(const Event *event);

extern const char *columns_get_status_name(EventStatus status);

/* Convert field to the server's encoding.  If that is impossible, return it in bytea's hex format. */
extern Bytes columns_field_to_text(Bytes field);

/* The inverse of columns_field_to_text().  Returns NULL_BYTES if no field maps to text, or if several may. */
extern Bytes columns_text_to_field(Bytes text);

#endif
