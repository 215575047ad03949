"""Concurrent writers, and a comparison of what they committed with what Kafka holds.

Each event increments its key's counter under a row lock, and is inserted with the new count into the table ledger,
in the same transaction. So that table records exactly which events were committed and in which order, whatever
happened to the writers or the server.

    checker = OrderChecker(db, kafka)
    with checker.run_writers():
        checker.wait_for_commits(1000)      # or inject faults
    checker.build_report().assert_exact()
"""

import math
import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psycopg
from psycopg import errors

from harness.database import Database, Session
from harness.kafka import Kafka
from harness.waiting import DEFAULT_TIMEOUT, wait_until

DELIVERIES = ["at_least_once", "exactly_once"]
TOPIC = "outbox.event.counter"
SCHEMA = """
CREATE TABLE counters (key int PRIMARY KEY, kind text NOT NULL, count bigint NOT NULL DEFAULT 0);
CREATE TABLE ledger (id uuid NOT NULL, key int NOT NULL, count bigint NOT NULL);

-- Emits before it takes the lock, as an ORM may: only the order of commits orders these events.
CREATE FUNCTION increment_counter(counter int, events int, payload text DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[] := ARRAY(SELECT outbox_emit(kind, counter, 'Raised', payload)
                        FROM counters, generate_series(1, events) WHERE key = counter);
    before bigint;
BEGIN
    UPDATE counters SET count = count + events WHERE key = counter RETURNING count - events INTO before;
    INSERT INTO ledger SELECT id, counter, before + step FROM unnest(ids) WITH ORDINALITY AS emitted (id, step);
END $$;
"""


def choose_seed() -> int:
    """Return $SEED, to reproduce a run, or else a random seed."""
    return int(os.environ.get("SEED") or random.SystemRandom().randrange(10**9))


@dataclass(frozen=True)
class Report:
    events: int
    lost: int
    phantom: int
    misordered: int
    duplicates: int

    @classmethod
    def compare(cls, ledger: Mapping[str, tuple[int, int]], received: Iterable[str]) -> "Report":
        """ledger maps each committed id to its key and count. Only first occurrences must be in order."""
        seen: set[str] = set()
        highest: dict[int, int] = {}
        misordered = duplicates = 0
        for event in received:
            if event in seen:
                duplicates += 1
            elif event in ledger:
                key, count = ledger[event]
                misordered += count < highest.get(key, 0)
                highest[key] = max(count, highest.get(key, 0))
            seen.add(event)
        return cls(len(ledger), len(ledger.keys() - seen), len(seen - ledger.keys()), misordered, duplicates)

    def assert_at_least_once(self) -> None:
        assert self.events > 0 and self.lost == self.phantom == self.misordered == 0, self

    def assert_exact(self, renumbered_count: int = 0) -> None:
        """renumbered_count is from count_renumbered_records(), where leaders have moved."""
        self.assert_at_least_once()
        assert self.duplicates == renumbered_count, self

    def assert_after_crashes(self, delivery: str) -> None:
        self.assert_at_least_once()
        assert delivery == "at_least_once" or self.duplicates == 0, self


