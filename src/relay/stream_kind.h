/*
 * stream_kind.h
 *		The relay's two streams of events.
 */
#ifndef OUTBOX_RELAY_STREAM_KIND_H
#define OUTBOX_RELAY_STREAM_KIND_H

/* Also each stream's partition of the cursor topic. */
typedef enum StreamKind
{
	STREAM_LIVE,  /* from the log */
	STREAM_RETRY, /* from the parked events */
	STREAM_COUNT
} StreamKind;

#endif
