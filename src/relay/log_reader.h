/*
 * log_reader.h
 *		Reads the next batch of events from the log into the window.
 */
#ifndef OUTBOX_RELAY_LOG_READER_H
#define OUTBOX_RELAY_LOG_READER_H

#include "lib/stringinfo.h"
#include "relay/checkpointer.h"
#include "shmem/rewrite_lock.h"

typedef struct LogReader
{
	EventLoop *loop;
	const RelaySlot *slot;
	LogCursor *cursor;
	Checkpointer *checkpointer;

	StringInfoData batch;	/* the serialized events of the window's unsent entries */
	XLogRecPtr batch_lsn;	/* covers their commits */
	bool has_unread_events; /* there may be some below the watermark */

	/* Where the last read stopped inside a transaction, or 0, and that transaction's created_at. */
	Position continue_at;
	TimestampTz continue_created_at;

	/*
	 * The last position of a broker transaction that failed, or 0.  The next one ends there too, or else
	 * newer events for other failing topics could make every one fail.
	 */
	Position stop_after;
	bool has_stopped; /* the last read ended for that reason */

	RewriteLock rewrite; /* as of the start of this iteration */

	List *prepared_ranges;			 /* the unread positions of prepared transactions */
	MonotonicTime prepared_found_at; /* when the last of them was found */
} LogReader;

/* Allocates in the current context. */
extern void log_reader_init(LogReader *reader, const RelaySlot *slot, LogCursor *cursor,
							Checkpointer *checkpointer);

/* Discard what is known about the log, after the cursor has been loaded from the journal. */
extern void log_reader_reset(LogReader *reader);

/*
 * Move up to about max_events events or max_bytes from the log to the window, which must have no unsent
 * entries.  With 0 events, only set has_unread_events.
 */
extern void log_reader_read_batch(LogReader *reader, const Outbox *outbox, int max_events, int64 max_bytes);

/* Read nothing that is locked, and read again if a part of the log has been released. */
extern void log_reader_set_rewrite_lock(LogReader *reader, const RewriteLock *lock);

/* Call when the batch has been sent. */
extern void log_reader_clear_batch(LogReader *reader);

/* Discard the batch, and make the window's events unread again.  The caller empties the window. */
extern void log_reader_rewind(LogReader *reader, bool only_unacked);

/* True if the window must be committed before more is read. */
static inline bool
log_reader_is_at_stop(const LogReader *reader)
{
	return reader->has_stopped && window_get_count(&reader->cursor->window) > 0;
}

static inline void
log_reader_mark_unread_events(LogReader *reader)
{
	reader->has_unread_events = true;
}

#endif
