/*
 * fault.h
 *		Finds attached tables that do not send each row.
 */
#ifndef OUTBOX_ATTACH_FAULT_H
#define OUTBOX_ATTACH_FAULT_H

#include "attach/names.h"

typedef struct AttachFault
{
	Oid relid; /* the attached table, or the relation that has its name */
	const char *cause;
	const char *hint;
	bool stops_events; /* a row can be inserted without an event, or inserts fail */
} AttachFault;

/* None of these locks a table. */

/* An AttachFault for each attached table and reserved name of the outbox that has one. */
extern List *fault_list_for_outbox(Oid outbox);

/* The same for the tables, of those that the current user may watch, that no outbox accounts for. */
extern List *fault_list_without_outbox(void);

/* NULL if the relation has no fault.  "name" is its reserved name, or NULL if it has none. */
extern const AttachFault *fault_find_for_relation(Oid relid, const ReservedName *name);

/* True if the table is attached and has no fault that stops events. */
extern bool fault_is_emitting(Oid relid);

/* The fault of a table that has row triggers but no mapping. */
extern const AttachFault *fault_describe_missing_mapping(Oid relid);

/* For a table whose mapping has a "where", but that lacks the trigger with the condition. */
extern const AttachFault *fault_describe_missing_condition(Oid relid);

OUTBOX_NORETURN extern void fault_raise(const AttachFault *fault);

#endif
