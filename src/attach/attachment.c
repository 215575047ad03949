/*
 * attachment.c
 *		The triggers that attach a table to an outbox.
 *
 * All of an attachment is in triggers of the table, so it is transactional, is dumped, and goes with the
 * table:
 *
 *		outbox_attach			emits each row.  It fires AFTER, since only then is it known that the row was
 *								inserted, and with what values.
 *		outbox_attach_mark		stamps each row, if there is a mark.
 *		outbox_attach_mapping	never fires.  Its argument is the mapping, its UPDATE OF list holds the
 *								mapping's columns, and its WHEN condition names the outbox.  So PostgreSQL
 *								follows their renaming, dumps them by name, and knows what depends on them.
 *		outbox_attach_where		never fires either.  Its WHEN condition is "false AND" the mapping's
 *								condition, which PostgreSQL therefore treats likewise.
 *		outbox_attach_guard		is only on a table that has replaced an attached one without being attached.
 *								It finds no mapping, so inserts fail.
 *
 * The mapping has a trigger of its own because a WHEN condition is planned for every statement that may fire
 * it, and because DROP ... CASCADE then leaves a table that refuses inserts, not one that loses events.  The
 * condition is not the WHEN of the first two for the latter reason, and because the second can change the
 * columns that it reads, and the first can fire on DELETE.
 */
#include "postgres.h"

#include "compat.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "attach/attachment.h"
#include "attach/condition.h"
#include "catalog/dependency.h"
#include "catalog/outbox.h"
#include "catalog/partition.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteManip.h"
#include "rewrite/prs2lock.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#define TRIGGER_FUNCTION "attached"
#define EXECUTE_FUNCTION "EXECUTE FUNCTION " PRIVATE_SCHEMA "." TRIGGER_FUNCTION

Oid
attachment_get_function(void)
{
	const Extension *extension = extension_get();

	if (extension == NULL)
		return InvalidOid;
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(TRIGGER_FUNCTION),
						   PointerGetDatum(buildoidvector(NULL, 0)),
						   ObjectIdGetDatum(extension->private_schema));
}

/* A manually created trigger can have any definition. */
Oid
attachment_parse_outbox(HeapTuple trigger, TupleDesc columns)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(trigger);
	bool isnull;
	Datum condition = heap_getattr(trigger, Anum_pg_trigger_tgqual, columns, &isnull);
	Node *node;
	Const *outbox;

	if (TRIGGER_FOR_ROW(form->tgtype) || form->tgnargs != 1 || isnull)
		return InvalidOid;
	node = stringToNode(TextDatumGetCString(condition));
	if (!IsA(node, NullTest) || !IsA(((NullTest *) node)->arg, Const))
		return InvalidOid;
	outbox = (Const *) ((NullTest *) node)->arg;
	return outbox->consttype == REGCLASSOID && !outbox->constisnull ? DatumGetObjectId(outbox->constvalue)
																	: InvalidOid;
}

/* Store the trigger in *selected, unless that has a higher priority.  Returns whether it was stored. */
static bool
select_trigger(AttachTrigger *selected, HeapTuple tuple, TupleDesc columns, const char *standard_name)
{
	Form_pg_trigger form = (Form_pg_trigger) GETSTRUCT(tuple);
	int priority = 2 * OidIsValid(form->tgparentid) + (namestrcmp(&form->tgname, standard_name) == 0);

	if (priority < selected->priority)
		return false;
	*selected = (AttachTrigger){.oid = form->oid,
								.name = pstrdup(NameStr(form->tgname)),
								.type = form->tgtype,
								.enabled = form->tgenabled,
								.conditional = !heap_attisnull(tuple, Anum_pg_trigger_tgqual, columns),
								.priority = priority};
	return true;
}

static void
read_mapping_trigger(HeapTuple tuple, TupleDesc columns, Attachment *attachment)
{
	Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);
	Oid outbox = attachment_parse_outbox(tuple, columns);
	bool isnull;

	if (!OidIsValid(outbox) || !select_trigger(&attachment->mapping_trigger, tuple, columns, MAPPING_TRIGGER))
		return;
	attachment->outbox = outbox;
	attachment->stored =
		pstrdup(bytes_of_datum(heap_getattr(tuple, Anum_pg_trigger_tgargs, columns, &isnull)).data);
	attachment->columns = NIL;
	for (int i = 0; i < trigger->tgattr.dim1; i++)
		attachment->columns = lappend_int(attachment->columns, trigger->tgattr.values[i]);
}

