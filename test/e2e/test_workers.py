"""Relays start and exit on demand, and never block an administrative command."""

import re
import socket

import pytest
from psycopg import errors

from harness import wait_until
from harness.order_checker import DELIVERIES
from harness.processes import LOOPBACK, chown_to_server
from harness.storage import FAST_ROTATION, emit_many, wait_log_empty
from harness.waiting import DEFAULT_TIMEOUT

TOPIC = "outbox.event.order"
SELECT_RELAY_PIDS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'outbox relay'"


@pytest.fixture
def sent_ids(db, kafka):
    """The id of one delivered event, in a list. The relay is connected afterwards, and db's session is not."""
    kafka.create_topic(TOPIC)
    events = [db.emit()]
    db.wait_delivered()
    db.wait_relay_pid()
    db.disconnect()
    return events


@pytest.mark.parametrize("options", ["", "WITH (FORCE)"])
def test_drop_database(db, sent_ids, options):
    admin = db.server.admin
    admin.execute(f"DROP DATABASE {db.name} {options}")

    assert admin.fetch_rows(SELECT_RELAY_PIDS) == []
    other = db.server.create_database().install()
    other.wait_for("SELECT count(*) = 0 FROM outbox_workers WHERE database IS DISTINCT FROM 'test'")


def test_denied_drop_database_leaves_delivery_running(db, kafka, sent_ids):
    db.execute("CREATE ROLE unprivileged LOGIN")
    relay = db.wait_relay_pid()
    with pytest.raises(errors.InsufficientPrivilege):
        db.server.admin.connect(user="unprivileged").execute(f"DROP DATABASE {db.name}")

    assert db.wait_relay_pid() == relay
    assert [*sent_ids, db.emit()] == kafka.read_ids(TOPIC, 2)


def test_renamed_and_moved_database_continues_delivery(db, kafka, sent_ids, cleanup):
    server = db.server
    server.admin.execute(f"ALTER DATABASE {db.name} RENAME TO renamed")
    db = server.get_database("renamed")
    sent_ids.append(db.emit())
    db.wait_delivered()
    db.disconnect()

    (tablespace_directory := server.directory / "tablespace").mkdir()
    server.admin.execute(f"CREATE TABLESPACE other LOCATION '{chown_to_server(tablespace_directory)}'")
    cleanup.callback(server.admin.execute, "DROP TABLESPACE other")
    cleanup.callback(server.drop_database, "renamed")
    server.admin.execute("ALTER DATABASE renamed SET TABLESPACE other")
    assert [*sent_ids, db.emit()] == kafka.read_ids(TOPIC, 3)


def test_database_serves_as_a_template_repeatedly(db, kafka, sent_ids):
    for number in range(3):
        db.server.create_database(f"copy_{number}", f"TEMPLATE {db.name}")
    assert [*sent_ids, db.emit()] == kafka.read_ids(TOPIC, 2)


def test_database_that_allows_no_connections_still_delivers(new_server, kafka):
    kafka.create_topic(TOPIC)
    server = new_server({"outbox.publish": "off"})
    event = server.create_database().install(kafka).emit()
    server.admin.execute("ALTER DATABASE test ALLOW_CONNECTIONS false")
    server.stop()
    server.configure({"outbox.publish": "on"})
    server.start()

    assert kafka.read_ids(TOPIC, 1) == [event]


def test_drop_extension_stops_the_relay_and_leaves_no_object(db, kafka, sent_ids):
    db.execute("DROP EXTENSION outbox CASCADE")
    wait_until(lambda: not db.fetch_rows(SELECT_RELAY_PIDS), "the relay to end")
    assert db.fetch_value("SELECT to_regnamespace('outbox_private')") is None
    assert "ERROR" not in db.server.log.text

    db.install(kafka)
    assert [*sent_ids, db.emit()] == kafka.read_ids(TOPIC, 2)


def test_drop_that_is_rolled_back_changes_nothing(db, kafka, sent_ids):
    db.execute("BEGIN; DROP EXTENSION outbox CASCADE; ROLLBACK")
    assert [*sent_ids, db.emit()] == kafka.read_ids(TOPIC, 2)


def test_backlog_in_every_database_is_found_after_a_restart(new_server, kafka):
    """No client connects to these databases."""
    kafka.create_topic(TOPIC)
    server = new_server({"outbox.publish": "off"})
    events = [db.install(kafka).emit() for db in [server.admin, *map(server.create_database, "ab")]]
    server.stop("immediate")
    server.configure({"outbox.publish": "on"})
    server.start()

    assert sorted(kafka.read_ids(TOPIC, 3)) == sorted(events)


