/*
 * archive.h
 *		The table that the setting "archive" names.
 */
#ifndef OUTBOX_RETENTION_ARCHIVE_H
#define OUTBOX_RETENTION_ARCHIVE_H

#include "storage/scan.h"

/* ERROR if the outbox has an archive into which its events cannot be inserted. */
extern void archive_check(const Outbox *outbox);

/* The events that one transaction archives. */
typedef struct ArchiveBatch ArchiveBatch;

/* It lives in the current context.  Makes the same checks. */
extern ArchiveBatch *archive_begin(const Outbox *outbox);

/*
 * Insert the event that the scan last returned, now or at the batch's end.  False if the batch is
 * full.  This runs user code, as the outbox's owner, so it is not for a relay.
 */
extern bool archive_add(ArchiveBatch *batch, EventScan *scan, const ScannedEvent *scanned);

extern void archive_end(ArchiveBatch *batch);

#endif
