/*
 * roles.h
 *		Tells relays of statements that can change whether an outbox's owner may use its cluster.
 */
#ifndef OUTBOX_COMMANDS_ROLES_H
#define OUTBOX_COMMANDS_ROLES_H

extern void roles_install_hooks(void);

#endif
