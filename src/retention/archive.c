/*
 * archive.c
 *		The table that the setting "archive" names.
 *
 * It gets those of the outbox's columns that it has, by an ordinary INSERT, so that its partitions, defaults,
 * triggers and policies all work.
 */
#include "postgres.h"

#include "compat.h"

#include "access/relation.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "fdw/columns.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "retention/archive.h"
#include "retention/archive_trust.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/varlena.h"

/* A batch is one transaction. */
#define BATCH_EVENTS 50000
#define BATCH_BYTES ((int64) 32 * 1024 * 1024)

/* A batch is split into many statements, which reuse a small amount of memory. */
#define STATEMENT_EVENTS 1000
#define STATEMENT_BYTES ((int64) 512 * 1024)

typedef struct ArchiveTarget
{
	Oid relid;
	char *name; /* qualified and quoted */
	ColumnSet columns;
} ArchiveTarget;

struct ArchiveBatch
{
	const Outbox *outbox;
	ArchiveTarget target;
	TupleDesc columns;
	Tuplestorestate *rows;
	MemoryContext row_context;
	int count;
	int64 bytes;
	int64 inserted_bytes;
};

/* No search_path applies, since the worker's is not that of the session that changed the setting. */
static Relation
open_target(const Outbox *outbox)
{
	List *parts;
	char *schema;
	Oid relid;
	Relation table;

	SplitIdentifierString(pstrdup(outbox->settings.archive), '.', &parts);
	schema = list_length(parts) == 2 ? linitial(parts) : get_namespace_name(get_rel_namespace(outbox->relid));
	relid = get_relname_relid(llast(parts), get_namespace_oid(schema, true));
	table = OidIsValid(relid) ? try_relation_open(relid, AccessShareLock) : NULL;
	if (table == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("archive table %s does not exist", quote_qualified_identifier(schema, llast(parts))),
				errhint("Create it, for example with (LIKE %s), or change the setting \"archive\".",
						outbox->name));
	return table;
}

static ColumnSet
find_columns(const ArchiveTarget *target, TupleDesc columns)
{
	ColumnSet found = 0;

	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(columns, i);

		for (int column = 0; column < OUTBOX_COLUMNS && !attribute->attgenerated; column++)
		{
			const ColumnDefinition *definition = &outbox_columns[column];

			if (namestrcmp(&attribute->attname, definition->name) != 0)
				continue;
			if (!can_coerce_type(1, &definition->type, &attribute->atttypid, COERCION_ASSIGNMENT))
				ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("column \"%s\" of archive table %s is of type %s", definition->name,
							   target->name, format_type_be(attribute->atttypid)),
						errhint("Give it the type %s, or another name.", format_type_be(definition->type)));
			found |= COLUMN_BIT(column);
		}
	}
	return found;
}

static char *
get_qualified_name(Relation table)
{
	return quote_qualified_identifier(get_namespace_name(RelationGetNamespace(table)),
									  RelationGetRelationName(table));
}

OUTBOX_NORETURN static void
report_invalid_table_kind(Relation table)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("%s cannot be an archive", get_qualified_name(table)),
			errhint("Name an ordinary or partitioned table that is neither temporary nor unlogged."));
}

/* The table and its partitions.  Their locks block CREATE TRIGGER until the transaction ends. */
static void
check_partition_tree(const Outbox *outbox, Relation root)
{
	List *relids = root->rd_rel->relkind == RELKIND_PARTITIONED_TABLE
					   ? find_all_inheritors(RelationGetRelid(root), RowExclusiveLock, NULL)
					   : list_make1_oid(RelationGetRelid(root));
	ListCell *cell;

	foreach (cell, relids)
	{
		Relation table = table_open(lfirst_oid(cell), RowExclusiveLock);

		/* A crash would empty it. */
		if (!RelationIsPermanent(table))
			report_invalid_table_kind(table);
		archive_trust_check_table(outbox, table, get_qualified_name(table));
		table_close(table, NoLock);
	}
	archive_trust_check_dependencies(outbox, root, get_qualified_name(root));
}

static ArchiveTarget
find_target(const Outbox *outbox)
{
	Relation table = open_target(outbox);
	char kind = table->rd_rel->relkind;
	ArchiveTarget target = {RelationGetRelid(table), get_qualified_name(table)};

	/* Other relation kinds could keep events although the transaction fails. */
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		report_invalid_table_kind(table);
	if (pg_class_aclcheck(RelationGetRelid(table), outbox->owner, ACL_INSERT) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for archive table %s", target.name),
				errhint("Grant INSERT on it to %s, who owns the outbox.",
						quote_identifier(GetUserNameFromId(outbox->owner, false))));
	check_partition_tree(outbox, table);
	target.columns = find_columns(&target, RelationGetDescr(table));
	if (target.columns == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("archive table %s has none of the outbox's columns", target.name),
				errhint("Columns are matched by name.  Create the table with (LIKE %s).", outbox->name));
	table_close(table, NoLock);
	return target;
}

