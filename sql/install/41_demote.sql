CREATE FUNCTION outbox_demote(outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.void LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_demote(regclass) IS 'Make the outbox a copy, which sends nothing until it is adopted';

