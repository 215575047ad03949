/*
 * cursor_topic.c
 *		The compacted topic in which transactions store their cursor.
 *
 * The last committed record is usually next to last in its partition, before its commit marker.  But any
 * number of aborted ones may follow it, so the search reads ever longer tails, until one has a record or
 * covers the partition.
 */
#include "postgres.h"
#include "compat.h"

#include "nodes/makefuncs.h"
#include "sink/kafka/configuration.h"
#include "sink/kafka/cursor_topic.h"
#include "sink/kafka/requests.h"

#define FIRST_TAIL_LENGTH 8
#define TAIL_GROWTH 8

#define REQUEST_TIMEOUT_MS 5000
#define READ_TIMEOUT_MS 10000
#define POLL_MS 50

/* The smallest value that hosted clusters are known to allow. */
#define SEGMENT_BYTES "52428800"

#define HINT_ACL "Give the cluster's user ACLs that allow Create, Read and Write on this topic."
#define HINT_CREATE                                                                                          \
	"Create the topic with cleanup.policy=compact and " CppAsString2(SINK_CURSOR_PARTITIONS) " partitions."

typedef struct Reader
{
	KafkaClient *client;
	CursorRead *read;
	rd_kafka_t *rk;
	rd_kafka_topic_t *topic;
	int64 deadline;
} Reader;

static DefElem *
make_setting(const char *name, const char *value)
{
	return makeDefElem(pstrdup(name), (Node *) makeString(pstrdup(value)), -1);
}

SinkTopicSpec *
cursor_topic_build_spec(void)
{
	SinkTopicSpec *spec = palloc(sizeof(SinkTopicSpec));

	spec->partitions = SINK_CURSOR_PARTITIONS;
	spec->replication_factor = -1;
	spec->config =
		list_make3(make_setting("cleanup.policy", "compact"), make_setting("segment.bytes", SEGMENT_BYTES),
				   make_setting("max.message.bytes", psprintf("%d", KAFKA_CURSOR_MAX_BYTES)));
	return spec;
}

static bool
can_continue(const Reader *reader)
{
	return client_get_time_ms() < reader->deadline && !atomic_load(&reader->client->closing);
}

static CursorOutcome
record_failure(Reader *reader, const char *action, rd_kafka_resp_err_t code, const char *text)
{
	sink_error_set(&reader->read->failure, SINK_ERROR_CONNECTION,
				   code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ? HINT_ACL : HINT_CREATE,
				   "could not %s the cursor's topic \"%s\": %s", action, reader->read->topic,
				   text ? text : rd_kafka_err2str(code));
	return CURSOR_FAILED;
}

