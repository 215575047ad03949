\i test/refusal.sql
CREATE EXTENSION outbox;
SELECT outbox_create();

-- What narrows a scan
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE position > 5 AND 10 >= position;
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE created_at > now() - interval '1 hour';
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE created_at < CURRENT_DATE;
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE status IN ('pending', 'dead');
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE status <> 'delivered' AND aggregate_id = '42'::varchar;
SET plan_cache_mode = force_generic_plan;
PREPARE by_id AS SELECT payload FROM outbox_log WHERE id = $1;
EXPLAIN (COSTS OFF) EXECUTE by_id(NULL);

-- What does not
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE created_at < clock_timestamp();
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE created_at < processed_at;
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log WHERE position < 5 OR status = 'dead';

-- The order of positions needs no sort.
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log ORDER BY position;
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log ORDER BY position DESC LIMIT 10;
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log ORDER BY position DESC NULLS LAST;
EXPLAIN (COSTS OFF) SELECT id FROM outbox_log ORDER BY created_at;

DROP FOREIGN TABLE outbox_log;
DROP EXTENSION outbox;
