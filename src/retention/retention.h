/*
 * retention.h
 *		Rotates the segments, and removes expired events.
 */
#ifndef OUTBOX_RETENTION_RETENTION_H
#define OUTBOX_RETENTION_RETENTION_H

#include "shmem/shared.h"
#include "storage/journal.h"

/*
 * Do what is due, without waiting for any lock or worker.  Returns when it should be called again, or 0 if
 * not before the journal moves.  It may also be called sooner, about once a second.
 *
 * The relay calls it in a transaction of its own, after try_lock_storage() and with a snapshot active.
 * "journal" is the latest entry, or is ahead of it by delivered events; this may append it to another
 * segment.  *error says what blocks removal, and is kept from call to call.
 */
extern TimestampTz retention_run(const Outbox *outbox, OutboxShared *shared, JournalEntry *journal,
								 ErrorInfo *error);

#endif
