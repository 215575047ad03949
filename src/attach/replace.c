/*
 * replace.c
 *		Keeps a relation that is not attached from silently replacing an attached table.
 *
 * An attachment belongs to a table, but the application inserts into a name.  So:
 *
 * 1. Changes to names and to attachments are recorded as they happen (change_log.c), and checked only at
 *	  commit.  Until then a migration may copy rows, swap names and attach in any order, and pg-osc may
 *	  recreate the triggers.
 * 2. A name that has lost its attachment, other than by outbox_detach(), is reserved (names.c).
 * 3. If a relation has taken a reserved name and its rows would not be sent, the commit fails.
 * 4. An empty table that takes a name which an earlier transaction vacated gets a trigger that fails inserts
 *	  instead, so that DROP TABLE, CREATE TABLE and outbox_attach() can be three transactions.
 *
 * A dump creates triggers last, so steps 3 and 4 do not apply to it.  fault.c reports what remains.
 */
#include "postgres.h"

#include "compat.h"

#include "access/table.h"
#include "access/xact.h"
#include "attach/attachment.h"
#include "attach/change_log.h"
#include "attach/fault.h"
#include "attach/id_check.h"
#include "attach/replace.h"
#include "attach/row_converter.h"
#include "attach/session.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/outbox.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

static bool
is_attached(Oid relid)
{
	return attachment_read(relid).stored != NULL;
}

static ReservedName *
copy_name(const ReservedName *name)
{
	ReservedName *copy = palloc(sizeof(ReservedName));

	*copy = *name;
	return copy;
}

/*
 * True for a table that this transaction has both attached and renamed to the name of another attached table.
 * The application has never used its former name, and the next migration needs that.
 */
static bool
is_shadow_table(const Change *change)
{
	ReservedName current;

	if (change_log_find_relation(change->object)->was_attached || OidIsValid(names_resolve(&change->name)))
		return false;
	current = names_get_current(change->object);
	return change_log_find_name(&current)->attachments != NIL;
}

/* The change by which this transaction may have taken the name from an attached table, or NULL. */
static const Change *
find_reserving_change(const ReservedName *name)
{
	const List *attachments = change_log_find_name(name)->attachments;
	ListCell *cell;

	foreach (cell, attachments)
		if (!is_shadow_table(lfirst(cell)))
			return lfirst(cell);
	return NULL;
}

/*
 * Update a reservation with what this transaction has done to "relid", the table that it stems from.  Returns
 * NULL if that table has been detached, unless another relation relies on the name.
 */
static const ReservedName *
update_reservation(const ReservedName *name, Oid relid)
{
	ReservedName stored_new_name = names_get_new_name(name);
	ReservedName current;
	ReservedName *updated;

	if (!OidIsValid(relid))
		return name;
	current = names_get_current(relid);
	if (change_log_find_relation(relid)->is_detached && !is_attached(relid))
	{
		if (!OidIsValid(names_resolve(name)) || names_resolve(name) == relid)
			return NULL;
		current = (ReservedName){0};
	}
	if (names_equal(&current, &stored_new_name))
		return name;

	updated = copy_name(name);
	updated->new_schema = names_equal(&current, name) ? NULL : current.schema;
	updated->new_table = names_equal(&current, name) ? NULL : current.table;
	return updated;
}

/* NULL if this transaction has released or superseded the reservation. */
static const ReservedName *
update_stored_reservation(const ReservedName *name)
{
	ReservedName new_name = names_get_new_name(name);

	if (change_log_find_name(name)->is_released || find_reserving_change(name))
		return NULL;
	return update_reservation(name, change_log_find_name(&new_name)->initial_relid);
}

/*
 * If this transaction has renamed a table that has lost its attachment, the application may follow it, and
 * the fault must stay visible.  Returns the reservation of its new name, or NULL.
 */
static const ReservedName *
inherit_reservation(const ReservedName *name)
{
	Oid relid = change_log_find_name(name)->initial_relid;
	char kind = get_rel_relkind(relid);
	ReservedName current;
	ReservedName *inherited;
	Attachment attachment;

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) || names_resolve(name) == relid ||
		change_log_find_relation(relid)->is_detached || is_attached(names_resolve(name)))
		return NULL;
	attachment = attachment_read(relid);
	if (attachment.stored || attachment_is_guard(&attachment) || fault_find_for_relation(relid, name) == NULL)
		return NULL;

	current = names_get_current(relid);
	inherited = copy_name(name);
	inherited->schema = current.schema;
	inherited->table = current.table;
	inherited->new_schema = inherited->new_table = NULL;
	inherited->is_inherited = true;
	return inherited;
}

static const ReservedName *
find_in_list(const List *names, const ReservedName *name)
{
	ListCell *cell;

	foreach (cell, names)
		if (names_equal(lfirst(cell), name))
			return lfirst(cell);
	return NULL;
}

