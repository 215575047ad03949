/*
 * contract.h
 *		The schemas that are registered for an outbox's event types, and the check of an event against them.
 */
#ifndef OUTBOX_CONTRACT_CONTRACT_H
#define OUTBOX_CONTRACT_CONTRACT_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "utils/jsonb.h"

/*
 * Check event against its type's contract, if there is one: add the header schema_version and, for Avro, set
 * wire_value.  A violation is an ERROR or a WARNING, according to the setting "validate".
 *
 * "payload" is the event's payload if the caller has it as detoasted jsonb, else NULL.  What is added to the
 * event is allocated in the current context, which should be short-lived.
 */
extern void contract_apply(const Outbox *outbox, Event *event, Jsonb *payload);

#endif
