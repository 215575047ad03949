/*
 * subscriber.c
 *		Turns an outbox into a copy when a subscription starts to replicate its storage.
 *
 * Storage has one writer.  When CREATE or ALTER SUBSCRIPTION adds an outbox's tables, one of two things
 * happens in the same transaction:
 *
 * - The tables are removed from the subscription again, if replication could lose an event or conflict; see
 *   find_obstacle().  An error would leave behind the slot that the command has created on the publisher.
 * - Otherwise the outbox becomes a copy.  The tables that await an initial copy are emptied, so that it
 *   cannot conflict.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/database_name.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/query.h"
#include "catalog/subscription.h"
#include "commands/subscriber.h"
#include "miscadmin.h"
#include "shmem/release_state.h"
#include "storage/backlog.h"
#include "storage/lmgr.h"
#include "storage/parked.h"
#include "storage/scheduled.h"
#include "storage/state.h"
#include "storage/watermark.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "worker/worker.h"

extern PGDLLEXPORT void outbox_converter_main(Datum argument);

static ProcessUtility_hook_type next_hook;

/* NULL if the outbox has been dropped or has no storage. */
static const Outbox *
open_outbox(Oid relid)
{
	LockRelationOid(relid, AccessShareLock);
	return outbox_find(relid);
}

/* The worker that marks the outboxes of one database as copies. */
void
outbox_converter_main(Datum argument)
{
	ListCell *cell;

	worker_connect(die);
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	foreach (cell, extension_list_outboxes())
	{
		const Outbox *outbox = open_outbox(lfirst_oid(cell));

		if (outbox)
			state_mark_copied(outbox);
	}
	PopActiveSnapshot();
	CommitTransactionCommand();
	shared_set_visited_database(MyDatabaseId);
}

/* pg_createsubscriber copies every database, also those for which it creates no subscription. */
static void
mark_all_databases_copied(void)
{
	Rows databases = server_query("SELECT oid::bigint FROM pg_database "
								  "WHERE (datallowconn OR NOT datistemplate) AND datconnlimit >= -1");

	for (int64 i = 0; i < databases.count; i++)
	{
		OutboxKey key = {(Oid) rows_get_int64(databases, i, 0), InvalidOid};
		BackgroundWorkerHandle *worker;

		shared_set_visited_database(InvalidOid);
		worker = worker_start("converter", "outbox_converter_main", key, 0);
		if (worker)
			WaitForBackgroundWorkerShutdown(worker);
		if (shared_get_visited_database() != key.database)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("could not mark the outboxes of database \"%s\" as copies",
						   database_name_get_text(key.database)),
					worker ? errhint("The server log has the cause.")
						   : errhint("Raise \"max_worker_processes\" on the standby."));
	}
}

/* The tables of one outbox that one subscription has. */
typedef struct Replication
{
	Oid outbox;
	Oid subscription;
	List *tables; /* of SubscribedTable */
} Replication;

/* InvalidOid stands for any subscription. */
static Replication *
find_replication(const List *replications, Oid outbox, Oid subscription)
{
	ListCell *cell;

	foreach (cell, replications)
	{
		Replication *replication = lfirst(cell);

		if (replication->outbox == outbox &&
			(!OidIsValid(subscription) || replication->subscription == subscription))
			return replication;
	}
	return NULL;
}

static List *
list_outbox_replications(Oid outbox)
{
	List *replications = NIL;
	Storage storage;
	List *tables = layout_find_outbox_storage(outbox, &storage) ? subscription_list_tables(&storage) : NIL;
	ListCell *cell;

	foreach (cell, tables)
	{
		SubscribedTable *table = lfirst(cell);
		Replication *replication = find_replication(replications, outbox, table->subscription);

		if (replication == NULL)
		{
			replication = palloc(sizeof(Replication));
			*replication = (Replication){outbox, table->subscription, NIL};
			replications = lappend(replications, replication);
		}
		replication->tables = lappend(replication->tables, table);
	}
	return replications;
}

static List *
list_replications(void)
{
	List *outboxes = extension_list_outboxes();
	List *replications = NIL;
	ListCell *cell;

	foreach (cell, outboxes)
		replications = list_concat(replications, list_outbox_replications(lfirst_oid(cell)));
	return replications;
}

static List *
list_tables_to_copy(const Replication *replication)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, replication->tables)
		if (((SubscribedTable *) lfirst(cell))->awaits_copy)
			relids = lappend_oid(relids, ((SubscribedTable *) lfirst(cell))->relid);
	return relids;
}

/* True if this server has been promoted since it started, and all of the outbox's events predate that. */
static bool
has_only_inherited_events(const Outbox *outbox)
{
	return watermark_get_promoted_timeline() != 0 &&
		   watermark_read(watermark_load_log_state(outbox)).log.first_issued == LAST_POSITION &&
		   !release_state_has_reserved(shared_get(outbox->relid));
}

