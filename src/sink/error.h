/*
 * error.h
 *		An error that a sink reports.  Any thread may call these functions.
 */
#ifndef OUTBOX_SINK_ERROR_H
#define OUTBOX_SINK_ERROR_H

/* Throttling has no scope: it only delays acknowledgements.  See get_throttle() in sink.h. */
typedef enum SinkErrorScope
{
	SINK_ERROR_MESSAGE, /* a message of the topic was rejected; which one is known only if it was sent alone
						 */
	SINK_ERROR_TOPIC,	/* missing, forbidden, colliding, or stalled while the cluster responds */
	SINK_ERROR_CONNECTION, /* specific to no topic: a new sink may succeed */

	/* These end a transaction, and are specific to no topic. */
	SINK_ERROR_FENCED,	 /* the transactional id was taken over */
	SINK_ERROR_TIMEOUT,	 /* it was open for too long: a smaller one may succeed */
	SINK_ERROR_AMBIGUOUS /* one of several topics was refused: a new sink finds out which */
} SinkErrorScope;

#define SINK_ERROR_TEXT_SIZE 400
#define SINK_ERROR_HINT_SIZE 256

typedef struct SinkError
{
	SinkErrorScope scope;
	void *topic; /* the owner passed to sink_open_topic(); NULL unless the scope is MESSAGE or TOPIC */
	char message[SINK_ERROR_TEXT_SIZE]; /* ASCII; never a payload or a secret */
	char hint[SINK_ERROR_HINT_SIZE];	/* what an operator should do, in whole sentences */
} SinkError;

/* Fills *error, with no topic. */
extern void sink_error_set(SinkError *error, SinkErrorScope scope, const char *hint, const char *format, ...)
	pg_attribute_printf(4, 5);

/* Replaces all but printable ASCII with "?": text from the network must be valid in any server encoding. */
extern void sink_error_sanitize_text(char *text);

#endif
