CREATE FUNCTION outbox_check()
RETURNS TABLE (outbox pg_catalog.regclass, item pg_catalog.text, ok boolean, detail pg_catalog.text,
               hint pg_catalog.text)
LANGUAGE c VOLATILE ROWS 20 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_check() IS
    'Open a new connection to the cluster, and list what would keep events from arriving, with the remedy';

CREATE FUNCTION outbox_metrics()
RETURNS TABLE (name pg_catalog.text, labels pg_catalog.jsonb, value pg_catalog.float8, type pg_catalog.text,
               help pg_catalog.text)
LANGUAGE c VOLATILE ROWS 100 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_metrics() IS 'Counters, gauges and a histogram of each outbox, for Prometheus';

