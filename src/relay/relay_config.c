/*
 * relay_config.c
 *		A relay's copy of its outbox's settings, state and cluster.
 */
#include "postgres.h"

#include "compat.h"

#include "catalog/cluster.h"
#include "catalog/event.h"
#include "relay/relay_config.h"
#include "storage/state.h"
#include "utils/inval.h"
#include "utils/memutils.h"

static RelayState
choose_state(OutboxShared *shared, const OutboxState *state, const ForeignServer *cluster, bool authorized)
{
	if (state->copied)
		return RELAY_COPIED;
	if (state->paused)
		return RELAY_PAUSED;
	if (cluster == NULL)
		return RELAY_NO_CLUSTER;
	return !authorized || state->resumes < schedule_read(shared).required_resumes ? RELAY_HALTED
																				  : RELAY_RUNNING;
}

/* Copies its arguments into the current context. */
static SinkConfig
make_sink_config(const OutboxSettings *settings, const List *properties)
{
	/* Stored events may be from when the outbox's limit was higher. */
	SinkConfig config = {.properties = copyObjectImpl(properties), .max_record_size = MAX_EVENT_SIZE_LIMIT};

	if (settings->create_topics)
	{
		SinkTopicSpec *spec = palloc(sizeof(SinkTopicSpec));

		*spec =
			(SinkTopicSpec){settings->create_topics->partitions, settings->create_topics->replication_factor,
							copyObjectImpl(settings->create_topics->config)};
		config.create_topics = spec;
	}
	return config;
}

bool
relay_config_load(RelayConfig *config, const RelaySlot *slot, const Outbox *outbox)
{
	const OutboxSettings *settings = &outbox->settings;
	ForeignServer *cluster = cluster_find(settings->cluster);
	List *properties = cluster ? cluster_get_properties(cluster) : NIL;
	OutboxState state = state_read(outbox);
	bool authorized = cluster && cluster_is_usable_by(cluster, outbox->owner);
	RelayConfig loaded = {
		.context = AllocSetContextCreate(TopMemoryContext, "outbox relay config", ALLOCSET_SMALL_SIZES),
		.generation = slot->generation,
		.state = choose_state(slot->shared, &state, cluster, authorized),
		.owner = outbox->owner,
		.authorized = authorized,
		.exactly_once = settings->delivery == DELIVERY_EXACTLY_ONCE,
		.hold_keys = settings->on_reject == ON_REJECT_HOLD_KEY,
		.resumes = state.resumes,
	};
	MemoryContext caller = MemoryContextSwitchTo(loaded.context);
	bool needs_timeout;

	loaded.cluster_name = pstrdup(settings->cluster);
	loaded.cursor_topic = state_get_cursor_topic(&state);
	loaded.sink = make_sink_config(settings, properties);
	MemoryContextSwitchTo(caller);

	needs_timeout = loaded.state != RELAY_RUNNING || loaded.resumes != config->resumes ||
					!equal(loaded.sink.properties, config->sink.properties);
	if (config->context)
		MemoryContextDelete(config->context);
	*config = loaded;

	/* Either a concurrent role change sees this flag, or the check at commit sees its invalidations. */
	schedule_set_unauthorized(slot->shared, relay_config_is_unauthorized(config));
	return needs_timeout;
}

bool
relay_config_has_privilege_changed(const RelayConfig *config)
{
	ForeignServer *cluster;

	AcceptInvalidationMessages();
	cluster = cluster_find(config->cluster_name);
	return config->authorized != (cluster && cluster_is_usable_by(cluster, config->owner));
}

void
relay_config_halt(RelayConfig *config, OutboxShared *shared)
{
	schedule_halt(shared, config->resumes + 1);
	config->state = RELAY_HALTED;
}
