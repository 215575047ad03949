"""Which partition an event goes to."""

import random
from pathlib import Path

import pytest
from confluent_kafka.admin import NewPartitions

from harness.kafka_cluster import QUICK_JVM, build_kafka_classpath
from harness.processes import run
from harness.waiting import wait_until


def test_partition_is_the_one_that_the_java_client_chooses(db, kafka):
    partitions = 7
    kafka.create_topic("outbox.event.order", partitions)
    chance = random.Random(1)
    keys = [b"", b"42", "naïve 🤖".encode(), *(chance.randbytes(chance.randint(1, 40)) for _ in range(1000))]
    db.execute("SELECT outbox_emit('order', key, 'Placed', '{}') FROM unnest(%s::bytea[]) key", [keys])

    program = Path(__file__).with_name("JavaPartitioner.java")
    lines = "".join(f"{key.hex()}\n" for key in keys)
    java = run(["java", *QUICK_JVM, "-cp", build_kafka_classpath(), program, partitions], input=lines).stdout
    records = kafka.read_records("outbox.event.order", count=len(keys))
    expected = dict(zip(keys, map(int, java.split()), strict=True))
    assert {record.key: record.partition for record in records} == expected


def wait_for_metadata_expiry(db):
    """Expiry is by a monotonic clock, which a test cannot move. A longer wait does not change the result."""
    start_time = db.fetch_value("SELECT clock_timestamp()")
    db.wait_for("SELECT clock_timestamp() > %s + interval '2 s'", [start_time])


@pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])
@pytest.mark.parametrize(
    ("partition_count", "is_recreated"),
    [(7, False), (7, True), (2, True)],
    ids=["grown", "larger", "smaller"],
)
def test_quiet_topic_is_not_partitioned_by_expired_metadata(
    empty_db, kafka, delivery, partition_count, is_recreated
):
    topic = kafka.create_topic("outbox.event.order", 3)
    db = empty_db.install(delivery=delivery, topic=topic)
    db.connect_kafka(kafka, {"topic.metadata.refresh.interval.ms": 1000})
    db.emit(key="first")
    db.wait_delivered()
    wait_for_metadata_expiry(db)

    if is_recreated:
        kafka.delete_topic(topic)
        kafka.create_topic(topic, partition_count)
    else:
        kafka.admin.create_partitions([NewPartitions(topic, partition_count)])[topic].result()
        wait_until(lambda: len(kafka.fetch_leaders(topic)) == partition_count, "the new partitions")

    wait_for_metadata_expiry(db)
    for _ in range(3):
        db.execute("SELECT outbox_emit('order', key, 'Placed', '{}') FROM generate_series(1, 20) key")
        db.wait_delivered()

    records = [record for record in kafka.read_records(topic, count=60) if record.key != b"first"]
    assert len(records) == 60
    assert max(record.partition for record in records) == partition_count - 1
    assert len({(record.key, record.partition) for record in records}) == 20
    assert db.get_status()["last_error"] is None
