"""An event that Kafka rejects becomes a dead letter, and blocks only its own key."""

import pytest
from failures import (
    INVOICES,
    ORDERS,
    assert_numbered,
    both_deliveries,
    emit_numbered,
    fetch_dead_letter_ids,
    get_event_status,
)
from psycopg import errors

from harness.storage import list_private_tables

TOPIC_SIZE_LIMIT = 2000
TOO_LARGE = b"secret payload" * 200
BROKER_SIZE_LIMIT = 1048588


@pytest.fixture
def orders(kafka):
    return kafka.create_topic(ORDERS, config={"max.message.bytes": TOPIC_SIZE_LIMIT})


def wait_dead_letter_count(db, count):
    db.wait_for("SELECT dead_letters = %s FROM outbox_status", [count])


def wait_blocked_counts(db, counts):
    db.wait_for(
        "SELECT array_agg(holding::int ORDER BY position) = %s::int[] FROM outbox_dead_letters", [counts]
    )


def make_payload_for_batch_size(size):
    """Makes a batch of this size, alone in it with a key of one byte and the headers id and type."""

    def get_varint_size(number):
        return ((2 * number).bit_length() + 6) // 7

    def get_batch_size(value):
        headers = 1 + (2 + len("id") + 36) + (2 + len("type") + len("Happened"))
        record = 3 + 2 + get_varint_size(value) + value + headers
        return 61 + get_varint_size(record) + record

    return b"x" * next(value for value in range(size, 0, -1) if get_batch_size(value) == size)


@both_deliveries
def test_dead_letter_holds_its_key_until_it_is_retried(empty_db, kafka, orders, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    with db.connect(autocommit=False) as session:
        before = session.emit(key="a")
        rejected = session.emit(key="a", payload=TOO_LARGE)
        blocked = session.emit(key="a")
        other = session.emit(key="b")
    wait_dead_letter_count(db, 1)
    later_blocked, later_other = db.emit(key="a"), db.emit(key="b")

    assert kafka.read_ids(ORDERS, 3) == [before, other, later_other]
    wait_blocked_counts(db, [2])
    [dead_letter] = db.fetch_dicts("SELECT * FROM outbox_dead_letters")
    assert (dead_letter["id"], dead_letter["topic"], dead_letter["payload_bytes"]) == (
        rejected,
        orders,
        TOO_LARGE,
    )
    assert "exceeds max.message.bytes" in dead_letter["error"]
    assert (db.get_status()["state"], db.get_status()["backlog"]) == ("degraded", 2)
    assert (get_event_status(db, rejected), get_event_status(db, blocked)) == (("dead", 1), ("pending", 0))
    assert "secret payload" not in db.server.log.text

    kafka.configure_topic(ORDERS, "max.message.bytes", 10 * TOPIC_SIZE_LIMIT)
    assert db.fetch_value("SELECT outbox_retry(%s)", [rejected]) == 1
    last = db.emit(key="a")
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 7)[3:] == [rejected, blocked, later_blocked, last]
    assert (get_event_status(db, rejected), get_event_status(db, blocked)) == (
        ("delivered", 2),
        ("delivered", 1),
    )
    db.wait_state("running")
    assert (db.get_status()["delivered"], db.get_status()["backlog"], fetch_dead_letter_ids(db)) == (7, 0, [])


@both_deliveries
def test_discarding_unblocks_the_key_as_far_as_its_next_dead_letter(empty_db, kafka, orders, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    first, between, second, last = (
        db.emit(payload=payload) for payload in [TOO_LARGE, b"1", TOO_LARGE, b"2"]
    )
    wait_blocked_counts(db, [3])

    assert db.fetch_value("SELECT outbox_discard(%s)", [first]) == 1
    wait_blocked_counts(db, [1])
    assert (fetch_dead_letter_ids(db), kafka.read_ids(ORDERS, 1)) == ([second], [between])

    assert db.fetch_value("SELECT outbox_discard(topic => %s)", [orders]) == 1
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, 2) == [between, last]
    assert (
        db.fetch_value("SELECT count(*) FROM outbox_history WHERE action = 'discard' AND role = 'postgres'")
        == 2
    )


def test_retry_that_fails_again_keeps_the_key_held(db, kafka, orders):
    rejected, _ = db.emit(payload=TOO_LARGE), db.emit()
    wait_blocked_counts(db, [1])
    db.execute("SELECT outbox_retry(everything => true)")
    db.wait_for("SELECT publish_attempts = 2 FROM outbox_dead_letters WHERE id = %s", [rejected])
    wait_blocked_counts(db, [1])
    assert kafka.read_ids(ORDERS) == []


def test_retry_to_another_topic_unblocks_the_key(db, kafka, orders):
    large_topic = kafka.create_topic("large_topic")
    rejected, blocked = db.emit(payload=TOO_LARGE), db.emit()
    wait_blocked_counts(db, [1])
    db.execute("SELECT outbox_retry(%s, new_topic => %s)", [rejected, large_topic])
    db.wait_delivered()
    assert (kafka.read_ids(large_topic, 1), kafka.read_ids(ORDERS, 1)) == ([rejected], [blocked])


