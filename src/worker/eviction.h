/*
 * eviction.h
 *		Stops the relays of a database for commands that need it free of connections.
 */
#ifndef OUTBOX_WORKER_EVICTION_H
#define OUTBOX_WORKER_EVICTION_H

/* For _PG_init(). */
extern void eviction_install_hooks(void);

#endif
