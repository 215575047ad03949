/*
 * private_table.h
 *		Checks and direct inserts on one table of the private schema.
 */
#ifndef OUTBOX_CATALOG_PRIVATE_TABLE_H
#define OUTBOX_CATALOG_PRIVATE_TABLE_H

#include "utils/relcache.h"

/* True if the relation is in the private schema.  Costs two syscache lookups if it is not. */
extern bool private_table_exists(Oid relid);

/* ERROR if a query on the table could run code that the extension did not define, triggers aside. */
extern void private_table_check_definition(Relation table);

/*
 * Keep the table's triggers from firing until the caller's GUC nest level ends; ERROR if that is impossible.
 * The caller holds at least RowExclusiveLock, so that none can be created before its statement runs.
 */
extern void private_table_suppress_triggers(Relation table);

/*
 * Insert a row without the executor, and make it visible to the next command.
 *
 * Logical decoding skips the row if "decodable" is false, or if this transaction created the table.  In the
 * second case no subscriber has the table yet, and its initial copy will include the row.
 */
extern void private_table_insert_row(Oid relid, Datum *values, bool *nulls, int column_count, bool decodable);

/* Updates rows without SQL, and fires no trigger.  The caller excludes concurrent updates. */
typedef struct PrivateUpdater PrivateUpdater;

/* The lock on the table is kept to the end of the transaction. */
extern PrivateUpdater *private_table_begin_update(Oid relid);

/* Replace one value, whose column counts from 1, in a row that a scan of that table has just returned. */
extern void private_table_update_row(PrivateUpdater *updater, HeapTuple row, int column, Datum value);
extern void private_table_end_update(PrivateUpdater *updater);

#endif
