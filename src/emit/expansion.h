/*
 * expansion.h
 *		Stops the conversion of a value whose text is far larger than an event may be.
 */
#ifndef OUTBOX_EMIT_EXPANSION_H
#define OUTBOX_EMIT_EXPANSION_H

#include "util/bytes.h"
#include "utils/jsonb.h"

/* For the conversions from now on. */
extern void expansion_set_max_event_size(int64 max_event_size);

/* ERROR if a part of an event has grown to this many bytes, and that is far past max_event_size. */
extern void expansion_check_size(int64 size);

/* The text of a jsonb in the server's encoding, or that ERROR. */
extern Bytes expansion_format_jsonb(Jsonb *value);

/* That ERROR if the numbers in an array or a row would make the type's output function produce too much. */
extern void expansion_check_value(Datum value, Oid type);

#endif
