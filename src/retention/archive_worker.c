/*
 * archive_worker.c
 *		Copies expired events to an outbox's archive, and exits.
 *
 * Each event is archived once, even after a crash.  A batch of the log's events commits together with its
 * range in the table "archived", and retention keeps a segment until those ranges cover it.  Events with a
 * parked row are left out of that: a batch of them commits together with the deletion of their rows, once
 * the log no longer has them.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "retention/archive.h"
#include "retention/archiver.h"
#include "shmem/schedule.h"
#include "storage/expiry.h"
#include "storage/history.h"
#include "storage/lmgr.h"
#include "storage/parked_runs.h"
#include "storage/watermark.h"
#include "tcop/tcopprot.h"
#include "util/wait_point.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "worker/worker.h"

/* A lock on the archive must not keep the outbox locked as well, through this worker. */
#define LOCK_TIMEOUT "5s"

/* Outboxes may have to share one worker slot.  The relay starts another worker for the rest. */
#define TIME_SLICE_MS 10000

extern PGDLLEXPORT void outbox_archiver_main(Datum argument);

/* NULL if the outbox is dropped or has no archive any more. */
static const Outbox *
begin_transaction(void)
{
	Oid relid = worker_get_key().relid;
	const Outbox *outbox;

	CHECK_FOR_INTERRUPTS();
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	LockRelationOid(relid, AccessShareLock);
	PushActiveSnapshot(GetTransactionSnapshot());
	outbox = outbox_find(relid);
	return outbox && outbox->settings.archive ? outbox : NULL;
}

static void
commit_transaction(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_stat(false);
}

/*
 * Archive the delivered events at these positions that have a parked row, or else the others.  Returns the
 * last position that one batch covered.
 */
static Position
archive_batch(const Outbox *outbox, const PositionSet *positions, bool has_row)
{
	ArchiveBatch *batch = archive_begin(outbox);
	ScanFilter filter = scan_make_filter();
	const ScannedEvent *scanned;
	EventScan *scan;

	filter.first = positions->ranges[0].first;
	filter.last = positions->ranges[positions->count - 1].last;
	filter.statuses = STATUS_DELIVERED;
	scan = scan_begin(outbox, &filter);
	while ((scanned = scan_next(scan)) != NULL)
	{
		if (scanned->has_row == has_row && positions_contain(positions, scanned->position) &&
			!archive_add(batch, scan, scanned))
		{
			filter.last = scanned->position;
			break;
		}
	}
	scan_end(scan);
	archive_end(batch);
	WAIT_POINT("archive_after_insert");
	return filter.last;
}

/* False if no segment waits for the archive. */
static bool
archive_from_log(const Outbox *outbox)
{
	JournalEntry journal = journal_read_latest(outbox, GetActiveSnapshot());
	PositionSet *archived = expiry_get_archived_positions(outbox);
	int current = watermark_read(shared_get(outbox->relid)).log.segment;

	for (int step = 1; step < SEGMENTS; step++)
	{
		int segment = (current + step) % SEGMENTS;
		SegmentSpan span = expiry_get_span(outbox, segment);
		char passed_topic[MAX_TOPIC_LENGTH + 1] = "";
		List *waiting_names;
		PositionRange range;

		if (expiry_get_segment_deadline(outbox, &span, &journal) <= GetCurrentTimestamp() &&
			expiry_find_unarchived(&span, archived, &range) &&
			parked_runs_scan_segment(outbox, GetActiveSnapshot(), segment, passed_topic, INT_MAX,
									 &waiting_names))
		{
			Position last_archived = archive_batch(outbox, positions_between(range.first, range.last), false);

			expiry_record_archived(outbox, span.first, last_archived);
			return true;
		}
	}
	return false;
}

/* Returns the position to continue at, or 0 at the end. */
static Position
archive_from_parked(const Outbox *outbox, Position from)
{
	ExpiryScan sweep = expiry_scan_parked(outbox, from);
	Position last_archived;

	if (sweep.expired->count == 0)
		return sweep.next;
	last_archived = archive_batch(outbox, sweep.expired, true);
	expiry_remove_parked(outbox,
						 positions_intersection(sweep.expired, positions_between(from, last_archived)));
	return last_archived + 1;
}

static void
archive_all(void)
{
	for (Position next_parked = 1; next_parked != 0;)
	{
		const Outbox *outbox = begin_transaction();

		if (outbox == NULL || schedule_read(shared_get(outbox->relid)).start_blocked)
			next_parked = 0;
		else if (!archive_from_log(outbox))
			next_parked = archive_from_parked(outbox, next_parked);
		else if (TimestampDifferenceExceeds(MyStartTimestamp, GetCurrentTimestamp(), TIME_SLICE_MS))
			next_parked = 0;
		commit_transaction();
		WAIT_POINT("archive_after_commit");
	}
}

/* An error's detail may quote a row, and the message of a data exception a value. */
static void
describe_error(const ErrorData *error, ErrorInfo *error_info)
{
	const char *cause =
		ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_DATA_EXCEPTION
			? psprintf("a value was refused (SQLSTATE %s)", unpack_sql_state(error->sqlerrcode))
			: error->message;

	error_info_set(
		error_info, psprintf("could not archive events: %s", cause),
		psprintf("%s  No event is removed until it is archived.",
				 error->hint ? error->hint : "Repair the archive table, or change the setting \"archive\"."));
}

/* False after an error. */
static bool
try_archive_all(ErrorInfo *error_info)
{
	volatile bool succeeded = true;

	PG_TRY();
	{
		archive_all();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(TopMemoryContext);
		describe_error(CopyErrorData(), error_info);
		HOLD_INTERRUPTS();
		AbortOutOfAnyTransaction();
		FlushErrorState();
		RESUME_INTERRUPTS();
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

void
outbox_archiver_main(Datum argument)
{
	const Outbox *outbox;
	ErrorInfo error_info;
	bool registered;
	bool succeeded;

	worker_connect(die);
	outbox = begin_transaction();
	registered = outbox && archiver_register(shared_get(outbox->relid));
	commit_transaction();
	if (!registered)
		return;

	SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_SUSET, PGC_S_OVERRIDE);
	pgstat_report_activity(STATE_RUNNING, "archiving events");
	succeeded = try_archive_all(&error_info);

	outbox = begin_transaction();
	if (outbox && archiver_record_result(shared_get(outbox->relid), succeeded ? NULL : &error_info))
		history_add(outbox, succeeded ? "archive recovered" : "archive failed", NULL,
					succeeded ? NULL : error_info.message);
	commit_transaction();
	pgstat_report_stat(true);
}
