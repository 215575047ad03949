/*
 * scheduled_view.c
 *		The view outbox_scheduled.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "emit/buffer.h"
#include "fdw/columns.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/inspect.h"
#include "storage/scheduled.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* The view has "outbox", and then the outbox's columns up to "topic". */
#define EVENT_COLUMN_COUNT (COLUMN_TOPIC + 1)

enum
{
	VIEW_DELIVER_AT = 1 + EVENT_COLUMN_COUNT,
	VIEW_CREATED_AT,
	VIEW_SOURCE_ID
};

StaticAssertDecl(VIEW_SOURCE_ID < 1 + OUTBOX_COLUMNS,
				 "the arrays of add_event() must hold a row of the view");

typedef struct ScheduledView
{
	ReturnSetInfo *result;
	Oid relid;
	ColumnSet columns;
	bool shows_source_id;
} ScheduledView;

static void
add_event(const ScheduledEvent *scheduled, void *arg)
{
	const ScheduledView *view = arg;
	ScannedEvent scanned = {.event = scheduled->event};
	Datum values[1 + OUTBOX_COLUMNS] = {ObjectIdGetDatum(view->relid)};
	bool nulls[1 + OUTBOX_COLUMNS] = {false};
	Bytes source_id =
		view->shows_source_id ? columns_field_to_text(event_get_source_id(&scheduled->event)) : NULL_BYTES;

	columns_fill(&scanned, 0, view->columns, values + 1, nulls + 1);
	values[VIEW_DELIVER_AT] = TimestampTzGetDatum(scheduled->deliver_at);
	values[VIEW_CREATED_AT] = TimestampTzGetDatum(scheduled->created_at);
	nulls[VIEW_DELIVER_AT] = nulls[VIEW_CREATED_AT] = false;
	values[VIEW_SOURCE_ID] = source_id.data ? bytes_to_datum(source_id) : 0;
	nulls[VIEW_SOURCE_ID] = source_id.data == NULL;
	tuplestore_putvalues(view->result->setResult, view->result->setDesc, values, nulls);
}

static void
add_uncommitted_events(ScheduledView *view)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox scheduled row", ALLOCSET_DEFAULT_SIZES);
	BufferScan *scan = buffer_scan_begin_scheduled(view->relid);
	ScheduledEvent scheduled = {.created_at = GetCurrentTransactionStartTimestamp()};

	while (buffer_scan_next_scheduled(scan, &scheduled.event, &scheduled.deliver_at))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);

		add_event(&scheduled, view);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	MemoryContextDelete(row_context);
}

static void
add_outbox(const Outbox *outbox, void *result)
{
	ScheduledView view = {result, outbox->relid, COLUMN_BIT(EVENT_COLUMN_COUNT) - 1, true};

	if (pg_class_aclcheck(outbox->relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
	{
		view.columns &= ~DATA_COLUMNS;
		view.shows_source_id = outbox_is_operator(outbox->relid);
	}
	scheduled_visit(outbox, GetActiveSnapshot(), add_event, &view);
	add_uncommitted_events(&view);
}

OUTBOX_FUNCTION(outbox_list_scheduled);
Datum
outbox_list_scheduled(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	inspect_outboxes(add_outbox, fcinfo->resultinfo);
	return (Datum) 0;
}
