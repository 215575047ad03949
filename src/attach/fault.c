/*
 * fault.c
 *		Finds attached tables that do not send each row.
 *
 * Faults are derived from the catalogs whenever they are asked for, so it does not matter which DDL caused
 * them, or under which version of the extension.  No table is locked, because monitoring must not wait for a
 * migration; any object can therefore disappear between two lookups.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/table.h"
#include "attach/attachment.h"
#include "attach/fault.h"
#include "catalog/outbox.h"
#include "catalog/partition.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteDefine.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

/* Views and rules can form a cycle. */
#define MAX_REDIRECTION_DEPTH 16

#define BACKLOG_HINT "  To send the rows that it has missed, call outbox_attach() with a backlog instead."

static bool is_sending_target(Oid relid, int depth);

static const AttachFault *
make_fault(Oid relid, bool stops_events, const char *cause, const char *hint)
{
	AttachFault *fault = palloc(sizeof(AttachFault));

	*fault = (AttachFault){relid, cause, hint, stops_events};
	return fault;
}

static char *
quote_table_literal(Oid relid)
{
	return quote_literal_cstr(attachment_get_table_name(relid));
}

static char *
format_reattach_hint(Oid relid)
{
	return psprintf("Run SELECT outbox_attach(source, mapping, outbox => outbox) FROM outbox_attachments "
					"WHERE source = %s::regclass.",
					quote_table_literal(relid));
}

