/*
 * event.h
 *		An event, and the one form in which it is buffered, logged and parked.
 */
#ifndef OUTBOX_CATALOG_EVENT_H
#define OUTBOX_CATALOG_EVENT_H

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "util/bytes.h"
#include "utils/uuid.h"

/* Add this to a TimestampTz to count from 1970. */
#define UNIX_EPOCH_MICROS ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)

/* These numbers are stored. */
typedef enum WireFormat
{
	FORMAT_RAW,
	FORMAT_CONNECT_JSON,
	FORMAT_CONNECT_JSON_SCHEMA,
	FORMAT_CLOUDEVENTS,
	FORMAT_CLOUDEVENTS_JSON
} WireFormat;

#define EVENT_BINARY_KEY 0x01	  /* the key came from a bytea */
#define EVENT_BINARY_PAYLOAD 0x02 /* so did the payload */
#define EVENT_JSON_PAYLOAD 0x04	  /* the payload is known to be JSON */
#define EVENT_REPLAY 0x08		  /* a copy made by outbox_replay() */
#define EVENT_ERASED 0x10		  /* only keeps the positions of its neighbours */
#define EVENT_ENVELOPE 0x20		  /* wire_value is a JSON envelope, not Avro */
#define EVENT_QUOTED_PAYLOAD 0x40 /* an envelope holds the payload as a string, even if it is JSON */
#define EVENT_SOURCE_ID 0x80	  /* the id is that of an attached table's row */

/* All text is UTF-8.  A NULL field is not stored. */
typedef struct Event
{
	pg_uuid_t id;
	uint8 flags;
	uint8 format;
	uint8 key_format;

	Bytes topic;
	Bytes aggregate_type;
	Bytes key;
	Bytes event_type;
	Bytes payload;
	Bytes headers;	   /* see event_append_header() */
	Bytes type_header; /* the names that the settings gave at emit */
	Bytes time_header;
	Bytes id_text;	  /* sent in place of the id */
	Bytes wire_key;	  /* sent in place of the key */
	Bytes wire_value; /* sent in place of the payload */
	Bytes source;	  /* where the event came from, for formats that say so */

	/* Numbers: see event_decode_number(). */
	Bytes partition;
	Bytes timestamp;   /* the record's, in Unix milliseconds */
	Bytes replayed_at; /* a replay's original time of commit */

	Bytes id_prefix; /* the start of id_text that an attached table's mapping added */
} Event;

/* Append the stored form. */
extern void event_write(StringInfo out, const Event *event);

/* Split the first stored event off a run of them. */
extern Bytes event_pop(Bytes *run);

/* The length of the stored event that starts here.  Reads EVENT_LENGTH_SIZE bytes. */
#define EVENT_LENGTH_SIZE 4
extern int event_get_length(const char *stored);

/* The fields point into the stored form.  ERROR if it is damaged. */
extern void event_read(Bytes stored, Event *event);

/* Build and walk Event.headers.  A value may be NULL. */
extern void event_append_header(StringInfo headers, Bytes name, Bytes value);
extern bool event_pop_header(Bytes *headers, Bytes *name, Bytes *value);

/* A number as a field, allocated in the current context, and back. */
extern Bytes event_encode_number(int64 number);
extern int64 event_decode_number(Bytes field);

/* The id of the attached table's row that emitted the event, or NULL.  It may be newly allocated. */
extern Bytes event_get_source_id(const Event *event);

/* A fresh UUIDv7. */
extern void event_generate_id(pg_uuid_t *id);

/* Writes UUID_TEXT_LENGTH characters and no terminator. */
#define UUID_TEXT_LENGTH 36
extern void event_format_id(const pg_uuid_t *id, char *text);

#endif
