\echo Use "CREATE EXTENSION outbox" to load this file. \quit

CREATE SCHEMA outbox_private;
COMMENT ON SCHEMA outbox_private IS 'Storage and internals of the outbox extension';
GRANT USAGE ON SCHEMA outbox_private TO PUBLIC;

