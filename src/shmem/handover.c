/*
 * handover.c
 *		The progress that a relay could not record before it exited, kept in memory for its successor.
 *
 * It is rare, and has a range for each prepared transaction and at most one for each event in flight.  So it
 * is a pinned segment of dynamic shared memory, rather than a part of each entry.
 */
#include "postgres.h"

#include "compat.h"

#include "shmem/handover.h"

typedef struct StoredHandover
{
	Handover scalars; /* its pointers are meaningless */
	int cursor_range_count;
	int batch_range_count;
	PositionRange ranges[FLEXIBLE_ARRAY_MEMBER]; /* the cursor's, then the batch's */
} StoredHandover;

void
handover_save(OutboxShared *shared, const Handover *handover)
{
	const PositionSet *cursor = handover->cursor;
	const PositionSet *batch = handover->batch ? handover->batch : positions_empty();
	dsm_segment *segment = dsm_create(
		offsetof(StoredHandover, ranges) + (cursor->count + batch->count) * sizeof(PositionRange), 0);
	StoredHandover *stored = dsm_segment_address(segment);

	stored->scalars = *handover;
	stored->cursor_range_count = cursor->count;
	stored->batch_range_count = batch->count;
	memcpy(stored->ranges, cursor->ranges, cursor->count * sizeof(PositionRange));
	memcpy(stored->ranges + cursor->count, batch->ranges, batch->count * sizeof(PositionRange));

	dsm_pin_segment(segment);
	handover_discard(shared);
	shared->handover = dsm_segment_handle(segment);
	dsm_detach(segment);
}

static PositionSet *
copy_ranges(PositionRange *ranges, int count)
{
	PositionSet *positions = positions_empty();

	positions_assign(positions, &(PositionSet){ranges, count, count});
	return positions;
}

Handover *
handover_read(const OutboxShared *shared)
{
	dsm_segment *segment;
	StoredHandover *stored;
	Handover *handover;

	if (shared->handover == DSM_HANDLE_INVALID || (segment = dsm_attach(shared->handover)) == NULL)
		return NULL;
	stored = dsm_segment_address(segment);
	handover = palloc(sizeof(Handover));
	*handover = stored->scalars;
	handover->cursor = copy_ranges(stored->ranges, stored->cursor_range_count);
	handover->batch = stored->batch_range_count > 0 ? copy_ranges(stored->ranges + stored->cursor_range_count,
																  stored->batch_range_count)
													: NULL;
	dsm_detach(segment);
	return handover;
}

void
handover_discard(OutboxShared *shared)
{
	dsm_handle handle = shared->handover;

	shared->handover = DSM_HANDLE_INVALID;
	if (handle != DSM_HANDLE_INVALID)
		dsm_unpin_segment(handle);
}
