/*
 * parked_rows.h
 *		The table of dead letters, and of the other parked events that need a row of their own.
 *
 * A row overrides the log's event of the same position and any run that lists it, and outlives both.  Its
 * topic overrides the stored event's.  The transitions between states are:
 *
 *		the relay			queued, retrying -> delivered, dead or blocked; blocked -> retrying;
 *							discarding -> discarded
 *		outbox_retry()		dead -> retrying
 *		outbox_discard()	dead -> discarding
 *		outbox_skip()		queued, blocked, retrying -> dead
 *		outbox_cancel()		queued, blocked, retrying, dead -> discarding
 *		outbox_erase()		dead -> discarding; delivered -> discarded
 *
 * parked_keys.h says how these rows block their key.  The functions that change a state keep ParkedCounts up
 * to date.  After a change, any caller but the relay must call shared_announce_dead_letter_change().
 */
#ifndef OUTBOX_STORAGE_PARKED_ROWS_H
#define OUTBOX_STORAGE_PARKED_ROWS_H

#include "catalog/event.h"
#include "catalog/outbox.h"
#include "catalog/topic.h"
#include "storage/reader.h"

/* The values are stored. */
typedef enum ParkedState
{
	PARKED_QUEUED = 'q',  /* waits for its topic, which is held */
	PARKED_BLOCKED = 'b', /* waits for an earlier row of its topic and key */
	PARKED_DEAD = 'd',
	PARKED_RETRYING = 'r',	 /* was dead or blocked, and is to be sent; its topic need not be held */
	PARKED_DISCARDING = 'x', /* the relay has yet to unblock its key */
	PARKED_DELIVERED = 'D',	 /* these two remain until the log no longer has the event, and retention ends */
	PARKED_DISCARDED = 'X'
} ParkedState;

static inline bool
parked_state_is_waiting(ParkedState state)
{
	return state == PARKED_QUEUED || state == PARKED_BLOCKED || state == PARKED_RETRYING;
}

/*
 * Reading rows in order of position.
 */

/* Its pointers are into the tuple, and it is valid as long as that is. */
typedef struct ParkedRow
{
	Position position;
	ParkedState state;
	int attempts;
	TimestampTz created_at;
	TimestampTz changed_at; /* 0 if it has not changed since it was parked */
	uint32 tuple_size;
	bool has_key_hash;
	int64 key_hash;

	/* Possibly toasted. */
	Datum topic;
	Datum event;
	Datum error; /* text; 0 if there is none */
} ParkedRow;

/* The caller seeks, and closes the reader. */
extern Reader *parked_rows_open_reader(const Outbox *outbox, Snapshot snapshot, ScanDirection direction);

/* Decode the tuple that such a reader has just returned. */
extern void parked_rows_decode(const Reader *reader, HeapTuple tuple, ParkedRow *row);

/* The row's event, with the row's topic.  Detoasts into the current context. */
extern void parked_rows_decode_event(const ParkedRow *row, Event *event);

/*
 * Call the visitor for each row from position "first" on, until it returns false.  The visitor runs in a
 * context that is reset after each row.
 */
typedef bool (*ParkedRowVisitor)(const ParkedRow *row, void *arg);
extern void parked_rows_visit(const Outbox *outbox, Snapshot snapshot, Position first,
							  ParkedRowVisitor visitor, void *arg);

/* The same for the dead letters in the active snapshot, with the number of events blocked behind each. */
typedef void (*DeadLetterVisitor)(const ParkedRow *row, int64 blocked_count, void *arg);
extern void parked_rows_visit_dead_letters(const Outbox *outbox, DeadLetterVisitor visitor, void *arg);

/* Those of these positions that have a row. */
extern PositionSet *parked_rows_find_positions(const Outbox *outbox, Snapshot snapshot,
											   const PositionSet *positions);

/* NULL if there is no row at this position. */
extern char *parked_rows_find_topic(const Outbox *outbox, Position position);

/*
 * For the relay, mostly through parked.h.  None of these waits for a lock on a row.
 */
typedef struct ParkedEvent
{
	Position position;
	TimestampTz created_at;
	Bytes stored; /* the serialized form of "event" */
	Event event;
	Bytes topic;
	int segment;   /* of the log; needed only to park the event */
	bool has_row;  /* false if only a run lists it */
	bool retrying; /* that row's state is PARKED_RETRYING */
	bool blocked;
} ParkedEvent;

/* What identifies a row and its key. */
typedef struct ParkedKey
{
	Bytes topic;
	bool has_key;
	int64 hash;
	Position position;
} ParkedKey;

/* The last row read among those of one state, in order of topic and position.  It starts zeroed. */
typedef struct ParkedCursor
{
	char topic[MAX_TOPIC_LENGTH + 1];
	Position position;
} ParkedCursor;

/* A topic's first event among those that a function selects. */
typedef struct WaitingTopic
{
	char *name;
	Position first;
	TimestampTz created_at; /* 0 if it is from a run */
} WaitingTopic;

