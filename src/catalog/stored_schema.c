/*
 * stored_schema.c
 *		The schema versions of an outbox's event types, as the catalogs store them.
 *
 * Each version is a private function whose body selects constants, so that a schema-only dump has it.  The
 * constants are read from the stored parse tree, and the function is never executed.  The last one is the
 * foreign table, which makes the function depend on it and be dropped with it.
 *
 * The name is PREFIX_schema_CHECKSUM_VERSION, with a checksum of the event type.  So it does not depend on
 * the order of registration, and a range of pg_proc's index finds the versions of one event type.  pg_proc is
 * scanned directly, since the syscache would detoast every schema and keep it.
 *
 * The time of registration would make equal dumps differ, so it is a row of the table "registrations".
 *
 * Layout 1 has a row of the table "schemas" for each version.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/binding.h"
#include "catalog/dependency.h"
#include "catalog/pg_proc.h"
#include "catalog/private_table.h"
#include "catalog/query.h"
#include "catalog/stored_schema.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "port/pg_crc32c.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#define NAME_INFIX "_schema_"

/* The constants of a function, and the columns of layout 1's table, which has created_at as its last. */
typedef enum SchemaField
{
	FIELD_EVENT_TYPE,
	FIELD_VERSION,
	FIELD_FORMAT,
	FIELD_DOCUMENT,
	FIELD_COMPATIBILITY,
	FIELD_REGISTRY_ID,
	FIELD_ACTIVE,
	COMMON_FIELDS
} SchemaField;

static const Oid field_types[COMMON_FIELDS] = {TEXTOID, INT4OID, TEXTOID, JSONBOID,
											   TEXTOID, INT4OID, BOOLOID};

typedef struct SchemaScan
{
	const Outbox *outbox;
	const uint32 *required_checksum; /* NULL for all versions */
	Relation table;
	SysScanDesc scan;
	HeapTuple tuple;
	uint32 checksum; /* of that tuple */
} SchemaScan;

Bytes
stored_schema_convert_event_type(const char *event_type)
{
	return bytes_of_cstring(pg_server_to_any(event_type, (int) strlen(event_type), PG_UTF8));
}

uint32
stored_schema_compute_checksum(Bytes event_type)
{
	pg_crc32c checksum;

	INIT_CRC32C(checksum);
	COMP_CRC32C(checksum, event_type.data, event_type.len);
	FIN_CRC32C(checksum);
	return checksum;
}

static uint32
compute_local_checksum(const char *event_type)
{
	return stored_schema_compute_checksum(stored_schema_convert_event_type(event_type));
}

/* The start of the names of an outbox's functions, or of those with one checksum. */
static char *
build_name_start(const Outbox *outbox, const uint32 *checksum)
{
	return psprintf("%s" NAME_INFIX "%s", NameStr(outbox->storage.prefix),
					checksum ? psprintf("%08x_", *checksum) : "");
}

static SchemaScan
begin_scan(const Outbox *outbox, const uint32 *checksum)
{
	SchemaScan scan = {.outbox = outbox, .required_checksum = checksum};
	char *start = build_name_start(outbox, checksum);
	Name bounds = palloc(2 * sizeof(NameData));
	ScanKeyData keys[2];

	if (outbox->layout == 1)
	{
		scan.table = table_open(outbox->storage.schemas, AccessShareLock);
		if (RelationGetNumberOfAttributes(scan.table) != COMMON_FIELDS + 1)
			elog(ERROR, "the columns of \"%s\" have been changed", RelationGetRelationName(scan.table));
		scan.scan = systable_beginscan(scan.table, InvalidOid, false, NULL, 0, NULL);
		return scan;
	}
	namestrcpy(&bounds[0], start);
	namestrcpy(&bounds[1], psprintf("%s~", start));
	ScanKeyInit(&keys[0], Anum_pg_proc_proname, BTGreaterStrategyNumber, F_NAMEGT, NameGetDatum(&bounds[0]));
	ScanKeyInit(&keys[1], Anum_pg_proc_proname, BTLessStrategyNumber, F_NAMELT, NameGetDatum(&bounds[1]));
	scan.table = table_open(ProcedureRelationId, AccessShareLock);
	scan.scan = systable_beginscan(scan.table, ProcedureNameArgsNspIndexId, true, NULL, lengthof(keys), keys);
	return scan;
}

/* Move to the next version, or end the scan and return false. */
static bool
advance_scan(SchemaScan *scan)
{
	while ((scan->tuple = systable_getnext(scan->scan)) != NULL)
	{
		if (scan->outbox->layout == 1)
		{
			bool isnull;

			scan->checksum = compute_local_checksum(TextDatumGetCString(
				heap_getattr(scan->tuple, FIELD_EVENT_TYPE + 1, RelationGetDescr(scan->table), &isnull)));
		}
		else
		{
			Form_pg_proc function = (Form_pg_proc) GETSTRUCT(scan->tuple);
			size_t offset = strlen(NameStr(scan->outbox->storage.prefix)) + strlen(NAME_INFIX);

			/* After a partial restore, an outbox can get the prefix that a renamed one had. */
			if (function->pronamespace != extension_get()->private_schema ||
				binding_get_outbox(function->oid) != scan->outbox->relid)
				continue;
			scan->checksum = (uint32) strtoul(NameStr(function->proname) + offset, NULL, 16);
		}
		if (scan->required_checksum == NULL || scan->checksum == *scan->required_checksum)
			return true;
	}
	systable_endscan(scan->scan);
	table_close(scan->table, AccessShareLock);
	return false;
}

