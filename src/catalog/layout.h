/*
 * layout.h
 *		The definitions of an outbox's private tables, and the look-up of their OIDs.
 */
#ifndef OUTBOX_CATALOG_LAYOUT_H
#define OUTBOX_CATALOG_LAYOUT_H

#include "nodes/pg_list.h"

/* The log, the journal and the parked runs are each a ring of this many tables. */
#define SEGMENTS 4

/* An outbox's private tables. */
typedef struct Storage
{
	NameData prefix; /* of their names */
	Oid log[SEGMENTS];
	Oid journal[SEGMENTS];
	Oid runs[SEGMENTS]; /* InvalidOid in layout 1 */
	Oid parked;
	Oid scheduled; /* InvalidOid in layout 1 */
	Oid tally;
	Oid archived;
	Oid state;
	Oid history;
	Oid registrations; /* InvalidOid in layout 1 */
	Oid schemas;	   /* of layout 1; a subscriber keeps it, unused, through the migration */
} Storage;

typedef struct StorageTable
{
	const char *name;
	size_t offset; /* of its OIDs in Storage */
	int count;
	const char *columns;
	const char *alterations;
	const char *comment;
	int layout; /* the only one that has it; 0 for all */
} StorageTable;

/* Ends with an entry that has no name. */
extern const StorageTable layout_tables[];

/* What follows the prefix in the name of the i-th table of that definition. */
extern char *layout_get_suffix(const StorageTable *table, int i);

/* InvalidOid if there is no such table. */
extern Oid layout_find_table(const char *prefix, const char *suffix);

/* False if a table is missing that all layouts have. */
extern bool layout_find_storage(const char *prefix, Storage *storage);

/* The same for a foreign table, which need not be locked or usable.  False also if it has no binding. */
extern bool layout_find_outbox_storage(Oid relid, Storage *storage);

/* True if it has every table of that layout. */
extern bool layout_is_complete(const Storage *storage, int layout);

/* The OIDs of all the tables that it has. */
extern List *layout_list_tables(const Storage *storage);

#endif
