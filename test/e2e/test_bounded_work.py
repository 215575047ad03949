"""Dead letters, topics and prepared transactions in any number delay no healthy topic.

The bounds are in rows and events. `make bench PART=progress` measures the same cases in seconds.
"""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from failures import INVOICES, ORDERS, assert_numbered, both_deliveries, emit_numbered

from harness import wait_until
from harness.simulation import Event, connect_scripted_sink, emit_events, list_stored_numbers, read_outcomes
from harness.storage import (
    FAST_ROTATION,
    SMALL_RECORDS,
    emit_too_large,
    get_storage_prefix,
    list_private_tables,
    wait_log_empty,
    wait_parked,
)

# A batch of the retry stream, and twice as many events that its delivery releases.
MAX_ROWS_PER_TRANSACTION = 3 * 4096


def make_dead_letters(db, kafka, count, keys):
    """Of the missing topic INVOICES, with the payloads 1 to count."""
    emit_numbered(db, "invoice", 1, count, keys)
    wait_parked(db, count)
    assert db.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)]) == count


def emit_to_topics(db, count):
    """One event for each of the aggregate types t1 to t<count>."""
    return db.fetch_column(
        "SELECT outbox_emit('t' || n, n, 'Happened', '{}') FROM generate_series(1, %s) n", [count]
    )


def count_tuples_read(db, table_pattern):
    """Of the matching private tables and their indexes, by the relay and by this session."""
    db.execute("SELECT outbox_pause()")
    db.wait_for("SELECT pid IS NULL FROM outbox_status")
    # A process reports what it has read when it exits.
    db.disconnect()
    db.wait_for("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()")
    return db.fetch_value(
        "SELECT sum(idx_tup_read) + max(seq_tup_read) FROM pg_stat_user_indexes "
        "JOIN pg_stat_user_tables AS t USING (relid) WHERE t.relname LIKE %s",
        [table_pattern],
    )


def count_rows_of_largest_transaction(db, state):
    return db.fetch_value(
        f"SELECT count(*) FROM {get_storage_prefix(db)}_parked WHERE state = %s GROUP BY xmin::text "
        "ORDER BY 1 DESC LIMIT 1",
        [state],
    )


@pytest.mark.parametrize("keys", [1, 2000])
def test_retry_reads_each_row_a_few_times_with_statistics_of_an_empty_table(db, kafka, keys):
    count = 2000
    table = f"{get_storage_prefix(db)}_parked"
    db.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    db.execute(f"VACUUM ANALYZE {table}")
    # The relay plans its statements while the table has a single row.
    make_dead_letters(db, kafka, 1, keys)
    kafka.create_topic(INVOICES)
    db.execute("SELECT outbox_retry(everything => true)")
    db.wait_delivered()

    emit_numbered(db, "order", 1, count, keys)
    wait_parked(db, count)
    db.execute("SELECT outbox_skip(%s)", [kafka.qualify_topic(ORDERS)])
    emit_numbered(db, "order", count + 1, 2 * count, keys)
    wait_parked(db, 2 * count)
    kafka.create_topic(ORDERS)
    db.execute("SELECT outbox_retry(everything => true)")
    assert_numbered(kafka, ORDERS, 2 * count)
    db.wait_delivered()
    assert count < count_tuples_read(db, "%parked") < 60 * count


def test_discard_of_many_dead_letters_is_applied_in_steps(db, kafka):
    count = 2 * MAX_ROWS_PER_TRANSACTION
    make_dead_letters(db, kafka, count, keys=count)
    kafka.create_topic(INVOICES)
    blocked = db.emit("invoice", key=0)
    wait_parked(db, count + 1)

    assert db.fetch_value("SELECT outbox_discard(everything => true)") == count
    assert kafka.read_ids(INVOICES, 1) == [blocked]
    db.wait_for(f"SELECT count(*) = %s FROM {get_storage_prefix(db)}_parked WHERE state = 'X'", [count])
    assert count_rows_of_largest_transaction(db, "X") <= MAX_ROWS_PER_TRANSACTION


