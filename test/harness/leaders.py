"""Moving the leaders of partitions without stopping a broker."""

import socket
import struct
from collections.abc import Mapping, Sequence

from confluent_kafka import ElectionType, TopicPartition

from harness.kafka import Kafka
from harness.processes import LOOPBACK
from harness.waiting import DEFAULT_TIMEOUT

ALTER_PARTITION_REASSIGNMENTS = 45


def move_leaders(kafka: Kafka, name: str, port: int) -> int:
    """Have each partition led by another replica that is in sync, and return how many moved.

    port is a running broker's.
    """
    topic = kafka.qualify_topic(name)
    assignments = {}
    for number, partition in (
        kafka.admin.list_topics(timeout=DEFAULT_TIMEOUT).topics[topic].partitions.items()
    ):
        if others := [replica for replica in partition.isrs if replica != partition.leader]:
            first = others[number % len(others)]
            assignments[number] = [first, *(replica for replica in partition.replicas if replica != first)]
    if not assignments:
        return 0
    _reassign_partitions(port, topic, assignments)
    partitions = [TopicPartition(topic, number) for number in assignments]
    errors = kafka.admin.elect_leaders(ElectionType.PREFERRED, partitions).result()
    return sum(error is None for error in errors.values())


def _encode_compact_array(items: Sequence[bytes]) -> bytes:
    assert len(items) < 127, "a longer array needs a varint"
    return bytes([len(items) + 1]) + b"".join(items)


def _reassign_partitions(port: int, topic: str, assignments: Mapping[int, Sequence[int]]) -> None:
    """Send AlterPartitionReassignments, which librdkafka lacks; Kafka's own tool takes seconds to start.

    Each zero byte ends a struct.
    """
    int32 = struct.Struct(">i").pack
    partitions = [
        int32(number) + _encode_compact_array(list(map(int32, replicas))) + b"\0"
        for number, replicas in assignments.items()
    ]
    name = _encode_compact_array([bytes([byte]) for byte in topic.encode()])
    header = struct.pack(">hhih", ALTER_PARTITION_REASSIGNMENTS, 0, 1, 0) + b"\0"
    request = (
        header
        + int32(int(DEFAULT_TIMEOUT * 1000))
        + _encode_compact_array([name + _encode_compact_array(partitions) + b"\0"])
        + b"\0"
    )
    with socket.create_connection((LOOPBACK, port), DEFAULT_TIMEOUT) as connection:
        connection.sendall(int32(len(request)) + request)
        if not connection.recv(1 << 16):
            raise ConnectionError("the broker did not answer the reassignment")
