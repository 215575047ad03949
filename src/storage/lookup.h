/*
 * lookup.h
 *		The setting "indexes": finds events by id or key without reading the whole log.
 */
#ifndef OUTBOX_STORAGE_LOOKUP_H
#define OUTBOX_STORAGE_LOOKUP_H

#include "catalog/outbox.h"
#include "util/id_set.h"
#include "util/positions.h"
#include "utils/snapshot.h"

/* Create and drop indexes to match the setting. */
extern void lookup_sync_indexes(const Outbox *outbox);

/*
 * Positions that include those of the log's events with one of these ids and this key; NULL stands for any.
 * Does not cover parked events.  Keeps no lock.
 */
extern PositionSet *lookup_find_positions(const Outbox *outbox, const IdSet *ids, Bytes key,
										  Snapshot snapshot);

#endif
