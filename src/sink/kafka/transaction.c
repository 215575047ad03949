/*
 * transaction.c
 *		Fencing, recovery and commit.
 *
 *		FENCING -> READING -> BEGINNING -> OPEN -> COMMITTING, and back to BEGINNING
 *
 * A topic can fail without librdkafka's knowledge, as a missing one does.  Then OPEN leads to ABORTING and
 * ABORTED, and a reset back to BEGINNING, which spares the other topics the wait for a new producer.
 *
 * A transaction is begun ahead of need: the broker learns of it only from its first record.  The cursor is a
 * record like any other, and the commit starts only when all of them have been acknowledged with an offset.
 */
#include "postgres.h"
#include "compat.h"

#include "sink/kafka/configuration.h"
#include "sink/kafka/cursor_topic.h"
#include "sink/kafka/producer_internal.h"

#define CURSOR_KEY "cursor"

/* Fencing is resumed after this long, so that closing need not wait for an outage to end. */
#define FENCE_ATTEMPT_TIMEOUT_MS 1000
#define REREAD_PAUSE_MS 100
#define ABORT_TIMEOUT_MS 1000

/*
 * The coordinator responds to a commit before it has written the markers, and until then it rejects the next
 * transaction, which librdkafka retries only after 20 ms.  The markers take about as long as the commit did.
 */
#define MIN_PAUSE_MS 2
#define MAX_PAUSE_MS 15

/*
 * When Kafka refuses to add topics to a transaction, librdkafka does not say which.  So topics without an
 * acknowledgement are tried in groups, and those of a refused group in smaller ones, until one is alone.
 */
#define MAX_GROUP_SIZE 512
#define GROUP_SIZE_DIVISOR 8

typedef enum TransactionState
{
	TRANSACTION_FENCING,
	TRANSACTION_READING,
	TRANSACTION_BEGINNING,
	TRANSACTION_OPEN,
	TRANSACTION_COMMITTING,
	TRANSACTION_ABORTING,
	TRANSACTION_ABORTED,
	TRANSACTION_FETCHING_ERROR, /* the producer stopped, and no delivery report has the cause */
	TRANSACTION_ENDED
} TransactionState;

struct Transaction
{
	TransactionState state;
	int64 state_since;
	bool recovered;
	bool commit_requested;
	int timeout;	 /* transaction.timeout.ms */
	int64 opened_at; /* when librdkafka got its first record; or 0 */
	int64 polled_at;
	int64 outage_ms; /* since opened_at */

	List *group; /* the topics that have records in flight, and no acknowledgement yet */
	int group_limit;
	bool has_waiters; /* transaction_admit_topic() has refused a topic */

	KafkaTopic *cursor_topic;
	SinkTopicState cursor_topic_state;
	MemoryContextCallback cleanup;

	/* These belong to the call while one is running. */
	CursorRead read;
	int64 pause;
	KafkaError error;
};

/* Stores and destroys librdkafka's error, if any.  True if the call is to be retried. */
static bool
record_result_and_check_retry(KafkaClient *client, Transaction *transaction, rd_kafka_error_t *error)
{
	bool resume;

	transaction->error.code = RD_KAFKA_RESP_ERR_NO_ERROR;
	if (error == NULL)
		return false;

	kafka_error_set(&transaction->error, rd_kafka_error_code(error), rd_kafka_error_string(error));
	resume = rd_kafka_error_is_retriable(error) && !rd_kafka_error_is_fatal(error) &&
			 !rd_kafka_error_txn_requires_abort(error) && !atomic_load(&client->closing);
	rd_kafka_error_destroy(error);
	if (resume)
		pg_usleep(1000);
	return resume;
}

static void
run_fence(KafkaClient *client, void *arg)
{
	while (record_result_and_check_retry(client, arg,
										 rd_kafka_init_transactions(client->rk, FENCE_ATTEMPT_TIMEOUT_MS)))
		continue;
}

static void
run_read(KafkaClient *client, void *arg)
{
	Transaction *transaction = arg;

	pg_usleep(transaction->pause * 1000);
	cursor_topic_read(client, &transaction->read);
}

static void
run_begin(KafkaClient *client, void *arg)
{
	Transaction *transaction = arg;

	pg_usleep(transaction->pause * 1000);
	(void) record_result_and_check_retry(client, transaction, rd_kafka_begin_transaction(client->rk));
}

