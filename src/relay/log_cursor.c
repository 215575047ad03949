/*
 * log_cursor.c
 *		The positions of the log that are still to be delivered.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/log_cursor.h"

void
log_cursor_init(LogCursor *cursor)
{
	*cursor = (LogCursor){.unread = positions_empty()};
}

void
log_cursor_reset(LogCursor *cursor, const PositionSet *unread)
{
	Assert(window_get_count(&cursor->window) == 0);
	positions_assign(cursor->unread, unread);
}

void
log_cursor_mark_read(LogCursor *cursor, const PositionSet *positions)
{
	positions_assign(cursor->unread, positions_difference(cursor->unread, positions));
}

void
log_cursor_intersect(LogCursor *cursor, const PositionSet *pending)
{
	positions_assign(cursor->unread, positions_intersection(cursor->unread, pending));
}

void
log_cursor_rewind(LogCursor *cursor, bool only_unacked)
{
	positions_assign(cursor->unread,
					 positions_union(cursor->unread, window_get_positions(&cursor->window, only_unacked)));
}

PositionSet *
log_cursor_get_positions(const LogCursor *cursor)
{
	return positions_union(cursor->unread, window_get_positions(&cursor->window, false));
}

bool
log_cursor_get_lowest(const LogCursor *cursor, Position *position)
{
	const Window *window = &cursor->window;

	*position = cursor->unread->ranges[0].first;
	if (window_get_count(window) == 0)
		return true;
	*position = Min(*position, window_get_entry(window, window->tail)->first);
	return window->tail >= window->ordered_from;
}