/* A manually created trigger can have any definition. */
static void
read_condition_trigger(HeapTuple tuple, TupleDesc columns, Attachment *attachment)
{
	bool isnull;
	Datum stored = heap_getattr(tuple, Anum_pg_trigger_tgqual, columns, &isnull);
	Node *clause = isnull ? NULL : stringToNode(TextDatumGetCString(stored));

	if (!is_andclause(clause) || rangeTableEntry_used(clause, PRS2_OLD_VARNO, 0) ||
		!select_trigger(&attachment->condition_trigger, tuple, columns, CONDITION_TRIGGER))
		return;
	attachment->condition = (Node *) make_ands_explicit(list_delete_first(((BoolExpr *) clause)->args));
	ChangeVarNodes(attachment->condition, PRS2_NEW_VARNO, 1, 0);
}

bool
attachment_trigger_is_enabled(const AttachTrigger *trigger)
{
	return trigger->enabled == TRIGGER_FIRES_ALWAYS || trigger->enabled == TRIGGER_FIRES_ON_ORIGIN;
}

Attachment
attachment_read(Oid relid)
{
	Oid function = attachment_get_function();
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	TupleDesc columns = RelationGetDescr(catalog);
	Attachment attachment = {0};
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

		if (trigger->tgfoid != function)
			continue;
		attachment.triggers = lappend(attachment.triggers, pstrdup(NameStr(trigger->tgname)));
		if (!TRIGGER_FOR_ROW(trigger->tgtype))
		{
			read_mapping_trigger(tuple, columns, &attachment);
			continue;
		}
		attachment.inherited |= OidIsValid(trigger->tgparentid);
		if (TRIGGER_FOR_UPDATE(trigger->tgtype) && !TRIGGER_FOR_INSERT(trigger->tgtype))
		{
			read_condition_trigger(tuple, columns, &attachment);
			continue;
		}
		attachment.row_triggers = lappend(attachment.row_triggers, llast(attachment.triggers));
		if (TRIGGER_FOR_INSERT(trigger->tgtype) && TRIGGER_FOR_AFTER(trigger->tgtype))
			select_trigger(&attachment.emit_trigger, tuple, columns, EMIT_TRIGGER);
		else if (TRIGGER_FOR_INSERT(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype))
			select_trigger(&attachment.mark_trigger, tuple, columns, MARK_TRIGGER);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	attachment.enabled = attachment_trigger_is_enabled(&attachment.emit_trigger);
	return attachment;
}

Mapping *
attachment_try_load_mapping(const Attachment *attachment)
{
	Mapping *mapping = mapping_try_load(attachment->stored, attachment->columns);

	if (mapping && mapping->where)
		mapping->condition = attachment->condition;
	return mapping;
}

HeapTuple
attachment_fetch_trigger(Relation catalog, Oid trigger, Snapshot snapshot)
{
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(trigger));
	scan = systable_beginscan(catalog, TriggerOidIndexId, true, snapshot, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	return tuple && ((Form_pg_trigger) GETSTRUCT(tuple))->tgfoid == attachment_get_function() ? tuple : NULL;
}

List *
attachment_list_tables(Oid outbox)
{
	Relation dependencies = table_open(DependRelationId, AccessShareLock);
	Relation triggers = table_open(TriggerRelationId, AccessShareLock);
	List *relids = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(OidIsValid(outbox) ? RelationRelationId : ProcedureRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(OidIsValid(outbox) ? outbox : attachment_get_function()));
	scan = systable_beginscan(dependencies, DependReferenceIndexId, true, NULL, lengthof(keys), keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);
		HeapTuple trigger = dependency->classid == TriggerRelationId
								? attachment_fetch_trigger(triggers, dependency->objid, NULL)
								: NULL;
		Form_pg_trigger form = trigger ? (Form_pg_trigger) GETSTRUCT(trigger) : NULL;

		CHECK_FOR_INTERRUPTS();
		if (form && !OidIsValid(form->tgparentid) &&
			(!OidIsValid(outbox) || attachment_read(form->tgrelid).outbox == outbox))
			relids = lappend_oid(relids, form->tgrelid);
	}
	systable_endscan(scan);
	table_close(triggers, AccessShareLock);
	table_close(dependencies, AccessShareLock);
	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	return relids;
}

Oid
attachment_get_root(Oid relid)
{
	while (attachment_read(relid).inherited)
		relid = get_partition_parent(relid, true);
	return relid;
}

void
attachment_check_privilege(const char *table, Oid owner, Oid outbox)
{
	if (unlikely(pg_class_aclcheck(outbox, owner, ACL_INSERT) != ACLCHECK_OK))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for outbox \"%s\"", get_rel_name(outbox)),
				errdetail("Table \"%s\" emits with the privileges of its owner.", table),
				errhint("The outbox's owner can run: GRANT INSERT ON %s TO %s.",
						attachment_get_table_name(outbox),
						quote_identifier(GetUserNameFromId(owner, false))));
}

static bool
has_other_delete_trigger(const TriggerDesc *triggers, bool internal)
{
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_DELETE(trigger->tgtype) &&
			trigger->tgisinternal == internal && trigger->tgfoid != attachment_get_function())
			return true;
	}
	return false;
}

