/*
 * emit.h
 *		The one way into an outbox, whichever route an event takes.
 *
 *		MemoryContext caller = emit_begin(outbox);
 *		... fill in an Event, with convert.h ...
 *		emit_event(outbox, &event, jsonb);
 *		emit_end(caller);
 */
#ifndef OUTBOX_EMIT_EMIT_H
#define OUTBOX_EMIT_EMIT_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "utils/jsonb.h"

/* Switch to a context that emit_end() empties.  No user code that could itself emit may run in between. */
extern MemoryContext emit_begin(const Outbox *outbox);
extern void emit_end(MemoryContext caller);

/*
 * Complete the event from the outbox's settings, check it, and add it to this transaction.  An empty topic
 * means the template.  "payload" is the event's payload if the caller has it as detoasted jsonb, else NULL.
 *
 * The caller has checked the privilege, and holds RowExclusiveLock on the outbox to the end of the
 * transaction.
 */
extern void emit_event(const Outbox *outbox, Event *event, Jsonb *payload);

/*
 * The same for an event that is to enter the log at deliver_at.  A time up to the start of the transaction,
 * DT_NOBEGIN included, makes it emit_event().  Any other is an ERROR if it is DT_NOEND, or if the outbox has
 * layout 1.
 */
extern void emit_event_at(const Outbox *outbox, Event *event, Jsonb *payload, TimestampTz deliver_at);

/*
 * Check and complete a copy of a stored event that has been given another payload, as emit_event() would.  It
 * keeps its topic, format and trace context.
 */
extern void emit_prepare_amended(const Outbox *outbox, const Event *original, Event *event, Jsonb *payload);

#endif
