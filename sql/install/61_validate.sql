-- These overloads lose to (jsonb, jsonb) if either argument is jsonb and the other is untyped.  Two untyped arguments
-- resolve to (text, text).
CREATE FUNCTION outbox_validate(schema pg_catalog.anycompatible, payload pg_catalog.json)
RETURNS TABLE (path pg_catalog.text, error pg_catalog.text)
LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_validate(anycompatible, json) IS
    'List the ways in which a payload violates a JSON Schema; no rows if it is valid';

CREATE FUNCTION outbox_validate(schema pg_catalog.anycompatible, payload pg_catalog.text)
RETURNS TABLE (path pg_catalog.text, error pg_catalog.text)
LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_validate(anycompatible, text) IS
    'List the ways in which a payload violates a JSON Schema; no rows if it is valid';

CREATE FUNCTION outbox_validate(schema pg_catalog.text, payload pg_catalog.text)
RETURNS TABLE (path pg_catalog.text, error pg_catalog.text)
LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_validate(text, text) IS
    'List the ways in which a payload violates a JSON Schema; no rows if it is valid';

