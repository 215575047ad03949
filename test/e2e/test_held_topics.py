"""A topic that cannot accept events is held alone, and recovers by itself and in order."""

import pytest
from failures import (
    INVOICES,
    ORDERS,
    assert_numbered,
    both_deliveries,
    emit_numbered,
    fetch_dead_letter_ids,
    get_event_status,
    suspend_batch_in_flight,
    wait_held,
)
from psycopg import errors

from harness import wait_until
from harness.storage import fetch_retained_ids, wait_parked
from harness.waiting import DEFAULT_TIMEOUT


@both_deliveries
def test_missing_topic_holds_only_its_own_events(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    orders, invoices = kafka.create_topic(ORDERS), kafka.qualify_topic(INVOICES)
    first, order, second = db.emit("invoice"), db.emit("order"), db.emit("invoice")
    assert kafka.read_ids(ORDERS, 1) == [order]

    assert "does not exist" in wait_held(db, invoices)["last_error"]
    db.wait_for("SELECT backlog = 2 FROM outbox_topics WHERE topic = %s", [invoices])
    db.wait_for("SELECT delivered = 1 AND state <> 'held' FROM outbox_topics WHERE topic = %s", [orders])
    status = db.get_status()
    assert (status["state"], status["dead_letters"]) == ("degraded", 0)
    assert "create_topics" in status["hint"]
    assert not db.fetch_value("SELECT outbox_wait('100 ms')")
    assert get_event_status(db, second)[0] == "pending"

    kafka.create_topic(INVOICES)
    third = db.emit("invoice")
    db.wait_delivered()
    assert (kafka.read_ids(INVOICES, 3), kafka.read_ids(ORDERS)) == ([first, second, third], [order])
    db.wait_state("running")
    assert (
        db.fetch_value("SELECT count(DISTINCT action) FROM outbox_history WHERE topic = %s", [invoices]) == 2
    )


def test_held_topic_backs_off_until_resume(db, kafka):
    order = db.emit()
    select_delay = "SELECT next_attempt - clock_timestamp() FROM outbox_topics WHERE attempts = %s"
    assert db.wait_for(select_delay, [1]) < db.wait_for(select_delay, [3])

    kafka.create_topic(ORDERS)
    db.execute("SELECT outbox_resume()")
    assert kafka.read_ids(ORDERS, 1) == [order]
    db.wait_for("SELECT attempts = 0 AND next_attempt IS NULL FROM outbox_topics")


@both_deliveries
def test_topic_that_is_deleted_and_recreated_gets_the_remaining_events(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    orders = kafka.create_topic(ORDERS, partitions=6)
    kafka.create_topic(INVOICES)
    emit_numbered(db, "order", -100, 0)
    db.wait_delivered()

    kafka.delete_topic(ORDERS)
    emit_numbered(db, "order", 1, 100)
    emit_numbered(db, "invoice", 1, 100)
    assert_numbered(kafka, INVOICES, 100)
    wait_held(db, orders)

    kafka.create_topic(ORDERS, partitions=2)
    emit_numbered(db, "order", 101, 200)
    db.wait_delivered()
    assert_numbered(kafka, ORDERS, 200)
    assert_numbered(kafka, INVOICES, 100)


@both_deliveries
def test_relay_that_fails_while_it_sends_parked_events_leaves_no_lock(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    emit_numbered(db, "invoice", 1, 100)
    wait_parked(db, 100)
    with db.server.points.arm_temporarily("relay_after_send", "error"):
        kafka.create_topic(INVOICES)
        db.execute("SELECT outbox_resume()")
        db.server.points.wait("relay_after_send")
    db.wait_delivered()
    assert len(set(kafka.read_ids(INVOICES))) == 100


def test_relay_that_starts_reads_few_of_the_parked_rows(db, kafka):
    def pause_and_flush_statistics():
        db.execute("SELECT outbox_pause()")
        db.wait_for("SELECT pid IS NULL FROM outbox_status")
        # A process reports what it has read when it exits.
        db.disconnect()
        db.wait_for("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()")

    count = 5000
    # Or the relay would read the keys that the rows block.
    db.alter_outbox(on_reject="continue")
    kafka.create_topic(ORDERS)
    emit_numbered(db, "invoice", 1, count)
    wait_parked(db, count)
    # These give each event a row.
    db.execute("SELECT outbox_skip(%s), outbox_retry(everything => true)", [kafka.qualify_topic(INVOICES)])
    db.wait_for("SELECT backlog = %s FROM outbox_topics WHERE state = 'held'", [count])
    orders = [db.emit("order")]
    assert kafka.read_ids(ORDERS, 1) == orders
    pause_and_flush_statistics()

    db.execute("SELECT pg_stat_reset(), outbox_resume()")
    orders.append(db.emit("order"))
    assert kafka.read_ids(ORDERS, 2) == orders
    pause_and_flush_statistics()
    tuples_read = db.fetch_value(
        "SELECT sum(idx_tup_read) + max(seq_tup_read) FROM pg_stat_user_indexes "
        "JOIN pg_stat_user_tables AS t USING (relid) WHERE t.relname LIKE '%parked'"
    )
    assert 0 < tuples_read < count / 5


@both_deliveries
def test_parked_events_survive_crashes(new_server, kafka, delivery):
    server = new_server()
    db = server.create_database().install(kafka, delivery=delivery)
    invoices = kafka.qualify_topic(INVOICES)
    for first in (1, 1001):
        emit_numbered(db, "invoice", first, first + 999)
        db.wait_for("SELECT backlog = %s FROM outbox_topics WHERE state = 'held'", [first + 999])
        server.crash(db.wait_relay_pid())
    wait_held(db, invoices)
    assert db.get_status()["backlog"] == 2000

    kafka.create_topic(INVOICES, partitions=3)
    emit_numbered(db, "invoice", 2001, 3000)
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert_numbered(kafka, INVOICES, 3000)


def test_skipped_topic_is_retried_to_another_topic_in_order(db, kafka):
    typo = kafka.qualify_topic("outbox.event.ordr")
    emit_numbered(db, "ordr", 1, 500)
    wait_parked(db, 500)

    assert db.fetch_value("SELECT outbox_skip(%s)", [typo]) == 500
    db.wait_delivered()
    assert (len(fetch_dead_letter_ids(db)), db.get_status()["backlog"]) == (500, 0)

    orders = kafka.create_topic(ORDERS, partitions=3)
    assert db.fetch_value("SELECT outbox_retry(topic => %s, new_topic => %s)", [typo, orders]) == 500
    db.wait_delivered()
    assert_numbered(kafka, ORDERS, 500)
    db.wait_state("running")


def count_lock_waits(db):
    return db.fetch_value("SELECT count(*) FROM pg_locks WHERE NOT granted")


def park_invoices(db, count):
    emit_numbered(db, "invoice", 1, count)
    wait_parked(db, count)


@both_deliveries
def test_relay_holds_no_lock_while_parked_events_are_in_flight(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    park_invoices(db, 3)
    with suspend_batch_in_flight(db, kafka):
        assert (
            db.fetch_rows("SELECT locktype, mode FROM pg_locks WHERE pid = %s", [db.wait_relay_pid()]) == []
        )


@pytest.mark.parametrize("ddl_first", [False, True])
@pytest.mark.parametrize(("call", "expected_count"), [("erase('order', 1)", 0), ("skip('{}')", 3)])
def test_administrative_call_and_ddl_do_not_deadlock_with_the_relay(
    db, kafka, background, call, expected_count, ddl_first
):
    park_invoices(db, 3)
    statement = "SELECT outbox_" + call.format(kafka.qualify_topic(INVOICES))
    ddl = "ALTER FOREIGN TABLE outbox_log OPTIONS (ADD retention '2 days')"
    with db.connect(autocommit=False) as session:
        with suspend_batch_in_flight(db, kafka):
            if ddl_first:
                session.execute(ddl)
            call_result = background(session.fetch_value, statement)
            wait_until(lambda: call_result.done() or count_lock_waits(db), "the call to end or block")
            ddl_result = background(db.connect().execute, ddl.replace("ADD", "SET") if ddl_first else ddl)
            expected_waits = 1 if call_result.done() else 2
            wait_until(lambda: count_lock_waits(db) == expected_waits, "the ALTER to block")
        assert call_result.result(DEFAULT_TIMEOUT) == expected_count
    ddl_result.result(DEFAULT_TIMEOUT)

    kafka.create_topic(ORDERS)
    assert [db.emit()] == kafka.read_ids(ORDERS, 1)


def start_outbox_wait(db, session, background):
    """Returns the future of an outbox_wait() that has begun to sleep."""
    pid = session.info.backend_pid
    result = background(session.fetch_value, "SELECT outbox_wait('1 hour')")
    db.wait_for("SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s", [pid])
    return result


def test_wait_blocks_neither_ddl_nor_the_relay(db, kafka, background):
    park_invoices(db, 1)
    delivered = start_outbox_wait(db, db.connect(), background)
    db.execute("SET lock_timeout = '30 s'; ALTER FOREIGN TABLE outbox_log OPTIONS (ADD retention '2 days')")
    kafka.create_topic(INVOICES)
    assert delivered.result(DEFAULT_TIMEOUT)


def test_wait_fails_if_its_transaction_blocks_the_relay(db, background):
    park_invoices(db, 1)
    ddl = "SET lock_timeout = '30 s'; ALTER FOREIGN TABLE outbox_log OWNER TO postgres"
    session = db.connect(autocommit=False)
    session.emit()
    delivered = start_outbox_wait(db, session, background)
    db.execute(ddl)
    with pytest.raises(errors.DeadlockDetected, match="blocks its relay"):
        delivered.result(DEFAULT_TIMEOUT)

    with pytest.raises(errors.DeadlockDetected, match="blocks its relay"):
        db.execute(f"{ddl}; SELECT outbox_wait('30 s')")


@both_deliveries
@pytest.mark.parametrize("next_call", [None, "retry", "discard"])
def test_event_that_is_acknowledged_after_a_skip_is_delivered_once(empty_db, kafka, delivery, next_call):
    db = empty_db.install(kafka, delivery=delivery)
    park_invoices(db, 3)
    events = fetch_retained_ids(db)
    with db.connect(autocommit=False) as session:
        session.execute("SET lock_timeout = '30 s'")
        with suspend_batch_in_flight(db, kafka):
            assert session.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)]) == 3
            if next_call:
                assert session.fetch_value(f"SELECT outbox_{next_call}(everything => true)") == 3
        assert kafka.read_ids(INVOICES, 1) == events[:1]

        # The relay does not wait for the locked row.
        kafka.create_topic(ORDERS)
        assert [db.emit()] == kafka.read_ids(ORDERS, 1)

    db.wait_for("SELECT status = 'delivered' FROM outbox_log WHERE id = %s", [events[0]])
    db.wait_delivered()
    assert kafka.read_ids(INVOICES) == (events if next_call == "retry" else events[:1])
    assert fetch_dead_letter_ids(db) == ([] if next_call else events[1:])
    assert (db.get_status()["backlog"], db.get_status()["dead_letters"]) == (
        0,
        len(fetch_dead_letter_ids(db)),
    )


@both_deliveries
def test_create_topics_creates_missing_topics_and_loses_nothing(empty_db, kafka, delivery):
    spec = {"partitions": 12, "replication_factor": 1, "config": {"retention.ms": 123456789}}
    db = empty_db.install(kafka, delivery=delivery, create_topics=spec)
    kinds = [f"kind{number}" for number in range(4)]
    for kind in kinds:
        emit_numbered(db, kind, 1, 2000, keys=100)
    db.wait_delivered()
    for topic in (f"outbox.event.{kind}" for kind in kinds):
        assert (len(kafka.fetch_leaders(topic)), kafka.get_topic_setting(topic, "retention.ms")) == (
            12,
            "123456789",
        )
        assert_numbered(kafka, topic, 2000)


def test_invalid_create_topics_holds_the_topic_until_it_is_corrected(db, kafka):
    db.alter_outbox(create_topics={"replication_factor": 3})
    order = db.emit()
    wait_held(db, kafka.qualify_topic(ORDERS), "eplication")
    db.alter_outbox(create_topics={})
    assert kafka.read_ids(ORDERS, 1) == [order]


def test_invalid_and_forbidden_names_fail_at_emit_and_case_is_kept(db, kafka):
    for aggregate_type in ["a b", "a/b", "$1", "", "x" * 250]:
        with pytest.raises(errors.InvalidName, match="topic name"):
            db.emit(aggregate_type)

    db.alter_outbox(allowed_topics=r".*\.event\.(Order|invoice)")
    for aggregate_type in ["order", "Orders"]:
        with pytest.raises(errors.InsufficientPrivilege, match="not allowed"):
            db.emit(aggregate_type)
    with pytest.raises(errors.InsufficientPrivilege, match="not allowed"):
        db.emit("Order", topic="elsewhere")

    kafka.create_topic("outbox.event.Order")
    order = db.emit("Order")
    assert kafka.read_ids("outbox.event.Order", 1) == [order]


@pytest.mark.parametrize("create_topics", [None, {}])
def test_colliding_name_is_reported_and_stops_nothing_else(db, kafka, create_topics):
    db.alter_outbox(create_topics=create_topics)
    kafka.create_topic("outbox.event.a.b")
    _, dotted = db.emit("a_b"), db.emit("a.b")
    assert kafka.read_ids("outbox.event.a.b", 1) == [dotted]
    wait_held(db, kafka.qualify_topic("outbox.event.a_b"), "collides")


def test_dead_letter_among_held_events_holds_its_key(db, kafka):
    ids = [db.emit(key=key, payload=b"x" * size) for key, size in [(1, 1), (1, 3000), (2, 1), (1, 1), (2, 1)]]
    wait_held(db, kafka.qualify_topic(ORDERS))
    kafka.create_topic(ORDERS, config={"max.message.bytes": 2000})
    assert kafka.read_ids(ORDERS, 3) == [ids[0], ids[2], ids[4]]
    wait_until(
        lambda: db.fetch_rows("SELECT id, holding FROM outbox_dead_letters") == [(ids[1], 1)],
        "the dead letter",
    )


@pytest.mark.soak
def test_broker_creates_topics_if_it_is_set_to(new_kafka, empty_db):
    kafka = new_kafka(properties={"auto.create.topics.enable": "true", "num.partitions": 12})
    db = empty_db.install(kafka)
    for number in range(30):
        emit_numbered(db, f"kind{number}", 1, 2000, keys=100)
    db.wait_delivered()
    for number in range(30):
        assert_numbered(kafka, f"outbox.event.kind{number}", 2000)


@pytest.mark.soak
@pytest.mark.parametrize(("replication", "reason"), [(1, "no leader"), (3, "accepts no records")])
def test_topic_that_has_lost_a_broker_is_held_alone(new_kafka, empty_db, replication, reason):
    kafka = new_kafka(3)
    db = empty_db.install(kafka)
    orders = kafka.create_topic(ORDERS, 3, replication, {"min.insync.replicas": replication})
    kafka.create_topic(INVOICES, 3, 3)
    emit_numbered(db, "order", 1, 100)
    db.wait_delivered()

    kafka.nodes[2].stop()
    emit_numbered(db, "order", 101, 200, keys=100)
    emit_numbered(db, "invoice", 1, 100)
    assert_numbered(kafka, INVOICES, 100)
    db.wait_for(
        "SELECT strpos(last_error, %s) > 0 FROM outbox_topics WHERE topic = %s", [reason, orders], 120
    )

    kafka.start()
    db.wait_delivered(timeout=120)
    assert_numbered(kafka, ORDERS, 200)
