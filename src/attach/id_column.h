/*
 * id_column.h
 *		The type and the sequence of an attached table's id column.
 */
#ifndef OUTBOX_ATTACH_ID_COLUMN_H
#define OUTBOX_ATTACH_ID_COLUMN_H

#include "attach/mapping.h"

/* None of these needs a lock on the table. */

extern bool id_column_is_numeric(Oid relid, const Mapping *mapping);

/* The sequence of a numeric id's identity or DEFAULT nextval(...), or InvalidOid. */
extern Oid id_column_find_sequence(Oid relid, const Mapping *mapping);

/*
 * Set *last_id to a value that the next numeric id will exceed.  Returns false, and sets nothing, unless the
 * ids come from an ascending sequence that the table's owner may read.
 */
extern bool id_column_read_last_id(Oid relid, const Mapping *mapping, int64 *last_id);

#endif
