-- What outbox_schedule() and outbox_schedule_bytes() check and store.
SELECT no_plan();
SELECT outbox_create();

CREATE FUNCTION schedule(number int, deliver_at timestamptz DEFAULT '2999-01-01') RETURNS uuid LANGUAGE sql
AS $$SELECT outbox_schedule(deliver_at, 'order', number, 'Placed', '{}')$$;
CREATE FUNCTION list_numbers() RETURNS int[] LANGUAGE sql
AS 'SELECT ARRAY(SELECT aggregate_id::int FROM outbox_scheduled)';

SELECT outbox_schedule('2999-01-01', 'Order', 42, 'Placed', '{"total": 9.90}', '{"tenant": "a"}') AS id \gset
SELECT results_eq(
    'SELECT outbox, id, aggregate_type, aggregate_id, event_type, payload, headers, topic, deliver_at,
            created_at BETWEEN pg_postmaster_start_time() AND now()
     FROM outbox_scheduled',
    format($$VALUES ('outbox_log'::regclass, %L::uuid, 'Order', '42', 'Placed', '{"total": 9.90}'::jsonb,
                     '{"tenant": "a"}'::jsonb, 'outbox.event.Order', '2999-01-01'::timestamptz, true)$$, :'id'),
    'a committed event is listed');
SELECT is_empty('TABLE outbox_log', 'it is not in the outbox');
SELECT ok(outbox_wait('0'), 'outbox_wait() does not wait for it');
TRUNCATE outbox_log;

-- Arguments
SELECT outbox_create('other');
SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', '{"a":1}'::jsonb),
       outbox_schedule('2999-01-01', 'order', 2, 'Placed', '{"a":1}'::json, topic => 'named'),
       outbox_schedule('2999-01-01', 'order', 3, 'Placed', '{"a":  1}'::text, id => :'id'),
       outbox_schedule_bytes('2999-01-01', 'order', '\xff'::bytea, 'Placed', '\x00', outbox => 'other');
SELECT set_eq(
    'SELECT outbox::text, aggregate_id, payload_bytes, topic, id = ' || quote_literal(:'id') || ' FROM outbox_scheduled',
    $$VALUES ('outbox_log', '1', '{"a": 1}'::bytea, 'outbox.event.order', false),
             ('outbox_log', '2', '{"a":1}', 'named', false),
             ('outbox_log', '3', '{"a":  1}', 'outbox.event.order', true),
             ('other', '\xff', '\x00', 'outbox.event.order', false)$$,
    'each payload type and named argument');
TRUNCATE outbox_log, other;

-- Times
SELECT schedule(1, now()), schedule(2, '1970-01-01'), schedule(3, '-infinity'), schedule(4, '294276-12-31');
SELECT is(ARRAY(SELECT aggregate_id::int FROM outbox_log), '{1, 2, 3}', 'a time up to now() is a plain emit');
SELECT is(list_numbers(), '{4}', 'the last finite date can be scheduled');
SELECT throws_ok('SELECT schedule(1, NULL)', '22004', 'deliver_at must not be null');
SELECT throws_ok($$SELECT schedule(1, 'infinity')$$, '22008', 'cannot schedule an event for "infinity"');
TRUNCATE outbox_log;

-- Transactions
BEGIN;
SELECT schedule(1);
SAVEPOINT first;
SELECT schedule(2);
SELECT is(outbox_erase('order', 1), 1::bigint, 'an uncommitted event can be erased');
SELECT list_numbers() AS after_erasure \gset
ROLLBACK TO first;
SELECT schedule(3);
SELECT list_numbers() AS after_rollback \gset
COMMIT;
SELECT is(:'after_erasure'::int[], '{2}', 'a transaction sees its erasure');
SELECT is(:'after_rollback'::int[], '{1, 3}', 'a savepoint undoes the erasure and the event');
BEGIN;
SELECT schedule(4), outbox_erase('order', 3);
ROLLBACK;
SELECT is(list_numbers(), '{1, 3}', 'only what was committed is stored');
SELECT is(outbox_erase('invoice', 1), 0::bigint, 'an erasure leaves other aggregate types');
TRUNCATE outbox_log;

-- The checks of an emit
SELECT outbox_register_schema('Paid', '{"required": ["total"]}');
SELECT outbox_alter('{"allowed_topics": "outbox\\..*", "max_event_size": 1000}');
SELECT throws_ok($$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Paid', '{}')$$, '23514', NULL, 'a contract');
SELECT throws_ok($$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', 'text')$$, '22P02', NULL, 'JSON');
SELECT throws_like($$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', '{}', topic => 'forbidden')$$,
                   '%"forbidden"%', 'allowed_topics');
SELECT throws_ok($$SELECT outbox_schedule_bytes('2999-01-01', 'order', 1, 'Placed', repeat('x', 1001)::bytea)$$,
                 '54000', 'event is too large');
SELECT throws_ok($$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', '{}') OFFSET 1$$,
                 '0A000', 'outbox_schedule() is not allowed in a SELECT with OFFSET');
SELECT throws_ok('SET LOCAL transaction_read_only = on; SELECT schedule(1)',
                 '25006', 'cannot emit an event in a read-only transaction');

SET outbox.traceparent = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';
SELECT outbox_schedule('2999-01-01', 'order', 1, 'Paid', '{"total": 1}');
SELECT is(headers, jsonb_build_object('schema_version', '1', 'traceparent', current_setting('outbox.traceparent')),
          'the version of the contract and the trace context are stored')
FROM outbox_scheduled;

SELECT finish();
