"""Parked events stay in the log, and get a row of their own only where they need one."""

import random

import psycopg
import pytest
from failures import (
    INVOICES,
    ORDERS,
    assert_numbered,
    both_deliveries,
    emit_numbered,
    suspend_batch_in_flight,
    wait_held,
)
from psycopg import errors

from harness import wait_until
from harness.storage import (
    FAST_ROTATION,
    SMALL_RECORDS,
    count_rows,
    emit_many,
    emit_too_large,
    list_private_tables,
    measure_log_size,
    wait_log_empty,
    wait_parked,
)


def wait_retention_error(db, text):
    select = "SELECT strpos(detail, %s) > 0 FROM outbox_check() WHERE item = 'retention'"
    db.wait_for(select, [text])


def fetch_private_table_statistics(db):
    """Stop the relay, since a process reports its last changes when it exits."""
    db.execute("SELECT outbox_pause()")
    db.wait_for("SELECT pid IS NULL FROM outbox_status")
    db.disconnect()
    db.wait_for("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()")
    return db.fetch_dicts(
        "SELECT sum(n_tup_upd) AS updated, sum(n_tup_ins) FILTER (WHERE relname ~ '_(runs_.|parked)$') AS inserted "
        "FROM pg_stat_user_tables WHERE schemaname = 'outbox_private'"
    )[0]


@pytest.mark.parametrize("count", [200_000, pytest.param(1_000_000, marks=pytest.mark.soak)])
def test_backlog_is_parked_and_sent_without_an_update_or_a_copy(db, kafka, count):
    emit_numbered(db, "invoice", 1, count)
    log_size = measure_log_size(db)
    wait_parked(db, count)
    assert db.get_status()["size"] < 1.05 * log_size
    assert db.fetch_column("SELECT backlog FROM outbox_topics") == [count]

    kafka.create_topic(INVOICES)
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert_numbered(kafka, INVOICES, count)
    statistics = fetch_private_table_statistics(db)
    assert statistics["updated"] == 0
    assert 0 < statistics["inserted"] < count / 500


def test_neither_parking_nor_expiry_takes_an_outbox_past_its_max_size(new_server, kafka):
    db = new_server(FAST_ROTATION).create_database().install(kafka, max_size="12 MB", retention="0")
    wait_parked(db, len(emit_many(db, 30_000, "invoice")))

    # A rotation copies the journal's last entry. So this event is in a segment that expires after the full one.
    used_journals = "SELECT count(*) > 1 FROM unnest(%s::regclass[]) t WHERE pg_relation_size(t) > 0"
    db.wait_for(used_journals, [list_private_tables(db, "journal")])
    kafka.create_topic(ORDERS)
    order = db.emit("order")
    db.wait_for("SELECT count(*) = 0 FROM outbox_log WHERE id = %s", [order])
    assert 9_000_000 < db.get_status()["size"] < 12 * 1024 * 1024
    assert count_rows(db, "parked") == 0

    kafka.create_topic(INVOICES)
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.fetch_end_offset(INVOICES) == 30_000


