/*
 * topic_prober.c
 *		Finds out which failed topics are worth another attempt.
 *
 * The retry stream attempts one topic at a time, so with thousands of missing topics a repaired one would
 * wait long for its turn.  A sink that can probe topics tests many at once, and only those that exist get a
 * turn.
 */
#include "postgres.h"

#include "compat.h"

#include "relay/topic_prober.h"

#define MAX_PROBES 1024

/* Back-offs that end within this interval share their requests to the broker. */
#define ROUND_INTERVAL MILLISECONDS(100)

void
topic_prober_init(TopicProber *prober, TopicTable *topics, Publisher *publisher)
{
	*prober = (TopicProber){.loop = topics->loop, .topics = topics, .publisher = publisher};
}

void
topic_prober_collect_results(TopicProber *prober)
{
	TopicTable *topics = prober->topics;
	RelayTopic *topic;
	SinkError error;
	bool available;

	if (prober->epoch != prober->publisher->epoch)
	{
		while ((topic = topic_table_get_first(topics, QUEUE_PROBING)) != NULL)
			topic_table_end_probe(topics, topic, false);
		return;
	}
	while (prober->publisher->sink && sink_pop_probe_result(prober->publisher->sink, &available, &error))
	{
		topic = error.topic;
		publisher_record_response(prober->publisher);
		topic_table_end_probe(topics, topic, available);

		/* It may have been released meanwhile. */
		if (!available && topic->has_queued)
			topic_table_record_failure(topics, topic, STREAM_RETRY, &error);
	}
}

bool
topic_prober_is_due(const TopicProber *prober)
{
	const RelayTopic *first = topic_table_get_first(prober->topics, QUEUE_BACKING_OFF);

	return first && prober->topics->queue_lengths[QUEUE_PROBING] < MAX_PROBES &&
		   event_loop_is_due(prober->loop, Max(first->next_attempt_at, prober->next_round_at));
}

void
topic_prober_start_round(TopicProber *prober, const RelayTopic *busy_topic)
{
	TopicTable *topics = prober->topics;
	Publisher *publisher = prober->publisher;

	topic_prober_collect_results(prober);
	prober->epoch = publisher->epoch;
	for (int count = topics->queue_lengths[QUEUE_PROBING]; count < MAX_PROBES; count++)
	{
		RelayTopic *topic = topic_table_get_first(topics, QUEUE_BACKING_OFF);

		if (topic == NULL || topic->next_attempt_at > prober->loop->now)
		{
			prober->next_round_at = publisher->sink->routine->probes ? prober->loop->now + ROUND_INTERVAL : 0;
			break;
		}
		if (topic != busy_topic && publisher->sink->routine->probes)
		{
			sink_start_probe(publisher->sink, publisher_open_topic(publisher, topic));
			topic_table_begin_probe(topics, topic);
		}
		else
			topic_table_end_probe(topics, topic, true);
	}
	event_loop_skip_sleep(prober->loop);
}
