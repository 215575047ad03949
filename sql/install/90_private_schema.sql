
CREATE FUNCTION outbox_private.guard_private_schema() RETURNS pg_catalog.event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_guard_private_schema';
COMMENT ON FUNCTION outbox_private.guard_private_schema() IS
    'Removes grants and triggers from private tables, and refuses rules and expressions on them';

CREATE EVENT TRIGGER outbox_guard_private_schema ON ddl_command_end
WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE TRIGGER', 'CREATE INDEX', 'CREATE RULE', 'CREATE STATISTICS',
             'GRANT', 'ALTER SCHEMA')
EXECUTE FUNCTION outbox_private.guard_private_schema();
ALTER EVENT TRIGGER outbox_guard_private_schema ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER outbox_guard_private_schema IS 'Keeps the schema outbox_private private';
