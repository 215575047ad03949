/*
 * archiver.h
 *		Starts the worker that fills an outbox's archive, and keeps track of it.
 */
#ifndef OUTBOX_RETENTION_ARCHIVER_H
#define OUTBOX_RETENTION_ARCHIVER_H

#include "shmem/shared.h"

/*
 * For the relay: start one, unless one is running or the last has failed too recently.  Returns when to call
 * again, and sets *error if archiving is failing or has no worker slot.
 */
extern TimestampTz archiver_request_start(OutboxShared *shared, ErrorInfo *error);

/* Let the next archiver_request_start() start a worker at once. */
extern void archiver_reset_backoff(OutboxShared *shared);

/* For the worker, with the outbox locked.  False if another is registered.  Lasts until process exit. */
extern bool archiver_register(OutboxShared *shared);

/* Likewise: record its failure, or NULL for success.  Returns whether that differs from the last outcome. */
extern bool archiver_record_result(OutboxShared *shared, const ErrorInfo *failure);

#endif
