"""A comparison of Kafka with the events and the administrative calls that were committed.

Each call records the events that it changed or copied in its own transaction, so the records are exact whatever
rolls back or crashes. An event is replayed at most once, so its id and whether it is a copy identify it.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import pairwise

from harness.database import Queries
from harness.kafka import Kafka
from harness.order_checker import Report

# The initial number for every topic. Faults add one at a time.
PARTITIONS = 3

# The server needs track_commit_timestamp.
SCHEMA = """
CREATE TABLE replayed (id uuid PRIMARY KEY, key int NOT NULL, topic text NOT NULL, at timestamptz NOT NULL);
CREATE INDEX ON replayed (key, at);
CREATE TABLE changed (id uuid NOT NULL, is_copy boolean NOT NULL, function text NOT NULL, new_topic text);
CREATE TABLE on_reject_changes (value text NOT NULL);

ALTER TABLE counters ADD deliver_at timestamptz;
CREATE FUNCTION schedule_increments(counter int, events int, delay interval) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH raised AS (
        UPDATE counters SET count = count + events, deliver_at = greatest(deliver_at, clock_timestamp() + delay)
        WHERE key = counter RETURNING *)
    INSERT INTO ledger
    SELECT outbox_schedule(deliver_at, kind, key, 'Raised', '{}'), key, count - events + step
    FROM raised, generate_series(1, events) step;
END $$;
"""

AMENDED_PAYLOAD = '"amended"'

Identity = tuple[str, bool]  # the id, and whether it is a replay's copy
Partition = tuple[str, int]


@dataclass(slots=True)
class ExpectedEvent:
    """Events of one sequence must arrive in the order of count, within each partition."""

    key: int
    count: int
    sequences: dict[str, Hashable]  # for each topic that may have the event
    required_topics: set[str] = field(default_factory=set)  # one of these must have it, unless this is empty
    may_be_late: bool = False  # it was retried, and on_reject = continue may have let later events pass
    is_amended: bool = False


@dataclass(frozen=True, slots=True)
class ReceivedEvent:
    identity: Identity
    partition: Partition
    key: bytes
    is_amended: bool = False


def read_topic(kafka: Kafka, topic: str) -> list[ReceivedEvent]:
    return [
        ReceivedEvent(
            (record.id, "outbox_replay" in record.headers),
            (topic, record.partition),
            record.key or b"",
            record.value == AMENDED_PAYLOAD.encode(),
        )
        for record in kafka.stream_records(topic)
    ]


def fetch_expected_events(session: Queries, topic_prefix: str) -> dict[Identity, ExpectedEvent]:
    """An event's topic is topic_prefix followed by its aggregate type."""
    expected: dict[Identity, ExpectedEvent] = {}
    for id, key, count, kind in session.fetch_rows(
        "SELECT id, key, ledger.count, kind FROM ledger JOIN counters USING (key)"
    ):
        expected[id, False] = ExpectedEvent(key, count, {topic_prefix + kind: key}, {topic_prefix + kind})
    for id, key, topic, replayed_at in session.fetch_rows("SELECT id, key, topic, at FROM replayed"):
        assert (id, False) in expected, f"outbox_replay() copied event {id}, which was never committed"
        expected[id, True] = ExpectedEvent(
            key, expected[id, False].count, {topic: (key, replayed_at)}, {topic}
        )
    _apply_changes(session, expected)
    return expected


def _apply_changes(session: Queries, expected: Mapping[Identity, ExpectedEvent]) -> None:
    continue_periods: list[tuple[datetime, datetime]] = session.fetch_rows(
        "SELECT start, finish FROM ("
        "  SELECT value, at AS start, lead(at, 1, now()) OVER (ORDER BY at) AS finish"
        "  FROM on_reject_changes, pg_xact_commit_timestamp(xmin) at) periods "
        "WHERE value = 'continue'"
    )
    skipped: set[Identity] = set()
    for id, is_copy, function, new_topic, changed_at, emitted_at in session.fetch_rows(
        "SELECT id, is_copy, function, new_topic, pg_xact_commit_timestamp(changed.xmin) AS changed_at,"
        "  pg_xact_commit_timestamp(CASE WHEN is_copy THEN replayed.xmin ELSE ledger.xmin END) "
        "FROM changed LEFT JOIN ledger USING (id) LEFT JOIN replayed USING (id) ORDER BY changed_at"
    ):
        assert (id, is_copy) in expected, f"{function}() changed event {id}, which was never committed"
        event = expected[id, is_copy]
        if function == "outbox_skip":
            skipped.add((id, is_copy))
        elif function == "outbox_cancel":
            event.required_topics, event.sequences = set(), {}
        elif function == "outbox_amend":
            event.is_amended = True
        elif function in ("outbox_discard", "outbox_erase"):
            # Kafka can have it from an attempt whose result the relay did not record.
            event.required_topics = set()
        elif new_topic:
            # An attempt that was in flight during outbox_skip() can still deliver it to its former topic.
            event.required_topics = {new_topic, *(event.sequences if (id, is_copy) in skipped else [])}
            event.sequences[new_topic] = (*event.sequences.values(), changed_at)
        else:
            event.may_be_late |= any(
                start <= changed_at and emitted_at <= end for start, end in continue_periods
            )


