"""Random administrative calls on one outbox, from concurrent sessions.

A transaction makes one kind of call, so that a deadlock is due to the extension, not to the order of the calls.
"""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.sql import SQL, Identifier

from harness.chaos.accounting import AMENDED_PAYLOAD
from harness.chaos.workload import (
    BUSY_KEYS,
    IDLE_KEYS,
    SCHEDULED_KEYS,
    Workload,
    fetch_dead_letters,
    generate_oversized_payload,
)
from harness.database import Session
from harness.storage import get_storage_prefix, list_private_tables
from harness.waiting import DEFAULT_TIMEOUT, wait_until

SESSION_COUNT = 3
ROLLBACK_PROBABILITY = 0.2
OPEN_TRANSACTION_SECONDS = [0, 0, 0.02, 0.1, 0.3]

# The state in which each function leaves the rows that it changes: see src/storage/parked_rows.h.
RESULT_STATES = {"outbox_retry": "r", "outbox_discard": "x", "outbox_erase": "x", "outbox_skip": "d"}
# The errors with which a call may be refused.
REFUSALS: dict[str, tuple[type[Exception], ...]] = {
    "amend_and_retry": (errors.UndefinedObject,),
    "cancel_events": (errors.LockNotAvailable,),
    "erase_aggregate": (
        errors.ObjectNotInPrerequisiteState,
        errors.SerializationFailure,
        errors.LockNotAvailable,
    ),
    "replay_key": (errors.ObjectNotInPrerequisiteState,),
    "truncate_outbox": (errors.ObjectNotInPrerequisiteState,),
}
# A copy is created after its replay, and its original before.
RECORD_CHANGES = """
    INSERT INTO changed
    SELECT id, EXISTS (SELECT FROM replayed WHERE replayed.id = parked.id AND at < created_at), %s, %s
    FROM {} parked WHERE xmin = pg_current_xact_id()::xid AND state::text = %s
    RETURNING id
"""
SELECT_UNDELIVERED = """
    SELECT id FROM (SELECT id, aggregate_id FROM outbox_log WHERE status IN ('pending', 'dead')
                    UNION ALL SELECT id, aggregate_id FROM outbox_scheduled) events
    WHERE aggregate_id = %s
"""
SELECT_OVERSIZED = (
    "SELECT id FROM outbox_dead_letters WHERE aggregate_id = %s AND error ~ 'max.message.bytes'"
)
SCHEDULE_DELAYS = ["1 ms", "200 ms", "3 s"]
ALTER_STATEMENTS = [
    "ALTER FOREIGN TABLE outbox_log OWNER TO postgres",
    "ALTER FOREIGN TABLE outbox_log ALTER headers SET DEFAULT NULL",
    "ALTER FOREIGN TABLE outbox_log OPTIONS (SET retention '0')",
    "ALTER TABLE outbox_log RENAME TO renamed; ALTER TABLE renamed RENAME TO outbox_log",
]


