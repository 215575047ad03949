/*
 * private_access.h
 *		The owner and the privileges of the private schema and its tables.
 */
#ifndef OUTBOX_CATALOG_PRIVATE_ACCESS_H
#define OUTBOX_CATALOG_PRIVATE_ACCESS_H

/*
 * Drop the table's triggers, take it from an owner who is no superuser, and revoke every other role's
 * privileges except SELECT of the one role whose pg_dump must read it.  With "warn", report what was undone.
 */
extern void private_access_reset_table(Oid relid, bool warn);

/* True if that would change the table's owner or drop a trigger. */
extern bool private_access_needs_exclusive_lock(Oid relid);

/* Reset the owner and the privileges of the schema, on which other roles keep USAGE. */
extern void private_access_reset_schema(bool warn);

/* The OIDs of the tables in the private schema. */
extern List *private_access_list_tables(void);

#endif
