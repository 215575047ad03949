/*
 * relay_xact.h
 *		The relay's database transactions.  Each ends within the step that began it.
 */
#ifndef OUTBOX_RELAY_RELAY_XACT_H
#define OUTBOX_RELAY_RELAY_XACT_H

#include "relay/lifecycle.h"
#include "relay/relay_config.h"

/* How soon a step tries again for a lock that it did not get. */
#define LOCK_RETRY_INTERVAL MILLISECONDS(20)

typedef struct RelayXact
{
	EventLoop *loop;
	Lifecycle *lifecycle;
	RelaySlot *slot;
	const RelayConfig *config;

	MonotonicTime lock_wait_start; /* 0 unless the last attempt to lock the outbox or its storage failed */
	XLogRecPtr barrier_lsn;		   /* of the last commit that the broker must not get ahead of */
	bool disabled;
} RelayXact;

extern void relay_xact_init(RelayXact *xact, Lifecycle *lifecycle, RelaySlot *slot,
							const RelayConfig *config);

/*
 * Start a transaction, lock the outbox and its storage, and push a snapshot.  Returns NULL, with no
 * transaction open and a wake-up scheduled, if a lock is not available.  Exits if the outbox or its storage
 * has been dropped.
 */
extern const Outbox *relay_xact_begin(RelayXact *xact);

/* The same, for a transaction that uses no table but the log.  It takes fewer locks. */
extern const Outbox *relay_xact_begin_log_read(RelayXact *xact);

/* Make those two return NULL from now on. */
static inline void
relay_xact_disable(RelayXact *xact)
{
	xact->disabled = true;
}

/*
 * Leaves PHASE_RUNNING if the owner's privilege on the cluster has changed.  The caller must check the phase
 * before it sends what the transaction has read.
 */
extern void relay_xact_commit(RelayXact *xact);

/* The same, and raises barrier_lsn to this commit. */
extern void relay_xact_commit_barrier(RelayXact *xact);

/* Raise barrier_lsn to all WAL that has been flushed, which covers the commits of earlier relays. */
extern void relay_xact_raise_barrier_to_flush(RelayXact *xact);

#endif