static CursorOutcome
classify_read_error(Reader *reader, rd_kafka_resp_err_t code)
{
	if (kafka_error_is_transient(code) || code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		return CURSOR_RETRY;
	return record_failure(reader, "read", code, NULL);
}

/* Keeps a copy of the record; false if there is no memory for it. */
static bool
copy_cursor(CursorRead *read, const rd_kafka_message_t *record)
{
	char *copy = record->payload ? malloc(record->len + 1) : NULL;

	if (copy)
		memcpy(copy, record->payload, record->len);
	free(unconstify(char *, read->cursor.data));
	read->cursor = bytes_of(copy, copy ? (int) record->len : 0);
	return copy || record->payload == NULL;
}

/* Reads from the offset to the last stable one.  Returns _PARTITION_EOF if it got there. */
static rd_kafka_resp_err_t
read_tail(Reader *reader, int64 offset)
{
	int partition = reader->read->partition;
	rd_kafka_resp_err_t code = RD_KAFKA_RESP_ERR_NO_ERROR;

	if (rd_kafka_consume_start(reader->topic, partition, offset) != 0)
		return rd_kafka_last_error();

	while (code == RD_KAFKA_RESP_ERR_NO_ERROR)
	{
		rd_kafka_message_t *record = rd_kafka_consume(reader->topic, partition, POLL_MS);

		if (record == NULL)
		{
			code = can_continue(reader) ? code : RD_KAFKA_RESP_ERR__TIMED_OUT;
			continue;
		}
		code = record->err;
		if (code == RD_KAFKA_RESP_ERR_NO_ERROR && !copy_cursor(reader->read, record))
			code = RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE;
		rd_kafka_message_destroy(record);
		reader->deadline = client_get_time_ms() + READ_TIMEOUT_MS;
	}
	(void) rd_kafka_consume_stop(reader->topic, partition);
	return code;
}

static CursorOutcome
find_last_record(Reader *reader)
{
	CursorRead *read = reader->read;
	int64_t first;
	int64_t end;
	rd_kafka_resp_err_t code = rd_kafka_query_watermark_offsets(reader->rk, read->topic, read->partition,
																&first, &end, REQUEST_TIMEOUT_MS);

	if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
		return classify_read_error(reader, code);

	/* Even an empty partition is read, to learn now whether that is allowed. */
	for (int64 tail_length = FIRST_TAIL_LENGTH;; tail_length *= TAIL_GROWTH)
	{
		code = read_tail(reader, Max(first, end - tail_length));
		if (code != RD_KAFKA_RESP_ERR__PARTITION_EOF)
			return classify_read_error(reader, code);
		if (read->cursor.data || end - tail_length <= first)
			return CURSOR_READ;
	}
}

/* What metadata says of the topic, as one code; _UNKNOWN_PARTITION if it has too few. */
static rd_kafka_resp_err_t
fetch_topic_status(Reader *reader, TopicRequest *request, int timeout)
{
	const rd_kafka_metadata_t *metadata;
	rd_kafka_resp_err_t code;

	request->metadata = NULL;
	code = requests_fetch_metadata(reader->rk, request, 1, timeout, &metadata);
	if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
		return code;

	code = request->metadata ? request->metadata->err : RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE;
	if (code == RD_KAFKA_RESP_ERR_NO_ERROR && request->metadata->partition_cnt <= reader->read->partition)
		code = RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
	rd_kafka_metadata_destroy(metadata);
	return code;
}

static CursorOutcome
find_topic_and_record(Reader *reader)
{
	TopicRequest request = {.name = reader->read->topic, .handle = reader->topic, .create = true};

	for (int timeout = POLL_MS; can_continue(reader);)
	{
		rd_kafka_resp_err_t code = fetch_topic_status(reader, &request, timeout);

		if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
			return find_last_record(reader);
		if (code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION)
			return record_failure(reader, "use", code, "it has too few partitions");
		if (code == RD_KAFKA_RESP_ERR__TIMED_OUT)
			timeout = Min(2 * timeout, REQUEST_TIMEOUT_MS);

		if (code != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		{
			if (!kafka_error_is_transient(code))
				return record_failure(reader, "read", code, NULL);
		}
		else if (reader->read->spec == NULL)
			return CURSOR_READ;
		else if (request.create)
		{
			requests_create_topics(reader->rk, &request, 1, reader->read->spec, REQUEST_TIMEOUT_MS);
			code = request.creation.code;
			request.create = kafka_error_is_transient(code);
			if (!request.create && code != RD_KAFKA_RESP_ERR_NO_ERROR &&
				code != RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS)
				return record_failure(reader, "create", code, request.creation.text);
		}
		pg_usleep(5000);
	}
	return CURSOR_RETRY;
}

void
cursor_topic_read(KafkaClient *client, void *arg)
{
	CursorRead *read = arg;
	Reader reader = {.client = client, .read = read, .deadline = client_get_time_ms() + READ_TIMEOUT_MS};
	char error_text[SINK_ERROR_TEXT_SIZE];

	reader.rk = rd_kafka_new(RD_KAFKA_CONSUMER, read->conf, error_text, sizeof(error_text));
	if (reader.rk == NULL)
	{
		rd_kafka_conf_destroy(read->conf);
		read->conf = NULL;
		read->outcome = record_failure(&reader, "read", RD_KAFKA_RESP_ERR__FAIL, error_text);
		return;
	}
	read->conf = NULL;

	reader.topic = rd_kafka_topic_new(reader.rk, read->topic, NULL);
	if (reader.topic == NULL)
		read->outcome = record_failure(&reader, "read", rd_kafka_last_error(), NULL);
	else
	{
		read->outcome = find_topic_and_record(&reader);
		rd_kafka_topic_destroy(reader.topic);
	}
	rd_kafka_destroy(reader.rk);
}
