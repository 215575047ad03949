"""A relay that runs out of disk space or transaction ids, or fails for another reason, repeats no event."""

import re
from contextlib import suppress

import pytest
from psycopg.errors import DiskFull, ProgramLimitExceeded

from harness import Database, wait_until
from harness.disk import Disk
from harness.storage import (
    FAST_ROTATION,
    emit_many,
    list_private_tables,
    measure_log_size,
    wait_last_error,
    wait_log_empty,
    wait_parked,
)

ORDERS = "outbox.event.order"
INVOICES = "outbox.event.invoice"
INCOMPRESSIBLE_PAYLOAD = (
    "(SELECT to_jsonb(string_agg(md5(random()::text), '')) FROM generate_series(1, 1000))"
)


@pytest.fixture
def create_limited_db(new_server, kafka):
    def create(server_settings=None, **settings):
        server = new_server(server_settings)
        disk = Disk(server)
        kafka.create_topic(ORDERS)
        return disk, server.create_database(options=Disk.DATABASE_OPTIONS).install(kafka, **settings)

    return create


def replace_relay(db: Database) -> None:
    pid = db.wait_relay_pid()
    db.execute("SELECT pg_terminate_backend(%s)", [pid])
    wait_until(lambda: db.get_status()["pid"] != pid, "the relay to exit")


def assert_no_repeats(db, kafka, topic, sent_ids):
    """One more event is sent, since it follows any repeat of the others."""
    expected_ids = [*sent_ids, db.emit(topic.rsplit(".")[-1])]
    db.wait_delivered()
    assert kafka.read_ids(topic, len(expected_ids)) == expected_ids


@pytest.mark.parametrize(
    ("payload", "event_count", "indexes"),
    [("to_jsonb(repeat('x', 200))", 30_000, "id"), (INCOMPRESSIBLE_PAYLOAD, 30, "")],
    ids=["heap", "toast"],
)
def test_relay_frees_a_disk_that_is_full_of_expired_events(
    create_limited_db, kafka, payload, event_count, indexes
):
    """The current segment holds all events, and no file may grow, so neither rotation nor TRUNCATE can run."""
    disk, db = create_limited_db({"outbox.min_rotation_age": "1h"}, retention="0", indexes=indexes)
    sent_ids = db.fetch_column(
        f"SELECT outbox_emit('order', 1, 'Happened', {payload}) FROM generate_series(1, {event_count})"
    )
    db.wait_delivered()
    disk.fill()
    with pytest.raises(DiskFull):
        emit_many(db, 1000)

    db.server.configure(FAST_ROTATION)
    replace_relay(db)
    wait_log_empty(db)
    db.wait_state("running")
    assert db.get_status()["retained_since"] is not None
    assert_no_repeats(db, kafka, ORDERS, sent_ids)


def test_disk_is_freed_if_another_writer_takes_the_reclaimed_space(create_limited_db):
    disk, db = create_limited_db({"outbox.min_rotation_age": "1h"}, retention="0")
    # With a row for each event, each step deletes whole pages of the index.
    db.execute("SET synchronous_commit = off")
    db.execute("""
        DO $$ BEGIN FOR n IN 1..15000 LOOP
            PERFORM outbox_emit('order', n, 'Happened', to_jsonb(repeat('x', 500))); COMMIT;
        END LOOP; END $$""")
    db.wait_delivered()
    replace_relay(db)
    with db.server.points.arm_temporarily("retention_after_reclaim"):
        disk.fill()
        db.server.configure(FAST_ROTATION)
        replace_relay(db)
        db.server.points.wait("retention_after_reclaim")
        disk.fill()
        # This lets the deleted pages be recycled.
        db.execute("SELECT pg_current_xact_id()")
    wait_log_empty(db)


def test_disk_that_is_full_of_pending_events_is_freed_by_sending_them(create_limited_db, kafka):
    disk, db = create_limited_db({**FAST_ROTATION, "outbox.publish": "off"}, retention="0")
    sent_ids = emit_many(db, 5000, keys=1)
    disk.fill()
    db.server.configure({"outbox.publish": "on"})
    wait_log_empty(db)
    assert "No space left on device" in db.server.log.text
    assert_no_repeats(db, kafka, ORDERS, sent_ids)