class Administrator:
    """The calls of one session. Each returns whether it committed a change."""

    def __init__(self, workload: Workload, session: Session, rng: random.Random) -> None:
        self._workload, self._session, self._random = workload, session, rng
        self._is_committed = False

    @contextmanager
    def _open_transaction(self, may_roll_back: bool = True) -> Iterator[None]:
        """It stays open for a while after the block. Sets _is_committed."""
        self._is_committed = not may_roll_back or self._random.random() >= ROLLBACK_PROBABILITY
        with self._session.transaction(force_rollback=not self._is_committed):
            yield
            time.sleep(self._random.choice(OPEN_TRANSACTION_SECONDS))

    def _execute_in_transaction(self, statement: str, may_roll_back: bool = True) -> bool:
        with self._open_transaction(may_roll_back):
            self._session.execute(statement, prepare=False)
        return self._is_committed

    def change_events(self, function: str, **arguments: Any) -> bool:
        """Call one of RESULT_STATES, and record the events that it changed, which only a private table shows."""
        session = self._session
        parked_table = Identifier(*f"{get_storage_prefix(session)}_parked".split("."))
        call = f"{function}({', '.join(f'{name} => %({name})s' for name in arguments)})"
        with self._open_transaction():
            count = session.fetch_value(f"SELECT {call}", arguments)
            ids = session.fetch_column(
                SQL(RECORD_CHANGES).format(parked_table),
                [function, arguments.get("new_topic"), RESULT_STATES[function]],
            )
            self._check_changes(function, arguments, count, ids)
        return self._is_committed and count > 0

    def _check_changes(self, function: str, arguments: dict[str, Any], count: int, ids: list[str]) -> None:
        """The accounting excuses these events, so they must be those that the arguments select."""
        call = f"{function}({arguments}) returned {count} and changed {ids}"
        # outbox_erase() also counts delivered events.
        assert len(ids) <= count if function == "outbox_erase" else len(ids) == count, call
        if "id" in arguments:
            assert set(ids) <= {arguments["id"]}, call
        elif ids and "everything" not in arguments:
            keys = self._session.fetch_column("SELECT DISTINCT key FROM ledger WHERE id = ANY (%s)", [ids])
            topics = {self._workload.get_topic(self._workload.get_aggregate_type(key)) for key in keys}
            assert (
                topics == {arguments["topic"]}
                if "topic" in arguments
                else keys == [arguments["aggregate_id"]]
            ), call

    def _choose_topic(self) -> str:
        """One with dead letters, if there is any."""
        topics = [each.topic for each in fetch_dead_letters(self._session)]
        return self._random.choice(topics or self._workload.busy_topics)

    def _change_by_id(self, function: str, **arguments: str) -> bool:
        dead_letters = fetch_dead_letters(self._session)
        if not dead_letters:
            return False
        [chosen] = self._random.choices(dead_letters, [1 + each.blocked_count for each in dead_letters])
        is_changed = self.change_events(function, id=chosen.id, **arguments)
        self.emit_burst(chosen.key)
        return is_changed

    def emit_burst(self, key: int) -> None:
        """These events reach the live stream while the relay releases the earlier ones of key."""
        for _ in range(0 if key in SCHEDULED_KEYS else 5):
            self._session.execute("SELECT increment_counter(%s, 1)", [key])
            time.sleep(self._random.uniform(0, 0.01))

    def emit_oversized_event(self) -> bool:
        key = self._random.choice(self._random.choice([BUSY_KEYS, IDLE_KEYS]))
        self._session.execute(
            "SELECT increment_counter(%s, 1, %s)", [key, generate_oversized_payload(self._random)]
        )
        return True

    def retry_by_id(self) -> bool:
        return self._change_by_id("outbox_retry")

    def retry_by_topic(self) -> bool:
        return self.change_events("outbox_retry", topic=self._choose_topic())

    def retry_everything(self) -> bool:
        return self.change_events("outbox_retry", everything=True)

    def retry_to_new_topic(self) -> bool:
        new_topic = self._workload.redirect_topic
        if self._random.random() < 0.5:
            return self._change_by_id("outbox_retry", new_topic=new_topic)
        return self.change_events("outbox_retry", topic=self._choose_topic(), new_topic=new_topic)

    def discard_by_id(self) -> bool:
        return self._change_by_id("outbox_discard")

    def discard_by_topic(self) -> bool:
        return self.change_events("outbox_discard", topic=self._choose_topic())

    def skip_topic(self) -> bool:
        return self.change_events("outbox_skip", topic=self._random.choice(self._workload.busy_topics))

    def erase_aggregate(self) -> bool:
        keys = [
            each.key
            for each in fetch_dead_letters(self._session)
            if each.blocked_count == 0 and each.key not in SCHEDULED_KEYS
        ]
        key = self._random.choice([*keys, self._random.choice(IDLE_KEYS), self._random.choice(BUSY_KEYS)])
        return self.change_events(
            "outbox_erase", aggregate_type=self._workload.get_aggregate_type(key), aggregate_id=key
        )

    def _try_lock_key(self, key: int) -> bool:
        """Until the end of the transaction, no other session replays the key."""
        return bool(self._session.fetch_value("SELECT pg_try_advisory_xact_lock(%s)", [key]))

    def _list_unreplayed(self, query: str, key: int) -> list[str]:
        """query selects ids by the key. A function that takes an id would change a replay's copy too."""
        return (
            self._session.fetch_column(f"{query} EXCEPT SELECT id FROM replayed", [str(key)])
            if self._try_lock_key(key)
            else []
        )

    def cancel_events(self) -> bool:
        """One at a time, so that each count tells which event must never arrive."""
        session, key = self._session, self._random.choice([*BUSY_KEYS, *SCHEDULED_KEYS])
        if key in BUSY_KEYS:
            session.execute("SELECT increment_counter(%s, 5)", [key])
        cancelled_count = 0
        with self._open_transaction():
            ids = self._list_unreplayed(SELECT_UNDELIVERED, key)
            for id in self._random.sample(ids, min(len(ids), 3)):
                count = session.fetch_value("SELECT outbox_cancel(ARRAY[%s::uuid])", [id])
                assert count in (0, 1), f"outbox_cancel() of event {id} returned {count}"
                if count:
                    session.execute("INSERT INTO changed VALUES (%s, false, 'outbox_cancel')", [id])
                cancelled_count += count
        return self._is_committed and cancelled_count > 0

    def amend_and_retry(self) -> bool:
        """In one transaction, since a dead letter of the amended size would fail the run."""
        session, key = self._session, self._random.choice(IDLE_KEYS)
        session.execute(
            "SELECT increment_counter(%s, 1, %s)", [key, generate_oversized_payload(self._random)]
        )
        self.emit_burst(key)
        with suppress(TimeoutError):
            session.wait_for(SELECT_OVERSIZED, [str(key)], timeout=1)
        with self._open_transaction():
            ids = self._list_unreplayed(SELECT_OVERSIZED, key)
            for id in ids[:1]:
                session.execute("SELECT outbox_amend(%s, %s)", [id, AMENDED_PAYLOAD])
                assert session.fetch_value("SELECT outbox_retry(%s)", [id]) == 1
                session.execute(
                    "INSERT INTO changed VALUES (%(id)s, false, 'outbox_amend'), (%(id)s, false, 'outbox_retry')",
                    {"id": id},
                )
        return self._is_committed and bool(ids)

    def schedule_events(self) -> bool:
        arguments = [
            self._random.choice(SCHEDULED_KEYS),
            self._random.randint(1, 20),
            self._random.choice(SCHEDULE_DELAYS),
        ]
        with self._open_transaction():
            self._session.execute("SELECT schedule_increments(%s, %s, %s)", arguments)
        return self._is_committed

    def replay_key(self) -> bool:
        """Replay a key's retained events since its last replay, so that none is copied twice."""
        session, key = self._session, self._random.choice(BUSY_KEYS)
        new_topic = self._random.choice([None, self._workload.redirect_topic])
        with self._open_transaction():
            if not self._try_lock_key(key):
                return False
            count = session.fetch_value(
                "SELECT outbox_replay(greatest((SELECT max(at) + '1 us' FROM replayed WHERE key = %s),"
                " retained_since, '-infinity'), aggregate_id => %s, new_topic => %s) FROM outbox_status",
                [key, str(key), new_topic],
            )
            copies = session.fetch_rows(
                "INSERT INTO replayed SELECT id, aggregate_id::int, topic, statement_timestamp()"
                " FROM outbox_log WHERE status = 'uncommitted' RETURNING key, topic"
            )
            assert len(copies) == count and all(
                copy_key == key and new_topic in (None, topic) for copy_key, topic in copies
            ), f"outbox_replay() of key {key} to {new_topic} returned {count} and emitted {copies}"
        return self._is_committed and count > 0

    def pause_and_resume(self) -> bool:
        is_paused = self._execute_in_transaction("SELECT outbox_pause()")
        time.sleep(self._random.choice(OPEN_TRANSACTION_SECONDS))
        self._execute_in_transaction("SELECT outbox_resume()", may_roll_back=False)
        return is_paused

    def _alter_outbox(self, **settings: object) -> bool:
        with self._open_transaction():
            self._session.alter_outbox(None, **settings)
            if "on_reject" in settings:
                self._session.execute("INSERT INTO on_reject_changes VALUES (%s)", [settings["on_reject"]])
        return self._is_committed

    def alter_indexes(self) -> bool:
        return self._alter_outbox(indexes=self._random.choice([None, ["id"], ["id", "aggregate_id"]]))

    def alter_retention(self) -> bool:
        return self._alter_outbox(retention=self._random.choice(["0", "1 s", "4 s"]))

    def alter_on_reject(self) -> bool:
        """Mostly hold_key, since retried events are exempt from the order check otherwise."""
        is_changed = self._random.random() < 0.3 and self._alter_outbox(on_reject="continue")
        time.sleep(self._random.choice(OPEN_TRANSACTION_SECONDS))
        return self._alter_outbox(on_reject="hold_key") or is_changed

    def alter_table(self) -> bool:
        return self._execute_in_transaction(self._random.choice(ALTER_STATEMENTS))

    def truncate_outbox(self) -> bool:
        """It is refused unless everything is delivered, so half of the calls stop the writers first."""
        # The rollback releases the read locks of outbox_wait(), which TRUNCATE would have to upgrade.
        wait = "LOCK counters; SAVEPOINT s; SELECT outbox_wait('0.3 s'); ROLLBACK TO s; "
        stop_writers = self._random.choice(["", wait])
        return self._execute_in_transaction(f"{stop_writers}TRUNCATE outbox_log")

    def analyze_table(self) -> bool:
        return self._execute_in_transaction(
            f"ANALYZE {self._random.choice(list_private_tables(self._session))}"
        )

    def vacuum_tables(self) -> bool:
        options = self._random.choice(["", "(ANALYZE)", "(FREEZE)"])
        self._session.execute(f"VACUUM {options} {', '.join(list_private_tables(self._session))}")
        return True


