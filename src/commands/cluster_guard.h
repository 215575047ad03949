/*
 * cluster_guard.h
 *		Keeps a cluster's configuration with superusers, and its secrets out of the server log.
 */
#ifndef OUTBOX_COMMANDS_CLUSTER_GUARD_H
#define OUTBOX_COMMANDS_CLUSTER_GUARD_H

/* For _PG_init(). */
extern void cluster_guard_init(void);

extern void cluster_guard_require_superuser(void);

/*
 * Pushes an error context under which the log gets no statement, since that may hold a password.  The caller
 * pops it.
 */
extern void cluster_guard_hide_statement(ErrorContextCallback *context);

#endif
