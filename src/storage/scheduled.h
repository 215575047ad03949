/*
 * scheduled.h
 *		Reads and deletes the scheduled events that have not entered the log.
 *
 * On layout 1 there are none.  Events that the current transaction has scheduled are included only after
 * buffer_flush_scheduled().
 */
#ifndef OUTBOX_STORAGE_SCHEDULED_H
#define OUTBOX_STORAGE_SCHEDULED_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "utils/snapshot.h"

static inline bool
scheduled_is_supported(const Outbox *outbox)
{
	return OidIsValid(outbox->storage.scheduled);
}

/*
 * These two delete from the latest committed events, whatever the isolation level, and return how many they
 * have deleted.  They wait for a concurrent release or deletion of a matching row.  So a counted event never
 * enters the log unless the caller rolls back, and one that the relay took first is visible in the log to any
 * snapshot taken after the call.
 *
 * The caller holds RowExclusiveLock on the outbox.  Unless "found" is NULL, found[i] is set to true if an
 * event with ids[i] was deleted.  Sorted ids are faster.
 */
extern int64 scheduled_delete_by_ids(const Outbox *outbox, const pg_uuid_t *ids, int id_count, bool *found);

/* Reads the whole table.  A NULL aggregate_type matches the events that have none. */
extern int64 scheduled_delete_by_aggregate(const Outbox *outbox, Bytes aggregate_type, Bytes key);

typedef struct ScheduledEvent
{
	TimestampTz deliver_at;
	TimestampTz created_at; /* the time of commit */
	Event event;
} ScheduledEvent;

typedef void (*ScheduledVisitor)(const ScheduledEvent *scheduled, void *arg);

/* Call the visitor for each event, in the order of release, in a context that is reset after each call. */
extern void scheduled_visit(const Outbox *outbox, Snapshot snapshot, ScheduledVisitor visitor, void *arg);

/* The number of events, as last committed.  Reads the whole table, and needs no index. */
extern int64 scheduled_count_events(const Outbox *outbox);

#endif
