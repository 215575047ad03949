-- Not in one transaction: a claim expires only for transactions that begin later.
SELECT no_plan();

SELECT ok(outbox_claim('billing', 'a'), 'the first claim wins');
SELECT ok(NOT outbox_claim('billing', 'a'), 'the second does not');
SELECT ok(outbox_claim('shipping', 'a'), 'each consumer has its own claims');
SELECT is(array_agg(outbox_claim('billing', id)), '{t,t,f}', 'a statement sees its own claims')
FROM unnest('{x,y,x}'::text[]) AS id;

BEGIN;
SELECT outbox_claim('billing', 'undone') AS ignored \gset
ROLLBACK;
SELECT ok(outbox_claim('billing', 'undone'), 'a claim rolls back');

\set id '''0193f6a2-7c1e-7000-8000-00000000002a'''
SELECT ok(outbox_claim('billing', :id::uuid), 'an id may be a uuid');
SELECT ok(NOT outbox_claim('billing', :id::text), 'which is the same as its text');
SELECT ok(NOT outbox_claim('billing', convert_to(:id, 'UTF8')), 'and as the bytes of a header');
SELECT ok(outbox_claim('billing', 42) AND NOT outbox_claim('billing', '42'), 'so is a number');

SELECT throws_ok($$SELECT outbox_claim('billing', NULL)$$, '22004', 'a claim''s id must not be null');
SELECT throws_ok($$SELECT outbox_claim(NULL, 1)$$, '22004', 'a claim''s consumer must not be null');
SELECT throws_ok($$SELECT outbox_claim('billing', '')$$, '22023', 'a claim''s id must not be empty');
SELECT throws_ok($$SELECT outbox_claim('billing', repeat('x', 1001))$$, '54000', 'a claim''s id is too long');
SELECT ok(outbox_claim(left(noise, 1000), right(noise, 1000)), 'the longest names fit the index')
FROM (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 100) AS n) AS random (noise);
SELECT throws_ok($$SET LOCAL transaction_read_only = on; SELECT outbox_claim('billing', 'a')$$,
    '25006', 'cannot execute outbox_claim() in a read-only transaction');

CREATE FUNCTION kept_for(retention text) RETURNS numeric LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('outbox.claim_retention', retention, true);
    PERFORM outbox_claim(retention, 1);
    RETURN (SELECT round(extract(epoch FROM expires_at - now()) / 3600)
            FROM outbox_private.claims WHERE consumer = retention);
END $$;
SELECT is(current_setting('outbox.claim_retention'), '7 days', 'claims last a week by default');
SELECT is(kept_for(typed), hours, format('a retention of "%s"', typed))
FROM (VALUES ('7 days', 168.0), ('7d', 168), (' 24H ', 24), ('1 Day 2 hours', 26), ('1 month', 720), ('7200', 2))
    AS retentions (typed, hours);
SELECT throws_ok(format('SET outbox.claim_retention = %L', typed), '22023', NULL, format('"%s" is refused', typed))
FROM unnest(ARRAY['', '0', '-1 day', '1 day ago', 'soon', 'infinity', '101 years', repeat('1', 500)]) AS typed;

SET outbox.claim_retention = '1 microsecond';
SELECT is(array_agg(outbox_claim('brief', 0)), '{t,f}', 'a claim outlasts its own transaction')
FROM generate_series(1, 2);
SELECT ok(outbox_claim('brief', 0), 'an expired claim can be made again');
SELECT ok(NOT outbox_claim('billing', 'a'), 'a short retention does not expire older claims');
SELECT ok(bool_and(outbox_claim('brief', n)), 'many brief claims') FROM generate_series(1, 1000) AS n;
RESET outbox.claim_retention;
SELECT ok(bool_and(outbox_claim('lasting', n)), 'a few new claims') FROM generate_series(1, 20) AS n;
SELECT is(count(*), 0::bigint, 'remove the expired ones') FROM outbox_private.claims WHERE consumer = 'brief';
SELECT is(count(*), 20::bigint, 'and no others') FROM outbox_private.claims WHERE consumer = 'lasting';

SELECT * FROM finish();