/* True if the table has an enabled row trigger on INSERT with this timing, other than an attachment's. */
static bool
has_insert_trigger(Oid relid, int16 timing)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	bool found = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while (!found && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

		found = TRIGGER_TYPE_MATCHES(trigger->tgtype, TRIGGER_TYPE_ROW, timing, TRIGGER_TYPE_INSERT) &&
				trigger->tgenabled != TRIGGER_DISABLED && trigger->tgfoid != attachment_get_function();
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* The relation that a rule's action inserts into, or that a view's inserts go to.  InvalidOid if none. */
static Oid
get_query_target(const Query *query)
{
	Index target = query->resultRelation;

	if (query->commandType == CMD_SELECT && list_length(query->jointree->fromlist) == 1 &&
		IsA(linitial(query->jointree->fromlist), RangeTblRef))
		target = linitial_node(RangeTblRef, query->jointree->fromlist)->rtindex;
	else if (query->commandType != CMD_INSERT)
		return InvalidOid;
	return rt_fetch(target, query->rtable)->relid;
}

static bool
has_sending_action(const List *actions, CmdType command, int depth)
{
	ListCell *cell;

	foreach (cell, actions)
		if (lfirst_node(Query, cell)->commandType == command &&
			is_sending_target(get_query_target(lfirst(cell)), depth + 1))
			return true;
	return false;
}

/*
 * The name of a rule that directs the relation's inserts to where they do not emit, or NULL.  That includes
 * a view's SELECT rule, unless an unconditional INSERT rule overrides it.
 */
static char *
find_diverting_rule(Oid relid, int depth)
{
	Relation catalog = table_open(RewriteRelationId, AccessShareLock);
	char *insert_rule = NULL;
	char *select_rule = NULL;
	bool overridden = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_rewrite_ev_class, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, RewriteRelRulenameIndexId, true, NULL, 1, &key);
	while (insert_rule == NULL && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_rewrite rule = (Form_pg_rewrite) GETSTRUCT(tuple);
		CmdType command = rule->ev_type - '0';
		bool isnull;
		Datum actions = heap_getattr(tuple, Anum_pg_rewrite_ev_action, RelationGetDescr(catalog), &isnull);
		Datum condition = heap_getattr(tuple, Anum_pg_rewrite_ev_qual, RelationGetDescr(catalog), &isnull);

		if (!rule->is_instead || rule->ev_enabled == RULE_DISABLED ||
			(command != CMD_INSERT && command != CMD_SELECT))
			continue;
		overridden |= command == CMD_INSERT && stringToNode(TextDatumGetCString(condition)) == NULL;
		if (!has_sending_action(stringToNode(TextDatumGetCString(actions)), command, depth))
			*(command == CMD_INSERT ? &insert_rule : &select_rule) = pstrdup(NameStr(rule->rulename));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return insert_rule || overridden ? insert_rule : select_rule;
}

/* True if rows inserted into the relation reach an outbox or an attached table, whatever that table's faults.
 */
static bool
is_sending_target(Oid relid, int depth)
{
	List *ancestors;
	ListCell *cell;

	CHECK_FOR_INTERRUPTS();
	if (!OidIsValid(relid) || depth > MAX_REDIRECTION_DEPTH)
		return false;
	if (get_rel_relkind(relid) == RELKIND_VIEW)
		return !has_insert_trigger(relid, TRIGGER_TYPE_INSTEAD) && find_diverting_rule(relid, depth) == NULL;
	if (extension_is_outbox(relid))
		return true;

	ancestors = lcons_oid(relid, get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL);
	foreach (cell, ancestors)
		if (attachment_read(lfirst_oid(cell)).stored != NULL)
			return true;
	return false;
}

/* "member" is the attached table or one of its partitions. */
static const AttachFault *
find_trigger_fault(Oid relid, Oid member, const AttachTrigger *trigger, bool emits)
{
	char *table = attachment_get_table_name(member);
	const char *effect = emits ? "sent" : "marked";

	if (!OidIsValid(trigger->oid))
		return make_fault(
			relid, emits,
			psprintf("rows of attached table %s are not %s because its trigger \"%s\" is missing", table,
					 effect, emits ? EMIT_TRIGGER : MARK_TRIGGER),
			psprintf("%s%s", format_reattach_hint(relid),
					 emits ? "  Add a backlog to send the rows that it has missed." : ""));
	if (trigger->conditional)
		return make_fault(
			relid, emits,
			psprintf("rows of attached table %s may not be %s because its trigger \"%s\" has a WHEN "
					 "condition",
					 table, effect, trigger->name),
			format_reattach_hint(relid));
	if (!attachment_trigger_is_enabled(trigger))
		return make_fault(
			relid, emits,
			psprintf("rows of attached table %s are not %s because its trigger \"%s\" is %s", table, effect,
					 trigger->name,
					 trigger->enabled == TRIGGER_DISABLED ? "disabled" : "enabled only for replicas"),
			psprintf("Run ALTER TABLE %s ENABLE ALWAYS TRIGGER %s.%s", table, quote_identifier(trigger->name),
					 emits ? BACKLOG_HINT : ""));
	return NULL;
}

static const AttachFault *
find_member_fault(Oid relid, Oid member, bool has_mark)
{
	Attachment attachment = attachment_read(member);
	const AttachFault *fault = find_trigger_fault(relid, member, &attachment.emit_trigger, true);
	char *rule = fault ? NULL : find_diverting_rule(member, 0);

	if (rule)
		return make_fault(relid, true,
						  psprintf("rule \"%s\" diverts inserts from attached table %s", rule,
								   attachment_get_table_name(member)),
						  psprintf("Run DROP RULE %s ON %s, or attach the table that the rule inserts into.",
								   quote_identifier(rule), attachment_get_table_name(member)));
	return fault || !has_mark ? fault : find_trigger_fault(relid, member, &attachment.mark_trigger, false);
}

/* Partitioning by inheritance: a BEFORE trigger inserts each row into a child, which has no copy of ours. */
static const AttachFault *
find_child_fault(Oid relid)
{
	List *children =
		has_insert_trigger(relid, TRIGGER_TYPE_BEFORE) ? find_inheritance_children(relid, NoLock) : NIL;
	ListCell *cell;

	foreach (cell, children)
		if (!is_sending_target(lfirst_oid(cell), 0))
			return make_fault(
				relid, true,
				psprintf(
					"a trigger of attached table %s can divert rows to its child %s, which is not attached",
					attachment_get_table_name(relid), attachment_get_table_name(lfirst_oid(cell))),
				psprintf("Attach %1$s too, or run ALTER TABLE %1$s NO INHERIT %2$s.",
						 attachment_get_table_name(lfirst_oid(cell)), attachment_get_table_name(relid)));
	return NULL;
}

static Oid
get_table_owner(Oid relid)
{
	return GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relid));
}