def test_events_behind_a_discarded_dead_letter_are_released_in_steps(db, kafka):
    count = 2 * MAX_ROWS_PER_TRANSACTION
    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    emit_too_large(db, key=0)
    db.wait_for("SELECT dead_letters = 1 FROM outbox_status")
    emit_numbered(db, "order", 1, count, keys=1)
    wait_parked(db, count + 1)

    with db.server.points.arm_temporarily("relay_after_send"):
        db.execute("SELECT outbox_discard(everything => true)")
        db.server.points.wait("relay_after_send")
        blocked_count = db.fetch_value(
            f"SELECT count(*) FROM {get_storage_prefix(db)}_parked WHERE state = 'b'"
        )
        assert blocked_count >= count - MAX_ROWS_PER_TRANSACTION
        emit_numbered(db, "order", count + 1, count + 10, keys=1)
    assert_numbered(kafka, ORDERS, count + 10)


@both_deliveries
def test_retry_blocks_only_the_keys_that_it_names(empty_db, kafka, delivery):
    count = 5000
    db = empty_db.install(kafka, delivery=delivery)
    make_dead_letters(db, kafka, count, keys=10)
    kafka.create_topic(INVOICES, partitions=1)
    first = db.emit("invoice", key="other")
    assert kafka.read_ids(INVOICES, 1) == [first]

    with db.server.points.arm_temporarily("relay_after_send"):
        db.execute("SELECT outbox_retry(everything => true)")
        db.server.points.wait("relay_after_send")
        same_key, other_key = db.emit("invoice", key=0), db.emit("invoice", key="other")
    ids = kafka.read_ids(INVOICES, count + 3)
    assert ids.index(other_key) < count / 10
    assert ids.index(same_key) > count


def test_key_stays_blocked_while_its_retried_event_is_in_flight_and_moved_away(empty_db):
    db = empty_db.install()
    output_directory = connect_scripted_sink(db, gapless=True, key_gate=False)
    db.alter_outbox(cluster="scripted")
    # The sink injects no random fault for these numbers.
    retried, later = Event(1000, "a", "1", is_invalid=True), Event(1001, "a", "1")
    faults_path = output_directory / "0.faults"
    faults_path.touch()
    emit_events(db, "outbox_log", 0, [retried])
    db.wait_for("SELECT dead_letters = 1 FROM outbox_status")
    faults_path.unlink()

    with db.server.points.arm_temporarily("relay_after_send"):
        db.execute("SELECT outbox_retry(everything => true)")
        db.server.points.wait("relay_after_send")
        db.execute("SELECT outbox_skip('outbox.event.a'), outbox_retry(everything => true, new_topic => 'b')")
        emit_events(db, "outbox_log", 0, [later])
    db.wait_delivered()
    assert list_stored_numbers(read_outcomes(output_directory, 0)) == [retried.number, later.number]


