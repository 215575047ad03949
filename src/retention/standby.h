/*
 * standby.h
 *		The snapshots on standbys that a truncation affects.
 */
#ifndef OUTBOX_RETENTION_STANDBY_H
#define OUTBOX_RETENTION_STANDBY_H

#include "catalog/outbox.h"

/* With hot_standby_feedback, the oldest xmin of the standbys that are connected; else invalid. */
extern TransactionId standby_get_oldest_xmin(const Outbox *outbox);

/*
 * Give a recovery conflict to each snapshot in this database whose xmin is not past "horizon", as the removal
 * of a row that "horizon" deleted would.
 */
extern void standby_log_snapshot_conflict(TransactionId horizon);

#endif