CALLS: list[Callable[[Administrator], bool]] = [
    Administrator.emit_oversized_event,
    Administrator.retry_by_id,
    Administrator.retry_by_topic,
    Administrator.retry_everything,
    Administrator.retry_to_new_topic,
    Administrator.discard_by_id,
    Administrator.discard_by_topic,
    Administrator.skip_topic,
    Administrator.erase_aggregate,
    Administrator.cancel_events,
    Administrator.amend_and_retry,
    Administrator.schedule_events,
    Administrator.replay_key,
    Administrator.pause_and_resume,
    Administrator.alter_indexes,
    Administrator.alter_retention,
    Administrator.alter_on_reject,
    Administrator.alter_table,
    Administrator.truncate_outbox,
    Administrator.analyze_table,
    Administrator.vacuum_tables,
]


class Administration:
    """Makes CALLS in shuffled rounds. Any error but a refusal, a full disk or a lost connection fails the run."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self.attempted: Counter[str] = Counter()
        self.effective: Counter[str] = Counter()  # those that committed a change
        self._workload = workload
        self._random = random.Random(seed)
        self._queue: list[Callable[[Administrator], bool]] = []
        self._lock = threading.Lock()
        self._tasks: list[Future[None]] = []

    @contextmanager
    def run_sessions(self) -> Iterator[None]:
        """The server must be up at the end of this block, which waits for the calls in progress."""
        stop = threading.Event()
        pool = ThreadPoolExecutor(SESSION_COUNT)
        self._tasks = [
            pool.submit(self._run_session, random.Random(self._random.random()), stop)
            for _ in range(SESSION_COUNT)
        ]
        try:
            yield
        finally:
            stop.set()
            pool.shutdown(wait=False)
        for task in self._tasks:
            task.result(2 * DEFAULT_TIMEOUT)

    def wait_for_first_round(self) -> None:
        def is_round_complete() -> bool:
            for task in filter(Future.done, self._tasks):
                task.result()
            return len(self.attempted) == len(CALLS)

        wait_until(is_round_complete, "each administrative call to be made", 2 * DEFAULT_TIMEOUT)

    def _pop_call(self) -> Callable[[Administrator], bool]:
        with self._lock:
            self._queue = self._queue or self._random.sample(CALLS, len(CALLS))
            return self._queue.pop()

    def _run_session(self, rng: random.Random, stop: threading.Event) -> None:
        while not stop.is_set():
            session = None
            try:
                session = self._workload.db.connect(application_name="administrator")
                administrator = Administrator(self._workload, session, rng)
                while not stop.wait(rng.uniform(0, 0.2)):
                    self._make_call(administrator, self._pop_call())
            except psycopg.Error as error:
                if session and error.sqlstate and not session.broken:
                    raise
                stop.wait(0.2)
            finally:
                if session:
                    session.close()

    def _make_call(self, administrator: Administrator, call: Callable[[Administrator], bool]) -> None:
        tolerated_errors: tuple[type[Exception], ...] = (errors.DiskFull, *REFUSALS.get(call.__name__, ()))
        try:
            is_effective = call(administrator)
        except tolerated_errors:
            is_effective = False
        with self._lock:
            self.attempted[call.__name__] += 1
            self.effective[call.__name__] += is_effective