/*
 * True if the outbox may have events that the publisher does not have.  is_clone is true for CREATE
 * SUBSCRIPTION with copy_data = false, which declares that this database started as a copy of the publisher.
 */
static bool
has_own_events(const Outbox *outbox, bool is_clone)
{
	if (state_has_unadopted_events(outbox))
		return true;
	if (state_is_marked_copied(outbox))
		return !is_clone &&
			   (backlog_measure(outbox, LAST_POSITION).count + parked_counts_read(outbox).dead > 0 ||
				scheduled_count_events(outbox) > 0);
	return state_has_had_events(outbox) && !(is_clone && has_only_inherited_events(outbox));
}

/* Why the subscription must not write to the outbox, as an error's detail; NULL if it may. */
static const char *
find_obstacle(const Outbox *outbox, const Replication *replication, bool has_other_subscription, bool is_new)
{
	Oid owner = GetSysCacheOid1(SUBSCRIPTIONOID, Anum_pg_subscription_subowner,
								ObjectIdGetDatum(replication->subscription));

	/* CREATE SUBSCRIPTION checks no privilege on the tables. */
	if (!has_privs_of_role(owner, extension_get()->owner))
		return "The subscription's owner is not a superuser, and may not write to the outbox's storage.";
	if (has_other_subscription)
		return "Another subscription replicates it already.";
	if (has_own_events(outbox, is_new && list_tables_to_copy(replication) == NIL))
		return "The outbox has events of its own, which replication would overwrite.";
	return NULL;
}

static void
remove_from_subscription(const Outbox *outbox, const Replication *replication, const char *obstacle)
{
	ListCell *cell;

	ereport(WARNING,
			errmsg("subscription \"%s\" does not replicate outbox %s",
				   get_subscription_name(replication->subscription, false), outbox->name),
			errdetail_internal("%s", obstacle),
			errhint("To replicate it, drop it, create it again, and refresh the one subscription that is to "
					"have it.  A superuser must own that subscription."));
	foreach (cell, replication->tables)
		RemoveSubscriptionRel(replication->subscription, ((SubscribedTable *) lfirst(cell))->relid);
	CommandCounterIncrement();
}

static void
start_replication(const Outbox *outbox, const Replication *replication, bool has_other_subscription,
				  bool is_new)
{
	const char *obstacle = find_obstacle(outbox, replication, has_other_subscription, is_new);
	ListCell *cell;

	/* The lock waits for emitters, and for readers, which lock the tables in another order than TRUNCATE. */
	if (obstacle == NULL)
	{
		LockRelationOid(outbox->relid, AccessExclusiveLock);
		obstacle = find_obstacle(outbox, replication, has_other_subscription, is_new);
	}
	if (obstacle)
	{
		remove_from_subscription(outbox, replication, obstacle);
		return;
	}
	foreach (cell, list_tables_to_copy(replication))
	{
		const char *suffix = get_rel_name(lfirst_oid(cell)) + strlen(NameStr(outbox->storage.prefix)) + 1;

		storage_command(&outbox->storage, psprintf("TRUNCATE @%s", suffix));
	}
	state_mark_copied(outbox);
}

/* "previous" lists the replications before the statement, and is_new says that it was CREATE SUBSCRIPTION. */
static void
update_outboxes(const List *previous, bool is_new)
{
	List *current = list_replications();
	ListCell *cell;

	PushActiveSnapshot(GetTransactionSnapshot());

	/* An outbox that is no longer subscribed stays a copy, also if 1.0.0 created the subscription. */
	foreach (cell, previous)
	{
		const Outbox *outbox = open_outbox(((Replication *) lfirst(cell))->outbox);

		if (outbox)
			state_mark_copied(outbox);
	}
	foreach (cell, current)
	{
		const Replication *replication = lfirst(cell);
		const Outbox *outbox = open_outbox(replication->outbox);

		if (outbox && !find_replication(previous, replication->outbox, replication->subscription))
			start_replication(outbox, replication,
							  find_replication(previous, replication->outbox, InvalidOid) != NULL, is_new);
	}
	PopActiveSnapshot();
}

static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree, ProcessUtilityContext context,
				ParamListInfo parameters, QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	Node *node = statement->utilityStmt;
	bool is_relevant = (IsA(node, CreateSubscriptionStmt) || IsA(node, AlterSubscriptionStmt) ||
						IsA(node, DropSubscriptionStmt)) &&
					   !IsBinaryUpgrade;
	List *previous = is_relevant ? list_replications() : NIL;

	if (IsA(node, CreateSubscriptionStmt) && subscription_is_converting_standby() && superuser())
		mark_all_databases_copied();
	next_hook(statement, text, read_only_tree, context, parameters, environment, destination, completion);
	if (is_relevant)
	{
		CommandCounterIncrement();
		update_outboxes(previous, IsA(node, CreateSubscriptionStmt));
	}
}

void
subscriber_install_hooks(void)
{
	next_hook = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}
