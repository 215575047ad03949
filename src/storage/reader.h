/*
 * reader.h
 *		Reads the log, the journal or the parked events in the order of their primary key.
 */
#ifndef OUTBOX_STORAGE_READER_H
#define OUTBOX_STORAGE_READER_H

#include "access/htup_details.h"
#include "access/sdir.h"
#include "access/tupdesc.h"
#include "util/positions.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"

typedef struct Reader Reader;

/*
 * Merges up to SEGMENTS tables whose first two columns have 8 bytes and no NULLs, and whose key begins with
 * the first.  The snapshot may be of any kind; the caller keeps it alive.
 */
extern Reader *reader_open(const Oid *tables, int count, Snapshot snapshot, ScanDirection direction);

/* Open a private table's primary key.  ERROR if a restore has not created it yet. */
extern Relation reader_open_primary_key(Relation table);

/* True if all the tables have the primary key that reader_open() requires.  Keeps no lock. */
extern bool reader_can_open(const Oid *tables, int count);

/* Go to the first row, in the reader's direction, whose first column is at or past this.  Needed once. */
extern void reader_seek(Reader *reader, Position from);

/* The row is valid until the next call on the reader.  NULL at the end. */
extern HeapTuple reader_next(Reader *reader);

/* Describes rows that hold several consecutive positions, up to the one in their first column. */
typedef struct RunFormat
{
	Position (*get_first_position)(HeapTuple row);
	int max_count;
} RunFormat;

/*
 * The same two for the rows that overlap a set of positions, which the caller keeps alive.  "runs" is NULL if
 * each row holds one position.
 */
extern void reader_seek_set(Reader *reader, const PositionSet *positions, const RunFormat *runs);
extern HeapTuple reader_next_in_set(Reader *reader);

static inline Position
reader_get_key(HeapTuple row)
{
	return *(const Position *) GETSTRUCT(row);
}

/* Of the row last returned: its columns, and the index of its table. */
extern TupleDesc reader_get_columns(const Reader *reader);
extern int reader_get_table_index(const Reader *reader);

/* Under a dirty snapshot, its inserter if that was still in progress; else InvalidTransactionId. */
extern TransactionId reader_get_open_transaction(const Reader *reader);

/* Releases the locks too, so that a long transaction does not block retention. */
extern void reader_close(Reader *reader);

#endif
