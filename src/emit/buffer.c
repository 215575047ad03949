/*
 * buffer.c
 *		The events of this transaction, until it commits.
 *
 * Each outbox has a stream of stored events.  Its beginning is in a temporary file once it has outgrown
 * work_mem, and the rest is in memory.  A savepoint only remembers where the stream ended.  Scheduled events
 * have a second stream, in which each is followed by its delivery time.
 *
 * Everything that can fail happens before the commit record is written.  After it, only reservations are
 * released.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/subscription.h"
#include "commands/tablespace.h"
#include "emit/buffer.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/scheduled_writer.h"
#include "storage/segment.h"
#include "util/wait_point.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

/* Past this, a larger work_mem saves nothing, and a StringInfo has its limits. */
#define MAX_MEMORY ((int64) 256 * 1024 * 1024)

#define READ_AHEAD (128 * 1024)

/* The part of the stream that counts. */
typedef struct Extent
{
	int64 start;
	int64 end;
	int64 count;
	bool has_flushed; /* scheduled events before "start" are in their table */
} Extent;

typedef struct Savepoint
{
	struct Savepoint *outer;
	int nest_level;
	Extent extent; /* before its first change */
} Savepoint;

typedef struct EventBuffer
{
	struct EventBuffer *next;
	Oid relid;
	bool scheduled;
	OutboxShared *shared;

	/* Unless it is "scheduled". */
	PositionReservation *reservation;
	SegmentWriter *writer;

	/* If it is. */
	PositionSet *flushed; /* the sequence numbers of buffer_flush_scheduled(), rolled back or not */
	ScheduledKey lowest;  /* of the rows written at commit */

	Extent extent;
	Savepoint *savepoints;
	bool large; /* some event needs a row of its own */

	File file; /* 0 if there is none */
	int64 spilled;
	StringInfoData memory; /* the stream from "spilled" on */
} EventBuffer;

struct BufferScan
{
	const EventBuffer *buffer;
	Extent extent;
	int64 offset;
	StringInfoData chunk; /* a copy of the stream from chunk_offset on */
	int64 chunk_offset;
};

/* In TopTransactionContext. */
static EventBuffer *buffers;
static bool committing;

static EventBuffer *
find_buffer(Oid relid, bool scheduled)
{
	EventBuffer *buffer = buffers;

	while (buffer && (buffer->relid != relid || buffer->scheduled != scheduled))
		buffer = buffer->next;
	return buffer;
}

static EventBuffer *
create_buffer(const Outbox *outbox, bool scheduled)
{
	OutboxShared *shared = watermark_load_log_state(outbox);
	MemoryContext caller;
	EventBuffer *buffer;

	/* The publisher's retention would truncate the event before an adoption could send it. */
	if (unlikely(shared->log.copied))
		subscription_check_writable(&outbox->storage);

	caller = MemoryContextSwitchTo(TopTransactionContext);
	buffer = palloc(sizeof(EventBuffer));
	*buffer = (EventBuffer){.next = buffers,
							.relid = outbox->relid,
							.scheduled = scheduled,
							.shared = shared,
							.flushed = scheduled ? positions_empty() : NULL,
							.lowest = SCHEDULED_KEY_MAX};
	initStringInfo(&buffer->memory);
	MemoryContextSwitchTo(caller);
	if (!scheduled)
		buffer->reservation = watermark_allocate_reservation();
	buffers = buffer;
	return buffer;
}

static inline void
record_savepoint(EventBuffer *buffer)
{
	int nest_level = GetCurrentTransactionNestLevel();
	Savepoint *savepoint;

	if (nest_level == (buffer->savepoints ? buffer->savepoints->nest_level : 1))
		return;
	savepoint = MemoryContextAlloc(TopTransactionContext, sizeof(Savepoint));
	*savepoint = (Savepoint){buffer->savepoints, nest_level, buffer->extent};
	buffer->savepoints = savepoint;
}

