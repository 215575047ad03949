CREATE FUNCTION outbox_create(
    name pg_catalog.text DEFAULT 'outbox_log',
    settings pg_catalog.jsonb DEFAULT '{}',
    if_not_exists boolean DEFAULT false)
RETURNS pg_catalog.regclass
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_create(pg_catalog.text, pg_catalog.jsonb, boolean) IS
    'Create an outbox, or give new storage to one that has none';

CREATE FUNCTION outbox_alter(settings pg_catalog.jsonb, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_alter(pg_catalog.jsonb, pg_catalog.regclass) IS
    'Change settings of an outbox; a JSON null resets one';

CREATE FUNCTION outbox_drop(outbox pg_catalog.regclass, force boolean DEFAULT false)
RETURNS pg_catalog.void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_drop(pg_catalog.regclass, boolean) IS
    'Drop an outbox, unless it has a cluster and undelivered events';

