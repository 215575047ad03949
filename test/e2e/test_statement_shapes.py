"""Statements in which the executor would call outbox_emit() for a skipped row, twice, or never."""

import pytest
from psycopg import errors

from harness import stage
from harness.waiting import wait_until

EMIT = "outbox_emit('order', id, 'Changed', '{}')"
CONSTANT_EMIT = "outbox_emit('order', 1, 'Changed', '{}')"
CREATE_OBJECTS = """
    CREATE TABLE orders (id int PRIMARY KEY, status text DEFAULT 'new', event_id uuid);
    CREATE VIEW order_view AS SELECT * FROM orders;
"""

# Transactions that are open when the statement under test starts, and commit once it blocks or ends.
LOCK_ROW = "SELECT FROM orders FOR UPDATE"
UPDATE_ROW = "UPDATE orders SET status = status"
CLAIM_ROW = "UPDATE orders SET status = 'claimed'"
DELETE_ROW = "DELETE FROM orders"

MERGE = "MERGE INTO orders USING (VALUES (1)) source (key) ON id = key"

# Statement, concurrent statement, number of events intended, fragment of the hint.
HAZARDS = [
    (f"SELECT {EMIT} FROM orders FOR UPDATE SKIP LOCKED", LOCK_ROW, 0, "subquery"),
    (f"SELECT {EMIT} FROM orders ORDER BY status LIMIT 1 FOR UPDATE SKIP LOCKED", LOCK_ROW, 0, "subquery"),
    (f"SELECT {EMIT} FROM orders FOR UPDATE", UPDATE_ROW, 1, "subquery"),
    (f"SELECT {EMIT} FROM orders WHERE status = 'new' FOR SHARE", CLAIM_ROW, 0, "subquery"),
    (f"SELECT {EMIT} FROM orders FOR KEY SHARE", DELETE_ROW, 0, "subquery"),
    (f"SELECT {EMIT} FROM order_view FOR NO KEY UPDATE", UPDATE_ROW, 1, "subquery"),
    (f"SELECT (SELECT {EMIT}) FROM orders FOR UPDATE", UPDATE_ROW, 1, "subquery"),
    (f"SELECT FROM orders WHERE {EMIT} IS NOT NULL FOR UPDATE", UPDATE_ROW, 1, "subquery"),
    (f"SELECT * FROM (SELECT {EMIT} FROM orders) emitted FOR UPDATE", UPDATE_ROW, 1, "subquery"),
    (f"SELECT FROM orders, {EMIT} FOR UPDATE OF orders SKIP LOCKED", LOCK_ROW, 0, "subquery"),
    (f"DO $$ BEGIN PERFORM {EMIT} FROM orders FOR UPDATE SKIP LOCKED; END $$", LOCK_ROW, 0, "subquery"),
    (f"UPDATE orders SET event_id = {EMIT}", UPDATE_ROW, 1, "RETURNING"),
    (f"UPDATE order_view SET event_id = {EMIT} WHERE status = 'new'", CLAIM_ROW, 0, "RETURNING"),
    (
        f"UPDATE orders SET event_id = (SELECT {CONSTANT_EMIT}) WHERE status = 'new'",
        CLAIM_ROW,
        0,
        "RETURNING",
    ),
    (
        f"UPDATE orders SET event_id = {EMIT} WHERE id IN (SELECT id FROM orders FOR UPDATE)",
        UPDATE_ROW,
        1,
        "RETURNING",
    ),
    (f"WITH changed AS (UPDATE orders SET event_id = {EMIT}) SELECT", UPDATE_ROW, 1, "RETURNING"),
    (f"DELETE FROM orders WHERE {EMIT} IS NOT NULL", UPDATE_ROW, 1, "RETURNING"),
    (f"{MERGE} WHEN MATCHED THEN UPDATE SET event_id = {EMIT}", UPDATE_ROW, 1, "trigger"),
    (f"{MERGE} WHEN MATCHED AND {EMIT} IS NOT NULL THEN DELETE", UPDATE_ROW, 1, "trigger"),
    (f"INSERT INTO orders VALUES (1, '', {CONSTANT_EMIT}) ON CONFLICT DO NOTHING", None, 0, "RETURNING"),
    (f"INSERT INTO orders SELECT id, '', {EMIT} FROM orders ON CONFLICT DO NOTHING", None, 0, "RETURNING"),
    (
        f"INSERT INTO orders VALUES (1, '', {CONSTANT_EMIT}), (2, '', {CONSTANT_EMIT})"
        " ON CONFLICT (id) DO UPDATE SET status = 'paid' WHERE orders.status <> 'new'",
        None,
        1,
        "RETURNING",
    ),
    (
        f"INSERT INTO orders VALUES (1, '', {CONSTANT_EMIT}) ON CONFLICT (id) DO UPDATE SET event_id = {CONSTANT_EMIT}",
        None,
        1,
        "RETURNING",
    ),
    (
        f"INSERT INTO orders SELECT 1, '', {CONSTANT_EMIT}"
        f" UNION ALL SELECT 2, '', {CONSTANT_EMIT} ON CONFLICT DO NOTHING",
        None,
        1,
        "RETURNING",
    ),
    (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; "
        f"UPDATE orders SET event_id = {EMIT} FROM generate_series(1, 5)",
        None,
        1,
        "RETURNING",
    ),
    (f"SELECT {EMIT} FROM orders UNION ALL SELECT {EMIT} FROM orders OFFSET 1", None, 1, "subquery"),
    (
        f"SELECT {EMIT} FROM generate_series(1, 5) id ORDER BY id FETCH FIRST ROW WITH TIES",
        None,
        1,
        "subquery",
    ),
    (f"SELECT {EMIT} FROM orders ORDER BY id OFFSET 1", None, 0, "subquery"),
    (f"WITH unused AS (SELECT {EMIT} FROM orders) SELECT", None, 1, "outer SELECT"),
    (f"WITH unused AS MATERIALIZED (SELECT {CONSTANT_EMIT}) DELETE FROM orders", None, 1, "outer SELECT"),
    (f"WITH a AS (SELECT {CONSTANT_EMIT}), b AS (SELECT * FROM a) SELECT", None, 1, "outer SELECT"),
    (f"SELECT (WITH unused AS (SELECT {CONSTANT_EMIT}) SELECT 1)", None, 1, "outer SELECT"),
    ("WITH unused AS (SELECT outbox_emit_bytes('order', 1, 'Changed', '')) SELECT", None, 1, "outer SELECT"),
    (f"SELECT EXISTS (SELECT {EMIT} FROM orders)", None, 1, "outer SELECT"),
]

