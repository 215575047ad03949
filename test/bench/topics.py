"""Waiting for events to arrive in Kafka, and verifying that all did."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from confluent_kafka import OFFSET_END, IsolationLevel, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec

from bench.programs import open_program
from harness import KafkaCluster, wait_until
from harness.waiting import DEFAULT_TIMEOUT

Partition = tuple[str, int]


@dataclass(frozen=True)
class ConsumerResult:
    events: int
    duplicates: int
    bytes: int
    # In microseconds, in the order of arrival.
    delays: list[int]


class Topics:
    """A set of new topics. Counting starts at the last mark_offsets()."""

    def __init__(self, cluster: KafkaCluster, names: Sequence[str], partitions: int) -> None:
        self.cluster = cluster
        self.names = names
        self._partitions = partitions
        self._start_offsets = {(name, number): 0 for name in names for number in range(partitions)}

    def create(self) -> Topics:
        requests = [NewTopic(name, self._partitions, len(self.cluster.nodes)) for name in self.names]
        for future in self.cluster.admin.create_topics(requests, request_timeout=DEFAULT_TIMEOUT).values():
            future.result()
        wait_until(self._all_topics_exist, "the new topics' leaders")
        wait_until(
            lambda: len(self._fetch_end_offsets()) == len(self._start_offsets), "the new topics to answer"
        )
        return self

    def _all_topics_exist(self) -> bool:
        known = self.cluster.admin.list_topics(timeout=DEFAULT_TIMEOUT).topics
        return all(name in known and known[name].error is None for name in self.names)

    def delete(self) -> None:
        self.cluster.admin.delete_topics(list(self.names), request_timeout=DEFAULT_TIMEOUT)[
            self.names[-1]
        ].exception()

    def _fetch_end_offsets(self) -> dict[Partition, int]:
        request = {TopicPartition(*each): OffsetSpec.latest() for each in self._start_offsets}
        futures = self.cluster.admin.list_offsets(request, isolation_level=IsolationLevel.READ_COMMITTED)
        return {
            (p.topic, p.partition): end.result().offset for p, end in futures.items() if not end.exception()
        }

    def mark_offsets(self) -> None:
        self._start_offsets |= self._fetch_end_offsets()

    def wait(self, events: int, on_poll: Callable[[], object] = lambda: None) -> int:
        """Wait until the brokers have `events` records past the start offsets, and return the actual count.

        Polling uses the brokers' CPU, so it is infrequent until most have arrived.
        """
        started = progressed_at = time.monotonic()
        before = 0
        while (
            stored := sum(end - self._start_offsets[each] for each, end in self._fetch_end_offsets().items())
        ) < events:
            now = time.monotonic()
            if stored > before:
                before, progressed_at = stored, now
            elif now - progressed_at > DEFAULT_TIMEOUT:
                raise TimeoutError(f"only {stored} of {events} events reached {self.names[0]}")
            on_poll()
            time.sleep(max(0.002, (now - started) * (0.01 if stored > 0.7 * events else 0.15)))
        return stored

    @contextmanager
    def consuming(self, events: int, live: bool = True) -> Iterator[Callable[[], ConsumerResult]]:
        """Yield a function that waits until each event has arrived once. live: the block will emit them."""
        with open_program("consumer", events, f"bootstrap.servers={self.cluster.brokers}") as consumer:
            assert consumer.stdin and consumer.stdout
            output = consumer.stdout
            consumer.stdin.writelines(
                f"{name} {number} {offset}\n" for (name, number), offset in self._start_offsets.items()
            )
            consumer.stdin.close()
            if live:
                output.readline()

            def finish() -> ConsumerResult:
                lines = output.readlines()
                if consumer.wait() != 0:
                    raise RuntimeError(
                        f"the consumer of {self.names[0]} ended with status {consumer.returncode}"
                    )
                result = ConsumerResult(**json.loads(lines[-1]))
                if result.events < events or result.duplicates:
                    raise AssertionError(
                        f"{self.names[0]} has {result.events} of {events} events, {result.duplicates} repeated"
                    )
                return result

            yield finish

    def verify(self, events: int) -> ConsumerResult:
        with self.consuming(events, live=False) as finish:
            return finish()

    def delete_records(self) -> None:
        request = [TopicPartition(*each, OFFSET_END) for each in self._start_offsets]
        for future in self.cluster.admin.delete_records(request, request_timeout=DEFAULT_TIMEOUT).values():
            future.result()
        self.mark_offsets()
