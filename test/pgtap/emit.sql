-- What outbox_emit() and outbox_emit_bytes() store, and when.
SELECT no_plan();
SELECT outbox_create();

CREATE FUNCTION event(event_id uuid) RETURNS outbox_log LANGUAGE sql AS 'SELECT * FROM outbox_log WHERE id = event_id';
CREATE FUNCTION key_of(key anycompatible) RETURNS text LANGUAGE sql
AS $$SELECT (event(outbox_emit('order', key, 'Placed', '{}'))).aggregate_id$$;
CREATE FUNCTION emit(number int) RETURNS uuid LANGUAGE sql AS $$SELECT outbox_emit('order', number, 'Placed', '{}')$$;
CREATE FUNCTION numbers() RETURNS int[] LANGUAGE sql AS 'SELECT ARRAY(SELECT aggregate_id::int FROM outbox_log)';

SELECT outbox_emit('Order', 42, 'Placed', '{"total": 9.90}') AS id \gset
SELECT results_eq(
    'SELECT id, aggregate_type, aggregate_id, event_type, payload, headers, topic, status, processed_at, publish_attempts
     FROM outbox_log',
    format($$VALUES (%L::uuid, 'Order', '42', 'Placed', '{"total": 9.90}'::jsonb, NULL::jsonb, 'outbox.event.Order',
                     'pending', NULL::timestamptz, 0)$$, :'id'),
    'a committed event is pending');
SELECT matches(:'id'::text, '^.{14}7.{4}[89ab]', 'its id is a UUIDv7');
SELECT is(outbox_emit('order', 1, 'Placed', '{}', id => :'id'), :'id', 'an id can be given, even twice');

