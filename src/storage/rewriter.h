/*
 * rewriter.h
 *		Replaces stored events by stubs, wherever they are.
 *
 * An event's position follows from its index in its row, so it cannot be deleted.  A stub keeps only the id,
 * by which exactly-once delivery recognizes its cursor.
 *
 * The relay reads the log with a dirty snapshot, which can miss a row that is being updated.  So a row that
 * the journal has not wholly passed is rewritten only under a rewrite lock (shmem/rewrite_lock.h).
 */
#ifndef OUTBOX_STORAGE_REWRITER_H
#define OUTBOX_STORAGE_REWRITER_H

#include "storage/scan.h"

/*
 * The position from which the log must be locked for the event at "position" to be rewritten; LAST_POSITION
 * if the cursor has passed its row.  It is the first of its transaction, so that the relay sends no part of
 * one.
 */
extern Position rewriter_find_lock_position(const Outbox *outbox, Snapshot snapshot,
											const PositionSet *cursor, Position position);

typedef struct Rewriter Rewriter;

/*
 * The caller holds parked_lock(), and has locked the log from locked_from on.  It has taken the snapshot
 * since, and "cursor" is the journal's in it.  With may_cancel it holds all topics' locks too; without, a
 * pending event counts as a concurrent change.
 */
extern Rewriter *rewriter_begin(const Outbox *outbox, Snapshot snapshot, const PositionSet *cursor,
								Position locked_from, bool may_cancel);

/* Add an event of a forward scan in that snapshot. */
extern void rewriter_add(Rewriter *rewriter, const ScannedEvent *scanned);

/* Finish all writes, and announce those that concern the relay.  ERROR after a concurrent change. */
extern void rewriter_end(Rewriter *rewriter);

#endif
