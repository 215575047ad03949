"""Duplicates that librdkafka itself causes, which only the broker's segment files distinguish from the relay's.

When a leader moves, librdkafka can send a partition's batches out of order. It then raises its producer's epoch and
numbers the unacknowledged records of all partitions anew, so a broker that had stored some cannot recognize them.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from harness.kafka import Record

# The offset, length, attributes, last offset delta, producer id and epoch of a record batch.
BATCH_HEADER = struct.Struct(">qi9xhi16xqh")
# The length counts from the end of its own field.
LENGTH_END = 12
TRANSACTIONAL = 0x10


def _read_producers(segment: bytes) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield each offset outside a transaction, with its producer id and epoch."""
    start = 0
    while start + BATCH_HEADER.size <= len(segment):
        offset, length, attributes, last_delta, producer_id, epoch = BATCH_HEADER.unpack_from(segment, start)
        if not attributes & TRANSACTIONAL:
            yield from ((offset + delta, (producer_id, epoch)) for delta in range(last_delta + 1))
        start += LENGTH_END + length


def count_renumbered_records(cluster_directory: Path, records: Iterable[Record]) -> int:
    """Count the records that repeat an earlier one of the same producer id, under a higher epoch."""

    @cache
    def get_producers(topic: str, partition: int) -> dict[int, tuple[int, int]]:
        segments = cluster_directory.glob(f"broker-*/{topic}-{partition}/*.log")
        return {offset: each for path in segments for offset, each in _read_producers(path.read_bytes())}

    epochs: dict[tuple[object, ...], int] = {}
    count = 0
    for record in records:
        if producer := get_producers(record.topic, record.partition).get(record.offset):
            producer_id, epoch = producer
            key = record.topic, record.id, "outbox_replay" in record.headers, producer_id
            count += epoch > epochs.get(key, epoch)
            epochs[key] = epoch
    return count
