/*
 * extension.h
 *		The extension as installed in this database, and its foreign tables.
 */
#ifndef OUTBOX_CATALOG_EXTENSION_H
#define OUTBOX_CATALOG_EXTENSION_H

#include "nodes/pg_list.h"

#define OUTBOX_SERVER "outbox"
#define PRIVATE_SCHEMA "outbox_private"

typedef struct Extension
{
	Oid schema;
	Oid private_schema;
	Oid owner;
	Oid server;
	uint32 installation_id; /* random; 0 if the extension was created as version 1.0.0 */
} Extension;

/* NULL if the extension is not installed in this database. */
extern const Extension *extension_get(void);

/* The version in pg_extension, which is older than the library's until ALTER EXTENSION outbox UPDATE. */
extern char *extension_get_version(void);

/* True for an outbox's foreign table, with or without storage. */
extern bool extension_is_outbox(Oid relid);

/* The OIDs of all such tables in this database. */
extern List *extension_list_outboxes(void);

/* An outbox's settings as they are stored.  Takes no lock; false if it has been dropped. */
extern bool extension_read_outbox_options(Oid relid, List **options);

#endif
