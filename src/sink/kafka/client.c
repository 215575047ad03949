/*
 * client.c
 *		A librdkafka handle, and the threads that make its blocking calls.
 *
 * Each call gets a thread of its own.  That costs microseconds, and needs no locks: starting and joining the
 * thread transfer ownership of the call's memory.
 */
#include "postgres.h"
#include "compat.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "sink/kafka/client.h"
#include "storage/ipc.h"
#include "util/monotonic_clock.h"
#include "utils/memutils.h"

#define EXIT_WAIT_MS 1500
#define ABORT_WAIT_MS 1000

/* The open ones, and the closed ones that have not been freed yet. */
static dlist_head clients = DLIST_STATIC_INIT(clients);

int64
client_get_time_ms(void)
{
	return monotonic_clock_read() / MILLISECONDS(1);
}

void
client_wake(KafkaClient *client)
{
	/* A full pipe is readable already. */
	ssize_t written pg_attribute_unused() = write(client->wake_pipe[1], "", 1);
}

static void *
run_call(void *arg)
{
	KafkaCall *call = arg;

	call->function(call->client, call->arg);
	atomic_store(&call->done, true);
	client_wake(call->client);
	return NULL;
}

/* Returns 0 or an errno. */
static int
start_thread(KafkaClient *client, KafkaCall *call, KafkaCallFunction function, void *arg)
{
	sigset_t all;
	sigset_t saved;
	int result;

	Assert(!call->running);
	call->client = client;
	call->function = function;
	call->arg = arg;
	atomic_store(&call->done, false);

	/* PostgreSQL's signal handlers must run on its own thread. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	result = pthread_create(&call->thread, NULL, run_call, call);
	call->running = result == 0;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return result;
}

void
client_start_call(KafkaClient *client, KafkaCall *call, KafkaCallFunction function, void *arg)
{
	int result = start_thread(client, call, function, arg);

	if (result != 0)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not start a thread for Kafka: %s", strerror(result)));
}

static void
join_thread(KafkaCall *call)
{
	if (call->running)
		pthread_join(call->thread, NULL);
	call->running = false;
}

bool
client_reap_call(KafkaCall *call)
{
	if (!call->running || !atomic_load(&call->done))
		return false;
	join_thread(call);
	return true;
}

rd_kafka_event_t *
client_pop_event(KafkaClient *client)
{
	if (client->event)
		rd_kafka_event_destroy(client->event);
	client->event = rd_kafka_queue_poll(client->events, 0);
	return client->event;
}

static void
discard_events(KafkaClient *client)
{
	while (client_pop_event(client) != NULL)
		continue;
}

/* Otherwise read_committed consumers would wait for the successor, or for the transaction's timeout. */
static void
abort_transaction(KafkaClient *client)
{
	rd_kafka_error_t *error;

	/* Aborting waits until every delivery report has been consumed. */
	rd_kafka_purge(client->rk, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
	discard_events(client);

	error = rd_kafka_abort_transaction(client->rk, ABORT_WAIT_MS);
	if (error)
		rd_kafka_error_destroy(error);
}

/* Lasts as long as a stuck DNS look-up does. */
static void
destroy_handle(KafkaClient *client, void *arg)
{
	ListCell *cell;

	join_thread(&client->transaction);
	if (client->transactional)
		abort_transaction(client);
	join_thread(&client->lookup);
	join_thread(&client->discovery);
	join_thread(&client->request_limit);
	join_thread(&client->message_size);
	join_thread(&client->leader_check);
	if (client->rk == NULL)
		return;

	discard_events(client);
	foreach (cell, client->topics)
		if (lfirst(cell))
			rd_kafka_topic_destroy(lfirst(cell));
	rd_kafka_queue_io_event_enable(client->events, -1, NULL, 0);
	rd_kafka_queue_destroy(client->events);
	rd_kafka_destroy(client->rk);
}

/* Moves every closed client towards being freed. */
static void
reap_clients(void)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &clients)
	{
		KafkaClient *client = dlist_container(KafkaClient, node, iter.cur);

		if (!atomic_load(&client->closing))
			continue;
		if (!client->destruction.running)
			(void) start_thread(client, &client->destruction, destroy_handle,
								NULL); /* retried at the next call if it fails */
		else if (client_reap_call(&client->destruction))
		{
			dlist_delete(&client->node);
			close(client->wake_pipe[0]);
			close(client->wake_pipe[1]);
			MemoryContextDelete(client->context);
		}
	}
}

