/*
 * convert.h
 *		SQL values as the UTF-8 fields of an event.  The results may point into the arguments.
 */
#ifndef OUTBOX_EMIT_CONVERT_H
#define OUTBOX_EMIT_CONVERT_H

#include "catalog/event.h"
#include "utils/jsonb.h"

/* From the server's encoding.  ERROR if it has no UTF-8 form. */
extern Bytes convert_text(Bytes text);

/*
 * Give fixed values to the settings that affect the text of dates, numbers and names.  Returns the nesting
 * level to pass to AtEOXact_GUC().
 */
extern int convert_fix_output_settings(void);

/* Without the white space that JSON allows around a value. */
extern Bytes convert_trim_json(Bytes text);

/* The offset at which the JSON parser fails, or -1 if the text is JSON. */
extern int convert_find_json_error(Bytes text, int encoding);

/* The text of a value of any type, the same under any session settings: bytea raw, a JSON string unquoted. */
extern Bytes convert_key(Datum value, Oid type, bool *binary);

/*
 * Set the payload, and its flags, from a jsonb, json, text or bytea, as it is.  Returns it as detoasted jsonb
 * if that is its type.  The bytes are valid until the next call.
 */
extern Jsonb *convert_payload(Event *event, Datum value, Oid type);

/* The same for JSON in any of its three types, or for NULL, refusing the accidents of drivers. */
extern Jsonb *convert_json_payload(Event *event, NullableDatum value, Oid type, bool tombstones);

/* A JSON object, held as jsonb, json or text, as Event.headers.  The event must have its id already. */
extern Bytes convert_headers(const Event *event, Datum value, Oid type);

#endif