/*
 * Never resumed: if the first step of a resumed commit times out, librdkafka mistakes the coordinator's
 * response for the response to an abort, and ends the process.  Past the transaction's timeout, the successor
 * finds out the outcome.
 */
static void
run_commit(KafkaClient *client, void *arg)
{
	Transaction *transaction = arg;

	if (record_result_and_check_retry(client, transaction,
									  rd_kafka_commit_transaction(client->rk, transaction->timeout)))
		kafka_error_set(&transaction->error, transaction->error.code, "no answer from Kafka to a commit");
}

static void
run_abort(KafkaClient *client, void *arg)
{
	(void) record_result_and_check_retry(client, arg,
										 rd_kafka_abort_transaction(client->rk, ABORT_TIMEOUT_MS));
}

static void
enter_state(KafkaProducer *producer, TransactionState state, KafkaCallFunction function, int64 pause)
{
	Transaction *transaction = producer->transaction;

	/* Recovery counts as one wait, however many attempts it takes. */
	if (transaction->recovered)
		transaction->state_since = producer->now;
	transaction->state = state;
	transaction->pause = pause;
	producer->paused = state != TRANSACTION_OPEN;
	if (function)
		client_start_call(producer->client, &producer->client->transaction, function, transaction);
}

static void
free_cursor_read(void *arg)
{
	CursorRead *read = arg;

	free(unconstify(char *, read->cursor.data));
	read->cursor = NULL_BYTES;
	if (read->conf)
		rd_kafka_conf_destroy(read->conf);
	read->conf = NULL;
}

static void
start_read(KafkaProducer *producer, int64 pause)
{
	CursorRead *read = &producer->transaction->read;

	free_cursor_read(read);
	read->conf = configuration_build_consumer(producer->config.properties, &read->failure);
	if (read->conf)
		enter_state(producer, TRANSACTION_READING, run_read, pause);
	else
		producer_fail(producer, NULL, &read->failure);
}

void
transaction_start(KafkaProducer *producer)
{
	const SinkConfig *config = &producer->config;
	MemoryContext caller_context = MemoryContextSwitchTo(producer->client->context);
	Transaction *transaction = palloc0(sizeof(Transaction));

	transaction->state_since = producer->now;
	transaction->timeout = configuration_get_integer(producer->client->rk, "transaction.timeout.ms");
	transaction->cursor_topic = (KafkaTopic *) producer_open_topic(&producer->base, config->cursor_topic,
																   NULL, &transaction->cursor_topic_state);
	transaction->read.topic = config->cursor_topic;
	transaction->read.partition = config->cursor_partition;
	transaction->read.spec = config->only_read_cursor ? NULL : cursor_topic_build_spec();
	transaction->cleanup = (MemoryContextCallback){.func = free_cursor_read, .arg = &transaction->read};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &transaction->cleanup);
	MemoryContextSwitchTo(caller_context);

	producer->transaction = transaction;
	producer->client->transactional = !config->only_read_cursor;
	if (config->only_read_cursor)
		start_read(producer, 0);
	else
		enter_state(producer, TRANSACTION_FENCING, run_fence, 0);
}

static void
finish_read(KafkaProducer *producer)
{
	Transaction *transaction = producer->transaction;

	switch (transaction->read.outcome)
	{
		case CURSOR_RETRY:
			start_read(producer, REREAD_PAUSE_MS);
			break;
		case CURSOR_FAILED:
			producer_fail(producer, NULL, &transaction->read.failure);
			break;
		case CURSOR_READ:
			outage_record_response(producer, -1);
			transaction->recovered = true;
			if (producer->config.only_read_cursor)
				enter_state(producer, TRANSACTION_ENDED, NULL, 0);
			else
				enter_state(producer, TRANSACTION_BEGINNING, run_begin, 0);
			break;
	}
}

static void
handle_refused_group(KafkaProducer *producer, const KafkaError *error)
{
	List *group = producer->transaction->group;
	SinkError failure;
	ListCell *cell;

	if (list_length(group) == 1)
	{
		producer_handle_rejection(producer, linitial(group), error->code);
		return;
	}
	foreach (cell, group)
		((KafkaTopic *) lfirst(cell))->persistent_state->group_limit =
			Max(list_length(group) / GROUP_SIZE_DIVISOR, 1);
	kafka_error_classify(&failure, error->code, NULL, error->text);
	failure.scope = SINK_ERROR_AMBIGUOUS;
	producer_fail(producer, NULL, &failure);
}

