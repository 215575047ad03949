/*
 * subscriber.h
 *		Turns an outbox into a copy when a subscription starts to replicate its storage.
 */
#ifndef OUTBOX_COMMANDS_SUBSCRIBER_H
#define OUTBOX_COMMANDS_SUBSCRIBER_H

/* For _PG_init(). */
extern void subscriber_install_hooks(void);

#endif