# Statement, concurrent statement, number of events intended.
CORRECT_STATEMENTS = [
    (f"SELECT {EMIT} FROM (SELECT * FROM orders FOR UPDATE SKIP LOCKED) locked", LOCK_ROW, 0),
    (f"SELECT {EMIT} FROM (SELECT * FROM orders FOR UPDATE) locked", UPDATE_ROW, 1),
    (f"SELECT {EMIT} FROM (SELECT * FROM orders LIMIT 1) limited FOR UPDATE", UPDATE_ROW, 1),
    (f"SELECT {EMIT} FROM orders WHERE id IN (SELECT id FROM orders FOR UPDATE SKIP LOCKED)", LOCK_ROW, 0),
    (f"WITH locked AS (SELECT * FROM orders FOR UPDATE) SELECT {EMIT} FROM locked", UPDATE_ROW, 1),
    (f"WITH locked AS (SELECT * FROM orders FOR UPDATE) SELECT {EMIT} FROM locked FOR UPDATE", UPDATE_ROW, 1),
    (f"UPDATE orders SET status = 'paid' RETURNING {EMIT}", UPDATE_ROW, 1),
    (f"UPDATE orders SET status = 'paid' WHERE status = 'new' RETURNING {EMIT}", CLAIM_ROW, 0),
    (
        "UPDATE orders SET event_id = gen_random_uuid()"
        " RETURNING outbox_emit('order', id, 'Changed', '{}', id => event_id)",
        UPDATE_ROW,
        1,
    ),
    (f"DELETE FROM orders RETURNING {EMIT}", DELETE_ROW, 0),
    (f"WITH unused AS (UPDATE orders SET status = 'paid' RETURNING {EMIT}) SELECT", UPDATE_ROW, 1),
    (f"WITH e AS (SELECT {CONSTANT_EMIT} AS id) UPDATE orders SET event_id = e.id FROM e", UPDATE_ROW, 1),
    (f"UPDATE orders SET event_id = e.id FROM (SELECT {CONSTANT_EMIT} AS id) e", UPDATE_ROW, 1),
    (
        f"DO $$ DECLARE id int; BEGIN FOR id IN SELECT o.id FROM orders o FOR UPDATE LOOP PERFORM {EMIT};"
        " END LOOP; END $$",
        UPDATE_ROW,
        1,
    ),
    (
        "DECLARE locked CURSOR FOR SELECT FROM orders FOR UPDATE; FETCH locked; "
        f"UPDATE orders SET event_id = {EMIT} WHERE CURRENT OF locked",
        UPDATE_ROW,
        1,
    ),
    (f"INSERT INTO orders VALUES (2, '', {CONSTANT_EMIT})", None, 1),
    (f"INSERT INTO orders VALUES (1) ON CONFLICT DO NOTHING RETURNING {EMIT}", None, 0),
    (
        f"INSERT INTO orders VALUES (1) ON CONFLICT (id) DO UPDATE SET event_id = {CONSTANT_EMIT}",
        UPDATE_ROW,
        1,
    ),
    (
        f"INSERT INTO orders VALUES (1, '', {CONSTANT_EMIT})"
        " ON CONFLICT (id) DO UPDATE SET event_id = excluded.event_id",
        UPDATE_ROW,
        1,
    ),
    (f"{MERGE} AND false WHEN NOT MATCHED THEN INSERT VALUES (2, '', {CONSTANT_EMIT})", None, 1),
    (f"SELECT {EMIT} FROM generate_series(1, 5) id ORDER BY -id LIMIT 2", None, 2),
    (f"SELECT {EMIT} FROM (SELECT generate_series(1, 5) id OFFSET 3) page", None, 2),
    (f"SELECT count(*) FROM (SELECT {EMIT} FROM orders OFFSET 0) emitted", None, 1),
    (f"WITH a AS (SELECT {CONSTANT_EMIT}), b AS (SELECT * FROM a) SELECT (SELECT count(*) FROM b)", None, 1),
    (f"WITH a AS (SELECT {CONSTANT_EMIT}), unused AS (SELECT * FROM a) SELECT * FROM a", None, 1),
    (
        f"WITH a AS (SELECT {CONSTANT_EMIT} AS id), b AS (INSERT INTO orders SELECT 2, '', id FROM a) SELECT",
        None,
        1,
    ),
    (f"WITH RECURSIVE r (id) AS (SELECT 1 UNION SELECT 2 FROM r) SELECT {EMIT} FROM r", None, 2),
    (f"SELECT EXISTS (SELECT count({EMIT}) FROM orders)", None, 1),
    # No other transaction can change these rows without making this one fail.
    (f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; UPDATE orders SET event_id = {EMIT}", LOCK_ROW, 1),
    (f"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT {EMIT} FROM orders FOR UPDATE", LOCK_ROW, 1),
    (f"LOCK orders IN SHARE MODE; UPDATE orders SET event_id = {EMIT}", UPDATE_ROW, 1),
    (f"ALTER TABLE orders ADD copy_id uuid; UPDATE orders SET copy_id = {EMIT}", UPDATE_ROW, 1),
]


def count_emitted_events(db, background, statement, concurrent_statement):
    """Runs statement on a table of one row and rolls it back."""
    db.execute("TRUNCATE orders; INSERT INTO orders VALUES (1)")
    with db.connect(autocommit=False) as session, db.connect(autocommit=False) as other_session:
        if concurrent_statement:
            other_session.execute(concurrent_statement)
        result = background(session.execute, statement)
        is_blocked = "SELECT pg_blocking_pids(%s) <> '{}'"
        wait_until(lambda: result.done() or db.fetch_value(is_blocked, [session.info.backend_pid]), statement)
        other_session.commit()
        result.result()
        event_count = session.fetch_value("SELECT count(*) FROM outbox_log")
        session.rollback()
    return event_count


@pytest.fixture
def db(empty_db):
    empty_db.install().execute(CREATE_OBJECTS)
    return empty_db


def test_every_refused_statement_emits_wrongly_on_1_0(release_1_0, new_server, background):
    db = new_server(installation=release_1_0).create_database().install()
    db.execute(CREATE_OBJECTS)
    assert [
        statement
        for statement, concurrent_statement, intended_count, _ in HAZARDS
        if count_emitted_events(db, background, statement, concurrent_statement) == intended_count
    ] == []


def test_hazardous_statement_is_refused_with_the_correct_form(db):
    for statement, _, _, expected_hint in HAZARDS:
        with pytest.raises(errors.FeatureNotSupported) as refusal:
            db.execute(statement)
        assert expected_hint in refusal.value.diag.message_hint, statement


def test_plan_that_was_correct_at_repeatable_read_is_checked_again(db):
    db.execute(f"INSERT INTO orders VALUES (1); PREPARE change AS UPDATE orders SET event_id = {EMIT}")
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; EXECUTE change; COMMIT")

    # The plan expires when the oldest running transaction of the server changes.
    def is_refused():
        try:
            db.execute("EXECUTE change")
        except errors.FeatureNotSupported:
            return True
        return False

    wait_until(is_refused, "the plan to be checked again")


def test_correct_statement_emits_once_for_each_row(db, background):
    for statement, concurrent_statement, intended_count in CORRECT_STATEMENTS:
        assert count_emitted_events(db, background, statement, concurrent_statement) == intended_count, (
            statement
        )


def test_skip_locked_is_refused_at_every_isolation_level(db):
    with pytest.raises(errors.FeatureNotSupported):
        db.execute(
            f"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT {EMIT} FROM orders FOR UPDATE SKIP LOCKED"
        )


def test_temporary_table_has_no_concurrent_writer(db):
    db.execute("CREATE TEMPORARY TABLE batch AS SELECT 1 AS id, NULL::uuid AS event_id")
    event_id = db.fetch_value(f"UPDATE batch SET event_id = {EMIT} RETURNING event_id")
    assert db.fetch_column("SELECT id FROM outbox_log") == [event_id]


def test_other_function_of_the_same_name_is_not_checked(db):
    db.execute("CREATE FUNCTION outbox_emit() RETURNS uuid LANGUAGE sql AS 'SELECT gen_random_uuid()'")
    db.execute("INSERT INTO orders VALUES (1)")
    assert db.fetch_value("UPDATE orders SET event_id = outbox_emit() RETURNING event_id")


def test_hazard_is_a_warning_until_the_extension_is_updated(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    db = server.create_database().install()
    db.execute(CREATE_OBJECTS + "INSERT INTO orders VALUES (1)")
    server.installation = stage()
    server.restart()

    statement = f"UPDATE orders SET event_id = {EMIT} RETURNING event_id"
    event_id = db.fetch_value(statement)
    assert "WARNING:  outbox_emit() is not allowed" in server.log.text
    db.execute("ALTER EXTENSION outbox UPDATE")
    assert db.fetch_column("SELECT id FROM outbox_log") == [event_id]
    with pytest.raises(errors.FeatureNotSupported):
        db.execute(statement)