static List *
append_unless_null(List *names, const ReservedName *name)
{
	return name ? lappend(names, unconstify(ReservedName *, name)) : names;
}

/* The outbox's stored names, with this transaction's changes applied.  An unchanged one keeps its address. */
static List *
merge_names(Oid outbox, const List *stored)
{
	List *changes = change_log_get_changes();
	List *names = NIL;
	ListCell *cell;

	foreach (cell, stored)
		names = append_unless_null(names, update_stored_reservation(lfirst(cell)));
	foreach (cell, changes)
	{
		const Change *change = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (change->kind == CHANGE_ATTACHMENT && change->name.outbox == outbox &&
			find_reserving_change(&change->name) == change)
			names = append_unless_null(names, update_reservation(&change->name, change->object));
	}
	for (int i = 0, name_count = list_length(names); i < name_count; i++)
	{
		const ReservedName *inherited = inherit_reservation(list_nth(names, i));

		if (inherited && find_in_list(names, inherited) == NULL)
			names = append_unless_null(names, inherited);
	}
	return names;
}

static const ReservedName *
find_reservation(const ReservedName *name)
{
	const Change *change = find_reserving_change(name);
	List *outboxes;
	ListCell *cell;

	if (change)
		return extension_is_outbox(change->name.outbox) ? update_reservation(&change->name, change->object)
														: NULL;
	outboxes = extension_list_outboxes();
	foreach (cell, outboxes)
	{
		const ReservedName *stored = find_in_list(names_read(lfirst_oid(cell)), name);

		if (stored)
			return update_stored_reservation(stored);
	}
	return NULL;
}

const ReservedName *
replace_find_reserved_name(Oid relid)
{
	const ReservedName *initial_name = change_log_find_relation(relid)->initial_name;
	ReservedName current = names_get_current(relid);
	const ReservedName *reserved = find_reservation(&current);

	if (reserved || initial_name == NULL || change_log_find_name(initial_name)->initial_relid != relid)
		return reserved;
	reserved = find_reservation(initial_name);
	return reserved ? inherit_reservation(reserved) : NULL;
}

/* True if the relation did not have this name when the transaction began. */
static bool
has_taken_name(Oid relid, const ReservedName *name)
{
	const ReservedName *relation = change_log_find_relation(relid)->initial_name;
	const ReservedName *schema = change_log_find_schema(get_rel_namespace(relid))->initial_name;

	return (relation && !names_equal(relation, name)) ||
		   (schema && schema->schema && strcmp(schema->schema, name->schema) != 0);
}

/* Holds for an empty table of the current user's that has none of the triggers. */
static bool
can_create_guard(Oid relid)
{
	char kind = get_rel_relkind(relid);
	List *members;
	bool empty = true;
	ListCell *cell;

	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE) ||
		attachment_read(relid).triggers != NIL || !object_ownercheck(RelationRelationId, relid, GetUserId()))
		return false;
	members = find_all_inheritors(relid, ShareRowExclusiveLock, NULL);
	foreach (cell, members)
	{
		Relation member = table_open(lfirst_oid(cell), ShareRowExclusiveLock);

		if (RELKIND_HAS_STORAGE(member->rd_rel->relkind))
			empty &= RelationGetNumberOfBlocks(member) == 0;
		table_close(member, NoLock);
	}
	return empty;
}

/* pg_get_triggerdef() leaves out ENABLE ALWAYS, so a tool that copies the triggers with it loses that. */
static void
enable_new_triggers_always(Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	List *members = find_all_inheritors(relid, NoLock, NULL);
	List *triggers = NIL;
	ListCell *cell;

	foreach (cell, members)
		triggers = list_concat(triggers, change_log_find_relation(lfirst_oid(cell))->new_triggers);
	foreach (cell, triggers)
	{
		HeapTuple tuple = attachment_fetch_trigger(catalog, lfirst_oid(cell), NULL);
		Form_pg_trigger trigger = tuple ? (Form_pg_trigger) GETSTRUCT(tuple) : NULL;

		if (trigger && TRIGGER_FOR_ROW(trigger->tgtype) && trigger->tgenabled == TRIGGER_FIRES_ON_ORIGIN &&
			attachment_get_root(trigger->tgrelid) == relid)
		{
			trigger->tgenabled = TRIGGER_FIRES_ALWAYS;
			CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
			CacheInvalidateRelcacheByRelid(trigger->tgrelid);
			CommandCounterIncrement();
		}
	}
	table_close(catalog, RowExclusiveLock);
}

/* Copied triggers have not passed the checks of outbox_attach(), and a column may have changed its type. */
static void
check_mapping(Oid relid)
{
	Attachment attachment = attachment_read(relid);
	Mapping *mapping;
	Relation table;

	if (attachment.stored == NULL)
		return;
	table = table_open(relid, AccessShareLock);
	mapping = mapping_load(table, attachment.stored, attachment.columns);

	/* Converting the mark's constant would run a domain's CHECK as the role that commits. */
	mapping->marks = NIL;
	row_converter_make(table, mapping, RelationGetDescr(table));
	table_close(table, NoLock);
}

