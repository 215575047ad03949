-- An outbox as a table: INSERT, COPY, SELECT, TRUNCATE, triggers and views.
SELECT no_plan();
SELECT outbox_create();
CREATE FUNCTION keys() RETURNS text[] LANGUAGE sql AS 'SELECT ARRAY(SELECT aggregate_id FROM outbox_log)';

BEGIN;
SELECT results_eq(
    $$INSERT INTO outbox_log VALUES (NULL, 'order', '1', 'Placed', '{"a": 1}', NULL, 'null', '', 7, '2000-01-01', 'dead', now(), 9)
      RETURNING id IS NOT NULL, payload, headers, topic, position, created_at, status, processed_at, publish_attempts$$,
    $$VALUES (true, '{"a": 1}'::jsonb, NULL::jsonb, 'outbox.event.order', NULL::bigint, now(), 'uncommitted',
              NULL::timestamptz, 0)$$,
    'NULL and an empty topic mean the default, and the last five columns are ignored');
INSERT INTO outbox_log (aggregate_type, payload, headers) VALUES ('order', '[2]', '{"h": 1}') RETURNING outbox_log AS returned \gset
SELECT is(outbox_log::text, :'returned', 'RETURNING gives what SELECT gives') FROM outbox_log WHERE payload = '[2]';
ROLLBACK;

CREATE FUNCTION stored(document jsonb, bytes bytea) RETURNS bytea LANGUAGE sql
AS $$INSERT INTO outbox_log (aggregate_type, payload, payload_bytes) VALUES ('order', $1, $2) RETURNING payload_bytes$$;
SELECT is(stored(given::jsonb, bytes::bytea), expected::bytea, format('payload %L with bytes %L', given, bytes)) FROM (VALUES
    ('1', NULL, '1'), ('1', '', '1'), ('{}', '', '{}'),
    (NULL, 'x', 'x'), ('null', 'x', 'x'), ('{}', 'x', 'x'), ('""', 'x', 'x'), (NULL, '', ''),
    ('{"a": 1}', '{ "a" : 1 }', '{ "a" : 1 }')) cases (given, bytes, expected);

SELECT outbox_create('other');
INSERT INTO other SELECT * FROM outbox_log;
SELECT results_eq('SELECT id, payload_bytes, topic FROM other', 'SELECT id, payload_bytes, topic FROM outbox_log',
                  'rows that were read can be inserted again');

TRUNCATE outbox_log;
COPY outbox_log (aggregate_type, aggregate_id, payload) FROM STDIN (FORMAT csv);
order,1,"{""a"": 1}"
order,"",[]
order,,2
\.
SELECT is(keys(), '{1,"",NULL}', 'COPY emits, and keeps NULL and empty apart');

TRUNCATE outbox_log;
BEGIN;
SET LOCAL session_replication_role = replica;
INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'a', '{}') ON CONFLICT DO NOTHING;
COMMIT;
SELECT is(keys(), '{a}', 'a replica session emits too');

BEGIN;
INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'b', '{}');
DECLARE earlier CURSOR FOR SELECT aggregate_id FROM outbox_log;
INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) SELECT 'order', upper(aggregate_id), '{}' FROM outbox_log;
SELECT is(keys(), '{a,b,A,B}', 'a statement does not read what it emits');
SELECT results_eq('earlier'::refcursor, ARRAY['a', 'b'], 'nor a cursor what came after it');
SELECT is(ARRAY(SELECT aggregate_id FROM outbox_log ORDER BY position DESC), '{B,A,b,a}', 'backward, the latest is first');
SELECT is(ARRAY(SELECT aggregate_id FROM outbox_log ORDER BY position NULLS FIRST), '{b,A,B,a}', 'NULLS FIRST');
SELECT is(ARRAY(SELECT aggregate_id FROM outbox_log ORDER BY position DESC NULLS LAST), '{a,B,A,b}', 'NULLS LAST');
SELECT is(ARRAY(SELECT (SELECT status FROM outbox_log WHERE aggregate_id = key ORDER BY position DESC LIMIT 1)
                FROM unnest('{b,a,NULL,c,B}'::text[]) key),
          '{uncommitted,pending,NULL,NULL,uncommitted}', 'a subquery starts afresh for each row');
COMMIT;

