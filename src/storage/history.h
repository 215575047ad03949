/*
 * history.h
 *		Failures, recoveries and administrative actions.
 */
#ifndef OUTBOX_STORAGE_HISTORY_H
#define OUTBOX_STORAGE_HISTORY_H

#include "catalog/outbox.h"
#include "catalog/query.h"

/*
 * Add a row in this transaction, and a line to the server log.  Backends sign it with the current role.  The
 * topic and the detail may be NULL, and must hold no payload and no secret.
 */
extern void history_add(const Outbox *outbox, const char *action, const char *topic, const char *detail);

/* The latest rows, oldest first: at, action, topic, role (as text) and detail. */
extern Rows history_read(const Outbox *outbox);

#endif
