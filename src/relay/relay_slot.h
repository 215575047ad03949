/*
 * relay_slot.h
 *		A relay's ownership of its outbox's entry in shared memory, from start to exit.
 */
#ifndef OUTBOX_RELAY_RELAY_SLOT_H
#define OUTBOX_RELAY_RELAY_SLOT_H

#include "relay/relay_error.h"
#include "shmem/schedule.h"

typedef struct RelaySlot
{
	OutboxShared *shared; /* NULL once it is released */
	uint64 generation;	  /* at the last relay_slot_pop_requests() */
	bool idle;			  /* as last published */
	RelayError error;	  /* the first that the relay could not continue after */
} RelaySlot;

/* Exits if the entry is missing or has a relay.  *slot must last until the process exits. */
extern void relay_slot_acquire(RelaySlot *slot);

/* Have the error reported at exit, and the next relay delayed. */
static inline void
relay_slot_set_error(RelaySlot *slot, const RelayError *error)
{
	slot->error = *error;
}

static inline bool
relay_slot_has_failed(const RelaySlot *slot)
{
	return slot->error.info.at != 0;
}

extern RelayRequests relay_slot_pop_requests(RelaySlot *slot);
extern void relay_slot_set_idle(RelaySlot *slot, bool idle);

/*
 * Exit.  Another relay is started at next_start_at, unless that is 0; and at once if has_work is set or
 * config_generation is out of date.
 */
extern OUTBOX_NORETURN void relay_slot_exit(RelaySlot *slot, uint64 config_generation, bool has_work,
											TimestampTz next_start_at);

/* Exit, and let no commit start a relay until the generation changes.  Returns if it has changed already. */
extern void relay_slot_try_exit_suspended(RelaySlot *slot, TimestampTz next_start_at);

/* Remove the entry of a dropped outbox, and exit. */
extern OUTBOX_NORETURN void relay_slot_exit_dropped(RelaySlot *slot);

#endif
