/*
 * relay_xact.c
 *		The relay's database transactions.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "relay/relay_xact.h"
#include "storage/lmgr.h"
#include "storage/try_lock.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

void
relay_xact_init(RelayXact *xact, Lifecycle *lifecycle, RelaySlot *slot, const RelayConfig *config)
{
	*xact = (RelayXact){.loop = lifecycle->loop, .lifecycle = lifecycle, .slot = slot, .config = config};
}

static void
postpone_transaction(RelayXact *xact)
{
	CommitTransactionCommand();
	MemoryContextSwitchTo(xact->loop->context);
	if (xact->lock_wait_start == 0)
		xact->lock_wait_start = xact->loop->now;
	event_loop_wake_after(xact->loop, LOCK_RETRY_INTERVAL);
}

static const Outbox *
begin_transaction(RelayXact *xact, bool only_read_log)
{
	Oid relid = xact->slot->shared->key.relid;
	const Outbox *outbox;

	if (xact->disabled)
		return NULL;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
	{
		postpone_transaction(xact);
		return NULL;
	}
	AcceptInvalidationMessages();
	PushActiveSnapshot(GetTransactionSnapshot());

	outbox = outbox_find(relid);
	if (outbox && !(only_read_log ? try_lock_log(outbox) : try_lock_storage(outbox)))
	{
		PopActiveSnapshot();
		postpone_transaction(xact);
		return NULL;
	}
	xact->lock_wait_start = 0;
	if (outbox)
		return outbox;
	if (!extension_is_outbox(relid))
		relay_slot_exit_dropped(xact->slot);

	/* The outbox has no storage, and gets it only with a new generation. */
	relay_xact_commit(xact);
	relay_slot_try_exit_suspended(xact->slot, 0);
	event_loop_skip_sleep(xact->loop);
	return NULL;
}

const Outbox *
relay_xact_begin(RelayXact *xact)
{
	return begin_transaction(xact, false);
}

const Outbox *
relay_xact_begin_log_read(RelayXact *xact)
{
	return begin_transaction(xact, true);
}

void
relay_xact_commit(RelayXact *xact)
{
	/* After the reads, so that no event that was committed after a REVOKE is sent. */
	if (!lifecycle_needs_config(xact->lifecycle) && !lifecycle_is_exiting(xact->lifecycle) &&
		relay_config_has_privilege_changed(xact->config))
	{
		shared_raise_generation(xact->slot->shared);
		lifecycle_handle_event(xact->lifecycle, LIFECYCLE_RESTART);
	}
	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(xact->loop->context);
}

void
relay_xact_commit_barrier(RelayXact *xact)
{
	relay_xact_commit(xact);
	xact->barrier_lsn = Max(xact->barrier_lsn, XactLastCommitEnd);
}

void
relay_xact_raise_barrier_to_flush(RelayXact *xact)
{
	xact->barrier_lsn = Max(xact->barrier_lsn, GetFlushRecPtr(NULL));
}