BEGIN;
SELECT id FROM outbox_log WHERE processed_at IS NULL LIMIT 1;
SELECT is_empty($$SELECT relation::regclass FROM pg_locks WHERE pid = pg_backend_pid()
                  AND relation::regclass::text ~ '_(log|journal)_\d'$$, 'a finished scan holds no segment');
COMMIT;

BEGIN;
INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'c', '{}');
SAVEPOINT before_truncate;
TRUNCATE outbox_log;
SELECT keys() AS emptied \gset
ROLLBACK TO before_truncate;
SELECT is(:'emptied'::text[], '{}', 'TRUNCATE removes committed events and the transaction''s own');
SELECT is(keys(), '{a,b,A,B,c}', 'and can be rolled back');
TRUNCATE outbox_log, other;
INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'd', '{}');
COMMIT;
SELECT is(keys(), '{d}', 'what is emitted after it is committed');

TRUNCATE outbox_log;
DO $$BEGIN FOR n IN 1..300 LOOP PERFORM outbox_emit('order', n, 'Placed', '{}'); COMMIT; END LOOP; END$$;
CREATE FUNCTION log_rows_read() RETURNS numeric LANGUAGE sql
AS $$SELECT sum(idx_tup_fetch + seq_tup_read) FROM pg_stat_xact_user_tables WHERE relname ~ '_log_\d$'$$;
CREATE FUNCTION rows_read_by(clauses text) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
    earlier numeric := log_rows_read();
BEGIN
    EXECUTE 'SELECT id FROM outbox_log ' || clauses;
    RETURN log_rows_read() - earlier;
END $$;
SELECT is(rows_read_by(''), 300::numeric, 'a whole scan reads each row once');
SELECT cmp_ok(rows_read_by(clauses), '<', 20::numeric, 'little is read for ' || what)
FROM outbox_log early, outbox_log late, LATERAL (VALUES
    ('WHERE position = ' || late.position, 'a position'),
    (format('WHERE created_at >= %L', late.created_at), 'recent events'),
    (format('WHERE created_at <= %L', early.created_at), 'old events'),
    ('WHERE status IN (''delivered'', ''dead'')', 'other statuses'),
    ('ORDER BY position DESC LIMIT 1', 'the latest event')) queries (clauses, what)
WHERE early.aggregate_id = '5' AND late.aggregate_id = '295';

-- Triggers and views
TRUNCATE outbox_log;
CREATE TABLE seen (id uuid, topic text);
CREATE FUNCTION skip_or_rekey() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.aggregate_id := upper(NEW.aggregate_id);
    RETURN CASE WHEN NEW.aggregate_id <> 'SKIP' THEN NEW END;
END $$;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen VALUES (NEW.id, NEW.topic); RETURN NULL; END';
CREATE TRIGGER before_row BEFORE INSERT ON outbox_log FOR EACH ROW EXECUTE FUNCTION skip_or_rekey();
CREATE TRIGGER after_row AFTER INSERT ON outbox_log FOR EACH ROW EXECUTE FUNCTION note();
INSERT INTO outbox_log (aggregate_type, aggregate_id, payload) VALUES ('order', 'a', '{}'), ('order', 'skip', '{}');
COPY outbox_log (aggregate_type, aggregate_id, payload) FROM STDIN (FORMAT csv);
order,b,{}
\.
SELECT is(keys(), '{A,B}', 'a BEFORE trigger changes or skips a row');
SELECT results_eq('TABLE seen', 'SELECT id, topic FROM outbox_log', 'an AFTER trigger sees the finished event');
SELECT outbox_emit('order', 'c', 'Placed', '{}');
SELECT is(keys(), '{A,B,c}', 'outbox_emit() fires no trigger');

CREATE VIEW order_events AS SELECT * FROM other WHERE topic = 'outbox.event.order' WITH CHECK OPTION;
SELECT lives_ok($$INSERT INTO order_events (aggregate_type, payload) VALUES ('order', '{}')$$, 'a view takes events');
SELECT throws_ok($$INSERT INTO order_events (aggregate_type, payload) VALUES ('invoice', '{}')$$, '44000', NULL,
                 'and checks the finished event');
SELECT is(count(*), 1::bigint, 'which is then not emitted') FROM other;

SELECT * FROM finish();
