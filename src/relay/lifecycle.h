/*
 * lifecycle.h
 *		The phases of a relay, and the transitions between them.
 *
 * Every change to the outbox or its cluster is handled the same way: the streams drain, the journal records
 * exactly what the broker has acknowledged, and the storage is loaded again.
 *
 *      start
 *        |           config loaded                 storage loaded
 *        +-> CONFIGURING ------------> LOADING -------------------> RUNNING
 *                 ^      <------------    ^                          |   |
 *                 |     config changed    |                          |   |
 *         drained |                       | drained          restart |   |
 *                 |      config loaded    |                          |   |
 *           RECONFIGURING -----------> DRAINING <--------------------+   |
 *                 ^      <------------                                   |
 *                 |     config changed                    config changed |
 *                 +------------------------------------------------------+
 *
 *      RUNNING, DRAINING, RECONFIGURING --exit--> EXITING --drained--> STOPPED
 *      CONFIGURING, LOADING ------------------------exit-------------> STOPPED
 *
 * An event with no arrow from the current phase changes nothing.
 */
#ifndef OUTBOX_RELAY_LIFECYCLE_H
#define OUTBOX_RELAY_LIFECYCLE_H

#include "relay/event_loop.h"

typedef enum RelayPhase
{
	PHASE_CONFIGURING,	 /* the streams are closed, and the configuration must be loaded */
	PHASE_LOADING,		 /* the streams are closed, and the journal and the parked events must be loaded */
	PHASE_RUNNING,		 /* the streams send, if the configuration allows it */
	PHASE_DRAINING,		 /* the streams finish what is in flight, and close */
	PHASE_RECONFIGURING, /* the same, and the configuration must be loaded */
	PHASE_EXITING,		 /* the same, before the process exits */
	PHASE_STOPPED		 /* the streams are closed, and the process exits */
} RelayPhase;

typedef enum LifecycleEvent
{
	LIFECYCLE_CONFIG_CHANGED, /* the outbox's generation has changed */
	LIFECYCLE_CONFIG_LOADED,
	LIFECYCLE_STORAGE_LOADED,
	LIFECYCLE_RESTART,
	LIFECYCLE_DRAINED, /* the streams are closed, and the journal is up to date */
	LIFECYCLE_EXIT
} LifecycleEvent;

typedef struct Lifecycle
{
	EventLoop *loop;
	RelayPhase phase;
	MonotonicTime drain_deadline; /* 0 if draining may take any time */
} Lifecycle;

extern void lifecycle_init(Lifecycle *lifecycle, EventLoop *loop);
extern void lifecycle_handle_event(Lifecycle *lifecycle, LifecycleEvent event);

/* Limit the time for draining, unless it is limited already.  The limit ends when PHASE_RUNNING begins. */
extern void lifecycle_set_drain_timeout(Lifecycle *lifecycle, MonotonicTime timeout);

/* True if that timeout expired at least grace_period ago; otherwise schedules a wake-up for that time. */
extern bool lifecycle_has_drain_timed_out(const Lifecycle *lifecycle, MonotonicTime grace_period);

/* In every other phase the streams must start nothing new. */
static inline bool
lifecycle_is_running(const Lifecycle *lifecycle)
{
	return lifecycle->phase == PHASE_RUNNING;
}

static inline bool
lifecycle_is_draining(const Lifecycle *lifecycle)
{
	return lifecycle->phase == PHASE_DRAINING || lifecycle->phase == PHASE_RECONFIGURING ||
		   lifecycle->phase == PHASE_EXITING;
}

static inline bool
lifecycle_is_exiting(const Lifecycle *lifecycle)
{
	return lifecycle->phase == PHASE_EXITING || lifecycle->phase == PHASE_STOPPED;
}

static inline bool
lifecycle_needs_config(const Lifecycle *lifecycle)
{
	return lifecycle->phase == PHASE_CONFIGURING || lifecycle->phase == PHASE_RECONFIGURING;
}

#endif
