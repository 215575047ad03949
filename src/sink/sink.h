/*
 * sink.h
 *		The interface between the core and a message broker.
 *
 * A sink is one connection to a cluster.  Each type of sink is a loadable module that supplies a SinkRoutine,
 * where each callback's contract is stated.  The relay calls the sink_ functions at the end of this file.
 *
 * 1. Only a background worker may open a sink or call check(), since those may start threads.  The threads
 *    never call PostgreSQL, and have all signals blocked.
 * 2. No callback but check() blocks.  The caller sleeps on the wait socket, and calls poll().
 * 3. A sink does not recover from a rejection.  It stops the topic and reports the error.  The caller then
 *    drains the sink, resets or replaces it, and publishes again whatever was not acknowledged.
 * 4. An outage is not an error: messages wait for its end, without a timeout.
 */
#ifndef OUTBOX_SINK_SINK_H
#define OUTBOX_SINK_SINK_H

#include "format/message.h"
#include "nodes/pg_list.h"
#include "sink/error.h"
#include "sink/type.h"

/*
 * Increment this at any incompatible change to a struct that modules see.  After a package upgrade, a running
 * server has the old outbox.so and loads the new modules.
 */
#define SINK_API_VERSION 1

typedef struct SinkRoutine SinkRoutine;

/* The first member of each implementation's own struct.  open() fills it in. */
typedef struct Sink
{
	const SinkRoutine *routine;
} Sink;

/* Opaque: each implementation casts a struct of its own. */
typedef struct SinkTopic SinkTopic;

/* What a sink passes on to its successors about a topic.  It starts zeroed. */
typedef struct SinkTopicState
{
	int64 batch_limit; /* estimated from rejected batches, for users who may not read the topic's settings */
	int group_limit;   /* after SINK_ERROR_AMBIGUOUS, how many topics may be tried together with this one */
} SinkTopicState;

/* How to create a missing topic. */
typedef struct SinkTopicSpec
{
	int partitions; /* -1: the broker's default */
	int replication_factor;
	List *config; /* of DefElem with String values */
} SinkTopicSpec;

#define SINK_CURSOR_PARTITIONS 2

typedef struct SinkConfig
{
	List *properties;					/* the cluster's, secrets too: DefElem with String values */
	const SinkTopicSpec *create_topics; /* NULL: leave it to the broker */
	int max_record_size;				/* the client must not reject a message of this many bytes */

	/*
	 * Asks a gapless sink to keep one message in flight to each partition.  That is slow, but a rejection can
	 * leave no gap, so reset() succeeds after it.  Not with transactions.
	 */
	bool one_in_flight;

	/* Called inside poll(); see publish().  It must not raise an error or call the sink. */
	void (*acknowledged)(void *arg, uint64 token);

	/*
	 * The same for a message that the sink has dropped, and that the broker has certainly not stored.  Any
	 * callback may call it.  A message that gets neither call counts as possibly stored.
	 */
	void (*returned)(void *arg, uint64 token);
	void *arg;

	/* Set only for transactions; see SinkTransactionRoutine. */
	const char *transactional_id;
	const char *cursor_topic; /* compacted, with SINK_CURSOR_PARTITIONS partitions; created if missing */
	int cursor_partition;
	bool only_read_cursor; /* neither fence nor create; such a sink publishes nothing */
} SinkConfig;

/* How much the caller should keep published and unacknowledged.  It may exceed this by one batch. */
typedef struct SinkLimits
{
	int64 max_messages;
	int64 max_bytes;
} SinkLimits;

/* Every sink accepts this much, queueing it if necessary.  It saturates a slow link. */
#define SINK_MIN_LIMITS ((SinkLimits){.max_messages = 8192, .max_bytes = (int64) 8 * 1024 * 1024})

/* What one outbox requires of a cluster. */
typedef struct SinkRequirements
{
	List *topics; /* their names */
	bool creates_topics;
	int64 max_event_size;
	char *cursor_topic; /* NULL unless delivery is exactly once */
	bool has_cursor;	/* the journal says that the cluster has one */
} SinkRequirements;

/* The argument of check(). */
typedef struct SinkCheck
{
	const char *connection_item; /* the item of the row on connecting and logging in */
	List *properties;
	List *requirements; /* of SinkRequirements */

	/* Adds a row of outbox_check() for the outbox at this index of requirements.  hint may be NULL if ok. */
	void (*report)(int index, const char *item, bool ok, const char *hint, const char *detail, ...)
		pg_attribute_printf(5, 6);
} SinkCheck;

/*
 * A new transactional sink fences its predecessor, and then reads the last committed cursor.  The first
 * message begins a transaction.  After an error, reset() succeeds only if the sink has aborted the
 * transaction while it drained.  Otherwise only its successor's cursor tells whether a commit took place.
 * Such a sink must be gapless.
 */