def test_more_outboxes_than_worker_slots(new_server, kafka, background):
    """The launcher and PostgreSQL's own take two slots. The relay in the third is never idle."""
    server = new_server({"max_worker_processes": 3})
    kafka.create_topic(TOPIC)
    kafka.create_topic("outbox.event.busy")
    busy = server.create_database("busy").install(kafka)
    loop = "DO $$ BEGIN LOOP PERFORM outbox_emit('busy', 1, 'Tick', '{}'), pg_sleep(0.005); COMMIT; END LOOP; END $$"
    background(busy.connect().execute, loop)
    busy.wait_for("SELECT delivered > 0 FROM outbox_status")

    events = [server.create_database(mode).install(kafka, delivery=mode).emit() for mode in DELIVERIES]
    assert sorted(kafka.read_ids(TOPIC, 2)) == sorted(events)

    busy.execute("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE query ^@ 'DO'")
    busy.wait_delivered()
    assert kafka.read_ids("outbox.event.busy") == busy.fetch_column("SELECT id FROM outbox_log")


def test_relay_of_a_partly_restored_copy_reports_no_error(db, sent_ids):
    """A dump creates the primary keys last, in its post-data section."""
    copy = db.server.create_database("copy")

    def restore_sections(*sections):
        dump = db.server.run("pg_dump", *(f"--section={section}" for section in sections), db.name).stdout
        db.server.run("psql", "-v", "ON_ERROR_STOP=1", "-d", copy.name, input=dump)

    restore_sections("pre-data", "data")
    db.wait_for("SELECT outbox <> '' AND pid IS NULL FROM outbox_workers WHERE database = 'copy'")
    restore_sections("post-data")

    assert (copy.get_status()["state"], copy.get_status()["last_error"]) == ("copied", None)
    assert "has no primary key" not in db.server.log.text
    copy.execute("SELECT outbox_resume(adopt => true)")
    copy.emit()
    copy.wait_delivered()


def test_no_worker_slot_at_all_is_reported(new_server, kafka):
    db = new_server({"max_worker_processes": 2}).create_database().install(kafka)
    db.emit()

    db.wait_state("waiting")
    assert "max_worker_processes" in db.get_status()["hint"]


@pytest.mark.parametrize(
    "script",
    [
        "SELECT outbox_create('{0}'); COMMIT; SELECT outbox_drop('{0}')",
        "CREATE SCHEMA {0}; SELECT outbox_create('{0}.log'); COMMIT; DROP SCHEMA {0} CASCADE",
        "BEGIN; SELECT outbox_create('{0}'); SELECT outbox_drop('{0}'); COMMIT",
        "BEGIN; SELECT outbox_create('{0}'); ROLLBACK",
        "BEGIN; SAVEPOINT s; SELECT outbox_create('{0}'); ROLLBACK TO s; COMMIT",
        "DROP EXTENSION outbox CASCADE; COMMIT; CREATE EXTENSION outbox; SELECT outbox_create('{0}')",
    ],
    ids=["drop", "drop schema", "one transaction", "rollback", "savepoint", "drop extension"],
)
def test_removed_outbox_frees_its_shared_entry_without_a_relay(new_server, script):
    db = new_server({"outbox.publish": "off", "outbox.max_outboxes": 2}).create_database().install()
    for number in range(4):
        db.execute(script.format(f"outbox_{number}"))
    assert db.fetch_value("SELECT count(*) FROM outbox_workers") == 1


def test_role_and_database_settings_do_not_reach_the_relay(new_server, kafka):
    kafka.create_topic(TOPIC, config={"max.message.bytes": 10_000})
    server = new_server({"outbox.publish": "off", **FAST_ROTATION})
    db = server.create_database().install(kafka, retention="0")
    db.execute("CREATE ROLE nobody; CREATE SCHEMA shadow")
    db.execute("CREATE FUNCTION shadow.fail(bigint, bigint) RETURNS boolean RETURN 1 / 0 = $1")
    for operator in ["=", "<", ">"]:
        db.execute(
            f"CREATE OPERATOR shadow.{operator} (LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = shadow.fail)"
        )
    for setting in [
        "statement_timeout = 1",
        "lock_timeout = 1",
        "idle_in_transaction_session_timeout = 1",
        "idle_session_timeout = 1",
        "default_transaction_isolation = serializable",
        "default_transaction_read_only = on",
        "default_transaction_deferrable = on",
        "search_path = shadow, pg_catalog",
        "role = nobody",
        "session_preload_libraries = missing",
        "temp_file_limit = 0",
    ]:
        db.execute(f"ALTER DATABASE test SET {setting}; ALTER ROLE postgres IN DATABASE test SET {setting}")
    db.execute("ALTER DATABASE test CONNECTION LIMIT 0")
    dead, delivered = db.emit(key=1, payload=b"x" * 20_000), db.emit(key=2)
    server.configure({"outbox.publish": "on"})

    db.wait_delivered()
    assert kafka.read_ids(TOPIC) == [delivered]
    db.wait_for("SELECT array_agg(id) = ARRAY[%s::uuid] FROM outbox_log", [dead])
    assert "ERROR" not in server.log.text and "FATAL:  term" not in server.log.text


