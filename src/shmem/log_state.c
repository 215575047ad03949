/*
 * log_state.c
 *		Accessors for an outbox's LogState.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "replication/syncrep.h"
#include "shmem/log_state.h"
#include "storage/proc.h"
#include "utils/timestamp.h"

bool
log_state_is_current(OutboxShared *shared, uint64 *generation)
{
	bool current;

	SpinLockAcquire(&shared->mutex);
	*generation = shared->generation;
	current = shared->log.loaded_generation == shared->generation;
	SpinLockRelease(&shared->mutex);
	return current;
}

void
log_state_merge_stored(OutboxShared *shared, const StoredLogState *stored)
{
	LogState *log = &shared->log;

	SpinLockAcquire(&shared->mutex);
	if (stored->is_active && (stored->copied || (stored->is_promoted && log->loaded_generation == 0)))
		shared->schedule.has_inherited_journal = true;
	if (log->loaded_generation == 0)
	{
		log->segment = stored->segment;
		log->commit_lsn = stored->flush_lsn;
		log->first_issued = LAST_POSITION;
	}

	/* There are rows that this server did not write: it has just started, or they were copied in. */
	if (stored->next_position > log->next_position)
	{
		log->next_position = stored->next_position;
		log->unrecorded_below = stored->next_position;
		log->ordinal = Max(log->ordinal, stored->ordinal);
	}
	for (int i = 0; i < SEGMENTS; i++)
		log->segment_end[i] = Max(log->segment_end[i], stored->segment_end[i]);
	if (stored->generation > log->loaded_generation)
	{
		log->loaded_generation = stored->generation;
		log->copied = stored->copied;
	}
	SpinLockRelease(&shared->mutex);
}

bool
log_state_reserve_positions(OutboxShared *shared, PositionReservation *reservation, int segment,
							int64 event_count)
{
	TimestampTz now = GetCurrentTimestamp();
	LogState *log = &shared->log;

	SpinLockAcquire(&shared->mutex);
	if (log->segment == segment)
	{
		*reservation = (PositionReservation){.shared = shared,
											 .proc = MyProc,
											 .first = Max(log->next_position, now),
											 .count = event_count,
											 .ordinal = log->ordinal,
											 .created_at = now,
											 .copied = log->copied};
		dlist_push_tail(&log->in_flight, &reservation->node);
		log->first_issued = Min(log->first_issued, reservation->first);
		log->next_position = reservation->first + event_count;
		log->segment_end[segment] = log->next_position - 1;
		log->ordinal += event_count;
		log->unmeasured_since = log->unmeasured_since ? log->unmeasured_since : now;
		log->skew = Max(log->skew, log->next_position - now);
	}
	SpinLockRelease(&shared->mutex);
	return reservation->shared != NULL;
}

void
log_state_release_positions(PositionReservation *reservation, TransactionOutcome outcome)
{
	OutboxShared *shared = reservation->shared;
	LogState *log = &shared->log;
	Latch *latch;

	SpinLockAcquire(&shared->mutex);
	if (outcome == OUTCOME_COMMITTED)
		log->commit_lsn = Max(log->commit_lsn, XactLastCommitEnd);
	else if (outcome == OUTCOME_PREPARED)
		log->unrecorded_below = Max(log->unrecorded_below, reservation->first + reservation->count);
	dlist_delete(&reservation->node);
	latch = shared_mark_pending(shared);
	SpinLockRelease(&shared->mutex);
	if (latch)
		SetLatch(latch);
}

Watermark
log_state_read_watermark(OutboxShared *shared, bool start_measurement)
{
	LogState *log = &shared->log;
	Watermark watermark;

	SpinLockAcquire(&shared->mutex);
	watermark = (Watermark){log->next_position, log->ordinal, 0, false, shared->generation, *log};
	if (!dlist_is_empty(&log->in_flight))
	{
		const PositionReservation *lowest = dlist_head_element(PositionReservation, node, &log->in_flight);

		watermark.position = lowest->first;
		watermark.ordinal = lowest->ordinal;
		watermark.held_since = lowest->created_at;
		watermark.awaits_standby = lowest->proc->syncRepState == SYNC_REP_WAITING;
	}
	if (start_measurement)
		log->unmeasured_since = watermark.held_since;
	SpinLockRelease(&shared->mutex);
	return watermark;
}

void
log_state_switch_segment(OutboxShared *shared, int segment)
{
	SpinLockAcquire(&shared->mutex);
	shared->log.segment = segment;
	SpinLockRelease(&shared->mutex);
}
