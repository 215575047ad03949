/*
 * log_row.c
 *		The rows of the log.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/log_row.h"

static Position
get_first_position(HeapTuple tuple)
{
	return log_row_get_first_position(log_row(tuple));
}

const RunFormat log_row_format = {get_first_position, RUN_MAX_EVENTS};

static LogRow
find_row(const Oid *segments, int segment_count, Snapshot snapshot, ScanDirection direction, Position from)
{
	Reader *reader = reader_open(segments, segment_count, snapshot, direction);
	LogRow row = {0};
	HeapTuple tuple;

	reader_seek(reader, from);
	tuple = reader_next(reader);
	if (tuple)
		row = *log_row(tuple);
	reader_close(reader);
	return row;
}

LogRow
log_row_find_first(const Oid *segments, int segment_count, Snapshot snapshot, Position min_position)
{
	return find_row(segments, segment_count, snapshot, ForwardScanDirection, min_position);
}

LogRow
log_row_find_last(const Oid *segments, int segment_count, Snapshot snapshot, Position max_position)
{
	return find_row(segments, segment_count, snapshot, BackwardScanDirection, max_position);
}

int32
log_row_get_origin(void)
{
	uint64 identity = hash_combine64(GetSystemIdentifier(), MyDatabaseId);

	return (int32) (hash_bytes((const unsigned char *) &identity, sizeof(identity)) | 1);
}
