/*
 * producer.c
 *		librdkafka alone: sends records from memory.
 *
 *		producer FILE PROPERTY=VALUE...
 *
 * FILE has a line for each record: topic, key and value, separated by tabs.  For each number on standard
 * input, that many records are sent, wrapping around at the end of the file.
 */
#include "client.h"

#define POLL_INTERVAL 1000

typedef struct Sample
{
	rd_kafka_topic_t *topic;
	char *key;
	char *value;
	size_t length;
} Sample;

static Sample *
read_samples(rd_kafka_t *client, const char *path, size_t *count)
{
	FILE *file = fopen(path, "r");
	Sample *samples = NULL;
	size_t size;

	if (file == NULL)
		err(1, "%s", path);
	*count = 0;
	for (char *line = NULL; getline(&line, &size, file) > 0; line = NULL)
	{
		Sample sample;

		sample.topic = check_allocation(rd_kafka_topic_new(client, strsep(&line, "\t"), NULL));
		sample.key = strsep(&line, "\t");
		sample.value = strsep(&line, "\n");
		sample.length = strlen(sample.value);
		samples = check_allocation(reallocarray(samples, *count + 1, sizeof(Sample)));
		samples[(*count)++] = sample;
	}
	fclose(file);
	return samples;
}

/*
 * Like UUIDv7s from one moment, each id has a fixed first half and a random second half. printf would add a
 * tenth to the cost of sending.
 */
static void
write_id(char *id, uint64_t number)
{
	static const char digit_indexes[] = {19, 20, 21, 22, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35};
	uint64_t hash = number * UINT64_C(0x9E3779B97F4A7C15);

	for (size_t i = 0; i < sizeof(digit_indexes); i++, hash >>= 4)
		id[(int) digit_indexes[i]] = "0123456789abcdef"[hash & 15];
}

int
main(int argc, char **argv)
{
	char id[] = "01a2e6eb-8c8c-72b3-0000-000000000000";
	rd_kafka_t *client;
	Sample *samples;
	size_t count;
	uint64_t sent = 0;
	unsigned long remaining;

	if (argc < 3)
		errx(2, "usage: producer FILE PROPERTY=VALUE...");
	client = client_create_producer(argv + 2);
	samples = read_samples(client, argv[1], &count);

	while (scanf("%lu", &remaining) == 1)
	{
		for (; remaining > 0; remaining--)
		{
			Sample *sample = &samples[sent % count];

			write_id(id, sent);
			client_send(client, sample->topic, id, "OrderPlaced", sample->key, sample->value, sample->length);
			if (++sent % POLL_INTERVAL == 0)
				rd_kafka_poll(client, 0);
		}
		rd_kafka_flush(client, -1);
	}
	return 0;
}
