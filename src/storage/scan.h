/*
 * scan.h
 *		An outbox's committed events with their status, in order, from the log and the parked events together.
 */
#ifndef OUTBOX_STORAGE_SCAN_H
#define OUTBOX_STORAGE_SCAN_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "util/id_set.h"
#include "util/positions.h"
#include "utils/snapshot.h"

typedef enum EventStatus
{
	STATUS_UNCOMMITTED = 0x01, /* only a transaction's own buffer has these */
	STATUS_PENDING = 0x02,
	STATUS_DELIVERED = 0x04,
	STATUS_DEAD = 0x08,
	STATUS_DISCARDED = 0x10 /* the outbox does not show these */
} EventStatus;

/* An event must meet every condition.  Bounds are inclusive. */
typedef struct ScanFilter
{
	Position first;
	Position last;
	TimestampTz since; /* on created_at */
	TimestampTz until;
	int statuses;		 /* EventStatus bits */
	const pg_uuid_t *id; /* NULL: any */
	const IdSet *ids;	 /* likewise */
	Bytes key;			 /* likewise */
	bool backward;
	bool includes_stubs; /* of cancelled and erased events, which have only an id */
	Snapshot snapshot;	 /* NULL: the active one */
} ScanFilter;

typedef struct ScannedEvent
{
	Event event;
	Position position;
	TimestampTz created_at;
	EventStatus status;
	int attempts;
	bool has_row; /* it comes from the table of parked events */
	bool in_run;  /* it comes from the log, and a parked run lists it */
} ScannedEvent;

typedef struct EventScan EventScan;

extern ScanFilter scan_make_filter(void);

/* True if the event meets all conditions except those on its position. */
extern bool scan_filter_matches(const ScanFilter *filter, const ScannedEvent *scanned);

/* The scan lives in the current context. */
extern EventScan *scan_begin(const Outbox *outbox, const ScanFilter *filter);

/* Valid until the next call.  NULL at the end. */
extern const ScannedEvent *scan_next(EventScan *scan);

/* Of the event last returned; 0 unless it is delivered. */
extern TimestampTz scan_get_processed_at(EventScan *scan);

/* Releases the segments. */
extern void scan_end(EventScan *scan);

#endif