static void
read_function_fields(const SchemaScan *scan, Datum *values, bool *nulls)
{
	bool isnull;
	Datum body = heap_getattr(scan->tuple, Anum_pg_proc_prosqlbody, RelationGetDescr(scan->table), &isnull);
	List *constants = isnull ? NIL : binding_parse_constants(body);

	for (int i = 0; i < COMMON_FIELDS; i++)
	{
		const Const *constant = i < list_length(constants) ? list_nth(constants, i) : NULL;

		if (constant == NULL || constant->consttype != field_types[i] ||
			(constant->constisnull && i != FIELD_REGISTRY_ID))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("function " PRIVATE_SCHEMA ".%s is not a valid schema version of outbox %s",
						   NameStr(((Form_pg_proc) GETSTRUCT(scan->tuple))->proname), scan->outbox->name),
					errhint("Drop it as a superuser, and call outbox_register_schema()."));
		values[i] = constant->constvalue;
		nulls[i] = constant->constisnull;
	}
}

static StoredSchema *
read_schema(const SchemaScan *scan)
{
	StoredSchema *schema = palloc0(sizeof(StoredSchema));
	Datum values[COMMON_FIELDS + 1];
	bool nulls[COMMON_FIELDS + 1];

	if (scan->outbox->layout == 1)
	{
		heap_deform_tuple(scan->tuple, RelationGetDescr(scan->table), values, nulls);
		schema->created_at = DatumGetTimestampTz(values[COMMON_FIELDS]);
	}
	else
	{
		read_function_fields(scan, values, nulls);
		schema->function = ((Form_pg_proc) GETSTRUCT(scan->tuple))->oid;
	}
	schema->event_type = TextDatumGetCString(values[FIELD_EVENT_TYPE]);
	schema->version = DatumGetInt32(values[FIELD_VERSION]);
	schema->format = TextDatumGetCString(values[FIELD_FORMAT]);
	schema->document = DatumGetJsonbPCopy(values[FIELD_DOCUMENT]);
	schema->compatibility = TextDatumGetCString(values[FIELD_COMPATIBILITY]);
	schema->registry_id =
		nulls[FIELD_REGISTRY_ID] ? NO_REGISTRY_ID : DatumGetInt32(values[FIELD_REGISTRY_ID]);
	schema->active = DatumGetBool(values[FIELD_ACTIVE]);
	return schema;
}

static int
compare_with_key(const StoredSchema *schema, const char *event_type, int32 version)
{
	int order = strcmp(schema->event_type, event_type);

	return order != 0 ? order : (schema->version > version) - (schema->version < version);
}

static int
compare_schemas(const ListCell *a, const ListCell *b)
{
	const StoredSchema *other = lfirst(b);

	return compare_with_key(lfirst(a), other->event_type, other->version);
}

static List *
list_schemas(const Outbox *outbox, const uint32 *checksum)
{
	SchemaScan scan = begin_scan(outbox, checksum);
	List *schemas = NIL;

	while (advance_scan(&scan))
		schemas = lappend(schemas, read_schema(&scan));
	list_sort(schemas, compare_schemas);
	return schemas;
}

List *
stored_schema_list_checksums(const Outbox *outbox)
{
	SchemaScan scan = begin_scan(outbox, NULL);
	List *checksums = NIL;

	while (advance_scan(&scan))
		checksums = lappend_int(checksums, (int) scan.checksum);
	return checksums;
}

List *
stored_schema_list_all(const Outbox *outbox)
{
	return list_schemas(outbox, NULL);
}

List *
stored_schema_list_by_checksum(const Outbox *outbox, uint32 checksum)
{
	return list_schemas(outbox, &checksum);
}

List *
stored_schema_list_by_event_type(const Outbox *outbox, const char *event_type)
{
	List *schemas = stored_schema_list_by_checksum(outbox, compute_local_checksum(event_type));
	ListCell *cell;

	foreach (cell, schemas)
		if (strcmp(((StoredSchema *) lfirst(cell))->event_type, event_type) != 0)
			schemas = foreach_delete_current(schemas, cell);
	return schemas;
}

