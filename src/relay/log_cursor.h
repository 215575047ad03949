/*
 * log_cursor.h
 *		The positions of the log that are still to be delivered.
 *
 * They are the unread positions and the window together.  A position moves from the first to the second when
 * it is read, and back if its event is abandoned.
 */
#ifndef OUTBOX_RELAY_LOG_CURSOR_H
#define OUTBOX_RELAY_LOG_CURSOR_H

#include "relay/window.h"
#include "utils/uuid.h"

typedef struct LogCursor
{
	PositionSet *unread;
	Window window;

	/* For exactly-once delivery: the highest position in the open broker transaction, or 0, and its id. */
	Position last_sent;
	pg_uuid_t last_sent_id;
} LogCursor;

/* Allocates in the current context. */
extern void log_cursor_init(LogCursor *cursor);

/* Replace the unread positions.  The window must be empty. */
extern void log_cursor_reset(LogCursor *cursor, const PositionSet *unread);

/* Remove positions from the unread ones: they are in the window now, or have no event. */
extern void log_cursor_mark_read(LogCursor *cursor, const PositionSet *positions);

/* Keep only those unread positions that are also in "pending". */
extern void log_cursor_intersect(LogCursor *cursor, const PositionSet *pending);

/* Make the window's positions unread again; see window_get_positions().  The caller empties the window. */
extern void log_cursor_rewind(LogCursor *cursor, bool only_unacked);

/* All positions that are still to be delivered, in the current context. */
extern PositionSet *log_cursor_get_positions(const LogCursor *cursor);

/* Sets *position to the lowest of them.  False if that is unknown because the window is out of order. */
extern bool log_cursor_get_lowest(const LogCursor *cursor, Position *position);

static inline void
log_cursor_record_sent(LogCursor *cursor, Position position, const pg_uuid_t *id)
{
	if (position > cursor->last_sent)
	{
		cursor->last_sent = position;
		cursor->last_sent_id = *id;
	}
}

static inline void
log_cursor_clear_last_sent(LogCursor *cursor)
{
	cursor->last_sent = 0;
}

#endif