bool
attachment_has_delete_trigger(Relation table)
{
	return has_other_delete_trigger(table->trigdesc, false);
}

void
attachment_check_deletable(Relation table)
{
	if (table->rd_rel->relkind == RELKIND_FOREIGN_TABLE || attachment_has_delete_trigger(table) ||
		has_other_delete_trigger(table->trigdesc, true))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("rows of table \"%s\" must be kept", RelationGetRelationName(table)),
			errdetail("It is a foreign table, has triggers on DELETE, or is referenced by a foreign key."),
			errhint("Attach it without \"keep_rows\": false."));
	CheckCmdReplicaIdentity(table, CMD_DELETE);
}

char *
attachment_get_table_name(Oid relid)
{
	char *schema = get_namespace_name(get_rel_namespace(relid));
	char *name = get_rel_name(relid);

	return name ? quote_qualified_identifier(schema, name) : psprintf("%u", relid);
}

static void
execute_utility(const char *sql)
{
	int result;

	SPI_connect();
	result = SPI_execute(sql, false, 0);
	if (result != SPI_OK_UTILITY)
		elog(ERROR, "could not run \"%s\": %s", sql, SPI_result_code_string(result));
	SPI_finish();
}

/* OR REPLACE repairs a trigger that has kept its name but has been given another function. */
void
attachment_create(Oid relid, Oid outbox, const Mapping *mapping)
{
	char *table = attachment_get_table_name(relid);
	List *columns;
	char *stored = mapping_store(mapping, &columns);
	StringInfo list = makeStringInfo();
	ListCell *cell;

	/* The trigger watches deletions to recognise the rows that an UPDATE moves to another partition. */
	bool rows_move = get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE;

	foreach (cell, columns)
		appendStringInfo(list, "%s%s", list->len > 0 ? ", " : "OF ",
						 quote_identifier(get_attname(relid, (AttrNumber) lfirst_int(cell), false)));
	execute_utility(psprintf("CREATE OR REPLACE TRIGGER " MAPPING_TRIGGER
							 " AFTER UPDATE %s ON %s FOR EACH STATEMENT "
							 "WHEN ('%u'::pg_catalog.regclass IS NULL) " EXECUTE_FUNCTION "(%s)",
							 list->data, table, outbox, quote_literal_cstr(stored)));
	execute_utility(psprintf("CREATE OR REPLACE TRIGGER " EMIT_TRIGGER
							 " AFTER INSERT %s ON %s FOR EACH ROW " EXECUTE_FUNCTION "()",
							 rows_move ? "OR DELETE" : "", table));
	if (mapping->condition)
		execute_utility(psprintf("CREATE OR REPLACE TRIGGER " CONDITION_TRIGGER
								 " AFTER UPDATE %s ON %s FOR EACH ROW WHEN (false AND (%s)) " EXECUTE_FUNCTION
								 "()",
								 list->data, table, condition_deparse(relid, mapping->condition, "new")));
	if (mapping->marks != NIL)
		execute_utility(psprintf("CREATE OR REPLACE TRIGGER " MARK_TRIGGER
								 " BEFORE INSERT ON %s FOR EACH ROW " EXECUTE_FUNCTION "()",
								 table));
	attachment_enable(relid);
}

/* Bypasses ProcessUtility(), because no event trigger may run after the deferred triggers at commit. */
void
attachment_create_guard(Oid relid)
{
	CreateTrigStmt *statement = makeNode(CreateTrigStmt);

	statement->trigname = GUARD_TRIGGER;
	statement->row = true;
	statement->timing = TRIGGER_TYPE_AFTER;
	statement->events = TRIGGER_TYPE_INSERT;
	CreateTriggerFiringOn(statement, NULL, relid, InvalidOid, InvalidOid, InvalidOid,
						  attachment_get_function(), InvalidOid, NULL, false, false, TRIGGER_FIRES_ALWAYS);
}

bool
attachment_is_guard(const Attachment *attachment)
{
	return list_length(attachment->triggers) == 1 && attachment->enabled && !attachment->inherited &&
		   strcmp(attachment->emit_trigger.name, GUARD_TRIGGER) == 0;
}

void
attachment_drop_guard(const Attachment *attachment)
{
	ObjectAddress address;

	ObjectAddressSet(address, TriggerRelationId, attachment->emit_trigger.oid);
	performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
}

void
attachment_enable(Oid relid)
{
	List *names = attachment_read(relid).row_triggers;
	ListCell *cell;

	foreach (cell, names)
		execute_utility(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", attachment_get_table_name(relid),
								 quote_identifier(lfirst(cell))));
}

void
attachment_drop(Oid relid)
{
	List *names = attachment_read(relid).triggers;
	ListCell *cell;

	foreach (cell, names)
		execute_utility(psprintf("DROP TRIGGER %s ON %s", quote_identifier(lfirst(cell)),
								 attachment_get_table_name(relid)));
}