def test_crash_while_space_is_reclaimed_leaves_the_log_readable(create_limited_db, kafka):
    disk, db = create_limited_db({"outbox.min_rotation_age": "1h"}, retention="0")
    sent_ids = emit_many(db, 30_000, keys=1)
    db.wait_delivered()
    replace_relay(db)
    full_size = measure_log_size(db)
    db.server.points.arm("retention_after_reclaim")
    disk.fill()
    db.server.configure(FAST_ROTATION)
    replace_relay(db)
    db.server.points.wait("retention_after_reclaim")
    disk.remove_limit()
    db.server.configure({"outbox.publish": "off"})
    db.server.restart("immediate")

    assert 0 < measure_log_size(db) < full_size
    retained_ids = db.fetch_column("SELECT id FROM outbox_log ORDER BY position")
    assert retained_ids == sent_ids[: len(retained_ids)]


def test_full_disk_is_reported_and_no_relay_repeats_an_event(create_limited_db, kafka):
    disk, db = create_limited_db({"outbox.publish": "off"})
    sent_ids = emit_many(db, 100, keys=1)
    disk.fill()
    db.server.configure({"outbox.publish": "on"})
    assert "disk space" in wait_last_error(db, "No space left on device")["hint"]
    assert kafka.read_ids(ORDERS, len(sent_ids)) == sent_ids
    for _ in range(2):
        replace_relay(db)

    disk.remove_limit()
    assert_no_repeats(db, kafka, ORDERS, sent_ids)
    db.wait_state("running")
    db.server.restart()
    assert db.get_status()["delivered"] == len(sent_ids) + 1


@pytest.mark.parametrize(
    ("point", "delivery"),
    [
        ("relay_after_send", "at_least_once"),
        ("relay_before_journal", "at_least_once"),
        ("relay_before_journal", "exactly_once"),
        pytest.param("relay_after_send", "exactly_once", marks=pytest.mark.soak),
    ],
)
def test_failing_relay_repeats_no_event(db, kafka, delivery, point):
    """Running out of memory is such an error, at any point."""
    kafka.create_topic(ORDERS)
    db.alter_outbox(delivery=delivery)
    sent_ids = [db.emit()]
    db.wait_delivered()
    with db.server.points.arm_temporarily(point, "error"):
        sent_ids += emit_many(db, 3000, keys=1)
        wait_until(lambda: db.server.log.text.count("exited with exit code 1") >= 2, "two relays to fail")
    assert_no_repeats(db, kafka, ORDERS, sent_ids)
    assert db.get_status()["delivered"] == len(sent_ids) + 1


def test_events_whose_parking_aborts_are_not_lost(db, kafka):
    sent_ids = [db.emit("invoice")]
    wait_parked(db, 1)
    with db.server.points.arm_temporarily("relay_before_journal", "error"):
        sent_ids += emit_many(db, 10, "invoice", keys=1)
        db.wait_state("stopped")
    kafka.create_topic(INVOICES)
    assert_no_repeats(db, kafka, INVOICES, sent_ids)


@pytest.mark.parametrize("delivery", ["at_least_once", pytest.param("exactly_once", marks=pytest.mark.soak)])
def test_parked_events_whose_delivery_cannot_be_recorded_are_not_repeated(db, kafka, delivery):
    db.alter_outbox(delivery=delivery)
    sent_ids = emit_many(db, 10, "invoice", keys=1)
    wait_parked(db, 10)
    with db.server.points.arm_temporarily("relay_after_send"):
        kafka.create_topic(INVOICES)
        wait_until(lambda: db.server.points.is_reached("relay_after_send"), "a retry")
        db.server.points.arm("relay_before_journal", "error")
    wait_until(lambda: db.server.log.text.count("exited with exit code 1") >= 3, "three relays to fail")
    db.server.points.release("relay_before_journal")
    assert_no_repeats(db, kafka, INVOICES, sent_ids)
    assert db.get_status()["delivered"] == len(sent_ids) + 1


