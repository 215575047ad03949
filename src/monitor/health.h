/*
 * health.h
 *		An outbox's health state, with its cause and a hint.
 */
#ifndef OUTBOX_MONITOR_HEALTH_H
#define OUTBOX_MONITOR_HEALTH_H

#include "datatype/timestamp.h"
#include "shmem/shared.h"
#include "storage/backlog.h"

#define HEALTH_NO_LAUNCHER_MESSAGE                                                                           \
	"the outbox launcher is not running, as happens if no worker slot is left for it"
#define HEALTH_DEAD_LETTER_HINT                                                                              \
	"Read the view outbox_dead_letters.  The owner or an operator can then call outbox_retry() or outbox_discard()."
#define HEALTH_NO_SLOT_HINT "Raise \"max_worker_processes\" and restart the server."
#define HEALTH_NO_STANDBY_HINT                                                                               \
	"Start the standby that \"synchronous_standby_names\" names, or take it out of that setting."

typedef enum HealthState
{
	HEALTH_RUNNING,
	HEALTH_DEGRADED,
	HEALTH_THROTTLED,
	HEALTH_RETRYING,
	HEALTH_WAITING,
	HEALTH_STOPPED,
	HEALTH_PAUSED,
	HEALTH_DISABLED,
	HEALTH_COPIED,
	HEALTH_NO_CLUSTER,
	HEALTH_STANDBY,
	HEALTH_STATES
} HealthState;

extern const char *const health_state_names[HEALTH_STATES];

typedef struct Health
{
	OutboxKey key;
	HealthState state;
	const char *hint;  /* NULL only if it is running */
	const char *error; /* the cause of the state; NULL if that is no error */
	TimestampTz error_at;

	/* From shared memory. */
	RelayReport report;
	RelaySchedule schedule;
	RewriteLock rewrite;
	TimestampTz held_since; /* of the watermark */
	bool awaits_standby;	/* the transaction that holds it does */

	/* From the storage if "measured"; else as the relay last reported them, if it has. */
	bool measured;
	Backlog backlog;
	int64 delivered;
	int64 dead_letters;

	/* Only if measured. */
	int64 size;
	int64 max_size;
	int64 scheduled_count; /* an estimate if there are many */
	TimestampTz retained_since;
	List *topics;			 /* of TopicReport */
	List *attachment_faults; /* of AttachFault, one for each broken attachment */
} Health;

/* Of one of this database's outboxes; NULL if it has been dropped.  Keeps no lock. */
extern Health *health_get_outbox(Oid relid);

/* Of those that the current user may monitor. */
extern List *health_list_database(void);

/* Of every outbox in the server that has an entry in shared memory; none is measured. */
extern List *health_list_server(void);

/* True if the backlog and the numbers of delivered events and dead letters are known. */
static inline bool
health_has_counts(const Health *health)
{
	return health->measured || health->report.name[0] != '\0';
}

/* Qualified and quoted; empty if it is not known. */
extern char *health_get_outbox_name(const Health *health);

/* The age of the oldest pending event, in microseconds. */
extern int64 health_get_lag(const Health *health);

#endif
