/*
 * attachment.h
 *		The triggers that attach a table to an outbox.
 */
#ifndef OUTBOX_ATTACH_ATTACHMENT_H
#define OUTBOX_ATTACH_ATTACHMENT_H

#include "access/htup.h"
#include "attach/mapping.h"
#include "utils/snapshot.h"

#define EMIT_TRIGGER "outbox_attach"
#define MARK_TRIGGER "outbox_attach_mark"
#define MAPPING_TRIGGER "outbox_attach_mapping"
#define CONDITION_TRIGGER "outbox_attach_where"
#define GUARD_TRIGGER "outbox_attach_guard"

typedef struct AttachTrigger
{
	Oid oid; /* InvalidOid if the table has no such trigger */
	char *name;
	int16 type;		  /* tgtype */
	char enabled;	  /* tgenabled */
	bool conditional; /* it has a WHEN clause */
	int priority;	  /* of several triggers for one purpose, only the highest takes effect */
} AttachTrigger;

typedef struct Attachment
{
	List *triggers;		/* their names; NIL if the table is not attached */
	List *row_triggers; /* the row-level ones that can fire */
	bool inherited;		/* they are a partition's copies */
	bool enabled;		/* an insert in an ordinary session emits */
	AttachTrigger emit_trigger;
	AttachTrigger mark_trigger;
	AttachTrigger mapping_trigger;
	AttachTrigger condition_trigger;
	Node *condition; /* of the mapping's key "where", or NULL */

	/* Only the table that was attached has these, and DROP ... CASCADE can take them away. */
	Oid outbox;
	char *stored;
	List *columns;
} Attachment;

/* The OID of the triggers' function; InvalidOid if the extension is not installed. */
extern Oid attachment_get_function(void);

/* Needs no lock, but without one the answer may be out of date. */
extern Attachment attachment_read(Oid relid);

/* The mapping with its condition, if that exists.  Needs no lock.  NULL if there is no valid mapping. */
extern Mapping *attachment_try_load_mapping(const Attachment *attachment);

/* A copy of the row of pg_trigger, which is open as "catalog".  NULL unless the trigger has that function. */
extern HeapTuple attachment_fetch_trigger(Relation catalog, Oid trigger, Snapshot snapshot);

/* The outbox that a pg_trigger row of that function names, or InvalidOid if it is no mapping trigger. */
extern Oid attachment_parse_outbox(HeapTuple trigger, TupleDesc columns);

/*
 * The OIDs of the tables that are attached to the outbox.  For InvalidOid, those of all tables that have a
 * trigger of that function, other than a partition's copy.
 */
extern List *attachment_list_tables(Oid outbox);

/* True if the trigger exists and fires under session_replication_role = origin. */
extern bool attachment_trigger_is_enabled(const AttachTrigger *trigger);

/* The table that was attached: this one, or the ancestor whose triggers it has. */
extern Oid attachment_get_root(Oid relid);

/* The table's owner emits on behalf of whoever inserts.  ERROR if it may not. */
extern void attachment_check_privilege(const char *table, Oid owner, Oid outbox);

/* True if a row trigger on DELETE would miss the deletion of an inserted row.  Foreign keys aside. */
extern bool attachment_has_delete_trigger(Relation table);

/* ERROR if inserted rows cannot be deleted straight from this table. */
extern void attachment_check_deletable(Relation table);

/* These run as the current user.  The table must not be open. */
extern void attachment_create(Oid relid, Oid outbox, const Mapping *mapping);
extern void attachment_drop(Oid relid);

/* Make inserts into a table without a mapping fail, until it is attached or detached. */
extern void attachment_create_guard(Oid relid);

/* True if the table's only trigger is that guard, which the second function then drops. */
extern bool attachment_is_guard(const Attachment *attachment);
extern void attachment_drop_guard(const Attachment *attachment);

/* Make the triggers fire under any session_replication_role. */
extern void attachment_enable(Oid relid);

/* Qualified and quoted; the OID if the table has been dropped. */
extern char *attachment_get_table_name(Oid relid);

#endif
