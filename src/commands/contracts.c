/*
 * contracts.c
 *		Registering, retiring and listing the schemas of event types.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/query.h"
#include "contract/versions.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/inspect.h"
#include "monitor/result.h"
#include "storage/history.h"
#include "util/input.h"
#include "utils/memutils.h"

/* Conflicts with other registrations and retirements, but not with emits. */
#define SCHEMA_CHANGE_LOCK ShareUpdateExclusiveLock

#define MAX_EVENT_TYPE_SIZE 1000

typedef struct Compatibility
{
	const char *name;
	bool backward; /* a newer version reads what an older one writes */
	bool forward;
} Compatibility;

static const Compatibility compatibilities[] = {
	{"backward", true, false}, {"forward", false, true}, {"full", true, true}, {"none", false, false}};

typedef struct Registration
{
	const Outbox *outbox;
	StoredSchema schema;
	const Compatibility *compatibility;
	List *existing_versions; /* the event type's StoredSchemas, oldest first */
} Registration;

static Datum
get_required_argument(FunctionCallInfo fcinfo, int argument, const char *name)
{
	if (PG_ARGISNULL(argument))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("%s must not be null", name),
				errhint("The view outbox_schemas lists the event types and their versions."));
	return PG_GETARG_DATUM(argument);
}

static char *
get_event_type_argument(FunctionCallInfo fcinfo)
{
	char *event_type = input_trim(TextDatumGetCString(get_required_argument(fcinfo, 0, "event_type")));

	if (*event_type == '\0' || strlen(event_type) > MAX_EVENT_TYPE_SIZE)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("event_type must be 1 to %d bytes long", MAX_EVENT_TYPE_SIZE),
			errhint("The first argument is the event_type of outbox_emit(), and the second is the schema."));
	return event_type;
}

static const char *
parse_format(const char *input)
{
	char *format = input_normalize_keyword(input);

	if (strcmp(format, SCHEMA_FORMAT_JSON) != 0 && strcmp(format, SCHEMA_FORMAT_AVRO) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown schema format \"%s\"", input),
				errhint("Use \"json\" for a JSON Schema, or \"avro\"."));
	return format;
}

static const Compatibility *
parse_compatibility(const char *input)
{
	char *keyword = input_normalize_keyword(input);

	/* Every active version is compared, which is what schema registries call transitive. */
	for (size_t i = 0; i < lengthof(compatibilities); i++)
		if (strcmp(keyword, compatibilities[i].name) == 0 ||
			strcmp(keyword, psprintf("%s_transitive", compatibilities[i].name)) == 0)
			return &compatibilities[i];
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("unknown compatibility \"%s\"", input),
			errhint("Use \"backward\", \"forward\", \"full\" or \"none\"."));
}

static Registration
parse_registration(FunctionCallInfo fcinfo)
{
	Registration registration = {.outbox = outbox_get_argument(fcinfo, 5, OUTBOX_OWNER, SCHEMA_CHANGE_LOCK)};
	StoredSchema *schema = &registration.schema;

	schema->event_type = get_event_type_argument(fcinfo);
	schema->document = DatumGetJsonbP(get_required_argument(fcinfo, 1, "schema"));
	schema->format =
		PG_ARGISNULL(2) ? SCHEMA_FORMAT_JSON : parse_format(text_to_cstring(PG_GETARG_TEXT_PP(2)));
	registration.compatibility =
		PG_ARGISNULL(3) ? compatibilities : parse_compatibility(text_to_cstring(PG_GETARG_TEXT_PP(3)));
	schema->compatibility = registration.compatibility->name;
	schema->registry_id = PG_ARGISNULL(4) ? NO_REGISTRY_ID : PG_GETARG_INT32(4);
	schema->active = true;
	schema->created_at = GetCurrentTransactionStartTimestamp();

	if (!PG_ARGISNULL(4) && strcmp(schema->format, SCHEMA_FORMAT_AVRO) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("registry_id applies only to Avro"),
				errhint("Omit registry_id, or pass format => 'avro'."));
	if (!PG_ARGISNULL(4) && PG_GETARG_INT32(4) < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("registry_id must not be negative"),
				errhint("Pass the id that the schema registry returned."));
	return registration;
}

static bool
can_read(const SchemaVersion *reader, const SchemaVersion *writer, Violation *violation)
{
	AvroViolation avro_violation = {"", "one is an Avro schema, and the other a JSON Schema"};
	bool readable;

	if (reader->json && writer->json)
		return json_schema_can_read(reader->json, writer->json, violation);
	readable = reader->avro && writer->avro && avro_can_read(reader->avro, writer->avro, &avro_violation);
	*violation = (Violation){avro_violation.path, avro_violation.rule};
	return readable;
}

