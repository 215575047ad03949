/*
 * parked_keys.c
 *		Reads the chains of rows that block a key.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/query.h"
#include "storage/parked_keys.h"

/* The first rows of each chain.  Only the index on keys has this order, whatever the statistics say. */
static const char select_chains_sql[] =
	"SELECT k.n, p.position, p.state FROM unnest($1, $2, $3) WITH ORDINALITY k (key_hash, topic, row_limit, n), "
	"LATERAL (SELECT position, state, topic FROM @parked WHERE state IN ('b', 'd', 'r', 'x') "
	" AND (key_hash, topic) >= (k.key_hash, k.topic) AND key_hash <= k.key_hash "
	" ORDER BY key_hash, topic, position LIMIT k.row_limit) p WHERE p.topic = k.topic";

/* One of the caller's events or keys. */
typedef struct Member
{
	ParkedKey key;
	ParkedEvent *event; /* NULL for a key */
} Member;

/* The members that share a topic and key, and the first rows of its chain. */
typedef struct Chain
{
	const Member *members; /* in order of position */
	int member_count;
	int row_limit;
	int64 first_row; /* in the result of select_chains_sql */
	int row_count;
} Chain;

static int
compare_keys(const ParkedKey *x, const ParkedKey *y)
{
	if (x->hash != y->hash)
		return x->hash < y->hash ? -1 : 1;
	return bytes_compare(x->topic, y->topic);
}

static int
compare_members(const void *a, const void *b)
{
	const ParkedKey *x = &((const Member *) a)->key;
	const ParkedKey *y = &((const Member *) b)->key;
	int order = compare_keys(x, y);

	return order != 0 ? order : (x->position > y->position) - (x->position < y->position);
}

/* Sorts the members.  Returns the number of chains. */
static int
group_members(Member *members, int member_count, Chain **chains)
{
	int count = 0;

	qsort(members, member_count, sizeof(Member), compare_members);
	*chains = palloc0(member_count * sizeof(Chain));
	for (int i = 0; i < member_count; i++)
	{
		if (i == 0 || compare_keys(&members[i - 1].key, &members[i].key) != 0)
			(*chains)[count++].members = &members[i];
		(*chains)[count - 1].member_count++;
	}
	return count;
}

static Rows
read_chains(const Outbox *outbox, Chain *chains, int count)
{
	Datum *hashes = palloc(count * sizeof(Datum));
	Datum *topics = palloc(count * sizeof(Datum));
	Datum *limits = palloc(count * sizeof(Datum));
	Rows rows;

	for (int i = 0; i < count; i++)
	{
		hashes[i] = Int64GetDatum(chains[i].members->key.hash);
		topics[i] = bytes_to_datum(chains[i].members->key.topic);
		limits[i] = Int64GetDatum(chains[i].row_limit);
	}
	rows = storage_query(outbox, select_chains_sql, query_make_array_arg(INT8OID, hashes, NULL, count),
						 query_make_array_arg(TEXTOID, topics, NULL, count),
						 query_make_array_arg(INT8OID, limits, NULL, count));
	for (int64 i = 0; i < rows.count; i++)
	{
		Chain *chain = &chains[rows_get_int64(rows, i, 0) - 1];

		if (chain->row_count++ == 0)
			chain->first_row = i;
	}
	return rows;
}

/* Merge the chain's events with its rows, up to the first row that is not one of them. */
static void
mark_blocked_members(const Chain *chain, Rows rows)
{
	int64 next_row = chain->first_row;
	int64 end = chain->first_row + chain->row_count;

	for (int i = 0; i < chain->member_count && next_row < end; i++)
	{
		ParkedEvent *event = chain->members[i].event;
		Position row_position = rows_get_int64(rows, next_row, 1);

		if (row_position < event->position)
			event->blocked = true;
		else if (row_position == event->position)
			next_row++;
	}
}

void
parked_keys_find_blocked(const Outbox *outbox, ParkedEvent **events, int count)
{
	Member *members = palloc(count * sizeof(Member));
	Chain *chains;
	int chain_count;
	Rows rows;

	for (int i = 0; i < count; i++)
		members[i] = (Member){
			{events[i]->topic, true, parked_rows_hash_key(events[i]->event.key), events[i]->position},
			events[i]};
	chain_count = group_members(members, count, &chains);
	for (Chain *chain = chains; chain < chains + chain_count; chain++)
	{
		chain->row_limit = 1;
		for (int i = 0; i < chain->member_count; i++)
			chain->row_limit += chain->members[i].event->retrying;
	}
	rows = read_chains(outbox, chains, chain_count);
	for (int i = 0; i < chain_count; i++)
		mark_blocked_members(&chains[i], rows);
}

int
parked_keys_find_releasable(const Outbox *outbox, const ParkedKey *keys, int count, ParkedKey **rows)
{
	Member *members = palloc(count * sizeof(Member));
	int member_count = 0;
	int releasable_count = 0;
	Chain *chains;
	int chain_count;
	Rows found;

	*rows = NULL;
	for (int i = 0; i < count; i++)
		if (keys[i].has_key)
			members[member_count++] = (Member){keys[i]};
	if (member_count == 0 || !parked_rows_exist(outbox, PARKED_BLOCKED))
		return 0;

	chain_count = group_members(members, member_count, &chains);
	for (int i = 0; i < chain_count; i++)
		chains[i].row_limit = 2 * chains[i].member_count;
	found = read_chains(outbox, chains, chain_count);

	*rows = palloc(found.count * sizeof(ParkedKey));
	for (const Chain *chain = chains; chain < chains + chain_count; chain++)
	{
		for (int64 i = chain->first_row; i < chain->first_row + chain->row_count; i++)
		{
			bool isnull;
			ParkedState state = (ParkedState) DatumGetChar(rows_get_datum(found, i, 2, &isnull));

			if (!parked_state_is_waiting(state))
				break;
			if (state != PARKED_BLOCKED)
				continue;
			(*rows)[releasable_count] = chain->members->key;
			(*rows)[releasable_count++].position = rows_get_int64(found, i, 1);
		}
	}
	return releasable_count;
}

PositionSet *
parked_keys_get_positions(const ParkedKey *rows, int count)
{
	PositionSet *positions = positions_empty();

	for (int i = 0; i < count; i++)
		positions_add(positions, rows[i].position, rows[i].position);
	return positions;
}
