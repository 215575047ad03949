/*
 * removal.h
 *		What outbox_cancel(), outbox_erase() and outbox_erase_events() have in common.
 */
#ifndef OUTBOX_COMMANDS_REMOVAL_H
#define OUTBOX_COMMANDS_REMOVAL_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "util/id_set.h"

/* Which stored events to remove. */
typedef struct Removal
{
	const Outbox *outbox;

	/* The events with these ids; or if that is NULL, those of this aggregate. */
	const IdSet *ids;
	Bytes aggregate_type; /* NULL matches the events that have none */
	Bytes key;

	bool only_undelivered;
	bool includes_in_doubt; /* also the undelivered events that the broker may have stored */
} Removal;

typedef struct RemovalResult
{
	int64 removed_count;
	int64 in_doubt_count; /* of the events that were left for that reason */
} RemovalResult;

/* True if this transaction has emitted a matching event. */
extern bool removal_matches_uncommitted(const Removal *removal);

/* True if a committed event matches that has one of these statuses, which are EventStatus bits. */
extern bool removal_matches_stored(const Removal *removal, int statuses);

/* Remove the matching events of the log and the parked ones.  It may wait for the relay. */
extern RemovalResult removal_apply(const Removal *removal);

#endif