void
archive_check(const Outbox *outbox)
{
	if (outbox->settings.archive)
		find_target(outbox);
}

ArchiveBatch *
archive_begin(const Outbox *outbox)
{
	ArchiveBatch *batch = palloc0(sizeof(ArchiveBatch));
	Relation table = table_open(outbox->relid, NoLock);

	batch->outbox = outbox;
	batch->columns = CreateTupleDescCopy(RelationGetDescr(table));
	table_close(table, NoLock);
	batch->target = find_target(outbox);
	batch->rows = tuplestore_begin_heap(false, false, work_mem);
	batch->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox archive row", ALLOCSET_DEFAULT_SIZES);
	return batch;
}

/*
 * The INSERT names its table, and no lock keeps a schema's owner from renaming the schema and giving that
 * name to another table.  This hook runs after the parser has resolved the name, and before any code is
 * executed.
 */
static Node *
verify_insert_target(ParseState *state, ColumnRef *column)
{
	const ArchiveTarget *target = state->p_ref_hook_state;

	while (state->parentParseState)
		state = state->parentParseState;
	if (RelationGetRelid(state->p_target_relation) != target->relid)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("archive table %s was replaced concurrently", target->name));
	return NULL;
}

static void
set_up_parser(ParseState *state, void *target)
{
	state->p_pre_columnref_hook = verify_insert_target;
	state->p_ref_hook_state = target;
}

static void
insert_rows(ArchiveBatch *batch)
{
	EphemeralNamedRelationData events = {.md = {.name = "events",
												.tupdesc = batch->columns,
												.enrtype = ENR_NAMED_TUPLESTORE,
												.enrtuples = (double) tuplestore_tuple_count(batch->rows)},
										 .reldata = batch->rows};
	SPIExecuteOptions options = {.params = makeParamList(0)};
	StringInfoData list;
	int result;

	options.params->parserSetup = set_up_parser;
	options.params->parserSetupArg = &batch->target;
	SPI_connect();
	initStringInfo(&list);
	for (int column = 0; column < OUTBOX_COLUMNS; column++)
		if (batch->target.columns & COLUMN_BIT(column))
			appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "",
							 quote_identifier(outbox_columns[column].name));

	SPI_register_relation(&events);
	result = SPI_execute_extended(
		psprintf("INSERT INTO %s (%s) SELECT %s FROM events", batch->target.name, list.data, list.data),
		&options);
	if (result < 0)
		elog(ERROR, "could not insert into %s: %s", batch->target.name, SPI_result_code_string(result));
	SPI_finish();
}

/*
 * A restricted operation also forbids what would run later under the worker's own role, such as deferred
 * triggers.  After an error, the abort restores the role and the settings.
 */
static void
insert_as_owner(ArchiveBatch *batch)
{
	int guc_level = NewGUCNestLevel();
	int security_context;
	Oid user;

	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(batch->outbox->owner,
						   security_context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true,
					  0, false);
	insert_rows(batch);
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(user, security_context);

	tuplestore_clear(batch->rows);
	batch->inserted_bytes = batch->bytes;
}

bool
archive_add(ArchiveBatch *batch, EventScan *scan, const ScannedEvent *scanned)
{
	ColumnSet requested_columns = batch->target.columns;
	TimestampTz processed_at =
		(requested_columns & COLUMN_BIT(COLUMN_PROCESSED_AT)) ? scan_get_processed_at(scan) : 0;
	MemoryContext caller = MemoryContextSwitchTo(batch->row_context);
	Datum values[OUTBOX_COLUMNS];
	bool nulls[OUTBOX_COLUMNS];

	columns_fill(scanned, processed_at, requested_columns, values, nulls);
	tuplestore_putvalues(batch->rows, batch->columns, values, nulls);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(batch->row_context);

	batch->bytes += scanned->event.payload.len + scanned->event.headers.len + scanned->event.key.len;
	if (++batch->count % STATEMENT_EVENTS == 0 || batch->bytes - batch->inserted_bytes >= STATEMENT_BYTES)
		insert_as_owner(batch);
	return batch->count < BATCH_EVENTS && batch->bytes < BATCH_BYTES;
}

void
archive_end(ArchiveBatch *batch)
{
	if (tuplestore_tuple_count(batch->rows) > 0)
		insert_as_owner(batch);
	tuplestore_end(batch->rows);
	MemoryContextDelete(batch->row_context);
}
