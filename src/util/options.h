/*
 * options.h
 *		Look-ups in a list of DefElems.
 */
#ifndef OUTBOX_UTIL_OPTIONS_H
#define OUTBOX_UTIL_OPTIONS_H

#include "nodes/parsenodes.h"

/* The first option of this name, or NULL. */
extern DefElem *options_find(const List *options, const char *name);

/* Its value as text; NULL if there is no such option, or if it has no value. */
extern const char *options_get_value(const List *options, const char *name);

#endif
