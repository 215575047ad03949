"""While the broker accepts anything, however slowly, the backlog shrinks, and the status has the true cause."""

import secrets
import time
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec
from failures import INVOICES, ORDERS, both_deliveries, wait_held

from harness import Kafka, wait_until
from harness.proxy import ProxiedCluster
from harness.quotas import set_producer_quota

QUOTA = 300_000
EVENT_SIZE = 1000
ADD_PARTITIONS_TO_TXN = 24
SELECT_FAILURE_COUNT = "SELECT value FROM outbox_metrics() WHERE name = 'outbox_failures_total'"
SELECT_RELAY_HISTORY = "SELECT action, detail FROM outbox_history WHERE role IS NULL"


@pytest.fixture(scope="module")
def cluster():
    """Its quotas allow a burst of one second, not ten, and it aborts an expired transaction at once."""
    properties = {"quota.window.num": 2, "transaction.abort.timed.out.transaction.cleanup.interval.ms": 100}
    with ProxiedCluster(properties=properties) as cluster:
        yield cluster


@pytest.fixture
def kafka(cluster):
    with closing(cluster.create_direct_client(f"t{secrets.token_hex(4)}.")) as client:
        client.create_topic(ORDERS)
        yield client
    cluster.network.rewrite = bytes


def set_quota(kafka, bytes_per_second):
    set_producer_quota(int(kafka.brokers.rpartition(":")[2]), "client-id", kafka.prefix, bytes_per_second)


def install(db, kafka, delivery, timeout_ms=60_000):
    """With a client.id of the test's own, for its quota."""
    db.install(kafka, delivery=delivery)
    db.connect_kafka(kafka, {"client.id": kafka.prefix, "transaction.timeout.ms": timeout_ms})
    return db


def emit_backlog(db, transaction_count, events_per_transaction, aggregate_type="order"):
    """Return the ids.  The relay finds all of the events at once."""
    query = "SELECT outbox_emit(%s, n, 'Happened', to_jsonb(repeat('x', %s::int))) FROM generate_series(1, %s::int) n"
    db.execute("SELECT outbox_pause()")
    ids = []
    for _ in range(transaction_count):
        ids += db.fetch_column(query, [aggregate_type, EVENT_SIZE, events_per_transaction])
    db.execute("SELECT outbox_resume()")
    return ids


def collect_statuses(db):
    """Wait until the backlog is empty, for as long as it shrinks. Return each (state, last_error, hint) seen."""
    statuses = set()

    def fetch_backlog():
        status = db.get_status()
        statuses.add((status["state"], status["last_error"], status["hint"]))
        return status["backlog"]

    while backlog := fetch_backlog():
        wait_until(lambda: fetch_backlog() < backlog, "the backlog to shrink", timeout=120)
    return statuses


def assert_throttled(statuses, error_text, hint_text):
    assert {state for state, _, _ in statuses} <= {"running", "throttled"}, statuses
    assert any(
        state == "throttled" and error_text in error and hint_text in hint for state, error, hint in statuses
    ), statuses


@both_deliveries
def test_backlog_drains_under_a_quota(empty_db, kafka, delivery):
    set_quota(kafka, QUOTA)
    db = install(empty_db, kafka, delivery, timeout_ms=4000)
    expected = emit_backlog(db, 100, 20)

    assert_throttled(collect_statuses(db), "throttling", "quota")
    assert kafka.read_ids(ORDERS, len(expected)) == expected
    assert db.fetch_rows(SELECT_RELAY_HISTORY) == []
    db.wait_state("running")


@pytest.mark.soak
@both_deliveries
def test_large_backlog_drains_under_a_quota_with_default_settings(empty_db, shared_brokers, kafka, delivery):
    with closing(Kafka(shared_brokers, kafka.prefix)) as default_kafka:
        default_kafka.create_topic(ORDERS, partitions=6)
        set_quota(default_kafka, QUOTA)
        db = install(empty_db, default_kafka, delivery)
        expected = emit_backlog(db, 400, 100)

        assert_throttled(collect_statuses(db), "throttling", "quota")
        assert sorted(default_kafka.read_ids(ORDERS, len(expected))) == sorted(expected)
        assert db.fetch_value(SELECT_FAILURE_COUNT) == 0


