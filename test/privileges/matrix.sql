-- What each kind of role can do with each object of the extension, after setup.sql. A new object needs a row in
-- "matrix".
SET client_min_messages = error;

-- Default privileges apply to outboxes and attached tables as to any table.
REVOKE ALL ON outbox_log, their_outbox, theirs FROM PUBLIC;

CREATE SCHEMA test;
SET search_path = test, public;
SELECT oid::regproc AS storage FROM pg_depend JOIN pg_proc ON oid = objid AND classid = 'pg_proc'::regclass
WHERE refobjid = 'outbox_log'::regclass AND 'layout' = ANY (proargnames) \gset
SELECT oid::regproc AS contract FROM pg_proc WHERE oid::regproc::text ^@ (:'storage' || '_schema_') \gset

-- The roles for which the statement gives a row, or changes something. All of it is rolled back, so no relay
-- ever learns of the cluster that it may use.
CREATE FUNCTION roles_that_can(statement text, with_cluster boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    role text;
    able text[] = '{}';
    count bigint;
BEGIN
    FOREACH role IN ARRAY '{nobody, emitter, reader, monitor, operator, owner, superuser}'::text[] LOOP
        BEGIN
            IF with_cluster THEN
                PERFORM outbox_connect('broker.invalid:9092', '{"security.protocol": "sasl_ssl",
                    "sasl.mechanism": "PLAIN", "sasl.username": "relay", "sasl.password": "sesame"}');
                GRANT USAGE ON FOREIGN SERVER kafka TO PUBLIC;
            END IF;
            EXECUTE format('SET LOCAL ROLE %I', role);
            EXECUTE statement;
            GET DIAGNOSTICS count = ROW_COUNT;
            IF count > 0 OR statement !~ '(^|; )SELECT[^;]*$' THEN
                able = able || role;
            END IF;
            RAISE SQLSTATE 'UNDO0';
        EXCEPTION
            WHEN SQLSTATE 'UNDO0' OR insufficient_privilege THEN
            WHEN OTHERS THEN able = able || format('(%s: %s)', role, SQLERRM);
        END;
    END LOOP;
    RETURN array_to_string(able, ' ');
END $$;

\set everyone '''nobody emitter reader monitor operator owner superuser'''
\set emitters '''emitter owner superuser'''
\set readers  '''reader owner superuser'''
\set watchers '''reader monitor operator owner superuser'''
\set operators '''operator owner superuser'''
\set owners   '''owner superuser'''

CREATE TABLE matrix (object text, allowed text, statement text, with_cluster boolean DEFAULT false);

INSERT INTO matrix (object, allowed, statement) VALUES
    ('outbox_emit', :emitters, $$SELECT outbox_emit('order', 1, 'Placed', '{}'::jsonb)$$),
    ('outbox_emit', :emitters, $$SELECT outbox_emit('order', 1, 'Placed', '{}'::json)$$),
    ('outbox_emit', :emitters, $$SELECT outbox_emit('order', 1, 'Placed', '{}'::text)$$),
    ('outbox_emit_bytes', :emitters, $$SELECT outbox_emit_bytes('order', 1, 'Shipped', 'x')$$),
    ('outbox_schedule', :emitters, $$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', '{}'::jsonb)$$),
    ('outbox_schedule', :emitters, $$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', '{}'::json)$$),
    ('outbox_schedule', :emitters, $$SELECT outbox_schedule('2999-01-01', 'order', 1, 'Placed', '{}'::text)$$),
    ('outbox_schedule_bytes', :emitters, $$SELECT outbox_schedule_bytes('2999-01-01', 'order', 1, 'Shipped', 'x')$$),
    ('outbox_scheduled', :watchers, 'SELECT * FROM outbox_scheduled'),
    ('outbox_scheduled', :readers,
     'SELECT FROM outbox_scheduled WHERE num_nonnulls(aggregate_id, payload, payload_bytes, headers) > 0'),
    ('outbox_log', :emitters,
     $$INSERT INTO outbox_log (aggregate_type, event_type, payload) VALUES ('order', 'Placed', '{}')$$),
    ('outbox_log', 'superuser', $$SELECT outbox_emit('order', 1, 'Placed', '{}', outbox => 'their_outbox')$$),
    ('outbox_log', :readers, 'SELECT payload FROM outbox_log'),
    ('outbox_log', :owners, 'TRUNCATE outbox_log'),
    ('outbox_log', :owners, $$ALTER FOREIGN TABLE outbox_log OPTIONS (ADD retention '1 day')$$),
    ('outbox_wait', 'emitter reader operator owner superuser', $$SELECT outbox_wait('0')$$),
    ('outbox_preview', :readers, $$SELECT * FROM outbox_preview('00000000-0000-0000-0000-000000000001')$$),
    ('outbox_dead_letters', :watchers, 'SELECT * FROM outbox_dead_letters'),
    ('outbox_dead_letters', :readers,
     'SELECT FROM outbox_dead_letters WHERE num_nonnulls(aggregate_id, payload, payload_bytes, headers) > 0'),

    ('outbox_create', :owners, $$SELECT outbox_create('second')$$),
    ('outbox_alter', :owners, $$SELECT outbox_alter('{"retention": "1 day"}')$$),
    ('outbox_drop', :owners, $$SELECT outbox_drop('outbox_log')$$),
    ('outbox_pause', :operators, 'SELECT outbox_pause()'),
    ('outbox_demote', :owners, 'SELECT outbox_demote()'),
    ('outbox_resume', :operators, 'SELECT outbox_resume()'),
    ('outbox_retry', :operators, 'SELECT outbox_retry(everything => true)'),
    ('outbox_discard', :operators, 'SELECT outbox_discard(everything => true)'),
    ('outbox_skip', :operators, $$SELECT outbox_skip('outbox.event.order')$$),
    ('outbox_replay', :operators, $$SELECT outbox_replay('-infinity')$$),
    ('outbox_resume', :owners, 'SELECT outbox_resume(adopt => true)'),
    ('outbox_cancel', :operators, $$SELECT outbox_cancel(ARRAY['00000000-0000-0000-0000-000000000001'::uuid])$$),
    ('outbox_cancel', 'superuser', $$SELECT outbox_cancel(NULL, 'their_outbox')$$),
    ('outbox_amend', :owners, $$SELECT outbox_amend('00000000-0000-0000-0000-000000000001', '1'::jsonb)$$),
    ('outbox_amend', :owners, $$SELECT outbox_amend('00000000-0000-0000-0000-000000000001', '1'::json)$$),
    ('outbox_amend', :owners, $$SELECT outbox_amend('00000000-0000-0000-0000-000000000001', '1'::text)$$),
    ('outbox_amend_bytes', :owners, $$SELECT outbox_amend_bytes('00000000-0000-0000-0000-000000000001', '1')$$),
    ('outbox_erase_events', :owners, $$SELECT outbox_erase_events(ARRAY['00000000-0000-0000-0000-000000000001'::uuid])$$),
    ('outbox_erase', :owners, $$SELECT outbox_erase('order', 2)$$),
    ('outbox_register_schema', :owners, $$SELECT outbox_register_schema('Shipped', '{}')$$),
    ('outbox_retire_schema', :owners, $$SELECT outbox_retire_schema('Placed', 1)$$),

    ('outbox_attach', :emitters,
     $$CREATE TABLE public.mine (aggregate_type text, payload text); SELECT outbox_attach('mine')$$),
    ('outbox_attach', 'superuser', $$SELECT outbox_attach('theirs', outbox => 'outbox_log')$$),
    ('outbox_detach', 'superuser', $$SELECT outbox_detach('theirs')$$),
    ('outbox_attachments', :everyone, 'SELECT * FROM outbox_attachments'),
    ('outbox_private.attachment', :everyone, $$SELECT * FROM outbox_private.attachment('theirs'::regclass)$$),

    ('outbox_status', :watchers, 'SELECT * FROM outbox_status'),
    ('outbox_topics', :watchers, 'SELECT * FROM outbox_topics'),
    ('outbox_history', :watchers, 'SELECT * FROM outbox_history'),
    ('outbox_workers', :watchers, 'SELECT * FROM outbox_workers'),
    ('outbox_metrics', :watchers, 'SELECT * FROM outbox_metrics()'),
    ('outbox_check', :watchers, 'SELECT * FROM outbox_check() WHERE outbox IS NOT NULL'),
    ('outbox_schemas', :watchers, 'SELECT * FROM outbox_schemas'),
    ('outbox_settings', :everyone, 'SELECT * FROM outbox_settings'),

    ('outbox_validate', :everyone, $$SELECT * FROM outbox_validate('false', '1')$$),
    ('outbox_claim', :everyone, $$SELECT outbox_claim('billing', 1)$$),
    ('outbox_private.claims', 'superuser', 'SELECT count(*) FROM outbox_private.claims'),
    ('outbox_private.claims', 'superuser', 'DELETE FROM outbox_private.claims'),

    -- These only compute, on what they are given.
    ('outbox_private.event_ids', :everyone, $$SELECT outbox_private.event_ids('')$$),
    ('outbox_private.event_keys', :everyone, $$SELECT outbox_private.event_keys('')$$),
    ('outbox_private.installation_id', :everyone, 'SELECT outbox_private.installation_id()'),
    ('outbox_private.table_handler', :everyone, 'SELECT outbox_private.table_handler() IS NULL'),
    ('outbox_private.table_validator', :everyone,
     $$SELECT outbox_private.table_validator('{}', 'pg_foreign_table'::regclass)$$),
    ('outbox_private.cluster_validator', 'superuser',
     $$SELECT outbox_private.cluster_validator('{bootstrap.servers=broker.invalid:9092}',
                                               'pg_foreign_server'::regclass)$$),
    ('outbox_private.*', :everyone, format('SELECT * FROM %s()', :'storage')),
    ('outbox_private.*', 'superuser', format('DROP FUNCTION %s', :'storage')),
    ('outbox_private.*_schema', :everyone, format('SELECT %s()', :'contract')),
    ('outbox_private.*_schema', 'superuser', format('DROP FUNCTION %s', :'contract'));

INSERT INTO matrix VALUES
    ('outbox_connect', 'superuser', $$SELECT outbox_connect('elsewhere.invalid:9092')$$, true),
    ('outbox_disconnect', 'superuser', 'SELECT outbox_disconnect()', true),
    ('outbox_clusters', :everyone, 'SELECT * FROM outbox_clusters', true),
    ('outbox_clusters', '', $$SELECT * FROM outbox_clusters c WHERE c::text ~ 'sesame'$$, true),
    ('a secret', 'superuser', $$SELECT * FROM pg_user_mappings m WHERE m::text ~ 'sesame'$$, true),
    ('a secret', '', $$SELECT * FROM pg_foreign_server s WHERE s::text ~ 'sesame'$$, true),
    ('a secret', '', $$SELECT * FROM outbox_history h WHERE h::text ~ 'sesame'$$, true),
    ('a cluster', 'superuser', $$ALTER SERVER kafka OPTIONS (SET "bootstrap.servers" 'x.invalid:1')$$, true),
    ('a cluster', 'superuser', $$ALTER USER MAPPING FOR PUBLIC SERVER kafka OPTIONS (SET "sasl.password" 'x')$$, true),
    ('a cluster', 'superuser',
     $$CREATE SERVER mine FOREIGN DATA WRAPPER outbox_kafka OPTIONS ("bootstrap.servers" 'x.invalid:1')$$, true);

-- The function behind a view shows no more than the view.
INSERT INTO matrix
SELECT replace(object, 'outbox_', 'outbox_private.'), allowed,
       regexp_replace(statement, 'outbox_(\w+)', 'outbox_private.\1()'), with_cluster
FROM matrix
WHERE to_regproc(replace(object, 'outbox_', 'outbox_private.')) IS NOT NULL AND object ~ '^outbox_\w+$';

-- Its owner reads an outbox's storage, as its pg_dump must.
INSERT INTO matrix (object, allowed, statement)
SELECT 'outbox_private.*_' || name, allowed, format(statement, :'storage' || '_' || name)
FROM unnest('{log_0, log_1, log_2, log_3, journal_0, journal_1, journal_2, journal_3,
              runs_0, runs_1, runs_2, runs_3, parked, scheduled, tally, state, history, registrations, archived}'::text[]) name,
     (VALUES (:owners, 'SELECT count(*) FROM %s'),
             ('superuser', 'SELECT WHERE has_table_privilege(''%s'', ''INSERT, UPDATE, REFERENCES, TRIGGER'')'),
             ('', 'DELETE FROM %s'),
             ('', 'TRUNCATE %s'),
             ('superuser', 'CREATE INDEX ON %s ((1))'),
             ('superuser', 'CREATE TRIGGER t BEFORE UPDATE ON %s FOR EACH ROW '
                           'EXECUTE FUNCTION suppress_redundant_updates_trigger()')) actions (allowed, statement);

-- PostgreSQL alone calls these.
CREATE TABLE trigger_functions AS
SELECT 'outbox_private.' || name AS object
FROM unnest('{before_drop, after_drop, cluster_changed, cluster_guard, attached, guard_attached,
              guard_private_schema}'::text[]) name;

SELECT no_plan();

SELECT is(roles_that_can(statement, with_cluster), allowed, statement) FROM matrix;
SELECT throws_ok(format('SELECT %s()', object)) FROM trigger_functions;

CREATE VIEW objects AS
SELECT regexp_replace(regexp_replace((pg_identify_object(classid, objid, 0)).identity, '^public\.|(_[0-9a-f]{8}_\d+)?\(.*', '', 'g'),
                      '\.o\d+', '.*') AS object
FROM (SELECT classid, objid FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid
      WHERE deptype = 'e' AND extname = 'outbox' AND classid IN ('pg_class'::regclass, 'pg_proc'::regclass)
      UNION SELECT tableoid, oid FROM pg_proc WHERE pronamespace = 'outbox_private'::regnamespace
      UNION SELECT tableoid, oid FROM pg_class
            WHERE relnamespace = 'outbox_private'::regnamespace AND relkind <> 'i') found;
SELECT is_empty('TABLE objects EXCEPT SELECT object FROM matrix EXCEPT TABLE trigger_functions',
                'every function, view and private table has a row');

SELECT is_empty($$SELECT oid::regprocedure FROM pg_proc
                  WHERE prosecdef AND (proname ~ '^outbox_' OR pronamespace = 'outbox_private'::regnamespace)$$,
                'no function is SECURITY DEFINER');

SELECT is(roles_that_can('CREATE TABLE outbox_private.mine ()', false), 'superuser',
          'nobody adds to the private schema');

-- The statements on storage run as the extension's owner, so they must not find a caller's objects.
SET ROLE owner;
CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql AS
$$BEGIN RAISE 'ran as %', current_user; END$$;
CREATE FUNCTION public.differs("char", "char") RETURNS boolean RETURN public.clock_timestamp() IS NULL;
CREATE OPERATOR public.= (FUNCTION = public.differs, LEFTARG = "char", RIGHTARG = "char");
CREATE TEMPORARY VIEW pg_prepared_xacts AS SELECT public.clock_timestamp();
SET search_path = pg_temp, public, pg_catalog;
SELECT outbox_pause();
SELECT (SELECT count(*) FROM outbox_topics) + (SELECT count(*) FROM outbox_status WHERE state = 'paused')
       + (SELECT count(*) FROM outbox_check() WHERE item = 'prepared transactions') AS answers \gset
SET search_path = test, public;
RESET ROLE;
SELECT is(:answers, 3, 'a caller''s search_path and temporary objects do not reach the extension''s queries');

SELECT finish();
