"""Neither the relay nor an emitting backend grows, however much passes through it."""

import os
from pathlib import Path

import psutil
import pytest
from failures import INVOICES, ORDERS, assert_numbered, emit_numbered

from harness import Postgres, wait_until
from harness.order_checker import DELIVERIES
from harness.proxy import ProxiedCluster

TOPIC = "outbox.event.order"
MB = 2**20
soak = pytest.mark.soak


def get_private_memory(pid):
    """The resident memory that is not shared, in bytes."""
    usage = psutil.Process(pid).memory_info()
    return usage.rss - usage.shared


@pytest.fixture(scope="module")
def server():
    server = Postgres()
    # The address sanitizer would keep freed memory, to catch its use.
    server.variables["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"
    with server:
        yield server


@pytest.fixture
def empty_db(server):
    yield server.create_database()
    server.drop_database("test")


def emit(db, count, size=100):
    query = "SELECT count(outbox_emit('order', n, 'Happened', %s::text)) FROM generate_series(1, %s::int) n"
    db.execute(query, [f'"{"x" * size}"', count])


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("events", [400_000, pytest.param(10_000_000, marks=soak)])
def test_backlog(empty_db, kafka, events, delivery):
    """The first quarter brings the buffers to their size."""
    kafka.create_topic(TOPIC, 4, config={"retention.bytes": 100 * MB})
    db = empty_db.install(kafka, delivery=delivery)
    sizes = []
    for count in [events // 4, events - events // 4]:
        with db.server.points.arm_temporarily("relay_before_watermark"):
            for _ in range(count // 1000):
                emit(db, 1000)
        db.wait_delivered(timeout=600)
        sizes.append(
            (
                db.wait_relay_pid(),
                get_private_memory(db.wait_relay_pid()),
                get_private_memory(db.fetch_value("SELECT pg_backend_pid()")),
            )
        )

    print(f"relay, its bytes, and the emitter's: {sizes}")
    (pid, relay, emitter), (later_pid, later_relay, later_emitter) = sizes
    assert later_pid == pid
    assert later_relay - relay < 16 * MB
    assert later_emitter - emitter < MB
    assert db.get_status()["delivered"] == events


@pytest.mark.parametrize("size", [150 * MB, pytest.param(1100 * MB, marks=soak)])
def test_one_huge_transaction(db, kafka, size):
    kafka.create_topic(TOPIC, 4)
    db.connect_kafka(kafka, {"compression.type": "lz4"})
    emit(db, size // 10_000, 10_000)
    db.wait_delivered(timeout=600)

    assert db.get_status()["delivered"] == size // 10_000
    for pid in [db.wait_relay_pid(), db.fetch_value("SELECT pg_backend_pid()")]:
        [peak] = [
            line.split()[1]
            for line in Path(f"/proc/{pid}/status").read_text().splitlines()
            if "VmHWM" in line
        ]
        print(f"peak of process {pid}: {peak} kB")
        assert int(peak) * 1024 - psutil.Process(pid).memory_info().shared < 128 * MB


@soak
@pytest.mark.parametrize("delivery", DELIVERIES)
def test_a_thousand_reconnects(empty_db, cleanup, delivery):
    """Cut connections, which librdkafka restores, and changes of the cluster, which replace the producer."""
    cluster = cleanup.enter_context(ProxiedCluster())
    cluster.create_topic(TOPIC)
    db = empty_db.install(cluster.create_proxied_client(""), delivery=delivery)
    relay = psutil.Process(db.wait_relay_pid())

    def reconnect(times):
        for number in range(times):
            if number % 4:
                cluster.network.close_connections()
            else:
                db.connect_kafka(cluster.create_proxied_client(""), {"client.id": f"client-{number}"})
            db.emit()
            db.wait_delivered()
        return get_private_memory(relay.pid), relay.num_threads(), relay.num_fds()

    before, after = reconnect(100), reconnect(1000)
    print(f"bytes, threads and files: {before}, then {after}; {cluster.network.accepted} connections")
    assert after[0] - before[0] < 4 * MB
    # The last change closed up to three clients, whose pipes stay open until the next.
    wait_until(
        lambda: relay.num_threads() <= before[1] and relay.num_fds() <= before[2] + 6, "old producers to go"
    )
    assert len(cluster.read_records(TOPIC, 1100)) >= 1100


def test_large_backlog_of_a_missing_topic_is_parked_outside_memory(db, kafka):
    def park(first, last):
        emit_numbered(db, "invoice", first, last, keys=1000)
        order = db.emit("order")
        db.wait_for(
            "SELECT backlog = %s FROM outbox_topics WHERE topic = %s", [last, kafka.qualify_topic(INVOICES)]
        )
        return order

    kafka.create_topic(ORDERS)
    orders = [park(1, 50_000)]
    before = get_private_memory(db.wait_relay_pid())
    orders.append(park(50_001, 300_000))
    assert kafka.read_ids(ORDERS, 2) == orders
    assert get_private_memory(db.wait_relay_pid()) - before < 8 * MB

    kafka.create_topic(INVOICES, partitions=4)
    db.execute("SELECT outbox_resume()")
    for number in range(300_001, 300_101):
        emit_numbered(db, "invoice", number, number, keys=1000)
    db.wait_delivered(timeout=120)
    assert_numbered(kafka, INVOICES, 300_100)
    assert db.get_status()["delivered"] == 300_102