@pytest.mark.parametrize("backend_type", ["outbox relay", "outbox launcher"])
def test_terminated_worker_is_restarted(db, kafka, sent_ids, backend_type):
    worker = db.server.wait_for_process(backend_type)
    assert db.fetch_value("SELECT pg_terminate_backend(%s, 60000)", [worker.pid])
    sent_ids.append(db.emit())
    db.create_outbox(kafka, "second")
    db.wait_delivered()
    sent_ids.append(db.emit(outbox="second"))

    assert kafka.read_ids(TOPIC, 3) == sent_ids
    assert len(db.fetch_rows(SELECT_RELAY_PIDS)) == 2


def terminate_worker(server, backend_type):
    pid = server.wait_for_process(backend_type).pid
    assert server.admin.fetch_value("SELECT pg_terminate_backend(%s, 60000)", [pid])


def list_termination_locations(server, backend_type):
    """The C functions that raised FATAL in such workers. Needs log_error_verbosity = verbose."""
    return re.findall(rf"{backend_type} \S* FATAL: +57P01.*\n(?:.*\n)*?.*LOCATION: +(\w+)", server.log.text)


@pytest.mark.parametrize("backend_type", ["outbox launcher", "outbox scout", "outbox relay"])
def test_repeatedly_terminated_worker_exits_outside_its_signal_handler(new_server, kafka, backend_type):
    kafka.create_topic(TOPIC)
    server = new_server({"log_error_verbosity": "verbose", "outbox.publish": "off"})
    db = server.create_database().install(kafka)
    event = db.emit()
    with db.connect(autocommit=False) as session:
        # Discovery workers and relays block on this lock, so each is still running when terminated.
        session.execute("LOCK pg_foreign_table")
        server.configure({"outbox.publish": "on"})
        for _ in range(3):
            if backend_type == "outbox scout":
                terminate_worker(server, "outbox launcher")
            pid = server.admin.wait_for(
                "SELECT pid FROM pg_stat_activity WHERE backend_type = %s "
                "AND (datname IS NULL OR wait_event_type = 'Lock')",
                [backend_type],
            )
            assert server.admin.fetch_value("SELECT pg_terminate_backend(%s, 60000)", [pid])

    assert kafka.read_ids(TOPIC, 1) == [event]
    assert list_termination_locations(server, backend_type) == ["ProcessInterrupts"] * 3


def test_repeatedly_terminated_archiver_archives_each_event_once(new_server, kafka):
    kafka.create_topic(TOPIC)
    server = new_server({"log_error_verbosity": "verbose", **FAST_ROTATION})
    db = server.create_database().install(kafka)
    db.execute("CREATE TABLE archive (LIKE outbox_log)")
    events = emit_many(db, 2000)
    server.points.arm("archive_after_insert")
    db.alter_outbox(archive="archive", retention="0")
    for _ in range(3):
        server.points.wait("archive_after_insert")
        (server.data / "outbox_points/archive_after_insert.reached").unlink()
        terminate_worker(server, "outbox archiver")
    server.points.release("archive_after_insert")

    wait_log_empty(db)
    assert db.fetch_column("SELECT id FROM archive ORDER BY position") == events
    assert list_termination_locations(server, "outbox archiver") == ["ProcessInterrupts"] * 3


def test_repeatedly_terminated_probe_is_reported(new_server, background):
    server = new_server({"log_error_verbosity": "verbose"})
    db = server.create_database().install()
    with socket.create_server((LOOPBACK, 0)) as silent_broker:
        db.execute(
            "CREATE SERVER kafka FOREIGN DATA WRAPPER outbox_kafka "
            f"OPTIONS (\"bootstrap.servers\" '{LOOPBACK}:{silent_broker.getsockname()[1]}')"
        )
        for _ in range(3):
            checks = background(db.connect().fetch_rows, "SELECT * FROM outbox_check()")
            terminate_worker(server, "outbox probe")
            assert "ended without an answer" in str(checks.result(DEFAULT_TIMEOUT))
    assert list_termination_locations(server, "outbox probe") == ["ProcessInterrupts"] * 3


def test_relay_that_keeps_failing_backs_off_reports_its_error_and_recovers(db, kafka, sent_ids):
    with db.server.points.arm_temporarily("relay_before_watermark", "error"):
        sent_ids.append(db.emit())
        db.wait_state("stopped")
        assert "error at wait point" in db.get_status()["last_error"]
        assert not db.fetch_value("SELECT outbox_wait('1 s')")
        assert db.server.log.text.count("ERROR:  error at wait point") < 15

    db.execute("SELECT outbox_resume()")
    assert kafka.read_ids(TOPIC, 2) == sent_ids
    db.wait_state("running")
