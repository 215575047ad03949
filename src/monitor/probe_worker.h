/*
 * probe_worker.h
 *		Runs a sink's check() for a backend, which must never start a client library's threads itself.
 */
#ifndef OUTBOX_MONITOR_PROBE_WORKER_H
#define OUTBOX_MONITOR_PROBE_WORKER_H

#include "monitor/check_report.h"
#include "sink/sink.h"

/*
 * Run the check in a short-lived worker, and report its rows for subjects, which is parallel to
 * check->requirements.  check->report is unused.  The wait can be cancelled.  If no worker completes the
 * check, a row for each subject says so.
 */
extern void probe_worker_run_check(const SinkCheck *check, const CheckSubject *subjects);

#endif
