/*
 * trigger.c
 *		The function behind an attached table's triggers; attachment.c describes them.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "attach/attachment.h"
#include "attach/condition.h"
#include "attach/fault.h"
#include "attach/mark.h"
#include "attach/session.h"
#include "catalog/guc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "storage/lmgr.h"
#include "util/relation_cache.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* All that an insert into one table or partition needs.  Valid to the end of the transaction. */
typedef struct InsertState
{
	Oid owner;
	Oid outbox;
	Oid emit_trigger;
	Oid mark_trigger;
	char emit_enabled; /* tgenabled of emit_trigger */
	char mark_enabled;
	Node *condition;		 /* for this table's rows; NULL if the mapping has none */
	const MarkStamper *mark; /* NULL if the mapping has no mark */
	const Mapping *mapping;
	const RowConverter *converter;
} InsertState;

typedef struct CachedTable
{
	Oid root;
	InsertState *attached; /* NULL until a row needs it */
} CachedTable;

/* Converters hold the labels of enums, the name of the schema, and whether a domain is NOT NULL. */
static RelationCache cache = {"attached tables", (const int[]){ENUMOID, NAMESPACEOID, TYPEOID, NO_SYSCACHE}};

/* The command that has just taken a row out of one partition, to put it into another. */
static TransactionId moving_transaction;
static CommandId moving_command;
static uint32 moving_id_hash;

static bool
has_domain_column(Relation table)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
		if (get_typtype(TupleDescAttr(RelationGetDescr(table), i)->atttypid) == TYPTYPE_DOMAIN)
			return true;
	return false;
}

static InsertState *
build_insert_state(Relation table, Oid root_oid, MemoryContext parent)
{
	/* An error frees the context, since it is not yet a child of the parent. */
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "attached table", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	InsertState *attached = palloc(sizeof(InsertState));
	Relation root = table_open(root_oid, AccessShareLock);
	Attachment attachment = attachment_read(root_oid);
	Attachment local = attachment_read(RelationGetRelid(table));

	guc_require_preload();
	if (attachment.stored == NULL)
		fault_raise(fault_describe_missing_mapping(root_oid));

	attached->owner = root->rd_rel->relowner;
	attached->outbox = attachment.outbox;
	attached->mapping = mapping_load(root, attachment.stored, attachment.columns);
	if (attached->mapping->where && attachment.condition == NULL)
		fault_raise(fault_describe_missing_condition(root_oid));
	attached->condition = attached->mapping->where
							  ? condition_map_columns(root, attachment.condition, RelationGetDescr(table))
							  : NULL;
	attached->converter = row_converter_make(root, attached->mapping, RelationGetDescr(table));
	attached->mark = mark_make_stamper(root, table, attached->converter, attached->condition);
	attached->emit_trigger = local.emit_trigger.oid;
	attached->emit_enabled = local.emit_trigger.enabled;
	attached->mark_trigger = local.mark_trigger.oid;
	attached->mark_enabled = local.mark_trigger.enabled;
	table_close(root, NoLock);

	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, parent);
	return attached;
}

static void *
build_cached_table(RelationCacheEntry *entry, void *table)
{
	CachedTable *cached = palloc0(sizeof(CachedTable));

	cached->root = entry->other_relid = attachment_get_root(entry->relid);

	/* Every temporary table changes the catalog of types. */
	if (!has_domain_column(table))
		entry->ignored_syscache = TYPEOID;
	return cached;
}

static CachedTable *
get_cached_table(Relation table)
{
	CachedTable *cached = relation_cache_find(&cache, RelationGetRelid(table));

	return likely(cached) ? cached
						  : relation_cache_build(&cache, RelationGetRelid(table), build_cached_table, table);
}

static const InsertState *
get_insert_state(CachedTable *cached, Relation table)
{
	if (unlikely(cached->attached == NULL))
		cached->attached = build_insert_state(table, cached->root, GetMemoryChunkContext(cached));
	return cached->attached;
}