/* A data-only restore or a subscription's initial copy adds a second row for a version. */
void
stored_schema_load_creation_times(const Outbox *outbox, const List *schemas)
{
	Rows rows;
	int64 row = 0;
	ListCell *cell;

	if (outbox->layout == 1 || schemas == NIL)
		return;
	rows =
		storage_query(outbox, "SELECT event_type, version, created_at FROM @registrations ORDER BY 1, 2, 3");
	foreach (cell, schemas)
	{
		StoredSchema *schema = lfirst(cell);

		for (; row < rows.count; row++)
		{
			int order = compare_with_key(schema, rows_get_text(rows, row, 0), rows_get_int32(rows, row, 1));

			if (order == 0)
				schema->created_at = rows_get_int64(rows, row, 2);
			if (order <= 0)
				break;
		}
	}
}

/* Two event types can have the same checksum. */
static char *
choose_function_name(const Outbox *outbox, const StoredSchema *schema)
{
	uint32 checksum = compute_local_checksum(schema->event_type);
	char *first_choice = psprintf("%s%d", build_name_start(outbox, &checksum), schema->version);
	char *name = first_choice;

	for (int attempt = 2; SearchSysCacheExists3(PROCNAMEARGSNSP, CStringGetDatum(name),
												PointerGetDatum(buildoidvector(NULL, 0)),
												ObjectIdGetDatum(extension_get()->private_schema));
		 attempt++)
		name = psprintf("%s_%d", first_choice, attempt);
	return name;
}

static char *
build_definition(const Outbox *outbox, const StoredSchema *schema)
{
	bool exists = OidIsValid(schema->function);

	return psprintf(
		"CREATE %s FUNCTION " PRIVATE_SCHEMA
		".%s() RETURNS record BEGIN ATOMIC SELECT %s::text AS event_type,"
		"%d AS version, %s::text AS format, %s::jsonb AS schema, %s::text AS compatibility,"
		"%s AS registry_id, %s AS active, '%u'::regclass AS outbox; END",
		exists ? "OR REPLACE" : "",
		exists ? quote_identifier(get_func_name(schema->function)) : choose_function_name(outbox, schema),
		quote_literal_cstr(schema->event_type), schema->version, quote_literal_cstr(schema->format),
		quote_literal_cstr(JsonbToCString(NULL, &schema->document->root, (int) VARSIZE(schema->document))),
		quote_literal_cstr(schema->compatibility),
		schema->registry_id == NO_REGISTRY_ID ? "NULL::int" : psprintf("%d", schema->registry_id),
		schema->active ? "true" : "false", outbox->relid);
}

/* The row is not replicated: a subscriber registers the version itself, and may not have the table. */
static void
record_creation_time(const Outbox *outbox, const StoredSchema *schema)
{
	Datum values[] = {CStringGetTextDatum(schema->event_type), Int32GetDatum(schema->version),
					  TimestampTzGetDatum(schema->created_at)};
	bool nulls[lengthof(values)] = {false};

	private_table_insert_row(outbox->storage.registrations, values, nulls, lengthof(values), false);
}

static void
write_row(const Outbox *outbox, const StoredSchema *schema)
{
	storage_query(
		outbox,
		"INSERT INTO @schemas VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (event_type, version) "
		"DO UPDATE SET active = excluded.active, compatibility = excluded.compatibility",
		ARG_TEXT(schema->event_type), ARG_INT4(schema->version), ARG_TEXT(schema->format),
		ARG(JSONBOID, JsonbPGetDatum(schema->document)), ARG_TEXT(schema->compatibility),
		schema->registry_id == NO_REGISTRY_ID ? ARG_NULL(INT4OID) : ARG_INT4(schema->registry_id),
		ARG_BOOL(schema->active), ARG_TIME(schema->created_at));
	CacheInvalidateRelcacheByRelid(outbox->storage.schemas);
	CommandCounterIncrement();
}

static void
write_function(const Outbox *outbox, const StoredSchema *schema)
{
	bool is_new = !OidIsValid(schema->function);
	bool in_extension_script = creating_extension;

	binding_lock_dependencies(outbox->relid);
	PG_TRY();
	{
		/* A version is a member of an extension only if that extension creates both it and the outbox. */
		creating_extension &=
			is_new && getExtensionOfObject(RelationRelationId, outbox->relid) == CurrentExtensionObject;
		server_command(build_definition(outbox, schema));
	}
	PG_FINALLY();
	{
		creating_extension = in_extension_script;
	}
	PG_END_TRY();
	binding_set_auto_dependencies(outbox->relid);
	if (is_new)
		record_creation_time(outbox, schema);
}

void
stored_schema_write(const Outbox *outbox, const StoredSchema *schema)
{
	if (outbox->layout == 1)
		write_row(outbox, schema);
	else
		write_function(outbox, schema);
}

void
stored_schema_drop_all(const Outbox *outbox)
{
	ObjectAddresses *functions = new_object_addresses();
	SchemaScan scan = begin_scan(outbox, NULL);

	while (advance_scan(&scan))
	{
		ObjectAddress function;

		ObjectAddressSet(function, ProcedureRelationId, ((Form_pg_proc) GETSTRUCT(scan.tuple))->oid);
		add_exact_object_address(&function, functions);
	}
	performMultipleDeletions(functions, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}
