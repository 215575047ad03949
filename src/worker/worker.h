/*
 * worker.h
 *		The start-up and signal handling of all the extension's background workers.
 */
#ifndef OUTBOX_WORKER_WORKER_H
#define OUTBOX_WORKER_WORKER_H

#include "postmaster/bgworker.h"
#include "shmem/shared.h"

/* In the postmaster: register a permanent worker of type "outbox <kind>", which connects to no database. */
extern void worker_register_permanent(const char *kind, const char *function);

/*
 * Start a worker of type "outbox <kind>" in an exported function, which gets the argument and can call
 * worker_get_key().  The caller's latch is set when it starts and stops.  NULL if no slot is free.
 */
extern BackgroundWorkerHandle *worker_start(const char *kind, const char *function, OutboxKey key,
											Datum argument);

extern OutboxKey worker_get_key(void);

/*
 * Every worker calls this at start-up.  It installs the signal handlers, unblocks signals, and connects to
 * the key's database as the bootstrap superuser, overriding the settings of roles and databases.  Commits are
 * asynchronous.
 *
 * sigterm_handler is die(), or sets a flag.  The default handler of a background worker raises FATAL wherever
 * the signal arrives, which is a PANIC in a critical section.
 */
extern void worker_connect(pqsigfunc sigterm_handler);

/* For a worker's main loop: check for interrupts, and reload the configuration after a SIGHUP. */
extern void worker_process_signals(void);

#endif
