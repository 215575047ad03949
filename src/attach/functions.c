/*
 * functions.c
 *		outbox_attach(), outbox_detach() and the view outbox_attachments.
 */
#include "postgres.h"

#include "compat.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "attach/attachment.h"
#include "attach/backlog.h"
#include "attach/change_log.h"
#include "attach/column.h"
#include "attach/condition.h"
#include "attach/fault.h"
#include "attach/id_check.h"
#include "attach/mapping_check.h"
#include "attach/names.h"
#include "attach/replace.h"
#include "attach/row_converter.h"
#include "catalog/guc.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/query.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "storage/history.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

/* Checks come before the lock, or any role could block the table's writers. */
static Oid
get_source_argument(FunctionCallInfo fcinfo, bool allow_reserved_name)
{
	Oid relid = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);
	char kind = get_rel_relkind(relid);

	guc_require_preload();
	if (kind == '\0')
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("source table does not exist"),
				errhint("Pass the name of a table as the first argument."));
	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE &&
		 !(allow_reserved_name && replace_find_reserved_name(relid))) ||
		get_rel_namespace(relid) == extension_get()->private_schema)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("\"%s\" cannot be attached", get_rel_name(relid)),
			errhint("The first argument is an ordinary or partitioned table of your own; the outbox is the "
					"argument \"outbox\"."));
	if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of table \"%s\"", get_rel_name(relid)),
				errhint("Connect as its owner, or as a member of that role."));
	return relid;
}

/* Returns the table and its partitions. */
static List *
lock_source(Oid relid, LOCKMODE lockmode)
{
	Relation table = table_open(relid, lockmode);
	bool partitioned = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	Oid root = attachment_get_root(relid);

	table_close(table, NoLock);
	if (root != relid)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("\"%s\" is a partition of attached table \"%s\"", get_rel_name(relid), get_rel_name(root)),
			errhint("Attach or detach that table as a whole."));
	return partitioned ? find_all_inheritors(relid, lockmode, NULL) : list_make1_oid(relid);
}

static void
check_mark(Relation member, const char *name)
{
	AttrNumber column = get_attnum(RelationGetRelid(member), name);
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(member), column - 1);
	bool in_expression;

	if (attribute->attgenerated || attribute->attidentity ||
		has_partition_attrs(member, bms_make_singleton(column - FirstLowInvalidHeapAttributeNumber),
							&in_expression))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("column \"%s\" cannot be the mark", name),
				errdetail("It is generated, or part of a partition key."),
				errhint("Leave out \"mark\", or make the column's default say that the row is sent."));
}

/* With a mark the condition is evaluated both before and after each insert, and the results must agree. */
static void
check_condition_with_marks(Relation table, const Mapping *mapping)
{
	List *columns = condition_list_columns(mapping->condition);
	ListCell *cell;

	if (mapping->condition == NULL || mapping->marks == NIL)
		return;
	if (contain_volatile_functions(mapping->condition))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the mapping's key \"where\" cannot call a volatile function if there is a \"mark\""),
				errdetail("A row could be marked without being sent."),
				errhint("Declare the function STABLE or IMMUTABLE if it is, or leave out \"mark\"."));
	foreach (cell, columns)
		if (TupleDescAttr(RelationGetDescr(table), lfirst_int(cell) - 1)->attgenerated)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"the mapping's key \"where\" cannot read generated column \"%s\" if there is a \"mark\"",
					column_get_name(table, (AttrNumber) lfirst_int(cell))),
				errdetail("A row is marked before its generated columns are computed."),
				errhint("Write the column's expression in its place."));
}

static void
check_members(Relation table, const List *members, const Mapping *mapping)
{
	ListCell *cell;
	ListCell *mark;

	foreach (cell, members)
	{
		Relation member = table_open(lfirst_oid(cell), NoLock);

		if (attachment_read(lfirst_oid(cell)).triggers != NIL)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("partition \"%s\" is already attached", RelationGetRelationName(member)),
					errhint("Detach it in the transaction that attaches the whole table."));
		foreach (mark, mapping->marks)
			check_mark(member, column_get_name(table, ((ValueSource *) lfirst(mark))->column));
		if (!mapping->keep_rows)
			attachment_check_deletable(member);
		table_close(member, NoLock);
	}

	if (table->rd_rel->relkind == RELKIND_RELATION &&
		find_inheritance_children(RelationGetRelid(table), NoLock) != NIL)
		ereport(WARNING,
				errmsg("inserts into tables that inherit from \"%s\" do not emit",
					   RelationGetRelationName(table)),
				errhint("Attach each of them too."));
}

