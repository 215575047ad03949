/*
 * module.c
 *		The scripted sink, which simulates a faulty broker for tests.
 *
 * A message's value starts with "SEED NUMBER".  What happens to the message is a function of those two and
 * of how often this process has attempted it; see choose_fault().  Each outcome is appended as the line
 * "OUTCOME NUMBER POLL" to the file SEED in the output directory, so the "stored" lines are what a consumer
 * would read. POLL counts this process's polls, of which each open sink gets one in each iteration of the
 * relay.
 *
 * Some faults last for as long as the file SEED.faults exists: the topic MISSING_TOPIC is rejected, so is a
 * message whose value has INVALID_MARK after its number, and each poll stores at most one message.
 *
 * A relay must finish the events of one seed before it gets those of the next.
 */
#include "postgres.h"

#include "compat.h"

#include <unistd.h>

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "sink/scripted/type.h"
#include "sink/sink.h"
#include "storage/fd.h"
#include "util/options.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

PG_MODULE_MAGIC;

/* Messages with a higher number meet no fault. */
#define MAX_FAULTY_NUMBER 255

/* Nor does any later attempt, so that every schedule ends. */
#define MAX_FAULTY_ATTEMPTS 4

#define MISSING_TOPIC "outbox.event.missing"
#define INVALID_MARK " invalid"

#define MAX_LATENCY_MS 3
#define MAX_FAULT_DURATION_MS 40

typedef enum Fault
{
	FAULT_NONE,
	FAULT_REJECT_MESSAGE,
	FAULT_REJECT_TOPIC,
	FAULT_STALL,	  /* this message is stored late */
	FAULT_OUTAGE,	  /* no message is stored for a time, and get_outage() says so */
	FAULT_THROTTLE,	  /* for a time, each poll stores at most one message */
	FAULT_LOSE_REPLY, /* it is stored, and the connection fails in place of its acknowledgement */
	FAULT_DISCONNECT  /* the connection fails before it is stored */
} Fault;

#define LAST_FAULT FAULT_DISCONNECT

static const char *const fault_names[] = {
	[FAULT_REJECT_MESSAGE] = "reject_message",
	[FAULT_REJECT_TOPIC] = "reject_topic",
	[FAULT_STALL] = "stall",
	[FAULT_OUTAGE] = "outage",
	[FAULT_THROTTLE] = "throttle",
	[FAULT_LOSE_REPLY] = "lose_reply",
	[FAULT_DISCONNECT] = "disconnect",
};

typedef struct ScriptedTopic
{
	void *owner;
	bool is_missing_topic;
	bool failed;
	uint64 blocked_in_poll; /* the last poll that left a message of it unstored */
} ScriptedTopic;

typedef enum RequestState
{
	REQUEST_SENT,	  /* on its way to the broker */
	REQUEST_ACCEPTED, /* it has met its fault, and is going to be stored */
	REQUEST_STORED,	  /* its reply is on its way */
	REQUEST_DONE
} RequestState;

/* One attempt at one message. */
typedef struct Request
{
	ScriptedTopic *topic;
	uint64 token;
	int seed;
	int number;
	bool is_invalid;
	RequestState state;
	Fault fault;
	TimestampTz due_at; /* of its next change of state */
} Request;

typedef struct ScriptedSink
{
	Sink base;
	MemoryContext context;
	SinkConfig config; /* its pointers to the caller's memory are not used after open */
	char *output_directory;
	bool is_gapless;
	int wait_pipe[2]; /* never written to: poll's timeout drives the sink */

	List *topics;
	List *requests; /* in the order of publishing */
	List *errors;
	List *probed_topics;
	bool has_lasting_faults; /* as of the last poll */
	bool is_disconnected;
	bool has_rejected;

	uint64 poll_count;
	uint64 last_storing_poll;
	TimestampTz now;
	TimestampTz outage_until;
	TimestampTz throttled_until;
} ScriptedSink;

static const SinkRoutine scripted_routine;

