/*
 * ddl.h
 *		Watches the DDL that concerns outboxes and clusters.
 */
#ifndef OUTBOX_COMMANDS_DDL_H
#define OUTBOX_COMMANDS_DDL_H

/* For _PG_init(), when preloaded. */
extern void ddl_install_hooks(void);

#endif
