/*
 * trace.h
 *		W3C trace context, which lets a consumer's span join the emitter's trace.
 */
#ifndef OUTBOX_EMIT_TRACE_H
#define OUTBOX_EMIT_TRACE_H

#include "catalog/event.h"

/* For _PG_init(). */
extern void trace_define_settings(void);

typedef struct TraceContext TraceContext;

/* That of the settings, or else of the statement's comment; NULL if neither has a valid one.  Valid until the
 * next call. */
extern const TraceContext *trace_get_current(void);

/*
 * Clean the event's own headers traceparent, tracestate and baggage.  If the first two hold no valid context,
 * replace them with the fallback, which may be NULL.  Allocates in the current context.
 */
extern void trace_apply(Event *event, const TraceContext *fallback);

#endif