static void
spill_to_file(EventBuffer *buffer)
{
	if (buffer->file == 0)
	{
		ResourceOwner caller = CurrentResourceOwner;

		/* After an error, the abort resets the current owner. */
		PrepareTempTablespaces();
		CurrentResourceOwner = TopTransactionResourceOwner;
		buffer->file = OpenTemporaryFile(false);
		CurrentResourceOwner = caller;
	}
	if (FileWrite(buffer->file, buffer->memory.data, buffer->memory.len, buffer->spilled,
				  WAIT_EVENT_BUFFILE_WRITE) != buffer->memory.len)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write to file \"%s\": %m", FilePathName(buffer->file)));
	buffer->spilled += buffer->memory.len;
	buffer->memory.len = 0;
}

/* deliver_at is NULL unless the event is scheduled. */
static inline void
append_event(const Outbox *outbox, const Event *event, const TimestampTz *deliver_at)
{
	EventBuffer *buffer = find_buffer(outbox->relid, deliver_at != NULL);
	int before;

	if (unlikely(committing))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot emit an event while the transaction's events are being committed"),
				errhint("Emit it earlier, at the latest from a deferred trigger."));
	if (buffer == NULL)
		buffer = create_buffer(outbox, deliver_at != NULL);
	record_savepoint(buffer);
	if (buffer->memory.len > Min((int64) work_mem * 1024, MAX_MEMORY))
		spill_to_file(buffer);

	before = buffer->memory.len;
	event_write(&buffer->memory, event);
	if (deliver_at)
		appendBinaryStringInfo(&buffer->memory, (const char *) deliver_at, sizeof(TimestampTz));
	buffer->large |= buffer->memory.len - before > RUN_MAX_BYTES;
	buffer->extent.end = buffer->spilled + buffer->memory.len;
	buffer->extent.count++;
}

void
buffer_append(const Outbox *outbox, const Event *event)
{
	append_event(outbox, event, NULL);
}

void
buffer_append_scheduled(const Outbox *outbox, const Event *event, TimestampTz deliver_at)
{
	append_event(outbox, event, &deliver_at);
}

static int64
get_event_count(const EventBuffer *buffer)
{
	return buffer ? buffer->extent.count : 0;
}

int64
buffer_get_event_count(Oid relid)
{
	return get_event_count(find_buffer(relid, false));
}

int64
buffer_get_scheduled_count(Oid relid)
{
	return get_event_count(find_buffer(relid, true));
}

int64
buffer_get_size(Oid relid)
{
	int64 bytes = 0;

	for (const EventBuffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->relid == relid)
			bytes += buffer->extent.end - buffer->extent.start;
	return bytes;
}

static void
truncate_buffer(EventBuffer *buffer)
{
	record_savepoint(buffer);
	buffer->extent = (Extent){buffer->extent.end, buffer->extent.end, 0};
}

void
buffer_truncate(Oid relid)
{
	for (EventBuffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->relid == relid)
			truncate_buffer(buffer);
}

/* At least "len" bytes from the scan's offset on.  No event is partly in the file and partly in memory. */
static const char *
peek_bytes(BufferScan *scan, int len)
{
	const EventBuffer *buffer = scan->buffer;
	StringInfo chunk = &scan->chunk;
	int read_length;

	if (scan->offset >= buffer->spilled)
		return buffer->memory.data + (scan->offset - buffer->spilled);
	if (scan->offset >= scan->chunk_offset && scan->offset + len <= scan->chunk_offset + chunk->len)
		return chunk->data + (scan->offset - scan->chunk_offset);

	read_length = (int) Min(Max(len, READ_AHEAD), buffer->spilled - scan->offset);
	resetStringInfo(chunk);
	enlargeStringInfo(chunk, read_length);
	if (FileRead(buffer->file, chunk->data, read_length, scan->offset, WAIT_EVENT_BUFFILE_READ) !=
			read_length ||
		read_length < len)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read from file \"%s\": %m", FilePathName(buffer->file)));
	chunk->len = read_length;
	scan->chunk_offset = scan->offset;
	return chunk->data;
}

