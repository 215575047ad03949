/*
 * check_cluster.h
 *		The part of outbox_check() that connects to the clusters.
 */
#ifndef OUTBOX_MONITOR_CHECK_CLUSTER_H
#define OUTBOX_MONITOR_CHECK_CLUSTER_H

#include "monitor/check_report.h"
#include "sink/sink.h"

/* What an outbox requires of its cluster, copied so that it need not stay locked during the probe. */
typedef struct ClusterRequirements
{
	CheckSubject subject;
	Oid cluster;
	SinkRequirements sink;
} ClusterRequirements;

/* Takes a list of ClusterRequirements, and probes each of their clusters once. */
extern void check_clusters(List *all_requirements);

#endif
