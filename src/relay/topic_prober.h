/*
 * topic_prober.h
 *		Finds out which failed topics are worth another attempt.
 */
#ifndef OUTBOX_RELAY_TOPIC_PROBER_H
#define OUTBOX_RELAY_TOPIC_PROBER_H

#include "relay/publisher.h"

typedef struct TopicProber
{
	EventLoop *loop;
	TopicTable *topics;
	Publisher *publisher;

	uint64 epoch; /* of the publisher, when the unfinished probes began */
	MonotonicTime next_round_at;
} TopicProber;

extern void topic_prober_init(TopicProber *prober, TopicTable *topics, Publisher *publisher);

/* Apply the results of probes, and give up those of a sink that has been closed. */
extern void topic_prober_collect_results(TopicProber *prober);

/* True if a topic's back-off has ended; otherwise schedules a wake-up for that. */
extern bool topic_prober_is_due(const TopicProber *prober);

/*
 * Probe some of those topics, other than busy_topic.  If the sink has no probes they become due at once.  The
 * publisher must be ready.
 */
extern void topic_prober_start_round(TopicProber *prober, const RelayTopic *busy_topic);

#endif
