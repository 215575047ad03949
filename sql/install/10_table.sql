CREATE FUNCTION outbox_private.table_handler() RETURNS pg_catalog.fdw_handler
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_table_handler';
COMMENT ON FUNCTION outbox_private.table_handler() IS 'Implements INSERT, COPY, SELECT and TRUNCATE on outboxes';

CREATE FUNCTION outbox_private.table_validator(pg_catalog.text[], pg_catalog.oid) RETURNS pg_catalog.void
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'outbox_table_validator';
COMMENT ON FUNCTION outbox_private.table_validator(pg_catalog.text[], pg_catalog.oid) IS
    'Checks the settings of an outbox';

CREATE FOREIGN DATA WRAPPER outbox HANDLER outbox_private.table_handler VALIDATOR outbox_private.table_validator;
COMMENT ON FOREIGN DATA WRAPPER outbox IS 'The outbox table type';

CREATE SERVER outbox FOREIGN DATA WRAPPER outbox;
COMMENT ON SERVER outbox IS 'Every outbox is a foreign table of this server; USAGE allows outbox_create()';

CREATE FUNCTION outbox_private.before_drop() RETURNS pg_catalog.event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_before_drop';
COMMENT ON FUNCTION outbox_private.before_drop() IS 'Lets a restored outbox be dropped without CASCADE';

CREATE FUNCTION outbox_private.after_drop() RETURNS pg_catalog.event_trigger
LANGUAGE c AS 'MODULE_PATHNAME', 'outbox_after_drop';
COMMENT ON FUNCTION outbox_private.after_drop() IS 'Drops the storage of outboxes that were dropped';

CREATE EVENT TRIGGER outbox_before_drop ON ddl_command_start
WHEN tag IN ('DROP FOREIGN TABLE', 'DROP SCHEMA', 'DROP OWNED', 'DROP EXTENSION')
EXECUTE FUNCTION outbox_private.before_drop();
COMMENT ON EVENT TRIGGER outbox_before_drop IS 'Lets a restored outbox be dropped without CASCADE';

CREATE EVENT TRIGGER outbox_after_drop ON sql_drop
WHEN tag IN ('DROP FOREIGN TABLE', 'DROP SCHEMA', 'DROP OWNED', 'DROP EXTENSION')
EXECUTE FUNCTION outbox_private.after_drop();
COMMENT ON EVENT TRIGGER outbox_after_drop IS 'Drops the storage of outboxes that were dropped';

-- Under session_replication_role = replica too.
ALTER EVENT TRIGGER outbox_before_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER outbox_after_drop ENABLE ALWAYS;