@both_deliveries
def test_administration_of_dead_letters_keeps_the_live_connection(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    kafka.create_topic(ORDERS)
    make_dead_letters(db, kafka, 10, keys=10)
    orders = [db.emit("order")]
    assert kafka.read_ids(ORDERS, 1) == orders

    with db.server.points.arm_temporarily("relay_after_load"):
        db.execute("SELECT outbox_erase('invoice', 1)")
        db.execute("SELECT outbox_discard(id) FROM outbox_dead_letters LIMIT 1")
        assert (
            db.fetch_value(
                "SELECT outbox_retry(everything => true, new_topic => %s)", [kafka.qualify_topic(ORDERS)]
            )
            == 8
        )
        db.wait_delivered()
        assert not db.server.points.is_reached("relay_after_load")
        db.alter_outbox(retention="2 days")
        db.server.points.wait("relay_after_load")


def test_many_prepared_transactions_cost_linear_work_and_arrive_as_each_commits(new_server, kafka):
    count = 1000
    db = new_server({"max_prepared_transactions": count}).create_database().install(kafka)
    kafka.create_topic(ORDERS, partitions=1)
    session = db.connect()
    prepared_ids = []
    for index in range(count):
        session.execute("BEGIN")
        prepared_ids.append(session.emit())
        session.execute(f"PREPARE TRANSACTION 'p{index}'")
    expected_ids = [db.emit()]
    assert kafka.read_ids(ORDERS, 1) == expected_ids
    session.close()
    # A measurement of the backlog that passed the later rows for each transaction would read count² / 2.
    assert count <= count_tuples_read(db, "%log__") < count * count / 3

    session = db.connect()
    session.execute("SELECT outbox_resume()")
    for index in range(count):
        session.execute(f"{'ROLLBACK' if index % 2 else 'COMMIT'} PREPARED 'p{index}'")
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 1 + count // 2) == expected_ids + prepared_ids[::2]


@both_deliveries
def test_repaired_topic_does_not_wait_for_attempts_at_the_missing_ones(empty_db, kafka, delivery):
    count = 300
    db = empty_db.install(kafka, delivery=delivery)
    ids = emit_to_topics(db, count)
    wait_parked(db, count)
    # With one attempt at a time, each would end the producer or wait for the broker to create the topic.
    db.wait_for("SELECT min(attempts) >= 3 FROM outbox_topics")

    topic = f"outbox.event.t{count}"
    kafka.create_topic(topic)
    attempts_query = "SELECT max(attempts) FROM outbox_topics"
    attempts_at_repair = db.fetch_value(attempts_query)
    assert kafka.read_ids(topic, 1) == ids[-1:]
    assert db.fetch_value(attempts_query) <= attempts_at_repair + 2
    wait_until(lambda: db.get_status()["backlog"] == count - 1, "the delivery to be recorded")


def test_new_missing_topics_do_not_fail_every_broker_transaction(empty_db, kafka):
    db = empty_db.install(kafka, delivery="exactly_once")
    kafka.create_topic(ORDERS)
    is_finished = threading.Event()

    def emit_to_new_topics():
        with db.connect() as session:
            for index in itertools.count():
                session.emit(f"missing{index}")
                if is_finished.wait(0.02):
                    return

    db.emit("missing")
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(emit_to_new_topics)
        try:
            db.wait_for("SELECT count(*) > 0 FROM outbox_topics WHERE state = 'held'")
            orders = [db.emit("order")]
            assert kafka.read_ids(ORDERS, 1) == orders
        finally:
            is_finished.set()
        writer.result()


def test_expired_events_of_many_topics_are_copied_in_steps(new_server, kafka):
    count = 1000
    db = new_server(FAST_ROTATION).create_database().install(kafka)
    emit_to_topics(db, count)
    wait_parked(db, count)
    db.alter_outbox(retention="0")
    wait_log_empty(db)
    assert db.fetch_value("SELECT count(*) FROM outbox_log WHERE status = 'pending'") == count
    assert count_rows_of_largest_transaction(db, "q") < count / 2


def test_missing_topic_aborts_a_broker_transaction_and_keeps_the_producer(empty_db, kafka):
    db = empty_db.install(kafka, delivery="exactly_once")
    kafka.create_topic(ORDERS, partitions=1)
    orders = [db.emit("order")]
    db.wait_delivered()

    with db.server.points.arm_temporarily("relay_before_claim"):
        for index in range(3):
            with db.connect(autocommit=False) as session:
                orders.append(session.emit("order"))
                session.emit(f"missing{index}")
            assert kafka.read_ids(ORDERS, len(orders)) == orders
        assert not db.server.points.is_reached("relay_before_claim")


def test_oversized_events_in_a_long_queue_cost_few_batches(db, kafka):
    run_length, oversized_count = 1000, 5
    for index in range(oversized_count):
        emit_numbered(db, "order", index * run_length + 1, (index + 1) * run_length)
        emit_too_large(db, key="large" + str(index))
    wait_parked(db, oversized_count * (run_length + 1))
    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert_numbered(kafka, ORDERS, oversized_count * run_length)

    # Each batch that delivers events adds a progress row. Doubling from one event to run_length takes ten.
    batch_count = sum(
        db.fetch_value(f"SELECT count(*) FROM {table} WHERE kind = 'p'")
        for table in list_private_tables(db, "runs")
    )
    assert 10 <= batch_count < 10 * oversized_count
