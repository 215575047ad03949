/*
 * in_doubt.c
 *		Tracks the undelivered events that the broker may have stored all the same.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "relay/in_doubt.h"

/* Bounds the size of a journal entry. */
#define MAX_RANGES 64

static void
assign_coarsened(PositionSet *set, const PositionSet *source)
{
	positions_assign(set, positions_coarsen(source, MAX_RANGES));
}

void
in_doubt_init(InDoubt *doubt)
{
	*doubt = (InDoubt){.logged = positions_empty(),
					   .parked = positions_empty(),
					   .batch = positions_empty(),
					   .locked_from = LAST_POSITION,
					   .attempted = positions_empty(),
					   .prepared.positions = positions_empty(),
					   .recorded.positions = positions_empty()};
}

void
in_doubt_load(InDoubt *doubt, const PositionSet *in_doubt, const PositionSet *cursor)
{
	assign_coarsened(doubt->logged, positions_intersection(in_doubt, cursor));
	assign_coarsened(doubt->parked, positions_difference(in_doubt, cursor));
	doubt->recorded.log_end = 0;
	doubt->recorded.positions->count = 0;
}

const PositionSet *
in_doubt_prepare_entry(InDoubt *doubt, const PositionSet *cursor)
{
	Coverage *recorded = &doubt->recorded;
	Position log_end = doubt->covers_log ? doubt->locked_from : 0;
	PositionSet *entry = positions_intersection(
		cursor, positions_between(1, log_end == LAST_POSITION ? log_end : log_end - 1));
	const PositionSet *parts[] = {doubt->logged, doubt->parked, doubt->attempted, doubt->batch};

	positions_assign(doubt->logged, positions_intersection(doubt->logged, cursor));
	assign_coarsened(doubt->parked, doubt->parked);
	for (size_t i = 0; i < lengthof(parts); i++)
		entry = positions_union(entry, parts[i]);
	assign_coarsened(doubt->prepared.positions, entry);
	doubt->prepared.log_end = log_end;
	doubt->is_prepared = true;

	/* Even if this transaction aborts, retention may append the entry again. */
	recorded->log_end = Min(recorded->log_end, log_end);
	positions_assign(recorded->positions,
					 positions_intersection(recorded->positions, doubt->prepared.positions));
	return doubt->prepared.positions;
}

void
in_doubt_end_transaction(InDoubt *doubt, bool committed)
{
	if (doubt->is_prepared && committed)
	{
		Coverage previous = doubt->recorded;

		doubt->recorded = doubt->prepared;
		doubt->prepared = previous;
		if (doubt->needs_entry || doubt->is_waived || doubt->recorded.log_end > previous.log_end)
			doubt->recorded_lsn = XactLastCommitEnd;
		doubt->needs_entry = doubt->is_waived = false;
	}
	doubt->is_prepared = false;
}

static bool
require_entry_unless(InDoubt *doubt, bool is_covered)
{
	is_covered |= doubt->is_waived;
	doubt->needs_entry |= !is_covered;
	return is_covered;
}

bool
in_doubt_try_cover_log(InDoubt *doubt, Position last)
{
	doubt->covers_log = true;
	return require_entry_unless(doubt, last < doubt->recorded.log_end);
}

bool
in_doubt_try_cover_batch(InDoubt *doubt)
{
	return require_entry_unless(doubt,
								positions_difference(doubt->batch, doubt->recorded.positions)->count == 0);
}

void
in_doubt_waive_entry(InDoubt *doubt)
{
	doubt->needs_entry = false;
	doubt->is_waived = true;
}

bool
in_doubt_clear_cover(InDoubt *doubt)
{
	bool had_cover = doubt->covers_log || doubt->recorded.positions->count > 0;

	doubt->covers_log = false;
	doubt->attempted->count = 0;
	return had_cover;
}

void
in_doubt_narrow_cover(InDoubt *doubt, Position locked_from)
{
	doubt->locked_from = locked_from;
	doubt->attempted->count = 0;
}

void
in_doubt_add_logged(InDoubt *doubt, const PositionSet *abandoned)
{
	assign_coarsened(doubt->logged, positions_union(doubt->logged, abandoned));
}

void
in_doubt_clear_parked(InDoubt *doubt)
{
	doubt->parked->count = doubt->attempted->count = 0;
}

void
in_doubt_begin_batch(InDoubt *doubt, const PositionSet *positions)
{
	positions_assign(doubt->batch, positions);
}

void
in_doubt_end_batch(InDoubt *doubt, const PositionSet *delivered, const PositionSet *abandoned)
{
	assign_coarsened(doubt->parked,
					 positions_difference(positions_union(doubt->parked, abandoned), delivered));
	assign_coarsened(doubt->attempted,
					 positions_difference(positions_union(doubt->attempted, doubt->batch), delivered));
	doubt->batch->count = 0;
}
