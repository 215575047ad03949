/*
 * buffer.h
 *		The events of this transaction, until it commits.
 */
#ifndef OUTBOX_EMIT_BUFFER_H
#define OUTBOX_EMIT_BUFFER_H

#include "catalog/event.h"
#include "catalog/outbox.h"

/* For _PG_init(). */
extern void buffer_install_hooks(void);

/* Add a finished event.  The caller holds RowExclusiveLock on the outbox to the end of the transaction. */
extern void buffer_append(const Outbox *outbox, const Event *event);

/* The same for an event that is to wait in the table of scheduled events. */
extern void buffer_append_scheduled(const Outbox *outbox, const Event *event, TimestampTz deliver_at);

/*
 * Write the buffered scheduled events to their table now, so that scheduled_delete_by_ids() and
 * scheduled_delete_by_aggregate() find them.  Those that remain are still ordered by this transaction's
 * commit.
 */
extern void buffer_flush_scheduled(const Outbox *outbox);

/* How many events are buffered for an outbox's log, and how many are scheduled. */
extern int64 buffer_get_event_count(Oid relid);
extern int64 buffer_get_scheduled_count(Oid relid);

/* The bytes of both kinds. */
extern int64 buffer_get_size(Oid relid);

/* Drop both kinds.  Rolling back to a savepoint brings them back. */
extern void buffer_truncate(Oid relid);

typedef struct BufferScan BufferScan;

/* Over the events that are buffered now, in order of emit.  It lives in the current context. */
extern BufferScan *buffer_scan_begin(Oid relid);

/* The event is valid until the next call, whatever is emitted meanwhile.  False at the end. */
extern bool buffer_scan_next(BufferScan *scan, Event *event);

/* The same two for scheduled events. */
extern BufferScan *buffer_scan_begin_scheduled(Oid relid);
extern bool buffer_scan_next_scheduled(BufferScan *scan, Event *event, TimestampTz *deliver_at);

/* Start again, over the same events. */
extern void buffer_scan_rewind(BufferScan *scan);

#endif
