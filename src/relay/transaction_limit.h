/*
 * transaction_limit.h
 *		Decides when a broker transaction is full.
 */
#ifndef OUTBOX_RELAY_TRANSACTION_LIMIT_H
#define OUTBOX_RELAY_TRANSACTION_LIMIT_H

#include "relay/event_loop.h"
#include "relay/window.h"
#include "shmem/shared.h"
#include "sink/sink.h"

/* The capacity of a window that holds a broker transaction. */
#define HARD_TRANSACTION_EVENTS 131072

typedef struct TransactionLimit
{
	EventLoop *loop;
	TransactionBackoff *backoff;
	bool keeps_transactions_whole; /* those of the database */

	/* Of the open broker transaction. */
	int64 event_count;			 /* 0 if there is none */
	MonotonicTime deadline;		 /* for adding database transactions */
	TimestampTz last_created_at; /* identifies the last database transaction in it */
	int64 preceding_count;		 /* of the events before that one's */
} TransactionLimit;

extern void transaction_limit_init(TransactionLimit *limit, EventLoop *loop, TransactionBackoff *backoff,
								   bool keeps_transactions_whole);

/*
 * True if the broker transaction that holds this window must take no more events.  unfinished_created_at is
 * that of the database transaction of which it has only a part, or 0.
 */
extern bool transaction_limit_is_reached(const TransactionLimit *limit, const Window *window,
										 TimestampTz unfinished_created_at);

/* How many events the next batch may have: from 1 to max_events. */
extern int transaction_limit_get_batch_events(const TransactionLimit *limit, int max_events);

/* Call for each event that is sent.  The first begins a broker transaction. */
extern void transaction_limit_record_event(TransactionLimit *limit, const Sink *sink, TimestampTz created_at);

/* Each of these ends the broker transaction, and does nothing if there is none. */
extern void transaction_limit_record_commit(TransactionLimit *limit);
extern void transaction_limit_record_timeout(TransactionLimit *limit);
extern void transaction_limit_record_abort(TransactionLimit *limit);

#endif
