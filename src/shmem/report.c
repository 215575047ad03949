/*
 * report.c
 *		Status and statistics that relays publish in shared memory for the views.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/guc.h"
#include "lib/ilist.h"
#include "mb/pg_wchar.h"
#include "shmem/report.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#define TRANCHE "outbox topics"

const int64 latency_bounds[LATENCY_BUCKETS - 1] = {
	500,	1000,	2500,	 5000,	  10000,	25000,	  50000,	 100000,
	250000, 500000, 1000000, 2500000, 10000000, 60000000, 600000000,
};

typedef struct TopicKey
{
	OutboxKey outbox;
	char name[MAX_TOPIC_LENGTH + 1];
} TopicKey;

typedef struct TopicEntry
{
	TopicKey key;
	TopicReport report;
	dlist_node node; /* in TopicUsage.evictable, unless it is held */
} TopicEntry;

/* Protected by topics_lock. */
typedef struct TopicUsage
{
	dlist_head evictable; /* least recently updated first */
	int held_count;
} TopicUsage;

static HTAB *topics;
static TopicUsage *usage;
static LWLock *topics_lock;

void
report_request_memory(void)
{
	RequestAddinShmemSpace(hash_estimate_size(outbox_max_topics, sizeof(TopicEntry)));
	RequestAddinShmemSpace(sizeof(TopicUsage));
	RequestNamedLWLockTranche(TRANCHE, 1);
}

void
report_attach_memory(void)
{
	HASHCTL control = {.keysize = sizeof(TopicKey), .entrysize = sizeof(TopicEntry)};
	bool found;

	usage = ShmemInitStruct("outbox topic usage", sizeof(TopicUsage), &found);
	if (!found)
	{
		dlist_init(&usage->evictable);
		usage->held_count = 0;
	}
	topics = ShmemInitHash("outbox topics", outbox_max_topics, outbox_max_topics, &control,
						   HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	topics_lock = &GetNamedLWLockTranche(TRANCHE)->lock;
}

static void
copy_clipped(char *destination, int capacity, const char *source)
{
	strlcpy(destination, source, pg_mbcliplen(source, (int) strlen(source), capacity - 1) + 1);
}

void
error_info_set(ErrorInfo *error, const char *message, const char *hint)
{
	copy_clipped(error->message, sizeof(error->message), message);
	copy_clipped(error->hint, sizeof(error->hint), hint ? hint : "");
	error->at = GetCurrentTimestamp();
}

static bool
is_entry_of_outbox(const TopicEntry *entry, OutboxKey outbox)
{
	return memcmp(&entry->key.outbox, &outbox, sizeof(OutboxKey)) == 0;
}

static void
link_entry(TopicEntry *entry)
{
	if (entry->report.held)
		usage->held_count++;
	else
		dlist_push_tail(&usage->evictable, &entry->node);
}

static void
unlink_entry(TopicEntry *entry)
{
	if (entry->report.held)
		usage->held_count--;
	else
		dlist_delete(&entry->node);
}

static void
remove_entry(TopicEntry *entry)
{
	unlink_entry(entry);
	hash_search(topics, &entry->key, HASH_REMOVE, NULL);
}

void
report_update_topic(OutboxKey outbox, const TopicReport *report)
{
	TopicEntry *entry;
	TopicKey key;
	bool found;

	memset(&key, 0, sizeof(key));
	key.outbox = outbox;
	strlcpy(key.name, report->name, sizeof(key.name));

	LWLockAcquire(topics_lock, LW_EXCLUSIVE);
	entry = hash_search(topics, &key, HASH_ENTER_NULL, &found);
	if (entry == NULL && report->held && usage->held_count < outbox_max_topics / 2 &&
		!dlist_is_empty(&usage->evictable))
	{
		remove_entry(dlist_head_element(TopicEntry, node, &usage->evictable));
		entry = hash_search(topics, &key, HASH_ENTER_NULL, &found);
	}
	if (entry)
	{
		TopicReport updated = *report;

		if (found)
		{
			unlink_entry(entry);
			updated.delivered += entry->report.delivered;
		}
		if (found && updated.last_error.at == 0)
			updated.last_error = entry->report.last_error;
		entry->report = updated;
		link_entry(entry);
	}
	LWLockRelease(topics_lock);
}

bool
report_is_full(void)
{
	bool is_full;

	LWLockAcquire(topics_lock, LW_SHARED);
	is_full = hash_get_num_entries(topics) >= outbox_max_topics;
	LWLockRelease(topics_lock);
	return is_full;
}

List *
report_list_topics(OutboxKey outbox)
{
	List *reports = NIL;
	HASH_SEQ_STATUS scan;
	TopicEntry *entry;

	LWLockAcquire(topics_lock, LW_SHARED);
	hash_seq_init(&scan, topics);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (is_entry_of_outbox(entry, outbox))
			reports =
				lappend(reports, memcpy(palloc(sizeof(TopicReport)), &entry->report, sizeof(TopicReport)));
	LWLockRelease(topics_lock);
	return reports;
}

void
report_remove_topics(OutboxKey outbox)
{
	HASH_SEQ_STATUS scan;
	TopicEntry *entry;

	LWLockAcquire(topics_lock, LW_EXCLUSIVE);
	hash_seq_init(&scan, topics);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (is_entry_of_outbox(entry, outbox))
			remove_entry(entry);
	LWLockRelease(topics_lock);
}
