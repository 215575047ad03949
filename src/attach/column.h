/*
 * column.h
 *		Finds a table's columns by their names, whatever their case and underscores.
 *
 * "key" is the key of the mapping that an error should point to.
 */
#ifndef OUTBOX_ATTACH_COLUMN_H
#define OUTBOX_ATTACH_COLUMN_H

#include "utils/relcache.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

extern bool column_names_match(const char *a, const char *b);

/* The column of exactly this name, or else the only one with a name like it.  ERROR if there is none. */
extern AttrNumber column_find(Relation table, const char *key, const char *name);

/* The column with a name like any of these, or InvalidAttrNumber.  ERROR if there are several. */
extern AttrNumber column_guess(Relation table, const char *key, const char *const *names);

extern const char *column_get_name(Relation table, AttrNumber column);

/* All the names, for a message. */
extern char *column_list_names(Relation table);

#endif
