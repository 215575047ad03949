/*
 * outbox.h
 *		What an outbox is: a foreign table, its settings, and its storage.
 */
#ifndef OUTBOX_CATALOG_OUTBOX_H
#define OUTBOX_CATALOG_OUTBOX_H

#include "catalog/extension.h"
#include "catalog/layout.h"
#include "catalog/settings.h"
#include "fmgr.h"
#include "storage/lockdefs.h"
#include "utils/acl.h"

typedef enum OutboxColumn
{
	COLUMN_ID,
	COLUMN_AGGREGATE_TYPE,
	COLUMN_AGGREGATE_ID,
	COLUMN_EVENT_TYPE,
	COLUMN_PAYLOAD,
	COLUMN_PAYLOAD_BYTES,
	COLUMN_HEADERS,
	COLUMN_TOPIC,
	COLUMN_POSITION,
	COLUMN_CREATED_AT,
	COLUMN_STATUS,
	COLUMN_PROCESSED_AT,
	COLUMN_PUBLISH_ATTEMPTS,
	OUTBOX_COLUMNS
} OutboxColumn;

typedef struct ColumnDefinition
{
	const char *name;
	Oid type;
	const char *comment;
} ColumnDefinition;

extern const ColumnDefinition outbox_columns[OUTBOX_COLUMNS];

/* Built anew after any invalidation of its table, and valid to the end of the transaction that fetched it. */
typedef struct Outbox
{
	Oid relid;
	Oid owner;
	char *name;		   /* qualified and quoted */
	Bytes schema_name; /* these two in UTF-8, for topic templates */
	Bytes database_name;
	OutboxSettings settings;
	int layout; /* STORAGE_LAYOUT, or 1 until it is migrated */
	Storage storage;
	MemoryContext context; /* for whatever should live as long as this */
} Outbox;

/* The caller holds a lock on the table.  ERROR if it is no outbox, or cannot be used. */
extern Outbox *outbox_get(Oid relid);

/* The same, but NULL if it is no outbox or has no storage. */
extern Outbox *outbox_find(Oid relid);

/* The qualified and quoted name of a foreign table that exists. */
extern char *outbox_get_qualified_name(Oid relid);

/* ERROR if the table's columns have been changed. */
extern void outbox_check_columns(Oid relid);

/* A privilege that only the owner has. */
#define OUTBOX_OWNER ((AclMode) 0)

/* One that the role in the setting "operators" has too.  No table's ACL uses this bit. */
#define OUTBOX_OPERATOR ((AclMode) ACL_EXECUTE)

/* True if the current user has the privileges of that role.  The table need not be locked, or exist. */
extern bool outbox_is_operator(Oid relid);

/* ERROR unless the current user has this privilege on the table. */
extern void outbox_check_privilege(Oid relid, AclMode privilege);

/* The OID in a function's regclass argument, or of the default outbox if that is NULL. */
extern Oid outbox_get_argument_oid(FunctionCallInfo fcinfo, int argument);

/* The outbox of such an argument, after checking the preload and the privilege.  The lock is kept. */
extern Outbox *outbox_get_argument(FunctionCallInfo fcinfo, int argument, AclMode privilege,
								   LOCKMODE lockmode);

#endif
