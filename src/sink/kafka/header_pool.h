/*
 * header_pool.h
 *		Reuses the header lists of acknowledged records.
 *
 * librdkafka allocates four small chunks for a record's two headers, and frees them thousands of records
 * later, which fragments the heap.  A list that is emptied just before it is filled again gets its own chunks
 * back from malloc's cache.  docs/performance.md has the gain.
 */
#ifndef OUTBOX_SINK_KAFKA_HEADER_POOL_H
#define OUTBOX_SINK_KAFKA_HEADER_POOL_H

#include <librdkafka/rdkafka.h>

#include "format/message.h"

typedef struct HeaderPool HeaderPool;

/* It lasts as long as the current memory context. */
extern HeaderPool *header_pool_create(void);

/* A list of the record's headers, which the caller owns; NULL if it has none. */
extern rd_kafka_headers_t *header_pool_fill(HeaderPool *pool, const Message *record);

/* Takes the list out of a delivery report.  Cannot fail. */
extern void header_pool_reclaim(HeaderPool *pool, const rd_kafka_message_t *report);

#endif
