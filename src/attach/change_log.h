/*
 * change_log.h
 *		What the current transaction has done to table names and attachments.
 */
#ifndef OUTBOX_ATTACH_CHANGE_LOG_H
#define OUTBOX_ATTACH_CHANGE_LOG_H

#include "attach/names.h"

typedef enum ChangeKind
{
	CHANGE_ATTACHMENT, /* an attached table may have lost its name or its triggers */
	CHANGE_RELEASE,	   /* outbox_detach() */
	CHANGE_RELATION,   /* created or altered */
	CHANGE_SCHEMA,	   /* altered */
	CHANGE_TRIGGER,	   /* one of an attachment's has been created on the relation */
	CHANGE_TRUNCATION  /* of an attached table */
} ChangeKind;

typedef struct Change
{
	ChangeKind kind;
	Oid object; /* a relation, or the schema */
	SubTransactionId subtransaction;
	ReservedName name; /* before the change, as far as the object had one */
	bool fired_always; /* for CHANGE_ATTACHMENT: its emit trigger did */
	Oid trigger;	   /* for CHANGE_TRIGGER */
} Change;

typedef struct ObjectKey
{
	Oid catalog;
	Oid object;
} ObjectKey;

/* The summary of the changes to one relation or schema. */
typedef struct ObjectChanges
{
	ObjectKey key;
	const ReservedName *initial_name; /* all NULL if the object is new; NULL if it was not recorded */

	/* The first CHANGE_ATTACHMENT that no outbox_detach() undoes: later names were never visible to others.
	 */
	Change *attachment;
	bool was_attached; /* before the transaction created any trigger on it */
	bool is_detached;  /* outbox_detach() was called, whatever followed */
	List *new_triggers;
} ObjectChanges;

typedef struct NameKey
{
	NameData schema;
	NameData table;
} NameKey;

/* The summary of the changes to one qualified name. */
typedef struct NameChanges
{
	NameKey key;
	Oid initial_relid; /* the relation that had it when the transaction began, if that one has changed */
	bool is_released;
	List *attachments; /* those ObjectChanges.attachment that have this name, in order */
} NameChanges;

/* Call these while the catalogs still show the state before the change. */
extern void change_log_record_attachment(Oid relid); /* it may lose its name or its triggers */
extern void change_log_record_alteration(Oid relid); /* it may get another name */
extern void change_log_record_schema(Oid schema);	 /* likewise */
extern void change_log_record_creation(Oid relid);
extern void change_log_record_trigger(Oid relid, Oid trigger);
extern void change_log_record_truncation(Oid relid);

/* The relation's name no longer needs an attachment. */
extern void change_log_record_release(Oid relid);

/* The Changes in order.  DDL appends to the list. */
extern List *change_log_get_changes(void);

/* These return an empty summary if there is no change. */
extern const ObjectChanges *change_log_find_relation(Oid relid);
extern const ObjectChanges *change_log_find_schema(Oid schema);
extern const NameChanges *change_log_find_name(const ReservedName *name);

/* Call when a subtransaction aborts, and when the transaction ends. */
extern void change_log_roll_back(SubTransactionId subtransaction);
extern void change_log_reset(void);

#endif
