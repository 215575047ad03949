/*
 * handover.h
 *		The progress that a relay could not record before it exited, kept in memory for its successor.
 *
 * Only an entry's relay may call these.  Applying a handover twice does no harm.
 */
#ifndef OUTBOX_SHMEM_HANDOVER_H
#define OUTBOX_SHMEM_HANDOVER_H

#include "shmem/shared.h"

typedef struct Handover
{
	PositionSet *cursor; /* events outside it are delivered or parked */
	int64 delivered;	 /* as in JournalEntry */
	int64 skew;

	/* Parked events of one topic that the broker has acknowledged; NULL if there are none. */
	PositionSet *batch;
	char topic[MAX_TOPIC_LENGTH + 1];
} Handover;

/* Replace the entry's handover.  After an ERROR it keeps the previous one. */
extern void handover_save(OutboxShared *shared, const Handover *handover);

/* A copy in the current context, or NULL if there is none. */
extern Handover *handover_read(const OutboxShared *shared);

extern void handover_discard(OutboxShared *shared);

#endif
