"""A leader that has stored records but cannot acknowledge them."""

import secrets
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import NewTopic
from failures import INVOICES, ORDERS, assert_numbered, emit_numbered, wait_held

from harness import wait_until
from harness.proxy import ProxiedCluster

pytestmark = pytest.mark.soak

STALL_SECONDS = 45


@pytest.fixture(scope="module")
def cluster():
    # Followers stay in sync throughout, so that the leaders keep waiting for them.
    with ProxiedCluster(3, {"replica.lag.time.max.ms": 300_000}, proxy_replication=True) as started:
        yield started


@pytest.fixture
def replicated(cluster):
    with closing(cluster.create_direct_client(f"t{secrets.token_hex(4)}.")) as client:
        yield client


def create_topic_on_brokers(kafka, name, broker_ids):
    """Create a topic of one partition that needs all of these replicas in sync."""
    topic = kafka.qualify_topic(name)
    request = NewTopic(
        topic, 1, replica_assignment=[broker_ids], config={"min.insync.replicas": str(len(broker_ids))}
    )
    kafka.admin.create_topics([request])[topic].result()
    wait_until(lambda: kafka.fetch_leaders(topic), f"the leader of {topic}")
    return topic


@pytest.mark.parametrize(
    ("delivery", "event_count", "has_healthy_topic"),
    [("at_least_once", 100, True), ("at_least_once", 20_000, False), ("exactly_once", 100, False)],
)
def test_stalled_replication_repeats_nothing(
    empty_db, cluster, replicated, delivery, event_count, has_healthy_topic
):
    db = empty_db.install(replicated, delivery=delivery)
    create_topic_on_brokers(replicated, ORDERS, [0, 1])
    create_topic_on_brokers(replicated, INVOICES, [2])
    emit_numbered(db, "order", 1, 10)
    db.wait_delivered()

    with cluster.replication_network.stall_traffic():
        deadline = time.monotonic() + STALL_SECONDS
        emit_numbered(db, "order", 11, event_count)
        invoice_count = 0
        while time.monotonic() < deadline:
            if has_healthy_topic:
                invoice_count += 1
                emit_numbered(db, "invoice", invoice_count, invoice_count)
                assert_numbered(replicated, INVOICES, invoice_count)
            time.sleep(1)
    db.wait_delivered(timeout=120)
    assert_numbered(replicated, ORDERS, event_count)


def test_stalled_topic_that_fills_the_window_is_held_for_a_healthy_one(empty_db, cleanup):
    cluster = cleanup.enter_context(
        ProxiedCluster(2, {"replica.lag.time.max.ms": 4000}, proxy_replication=True)
    )
    db = empty_db.install(cluster)
    orders = create_topic_on_brokers(cluster, ORDERS, [0, 1])
    create_topic_on_brokers(cluster, INVOICES, [1])
    emit_numbered(db, "order", 1, 1)
    for number in (1, 2):
        emit_numbered(db, "invoice", number, number)
        db.wait_delivered()
        db.wait_state("running")

    with cluster.replication_network.stall_traffic():
        emit_numbered(db, "order", 2, 20_000)
        emit_numbered(db, "invoice", 3, 3)
        # Less than the 60 seconds after which a topic that delays no other is held.
        assert len(cluster.read_ids(INVOICES, 3, timeout=55)) == 3
        wait_held(db, orders, "accepts no records")
    db.wait_delivered(timeout=120)
    assert len(set(cluster.read_ids(ORDERS, 20_000))) == 20_000
