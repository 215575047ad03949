/*
 * versions.h
 *		Compiled schema versions of either format, and each backend's cache of the active ones.
 */
#ifndef OUTBOX_CONTRACT_VERSIONS_H
#define OUTBOX_CONTRACT_VERSIONS_H

#include "catalog/stored_schema.h"
#include "contract/avro/avro.h"
#include "contract/json_schema/json_schema.h"

/* The values of the column "format". */
#define SCHEMA_FORMAT_JSON "json"
#define SCHEMA_FORMAT_AVRO "avro"

typedef struct SchemaVersion
{
	int32 number;
	Bytes number_text;
	int32 registry_id;
	JsonSchema *json; /* exactly one of these two is set */
	AvroSchema *avro;
} SchemaVersion;

/* Compile in the current context.  An invalid schema is an ERROR. */
extern SchemaVersion *version_compile(const StoredSchema *schema);

/* An event type's active versions, newest first.  The name is in UTF-8.  Valid in this transaction. */
extern const List *versions_get_active(const Outbox *outbox, Bytes event_type);

#endif
