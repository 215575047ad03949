-- A scan that conditions narrow gives the rows that filtering an ordinary table gives, in the same order.
--
-- Real events are given a made-up past in their storage: a clock that was set back, a cursor with holes, and parked
-- rows in every state.  "model" says, without reading the outbox, what it must then show.
SELECT plan(6);
SET allow_system_table_mods = on;
SELECT setseed(0.25);
SELECT outbox_create();
SELECT objid::regproc AS prefix FROM pg_depend WHERE refobjid = 'outbox_log'::regclass AND classid = 'pg_proc'::regclass \gset
\set state :prefix _state
\set log :prefix _log_0
\set journal :prefix _journal_0
\set parked :prefix _parked

CREATE FUNCTION pick(VARIADIC choices text[]) RETURNS text LANGUAGE sql
RETURN choices[1 + floor(random() * cardinality(choices))];

CREATE TABLE emitted (number serial, id uuid, aggregate_id text);
CREATE PROCEDURE emit(events int) LANGUAGE sql AS $$
    INSERT INTO emitted (id, aggregate_id)
    SELECT outbox_emit('order', key, 'Placed', '1'), key
    FROM (SELECT pick('a', 'b', 'A', '', NULL) FROM generate_series(1, events)) keys (key)
$$;
DO $$BEGIN FOR i IN 1..60 LOOP CALL emit(pick('1', '1', '1', '2', '7', '150')::int); COMMIT; END LOOP; END$$;

-- Only a copy accepts inserts into its journal.
UPDATE :state SET stamp = 0;

-- Rows touch, or lie far apart, and were created up to 3 ms before their positions say.
UPDATE :log SET last_position = 1e14 + ordinal + 5000 * floor(sqrt(ordinal));
UPDATE :log SET created_at = '2000-01-01 00:00+00'::timestamptz
    + (last_position - count + 1 - pick('0', '0', '40', '3000')::int) * interval '1 us';

CREATE TABLE model AS
SELECT id, aggregate_id, position, created_at, 'pending' AS status, number
FROM emitted JOIN (SELECT position, created_at, row_number() OVER (ORDER BY position) AS number
                   FROM :log, generate_series(last_position - count + 1, last_position) position) logged USING (number);

CREATE FUNCTION position_at(fraction float) RETURNS bigint LANGUAGE sql
RETURN (SELECT percentile_disc(fraction) WITHIN GROUP (ORDER BY position) FROM model);

INSERT INTO :journal VALUES (position_at(0.8), 1, now(), 0, 3200, false,
                             ARRAY[position_at(0.2), position_at(0.22), position_at(0.5), position_at(0.5)]);
UPDATE model SET status = 'delivered' WHERE position < position_at(0.8) AND position <> position_at(0.5)
    AND position NOT BETWEEN position_at(0.2) AND position_at(0.22);

-- The journal knows nothing of the clock beyond its cursor.
UPDATE :log SET created_at = created_at - interval '50 ms' WHERE last_position - count >= position_at(0.9);
UPDATE model SET created_at = logged.created_at FROM :log logged
WHERE position BETWEEN last_position - count + 1 AND last_position;

-- Each parked row is a run of one event, and outlives its row in the log half of the time.
INSERT INTO :parked (position, created_at, id, attempts, state, topic, event)
SELECT position, model.created_at, id, 1, (ARRAY['d', 'q', 'D', 'x', 'b', 'X', 'r'])[1 + row_number() OVER (ORDER BY position) % 7],
       'moved', events
FROM :log JOIN model ON position = last_position WHERE count = 1 AND status = 'delivered';
DELETE FROM :log WHERE last_position IN (SELECT position FROM :parked) AND ordinal % 2 = 0;
DELETE FROM model USING :parked parked WHERE model.position = parked.position AND state IN ('x', 'X');
UPDATE model SET status = CASE state WHEN 'd' THEN 'dead' WHEN 'D' THEN 'delivered' ELSE 'pending' END
FROM :parked parked WHERE model.position = parked.position;

