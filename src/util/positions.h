/*
 * positions.h
 *		Positions, and sets of them.
 */
#ifndef OUTBOX_UTIL_POSITIONS_H
#define OUTBOX_UTIL_POSITIONS_H

#include "common/int.h"
#include "datatype/timestamp.h"

/* An event's ordinal in commit order.  It is never less than the event's created_at, read as a number. */
typedef int64 Position;

/* Adding 1 to this does not overflow. */
#define LAST_POSITION (PG_INT64_MAX - 1)

/* The sum, or LAST_POSITION if that is less. */
static inline Position
position_add(Position position, int64 distance)
{
	Position sum;

	return pg_add_s64_overflow(position, distance, &sum) ? LAST_POSITION : Min(sum, LAST_POSITION);
}

/* Both bounds are inclusive. */
typedef struct PositionRange
{
	Position first;
	Position last;
} PositionRange;

/*
 * The ranges are in ascending order, and neither overlap nor are adjacent.
 *
 * A cursor is the set of positions that are still to be sent.  Its last range ends at LAST_POSITION, and the
 * others are the gaps that remain below it.
 */
typedef struct PositionSet
{
	PositionRange *ranges;
	int count;
	int capacity;
} PositionSet;

/* These allocate in the current context.  A set grows in the context in which it was created. */
extern PositionSet *positions_empty(void);
extern PositionSet *positions_between(Position first, Position last);
extern PositionSet *positions_union(const PositionSet *a, const PositionSet *b);
extern PositionSet *positions_intersection(const PositionSet *a, const PositionSet *b);
extern PositionSet *positions_difference(const PositionSet *a, const PositionSet *b);

/* A superset with at most max_count ranges, for which the shortest gaps are filled. */
extern PositionSet *positions_coarsen(const PositionSet *set, int max_count);

/* Fast if ranges are added in ascending order.  An empty range is ignored. */
extern void positions_add(PositionSet *set, Position first, Position last);

extern void positions_assign(PositionSet *set, const PositionSet *source);

/* The index of the first range that ends at or after the position; the count if there is none. */
extern int positions_search(const PositionSet *set, Position position);

/* A read-only part of the set that includes all its positions within these bounds.  It points into "set". */
extern PositionSet positions_get_overlapping(const PositionSet *set, Position first, Position last);

/* The number of positions in the set. */
extern int64 positions_count(const PositionSet *set);

extern bool positions_contain(const PositionSet *set, Position position);
extern bool positions_equal(const PositionSet *a, const PositionSet *b);

/* The set must not be empty. */
static inline Position
positions_get_last(const PositionSet *set)
{
	return set->ranges[set->count - 1].last;
}

/* Where a cursor's last range begins. */
static inline Position
positions_get_last_range_start(const PositionSet *cursor)
{
	return cursor->ranges[cursor->count - 1].first;
}

#endif
