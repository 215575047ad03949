/*
 * private_guard.h
 *		Checks users' statements on the private schema.
 */
#ifndef OUTBOX_COMMANDS_PRIVATE_GUARD_H
#define OUTBOX_COMMANDS_PRIVATE_GUARD_H

/* For _PG_init(). */
extern void private_guard_install_hooks(void);

#endif