/* What a new row records, unless its event is blocked. */
typedef struct ParkedOutcome
{
	ParkedState state;
	int attempts;
	const char *error;
} ParkedOutcome;

/* The result depends on the server's byte order. */
extern int64 parked_rows_hash_key(Bytes key);

/* The caller updates ParkedCounts. */
extern void parked_rows_insert(const Outbox *outbox, const ParkedEvent *events, int count,
							   ParkedOutcome outcome);

/* For transitions that change no count.  The caller holds a lock of parked_lock.h that covers the rows. */
extern void parked_rows_set_state(const Outbox *outbox, const PositionSet *positions, ParkedState state);

/*
 * Read a topic's rows in this state from position "first" on into the current context, until there are
 * max_count or they reach max_bytes.  Returns their number.
 */
extern int parked_rows_read_events(const Outbox *outbox, ParkedState state, const char *topic, Position first,
								   int max_count, int64 max_bytes, ParkedEvent **events);

/* Read up to max_count rows in this state after the cursor, and advance it.  Returns their number. */
extern int parked_rows_read_keys(const Outbox *outbox, ParkedState state, ParkedCursor *cursor, int max_count,
								 ParkedKey **keys);

/*
 * A WaitingTopic for each of the next max_count topics that have rows in this state, from the one after the
 * name in "cursor".  Sets that to the last of them, or to "" if no more follow.  "snapshot" may be NULL.
 */
extern List *parked_rows_list_next_topics(const Outbox *outbox, Snapshot snapshot, ParkedState state,
										  ParkedCursor *cursor, int max_count);

/* The state must be neither delivered nor discarded. */
extern bool parked_rows_exist(const Outbox *outbox, ParkedState state);

/*
 * These two need the topic's lock.  They return false, with nothing changed, if another transaction has
 * locked or removed one of the rows.
 */

/* Record that these events were delivered to "topic".  Sets *keys to those that the rows may have blocked. */
extern bool parked_rows_try_mark_delivered(const Outbox *outbox, const PositionSet *positions, Bytes topic,
										   int64 *row_count, ParkedKey **keys, int *key_count);

/* Record a failed attempt if the row is still to be sent to "topic"; as a dead letter if "dead" is set. */
extern bool parked_rows_try_record_failure(const Outbox *outbox, Position position, Bytes topic,
										   const char *error, bool dead);

/*
 * For commands.  An int64 result is the number of changed rows.
 */

/* These select dead letters by "id" and "topic", where NULL matches all.  A NULL new_topic changes none. */
extern int64 parked_rows_retry_dead_letters(const Outbox *outbox, const pg_uuid_t *id, const char *topic,
											const char *new_topic);
extern int64 parked_rows_discard_dead_letters(const Outbox *outbox, const pg_uuid_t *id, const char *topic);

/* Make the topic's waiting rows dead letters.  The caller holds parked_lock(). */
extern int64 parked_rows_skip_topic(const Outbox *outbox, const char *topic, const char *error);

typedef enum ParkedClass
{
	PARKED_CLASS_WAITING,
	PARKED_CLASS_DEAD,
	PARKED_CLASS_FINISHED, /* delivered, discarding or discarded */
	PARKED_CLASS_COUNT
} ParkedClass;

/*
 * Replace the events of this class at these positions (int8) by stubs (bytea), and discard them, so that the
 * relay unblocks their keys.  The caller holds parked_lock(), and for waiting events their topics' locks.
 */
extern int64 parked_rows_erase(const Outbox *outbox, ParkedClass class, Datum *positions, Datum *stubs,
							   int count);

/* Lock the dead letters with this id, and read them into the current context.  Returns their number. */
extern int parked_rows_lock_dead_letters(const Outbox *outbox, const pg_uuid_t *id, ParkedEvent **events);

/* Store another form of such an event, with the same id and key. */
extern void parked_rows_replace_event(const Outbox *outbox, Position position, Bytes stored);

/* Recompute the column key_hash, for rows that came from another server.  No relay may be sending. */
extern void parked_rows_rehash_keys(const Outbox *outbox);

/*
 * For retention.
 */

/* Delete delivered or discarded rows.  Returns the latest created_at of the delivered ones, or 0. */
extern TimestampTz parked_rows_delete(const Outbox *outbox, const PositionSet *positions);

/* Rewrite the table to return its free space.  The caller has it locked exclusively. */
extern void parked_rows_rewrite_table(const Outbox *outbox);

/*
 * For monitoring.  A time is 0 if there is no such row.
 */
typedef struct ParkedTopicCounts
{
	Bytes topic;
	int64 waiting;
	int64 dead;
} ParkedTopicCounts;

/* A ParkedTopicCounts for each topic with rows that are neither delivered nor discarded. */
extern List *parked_rows_list_topic_counts(const Outbox *outbox, Snapshot snapshot);

/* The latest created_at of any row. */
extern TimestampTz parked_rows_find_newest_time(const Outbox *outbox);

/* The error of the last dead letter in order of topic and position, and its time; NULL if there is none. */
extern char *parked_rows_find_dead_letter_error(const Outbox *outbox, TimestampTz *failed_at);

#endif
