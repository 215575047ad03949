/*
 * eviction.c
 *		Stops the relays of a database for commands that need it free of connections.
 */
#include "postgres.h"

#include "compat.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "shmem/schedule.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "util/options.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"
#include "worker/eviction.h"

/* Longer than a relay takes to stop.  After it the command reports the remaining connections. */
#define STOP_TIMEOUT_MS 10000
#define POLL_INTERVAL_MS 5

/* A relay that started before the command had committed would only fail to connect. */
#define RESTART_DELAY_MS 200

static ProcessUtility_hook_type next_hook;

/* The database that the statement needs free of connections, or NULL. */
static const char *
get_exclusive_database_name(Node *statement)
{
	if (IsA(statement, DropdbStmt))
		return ((DropdbStmt *) statement)->dbname;
	if (IsA(statement, RenameStmt) && ((RenameStmt *) statement)->renameType == OBJECT_DATABASE)
		return ((RenameStmt *) statement)->subname;
	if (IsA(statement, AlterDatabaseStmt) &&
		options_find(((AlterDatabaseStmt *) statement)->options, "tablespace"))
		return ((AlterDatabaseStmt *) statement)->dbname;
	if (IsA(statement, CreatedbStmt))
	{
		DefElem *template = options_find(((CreatedbStmt *) statement)->options, "template");

		return template && template->arg ? defGetString(template) : "template1";
	}
	return NULL;
}

/* A command that will fail its permission check must not interrupt delivery. */
static bool
has_privilege(Node *statement, Oid database)
{
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	bool is_template;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_template = ((Form_pg_database) GETSTRUCT(tuple))->datistemplate;
	ReleaseSysCache(tuple);
	return (is_template && IsA(statement, CreatedbStmt)) ||
		   object_ownercheck(DatabaseRelationId, database, GetUserId());
}

static void
block_start(OutboxShared *shared, void *relay_running)
{
	*(bool *) relay_running |= schedule_block_start(shared);
}

static void
unblock_start(OutboxShared *shared, void *arg)
{
	schedule_unblock_start(shared, TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESTART_DELAY_MS));
}

static void
stop_relays(Oid database)
{
	for (int waited_ms = 0; waited_ms < STOP_TIMEOUT_MS; waited_ms += POLL_INTERVAL_MS)
	{
		bool relay_running = false;

		shared_visit(database, block_start, &relay_running);
		if (!relay_running)
			break;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POLL_INTERVAL_MS,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

static void
allow_relays(int code, Datum database)
{
	shared_visit(DatumGetObjectId(database), unblock_start, NULL);
	shared_wake_launcher();
}

static void
process_utility(PlannedStmt *plan, const char *text, bool read_only_tree, ProcessUtilityContext context,
				ParamListInfo params, QueryEnvironment *environment, DestReceiver *dest,
				QueryCompletion *completion)
{
	ProcessUtility_hook_type run = next_hook ? next_hook : standard_ProcessUtility;
	const char *name = get_exclusive_database_name(plan->utilityStmt);
	Oid database = name ? get_database_oid(name, true) : InvalidOid;

	if (!OidIsValid(database) || !has_privilege(plan->utilityStmt, database))
	{
		run(plan, text, read_only_tree, context, params, environment, dest, completion);
		return;
	}

	PG_ENSURE_ERROR_CLEANUP(allow_relays, ObjectIdGetDatum(database));
	{
		stop_relays(database);
		run(plan, text, read_only_tree, context, params, environment, dest, completion);
	}
	PG_END_ENSURE_ERROR_CLEANUP(allow_relays, ObjectIdGetDatum(database));
	allow_relays(0, ObjectIdGetDatum(database));
}

void
eviction_install_hooks(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