static void
report_error(KafkaProducer *producer, const KafkaError *error)
{
	SinkError failure;

	enter_state(producer, TRANSACTION_ENDED, NULL, 0);
	if (producer->failed_at != 0)
		return;
	if (error->code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED && producer->transaction->group != NIL)
	{
		handle_refused_group(producer, error);
		return;
	}

	if (error->code == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
	{
		char text[SINK_ERROR_TEXT_SIZE];

		snprintf(text, sizeof(text), "not authorized to use transactional id \"%s\"",
				 producer->config.transactional_id);
		kafka_error_classify(&failure, error->code, NULL, text);
	}
	else
		kafka_error_classify(&failure, error->code, NULL, error->text);
	producer_fail(producer, NULL, &failure);
}

static void
finish_call(KafkaProducer *producer)
{
	Transaction *transaction = producer->transaction;
	int64 elapsed_ms = producer->now - transaction->state_since;

	if (transaction->error.code != RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		report_error(producer, &transaction->error);
		return;
	}

	switch (transaction->state)
	{
		case TRANSACTION_FENCING:
			outage_record_response(producer, -1);
			start_read(producer, 0);
			break;
		case TRANSACTION_READING:
			finish_read(producer);
			break;
		case TRANSACTION_BEGINNING:
			enter_state(producer, TRANSACTION_OPEN, NULL, 0);
			topic_release_all(producer);
			break;
		case TRANSACTION_COMMITTING:
			outage_record_response(producer, -1);
			transaction->commit_requested = false;
			transaction->opened_at = 0;
			enter_state(producer, TRANSACTION_BEGINNING, run_begin,
						Min(Max(elapsed_ms, MIN_PAUSE_MS), MAX_PAUSE_MS));
			break;
		case TRANSACTION_ABORTING:
			enter_state(producer, TRANSACTION_ABORTED, NULL, 0);
			break;
		default:
			enter_state(producer, TRANSACTION_ENDED, NULL, 0);
			break;
	}
}

/*
 * The broker aborts an expired transaction only at its next sweep, and then rejects the producer as if it had
 * been fenced.  So the timeout is enforced here, and it replaces any error that it may have caused.
 */
static void
check_timeout(KafkaProducer *producer)
{
	Transaction *transaction = producer->transaction;
	SinkError failure;
	ListCell *cell;

	if (producer->in_outage)
		transaction->outage_ms += producer->now - transaction->polled_at;
	transaction->polled_at = producer->now;
	if (transaction->opened_at == 0 || producer->now - transaction->opened_at < transaction->timeout)
		return;

	/* Smaller transactions are no remedy for an outage. */
	if (transaction->outage_ms > transaction->timeout / 2)
		failure = producer->outage;
	else
		sink_error_set(
			&failure, SINK_ERROR_TIMEOUT,
			"The relay goes on with smaller transactions. If this lasts, raise transaction.timeout.ms "
			"with outbox_connect(), and check the quota of the cluster's user or client.id.",
			"a Kafka transaction took longer than transaction.timeout.ms (%d ms)%s", transaction->timeout,
			flow_control_has_quota(&producer->flow, producer->now) ? ", while Kafka was throttling the relay"
																   : "");

	foreach (cell, producer->failures)
		if (((SinkError *) lfirst(cell))->topic == NULL)
			*(SinkError *) lfirst(cell) = failure;
	if (transaction->state == TRANSACTION_OPEN && !producer->in_outage)
		producer_fail(producer, NULL, &failure);
}

/* The timeout would run while the broker reads nothing. */
static bool
must_delay_opening(const KafkaProducer *producer)
{
	return producer->transaction->opened_at == 0 && producer->now < producer->flow.muted_until;
}

static bool
is_producer_reusable(const KafkaProducer *producer)
{
	return producer->transaction->recovered && producer->stopped_at == 0 && !producer->must_be_replaced;
}

bool
transaction_is_aborting(const KafkaProducer *producer)
{
	TransactionState state = producer->transaction->state;

	return is_producer_reusable(producer) && state != TRANSACTION_ABORTED && state != TRANSACTION_ENDED;
}

bool
transaction_try_restart(KafkaProducer *producer)
{
	Transaction *transaction = producer->transaction;

	if (transaction->state != TRANSACTION_ABORTED)
		return false;
	transaction->commit_requested = false;
	list_free(transaction->group);
	transaction->group = NIL;
	enter_state(producer, TRANSACTION_BEGINNING, run_begin, MIN_PAUSE_MS);
	return true;
}

/* What had been sent may still finish, but this transaction never commits. */
static void
handle_failure(KafkaProducer *producer)
{
	Transaction *transaction = producer->transaction;

	if (!is_producer_reusable(producer))
		transaction->state = TRANSACTION_ENDED;
	else if (transaction->state == TRANSACTION_OPEN && producer->pending == 0)
	{
		transaction->opened_at = 0;
		enter_state(producer, TRANSACTION_ABORTING, run_abort, 0);
	}
}

void
transaction_advance(KafkaProducer *producer)
{
	Transaction *transaction = producer->transaction;

	if (transaction == NULL)
		return;
	if (client_reap_call(&producer->client->transaction))
		finish_call(producer);
	check_timeout(producer);
	if (producer->client->transaction.running || transaction->state == TRANSACTION_ENDED)
		return;

	if (producer->failed_at != 0)
		handle_failure(producer);

	/* Beginning is harmless, and fails with the error that invalidated the transaction. */
	else if (producer->stopped_at != 0)
		enter_state(producer, TRANSACTION_FETCHING_ERROR, run_begin, 0);
	else if (transaction->commit_requested && producer->pending == 0)
		enter_state(producer, TRANSACTION_COMMITTING, run_commit, 0);
	else if (transaction->has_waiters && transaction->group == NIL && !must_delay_opening(producer))
	{
		transaction->has_waiters = false;
		topic_release_all(producer);
	}
}

static bool
try_join_group(KafkaProducer *producer, KafkaTopic *topic)
{
	Transaction *transaction = producer->transaction;
	int limit = topic->persistent_state->group_limit ? topic->persistent_state->group_limit : MAX_GROUP_SIZE;
	MemoryContext caller_context;

	if (list_member_ptr(transaction->group, topic))
		return true;
	if (transaction->group != NIL)
		limit = Min(limit, transaction->group_limit);
	if (list_length(transaction->group) >= limit)
		return false;

	caller_context = MemoryContextSwitchTo(producer->client->context);
	transaction->group = lappend(transaction->group, topic);
	transaction->group_limit = limit;
	MemoryContextSwitchTo(caller_context);
	return true;
}

bool
transaction_admit_topic(KafkaProducer *producer, KafkaTopic *topic)
{
	Transaction *transaction = producer->transaction;

	if (transaction == NULL)
		return true;
	if (must_delay_opening(producer) || (topic->acked_at == 0 && !try_join_group(producer, topic)))
	{
		transaction->has_waiters = true;
		return false;
	}
	if (transaction->opened_at == 0)
	{
		transaction->opened_at = producer->now;
		transaction->outage_ms = 0;
	}
	return true;
}

void
transaction_record_ack(KafkaProducer *producer, KafkaTopic *topic)
{
	if (producer->transaction == NULL)
		return;
	topic->persistent_state->group_limit = 0;
	producer->transaction->group = list_delete_ptr(producer->transaction->group, topic);
}

int
transaction_get_timeout(const Sink *sink)
{
	return ((const KafkaProducer *) sink)->transaction->timeout;
}

bool
transaction_get_recovered_cursor(Sink *sink, Bytes *cursor)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	if (producer->transaction == NULL || !producer->transaction->recovered)
		return false;
	*cursor = producer->transaction->read.cursor;
	return true;
}

void
transaction_commit(Sink *sink, Bytes cursor)
{
	KafkaProducer *producer = (KafkaProducer *) sink;
	Transaction *transaction = producer->transaction;
	Message record = {
		.key = bytes_of_cstring(CURSOR_KEY), .value = cursor, .partition = producer->config.cursor_partition};

	Assert(transaction->recovered && !transaction->commit_requested);
	transaction->commit_requested = true;
	if (producer->failed_at == 0)
		topic_publish(sink, (SinkTopic *) transaction->cursor_topic, &record, 0);
}

bool
transaction_is_committed(Sink *sink)
{
	KafkaProducer *producer = (KafkaProducer *) sink;

	return !transaction_is_committing(producer);
}

bool
transaction_is_committing(const KafkaProducer *producer)
{
	return producer->transaction && producer->transaction->commit_requested;
}

int64
transaction_get_wait_start(const KafkaProducer *producer)
{
	return producer->transaction && producer->client->transaction.running ? producer->transaction->state_since
																		  : 0;
}

bool
transaction_owns_topic(const KafkaProducer *producer, const KafkaTopic *topic)
{
	return producer->transaction && producer->transaction->cursor_topic == topic;
}
