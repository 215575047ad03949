/*
 * backlog.h
 *		The rows that a table still has to send when it is attached.
 */
#ifndef OUTBOX_ATTACH_BACKLOG_H
#define OUTBOX_ATTACH_BACKLOG_H

#include "attach/mapping.h"
#include "catalog/outbox.h"

/* Emit the rows that meet the condition, and count them.  The caller has locked out all writers. */
extern uint64 backlog_emit(Relation table, const Mapping *mapping, const char *condition,
						   const Outbox *outbox);

#endif
