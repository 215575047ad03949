"""With delivery = exactly_once, a read_committed consumer sees each event once, whatever happens."""

import pytest

from harness import wait_until
from harness.order_checker import OrderChecker
from harness.storage import FAST_ROTATION, list_private_tables

ORDERS = "outbox.event.order"
INVOICES = "outbox.event.invoice"
EMIT_MANY = "SELECT outbox_emit(%s, n, 'Happened', '{}') FROM generate_series(1, %s) n"


@pytest.fixture
def db(new_server, kafka):
    """On a server of its own, which has sent its first event."""
    kafka.create_topic(ORDERS)
    kafka.create_topic("outbox.event.first")
    db = new_server().create_database().install(kafka, delivery="exactly_once")
    db.emit("first")
    db.wait_delivered()
    return db


def list_cursor_topics(kafka):
    return {name for name in kafka.admin.list_topics(timeout=30).topics if name.startswith("outbox.cursor.")}


def crash_while_sending(db, point, emit):
    """Suspend the relay until emit has returned, so that the crash cannot interrupt that call."""
    points = db.server.points
    crashes = db.server.log.text.count("terminated by signal 9")
    with points.arm_temporarily("relay_before_watermark"):
        events = emit()
        points.wait("relay_before_watermark")
        points.arm(point, "crash")
    points.wait(point)
    db.server.wait_recovered(crashes + 1)
    return events


def test_crash_at_each_step_repeats_and_loses_nothing(db, kafka):
    expected = []
    for point in [
        "relay_after_scan",
        "relay_after_send",
        "relay_before_broker_commit",
        "relay_after_broker_commit",
        "relay_before_journal",
    ]:
        expected += crash_while_sending(db, point, lambda: db.fetch_column(EMIT_MANY, ["order", 20]))
        expected.append(db.emit())
        db.wait_delivered()
        assert kafka.read_ids(ORDERS, len(expected)) == expected, point
    assert db.get_status()["delivered"] == len(expected) + 1


def test_crash_during_recovery_repeats_nothing(db, kafka):
    def emit_and_arm():
        db.server.points.arm("relay_during_recovery", "crash")
        return db.fetch_column(EMIT_MANY, ["order", 20])

    expected = crash_while_sending(db, "relay_after_broker_commit", emit_and_arm)
    db.server.wait_recovered(2)
    expected.append(db.emit())
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, len(expected)) == expected


@pytest.mark.parametrize("point", ["relay_after_parking", "relay_after_broker_commit"])
def test_crash_between_parking_and_commit_keeps_the_parked_events(db, kafka, point):
    invoices = [db.emit("invoice")]
    db.wait_state("degraded")
    db.wait_for("SELECT backlog = 1 FROM outbox_topics WHERE topic = %s", [kafka.qualify_topic(INVOICES)])

    def emit_both():
        with db.connect(autocommit=False) as session:
            return session.emit("invoice"), session.emit("order")

    invoice, order = crash_while_sending(db, point, emit_both)
    assert kafka.read_ids(ORDERS, 1) == [order]
    kafka.create_topic(INVOICES)
    db.wait_delivered()
    assert kafka.read_ids(INVOICES, 2) == [*invoices, invoice]
    assert kafka.read_ids(ORDERS) == [order]


def test_crash_after_parked_events_were_committed_does_not_repeat_them(db, kafka):
    invoices = db.fetch_column(EMIT_MANY, ["invoice", 30])
    db.wait_state("degraded")
    for crashes in (1, 2):
        db.server.points.arm("relay_after_broker_commit", "crash")
        if crashes == 1:
            kafka.create_topic(INVOICES)
        db.server.wait_recovered(crashes)
    db.wait_delivered()
    assert kafka.read_ids(INVOICES, 30) == invoices


