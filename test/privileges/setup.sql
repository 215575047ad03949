-- The roles and the outboxes that matrix.sql checks.
SET client_min_messages = error;
CREATE ROLE nobody;
CREATE ROLE emitter;
CREATE ROLE reader;
CREATE ROLE monitor IN ROLE pg_monitor;
CREATE ROLE operator;
CREATE ROLE owner;
CREATE ROLE superuser SUPERUSER;
GRANT USAGE ON FOREIGN SERVER outbox TO owner;
GRANT CREATE ON SCHEMA public TO PUBLIC;

SET ROLE owner;
SELECT outbox_create(settings => '{"operators": "operator"}');
GRANT INSERT ON outbox_log TO emitter;
GRANT SELECT ON outbox_log TO reader;
SELECT outbox_register_schema('Placed', '{}');
SELECT outbox_emit('order', 1, 'Placed', '{}', id => '00000000-0000-0000-0000-000000000001');
SELECT outbox_schedule('2999-01-01', 'order', 3, 'Placed', '{}');
RESET ROLE;

SELECT oid::regproc AS storage FROM pg_depend JOIN pg_proc ON oid = objid AND classid = 'pg_proc'::regclass
WHERE refobjid = 'outbox_log'::regclass AND 'layout' = ANY (proargnames) \gset
SELECT :'storage' || '_log_0' AS log, :'storage' || '_parked' AS parked, :'storage' || '_tally' AS tally \gset

-- A dead letter, as the relay would leave it.
INSERT INTO :parked
SELECT last_position, created_at, 1, now(), '00000000-0000-0000-0000-000000000001', 1, 'd', 'outbox.event.order',
       'refused', events
FROM :log;
INSERT INTO :tally (dead) VALUES (1);

CREATE TABLE public.theirs (aggregate_type text, payload text);
SELECT outbox_attach('theirs', outbox => outbox_create('public.their_outbox'));
