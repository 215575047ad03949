/*
 * trace_properties.h
 *		The column in which Debezium's outbox keeps a trace context.
 */
#ifndef OUTBOX_ATTACH_TRACE_PROPERTIES_H
#define OUTBOX_ATTACH_TRACE_PROPERTIES_H

#include "catalog/event.h"

/* Append the W3C headers that are in the text of Java Properties, or in a bare traceparent. */
extern void trace_properties_append_headers(StringInfo headers, Bytes properties);

#endif
