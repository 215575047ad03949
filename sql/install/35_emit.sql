-- An untyped payload resolves to text, which is checked to be JSON.
CREATE FUNCTION outbox_emit(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.jsonb, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_jsonb';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, text, jsonb, jsonb, uuid, text, regclass) IS
    'Emit an event, to be sent if this transaction commits; returns its id';

CREATE FUNCTION outbox_emit(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.json, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_json';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, text, json, jsonb, uuid, text, regclass) IS
    'Emit an event whose JSON is sent as written; returns its id';

CREATE FUNCTION outbox_emit(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.text, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_text';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, text, text, jsonb, uuid, text, regclass) IS
    'Emit an event whose text must be JSON, and is sent as written; returns its id';

CREATE FUNCTION outbox_emit_bytes(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type pg_catalog.text,
    payload pg_catalog.bytea, headers pg_catalog.jsonb DEFAULT NULL, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_bytes';
COMMENT ON FUNCTION outbox_emit_bytes(text, anycompatible, text, bytea, jsonb, uuid, text, regclass) IS
    'Emit an event whose payload is any bytes, or null; returns its id';