/* The next event with any delivery time, without passing it; NULL_BYTES at the end. */
static Bytes
peek_event(BufferScan *scan)
{
	int len;

	if (scan->offset >= scan->extent.end || scan->offset >= scan->buffer->extent.end)
		return NULL_BYTES;
	len = event_get_length(peek_bytes(scan, EVENT_LENGTH_SIZE));
	if (scan->buffer->scheduled)
		len += sizeof(TimestampTz);
	return bytes_of(peek_bytes(scan, len), len);
}

/* Remove the delivery time from the end of a scheduled event. */
static TimestampTz
pop_delivery_time(Bytes *stored)
{
	TimestampTz deliver_at;

	stored->len -= sizeof(deliver_at);
	memcpy(&deliver_at, stored->data + stored->len, sizeof(deliver_at));
	return deliver_at;
}

static BufferScan *
begin_scan(const EventBuffer *buffer)
{
	BufferScan *scan = palloc0(sizeof(BufferScan));

	scan->buffer = buffer;
	if (scan->buffer)
		scan->extent = scan->buffer->extent;
	initStringInfo(&scan->chunk);
	buffer_scan_rewind(scan);
	return scan;
}

BufferScan *
buffer_scan_begin(Oid relid)
{
	return begin_scan(find_buffer(relid, false));
}

BufferScan *
buffer_scan_begin_scheduled(Oid relid)
{
	return begin_scan(find_buffer(relid, true));
}

void
buffer_scan_rewind(BufferScan *scan)
{
	scan->offset = scan->extent.start;
}

/* As peek_event(), but passes it, and the result stays valid until the next call. */
static Bytes
pop_event(BufferScan *scan)
{
	Bytes stored = peek_event(scan);

	CHECK_FOR_INTERRUPTS();
	if (stored.data == NULL)
		return stored;

	/* An emit may move what is in memory. */
	if (scan->offset >= scan->buffer->spilled)
	{
		resetStringInfo(&scan->chunk);
		appendBinaryStringInfo(&scan->chunk, stored.data, stored.len);
		scan->chunk_offset = scan->offset;
		stored.data = scan->chunk.data;
	}
	scan->offset += stored.len;
	return stored;
}

bool
buffer_scan_next(BufferScan *scan, Event *event)
{
	Bytes stored = pop_event(scan);

	if (stored.data == NULL)
		return false;
	event_read(stored, event);
	return true;
}

bool
buffer_scan_next_scheduled(BufferScan *scan, Event *event, TimestampTz *deliver_at)
{
	Bytes stored = pop_event(scan);

	if (stored.data == NULL)
		return false;
	*deliver_at = pop_delivery_time(&stored);
	event_read(stored, event);
	return true;
}

/* Write the buffer's events, after renumbering the rows that this transaction wrote with "earlier" numbers.
 */
static ScheduledWriteResult
write_scheduled(const Outbox *outbox, const EventBuffer *buffer, const PositionSet *earlier)
{
	BufferScan *scan = begin_scan(buffer);
	int64 event_count = buffer->extent.count;
	ScheduledWriter *writer;

	for (int i = 0; i < earlier->count; i++)
		event_count += earlier->ranges[i].last - earlier->ranges[i].first + 1;
	writer = scheduled_writer_open(outbox, buffer->shared, event_count);
	for (int i = 0; i < earlier->count; i++)
		scheduled_writer_renumber(writer, earlier->ranges[i]);
	for (Bytes stored = pop_event(scan); stored.data != NULL; stored = pop_event(scan))
	{
		TimestampTz deliver_at = pop_delivery_time(&stored);

		scheduled_writer_insert(writer, deliver_at, stored);
	}
	return scheduled_writer_close(writer);
}

void
buffer_flush_scheduled(const Outbox *outbox)
{
	EventBuffer *buffer = find_buffer(outbox->relid, true);
	PositionRange sequences;

	if (get_event_count(buffer) == 0)
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	sequences = write_scheduled(outbox, buffer, positions_empty()).sequences;
	PopActiveSnapshot();
	positions_add(buffer->flushed, sequences.first, sequences.last);
	truncate_buffer(buffer);
	buffer->extent.has_flushed = true;
	CommandCounterIncrement();
}

