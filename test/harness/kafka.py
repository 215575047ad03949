"""A Kafka client that creates and reads topics."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
)

from harness.waiting import DEFAULT_TIMEOUT, wait_until


@dataclass(frozen=True, slots=True)
class Record:
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    header_list: list[tuple[str, bytes | None]]

    @classmethod
    def from_message(cls, message: Any) -> "Record":
        metadata = message.topic(), message.partition(), message.offset(), message.timestamp()[1]
        return cls(*metadata, message.key(), message.value(), message.headers() or [])

    @property
    def headers(self) -> dict[str, bytes | None]:
        return dict(self.header_list)

    @property
    def id(self) -> str:
        return (self.headers["id"] or b"").decode()

    @property
    def json(self) -> Any:
        assert self.value is not None, "the record is a tombstone"
        return json.loads(self.value)


class Kafka:
    """Every method puts prefix before the topic names that it is given, so that tests can share a broker."""

    def __init__(self, brokers: str, prefix: str = "", properties: Mapping[str, Any] | None = None) -> None:
        self.brokers = brokers
        self.prefix = prefix
        self.properties: dict[str, Any] = {
            "bootstrap.servers": brokers,
            "reconnect.backoff.max.ms": 500,
            # Tests stop brokers on purpose, and errors that matter are raised as exceptions.
            "log_level": 0,
            **(properties or {}),
        }

    def qualify_topic(self, name: str) -> str:
        """Return name with the prefix, as the broker has it, for use in SQL."""
        return self.prefix + name.removeprefix(self.prefix)

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(self.properties)

    def close(self) -> None:
        self.__dict__.pop("admin", None)

    def create_consumer(self, properties: Mapping[str, Any] | None = None) -> Consumer:
        """A consumer for assign(). The caller closes it."""
        defaults = {"group.id": "harness", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        return Consumer({**self.properties, **defaults, **(properties or {})})

    def create_topic(
        self,
        name: str,
        partitions: int = 1,
        replication: int = 1,
        config: Mapping[str, object] | None = None,
        wait: bool = True,
    ) -> str:
        """Return the prefixed name. With wait, block until every partition's leader responds."""
        topic = self.qualify_topic(name)
        strings = {key: str(value) for key, value in (config or {}).items()}
        request = NewTopic(topic, partitions, replication, config=strings)
        self.admin.create_topics([request], request_timeout=DEFAULT_TIMEOUT)[topic].result()
        if wait:
            wait_until(lambda: self._are_leaders_ready(topic, partitions), f"the leaders of {topic}")
        return topic

    def _are_leaders_ready(self, topic: str, partitions: int) -> bool:
        if len(self.fetch_leaders(topic)) < partitions:
            return False
        request = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(partitions)}
        return not any(future.exception() for future in self.admin.list_offsets(request).values())

    def get_topic_setting(self, name: str, setting: str) -> str:
        resource = ConfigResource("topic", self.qualify_topic(name))
        return str(self.admin.describe_configs([resource])[resource].result()[setting].value)

    def configure_topic(self, name: str, setting: str, value: object) -> None:
        entry = ConfigEntry(setting, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.qualify_topic(name), incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: self.get_topic_setting(name, setting) == str(value), f"{setting} to change")

    def delete_topic(self, name: str) -> None:
        topic = self.qualify_topic(name)
        self.admin.delete_topics([topic], request_timeout=DEFAULT_TIMEOUT)[topic].result()
        wait_until(lambda: not self.fetch_leaders(topic), f"{topic} to go")

    def fetch_leaders(self, name: str) -> dict[int, int]:
        """The leading broker of each partition (-1: none); empty if the topic does not exist."""
        # A metadata request for one topic by name could create it.
        topic = self.admin.list_topics(timeout=DEFAULT_TIMEOUT).topics.get(self.qualify_topic(name))
        return {number: each.leader for number, each in topic.partitions.items()} if topic else {}

    def fetch_end_offset(self, name: str) -> int:
        """Return the end offset of partition 0, which counts records and transaction markers."""
        [future] = self.admin.list_offsets(
            {TopicPartition(self.qualify_topic(name), 0): OffsetSpec.latest()}
        ).values()
        return int(future.result().offset)

    def stream_records(
        self, name: str, count: int = 0, committed: bool = True, timeout: float = DEFAULT_TIMEOUT
    ) -> Iterator[Record]:
        """A topic from its start: at least count records, and on to the end of every partition.

        committed is the isolation level read_committed. timeout is the longest wait for one record.
        """
        topic = self.qualify_topic(name)
        partitions = set(wait_until(lambda: self.fetch_leaders(topic), f"topic {topic}", timeout))
        isolation = "read_committed" if committed else "read_uncommitted"
        with closing(
            self.create_consumer({"enable.partition.eof": True, "isolation.level": isolation})
        ) as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
            unfinished, seen, deadline = set(partitions), 0, time.monotonic() + timeout
            while unfinished or seen < count:
                message: Message | None = consumer.poll(0.1)
                if message is None:
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"{topic} has {seen} records, expected {count}")
                elif (error := message.error()) is None:
                    record = Record.from_message(message)
                    unfinished.add(record.partition)
                    seen, deadline = seen + 1, time.monotonic() + timeout
                    yield record
                elif error.code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(message.partition())
                else:
                    raise KafkaException(error)

    def read_records(
        self, name: str, count: int = 0, committed: bool = True, timeout: float = DEFAULT_TIMEOUT
    ) -> list[Record]:
        """stream_records() as a list. Only the records of one partition are in order."""
        return list(self.stream_records(name, count, committed, timeout))

    def read_ids(
        self, name: str, count: int = 0, committed: bool = True, timeout: float = DEFAULT_TIMEOUT
    ) -> list[str]:
        return [record.id for record in self.stream_records(name, count, committed, timeout)]
