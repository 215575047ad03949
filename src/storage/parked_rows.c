/*
 * parked_rows.c
 *		SQL and tuple access on the parked events that have a row of their own.
 *
 * The table can grow from empty to millions of rows of one topic and one key, faster than its statistics
 * follow.  So a statement asks for an order or has a condition that only the intended index can serve, and
 * has no join whose sides the planner could swap.  A scan has an upper bound too, or it would go on through
 * the dead index entries of other rows.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/query.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/parked_counts.h"
#include "storage/parked_lock.h"
#include "storage/parked_rows.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* The columns, as layout.c defines them. */
enum
{
	PARKED_POSITION,
	PARKED_CREATED_AT,
	PARKED_KEY_HASH, /* NULL without a key */
	PARKED_CHANGED_AT,
	PARKED_ID,
	PARKED_ATTEMPTS,
	PARKED_STATE,
	PARKED_TOPIC,
	PARKED_ERROR,
	PARKED_EVENT,
	PARKED_COLUMNS
};

#define ARG_STATE(state) ARG(CHAROID, CharGetDatum(state))

/* The rows in state $1, through the index on (state, topic, position). */
#define IN_STATE "FROM @parked WHERE state NOT IN ('D', 'X') AND state = $1"

static const char insert_events_sql[] =
	"INSERT INTO @parked (position, created_at, key_hash, id, state, topic, event, attempts, error, changed_at) "
	"SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), $8, $9, $10";

static const char select_events_sql[] =
	"SELECT position, created_at, event " IN_STATE " AND (topic, position) >= ($2, $3) AND topic <= $2 "
	"ORDER BY topic, position LIMIT $4";

static const char select_keys_sql[] = "SELECT position, topic, key_hash " IN_STATE
									  " AND (topic, position) > ($2, $3) ORDER BY topic, position LIMIT $4";

/* One probe of the index for each topic. */
static const char select_topics_sql[] =
	"WITH RECURSIVE heads AS ("
	" (SELECT topic, position, created_at " IN_STATE " AND topic > $2 ORDER BY topic, position LIMIT 1)"
	" UNION ALL SELECT next.* FROM heads, LATERAL"
	" (SELECT topic, position, created_at " IN_STATE
	" AND topic > heads.topic ORDER BY topic, position LIMIT 1) next"
	") SELECT * FROM heads LIMIT $3";

/* The last column is true if the lock on the topic $2 keeps other transactions from changing the row. */
#define SELECT_STATES_SQL                                                                                    \
	"SELECT state, key_hash, state IN ('q', 'b', 'r') AND topic = $2 FROM @parked WHERE position = ANY ($1)"

static const char mark_delivered_sql[] =
	"UPDATE @parked SET state = 'D', changed_at = $2, attempts = attempts + 1, topic = $3 "
	"WHERE position = ANY ($1) AND (state NOT IN ('D', 'X')) IS TRUE";

/* $2 has the stubs in the order of $1, and $3 the letters of the expected states. */
static const char erase_sql[] =
	"UPDATE @parked SET state = CASE WHEN state IN ('D', 'X') THEN 'X' ELSE 'x' END, "
	"event = $2[array_position($1, position)], error = NULL, "
	"changed_at = CASE WHEN state IN ('x', 'D', 'X') THEN changed_at ELSE clock_timestamp() END "
	"WHERE position = ANY ($1) AND strpos($3, state::text) > 0";

/* The dead letters that block other events, in order, and how many each blocks. */
static const char count_blocked_sql[] =
	"SELECT position, blocked FROM (SELECT position, state, count(*) FILTER (WHERE state = 'b') "
	"OVER (PARTITION BY key_hash, topic ORDER BY position DESC) AS blocked FROM @parked "
	"WHERE state IN ('b', 'd')) counted WHERE state = 'd' AND blocked > 0 ORDER BY position";

static QueryArg
make_positions_arg(const PositionSet *positions)
{
	Datum *elements = palloc(positions_count(positions) * sizeof(Datum));
	int count = 0;

	for (int i = 0; i < positions->count; i++)
		for (Position position = positions->ranges[i].first; position <= positions->ranges[i].last;
			 position++)
			elements[count++] = Int64GetDatum(position);
	return query_make_array_arg(INT8OID, elements, NULL, count);
}