static void
warn_if_subscribed(Relation table, const Mapping *mapping, const Outbox *outbox)
{
	if (!mapping->send_replicated &&
		storage_query(outbox,
					  "SELECT FROM pg_subscription_rel "
					  "WHERE srrelid = $1 OR srrelid IN (SELECT relid FROM pg_partition_tree($1))",
					  ARG(OIDOID, ObjectIdGetDatum(RelationGetRelid(table))))
				.count > 0)
		ereport(
			WARNING,
			errmsg("rows that a subscription brings into table \"%s\" do not emit",
				   RelationGetRelationName(table)),
			errhint("If the publisher does not send them, add \"send_replicated\": true to the mapping."));
}

/* Whoever only changes the mapping must not send the table's events elsewhere by leaving out an argument. */
static void
check_same_outbox(Oid relid, const Outbox *outbox)
{
	const ReservedName *reserved = replace_find_reserved_name(relid);
	Oid current_outbox = attachment_read(relid).outbox;

	if (!OidIsValid(current_outbox) && reserved)
		current_outbox = names_get_outbox(reserved);
	if (OidIsValid(current_outbox) && current_outbox != outbox->relid)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" is attached to an outbox other than the default", get_rel_name(relid)),
				errhint("Pass outbox => %s to keep it, or name another.",
						quote_literal_cstr(attachment_get_table_name(current_outbox))));
}

static Datum
make_mapping_datum(Relation table, const Mapping *mapping)
{
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(mapping_show(RelationGetRelid(table), mapping)));
}

static void
add_former_mapping_context(void *mapping)
{
	errcontext("former mapping of the table's name, used because none was given: %s", (const char *) mapping);
}

/*
 * A condition is code that runs as the roles that attach and insert, and any role that once had a table of
 * this name can have left one.  So the caller must pass it, unless this transaction has replaced that table.
 */
static void
check_former_condition(Relation table, const ReservedName *former)
{
	const Mapping *mapping = mapping_try_parse_constants(former->mapping);

	if (former->is_from_label && (mapping == NULL || mapping->where))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the former mapping of table \"%s\" must be passed explicitly",
				   RelationGetRelationName(table)),
			errdetail(
				"Its condition \"where\" would run with your privileges, and another role can have written it.  Read it first."),
			errhint("Run SELECT outbox_attach(%s, %s, outbox => %s).",
					quote_literal_cstr(attachment_get_table_name(RelationGetRelid(table))),
					quote_literal_cstr(former->mapping),
					quote_literal_cstr(attachment_get_table_name(names_get_outbox(former)))));
}

static Mapping *
parse_former_mapping(Relation table, const ReservedName *former)
{
	ErrorContextCallback callback = {error_context_stack, add_former_mapping_context, former->mapping};
	Mapping *mapping;

	check_former_condition(table, former);
	error_context_stack = &callback;
	mapping =
		mapping_parse(table, DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(former->mapping))));
	error_context_stack = callback.previous;
	return mapping;
}