def test_key_is_held_only_in_its_own_topic(db, kafka, orders):
    kafka.create_topic(INVOICES)
    db.emit("order", key=1, payload=TOO_LARGE)
    wait_dead_letter_count(db, 1)
    invoice = db.emit("invoice", key=1)
    assert kafka.read_ids(INVOICES, 1) == [invoice]


def test_on_reject_continue_does_not_block_the_key(db, kafka, orders):
    rejected, blocked = db.emit(payload=TOO_LARGE), db.emit()
    wait_blocked_counts(db, [1])

    db.alter_outbox(on_reject="continue")
    second, last = db.emit(payload=TOO_LARGE), db.emit()
    db.wait_delivered()
    assert (fetch_dead_letter_ids(db), kafka.read_ids(ORDERS, 2)) == ([rejected, second], [blocked, last])


def test_event_without_a_key_holds_nothing(db, kafka):
    kafka.create_topic(ORDERS, config={"cleanup.policy": "compact"})
    with db.connect(autocommit=False) as session:
        ids = [session.emit(key=key) for key in ["a", "b", None, "c", None, "d"]]
    db.wait_delivered()
    assert fetch_dead_letter_ids(db) == [ids[2], ids[4]]
    assert kafka.read_ids(ORDERS, 4) == [ids[0], ids[1], ids[3], ids[5]]


@both_deliveries
@pytest.mark.parametrize("limit", [TOPIC_SIZE_LIMIT, BROKER_SIZE_LIMIT])
def test_one_byte_over_the_limit_is_dead_and_its_neighbours_arrive(empty_db, kafka, limit, delivery):
    kafka.create_topic(ORDERS, config={"max.message.bytes": limit} if limit != BROKER_SIZE_LIMIT else {})
    db = empty_db.install(kafka, delivery=delivery, max_event_size="2MB")
    sizes = [200, 200, limit - 1, 200, limit, 200, limit + 1, 200, limit, 200]
    with db.connect(autocommit=False) as session:
        ids = [
            session.emit(key=key, payload=make_payload_for_batch_size(size)) for key, size in enumerate(sizes)
        ]
    db.wait_delivered()
    assert fetch_dead_letter_ids(db) == [ids.pop(6)]
    assert kafka.read_ids(ORDERS, 9) == ids


@both_deliveries
def test_error_has_the_message_size_and_the_current_limit(empty_db, kafka, delivery):
    db = empty_db.install(kafka, delivery=delivery)
    orders = kafka.create_topic(ORDERS, config={"max.message.bytes": 30_000})
    db.emit()
    db.wait_delivered()

    kafka.configure_topic(ORDERS, "max.message.bytes", 20_000)
    db.emit(payload=make_payload_for_batch_size(51_234))
    assert (
        db.wait_for("SELECT error FROM outbox_dead_letters")
        == f'message size 51234 exceeds max.message.bytes (20000) of topic "{orders}"'
    )


def test_largest_event_that_emit_accepts_fits_a_default_broker(db, kafka):
    kafka.create_topic(ORDERS)
    max_payload_size = 1_000_000 - len("1" + "id" + "type" + "Happened") - 36
    with pytest.raises(errors.ProgramLimitExceeded):
        db.emit(payload=b"x" * (max_payload_size + 1))
    ids = [db.emit(payload=b"x" * size) for size in (max_payload_size - 1, max_payload_size, 1)]
    assert kafka.read_ids(ORDERS, 3) == ids


def test_retry_and_discard_need_a_filter_and_roll_back(db, kafka, orders):
    rejected, _ = db.emit(payload=TOO_LARGE), db.emit()
    wait_blocked_counts(db, [1])
    for function in ["outbox_retry", "outbox_discard"]:
        with pytest.raises(errors.InvalidParameterValue):
            db.execute(f"SELECT {function}()")
        assert db.fetch_value(f"SELECT {function}(gen_random_uuid())") == 0
        assert db.fetch_value(f"SELECT {function}(%s, topic => 'another')", [rejected]) == 0

    session = db.connect(autocommit=False)
    assert session.fetch_value("SELECT outbox_discard(everything => true)") == 1
    others = [db.emit(key=2)]
    assert kafka.read_ids(ORDERS, 1) == others
    session.rollback()
    others.append(db.emit(key=2))
    assert (kafka.read_ids(ORDERS, 2), fetch_dead_letter_ids(db)) == (others, [rejected])


