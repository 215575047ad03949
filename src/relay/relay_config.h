/*
 * relay_config.h
 *		A relay's copy of its outbox's settings, state and cluster.
 */
#ifndef OUTBOX_RELAY_RELAY_CONFIG_H
#define OUTBOX_RELAY_RELAY_CONFIG_H

#include "relay/relay_slot.h"
#include "sink/sink.h"

typedef struct RelayConfig
{
	MemoryContext context; /* NULL before the first load */
	uint64 generation;	   /* at which it was loaded */
	RelayState state;	   /* RELAY_RUNNING if the relay may send */
	Oid owner;
	char *cluster_name;
	bool authorized; /* that cluster exists, and the owner may use it */
	SinkConfig sink;
	char *cursor_topic;
	bool exactly_once;
	bool hold_keys;
	int64 resumes;
} RelayConfig;

/*
 * Replace *config, in a transaction.  Returns true if draining needs a timeout: the relay must stop sending,
 * was resumed, or has new cluster properties, so the open sinks may never finish.
 */
extern bool relay_config_load(RelayConfig *config, const RelaySlot *slot, const Outbox *outbox);

/* True if the cluster exists but the owner may not use it, and nothing else keeps the relay from sending. */
static inline bool
relay_config_is_unauthorized(const RelayConfig *config)
{
	return config->state == RELAY_HALTED && !config->authorized;
}

/* True if the owner has gained or lost USAGE on the cluster since the load.  Needs a transaction. */
extern bool relay_config_has_privilege_changed(const RelayConfig *config);

/* Let no relay send until outbox_resume() is called. */
extern void relay_config_halt(RelayConfig *config, OutboxShared *shared);

#endif