static const AttachFault *
find_owner_fault(Oid relid, Oid outbox)
{
	Oid owner = get_table_owner(relid);
	char *owner_name = GetUserNameFromId(owner, true);
	bool missing = false;

	if (owner_name == NULL || pg_class_aclcheck_ext(outbox, owner, ACL_INSERT, &missing) == ACLCHECK_OK)
		return NULL;
	return make_fault(relid, true,
					  psprintf("inserts into attached table %s fail because its owner may not insert into %s",
							   attachment_get_table_name(relid), attachment_get_table_name(outbox)),
					  psprintf("Run GRANT INSERT ON %s TO %s.", attachment_get_table_name(outbox),
							   quote_identifier(owner_name)));
}

/* True if a role that does not have the privileges of the table's owner may create triggers on it. */
static bool
has_trigger_grant(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool found = false;
	bool isnull;
	Datum stored;
	Acl *acl;

	if (!HeapTupleIsValid(tuple))
		return false;
	stored = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relacl, &isnull);
	acl = isnull ? NULL : DatumGetAclP(stored);
	for (int i = 0; acl && i < ACL_NUM(acl); i++)
	{
		const AclItem *item = &ACL_DAT(acl)[i];

		found |= (ACLITEM_GET_PRIVS(*item) & ACL_TRIGGER) &&
				 (item->ai_grantee == ACL_ID_PUBLIC ||
				  !has_privs_of_role(item->ai_grantee, ((Form_pg_class) GETSTRUCT(tuple))->relowner));
	}
	ReleaseSysCache(tuple);
	return found;
}

/*
 * Version 1.0 let any role with the privilege TRIGGER create these triggers, and PostgreSQL does not record
 * who did.  But only the owner can have run ENABLE ALWAYS.
 */
static const AttachFault *
find_authorship_fault(Oid relid, const Attachment *attachment, const Mapping *mapping)
{
	char *table = attachment_get_table_name(relid);

	if (list_length(attachment->triggers) != 2 + (mapping->marks != NIL) + (mapping->where != NULL) ||
		(get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE) !=
			(TRIGGER_FOR_DELETE(attachment->emit_trigger.type) != 0))
		return make_fault(
			relid, false,
			psprintf("attached table %s has triggers that outbox_attach() did not create", table),
			psprintf("Review its mapping in outbox_attachments.  %s", format_reattach_hint(relid)));
	if (attachment->emit_trigger.enabled != TRIGGER_FIRES_ALWAYS && has_trigger_grant(relid))
		return make_fault(
			relid, false, psprintf("table %s may have been attached by a role other than its owner", table),
			psprintf(
				"Review its mapping in outbox_attachments.  To keep it, attach the table again or revoke "
				"TRIGGER on it from other roles.  Otherwise run SELECT outbox_detach(%s).",
				quote_table_literal(relid)));
	return NULL;
}

/* The table has a mapping trigger.  A fault that stops events takes precedence. */
static const AttachFault *
find_table_fault(Oid relid, const Attachment *attachment)
{
	const Mapping *mapping = attachment_try_load_mapping(attachment);
	bool partitioned = get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE;
	List *members = partitioned ? find_all_inheritors(relid, NoLock, NULL) : list_make1_oid(relid);
	const AttachFault *minor_fault = NULL;
	const AttachFault *fault;
	bool has_mark;
	ListCell *cell;

	if (mapping == NULL || !extension_is_outbox(attachment->outbox))
		return fault_describe_missing_mapping(relid);
	if (mapping->where && mapping->condition == NULL)
		return fault_describe_missing_condition(relid);
	has_mark = mapping->marks != NIL;

	foreach (cell, members)
	{
		CHECK_FOR_INTERRUPTS();
		fault = find_member_fault(relid, lfirst_oid(cell), has_mark);
		if (fault && fault->stops_events)
			return fault;
		minor_fault = minor_fault ? minor_fault : fault;
	}
	fault = find_owner_fault(relid, attachment->outbox);
	if (fault == NULL && !partitioned)
		fault = find_child_fault(relid);
	if (fault == NULL)
		fault = minor_fault;
	return fault ? fault : find_authorship_fault(relid, attachment, mapping);
}

