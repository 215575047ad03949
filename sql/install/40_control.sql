CREATE FUNCTION outbox_wait(timeout interval DEFAULT '30 s', outbox pg_catalog.regclass DEFAULT NULL)
RETURNS boolean LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_wait(interval, regclass) IS
    'Wait until all that is committed now is delivered or dead; false if the time runs out';

CREATE FUNCTION outbox_pause(outbox pg_catalog.regclass DEFAULT NULL)
RETURNS pg_catalog.void LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_pause(regclass) IS 'Stop sending; emitting goes on';

CREATE FUNCTION outbox_resume(outbox pg_catalog.regclass DEFAULT NULL, adopt boolean DEFAULT false)
RETURNS pg_catalog.void LANGUAGE c VOLATILE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION outbox_resume(regclass, boolean) IS
    'Send again and end any back-off; with adopt, let a restored or replicated copy send';