typedef struct SinkTransactionRoutine
{
	/*
	 * True once *cursor is set; publish nothing until then.  It is NULL_BYTES if there is none, which a
	 * failed read never yields.
	 */
	bool (*get_recovered_cursor)(Sink *sink, Bytes *cursor);

	/*
	 * Add the cursor, and commit once every message published so far is acknowledged.  Calling it right after
	 * the last publish() saves two round trips.  Publish nothing until is_committed().
	 */
	void (*commit)(Sink *sink, Bytes cursor);
	bool (*is_committed)(Sink *sink);

	/* The milliseconds from a transaction's first message until it fails with SINK_ERROR_TIMEOUT. */
	int (*get_timeout)(const Sink *sink);

	/* How many unacknowledged bytes keep the cluster busy.  More would only wait, and delay the commit. */
	int64 (*get_capacity)(const Sink *sink);
} SinkTransactionRoutine;

/*
 * Finds out, without publishing, whether topics exist.  Thousands of them then cost a few requests, where
 * publishing would take a failure, a drain and a reset for each.
 */
typedef struct SinkProbeRoutine
{
	/*
	 * Look the topic up in the background, and create it if publish() would.  There is one result for each
	 * call, unless the sink is closed first; an outage postpones it, and drain() and reset() do not affect
	 * it. The caller neither probes this topic again nor publishes to it until it has popped that result.
	 */
	void (*start)(Sink *sink, SinkTopic *topic);

	/*
	 * Remove the next result; false if there is none.  error->topic is set to the topic's owner, and the rest
	 * of *error, with scope SINK_ERROR_TOPIC, only if *available is false.  That is no failure of the sink.
	 */
	bool (*pop_result)(Sink *sink, bool *available, SinkError *error);
} SinkProbeRoutine;

/* Callbacks are required unless marked optional.  Lists of options hold DefElems with canonical names. */
struct SinkRoutine
{
	int api_version; /* SINK_API_VERSION */

	/* These three run in a backend, so they use no network and start no thread. */

	/*
	 * Return the canonical form of a value.  ERROR, never quoting a secret, if it is invalid or the client
	 * library lacks the option.  With is_ddl, derive_options() will not run: ERROR too if it would have
	 * derived an option.
	 */
	char *(*normalize_option)(const SinkOption *option, const char *input, bool is_ddl);

	/*
	 * Optional.  Return the options that the inputs of outbox_connect() imply, such as TLS from a URL's
	 * scheme.  inputs has the values as given, and changes their canonical forms; an option without arg is
	 * being removed.
	 */
	List *(*derive_options)(List *inputs, List *changes, List *stored_options);

	/*
	 * Optional.  ERROR if one of the changes conflicts with the cluster's resulting properties.  WARNING if
	 * those are incomplete, since a later call may complete them.
	 */
	void (*validate_options)(List *properties, List *changes);

	/*
	 * Connect, and report for each outbox what would keep its events from arriving.  Runs in the probe
	 * worker, writes nothing to the cluster, waits interruptibly, and returns within ten seconds.
	 */
	void (*check)(const SinkCheck *check);

	/*
	 * True if such a cluster stores a message only after all earlier ones of its topic and key, even across a
	 * rejection.  Otherwise sink_open() puts the key gate (key_gate.h) in front of the sink.
	 */
	bool (*is_gapless)(List *properties);

	/*
	 * Copy what is needed of config, and connect in the background.  The sink outlives the current memory
	 * context.  An unusable configuration yields a SINK_ERROR_CONNECTION, never an ERROR.
	 */
	Sink *(*open)(const SinkConfig *config);

	/*
	 * Abandon the unacknowledged messages, and abort an open transaction if the cluster responds.  Process
	 * exit must close every sink by itself, within two seconds.
	 */
	void (*close)(Sink *sink);

	/*
	 * Map a topic to its destination.  Called once for each name.  The handle lasts as long as the sink, and
	 * so must *state.  owner identifies the topic in errors.
	 */
	SinkTopic *(*open_topic)(Sink *sink, const char *name, void *owner, SinkTopicState *state);

	/* The result may change from call to call.  It is raised to SINK_MIN_LIMITS. */
	SinkLimits (*get_limits)(const Sink *sink);

	/*
	 * Copy the message, or drop it if its topic or the sink has failed.  A gapless sink's tokens increase
	 * while any is pending. Each is acknowledged at most once, in any order, and only when the broker has
	 * stored it durably.  A message is left unacknowledged only after an error or drain().  poll() follows
	 * each batch before the caller sleeps, so a sink may defer writing until then.
	 */
	void (*publish)(Sink *sink, SinkTopic *topic, const Message *message, uint64 token);

	/*
	 * Flush what was published, deliver acknowledgements, and collect errors.  Return the milliseconds until
	 * the next call is due, or -1 if only the wait socket or a publish() can make it due.
	 */
	long (*poll)(Sink *sink);

