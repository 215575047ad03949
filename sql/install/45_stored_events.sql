CREATE FUNCTION outbox_retry(
    id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL,
    everything boolean DEFAULT false,
    new_topic pg_catalog.text DEFAULT NULL,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_retry(uuid, text, boolean, text, regclass) IS
    'Send dead letters again, and then the events behind them; returns how many';

CREATE FUNCTION outbox_discard(
    id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL,
    everything boolean DEFAULT false,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_discard(uuid, text, boolean, regclass) IS
    'Give up on dead letters, and send the events behind them; returns how many';

CREATE FUNCTION outbox_skip(topic pg_catalog.text, outbox pg_catalog.regclass DEFAULT NULL) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_skip(text, regclass) IS
    'Turn the waiting events of a held topic into dead letters; returns how many';

CREATE FUNCTION outbox_replay(
    since pg_catalog.timestamptz,
    until pg_catalog.timestamptz DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL,
    event_type pg_catalog.text DEFAULT NULL,
    aggregate_id pg_catalog.anycompatible DEFAULT NULL::pg_catalog.text,
    new_topic pg_catalog.text DEFAULT NULL,
    dry_run boolean DEFAULT false,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_replay(timestamptz, timestamptz, text, text, anycompatible, text, boolean, regclass) IS
    'Emit retained events again, with their ids and the header outbox_replay; returns how many';

CREATE FUNCTION outbox_erase(
    aggregate_type pg_catalog.text,
    aggregate_id pg_catalog.anycompatible,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS bigint
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_erase(text, anycompatible, regclass) IS
    'Remove an aggregate''s retained events and dead letters; returns how many';

CREATE FUNCTION outbox_private.dead_letters()
RETURNS TABLE (
    outbox pg_catalog.regclass,
    id pg_catalog.uuid,
    aggregate_type pg_catalog.text,
    aggregate_id pg_catalog.text,
    event_type pg_catalog.text,
    payload pg_catalog.jsonb,
    payload_bytes pg_catalog.bytea,
    headers pg_catalog.jsonb,
    topic pg_catalog.text,
    "position" bigint,
    created_at pg_catalog.timestamptz,
    status pg_catalog.text,
    processed_at pg_catalog.timestamptz,
    publish_attempts integer,
    error pg_catalog.text,
    failed_at pg_catalog.timestamptz,
    holding bigint,
    source_id pg_catalog.text
)
LANGUAGE c VOLATILE ROWS 100 AS 'MODULE_PATHNAME', 'outbox_list_dead_letters';
COMMENT ON FUNCTION outbox_private.dead_letters IS 'The rows of outbox_dead_letters';

CREATE VIEW @extschema@.outbox_dead_letters AS SELECT * FROM outbox_private.dead_letters();
COMMENT ON VIEW outbox_dead_letters IS 'The events that the broker refused, which wait for outbox_retry() or outbox_discard()';
COMMENT ON COLUMN outbox_dead_letters.error IS 'Why it was refused';
COMMENT ON COLUMN outbox_dead_letters.failed_at IS 'When it last became a dead letter';
COMMENT ON COLUMN outbox_dead_letters.holding IS 'How many later events of its topic and key wait behind it';
COMMENT ON COLUMN outbox_dead_letters.source_id IS 'The id of the attached table''s row that emitted it';
COMMENT ON COLUMN outbox_dead_letters.outbox IS 'The outbox';
GRANT SELECT ON @extschema@.outbox_dead_letters TO PUBLIC;

CREATE FUNCTION outbox_private.event_ids(events pg_catalog.bytea) RETURNS pg_catalog.uuid[]
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'outbox_event_ids';
COMMENT ON FUNCTION outbox_private.event_ids IS 'The ids in a row of the log, for the setting "indexes"';

CREATE FUNCTION outbox_private.event_keys(events pg_catalog.bytea) RETURNS integer[]
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'outbox_event_keys';
COMMENT ON FUNCTION outbox_private.event_keys IS 'The hashes of the keys in a row of the log, for the setting "indexes"';

-- Emitters maintain those indexes under their own role, whatever the default privileges say.
GRANT EXECUTE ON FUNCTION outbox_private.event_ids, outbox_private.event_keys TO PUBLIC;
