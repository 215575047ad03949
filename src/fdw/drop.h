/*
 * drop.h
 *		Dropping an outbox, and the check that precedes truncating one.
 */
#ifndef OUTBOX_FDW_DROP_H
#define OUTBOX_FDW_DROP_H

#include "catalog/outbox.h"

/*
 * Raise an ERROR if the outbox has a cluster and undelivered events.  The caller must hold a lock that blocks
 * emitters.
 */
extern void drop_check_delivered(const Outbox *outbox, const char *verb, const char *hint);

#endif