class OrderChecker:
    """Creates its tables in db, and its topics unless partitions is 0. The keys are spread over the topics.

    Writers reconnect to dsn without a timeout. After a failover, assign the new primary to db and its dsn to dsn.
    batch is the maximum number of events for one key in one transaction; pause is the mean time in seconds between
    a writer's transactions.
    """

    def __init__(
        self,
        db: Database,
        kafka: Kafka,
        *,
        seed: int | None = None,
        writers: int = 32,
        keys: int = 20,
        batch: int = 3,
        pause: float = 0.0,
        two_phase: bool = False,
        kill_sessions: bool = True,
        topics: int = 1,
        partitions: int = 6,
        replication: int = 1,
    ) -> None:
        self.db, self.dsn, self.kafka = db, db.dsn, kafka
        self.seed = choose_seed() if seed is None else seed
        self.killed_sessions = 0
        self.keys, self._batch, self._pause = keys, batch, pause
        self._two_phase, self._kill_sessions = two_phase, kill_sessions
        self._commits = [0] * writers
        self._commit_limit = math.inf
        self._runs = 0
        self._tasks: list[Future[None]] = []
        self._prepared_before: set[str] = set()

        print(f"order checker: SEED={self.seed}")
        self.topics = [f"{TOPIC}{number or ''}" for number in range(topics)]
        for topic in self.topics if partitions else []:
            kafka.create_topic(topic, partitions, replication)
        db.execute(SCHEMA)
        db.execute(
            "INSERT INTO counters SELECT key, concat('counter', nullif(mod(key, %s), 0))"
            " FROM generate_series(0, %s::int) key",
            [topics, keys - 1],
        )

    @property
    def commits(self) -> int:
        """The commits that writers have seen succeed."""
        return sum(self._commits)

    def limit_commits(self, count: int) -> None:
        """Make the writers idle after count more commits, until the next call."""
        self._commit_limit = self.commits + count

    def wait_for_commits(self, count: int, timeout: float = DEFAULT_TIMEOUT) -> None:
        target = self.commits + count
        self._commit_limit = max(self._commit_limit, target)

        def is_target_reached() -> bool:
            for task in filter(Future.done, self._tasks):
                task.result()
            return self.commits >= target

        wait_until(is_target_reached, f"{count} more commits", timeout)

    @contextmanager
    def run_writers(self) -> Iterator[None]:
        """The writers run during this block. The server must be up at its end, so that they can finish."""
        stop_writers, stop_maintenance = threading.Event(), threading.Event()
        self._runs += 1
        pool = ThreadPoolExecutor(len(self._commits) + 1)
        writers = [
            pool.submit(self._repeat_step, self._write_transaction, n, stop_writers)
            for n in range(len(self._commits))
        ]
        self._tasks = [*writers, pool.submit(self._repeat_step, self._run_maintenance, -1, stop_maintenance)]
        try:
            yield
        finally:
            stop_writers.set()
            wait(writers, DEFAULT_TIMEOUT)
            stop_maintenance.set()
            pool.shutdown(wait=False)
        for task in self._tasks:
            task.result(DEFAULT_TIMEOUT)

    def commit_prepared(self) -> None:
        """Commit the transactions that the writers left prepared."""
        with self.db.connect() as session:
            for gid in self._list_prepared(session):
                session.execute(f"COMMIT PREPARED '{gid}'")

    def build_report(self, timeout: float = DEFAULT_TIMEOUT) -> Report:
        """Wait for the relay, and compare the topics with the table ledger."""
        self.commit_prepared()
        with self.db.connect() as session:
            session.wait_delivered(timeout=timeout)
            ledger = {id: (key, count) for id, key, count in session.execute("SELECT * FROM ledger")}
            for line in session.fetch_column(
                "SELECT concat_ws(' ', at::time, action, detail) FROM outbox_history"
            ):
                print(f"history: {line}")

        # A Kafka transaction becomes visible shortly after its commit. An event missing at the deadline is lost.
        deadline = time.monotonic() + DEFAULT_TIMEOUT / 3
        while True:
            received = [record.id for topic in self.topics for record in self.kafka.stream_records(topic)]
            report = Report.compare(ledger, received)
            if not report.lost or time.monotonic() > deadline:
                print(f"order checker: {report}")
                return report

    def _repeat_step(
        self, step: Callable[[Session, random.Random, int], float], number: int, stop: threading.Event
    ) -> None:
        """Repeat step, which returns the seconds to pause, and reconnect after any loss of the connection."""
        rng = random.Random(f"{self.seed} {self._runs} {number}")
        name = "order writer" if number >= 0 else "order maintenance"
        while not stop.is_set():
            try:
                # On a former primary the maintenance session would get no error, and so never reconnect.
                session = Session.connect(
                    self.dsn, autocommit=True, application_name=name, target_session_attrs="primary"
                )
            except psycopg.OperationalError:
                stop.wait(0.2)
                continue
            try:
                while not stop.wait(step(session, rng, number)):
                    pass
            except (errors.QueryCanceled, errors.ReadOnlySqlTransaction, errors.DiskFull):
                stop.wait(0.2)
            except psycopg.Error as error:
                # If the socket closes while psycopg waits on it, session.broken is not set.
                if error.sqlstate and not session.broken:
                    raise
            finally:
                session.close()

    def _write_transaction(self, session: Session, rng: random.Random, number: int) -> float:
        if self.commits >= self._commit_limit:
            return 0.1
        statements = ["BEGIN"]
        # Locking in the order of the keys avoids deadlocks.
        for key in sorted(rng.sample(range(self.keys), min(rng.randint(1, 2), self.keys))):
            call = f"SELECT increment_counter({key}, {rng.randint(1, self._batch)})"
            variants = [
                call,
                f"SAVEPOINT s; {call}; RELEASE s",
                f"SAVEPOINT s; {call}; ROLLBACK TO s; {call}",
            ]
            statements += rng.choices(variants, weights=[6, 1, 1])
        session.execute("; ".join(statements), prepare=False)

        end_command = "ROLLBACK" if rng.random() < 0.1 else "COMMIT"
        if self._two_phase and rng.random() < 0.2:
            gid = f"order {self.seed} {rng.getrandbits(64):x}"
            session.execute(f"PREPARE TRANSACTION '{gid}'")
            _finish_prepared(session, end_command, gid)
        else:
            session.execute(end_command, prepare=False)
        self._commits[number] += end_command == "COMMIT"
        return rng.uniform(0, 2 * self._pause)

    def _run_maintenance(self, session: Session, rng: random.Random, number: int) -> float:
        """Terminate a writer's session, and finish orphaned prepared transactions, which hold locks."""
        prepared = self._list_prepared(session)
        for gid in prepared & self._prepared_before:
            _finish_prepared(session, rng.choice(["COMMIT", "ROLLBACK"]), gid)
        self._prepared_before = prepared

        writer_pids = session.fetch_column(
            "SELECT pid FROM pg_stat_activity WHERE application_name = 'order writer'"
            " AND datname = current_database() AND xact_start IS NOT NULL"
        )
        if self._kill_sessions and writer_pids:
            self.killed_sessions += session.fetch_value(
                "SELECT pg_terminate_backend(%s)", [rng.choice(writer_pids)]
            )
        return 0.1

    def _list_prepared(self, session: Session) -> set[str]:
        query = "SELECT gid FROM pg_prepared_xacts WHERE gid ^@ 'order ' AND database = current_database()"
        return set(session.fetch_column(query))


def _finish_prepared(session: Session, end_command: str, gid: str) -> None:
    # The writer and the maintenance thread may both try.
    with suppress(errors.UndefinedObject, errors.ObjectNotInPrerequisiteState):
        session.execute(f"{end_command} PREPARED '{gid}'")