Reader *
parked_rows_open_reader(const Outbox *outbox, Snapshot snapshot, ScanDirection direction)
{
	return reader_open(&outbox->storage.parked, 1, snapshot, direction);
}

void
parked_rows_decode(const Reader *reader, HeapTuple tuple, ParkedRow *row)
{
	Datum values[PARKED_COLUMNS];
	bool nulls[PARKED_COLUMNS];

	heap_deform_tuple(tuple, reader_get_columns(reader), values, nulls);
	*row = (ParkedRow){
		.position = DatumGetInt64(values[PARKED_POSITION]),
		.state = (ParkedState) DatumGetChar(values[PARKED_STATE]),
		.attempts = DatumGetInt32(values[PARKED_ATTEMPTS]),
		.created_at = DatumGetTimestampTz(values[PARKED_CREATED_AT]),
		.changed_at = nulls[PARKED_CHANGED_AT] ? 0 : DatumGetTimestampTz(values[PARKED_CHANGED_AT]),
		.tuple_size = tuple->t_len,
		.has_key_hash = !nulls[PARKED_KEY_HASH],
		.key_hash = nulls[PARKED_KEY_HASH] ? 0 : DatumGetInt64(values[PARKED_KEY_HASH]),
		.topic = values[PARKED_TOPIC],
		.event = values[PARKED_EVENT],
		.error = nulls[PARKED_ERROR] ? 0 : values[PARKED_ERROR],
	};
}

void
parked_rows_decode_event(const ParkedRow *row, Event *event)
{
	event_read(bytes_of_datum(row->event), event);
	event->topic = bytes_of_datum(row->topic);
}

