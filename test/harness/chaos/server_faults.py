"""Faults of the PostgreSQL server, its relays and its disk."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from harness.chaos.active_faults import ActiveFaults
from harness.chaos.workload import Workload
from harness.disk import Disk
from harness.postgres import Postgres
from harness.storage import FAST_ROTATION
from harness.waiting import DEFAULT_TIMEOUT, wait_until

SERVER_SETTINGS = {
    # Asynchronous commits can be lost in a crash, which exposes any event that is published too early.
    "synchronous_commit": "off",
    "wal_writer_delay": "2s",
    # Fails a call that never returns.
    "statement_timeout": f"{DEFAULT_TIMEOUT:g}s",
    "track_commit_timestamp": "on",
    # Bounds the time of a recovery.
    "max_wal_size": "64MB",
    **FAST_ROTATION,
}

RELAY_POINTS = ["relay_after_scan", "relay_after_send", "relay_before_journal", "relay_after_parking"]
RETENTION_POINTS = ["retention_after_switch", "retention_before_lock", "retention_after_truncate"]
COMMIT_POINTS = ["commit_after_reserve", "commit_after_write"]
EXACTLY_ONCE_POINTS = ["relay_before_broker_commit", "relay_after_broker_commit"]


class ServerFaults:
    def __init__(
        self,
        server: Postgres,
        disk: Disk,
        workloads: Sequence[Workload],
        active: ActiveFaults,
        rng: random.Random,
    ) -> None:
        self._server, self._disk, self._workloads = server, disk, workloads
        self._active, self._random = active, rng

    def _choose_relay_pid(self) -> int:
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'outbox relay' ORDER BY datname"
        return int(self._random.choice(wait_until(lambda: self._server.admin.fetch_column(query), "a relay")))

    def kill_backend(self) -> None:
        with self._server.admin.connect() as session:
            self._server.crash(session.info.backend_pid)

    def kill_relay(self) -> None:
        # A relay exits by itself when its outbox is paused.
        self._active.end("administration")
        self._server.crash(self._choose_relay_pid())

    def terminate_relay(self) -> None:
        self._server.admin.execute("SELECT pg_terminate_backend(%s)", [self._choose_relay_pid()])

    def kill_postmaster(self) -> None:
        self._server.kill(children=False)
        self._server.start()

    def kill_all_processes(self) -> None:
        self._server.kill()
        self._server.start()

    def stop_immediately(self) -> None:
        self._server.restart("immediate")

    def stop_fast(self) -> None:
        self._server.restart("fast")

    @contextmanager
    def _stop_at_wait_point(self, points: Sequence[str]) -> Iterator[None]:
        """The block starts once a process reaches one of points, chosen at random, or after 1 s if none does."""
        point = self._random.choice(points)
        with self._server.points.arm_temporarily(point):
            with suppress(TimeoutError):
                wait_until(lambda: self._server.points.is_reached(point), timeout=1)
            yield

    def crash_at_wait_point(self) -> None:
        with self._stop_at_wait_point(RELAY_POINTS + RETENTION_POINTS + COMMIT_POINTS + EXACTLY_ONCE_POINTS):
            self._server.kill()
        self._server.start()

    def suspend_relay(self) -> None:
        """The writers must go on committing, whichever locks the relay holds at that point."""
        self._active.end("disk", "administration")
        with self._stop_at_wait_point(RELAY_POINTS + RETENTION_POINTS + EXACTLY_ONCE_POINTS):
            for workload in self._workloads:
                workload.checker.wait_for_commits(10)

    def fill_tablespace(self) -> None:
        self._active.begin("disk", self._fill_tablespace_temporarily())

    @contextmanager
    def _fill_tablespace_temporarily(self) -> Iterator[None]:
        self._disk.fill(self._random.choice([0, 0, 64 * 1024]))
        yield
        self._disk.remove_limit()
