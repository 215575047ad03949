/*
 * stored_schema.h
 *		The schema versions of an outbox's event types, as the catalogs store them.
 */
#ifndef OUTBOX_CATALOG_STORED_SCHEMA_H
#define OUTBOX_CATALOG_STORED_SCHEMA_H

#include "catalog/outbox.h"
#include "datatype/timestamp.h"
#include "utils/jsonb.h"

#define NO_REGISTRY_ID (-1)

typedef struct StoredSchema
{
	char *event_type; /* in the database's encoding */
	int32 version;
	const char *format;
	Jsonb *document;
	const char *compatibility;
	int32 registry_id;
	bool active;
	TimestampTz created_at; /* 0 if it is unknown or has not been loaded */
	Oid function;			/* InvalidOid if no function stores it yet */
} StoredSchema;

/* Converts an event type from the database's encoding to UTF-8. */
extern Bytes stored_schema_convert_event_type(const char *event_type);

/* The checksum by which an event type's versions are found.  The name is in UTF-8. */
extern uint32 stored_schema_compute_checksum(Bytes event_type);

/* An integer list of the checksums that have versions, with duplicates.  It reads no schema. */
extern List *stored_schema_list_checksums(const Outbox *outbox);

/* These three return lists of StoredSchema, retired ones too, sorted by event type and version. */
extern List *stored_schema_list_all(const Outbox *outbox);
extern List *stored_schema_list_by_checksum(const Outbox *outbox, uint32 checksum);
extern List *stored_schema_list_by_event_type(const Outbox *outbox, const char *event_type);

/* Set created_at in such a list. */
extern void stored_schema_load_creation_times(const Outbox *outbox, const List *schemas);

/*
 * Create the version, or replace the one that was read.  The caller holds at least ShareUpdateExclusiveLock
 * on the outbox.
 */
extern void stored_schema_write(const Outbox *outbox, const StoredSchema *schema);

/* Drop every function whose name marks it as a version of this outbox. */
extern void stored_schema_drop_all(const Outbox *outbox);

#endif
