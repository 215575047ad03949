CREATE FUNCTION outbox_cancel(
    ids pg_catalog.uuid[],
    outbox pg_catalog.regclass DEFAULT NULL,
    force boolean DEFAULT false
) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_cancel(uuid[], regclass, boolean) IS
    'Remove undelivered events that have not reached the broker; returns how many';

CREATE FUNCTION outbox_erase_events(ids pg_catalog.uuid[], outbox pg_catalog.regclass DEFAULT NULL) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_erase_events(uuid[], regclass) IS
    'Remove events by id, whether or not they have been delivered; returns how many';

CREATE FUNCTION outbox_amend(
    id pg_catalog.uuid,
    payload pg_catalog.jsonb,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'outbox_amend_jsonb';
COMMENT ON FUNCTION outbox_amend(uuid, jsonb, regclass) IS
    'Replace a dead letter''s payload; outbox_retry() then sends it';

CREATE FUNCTION outbox_amend(
    id pg_catalog.uuid,
    payload pg_catalog.json,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'outbox_amend_json';
COMMENT ON FUNCTION outbox_amend(uuid, json, regclass) IS
    'Replace a dead letter''s payload; outbox_retry() then sends it';

CREATE FUNCTION outbox_amend(
    id pg_catalog.uuid,
    payload pg_catalog.text,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME', 'outbox_amend_text';
COMMENT ON FUNCTION outbox_amend(uuid, text, regclass) IS
    'Replace a dead letter''s payload; outbox_retry() then sends it';

CREATE FUNCTION outbox_amend_bytes(
    id pg_catalog.uuid,
    payload pg_catalog.bytea,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_amend_bytes(uuid, bytea, regclass) IS
    'Replace a dead letter''s payload by any bytes; outbox_retry() then sends it';
