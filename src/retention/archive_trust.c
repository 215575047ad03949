/*
 * archive_trust.c
 *		Checks that only roles with the privileges of an outbox's owner control the code of its archive.
 *
 * Triggers, defaults, constraints and the like run as that owner, who is often a superuser.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "catalog/query.h"
#include "miscadmin.h"
#include "retention/archive_trust.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

/*
 * An object that table $1 uses and whose owner lacks the privileges of role $2.  From each object the search
 * follows its parts (partitions, triggers, defaults, constraints, indexes, rules, policies), the functions,
 * operators and types that it references, and the tables that a rule references.  A type counts because its
 * owner can add constraints and casts.
 */
static const char find_untrusted_object[] =
	"WITH RECURSIVE used (classid, objid) AS ("
	"  SELECT 'pg_class'::regclass::oid, $1"
	"  UNION SELECT next.* FROM used, LATERAL ("
	"    SELECT d.classid, d.objid FROM pg_depend d"
	"    WHERE d.refclassid = used.classid AND d.refobjid = used.objid AND d.deptype IN ('a', 'i')"
	"    UNION ALL SELECT d.refclassid, d.refobjid FROM pg_depend d"
	"    WHERE d.classid = used.classid AND d.objid = used.objid AND d.deptype = 'n'"
	"    AND (d.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass, 'pg_type'::regclass)"
	"         OR d.refclassid = 'pg_class'::regclass AND d.classid = 'pg_rewrite'::regclass)) next) "
	"SELECT classid, objid FROM used "
	"WHERE NOT pg_has_role(CASE classid"
	"  WHEN 'pg_proc'::regclass THEN (SELECT proowner FROM pg_proc WHERE oid = objid)"
	"  WHEN 'pg_operator'::regclass THEN (SELECT oprowner FROM pg_operator WHERE oid = objid)"
	"  WHEN 'pg_type'::regclass THEN (SELECT typowner FROM pg_type WHERE oid = objid)"
	"  WHEN 'pg_class'::regclass THEN (SELECT relowner FROM pg_class WHERE oid = objid) END, $2, 'USAGE') "
	"LIMIT 1";

static bool
has_user_triggers(Relation table)
{
	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
		if (!table->trigdesc->triggers[i].tgisinternal)
			return true;
	return false;
}

/* The name of a role with fewer rights than the outbox's owner that may create triggers; NULL if none may. */
static const char *
find_untrusted_trigger_grantee(const Outbox *outbox, Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	bool isnull;
	Datum stored;
	Acl *acl;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	stored = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relacl, &isnull);
	acl = isnull ? NULL : DatumGetAclP(stored);
	for (int i = 0; acl && i < ACL_NUM(acl); i++)
	{
		const AclItem *item = &ACL_DAT(acl)[i];

		if (!(ACLITEM_GET_PRIVS(*item) & ACL_TRIGGER))
			continue;
		if (item->ai_grantee == ACL_ID_PUBLIC)
			return "PUBLIC";
		if (!has_privs_of_role(item->ai_grantee, outbox->owner))
			return quote_identifier(GetUserNameFromId(item->ai_grantee, false));
	}
	return NULL;
}

void
archive_trust_check_table(const Outbox *outbox, Relation table, const char *name)
{
	const char *grantee;

	if (!has_privs_of_role(table->rd_rel->relowner, outbox->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the owner of archive table %s lacks the privileges of the outbox's owner", name),
				errhint("Its triggers and defaults would run with them.  Run ALTER TABLE %s OWNER TO %s.",
						name, quote_identifier(GetUserNameFromId(outbox->owner, false))));

	grantee =
		has_user_triggers(table) ? find_untrusted_trigger_grantee(outbox, RelationGetRelid(table)) : NULL;
	if (grantee)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("archive table %s has triggers that %s may have made", name, grantee),
			errhint(
				"They would run as the outbox's owner.  Review them, and run REVOKE TRIGGER ON %s FROM %s.",
				name, grantee));
}

/*
 * ALTER ... OWNER TO rejects an array type and a relation's row type: use the element type or the relation.
 */
static ObjectAddress
get_alterable_object(Oid classid, Oid objid)
{
	if (classid == TypeRelationId)
	{
		Oid element_type = get_element_type(objid);
		Oid relid;

		if (OidIsValid(element_type))
			objid = element_type;
		relid = get_typ_typrelid(objid);
		if (OidIsValid(relid) && get_rel_relkind(relid) != RELKIND_COMPOSITE_TYPE)
			return (ObjectAddress){RelationRelationId, relid, 0};
	}
	return (ObjectAddress){classid, objid, 0};
}

static Oid
get_oid_column(Rows rows, int column)
{
	bool isnull;

	return DatumGetObjectId(rows_get_datum(rows, 0, column, &isnull));
}

void
archive_trust_check_dependencies(const Outbox *outbox, Relation table, const char *name)
{
	Rows rows = server_query(find_untrusted_object, ARG_OID(RelationGetRelid(table)), ARG_OID(outbox->owner));
	ObjectAddress object;
	char *type;
	char *identity;

	if (rows.count == 0)
		return;
	object = get_alterable_object(get_oid_column(rows, 0), get_oid_column(rows, 1));
	type = getObjectTypeDescription(&object, false);
	identity = getObjectIdentity(&object, false);
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("archive table %s uses %s %s, whose owner lacks the privileges of the outbox's owner",
				   name, type, identity),
			errhint("That role could have code run as the outbox's owner.  Review the object, and run "
					"ALTER %s %s OWNER TO %s.",
					asc_toupper(type, strlen(type)), identity,
					quote_identifier(GetUserNameFromId(outbox->owner, false))));
}
