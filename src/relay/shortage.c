/*
 * shortage.c
 *		Lets a relay go on sending while it lacks the disk space, transaction ids or memory for its
 *		maintenance.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/shortage.h"

#define RETRY_INTERVAL SECONDS(1)

/* On a full disk only every second run of retention may fail. */
#define QUIET_PERIOD (3 * RETRY_INTERVAL)

void
shortage_init(Shortage *shortage, StatusReporter *reporter)
{
	*shortage = (Shortage){.reporter = reporter};
}

bool
shortage_try_task(Shortage *shortage, MaintenanceTask task, RelayStep step, void *arg)
{
	EventLoop *loop = shortage->reporter->loop;
	RelayError error;

	if (!event_loop_is_due(loop, shortage->retry_at[task]))
		return false;
	if (relay_error_try(step, arg, shortage->ends_at == 0 ? CATCH_SHORTAGE : CATCH_SHORTAGE_SILENTLY, &error))
		return true;

	shortage->retry_at[task] = loop->now + RETRY_INTERVAL;
	shortage->ends_at = loop->now + QUIET_PERIOD;
	shortage->reporter->shared->retention.disk_full |= error.is_disk_full;
	reporter_set_shortage(shortage->reporter, &error.info);
	event_loop_wake_after(loop, RETRY_INTERVAL);
	return false;
}

bool
shortage_poll(Shortage *shortage)
{
	StatusReporter *reporter = shortage->reporter;

	if (event_loop_is_due(reporter->loop, shortage->ends_at))
	{
		shortage->ends_at = 0;
		if (reporter->report.shortage.at != 0)
			reporter_set_shortage(reporter, NULL);
	}
	return shortage->ends_at != 0;
}