void
client_purge(KafkaClient *client)
{
	if (client->rk && rd_kafka_type(client->rk) == RD_KAFKA_PRODUCER)
		rd_kafka_purge(client->rk,
					   RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT | RD_KAFKA_PURGE_F_NON_BLOCKING);
}

/* It purges at once, so that nothing more is sent after the successor starts. */
static void
mark_closing(KafkaClient *client)
{
	if (!atomic_exchange(&client->closing, true))
		client_purge(client);
}

void
client_close(KafkaClient *client)
{
	mark_closing(client);
	reap_clients();
}

static void
close_all_at_exit(int code, Datum arg)
{
	int64 deadline = client_get_time_ms() + EXIT_WAIT_MS;
	dlist_iter iter;

	dlist_foreach (iter, &clients)
		mark_closing(dlist_container(KafkaClient, node, iter.cur));

	for (reap_clients(); !dlist_is_empty(&clients); reap_clients())
	{
		/*
		 * exit() would deinitialize OpenSSL while the threads use it, and a crash restarts the server.
		 * Shared memory has been cleaned up by now.
		 */
		if (client_get_time_ms() >= deadline)
			_exit(code);
		pg_usleep(1000);
	}
}

KafkaClient *
client_create(void)
{
	static bool is_exit_callback_registered = false;
	MemoryContext context;
	KafkaClient *client;

	if (!is_exit_callback_registered)
		on_proc_exit(close_all_at_exit, 0);
	is_exit_callback_registered = true;
	reap_clients();

	context = AllocSetContextCreate(TopMemoryContext, "outbox Kafka client", ALLOCSET_DEFAULT_SIZES);
	client = MemoryContextAllocZero(context, sizeof(KafkaClient));
	client->context = context;
	if (pipe(client->wake_pipe) != 0)
	{
		int cause = errno;

		MemoryContextDelete(context);
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not create a pipe for Kafka: %s", strerror(cause)));
	}
	for (int end = 0; end < 2; end++)
	{
		(void) fcntl(client->wake_pipe[end], F_SETFL, O_NONBLOCK);
		(void) fcntl(client->wake_pipe[end], F_SETFD, FD_CLOEXEC);
	}
	dlist_push_tail(&clients, &client->node);
	return client;
}

bool
client_connect(KafkaClient *client, rd_kafka_type_t type, rd_kafka_conf_t *conf, bool has_interceptors,
			   SinkError *failure)
{
	char error_text[SINK_ERROR_TEXT_SIZE];

	if (conf == NULL)
		return false;

	/* Events, not callbacks, which would run on whichever thread commits. */
	rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_DR | RD_KAFKA_EVENT_ERROR);
	client->rk = rd_kafka_new(type, conf, error_text, sizeof(error_text));
	if (client->rk == NULL)
	{
		/* Most versions of librdkafka have freed its interceptors by now, and would free them again. */
		if (!has_interceptors)
			rd_kafka_conf_destroy(conf);
		sink_error_set(failure, SINK_ERROR_CONNECTION,
					   "Correct the cluster's options with outbox_connect(). Files must be readable by the "
					   "user that PostgreSQL runs as.",
					   "could not set up the Kafka client: %s", error_text);
		return false;
	}
	client->events = rd_kafka_queue_get_main(client->rk);
	rd_kafka_queue_io_event_enable(client->events, client->wake_pipe[1], "", 1);
	return true;
}

rd_kafka_topic_t *
client_open_topic(KafkaClient *client, const char *name, void *opaque)
{
	MemoryContext caller_context = MemoryContextSwitchTo(client->context);
	rd_kafka_topic_conf_t *conf;

	/* The slot comes first: a handle lost to an error would make rd_kafka_destroy() hang. */
	client->topics = lappend(client->topics, NULL);
	MemoryContextSwitchTo(caller_context);

	conf = rd_kafka_default_topic_conf_dup(client->rk);
	rd_kafka_topic_conf_set_opaque(conf, opaque);
	llast(client->topics) = rd_kafka_topic_new(client->rk, name, conf);
	return llast(client->topics);
}

void
client_clear_wakeups(KafkaClient *client)
{
	char bytes[64];

	while (read(client->wake_pipe[0], bytes, sizeof(bytes)) == sizeof(bytes))
		continue;
}
