CREATE FUNCTION outbox_private.cluster_validator(pg_catalog.text[], pg_catalog.oid) RETURNS void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_cluster_validator';
COMMENT ON FUNCTION outbox_private.cluster_validator(pg_catalog.text[], pg_catalog.oid) IS
    'Checks the properties of a cluster, and that a superuser sets them';

CREATE FOREIGN DATA WRAPPER outbox_kafka VALIDATOR outbox_private.cluster_validator;
COMMENT ON FOREIGN DATA WRAPPER outbox_kafka IS 'Its servers are the clusters that outboxes send to';

CREATE FUNCTION outbox_private.cluster_guard() RETURNS event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_cluster_guard';
COMMENT ON FUNCTION outbox_private.cluster_guard() IS
    'Keeps the secrets of a cluster with superusers';

CREATE EVENT TRIGGER outbox_cluster_guard ON ddl_command_end
WHEN TAG IN ('ALTER SERVER', 'CREATE USER MAPPING')
EXECUTE FUNCTION outbox_private.cluster_guard();
ALTER EVENT TRIGGER outbox_cluster_guard ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_cluster_guard IS 'Watches the foreign servers that are outbox clusters';

CREATE FUNCTION outbox_connect(brokers pg_catalog.text DEFAULT NULL, options pg_catalog.jsonb DEFAULT '{}',
                               cluster pg_catalog.name DEFAULT 'kafka') RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_connect(pg_catalog.text, pg_catalog.jsonb, pg_catalog.name) IS
    'Define a cluster, or change its brokers and properties; JSON null removes a property';

CREATE FUNCTION outbox_disconnect(cluster pg_catalog.name DEFAULT 'kafka') RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_disconnect(pg_catalog.name) IS
    'Remove a cluster; its outboxes keep their events';

CREATE FUNCTION outbox_private.clusters()
RETURNS TABLE (cluster pg_catalog.name, brokers pg_catalog.text, options pg_catalog.jsonb,
               outboxes pg_catalog.regclass[])
LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'outbox_clusters';
COMMENT ON FUNCTION outbox_private.clusters() IS 'The rows of outbox_clusters';

CREATE VIEW @extschema@.outbox_clusters AS SELECT * FROM outbox_private.clusters();
COMMENT ON VIEW outbox_clusters IS 'The clusters, with their secrets masked';
COMMENT ON COLUMN outbox_clusters.cluster IS 'Its name';
COMMENT ON COLUMN outbox_clusters.brokers IS 'The bootstrap servers';
COMMENT ON COLUMN outbox_clusters.options IS 'Its other properties, with secrets masked';
COMMENT ON COLUMN outbox_clusters.outboxes IS 'The outboxes that send to it';
GRANT SELECT ON @extschema@.outbox_clusters TO PUBLIC;

