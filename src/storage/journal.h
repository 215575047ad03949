/*
 * journal.h
 *		The durable record of delivery progress.
 */
#ifndef OUTBOX_STORAGE_JOURNAL_H
#define OUTBOX_STORAGE_JOURNAL_H

#include "shmem/shared.h"
#include "storage/reader.h"

typedef struct JournalEntry
{
	PositionSet *cursor;

	/*
	 * Includes every undelivered event that the broker may have stored, or may store before a later entry is
	 * durable.  See relay/in_doubt.h.
	 */
	PositionSet *in_doubt;

	Position next_position; /* where its last range begins, but never less than in an earlier entry */
	int64 sequence;			/* increases, with gaps; 0 if the journal is empty */
	TimestampTz written_at;
	int64 delivered;		/* total number of events */
	int64 parked;			/* likewise */
	int64 skew;				/* no event below next_position has a position further above its created_at */
	bool has_broker_cursor; /* the broker stores a cursor too, which may be ahead of this one */
	int segment;			/* where it was read from */
} JournalEntry;

/* The latest entry that the snapshot sees, in the current context.  Keeps no lock. */
extern JournalEntry journal_read_latest(const Outbox *outbox, Snapshot snapshot);

/*
 * Append the latest entry after changing its cursor or counts; this updates its other fields.  Only the relay
 * may, or the adoption of a copy.
 */
extern void journal_append(const Outbox *outbox, int segment, JournalEntry *entry);

/* True if the entry allows its relay to send any event of the log. */
static inline bool
journal_is_open(const JournalEntry *entry)
{
	return entry->in_doubt->count > 0 && positions_get_last(entry->in_doubt) == LAST_POSITION;
}

/*
 * The entry's in_doubt without the events that were committed after its relay had ended.  If that relay is
 * still running, the result holds only for the positions that it has confirmed to a rewrite lock.
 */
extern PositionSet *journal_get_in_doubt(const JournalEntry *entry, OutboxShared *shared);

/* Finds when events were passed.  Fastest for ascending positions. */
typedef struct JournalSearch JournalSearch;

extern JournalSearch *journal_search_begin(const Outbox *outbox, Snapshot snapshot);

/* The time of the first entry that passed the position, or 0. */
extern TimestampTz journal_find_passed_at(JournalSearch *search, Position position);
extern void journal_search_end(JournalSearch *search);

#endif
