/*
 * state.c
 *		Whether an outbox is paused, and whether it is a logical copy.
 *
 * The row holds its database's OID and a stamp, of which the low half is the id of the transaction that wrote
 * it and the high half identifies the installation.  A standby, a base backup and pg_upgrade keep all three
 * true.  A template copy has the row in another database.  A dump or a logical replica inserts it in another
 * transaction, and where that has the same id by chance, as between two new servers, in another installation.
 */
#include "postgres.h"

#include "compat.h"

#include "access/xact.h"
#include "catalog/event.h"
#include "catalog/private_table.h"
#include "catalog/query.h"
#include "catalog/subscription.h"
#include "catalog/topic.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "shmem/shared.h"
#include "storage/journal.h"
#include "storage/lmgr.h"
#include "storage/log_row.h"
#include "storage/parked.h"
#include "storage/scheduled.h"
#include "storage/state.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

/*
 * The stamp's high half.  A dump creates the extension anew, and so with another installation id.  Servers
 * that started from one image share that id, but a restore gives the table another OID.
 */
static int64
get_installation_stamp(const Outbox *outbox)
{
	uint32 id = extension_get()->installation_id;

	return id == 0 ? 0 : (int64) ((hash_combine(id, outbox->storage.state) >> 1) | 1) << 32;
}

static OutboxState
read_row(const Outbox *outbox)
{
	Rows rows = storage_query(
		outbox,
		"SELECT identity, paused, resumes, database = $1 AND stamp = $2 + xmin::text::bigint FROM @state "
		"ORDER BY identity DESC",
		ARG_OID(MyDatabaseId), ARG_INT8(get_installation_stamp(outbox)));
	OutboxState state = {.copied = true, .events_left_out = true};
	const pg_uuid_t nil_uuid = {0};
	bool isnull;

	/*
	 * A copy of the schema alone has no row, or one with the nil identity if it has been paused.  Data that
	 * is loaded into it adds the original's row.
	 */
	if (rows.count == 0)
		return state;
	state.identity = *DatumGetUUIDP(rows_get_datum(rows, 0, 0, &isnull));
	state.paused = rows_get_bool(rows, 0, 1);
	state.resumes = rows_get_int64(rows, 0, 2);
	state.copied = rows.count > 1 || !rows_get_bool(rows, 0, 3);
	state.events_left_out = memcmp(&state.identity, &nil_uuid, sizeof(pg_uuid_t)) == 0;
	return state;
}

/* A standby that became a subscriber has the original's row, until state_mark_copied() replaces it. */
OutboxState
state_read(const Outbox *outbox)
{
	OutboxState state = read_row(outbox);
	bool is_subscribed = subscription_list_tables(&outbox->storage) != NIL;

	state.copied = state.copied || is_subscribed || subscription_is_converting_standby();

	/* A subscription has yet to copy the rows. */
	state.events_left_out = state.events_left_out && !is_subscribed;
	return state;
}

OutboxState
state_read_for_update(const Outbox *outbox)
{
	LockRelationOid(outbox->storage.state, ShareRowExclusiveLock);
	return state_read(outbox);
}

void
state_write(const Outbox *outbox, const OutboxState *state)
{
	int64 stamp = state->copied ? 0 : get_installation_stamp(outbox) + GetCurrentTransactionId();
	Datum values[] = {UUIDPGetDatum(&state->identity), BoolGetDatum(state->paused),
					  ObjectIdGetDatum(MyDatabaseId), Int64GetDatum(stamp), Int64GetDatum(state->resumes)};
	bool nulls[lengthof(values)] = {false};

	storage_query(outbox, "DELETE FROM @state");
	private_table_insert_row(outbox->storage.state, values, nulls, lengthof(values), true);
	shared_announce_change(outbox->relid);
}

bool
state_is_marked_copied(const Outbox *outbox)
{
	return read_row(outbox).copied;
}

void
state_mark_copied(const Outbox *outbox)
{
	/* No lock on the table, which a parallel restore may be loading while it waits for the caller. */
	OutboxState state = read_row(outbox);

	if (!state.copied)
	{
		state.copied = true;
		state_write(outbox, &state);
	}
	shared_announce_change(outbox->relid);
}

/* In the log or among the scheduled events.  A NULL "origin" matches any row. */
static bool
has_event_row(const Outbox *outbox, QueryArg origin)
{
	for (int segment = 0; segment < SEGMENTS; segment++)
		if (storage_query(outbox,
						  psprintf("SELECT FROM @log_%d WHERE $1 IS NULL OR origin = $1 LIMIT 1", segment),
						  origin)
				.count > 0)
			return true;
	return scheduled_is_supported(outbox) &&
		   storage_query(outbox, "SELECT FROM @scheduled WHERE $1 IS NULL OR origin = $1 LIMIT 1", origin)
				   .count > 0;
}

bool
state_has_had_events(const Outbox *outbox)
{
	JournalEntry journal = journal_read_latest(outbox, SnapshotSelf);

	return journal.delivered + journal.parked > 0 || has_event_row(outbox, ARG_NULL(INT4OID));
}

bool
state_has_unadopted_events(const Outbox *outbox)
{
	return has_event_row(outbox, ARG_INT4(log_row_get_origin()));
}

/* A journal that was restored or replicated afterwards may have passed events that were emitted here. */
static PositionSet *
adopt_local_events(const Outbox *outbox)
{
	PositionSet *own = positions_empty();

	for (int segment = 0; segment < SEGMENTS; segment++)
	{
		Rows rows = storage_query(outbox,
								  psprintf("WITH own AS (UPDATE @log_%d SET origin = 0 WHERE origin = $1 "
										   "RETURNING last_position - count + 1, last_position) "
										   "SELECT * FROM own ORDER BY 1",
										   segment),
								  ARG_INT4(log_row_get_origin()));

		for (int64 i = 0; i < rows.count; i++)
			positions_add(own, rows_get_int64(rows, i, 0), rows_get_int64(rows, i, 1));
	}
	return own;
}

void
state_adopt(const Outbox *outbox)
{
	OutboxState state = state_read_for_update(outbox);
	JournalEntry journal = journal_read_latest(outbox, SnapshotSelf);
	PositionSet *own = adopt_local_events(outbox);

	/* The broker's cursor stays the original's. */
	if (journal.sequence > 0)
	{
		journal.cursor = positions_union(journal.cursor, own);
		journal.has_broker_cursor = false;
		journal_append(outbox, journal.segment, &journal);
	}
	if (scheduled_is_supported(outbox))
		storage_query(outbox, "UPDATE @scheduled SET origin = 0 WHERE origin = $1",
					  ARG_INT4(log_row_get_origin()));
	parked_rows_rehash_keys(outbox);
	event_generate_id(&state.identity);
	state.copied = false;
	state_write(outbox, &state);
}

char *
state_build_left_out_hint(const Outbox *outbox)
{
	return psprintf("To include them, load the original's pg_dump --data-only --schema=" PRIVATE_SCHEMA
					".  After that, or to start without them, call outbox_resume(%s, adopt => true).",
					quote_literal_cstr(outbox->name));
}

char *
state_get_cursor_topic(const OutboxState *state)
{
	char identity[UUID_TEXT_LENGTH];

	event_format_id(&state->identity, identity);
	return psprintf(CURSOR_TOPIC_PREFIX "%.*s", UUID_TEXT_LENGTH, identity);
}