def limit_transaction_ids(db: Database) -> bool:
    """Restart with a wraparound limit a few transaction ids ahead, and use them up.

    False if the autovacuum worker that this starts has moved the limit first.
    """
    server = db.server
    server.stop()
    control_data = server.run("pg_controldata", server.data).stdout
    [next_xid] = re.findall(r"NextXID: +\d+:(\d+)", control_data)
    stop_distance = 2**31 - 1 - 3_000_000
    server.run("pg_resetwal", "-u", str((int(next_xid) + 10 - stop_distance) % 2**32), server.data)
    (server.data / "pg_stat" / "pgstat.stat").unlink()
    server.start()
    with suppress(ProgramLimitExceeded):
        for _ in range(20):
            db.execute("SELECT pg_current_xact_id()")
        return False
    return True


def test_exhausted_transaction_ids_are_reported_and_no_relay_repeats_an_event(new_server, kafka):
    kafka.create_topic(ORDERS)
    db = new_server({"outbox.publish": "off", "autovacuum": "off"}).create_database().install(kafka)
    sent_ids = emit_many(db, 100, keys=1)
    wait_until(lambda: limit_transaction_ids(db), "the transaction ids to run out")
    db.server.configure({"outbox.publish": "on"})
    assert "VACUUM" in wait_last_error(db, "wraparound")["hint"]
    assert kafka.read_ids(ORDERS, len(sent_ids)) == sent_ids
    replace_relay(db)

    db.execute("VACUUM")
    assert_no_repeats(db, kafka, ORDERS, sent_ids)


@pytest.mark.parametrize("table_pattern", ["journal", "log"])
def test_relay_that_is_terminated_while_its_storage_is_locked_repeats_no_event(db, kafka, table_pattern):
    kafka.create_topic(ORDERS)
    with db.connect(autocommit=False) as locker:
        with db.server.points.arm_temporarily("relay_after_send"):
            sent_ids = [db.emit()]
            db.server.points.wait("relay_after_send")
            pid = db.wait_relay_pid()
            locker.execute(f"LOCK {', '.join(list_private_tables(db, table_pattern))}")
        db.wait_for(
            "SELECT wait_event_type = 'Lock' OR query ~ 'lock' FROM pg_stat_activity WHERE pid = %s", [pid]
        )
        db.execute("SELECT pg_terminate_backend(%s)", [pid])
        assert not db.fetch_rows("SELECT FROM pg_locks WHERE NOT granted")
        if table_pattern == "journal":
            db.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = %s", [pid])
    assert_no_repeats(db, kafka, ORDERS, sent_ids)


def test_relay_whose_first_read_meets_a_lock_sends_once_it_is_free(db, kafka):
    """The retry stream then opens the live stream's sink before that stream has read anything."""
    kafka.create_topic(ORDERS)
    db.alter_outbox(delivery="exactly_once")
    db.emit("invoice")
    wait_parked(db, 1)
    with db.connect(autocommit=False) as locker:
        with db.server.points.arm_temporarily("relay_after_load"):
            replace_relay(db)
            db.server.points.wait("relay_after_load")
            locker.execute(f"LOCK {', '.join(list_private_tables(db, 'log'))}")
        db.wait_for("SELECT 1 FROM pg_stat_activity WHERE query ~ '^outbox .* waiting for a lock'")
        db.wait_for("SELECT clock_timestamp() > %s + interval '1 s'", [db.fetch_value("SELECT now()")])
    sent_ids = [db.emit()]
    db.wait_for("SELECT delivered = 1 FROM outbox_status", timeout=15)
    assert kafka.read_ids(ORDERS, 1) == sent_ids


@pytest.mark.parametrize("level", ["fatal", "panic"])
def test_failure_that_is_not_logged_is_reported_and_backs_off(new_server, kafka, level):
    db = new_server({"log_min_messages": level}).create_database().install(kafka)
    with db.server.points.arm_temporarily("relay_before_watermark", "error"):
        db.emit()
        assert wait_last_error(db, "error at wait point")["state"] == "stopped"
        failures = "SELECT value FROM outbox_metrics() WHERE name = 'outbox_failures_total'"
        start = db.fetch_value("SELECT now()")
        db.wait_for(f"SELECT ({failures}) >= 4")
        # The back-offs before the fourth relay are 200, 400 and 800 ms, less jitter.
        assert db.fetch_value("SELECT now() > %s + interval '500 ms'", [start])
