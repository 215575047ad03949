/*
 * topics.h
 *		The topics that an outbox uses.
 */
#ifndef OUTBOX_MONITOR_TOPICS_H
#define OUTBOX_MONITOR_TOPICS_H

#include "catalog/outbox.h"
#include "shmem/report.h"

typedef struct TopicUse
{
	TopicReport report; /* only "name" and "held", unless is_reported */
	bool is_reported;
	int64 backlog;
	int64 dead_letters;
} TopicUse;

/*
 * A TopicUse for each topic that a relay has reported on, or that has parked events, or one of the log's
 * latest, in order of name.  The backlogs are complete only with "count_all", which reads every pending
 * event.
 */
extern List *topics_list_used(const Outbox *outbox, bool count_all);

#endif
