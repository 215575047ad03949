/*
 * jsonb_text.h
 *		Writing jsonb as text.
 */
#ifndef OUTBOX_UTIL_JSONB_TEXT_H
#define OUTBOX_UTIL_JSONB_TEXT_H

#include "lib/stringinfo.h"
#include "utils/jsonb.h"

/*
 * Append exactly what JsonbToCString() would, in the server's encoding.  The value must be detoasted.  If the
 * buffer must grow past max_size bytes, this calls report_overflow, which must raise an ERROR.
 */
extern void jsonb_append_text(StringInfo out, Jsonb *value, int64 max_size, void (*report_overflow)(void));

#endif
