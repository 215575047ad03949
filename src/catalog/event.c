/*
 * event.c
 *		The stored form of an event.
 *
 * It travels in dumps, so it is the same on every architecture:
 *
 *		length (4 bytes, big-endian, of the whole), id (16), flags, format, key format (1 each),
 *		which fields follow (2, a bit each), and for each of them a varint length and its bytes.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/event.h"
#include "port/pg_bswap.h"
#include "utils/timestamp.h"

#define ID_OFFSET EVENT_LENGTH_SIZE
#define FLAGS_OFFSET (ID_OFFSET + UUID_LEN)
#define PRESENT_OFFSET (FLAGS_OFFSET + 3)
#define FIELDS_OFFSET (PRESENT_OFFSET + 2)
#define MAX_VARINT_SIZE 5

/* The order is stored: add at the end. */
static const size_t field_offsets[] = {
	offsetof(Event, topic),		  offsetof(Event, aggregate_type), offsetof(Event, key),
	offsetof(Event, event_type),  offsetof(Event, payload),		   offsetof(Event, headers),
	offsetof(Event, type_header), offsetof(Event, time_header),	   offsetof(Event, id_text),
	offsetof(Event, wire_key),	  offsetof(Event, wire_value),	   offsetof(Event, source),
	offsetof(Event, partition),	  offsetof(Event, timestamp),	   offsetof(Event, replayed_at),
	offsetof(Event, id_prefix),
};

#define FIELD_COUNT ((int) lengthof(field_offsets))
#define FIELD(event, i) ((Bytes *) ((char *) (event) + field_offsets[i]))

OUTBOX_NORETURN static void
report_damage(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED), errmsg("stored outbox event is damaged"),
			errhint("Tables in the schema outbox_private must be written by the extension alone."));
}

static inline char *
append_varint(char *to, uint32 number)
{
	for (; number >= 0x80; number >>= 7)
		*to++ = (char) (number | 0x80);
	*to++ = (char) number;
	return to;
}

static inline Bytes
pop_bytes(Bytes *from, uint32 len)
{
	Bytes taken = bytes_of(from->data, (int) len);

	if (unlikely(len > (uint32) from->len))
		report_damage();
	from->data += len;
	from->len -= (int) len;
	return taken;
}

static inline uint32
pop_varint(Bytes *from)
{
	uint32 number = 0;

	for (int shift = 0; shift < 7 * MAX_VARINT_SIZE; shift += 7)
	{
		uint8 byte = *pop_bytes(from, 1).data;

		number |= (uint32) (byte & 0x7f) << shift;
		if (byte < 0x80)
			return number;
	}
	report_damage();
}

void
event_write(StringInfo out, const Event *event)
{
	int64 room = FIELDS_OFFSET;
	uint32 present = 0;
	uint32 length;
	char *start;
	char *to;

	for (int i = 0; i < FIELD_COUNT; i++)
		room += MAX_VARINT_SIZE + FIELD(event, i)->len;
	enlargeStringInfo(out, (int) Min(room, PG_INT32_MAX));

	start = out->data + out->len;
	to = start + FIELDS_OFFSET;
	for (int i = 0; i < FIELD_COUNT; i++)
	{
		Bytes field = *FIELD(event, i);

		if (field.data == NULL)
			continue;
		present |= 1U << i;
		to = append_varint(to, field.len);
		memcpy(to, field.data, field.len);
		to += field.len;
	}

	length = pg_hton32((uint32) (to - start));
	memcpy(start, &length, EVENT_LENGTH_SIZE);
	memcpy(start + ID_OFFSET, event->id.data, UUID_LEN);
	start[FLAGS_OFFSET] = (char) event->flags;
	start[FLAGS_OFFSET + 1] = (char) event->format;
	start[FLAGS_OFFSET + 2] = (char) event->key_format;
	start[PRESENT_OFFSET] = (char) (present >> 8);
	start[PRESENT_OFFSET + 1] = (char) present;
	out->len += (int) (to - start);
}

int
event_get_length(const char *stored)
{
	uint32 length;

	memcpy(&length, stored, EVENT_LENGTH_SIZE);
	return (int) pg_ntoh32(length);
}

