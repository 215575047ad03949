/*
 * metrics.c
 *		outbox_metrics(): samples in the model of Prometheus.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/database_name.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "monitor/health.h"
#include "monitor/result.h"
#include "utils/json.h"

typedef struct Metric Metric;

/* One metric of one outbox, being written. */
typedef struct MetricFamily
{
	FunctionCallInfo fcinfo;
	const Metric *metric;
	const Health *health;
	const char *labels; /* those that all samples have, as members of a JSON object */
} MetricFamily;

/* A metric whose source is unavailable is omitted, since Prometheus would treat a 0 as a counter reset. */
typedef enum MetricSource
{
	SOURCE_NONE,
	SOURCE_COUNTS,
	SOURCE_STORAGE
} MetricSource;

struct Metric
{
	const char *name;
	const char *type;
	MetricSource required_source;
	void (*write)(const MetricFamily *family);
	size_t offset; /* in Health, for write_field() */
	const char *help;
};

/* The label and its value may be NULL. */
static void
add_sample(const MetricFamily *family, const char *suffix, const char *label, const char *label_value,
		   double value)
{
	StringInfoData labels;

	initStringInfo(&labels);
	appendStringInfo(&labels, "{%s", family->labels);
	if (label)
	{
		appendStringInfo(&labels, ", \"%s\": ", label);
		escape_json(&labels, label_value);
	}
	appendStringInfoChar(&labels, '}');
	result_add(family->fcinfo, ARG_TEXT(psprintf("%s%s", family->metric->name, suffix)),
			   ARG(JSONBOID, DirectFunctionCall1(jsonb_in, CStringGetDatum(labels.data))),
			   ARG(FLOAT8OID, Float8GetDatum(value)), ARG_TEXT(family->metric->type),
			   ARG_TEXT(family->metric->help));
	pfree(labels.data);
}

static void
add_value(const MetricFamily *family, double value)
{
	add_sample(family, "", NULL, NULL, value);
}

static void
write_field(const MetricFamily *family)
{
	add_value(family, (double) *(const int64 *) ((const char *) family->health + family->metric->offset));
}

static void
write_state(const MetricFamily *family)
{
	for (HealthState state = 0; state < HEALTH_STATES; state++)
		add_sample(family, "", "state", health_state_names[state], state == family->health->state);
}

static void
write_lag(const MetricFamily *family)
{
	add_value(family, (double) health_get_lag(family->health) / USECS_PER_SEC);
}

static void
write_held_topics(const MetricFamily *family)
{
	add_value(family, family->health->report.held_topics);
}

static void
write_broken_attachments(const MetricFamily *family)
{
	add_value(family, list_length(family->health->attachment_faults));
}

static void
write_max_size(const MetricFamily *family)
{
	if (family->health->max_size > 0)
		write_field(family);
}

/* Since the server started.  The journal's total can step back in a crash, and Prometheus would take that for
 * a reset. */
static void
write_deliveries(const MetricFamily *family)
{
	int64 count = 0;

	for (int i = 0; i < LATENCY_BUCKETS; i++)
		count += family->health->report.latencies[i];
	add_value(family, (double) count);
}

static void
write_latencies(const MetricFamily *family)
{
	const RelayReport *report = &family->health->report;
	int64 count = 0;

	for (int i = 0; i < LATENCY_BUCKETS; i++)
	{
		count += report->latencies[i];
		add_sample(family, "_bucket", "le",
				   i < LATENCY_BUCKETS - 1 ? psprintf("%g", (double) latency_bounds[i] / USECS_PER_SEC)
										   : "+Inf",
				   (double) count);
	}
	add_sample(family, "_sum", NULL, NULL, report->latency_sum);
	add_sample(family, "_count", NULL, NULL, (double) count);
}

static void
write_topic_deliveries(const MetricFamily *family)
{
	ListCell *cell;

	foreach (cell, family->health->topics)
	{
		const TopicReport *topic = lfirst(cell);

		add_sample(family, "", "topic", topic->name, (double) topic->delivered);
	}
}

static void
write_topic_holds(const MetricFamily *family)
{
	ListCell *cell;

	foreach (cell, family->health->topics)
	{
		const TopicReport *topic = lfirst(cell);

		add_sample(family, "", "topic", topic->name, topic->held);
	}
}

#define FIELD(name) offsetof(Health, name)

static const Metric metrics[] = {
	{"outbox_state", "gauge", SOURCE_NONE, write_state, 0,
	 "1 for the state that the outbox is in, 0 for the others"},
	{"outbox_backlog_events", "gauge", SOURCE_COUNTS, write_field, FIELD(backlog.count),
	 "Committed events that are pending"},
	{"outbox_lag_seconds", "gauge", SOURCE_COUNTS, write_lag, 0, "Age of the oldest pending event"},
	{"outbox_dead_letters", "gauge", SOURCE_COUNTS, write_field, FIELD(dead_letters),
	 "Events that wait to be retried or discarded"},
	{"outbox_scheduled_events", "gauge", SOURCE_STORAGE, write_field, FIELD(scheduled_count),
	 "Scheduled events that have not entered the log; an estimate if there are thousands"},
	{"outbox_held_topics", "gauge", SOURCE_NONE, write_held_topics, 0, "Topics whose events cannot go now"},
	{"outbox_broken_attachments", "gauge", SOURCE_STORAGE, write_broken_attachments, 0,
	 "Attached tables that may not send every row"},
	{"outbox_size_bytes", "gauge", SOURCE_STORAGE, write_field, FIELD(size), "Size of the storage"},
	{"outbox_max_size_bytes", "gauge", SOURCE_STORAGE, write_max_size, FIELD(max_size),
	 "Size past which emitting fails"},
	{"outbox_delivered_events_total", "counter", SOURCE_NONE, write_deliveries, 0,
	 "Events that the broker has acknowledged"},
	{"outbox_delivered_bytes_total", "counter", SOURCE_NONE, write_field, FIELD(report.delivered_bytes),
	 "Bytes of the events that the broker has acknowledged"},
	{"outbox_failures_total", "counter", SOURCE_NONE, write_field, FIELD(report.failures),
	 "Failures of events, topics, the cluster and the relay"},
	{"outbox_delivery_seconds", "histogram", SOURCE_NONE, write_latencies, 0,
	 "Time from commit to acknowledgement"},
	{"outbox_topic_delivered_events_total", "counter", SOURCE_STORAGE, write_topic_deliveries, 0,
	 "Events that the broker has acknowledged, by topic"},
	{"outbox_topic_held", "gauge", SOURCE_STORAGE, write_topic_holds, 0, "1 if the topic is held"},
};

static void
write_metrics(FunctionCallInfo fcinfo, const Health *health)
{
	MetricSource available_source = health->measured			? SOURCE_STORAGE
									: health_has_counts(health) ? SOURCE_COUNTS
																: SOURCE_NONE;
	StringInfoData labels;

	initStringInfo(&labels);
	appendStringInfoString(&labels, "\"database\": ");
	escape_json(&labels, database_name_get_text(MyDatabaseId));
	appendStringInfoString(&labels, ", \"outbox\": ");
	escape_json(&labels, health_get_outbox_name(health));

	for (const Metric *metric = metrics; metric < metrics + lengthof(metrics); metric++)
		if (metric->required_source <= available_source)
			metric->write(&(MetricFamily){fcinfo, metric, health, labels.data});
}

OUTBOX_FUNCTION(outbox_metrics);

Datum
outbox_metrics(PG_FUNCTION_ARGS)
{
	List *healths = health_list_database();
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, healths)
		write_metrics(fcinfo, lfirst(cell));
	return (Datum) 0;
}
