/*
 * control.c
 *		outbox_pause(), outbox_resume(), outbox_demote() and outbox_wait().
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "catalog/binding.h"
#include "catalog/guc.h"
#include "catalog/query.h"
#include "catalog/subscription.h"
#include "miscadmin.h"
#include "shmem/rewrite_lock.h"
#include "shmem/schedule.h"
#include "storage/backlog.h"
#include "storage/history.h"
#include "storage/lmgr.h"
#include "storage/migration.h"
#include "storage/proc.h"
#include "storage/state.h"
#include "storage/watermark.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#define MAX_POLL_MS 50

OUTBOX_FUNCTION(outbox_pause);
OUTBOX_FUNCTION(outbox_resume);
OUTBOX_FUNCTION(outbox_demote);
OUTBOX_FUNCTION(outbox_wait);

/* The first load of the log's state decides which inherited events are in doubt, by the state as it then is.
 */
static OutboxState
read_state_for_change(const Outbox *outbox)
{
	OutboxState state = state_read_for_update(outbox);

	if (!state.events_left_out)
		(void) watermark_load_log_state(outbox);
	return state;
}

Datum
outbox_pause(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 0, OUTBOX_OPERATOR, AccessShareLock);
	OutboxState state;

	PreventCommandIfReadOnly("outbox_pause()");
	state = read_state_for_change(outbox);
	if (!state.paused)
	{
		state.paused = true;
		state_write(outbox, &state);
		history_add(outbox, "pause", NULL, NULL);
	}
	PG_RETURN_VOID();
}

/* Two callers that kept their locks would deadlock.  Returns the outbox, locked again. */
static const Outbox *
migrate_for_adoption(const Outbox *outbox)
{
	Oid relid = outbox->relid;

	UnlockRelationOid(relid, AccessShareLock);
	migration_migrate_outbox(relid);
	LockRelationOid(relid, AccessShareLock);
	return outbox_get(relid);
}

Datum
outbox_resume(PG_FUNCTION_ARGS)
{
	bool adopt = !PG_ARGISNULL(1) && PG_GETARG_BOOL(1);
	const Outbox *outbox =
		outbox_get_argument(fcinfo, 0, adopt ? OUTBOX_OWNER : OUTBOX_OPERATOR, AccessShareLock);
	OutboxState state;

	PreventCommandIfReadOnly("outbox_resume()");
	if (adopt && outbox->layout != STORAGE_LAYOUT)
		outbox = migrate_for_adoption(outbox);
	state = read_state_for_change(outbox);
	if (state.copied)
	{
		if (state.events_left_out)
			ereport(adopt ? WARNING : ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("outbox %s is a copy without data, so any undelivered events were left out",
						   outbox->name),
					adopt ? 0 : errhint("%s", state_build_left_out_hint(outbox)));
		if (!adopt)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot resume outbox %s because it is a copy", outbox->name),
					errdetail(
						"It came from a dump, a template or logical replication, and the original may still "
						"be sending."),
					errhint("If this database is to send from now on, call outbox_resume(adopt => true)."));
		subscription_check_writable(&outbox->storage);
		LockRelationOid(outbox->relid, ExclusiveLock);
		state_adopt(outbox);
		history_add(outbox, "adopt", NULL, NULL);
		state = state_read(outbox);
	}
	else
		history_add(outbox, "resume", NULL, NULL);

	state.paused = false;
	state.resumes++;
	state_write(outbox, &state);
	PG_RETURN_VOID();
}

Datum
outbox_demote(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = outbox_get_argument(fcinfo, 0, OUTBOX_OWNER, AccessShareLock);

	PreventCommandIfReadOnly("outbox_demote()");
	if (!state_read_for_update(outbox).copied)
	{
		state_mark_copied(outbox);
		history_add(outbox, "demote", NULL, NULL);
	}
	PG_RETURN_VOID();
}

