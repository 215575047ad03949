/*
 * positions.c
 *		Sets of positions.
 */
#include "postgres.h"

#include "compat.h"

#include "util/positions.h"

#define INITIAL_CAPACITY 4

static void
ensure_capacity(PositionSet *set, int count)
{
	if (count <= set->capacity)
		return;
	set->ranges = repalloc(set->ranges, 2 * (Size) count * sizeof(PositionRange));
	set->capacity = 2 * count;
}

PositionSet *
positions_empty(void)
{
	PositionSet *set = palloc(sizeof(PositionSet));

	*set = (PositionSet){palloc(INITIAL_CAPACITY * sizeof(PositionRange)), 0, INITIAL_CAPACITY};
	return set;
}

PositionSet *
positions_between(Position first, Position last)
{
	PositionSet *set = positions_empty();

	positions_add(set, first, last);
	return set;
}

int
positions_search(const PositionSet *set, Position position)
{
	int low = 0;
	int high = set->count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (set->ranges[middle].last < position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

PositionSet
positions_get_overlapping(const PositionSet *set, Position first, Position last)
{
	int start = positions_search(set, first);
	int end = positions_search(set, last) + 1;

	return (PositionSet){set->ranges + start, Min(end, set->count) - start};
}

void
positions_add(PositionSet *set, Position first, Position last)
{
	int start;
	int end;

	last = Min(last, LAST_POSITION);
	if (first > last)
		return;

	/* The new range replaces those that overlap it or are adjacent to it. */
	start = first == PG_INT64_MIN ? 0 : positions_search(set, first - 1);
	for (end = start; end < set->count && set->ranges[end].first <= last + 1; end++)
	{
		first = Min(first, set->ranges[end].first);
		last = Max(last, set->ranges[end].last);
	}
	ensure_capacity(set, set->count + 1);
	memmove(set->ranges + start + 1, set->ranges + end, (set->count - end) * sizeof(PositionRange));
	set->ranges[start] = (PositionRange){first, last};
	set->count += 1 - (end - start);
}

PositionSet *
positions_union(const PositionSet *a, const PositionSet *b)
{
	PositionSet *set = positions_empty();

	for (int i = 0, j = 0; i < a->count || j < b->count;)
	{
		bool from_a = j == b->count || (i < a->count && a->ranges[i].first < b->ranges[j].first);
		PositionRange range = from_a ? a->ranges[i++] : b->ranges[j++];

		positions_add(set, range.first, range.last);
	}
	return set;
}

PositionSet *
positions_intersection(const PositionSet *a, const PositionSet *b)
{
	PositionSet *set = positions_empty();

	for (int i = 0, j = 0; i < a->count && j < b->count;)
	{
		PositionRange x = a->ranges[i];
		PositionRange y = b->ranges[j];

		positions_add(set, Max(x.first, y.first), Min(x.last, y.last));
		if (x.last < y.last)
			i++;
		else
			j++;
	}
	return set;
}

PositionSet *
positions_difference(const PositionSet *a, const PositionSet *b)
{
	PositionSet *complement = positions_empty();
	Position next = 0;

	for (int i = 0; i < b->count; i++)
	{
		positions_add(complement, next, b->ranges[i].first - 1);
		next = b->ranges[i].last + 1;
	}
	positions_add(complement, next, LAST_POSITION);
	return positions_intersection(a, complement);
}

void
positions_assign(PositionSet *set, const PositionSet *source)
{
	ensure_capacity(set, source->count);
	memcpy(set->ranges, source->ranges, source->count * sizeof(PositionRange));
	set->count = source->count;
}

int64
positions_count(const PositionSet *set)
{
	int64 count = 0;

	for (int i = 0; i < set->count; i++)
		count += set->ranges[i].last - set->ranges[i].first + 1;
	return count;
}

bool
positions_contain(const PositionSet *set, Position position)
{
	int i = positions_search(set, position);

	return i < set->count && set->ranges[i].first <= position;
}

bool
positions_equal(const PositionSet *a, const PositionSet *b)
{
	return a->count == b->count && memcmp(a->ranges, b->ranges, a->count * sizeof(PositionRange)) == 0;
}

static int
compare_gaps_descending(const void *a, const void *b)
{
	int64 x = *(const int64 *) a;
	int64 y = *(const int64 *) b;

	return (x < y) - (x > y);
}

PositionSet *
positions_coarsen(const PositionSet *set, int max_count)
{
	PositionSet *result = positions_empty();
	int64 max_filled_gap = 0;

	if (set->count > max_count)
	{
		int64 *gaps = palloc(set->count * sizeof(int64));

		for (int i = 1; i < set->count; i++)
			gaps[i - 1] = set->ranges[i].first - set->ranges[i - 1].last;
		qsort(gaps, set->count - 1, sizeof(int64), compare_gaps_descending);
		max_filled_gap = gaps[max_count - 1];
		pfree(gaps);
	}
	for (int i = 0; i < set->count; i++)
	{
		bool is_filled = i > 0 && set->ranges[i].first - set->ranges[i - 1].last <= max_filled_gap;

		positions_add(result, is_filled ? set->ranges[i - 1].last : set->ranges[i].first,
					  set->ranges[i].last);
	}
	return result;
}
