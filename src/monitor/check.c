/*
 * check.c
 *		outbox_check(): whatever would keep events from arriving, and what to do about it.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xlog.h"
#include "attach/attachment.h"
#include "attach/fault.h"
#include "catalog/binding.h"
#include "catalog/cluster.h"
#include "catalog/guc.h"
#include "catalog/subscription.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/check_cluster.h"
#include "monitor/health.h"
#include "monitor/inspect.h"
#include "monitor/result.h"
#include "monitor/topics.h"
#include "replication/syncrep.h"
#include "storage/journal.h"
#include "storage/state.h"
#include "utils/snapmgr.h"

/* A coordinator that is alive takes milliseconds. */
#define OLD_PREPARED_SECONDS 5

static void
check_preload(CheckSubject server)
{
	if (outbox_preloaded)
		check_report(server, "preload", true, NULL, "outbox %s was loaded at server start", OUTBOX_VERSION);
	else
		check_report(server, "preload", false, PRELOAD_HINT, PRELOAD_MESSAGE);
}

static void
check_version(CheckSubject server)
{
	char *installed = extension_get_version();
	bool matches = strcmp(installed, OUTBOX_VERSION) == 0;

	check_report(
		server, "version", matches,
		matches
			? NULL
			: "As a superuser, run ALTER EXTENSION outbox UPDATE on the primary.  If the library is the older one, "
			  "install the newer package and restart the server.",
		"the extension has version %s, and the library %s", installed, OUTBOX_VERSION);
}

static void
check_worker_slots(CheckSubject server)
{
	List *healths = health_list_server();
	int running = 0;
	int waiting = 0;
	ListCell *cell;

	if (!shared_has_launcher())
	{
		check_report(server, "worker slots", false, HEALTH_NO_SLOT_HINT, HEALTH_NO_LAUNCHER_MESSAGE);
		return;
	}
	foreach (cell, healths)
	{
		const RelaySchedule *schedule = &((const Health *) lfirst(cell))->schedule;

		running += schedule->pid != 0;
		waiting += schedule->pid == 0 && schedule->no_slot;
	}
	check_report(server, "worker slots", waiting == 0, waiting == 0 ? NULL : HEALTH_NO_SLOT_HINT,
				 "max_worker_processes is %d; relays running: %d, waiting for a slot: %d",
				 max_worker_processes, running, waiting);
}

static void
check_standbys(CheckSubject server)
{
	SyncRepStandbyData *candidates;
	int present;

	if (SyncRepConfig == NULL)
	{
		bool any = server_query("SELECT FROM pg_stat_replication").count > 0;

		check_report(
			server, "standbys", true,
			any ? "A failover can lose transactions whose events the broker already has, unless the standby is "
				  "in \"synchronous_standby_names\"."
				: NULL,
			"none is synchronous");
		return;
	}
	present = SyncRepGetCandidateStandbys(&candidates);
	check_report(server, "standbys", present >= SyncRepConfig->num_sync,
				 present >= SyncRepConfig->num_sync ? NULL : HEALTH_NO_STANDBY_HINT,
				 "synchronous standbys required: %d, connected: %d", SyncRepConfig->num_sync, present);
}

static void
check_prepared_transactions(CheckSubject server)
{
	Rows old = server_query(
		"SELECT quote_literal(gid), prepared FROM pg_prepared_xacts WHERE database = current_database() "
		"AND prepared < clock_timestamp() - $1 * interval '1 s' ORDER BY prepared",
		ARG_INT4(OLD_PREPARED_SECONDS));

	if (old.count == 0)
		check_report(server, "prepared transactions", true, NULL, "none is older than %d seconds",
					 OLD_PREPARED_SECONDS);
	for (int64 i = 0; i < old.count; i++)
	{
		char *gid = rows_get_text(old, i, 0);

		check_report(
			server, "prepared transactions", false,
			psprintf(
				"Its events are not sent, and it can hold up retention.  As the role that prepared it or a superuser, run COMMIT PREPARED %s or ROLLBACK PREPARED %s.",
				gid, gid),
			"transaction %s has been prepared since %s", gid, timestamptz_to_str(rows_get_int64(old, i, 1)));
	}
}

static void
report_attachment_faults(CheckSubject subject, const List *faults)
{
	ListCell *cell;

	foreach (cell, faults)
	{
		const AttachFault *fault = lfirst(cell);

		check_report(subject, psprintf("attachment of %s", attachment_get_table_name(fault->relid)), false,
					 fault->hint, "%s", fault->cause);
	}
}

static void
check_health(CheckSubject subject, const Health *health)
{
	const ErrorInfo *retention = &health->report.retention;
	const char *state = health_state_names[health->state];

	check_report(subject, "state", health->state == HEALTH_RUNNING || health->state == HEALTH_STANDBY,
				 health->hint, "%s", health->error ? psprintf("%s: %s", state, health->error) : state);
	report_attachment_faults(subject, health->attachment_faults);
	if (retention->message[0])
		check_report(subject, "retention", false, retention->hint, "%s", retention->message);
	else if (health->measured)
		check_report(subject, "retention", true, NULL, "%s",
					 health->backlog.count > 0
						 ? psprintf("the pending events, from %s on, stay until they are delivered",
									timestamptz_to_str(health->backlog.oldest))
						 : "nothing keeps events past their time");
}