/* These outlive a sink, as a broker's state does. */
static int current_seed = -1;
static uint64 total_poll_count;
static int attempt_counts[MAX_FAULTY_NUMBER + 1];

static bool
get_boolean_option(List *properties, const char *name)
{
	const char *value = options_get_value(properties, name);

	return value && strcmp(value, "true") == 0;
}

/* A random sequence for the request's current attempt and state. */
static pg_prng_state
seed_generator(const Request *request)
{
	int attempt = request->number <= MAX_FAULTY_NUMBER ? attempt_counts[request->number] : 0;
	pg_prng_state generator;

	pg_prng_seed(&generator, (uint64) request->seed << 32 ^ (uint64) request->number << 12 ^ attempt << 4 ^
								 request->state);
	return generator;
}

static TimestampTz
choose_deadline(const ScriptedSink *sink, const Request *request, int max_delay_ms)
{
	pg_prng_state generator = seed_generator(request);

	return TimestampTzPlusMilliseconds(sink->now, (int64) pg_prng_uint64_range(&generator, 0, max_delay_ms));
}

/*
 * The seed selects a subset of the faults and their rate, since a schedule with few kinds of fault reaches
 * states that the other kinds would interrupt.
 */
static Fault
choose_fault(const ScriptedSink *sink, const Request *request)
{
	pg_prng_state generator;
	uint64 enabled_faults;
	double rate;
	Fault fault;

	if (sink->has_lasting_faults && request->topic->is_missing_topic)
		return FAULT_REJECT_TOPIC;
	if (sink->has_lasting_faults && request->is_invalid)
		return FAULT_REJECT_MESSAGE;
	if (request->number > MAX_FAULTY_NUMBER || attempt_counts[request->number] >= MAX_FAULTY_ATTEMPTS)
		return FAULT_NONE;

	pg_prng_seed(&generator, request->seed);
	enabled_faults = pg_prng_uint64_range(&generator, 1, (1 << LAST_FAULT) - 1) << 1;
	rate = 0.03 + 0.12 * pg_prng_double(&generator);

	generator = seed_generator(request);
	do
		fault = (Fault) pg_prng_uint64_range(&generator, FAULT_NONE + 1, LAST_FAULT);
	while ((enabled_faults & (1 << fault)) == 0);

	/* Faults repeat often, so that the relay's retries meet them too. */
	if (attempt_counts[request->number] > 0)
		rate = 0.4;
	return pg_prng_double(&generator) < rate ? fault : FAULT_NONE;
}

static void
write_outcome(const ScriptedSink *sink, const Request *request, const char *outcome)
{
	char path[MAXPGPATH];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%d", sink->output_directory, request->seed);
	file = AllocateFile(path, "a");
	if (file == NULL ||
		fprintf(file, "%s %d " UINT64_FORMAT "\n", outcome, request->number, total_poll_count) < 0 ||
		FreeFile(file) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not write to file \"%s\": %m", path));
}

static void
add_error(ScriptedSink *sink, SinkErrorScope scope, const Request *request)
{
	SinkError *error = palloc(sizeof(SinkError));

	sink_error_set(error, scope, "The scripted sink injects faults.", "%s at message %d of seed %d",
				   fault_names[request->fault], request->number, request->seed);
	error->topic = scope == SINK_ERROR_CONNECTION ? NULL : request->topic->owner;
	sink->errors = lappend(sink->errors, error);
}

static void
disconnect(ScriptedSink *sink, Request *request)
{
	add_error(sink, SINK_ERROR_CONNECTION, request);
	sink->is_disconnected = true;
}

static void
return_request(const ScriptedSink *sink, Request *request)
{
	request->state = REQUEST_DONE;
	sink->config.returned(sink->config.arg, request->token);
}

