COMMENT ON FUNCTION outbox_private.cluster_validator(pg_catalog.text[], pg_catalog.oid) IS
    'Checks the properties of a cluster, and that a superuser sets them';
COMMENT ON FOREIGN DATA WRAPPER outbox_kafka IS 'Its servers are the clusters that outboxes send to';
COMMENT ON FUNCTION outbox_private.cluster_guard() IS
    'Keeps the secrets of a cluster with superusers';
COMMENT ON EVENT TRIGGER outbox_cluster_guard IS 'Watches the foreign servers that are outbox clusters';
COMMENT ON FUNCTION outbox_connect(pg_catalog.text, pg_catalog.jsonb, pg_catalog.name) IS
    'Define a cluster, or change its brokers and properties; JSON null removes a property';
COMMENT ON FUNCTION outbox_disconnect(pg_catalog.name) IS
    'Remove a cluster; its outboxes keep their events';
COMMENT ON VIEW outbox_clusters IS 'The clusters, with their secrets masked';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, text, jsonb, jsonb, uuid, text, regclass) IS
    'Emit an event, to be sent if this transaction commits; returns its id';
COMMENT ON VIEW outbox_dead_letters IS 'The events that the broker refused, which wait for outbox_retry() or outbox_discard()';
COMMENT ON FUNCTION outbox_preview(pg_catalog.uuid, pg_catalog.regclass) IS
    'The message that an event becomes';
COMMENT ON COLUMN outbox_status.delivered IS 'Events that the broker has acknowledged, ever';
COMMENT ON COLUMN outbox_topics.topic IS 'The topic';
COMMENT ON COLUMN outbox_topics.delivered IS
    'Its events that the broker has acknowledged since the server started';
COMMENT ON FUNCTION outbox_check() IS
    'Open a new connection to the cluster, and list what would keep events from arriving, with the remedy';
COMMENT ON COLUMN outbox_status.last_error IS 'The error that causes the state; outbox_history has past ones';
COMMENT ON COLUMN outbox_topics.state IS 'held, degraded (it has dead letters), running, or a state of the whole outbox';
COMMENT ON COLUMN outbox_topics.last_error IS 'The error that causes its state';
COMMENT ON COLUMN outbox_topics.hint IS 'What to do about its state';
COMMENT ON COLUMN outbox_status.state IS
    'running, degraded, throttled, retrying, waiting, stopped, paused, disabled, copied, no cluster or standby';
