/*
 * relay_error.c
 *		Catches a relay's errors, and describes them for the views.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "relay/relay_error.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"

/* For the copy of an error.  Its first block is kept, so that copying needs no new memory. */
static MemoryContext copy_context;

/* The server's message has a SQLSTATE that it shares with other limits, and may be translated. */
static bool
is_xid_limit_error(const ErrorData *data)
{
	return data->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED && data->funcname &&
		   strcmp(data->funcname, "GetNewTransactionId") == 0;
}

void
relay_error_describe(const ErrorData *data, RelayError *error)
{
	const char *hint = data->hint ? data->hint : "The server log has the details.";

	error->is_shortage =
		ERRCODE_TO_CATEGORY(data->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES || is_xid_limit_error(data);

	/* The server has no SQLSTATE for an exceeded quota. */
	error->is_disk_full = data->sqlerrcode == ERRCODE_DISK_FULL ||
						  (data->sqlerrcode == ERRCODE_INTERNAL_ERROR && data->saved_errno == EDQUOT);
	error->is_shortage |= error->is_disk_full;

	if (error->is_disk_full)
		hint = "Free or add disk space.  The relay removes any expired events by itself.  Until it has "
			   "recovered, a restart of the server can repeat events.";
	else if (is_xid_limit_error(data))
		hint =
			"End old transactions and replication slots, and have a superuser run VACUUM in that database.  "
			"The relay then recovers by itself.  Until then a restart of the server can repeat events.";
	else if (data->sqlerrcode == ERRCODE_OUT_OF_MEMORY && data->hint == NULL)
		hint = "Free or add memory on the server.  The relay then recovers by itself.";
	error_info_set(&error->info, data->message, hint);
}

static void
recover_from_error(RelayErrorFilter filter, RelayError *error)
{
	MemoryContextSwitchTo(copy_context);
	relay_error_describe(CopyErrorData(), error);
	MemoryContextReset(copy_context);
	if (filter != CATCH_ALL && !error->is_shortage)
		PG_RE_THROW();

	HOLD_INTERRUPTS();
	if (filter != CATCH_SHORTAGE_SILENTLY)
		EmitErrorReport();
	AbortOutOfAnyTransaction();
	LWLockReleaseAll();
	FlushErrorState();
	RESUME_INTERRUPTS();
}

bool
relay_error_try(RelayStep step, void *arg, RelayErrorFilter filter, RelayError *error)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool succeeded = true;

	if (unlikely(copy_context == NULL))
		copy_context = AllocSetContextCreate(TopMemoryContext, "outbox error", ALLOCSET_DEFAULT_SIZES);
	PG_TRY();
	{
		step(arg);
	}
	PG_CATCH();
	{
		recover_from_error(filter, error);
		MemoryContextSwitchTo(context);
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}