Bytes
event_pop(Bytes *run)
{
	if (run->len < FIELDS_OFFSET)
		report_damage();
	return pop_bytes(run, event_get_length(run->data));
}

void
event_read(Bytes stored, Event *event)
{
	const uint8 *head = (const uint8 *) pop_bytes(&stored, FIELDS_OFFSET).data;
	uint32 present = (head[PRESENT_OFFSET] << 8) | head[PRESENT_OFFSET + 1];

	memcpy(event->id.data, head + ID_OFFSET, UUID_LEN);
	event->flags = head[FLAGS_OFFSET];
	event->format = head[FLAGS_OFFSET + 1];
	event->key_format = head[FLAGS_OFFSET + 2];
	for (int i = 0; i < FIELD_COUNT; i++)
		*FIELD(event, i) = (present & (1U << i)) ? pop_bytes(&stored, pop_varint(&stored)) : NULL_BYTES;

	if (unlikely(stored.len != 0 || (event->topic.data == NULL && !(event->flags & EVENT_ERASED))))
		report_damage();
}

/* A value's length is stored plus one, so that zero can mean NULL. */
void
event_append_header(StringInfo headers, Bytes name, Bytes value)
{
	char varint[MAX_VARINT_SIZE];

	appendBinaryStringInfo(headers, varint, (int) (append_varint(varint, name.len) - varint));
	appendBinaryStringInfo(headers, name.data, name.len);
	appendBinaryStringInfo(headers, varint,
						   (int) (append_varint(varint, value.data ? value.len + 1 : 0) - varint));
	if (value.data)
		appendBinaryStringInfo(headers, value.data, value.len);
}

bool
event_pop_header(Bytes *headers, Bytes *name, Bytes *value)
{
	uint32 len;

	if (headers->len == 0)
		return false;
	*name = pop_bytes(headers, pop_varint(headers));
	len = pop_varint(headers);
	*value = len == 0 ? NULL_BYTES : pop_bytes(headers, len - 1);
	return true;
}

Bytes
event_encode_number(int64 number)
{
	uint64 *stored = palloc(sizeof(uint64));

	*stored = pg_hton64((uint64) number);
	return bytes_of((char *) stored, sizeof(uint64));
}

int64
event_decode_number(Bytes field)
{
	uint64 stored;

	memcpy(&stored, pop_bytes(&field, sizeof(stored)).data, sizeof(stored));
	return (int64) pg_ntoh64(stored);
}

/* Version 1.0 set no flag, but only an attached row's id gave an event an id_text without a prefix. */
Bytes
event_get_source_id(const Event *event)
{
	Bytes id = event->id_text;
	char *uuid;

	if (!(event->flags & EVENT_SOURCE_ID))
		return event->id_prefix.data ? NULL_BYTES : id;
	if (id.data)
	{
		pop_bytes(&id, event->id_prefix.len);
		return id;
	}
	uuid = palloc(UUID_TEXT_LENGTH);
	event_format_id(&event->id, uuid);
	return bytes_of(uuid, UUID_TEXT_LENGTH);
}

/* RFC 9562, with the fraction of the millisecond in the first 12 random bits. */
void
event_generate_id(pg_uuid_t *id)
{
	/* A call of pg_strong_random() costs as much as the rest of an emit, so it fills a pool for many ids. */
	static uint64 pool[128];
	static int unused = 0;
	uint64 micros = GetCurrentTimestamp() + UNIX_EPOCH_MICROS;
	uint64 high = pg_hton64(((micros / 1000) << 16) | 0x7000 | (micros % 1000 * 4096 / 1000));

	if (unused == 0)
	{
		if (!pg_strong_random(pool, sizeof(pool)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("could not generate random values"));
		unused = lengthof(pool);
	}
	memcpy(id->data, &high, sizeof(high));
	memcpy(id->data + sizeof(high), &pool[--unused], sizeof(uint64));
	id->data[8] = (id->data[8] & 0x3f) | 0x80;
}

void
event_format_id(const pg_uuid_t *id, char *text)
{
	static const char digits[] = "0123456789abcdef";

	for (int i = 0; i < UUID_LEN; i++)
	{
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*text++ = '-';
		*text++ = digits[id->data[i] >> 4];
		*text++ = digits[id->data[i] & 0x0f];
	}
}
