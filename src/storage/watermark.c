/*
 * watermark.c
 *		Issues positions, and tracks the one below which every transaction has ended.
 *
 * A reader that remembered only the highest position it had seen would lose events, since a lower position
 * can commit later.  So:
 *
 * 1. Just before it commits, a transaction reserves the next positions and links its reservation into the
 *    outbox's list, in one step.  It still holds its row locks, so a dependent transaction gets later
 *    positions.
 * 2. It writes its rows, and commits, aborts or is prepared.
 * 3. Once other sessions can see that, it records the LSN of its commit, and unlinks the reservation.
 * 4. The watermark is the first position of the first reservation.  Below it every row is committed, aborted
 *    or prepared, and no more will appear.  A scan begun after reading it therefore misses nothing.
 *
 * A position is at least the current time in microseconds, and watermark_load_log_state() raises the counter
 * above all stored positions.  So neither a crash, which resets the counter, nor a clock that jumps back
 * issues a position that the cursor has passed.  The steps on shared memory are in shmem/log_state.c.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "catalog/guc.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/journal.h"
#include "storage/log_row.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/state.h"
#include "storage/watermark.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

typedef struct ReservationPool
{
	slock_t mutex;
	dlist_head free;
	PositionReservation reservations[FLEXIBLE_ARRAY_MEMBER];
} ReservationPool;

static ReservationPool *pool;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

/* Every backend can emit to a few outboxes at once, and a few backends to all of them. */
static int
get_pool_capacity(void)
{
	return 4 * (MaxBackends + outbox_max_outboxes);
}

static Size
get_pool_size(void)
{
	return add_size(offsetof(ReservationPool, reservations),
					mul_size(get_pool_capacity(), sizeof(PositionReservation)));
}

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(get_pool_size());
}

static void
attach_memory(void)
{
	bool found;

	if (next_startup_hook)
		next_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	pool = ShmemInitStruct("outbox reservations", get_pool_size(), &found);
	if (!found)
	{
		SpinLockInit(&pool->mutex);
		dlist_init(&pool->free);
		for (int i = 0; i < get_pool_capacity(); i++)
			dlist_push_tail(&pool->free, &pool->reservations[i].node);
	}
	LWLockRelease(AddinShmemInitLock);
}

void
watermark_install_hooks(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
}

TimeLineID
watermark_get_promoted_timeline(void)
{
	TimeLineID replayed = 0;

	GetXLogReplayRecPtr(&replayed);
	return replayed != GetWALInsertionTimeLine() ? replayed : 0;
}

static void
read_stored_state(const Outbox *outbox, StoredLogState *stored)
{
	JournalEntry journal;
	LogRow newest = {0};
	OutboxState state;

	/* Replay changes the storage without raising the generation, so a result would be stale at promotion. */
	PreventCommandDuringRecovery("a write to an outbox");

	journal = journal_read_latest(outbox, SnapshotSelf);
	state = state_read(outbox);
	stored->copied = state.copied;
	stored->is_active = !state.paused && !state.events_left_out;
	stored->is_promoted = watermark_get_promoted_timeline() != 0;
	for (int i = 0; i < SEGMENTS; i++)
	{
		/* Dead and prepared rows count too. */
		LogRow last = log_row_find_last(&outbox->storage.log[i], 1, SnapshotAny, LAST_POSITION);

		stored->segment_end[i] = last.last_position;
		if (last.last_position > newest.last_position)
		{
			newest = last;
			stored->segment = i;
		}
	}

	/* Rotation moves the journal to a segment that has no events yet. */
	if (stored->segment_end[journal.segment] == 0)
		stored->segment = journal.segment;
	stored->next_position = Max(newest.last_position + 1, journal.next_position);
	stored->ordinal = newest.ordinal;
	stored->flush_lsn = GetFlushRecPtr(NULL);
}

OutboxShared *
watermark_load_log_state(const Outbox *outbox)
{
	OutboxShared *shared = shared_get(outbox->relid);
	uint64 generation;

	if (unlikely(!log_state_is_current(shared, &generation)))
	{
		StoredLogState stored = {.generation = generation};

		read_stored_state(outbox, &stored);
		log_state_merge_stored(shared, &stored);
	}
	return shared;
}

PositionReservation *
watermark_allocate_reservation(void)
{
	PositionReservation *reservation = NULL;

	SpinLockAcquire(&pool->mutex);
	if (!dlist_is_empty(&pool->free))
		reservation = dlist_container(PositionReservation, node, dlist_pop_head_node(&pool->free));
	SpinLockRelease(&pool->mutex);

	if (reservation == NULL)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("open transactions are emitting to too many outboxes"),
				errhint("Emit to fewer outboxes in one transaction, or raise \"outbox.max_outboxes\"."));
	reservation->shared = NULL;
	return reservation;
}

void
watermark_release(PositionReservation *reservation, TransactionOutcome outcome)
{
	if (reservation->shared)
		log_state_release_positions(reservation, outcome);

	SpinLockAcquire(&pool->mutex);
	dlist_push_head(&pool->free, &reservation->node);
	SpinLockRelease(&pool->mutex);
}
