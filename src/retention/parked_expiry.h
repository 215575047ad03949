/*
 * parked_expiry.h
 *		Whether the parked events of an expired segment allow its truncation.
 */
#ifndef OUTBOX_RETENTION_PARKED_EXPIRY_H
#define OUTBOX_RETENTION_PARKED_EXPIRY_H

#include "storage/expiry.h"

typedef enum ParkedObstacle
{
	OBSTACLE_NONE,
	OBSTACLE_UNCHECKED_TOPICS, /* the next call continues with them */
	OBSTACLE_WAITING_EVENTS,   /* call parked_expiry_copy() */
	OBSTACLE_MAX_SIZE,		   /* their copies would not fit, and would free little space */
	OBSTACLE_OLD_SNAPSHOT /* a transaction may still see events as pending that are only in this segment */
} ParkedObstacle;

/* Sets *topic_names to some that wait.  The transaction must not have changed parked events. */
extern ParkedObstacle parked_expiry_find_obstacle(const Outbox *outbox, int segment, const SegmentSpan *span,
												  SegmentExpiry *state, List **topic_names);

/* Make that check every topic again. */
extern void parked_expiry_restart_scan(SegmentExpiry *state);

/*
 * After OBSTACLE_NONE: a snapshot whose xmin is past the result sees none of the segment's parked events as
 * pending in it.  Invalid if it had none.
 */
extern TransactionId parked_expiry_get_horizon(const Outbox *outbox, int segment, const SegmentSpan *span,
											   const SegmentExpiry *state);

/* For a segment that has received events since the last call of parked_expiry_find_obstacle(). */
extern void parked_expiry_reset(SegmentExpiry *state);

/* Copy some of the waiting events to parked rows.  The caller holds parked_lock(). */
extern void parked_expiry_copy(const Outbox *outbox, const SegmentSpan *span, const List *topic_names,
							   SegmentExpiry *state);

#endif