-- Keys
CREATE DOMAIN day AS date;
CREATE TYPE colour AS ENUM ('red');
SET DateStyle = 'German';
SET TimeZone = 'Asia/Tokyo';
SET IntervalStyle = 'iso_8601';
SET extra_float_digits = -10;
SELECT is(got, expected, 'key: ' || what) FROM (VALUES
    (key_of(NULL::int), NULL, 'NULL'),
    (key_of(''::text), '', 'empty'),
    (key_of(-9223372036854775807), '-9223372036854775807', 'bigint'),
    (key_of(1.10), '1.10', 'numeric'),
    (key_of(pi()), '3.141592653589793', 'float'),
    (key_of(true), 'true', 'boolean'),
    (key_of('ab'::char(5)), 'ab', 'char'),
    (key_of('red'::colour), 'red', 'enum'),
    (key_of('A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid), 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'uuid'),
    (key_of('2024-02-01'::day), '2024-02-01', 'a domain over date'),
    (key_of('2024-02-01 09:00'::timestamptz), '2024-02-01 00:00:00+00', 'timestamptz'),
    (key_of('90 min'::interval), '01:30:00', 'interval'),
    (key_of(ROW(1, 'a')), '(1,a)', 'a row'),
    (key_of('"a"'::jsonb), 'a', 'a JSON string'),
    (key_of('null'::json), NULL, 'JSON null'),
    (key_of('abc'::bytea), 'abc', 'bytes that are text'),
    (key_of('\x00ff'::bytea), '\x00ff', 'bytes that are not')) keys (got, expected, what);
SELECT is(current_setting('TimeZone'), 'Asia/Tokyo', 'the session keeps its settings');
RESET ALL;
SELECT key_of('\x00ff'::text);
SELECT is(count(*), 2::bigint, 'a key in hex finds the bytes and the text') FROM outbox_log WHERE aggregate_id = '\x00ff';

-- Payloads
CREATE TABLE payloads AS SELECT unnest(ARRAY['[1]', '[]', '"s"', '"{"', '{"n":1e400}', '123456789012345678901234567890',
    '1.10', '{"b":null, "a":1, "a":2}', E' {}\r\n', repeat('[', 500) || repeat(']', 500)]) AS payload;
SELECT is((event(outbox_emit('order', 1, 'Placed', payload))).payload_bytes, payload::bytea,
          'text is kept as written: ' || to_json(left(payload, 30))) FROM payloads;
SELECT is((event(outbox_emit('order', 1, 'Placed', payload::json))).payload_bytes, payload::bytea,
          'json is kept as written: ' || to_json(left(payload, 30))) FROM payloads;
SELECT is((event(outbox_emit('order', 1, 'Placed', payload::jsonb))).payload::text, payload::jsonb::text,
          'jsonb comes back: ' || to_json(left(payload, 30))) FROM payloads;

SELECT ok(event.payload IS NULL AND event.payload_bytes = bytes, 'no jsonb form, but the bytes: ' || what)
FROM (VALUES (''::bytea, 'empty'), ('\x00', 'a zero'), ('\x22ff22', 'not UTF-8'), ('{', 'not JSON'),
             ('"\\u0000"', 'an escaped zero'), ('"\\ud800"', 'half a pair'), ('1e1000000', 'a huge number'),
             (repeat('[', 900000)::bytea, 'deep nesting')) payloads (bytes, what),
     event(outbox_emit_bytes('order', 1, 'Placed', bytes));
SELECT is((event(outbox_emit_bytes('order', 1, 'Placed', NULL))).payload_bytes, NULL, 'bytes can be NULL');
SELECT outbox_alter('{"tombstones": true}');
SELECT ok(event.id IS NOT NULL AND event.payload_bytes IS NULL, 'a tombstone from ' || quote_nullable(given))
FROM unnest(ARRAY[NULL, 'null']) given, event(outbox_emit('order', 1, 'Gone', given));

-- Headers and topics
SELECT is((event(outbox_emit('order', 1, 'Placed', '{}', '{"s": "x", "n": 1.50, "b": true, "none": null, "": ""}'))).headers,
          '{"s": "x", "n": "1.50", "b": "true", "none": null, "": ""}', 'header values are text or null');
SELECT is((event(outbox_emit('order', 1, 'Placed', '{}', topic => ''))).topic, 'outbox.event.order',
          'an empty topic is the default');
SELECT is(length((event(outbox_emit(NULL, 1, NULL, '{}', topic => repeat('x', 249)))).topic), 249,
          'with a topic, no type is needed');
SELECT outbox_alter('{"topic": "{database}.{schema}.{aggregate_type}.{event_type}"}');
SELECT is((event(emit(1))).topic, 'pgtap.public.order.Placed', 'placeholders are filled in');
SELECT is(topic, 'outbox.event.Order', 'earlier events keep their topic') FROM outbox_log LIMIT 1;

-- Transactions
TRUNCATE outbox_log;
BEGIN;
SELECT emit(1);
ROLLBACK;
SELECT is(numbers(), '{}', 'a rollback leaves nothing');

BEGIN;
SELECT emit(1);
SAVEPOINT outer_point;
SELECT emit(2);
SAVEPOINT inner_point;
SELECT emit(3);
RELEASE inner_point;
ROLLBACK TO outer_point;
SELECT emit(4);
SAVEPOINT kept;
SELECT emit(5);
DO $$BEGIN PERFORM emit(6); RAISE division_by_zero; EXCEPTION WHEN division_by_zero THEN PERFORM emit(7); END$$;
SELECT is(numbers(), '{1,4,5,7}', 'savepoints and exception blocks take back their own events');
SELECT ok(bool_and(position IS NULL AND status = 'uncommitted' AND created_at = now()), 'which are uncommitted')
FROM outbox_log;
COMMIT;
SELECT is(numbers(), '{1,4,5,7}', 'and the same are committed');

TRUNCATE outbox_log;
BEGIN;
SET LOCAL work_mem = '64kB';
SELECT count(emit(n)) FROM generate_series(1, 3000) n;
SAVEPOINT spilled;
SELECT count(emit(0)) FROM generate_series(1, 3000);
ROLLBACK TO spilled;
SELECT count(emit(n)) FROM generate_series(3001, 5000) n;
SELECT is(ARRAY(SELECT aggregate_id::int FROM outbox_log ORDER BY position DESC), ARRAY(SELECT generate_series(5000, 1, -1)),
          'events past work_mem can be read backward');
COMMIT;
SELECT is(numbers(), ARRAY(SELECT generate_series(1, 5000)), 'and follow savepoints');

TRUNCATE outbox_log;
CREATE PROCEDURE commit_odd_numbers() LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..5 LOOP
        PERFORM emit(n);
        IF n % 2 = 1 THEN COMMIT; ELSE ROLLBACK; END IF;
    END LOOP;
END $$;
CALL commit_odd_numbers();
SELECT is(numbers(), '{1,3,5}', 'a procedure commits and rolls back events');
DO $$
DECLARE
    n int;
BEGIN
    PERFORM emit(7);
    FOR n IN SELECT aggregate_id FROM outbox_log LOOP
        PERFORM emit(n * 10);
        COMMIT;
    END LOOP;
END $$;
SELECT is(numbers(), '{1,3,5,7,10,30,50,70}', 'even in a loop over the outbox');

TRUNCATE outbox_log;
CREATE TABLE orders (id int);
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM emit(NEW.id * TG_ARGV[0]::int); RETURN NEW; END';
CREATE TRIGGER at_once AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce(1);
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce(10);
BEGIN;
INSERT INTO orders VALUES (1), (2);
SELECT emit(3);
COMMIT;
SELECT is(numbers(), '{1,2,3,10,20}', 'triggers emit, deferred ones too');

-- Several outboxes
TRUNCATE outbox_log;
CREATE SCHEMA tenant;
SELECT outbox_create('audit'), outbox_create('tenant.outbox_log');
BEGIN;
SELECT outbox_emit('order', 1, 'Placed', '{}', outbox => 'audit');
SET LOCAL search_path = tenant, public;
SELECT emit(2);
SET LOCAL search_path = '';
SELECT public.outbox_emit('order', 3, 'Placed', '{}');
SET LOCAL outbox.default_table = ' Public.Audit ';
SELECT public.outbox_emit('order', 4, 'Placed', '{}');
COMMIT;
SELECT is(ARRAY(SELECT aggregate_id FROM audit), '{1,4}', 'the argument and the setting choose an outbox');
SELECT is(ARRAY(SELECT aggregate_id FROM tenant.outbox_log), '{2}', 'search_path does');
SELECT is(numbers(), '{3}', 'and the extension''s schema comes last');

SELECT * FROM finish();