void
parked_rows_visit(const Outbox *outbox, Snapshot snapshot, Position first, ParkedRowVisitor visitor,
				  void *arg)
{
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "outbox parked row", ALLOCSET_DEFAULT_SIZES);
	Reader *reader = parked_rows_open_reader(outbox, snapshot, ForwardScanDirection);
	bool proceed = true;
	HeapTuple tuple;

	reader_seek(reader, first);
	while (proceed && (tuple = reader_next(reader)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		ParkedRow row;

		parked_rows_decode(reader, tuple, &row);
		proceed = visitor(&row, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	reader_close(reader);
	MemoryContextDelete(row_context);
}

typedef struct DeadLetterScan
{
	DeadLetterVisitor visitor;
	void *arg;
	Rows blockers; /* the result of count_blocked_sql */
	int64 next_blocker;
} DeadLetterScan;

static bool
visit_if_dead(const ParkedRow *row, void *arg)
{
	DeadLetterScan *scan = arg;
	int64 blocked_count = 0;

	if (row->state != PARKED_DEAD)
		return true;
	for (; scan->next_blocker < scan->blockers.count; scan->next_blocker++)
	{
		Position position = rows_get_int64(scan->blockers, scan->next_blocker, 0);

		if (position > row->position)
			break;
		if (position == row->position)
			blocked_count = rows_get_int64(scan->blockers, scan->next_blocker, 1);
	}
	scan->visitor(row, blocked_count, scan->arg);
	return true;
}

void
parked_rows_visit_dead_letters(const Outbox *outbox, DeadLetterVisitor visitor, void *arg)
{
	ParkedCounts counts = parked_counts_read(outbox);
	DeadLetterScan scan = {.visitor = visitor, .arg = arg};

	if (counts.dead == 0)
		return;
	if (counts.waiting > 0)
		scan.blockers = storage_query(outbox, count_blocked_sql);
	parked_rows_visit(outbox, GetActiveSnapshot(), 0, visit_if_dead, &scan);
}

int64
parked_rows_hash_key(Bytes key)
{
	return (int64) hash_bytes_extended((const unsigned char *) key.data, key.len, 0);
}

void
parked_rows_insert(const Outbox *outbox, const ParkedEvent *events, int count, ParkedOutcome outcome)
{
	Datum *values[PARKED_COLUMNS];
	bool *keyless = palloc(count * sizeof(bool));

	for (int column = 0; column < PARKED_COLUMNS; column++)
		values[column] = palloc(count * sizeof(Datum));
	for (int i = 0; i < count; i++)
	{
		const ParkedEvent *parked = &events[i];

		keyless[i] = parked->event.key.data == NULL;
		values[PARKED_POSITION][i] = Int64GetDatum(parked->position);
		values[PARKED_CREATED_AT][i] = TimestampTzGetDatum(parked->created_at);
		values[PARKED_KEY_HASH][i] = Int64GetDatum(keyless[i] ? 0 : parked_rows_hash_key(parked->event.key));
		values[PARKED_ID][i] = UUIDPGetDatum(&parked->event.id);
		values[PARKED_STATE][i] = CharGetDatum(parked->blocked ? PARKED_BLOCKED : outcome.state);
		values[PARKED_TOPIC][i] = bytes_to_datum(parked->topic);
		values[PARKED_EVENT][i] = bytes_to_datum(parked->stored);
	}
	storage_query(
		outbox, insert_events_sql, query_make_array_arg(INT8OID, values[PARKED_POSITION], NULL, count),
		query_make_array_arg(TIMESTAMPTZOID, values[PARKED_CREATED_AT], NULL, count),
		query_make_array_arg(INT8OID, values[PARKED_KEY_HASH], keyless, count),
		query_make_array_arg(UUIDOID, values[PARKED_ID], NULL, count),
		query_make_array_arg(CHAROID, values[PARKED_STATE], NULL, count),
		query_make_array_arg(TEXTOID, values[PARKED_TOPIC], NULL, count),
		query_make_array_arg(BYTEAOID, values[PARKED_EVENT], NULL, count), ARG_INT4(outcome.attempts),
		ARG_TEXT(outcome.error),
		outcome.state == PARKED_QUEUED ? ARG_NULL(TIMESTAMPTZOID) : ARG_TIME(GetCurrentTimestamp()));
}

PositionSet *
parked_rows_find_positions(const Outbox *outbox, Snapshot snapshot, const PositionSet *positions)
{
	Reader *reader = parked_rows_open_reader(outbox, snapshot, ForwardScanDirection);
	PositionSet *found = positions_empty();
	HeapTuple tuple;

	reader_seek_set(reader, positions, NULL);
	while ((tuple = reader_next_in_set(reader)) != NULL)
		positions_add(found, reader_get_key(tuple), reader_get_key(tuple));
	reader_close(reader);
	return found;
}

char *
parked_rows_find_topic(const Outbox *outbox, Position position)
{
	Rows rows = storage_query(outbox, "SELECT topic FROM @parked WHERE position = $1", ARG_INT8(position));

	return rows.count > 0 ? rows_get_text(rows, 0, 0) : NULL;
}

void
parked_rows_set_state(const Outbox *outbox, const PositionSet *positions, ParkedState state)
{
	if (positions->count > 0)
		storage_query(outbox, "UPDATE @parked SET state = $2 WHERE position = ANY ($1)",
					  make_positions_arg(positions), ARG_STATE(state));
}

/* From the columns position, created_at and event. */
static ParkedEvent
decode_event(Rows rows, int64 row)
{
	ParkedEvent parked = {rows_get_int64(rows, row, 0), rows_get_int64(rows, row, 1),
						  rows_get_bytes(rows, row, 2), .has_row = true};

	event_read(parked.stored, &parked.event);
	return parked;
}

int
parked_rows_read_events(const Outbox *outbox, ParkedState state, const char *topic, Position first,
						int max_count, int64 max_bytes, ParkedEvent **events)
{
	Rows rows = storage_query(outbox, select_events_sql, ARG_STATE(state), ARG_TEXT(topic), ARG_INT8(first),
							  ARG_INT8(max_count));
	Bytes topic_name = bytes_of_cstring(pstrdup(topic));
	int64 bytes = 0;
	int count;

	*events = palloc0(rows.count * sizeof(ParkedEvent));
	for (count = 0; count < rows.count && bytes < max_bytes; count++)
	{
		ParkedEvent *parked = &(*events)[count];

		*parked = decode_event(rows, count);
		parked->topic = topic_name;
		parked->retrying = state == PARKED_RETRYING;
		bytes += parked->stored.len;
	}
	return count;
}

static ParkedKey
decode_key(Rows rows, int64 row, int hash_column, Bytes topic, Position position)
{
	bool isnull;
	Datum hash = rows_get_datum(rows, row, hash_column, &isnull);

	return (ParkedKey){topic, !isnull, isnull ? 0 : DatumGetInt64(hash), position};
}

int
parked_rows_read_keys(const Outbox *outbox, ParkedState state, ParkedCursor *cursor, int max_count,
					  ParkedKey **keys)
{
	Rows rows = storage_query(outbox, select_keys_sql, ARG_STATE(state), ARG_TEXT(cursor->topic),
							  ARG_INT8(cursor->position), ARG_INT8(max_count));

	*keys = palloc(rows.count * sizeof(ParkedKey));
	for (int64 i = 0; i < rows.count; i++)
		(*keys)[i] = decode_key(rows, i, 2, rows_get_bytes(rows, i, 1), rows_get_int64(rows, i, 0));
	if (rows.count > 0)
	{
		strlcpy(cursor->topic, rows_get_text(rows, rows.count - 1, 1), sizeof(cursor->topic));
		cursor->position = (*keys)[rows.count - 1].position;
	}
	return (int) rows.count;
}

List *
parked_rows_list_next_topics(const Outbox *outbox, Snapshot snapshot, ParkedState state, ParkedCursor *cursor,
							 int max_count)
{
	Rows rows = storage_query_in_snapshot(outbox, snapshot, select_topics_sql, ARG_STATE(state),
										  ARG_TEXT(cursor->topic), ARG_INT8(max_count));
	List *topics = NIL;

	for (int64 i = 0; i < rows.count; i++)
	{
		WaitingTopic *topic = palloc(sizeof(WaitingTopic));

		*topic =
			(WaitingTopic){rows_get_text(rows, i, 0), rows_get_int64(rows, i, 1), rows_get_int64(rows, i, 2)};
		topics = lappend(topics, topic);
	}
	strlcpy(cursor->topic, rows.count < max_count ? "" : ((WaitingTopic *) llast(topics))->name,
			sizeof(cursor->topic));
	return topics;
}

bool
parked_rows_exist(const Outbox *outbox, ParkedState state)
{
	return parked_rows_list_next_topics(outbox, NULL, state, &(ParkedCursor){0}, 1) != NIL;
}

/*
 * Read the result of SELECT_STATES_SQL for rows that exist, and keep other transactions from changing them.
 * False if one of those has locked a row.
 */
static bool
try_lock_rows(const Outbox *outbox, const PositionSet *positions, Bytes topic, Rows *rows)
{
	QueryArg arguments[] = {make_positions_arg(positions), ARG(TEXTOID, bytes_to_datum(topic))};
	bool needs_row_locks = false;

	*rows = storage_query(outbox, SELECT_STATES_SQL, arguments[0], arguments[1]);
	for (int64 i = 0; i < rows->count; i++)
		needs_row_locks |= !rows_get_bool(*rows, i, 2);
	if (needs_row_locks)
		*rows =
			storage_query(outbox, SELECT_STATES_SQL " FOR UPDATE SKIP LOCKED", arguments[0], arguments[1]);
	return rows->count == positions_count(positions);
}

bool
parked_rows_try_mark_delivered(const Outbox *outbox, const PositionSet *positions, Bytes topic,
							   int64 *row_count, ParkedKey **keys, int *key_count)
{
	ParkedCounts counts = {0};
	Rows rows;

	if (!try_lock_rows(outbox, positions, topic, &rows))
		return false;
	*keys = palloc(rows.count * sizeof(ParkedKey));
	*key_count = 0;
	for (int64 i = 0; i < rows.count; i++)
	{
		bool isnull;
		ParkedState state = (ParkedState) DatumGetChar(rows_get_datum(rows, i, 0, &isnull));

		counts.waiting += parked_state_is_waiting(state);
		counts.dead += state == PARKED_DEAD;
		if (state != PARKED_QUEUED)
			(*keys)[(*key_count)++] = decode_key(rows, i, 1, topic, 0);
	}
	*row_count = storage_query(outbox, mark_delivered_sql, make_positions_arg(positions),
							   ARG_TIME(GetCurrentTimestamp()), ARG(TEXTOID, bytes_to_datum(topic)))
					 .count;
	parked_counts_add(outbox, -counts.waiting, -counts.dead);
	return true;
}

bool
parked_rows_try_record_failure(const Outbox *outbox, Position position, Bytes topic, const char *error,
							   bool dead)
{
	Rows rows;

	if (!try_lock_rows(outbox, positions_between(position, position), topic, &rows))
		return false;
	if (!rows_get_bool(rows, 0, 2))
		return true;
	storage_query(outbox,
				  "UPDATE @parked SET state = CASE WHEN $2 THEN 'd' ELSE state END, changed_at = $3, "
				  "attempts = attempts + 1, error = $4 WHERE position = $1",
				  ARG_INT8(position), ARG_BOOL(dead), ARG_TIME(GetCurrentTimestamp()), ARG_TEXT(error));
	if (dead)
		parked_counts_add(outbox, -1, 1);
	return true;
}

/* An index serves each condition, so that a call for every dead letter does not read them all every time. */
static const char *
get_dead_letter_condition(bool by_id, bool by_topic)
{
	/* Only the index on ids has this predicate, so the planner needs no statistics to choose it. */
	if (by_id)
		return "(state = 'd') IS TRUE AND id = $1 AND ($2 IS NULL OR topic = $2)";
	return by_topic ? "state = 'd' AND topic = $2" : "state = 'd'";
}

static int64
update_dead_letters(const Outbox *outbox, const pg_uuid_t *id, const char *topic, ParkedState new_state,
					const char *new_topic)
{
	char *sql = psprintf(
		"UPDATE @parked SET state = $3, topic = coalesce($4, topic), changed_at = clock_timestamp() WHERE %s",
		get_dead_letter_condition(id != NULL, topic != NULL));
	Rows rows;

	parked_lock_dead_letters(outbox);
	rows = storage_query(outbox, sql, id ? ARG(UUIDOID, UUIDPGetDatum(id)) : ARG_NULL(UUIDOID),
						 ARG_TEXT(topic), ARG_STATE(new_state), ARG_TEXT(new_topic));
	parked_counts_add(outbox, new_state == PARKED_RETRYING ? rows.count : 0, -rows.count);
	return rows.count;
}

int64
parked_rows_retry_dead_letters(const Outbox *outbox, const pg_uuid_t *id, const char *topic,
							   const char *new_topic)
{
	return update_dead_letters(outbox, id, topic, PARKED_RETRYING, new_topic);
}

int64
parked_rows_discard_dead_letters(const Outbox *outbox, const pg_uuid_t *id, const char *topic)
{
	return update_dead_letters(outbox, id, topic, PARKED_DISCARDING, NULL);
}

int64
parked_rows_skip_topic(const Outbox *outbox, const char *topic, const char *error)
{
	Rows rows = storage_query(outbox,
							  "UPDATE @parked SET state = 'd', changed_at = clock_timestamp(), error = $2 "
							  "WHERE state IN ('q', 'b', 'r') AND topic = $1",
							  ARG_TEXT(topic), ARG_TEXT(error));

	parked_counts_add(outbox, -rows.count, rows.count);
	return rows.count;
}

int64
parked_rows_erase(const Outbox *outbox, ParkedClass class, Datum *positions, Datum *stubs, int count)
{
	static const char *const states[] = {
		[PARKED_CLASS_WAITING] = "qbr", [PARKED_CLASS_DEAD] = "d", [PARKED_CLASS_FINISHED] = "xDX"};
	Rows rows = storage_query(outbox, erase_sql, query_make_array_arg(INT8OID, positions, NULL, count),
							  query_make_array_arg(BYTEAOID, stubs, NULL, count), ARG_TEXT(states[class]));

	parked_counts_add(outbox, class == PARKED_CLASS_WAITING ? -rows.count : 0,
					  class == PARKED_CLASS_DEAD ? -rows.count : 0);
	return rows.count;
}

int
parked_rows_lock_dead_letters(const Outbox *outbox, const pg_uuid_t *id, ParkedEvent **events)
{
	char *sql = psprintf("SELECT position, created_at, event FROM @parked WHERE %s FOR UPDATE",
						 get_dead_letter_condition(true, false));
	Rows rows;

	parked_lock_dead_letters(outbox);
	rows = storage_query(outbox, sql, ARG(UUIDOID, UUIDPGetDatum(id)), ARG_NULL(TEXTOID));
	*events = palloc(rows.count * sizeof(ParkedEvent));
	for (int64 i = 0; i < rows.count; i++)
		(*events)[i] = decode_event(rows, i);
	return (int) rows.count;
}

void
parked_rows_replace_event(const Outbox *outbox, Position position, Bytes stored)
{
	storage_query(outbox, "UPDATE @parked SET event = $2 WHERE position = $1", ARG_INT8(position),
				  ARG(BYTEAOID, bytes_to_datum(stored)));
}

static bool
rehash_row(const ParkedRow *row, void *arg)
{
	const Outbox *outbox = arg;
	Event event;

	if (!row->has_key_hash)
		return true;
	parked_rows_decode_event(row, &event);
	if (event.key.data && parked_rows_hash_key(event.key) != row->key_hash)
		storage_query(outbox, "UPDATE @parked SET key_hash = $2 WHERE position = $1", ARG_INT8(row->position),
					  ARG_INT8(parked_rows_hash_key(event.key)));
	return true;
}

void
parked_rows_rehash_keys(const Outbox *outbox)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	parked_rows_visit(outbox, snapshot, 0, rehash_row, unconstify(Outbox *, outbox));
	UnregisterSnapshot(snapshot);
}

TimestampTz
parked_rows_delete(const Outbox *outbox, const PositionSet *positions)
{
	Rows newest = storage_query(
		outbox,
		"WITH deleted AS (DELETE FROM @parked WHERE position = ANY ($1) RETURNING created_at, state) "
		"SELECT max(created_at) FROM deleted WHERE state = 'D'",
		make_positions_arg(positions));

	return rows_get_int64(newest, 0, 0);
}

/* Unlike TRUNCATE, CLUSTER is safe for every snapshot. */
void
parked_rows_rewrite_table(const Outbox *outbox)
{
	Rows key = storage_query(
		outbox, "SELECT quote_ident(relname) FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid "
				"WHERE indrelid = '@parked'::regclass AND indisprimary");

	storage_command(&outbox->storage, psprintf("CLUSTER @parked USING %s", rows_get_text(key, 0, 0)));
}

List *
parked_rows_list_topic_counts(const Outbox *outbox, Snapshot snapshot)
{
	Rows rows = storage_query_in_snapshot(outbox, snapshot,
										  "SELECT topic, count(*) FILTER (WHERE state IN ('q', 'b', 'r')),"
										  "count(*) FILTER (WHERE state = 'd') "
										  "FROM @parked WHERE state NOT IN ('D', 'X') GROUP BY topic");
	List *result = NIL;

	for (int64 i = 0; i < rows.count; i++)
	{
		ParkedTopicCounts *counts = palloc(sizeof(ParkedTopicCounts));

		*counts = (ParkedTopicCounts){rows_get_bytes(rows, i, 0), rows_get_int64(rows, i, 1),
									  rows_get_int64(rows, i, 2)};
		result = lappend(result, counts);
	}
	return result;
}

TimestampTz
parked_rows_find_newest_time(const Outbox *outbox)
{
	return rows_get_int64(storage_query(outbox, "SELECT max(created_at) FROM @parked"), 0, 0);
}

char *
parked_rows_find_dead_letter_error(const Outbox *outbox, TimestampTz *failed_at)
{
	Rows rows = storage_query(outbox, "SELECT error, changed_at FROM @parked WHERE state = 'd' "
									  "ORDER BY topic DESC, position DESC LIMIT 1");

	*failed_at = rows.count > 0 ? rows_get_int64(rows, 0, 1) : 0;
	return rows.count > 0 ? rows_get_text(rows, 0, 0) : NULL;
}
