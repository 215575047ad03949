"""The servers that parts run on, and the interleaving of their cases."""

import functools
import itertools
import platform
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.brokers import Link, LinkedBroker
from bench.results import Measurement, Result, Table, Target
from harness import Postgres, stage
from harness.debezium import VERSION as DEBEZIUM_VERSION
from harness.kafka_cluster import DEFAULT_VERSION as KAFKA_VERSION
from harness.postgres import Settings
from harness.processes import run

SERVER_SETTINGS: Settings = {
    "shared_buffers": "1GB",
    "max_worker_processes": 40,
    # Checkpoints run between cases, and leave WAL files to be recycled.
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
    "min_wal_size": "1GB",
    "jit": "off",
}
STATEMENT_SECONDS = 180
WARM_UP_SHARE = 0.25

Case = Callable[[], Measurement]


@dataclass(frozen=True)
class Options:
    scale: float = 1
    repeats: int | None = None
    # The setting fsync, for the cases that measure commit time.
    fsync: bool = True
    # For outbox_connect().
    kafka: Mapping[str, object] = field(default_factory=dict)


class BenchEnvironment:
    """The options and resources that all parts share."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.cleanup = ExitStack()
        # Topics are deleted before their broker is removed, whichever was created first.
        self._broker_stack = self.cleanup.enter_context(ExitStack())
        self._scope_stack = self.cleanup.enter_context(ExitStack())
        self._numbers = itertools.count(1)

    def generate_name(self) -> str:
        return f"bench{next(self._numbers)}"

    @functools.cached_property
    def broker(self) -> LinkedBroker:
        broker = LinkedBroker()
        self._broker_stack.enter_context(broker)
        return broker

    @functools.cached_property
    def shared_scope(self) -> Scope:
        """The Scope of resources that several parts use."""
        return self._scope_stack.enter_context(Scope(self))

    @functools.cached_property
    def conditions(self) -> str:
        model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
        postgres = run([stage().pg_config, "--version"]).stdout.split()[1]
        librdkafka = run(["pkg-config", "--modversion", "rdkafka"]).stdout.strip()
        java = run(["javac", "--version"]).stdout.split()[1]
        return (
            f"{psutil.cpu_count()} cores ({model[0]}), {psutil.virtual_memory().total / 2**30:.0f} GB; "
            f"PostgreSQL {postgres} with `fsync = {'on' if self.options.fsync else 'off'}`, "
            f"librdkafka {librdkafka}, Kafka {KAFKA_VERSION} and Debezium {DEBEZIUM_VERSION} on Java {java}."
        )


class Scope(ExitStack):
    """Owns servers, processes and topics."""

    def __init__(self, env: BenchEnvironment) -> None:
        super().__init__()
        self.env = env

    @property
    def link(self) -> Link:
        return Link(self.env.broker)

    def new_server(self, settings: Settings | None = None) -> Postgres:
        timeout = {"statement_timeout": f"{STATEMENT_SECONDS * max(1, self.env.options.scale):.0f}s"}
        return self.enter_context(Postgres({**SERVER_SETTINGS, **timeout, **(settings or {})}))

    @functools.cached_property
    def server(self) -> Postgres:
        return self.new_server()


class Run(Scope):
    """One part's run."""

    def __init__(self, env: BenchEnvironment, result: Result) -> None:
        super().__init__(env)
        self.result = result
        self.scale = env.options.scale

    def scale_count(self, base_count: float, minimum: int = 1) -> int:
        """Return base_count multiplied by SCALE, which is reduced during the warm-up."""
        return max(minimum, round(base_count * self.scale))

    def add_table(self, title: str) -> Table:
        self.result.tables.append(table := Table(title))
        return table

    def add_targets(self, *targets: Target) -> None:
        self.result.targets += targets

    @contextmanager
    def catch_failure(self, name: str) -> Iterator[None]:
        """Record an exception in the block as a failure, and continue after the block."""
        try:
            yield
        except Exception as error:
            print(
                f"{self.result.part}: {name} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True
            )
            first_line = str(error).partition("\n")[0]
            self.result.failures.append(f"{name}: {type(error).__name__}: {first_line}")

    def get_rounds(self, base_count: int) -> range:
        return range(self.env.options.repeats or base_count)

    def compare(self, title: str, cases: Mapping[str, Case], repeats: int = 3) -> Table:
        """Warm up every case, then run each once per round, so that the machine's drift affects all equally."""
        table, scale = self.add_table(title), self.scale
        self.scale = min(scale, 1) * WARM_UP_SHARE
        remaining_cases = self._run_round(cases, Table("warm-up"))
        self.scale = scale
        for _ in self.get_rounds(repeats):
            remaining_cases = self._run_round(remaining_cases, table)
        return table

    def _run_round(self, cases: Mapping[str, Case], table: Table) -> dict[str, Case]:
        """Returns the cases that did not fail."""
        passed = {}
        for name, case in cases.items():
            with self.catch_failure(name):
                table.add(name, case())
                passed[name] = case
        return passed
