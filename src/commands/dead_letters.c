/*
 * dead_letters.c
 *		outbox_retry(), outbox_discard(), outbox_skip() and the view outbox_dead_letters.
 *
 * These only change the states of parked rows; the relay does the rest.  storage/parked_rows.h has the
 * protocol.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/arguments.h"
#include "fdw/columns.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/inspect.h"
#include "shmem/shared.h"
#include "storage/history.h"
#include "storage/parked.h"
#include "utils/timestamp.h"

/* The first arguments of outbox_retry() and outbox_discard(). */
enum
{
	ARGUMENT_ID,
	ARGUMENT_TOPIC,
	ARGUMENT_EVERYTHING
};

/* The view has "outbox" and the outbox's columns before these. */
enum
{
	VIEW_ERROR = 1 + OUTBOX_COLUMNS,
	VIEW_FAILED_AT,
	VIEW_HOLDING,
	VIEW_SOURCE_ID,
	VIEW_COLUMNS
};

static void
require_filter(FunctionCallInfo fcinfo, const char *function)
{
	PreventCommandIfReadOnly(function);
	if (PG_ARGISNULL(ARGUMENT_ID) && PG_ARGISNULL(ARGUMENT_TOPIC) &&
		!argument_get_flag(fcinfo, ARGUMENT_EVERYTHING))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s requires one of the arguments \"id\", \"topic\" or \"everything\"", function),
			errhint("Pass \"id\" or \"topic\", as outbox_dead_letters shows them, or everything => true."));
}

static void
record_change(const Outbox *outbox, const char *action, const char *topic, int64 row_count,
			  const pg_uuid_t *id, const char *new_topic)
{
	char id_text[UUID_TEXT_LENGTH + 1] = "";

	if (row_count == 0)
		return;
	if (id)
		event_format_id(id, id_text);
	shared_announce_dead_letter_change(outbox->relid);
	history_add(outbox, action, topic,
				psprintf("%s%s%s%s%s", argument_format_event_count(row_count), id ? ", id " : "", id_text,
						 new_topic ? ", to topic " : "", new_topic ? new_topic : ""));
}

static const pg_uuid_t *
get_id_argument(FunctionCallInfo fcinfo)
{
	return PG_ARGISNULL(ARGUMENT_ID) ? NULL : PG_GETARG_UUID_P(ARGUMENT_ID);
}

OUTBOX_FUNCTION(outbox_retry);
Datum
outbox_retry(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 4, OUTBOX_OPERATOR, RowExclusiveLock);
	const pg_uuid_t *id = get_id_argument(fcinfo);
	const char *new_topic;
	const char *topic;
	int64 row_count;

	require_filter(fcinfo, "outbox_retry()");
	new_topic = argument_get_new_topic(fcinfo, 3, outbox);
	topic = argument_get_topic(fcinfo, ARGUMENT_TOPIC);
	row_count = parked_rows_retry_dead_letters(outbox, id, topic, new_topic);
	record_change(outbox, "retry", topic, row_count, id, new_topic);
	PG_RETURN_INT64(row_count);
}

OUTBOX_FUNCTION(outbox_discard);
Datum
outbox_discard(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 3, OUTBOX_OPERATOR, RowExclusiveLock);
	const pg_uuid_t *id = get_id_argument(fcinfo);
	const char *topic;
	int64 row_count;

	require_filter(fcinfo, "outbox_discard()");
	topic = argument_get_topic(fcinfo, ARGUMENT_TOPIC);
	row_count = parked_rows_discard_dead_letters(outbox, id, topic);
	record_change(outbox, "discard", topic, row_count, id, NULL);
	PG_RETURN_INT64(row_count);
}

OUTBOX_FUNCTION(outbox_skip);
Datum
outbox_skip(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 1, OUTBOX_OPERATOR, RowExclusiveLock);
	char *topic = argument_get_topic(fcinfo, 0);
	int64 row_count;

	PreventCommandIfReadOnly("outbox_skip()");
	if (topic == NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("topic must not be null"),
				errhint("The view outbox_topics shows which topics are held."));

	row_count = parked_skip_topic(outbox, topic);
	record_change(outbox, "skip", topic, row_count, NULL, NULL);
	PG_RETURN_INT64(row_count);
}

typedef struct DeadLetterView
{
	ReturnSetInfo *result;
	Oid relid;
	ColumnSet columns;
	bool shows_source_id;
} DeadLetterView;

static void
add_dead_letter(const ParkedRow *row, int64 blocked_count, void *arg)
{
	const DeadLetterView *view = arg;
	ScannedEvent scanned = {.position = row->position,
							.created_at = row->created_at,
							.status = STATUS_DEAD,
							.attempts = row->attempts,
							.has_row = true};
	Datum values[VIEW_COLUMNS] = {ObjectIdGetDatum(view->relid)};
	bool nulls[VIEW_COLUMNS] = {false};
	Bytes source_id = NULL_BYTES;

	parked_rows_decode_event(row, &scanned.event);
	columns_fill(&scanned, 0, view->columns, values + 1, nulls + 1);

	values[VIEW_ERROR] = row->error;
	nulls[VIEW_ERROR] = row->error == 0;
	values[VIEW_FAILED_AT] = TimestampTzGetDatum(row->changed_at);
	nulls[VIEW_FAILED_AT] = row->changed_at == 0;
	values[VIEW_HOLDING] = Int64GetDatum(blocked_count);

	if (view->shows_source_id)
		source_id = columns_field_to_text(event_get_source_id(&scanned.event));
	values[VIEW_SOURCE_ID] = source_id.data ? bytes_to_datum(source_id) : 0;
	nulls[VIEW_SOURCE_ID] = source_id.data == NULL;
	tuplestore_putvalues(view->result->setResult, view->result->setDesc, values, nulls);
}

static void
add_dead_letters(const Outbox *outbox, void *result)
{
	DeadLetterView view = {result, outbox->relid, ALL_COLUMNS, true};

	if (pg_class_aclcheck(outbox->relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
	{
		view.columns &= ~DATA_COLUMNS;

		/* An operator needs it to find the row.  It can be a natural key, so pg_monitor does not get it. */
		view.shows_source_id = outbox_is_operator(outbox->relid);
	}
	parked_rows_visit_dead_letters(outbox, add_dead_letter, &view);
}

OUTBOX_FUNCTION(outbox_list_dead_letters);
Datum
outbox_list_dead_letters(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	inspect_outboxes(add_dead_letters, fcinfo->resultinfo);
	return (Datum) 0;
}
