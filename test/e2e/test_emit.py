"""Events arrive from wherever they are emitted, if and only if their transaction commits."""

import random

import psycopg
import pytest

from harness import wait_until
from harness.order_checker import choose_seed
from harness.processes import LOOPBACK, find_free_port, spawn

ORDERS = "outbox.event.order"


@pytest.fixture(autouse=True)
def orders_topic(kafka):
    kafka.create_topic(ORDERS)


def delivered(db, kafka):
    db.wait_delivered()
    return kafka.read_records(ORDERS)


def test_committed_order_is_published_and_rolled_back_one_is_not(db, kafka):
    emit = """SELECT outbox_emit('order', %s, 'OrderPlaced', '{"total": 9.90}')"""
    session = db.connect(autocommit=False)
    session.execute(emit, [41])
    session.rollback()
    event = session.fetch_value(emit, [42])
    session.commit()

    [record] = delivered(db, kafka)
    assert (record.key, record.value) == (b"42", b'{"total": 9.90}')
    assert record.header_list == [("id", event.encode()), ("type", b"OrderPlaced")]


def test_procedure_publishes_what_it_commits(db, kafka):
    db.execute("""
        CREATE PROCEDURE place_orders() LANGUAGE plpgsql AS $$
        BEGIN
            FOR n IN 1..6 LOOP
                PERFORM outbox_emit('order', n, 'Placed', '{}');
                IF n % 2 = 1 THEN COMMIT; ELSE ROLLBACK; END IF;
            END LOOP;
            FOR n IN 7..8 LOOP
                PERFORM outbox_emit('order', n, 'Placed', '{}');
                COMMIT AND CHAIN;
            END LOOP;
            PERFORM outbox_emit('order', 9, 'Placed', '{}');
            RAISE 'out of stock';
        END $$""")
    with pytest.raises(psycopg.Error, match="out of stock"):
        db.execute("CALL place_orders()")

    assert [int(record.key) for record in delivered(db, kafka)] == [1, 3, 5, 7, 8]


def test_triggers_emit_including_those_deferred_to_commit(db, kafka):
    db.execute("""
        CREATE TABLE orders (id int);
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM outbox_emit('order', NEW.id, TG_NAME::text, to_jsonb(NEW));
            RETURN NEW;
        END $$;
        CREATE TRIGGER early BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON orders INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION announce()""")
    db.execute("BEGIN; INSERT INTO orders VALUES (1); INSERT INTO orders VALUES (2); COMMIT")

    events = [(record.headers["type"], record.json["id"]) for record in delivered(db, kafka)]
    assert events == [(b"early", 1), (b"early", 2), (b"late", 1), (b"late", 2)]


