/*
 * log_state.h
 *		Accessors for an outbox's LogState.  Each takes and releases the entry's mutex.
 *
 * storage/watermark.c describes the protocol that they implement.
 */
#ifndef OUTBOX_SHMEM_LOG_STATE_H
#define OUTBOX_SHMEM_LOG_STATE_H

#include "shmem/shared.h"

/* One transaction's range of positions in one outbox. */
typedef struct PositionReservation
{
	dlist_node node;
	OutboxShared *shared; /* NULL unless it is in flight */
	struct PGPROC *proc;
	Position first;
	int64 count;
	int64 ordinal; /* LogState.ordinal before it */
	TimestampTz created_at;
	bool copied;
} PositionReservation;

typedef enum TransactionOutcome
{
	OUTCOME_COMMITTED,
	OUTCOME_PREPARED,
	OUTCOME_ABORTED
} TransactionOutcome;

typedef struct Watermark
{
	Position position;		/* the lowest that is in flight, or else the next to be issued */
	int64 ordinal;			/* LogState.ordinal before that position */
	TimestampTz held_since; /* when that position was reserved; 0 if none is in flight */
	bool awaits_standby;	/* the transaction that holds it waits for synchronous replication */
	uint64 generation;
	LogState log; /* as of the same instant; log.in_flight must not be traversed */
} Watermark;

/* The part of LogState that is derived from the storage. */
typedef struct StoredLogState
{
	uint64 generation; /* read before the storage was */
	bool copied;
	bool is_active; /* it is neither paused nor restored without its data */
	bool is_promoted;
	Position next_position;
	int64 ordinal;
	int segment;
	Position segment_end[SEGMENTS];
	XLogRecPtr flush_lsn;
} StoredLogState;

/* True if the storage has been read at the current generation, which is returned in *generation. */
extern bool log_state_is_current(OutboxShared *shared, uint64 *generation);

/* Raise the counters to cover what is stored.  Concurrent calls are safe in any order. */
extern void log_state_merge_stored(OutboxShared *shared, const StoredLogState *stored);

/*
 * Reserve event_count positions, and keep the watermark below them until log_state_release_positions().
 * False, with nothing done, unless "segment" is the current one.
 *
 * The caller must already hold every lock needed to write the rows: a lock wait after this call stalls the
 * relay.
 */
extern bool log_state_reserve_positions(OutboxShared *shared, PositionReservation *reservation, int segment,
										int64 event_count);

/* End a reservation that is in flight, and notify the relay.  Cannot fail. */
extern void log_state_release_positions(PositionReservation *reservation, TransactionOutcome outcome);

/* The relay sets start_measurement if it is going to report the backlog below the watermark. */
extern Watermark log_state_read_watermark(OutboxShared *shared, bool start_measurement);

/* Write new rows to this segment from now on. */
extern void log_state_switch_segment(OutboxShared *shared, int segment);

#endif
