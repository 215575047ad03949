/*
 * trace_lists.h
 *		The lists in the W3C headers tracestate and baggage.
 */
#ifndef OUTBOX_EMIT_TRACE_LISTS_H
#define OUTBOX_EMIT_TRACE_LISTS_H

#include "util/bytes.h"

/* The length that the standard asks everyone to propagate. */
#define TRACESTATE_MAX_LENGTH 512

/* Copy the valid members to "out", which has TRACESTATE_MAX_LENGTH bytes, and return the length written. */
extern int trace_clean_state(Bytes state, char *out);

/* Return the valid members, with their values percent-encoded, in the current memory context. */
extern Bytes trace_clean_baggage(Bytes baggage);

#endif
