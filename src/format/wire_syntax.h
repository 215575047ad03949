/*
 * wire_syntax.h
 *		The syntax of CloudEvents attributes: strings, URIs and media types.
 *
 * All input is UTF-8.  Results are allocated in the current memory context.
 */
#ifndef OUTBOX_FORMAT_WIRE_SYNTAX_H
#define OUTBOX_FORMAT_WIRE_SYNTAX_H

#include "util/bytes.h"

/* True if the text has neither a control character nor a Unicode noncharacter. */
extern bool wire_is_attribute_string(Bytes text);

/*
 * Percent-encode the characters that make text an invalid URI reference (RFC 3986).  A valid one is
 * unchanged.
 */
extern Bytes wire_normalize_uri(Bytes text);

/* True if a normalized URI reference is not a relative one. */
extern bool wire_uri_has_scheme(Bytes uri);

/* Return the media type with its type and subtype in lower case, or NULL_BYTES if the text is not one. */
extern Bytes wire_normalize_media_type(Bytes text);

/* True if the subtype is "json" or ends in "+json". */
extern bool wire_is_json_media_type(Bytes media_type);

#endif