static void
check_readable(const Registration *registration, const SchemaVersion *reader, const SchemaVersion *writer,
			   const SchemaVersion *active)
{
	Violation violation;

	if (can_read(reader, writer, &violation))
		return;
	ereport(ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
			errmsg("schema of event type \"%s\" is not %s compatible with version %d",
				   registration->schema.event_type, reader->number > writer->number ? "backward" : "forward",
				   active->number),
			errdetail("A consumer of version %d might not accept an event of version %d.  At \"%s\": %s.",
					  reader->number, writer->number, violation.path, violation.rule),
			errhint("Change the schema, retire version %d with outbox_retire_schema(), or pass "
					"compatibility => 'none'.",
					active->number));
}

static void
check_compatibility(const Registration *registration, const SchemaVersion *version)
{
	const List *active_versions = versions_get_active(
		registration->outbox, stored_schema_convert_event_type(registration->schema.event_type));
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "comparison", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	ListCell *cell;

	foreach (cell, active_versions)
	{
		const SchemaVersion *active = lfirst(cell);

		/* A reactivated version may be the older of the two. */
		const SchemaVersion *newer = version->number > active->number ? version : active;
		const SchemaVersion *older = newer == version ? active : version;

		if (registration->compatibility->backward)
			check_readable(registration, newer, older, active);
		if (registration->compatibility->forward)
			check_readable(registration, older, newer, active);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static void
check_same_encoding(const StoredSchema *schema, const StoredSchema *existing)
{
	bool has_registry_id = schema->registry_id != NO_REGISTRY_ID;

	if (strcmp(schema->format, existing->format) != 0)
		ereport(ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
				errmsg("schema of event type \"%s\" is not compatible with version %d", schema->event_type,
					   existing->version),
				errdetail("One is an Avro schema, and the other a JSON Schema."),
				errhint("Pass format => '%s', or compatibility => 'none'.", existing->format));
	if (has_registry_id != (existing->registry_id != NO_REGISTRY_ID))
		ereport(ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
				errmsg("schema of event type \"%s\" is not compatible with version %d", schema->event_type,
					   existing->version),
				errdetail(
					"Only one of them has a registry_id, so only its values would have Confluent's framing."),
				has_registry_id ? errhint("Omit registry_id, or pass compatibility => 'none'.")
								: errhint("Pass the new schema's registry_id, or compatibility => 'none'."));
}

/*
 * A consumer expects one format, and Confluent's framing on every value or on none.  Retiring all versions
 * does not change that, so in that case the newest one is compared.
 */
static void
check_encoding_unchanged(const Registration *registration)
{
	const List *versions = registration->existing_versions;
	bool has_active_version = false;

	for (int i = list_length(versions) - 1; i >= 0; i--)
	{
		const StoredSchema *existing = list_nth(versions, i);

		has_active_version |= existing->active;
		if (existing->active)
			check_same_encoding(&registration->schema, existing);
	}
	if (versions != NIL && !has_active_version)
		check_same_encoding(&registration->schema, llast(versions));
}

static bool
has_same_document(const StoredSchema *a, const StoredSchema *b)
{
	return compareJsonbContainers(&a->document->root, &b->document->root) == 0;
}

/* A consumer decodes a value with the one schema that the registry has under its id. */
static void
check_registry_id_unused(const Outbox *outbox, const StoredSchema *schema)
{
	List *all_schemas = schema->registry_id == NO_REGISTRY_ID ? NIL : stored_schema_list_all(outbox);
	ListCell *cell;

	foreach (cell, all_schemas)
	{
		const StoredSchema *existing = lfirst(cell);

		if (existing->registry_id == schema->registry_id && !has_same_document(existing, schema) &&
			(existing->active || strcmp(existing->event_type, schema->event_type) == 0))
			ereport(
				ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
				errmsg("registry_id %d already belongs to another schema", schema->registry_id),
				errdetail("It is the registry_id of version %d of event type \"%s\".", existing->version,
						  existing->event_type),
				errhint(
					"Pass the id that the registry returned for this schema, or compatibility => 'none'."));
	}
}

/* A misspelt keyword, or a property outside "properties", would otherwise accept every payload silently. */
static void
report_ignored_keywords(const JsonSchema *schema)
{
	const char *ignored = json_schema_ignored_keywords(schema);

	if (ignored)
		ereport(
			WARNING, errmsg("JSON Schema has keywords that validation ignores"),
			errdetail("Ignored: %s.", ignored),
			errhint(
				"Check their spelling and location.  Start the names of custom annotations with \"x-\"."));
}

static void
check_registration(const Registration *registration)
{
	const SchemaVersion *version = version_compile(&registration->schema);

	check_compatibility(registration, version);
	if (registration->compatibility->backward || registration->compatibility->forward)
	{
		check_encoding_unchanged(registration);
		check_registry_id_unused(registration->outbox, &registration->schema);
	}
	if (version->json)
		report_ignored_keywords(version->json);
}

/* The existing version with the same format, document and registry_id, or NULL. */
static const StoredSchema *
find_identical_version(const Registration *registration)
{
	const StoredSchema *schema = &registration->schema;
	ListCell *cell;

	foreach (cell, registration->existing_versions)
	{
		const StoredSchema *existing = lfirst(cell);

		if (strcmp(existing->format, schema->format) == 0 && existing->registry_id == schema->registry_id &&
			has_same_document(existing, schema))
			return existing;
	}
	return NULL;
}

/* NULL if the event type has no such version. */
static StoredSchema *
find_version(const Outbox *outbox, const char *event_type, int32 version)
{
	List *schemas = stored_schema_list_by_event_type(outbox, event_type);
	ListCell *cell;

	foreach (cell, schemas)
		if (((StoredSchema *) lfirst(cell))->version == version)
			return lfirst(cell);
	return NULL;
}

/* Create the version, or set "active" and "compatibility" of the existing one.  "action" is the caller. */
static void
store_version(const Outbox *outbox, const StoredSchema *schema, const char *action)
{
	StoredSchema *existing;

	PreventCommandIfReadOnly(psprintf("outbox_%s()", action));
	existing = find_version(outbox, schema->event_type, schema->version);
	if (existing)
	{
		existing->active = schema->active;
		existing->compatibility = schema->compatibility;
	}
	stored_schema_write(outbox, existing ? existing : schema);
	history_add(outbox, action, NULL, psprintf("version %d of %s", schema->version, schema->event_type));
}

OUTBOX_FUNCTION(outbox_register_schema);

Datum
outbox_register_schema(PG_FUNCTION_ARGS)
{
	Registration registration = parse_registration(fcinfo);
	StoredSchema *schema = &registration.schema;
	const StoredSchema *identical;

	registration.existing_versions =
		stored_schema_list_by_event_type(registration.outbox, schema->event_type);
	identical = find_identical_version(&registration);
	if (identical)
		schema->version = identical->version;
	else if (registration.existing_versions != NIL)
		schema->version = ((StoredSchema *) llast(registration.existing_versions))->version + 1;
	else
		schema->version = 1;

	if (identical == NULL || !identical->active)
	{
		check_registration(&registration);
		store_version(registration.outbox, schema, "register_schema");
	}
	PG_RETURN_INT32(schema->version);
}

OUTBOX_FUNCTION(outbox_retire_schema);

Datum
outbox_retire_schema(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 2, OUTBOX_OWNER, SCHEMA_CHANGE_LOCK);
	char *event_type = get_event_type_argument(fcinfo);
	int32 version = DatumGetInt32(get_required_argument(fcinfo, 1, "version"));
	StoredSchema *schema = find_version(outbox, event_type, version);

	if (schema == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("event type \"%s\" has no schema of version %d", event_type, version),
				errhint("The view outbox_schemas lists the event types and their versions."));
	if (schema->active)
	{
		schema->active = false;
		store_version(outbox, schema, "retire_schema");
	}
	PG_RETURN_VOID();
}

static void
add_schema_rows(const Outbox *outbox, void *fcinfo)
{
	List *schemas = stored_schema_list_all(outbox);
	ListCell *cell;

	stored_schema_load_creation_times(outbox, schemas);
	foreach (cell, schemas)
	{
		const StoredSchema *schema = lfirst(cell);

		result_add(fcinfo, cell_outbox(outbox->relid), ARG_TEXT(schema->event_type),
				   ARG_INT4(schema->version), ARG_BOOL(schema->active), ARG_TEXT(schema->format),
				   ARG_TEXT(schema->compatibility),
				   cell_unless(schema->registry_id == NO_REGISTRY_ID, ARG_INT4(schema->registry_id)),
				   cell_time(schema->created_at), ARG(JSONBOID, JsonbPGetDatum(schema->document)));
	}
}

OUTBOX_FUNCTION(outbox_schemas);

Datum
outbox_schemas(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	inspect_outboxes(add_schema_rows, fcinfo);
	return (Datum) 0;
}
