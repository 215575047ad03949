/*
 * emit.c
 *		The one way into an outbox, whichever route an event takes.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/topic.h"
#include "contract/contract.h"
#include "emit/buffer.h"
#include "emit/emit.h"
#include "emit/expansion.h"
#include "emit/trace.h"
#include "format/wire.h"
#include "storage/scheduled.h"
#include "storage/size.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

static MemoryContext event_context;

MemoryContext
emit_begin(const Outbox *outbox)
{
	expansion_set_max_event_size(outbox->settings.max_event_size);
	if (unlikely(event_context == NULL))
		event_context = AllocSetContextCreate(TopMemoryContext, "outbox event", ALLOCSET_DEFAULT_SIZES);

	/* A refused event never reaches emit_end(). */
	MemoryContextReset(event_context);
	return MemoryContextSwitchTo(event_context);
}

void
emit_end(MemoryContext caller)
{
	MemoryContextSwitchTo(caller);
	MemoryContextReset(event_context);
}

static void
check_writable(void)
{
	/* On a standby of version 15, RESET transaction_read_only clears XactReadOnly. */
	if (unlikely(XactReadOnly || RecoveryInProgress()))
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot emit an event in a read-only transaction"),
				RecoveryInProgress() ? errhint("Connect to the primary server.")
									 : errhint("Start the transaction with READ WRITE."));
	if (unlikely(IsInParallelMode()))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot emit an event during a parallel operation"),
				errhint("Mark the calling function PARALLEL UNSAFE."));
}

static void
resolve_topic(const Outbox *outbox, Event *event)
{
	if (event->topic.len == 0)
	{
		const Bytes values[TOPIC_PLACEHOLDERS] = {
			[TOPIC_AGGREGATE_TYPE] = event->aggregate_type,
			[TOPIC_EVENT_TYPE] = event->event_type,
			[TOPIC_SCHEMA] = outbox->schema_name,
			[TOPIC_DATABASE] = outbox->database_name,
		};
		StringInfoData name;

		initStringInfo(&name);
		topic_expand(&name, outbox->settings.topic, values);
		event->topic = bytes_of(name.data, name.len);
	}
	topic_check_name(event->topic);
	topic_check_allowed(event->topic, outbox->settings.allowed_topics);
}

static void
check_size(const Outbox *outbox, const Event *event)
{
	/* With its own topic, an event's aggregate type is stored although no record carries it. */
	int64 size = Max(wire_get_size(event), Max(event->aggregate_type.len, event->event_type.len));

	if (unlikely(size > outbox->settings.max_event_size))
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("event is too large"),
			errdetail("Its key, value and headers have %lld bytes, and outbox %s takes %lld.",
					  (long long) size, outbox->name, (long long) outbox->settings.max_event_size),
			errhint("Emit a reference to the data, or raise the setting \"max_event_size\" together with the "
					"topic's max.message.bytes."));
}

/* A trace context that the caller did not ask for must not make the event too large. */
static void
prepare_message(const Outbox *outbox, Event *event)
{
	const TraceContext *context = trace_get_current();

	if (context)
	{
		Event traced = *event;

		trace_apply(&traced, context);
		wire_prepare(outbox, &traced);
		if (wire_get_size(&traced) <= outbox->settings.max_event_size)
		{
			*event = traced;
			return;
		}
	}
	trace_apply(event, NULL);
	wire_prepare(outbox, event);
}

static void
prepare_event(const Outbox *outbox, Event *event, Jsonb *payload)
{
	check_writable();
	resolve_topic(outbox, event);
	contract_apply(outbox, event, payload);

	/* A format can write each of these bytes as six. */
	expansion_check_size((int64) event->key.len + event->headers.len +
						 (event->wire_value.data ? 0 : event->payload.len));
	prepare_message(outbox, event);
	check_size(outbox, event);
	if (outbox->settings.max_size > 0)
		size_check(outbox, buffer_get_size(outbox->relid));
}

void
emit_event(const Outbox *outbox, Event *event, Jsonb *payload)
{
	prepare_event(outbox, event, payload);
	buffer_append(outbox, event);
}

static void
check_schedulable(const Outbox *outbox, TimestampTz deliver_at)
{
	if (TIMESTAMP_IS_NOEND(deliver_at))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("cannot schedule an event for \"infinity\""), errdetail("It would never be sent."),
				errhint("Give a finite time as \"deliver_at\"."));
	if (!scheduled_is_supported(outbox))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot schedule an event in outbox %s because it has storage layout %d", outbox->name,
					   outbox->layout),
				errhint("Its owner can migrate it with SELECT outbox_create(%s).",
						quote_literal_cstr(outbox->name)));
}

void
emit_event_at(const Outbox *outbox, Event *event, Jsonb *payload, TimestampTz deliver_at)
{
	/* With the current time, a transaction's later event for the same deliver_at could overtake an earlier.
	 */
	if (deliver_at <= GetCurrentTransactionStartTimestamp())
	{
		emit_event(outbox, event, payload);
		return;
	}
	check_schedulable(outbox, deliver_at);
	prepare_event(outbox, event, payload);
	buffer_append_scheduled(outbox, event, deliver_at);
}

void
emit_prepare_amended(const Outbox *outbox, const Event *original, Event *event, Jsonb *payload)
{
	contract_apply(outbox, event, payload);
	expansion_check_size((int64) event->key.len + event->headers.len +
						 (event->wire_value.data ? 0 : event->payload.len));
	wire_prepare_amended(outbox, original, event);
	check_size(outbox, event);
}
