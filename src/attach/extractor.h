/*
 * extractor.h
 *		The value that a mapping's "path" and "as" take from a column.
 */
#ifndef OUTBOX_ATTACH_EXTRACTOR_H
#define OUTBOX_ATTACH_EXTRACTOR_H

#include "nodes/pg_list.h"

typedef struct Extractor
{
	const char *table_name;
	const char *column_name;
	Oid column_type; /* jsonb, json or text */
	bool reads_json; /* else the value is that of a text column, and there is no path */
	List *path;		 /* of C strings: the names of members, or the indexes of elements */
	Oid result_type; /* json, text, bytea (from base64), bigint or timestamptz */
} Extractor;

/* ERROR unless a value of a text column is JSON or blank.  The error does not quote it. */
extern void extractor_check_json(const Extractor *extractor, Datum column);

/*
 * NULL if the column is NULL or blank, if nothing is at the path, or if that is a JSON null.  If the
 * extractor reads JSON from a text column, the value must have passed extractor_check_json().
 */
extern NullableDatum extractor_get_value(const Extractor *extractor, NullableDatum column);

#endif
