/*
 * lifecycle.c
 *		The transitions between a relay's phases.  lifecycle.h has the diagram.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/lifecycle.h"

typedef struct Transition
{
	RelayPhase from;
	LifecycleEvent event;
	RelayPhase to;
} Transition;

static const Transition transitions[] = {
	{PHASE_CONFIGURING, LIFECYCLE_CONFIG_LOADED, PHASE_LOADING},
	{PHASE_CONFIGURING, LIFECYCLE_EXIT, PHASE_STOPPED},

	{PHASE_LOADING, LIFECYCLE_STORAGE_LOADED, PHASE_RUNNING},
	{PHASE_LOADING, LIFECYCLE_CONFIG_CHANGED, PHASE_CONFIGURING},
	{PHASE_LOADING, LIFECYCLE_EXIT, PHASE_STOPPED},

	{PHASE_RUNNING, LIFECYCLE_RESTART, PHASE_DRAINING},
	{PHASE_RUNNING, LIFECYCLE_CONFIG_CHANGED, PHASE_RECONFIGURING},
	{PHASE_RUNNING, LIFECYCLE_EXIT, PHASE_EXITING},

	{PHASE_DRAINING, LIFECYCLE_DRAINED, PHASE_LOADING},
	{PHASE_DRAINING, LIFECYCLE_CONFIG_CHANGED, PHASE_RECONFIGURING},
	{PHASE_DRAINING, LIFECYCLE_EXIT, PHASE_EXITING},

	{PHASE_RECONFIGURING, LIFECYCLE_DRAINED, PHASE_CONFIGURING},
	{PHASE_RECONFIGURING, LIFECYCLE_CONFIG_LOADED, PHASE_DRAINING},
	{PHASE_RECONFIGURING, LIFECYCLE_EXIT, PHASE_EXITING},

	{PHASE_EXITING, LIFECYCLE_DRAINED, PHASE_STOPPED},
};

void
lifecycle_init(Lifecycle *lifecycle, EventLoop *loop)
{
	*lifecycle = (Lifecycle){.loop = loop, .phase = PHASE_CONFIGURING};
}

void
lifecycle_handle_event(Lifecycle *lifecycle, LifecycleEvent event)
{
	for (size_t i = 0; i < lengthof(transitions); i++)
	{
		if (transitions[i].from != lifecycle->phase || transitions[i].event != event)
			continue;
		lifecycle->phase = transitions[i].to;
		if (lifecycle->phase == PHASE_RUNNING)
			lifecycle->drain_deadline = 0;

		/* The steps that have already run in this iteration must see the new phase too. */
		event_loop_skip_sleep(lifecycle->loop);
		return;
	}
}

void
lifecycle_set_drain_timeout(Lifecycle *lifecycle, MonotonicTime timeout)
{
	if (lifecycle->drain_deadline == 0)
		lifecycle->drain_deadline = lifecycle->loop->now + timeout;
}

bool
lifecycle_has_drain_timed_out(const Lifecycle *lifecycle, MonotonicTime grace_period)
{
	return lifecycle->drain_deadline != 0 &&
		   event_loop_is_due(lifecycle->loop, lifecycle->drain_deadline + grace_period);
}