def compare_events(
    expected: Mapping[Identity, ExpectedEvent],
    received: Iterable[ReceivedEvent],
    partition_counts: Mapping[str, int],
) -> Report:
    """received is in order within each partition. Prints the first events of each kind of violation.

    An event is misordered if it is in a partition that its key never had, or if its first occurrence in every
    partition that has it follows a later event of its sequence.
    """
    occurrences: Counter[tuple[Identity, str]] = Counter()
    partitions: dict[Identity, list[Partition]] = defaultdict(list)
    highest_counts: dict[tuple[Hashable, Partition], int] = {}
    late_partitions: dict[Identity, list[Partition]] = defaultdict(list)
    arrivals: set[tuple[Identity, str]] = set()  # with the latest payload
    invented: set[Identity] = set()
    misplaced: set[Identity] = set()

    for record in received:
        identity, partition = record.identity, record.partition
        topic, partition_index = partition
        event = expected.get(identity)
        if event is None or topic not in event.sequences or record.key != str(event.key).encode():
            invented.add(identity)
            continue
        occurrences[identity, topic] += 1
        if record.is_amended and not (event.is_amended or identity[1]):
            invented.add(identity)
        if record.is_amended or not event.is_amended:
            arrivals.add((identity, topic))
        if partition in partitions[identity]:
            continue
        partitions[identity].append(partition)
        if partition_index not in list_key_partitions(record.key, partition_counts[topic]):
            misplaced.add(identity)
        sequence = event.sequences[topic], partition
        if event.count > highest_counts.get(sequence, 0):
            highest_counts[sequence] = event.count
        elif not event.may_be_late:
            late_partitions[identity].append(partition)

    lost = [
        identity
        for identity, event in expected.items()
        if event.required_topics and not any((identity, topic) in arrivals for topic in event.required_topics)
    ]
    late = {
        identity
        for identity, each in late_partitions.items()
        if any(set(each) >= {p for p in partitions[identity] if p[0] == topic} for topic, _ in each)
    }
    misordered = misplaced | _exclude_moved_events(late, expected, partitions)
    duplicated = [identity for (identity, _), count in occurrences.items() if count > 1]
    violations = {"lost": lost, "invented": invented, "misordered": misordered, "duplicated": duplicated}
    for name, identities in violations.items():
        for identity in sorted(identities)[: 1 if name == "duplicated" else 10]:
            print(f"{name}: {identity} {expected.get(identity)} in {partitions.get(identity)}")
    return Report(
        len(expected), len(lost), len(invented), len(misordered), occurrences.total() - len(occurrences)
    )


def _exclude_moved_events(
    late: set[Identity],
    expected: Mapping[Identity, ExpectedEvent],
    partitions: Mapping[Identity, list[Partition]],
) -> set[Identity]:
    """Remove from late the events that directly follow their key's move to another partition.

    They can have been in flight to the former partition, and been sent again after later ones reached the new one.
    """
    if not late:
        return late
    sequences: dict[tuple[Hashable, str], list[tuple[int, Identity, int]]] = defaultdict(list)
    for identity, each in partitions.items():
        for topic, index in each:
            event = expected[identity]
            sequences[event.sequences[topic], topic].append((event.count, identity, index))

    moved: set[Identity] = set()
    for members in sequences.values():
        members.sort()
        for (_, previous, previous_index), (_, identity, index) in pairwise(members):
            if identity in late and (previous in moved or previous_index != index):
                moved.add(identity)
    return late - moved


@cache
def list_key_partitions(key: bytes, partition_count: int) -> frozenset[int]:
    """The partitions that key has had in a topic that has grown to partition_count."""
    key_hash = _hash_murmur2(key) & 0x7FFFFFFF
    return frozenset(key_hash % count for count in range(PARTITIONS, partition_count + 1))


def _hash_murmur2(data: bytes) -> int:
    """The hash function of Kafka's default partitioner."""
    multiplier, mask = 0x5BD1E995, 0xFFFFFFFF
    state = 0x9747B28C ^ len(data)
    tail_start = len(data) // 4 * 4
    for (word,) in struct.iter_unpack("<I", data[:tail_start]):
        word = word * multiplier & mask
        state = (state * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if tail := data[tail_start:]:
        state = (state ^ int.from_bytes(tail, "little")) * multiplier & mask
    state = (state ^ state >> 13) * multiplier & mask
    return state ^ state >> 15
