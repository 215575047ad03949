"""Events and batches that exceed socket.request.max.bytes, and network faults that resemble such a limit."""

import random
import secrets
import threading
from contextlib import closing

import pytest
from failures import INVOICES, ORDERS, assert_numbered, both_deliveries, emit_numbered, fetch_dead_letter_ids

from harness import wait_until
from harness.proxy import ProxiedCluster

REQUEST_LIMIT = 50_000


@pytest.fixture(scope="module")
def cluster():
    with ProxiedCluster(properties={"socket.request.max.bytes": REQUEST_LIMIT}) as started:
        yield started


@pytest.fixture
def limited(cluster):
    with closing(cluster.create_direct_client(f"t{secrets.token_hex(4)}.")) as client:
        yield client


@both_deliveries
def test_event_above_the_request_limit_is_a_dead_letter_and_the_rest_flow(empty_db, limited, delivery):
    db = empty_db.install(limited, delivery=delivery)
    limited.create_topic(ORDERS, partitions=3)
    limited.create_topic(INVOICES, partitions=3)
    with db.connect(autocommit=False) as session:
        emit_numbered(session, "invoice", 1, 100)
        orders = [session.emit(key=key) for key in range(3)]
        rejected = session.emit(key="large", payload=b"x" * REQUEST_LIMIT)
        orders += [session.emit(key=key) for key in range(3)]
        orders.append(session.emit(payload=b"x" * (REQUEST_LIMIT - 1000)))
        emit_numbered(session, "invoice", 101, 200)
    db.wait_delivered(timeout=120)

    assert fetch_dead_letter_ids(db) == [rejected]
    assert "exceeds socket.request.max.bytes" in db.fetch_value("SELECT error FROM outbox_dead_letters")
    assert sorted(limited.read_ids(ORDERS, len(orders))) == sorted(orders)
    assert_numbered(limited, INVOICES, 200)


@both_deliveries
def test_batches_shrink_to_fit_the_request_limit(empty_db, limited, delivery):
    db = empty_db.install(limited, delivery=delivery)
    limited.create_topic(ORDERS, partitions=2)
    emit_numbered(db, "order", 1, 10_000)
    db.wait_delivered(timeout=120)
    assert fetch_dead_letter_ids(db) == []
    assert_numbered(limited, ORDERS, 10_000)
    assert 0 < db.fetch_value("SELECT value FROM outbox_metrics() WHERE name LIKE '%failures%'") < 10


@pytest.mark.parametrize("fault", ["random", "byte_budget", "produce_requests"])
def test_lost_connections_make_no_dead_letter(empty_db, cluster, limited, fault):
    """Each fault drops every request with the event. The first two also drop padded requests that test the limit."""
    db = empty_db.install(cluster.create_proxied_client(limited.prefix))
    limited.create_topic(ORDERS)
    network, marker, payload_size = cluster.network, b"payload!", 16_000
    generator, byte_counts, drops, padded_chunks = random.Random(1), {}, [], []

    def drop_connection(data):
        thread = threading.current_thread()
        byte_counts[thread] = byte_counts.get(thread, 0) + len(data)
        if b"x" * 100 in data:
            padded_chunks.append(len(data))
        if marker in data:
            drops.append(len(data))
            raise ConnectionResetError
        if fault == "random" and len(data) > 1000 and generator.random() < 0.5:
            raise ConnectionResetError
        if fault == "byte_budget" and byte_counts[thread] > payload_size:
            raise ConnectionResetError
        return data

    network.rewrite = drop_connection
    try:
        event = db.emit(payload=marker * (payload_size // len(marker)))
        wait_until(lambda: len(drops) >= 8 and padded_chunks, "8 lost requests and a test of the limit")
    finally:
        network.rewrite = bytes
    db.wait_delivered()
    assert (fetch_dead_letter_ids(db), limited.read_ids(ORDERS, 1)) == ([], [event])


@pytest.mark.soak
def test_limit_is_found_although_that_takes_longer_than_a_time_slice(new_server, cluster, limited):
    limited.create_topic(ORDERS)
    limited.create_topic(INVOICES)
    server = new_server({"max_worker_processes": 3})
    db = server.create_database("first").install(cluster.create_proxied_client(limited.prefix))
    other = server.create_database("second").install(limited)

    def compete_for_slot():
        other.emit("invoice")
        return fetch_dead_letter_ids(db)

    with cluster.network.add_latency(0.1):
        rejected = db.emit(payload=random.randbytes(REQUEST_LIMIT + 10_000))
        assert wait_until(compete_for_slot, "a dead letter", 240) == [rejected]