def test_transaction_arrives_whole_across_topics(db, kafka):
    kafka.create_topic(INVOICES)
    points = db.server.points
    with points.arm_temporarily("relay_before_broker_commit"):
        with db.connect(autocommit=False) as session:
            orders = session.fetch_column(EMIT_MANY, ["order", 30_000])
            invoices = session.fetch_column(EMIT_MANY, ["invoice", 20_000])
        points.wait("relay_before_broker_commit")
        assert kafka.read_ids(ORDERS) == []
        points.arm("relay_after_broker_commit")
    points.wait("relay_after_broker_commit")

    # The relay is suspended after its first commit.
    assert kafka.read_ids(ORDERS, len(orders)) == orders
    assert kafka.read_ids(INVOICES, len(invoices)) == invoices
    points.release("relay_after_broker_commit")


def test_setting_can_be_switched_either_way_under_load(db, kafka):
    checker = OrderChecker(db, kafka, writers=4)
    with checker.run_writers():
        for delivery in ["at_least_once", "exactly_once"] * 2:
            db.alter_outbox(delivery=delivery)
            checker.wait_for_commits(100)
            db.emit("first")
            db.wait_delivered()
    checker.build_report().assert_exact()


def test_switching_off_after_a_crash_recovers_kafkas_cursor_first(db, kafka):
    db.server.points.arm("relay_during_recovery")
    expected = crash_while_sending(db, "relay_after_broker_commit", lambda: [db.emit()])
    db.server.points.wait("relay_during_recovery")
    db.server.configure({"outbox.publish": "off"})
    db.server.restart("immediate")
    db.server.points.release_all()
    db.alter_outbox(delivery="at_least_once")
    db.server.configure({"outbox.publish": None})
    expected.append(db.emit())
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 2) == expected


def test_switching_off_after_a_crash_does_not_repeat_parked_events(db, kafka):
    invoices = db.fetch_column(EMIT_MANY, ["invoice", 5])
    db.wait_state("degraded")
    db.server.points.arm("relay_after_broker_commit")
    kafka.create_topic(INVOICES)
    db.server.points.wait("relay_after_broker_commit")
    db.server.configure({"outbox.publish": "off"})
    db.server.restart("immediate")
    db.server.points.release_all()
    db.alter_outbox(delivery="at_least_once")
    db.server.configure({"outbox.publish": None})
    db.wait_delivered()
    assert kafka.read_ids(INVOICES, 5) == invoices


@pytest.mark.parametrize("removal", ["erased", "expired"])
def test_crash_after_late_events_repeats_nothing_when_the_newest_event_is_gone(db, kafka, removal):
    """Two prepared transactions commit after the newest event, and in the reverse order of their positions."""
    prepared = {}
    for name in ("older", "newer"):
        with db.connect() as session:
            session.execute("BEGIN")
            prepared[name] = session.emit(key=name)
            session.execute(f"PREPARE TRANSACTION '{name}'")
    if removal == "expired":
        # The prepared transactions keep their own segment.
        db.server.configure(FAST_ROTATION)
        db.alter_outbox(retention="0")
        db.wait_for(
            "SELECT count(*) > 1 FROM unnest(%s::regclass[]) t WHERE pg_relation_size(t) > 0",
            [list_private_tables(db, "journal")],
        )
    newest = db.emit(key="newest")
    db.wait_delivered()
    if removal == "erased":
        assert db.fetch_value("SELECT outbox_erase('order', 'newest'::text)") == 1
    db.wait_for("SELECT count(*) = 0 FROM outbox_log WHERE id = %s", [newest])

    db.execute("COMMIT PREPARED 'newer'")
    assert kafka.read_ids(ORDERS, 2) == [newest, prepared["newer"]]
    db.server.points.arm("relay_after_broker_commit")
    db.execute("COMMIT PREPARED 'older'")
    db.server.points.wait("relay_after_broker_commit")
    db.server.stop("immediate")
    db.server.points.release_all()
    db.server.start()
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 3) == [newest, prepared["newer"], prepared["older"]]


