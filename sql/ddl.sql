\i test/refusal.sql
CREATE EXTENSION outbox;
SELECT outbox_create();
CREATE TEMP VIEW storage AS SELECT oid, relacl FROM pg_class
WHERE relnamespace::regnamespace::text = 'outbox_private' AND relkind = 'r' AND relname ~ '^o\d+_';
SELECT count(*) AS tables FROM storage \gset
CREATE TEMP VIEW outboxes_stored AS SELECT count(*)::float / :tables FROM storage;

-- The columns are fixed.
SELECT pg_temp.refusal('ALTER FOREIGN TABLE outbox_log ' || change) FROM unnest(ARRAY[
    'ADD tenant text', 'DROP headers', 'RENAME payload TO body', 'ALTER aggregate_id TYPE varchar(255)',
    'ALTER aggregate_id SET NOT NULL', 'ADD CHECK (event_type <> '''')']) change;
SELECT pg_temp.refusal('ALTER TABLE outbox_log ADD tenant text');
SELECT pg_temp.refusal('CREATE FOREIGN TABLE by_hand (id uuid) SERVER outbox');

-- They can have defaults and comments.
ALTER FOREIGN TABLE outbox_log ALTER aggregate_type SET DEFAULT 'order';
COMMENT ON COLUMN outbox_log.aggregate_type IS 'Mostly an order';
INSERT INTO outbox_log (payload) VALUES ('{}') RETURNING topic;

-- No inheritance or partitioning, in either direction
CREATE TABLE plain (LIKE outbox_log);
CREATE TABLE parted (LIKE outbox_log) PARTITION BY LIST (topic);
SELECT pg_temp.refusal(statement) FROM unnest(ARRAY[
    'CREATE TABLE child () INHERITS (outbox_log)', 'ALTER TABLE plain INHERIT outbox_log',
    'ALTER FOREIGN TABLE outbox_log INHERIT plain', 'ALTER TABLE parted ATTACH PARTITION outbox_log DEFAULT',
    'CREATE FOREIGN TABLE part PARTITION OF parted DEFAULT SERVER outbox',
    'CREATE SCHEMA family CREATE TABLE child () INHERITS (public.outbox_log)']) statement;
DROP TABLE plain, parted;

-- The extension's own objects keep their names.
SELECT pg_temp.refusal(statement) FROM unnest(ARRAY['ALTER SERVER outbox RENAME TO other',
    'ALTER SCHEMA outbox_private RENAME TO other', 'ALTER FOREIGN DATA WRAPPER outbox_kafka RENAME TO other']) statement;

-- An outbox keeps its events under a new name, and {schema} follows.
CREATE SCHEMA shop;
SELECT outbox_alter('{"topic": "{schema}"}');
ALTER FOREIGN TABLE outbox_log RENAME TO events;
ALTER FOREIGN TABLE events SET SCHEMA shop;
INSERT INTO shop.events (payload) VALUES ('{}');
ALTER SCHEMA shop RENAME TO store;
INSERT INTO store.events (payload) VALUES ('{}');
SELECT topic FROM store.events;

-- Its owner, and nobody else, can read its storage.
CREATE ROLE regress_outbox_first;
CREATE ROLE regress_outbox_second;
CREATE TEMP VIEW readers AS SELECT grantee::regrole, privilege_type, count(*) = :tables
FROM storage, aclexplode(relacl) WHERE grantee <> grantor GROUP BY 1, 2;
ALTER FOREIGN TABLE store.events OWNER TO regress_outbox_first;
TABLE readers;
REASSIGN OWNED BY regress_outbox_first TO regress_outbox_second;
TABLE readers;
DROP ROLE regress_outbox_first;

-- Storage goes with the outbox, by every route.
BEGIN;
DROP FOREIGN TABLE store.events;
TABLE outboxes_stored;
ROLLBACK;
BEGIN;
DROP SCHEMA store CASCADE;
TABLE outboxes_stored;
ROLLBACK;
BEGIN;
SET LOCAL session_replication_role = replica;
DROP FOREIGN TABLE store.events;
TABLE outboxes_stored;
ROLLBACK;
TABLE outboxes_stored;
DROP OWNED BY regress_outbox_second;
DROP ROLE regress_outbox_second;
TABLE outboxes_stored;

-- Several at once: each warning names its own, and others keep their storage.
SELECT outbox_create(name) FROM unnest(ARRAY['one', 'two', 'empty', 'kept']) name;
INSERT INTO one (aggregate_type, payload) VALUES ('order', '1');
INSERT INTO two (aggregate_type, payload) VALUES ('order', '1'), ('order', '2');
INSERT INTO kept (aggregate_type, payload) VALUES ('order', '1');
DROP FOREIGN TABLE two, empty, one;
TABLE outboxes_stored;

-- Created, used and dropped in one transaction
BEGIN;
SELECT outbox_create('brief');
INSERT INTO brief (aggregate_type, payload) VALUES ('order', '1');
DROP FOREIGN TABLE brief;
COMMIT;
TABLE outboxes_stored;

-- A table without storage says so, and can be given some.
SELECT format('CREATE FOREIGN TABLE by_hand (%s) SERVER outbox',
              string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum)) AS create_by_hand
FROM pg_attribute WHERE attrelid = 'kept'::regclass AND attnum > 0 \gset
:create_by_hand;
SELECT pg_temp.refusal('TABLE by_hand');
SELECT outbox_drop('by_hand');
:create_by_hand OPTIONS (topic 'by.hand');
SELECT outbox_create('by_hand');
INSERT INTO by_hand (payload) VALUES ('{}') RETURNING topic;
TRUNCATE by_hand;

-- The extension takes its outboxes along only if told to.
SELECT left(pg_temp.refusal('DROP EXTENSION outbox'), 5);
SET client_min_messages = warning;
DROP EXTENSION outbox CASCADE;
SELECT to_regclass('kept'), to_regnamespace('outbox_private');
DROP SCHEMA store;