static void
report_replicated(const InsertState *attached)
{
	static bool reported;

	if (!reported)
		ereport(LOG,
				errmsg("replicated rows of attached table \"%s\" are left for their publisher to send",
					   attached->converter->table_name),
				errhint("To send them from here, attach the table with \"send_replicated\": true."));
	reported = true;
}

static inline bool
is_heap(Relation table)
{
	return table->rd_tableam == GetHeapamTableAmRoutine();
}

static uint32
hash_id(const TriggerData *trigger)
{
	const InsertState *attached =
		get_insert_state(get_cached_table(trigger->tg_relation), trigger->tg_relation);
	AttrNumber column = attached->converter->parts[PART_ID].column;
	bool isnull = true;
	Datum id = column == InvalidAttrNumber ? 0 : slot_getattr(trigger->tg_trigslot, column, &isnull);
	Form_pg_attribute type;

	if (isnull)
		return 0;
	type = TupleDescAttr(RelationGetDescr(trigger->tg_relation), column - 1);
	return datum_image_hash(id, type->attbyval, type->attlen);
}

/*
 * An UPDATE that moves a row fires the triggers of a DELETE and then those of an INSERT.  The command and the
 * row's id are remembered since other triggers can come between the two, and can suppress the second.
 */
static void
record_deletion(const TriggerData *trigger)
{
	HeapTupleHeader row = trigger->tg_trigtuple->t_data;

	if (is_heap(trigger->tg_relation) && HeapTupleHeaderIndicatesMovedPartitions(row))
	{
		moving_transaction = HeapTupleHeaderGetUpdateXid(row);
		moving_command = HeapTupleHeaderGetCmax(row);
		moving_id_hash = hash_id(trigger);
	}
}

static inline bool
was_moved(const TriggerData *trigger)
{
	HeapTupleHeader row = trigger->tg_trigtuple->t_data;

	if (likely(!TransactionIdIsValid(moving_transaction)) || !is_heap(trigger->tg_relation) ||
		HeapTupleHeaderGetRawXmin(row) != moving_transaction ||
		HeapTupleHeaderGetCmin(row) != moving_command || hash_id(trigger) != moving_id_hash)
		return false;
	moving_transaction = InvalidTransactionId;
	return true;
}

/*
 * Deleting, not suppressing the insert, leaves its row count and RETURNING as the application expects.
 *
 * The deletion fires no trigger.  pg_repack and pg-osc add a trigger on DELETE while they copy the table, and
 * inserts must not fail meanwhile, so the row is kept then.
 */
static void
delete_row(const TriggerData *trigger)
{
	if (attachment_has_delete_trigger(trigger->tg_relation))
		return;
	attachment_check_deletable(trigger->tg_relation);
	CommandCounterIncrement();
	if (table_tuple_satisfies_snapshot(trigger->tg_relation, trigger->tg_trigslot, SnapshotSelf))
		simple_table_tuple_delete(trigger->tg_relation, &trigger->tg_trigslot->tts_tid, InvalidSnapshot);
}

/* "enabled" is a trigger's tgenabled. */
static bool
will_fire(char enabled)
{
	bool replica = SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA;

	return enabled == TRIGGER_FIRES_ALWAYS ||
		   enabled == (replica ? TRIGGER_FIRES_ON_REPLICA : TRIGGER_FIRES_ON_ORIGIN);
}

/* Like a WHEN clause, the condition is planned once for each statement, as the role that runs it. */
static bool
evaluate_condition(FunctionCallInfo fcinfo, const InsertState *attached)
{
	FmgrInfo *function = fcinfo->flinfo;

	if (function->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(function->fn_mcxt);

		function->fn_extra = condition_prepare(copyObjectImpl(attached->condition));
		MemoryContextSwitchTo(caller);
	}
	return condition_evaluate(function->fn_extra, ((TriggerData *) fcinfo->context)->tg_trigslot);
}

