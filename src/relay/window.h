/*
 * window.h
 *		The events that the relay has read but not yet delivered, in the order read.
 */
#ifndef OUTBOX_RELAY_WINDOW_H
#define OUTBOX_RELAY_WINDOW_H

#include "datatype/timestamp.h"
#include "util/positions.h"

typedef enum EntryState
{
	ENTRY_UNACKED, /* unsent or unacknowledged */
	ENTRY_ACKNOWLEDGED,
	ENTRY_SKIPPED /* parked or erased */
} EntryState;

typedef struct WindowEntry
{
	/* No other event lies between the two, so that adjacent entries form one range of a cursor. */
	Position first;
	Position position;

	TimestampTz created_at;
	struct RelayTopic *topic; /* once it is sent */
	int32 size;
	uint8 state;   /* an EntryState */
	uint8 segment; /* of the log */
	bool returned; /* by the sink, so the broker does not have it */
} WindowEntry;

/* A ring.  Its counters never wrap, and are the sink's tokens. */
typedef struct Window
{
	WindowEntry *entries;
	uint64 capacity; /* a power of two */
	uint64 tail;
	uint64 unsent;
	uint64 head;
	uint64 ordered_from; /* positions ascend from this entry on */

	int64 bytes; /* of all entries */
	int64 in_flight;
	int64 in_flight_bytes;
} Window;

static inline WindowEntry *
window_get_entry(const Window *window, uint64 index)
{
	return &window->entries[index & (window->capacity - 1)];
}

static inline int64
window_get_count(const Window *window)
{
	return (int64) (window->head - window->tail);
}

static inline int
window_get_unsent_count(const Window *window)
{
	return (int) (window->head - window->unsent);
}

/* Returns the index of the next unsent entry.  The caller must mark it as skipped or in flight. */
static inline uint64
window_advance_unsent(Window *window)
{
	return window->unsent++;
}

static inline void
window_mark_skipped(Window *window, uint64 index)
{
	window_get_entry(window, index)->state = ENTRY_SKIPPED;
}

static inline void
window_mark_in_flight(Window *window, WindowEntry *entry, struct RelayTopic *topic)
{
	entry->topic = topic;
	window->in_flight++;
	window->in_flight_bytes += entry->size;
}

/* Grow, if necessary, to at least this capacity. */
extern void window_reserve(Window *window, int64 capacity);

extern void window_add(Window *window, Position first, Position position, TimestampTz created_at, int size,
					   int segment);

/* A sink's callbacks; the argument is the window. */
extern void window_acknowledge(void *arg, uint64 index);
extern void window_return(void *arg, uint64 index);

/* True if the window has an entry at or above this position. */
extern bool window_reaches(const Window *window, Position position);

/* For when the transaction that parked unsent entries may have aborted. */
extern void window_unskip_unsent(Window *window);

/* The positions of all entries that are not skipped, or only of the unacknowledged ones. */
extern PositionSet *window_get_positions(const Window *window, bool only_unacked);

/* Remove the oldest entry; it stays readable until the next is added. */
extern const WindowEntry *window_pop(Window *window);

#endif
