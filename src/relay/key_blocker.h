/*
 * key_blocker.h
 *		Finds the events that must wait behind a dead letter of their topic and key.
 *
 * A bitmap of key hashes rules out most events, so that only the others are looked up in the parked events.
 */
#ifndef OUTBOX_RELAY_KEY_BLOCKER_H
#define OUTBOX_RELAY_KEY_BLOCKER_H

#include "relay/relay_config.h"
#include "storage/parked.h"

typedef struct KeyBlocker
{
	const RelayConfig *config;

	uint8 *filter;			/* a bit for each hash that a blocked key may have; NULL if no key is blocked */
	XLogRecPtr discard_lsn; /* covers the discards that have unblocked keys */

	/* The first retrying event of each key in the retry stream's batch, in order of hash. */
	ParkedKey *batch_keys;
	int batch_key_count;
} KeyBlocker;

extern void key_blocker_init(KeyBlocker *blocker, const RelayConfig *config);

/* Look every key up, until the filter is rebuilt.  For when commands may have changed any parked row. */
extern void key_blocker_invalidate_filter(KeyBlocker *blocker);

/* The caller holds parked_lock(), and no chain of storage/parked_keys.h may begin with a blocked row. */
extern void key_blocker_rebuild_filter(KeyBlocker *blocker, const Outbox *outbox);

/*
 * Block the later events of the keys of the retrying ones among these while they are in flight, even if
 * commands move their rows away.  Allocates in the current context, which must last until a call with a count
 * of 0.
 */
extern void key_blocker_set_batch(KeyBlocker *blocker, const ParkedEvent *events, int count);

/* Block the key of an event that has become a dead letter, if the configuration says so. */
extern void key_blocker_add_dead_letter(KeyBlocker *blocker, const Event *event);

/* False if the event is certainly not blocked. */
extern bool key_blocker_may_block(const KeyBlocker *blocker, const Event *event);

/* Set "blocked" in those events that must wait for a parked row of their topic and key. */
extern void key_blocker_find_blocked(const KeyBlocker *blocker, const Outbox *outbox, ParkedEvent *events,
									 int count);

static inline void
key_blocker_set_discard_lsn(KeyBlocker *blocker, XLogRecPtr lsn)
{
	blocker->discard_lsn = lsn;
}

#endif
