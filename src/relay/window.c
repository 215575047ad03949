/*
 * window.c
 *		The events that the relay has read but not yet delivered.
 */
#include "postgres.h"

#include "compat.h"

#include "port/pg_bitutils.h"
#include "relay/window.h"
#include "utils/memutils.h"

void
window_reserve(Window *window, int64 capacity)
{
	Window old = *window;

	if (likely((int64) window->capacity >= capacity))
		return;
	window->entries = MemoryContextAlloc(TopMemoryContext, pg_nextpower2_64(capacity) * sizeof(WindowEntry));
	window->capacity = pg_nextpower2_64(capacity);
	for (uint64 i = window->tail; i < window->head; i++)
		*window_get_entry(window, i) = *window_get_entry(&old, i);
	if (old.entries)
		pfree(old.entries);
}

void
window_add(Window *window, Position first, Position position, TimestampTz created_at, int size, int segment)
{
	if (unlikely((uint64) window_get_count(window) == window->capacity))
		elog(ERROR, "outbox relay's window is full");
	if (window_get_count(window) > 0 && position < window_get_entry(window, window->head - 1)->position)
		window->ordered_from = window->head;
	*window_get_entry(window, window->head++) =
		(WindowEntry){first, position, created_at, NULL, size, ENTRY_UNACKED, segment};
	window->bytes += size;
}

void
window_acknowledge(void *arg, uint64 index)
{
	Window *window = arg;
	WindowEntry *entry = window_get_entry(window, index);

	Assert(index >= window->tail && index < window->unsent && entry->state == ENTRY_UNACKED);
	entry->state = ENTRY_ACKNOWLEDGED;
	window->in_flight--;
	window->in_flight_bytes -= entry->size;
}

void
window_return(void *arg, uint64 index)
{
	window_get_entry(arg, index)->returned = true;
}

bool
window_reaches(const Window *window, Position position)
{
	for (uint64 i = window->head; i > window->tail; i--)
		if (window_get_entry(window, i - 1)->position >= position)
			return true;
	return false;
}

void
window_unskip_unsent(Window *window)
{
	for (uint64 i = window->unsent; i < window->head; i++)
		window_get_entry(window, i)->state = ENTRY_UNACKED;
}

PositionSet *
window_get_positions(const Window *window, bool only_unacked)
{
	PositionSet *positions = positions_empty();
	PositionRange run = {0, -1};

	for (uint64 i = window->tail; i < window->head; i++)
	{
		const WindowEntry *entry = window_get_entry(window, i);

		if (only_unacked ? entry->state != ENTRY_UNACKED : entry->state == ENTRY_SKIPPED)
			continue;
		if (entry->first != run.last + 1)
		{
			positions_add(positions, run.first, run.last);
			run.first = entry->first;
		}
		run.last = entry->position;
	}
	positions_add(positions, run.first, run.last);
	return positions;
}

const WindowEntry *
window_pop(Window *window)
{
	const WindowEntry *entry = window_get_entry(window, window->tail);

	if (entry->state == ENTRY_UNACKED && window->tail < window->unsent)
	{
		window->in_flight--;
		window->in_flight_bytes -= entry->size;
	}
	window->bytes -= entry->size;
	window->tail++;
	window->unsent = Max(window->unsent, window->tail);
	return entry;
}
