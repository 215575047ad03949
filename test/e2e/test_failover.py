"""Physical standbys, promotion, and clocks that disagree."""

import pytest
from psycopg import errors

from harness.clock import Clock
from harness.order_checker import DELIVERIES, OrderChecker

TOPIC = "outbox.event.order"
RELAYS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'outbox relay'"


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_promoted_standby_sends_the_backlog_by_itself(new_server, kafka, delivery):
    kafka.create_topic(TOPIC)
    primary = new_server()
    db = primary.create_database().install(kafka, delivery=delivery)
    standby = primary.start_standby()
    events = [db.emit()]
    db.wait_delivered()
    primary.configure({"outbox.publish": "off"})
    db.wait_state("disabled")
    events += [db.emit() for _ in range(20)]
    standby.catch_up(primary)
    primary.kill()

    standby.promote()
    assert kafka.read_ids(TOPIC, len(events)) == events
    events.append(standby.get_database(db.name).emit())
    assert kafka.read_ids(TOPIC, len(events)) == events


def test_emit_on_a_standby_is_refused_and_loses_no_backlog_at_failover(new_server, kafka):
    kafka.create_topic(TOPIC)
    primary = new_server({"outbox.publish": "off"})
    db = primary.create_database().install(kafka)
    standby = primary.start_standby(settings={"outbox.publish": "on"})
    replica = standby.get_database(db.name)
    # Version 15 accepts the RESET, and later ones refuse it.
    with pytest.raises((errors.ReadOnlySqlTransaction, errors.FeatureNotSupported)):
        replica.execute(
            "BEGIN; RESET transaction_read_only; SELECT outbox_emit('order', 1, 'Placed', '{}'); ROLLBACK"
        )
    replica.disconnect()
    events = [db.emit() for _ in range(3)]
    standby.catch_up(primary)
    primary.kill()

    standby.promote()
    replica.wait_delivered()
    assert kafka.read_ids(TOPIC) == events


def test_standby_answers_queries_and_never_sends(new_server, kafka):
    kafka.create_topic(TOPIC, config={"max.message.bytes": 10_000})
    primary = new_server()
    db = primary.create_database().install(kafka)
    standby = primary.start_standby()
    replica = standby.get_database(db.name)
    assert replica.get_status()["backlog"] == 0
    delivered, dead = db.emit(key=1), db.emit(key=2, payload=b"x" * 20_000)
    db.wait_delivered()
    primary.configure({"outbox.publish": "off"})
    db.wait_state("disabled")
    pending = db.emit(key=3)
    standby.catch_up(primary)

    assert replica.fetch_rows("SELECT id, status FROM outbox_log") == [
        (delivered, "delivered"),
        (dead, "dead"),
        (pending, "pending"),
    ]
    assert replica.fetch_rows("SELECT state, backlog, dead_letters FROM outbox_status") == [("standby", 1, 1)]
    assert replica.fetch_column("SELECT id FROM outbox_dead_letters") == [dead]
    for view in ["topics", "history", "workers", "settings", "clusters", "schemas", "metrics()", "check()"]:
        replica.fetch_rows(f"SELECT * FROM outbox_{view}")
    for action in ["emit('order', 1, 'Placed', '{}')", "pause()", "retry(everything => true)"]:
        with pytest.raises(errors.ReadOnlySqlTransaction):
            replica.execute(f"SELECT outbox_{action}")
    assert replica.fetch_rows(RELAYS) == []
    assert kafka.read_ids(TOPIC) == [delivered]


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_switching_over_and_back_repeats_nothing(new_server, kafka, delivery):
    primary = new_server()
    checker = OrderChecker(
        primary.create_database().install(kafka, delivery=delivery),
        kafka,
        writers=4,
        pause=0.02,
        two_phase=True,
    )
    standby = primary.start_standby()
    with checker.run_writers():
        for _ in range(4):
            checker.wait_for_commits(30)
            checker.db.wait_delivered()
            checker.wait_for_commits(10)
            primary.switch_over(standby)
            primary, standby = standby, primary
            checker.db = primary.get_database("test")
            checker.dsn = checker.db.dsn
            assert standby.admin.fetch_rows(RELAYS) == []
        checker.wait_for_commits(30)
    checker.build_report().assert_exact()


def test_transaction_prepared_before_a_failover_arrives_on_its_commit(new_server, kafka):
    kafka.create_topic(TOPIC)
    primary = new_server()
    db = primary.create_database().install(kafka)
    standby = primary.start_standby()
    db.execute("BEGIN")
    prepared = db.emit()
    db.execute("PREPARE TRANSACTION 'later'")
    passing = db.emit()
    db.wait_delivered()
    standby.catch_up(primary)
    primary.kill()
    standby.promote()

    db = standby.get_database(db.name)
    db.wait_delivered()
    db.execute("COMMIT PREPARED 'later'")
    assert [passing, prepared, db.emit()] == kafka.read_ids(TOPIC, 3)


def test_clone_started_with_publishing_off_sends_nothing(new_server, kafka):
    kafka.create_topic(TOPIC)
    db = new_server().create_database().install(kafka)
    clone = db.server.create_backup({"outbox.publish": "off"}).start().get_database(db.name)

    event = clone.emit()
    assert not clone.fetch_value("SELECT outbox_wait('0.5 s')")
    assert clone.get_status()["state"] == "disabled"
    assert kafka.read_ids(TOPIC) == []

    clone.server.configure({"outbox.publish": "on"})
    assert kafka.read_ids(TOPIC, 1) == [event]


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_clock_that_jumps_either_way_loses_nothing(new_server, kafka, delivery):
    kafka.create_topic(TOPIC, config={"message.timestamp.after.max.ms": 2**62})
    server = new_server()
    clock = Clock(server)
    server.restart()
    db = server.create_database().install(kafka, delivery=delivery)

    events = []
    for days, restart in [(0, False), (-3, False), (3, False), (0, False), (-6, True), (6, True), (0, True)]:
        events.append(db.emit())
        clock.set_offset(days)
        if restart:
            server.restart()
        events.append(db.emit())
        db.wait_delivered()
    assert kafka.read_ids(TOPIC, len(events)) == events


def test_promoted_standby_with_a_slow_clock_loses_nothing(new_server, kafka):
    kafka.create_topic(TOPIC)
    primary = new_server()
    db = primary.create_database().install(kafka)
    standby = primary.create_backup()
    Clock(standby, days=-1)
    standby.follow(primary)
    promoted = standby.get_database(db.name)
    # The standby must not remember where the log ended when it first looked.
    promoted.get_status()
    events = [db.emit() for _ in range(3)]
    db.wait_delivered()
    standby.catch_up(primary)
    primary.kill()
    standby.promote()

    assert promoted.fetch_value("SELECT now() < min(created_at) FROM outbox_log")
    events.append(promoted.emit())
    assert kafka.read_ids(TOPIC, len(events)) == events