/* For a table that outbox_attach() has not checked against "former". */
static void
warn_if_ids_repeat(Oid relid, const ReservedName *former)
{
	Attachment attachment = attachment_read(relid);

	id_check_sequence(relid, attachment_try_load_mapping(&attachment), attachment.outbox, former, WARNING);
}

static void
check_replacement(Oid relid, const ReservedName *name)
{
	const Change *vacated = find_reserving_change(name);
	Attachment attachment = attachment_read(relid);
	bool has_guard = attachment_is_guard(&attachment);
	const AttachFault *fault;

	if (vacated && vacated->fired_always)
		enable_new_triggers_always(relid);
	fault = fault_find_for_relation(relid, name);
	if (fault == NULL || !fault->stops_events)
	{
		check_mapping(relid);
		warn_if_ids_repeat(relid, name);
	}
	else if (vacated == NULL && (has_guard || can_create_guard(relid)))
	{
		ereport(WARNING, errmsg("%s", fault->cause),
				errdetail("Inserts into it fail until it is attached or detached."),
				errhint("%s", fault->hint));
		if (!has_guard)
			attachment_create_guard(relid);
		CommandCounterIncrement();
	}
	else
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("%s", fault->cause),
			errdetail("The transaction is rolled back, because the rows inserted there would not be sent."),
			errhint("Repeat it with this step before COMMIT: %s", fault->hint));
}

/* A name that has an attached table again needs no reservation. */
static List *
list_unattached_names(const List *names)
{
	List *unattached = NIL;
	ListCell *cell;

	foreach (cell, names)
		if (!is_attached(names_resolve(lfirst(cell))))
			unattached = lappend(unattached, lfirst(cell));
	return unattached;
}

static bool
are_same_names(const List *a, const List *b)
{
	ListCell *a_cell;
	ListCell *b_cell;

	forboth(a_cell, a, b_cell, b)
	{
		if (lfirst(a_cell) != lfirst(b_cell))
			return false;
	}
	return list_length(a) == list_length(b);
}

static void
reconcile_outbox(Oid outbox)
{
	List *stored = names_read(outbox);
	List *names = merge_names(outbox, stored);
	ListCell *cell;

	foreach (cell, names)
	{
		const ReservedName *name = lfirst(cell);
		Oid relid = names_resolve(name);

		CHECK_FOR_INTERRUPTS();
		if (OidIsValid(relid) && !name->is_inherited && has_taken_name(relid, name) &&
			!session_runs_dump_script())
			check_replacement(relid, name);
	}

	/* Another transaction may have written the names while this one waited for the lock. */
	if (!are_same_names(list_unattached_names(names), stored) && names_lock(outbox))
	{
		names_write(outbox, list_unattached_names(merge_names(outbox, names_read(outbox))));
		CommandCounterIncrement();
	}
}

/* The guard protects a name, so it does not follow its table to a name that is not reserved. */
static void
drop_guard_if_renamed(const Change *change)
{
	Attachment attachment;

	if (change->name.table == NULL || names_resolve(&change->name) == change->object)
		return;
	attachment = attachment_read(change->object);
	if (attachment_is_guard(&attachment) && replace_find_reserved_name(change->object) == NULL)
		attachment_drop_guard(&attachment);
	CommandCounterIncrement();
}

/* A transaction that only creates temporary tables need not read the names of every outbox. */
static bool
can_affect_names(const List *changes)
{
	ListCell *cell;

	foreach (cell, changes)
	{
		const Change *change = lfirst(cell);

		if (change->kind != CHANGE_RELATION || !isAnyTempNamespace(get_rel_namespace(change->object)))
			return true;
	}
	return false;
}

static void
reconcile_changes(void)
{
	List *changes = change_log_get_changes();
	List *outboxes;
	ListCell *cell;

	CommandCounterIncrement();
	if (!can_affect_names(changes))
		return;
	AcceptInvalidationMessages();
	PushActiveSnapshot(GetTransactionSnapshot());
	outboxes = extension_list_outboxes();
	foreach (cell, outboxes)
		reconcile_outbox(lfirst_oid(cell));
	foreach (cell, changes)
	{
		const Change *change = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (change->kind == CHANGE_RELATION)
			drop_guard_if_renamed(change);
		else if (change->kind == CHANGE_TRUNCATION)
			warn_if_ids_repeat(change->object, &change->name);
	}
	PopActiveSnapshot();
}

static void
handle_transaction_event(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE)
		change_log_reset();
	else if (unlikely(change_log_get_changes() != NIL))
		reconcile_changes();
}

static void
handle_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		change_log_roll_back(id);
}

void
replace_install_hooks(void)
{
	RegisterXactCallback(handle_transaction_event, NULL);
	RegisterSubXactCallback(handle_subtransaction_event, NULL);
}
