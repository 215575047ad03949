\i test/refusal.sql
CREATE EXTENSION outbox;

-- No outbox
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', '{}')$$);
CREATE SCHEMA shop;
SELECT outbox_create('shop.outbox_log');
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', '{}')$$);
SELECT outbox_drop('shop.outbox_log');
DROP SCHEMA shop;
SELECT outbox_create();
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', '{}', outbox => 'pg_class')$$);
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', '{}', outbox => 1::regclass)$$);
SELECT pg_temp.refusal($$SET outbox.default_table = 'a.b.c'$$);

-- Topics
SELECT pg_temp.refusal(format($$SELECT outbox_emit(%L, 1, 'Placed', '{}')$$, name))
FROM unnest(ARRAY['a b', 'a/b', '$1', '', NULL]) name;
SELECT pg_temp.refusal(format($$SELECT outbox_emit('order', 1, 'Placed', '{}', topic => %L)$$, name))
FROM unnest(ARRAY['.', '..', '__consumer_offsets', 'outbox.cursor.x', repeat('x', 250)]) name;
SELECT outbox_alter('{"allowed_topics": "shop[.].*"}');
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', '{}', topic => 'workshop.order')$$);
SELECT outbox_alter('{"allowed_topics": null}');

-- Payloads, of which no message quotes a word
SELECT pg_temp.refusal(format($$SELECT outbox_emit('order', 1, 'Placed', %L)$$, payload))
FROM unnest(ARRAY['{"card": secret}', '{"secret": 1} x', '', ' null ', NULL, '"{\"secret\": 1}"']) payload;
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', 'null'::jsonb)$$);
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', to_json('[1]'::text))$$);
SELECT pg_temp.refusal($$SELECT outbox_emit_bytes('order', 1, 'Placed', repeat('x', 1000000)::bytea)$$);
SELECT left(pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', repeat('[', 900000))$$), 32);

-- Headers
SELECT pg_temp.refusal(format($$SELECT outbox_emit('order', 1, 'Placed', '{}', %L)$$, headers))
FROM unnest(ARRAY['["a"]', '"{}"', '{"id": "x"}']) headers;

-- Read-only transactions
BEGIN READ ONLY;
SELECT pg_temp.refusal($$SELECT outbox_emit('order', 1, 'Placed', '{}')$$);
SELECT pg_temp.refusal($$INSERT INTO outbox_log (aggregate_type, payload) VALUES ('order', '{}')$$);
COMMIT;

-- INSERT
SELECT pg_temp.refusal($$INSERT INTO outbox_log (aggregate_type) VALUES ('order')$$);
SELECT pg_temp.refusal($$INSERT INTO outbox_log (payload) VALUES ('{}')$$);
SELECT pg_temp.refusal($$INSERT INTO outbox_log (aggregate_type, payload) VALUES ('order', '"{}"')$$);
SELECT pg_temp.refusal($$INSERT INTO outbox_log (aggregate_type, payload, payload_bytes) VALUES ('order', '[1]', '[2]')$$);

-- None of that left an event.
SELECT count(*) FROM outbox_log;

-- UPDATE and DELETE fail only if they match a row.
SELECT outbox_emit('order', 1, 'Placed', '{}') IS NOT NULL;
UPDATE outbox_log SET status = 'delivered' WHERE aggregate_id = '2';
DELETE FROM outbox_log WHERE aggregate_id = '2';
SELECT pg_temp.refusal($$UPDATE outbox_log SET status = 'delivered'$$);
SELECT pg_temp.refusal($$DELETE FROM outbox_log RETURNING id$$);

SET client_min_messages = error;
DROP EXTENSION outbox CASCADE;
