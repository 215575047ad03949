/*
 * shortage.h
 *		Lets a relay go on sending while it lacks the disk space, transaction ids or memory for its
 *		maintenance.
 *
 * Sending is what lets events expire, and so may be what ends the shortage.
 */
#ifndef OUTBOX_RELAY_SHORTAGE_H
#define OUTBOX_RELAY_SHORTAGE_H

#include "relay/relay_error.h"
#include "relay/reporter.h"

/* Each is retried on its own, so that a journal that cannot be written does not prevent retention. */
typedef enum MaintenanceTask
{
	TASK_INHERITED_BATCH,
	TASK_COVER,
	TASK_REWRITE_LOCK,
	TASK_CHECKPOINT,
	TASK_RETENTION,
	TASK_RELEASE,
	TASK_COUNT
} MaintenanceTask;

typedef struct Shortage
{
	StatusReporter *reporter;
	MonotonicTime retry_at[TASK_COUNT];
	MonotonicTime ends_at; /* unless another task fails before then; 0 if there is no shortage */
} Shortage;

extern void shortage_init(Shortage *shortage, StatusReporter *reporter);

/*
 * Run a task's step, unless it has failed within the last second.  True if it has run without an error.
 * Errors other than a shortage pass through.
 */
extern bool shortage_try_task(Shortage *shortage, MaintenanceTask task, RelayStep step, void *arg);

/* True if a task has failed lately.  Otherwise the report no longer shows a shortage. */
extern bool shortage_poll(Shortage *shortage);

#endif
