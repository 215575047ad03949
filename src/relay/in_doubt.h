/*
 * in_doubt.h
 *		Tracks the undelivered events that the broker may have stored all the same.
 *
 * outbox_cancel() must not count those.  They are the events that were published and then neither delivered
 * nor returned by the sink.  A crash loses that knowledge, so the journal is written ahead: an event is
 * published only once a durable entry covers it.  One entry covers all of the log, until the relay stops or
 * meets a rewrite lock.  Parked events are covered a batch at a time, since most may wait for long.
 */
#ifndef OUTBOX_RELAY_IN_DOUBT_H
#define OUTBOX_RELAY_IN_DOUBT_H

#include "access/xlogdefs.h"
#include "util/positions.h"

typedef struct Coverage
{
	PositionSet *positions;
	Position log_end; /* they include all of the cursor before this */
} Coverage;

typedef struct InDoubt
{
	/* Sets that grow too large are coarsened, which can only make more events count as in doubt. */
	PositionSet *logged; /* abandoned events that the cursor has yet to pass */
	PositionSet *parked; /* those that have been parked */
	PositionSet *batch;	 /* the retry stream's, until its outcome is recorded */

	/* What the next entry is to cover in advance. */
	bool covers_log;
	Position locked_from;	/* the cover ends before this; see rewrite_lock.h */
	PositionSet *attempted; /* failed batches, so that another attempt needs no entry */
	bool needs_entry;		/* a stream is waiting for it */

	Coverage prepared; /* by an entry of the current transaction, if is_prepared */
	bool is_prepared;
	Coverage recorded;		 /* by the last committed entry */
	XLogRecPtr recorded_lsn; /* must be durable before anything is published */
	bool is_waived;			 /* no entry could be written, and the streams go on without */
} InDoubt;

/* Allocates in the current context. */
extern void in_doubt_init(InDoubt *doubt);

/* Start from what the journal says.  "batch" is kept. */
extern void in_doubt_load(InDoubt *doubt, const PositionSet *in_doubt, const PositionSet *cursor);

/* The set for a journal entry with this cursor.  It is valid until the next call. */
extern const PositionSet *in_doubt_prepare_entry(InDoubt *doubt, const PositionSet *cursor);

/* Call at the end of each transaction.  Cannot fail. */
extern void in_doubt_end_transaction(InDoubt *doubt, bool committed);

/* True if the log's events up to "last", or the batch, may be published.  Otherwise these set needs_entry. */
extern bool in_doubt_try_cover_log(InDoubt *doubt, Position last);
extern bool in_doubt_try_cover_batch(InDoubt *doubt);

extern void in_doubt_waive_entry(InDoubt *doubt);

/* Nothing is in flight, and the next entry is to cover nothing in advance.  False if that changes nothing. */
extern bool in_doubt_clear_cover(InDoubt *doubt);

/* The next entry is to be exact for parked events, and for the log from a position that the window is below.
 */
extern void in_doubt_narrow_cover(InDoubt *doubt, Position locked_from);

static inline void
in_doubt_widen_cover(InDoubt *doubt, Position locked_from)
{
	doubt->locked_from = Max(doubt->locked_from, locked_from);
}

extern void in_doubt_add_logged(InDoubt *doubt, const PositionSet *abandoned);

/* Call for each event that is parked. */
static inline void
in_doubt_record_parking(InDoubt *doubt, Position position)
{
	if (unlikely(doubt->logged->count > 0) && positions_contain(doubt->logged, position))
		positions_add(doubt->parked, position, position);
}

static inline bool
in_doubt_is_empty(const InDoubt *doubt)
{
	return doubt->logged->count == 0 && doubt->parked->count == 0 && doubt->batch->count == 0;
}

/* No parked event is waiting or dead. */
extern void in_doubt_clear_parked(InDoubt *doubt);

extern void in_doubt_begin_batch(InDoubt *doubt, const PositionSet *positions);

/* Call once the batch's outcome is committed.  The sink has returned its other events. */
extern void in_doubt_end_batch(InDoubt *doubt, const PositionSet *delivered, const PositionSet *abandoned);

#endif