OUTBOX_FUNCTION(outbox_attach);
Datum
outbox_attach(PG_FUNCTION_ARGS)
{
	Oid relid = get_source_argument(fcinfo, false);
	Jsonb *input = DatumGetJsonbP(PG_ARGISNULL(1) ? DirectFunctionCall1(jsonb_in, CStringGetDatum("{}"))
												  : PG_GETARG_DATUM(1));
	Outbox *outbox = outbox_get_argument(fcinfo, 3, ACL_INSERT, RowExclusiveLock);
	char *detail = attachment_get_table_name(relid);
	List *members;
	Relation table;
	const ReservedName *former;
	bool was_attached;
	Mapping *mapping;
	Datum complete_mapping;

	/* Even the weaker lock waits for a poller that holds rows FOR UPDATE, and has perhaps sent them. */
	members = lock_source(relid, attachment_read(relid).triggers ? AccessExclusiveLock : ExclusiveLock);
	if (!PG_ARGISNULL(2) && fault_is_emitting(relid))
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("table \"%s\" is already attached", get_rel_name(relid)),
			errdetail("A backlog could send its rows a second time."),
			errhint(
				"To change only the mapping, leave out \"backlog\".  Otherwise call outbox_detach() first."));
	if (PG_ARGISNULL(3))
		check_same_outbox(relid, outbox);
	was_attached = attachment_read(relid).stored != NULL;
	attachment_drop(relid);

	/* That is the table's own attachment, if it had one, or else that of the table which it replaces. */
	former = replace_find_reserved_name(relid);

	table = table_open(relid, NoLock);
	if (former && !was_attached && JB_ROOT_IS_OBJECT(input) && JB_ROOT_COUNT(input) == 0)
		mapping = parse_former_mapping(table, former);
	else
		mapping = mapping_parse(table, input);
	row_converter_make(table, mapping, RelationGetDescr(table));
	mapping_check_against_outbox(table, mapping, outbox);
	check_condition_with_marks(table, mapping);
	check_members(table, members, mapping);
	id_check_other_tables(relid, mapping, outbox->relid, former);
	id_check_sequence(relid, mapping, outbox->relid, former, ERROR);
	warn_if_subscribed(table, mapping, outbox);
	complete_mapping = make_mapping_datum(table, mapping);
	table_close(table, NoLock);
	attachment_create(relid, outbox->relid, mapping);

	if (!PG_ARGISNULL(2))
	{
		table = table_open(relid, NoLock);
		detail = psprintf("%s, with a backlog of " UINT64_FORMAT, detail,
						  backlog_emit(table, mapping, text_to_cstring(PG_GETARG_TEXT_PP(2)), outbox));
		table_close(table, NoLock);
	}
	history_add(outbox, "attach", NULL, detail);
	PG_RETURN_DATUM(complete_mapping);
}

OUTBOX_FUNCTION(outbox_detach);
Datum
outbox_detach(PG_FUNCTION_ARGS)
{
	Oid relid = get_source_argument(fcinfo, true);
	const ReservedName *reserved;
	Attachment attachment;
	Outbox *outbox = NULL;

	lock_source(relid, AccessExclusiveLock);
	attachment = attachment_read(relid);
	reserved = replace_find_reserved_name(relid);
	if (attachment.triggers == NIL && reserved == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" is not attached", get_rel_name(relid)),
				errhint("The view outbox_attachments lists the tables that are."));

	if (!OidIsValid(attachment.outbox) && reserved)
		attachment.outbox = reserved->outbox;
	if (OidIsValid(attachment.outbox))
	{
		LockRelationOid(attachment.outbox, AccessShareLock);
		outbox = outbox_find(attachment.outbox);
	}
	attachment_drop(relid);
	change_log_record_release(relid);
	if (outbox)
		history_add(outbox, "detach", NULL, attachment_get_table_name(relid));
	PG_RETURN_VOID();
}

OUTBOX_FUNCTION(outbox_attachment);
Datum
outbox_attachment(PG_FUNCTION_ARGS)
{
	Relation table = try_table_open(PG_GETARG_OID(0), AccessShareLock);
	Attachment attachment = attachment_read(PG_GETARG_OID(0));
	Mapping *mapping = table ? attachment_try_load_mapping(&attachment) : NULL;
	Datum values[] = {ObjectIdGetDatum(attachment.outbox), mapping ? make_mapping_datum(table, mapping) : 0,
					  BoolGetDatum(mapping && fault_is_emitting(RelationGetRelid(table)))};
	bool nulls[] = {table == NULL || attachment.stored == NULL, mapping == NULL, false};
	TupleDesc columns;

	if (get_call_result_type(fcinfo, NULL, &columns) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	if (table)
		table_close(table, AccessShareLock);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls)));
}
