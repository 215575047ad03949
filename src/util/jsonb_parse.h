/*
 * jsonb_parse.h
 *		A payload's bytes as jsonb.
 */
#ifndef OUTBOX_UTIL_JSONB_PARSE_H
#define OUTBOX_UTIL_JSONB_PARSE_H

#include "util/bytes.h"
#include "utils/jsonb.h"

/* Any bytes may be passed.  NULL unless they are JSON in UTF-8 that jsonb can hold in this database. */
extern Jsonb *jsonb_parse(Bytes text);

#endif