def test_dead_letters_are_visible_to_readers_and_changed_only_by_the_owner(db, orders):
    db.emit(payload=TOO_LARGE)
    wait_dead_letter_count(db, 1)
    db.execute("CREATE ROLE reader LOGIN; CREATE ROLE monitor LOGIN IN ROLE pg_monitor")
    db.execute("GRANT SELECT, INSERT ON outbox_log TO reader")
    reader, monitor = db.connect(user="reader"), db.connect(user="monitor")

    assert (
        len(fetch_dead_letter_ids(reader)),
        monitor.fetch_column("SELECT payload_bytes FROM outbox_dead_letters"),
        monitor.get_status()["dead_letters"],
    ) == (1, [None], 1)
    for call in [
        "outbox_retry(everything => true)",
        "outbox_discard(everything => true)",
        "outbox_skip('a')",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute(f"SELECT {call}")


def test_two_thousand_dead_letters_survive_a_crash(new_server, kafka):
    server = new_server()
    db = server.create_database().install(kafka)
    kafka.create_topic(ORDERS, config={"max.message.bytes": 100})
    emit_numbered(db, "order", 1, 2000, keys=2000)
    db.wait_delivered(timeout=120)
    dead_letter_ids = fetch_dead_letter_ids(db)
    assert len(dead_letter_ids) == 2000

    server.restart("immediate")
    db.wait_delivered()
    assert (fetch_dead_letter_ids(db), db.get_status()["dead_letters"]) == (dead_letter_ids, 2000)
    kafka.configure_topic(ORDERS, "max.message.bytes", TOPIC_SIZE_LIMIT)
    blocked = db.emit(key=1)
    assert (
        db.fetch_value("SELECT sum(outbox_discard(id)) FROM unnest(%s::uuid[]) id", [dead_letter_ids[1000:]])
        == 1000
    )
    assert db.fetch_value("SELECT outbox_retry(everything => true)") == 1000
    db.wait_delivered()

    delivered_ids = kafka.read_ids(ORDERS, 1001)
    assert sorted(delivered_ids) == sorted([*dead_letter_ids[:1000], blocked])
    assert delivered_ids.index(dead_letter_ids[0]) < delivered_ids.index(blocked)
    assert fetch_dead_letter_ids(db) == []


def test_dead_letter_from_another_byte_order_holds_its_key(db, kafka, orders):
    dead, blocked = db.emit(payload=TOO_LARGE), db.emit()
    wait_blocked_counts(db, [1])
    copy = db.server.create_database("copy")
    db.server.run(
        "psql", "-v", "ON_ERROR_STOP=1", "-d", "copy", input=db.server.run("pg_dump", db.name).stdout
    )
    # The other byte order gives unrelated hashes.
    copy.execute("SET allow_system_table_mods = on")
    copy.execute(f"UPDATE {list_private_tables(copy, 'parked')[0]} SET key_hash = ~key_hash")

    copy.execute("SELECT outbox_resume(adopt => true)")
    later, other_key = copy.emit(), copy.emit(key=2)
    assert kafka.read_ids(ORDERS, 1) == [other_key]
    copy.execute("SELECT outbox_discard(%s)", [dead])
    assert kafka.read_ids(ORDERS, 3) == [other_key, blocked, later]


def test_blocked_events_keep_their_order_when_on_reject_changes(db, kafka, orders):
    count = 200
    db.emit(key=0, payload=TOO_LARGE)
    wait_dead_letter_count(db, 1)
    emit_numbered(db, "order", 1, count, keys=1)
    wait_blocked_counts(db, [count])
    db.alter_outbox(on_reject="continue")
    emit_numbered(db, "order", count + 1, count + 1, keys=1)
    assert_numbered(kafka, ORDERS, count + 1)
    db.wait_delivered()


@pytest.mark.parametrize("function", ["outbox_retry", "outbox_discard"])
def test_call_that_has_waited_for_another_does_not_block_the_relay(db, kafka, orders, background, function):
    db.emit(payload=TOO_LARGE)
    wait_dead_letter_count(db, 1)
    blocked = db.emit()
    kafka.configure_topic(ORDERS, "max.message.bytes", 10 * TOPIC_SIZE_LIMIT)
    with db.connect(autocommit=False) as first, db.connect(autocommit=False) as second:
        first.execute(f"SELECT {function}(everything => true)")
        call = background(second.fetch_value, f"SELECT {function}(everything => true)")
        db.wait_for("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
        with db.server.points.arm_temporarily("relay_before_watermark"):
            db.emit()
            db.server.points.wait("relay_before_watermark")
            first.commit()
            assert call.result() == 0
        db.wait_delivered()
        assert get_event_status(db, blocked)[0] == "delivered"


def test_prepared_event_that_commits_during_a_failing_retry_is_delivered(db, kafka, orders):
    with db.connect() as session:
        session.execute("BEGIN")
        prepared = session.emit()
        session.execute("PREPARE TRANSACTION 'late'")
    retried = db.emit(payload=TOO_LARGE)
    wait_dead_letter_count(db, 1)
    kafka.delete_topic(ORDERS)
    with db.server.points.arm_temporarily("relay_after_send"):
        db.execute("SELECT outbox_retry(everything => true)")
        db.server.points.wait("relay_after_send")
        db.execute("COMMIT PREPARED 'late'")
        # This makes the relay read the log at once.
        other = db.emit(key=2)
    db.wait_for("SELECT attempts >= 2 FROM outbox_topics")
    kafka.create_topic(ORDERS)
    db.wait_delivered()
    assert sorted(kafka.read_ids(ORDERS, 3)) == sorted([prepared, retried, other])
