/*
 * cursor_record.h
 *		The record that each broker transaction writes to the cursor topic.
 */
#ifndef OUTBOX_RELAY_CURSOR_RECORD_H
#define OUTBOX_RELAY_CURSOR_RECORD_H

#include "access/xlogdefs.h"
#include "util/bytes.h"
#include "util/positions.h"
#include "utils/uuid.h"

typedef struct CursorRecord
{
	uint64 instance_id; /* of the server that wrote it */
	TimeLineID timeline;
	int64 delivered; /* these three as in the journal */
	int64 skew;
	int64 parked;
	Position last; /* the highest that was sent, or 0 */
	pg_uuid_t last_id;

	/* The highest of this broker transaction, if that is below "last"; otherwise 0. */
	Position late;
	pg_uuid_t late_id;

	const PositionSet *positions; /* the live stream's cursor, or the retry stream's last batch */

	/* Only for that batch.  Other records have NULL and 0. */
	const char *topic;
	int64 finished_count; /* of parked events that had been delivered or discarded before it */
} CursorRecord;

extern Bytes cursor_record_encode(const CursorRecord *record);

/* NULL if the record is missing, or has an unknown version or a wrong checksum. */
extern CursorRecord *cursor_record_decode(Bytes encoded);

#endif
