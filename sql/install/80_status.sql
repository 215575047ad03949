-- The functions behind the views show each role only the outboxes that it may watch.

CREATE FUNCTION outbox_private.status()
RETURNS TABLE (outbox pg_catalog.regclass, state pg_catalog.text, backlog pg_catalog.int8,
               lag pg_catalog.interval, delivered pg_catalog.int8, dead_letters pg_catalog.int8,
               held_topics pg_catalog.int4, size pg_catalog.int8, retained_since pg_catalog.timestamptz,
               last_error pg_catalog.text, last_error_at pg_catalog.timestamptz, hint pg_catalog.text,
               pid pg_catalog.int4)
LANGUAGE c VOLATILE ROWS 5 AS 'MODULE_PATHNAME', 'outbox_status';
COMMENT ON FUNCTION outbox_private.status() IS 'The rows of outbox_status';

CREATE VIEW @extschema@.outbox_status AS SELECT * FROM outbox_private.status();
GRANT SELECT ON @extschema@.outbox_status TO PUBLIC;
COMMENT ON VIEW outbox_status IS 'How each outbox is doing, and what to do if it is not running';
COMMENT ON COLUMN outbox_status.outbox IS 'The outbox';
COMMENT ON COLUMN outbox_status.state IS
    'running, degraded, throttled, retrying, waiting, stopped, paused, disabled, copied, no cluster or standby';
COMMENT ON COLUMN outbox_status.backlog IS 'Committed events that are pending, parked ones included';
COMMENT ON COLUMN outbox_status.lag IS 'The age of the oldest pending event';
COMMENT ON COLUMN outbox_status.delivered IS 'Events that the broker has acknowledged, ever';
COMMENT ON COLUMN outbox_status.dead_letters IS 'Events that wait for outbox_retry() or outbox_discard()';
COMMENT ON COLUMN outbox_status.held_topics IS 'Topics whose events cannot go now';
COMMENT ON COLUMN outbox_status.size IS 'Bytes of storage';
COMMENT ON COLUMN outbox_status.retained_since IS 'No event from this time on has been removed';
COMMENT ON COLUMN outbox_status.last_error IS 'The error that causes the state; outbox_history has past ones';
COMMENT ON COLUMN outbox_status.last_error_at IS 'When that happened';
COMMENT ON COLUMN outbox_status.hint IS 'What to do; null if the state is running';
COMMENT ON COLUMN outbox_status.pid IS 'The process of the relay, if one is running';

CREATE FUNCTION outbox_private.history()
RETURNS TABLE (outbox pg_catalog.regclass, at pg_catalog.timestamptz, action pg_catalog.text,
               topic pg_catalog.text, role pg_catalog.name, detail pg_catalog.text)
LANGUAGE c VOLATILE ROWS 100 AS 'MODULE_PATHNAME', 'outbox_history';
COMMENT ON FUNCTION outbox_private.history() IS 'The rows of outbox_history';

CREATE VIEW @extschema@.outbox_history AS SELECT * FROM outbox_private.history();
GRANT SELECT ON @extschema@.outbox_history TO PUBLIC;
COMMENT ON VIEW outbox_history IS 'The latest failures, recoveries and administrative actions of each outbox';
COMMENT ON COLUMN outbox_history.outbox IS 'The outbox';
COMMENT ON COLUMN outbox_history.at IS 'When it happened';
COMMENT ON COLUMN outbox_history.action IS 'What happened';
COMMENT ON COLUMN outbox_history.topic IS 'The topic concerned, if any';
COMMENT ON COLUMN outbox_history.role IS 'Who did it; null for a background worker';
COMMENT ON COLUMN outbox_history.detail IS 'The error, or what was changed';

CREATE FUNCTION outbox_private.workers()
RETURNS TABLE (database pg_catalog.name, outbox pg_catalog.text, state pg_catalog.text,
               backlog pg_catalog.int8, lag pg_catalog.interval, pid pg_catalog.int4)
LANGUAGE c VOLATILE ROWS 5 AS 'MODULE_PATHNAME', 'outbox_workers';
COMMENT ON FUNCTION outbox_private.workers() IS 'The rows of outbox_workers';

CREATE VIEW @extschema@.outbox_workers AS SELECT * FROM outbox_private.workers();
GRANT SELECT ON @extschema@.outbox_workers TO PUBLIC;
COMMENT ON VIEW outbox_workers IS 'The relays of all databases, as they last reported';
COMMENT ON COLUMN outbox_workers.database IS 'The database';
COMMENT ON COLUMN outbox_workers.outbox IS 'The qualified name of the outbox';
COMMENT ON COLUMN outbox_workers.state IS 'As in outbox_status';
COMMENT ON COLUMN outbox_workers.backlog IS 'Pending events';
COMMENT ON COLUMN outbox_workers.lag IS 'The age of the oldest pending event';
COMMENT ON COLUMN outbox_workers.pid IS 'The process of the relay, if one is running';

CREATE FUNCTION outbox_private.settings()
RETURNS TABLE (outbox pg_catalog.regclass, name pg_catalog.text, value pg_catalog.text,
               default_value pg_catalog.text, description pg_catalog.text)
LANGUAGE c VOLATILE ROWS 20 AS 'MODULE_PATHNAME', 'outbox_list_settings';
COMMENT ON FUNCTION outbox_private.settings() IS 'The rows of outbox_settings';

CREATE VIEW @extschema@.outbox_settings AS SELECT * FROM outbox_private.settings();
GRANT SELECT ON @extschema@.outbox_settings TO PUBLIC;
COMMENT ON VIEW outbox_settings IS 'The settings of each outbox; change them with outbox_alter()';
COMMENT ON COLUMN outbox_settings.outbox IS 'The outbox';
COMMENT ON COLUMN outbox_settings.name IS 'The setting';
COMMENT ON COLUMN outbox_settings.value IS 'Its value; null for none';
COMMENT ON COLUMN outbox_settings.default_value IS 'Its value unless it is set';
COMMENT ON COLUMN outbox_settings.description IS 'What it means';

