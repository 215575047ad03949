/*
 * client.h
 *		A librdkafka handle, and the threads that make its blocking calls.
 *
 * A call's function must not use PostgreSQL, not even palloc.  It may read and write memory that was
 * allocated for it in the client's context, which outlives every call, and it should return soon once the
 * client is closing.
 */
#ifndef OUTBOX_SINK_KAFKA_CLIENT_H
#define OUTBOX_SINK_KAFKA_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>

#include "lib/ilist.h"
#include "sink/kafka/errors.h"

typedef struct KafkaClient KafkaClient;
typedef void (*KafkaCallFunction)(KafkaClient *client, void *arg);

typedef struct KafkaCall
{
	KafkaClient *client;
	KafkaCallFunction function;
	void *arg;
	pthread_t thread;
	bool running; /* started, and not yet seen to have finished */
	atomic_bool done;
} KafkaCall;

struct KafkaClient
{
	MemoryContext context;
	rd_kafka_t *rk; /* NULL unless client_connect() succeeded */
	rd_kafka_queue_t *events;
	rd_kafka_event_t *event; /* the current one, kept here so that an error does not leak it */
	List *topics;			 /* of rd_kafka_topic_t */
	int wake_pipe[2];

	/* Separate, so that look-ups can find out why a transaction is stuck, and no call waits for another. */
	KafkaCall lookup;
	KafkaCall discovery;
	KafkaCall request_limit;
	KafkaCall message_size;
	KafkaCall leader_check;
	KafkaCall transaction;
	bool transactional;

	atomic_bool closing;
	KafkaCall destruction;
	dlist_node node;
};

/* Milliseconds on a clock that never steps.  Any thread may call this. */
extern int64 client_get_time_ms(void);

extern KafkaClient *client_create(void);

/*
 * Takes ownership of conf, which may be NULL after a failure.  False, with *failure filled, if there is no
 * handle; a conf with interceptors is then leaked.
 */
extern bool client_connect(KafkaClient *client, rd_kafka_type_t type, rd_kafka_conf_t *conf,
						   bool has_interceptors, SinkError *failure);

/* A handle that lasts as long as the client, or NULL for an invalid name. */
extern rd_kafka_topic_t *client_open_topic(KafkaClient *client, const char *name, void *opaque);

/* Makes the wake pipe readable.  Any thread may call this. */
extern void client_wake(KafkaClient *client);

/* Makes the wake pipe unreadable.  Look for events and finished calls after this, not before. */
extern void client_clear_wakeups(KafkaClient *client);

/* The next event, valid until the next call; or NULL. */
extern rd_kafka_event_t *client_pop_event(KafkaClient *client);

extern void client_start_call(KafkaClient *client, KafkaCall *call, KafkaCallFunction function, void *arg);

/* True once for each call, when its function has returned. */
extern bool client_reap_call(KafkaCall *call);

/* Have every record fail, without waiting for the delivery reports. */
extern void client_purge(KafkaClient *client);

/* Returns at once.  The client and its context are freed when its threads have ended. */
extern void client_close(KafkaClient *client);

#endif
