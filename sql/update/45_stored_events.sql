DROP FUNCTION @extschema@.outbox_replay(timestamptz, timestamptz, text, text, text, text, boolean, regclass);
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

-- Replacing the view keeps its privileges, and the views that depend on it.
ALTER FUNCTION outbox_private.dead_letters() RENAME TO former_dead_letters;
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

CREATE OR REPLACE VIEW @extschema@.outbox_dead_letters AS SELECT * FROM outbox_private.dead_letters();
COMMENT ON COLUMN outbox_dead_letters.source_id IS 'The id of the attached table''s row that emitted it';
DROP FUNCTION outbox_private.former_dead_letters();

