CREATE FUNCTION outbox_schedule(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.jsonb, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_jsonb';
COMMENT ON FUNCTION outbox_schedule(timestamptz, text, anycompatible, text, jsonb, jsonb, uuid, text, regclass) IS
    'Emit an event at a later time, if this transaction commits; returns its id';

CREATE FUNCTION outbox_schedule(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.json, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_json';
COMMENT ON FUNCTION outbox_schedule(timestamptz, text, anycompatible, text, json, jsonb, uuid, text, regclass) IS
    'Schedule an event whose JSON is sent as written; returns its id';

CREATE FUNCTION outbox_schedule(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.text, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_text';
COMMENT ON FUNCTION outbox_schedule(timestamptz, text, anycompatible, text, text, jsonb, uuid, text, regclass) IS
    'Schedule an event whose text must be JSON, and is sent as written; returns its id';

CREATE FUNCTION outbox_schedule_bytes(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.bytea, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_bytes';
COMMENT ON FUNCTION outbox_schedule_bytes(timestamptz, text, anycompatible, text, bytea, jsonb, uuid, text, regclass) IS
    'Schedule an event whose payload is any bytes, or null; returns its id';

CREATE FUNCTION outbox_private.scheduled()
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
    deliver_at pg_catalog.timestamptz,
    created_at pg_catalog.timestamptz,
    source_id pg_catalog.text
)
LANGUAGE c VOLATILE ROWS 1000 AS 'MODULE_PATHNAME', 'outbox_list_scheduled';
COMMENT ON FUNCTION outbox_private.scheduled IS 'The rows of outbox_scheduled';

CREATE VIEW @extschema@.outbox_scheduled AS SELECT * FROM outbox_private.scheduled();
COMMENT ON VIEW outbox_scheduled IS 'The scheduled events that have not entered the log yet';
COMMENT ON COLUMN outbox_scheduled.outbox IS 'The outbox';
COMMENT ON COLUMN outbox_scheduled.deliver_at IS 'When it is due';
COMMENT ON COLUMN outbox_scheduled.created_at IS 'When the transaction that scheduled it committed';
COMMENT ON COLUMN outbox_scheduled.source_id IS 'The id of the attached table''s row that emitted it';
GRANT SELECT ON @extschema@.outbox_scheduled TO PUBLIC;

