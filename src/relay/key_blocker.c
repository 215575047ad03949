/*
 * key_blocker.c
 *		Finds the events that must wait behind a dead letter of their topic and key.
 */
#include "postgres.h"

#include "compat.h"

#include "lib/qunique.h"
#include "relay/key_blocker.h"
#include "storage/parked_keys.h"
#include "utils/memutils.h"

#define FILTER_BITS (1 << 18)

/* With this many dead letters or more, every key is looked up. */
#define MAX_FILTERED_KEYS 20000

void
key_blocker_init(KeyBlocker *blocker, const RelayConfig *config)
{
	*blocker = (KeyBlocker){.config = config};
}

static uint8 *
get_or_create_filter(KeyBlocker *blocker)
{
	if (blocker->filter == NULL)
		blocker->filter = MemoryContextAllocZero(TopMemoryContext, FILTER_BITS / 8);
	return blocker->filter;
}

static void
add_key_hash(KeyBlocker *blocker, int64 hash)
{
	uint64 bit = (uint64) hash % FILTER_BITS;

	get_or_create_filter(blocker)[bit / 8] |= 1 << (bit % 8);
}

static void
clear_filter(KeyBlocker *blocker)
{
	if (blocker->filter)
		pfree(blocker->filter);
	blocker->filter = NULL;
}

void
key_blocker_invalidate_filter(KeyBlocker *blocker)
{
	if (blocker->config->hold_keys)
		memset(get_or_create_filter(blocker), 0xff, FILTER_BITS / 8);
	else
		clear_filter(blocker);
}

/* Add the keys of the rows in this state, and deduct their number from *capacity. */
static void
add_row_keys(KeyBlocker *blocker, const Outbox *outbox, ParkedState state, int *capacity)
{
	ParkedKey *keys;
	int count = parked_rows_read_keys(outbox, state, &(ParkedCursor){0}, *capacity, &keys);

	for (int i = 0; i < count; i++)
		if (keys[i].has_key)
			add_key_hash(blocker, keys[i].hash);
	*capacity -= count;
}

void
key_blocker_rebuild_filter(KeyBlocker *blocker, const Outbox *outbox)
{
	int64 dead_count = parked_counts_read(outbox).dead;
	int capacity = dead_count < MAX_FILTERED_KEYS ? MAX_FILTERED_KEYS : 0;

	clear_filter(blocker);
	if (!blocker->config->hold_keys)
		return;

	/* Dead letters first, since they can become either of the others meanwhile. */
	if (dead_count > 0)
		add_row_keys(blocker, outbox, PARKED_DEAD, &capacity);
	add_row_keys(blocker, outbox, PARKED_RETRYING, &capacity);
	add_row_keys(blocker, outbox, PARKED_DISCARDING, &capacity);
	if (capacity == 0)
		key_blocker_invalidate_filter(blocker);
}

static int
compare_hashes(const void *a, const void *b)
{
	int64 x = ((const ParkedKey *) a)->hash;
	int64 y = ((const ParkedKey *) b)->hash;

	return (x > y) - (x < y);
}

static int
compare_hashes_and_positions(const void *a, const void *b)
{
	Position x = ((const ParkedKey *) a)->position;
	Position y = ((const ParkedKey *) b)->position;
	int order = compare_hashes(a, b);

	return order != 0 ? order : (x > y) - (x < y);
}

void
key_blocker_set_batch(KeyBlocker *blocker, const ParkedEvent *events, int count)
{
	ParkedKey *keys;
	int key_count = 0;

	blocker->batch_key_count = 0;
	if (count == 0)
		return;
	keys = palloc(count * sizeof(ParkedKey));
	for (const ParkedEvent *event = events; event < events + count; event++)
		if (event->retrying && event->event.key.data)
			keys[key_count++] =
				(ParkedKey){event->topic, true, parked_rows_hash_key(event->event.key), event->position};
	qsort(keys, key_count, sizeof(ParkedKey), compare_hashes_and_positions);
	blocker->batch_keys = keys;
	blocker->batch_key_count = (int) qunique(keys, key_count, sizeof(ParkedKey), compare_hashes);
}

static bool
follows_event_in_batch(const KeyBlocker *blocker, const ParkedEvent *event)
{
	ParkedKey key;
	const ParkedKey *first;

	if (blocker->batch_key_count == 0 || !bytes_equal(event->topic, blocker->batch_keys->topic))
		return false;
	key = (ParkedKey){.hash = parked_rows_hash_key(event->event.key)};
	first = bsearch(&key, blocker->batch_keys, blocker->batch_key_count, sizeof(ParkedKey), compare_hashes);
	return first && first->position < event->position;
}

void
key_blocker_add_dead_letter(KeyBlocker *blocker, const Event *event)
{
	if (blocker->config->hold_keys && event->key.data)
		add_key_hash(blocker, parked_rows_hash_key(event->key));
}

bool
key_blocker_may_block(const KeyBlocker *blocker, const Event *event)
{
	uint64 bit;

	if (blocker->filter == NULL || event->key.data == NULL)
		return false;
	bit = (uint64) parked_rows_hash_key(event->key) % FILTER_BITS;
	return blocker->filter[bit / 8] & (1 << (bit % 8));
}

void
key_blocker_find_blocked(const KeyBlocker *blocker, const Outbox *outbox, ParkedEvent *events, int count)
{
	ParkedEvent **candidates = palloc(count * sizeof(ParkedEvent *));
	int candidate_count = 0;

	for (int i = 0; i < count; i++)
	{
		if (!key_blocker_may_block(blocker, &events[i].event))
			continue;
		if (follows_event_in_batch(blocker, &events[i]))
			events[i].blocked = true;
		else
			candidates[candidate_count++] = &events[i];
	}
	if (candidate_count > 0)
		parked_keys_find_blocked(outbox, candidates, candidate_count);
}
