/*
 * erase.c
 *		outbox_cancel(), outbox_erase() and outbox_erase_events().
 *
 * Each deletes the scheduled events first, so that it finds in the log any that the relay has released
 * meanwhile.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/arguments.h"
#include "commands/removal.h"
#include "emit/buffer.h"
#include "emit/convert.h"
#include "miscadmin.h"
#include "storage/history.h"
#include "storage/scan.h"
#include "storage/scheduled.h"

OUTBOX_FUNCTION(outbox_cancel);
OUTBOX_FUNCTION(outbox_erase);
OUTBOX_FUNCTION(outbox_erase_events);

/* Neither ids nor keys are recorded, since they may be the data that had to be erased. */
static int64
record_removal(const Outbox *outbox, const char *action, int64 event_count)
{
	if (event_count > 0)
		history_add(outbox, action, NULL, argument_format_event_count(event_count));
	return event_count;
}

static void
check_uncommitted_events(const Removal *removal, const char *verb)
{
	if (removal_matches_uncommitted(removal))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot %s an event that is pending in this transaction", verb),
				errhint("Roll back to a savepoint from before it was emitted, or commit first."));
}

/* array_agg() of no rows is NULL. */
static IdSet
get_ids_argument(FunctionCallInfo fcinfo)
{
	return PG_ARGISNULL(0) ? (IdSet){0} : id_set_from_array(PG_GETARG_ARRAYTYPE_P(0));
}

/* Returns their number, and takes their ids out of the set. */
static int64
cancel_scheduled_events(const Outbox *outbox, IdSet *ids)
{
	bool *found = palloc0(ids->count * sizeof(bool));
	int remaining_count = 0;
	int64 event_count;

	buffer_flush_scheduled(outbox);
	event_count = scheduled_delete_by_ids(outbox, ids->ids, ids->count, found);
	for (int i = 0; i < ids->count; i++)
		if (!found[i])
			ids->ids[remaining_count++] = ids->ids[i];
	ids->count = remaining_count;
	return event_count;
}

Datum
outbox_cancel(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 1, OUTBOX_OPERATOR, RowExclusiveLock);
	IdSet ids = get_ids_argument(fcinfo);
	Removal removal = {outbox, &ids, .only_undelivered = true,
					   .includes_in_doubt = argument_get_flag(fcinfo, 2)};
	RemovalResult result = {0};
	int64 scheduled_count;

	PreventCommandIfReadOnly("outbox_cancel()");
	if (ids.count == 0)
		PG_RETURN_INT64(0);
	check_uncommitted_events(&removal, "cancel");
	scheduled_count = cancel_scheduled_events(outbox, &ids);

	/* Applications cancel scheduled events often, and those calls must neither read the backlog nor wait for
	 * each other. */
	if (ids.count > 0 && removal_matches_stored(&removal, STATUS_PENDING | STATUS_DEAD))
		result = removal_apply(&removal);
	if (result.in_doubt_count > 0)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("did not cancel %s that the broker may have received",
				   argument_format_event_count(result.in_doubt_count)),
			errdetail(
				"They were sent and got no reply, or were pending at a crash, a failover or a dump.  They stay pending."),
			errhint("To keep them from being sent again, pass force => true."));
	PG_RETURN_INT64(record_removal(outbox, "cancel", scheduled_count + result.removed_count));
}

Datum
outbox_erase_events(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 1, OUTBOX_OWNER, RowExclusiveLock);
	IdSet ids = get_ids_argument(fcinfo);
	Removal removal = {outbox, &ids};
	RemovalResult result;
	int64 scheduled_count;

	PreventCommandIfReadOnly("outbox_erase_events()");
	if (ids.count == 0)
		PG_RETURN_INT64(0);
	check_uncommitted_events(&removal, "erase");
	buffer_flush_scheduled(outbox);
	scheduled_count = scheduled_delete_by_ids(outbox, ids.ids, ids.count, NULL);
	result = removal_apply(&removal);
	if (result.in_doubt_count > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot erase pending events that the broker may have received"),
				errdetail("That is so for %s, after a missing reply, a crash, a failover or a dump.",
						  argument_format_event_count(result.in_doubt_count)),
				errhint("Call outbox_wait() first, or outbox_cancel() with force => true."));
	PG_RETURN_INT64(record_removal(outbox, "erase", scheduled_count + result.removed_count));
}

Datum
outbox_erase(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 2, OUTBOX_OWNER, RowExclusiveLock);
	Removal removal = {outbox};
	int64 scheduled_count;
	RemovalResult result = {0};
	bool is_pending;
	bool binary;

	PreventCommandIfReadOnly("outbox_erase()");
	if (PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("aggregate id must not be null"),
				errhint("Pass it as it was passed to outbox_emit()."));
	removal.aggregate_type = PG_ARGISNULL(0) ? NULL_BYTES : convert_text(bytes_of_datum(PG_GETARG_DATUM(0)));
	removal.key = convert_key(PG_GETARG_DATUM(1), get_fn_expr_argtype(fcinfo->flinfo, 1), &binary);
	if (removal.key.data == NULL)
		PG_RETURN_INT64(0);
	check_uncommitted_events(&removal, "erase");
	buffer_flush_scheduled(outbox);
	scheduled_count = scheduled_delete_by_aggregate(outbox, removal.aggregate_type, removal.key);

	/* Such an event may be the one that tells consumers to erase their copies. */
	is_pending = removal_matches_stored(&removal, STATUS_PENDING);
	if (!is_pending)
		result = removal_apply(&removal);
	if (is_pending || result.in_doubt_count > 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot erase from outbox %s while events of the aggregate are pending", outbox->name),
			errhint(
				"If consumers must get them, call outbox_wait() first.  Otherwise call outbox_cancel() with their ids."));
	PG_RETURN_INT64(record_removal(outbox, "erase", scheduled_count + result.removed_count));
}