/* The request arrives at the broker. */
static void
inject_fault(ScriptedSink *sink, Request *request)
{
	request->fault = choose_fault(sink, request);
	request->state = REQUEST_ACCEPTED;
	if (request->fault == FAULT_NONE)
		return;

	write_outcome(sink, request, fault_names[request->fault]);
	switch (request->fault)
	{
		case FAULT_REJECT_MESSAGE:
		case FAULT_REJECT_TOPIC:
			if (!request->topic->failed)
				add_error(sink, request->fault == FAULT_REJECT_TOPIC ? SINK_ERROR_TOPIC : SINK_ERROR_MESSAGE,
						  request);
			request->topic->failed = sink->has_rejected = true;
			return_request(sink, request);
			break;
		case FAULT_STALL:
			request->due_at = choose_deadline(sink, request, MAX_FAULT_DURATION_MS);
			break;
		case FAULT_OUTAGE:
			sink->outage_until = choose_deadline(sink, request, MAX_FAULT_DURATION_MS);
			break;
		case FAULT_THROTTLE:
			sink->throttled_until = choose_deadline(sink, request, MAX_FAULT_DURATION_MS);
			break;
		case FAULT_DISCONNECT:
			disconnect(sink, request);
			break;
		case FAULT_LOSE_REPLY:
		case FAULT_NONE:
			break;
	}
	if (request->number <= MAX_FAULTY_NUMBER)
		attempt_counts[request->number] = Min(attempt_counts[request->number] + 1, MAX_FAULTY_ATTEMPTS);
}

static bool
can_store(const ScriptedSink *sink, const Request *request)
{
	if (sink->is_disconnected || sink->now < request->due_at || sink->now < sink->outage_until)
		return false;
	if ((sink->has_lasting_faults || sink->now < sink->throttled_until) &&
		sink->last_storing_poll == sink->poll_count)
		return false;
	return !sink->is_gapless || request->topic->blocked_in_poll != sink->poll_count;
}

static void
advance_request(ScriptedSink *sink, Request *request)
{
	if (request->state < REQUEST_STORED && sink->is_gapless && request->topic->failed)
		return_request(sink, request);
	if (request->state == REQUEST_SENT && can_store(sink, request))
		inject_fault(sink, request);
	if (request->state == REQUEST_ACCEPTED && can_store(sink, request))
	{
		write_outcome(sink, request, "stored");
		sink->last_storing_poll = sink->poll_count;
		request->state = REQUEST_STORED;
		request->due_at = choose_deadline(sink, request, MAX_LATENCY_MS);
	}

	if (request->state < REQUEST_STORED)
		request->topic->blocked_in_poll = sink->poll_count;
	else if (request->state == REQUEST_STORED && sink->now >= request->due_at && !sink->is_disconnected)
	{
		request->state = REQUEST_DONE;
		if (request->fault == FAULT_LOSE_REPLY)
			disconnect(sink, request);
		else
			sink->config.acknowledged(sink->config.arg, request->token);
	}
}

static long
scripted_poll(Sink *base)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	MemoryContext caller_context = MemoryContextSwitchTo(sink->context);
	List *remaining_requests = NIL;
	char faults_path[MAXPGPATH];
	ListCell *cell;

	snprintf(faults_path, sizeof(faults_path), "%s/%d.faults", sink->output_directory, current_seed);
	sink->has_lasting_faults = access(faults_path, F_OK) == 0;
	total_poll_count++;
	sink->now = GetCurrentTimestamp();
	sink->poll_count++;
	foreach (cell, sink->requests)
	{
		Request *request = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		advance_request(sink, request);
		if (request->state == REQUEST_DONE)
			pfree(request);
		else
			remaining_requests = lappend(remaining_requests, request);
	}
	list_free(sink->requests);
	sink->requests = sink->is_disconnected ? NIL : remaining_requests;
	MemoryContextSwitchTo(caller_context);

	if (sink->now < sink->outage_until)
		return TimestampDifferenceMilliseconds(sink->now, sink->outage_until);
	return sink->requests ? 1 : -1;
}

