"""The order of faults and progress checks in a run, and its result."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from harness.chaos.accounting import (
    PARTITIONS,
    ReceivedEvent,
    compare_events,
    fetch_expected_events,
    read_topic,
)
from harness.chaos.active_faults import ActiveFaults, Fault
from harness.chaos.administration import Administration, Administrator
from harness.chaos.cluster_faults import ClusterFaults
from harness.chaos.progress import count_stuck_events, record_waits_for_relay
from harness.chaos.server_faults import ServerFaults
from harness.chaos.topic_faults import TopicFaults
from harness.chaos.workload import MAX_MESSAGE_BYTES, Workload, fetch_dead_letters
from harness.disk import Disk
from harness.order_checker import DELIVERIES, Report, choose_seed
from harness.postgres import Postgres
from harness.proxy import ProxiedCluster
from harness.waiting import DEFAULT_TIMEOUT, wait_until

# A progress check precedes a restart after the minimum number of faults, and any fault after the maximum.
MIN_CHECK_INTERVAL = 8
MAX_CHECK_INTERVAL = 20

# For each fault and each check, so that the backlog does not depend on the machine's speed.
MAX_COMMITS_PER_STEP = 60

# A progress check ends these. Administration is among them because most calls would repair a stuck relay.
BLOCKING_SUBJECTS = ["disk", "network", "replication", "broker", "administration"]


class Chaos:
    """server must have SERVER_SETTINGS, and cluster must come from create_cluster().

    batch is the maximum number of events for one key in a writer's transaction. properties are the relays'.
    """

    def __init__(
        self,
        server: Postgres,
        cluster: ProxiedCluster,
        auto_create: bool = False,
        batch: int = 3,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        self.seed = choose_seed()
        self.injected: Counter[str] = Counter()
        self.check_count = 0
        self.stuck: Counter[str] = Counter()  # events, for each delivery mode
        self.relay_waits: list[object] = []  # samples of writers that a relay blocked
        self._server, self.cluster = server, cluster
        self._random = rng = random.Random(self.seed)
        self._started_at = time.monotonic()
        self._checked_at_count = 0

        disk = Disk(server)
        properties = {"allow.auto.create.topics": auto_create, **(properties or {})}
        self.workloads = [
            Workload(server, cluster, delivery, self.seed + index, properties, batch)
            for index, delivery in enumerate(DELIVERIES)
        ]
        self._administrations = [Administration(each, rng.getrandbits(32)) for each in self.workloads]
        self.active = ActiveFaults(rng)
        self.topic_faults = topics = TopicFaults(cluster, self.workloads, self.active, rng, auto_create)
        postgres = ServerFaults(server, disk, self.workloads, self.active, rng)
        kafka = ClusterFaults(cluster, self.active, rng)

        self.crashes: list[Fault] = [
            postgres.kill_backend,
            postgres.kill_relay,
            postgres.kill_postmaster,
            postgres.kill_all_processes,
            postgres.stop_immediately,
            postgres.crash_at_wait_point,
        ]
        self._clean_stops: list[Fault] = [postgres.stop_fast, postgres.terminate_relay]
        # A stop or a pause during one of these can time out, which counts as a crash.
        self.outages: list[Fault] = [
            kafka.kill_broker,
            kafka.stop_broker,
            kafka.freeze_broker,
            kafka.stall_replication,
            kafka.take_network_down,
        ]
        # These quick faults and block_busy_key make the broker reject records.
        rejections: list[Fault] = [
            self.administer_concurrently,
            topics.forbid_topic,
            topics.retry_on_busy_keys,
            topics.discard_on_busy_keys,
        ]
        self.rejections: list[Fault] = [*rejections, topics.block_busy_key]
        # The broker may have stored a request that these make fail. A rejection before its retry repeats it.
        self.lost_replies: list[Fault] = [kafka.cut_connections, topics.move_leaders]
        self.quick_faults: list[Fault] = [
            *rejections,
            postgres.suspend_relay,
            postgres.fill_tablespace,
            kafka.set_quota,
            kafka.delay_round_trips,
            *self.lost_replies,
        ]
        self.other_faults: list[Fault] = [
            *self._clean_stops,
            topics.block_busy_key,
            topics.add_partition,
            topics.use_new_topic,
            self.delete_idle_topic,
        ]

    @contextmanager
    def run_writers(self) -> Iterator[None]:
        """Faults are injected during this block, and end with it."""
        with ExitStack() as stack:
            stack.enter_context(
                record_waits_for_relay(
                    self._server, self.relay_waits, lambda: "disk" in self.active.list_subjects()
                )
            )
            self._limit_commits()
            for workload in self.workloads:
                stack.enter_context(workload.checker.run_writers())
            stack.callback(self.cluster.start)
            stack.callback(self.active.end_all)
            yield
        for workload in self.workloads:
            workload.checker.commit_prepared()

    def inject_faults(self, faults: Sequence[Fault], count: int) -> None:
        """Inject count faults in shuffled rounds, so that a run of len(faults) includes each."""
        may_crash = any(fault in self.crashes for fault in faults)
        queue: list[Fault] = []
        for _ in range(count):
            queue = queue or self._random.sample(faults, len(faults))
            fault = queue.pop()
            is_restart = fault in self.crashes or fault in self._clean_stops
            interval = MIN_CHECK_INTERVAL if is_restart else MAX_CHECK_INTERVAL
            if self.injected.total() - self._checked_at_count >= interval:
                self.check_progress()
            if is_restart:
                # PostgreSQL's recovery needs free space.
                self.active.end("disk")
            if is_restart and not may_crash:
                # A stop while the outbox is locked counts as a crash.
                self.active.end("administration")

            self._begin_step(fault.__name__)
            fault()
            self.injected[fault.__name__] += 1
            self.active.record_injection()
            self._wait_for_deliveries()

    def _log(self, message: str) -> None:
        print(f"{time.strftime('%X')} {self.injected.total()} {message}", flush=True)

    def _begin_step(self, name: str) -> None:
        self._log(f"{name}, during {self.active.list_subjects()}")
        self._limit_commits()

    def _limit_commits(self) -> None:
        for workload in self.workloads:
            workload.checker.limit_commits(MAX_COMMITS_PER_STEP)

    def _wait_for_deliveries(self) -> None:
        """Wait up to 1 s for deliveries, so that the next fault hits an active relay if there can be one."""

        def get_delivered_counts() -> list[int]:
            return [each.db.get_status()["delivered"] or 0 for each in self.workloads]

        self._limit_commits()
        before = get_delivered_counts()
        with suppress(TimeoutError):
            wait_until(lambda: all(map(int.__gt__, get_delivered_counts(), before)), timeout=1)
        time.sleep(self._random.uniform(0, 0.1))

    def administer_concurrently(self) -> None:
        self.active.begin("administration", self._run_administrations(), self._random.randint(3, 8))
        for administration in self._administrations:
            administration.wait_for_first_round()

    @contextmanager
    def _run_administrations(self) -> Iterator[None]:
        with ExitStack() as stack:
            for administration in self._administrations:
                stack.enter_context(administration.run_sessions())
            yield

    def delete_idle_topic(self) -> None:
        self.topic_faults.delete_newest_topic(self.check_progress)

    def check_progress(self) -> None:
        """What is committed now must be delivered, while held topics, dead letters, quotas and latency remain."""
        self.active.end(*BLOCKING_SUBJECTS)
        self._begin_step("progress check")
        for workload in self.workloads:
            workload.checker.wait_for_commits(5)
        self._check_delivery()
        self._checked_at_count = self.injected.total()

    def _check_delivery(self) -> None:
        now = self._server.admin.fetch_value("SELECT now()")
        for workload in self.workloads:
            self.stuck[workload.delivery] += count_stuck_events(
                workload, now, self.topic_faults.get_held_topics()
            )
        self.check_count += 1
        assert not self.stuck.total(), f"SEED={self.seed}: events are stuck: {dict(self.stuck)}"

    def drain(self) -> None:
        """After run_writers(): raise the size limit and retry the dead letters, until nothing is undelivered."""
        self._log("drain")
        self.topic_faults.set_size_limit(10 * MAX_MESSAGE_BYTES)

        for workload in self.workloads:
            workload.db.wait_for("SELECT count(*) = 0 FROM outbox_scheduled")

        def try_drain() -> bool:
            self._check_delivery()
            remaining = [each for each in self.workloads if fetch_dead_letters(each.db)]
            for workload in remaining:
                with workload.db.connect() as session:
                    Administrator(workload, session, self._random).retry_everything()
            return not remaining

        wait_until(try_drain, "the retried dead letters to be delivered", 3 * DEFAULT_TIMEOUT)
        for workload in self.workloads:
            workload.db.wait_delivered(timeout=DEFAULT_TIMEOUT / 2)
        assert "deadlock detected" not in self._server.log.text, (
            f"SEED={self.seed}: the server logged a deadlock"
        )

    def read_records(self, workload: Workload) -> tuple[list[ReceivedEvent], dict[str, int]]:
        """Return the records of every topic under the workload's prefix, and each topic's number of partitions."""
        partition_counts = {
            name: len(topic.partitions)
            for name, topic in workload.kafka.admin.list_topics(timeout=DEFAULT_TIMEOUT).topics.items()
            if name.startswith(workload.kafka.prefix)
        }
        records = [record for topic in partition_counts for record in read_topic(workload.kafka, topic)]
        deleted_topics = {record.partition[0]: PARTITIONS for record in workload.deleted_records}
        return workload.deleted_records + records, deleted_topics | partition_counts

    def build_report(self, workload: Workload) -> Report:
        """After drain()."""
        expected = fetch_expected_events(workload.db, workload.get_topic(""))
        optional_count = sum(not event.required_topics for event in expected.values())
        late_count = sum(event.may_be_late for event in expected.values())
        self._log(
            f"{workload.delivery}: {optional_count} discarded, cancelled or erased, {late_count} exempt from order"
        )

        # A Kafka transaction becomes visible shortly after its commit. An event missing at the deadline is lost.
        deadline = time.monotonic() + DEFAULT_TIMEOUT / 3
        while True:
            is_last_attempt = time.monotonic() > deadline
            report = compare_events(expected, *self.read_records(workload))
            if not report.lost or is_last_attempt:
                return report

    def format_result(self, title: str, reports: Mapping[str, Report]) -> str:
        """The table of docs/guarantees.md, and the counts of faults and calls. reports is by delivery mode."""
        lines = [
            "| Run | `delivery` | Faults | Events | Lost | Invented | Misordered | Stuck | Duplicates |",
            "|---|---|--:|--:|--:|--:|--:|--:|--:|",
        ]
        for index, (delivery, report) in enumerate(reports.items()):
            counts = [self.injected.total(), report.events, report.lost, report.phantom, report.misordered]
            counts += [self.stuck[delivery], report.duplicates]
            name = "" if index else f"{title}, `SEED={self.seed}` "
            lines.append(f"| {name}| `{delivery}` | {' | '.join(f'{count:,}' for count in counts)} |")

        lines += ["", "| Fault | Count |", "|---|--:|"]
        lines += [f"| {name} | {count:,} |" for name, count in sorted(self.injected.items())]

        attempted = sum((each.attempted for each in self._administrations), Counter[str]())
        effective = sum((each.effective for each in self._administrations), Counter[str]())
        lines += ["", "| Concurrent call | Made | Committed a change |", "|---|--:|--:|"]
        lines += [
            f"| {name} | {count:,} | {effective[name]:,} |" for name, count in sorted(attempted.items())
        ]
        lines += ["", f"{self.check_count} progress checks, {time.monotonic() - self._started_at:.0f} s"]
        return "\n".join(lines)
