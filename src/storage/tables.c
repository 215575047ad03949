/*
 * tables.c
 *		Creates and drops an outbox's private tables.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/binding.h"
#include "catalog/private_access.h"
#include "catalog/query.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "port/pg_crc32c.h"
#include "storage/tables.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

/* The states are those of storage/parked_rows.h. */
static const char parked_indexes[] =
	"CREATE INDEX ON @parked (state, topic, position) WHERE state NOT IN ('D', 'X');"
	"CREATE INDEX ON @parked (id) WHERE (state = 'd') IS TRUE;"
	"CREATE INDEX ON @parked (key_hash, topic, position) WHERE state IN ('b', 'd', 'r', 'x')";

static const char scheduled_indexes[] = "CREATE INDEX ON @scheduled (deliver_at, sequence);"
										"CREATE INDEX ON @scheduled (id)";

/*
 * The same migration gives the same names in every database, which logical replication depends on.  A renamed
 * outbox keeps its prefix, so the first choice can be taken.
 */
char *
tables_choose_prefix(Oid relid)
{
	char *name = psprintf("%s.%s", get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid));
	pg_crc32c checksum;
	char *prefix;

	if (GetDatabaseEncoding() != PG_SQL_ASCII)
		name = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
	INIT_CRC32C(checksum);
	COMP_CRC32C(checksum, name, strlen(name));
	FIN_CRC32C(checksum);

	prefix = psprintf("o%u", checksum);
	for (int attempt = 2; OidIsValid(layout_find_table(prefix, "state")); attempt++)
		prefix = psprintf("o%u_%d", checksum, attempt);
	return prefix;
}

/* Creating the storage sends nothing to subscribers, but as with any new table, its first change does. */
static void
warn_if_published(const Outbox *outbox)
{
	Rows publications = server_query(
		"SELECT pubname::text FROM pg_publication p WHERE (puballtables OR EXISTS (SELECT FROM "
		"pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = $1)) AND EXISTS (SELECT FROM "
		"pg_replication_slots WHERE plugin = 'pgoutput' AND datoid = $2) LIMIT 1",
		ARG_OID(extension_get()->private_schema), ARG_OID(MyDatabaseId));

	if (publications.count > 0)
		ereport(
			WARNING,
			errmsg("publication \"%s\" includes the storage of outbox %s", rows_get_text(publications, 0, 0),
				   outbox->name),
			errdetail("As for any new table, a subscription cannot apply its changes until the subscriber "
					  "has it too."),
			errhint("Before you emit or pause, call outbox_create() with the same name on each PostgreSQL "
					"subscriber."));
}

/*
 * In another extension's script the tables become its members, whose rows pg_dump omits unless told
 * otherwise.
 */
static void
include_in_dumps(const Storage *storage)
{
	ListCell *cell;

	foreach (cell, layout_list_tables(storage))
	{
		DirectFunctionCall2(pg_extension_config_dump, ObjectIdGetDatum(lfirst_oid(cell)),
							CStringGetTextDatum(""));
		CommandCounterIncrement();
	}
}

static void
create_table(const Storage *storage, const StorageTable *table, const char *suffix)
{
	storage_command(storage, psprintf("CREATE TABLE @%s (%s) USING heap; ALTER TABLE @%s %s", suffix,
									  table->columns, suffix, table->alterations));
	if (table->offset == offsetof(Storage, parked))
		storage_command(storage, parked_indexes);
	if (table->offset == offsetof(Storage, scheduled))
		storage_command(storage, scheduled_indexes);
}

void
tables_create_missing(Oid relid, const char *prefix)
{
	bool is_new = !OidIsValid(layout_find_table(prefix, "state"));
	List *created = NIL;
	Storage storage;
	ListCell *cell;

	namestrcpy(&storage.prefix, prefix);
	for (const StorageTable *table = layout_tables; table->name; table++)
	{
		if (table->layout != 0 && table->layout != STORAGE_LAYOUT)
			continue;
		for (int i = 0; i < table->count; i++)
		{
			char *suffix = layout_get_suffix(table, i);

			if (is_new || table->layout == STORAGE_LAYOUT)
			{
				create_table(&storage, table, suffix);
				created = lappend_oid(created, layout_find_table(prefix, suffix));
			}
			storage_command(&storage, psprintf("COMMENT ON TABLE @%s IS '%s'", suffix, table->comment));
		}
	}
	layout_find_storage(prefix, &storage);
	server_command(binding_build_definition(prefix, relid, layout_list_tables(&storage)));
	binding_set_auto_dependencies(relid);
	foreach (cell, created)
		private_access_reset_table(lfirst_oid(cell), false);
	if (creating_extension)
		include_in_dumps(&storage);
}

void
tables_create(Oid relid)
{
	tables_create_missing(relid, tables_choose_prefix(relid));
	warn_if_published(outbox_get(relid));
}

void
tables_drop(const Storage *storage)
{
	List *relids = layout_list_tables(storage);
	StringInfoData names;
	ListCell *cell;

	initStringInfo(&names);
	foreach (cell, relids)
		appendStringInfo(&names, "%s" PRIVATE_SCHEMA ".%s", names.len > 0 ? ", " : "",
						 get_rel_name(lfirst_oid(cell)));
	server_command(psprintf("DROP TABLE %s", names.data));
}

void
tables_grant_to_owner(const Outbox *outbox)
{
	ListCell *cell;

	foreach (cell, layout_list_tables(&outbox->storage))
		private_access_reset_table(lfirst_oid(cell), false);
}
