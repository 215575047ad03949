CREATE FUNCTION outbox_private.topics()
RETURNS TABLE (outbox pg_catalog.regclass, topic pg_catalog.text, state pg_catalog.text,
               backlog pg_catalog.int8, delivered pg_catalog.int8, dead_letters pg_catalog.int8,
               attempts pg_catalog.int4, next_attempt pg_catalog.timestamptz, last_error pg_catalog.text,
               last_error_at pg_catalog.timestamptz, hint pg_catalog.text)
LANGUAGE c VOLATILE ROWS 20 AS 'MODULE_PATHNAME', 'outbox_topics';
COMMENT ON FUNCTION outbox_private.topics() IS 'The rows of outbox_topics';

CREATE VIEW @extschema@.outbox_topics AS SELECT * FROM outbox_private.topics();
GRANT SELECT ON @extschema@.outbox_topics TO PUBLIC;
COMMENT ON VIEW outbox_topics IS 'The topics that each outbox uses; reads every pending event';
COMMENT ON COLUMN outbox_topics.outbox IS 'The outbox';
COMMENT ON COLUMN outbox_topics.topic IS 'The topic';
COMMENT ON COLUMN outbox_topics.state IS 'held, degraded (it has dead letters), running, or a state of the whole outbox';
COMMENT ON COLUMN outbox_topics.backlog IS 'Its pending events';
COMMENT ON COLUMN outbox_topics.delivered IS
    'Its events that the broker has acknowledged since the server started';
COMMENT ON COLUMN outbox_topics.dead_letters IS 'Its dead letters';
COMMENT ON COLUMN outbox_topics.attempts IS 'Failures in a row';
COMMENT ON COLUMN outbox_topics.next_attempt IS 'When a held topic is tried again';
COMMENT ON COLUMN outbox_topics.last_error IS 'The error that causes its state';
COMMENT ON COLUMN outbox_topics.last_error_at IS 'When that happened';
COMMENT ON COLUMN outbox_topics.hint IS 'What to do about its state';

