/*
 * probe_worker.c
 *		Runs a sink's check() for a backend, which must never start a client library's threads itself.
 *
 * One segment of dynamic shared memory holds a queue for the rows, followed by the request.  So this works
 * without the preload.  In the request and in each row, every field is a null-terminated string, and NULL is
 * the empty one.
 */
#include "postgres.h"

#include "compat.h"

#include "commands/defrem.h"
#include "miscadmin.h"
#include "monitor/health.h"
#include "monitor/probe_worker.h"
#include "nodes/makefuncs.h"
#include "sink/registry.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shm_mq.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"
#include "worker/worker.h"

#define QUEUE_SIZE ((Size) 64 * 1024)

/* Parallel queries and idle relays may be about to free a slot. */
#define START_ATTEMPTS 20
#define START_PAUSE_MS 100

/* The worker's end of the queue.  An empty message follows the last row. */
static shm_mq_handle *row_queue;

extern PGDLLEXPORT void outbox_probe_main(Datum argument);

static void
write_string(StringInfo buffer, const char *string)
{
	appendStringInfo(buffer, "%s%c", string ? string : "", '\0');
}

static void
write_integer(StringInfo buffer, int64 value)
{
	appendStringInfo(buffer, INT64_FORMAT "%c", value, '\0');
}

/* The read_ functions advance *position past the field. */
static char *
read_string(char **position)
{
	char *string = *position;

	*position += strlen(string) + 1;
	return string;
}

static char *
read_nullable_string(char **position)
{
	char *string = read_string(position);

	return string[0] ? string : NULL;
}

static int64
read_integer(char **position)
{
	return pg_strtoint64(read_string(position));
}

static dsm_segment *
write_request(const SinkCheck *check)
{
	StringInfoData request;
	dsm_segment *segment;
	ListCell *cell;

	initStringInfo(&request);
	write_string(&request, check->connection_item);
	write_integer(&request, list_length(check->properties));
	foreach (cell, check->properties)
	{
		write_string(&request, lfirst_node(DefElem, cell)->defname);
		write_string(&request, defGetString(lfirst(cell)));
	}
	write_integer(&request, list_length(check->requirements));
	foreach (cell, check->requirements)
	{
		const SinkRequirements *requirements = lfirst(cell);

		write_integer(&request, requirements->creates_topics);
		write_integer(&request, requirements->max_event_size);
		write_string(&request, requirements->cursor_topic);
		write_integer(&request, requirements->has_cursor);
		write_integer(&request, list_length(requirements->topics));
		for (int i = 0; i < list_length(requirements->topics); i++)
			write_string(&request, list_nth(requirements->topics, i));
	}

	segment = dsm_create(QUEUE_SIZE + request.len, 0);
	memcpy((char *) dsm_segment_address(segment) + QUEUE_SIZE, request.data, request.len);
	return segment;
}

static SinkCheck
read_request(dsm_segment *segment)
{
	char *position = (char *) dsm_segment_address(segment) + QUEUE_SIZE;
	SinkCheck check = {.connection_item = read_string(&position)};

	for (int64 count = read_integer(&position); count > 0; count--)
	{
		char *name = read_string(&position);

		check.properties =
			lappend(check.properties, makeDefElem(name, (Node *) makeString(read_string(&position)), -1));
	}
	for (int64 count = read_integer(&position); count > 0; count--)
	{
		SinkRequirements *requirements = palloc0(sizeof(SinkRequirements));

		requirements->creates_topics = read_integer(&position);
		requirements->max_event_size = read_integer(&position);
		requirements->cursor_topic = read_nullable_string(&position);
		requirements->has_cursor = read_integer(&position);
		for (int64 topic_count = read_integer(&position); topic_count > 0; topic_count--)
			requirements->topics = lappend(requirements->topics, read_string(&position));
		check.requirements = lappend(check.requirements, requirements);
	}
	return check;
}

/* The result is ignored: a backend that has detached also terminates the worker. */
static void
send_message(const char *data, Size length)
{
	(void) shm_mq_send(row_queue, length, data, false, true);
}

