/*
 * names.h
 *		Table names that have lost their attachment other than by outbox_detach().
 */
#ifndef OUTBOX_ATTACH_NAMES_H
#define OUTBOX_ATTACH_NAMES_H

#include "nodes/pg_list.h"

typedef struct ReservedName
{
	char *schema;
	char *table;
	Oid outbox;
	char *mapping; /* JSON for outbox_attach() */

	/* The name that the attached table has now; NULL if it has not been renamed, or has been dropped. */
	char *new_schema;
	char *new_table;

	bool has_numeric_id;
	int64 last_id;		/* the last value of the id's sequence; 0 if there is none */
	bool is_inherited;	/* not stored: this transaction has renamed a broken attachment to this name */
	bool is_from_label; /* an earlier transaction, of any role, has reserved it */
} ReservedName;

extern void names_register_label_provider(void);

/* An outbox's ReservedNames, oldest first.  Needs no lock. */
extern List *names_read(Oid outbox);

/* Serialize the writers of an outbox's names until the transaction ends.  False if it has been dropped. */
extern bool names_lock(Oid outbox);

/* The caller has called names_lock(). */
extern void names_write(Oid outbox, const List *names);

/* The relation that has the name now, or InvalidOid.  Takes no lock and checks no privilege. */
extern Oid names_resolve(const ReservedName *name);

/* The attached table's present name, as "schema" and "table". */
extern ReservedName names_get_new_name(const ReservedName *name);

/* The outbox to which a table that takes the name should be attached. */
extern Oid names_get_outbox(const ReservedName *name);

/* Compares "schema" and "table". */
extern bool names_equal(const ReservedName *a, const ReservedName *b);

/* The relation's present name; "schema" and "table" are NULL if it has been dropped. */
extern ReservedName names_get_current(Oid relid);

#endif
