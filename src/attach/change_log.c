/*
 * change_log.c
 *		What the current transaction has done to table names and attachments.
 *
 * The list of changes is authoritative, since a subtransaction's part of it is easy to discard.  Hash tables
 * summarize it by object and by name, and are brought up to date when they are read.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "attach/attachment.h"
#include "attach/change_log.h"
#include "attach/id_column.h"
#include "catalog/outbox.h"
#include "catalog/pg_namespace.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* In TopTransactionContext. */
static List *changes;

static struct
{
	MemoryContext context; /* a child of TopTransactionContext */
	HTAB *objects;
	HTAB *names;
	int change_count; /* the summarized prefix of "changes" */
} summary;

static char *
copy_string(const char *string)
{
	return string ? pstrdup(string) : NULL;
}

static Change *
add_change(ChangeKind kind, Oid object, ReservedName name)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Change *change = palloc(sizeof(Change));

	name.schema = copy_string(name.schema);
	name.table = copy_string(name.table);
	name.mapping = copy_string(name.mapping);
	*change = (Change){kind, object, GetCurrentSubTransactionId(), name};
	changes = lappend(changes, change);
	MemoryContextSwitchTo(caller);
	return change;
}

/* Does nothing unless the table is attached. */
static void
add_attachment_change(ChangeKind kind, Oid relid)
{
	Attachment attachment = attachment_read(relid);
	const Mapping *mapping = attachment_try_load_mapping(&attachment);
	ReservedName name;

	if (mapping == NULL)
		return;
	name = names_get_current(relid);
	if (name.table == NULL || get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		return;
	name.outbox = attachment.outbox;
	name.mapping = mapping_show(relid, mapping);
	name.has_numeric_id = id_column_is_numeric(relid, mapping);
	if (name.has_numeric_id)
		id_column_read_last_id(relid, mapping, &name.last_id);
	add_change(kind, relid, name)->fired_always = attachment.emit_trigger.enabled == TRIGGER_FIRES_ALWAYS;
}

void
change_log_record_attachment(Oid relid)
{
	add_attachment_change(CHANGE_ATTACHMENT, relid);
}

void
change_log_record_truncation(Oid relid)
{
	add_attachment_change(CHANGE_TRUNCATION, relid);
}

void
change_log_record_alteration(Oid relid)
{
	add_change(CHANGE_RELATION, relid, names_get_current(relid));
	change_log_record_attachment(relid);
}

void
change_log_record_schema(Oid schema)
{
	List *relids = attachment_list_tables(InvalidOid);
	List *outboxes = extension_list_outboxes();
	ListCell *outbox;
	ListCell *cell;

	add_change(CHANGE_SCHEMA, schema, (ReservedName){.schema = get_namespace_name(schema)});

	/* A table that has lost all its triggers is known only by its reserved name. */
	foreach (outbox, outboxes)
	{
		List *names = names_read(lfirst_oid(outbox));

		foreach (cell, names)
			relids = lappend_oid(relids, names_resolve(lfirst(cell)));
	}
	foreach (cell, relids)
		if (get_rel_namespace(lfirst_oid(cell)) == schema)
			change_log_record_alteration(lfirst_oid(cell));
}

void
change_log_record_creation(Oid relid)
{
	add_change(CHANGE_RELATION, relid, (ReservedName){0});
}

void
change_log_record_trigger(Oid relid, Oid trigger)
{
	add_change(CHANGE_TRIGGER, relid, (ReservedName){0})->trigger = trigger;
}

void
change_log_record_release(Oid relid)
{
	add_change(CHANGE_RELEASE, relid, names_get_current(relid));
}

List *
change_log_get_changes(void)
{
	return changes;
}

static NameKey
make_name_key(const ReservedName *name)
{
	NameKey key = {0};

	namestrcpy(&key.schema, name->schema);
	namestrcpy(&key.table, name->table);
	return key;
}

static ObjectChanges *
enter_object(Oid catalog, Oid object)
{
	ObjectKey key = {catalog, object};
	bool found;
	ObjectChanges *entry = hash_search(summary.objects, &key, HASH_ENTER, &found);

	if (!found)
		*entry = (ObjectChanges){key};
	return entry;
}

static NameChanges *
enter_name(const ReservedName *name)
{
	NameKey key = make_name_key(name);
	bool found;
	NameChanges *entry = hash_search(summary.names, &key, HASH_ENTER, &found);

	if (!found)
		*entry = (NameChanges){key};
	return entry;
}

static void
summarize_attachment(Change *change, ObjectChanges *relation, NameChanges *name)
{
	relation->was_attached |= relation->new_triggers == NIL;
	if (relation->attachment)
		relation->attachment->name.last_id = Max(relation->attachment->name.last_id, change->name.last_id);
	else
	{
		relation->attachment = change;
		name->attachments = lappend(name->attachments, change);
	}
}

static void
summarize_release(ObjectChanges *relation, NameChanges *name)
{
	ListCell *cell;

	foreach (cell, name->attachments)
		enter_object(RelationRelationId, ((Change *) lfirst(cell))->object)->attachment = NULL;
	name->attachments = NIL;
	name->is_released = true;
	relation->is_detached = true;
}

static void
summarize_change(Change *change)
{
	ObjectChanges *object = enter_object(
		change->kind == CHANGE_SCHEMA ? NamespaceRelationId : RelationRelationId, change->object);
	NameChanges *name = change->name.table ? enter_name(&change->name) : NULL;

	if (change->kind == CHANGE_TRIGGER)
		object->new_triggers = lappend_oid(object->new_triggers, change->trigger);
	else if (object->initial_name == NULL)
	{
		object->initial_name = &change->name;
		if (name && !OidIsValid(name->initial_relid))
			name->initial_relid = change->object;
	}

	if (name && change->kind == CHANGE_ATTACHMENT)
		summarize_attachment(change, object, name);
	else if (name && change->kind == CHANGE_RELEASE)
		summarize_release(object, name);
}

static HTAB *
create_hash_table(const char *name, Size key_size, Size entry_size)
{
	HASHCTL control = {.keysize = key_size, .entrysize = entry_size, .hcxt = summary.context};

	return hash_create(name, 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static void
update_summary(void)
{
	MemoryContext caller;

	if (summary.names == NULL)
	{
		summary.context =
			AllocSetContextCreate(TopTransactionContext, "change summary", ALLOCSET_SMALL_SIZES);
		summary.objects = create_hash_table("changed objects", sizeof(ObjectKey), sizeof(ObjectChanges));
		summary.names = create_hash_table("changed names", sizeof(NameKey), sizeof(NameChanges));
	}
	caller = MemoryContextSwitchTo(summary.context);
	for (; summary.change_count < list_length(changes); summary.change_count++)
		summarize_change(list_nth(changes, summary.change_count));
	MemoryContextSwitchTo(caller);
}

static const ObjectChanges *
find_object(Oid catalog, Oid object)
{
	static const ObjectChanges unchanged;
	ObjectKey key = {catalog, object};
	const ObjectChanges *entry;

	update_summary();
	entry = hash_search(summary.objects, &key, HASH_FIND, NULL);
	return entry ? entry : &unchanged;
}

const ObjectChanges *
change_log_find_relation(Oid relid)
{
	return find_object(RelationRelationId, relid);
}

const ObjectChanges *
change_log_find_schema(Oid schema)
{
	return find_object(NamespaceRelationId, schema);
}

const NameChanges *
change_log_find_name(const ReservedName *name)
{
	static const NameChanges unchanged;
	const NameChanges *entry;
	NameKey key;

	if (name->table == NULL)
		return &unchanged;
	key = make_name_key(name);
	update_summary();
	entry = hash_search(summary.names, &key, HASH_FIND, NULL);
	return entry ? entry : &unchanged;
}

static void
discard_summary(void)
{
	if (summary.context)
		MemoryContextDelete(summary.context);
	memset(&summary, 0, sizeof(summary));
}

/* Subtransaction ids increase, so those from this one on are the aborted subtransaction and its children. */
void
change_log_roll_back(SubTransactionId subtransaction)
{
	while (changes != NIL && ((Change *) llast(changes))->subtransaction >= subtransaction)
		changes = list_delete_last(changes);
	if (summary.change_count > list_length(changes))
		discard_summary();
}

void
change_log_reset(void)
{
	changes = NIL;
	if (unlikely(summary.context != NULL))
		discard_summary();
}