def test_deferred_constraint_that_fails_at_commit_publishes_nothing(db, kafka):
    db.execute("CREATE TABLE orders (id int UNIQUE INITIALLY DEFERRED)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        db.execute("INSERT INTO orders VALUES (1), (1); SELECT outbox_emit('order', 1, 'Placed', '{}')")
    later = db.emit()

    assert [record.id for record in delivered(db, kafka)] == [later]


def test_savepoints_are_followed_while_the_buffer_spills(db, kafka):
    seed = choose_seed()
    chance = random.Random(seed)
    session = db.connect()
    session.execute("SET work_mem = '64kB'; SET log_temp_files = 0")
    expected = []
    for _ in range(8):
        session.execute("BEGIN")
        savepoints = []
        for _ in range(80):
            action = chance.choice(
                ["emit", "emit", "emit", "SAVEPOINT", "SAVEPOINT", "RELEASE", "ROLLBACK TO"]
            )
            if action == "emit":
                size, count = chance.choice([(0, 1), (100, 1), (100, 300), (5000, 10), (100_000, 1)])
                emit = "SELECT outbox_emit('order', 1, 'Filled', to_jsonb(repeat('x', %s))) FROM generate_series(1, %s)"
                expected += [(event, "x" * size) for event in session.fetch_column(emit, [size, count])]
            elif action == "SAVEPOINT":
                session.execute(f"SAVEPOINT s{len(savepoints)}")
                savepoints.append(len(expected))
            elif savepoints:
                level = chance.randrange(len(savepoints))
                session.execute(f"{action} s{level}")
                if action == "ROLLBACK TO":
                    del expected[savepoints[level] :], savepoints[level + 1 :]
                else:
                    del savepoints[level:]
        session.execute("COMMIT")

    assert [(record.id, record.json) for record in delivered(db, kafka)] == expected, f"SEED={seed}"
    assert "temporary file" in db.server.log.text
    assert db.fetch_value("SELECT count(*) FROM pg_ls_tmpdir()") == 0


def test_null_and_empty_stay_distinct(db, kafka):
    db.alter_outbox(tombstones=True)
    db.execute("""SELECT outbox_emit_bytes('order', NULL::text, 'Null', NULL, '{"note": null}')""")
    db.execute("""SELECT outbox_emit_bytes('order', ''::text, 'Empty', '', '{"note": ""}')""")

    records = [(record.key, record.value, record.headers["note"]) for record in delivered(db, kafka)]
    assert records == [(None, None, None), (b"", b"", b"")]


def test_every_database_and_outbox_gets_a_relay_without_configuration(new_server, kafka):
    server = new_server()
    databases = [server.create_database(name).install(kafka) for name in ("shop", "billing", "Odd näme")]
    for db in databases:
        db.create_outbox(kafka, "audit_log")

    def emit_everywhere():
        return [db.emit(outbox=outbox) for db in databases for outbox in ("outbox_log", "audit_log")]

    events = emit_everywhere()
    assert sorted(kafka.read_ids(ORDERS, count=6)) == sorted(events)

    # After a restart the backlog goes out although nobody connects to its database.
    server.configure({"outbox.publish": "off"})
    server.restart()
    events += emit_everywhere()
    server.stop()
    server.configure({"outbox.publish": None})
    server.start()
    assert sorted(kafka.read_ids(ORDERS, count=12)) == sorted(events)


@pytest.fixture
def pooled(db, cleanup):
    """Connects through a PgBouncer that has one server connection, in transaction mode."""
    port, config = find_free_port(), db.server.directory / "pgbouncer.ini"
    config.write_text(
        f"[databases]\n{db.name} = {db.dsn}\n"
        f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
    )
    log = db.server.directory / f"pgbouncer-{port}.log"
    process = cleanup.enter_context(spawn(["/usr/sbin/pgbouncer", config], log, as_server=True))
    cleanup.callback(process.kill)
    wait_until(lambda: "process up" in log.read_text(), "PgBouncer to start")
    return lambda: db.connect(autocommit=False, port=port, prepare_threshold=None)


def test_nothing_leaks_between_clients_of_a_transaction_pool(db, kafka, pooled):
    traceparent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
    alice, bob = pooled(), pooled()
    backend = alice.fetch_value("SELECT pg_backend_pid()")
    alice.emit(key="rolled back")
    alice.rollback()

    alice.execute(f"SET LOCAL outbox.traceparent = '{traceparent}'")
    alice.emit(key="setting")
    alice.commit()
    assert bob.fetch_value("SELECT pg_backend_pid()") == backend
    bob.emit(key="plain")
    bob.commit()

    alice.execute(f"SELECT outbox_emit('order', 'comment', 'Placed', '{{}}') /*traceparent='{traceparent}'*/")
    alice.commit()
    assert bob.fetch_value("SELECT count(*) FROM outbox_log WHERE status = 'uncommitted'") == 0
    bob.emit(key="plain")
    bob.commit()

    alice.emit(key="abandoned")
    alice.close()
    bob.emit(key="plain")
    bob.commit()

    records = [(record.key, record.headers.get("traceparent")) for record in delivered(db, kafka)]
    traced, plain = traceparent.encode(), (b"plain", None)
    assert records == [(b"setting", traced), plain, (b"comment", traced), plain, plain]


def test_refused_events_leave_no_memory_behind(db):
    db.alter_outbox(max_event_size=1000)
    db.execute("""
        DO $$ BEGIN
            FOR n IN 1..200 LOOP
                BEGIN PERFORM outbox_emit('order', n, 'Placed', to_jsonb(repeat('x', 100000)));
                EXCEPTION WHEN program_limit_exceeded THEN END;
            END LOOP;
        END $$""")
    assert (
        db.fetch_value("SELECT total_bytes FROM pg_backend_memory_contexts WHERE name = 'outbox event'") < 1e6
    )
