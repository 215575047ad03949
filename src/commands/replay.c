/*
 * replay.c
 *		outbox_replay(), which emits retained events again.
 *
 * The copies are ordinary events of the caller's transaction.  Pending events are copied too: were they not,
 * a key's last record would no longer be its newest event.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/pg_type.h"
#include "commands/arguments.h"
#include "emit/buffer.h"
#include "emit/convert.h"
#include "emit/expansion.h"
#include "fdw/columns.h"
#include "miscadmin.h"
#include "storage/history.h"
#include "storage/parked.h"
#include "storage/scan.h"
#include "storage/size.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

enum
{
	ARGUMENT_SINCE,
	ARGUMENT_UNTIL,
	ARGUMENT_TOPIC,
	ARGUMENT_EVENT_TYPE,
	ARGUMENT_AGGREGATE_ID,
	ARGUMENT_NEW_TOPIC,
	ARGUMENT_DRY_RUN,
	ARGUMENT_OUTBOX
};

static ScanFilter
read_filter(FunctionCallInfo fcinfo)
{
	ScanFilter filter = scan_make_filter();

	if (PG_ARGISNULL(ARGUMENT_SINCE))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("\"since\" must not be null"),
				errhint("Pass '-infinity' to replay all that is kept."));
	filter.since = PG_GETARG_TIMESTAMPTZ(ARGUMENT_SINCE);
	if (!PG_ARGISNULL(ARGUMENT_UNTIL))
		filter.until = PG_GETARG_TIMESTAMPTZ(ARGUMENT_UNTIL);
	if (filter.until < filter.since)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"until\" is earlier than \"since\""), errhint("Pass the earlier time first."));
	filter.statuses = STATUS_PENDING | STATUS_DELIVERED;
	return filter;
}

static void
require_retained(const Outbox *outbox, TimestampTz since)
{
	TimestampTz removed_before = parked_counts_read(outbox).removed_before;

	if (removed_before != 0 && !TIMESTAMP_IS_NOBEGIN(since) && since < removed_before)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("outbox %s no longer has all events since that time", outbox->name),
				errdetail("Events from before %s have been removed.", timestamptz_to_str(removed_before)),
				errhint("Pass a later time, or '-infinity' to replay all that is kept."));
}

static Bytes
get_text_argument(FunctionCallInfo fcinfo, int argument)
{
	return PG_ARGISNULL(argument) ? NULL_BYTES : bytes_of_datum(PG_GETARG_DATUM(argument));
}

/* The key as the outbox's column shows it.  A value of another type than text is converted as at emit. */
static Bytes
get_key_argument(FunctionCallInfo fcinfo)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, ARGUMENT_AGGREGATE_ID);
	bool binary;
	Bytes key;

	if (PG_ARGISNULL(ARGUMENT_AGGREGATE_ID) || type == TEXTOID || type == VARCHAROID)
		return get_text_argument(fcinfo, ARGUMENT_AGGREGATE_ID);
	expansion_set_max_event_size(MAX_EVENT_SIZE_LIMIT);
	key = convert_key(PG_GETARG_DATUM(ARGUMENT_AGGREGATE_ID), type, &binary);
	if (key.data == NULL)
		ereport(
			ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("\"aggregate_id\" must not be a JSON null"),
			errhint("Pass the key as it was passed to outbox_emit(), or leave it out to replay every key."));
	return columns_field_to_text(key);
}

/* A field is compared as the outbox's column shows it. */
static bool
matches_field(Bytes text, Bytes field)
{
	return text.data == NULL || bytes_equal(text, columns_field_to_text(field));
}

static void
emit_copy(const Outbox *outbox, const ScannedEvent *scanned, const char *new_topic)
{
	Event copy = scanned->event;

	copy.flags |= EVENT_REPLAY;
	copy.replayed_at = event_encode_number(scanned->created_at);
	if (new_topic)
		copy.topic = bytes_of_cstring(new_topic);
	size_check(outbox, buffer_get_size(outbox->relid));
	buffer_append(outbox, &copy);
}

static char *
describe_replay(int64 count, const ScanFilter *filter, const char *new_topic)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s since %s", argument_format_event_count(count),
					 timestamptz_to_str(filter->since));
	if (!TIMESTAMP_IS_NOEND(filter->until))
		appendStringInfo(&text, " until %s", timestamptz_to_str(filter->until));
	if (new_topic)
		appendStringInfo(&text, ", to topic %s", new_topic);
	return text.data;
}

OUTBOX_FUNCTION(outbox_replay);
Datum
outbox_replay(PG_FUNCTION_ARGS)
{
	bool dry_run = argument_get_flag(fcinfo, ARGUMENT_DRY_RUN);
	const Outbox *outbox = outbox_get_argument(fcinfo, ARGUMENT_OUTBOX, OUTBOX_OPERATOR,
											   dry_run ? AccessShareLock : RowExclusiveLock);
	ScanFilter filter = read_filter(fcinfo);
	char *topic = argument_get_topic(fcinfo, ARGUMENT_TOPIC);
	char *new_topic = argument_get_new_topic(fcinfo, ARGUMENT_NEW_TOPIC, outbox);
	Bytes event_type = get_text_argument(fcinfo, ARGUMENT_EVENT_TYPE);
	Bytes aggregate_id = get_key_argument(fcinfo);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox replay", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	const ScannedEvent *scanned;
	EventScan *scan;
	int64 count = 0;

	if (!dry_run)
	{
		PreventCommandIfReadOnly("outbox_replay()");

		/* No copy may be made of an event that has been cancelled or erased. */
		parked_lock_out_changes(outbox);
		filter.snapshot = GetLatestSnapshot();
	}
	if (aggregate_id.data)
		filter.key = columns_text_to_field(aggregate_id);

	/* From here on the scan's locks keep retention away. */
	scan = scan_begin(outbox, &filter);
	require_retained(outbox, filter.since);
	caller = MemoryContextSwitchTo(context);
	while ((scanned = scan_next(scan)) != NULL)
	{
		const Event *event = &scanned->event;

		MemoryContextReset(context);
		if ((event->flags & EVENT_REPLAY) || !matches_field(bytes_of_cstring(topic), event->topic) ||
			!matches_field(event_type, event->event_type) || !matches_field(aggregate_id, event->key))
			continue;
		if (!dry_run)
			emit_copy(outbox, scanned, new_topic);
		count++;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	scan_end(scan);

	if (!dry_run && count > 0)
		history_add(outbox, "replay", topic, describe_replay(count, &filter, new_topic));
	PG_RETURN_INT64(count);
}
