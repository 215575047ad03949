/*
 * cursor_record.c
 *		The stored form of a CursorRecord.
 *
 * It is a version, the fields, the ranges, and a checksum, all big-endian.  Version 2 is for a batch of the
 * retry stream, and has two more fields.  Version 3 is for the live stream, and has "late" and its id.
 */
#include "postgres.h"

#include "compat.h"

#include "libpq/pqformat.h"
#include "port/pg_crc32c.h"
#include "relay/cursor_record.h"

#define VERSION_PLAIN 1
#define VERSION_BATCH 2
#define VERSION_LATE 3
#define CHECKSUM_SIZE 4

static pg_crc32c
compute_checksum(const char *data, int len)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, data, len);
	FIN_CRC32C(crc);
	return crc;
}

Bytes
cursor_record_encode(const CursorRecord *record)
{
	StringInfoData out;

	initStringInfo(&out);
	pq_sendint8(&out, record->topic ? VERSION_BATCH : record->late ? VERSION_LATE : VERSION_PLAIN);
	pq_sendint64(&out, record->instance_id);
	pq_sendint32(&out, record->timeline);
	pq_sendint64(&out, record->delivered);
	pq_sendint64(&out, record->skew);
	pq_sendint64(&out, record->parked);
	pq_sendint64(&out, record->last);
	pq_sendbytes(&out, (const char *) record->last_id.data, UUID_LEN);
	if (record->topic)
	{
		pq_sendint64(&out, record->finished_count);
		pq_sendbytes(&out, record->topic, (int) strlen(record->topic) + 1);
	}
	else if (record->late)
	{
		pq_sendint64(&out, record->late);
		pq_sendbytes(&out, (const char *) record->late_id.data, UUID_LEN);
	}
	for (int i = 0; i < record->positions->count; i++)
	{
		pq_sendint64(&out, record->positions->ranges[i].first);
		pq_sendint64(&out, record->positions->ranges[i].last);
	}
	pq_sendint32(&out, compute_checksum(out.data, out.len));
	return bytes_of(out.data, out.len);
}

CursorRecord *
cursor_record_decode(Bytes encoded)
{
	StringInfoData in = {unconstify(char *, encoded.data), encoded.len, encoded.len,
						 encoded.len - CHECKSUM_SIZE};
	CursorRecord *record = palloc0(sizeof(CursorRecord));
	PositionSet *positions = positions_empty();

	if (encoded.len <= CHECKSUM_SIZE || encoded.data[0] < VERSION_PLAIN || encoded.data[0] > VERSION_LATE ||
		pq_getmsgint(&in, CHECKSUM_SIZE) != compute_checksum(encoded.data, encoded.len - CHECKSUM_SIZE))
		return NULL;

	in.cursor = 1;
	in.len -= CHECKSUM_SIZE;
	record->instance_id = pq_getmsgint64(&in);
	record->timeline = pq_getmsgint(&in, sizeof(TimeLineID));
	record->delivered = pq_getmsgint64(&in);
	record->skew = pq_getmsgint64(&in);
	record->parked = pq_getmsgint64(&in);
	record->last = pq_getmsgint64(&in);
	pq_copymsgbytes(&in, (char *) record->last_id.data, UUID_LEN);
	if (encoded.data[0] == VERSION_BATCH)
	{
		record->finished_count = pq_getmsgint64(&in);
		record->topic = pstrdup(pq_getmsgrawstring(&in));
	}
	else if (encoded.data[0] == VERSION_LATE)
	{
		record->late = pq_getmsgint64(&in);
		pq_copymsgbytes(&in, (char *) record->late_id.data, UUID_LEN);
	}
	while (in.cursor < in.len)
	{
		Position first = pq_getmsgint64(&in);

		positions_add(positions, first, pq_getmsgint64(&in));
	}
	record->positions = positions;
	return record;
}