	/* A descriptor that is readable when poll() has work.  It is valid and constant until close(). */
	pgsocket (*get_wait_socket)(Sink *sink);

	/*
	 * Remove the next error; false if there is none.  Until reset(), at most one for each topic and one for
	 * the sink.
	 */
	bool (*pop_error)(Sink *sink, SinkError *error);

	/* Why the cluster cannot be reached or logged in to, or NULL.  Cleared when it responds again. */
	const SinkError *(*get_outage)(Sink *sink);

	/* Optional.  Why a cluster that responds has lately been slow to accept messages, or NULL. */
	const SinkError *(*get_throttle)(Sink *sink);

	/*
	 * Drop the unsent messages, and let the others finish.  May be repeated.  Publish nothing until
	 * is_drained().
	 */
	void (*drain)(Sink *sink);

	/*
	 * Optional.  Like drain(), but give up on the messages in flight too, so that is_drained() is true within
	 * milliseconds.  Its purpose is to return those that were never transmitted.  The sink is then closed.
	 */
	void (*withdraw)(Sink *sink);

	/* True once no further acknowledgement is expected: any remaining messages are those of failed topics. */
	bool (*is_drained)(Sink *sink);

	/*
	 * Called when drained.  Clear the errors, so that failed topics are tried afresh; no earlier token may be
	 * acknowledged afterwards.  False if the sink must be replaced instead.
	 */
	bool (*reset)(Sink *sink);

	/* Optional.  Without it, exactly-once delivery is refused. */
	const SinkTransactionRoutine *transactions;

	/* Optional.  Without it, and behind the key gate, a failed topic is tested by publishing its first event.
	 */
	const SinkProbeRoutine *probes;
};

/* Each module defines this function.  None may call it, since the dynamic linker could choose another's. */
extern PGDLLEXPORT const SinkRoutine *outbox_sink_get_routine(void);

/*
 * Open a sink of the type that config->properties names (registry.h), loading its module on first use.  ERROR
 * if the module is not installed, or if config asks for transactions and it has none.
 */
extern Sink *sink_open(const SinkConfig *config);

/* Returns SINK_MIN_LIMITS if sink is NULL. */
extern SinkLimits sink_get_limits(const Sink *sink);

static inline void
sink_close(Sink *sink)
{
	sink->routine->close(sink);
}

static inline SinkTopic *
sink_open_topic(Sink *sink, const char *name, void *owner, SinkTopicState *state)
{
	return sink->routine->open_topic(sink, name, owner, state);
}

static inline void
sink_publish(Sink *sink, SinkTopic *topic, const Message *message, uint64 token)
{
	sink->routine->publish(sink, topic, message, token);
}

static inline long
sink_poll(Sink *sink)
{
	return sink->routine->poll(sink);
}

static inline pgsocket
sink_get_wait_socket(Sink *sink)
{
	return sink->routine->get_wait_socket(sink);
}

static inline bool
sink_pop_error(Sink *sink, SinkError *error)
{
	return sink->routine->pop_error(sink, error);
}

static inline const SinkError *
sink_get_outage(Sink *sink)
{
	return sink->routine->get_outage(sink);
}

static inline const SinkError *
sink_get_throttle(Sink *sink)
{
	return sink->routine->get_throttle ? sink->routine->get_throttle(sink) : NULL;
}

static inline void
sink_drain(Sink *sink)
{
	sink->routine->drain(sink);
}

static inline void
sink_withdraw(Sink *sink)
{
	if (sink->routine->withdraw)
		sink->routine->withdraw(sink);
	else
		sink_drain(sink);
}

static inline bool
sink_is_drained(Sink *sink)
{
	return sink->routine->is_drained(sink);
}

static inline bool
sink_reset(Sink *sink)
{
	return sink->routine->reset(sink);
}

static inline void
sink_start_probe(Sink *sink, SinkTopic *topic)
{
	sink->routine->probes->start(sink, topic);
}

static inline bool
sink_pop_probe_result(Sink *sink, bool *available, SinkError *error)
{
	return sink->routine->probes && sink->routine->probes->pop_result(sink, available, error);
}

static inline bool
sink_get_recovered_cursor(Sink *sink, Bytes *cursor)
{
	return sink->routine->transactions->get_recovered_cursor(sink, cursor);
}

static inline void
sink_commit(Sink *sink, Bytes cursor)
{
	sink->routine->transactions->commit(sink, cursor);
}

static inline bool
sink_is_committed(Sink *sink)
{
	return sink->routine->transactions->is_committed(sink);
}

static inline int
sink_get_transaction_timeout(const Sink *sink)
{
	return sink->routine->transactions->get_timeout(sink);
}

static inline int64
sink_get_transaction_capacity(const Sink *sink)
{
	return sink->routine->transactions->get_capacity(sink);
}

#endif
