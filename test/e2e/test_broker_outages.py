"""A broker that is down, slow or frozen."""

import re
import secrets
import threading
import time

import pytest

from harness import wait_until
from harness.order_checker import DELIVERIES, OrderChecker
from harness.proxy import ProxiedCluster

TOPIC = "outbox.event.order"
# So that a short outage is longer than every timeout.
SHORT_TIMEOUTS = {
    "request.timeout.ms": 1000,
    "socket.timeout.ms": 1000,
    "socket.connection.setup.timeout.ms": 1000,
    "transaction.timeout.ms": 2000,
}


@pytest.fixture(scope="module")
def cluster():
    with ProxiedCluster() as cluster:
        yield cluster


@pytest.fixture
def kafka(cluster):
    return cluster.create_direct_client(f"t{secrets.token_hex(4)}.")


@pytest.fixture
def install(cluster, kafka):
    """Makes a database whose relay sends through the cluster's network."""

    def create(server, delivery="at_least_once", name=None):
        return server.create_database(name or delivery).install(
            cluster.create_proxied_client(kafka.prefix), delivery=delivery
        )

    return create


def emit_many(db, count, aggregate_type="order"):
    query = "SELECT outbox_emit(%s, 1, 'Happened', '{}') FROM generate_series(1, %s::int)"
    return db.fetch_column(query, [aggregate_type, count])


@pytest.mark.parametrize(
    ("timeouts", "seconds"), [(SHORT_TIMEOUTS, 3), pytest.param({}, 330, marks=pytest.mark.soak)]
)
def test_outage_longer_than_any_timeout_makes_no_dead_letter(
    new_server, cluster, kafka, install, timeouts, seconds
):
    server = new_server()
    databases = [install(server, delivery) for delivery in DELIVERIES]
    events = {}
    for db in databases:
        kafka.create_topic(f"outbox.event.{db.name}")
        db.connect_kafka(cluster.create_proxied_client(""), timeouts)
        events[db] = emit_many(db, 1, db.name)
        db.wait_delivered()

    cluster.kill()
    for db in databases:
        events[db] += emit_many(db, 10, db.name)
        db.wait_state("retrying")
    server.crash(databases[0].wait_relay_pid())
    time.sleep(seconds)
    cluster.start()

    for db in databases:
        assert kafka.read_ids(f"outbox.event.{db.name}", 11) == events[db]
        assert db.get_status()["dead_letters"] == 0


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_slow_broker_and_lost_responses_repeat_nothing(server, cluster, kafka, install, delivery):
    db = install(server, delivery)
    db.connect_kafka(
        cluster.create_proxied_client(""), {"request.timeout.ms": 1000, "socket.timeout.ms": 1000}
    )
    checker = OrderChecker(db, kafka, writers=2, pause=0.02)
    with checker.run_writers():
        checker.wait_for_commits(10)
        db.wait_delivered()
        with cluster.network.stall_traffic():
            time.sleep(2.5)
        db.wait_delivered()
        for _ in range(3):
            with cluster.network.add_latency(0.1):
                time.sleep(0.35)
                cluster.network.close_connections()
            db.wait_delivered()
    checker.build_report().assert_exact()


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_crash_after_each_event_of_a_transaction(new_server, cluster, kafka, install, delivery):
    """Each event is a request of its own, and slow enough for the crash to come before the next."""
    kafka.create_topic(TOPIC)
    server = new_server()
    db = install(server, delivery)
    db.connect_kafka(cluster.create_proxied_client(""), {"batch.num.messages": 1})
    events, size = [], 4
    for sent in range(1, size + 1):
        before = kafka.fetch_end_offset(TOPIC)
        with cluster.network.add_latency(0.02):
            events += emit_many(db, size)
            wait_until(lambda: kafka.fetch_end_offset(TOPIC) >= before + sent)  # noqa: B023
            server.kill()
            cluster.network.close_connections()
        server.start()
        db.wait_delivered()

    received = kafka.read_ids(TOPIC, len(events))
    assert (received if delivery == "exactly_once" else list(dict.fromkeys(received))) == events


def test_frozen_broker_blocks_no_command(new_server, cluster, kafka, install, cleanup):
    kafka.create_topic(TOPIC)
    server = new_server()
    databases = [
        install(server, each, f"{each}_{outcome}") for outcome in ("dropped", "kept") for each in DELIVERIES
    ]
    events = {db.emit() for db in databases}
    for db in databases:
        db.wait_delivered()

    cleanup.callback(cluster.thaw)
    cluster.freeze()
    for db in databases:
        db.execute("SET statement_timeout = '20 s'")
        db.emit()
        db.execute("VACUUM FULL pg_class" if db is databases[0] else "VACUUM")
    events |= {event for db in databases[2:] for event in emit_many(db, 1000)}
    for db in databases[:2]:
        db.close()
        server.admin.execute(f"DROP DATABASE {db.name}")
    server.stop("fast", timeout=10)

    cluster.thaw()
    server.start()
    for db in databases[2:]:
        db.wait_delivered()
    wait_until(lambda: events <= set(kafka.read_ids(TOPIC)), "the events of the remaining databases")


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_delivery_resumes_within_two_seconds_of_the_brokers_return(server, cluster, kafka, install, delivery):
    kafka.create_topic(TOPIC)
    db = install(server, delivery)
    events = emit_many(db, 1)
    db.wait_delivered()

    with cluster.network.refuse_connections():
        events += emit_many(db, 10)
        db.wait_state("retrying")
        time.sleep(5)  # for any back-off to grow past the limit
    assert db.fetch_value("SELECT outbox_wait('2 s')")
    assert kafka.read_ids(TOPIC, len(events)) == events


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_stored_batch_that_gets_an_error_response_is_not_sent_twice(
    server, cluster, kafka, install, cleanup, delivery
):
    """As when a leader moves after appending it. librdkafka then infers its success from the next batch's."""
    kafka.create_topic("outbox.event.order", partitions=1)
    db = install(server, delivery)
    db.connect_kafka(cluster.create_proxied_client(kafka.prefix), {"batch.num.messages": 1})
    events = emit_many(db, 1)
    db.wait_delivered()

    # In a Produce response: the topic, an array of one partition with index 0, its error code and its offset.
    success = re.compile(rb"(order(?:\0\0\0\x01|\x02)\0{4})\0\0(?=\0{7}[^\0])")
    request_timed_out = b"\0\x07"
    rewritten = threading.Event()

    def rewrite_response(data):
        if rewritten.is_set() or not success.search(data):
            return data
        rewritten.set()
        return success.sub(lambda match: match[1] + request_timed_out, data, count=1)

    cluster.network.rewrite = rewrite_response
    cleanup.callback(setattr, cluster.network, "rewrite", bytes)
    with cluster.network.add_latency(0.05):
        events += emit_many(db, 20)
        db.wait_delivered()
    assert rewritten.is_set()
    assert kafka.read_ids("outbox.event.order") == events
    assert db.fetch_column("SELECT action FROM outbox_history WHERE action = 'cluster unreachable'") == []
