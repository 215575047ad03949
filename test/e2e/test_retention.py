"""Delivered events are removed when they expire, without dead rows, whatever else the database is doing."""

import time
from datetime import timedelta

import pytest
from psycopg import errors

from harness import wait_until
from harness.order_checker import OrderChecker
from harness.storage import (
    FAST_ROTATION,
    SMALL_RECORDS,
    count_rows,
    emit_many,
    emit_too_large,
    fetch_retained_ids,
    list_private_tables,
    measure_log_size,
    wait_last_error,
    wait_log_empty,
    wait_retained,
)

TOPIC = "outbox.event.order"


@pytest.fixture
def db(db, kafka, fast_rotation):
    kafka.create_topic(TOPIC, config=SMALL_RECORDS)
    db.alter_outbox(retention="0")
    return db


def emit_and_wait_for_removal(db):
    """Wait for a full retention cycle, which has then processed all earlier events too."""
    event = db.emit()
    db.wait_for("SELECT NOT EXISTS (SELECT FROM outbox_log WHERE id = %s)", [event])


def test_events_are_removed_after_their_retention(db):
    db.alter_outbox(retention="2 s")
    db.emit()
    created_at = db.fetch_value("SELECT created_at FROM outbox_log")
    wait_retained(db, [])

    assert db.fetch_value("SELECT now()") - created_at >= timedelta(seconds=2)
    assert db.get_status()["retained_since"] > created_at
    assert db.get_status()["delivered"] == 1


def test_shorter_retention_applies_to_stored_events(db):
    db.alter_outbox(retention="1 day")
    emit_many(db, 10)
    db.wait_delivered()
    db.alter_outbox(retention="0")
    wait_log_empty(db)


def test_idle_outbox_empties_itself_and_then_writes_nothing(db):
    emit_many(db, 1000)
    wait_log_empty(db)
    assert sum(count_rows(db, f"journal_{i}") > 0 for i in range(4)) == 1

    # Nothing that retention does can be done without a transaction id.
    def is_xid_counter_unchanged():
        before = db.fetch_value("SELECT pg_snapshot_xmax(pg_current_snapshot())")
        time.sleep(1)
        return before == db.fetch_value("SELECT pg_snapshot_xmax(pg_current_snapshot())")

    wait_until(is_xid_counter_unchanged, "a second without transactions")


def test_pending_events_outlast_their_retention(db, kafka):
    db.execute("SELECT outbox_pause()")
    db.wait_state("paused")
    events = []
    for _ in range(8):
        events += emit_many(db, 10)
        time.sleep(0.1)
    assert fetch_retained_ids(db) == events

    db.execute("SELECT outbox_resume()")
    assert kafka.read_ids(TOPIC, count=80) == events
    wait_log_empty(db)


def test_dead_letters_outlive_the_log_and_are_removed_after_retry_or_discard(db, kafka):
    retried, discarded, held = emit_too_large(db, key=1), emit_too_large(db, key=2), db.emit(key=2)
    db.emit(key=3)
    wait_log_empty(db)
    # The last event may have been parked before its delivery, and is then removed a little later.
    wait_retained(db, [retried, discarded, held])

    kafka.create_topic("large")
    db.execute("SELECT outbox_retry(%s, new_topic => %s)", [retried, kafka.qualify_topic("large")])
    db.execute("SELECT outbox_discard(%s)", [discarded])
    wait_until(lambda: count_rows(db, "parked") == 0, "the parked rows to be removed")
    assert kafka.read_ids("large") == [retried]
    assert kafka.read_ids(TOPIC)[-1] == held


def test_discarded_event_stays_hidden_while_the_log_has_it(db):
    with db.connect(autocommit=False) as dump:
        dump.execute(f"LOCK {', '.join(list_private_tables(db, 'log'))} IN ACCESS SHARE MODE")
        emit_too_large(db)
        db.wait_for("SELECT outbox_discard(everything => true)")
        wait_last_error(db, "keeps expired events")
        time.sleep(0.5)
        assert fetch_retained_ids(db) == []
    wait_until(lambda: count_rows(db, "parked") == 0, "the parked row to be removed")


def test_many_parked_rows_are_removed_between_dead_letters(db, kafka):
    first = emit_too_large(db)
    emit_many(db, 12_000, "invoice")
    last = emit_too_large(db, key=2)
    wait_log_empty(db)
    kafka.create_topic("outbox.event.invoice")
    db.execute("SELECT outbox_resume()")

    wait_until(lambda: count_rows(db, "parked") == 2, "the delivered rows to be removed")
    assert fetch_retained_ids(db) == [first, last]


