/*
 * inspect.h
 *		Looks into outboxes for the views, so that one that is locked or damaged hides no other.
 */
#ifndef OUTBOX_MONITOR_INSPECT_H
#define OUTBOX_MONITOR_INSPECT_H

#include "catalog/outbox.h"

#define INSPECT_LOCKED_MESSAGE "another transaction has the outbox or its storage locked"
#define INSPECT_LOCKED_HINT "Find that transaction in pg_locks, and let it finish or end it."

/* Members of pg_monitor may watch every outbox of the server. */
extern bool inspect_is_monitor(void);

/* The OIDs of this database's outboxes that the current user monitors, owns or may read. */
extern List *inspect_list_visible_outboxes(void);

typedef void (*Inspector)(const Outbox *outbox, void *arg);

/*
 * Call the function, in the current context and with the outbox locked, unless that has been dropped.  It
 * must change nothing.  Waits for a lock only briefly, and keeps none.  Returns the error that got in the
 * way, or NULL.
 */
extern ErrorData *inspect_outbox(Oid relid, Inspector inspector, void *arg);

/* The same for each visible outbox, with a warning for those that had to be left out. */
extern void inspect_outboxes(Inspector inspector, void *arg);

#endif
