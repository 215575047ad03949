/*
 * mark.h
 *		The columns that say that a row of an attached table has been sent.
 */
#ifndef OUTBOX_ATTACH_MARK_H
#define OUTBOX_ATTACH_MARK_H

#include "attach/row_converter.h"

typedef struct MarkStamper MarkStamper;

/*
 * For rows of "table", which is "root" or one of its partitions.  "condition" is the mapping's for those
 * rows, or NULL.  Returns NULL if the mapping has no mark.
 */
extern MarkStamper *mark_make_stamper(Relation root, Relation table, const RowConverter *converter,
									  Node *condition);

/* What to store in the mark's column now. */
extern Datum mark_get_value(const MarkField *mark);

/* Call before storing that value other than by mark_stamp_row(). */
extern void mark_record_stamp(void);

/* A copy of the row with every mark set. */
extern HeapTuple mark_stamp_row(const MarkStamper *stamper, HeapTuple row, TupleDesc columns);

/* Call before each row is inserted.  Returns true if the row has the mark of an earlier transaction. */
extern bool mark_record_arrival(const MarkStamper *stamper, TupleTableSlot *row);

/* Call once after each row is inserted.  Returns true if mark_record_arrival() did for that row. */
extern bool mark_consume_arrival(const MarkStamper *stamper, TupleTableSlot *row);

/* Call before each row is inserted.  "is_stamped" is true if mark_stamp_row() is about to be called for it.
 */
extern void mark_record_match(const MarkStamper *stamper, TupleTableSlot *row, bool is_stamped);

/*
 * Call once after each row is inserted.  Returns true if the row matched, and stamping has then
 * overwritten columns that the condition reads.
 */
extern bool mark_consume_match(const MarkStamper *stamper, TupleTableSlot *row);

/* Tell the client, once per transaction, that a row was not sent because of its mark. */
extern void mark_report_skipped_row(const MarkStamper *stamper);

#endif
