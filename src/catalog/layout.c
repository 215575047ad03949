/*
 * layout.c
 *		The definitions of an outbox's private tables, and the look-up of their OIDs.
 *
 * They belong to the extension's owner but are no members of the extension, so that pg_dump treats them as
 * ordinary tables.  Each has a replica identity, for databases that publish all tables.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/binding.h"
#include "catalog/extension.h"
#include "catalog/layout.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

/* The default, pglz, writes several times slower than no compression at all. */
#ifdef USE_LZ4
#define PACKING "SET COMPRESSION lz4"
#else
#define PACKING "SET STORAGE EXTERNAL"
#endif

/* Rings are emptied by TRUNCATE, so vacuuming them is wasted. */
const StorageTable layout_tables[] = {
	{"log", offsetof(Storage, log), SEGMENTS,
	 "last_position bigint PRIMARY KEY, ordinal bigint NOT NULL, created_at timestamptz NOT NULL,"
	 "count int NOT NULL, origin int NOT NULL, events bytea NOT NULL",
	 "ALTER events " PACKING ", ALTER events SET STATISTICS 0,"
	 "SET (toast_tuple_target = 8160, autovacuum_enabled = off, toast.autovacuum_enabled = off)",
	 "A segment of the log: each row is a run of events from one transaction"},
	{"journal", offsetof(Storage, journal), SEGMENTS,
	 "next_position bigint, sequence bigint, written_at timestamptz NOT NULL, delivered bigint NOT NULL,"
	 "skew bigint NOT NULL, in_kafka boolean NOT NULL, holes bigint[] NOT NULL,"
	 "parked bigint NOT NULL DEFAULT 0, PRIMARY KEY (next_position, sequence)",
	 "ALTER holes " PACKING ", ALTER holes SET STATISTICS 0, SET (autovacuum_enabled = off)",
	 "A segment of the journal: each row is the cursor at one time"},
	{"runs", offsetof(Storage, runs), SEGMENTS,
	 "topic text COLLATE \"C\", kind \"char\", last_position bigint, written_at timestamptz NOT NULL,"
	 "positions bigint[] NOT NULL, PRIMARY KEY (topic, kind, last_position)",
	 "ALTER positions " PACKING ", ALTER positions SET STATISTICS 0,"
	 "SET (toast_tuple_target = 8160, autovacuum_enabled = off, toast.autovacuum_enabled = off)",
	 "The events of a log segment that were parked for their topic, and how far each topic has been sent", 2},
	{"parked", offsetof(Storage, parked), 1,
	 "position bigint PRIMARY KEY, created_at timestamptz NOT NULL, key_hash bigint, changed_at timestamptz,"
	 "id uuid NOT NULL, attempts int NOT NULL, state \"char\" NOT NULL, topic text COLLATE \"C\" NOT NULL,"
	 "error text, event bytea NOT NULL",
	 "ALTER event " PACKING ", ALTER event SET STATISTICS 0",
	 "Dead letters, the events that they block, and other parked events that need a row of their own"},
	{"scheduled", offsetof(Storage, scheduled), 1,
	 "sequence bigint PRIMARY KEY, deliver_at timestamptz NOT NULL, created_at timestamptz NOT NULL,"
	 "id uuid NOT NULL, origin int NOT NULL, event bytea NOT NULL",
	 "ALTER event " PACKING ", ALTER event SET STATISTICS 0",
	 "Scheduled events that have not entered the log yet", 2},
	{"tally", offsetof(Storage, tally), 1,
	 "waiting bigint NOT NULL DEFAULT 0, dead bigint NOT NULL DEFAULT 0, removed_before timestamptz",
	 "REPLICA IDENTITY FULL",
	 "Changes whose sums count the parked events, and how far events have been removed"},
	{"archived", offsetof(Storage, archived), 1,
	 "first_position bigint NOT NULL, last_position bigint NOT NULL", "REPLICA IDENTITY FULL",
	 "The ranges of the log that are in the archive, parked events aside"},
	{"state", offsetof(Storage, state), 1,
	 "identity uuid NOT NULL, paused boolean NOT NULL, database oid NOT NULL, stamp bigint NOT NULL,"
	 "resumes bigint NOT NULL",
	 "REPLICA IDENTITY FULL", "Whether the outbox is paused, and whether it is a copy"},
	{"history", offsetof(Storage, history), 1,
	 "at timestamptz NOT NULL, action text NOT NULL, topic text, role name, detail text",
	 "REPLICA IDENTITY FULL", "The latest failures, recoveries and administrative actions"},
	{"registrations", offsetof(Storage, registrations), 1,
	 "event_type text COLLATE \"C\" NOT NULL, version int NOT NULL, created_at timestamptz NOT NULL",
	 "REPLICA IDENTITY FULL", "When each schema version was registered", 2},
	{"schemas", offsetof(Storage, schemas), 1, .layout = 1},
	{NULL},
};

char *
layout_get_suffix(const StorageTable *table, int i)
{
	return table->count > 1 ? psprintf("%s_%d", table->name, i) : pstrdup(table->name);
}

Oid
layout_find_table(const char *prefix, const char *suffix)
{
	return get_relname_relid(psprintf("%s_%s", prefix, suffix), extension_get()->private_schema);
}

bool
layout_find_storage(const char *prefix, Storage *storage)
{
	namestrcpy(&storage->prefix, prefix);
	for (const StorageTable *table = layout_tables; table->name; table++)
	{
		Oid *oids = (Oid *) ((char *) storage + table->offset);

		for (int i = 0; i < table->count; i++)
			oids[i] = layout_find_table(prefix, layout_get_suffix(table, i));
	}
	return layout_is_complete(storage, 0);
}

bool
layout_is_complete(const Storage *storage, int layout)
{
	for (const StorageTable *table = layout_tables; table->name; table++)
	{
		const Oid *oids = (const Oid *) ((const char *) storage + table->offset);

		for (int i = 0; i < table->count; i++)
			if (!OidIsValid(oids[i]) && (table->layout == 0 || table->layout == layout))
				return false;
	}
	return true;
}

bool
layout_find_outbox_storage(Oid relid, Storage *storage)
{
	char *prefix = get_func_name(binding_find(relid));

	return prefix && layout_find_storage(prefix, storage);
}

List *
layout_list_tables(const Storage *storage)
{
	List *relids = NIL;

	for (const StorageTable *table = layout_tables; table->name; table++)
	{
		const Oid *oids = (const Oid *) ((const char *) storage + table->offset);

		for (int i = 0; i < table->count; i++)
			if (OidIsValid(oids[i]))
				relids = lappend_oid(relids, oids[i]);
	}
	return relids;
}