def test_restore_to_before_kafkas_cursor_skips_no_new_event(db, kafka):
    restored = db.server.create_backup({"outbox.publish": "off"})
    restored.start()
    copy = restored.get_database(db.name)

    # These get positions below the cursor that the original is about to write.
    new = copy.fetch_column(EMIT_MANY, ["order", 10])
    undone = db.fetch_column(EMIT_MANY, ["order", 10])
    db.wait_delivered()
    db.server.stop()

    restored.configure({"outbox.publish": None})
    restored.restart()
    new.append(copy.emit())
    copy.wait_delivered()
    assert kafka.read_ids(ORDERS, 21) == undone + new


def test_failover_that_lost_the_tail_neither_skips_nor_repeats(db, kafka):
    primary = db.server
    standby = primary.start_standby()
    with primary.points.arm_temporarily("relay_before_journal"):
        replicated = db.fetch_column(EMIT_MANY, ["order", 5])
        standby.catch_up(primary)
        standby.stop()
    lost = db.fetch_column(EMIT_MANY, ["order", 5])
    db.wait_delivered()
    primary.kill()

    standby.start()
    standby.promote()
    promoted_db = standby.get_database(db.name)
    new = promoted_db.fetch_column(EMIT_MANY, ["order", 5])
    promoted_db.wait_delivered()
    assert kafka.read_ids(ORDERS, 15) == replicated + lost + new


def test_fenced_server_stops_and_reports_the_cause(db, kafka):
    clone = db.server.create_backup()
    clone.start()
    clone_db = clone.get_database(db.name)
    clone_events = [clone_db.emit()]
    clone_db.wait_delivered()

    original_event = db.emit()
    db.wait_state("stopped")
    assert "fenced" in db.get_status()["last_error"]
    assert "outbox_resume()" in db.get_status()["hint"]
    clone_events.append(clone_db.emit())
    clone_db.wait_delivered()
    assert clone_db.fetch_column("SELECT action FROM outbox_history WHERE role IS NULL") == []
    assert kafka.read_ids(ORDERS, 2) == clone_events

    clone.stop()
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 3) == [*clone_events, original_event]


def test_deleted_cursor_stops_the_relay_until_it_is_resumed(db, kafka):
    [detail] = db.fetch_column("SELECT detail FROM outbox_check() WHERE detail LIKE '%outbox.cursor.%'")
    [topic] = [name for name in list_cursor_topics(kafka) if name in detail]
    db.server.stop()
    kafka.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in list_cursor_topics(kafka), "the cursor topic to be deleted")
    db.server.start()

    event = db.emit()
    db.wait_state("stopped")
    assert topic in db.get_status()["last_error"]
    assert "outbox_resume()" in db.get_status()["hint"]
    assert kafka.read_ids(ORDERS) == []

    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 1) == [event]


def test_failover_that_lost_a_parking_sends_the_event_that_was_parked(db, kafka):
    primary = db.server
    standby = primary.start_standby()
    with primary.points.arm_temporarily("relay_before_watermark"):
        invoice, order = db.emit("invoice"), db.emit("order")
        standby.catch_up(primary)
        standby.stop()
    assert kafka.read_ids(ORDERS, 1) == [order]

    # A restarted relay knows of the parking only from the journal.
    primary.restart()
    db.emit("first")
    kafka.read_ids("outbox.event.first", 2)
    primary.kill()

    kafka.create_topic(INVOICES)
    standby.start()
    standby.promote()
    standby.get_database(db.name).wait_delivered()
    assert kafka.read_ids(INVOICES) == [invoice]


def test_change_of_settings_while_the_cursor_is_being_claimed_does_not_stall(db, kafka):
    events = []
    for number in range(3):
        with db.server.points.arm_temporarily("relay_before_claim"):
            db.alter_outbox(max_event_size=100_000 + number)
            events.append(db.emit())
            db.server.points.wait("relay_before_claim")
            db.alter_outbox(max_event_size=200_000 + number)
        db.wait_delivered()
    assert kafka.read_ids(ORDERS, 3) == events