static void
scripted_publish(Sink *base, SinkTopic *topic, const Message *message, uint64 token)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	char prefix[32] = "";
	char *end;
	MemoryContext caller_context;
	Request *request;

	if (list_member_ptr(sink->probed_topics, topic))
		elog(ERROR, "topic of the scripted sink got a message while it was probed");
	if (sink->is_disconnected || ((ScriptedTopic *) topic)->failed)
	{
		sink->config.returned(sink->config.arg, token);
		return;
	}

	caller_context = MemoryContextSwitchTo(sink->context);
	request = palloc(sizeof(Request));
	sink->requests = lappend(sink->requests, request);
	MemoryContextSwitchTo(caller_context);

	if (message->value.data)
		memcpy(prefix, message->value.data, Min((size_t) message->value.len, sizeof(prefix) - 1));
	*request =
		(Request){.topic = (ScriptedTopic *) topic, .token = token, .seed = (int) strtol(prefix, &end, 10)};
	request->number = (int) strtol(end, NULL, 10);
	request->is_invalid = strstr(prefix, INVALID_MARK) != NULL;
	if (end == prefix || request->seed < 0 || request->number < 0)
		elog(ERROR, "message for the scripted sink does not start with a seed and a number");

	if (request->seed != current_seed)
		memset(attempt_counts, 0, sizeof(attempt_counts));
	current_seed = request->seed;
	sink->now = GetCurrentTimestamp();
	request->due_at = choose_deadline(sink, request, MAX_LATENCY_MS);
}

/* Messages count as unsent only during an outage or throttling.  All are dropped, which leaves no gap. */
static void
scripted_drain(Sink *base)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	ListCell *cell;

	if (sink->now >= Max(sink->outage_until, sink->throttled_until))
		return;
	foreach (cell, sink->requests)
		if (((Request *) lfirst(cell))->state < REQUEST_STORED)
		{
			return_request(sink, lfirst(cell));
			pfree(lfirst(cell));
			sink->requests = foreach_delete_current(sink->requests, cell);
		}
}

static bool
scripted_is_drained(Sink *base)
{
	return ((ScriptedSink *) base)->requests == NIL;
}

static bool
scripted_reset(Sink *base)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	ListCell *cell;

	if (sink->requests != NIL)
		elog(ERROR, "scripted sink was reset before it was drained");

	/* As Kafka's producer does. */
	if (sink->is_disconnected || (sink->is_gapless && sink->has_rejected && !sink->config.one_in_flight))
		return false;

	foreach (cell, sink->topics)
		((ScriptedTopic *) lfirst(cell))->failed = false;
	list_free_deep(sink->errors);
	sink->errors = NIL;
	return true;
}

static bool
scripted_pop_error(Sink *base, SinkError *error)
{
	ScriptedSink *sink = (ScriptedSink *) base;

	if (sink->errors == NIL)
		return false;
	*error = *(SinkError *) linitial(sink->errors);
	pfree(linitial(sink->errors));
	sink->errors = list_delete_first(sink->errors);
	return true;
}

static const SinkError *
scripted_get_outage(Sink *base)
{
	static const SinkError outage = {.scope = SINK_ERROR_CONNECTION,
									 .message = "scripted outage",
									 .hint = "The scripted sink injects faults."};
	const ScriptedSink *sink = (ScriptedSink *) base;

	return sink->now < sink->outage_until ? &outage : NULL;
}

static SinkTopic *
scripted_open_topic(Sink *base, const char *name, void *owner, SinkTopicState *state)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	MemoryContext caller_context = MemoryContextSwitchTo(sink->context);
	ScriptedTopic *topic = palloc0(sizeof(ScriptedTopic));

	topic->owner = owner;
	topic->is_missing_topic = strcmp(name, MISSING_TOPIC) == 0;
	sink->topics = lappend(sink->topics, topic);
	MemoryContextSwitchTo(caller_context);
	return (SinkTopic *) topic;
}