def test_alter_pause_and_restart_under_a_quota_repeat_nothing(new_server, kafka):
    set_quota(kafka, QUOTA)
    db = install(new_server().create_database(), kafka, "at_least_once")
    expected = emit_backlog(db, 10, 1000)

    def pause_and_resume():
        db.execute("SELECT outbox_pause()")
        db.wait_for("SELECT pid IS NULL FROM outbox_status")
        db.execute("SELECT outbox_resume()")

    for interrupt in (lambda: db.alter_outbox(max_event_size=100_000), pause_and_resume, db.server.restart):
        db.wait_for("SELECT delivered > %s FROM outbox_status", [db.get_status()["delivered"] + 200])
        interrupt()
    assert db.get_status()["backlog"] > 0

    set_quota(kafka, None)
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, len(expected)) == expected
    assert db.fetch_rows(SELECT_RELAY_HISTORY) == []


def test_transaction_is_split_after_it_has_timed_out_whole(empty_db, kafka):
    set_quota(kafka, QUOTA)
    db = install(empty_db, kafka, "exactly_once", timeout_ms=2000)
    expected = emit_backlog(db, 1, 1500)

    assert_throttled(collect_statuses(db), "transaction.timeout.ms (2000 ms)", "raise transaction.timeout.ms")
    assert kafka.read_ids(ORDERS, len(expected)) == expected
    assert len(kafka.read_ids(ORDERS, committed=False)) > len(expected)
    assert db.fetch_rows(SELECT_RELAY_HISTORY) == []


def test_timeout_is_not_fencing_and_transactions_shrink_and_grow_again(empty_db, kafka):
    db = install(empty_db, kafka, "exactly_once", timeout_ms=3000)
    points = db.server.points
    expected = [db.emit()]
    db.wait_delivered()

    # The relay is suspended with a transaction open, until the broker has written its abort marker.
    with points.arm_temporarily("relay_before_watermark"):
        expected += [db.emit() for _ in range(40)]
        points.wait("relay_before_watermark")
        points.arm("relay_after_send")
    points.wait("relay_after_send")
    wait_until(
        lambda: kafka.fetch_end_offset(ORDERS) > len(kafka.read_ids(ORDERS, committed=False)) + 1,
        "the broker to abort the transaction",
    )
    with points.arm_temporarily("relay_after_broker_commit"):
        points.release("relay_after_send")
        points.wait("relay_after_broker_commit")
        assert kafka.read_ids(ORDERS, 11) == expected[:11]
        status = db.get_status()
        assert_throttled([(status["state"], status["last_error"], status["hint"])], "took longer", "smaller")
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, len(expected)) == expected

    # Each commit adds one marker to the partition. Without growth there would be 30.
    start_offset = kafka.fetch_end_offset(ORDERS)
    expected += emit_backlog(db, 300, 1)
    assert kafka.read_ids(ORDERS, len(expected)) == expected
    assert kafka.fetch_end_offset(ORDERS) - start_offset - 300 < 10
    assert db.fetch_rows(SELECT_RELAY_HISTORY) == []