static void
write_buffer(EventBuffer *buffer)
{
	BufferScan scan = {.buffer = buffer, .extent = buffer->extent, .offset = buffer->extent.start};
	StringInfoData run;
	Bytes stored;

	if (buffer->file != 0)
		initStringInfo(&scan.chunk);
	initStringInfo(&run);

	segment_reserve(buffer->writer, buffer->reservation, buffer->extent.count);
	for (stored = peek_event(&scan); stored.data != NULL;)
	{
		int count = 0;

		CHECK_FOR_INTERRUPTS();
		run.len = VARHDRSZ;
		do
		{
			appendBinaryStringInfoNT(&run, stored.data, stored.len);
			scan.offset += stored.len;
			stored = peek_event(&scan);
		} while (++count < RUN_MAX_EVENTS && stored.data && run.len - VARHDRSZ + stored.len <= RUN_MAX_BYTES);
		SET_VARSIZE(run.data, run.len);
		segment_write(buffer->writer, (bytea *) run.data, count);
	}
	segment_close(buffer->writer);
	WAIT_POINT("commit_after_write");
}

/*
 * NULL if the foreign table is gone.  The emit locked it, so only this transaction can have dropped it.  That
 * lock does not cover the binding, whose loss fails the commit.
 */
static const Outbox *
find_outbox_at_commit(Oid relid)
{
	const Outbox *outbox = outbox_find(relid);

	return outbox || !extension_is_outbox(relid) ? outbox : outbox_get(relid);
}

static void
write_buffers(void)
{
	/* TOAST and index expressions need a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());

	AcceptInvalidationMessages();

	/* All locks and scheduled events come first, since reserved positions hold back an outbox's relay. */
	for (EventBuffer *buffer = buffers; buffer; buffer = buffer->next)
	{
		bool has_events = buffer->extent.count > 0 || buffer->extent.has_flushed;
		const Outbox *outbox = has_events ? find_outbox_at_commit(buffer->relid) : NULL;

		if (outbox && buffer->scheduled)
			buffer->lowest = write_scheduled(outbox, buffer, buffer->flushed).lowest;
		else if (outbox)
			buffer->writer = segment_open(outbox, buffer->shared, buffer->large);
	}
	for (EventBuffer *buffer = buffers; buffer; buffer = buffer->next)
	{
		if (buffer->writer)
			write_buffer(buffer);
		if (buffer->file != 0)
			FileClose(buffer->file);
	}
	PopActiveSnapshot();
}

static void
release_buffers(TransactionOutcome outcome)
{
	while (buffers)
	{
		const EventBuffer *buffer = buffers;

		buffers = buffers->next;
		if (!buffer->scheduled)
			watermark_release(buffer->reservation, outcome);
		else if (outcome != OUTCOME_ABORTED && buffer->lowest.deliver_at != DT_NOEND)
			release_state_record_commit(buffer->shared, buffer->lowest);
	}
	committing = false;
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
		case XACT_EVENT_PRE_PREPARE:
			committing = true;
			if (buffers)
				write_buffers();
			break;
		case XACT_EVENT_COMMIT:
			release_buffers(OUTCOME_COMMITTED);
			break;
		case XACT_EVENT_PREPARE:
			release_buffers(OUTCOME_PREPARED);
			break;
		case XACT_EVENT_ABORT:
			release_buffers(OUTCOME_ABORTED);
			break;
		default:
			break;
	}
}

static void
end_savepoint(EventBuffer *buffer, bool rolled_back)
{
	Savepoint *savepoint = buffer->savepoints;

	if (rolled_back)
	{
		buffer->extent = savepoint->extent;
		buffer->spilled = Min(buffer->spilled, buffer->extent.end);
		buffer->memory.len = (int) (buffer->extent.end - buffer->spilled);
	}
	else if (--savepoint->nest_level > (savepoint->outer ? savepoint->outer->nest_level : 1))
		return; /* it becomes the savepoint of the parent, which had none */
	buffer->savepoints = savepoint->outer;
	pfree(savepoint);
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	for (EventBuffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->savepoints && buffer->savepoints->nest_level == GetCurrentTransactionNestLevel())
			end_savepoint(buffer, event == SUBXACT_EVENT_ABORT_SUB);
}

void
buffer_install_hooks(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);
}
