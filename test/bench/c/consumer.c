/*
 * consumer.c
 *		Reads committed records until it has seen COUNT distinct events.
 *
 *		consumer COUNT PROPERTY=VALUE...
 *
 * Standard input has a line for each partition: topic, number and first offset.  The first line of output
 * reports that all partitions have been read to their ends.  The second is JSON: the counts, and the latency
 * in microseconds of each payload that has "sent_at".  It is also printed after IDLE_TIMEOUT_SECONDS without
 * a record.
 */
#include <inttypes.h>

#include "client.h"

#define IDLE_TIMEOUT_SECONDS 60
#define CLOCK_MEMBER "\"sent_at\": "

typedef struct Counters
{
	uint64_t *seen; /* hashes of ids, by open addressing; 0 is free */
	size_t capacity;
	size_t events;
	size_t duplicates;
	size_t bytes;
	int64_t *delays;
	size_t delay_count;
} Counters;

/* Structured CloudEvents have their id in the value. */
static uint64_t
hash_identity(const rd_kafka_message_t *message, const rd_kafka_headers_t *headers)
{
	const void *identity = message->payload;
	size_t length = message->len;
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	if (headers && rd_kafka_header_get_last(headers, "id", &identity, &length))
		rd_kafka_header_get_last(headers, "ce_id", &identity, &length);
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const unsigned char *) identity)[i]) * UINT64_C(0x100000001b3);
	return hash ? hash : 1;
}

static size_t
get_record_size(const rd_kafka_message_t *message, const rd_kafka_headers_t *headers)
{
	size_t total = message->key_len + message->len;
	const char *name;
	const void *value;
	size_t length;

	for (size_t i = 0; headers && !rd_kafka_header_get_all(headers, i, &name, &value, &length); i++)
		total += strlen(name) + length;
	return total;
}

static void
count_record(Counters *counters, const rd_kafka_message_t *message)
{
	rd_kafka_headers_t *headers = NULL;
	const char *clock = memmem(message->payload, message->len, CLOCK_MEMBER, strlen(CLOCK_MEMBER));
	uint64_t hash;
	size_t slot;

	rd_kafka_message_headers(message, &headers);
	hash = hash_identity(message, headers);
	for (slot = hash % counters->capacity; counters->seen[slot]; slot = (slot + 1) % counters->capacity)
	{
		if (counters->seen[slot] == hash)
		{
			counters->duplicates++;
			return;
		}
	}
	counters->seen[slot] = hash;
	counters->events++;
	counters->bytes += get_record_size(message, headers);
	if (clock)
		counters->delays[counters->delay_count++] =
			get_microseconds(CLOCK_REALTIME) - strtoll(clock + strlen(CLOCK_MEMBER), NULL, 10);
}

static int
start_partitions(rd_kafka_t *client, rd_kafka_queue_t *queue)
{
	char name[256];
	int partition;
	int64_t offset;
	int count = 0;

	for (; scanf("%255s %d %" SCNd64, name, &partition, &offset) == 3; count++)
		if (rd_kafka_consume_start_queue(check_allocation(rd_kafka_topic_new(client, name, NULL)), partition,
										 offset, queue) != 0)
			errx(1, "could not read %s: %s", name, rd_kafka_err2str(rd_kafka_last_error()));
	return count;
}

static void
print_counters(const Counters *counters)
{
	printf("{\"events\": %zu, \"duplicates\": %zu, \"bytes\": %zu, \"delays\": [", counters->events,
		   counters->duplicates, counters->bytes);
	for (size_t i = 0; i < counters->delay_count; i++)
		printf("%s%" PRId64, i > 0 ? "," : "", counters->delays[i]);
	puts("]}");
}

int
main(int argc, char **argv)
{
	/* A full queue would stop the fetching for a whole second. */
	char *defaults[] = {"isolation.level=read_committed",
						"enable.partition.eof=true",
						"enable.auto.commit=false",
						"auto.offset.reset=error",
						"fetch.wait.max.ms=50",
						"fetch.error.backoff.ms=10",
						"queued.min.messages=10000000",
						"queued.max.messages.kbytes=1000000",
						NULL};
	Counters counters = {0};
	rd_kafka_t *client;
	rd_kafka_queue_t *queue;
	size_t expected;
	int unfinished;

	if (argc < 3)
		errx(2, "usage: consumer COUNT PROPERTY=VALUE...");
	expected = strtoul(argv[1], NULL, 10);
	counters.capacity = 2 * expected + 1;
	counters.seen = check_allocation(calloc(counters.capacity, sizeof(uint64_t)));
	counters.delays = check_allocation(calloc(expected + 1, sizeof(int64_t)));
	client = client_create(RD_KAFKA_CONSUMER, rd_kafka_conf_new(), defaults, argv + 2);
	queue = rd_kafka_queue_new(client);
	unfinished = start_partitions(client, queue);

	while (counters.events < expected)
	{
		rd_kafka_message_t *message = rd_kafka_consume_queue(queue, IDLE_TIMEOUT_SECONDS * 1000);

		if (message == NULL)
			break;
		if (!message->err)
			count_record(&counters, message);
		else if (message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF)
			errx(1, "could not read: %s", rd_kafka_err2str(message->err));
		else if (--unfinished == 0)
		{
			puts("waiting");
			fflush(stdout);
		}
		rd_kafka_message_destroy(message);
	}
	print_counters(&counters);
	return 0;
}
