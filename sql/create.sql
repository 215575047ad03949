\i test/refusal.sql
CREATE EXTENSION outbox;
CREATE FUNCTION pg_temp.options(outbox regclass) RETURNS SETOF text LANGUAGE sql
AS 'SELECT unnest(ftoptions) FROM pg_foreign_table WHERE ftrelid = outbox';

SELECT outbox_create();
SELECT attname, atttypid::regtype, col_description(attrelid, attnum)
FROM pg_attribute WHERE attrelid = 'outbox_log'::regclass AND attnum > 0 ORDER BY attnum;

-- Names are read as in SQL.
CREATE SCHEMA billing;
SELECT outbox_create(name) FROM unnest(ARRAY[' Events ', 'billing."My Outbox"', 'select', '"a@b; c"']) name;
SELECT pg_temp.refusal(format('SELECT outbox_create(%L)', name))
FROM unnest(ARRAY[NULL, '', '""', 'two words', 'a.b.c', 'missing.events', 'pg_temp.events']) name;

-- A name that is taken
SELECT pg_temp.refusal('SELECT outbox_create()');
SELECT outbox_create(settings => '{"retention": "1 hour"}', if_not_exists => true);
SELECT pg_temp.options('outbox_log');
CREATE TABLE billing.invoices ();
SELECT pg_temp.refusal($$SELECT outbox_create('billing.invoices', if_not_exists => true)$$);

-- Settings as people type them
SELECT outbox_create('typed', '{" Delivery ": "Exactly-Once", "ON-REJECT": " continue ", "tombstones": "Yes",
    "max event size": "2 MB", "indexes": "Aggregate_ID, id", "retention": " 7 days ", "archive": null,
    "create_topics": {"Partitions": 6.0, "replication-factor": "3", "config": {"retention.ms": -1, "a": "b"}}}');
SELECT pg_temp.options('typed') ORDER BY 1;

SELECT outbox_create('pasted', '{"maxEventSize": 2000000.0, "max_size": "1.5Gi", "format": "CloudEventsJson",
    "type_header": false, "time_header": "null", "validate": false, "allowed_topics": ["orders", " shop[.].+"],
    "createTopics": {"replication.factor": 3, "config": {" retention.ms": 1000.0, "cleanup.policy": " compact "}}}');
SELECT pg_temp.options('pasted') ORDER BY 1;
SELECT outbox_drop('pasted');

-- Altering merges, and null resets.
SELECT outbox_alter('{"delivery": null, "tombstones": false, "max_event_size": 5000, "indexes": []}', 'typed');
SELECT outbox_alter('{}', 'typed'), outbox_alter(NULL, 'typed');
SELECT pg_temp.options('typed') ORDER BY 1;

-- Bad settings
SELECT pg_temp.refusal(format('SELECT outbox_alter(%L)', settings)) FROM unnest(ARRAY[
    '[]', '"{}"', '{"retension": "1 day"}', '{"retention": 7}', '{"retention": "-1 day"}', '{"retention": "soon"}',
    '{"retention": 0, "Retention": 0}', '{"delivery": "at_most_once"}', '{"tombstones": "maybe"}',
    '{"max_event_size": "1 GB"}', '{"max_size": -1}', '{"topic": "{aggregate}"}', '{"topic": "a b"}',
    '{"allowed_topics": "("}', '{"indexes": ["topic"]}', '{"create_topics": {"partition": 3}}',
    '{"retention": "6M"}', '{"retention": [7]}', '{"max_event_size": "500.000"}', '{"time_header": true}',
    '{"allowed_topics": ["a", 1]}',
    '{"create_topics": {"partitions": 1.5}}', '{"type_header": "id"}', '{"cluster": ""}']) settings;
SELECT pg_temp.refusal($$SELECT outbox_create('bad', '{"format": "xml"}')$$), to_regclass('bad');

-- Settings are the table's options.
ALTER FOREIGN TABLE outbox_log OPTIONS (ADD topic 'shop.{event_type}');
INSERT INTO outbox_log (event_type, payload) VALUES ('Placed', '{}') RETURNING topic;
SELECT pg_temp.refusal($$ALTER FOREIGN TABLE outbox_log OPTIONS (ADD retention 'soon')$$);
SELECT pg_temp.refusal($$ALTER FOREIGN TABLE outbox_log OPTIONS (ADD "Topic" 'other')$$);
SELECT pg_temp.refusal($$ALTER SERVER outbox OPTIONS (ADD topic 'other')$$);

-- Nothing changes in a read-only transaction.
BEGIN READ ONLY;
SELECT pg_temp.refusal(statement) FROM unnest(ARRAY[$$SELECT outbox_create('other')$$,
    $$SELECT outbox_alter('{"retention": 0}')$$, $$SELECT outbox_drop('typed')$$]) statement;
COMMIT;

-- With a cluster, undelivered events keep an outbox from being emptied or dropped, uncommitted ones too.
SELECT outbox_pause(), outbox_pause('typed');
SELECT outbox_alter('{"cluster": "nowhere"}'), outbox_alter('{"cluster": "nowhere"}', 'typed');
CREATE SERVER nowhere FOREIGN DATA WRAPPER outbox_kafka;
SELECT pg_temp.refusal('TRUNCATE outbox_log');
SELECT pg_temp.refusal($$SELECT outbox_drop('outbox_log')$$);
BEGIN;
INSERT INTO typed (aggregate_type, payload) VALUES ('order', '1'), ('order', '2');
SELECT pg_temp.refusal('TRUNCATE typed');
ROLLBACK;
TRUNCATE typed;
SELECT outbox_drop('typed');
BEGIN;
SELECT outbox_drop('outbox_log', force => true);
ROLLBACK;

-- Creating an outbox takes three privileges, and changing one takes its owner.
CREATE ROLE regress_outbox_creator;
\set create 'SET ROLE regress_outbox_creator; SELECT outbox_create(\'billing.own\', \'{"cluster": "nowhere"}\')'
SELECT pg_temp.refusal(:'create');
GRANT USAGE, CREATE ON SCHEMA billing TO regress_outbox_creator;
SELECT pg_temp.refusal(:'create');
GRANT USAGE ON FOREIGN SERVER outbox TO regress_outbox_creator;
SELECT pg_temp.refusal(:'create');
SET ROLE regress_outbox_creator;
SELECT outbox_create('billing.own', '{"cluster": "other"}');
SELECT pg_temp.refusal(statement) FROM unnest(ARRAY[$$SELECT outbox_alter('{"cluster": "nowhere"}', 'billing.own')$$,
    $$ALTER FOREIGN TABLE billing.own OPTIONS (SET cluster 'nowhere')$$,
    $$SELECT outbox_alter('{"retention": 0}')$$, $$SELECT outbox_drop('outbox_log', true)$$]) statement;
SELECT outbox_drop('billing.own');
RESET ROLE;
DROP OWNED BY regress_outbox_creator;
DROP ROLE regress_outbox_creator;

-- Without a cluster, undelivered events are only warned of.
DROP SERVER nowhere;
SELECT outbox_drop('outbox_log');
SELECT outbox_drop('"a@b; c"');

SELECT pg_temp.refusal($$SELECT outbox_drop(to_regclass('mistyped'))$$);
SELECT pg_temp.refusal($$SELECT outbox_drop('billing.invoices')$$);

SET client_min_messages = error;
DROP SCHEMA billing CASCADE;
DROP EXTENSION outbox CASCADE;