@pytest.mark.parametrize("reader", ["dump", "cursor"])
def test_reader_postpones_removal_and_blocks_no_emitter(db, kafka, reader):
    db.alter_outbox(retention="1 day")
    events = emit_many(db, 100)
    with db.connect(autocommit=False) as session:
        if reader == "dump":
            session.execute(f"LOCK {', '.join(list_private_tables(db))} IN ACCESS SHARE MODE")
        else:
            session.execute("DECLARE events CURSOR FOR SELECT id FROM outbox_log")
            session.execute("FETCH events")
        db.alter_outbox(retention="0")
        assert "pg_locks" in wait_last_error(db, "keeps expired events")["hint"]

        db.execute("SET lock_timeout = '10s'")
        for _ in range(10):
            events += emit_many(db, 10)
            db.wait_delivered()
        assert fetch_retained_ids(db) == events

    wait_log_empty(db)
    db.wait_state("running")
    assert kafka.read_ids(TOPIC) == events


def test_lock_on_an_index_alone_postpones_removal_and_does_not_stall_the_relay(db, kafka):
    with db.connect(autocommit=False) as session:
        for table in list_private_tables(db, "log"):
            session.execute(f"COMMENT ON INDEX {table}_pkey IS 'This locks the index, but not its table'")
        first = db.emit()
        wait_last_error(db, "keeps expired events")
        second = db.emit()
        assert kafka.read_ids(TOPIC, count=2) == [first, second]
    wait_log_empty(db)


def test_prepared_transaction_pins_only_its_own_segment(db, kafka):
    with db.connect() as session:
        session.execute("BEGIN")
        prepared = session.emit(key="prepared")
        session.execute("PREPARE TRANSACTION 'slow'")
    db.wait_for(
        "SELECT count(*) > 1 FROM unnest(%s::regclass[]) t WHERE pg_relation_size(t) > 0",
        [list_private_tables(db, "journal")],
    )
    for _ in range(5):
        emit_and_wait_for_removal(db)
    try:
        db.wait_for("SELECT state = 'degraded' AND last_error ~ 'prepared' FROM outbox_status", timeout=10)
    finally:
        db.execute("COMMIT PREPARED 'slow'")

    assert kafka.read_ids(TOPIC, count=6)[-1] == prepared
    wait_log_empty(db)
    db.wait_state("running")


def test_commit_in_progress_keeps_its_segment(db, kafka, background):
    points = db.server.points
    db.alter_outbox(retention="1 day")
    first = db.emit()
    db.wait_delivered()
    with points.arm_temporarily("commit_after_reserve"):
        second = background(db.connect().emit)
        points.wait("commit_after_reserve")
        db.alter_outbox(retention="0")
        wait_last_error(db, "keeps expired events")
    assert kafka.read_ids(TOPIC, count=2) == [first, second.result()]
    wait_log_empty(db)


def test_segment_is_rechecked_under_its_lock(db, kafka, background):
    points = db.server.points
    db.alter_outbox(retention="1 day")
    first = db.emit()
    db.wait_delivered()
    with points.arm_temporarily("retention_before_lock"):
        with points.arm_temporarily("commit_after_reserve"):
            second = background(db.connect().emit)
            points.wait("commit_after_reserve")
            db.alter_outbox(retention="0")
            points.wait("retention_before_lock")
        second.result()
    assert kafka.read_ids(TOPIC, count=2, timeout=20) == [first, second.result()]


def test_old_snapshot_blocks_nothing_and_no_row_is_updated_or_deleted(new_server, kafka):
    server = new_server(FAST_ROTATION)
    db = server.create_database().install(kafka, retention="0")
    kafka.create_topic(TOPIC)
    [tally] = list_private_tables(db, "tally")
    # What the removals of an hour would leave.
    db.execute(f"INSERT INTO {tally} SELECT 0, 0, now() FROM generate_series(1, 180)")
    changed = "SELECT sum(n_tup_upd + n_tup_del) FROM pg_stat_all_tables WHERE schemaname = 'outbox_private'"
    server.restart()
    changed_by_setup = db.fetch_value(changed)

    with db.connect() as old:
        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        old.execute("SELECT count(*), pg_current_xact_id() FROM outbox_log")

        for _ in range(3):
            emit_many(db, 1000)
            db.wait_delivered()
            wait_log_empty(db)

    assert count_rows(db, "tally") <= 3
    assert db.get_status()["size"] < 50_000
    assert db.get_status()["retained_since"] > db.fetch_value("SELECT pg_postmaster_start_time()")
    server.restart()
    assert db.fetch_value(changed) == changed_by_setup


def test_no_event_is_lost_or_misordered_by_rotation(db, kafka):
    checker = OrderChecker(db, kafka, writers=8, two_phase=True)
    with checker.run_writers():
        for _ in range(5):
            before = db.get_status()["retained_since"]
            wait_until(lambda before=before: db.get_status()["retained_since"] != before, "a removal")
    checker.build_report().assert_exact()
    wait_log_empty(db)


