/*
 * topic_table.c
 *		The topics that a relay has seen, which of them are held, and when each is retried.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/topic_table.h"
#include "storage/parked.h"
#include "util/backoff.h"
#include "util/bytes_table.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define FIRST_BACKOFF MILLISECONDS(200)
#define MAX_BACKOFF SECONDS(10)

#define DEAD_LETTER_HISTORY_INTERVAL SECONDS(60)

void
topic_table_init(TopicTable *table, StatusReporter *reporter)
{
	*table = (TopicTable){.loop = reporter->loop, .reporter = reporter};
	table->context = AllocSetContextCreate(TopMemoryContext, "outbox topics", ALLOCSET_DEFAULT_SIZES);
}

RelayTopic *
topic_table_find(TopicTable *table, Bytes name)
{
	RelayTopic *topic = table->last_found;
	bool found;

	if (likely(topic && bytes_equal(topic->name, name)))
		return topic;
	if (unlikely(name.data == NULL || name.len > MAX_TOPIC_LENGTH))
		elog(ERROR, "stored topic name is missing or too long");

	topic = hash_search(table->by_name, &name, HASH_ENTER, &found);
	if (!found)
	{
		*topic = (RelayTopic){.name = bytes_of(topic->report.name, name.len), .batch_size = 1};
		memcpy(topic->report.name, name.data, name.len);
		topic_table_mark_changed(table, topic);
	}
	table->last_found = topic;
	return topic;
}

static TopicQueue
choose_queue(const RelayTopic *topic)
{
	if (topic->probing)
		return QUEUE_PROBING;
	if (!topic->has_queued)
		return topic->parks_events ? QUEUE_UNPARKED : QUEUE_NONE;
	if (topic->report.attempts == 0)
		return QUEUE_READY;
	return topic->attempt_due ? QUEUE_DUE : QUEUE_BACKING_OFF;
}

static void
dequeue_topic(TopicTable *table, RelayTopic *topic)
{
	if (topic->queue == QUEUE_NONE)
		return;
	if (topic->queue == QUEUE_BACKING_OFF)
		pairingheap_remove(table->backoffs, &topic->backoff_node);
	else
		dlist_delete(&topic->queue_node);
	table->queue_lengths[topic->queue]--;
}

static void
enqueue_topic(TopicTable *table, RelayTopic *topic)
{
	if (topic->queue == QUEUE_NONE)
		return;
	if (topic->queue == QUEUE_BACKING_OFF)
		pairingheap_add(table->backoffs, &topic->backoff_node);
	else
		dlist_push_tail(&table->queues[topic->queue], &topic->queue_node);
	table->queue_lengths[topic->queue]++;
}

void
topic_table_move_to_back(TopicTable *table, RelayTopic *topic)
{
	dlist_move_tail(&table->queues[topic->queue], &topic->queue_node);
}

/* Call after any change to the fields that decide the topic's queue, its rank there, or whether it is held.
 */
static void
update_topic(TopicTable *table, RelayTopic *topic)
{
	TopicQueue queue = choose_queue(topic);
	bool held = topic->parks_events || topic->report.attempts > 0;

	if (held != topic->report.held)
	{
		topic->report.held = held;
		table->held_count += held ? 1 : -1;
		table->holds_changed = true;
		topic_table_mark_changed(table, topic);
	}
	if (queue == topic->queue && queue != QUEUE_BACKING_OFF)
		return;

	if (topic->queue == QUEUE_NONE)
	{
		dlist_push_tail(&table->active, &topic->active_node);
		table->active_count++;
	}
	else if (queue == QUEUE_NONE)
	{
		dlist_delete(&topic->active_node);
		table->active_count--;
	}
	dequeue_topic(table, topic);
	topic->queue = queue;
	enqueue_topic(table, topic);
}

RelayTopic *
topic_table_get_first(const TopicTable *table, TopicQueue queue)
{
	if (table->queue_lengths[queue] == 0)
		return NULL;
	if (queue == QUEUE_BACKING_OFF)
		return pairingheap_container(RelayTopic, backoff_node, pairingheap_first(table->backoffs));
	return dlist_container(RelayTopic, queue_node, table->queues[queue].head.next);
}

RelayTopic *
topic_table_rotate_active(TopicTable *table)
{
	RelayTopic *topic = dlist_head_element(RelayTopic, active_node, &table->active);

	dlist_move_tail(&table->active, &topic->active_node);
	return topic;
}

MonotonicTime
topic_table_get_next_attempt_time(const TopicTable *table)
{
	if (table->active_count == 0)
		return 0;
	if (table->active_count > table->queue_lengths[QUEUE_BACKING_OFF])
		return table->loop->now;
	return Max(topic_table_get_first(table, QUEUE_BACKING_OFF)->next_attempt_at, table->loop->now);
}

void
topic_table_begin_probe(TopicTable *table, RelayTopic *topic)
{
	topic->probing = true;
	update_topic(table, topic);
}

void
topic_table_end_probe(TopicTable *table, RelayTopic *topic, bool attempt_due)
{
	topic->probing = false;
	topic->attempt_due = attempt_due;
	update_topic(table, topic);
}

void
topic_table_record_queued(TopicTable *table, RelayTopic *topic, Position position)
{
	topic->first_queued = Min(topic->first_queued, position);
	if (likely(topic->has_queued))
		return;
	topic->has_queued = true;
	update_topic(table, topic);
}

