/*
 * private_access.c
 *		The owner and the privileges of the private schema and its tables.
 *
 * Default privileges, a restore, or a script that grants on every table would each let a role read events,
 * alter them, or attach a trigger.  Such a grant or trigger is removed rather than refused, so that the
 * restore or the script completes.
 *
 * The owner of a function is left alone.  The extension never calls a binding, and a SECURITY DEFINER
 * function that a dump brought along must not become a superuser's.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/binding.h"
#include "catalog/dependency.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace.h"
#include "catalog/private_access.h"
#include "catalog/query.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Each query lists the roles, other than the owner, that have a privilege besides the permitted one. */
static const char table_grantees[] =
	"SELECT DISTINCT grantee::bigint FROM pg_class c, LATERAL (SELECT relacl UNION ALL "
	"SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) acls (acl), aclexplode(acl) "
	"WHERE c.oid = $1 AND grantee <> relowner "
	"AND (grantee IS DISTINCT FROM $2 OR privilege_type <> 'SELECT' OR is_grantable)";

static const char schema_grantees[] = "SELECT DISTINCT grantee::bigint FROM pg_namespace, aclexplode(nspacl) "
									  "WHERE oid = $1 AND grantee <> nspowner AND privilege_type <> 'USAGE'";

static const char *
quote_role(Oid role)
{
	return OidIsValid(role) ? quote_identifier(GetUserNameFromId(role, false)) : "PUBLIC";
}

/* The role that may read the table, or InvalidOid.  A restored table has none until it has a binding. */
static Oid
find_reader(Oid relid)
{
	Oid binding = binding_find(relid);

	if (OidIsValid(binding))
		return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(binding_get_outbox(binding)));
	return strcmp(get_rel_name(relid), "claims") == 0 ? ROLE_PG_DATABASE_OWNER : InvalidOid;
}

/* After a restore or pg_upgrade the owner can be another superuser than the extension's, which does no harm.
 */
static bool
is_trusted_owner(Oid owner)
{
	return owner == extension_get()->owner || superuser_arg(owner);
}

static Oid
get_table_owner(Oid relid)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relid));
}

static void
reset_owner(const char *object, Oid owner, bool warn)
{
	if (is_trusted_owner(owner))
		return;
	if (warn)
		ereport(WARNING, errcode(ERRCODE_WARNING_PRIVILEGE_NOT_GRANTED),
				errmsg("role %s cannot own private %s", quote_role(owner), object),
				errdetail("It belongs to the owner of the outbox extension."),
				errhint("Change the owner of the outbox instead, with ALTER FOREIGN TABLE."));
	server_command(psprintf("ALTER %s OWNER TO %s", object, quote_role(extension_get()->owner)));
}

static Rows
list_triggers(Oid relid)
{
	return server_query("SELECT quote_ident(tgname) FROM pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal",
						ARG_OID(relid));
}

static void
drop_triggers(Oid relid, const char *table)
{
	Rows triggers = list_triggers(relid);

	for (int64 i = 0; i < triggers.count; i++)
	{
		ereport(WARNING, errcode(ERRCODE_WARNING_PRIVILEGE_NOT_GRANTED),
				errmsg("trigger %s on private table %s was dropped", rows_get_text(triggers, i, 0), table),
				errhint("Exclude the schema " PRIVATE_SCHEMA " from tools that alter every table."));
		server_command(psprintf("DROP TRIGGER %s ON %s", rows_get_text(triggers, i, 0), table));
	}
}

static void
report_revocation(const char *object, Oid grantee)
{
	ereport(WARNING, errcode(ERRCODE_WARNING_PRIVILEGE_NOT_GRANTED),
			errmsg("privileges of %s on private %s were revoked", quote_role(grantee), object),
			errhint("Grant privileges on the outbox instead.  For backups and logical replication, grant the "
					"role pg_read_all_data."));
}

static void
reset_table(Oid relid, bool warn)
{
	char *table = quote_qualified_identifier(PRIVATE_SCHEMA, get_rel_name(relid));
	char *object = psprintf("table %s", table);
	Oid reader = find_reader(relid);
	Rows grantees;

	drop_triggers(relid, table);
	reset_owner(object, get_table_owner(relid), warn);
	grantees =
		server_query(table_grantees, ARG_OID(relid), OidIsValid(reader) ? ARG_OID(reader) : ARG_NULL(OIDOID));
	for (int64 i = 0; i < grantees.count; i++)
	{
		Oid grantee = (Oid) rows_get_int64(grantees, i, 0);

		if (warn)
			report_revocation(object, grantee);
		server_command(psprintf("REVOKE ALL ON %s FROM %s CASCADE", object, quote_role(grantee)));
	}

	/* Not by pg_class_aclcheck(), for which membership of pg_read_all_data would do until it is revoked. */
	if (OidIsValid(reader) && reader != extension_get()->owner &&
		server_query("SELECT FROM pg_class, aclexplode(relacl) WHERE oid = $1 AND grantee = $2",
					 ARG_OID(relid), ARG_OID(reader))
				.count == 0)
		server_command(psprintf("GRANT SELECT ON %s TO %s", object, quote_role(reader)));
}

void
private_access_reset_table(Oid relid, bool warn)
{
	static bool in_progress;
	bool in_extension_script = creating_extension;

	/* Its own statements fire the event trigger that calls it. */
	if (in_progress)
		return;
	PG_TRY();
	{
		in_progress = true;

		/* An extension's script records each ACL in pg_init_privs, and pg_dump would then omit the grant. */
		creating_extension &= OidIsValid(getExtensionOfObject(RelationRelationId, relid));
		reset_table(relid, warn);
	}
	PG_FINALLY();
	{
		in_progress = false;
		creating_extension = in_extension_script;
	}
	PG_END_TRY();
}

void
private_access_reset_schema(bool warn)
{
	const char *object = "schema " PRIVATE_SCHEMA;
	Oid schema = extension_get()->private_schema;
	Rows grantees;

	reset_owner(object, GetSysCacheOid1(NAMESPACEOID, Anum_pg_namespace_nspowner, ObjectIdGetDatum(schema)),
				warn);
	grantees = server_query(schema_grantees, ARG_OID(schema));
	for (int64 i = 0; i < grantees.count; i++)
	{
		Oid grantee = (Oid) rows_get_int64(grantees, i, 0);

		if (warn)
			report_revocation(object, grantee);
		server_command(psprintf("REVOKE CREATE ON %s FROM %s CASCADE", object, quote_role(grantee)));
	}
}

bool
private_access_needs_exclusive_lock(Oid relid)
{
	return !is_trusted_owner(get_table_owner(relid)) || list_triggers(relid).count > 0;
}

List *
private_access_list_tables(void)
{
	Rows rows = server_query("SELECT oid::bigint FROM pg_class WHERE relnamespace = $1 AND relkind = 'r'",
							 ARG_OID(extension_get()->private_schema));
	List *relids = NIL;

	for (int64 i = 0; i < rows.count; i++)
		relids = lappend_oid(relids, (Oid) rows_get_int64(rows, i, 0));
	return relids;
}