static List *
topic_names(const Outbox *outbox)
{
	List *topics = outbox_preloaded ? topics_list_used(outbox, false) : NIL;
	char *fixed = strchr(outbox->settings.topic, '{') ? NULL : pstrdup(outbox->settings.topic);
	List *names = fixed ? list_make1(fixed) : NIL;
	ListCell *cell;

	foreach (cell, topics)
	{
		char *name = ((TopicUse *) lfirst(cell))->report.name;

		if (fixed == NULL || strcmp(name, fixed) != 0)
			names = lappend(names, name);
	}
	return names;
}

/* Leaves the cluster unset if the outbox has none that it may use, which its state says already. */
static void
note_needs(const Outbox *outbox, void *arg)
{
	ForeignServer *cluster = cluster_find(outbox->settings.cluster);
	ClusterRequirements *needs = arg;

	if (cluster == NULL || !cluster_is_usable_by(cluster, outbox->owner))
		return;
	needs->cluster = cluster->serverid;
	needs->sink.creates_topics = outbox->settings.create_topics != NULL;
	needs->sink.max_event_size = outbox->settings.max_event_size;
	needs->sink.topics = topic_names(outbox);
	if (outbox->settings.delivery == DELIVERY_EXACTLY_ONCE)
	{
		OutboxState state = state_read(outbox);

		/* A copy gets a topic of its own when it is adopted. */
		needs->sink.cursor_topic = state.copied ? NULL : state_get_cursor_topic(&state);
		needs->sink.has_cursor = journal_read_latest(outbox, GetActiveSnapshot()).has_broker_cursor;
	}
}

/* The migration adds tables, which a subscription replicates only after a refresh. */
static bool
needs_subscription_refresh(const Storage *storage)
{
	List *tables = subscription_list_tables(storage);
	ListCell *cell;

	foreach (cell, tables)
		if (((SubscribedTable *) lfirst(cell))->relid == storage->runs[0])
			return false;
	return tables != NIL;
}

static void
check_layout(const Outbox *outbox, void *subject)
{
	if (outbox->layout != STORAGE_LAYOUT)
		check_report(
			*(CheckSubject *) subject, "version", false,
			psprintf("Run ALTER EXTENSION outbox UPDATE on the primary.  If the extension is up to date, "
					 "run SELECT outbox_create(%s).",
					 quote_literal_cstr(outbox->name)),
			"the storage has layout %d, and the current layout is %d", outbox->layout, STORAGE_LAYOUT);
	else if (needs_subscription_refresh(&outbox->storage))
		check_report(
			*(CheckSubject *) subject, "version", false,
			"Update the extension on the publisher, and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.",
			"the subscription lacks the tables of layout %d, so parked and scheduled events are not replicated",
			STORAGE_LAYOUT);
}

static ClusterRequirements *
check_outbox(CheckSubject subject)
{
	Health *health = outbox_preloaded ? health_get_outbox(subject.relid) : NULL;
	ClusterRequirements *needs = palloc0(sizeof(ClusterRequirements));
	ErrorData *error;

	needs->subject = subject;
	if (health)
		check_health(subject, health);
	if (health && !health->measured)
		return needs;

	error = inspect_outbox(subject.relid, check_layout, &subject);
	if (error == NULL)
		error = inspect_outbox(subject.relid, note_needs, needs);
	if (error)
		check_report(subject, "storage", false, error->hint, "%s", error->message);
	return needs;
}

/* A cluster can be checked before it has an outbox. */
static List *
add_unused_clusters(CheckSubject server, List *all_needs)
{
	Rows clusters =
		server_query("SELECT s.oid::bigint FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w "
					 "ON w.oid = srvfdw WHERE fdwname = '" CLUSTER_WRAPPER "' "
					 "AND has_server_privilege($1, s.oid, 'USAGE') ORDER BY srvname",
					 ARG(OIDOID, ObjectIdGetDatum(GetUserId())));

	for (int64 i = 0; i < clusters.count; i++)
	{
		ClusterRequirements *unused = palloc(sizeof(ClusterRequirements));
		bool used = false;
		ListCell *cell;

		*unused = (ClusterRequirements){.subject = server, .cluster = (Oid) rows_get_int64(clusters, i, 0)};
		foreach (cell, all_needs)
			used |= ((ClusterRequirements *) lfirst(cell))->cluster == unused->cluster;
		if (!used)
			all_needs = lappend(all_needs, unused);
	}
	return all_needs;
}

OUTBOX_FUNCTION(outbox_check);

Datum
outbox_check(PG_FUNCTION_ARGS)
{
	CheckSubject server = {fcinfo, InvalidOid};
	List *relids = inspect_list_visible_outboxes();
	List *all_needs = NIL;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	check_preload(server);
	check_version(server);
	if (!RecoveryInProgress())
	{
		if (outbox_preloaded)
			check_worker_slots(server);
		check_standbys(server);
		check_prepared_transactions(server);
	}
	report_attachment_faults(server, fault_list_without_outbox());
	foreach (cell, relids)
		all_needs = lappend(all_needs, check_outbox((CheckSubject){fcinfo, lfirst_oid(cell)}));
	check_clusters(add_unused_clusters(server, all_needs));
	return (Datum) 0;
}
