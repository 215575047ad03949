/*
 * report.h
 *		Status and statistics that relays publish in shared memory for the views.  A server restart resets
 *		them.
 */
#ifndef OUTBOX_SHMEM_REPORT_H
#define OUTBOX_SHMEM_REPORT_H

#include "catalog/topic.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "util/positions.h"

typedef struct OutboxKey
{
	Oid database;
	Oid relid;
} OutboxKey;

typedef enum RelayState
{
	RELAY_RUNNING,
	RELAY_RETRYING,			/* the cluster is unreachable, or rejects the relay */
	RELAY_THROTTLED,		/* the cluster responds, but is slow to accept events */
	RELAY_AWAITING_STANDBY, /* synchronous standbys have yet to confirm the next events */
	RELAY_AWAITING_LOCK,	/* some transaction has the outbox locked */
	RELAY_FAILING,			/* the previous relay exited with an error */
	RELAY_HALTED,			/* an operator must act; last_error has the cause */
	RELAY_PAUSED,
	RELAY_COPIED,
	RELAY_NO_CLUSTER
} RelayState;

/* An empty message means none. */
typedef struct ErrorInfo
{
	char message[400];
	char hint[256];
	TimestampTz at;
} ErrorInfo;

/* The upper bounds, in microseconds, of all but the last bucket of commit-to-acknowledgement times. */
#define LATENCY_BUCKETS 16
extern const int64 latency_bounds[LATENCY_BUCKETS - 1];

typedef struct RelayReport
{
	char name[2 * (2 * NAMEDATALEN + 2)]; /* the outbox's; empty until a relay has run */
	RelayState state;
	TimestampTz state_since;
	ErrorInfo last_error; /* current if the state is retrying, throttled, failing or halted */
	ErrorInfo retention;  /* what blocks the removal of expired events */
	ErrorInfo shortage;	  /* what keeps the running relay from writing to the storage */

	/* These two can be ahead of the journal. */
	Position processed_below; /* every event below this is delivered or parked */
	int64 delivered;

	TimestampTz
		parked_lock_wait_start; /* since when another transaction has locked the parked events; or 0 */
	int held_topics;
	int64 dead_letters;

	/* For sessions in other databases: the backlog when LogState.ordinal was backlog_ordinal. */
	int64 backlog;
	int64 backlog_ordinal;
	TimestampTz oldest; /* 0 without a backlog */

	int64 delivered_bytes;
	int64 failures;					  /* of events, topics, the cluster and relays */
	int64 latencies[LATENCY_BUCKETS]; /* not cumulative */
	double latency_sum;				  /* seconds */
} RelayReport;

typedef struct TopicReport
{
	char name[MAX_TOPIC_LENGTH + 1];
	int64 delivered;
	bool held;
	int attempts;			  /* consecutive failures */
	TimestampTz next_attempt; /* 0 unless it is backing off */
	ErrorInfo last_error;
} TopicReport;

extern void error_info_set(ErrorInfo *error, const char *message, const char *hint);

/* True if last_error is the cause of the topic's current hold. */
static inline bool
report_is_topic_failing(const TopicReport *report)
{
	return report->held && report->attempts > 0;
}

/*
 * Replace the topic's report, but add to "delivered".  Beyond outbox.max_topics a held topic evicts one that
 * is not held, until half of the reports are of held topics.  Any other is ignored.
 */
extern void report_update_topic(OutboxKey outbox, const TopicReport *report);

/* True if outbox.max_topics topics have a report. */
extern bool report_is_full(void);

/* Copies of an outbox's TopicReports. */
extern List *report_list_topics(OutboxKey outbox);

/* For shared.c. */
extern void report_request_memory(void);
extern void report_attach_memory(void);
extern void report_remove_topics(OutboxKey outbox);

#endif
