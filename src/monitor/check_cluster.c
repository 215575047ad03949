/*
 * check_cluster.c
 *		The part of outbox_check() that connects to the clusters.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/cluster.h"
#include "monitor/check_cluster.h"
#include "monitor/probe_worker.h"

static void
check_cluster(const ForeignServer *cluster, List *all_requirements)
{
	SinkCheck check = {.connection_item = psprintf("connection to %s", cluster->servername),
					   .properties = cluster_get_properties(cluster)};
	CheckSubject *subjects = palloc(list_length(all_requirements) * sizeof(CheckSubject));
	ListCell *cell;

	foreach (cell, all_requirements)
	{
		ClusterRequirements *requirements = lfirst(cell);

		if (requirements->cluster != cluster->serverid)
			continue;
		subjects[list_length(check.requirements)] = requirements->subject;
		check.requirements = lappend(check.requirements, &requirements->sink);
	}
	probe_worker_run_check(&check, subjects);
}

void
check_clusters(List *all_requirements)
{
	List *cluster_oids = NIL;
	ListCell *cell;

	foreach (cell, all_requirements)
		cluster_oids = list_append_unique_oid(cluster_oids, ((ClusterRequirements *) lfirst(cell))->cluster);
	foreach (cell, cluster_oids)
	{
		ForeignServer *cluster = GetForeignServerExtended(lfirst_oid(cell), FSV_MISSING_OK);

		if (cluster)
			check_cluster(cluster, all_requirements);
	}
}