@both_deliveries
def test_prepared_transaction_that_is_parked_late_keeps_its_order(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    first = db.emit("invoice")
    with db.connect() as session:
        session.execute("BEGIN")
        late = session.emit("invoice")
        session.execute(f"PREPARE TRANSACTION '{db.name}'")
    last = db.emit("invoice")
    wait_parked(db, 2)
    db.execute(f"COMMIT PREPARED '{db.name}'")
    wait_parked(db, 3)
    assert db.fetch_column("SELECT id FROM outbox_log WHERE status = 'pending'") == [first, late, last]

    kafka.create_topic(INVOICES)
    db.wait_delivered()
    assert kafka.read_ids(INVOICES) == [first, late, last]


@both_deliveries
def test_dead_letter_in_a_run_blocks_only_its_key(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    before, rejected = db.emit(key=1), emit_too_large(db, key=1)
    later = [db.emit(key=number % 2) for number in range(40)]
    wait_parked(db, 42)

    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    assert kafka.read_ids(ORDERS, 21) == [before, *later[0::2]]
    db.wait_for("SELECT backlog = 20 AND dead_letters = 1 AND state <> 'held' FROM outbox_topics")
    assert db.fetch_rows("SELECT id, holding FROM outbox_dead_letters") == [(rejected, 20)]
    assert db.fetch_column("SELECT id FROM outbox_log WHERE status = 'pending'") == later[1::2]

    db.execute("SELECT outbox_discard(%s)", [rejected])
    db.wait_delivered()
    assert kafka.read_ids(ORDERS) == [before, *later[0::2], *later[1::2]]


@both_deliveries
def test_topic_keeps_its_order_while_its_segments_expire(new_server, kafka, delivery):
    db = new_server(settings=FAST_ROTATION).create_database().install(kafka, delivery=delivery, retention="0")
    emit_numbered(db, "invoice", 1, 10_000)
    wait_log_empty(db)
    assert count_rows(db, "parked") == 10_000

    db.alter_outbox(retention="1 day")
    emit_numbered(db, "invoice", 10_001, 12_000)
    wait_parked(db, 12_000)
    assert count_rows(db, "parked") == 10_000
    assert db.fetch_column("SELECT backlog FROM outbox_topics") == [12_000]

    kafka.create_topic(INVOICES, partitions=3)
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert_numbered(kafka, INVOICES, 12_000)


def test_dump_that_waits_for_a_lock_has_the_events_of_a_segment_that_expires(new_server, kafka, background):
    server = new_server(FAST_ROTATION)
    db = server.create_database()
    db.execute("CREATE TABLE orders (id int)")
    db.install(kafka)
    emit_numbered(db, "invoice", 1, 100)
    wait_parked(db, 100)
    with db.connect(autocommit=False) as migration:
        migration.execute("LOCK orders")
        dump = background(server.run, "pg_dump", db.name)
        db.wait_for("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted")
        db.alter_outbox(retention="0")
        wait_retention_error(db, "began while events were parked")
    script = dump.result().stdout
    wait_log_empty(db)
    db.execute("SELECT outbox_pause()")

    copy = server.create_database("copy")
    server.run("psql", "-X", "--set=ON_ERROR_STOP=1", "--dbname", "copy", input=script)
    kafka.create_topic(INVOICES)
    copy.execute("SELECT outbox_resume(adopt => true)")
    copy.wait_delivered()
    assert_numbered(kafka, INVOICES, 100)


@pytest.mark.parametrize("feedback", ["on", "off"])
def test_snapshot_on_a_standby_never_misses_the_parked_events_of_a_segment(new_server, kafka, feedback):
    """As that of a dump that has yet to lock its tables. It is waited for, or else cancelled."""
    server = new_server({**FAST_ROTATION, "autovacuum": "off", "outbox.max_standby_delay": "1h"})
    db = server.create_database().install(kafka)
    emit_numbered(db, "invoice", 1, 10)
    wait_parked(db, 10)
    standby = server.start_standby(
        settings={
            "hot_standby_feedback": feedback,
            "wal_receiver_status_interval": 1,
            "max_standby_streaming_delay": 0,
        }
    )
    standby.catch_up(server)
    # The standby's xmin cannot pass this transaction, whatever its queries are.
    with db.connect(autocommit=False) as writer:
        writer.execute("SELECT pg_current_xact_id()")
        dump = standby.get_database(db.name).connect()
        dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        if feedback == "on":
            db.wait_for("SELECT backend_xmin IS NOT NULL FROM pg_stat_replication")
        db.alter_outbox(retention="0")
        if feedback == "on":
            wait_retention_error(db, "query on a standby")
            assert dump.fetch_value("SELECT count(*) FROM outbox_log") == 10
            dump.close()
        else:
            wait_log_empty(db)
            standby.catch_up(server)
            with pytest.raises(psycopg.OperationalError):
                dump.execute("SELECT count(*) FROM outbox_log")
    wait_log_empty(db)


def test_snapshot_taken_after_the_last_parked_event_was_sent_postpones_no_removal(new_server, kafka):
    db = new_server(FAST_ROTATION).create_database().install(kafka)
    db.emit("invoice")
    wait_parked(db, 1)
    kafka.create_topic(INVOICES)
    db.wait_delivered()
    db.execute("SELECT outbox_pause()")
    db.wait_for("SELECT pid IS NULL FROM outbox_status")
    with db.connect() as report:
        report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        db.alter_outbox(retention="0")
        wait_log_empty(db)


def test_open_erasure_that_postpones_removal_is_reported(new_server, kafka):
    db = new_server(FAST_ROTATION).create_database().install(kafka, retention="0")
    with db.connect(autocommit=False) as session:
        session.execute("SELECT outbox_erase('customer', 42)")
        db.emit("invoice")
        wait_retention_error(db, "erased or skipped")
    wait_log_empty(db)


def test_open_skip_of_a_delivered_event_stops_no_other_topic(db, kafka):
    kafka.create_topic(ORDERS)
    invoice = db.emit("invoice")
    wait_parked(db, 1)
    with db.connect(autocommit=False) as session:
        with suspend_batch_in_flight(db, kafka):
            session.execute("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)])
        assert kafka.read_ids(INVOICES, 1) == [invoice]
        orders = []
        for call in "resume()", "pause(), outbox_resume()":
            db.execute(f"SELECT outbox_{call}")
            orders.append(db.emit("order"))
            assert kafka.read_ids(ORDERS, len(orders)) == orders
        db.execute("SELECT outbox_pause()")
        session.rollback()
    db.wait_for("SELECT status = 'delivered' FROM outbox_log WHERE id = %s", [invoice])
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(INVOICES) == [invoice]


def test_log_is_read_between_batches_of_large_parked_events(db, kafka):
    count, batch_size = 1500, 42
    kafka.create_topic(ORDERS)
    db.execute(
        "SELECT count(outbox_emit_bytes('invoice', n, 'Happened', repeat('x', 100000)::bytea)) "
        "FROM generate_series(1, %s) n",
        [count],
    )
    wait_parked(db, count)
    kafka.create_topic(INVOICES)
    db.wait_for("SELECT delivered > %s FROM outbox_status", [3 * batch_size])
    with db.server.points.arm_temporarily("relay_before_watermark"):
        db.emit("order")
        committed_at = db.fetch_value("SELECT clock_timestamp()")
        db.server.points.wait("relay_before_watermark")
        select_count = "SELECT count(*) FROM outbox_log WHERE processed_at > %s"
        assert db.fetch_value(select_count, [committed_at]) <= 2 * batch_size


def test_erase_refuses_an_event_that_waits_in_a_run(db, kafka):
    kafka.create_topic(ORDERS)
    with db.connect(autocommit=False) as session:
        session.emit("order", 1)
        invoice = session.emit("invoice", 1)
    wait_parked(db, 1)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="are pending"):
        db.execute("SELECT outbox_erase('invoice', 1)")

    # This rewrites the row of the log that the run refers to.
    db.wait_for("SELECT status = 'delivered' FROM outbox_log WHERE aggregate_type = 'order'")
    assert db.fetch_value("SELECT outbox_erase('order', 1)") == 1
    kafka.create_topic(INVOICES)
    db.wait_delivered()
    assert kafka.read_ids(INVOICES) == [invoice]
    assert db.fetch_value("SELECT outbox_erase('invoice', 1)") == 1
    assert db.fetch_rows("SELECT id FROM outbox_log") == []


def test_lag_and_processed_at_are_those_of_the_parked_event(db, kafka):
    event = db.emit("invoice")
    wait_parked(db, 1)
    wait_held(db, kafka.qualify_topic(INVOICES))
    assert db.fetch_value("SELECT lag > '0' FROM outbox_status")
    created_topic_at = db.fetch_value("SELECT clock_timestamp()")
    kafka.create_topic(INVOICES)
    db.wait_delivered()
    assert db.fetch_value("SELECT processed_at FROM outbox_log WHERE id = %s", [event]) > created_topic_at


@pytest.mark.parametrize("seed", range(3))
def test_statuses_agree_with_a_model_of_interleaved_topics(db, kafka, seed):
    generator = random.Random(seed)
    names = ["healthy", "repaired", "skipped", "missing"]
    kafka.create_topic("outbox.event.healthy")
    events = []

    def emit_transactions():
        for _ in range(20):
            types = generator.choices(
                names, [generator.random() for _ in names], k=generator.choice([1, 5, 700])
            )
            ids = db.fetch_column(
                "SELECT outbox_emit(type, 1, 'Happened', '{}') FROM unnest(%s::text[]) type", [types]
            )
            events.extend(zip(ids, types, strict=True))

    emit_transactions()
    wait_parked(db, sum(name != "healthy" for _, name in events))
    db.execute("SELECT outbox_skip(%s)", [kafka.qualify_topic("outbox.event.skipped")])
    dead = {event for event, name in events if name == "skipped"}
    kafka.create_topic("outbox.event.repaired")
    emit_transactions()

    def get_status(event, name):
        return "dead" if event in dead else "pending" if name in ("skipped", "missing") else "delivered"

    expected = [(event, get_status(event, name)) for event, name in events]
    select = "SELECT id, status FROM outbox_log WHERE {} ORDER BY position {}"
    wait_until(lambda: db.fetch_rows(select.format("true", "")) == expected, "the statuses to be final")
    assert db.fetch_rows(select.format("true", "DESC")) == expected[::-1]
    for status in "pending", "delivered", "dead":
        matching = [row for row in expected if row[1] == status]
        assert db.fetch_rows(select.format(f"status = '{status}'", "")) == matching
        assert db.fetch_rows(select.format(f"status = '{status}'", "DESC")) == matching[::-1]

    pending_count = sum(status == "pending" for _, status in expected)
    assert (
        db.get_status()["backlog"]
        == db.fetch_value("SELECT sum(backlog) FROM outbox_topics")
        == pending_count
    )