def test_parked_events_drain_under_a_quota(empty_db, kafka):
    db = install(empty_db, kafka, "exactly_once", timeout_ms=2000)
    expected = emit_backlog(db, 1, 500, "invoice")
    wait_held(db, kafka.qualify_topic(INVOICES))

    # A batch of 256 events would outlast the timeout, if batches only doubled.
    set_quota(kafka, QUOTA // 4)
    kafka.create_topic(INVOICES)
    assert {state for state, _, _ in collect_statuses(db)} <= {"running", "degraded", "throttled"}
    assert kafka.read_ids(INVOICES, len(expected)) == expected


@pytest.mark.soak
def test_transaction_that_outlasts_a_time_slice_arrives_whole(new_server, kafka):
    """The launcher and PostgreSQL's own take two slots, and two relays compete for the third."""
    set_quota(kafka, QUOTA)
    kafka.create_topic(INVOICES)
    server = new_server({"max_worker_processes": 3})
    databases = {
        name: install(server.create_database(name), kafka, "exactly_once") for name in ("order", "invoice")
    }
    expected = {name: emit_backlog(db, 1, 4000, name) for name, db in databases.items()}

    for name, db in databases.items():
        db.wait_delivered(timeout=120)
        topic = f"outbox.event.{name}"
        assert kafka.read_ids(topic, 4000) == expected[name]
        assert kafka.fetch_end_offset(topic) == 4000 + 1


@both_deliveries
@pytest.mark.parametrize("topic_count", [40, pytest.param(400, marks=pytest.mark.soak)])
def test_many_topics_at_100_ms_round_trips(empty_db, cluster, kafka, delivery, topic_count):
    topics = [kafka.qualify_topic(f"outbox.event.{number}") for number in range(topic_count)]
    for future in kafka.admin.create_topics([NewTopic(topic, 1, 1) for topic in topics]).values():
        future.result()
    requests = {TopicPartition(topic, 0): OffsetSpec.latest() for topic in topics}
    wait_until(
        lambda: not any(future.exception() for future in kafka.admin.list_offsets(requests).values()),
        "the leaders of all topics",
    )
    db = install(empty_db, cluster.create_proxied_client(kafka.prefix), delivery)
    api_keys = []

    def record_api_key(data):
        if data[14:].startswith(kafka.prefix.encode()):
            api_keys.append(int.from_bytes(data[4:6]))
        return data

    cluster.network.rewrite = record_api_key
    with cluster.network.add_latency(0.05):
        db.execute(
            "SELECT outbox_emit((n %% %s)::text, n, 'Happened', '{}') FROM generate_series(1, %s::int) n",
            [topic_count, 3 * topic_count],
        )
        statuses = collect_statuses(db)

    assert {state for state, _, _ in statuses} <= {"running", "throttled"}, statuses
    assert (delivery == "exactly_once") <= api_keys.count(ADD_PARTITIONS_TO_TXN) < topic_count / 2
    assert db.fetch_value(SELECT_FAILURE_COUNT) == 0
    assert len(kafka.read_ids(topics[-1], 3)) == 3
    assert sum(map(kafka.fetch_end_offset, topics)) <= (3 + (delivery == "exactly_once")) * topic_count


@pytest.mark.soak
@both_deliveries
def test_slow_network_is_reported_as_slow(empty_db, cluster, kafka, delivery):
    def limit_bandwidth(data):
        time.sleep(len(data) / QUOTA)
        return data

    db = install(empty_db, cluster.create_proxied_client(kafka.prefix), delivery)
    cluster.network.rewrite = limit_bandwidth
    expected = emit_backlog(db, 2, 3500)

    assert_throttled(collect_statuses(db), "Kafka is slow", "bandwidth")
    assert kafka.read_ids(ORDERS, len(expected)) == expected
    assert db.fetch_value(SELECT_FAILURE_COUNT) == 0


def test_cursor_is_read_from_the_leader_despite_client_rack(empty_db, cluster, kafka):
    """A leader refers a fetch to a follower, which may lag, only if the request names a rack."""
    db = install(empty_db, proxied := cluster.create_proxied_client(kafka.prefix), "exactly_once")
    db.connect_kafka(proxied, {"client.rack": "rack-of-the-database"})
    traffic = bytearray()

    def record_traffic(data):
        traffic.extend(data)
        return data

    cluster.network.rewrite = record_traffic
    assert [db.emit()] == kafka.read_ids(ORDERS, 1)
    assert b"outbox.cursor." in traffic
    assert b"rack-of-the-database" not in traffic


def test_slow_commit_is_not_reported_as_a_wait_for_a_standby(new_server, kafka, background):
    server = new_server()
    db = server.create_database().install(kafka)
    standby = server.start_standby()
    server.configure({"synchronous_standby_names": "standby"})

    with server.points.arm_temporarily("commit_after_write"):
        commit = background(db.connect().emit)
        db.wait_state("waiting")
        assert "has not finished its COMMIT" in db.get_status()["last_error"]
        standby.stop()
    db.wait_for("SELECT state = 'waiting' AND last_error ~ 'synchronous standbys' FROM outbox_status")
    server.configure({"synchronous_standby_names": None})
    assert [commit.result()] == kafka.read_ids(ORDERS, 1)
