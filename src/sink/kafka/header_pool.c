/*
 * header_pool.c
 *		Reuses the header lists of acknowledged records.
 */
#include "postgres.h"

#include "compat.h"

#include "sink/kafka/header_pool.h"

#define CAPACITY 16384

/* Emptying a list takes time quadratic in its length, and a copy of each name. */
#define MAX_HEADERS 16
#define MAX_NAME 64

/* How far ahead lists are fetched into the processor's cache, and how much of each. */
#define PREFETCH_DISTANCE 4
#define PREFETCH_BYTES 256
#define CACHE_LINE 64

struct HeaderPool
{
	MemoryContextCallback cleanup;
	int count;
	rd_kafka_headers_t *lists[CAPACITY];
};

static void
free_lists(void *arg)
{
	HeaderPool *pool = arg;

	while (pool->count > 0)
		rd_kafka_headers_destroy(pool->lists[--pool->count]);
}

HeaderPool *
header_pool_create(void)
{
	HeaderPool *pool = palloc(sizeof(HeaderPool));

	pool->count = 0;
	pool->cleanup = (MemoryContextCallback){.func = free_lists, .arg = pool};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &pool->cleanup);
	return pool;
}

/* From the last to the first, since malloc hands out first what was freed last. */
static bool
clear_list(rd_kafka_headers_t *list)
{
	size_t count;

	while ((count = rd_kafka_header_cnt(list)) > 0)
	{
		char copy[MAX_NAME];
		const char *name;
		const void *value;
		size_t size;

		/* The name is freed while it is still being compared with the others. */
		if (count > MAX_HEADERS || rd_kafka_header_get_all(list, count - 1, &name, &value, &size) ||
			strlcpy(copy, name, sizeof(copy)) >= sizeof(copy) || rd_kafka_header_remove(list, copy))
			return false;
	}
	return true;
}

static rd_kafka_headers_t *
pop_list(HeaderPool *pool, int capacity)
{
	if (pool->count > 0)
	{
		rd_kafka_headers_t *list = pool->lists[--pool->count];

		for (int offset = 0; pool->count >= PREFETCH_DISTANCE && offset < PREFETCH_BYTES;
			 offset += CACHE_LINE)
			__builtin_prefetch((char *) pool->lists[pool->count - PREFETCH_DISTANCE] + offset, 1);
		if (clear_list(list))
			return list;
		rd_kafka_headers_destroy(list);
	}
	return rd_kafka_headers_new(capacity);
}

rd_kafka_headers_t *
header_pool_fill(HeaderPool *pool, const Message *record)
{
	rd_kafka_headers_t *list = record->nheaders > 0 ? pop_list(pool, record->nheaders) : NULL;

	for (int i = 0; i < record->nheaders; i++)
	{
		const MessageHeader *header = &record->headers[i];

		(void) rd_kafka_header_add(list, header->name.data, header->name.len, header->value.data,
								   header->value.len);
	}
	return list;
}

void
header_pool_reclaim(HeaderPool *pool, const rd_kafka_message_t *report)
{
	if (pool->count < CAPACITY &&
		rd_kafka_message_detach_headers(unconstify(rd_kafka_message_t *, report),
										&pool->lists[pool->count]) == RD_KAFKA_RESP_ERR_NO_ERROR)
		pool->count++;
}