/* SinkCheck.report, in the worker. */
static void pg_attribute_printf(5, 6)
	send_row(int index, const char *item, bool ok, const char *hint, const char *detail, ...)
{
	StringInfoData row;
	int required_size = 0;

	initStringInfo(&row);
	write_integer(&row, index);
	write_string(&row, item);
	write_integer(&row, ok);
	write_string(&row, hint);
	do
	{
		va_list arguments;

		enlargeStringInfo(&row, required_size);
		va_start(arguments, detail);
		required_size = appendStringInfoVA(&row, detail, arguments);
		va_end(arguments);
	} while (required_size > 0);
	send_message(row.data, row.len + 1);
	pfree(row.data);
}

/* Returns false if the worker exited before its last row. */
static bool
receive_rows(shm_mq_handle *queue, const CheckSubject *subjects)
{
	Size length;
	void *data;

	while (shm_mq_receive(queue, &length, &data, false) == SHM_MQ_SUCCESS)
	{
		char *position = data;
		CheckSubject subject;
		const char *item;
		bool ok;
		const char *hint;

		CHECK_FOR_INTERRUPTS();
		if (length == 0)
			return true;
		subject = subjects[read_integer(&position)];
		item = read_string(&position);
		ok = read_integer(&position);
		hint = read_nullable_string(&position);
		check_report(subject, item, ok, hint, "%s", read_string(&position));
	}
	return false;
}

static void
run_check(SinkCheck check)
{
	SinkError error;
	const SinkRoutine *routine = sink_registry_try_load(sink_registry_get_type(check.properties), &error);

	check.properties = sink_registry_strip_type(check.properties);
	check.report = send_row;
	if (routine)
		routine->check(&check);
	else
		for (int i = 0; i < list_length(check.requirements); i++)
			send_row(i, check.connection_item, false, error.hint, "%s", error.message);
}

void
outbox_probe_main(Datum argument)
{
	dsm_segment *segment;

	worker_connect(die);

	/* It is gone if the backend has been cancelled. */
	segment = dsm_attach(DatumGetUInt32(argument));
	if (segment == NULL)
		return;
	shm_mq_set_sender(dsm_segment_address(segment), MyProc);
	row_queue = shm_mq_attach(dsm_segment_address(segment), segment, NULL);
	run_check(read_request(segment));
	send_message("", 0);
}

static BackgroundWorkerHandle *
start_worker(dsm_segment *segment)
{
	for (int attempt = 0; attempt < START_ATTEMPTS; attempt++)
	{
		BackgroundWorkerHandle *worker =
			worker_start("probe", "outbox_probe_main", (OutboxKey){MyDatabaseId, InvalidOid},
						 UInt32GetDatum(dsm_segment_handle(segment)));

		if (worker)
			return worker;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, START_PAUSE_MS,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	return NULL;
}

static void
stop_worker(int code, Datum worker)
{
	TerminateBackgroundWorker((BackgroundWorkerHandle *) DatumGetPointer(worker));
}

/* Returns false if the worker exited before its last row. */
static bool
wait_for_rows(BackgroundWorkerHandle *worker, shm_mq_handle *queue, const CheckSubject *subjects)
{
	volatile bool is_complete = false;

	shm_mq_set_handle(queue, worker);
	PG_ENSURE_ERROR_CLEANUP(stop_worker, PointerGetDatum(worker));
	is_complete = receive_rows(queue, subjects);

	/* The next cluster's worker may need the slot. */
	(void) WaitForBackgroundWorkerShutdown(worker);
	PG_END_ENSURE_ERROR_CLEANUP(stop_worker, PointerGetDatum(worker));
	return is_complete;
}

void
probe_worker_run_check(const SinkCheck *check, const CheckSubject *subjects)
{
	dsm_segment *segment = write_request(check);
	shm_mq *shared_queue = shm_mq_create(dsm_segment_address(segment), QUEUE_SIZE);
	shm_mq_handle *queue;
	BackgroundWorkerHandle *worker;

	shm_mq_set_receiver(shared_queue, MyProc);
	queue = shm_mq_attach(shared_queue, segment, NULL);
	worker = start_worker(segment);
	if (worker == NULL || !wait_for_rows(worker, queue, subjects))
		for (int i = 0; i < list_length(check->requirements); i++)
			check_report(subjects[i], check->connection_item, false,
						 worker ? "The server log has its error." : HEALTH_NO_SLOT_HINT, "%s",
						 worker ? "the worker that tried the connection ended without an answer"
								: "no background worker slot is free to try the connection");
	shm_mq_detach(queue);
	dsm_detach(segment);
}
