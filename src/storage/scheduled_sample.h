/*
 * scheduled_sample.h
 *		Estimates for the scheduled events, from a sample of their table's pages.
 *
 * A small table is read whole.  Both return 0 for layout 1, and keep no lock.
 */
#ifndef OUTBOX_STORAGE_SCHEDULED_SAMPLE_H
#define OUTBOX_STORAGE_SCHEDULED_SAMPLE_H

#include "catalog/outbox.h"
#include "utils/snapshot.h"

extern int64 scheduled_sample_count(const Outbox *outbox, Snapshot snapshot);

/* The bytes of the rows that VACUUM would keep, with their TOAST and index entries.  0 if the table is
 * locked. */
extern int64 scheduled_sample_size(const Outbox *outbox);

#endif