/* An operator may wait, and so may a role with INSERT or SELECT on the outbox. */
static const Outbox *
get_outbox_for_wait(FunctionCallInfo fcinfo, int argument)
{
	AclMode privilege = ACL_SELECT;
	bool missing;
	Oid relid;

	guc_require_preload();
	relid = outbox_get_argument_oid(fcinfo, argument);
	if (pg_class_aclcheck_ext(relid, GetUserId(), ACL_INSERT, &missing) == ACLCHECK_OK)
		privilege = ACL_INSERT;
	else if (outbox_is_operator(relid))
		privilege = OUTBOX_OPERATOR;
	return outbox_get_argument(fcinfo, argument, privilege, AccessShareLock);
}

static bool
is_relay_locked_out(OutboxShared *shared, TimestampTz wait_start)
{
	RelayReport report;

	shared_read_report(shared, &report);
	return report.state == RELAY_AWAITING_LOCK &&
		   TimestampDifferenceExceeds(Max(wait_start, report.state_since), GetCurrentTimestamp(),
									  DeadlockTimeout);
}

/* True if this backend holds an exclusive lock on the outbox, or blocks one that does or that waits for one.
 */
static bool
is_blocking_relay(Oid relid)
{
	return server_query("WITH RECURSIVE blockers (pid) AS (SELECT pid FROM pg_locks WHERE database = $1 "
						"AND relation = $2 AND mode = 'AccessExclusiveLock' "
						"UNION SELECT unnest(pg_blocking_pids(pid)) FROM blockers) "
						"SELECT FROM blockers WHERE pid = pg_backend_pid()",
						ARG_OID(MyDatabaseId), ARG_OID(relid))
			   .count > 0;
}

/*
 * Sleep without this call's lock on the outbox.  DDL that waited for it would lock out the relay and every
 * emit, and the deadlock detector cannot see that this backend waits for the relay.  Returns the outbox,
 * locked again.
 */
static const Outbox *
sleep_without_lock(const Outbox *outbox, OutboxShared *shared, TimestampTz wait_start)
{
	long waited = TimestampDifferenceMilliseconds(wait_start, GetCurrentTimestamp());
	bool locked_out = is_relay_locked_out(shared, wait_start);
	RewriteLock rewrite = rewrite_lock_read(shared);
	bool has_locked_log = rewrite.pid == MyProcPid && rewrite.first != LAST_POSITION;
	Oid relid = outbox->relid;

	UnlockRelationOid(relid, AccessShareLock);
	if ((has_locked_log && waited > DeadlockTimeout) || (locked_out && is_blocking_relay(relid)))
		ereport(
			ERROR, errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
			errmsg("cannot wait for outbox %s because this transaction blocks its relay", outbox->name),
			errdetail(
				"It has cancelled or erased events, has locked the outbox exclusively, or holds a lock that a schema change waits for."),
			errhint("Call outbox_wait() in a transaction of its own."));

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 Min(1 + waited / 16, MAX_POLL_MS), PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	LockRelationOid(relid, AccessShareLock);
	return outbox_get(relid);
}

Datum
outbox_wait(PG_FUNCTION_ARGS)
{
	const Outbox *outbox = get_outbox_for_wait(fcinfo, 1);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	TimestampTz started = GetCurrentTimestamp();
	TimestampTz deadline;
	OutboxShared *shared;
	Position limit;
	bool waiting;

	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("timeout must not be null"),
				errhint("Give an interval, such as '30 s'."));
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot wait for delivery on a standby"), errhint("Connect to the primary server."));
	deadline = DatumGetTimestampTz(
		DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(started), PG_GETARG_DATUM(0)));
	shared = watermark_load_log_state(outbox);
	limit = watermark_read(shared).log.next_position;

	MemoryContextSwitchTo(context);
	while ((waiting = backlog_exists_below(outbox, limit)) && GetCurrentTimestamp() < deadline)
	{
		schedule_request_journal(shared);
		outbox = sleep_without_lock(outbox, shared, started);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	PG_RETURN_BOOL(!waiting);
}
