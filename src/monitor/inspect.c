/*
 * inspect.c
 *		Looks into outboxes for the views, so that one that is locked or damaged hides no other.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "monitor/inspect.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"

/* Enough for retention's TRUNCATE.  After one timeout, the rest of the statement uses the short value. */
#define LOCK_TIMEOUT_VALUE "1s"
#define SHORT_LOCK_TIMEOUT_VALUE "1ms"

static TimestampTz timed_out_statement;

bool
inspect_is_monitor(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

/* An owner keeps the right to grant SELECT even after revoking that from itself. */
static bool
can_read_outbox(Oid relid)
{
	bool missing = false;

	return pg_class_aclcheck_ext(relid, GetUserId(), ACL_SELECT | ACL_GRANT_OPTION_FOR(ACL_SELECT),
								 &missing) == ACLCHECK_OK;
}

List *
inspect_list_visible_outboxes(void)
{
	List *relids = extension_list_outboxes();
	ListCell *cell;

	if (inspect_is_monitor())
		return relids;
	foreach (cell, relids)
		if (!can_read_outbox(lfirst_oid(cell)) && !outbox_is_operator(lfirst_oid(cell)))
			relids = foreach_delete_current(relids, cell);
	return relids;
}

static void
lock_and_inspect(Oid relid, Inspector inspector, void *arg)
{
	set_config_option("lock_timeout",
					  timed_out_statement == GetCurrentStatementStartTimestamp() ? SHORT_LOCK_TIMEOUT_VALUE
																				 : LOCK_TIMEOUT_VALUE,
					  PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
	LockRelationOid(relid, AccessShareLock);
	if (extension_is_outbox(relid))
		inspector(outbox_get(relid), arg);

	/* A timeout that fired just as its lock was granted must not reach the caller. */
	CHECK_FOR_INTERRUPTS();
}

/* Cancellations and conflicts with recovery concern the statement, not the outbox. */
static bool
must_rethrow(int sqlerrcode)
{
	return ERRCODE_TO_CATEGORY(sqlerrcode) == ERRCODE_OPERATOR_INTERVENTION ||
		   ERRCODE_TO_CATEGORY(sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;
}

ErrorData *
inspect_outbox(Oid relid, Inspector inspector, void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	CHECK_FOR_INTERRUPTS();
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		lock_and_inspect(relid, inspector, arg);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();

	/* Rolling back is what releases the locks. */
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error && must_rethrow(error->sqlerrcode))
		ReThrowError(error);
	if (error && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
	{
		timed_out_statement = GetCurrentStatementStartTimestamp();
		error->message = pstrdup(INSPECT_LOCKED_MESSAGE);
		error->hint = pstrdup(INSPECT_LOCKED_HINT);
	}
	return error;
}

void
inspect_outboxes(Inspector inspector, void *arg)
{
	List *relids = inspect_list_visible_outboxes();
	ListCell *cell;

	foreach (cell, relids)
	{
		ErrorData *error = inspect_outbox(lfirst_oid(cell), inspector, arg);

		if (error)
			ereport(WARNING, errcode(error->sqlerrcode),
					errmsg("skipping outbox \"%s\": %s", get_rel_name(lfirst_oid(cell)), error->message),
					error->hint ? errhint("%s", error->hint) : 0);
	}
}
