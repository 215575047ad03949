/*
 * names.c
 *		Table names that have lost their attachment other than by outbox_detach().
 *
 * The application goes on inserting into such a name, so it must outlast the table.  Each outbox keeps its
 * names as a JSON array in a security label.  A label is transactional, is dumped with the schema, goes with
 * the outbox, is not replicated logically, and can be written without blocking an emit.
 */
#include "postgres.h"

#include "compat.h"

#include "attach/names.h"
#include "attach/session.h"
#include "catalog/namespace.h"
#include "catalog/outbox.h"
#include "catalog/pg_database.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_namespace.h"
#include "commands/seclabel.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "util/input.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"

#define LABEL_PROVIDER "outbox"

/* Beyond this number, the oldest names that no relation has are released. */
#define MAX_RESERVED_NAMES 256

static char *
get_string_member(const JsonbValue *object, const char *key)
{
	JsonbValue *value = NULL;

	if (object->type == jbvBinary && JsonContainerIsObject(object->val.binary.data))
		value = getKeyJsonValueFromContainer(object->val.binary.data, key, (int) strlen(key), NULL);
	return value && value->type == jbvString ? input_get_json_text(value) : NULL;
}

static bool
is_valid_name(const char *schema, const char *table)
{
	return schema && table && strlen(schema) < NAMEDATALEN && strlen(table) < NAMEDATALEN;
}

/* NIL if the label is NULL or malformed. */
static List *
parse_label(Oid outbox, const char *label)
{
	List *names = NIL;
	JsonbContainer *array;
	Datum parsed;

	if (label == NULL || !input_try_call(jsonb_in, CStringGetDatum(label), &parsed))
		return NIL;
	array = &DatumGetJsonbP(parsed)->root;
	for (uint32 i = 0; JsonContainerIsArray(array) && i < JsonContainerSize(array); i++)
	{
		JsonbValue *element = getIthJsonbValueFromContainer(array, i);
		ReservedName *name = palloc(sizeof(ReservedName));
		const char *last_id = get_string_member(element, "last_id");

		CHECK_FOR_INTERRUPTS();
		*name = (ReservedName){.schema = get_string_member(element, "schema"),
							   .table = get_string_member(element, "table"),
							   .outbox = outbox,
							   .mapping = get_string_member(element, "mapping"),
							   .new_schema = get_string_member(element, "new_schema"),
							   .new_table = get_string_member(element, "new_table"),
							   .has_numeric_id = last_id != NULL,
							   .last_id = last_id ? strtoi64(last_id, NULL, 10) : 0,
							   .is_from_label = true};
		if (!is_valid_name(name->schema, name->table) || name->mapping == NULL ||
			(name->new_table && !is_valid_name(name->new_schema, name->new_table)))
			return NIL;
		names = lappend(names, name);
	}
	return names;
}

/* A reserved name restricts the DDL of others, so it takes the privilege to occupy that name with a table. */
static bool
can_reserve_name(const ReservedName *name)
{
	Oid schema = get_namespace_oid(name->schema, true);
	Oid relid = names_resolve(name);

	if (OidIsValid(relid))
		return object_ownercheck(RelationRelationId, relid, GetUserId());
	if (OidIsValid(schema))
		return object_aclcheck(NamespaceRelationId, schema, GetUserId(), ACL_CREATE) == ACLCHECK_OK;
	return object_ownercheck(DatabaseRelationId, MyDatabaseId, GetUserId());
}

/* SECURITY LABEL, as in a dump.  PostgreSQL has checked that the user owns the object. */
static void
check_label(const ObjectAddress *object, const char *label)
{
	List *names = parse_label(object->objectId, label);
	ListCell *cell;

	if (object->classId != RelationRelationId || object->objectSubId != 0 ||
		!extension_is_outbox(object->objectId) || (label && names == NIL))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid security label for provider \"%s\"", LABEL_PROVIDER),
			errhint("The extension sets this label on outboxes by itself.  Name another provider with FOR."));
	foreach (cell, names)
	{
		const ReservedName *name = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (!can_reserve_name(name) && !session_is_superuser_restore())
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied to reserve the table name %s",
						   quote_qualified_identifier(name->schema, name->table)),
					errhint("Restore as a superuser, or with --no-security-labels."));
	}
	names_lock(object->objectId);
}