-- Spread the rows over two segments that overlap.
\set other_log :prefix _log_2
WITH moved AS (DELETE FROM :log WHERE ordinal % 3 = 0 RETURNING *) INSERT INTO :other_log TABLE moved;

-- Shared memory knows nothing of those positions, as after a restart.
BEGIN;
CALL emit(5);
INSERT INTO model SELECT id, aggregate_id, NULL, now(), 'uncommitted', number FROM emitted ORDER BY number DESC LIMIT 5;

SELECT set_eq('SELECT status FROM model', ARRAY['uncommitted', 'pending', 'delivered', 'dead'], 'every status occurs');
SELECT is(count(DISTINCT state), 7::bigint, 'and every parked state') FROM :parked;
SELECT results_eq('SELECT id, aggregate_id, position, created_at, status FROM outbox_log',
                  'SELECT id, aggregate_id, position, created_at, status FROM model ORDER BY number', 'the whole outbox');

CREATE FUNCTION random_condition() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    event model := (SELECT model FROM model ORDER BY random() LIMIT 1);
    operator text := pick('<', '<=', '=', '>=', '>', '<', '>', '<>');
    statuses text[] := ARRAY['''pending''', '''delivered''', '''dead''', '''uncommitted''', '''Dead''', 'NULL'];
BEGIN
    RETURN pick(
        format('position %s %L::bigint + %s', operator, event.position, pick('-1', '0', '0', '1', '1500')),
        format('(SELECT %L::bigint) %s position', event.position, operator),
        format('position %s %s', operator, pick('0::smallint', '-1', '9223372036854775807', '-9223372036854775808', '1.5')),
        format('created_at %s %L::%s', operator, event.created_at, pick('timestamptz', 'timestamptz', 'timestamp', 'date')),
        format('%L::timestamptz + %L::interval %s created_at', event.created_at, pick('-1 us', '1 us', '1 ms'), operator),
        format('created_at %s %s', operator, pick('now()', '''infinity''', '''-infinity''', '''5874897-12-31''::date')),
        format('status %s %s', pick('=', '<>', '>'), pick(VARIADIC statuses)),
        format('status %s (ARRAY[%s, %s]::text[])', pick('= ANY', '<> ALL', '= ALL', '<> ANY'),
               pick(VARIADIC statuses), pick(VARIADIC statuses)),
        format('id %s %L', pick('=', '<>'), event.id),
        format('aggregate_id %s %L', pick('=', '=', '<>'), event.aggregate_id));
END $$;

CREATE FUNCTION try_condition(OUT condition text, OUT got uuid[], OUT expected uuid[]) LANGUAGE plpgsql AS $$
DECLARE
    direction text := pick('ASC', 'DESC');
    query text := 'SELECT ARRAY(SELECT id FROM %s WHERE %s ORDER BY %s %s)';
BEGIN
    SELECT string_agg(random_condition(), ' AND ') INTO condition FROM generate_series(1, pick('1', '1', '2', '3')::int);
    EXECUTE format(query, 'outbox_log', condition, 'position', direction) INTO got;
    EXECUTE format(query, 'model', condition, 'number', direction) INTO expected;
    condition := condition || ' ' || direction;
END $$;

SET LOCAL TimeZone = 'Asia/Kolkata';
CREATE VIEW trials AS SELECT (trial).* FROM (SELECT try_condition() AS trial FROM generate_series(1, 1000) OFFSET 0) tried;
CREATE TABLE results AS TABLE trials;
SELECT cmp_ok(count(*), '>', 300::bigint, 'many conditions select some events') FROM results WHERE expected <> '{}';
SELECT is_empty('SELECT condition FROM results WHERE got <> expected LIMIT 10', 'narrowing changes no result');

SELECT outbox_alter('{"indexes": ["id", "aggregate_id"]}');
SELECT is_empty('SELECT condition FROM trials WHERE got <> expected LIMIT 10', 'nor do the indexes');
ROLLBACK;
