"""Faults of single topics and events."""

import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    ResourcePatternType,
    ResourceType,
)
from psycopg import errors

from harness.chaos.accounting import PARTITIONS, ReceivedEvent, read_topic
from harness.chaos.active_faults import ActiveFaults
from harness.chaos.administration import Administrator
from harness.chaos.cluster_faults import get_ready_port, retry_admin_request
from harness.chaos.workload import (
    BUSY_KEYS,
    MAX_MESSAGE_BYTES,
    Workload,
    fetch_dead_letters,
    generate_oversized_payload,
)
from harness.leaders import move_leaders
from harness.proxy import ProxiedCluster
from harness.waiting import wait_until

REQUEST_TIMEOUT = 5
# Each topic of use_new_topic() has one key, numbered from this on.
FIRST_NEW_TOPIC_KEY = 1000


def _wait_for_results(futures: dict[Any, Future[Any]]) -> None:
    for future in futures.values():
        future.result()


class TopicFaults:
    """Creates the workloads' topics. The last busy topic of each is missing at first."""

    def __init__(
        self,
        cluster: ProxiedCluster,
        workloads: Sequence[Workload],
        active: ActiveFaults,
        rng: random.Random,
        auto_create: bool,
    ) -> None:
        self._cluster, self._workloads, self._active, self._random = cluster, workloads, active, rng
        self._auto_create = auto_create
        self._missing_topics: set[str] = set()
        self._forbidden_topics: set[str] = set()
        self._new_topic_key = FIRST_NEW_TOPIC_KEY - 1

        for workload in workloads:
            self._create_topic(workload.redirect_topic, 10 * MAX_MESSAGE_BYTES)
            for topic in workload.busy_topics[:-1]:
                self._create_topic(topic)
        missing_topics = [each.busy_topics[-1] for each in workloads]
        active.begin("missing topic", self._create_topics_on_exit(missing_topics), duration=4)

    def get_held_topics(self) -> set[str]:
        """The topics that cannot accept events now."""
        return self._missing_topics | self._forbidden_topics

    def _retry_request(self, request: Callable[[], object]) -> None:
        retry_admin_request(self._cluster, request)

    def _list_existing_topics(self) -> list[str]:
        """Of the busy topics."""
        existing = self._cluster.admin.list_topics(timeout=REQUEST_TIMEOUT).topics
        return [topic for each in self._workloads for topic in each.busy_topics if topic in existing]

    # Creation and deletion

    def _create_topic(self, topic: str, size_limit: int = MAX_MESSAGE_BYTES) -> None:
        def create() -> None:
            if not self._cluster.fetch_leaders(topic):
                self._cluster.create_topic(
                    topic, PARTITIONS, 3, {"max.message.bytes": size_limit}, wait=False
                )

        self._retry_request(create)

    @contextmanager
    def _create_topics_on_exit(self, topics: Sequence[str]) -> Iterator[None]:
        """With auto-creation, that is left to the broker."""
        missing_topics = set() if self._auto_create else set(topics)
        self._missing_topics |= missing_topics
        yield
        for topic in missing_topics:
            self._create_topic(topic)
        self._missing_topics -= missing_topics

    def _get_newest_topic(self, workload: Workload) -> str:
        return workload.get_topic(f"new{self._new_topic_key}")

    def _emit_to_newest_topic(self) -> None:
        topics = [self._get_newest_topic(each) for each in self._workloads]
        self._active.begin("new topic", self._create_topics_on_exit(topics))
        for workload in self._workloads:
            workload.emit_events(self._new_topic_key, 5)

    def use_new_topic(self) -> None:
        self._new_topic_key += 1
        for workload in self._workloads:
            workload.add_key(self._new_topic_key, f"new{self._new_topic_key}")
        self._emit_to_newest_topic()

    def delete_newest_topic(self, wait_for_delivery: Callable[[], None]) -> None:
        """Delete it once it is idle, and then emit to it again. Its records are kept for the accounting."""
        self._active.end("disk")
        self.use_new_topic()
        self._active.end("new topic")
        wait_for_delivery()
        for workload in self._workloads:
            topic = self._get_newest_topic(workload)
            workload.deleted_records += wait_until(
                partial(self._read_if_complete, workload, topic), f"the delivered events to be in {topic}"
            )
            self._retry_request(partial(self._delete_topic, topic))
        self._emit_to_newest_topic()

    def _read_if_complete(self, workload: Workload, topic: str) -> list[ReceivedEvent]:
        ids = workload.db.fetch_column("SELECT id FROM ledger WHERE key = %s", [self._new_topic_key])
        records = read_topic(workload.kafka, topic)
        return records if {record.identity[0] for record in records} >= set(ids) else []

    def _delete_topic(self, topic: str) -> None:
        if self._cluster.fetch_leaders(topic):
            self._cluster.delete_topic(topic)

    # Partitions

    def move_leaders(self) -> None:
        def move() -> None:
            for topic in self._list_existing_topics():
                move_leaders(self._cluster, topic, get_ready_port(self._cluster))

        self._retry_request(move)

    def add_partition(self) -> None:
        def add(topic: str) -> None:
            if leaders := self._cluster.fetch_leaders(topic):
                request = [NewPartitions(topic, len(leaders) + 1)]
                _wait_for_results(
                    self._cluster.admin.create_partitions(request, request_timeout=REQUEST_TIMEOUT)
                )

        for workload in self._workloads:
            self._retry_request(partial(add, self._random.choice(workload.busy_topics)))

    # Authorization

    def forbid_topic(self) -> None:
        self._active.begin(
            "authorization", self._forbid_topics([each.busy_topics[0] for each in self._workloads])
        )

    @contextmanager
    def _forbid_topics(self, topics: Sequence[str]) -> Iterator[None]:
        rules = [
            (ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, "User:*", "*", *rule)
            for topic in topics
            for rule in [
                (AclOperation.ALL, AclPermissionType.ALLOW),
                (AclOperation.WRITE, AclPermissionType.DENY),
            ]
        ]

        def change_acls(request: Callable[..., dict[Any, Future[Any]]], kind: type[AclBinding]) -> None:
            bindings = [kind(*rule) for rule in rules]
            _wait_for_results(request(self._cluster.admin, bindings, request_timeout=REQUEST_TIMEOUT))

        self._retry_request(partial(change_acls, AdminClient.create_acls, AclBinding))
        self._forbidden_topics = set(topics)
        yield
        self._retry_request(partial(change_acls, AdminClient.delete_acls, AclBindingFilter))
        self._forbidden_topics = set()

    # Dead letters

    def set_size_limit(self, size: int) -> None:
        def set_limit() -> None:
            entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
            resources = [
                ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
                for topic in self._list_existing_topics()
            ]
            _wait_for_results(
                self._cluster.admin.incremental_alter_configs(resources, request_timeout=REQUEST_TIMEOUT)
            )

        self._retry_request(set_limit)

    @contextmanager
    def _raise_size_limit_temporarily(self) -> Iterator[None]:
        self.set_size_limit(10 * MAX_MESSAGE_BYTES)
        yield
        self.set_size_limit(MAX_MESSAGE_BYTES)

    def block_busy_key(self) -> None:
        """Emit an oversized event, and wait up to 1 s for any events to be blocked behind a dead letter."""
        self._active.end("size limit")
        for workload in self._workloads:
            key = self._random.choice(BUSY_KEYS)
            workload.emit_events(key, 1, generate_oversized_payload(self._random))
            workload.emit_events(key, 3)

        def has_blocked_events(workload: Workload) -> bool:
            return any(each.blocked_count for each in fetch_dead_letters(workload.db))

        with suppress(TimeoutError):
            wait_until(lambda: all(map(has_blocked_events, self._workloads)), timeout=1)

    def _release_busy_keys(self, function: str) -> None:
        for workload in self._workloads:
            with suppress(errors.DiskFull), workload.db.connect() as session:
                administrator = Administrator(workload, session, self._random)
                dead_letters = sorted(fetch_dead_letters(session), key=lambda each: -each.blocked_count)
                for dead_letter in dead_letters[:3]:
                    administrator.change_events(function, id=dead_letter.id)
                    administrator.emit_burst(dead_letter.key)

    def retry_on_busy_keys(self) -> None:
        self.block_busy_key()
        self._active.begin("size limit", self._raise_size_limit_temporarily())
        self._release_busy_keys("outbox_retry")

    def discard_on_busy_keys(self) -> None:
        self.block_busy_key()
        self._release_busy_keys("outbox_discard")