/*
 * The trigger that emits can be switched off alone, and the mark must not say "sent" then.  With
 * send_replicated the publisher's table is not attached, so a mark that arrives from there is not ours.
 */
static HeapTuple
mark_row(FunctionCallInfo fcinfo, const InsertState *attached, bool replicated)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	bool is_stamped;

	if (attached->mark == NULL || !will_fire(attached->emit_enabled))
		return trigger->tg_trigtuple;
	is_stamped = (replicated || !mark_record_arrival(attached->mark, trigger->tg_trigslot)) &&
				 (attached->condition == NULL || evaluate_condition(fcinfo, attached));
	mark_record_match(attached->mark, trigger->tg_trigslot, is_stamped);
	if (!is_stamped)
		return trigger->tg_trigtuple;
	return mark_stamp_row(attached->mark, trigger->tg_trigtuple, RelationGetDescr(trigger->tg_relation));
}

/* Both tests consume what an earlier trigger recorded for the row, so both must run. */
static bool
was_sent(const TriggerData *trigger, const InsertState *attached)
{
	bool arrived_marked = attached->mark && mark_consume_arrival(attached->mark, trigger->tg_trigslot);

	if (was_moved(trigger))
		return true;
	if (arrived_marked)
		mark_report_skipped_row(attached->mark);
	return arrived_marked;
}

/* True if an inserted row is new, and satisfies the mapping's condition or did before it was stamped. */
static bool
should_emit(FunctionCallInfo fcinfo, const InsertState *attached)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	bool has_matched =
		attached->condition == NULL || (attached->mark && will_fire(attached->mark_enabled) &&
										mark_consume_match(attached->mark, trigger->tg_trigslot));

	return !was_sent(trigger, attached) && (has_matched || evaluate_condition(fcinfo, attached));
}

static void
emit_row(const TriggerData *trigger, const InsertState *attached)
{
	LockRelationOid(attached->outbox, RowExclusiveLock);
	attachment_check_privilege(attached->converter->table_name, attached->owner, attached->outbox);
	row_converter_emit(attached->converter, outbox_get(attached->outbox), trigger->tg_trigslot);
	if (!attached->mapping->keep_rows)
		delete_row(trigger);
}

OUTBOX_FUNCTION(outbox_attached);
Datum
outbox_attached(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	const InsertState *attached;
	CachedTable *cached;
	bool before;
	bool replicated;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(trigger->tg_event) ||
		TRIGGER_FIRED_INSTEAD(trigger->tg_event) || TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("this function serves only the triggers that outbox_attach() creates"),
				errhint("Drop the trigger, and call outbox_attach()."));

	if (TRIGGER_FIRED_BY_DELETE(trigger->tg_event))
	{
		record_deletion(trigger);
		return PointerGetDatum(trigger->tg_trigtuple);
	}
	cached = get_cached_table(trigger->tg_relation);
	if (session_inserts_sent_rows(cached->root))
		return PointerGetDatum(trigger->tg_trigtuple);

	/* A duplicate of either trigger does nothing, or a row would be sent twice or be taken for a sent one. */
	attached = get_insert_state(cached, trigger->tg_relation);
	before = TRIGGER_FIRED_BEFORE(trigger->tg_event);
	if (trigger->tg_trigger->tgoid != (before ? attached->mark_trigger : attached->emit_trigger))
		return PointerGetDatum(trigger->tg_trigtuple);

	replicated = session_applies_replicated_row();
	if (replicated && !attached->mapping->send_replicated)
		report_replicated(attached);
	else if (before)
		return PointerGetDatum(mark_row(fcinfo, attached, replicated));
	else if (should_emit(fcinfo, attached))
		emit_row(trigger, attached);
	return PointerGetDatum(trigger->tg_trigtuple);
}