static const AttachFault *
describe_unattached_name(Oid relid, const ReservedName *name)
{
	char kind = get_rel_relkind(relid);
	Oid outbox = names_get_outbox(name);
	char *literal = quote_table_literal(relid);
	char *remedy = kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE
					   ? psprintf("Run SELECT outbox_attach(%s, %s, outbox => %s).", literal,
								  quote_literal_cstr(name->mapping), quote_table_literal(outbox))
					   : pstrdup("Make it a view that passes inserts on to an attached table.");

	return make_fault(
		relid, true,
		psprintf("%s has lost its mapping to outbox %s, or has replaced a table that had one",
				 attachment_get_table_name(relid), attachment_get_table_name(outbox)),
		psprintf("%s  If its rows are not to be sent, run SELECT outbox_detach(%s).", remedy, literal));
}

const AttachFault *
fault_find_for_relation(Oid relid, const ReservedName *name)
{
	Attachment attachment = attachment_read(relid);
	char kind = get_rel_relkind(relid);

	if (attachment.stored)
		return find_table_fault(relid, &attachment);
	if (name == NULL || is_sending_target(relid, 0) ||
		(kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_VIEW &&
		 kind != RELKIND_FOREIGN_TABLE))
		return NULL;
	return describe_unattached_name(relid, name);
}

bool
fault_is_emitting(Oid relid)
{
	const AttachFault *fault = fault_find_for_relation(relid, NULL);

	return attachment_read(relid).stored != NULL && (fault == NULL || !fault->stops_events);
}

/* A commit between two lookups can look like a fault, so a fault must be found twice. */
static List *
add_fault(List *faults, Oid relid, const ReservedName *name)
{
	const AttachFault *fault = fault_find_for_relation(relid, name);

	if (fault == NULL)
		return faults;
	AcceptInvalidationMessages();
	fault = fault_find_for_relation(relid, name);
	return fault ? lappend(faults, unconstify(AttachFault *, fault)) : faults;
}

List *
fault_list_for_outbox(Oid outbox)
{
	List *relids = attachment_list_tables(outbox);
	List *names = names_read(outbox);
	List *faults = NIL;
	ListCell *cell;

	foreach (cell, relids)
		faults = add_fault(faults, lfirst_oid(cell), NULL);
	foreach (cell, names)
	{
		Oid relid = names_resolve(lfirst(cell));

		if (OidIsValid(relid) && attachment_read(relid).stored == NULL)
			faults = add_fault(faults, relid, lfirst(cell));
	}
	return faults;
}

static const ReservedName *
find_stored_name(Oid relid)
{
	ReservedName current = names_get_current(relid);
	List *outboxes = extension_list_outboxes();
	ListCell *outbox;
	ListCell *cell;

	foreach (outbox, outboxes)
	{
		List *names = names_read(lfirst_oid(outbox));

		foreach (cell, names)
			if (names_equal(lfirst(cell), &current))
				return lfirst(cell);
	}
	return NULL;
}

List *
fault_list_without_outbox(void)
{
	List *relids = attachment_list_tables(InvalidOid);
	List *faults = NIL;
	ListCell *cell;

	foreach (cell, relids)
	{
		Oid relid = lfirst_oid(cell);

		if (!extension_is_outbox(attachment_read(relid).outbox) && find_stored_name(relid) == NULL &&
			(has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) ||
			 has_privs_of_role(GetUserId(), get_table_owner(relid))))
			faults = lappend(faults, unconstify(AttachFault *, fault_describe_missing_mapping(relid)));
	}
	return faults;
}

const AttachFault *
fault_describe_missing_mapping(Oid relid)
{
	const ReservedName *name = find_stored_name(relid);

	if (name)
		return describe_unattached_name(relid, name);
	return make_fault(
		relid, true, psprintf("attached table %s has lost its mapping", attachment_get_table_name(relid)),
		"Its outbox or its trigger \"" MAPPING_TRIGGER "\" was dropped, replaced or not restored.  "
		"Call outbox_attach() again, or outbox_detach() to insert without emitting.");
}

const AttachFault *
fault_describe_missing_condition(Oid relid)
{
	return make_fault(
		relid, true,
		psprintf("inserts into attached table %s fail because its trigger \"" CONDITION_TRIGGER
				 "\", which holds the condition \"where\", is missing",
				 attachment_get_table_name(relid)),
		psprintf("%s  First create again any function or type of the condition that was dropped.",
				 format_reattach_hint(relid)));
}

void
fault_raise(const AttachFault *fault)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("%s", fault->cause),
			errhint("%s", fault->hint));
}
