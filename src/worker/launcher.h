/*
 * launcher.h
 *		The background worker that starts relays.
 */
#ifndef OUTBOX_WORKER_LAUNCHER_H
#define OUTBOX_WORKER_LAUNCHER_H

/* For _PG_init(). */
extern void launcher_register(void);

#endif
