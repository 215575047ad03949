/*
 * state.h
 *		Whether an outbox is paused, and whether it is a logical copy.
 */
#ifndef OUTBOX_STORAGE_STATE_H
#define OUTBOX_STORAGE_STATE_H

#include "catalog/outbox.h"
#include "utils/uuid.h"

typedef struct OutboxState
{
	pg_uuid_t identity; /* names its transactional ids and its cursor topic; adoption changes it */
	bool paused;
	bool copied;
	bool events_left_out; /* a copy of the schema alone, which has none of the original's rows */
	int64 resumes;		  /* calls of outbox_resume() */
} OutboxState;

/* As last committed. */
extern OutboxState state_read(const Outbox *outbox);

/* The same, after waiting for any other transaction that is changing it. */
extern OutboxState state_read_for_update(const Outbox *outbox);

/* Also announces the change. */
extern void state_write(const Outbox *outbox, const OutboxState *state);

/* True if the stored row says that this is a copy, whatever subscriptions exist. */
extern bool state_is_marked_copied(const Outbox *outbox);

/* Make the outbox a copy until it is adopted. */
extern void state_mark_copied(const Outbox *outbox);

/* True if any event has been committed to it, also one that has been removed since. */
extern bool state_has_had_events(const Outbox *outbox);

/* True if events were emitted in this database while the outbox was a copy.  Reads the whole log. */
extern bool state_has_unadopted_events(const Outbox *outbox);

/* Make new storage, or a copy, this database's own.  The caller has shut out emitters. */
extern void state_adopt(const Outbox *outbox);

/* The remedies for an outbox whose state has events_left_out. */
extern char *state_build_left_out_hint(const Outbox *outbox);

/* The topic in which exactly-once delivery keeps its cursor. */
extern char *state_get_cursor_topic(const OutboxState *state);

#endif