void
topic_table_record_failure(TopicTable *table, RelayTopic *topic, StreamKind stream, const SinkError *error)
{
	topic->parks_events |= stream == STREAM_LIVE;
	error_info_set(&topic->report.last_error, error->message, error->hint);
	topic->batch_size = 1;
	topic_table_mark_changed(table, topic);
	table->holds_changed = true;
	reporter_count_failure(table->reporter);

	if (error->scope == SINK_ERROR_TOPIC)
	{
		MonotonicTime delay =
			backoff_apply_jitter(backoff_get_delay(++topic->report.attempts, FIRST_BACKOFF, MAX_BACKOFF));

		topic->next_attempt_at = table->loop->now + delay;
		topic->attempt_due = false;
		topic->report.next_attempt = GetCurrentTimestamp() + delay;
		if (!topic->hold_in_history)
			reporter_add_history(table->reporter, "topic held", topic->report.name, error->message);
		topic->hold_in_history = true;
	}
	update_topic(table, topic);
}

void
topic_table_record_success(TopicTable *table, RelayTopic *topic)
{
	if (topic->hold_in_history)
		reporter_add_history(table->reporter, "topic recovered", topic->report.name,
							 psprintf("after %d failed attempts", topic->report.attempts));
	topic->hold_in_history = false;
	topic->report.attempts = 0;
	topic->report.next_attempt = 0;
	topic->next_attempt_at = 0;
	topic_table_mark_changed(table, topic);
	update_topic(table, topic);
}

void
topic_table_record_dead_letter(TopicTable *table, RelayTopic *topic, const Event *event,
							   const SinkError *error)
{
	char id[UUID_TEXT_LENGTH];

	topic_table_record_success(table, topic);
	if (table->loop->now < topic->next_dead_letter_history_at)
		return;
	topic->next_dead_letter_history_at = table->loop->now + DEAD_LETTER_HISTORY_INTERVAL;
	event_format_id(&event->id, id);
	reporter_add_history(table->reporter, "dead letter", topic->report.name,
						 psprintf("event %.*s: %s", UUID_TEXT_LENGTH, id, error->message));
}

void
topic_table_release(TopicTable *table, RelayTopic *topic)
{
	/* Its events may have been skipped rather than delivered. */
	topic->hold_in_history = false;
	topic->parks_events = false;
	topic->has_queued = false;
	topic->first_queued = 0;
	topic->batch_size = 1;
	topic_table_record_success(table, topic);
}

void
topic_table_release_unparked(TopicTable *table)
{
	while (table->queue_lengths[QUEUE_UNPARKED] > 0)
		topic_table_release(table, topic_table_get_first(table, QUEUE_UNPARKED));
}

void
topic_table_publish(TopicTable *table)
{
	while (!slist_is_empty(&table->changed))
	{
		RelayTopic *topic = slist_container(RelayTopic, changed_node, slist_pop_head_node(&table->changed));

		report_update_topic(table->reporter->shared->key, &topic->report);
		topic->report.delivered = 0;
		topic->report_changed = false;
	}
	table->holds_changed = false;
}

/* The heap's first element is its greatest. */
static int
compare_attempt_times(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	MonotonicTime x = pairingheap_const_container(RelayTopic, backoff_node, a)->next_attempt_at;
	MonotonicTime y = pairingheap_const_container(RelayTopic, backoff_node, b)->next_attempt_at;

	return (x < y) - (x > y);
}

static void
clear_topics(TopicTable *table)
{
	MemoryContext caller = MemoryContextSwitchTo(table->context);

	MemoryContextReset(table->context);
	*table = (TopicTable){.loop = table->loop, .reporter = table->reporter, .context = table->context};
	table->by_name = bytes_table_create("outbox relay topics", sizeof(RelayTopic), table->context);
	table->backoffs = pairingheap_allocate(compare_attempt_times, NULL);
	for (int i = 0; i < QUEUE_COUNT; i++)
		dlist_init(&table->queues[i]);
	dlist_init(&table->active);
	MemoryContextSwitchTo(caller);
}

void
topic_table_reset(TopicTable *table, bool keep_backoffs)
{
	ListCell *cell;

	topic_table_publish(table);
	clear_topics(table);
	foreach (cell, report_list_topics(table->reporter->shared->key))
	{
		const TopicReport *report = lfirst(cell);
		RelayTopic *topic;

		if (!report->held)
			continue;
		topic = topic_table_find(table, bytes_of_cstring(report->name));
		topic->parks_events = true;
		topic->report.attempts = report->attempts;
		topic->hold_in_history = report->attempts > 0;
		if (keep_backoffs && report->next_attempt != 0)
		{
			topic->report.next_attempt = report->next_attempt;
			topic->next_attempt_at =
				table->loop->now + Min(report->next_attempt - GetCurrentTimestamp(), MAX_BACKOFF);
		}
		update_topic(table, topic);
	}
}

static void
load_topics(TopicTable *table, const List *topics, bool parks_events)
{
	ListCell *cell;

	foreach (cell, topics)
	{
		RelayTopic *topic = topic_table_find(table, bytes_of_cstring(((WaitingTopic *) lfirst(cell))->name));

		topic->parks_events = parks_events;
		topic->has_queued = true;
		update_topic(table, topic);
	}
}

static List *
list_topics_in_state(const Outbox *outbox, ParkedState state)
{
	return parked_rows_list_next_topics(outbox, NULL, state, &(ParkedCursor){0}, INT_MAX);
}

void
topic_table_load_holds(TopicTable *table, const Outbox *outbox, bool hold_keys)
{
	/* If keys have ceased to be held, only a hold of the topic keeps newer events behind the blocked ones. */
	load_topics(table, list_topics_in_state(outbox, PARKED_RETRYING), !hold_keys);
	if (!hold_keys)
		load_topics(table, list_topics_in_state(outbox, PARKED_BLOCKED), true);
	load_topics(table, parked_list_queued_topics(outbox), true);
	topic_table_release_unparked(table);
}
