-- An untyped argument fits json as well as jsonb, so overloads that differed only in "headers" would make a call with
-- one ambiguous.  PostgreSQL prefers text to this domain, and so chooses the overloads below only for a json.
CREATE DOMAIN outbox_private.fallback_text AS pg_catalog.text;
COMMENT ON DOMAIN outbox_private.fallback_text IS 'Text, in an overload that applies only if no other does';
GRANT USAGE ON DOMAIN outbox_private.fallback_text TO PUBLIC;

CREATE FUNCTION outbox_emit(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.jsonb, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_jsonb';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, outbox_private.fallback_text, jsonb, json, uuid, text, regclass) IS
    'Emit an event whose headers are json; returns its id';

CREATE FUNCTION outbox_emit(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.json, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_json';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, outbox_private.fallback_text, json, json, uuid, text, regclass) IS
    'Emit an event whose headers are json; returns its id';

CREATE FUNCTION outbox_emit(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.text, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_text';
COMMENT ON FUNCTION outbox_emit(text, anycompatible, outbox_private.fallback_text, text, json, uuid, text, regclass) IS
    'Emit an event whose headers are json; returns its id';

CREATE FUNCTION outbox_emit_bytes(
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.bytea, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_bytes';
COMMENT ON FUNCTION outbox_emit_bytes(text, anycompatible, outbox_private.fallback_text, bytea, json, uuid, text, regclass) IS
    'Emit an event whose headers are json; returns its id';

CREATE FUNCTION outbox_schedule(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.jsonb, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_jsonb';
COMMENT ON FUNCTION outbox_schedule(timestamptz, text, anycompatible, outbox_private.fallback_text, jsonb, json, uuid, text, regclass) IS
    'Schedule an event whose headers are json; returns its id';

CREATE FUNCTION outbox_schedule(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.json, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_json';
COMMENT ON FUNCTION outbox_schedule(timestamptz, text, anycompatible, outbox_private.fallback_text, json, json, uuid, text, regclass) IS
    'Schedule an event whose headers are json; returns its id';

CREATE FUNCTION outbox_schedule(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.text, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_text';
COMMENT ON FUNCTION outbox_schedule(timestamptz, text, anycompatible, outbox_private.fallback_text, text, json, uuid, text, regclass) IS
    'Schedule an event whose headers are json; returns its id';

CREATE FUNCTION outbox_schedule_bytes(
    deliver_at pg_catalog.timestamptz,
    aggregate_type pg_catalog.text, aggregate_id pg_catalog.anycompatible, event_type outbox_private.fallback_text,
    payload pg_catalog.bytea, headers pg_catalog.json, id pg_catalog.uuid DEFAULT NULL,
    topic pg_catalog.text DEFAULT NULL, outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.uuid LANGUAGE c VOLATILE PARALLEL UNSAFE AS 'MODULE_PATHNAME', 'outbox_emit_scheduled_bytes';
COMMENT ON FUNCTION outbox_schedule_bytes(timestamptz, text, anycompatible, outbox_private.fallback_text, bytea, json, uuid, text, regclass) IS
    'Schedule an event whose headers are json; returns its id';