def test_crashes_in_retention_lose_nothing(new_server, kafka):
    server = new_server(FAST_ROTATION)
    db = server.create_database().install(kafka, retention="0")
    checker = OrderChecker(db, kafka, writers=4, pause=0.005, kill_sessions=False)
    with checker.run_writers():
        for crashes, point in enumerate(["retention_after_switch", "retention_after_truncate"], start=1):
            server.points.arm(point, "crash")
            server.wait_recovered(crashes)
    checker.build_report().assert_at_least_once()
    wait_log_empty(db)


def test_restart_of_an_emptied_outbox_sends_nothing_again_and_continues_to_rotate(new_server, kafka):
    server = new_server(FAST_ROTATION)
    db = server.create_database().install(kafka, retention="1 s")
    kafka.create_topic(TOPIC)
    events = [db.emit()]
    wait_log_empty(db)
    server.restart()
    events.append(db.emit())
    db.wait_delivered()
    server.restart()

    wait_log_empty(db)
    assert kafka.read_ids(TOPIC) == events
    assert db.get_status()["delivered"] == 2


def test_long_query_on_a_standby_postpones_removal_for_a_bounded_time(new_server, kafka):
    feedback = {"hot_standby_feedback": "on", "wal_receiver_status_interval": "1s"}
    server = new_server({**FAST_ROTATION, **feedback, "max_standby_streaming_delay": 0})
    db = server.create_database().install(kafka, retention="0")
    kafka.create_topic(TOPIC)
    standby = server.start_standby()
    db.wait_for("SELECT backend_xmin IS NOT NULL FROM pg_stat_replication")

    # Neither an idle standby nor an open transaction of the primary is a reason to wait.
    with db.connect(autocommit=False) as writer:
        writer.execute("SELECT pg_current_xact_id()")
        emit_and_wait_for_removal(db)

    standby.catch_up(server)
    dump = standby.get_database(db.name).connect()
    dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    dump.execute(f"LOCK {', '.join(list_private_tables(db))} IN ACCESS SHARE MODE")
    dump.execute("SELECT 1")
    event = db.emit()
    wait_last_error(db, "standby")
    time.sleep(2.5)
    standby.catch_up(server)
    assert fetch_retained_ids(db) == [event]
    assert dump.fetch_value("SELECT 1") == 1

    server.configure({"outbox.max_standby_delay": "1s"})
    wait_log_empty(db)
    standby.catch_up(server)
    with pytest.raises(errors.OperationalError):
        dump.execute("SELECT 1")


def fill_outbox(db):
    """Emit until the outbox is full, and return the ids of the accepted events."""
    events = []
    with pytest.raises(errors.ConfigurationLimitExceeded, match="is full") as error:
        while len(events) < 50_000:
            events += emit_many(db, 100)
    assert "max_size" in error.value.diag.message_hint
    return events


def test_max_size_holds_without_a_relay(empty_db):
    db = empty_db.install(max_size="1 MB")
    events = fill_outbox(db)
    assert 900_000 < db.get_status()["size"] < 1_200_000
    assert fetch_retained_ids(db) == events
    with pytest.raises(errors.ConfigurationLimitExceeded):
        db.execute(
            "INSERT INTO outbox_log (aggregate_type, event_type, payload) SELECT 'a', 'b', '1' "
            "FROM generate_series(1, 10000)"
        )

    db.alter_outbox(max_size="2 MB")
    assert len(fill_outbox(db)) > len(events) / 2
    db.execute("TRUNCATE outbox_log")
    db.emit()


def test_max_size_counts_the_transactions_own_events(empty_db):
    db = empty_db.install(max_size="1 MB")
    with pytest.raises(errors.ConfigurationLimitExceeded):
        emit_many(db, 10_000)
    assert measure_log_size(db) == 0
    emit_many(db, 1000)


def test_full_outbox_recovers_without_waiting_for_its_rotation(new_server, kafka):
    db = new_server({"outbox.min_rotation_age": "1h"}).create_database()
    db.install(kafka, retention="0", max_size="1 MB")
    kafka.create_topic(TOPIC)
    db.execute("SELECT outbox_pause()")
    events = fill_outbox(db)
    db.execute("SELECT outbox_resume()")

    wait_until(lambda: db.get_status()["size"] < 400_000, "free space in the outbox")
    events += emit_many(db, 1000)
    assert kafka.read_ids(TOPIC, count=len(events)) == events


def test_outbox_that_a_held_topic_filled_recovers(db, kafka):
    dead = emit_too_large(db)
    events = emit_many(db, 5000, "invoice")
    wait_log_empty(db)
    db.alter_outbox(max_size="1 MB")
    with pytest.raises(errors.ConfigurationLimitExceeded):
        db.emit()

    kafka.create_topic("outbox.event.invoice")
    db.execute("SELECT outbox_resume()")
    assert kafka.read_ids("outbox.event.invoice", count=5000) == events
    wait_until(lambda: db.get_status()["size"] < 400_000, "free space in the outbox")
    assert fetch_retained_ids(db) == [dead]
    db.emit()
