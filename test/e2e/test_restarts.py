"""Stops, crashes and maintenance of one server, and transactions that outlast them."""

import pytest

from harness.order_checker import DELIVERIES, TOPIC, OrderChecker
from harness.storage import FAST_ROTATION

ORDERS = "outbox.event.order"
LIGHT_LOAD = {"writers": 4, "pause": 0.005, "batch": 10}


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_clean_restarts_repeat_nothing_and_a_crash_only_causes_duplicates(new_server, kafka, delivery):
    server = new_server()
    db = server.create_database().install(kafka, delivery=delivery)
    checker = OrderChecker(db, kafka, two_phase=True, **LIGHT_LOAD)

    def run_while_sending(action):
        checker.wait_for_commits(20)
        db.wait_delivered()
        checker.wait_for_commits(20)
        action()

    with checker.run_writers():
        for _ in range(3):
            run_while_sending(server.restart)
    checker.build_report().assert_exact()

    with checker.run_writers():
        run_while_sending(lambda: server.crash(db.wait_relay_pid()))
    checker.build_report().assert_after_crashes(delivery)
    contents = {}
    for record in kafka.read_records(TOPIC):
        content = (record.partition, record.key, record.value, record.header_list)
        assert contents.setdefault(record.id, content) == content


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_pauses_reloads_and_reconfiguration_repeat_nothing(new_server, kafka, delivery):
    server = new_server()
    db = server.create_database().install(kafka, delivery=delivery)
    checker = OrderChecker(db, kafka, **LIGHT_LOAD)

    def pause():
        db.execute("SELECT outbox_pause()")
        db.wait_state("paused")
        db.execute("SELECT outbox_resume()")

    def disable():
        server.configure({"outbox.publish": "off"})
        db.wait_state("disabled")
        server.configure({"outbox.publish": "on"})

    def change_cluster():
        db.connect_kafka(kafka, name="other")
        db.alter_outbox(cluster="other")

    with checker.run_writers():
        for action in [
            server.reload,
            pause,
            disable,
            lambda: db.connect_kafka(kafka, {"linger.ms": 5}),
            lambda: db.alter_outbox(retention="1 hour", max_event_size=2_000_000),
            change_cluster,
            lambda: db.execute("SELECT pg_terminate_backend(%s)", [db.wait_relay_pid()]),
        ]:
            checker.wait_for_commits(20)
            action()
            db.wait_delivered()
    checker.build_report().assert_exact()


def test_maintenance_during_a_drain_loses_and_repeats_nothing(db, kafka):
    checker = OrderChecker(db, kafka, **LIGHT_LOAD)
    db.execute("CREATE ROLE new_owner; GRANT USAGE ON FOREIGN SERVER kafka TO new_owner; CREATE SCHEMA other")
    indexes = db.fetch_rows(
        "SELECT indrelid::regclass::text, indexrelid::regclass::text FROM pg_index, pg_class"
        " WHERE indrelid = oid AND relnamespace = 'outbox_private'::regnamespace AND indisprimary"
    )
    commands = [
        *(f"VACUUM FULL {table}" for table, _ in indexes),
        *(f"CLUSTER {table} USING {index.split('.')[1]}" for table, index in indexes),
        "REINDEX SCHEMA outbox_private",
        "REINDEX SCHEMA CONCURRENTLY outbox_private",
        "VACUUM FREEZE ANALYZE",
        "ALTER TABLE outbox_log OWNER TO new_owner",
        "ALTER TABLE outbox_log RENAME TO renamed; ALTER TABLE renamed RENAME TO outbox_log",
        "ALTER TABLE outbox_log SET SCHEMA other; ALTER TABLE other.outbox_log SET SCHEMA public",
    ]
    with checker.run_writers():
        for command in commands:
            checker.wait_for_commits(5)
            db.execute(command)
    checker.build_report().assert_exact()


def test_outbox_keeps_its_cursor_under_a_new_name(db, kafka):
    kafka.create_topic(ORDERS)
    events = [db.emit()]
    db.wait_delivered()
    db.execute("SELECT outbox_pause()")
    events.append(db.emit())
    db.execute("CREATE SCHEMA other; ALTER TABLE outbox_log SET SCHEMA other")
    db.execute("ALTER TABLE other.outbox_log RENAME TO renamed; SELECT outbox_resume('other.renamed')")

    events.append(db.emit(outbox="other.renamed"))
    assert kafka.read_ids(ORDERS, 3) == events


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_open_and_prepared_transactions_delay_no_other_event_and_arrive_on_commit(
    new_server, kafka, delivery
):
    kafka.create_topic(ORDERS)
    server = new_server(FAST_ROTATION)
    db = server.create_database().install(kafka, delivery=delivery, retention="0")
    prepared = {}
    for name in ["committed", "rolled back"]:
        db.execute("BEGIN")
        prepared[name] = db.emit()
        db.execute(f"PREPARE TRANSACTION '{name}'")

    events = []
    for mode in ["fast", "immediate"]:
        events.append(db.emit())
        db.wait_delivered()
        db.execute("CHECKPOINT")
        server.restart(mode)
    slow = db.connect(autocommit=False)
    late = slow.emit()
    events.append(db.emit())
    assert kafka.read_ids(ORDERS, len(events)) == events

    db.execute("ROLLBACK PREPARED 'rolled back'")
    db.execute("COMMIT PREPARED 'committed'")
    events.append(prepared["committed"])
    assert kafka.read_ids(ORDERS, len(events), timeout=20) == events
    slow.commit()
    assert kafka.read_ids(ORDERS, len(events) + 1) == [*events, late]


def test_old_snapshot_that_emits_at_its_end(new_server, kafka):
    """By then the segment in which it began has been emptied."""
    kafka.create_topic(ORDERS)
    db = new_server(FAST_ROTATION).create_database().install(kafka, retention="0")
    events = [db.emit()]
    old = db.connect()
    old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")

    db.wait_for("SELECT count(*) = 0 FROM outbox_log")
    events += [db.emit(), old.emit()]
    old.execute("COMMIT")
    assert kafka.read_ids(ORDERS, 3) == events
    changed = "SELECT sum(n_tup_upd + n_tup_del) FROM pg_stat_user_tables WHERE relname ~ '_(log|journal)_'"
    assert db.fetch_value(changed) == 0