static Sink *
scripted_open(const SinkConfig *config)
{
	const char *output_directory = options_get_value(config->properties, "output.directory");
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox scripted sink", ALLOCSET_DEFAULT_SIZES);
	ScriptedSink *sink = MemoryContextAllocZero(context, sizeof(ScriptedSink));

	sink->base.routine = &scripted_routine;
	sink->context = context;
	sink->config = *config;
	sink->output_directory = MemoryContextStrdup(context, output_directory ? output_directory : ".");
	sink->is_gapless = get_boolean_option(config->properties, "gapless");
	if (pipe(sink->wait_pipe) != 0)
		elog(ERROR, "could not create a pipe for the scripted sink: %m");
	MemoryContextSetParent(context, TopMemoryContext);
	return &sink->base;
}

static void
scripted_close(Sink *base)
{
	ScriptedSink *sink = (ScriptedSink *) base;

	close(sink->wait_pipe[0]);
	close(sink->wait_pipe[1]);
	MemoryContextDelete(sink->context);
}

static pgsocket
scripted_get_wait_socket(Sink *base)
{
	return ((ScriptedSink *) base)->wait_pipe[0];
}

static SinkLimits
scripted_get_limits(const Sink *base)
{
	return SINK_MIN_LIMITS;
}

/* Independent of the option "gapless", so that a test can show what happens with neither. */
static bool
scripted_is_gapless(List *properties)
{
	return !get_boolean_option(properties, "key.gate");
}

static char *
scripted_normalize_option(const SinkOption *option, const char *input, bool is_ddl)
{
	return sink_type_normalize_value(&scripted_sink_type, option, input);
}

static void
scripted_check(const SinkCheck *check)
{
	const char *output_directory = options_get_value(check->properties, "output.directory");
	bool is_writable = access(output_directory ? output_directory : ".", W_OK) == 0;

	for (int i = 0; i < list_length(check->requirements); i++)
		check->report(i, check->connection_item, is_writable, is_writable ? NULL : "Create the directory.",
					  "output.directory is %s", is_writable ? "writable" : "not writable");
}

static void
scripted_start_probe(Sink *base, SinkTopic *topic)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	MemoryContext caller_context = MemoryContextSwitchTo(sink->context);

	if (list_member_ptr(sink->probed_topics, topic))
		elog(ERROR, "topic of the scripted sink was probed twice at once");
	sink->probed_topics = lappend(sink->probed_topics, topic);
	MemoryContextSwitchTo(caller_context);
}

static bool
scripted_pop_probe_result(Sink *base, bool *available, SinkError *error)
{
	ScriptedSink *sink = (ScriptedSink *) base;
	const ScriptedTopic *topic;

	if (sink->probed_topics == NIL || sink->now < sink->outage_until)
		return false;
	topic = linitial(sink->probed_topics);
	sink->probed_topics = list_delete_first(sink->probed_topics);
	*available = !(topic->is_missing_topic && sink->has_lasting_faults);
	sink_error_set(error, SINK_ERROR_TOPIC, "The scripted sink injects faults.", "the topic is missing");
	error->topic = topic->owner;
	return true;
}

static const SinkProbeRoutine probe_routine = {scripted_start_probe, scripted_pop_probe_result};

static const SinkRoutine scripted_routine = {
	.api_version = SINK_API_VERSION,
	.normalize_option = scripted_normalize_option,
	.check = scripted_check,
	.is_gapless = scripted_is_gapless,
	.open = scripted_open,
	.close = scripted_close,
	.open_topic = scripted_open_topic,
	.get_limits = scripted_get_limits,
	.publish = scripted_publish,
	.poll = scripted_poll,
	.get_wait_socket = scripted_get_wait_socket,
	.pop_error = scripted_pop_error,
	.get_outage = scripted_get_outage,
	.drain = scripted_drain,
	.is_drained = scripted_is_drained,
	.reset = scripted_reset,
	.probes = &probe_routine,
};

const SinkRoutine *
outbox_sink_get_routine(void)
{
	return &scripted_routine;
}
