CREATE FUNCTION outbox_register_schema(
    event_type pg_catalog.text,
    schema pg_catalog.jsonb,
    format pg_catalog.text DEFAULT 'json',
    compatibility pg_catalog.text DEFAULT 'backward',
    registry_id integer DEFAULT NULL,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS integer
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_register_schema(text, jsonb, text, text, integer, regclass) IS
    'Hold the payloads of an event type to a JSON Schema or an Avro schema; returns its version';

CREATE FUNCTION outbox_retire_schema(
    event_type pg_catalog.text,
    version integer,
    outbox pg_catalog.regclass DEFAULT NULL
) RETURNS void
LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_retire_schema(text, integer, regclass) IS
    'Stop accepting payloads by this version of an event type''s schema';

CREATE FUNCTION outbox_validate(schema pg_catalog.jsonb, payload pg_catalog.jsonb)
RETURNS TABLE (path pg_catalog.text, error pg_catalog.text)
LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_validate(jsonb, jsonb) IS
    'List the ways in which a payload violates a JSON Schema; no rows if it is valid';

CREATE FUNCTION outbox_private.schemas()
RETURNS TABLE (
    outbox pg_catalog.regclass,
    event_type pg_catalog.text,
    version integer,
    active boolean,
    format pg_catalog.text,
    compatibility pg_catalog.text,
    registry_id integer,
    created_at pg_catalog.timestamptz,
    schema pg_catalog.jsonb
)
LANGUAGE c VOLATILE ROWS 50 AS 'MODULE_PATHNAME', 'outbox_schemas';
COMMENT ON FUNCTION outbox_private.schemas IS 'The rows of outbox_schemas';

CREATE VIEW @extschema@.outbox_schemas AS SELECT * FROM outbox_private.schemas();
COMMENT ON VIEW outbox_schemas IS 'Each version of each event type''s schema, retired ones too';
COMMENT ON COLUMN outbox_schemas.outbox IS 'The outbox';
COMMENT ON COLUMN outbox_schemas.event_type IS 'The event type';
COMMENT ON COLUMN outbox_schemas.version IS 'Sent in the header schema_version';
COMMENT ON COLUMN outbox_schemas.active IS 'False once it is retired';
COMMENT ON COLUMN outbox_schemas.format IS 'json or avro';
COMMENT ON COLUMN outbox_schemas.compatibility IS 'The rule that it was registered under';
COMMENT ON COLUMN outbox_schemas.registry_id IS 'Its id in a schema registry, if any';
COMMENT ON COLUMN outbox_schemas.created_at IS 'When it was registered';
COMMENT ON COLUMN outbox_schemas.schema IS 'The schema';
GRANT SELECT ON @extschema@.outbox_schemas TO PUBLIC;