void
names_register_label_provider(void)
{
	register_label_provider(LABEL_PROVIDER, check_label);
}

List *
names_read(Oid outbox)
{
	ObjectAddress address;

	ObjectAddressSet(address, RelationRelationId, outbox);
	return parse_label(outbox, GetSecurityLabel(&address, LABEL_PROVIDER));
}

bool
names_lock(Oid outbox)
{
	LockRelationOid(outbox, AccessShareLock);
	LockDatabaseObject(RelationRelationId, outbox, 0, ExclusiveLock);
	return extension_is_outbox(outbox);
}

static void
append_member(StringInfo label, const char *key, const char *value)
{
	appendStringInfo(label, ", \"%s\": ", key);
	escape_json(label, value);
}

static void
append_name(StringInfo label, const ReservedName *name)
{
	appendStringInfo(label, "%s{\"schema\": ", label->len > 0 ? ", " : "");
	escape_json(label, name->schema);
	append_member(label, "table", name->table);
	append_member(label, "mapping", name->mapping);
	if (name->new_table)
	{
		append_member(label, "new_schema", name->new_schema);
		append_member(label, "new_table", name->new_table);
	}
	if (name->has_numeric_id)
		append_member(label, "last_id", psprintf(INT64_FORMAT, name->last_id));
	appendStringInfoChar(label, '}');
}

void
names_write(Oid outbox, const List *names)
{
	int excess_count = list_length(names) - MAX_RESERVED_NAMES;
	StringInfo label = makeStringInfo();
	StringInfo evicted = makeStringInfo();
	ObjectAddress address;
	ListCell *cell;

	foreach (cell, names)
	{
		const ReservedName *name = lfirst(cell);

		if (excess_count > 0 && !OidIsValid(names_resolve(name)))
		{
			excess_count--;
			appendStringInfo(evicted, "%s%s", evicted->len > 0 ? ", " : "",
							 quote_qualified_identifier(name->schema, name->table));
		}
		else
			append_name(label, name);
	}
	if (evicted->len > 0)
		ereport(
			WARNING,
			errmsg("outbox \"%s\" has released its oldest reserved table names, to stay within %d",
				   get_rel_name(outbox), MAX_RESERVED_NAMES),
			errdetail("A table that is not attached can now take these names: %s.", evicted->data),
			errhint("Call outbox_detach() before you drop or rename a table whose name is no longer used."));
	ObjectAddressSet(address, RelationRelationId, outbox);
	SetSecurityLabel(&address, LABEL_PROVIDER, names ? psprintf("[%s]", label->data) : NULL);
}

Oid
names_resolve(const ReservedName *name)
{
	return name->table ? get_relname_relid(name->table, get_namespace_oid(name->schema, true)) : InvalidOid;
}

ReservedName
names_get_new_name(const ReservedName *name)
{
	return (ReservedName){.schema = name->new_schema, .table = name->new_table};
}

/* If the table has left its schema together with the outbox, the schema's new outbox replaces that one too.
 */
Oid
names_get_outbox(const ReservedName *name)
{
	ReservedName outbox_name = names_get_current(name->outbox);
	Oid replacement;

	if (name->new_table == NULL || outbox_name.table == NULL ||
		strcmp(name->new_schema, outbox_name.schema) != 0)
		return name->outbox;
	outbox_name.schema = name->schema;
	replacement = names_resolve(&outbox_name);
	return extension_is_outbox(replacement) ? replacement : name->outbox;
}

bool
names_equal(const ReservedName *a, const ReservedName *b)
{
	return a->table && b->table && strcmp(a->table, b->table) == 0 && strcmp(a->schema, b->schema) == 0;
}

ReservedName
names_get_current(Oid relid)
{
	ReservedName name = {get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid)};

	return name.schema && name.table ? name : (ReservedName){0};
}
