"""Missing and deleted topics, on brokers that do and do not create topics by themselves."""

import secrets
from contextlib import closing

import pytest
from failures import INVOICES, ORDERS, assert_numbered, both_deliveries, emit_numbered, wait_held

from harness import Kafka
from harness.proxy import ProxiedCluster

AUTO_CREATED_PARTITIONS = 3


@pytest.fixture(scope="module")
def auto_creating_cluster():
    properties = {"auto.create.topics.enable": "true", "num.partitions": AUTO_CREATED_PARTITIONS}
    with ProxiedCluster(properties=properties) as cluster:
        yield cluster


@pytest.fixture
def auto_creating(auto_creating_cluster):
    with closing(auto_creating_cluster.create_direct_client(f"t{secrets.token_hex(4)}.")) as client:
        yield client


@pytest.fixture(params=[False, True])
def is_auto_creating(request):
    return request.param


@pytest.fixture
def any_broker(request, is_auto_creating):
    return request.getfixturevalue("auto_creating" if is_auto_creating else "kafka")


def install(db, kafka, options, **settings):
    db.execute("CREATE EXTENSION outbox")
    db.connect_kafka(kafka, options)
    db.create_outbox(kafka, **settings)
    return db


def emit_to_new_topics(session, topic_count):
    session.execute(
        "SELECT count(outbox_emit('new' || n, 1, 'Happened', '1'::jsonb)) FROM generate_series(1, %s) n",
        [topic_count],
    )


def list_topics(kafka):
    return set(kafka.admin.list_topics(timeout=30).topics)


def count_failures(db):
    return db.fetch_value("SELECT value FROM outbox_metrics() WHERE name LIKE '%failures%'")


@both_deliveries
def test_burst_of_missing_topics_is_held_without_a_request_for_each(
    empty_db, auto_creating_cluster, auto_creating, delivery
):
    proxied = auto_creating_cluster.create_proxied_client(auto_creating.prefix)
    db = install(empty_db, proxied, {"allow.auto.create.topics": False}, delivery=delivery)
    auto_creating.create_topic(ORDERS)
    orders = [db.emit()]
    db.wait_delivered()

    network, topic_count = auto_creating_cluster.network, 10_000
    initial_bytes = network.request_bytes
    with db.server.points.arm_temporarily("relay_after_parking"):
        with db.connect(autocommit=False) as session:
            emit_to_new_topics(session, topic_count)
            orders.append(session.emit())
        db.server.points.wait("relay_after_parking")
        assert network.request_bytes - initial_bytes < topic_count
    assert auto_creating.read_ids(ORDERS, 2) == orders
    assert not any(
        name.startswith(f"{proxied.prefix}outbox.event.new") for name in list_topics(auto_creating)
    )


@both_deliveries
@pytest.mark.parametrize("topic_count", [1, 40])
def test_broker_creates_the_topics_of_events(empty_db, auto_creating, delivery, topic_count):
    db = empty_db.install(auto_creating, delivery=delivery)
    emit_to_new_topics(db, topic_count)
    db.wait_delivered()
    for number in {1, topic_count}:
        assert len(auto_creating.fetch_leaders(f"outbox.event.new{number}")) == AUTO_CREATED_PARTITIONS
        assert_numbered(auto_creating, f"outbox.event.new{number}", 1)


def test_create_topics_takes_precedence_over_the_broker(empty_db, auto_creating):
    db = empty_db.install(auto_creating, create_topics={"partitions": 1})
    emit_to_new_topics(db, 40)
    db.wait_delivered()
    assert {len(auto_creating.fetch_leaders(f"outbox.event.new{n}")) for n in range(1, 41)} == {1}


def test_burst_of_existing_topics_causes_no_failure(db, kafka):
    for number in range(1, 41):
        kafka.create_topic(f"outbox.event.new{number}", wait=number == 40)
    emit_to_new_topics(db, 40)
    db.wait_delivered()
    assert count_failures(db) == 0


def force_metadata_refreshes(db, kafka):
    """Each pair of new topics makes the producer request the metadata of all its topics."""
    for number in range(3):
        kinds = [f"refresh{number}{suffix}" for suffix in "ab"]
        for kind in kinds:
            kafka.create_topic(f"outbox.event.{kind}")
        with db.connect(autocommit=False) as session:
            for kind in kinds:
                session.emit(kind)
        db.wait_delivered()


@both_deliveries
def test_deleted_topic_is_created_again_only_by_an_event(empty_db, any_broker, is_auto_creating, delivery):
    db = empty_db.install(any_broker, delivery=delivery)
    invoices = any_broker.create_topic(INVOICES)
    db.emit("invoice")
    db.wait_delivered()

    any_broker.delete_topic(INVOICES)
    force_metadata_refreshes(db, any_broker)
    assert invoices not in list_topics(any_broker)

    emit_numbered(db, "invoice", 1, 100)
    if not is_auto_creating:
        wait_held(db, invoices)
        any_broker.create_topic(INVOICES)
    db.wait_delivered()
    assert_numbered(any_broker, INVOICES, 100)


def test_deleted_cursor_topic_is_created_again_only_with_its_own_settings(empty_db, any_broker):
    db = empty_db.install(any_broker, delivery="exactly_once")
    any_broker.create_topic(ORDERS)
    orders = [db.emit()]
    db.wait_delivered()
    [detail] = db.fetch_column("SELECT detail FROM outbox_check() WHERE detail LIKE '%outbox.cursor.%'")
    [topic] = [name for name in list_topics(any_broker) if "outbox.cursor." in name and name in detail]

    with closing(Kafka(any_broker.brokers)) as unprefixed:
        unprefixed.admin.delete_topics([topic])[topic].result()
        orders.append(db.emit())
        db.wait_state("stopped")
        assert topic in db.get_status()["last_error"]
        db.execute("SELECT outbox_resume()")
        db.wait_delivered()
        assert len(unprefixed.fetch_leaders(topic)) == 2
        assert unprefixed.get_topic_setting(topic, "cleanup.policy") == "compact"
    assert list(dict.fromkeys(any_broker.read_ids(ORDERS, 2))) == orders
