"""Checks that events flow and that no emit waits for a relay. A timeout only ends a run that is stuck."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime

import psycopg

from harness.chaos.workload import Workload, fetch_dead_letters
from harness.database import Session
from harness.postgres import Postgres
from harness.waiting import DEFAULT_TIMEOUT

STUCK_TIMEOUT = DEFAULT_TIMEOUT
# To free a full disk, a relay locks the current segment too. It may still do so this long after space has returned.
RECLAIM_SECONDS = 5

DELIVERABLE_EVENTS = """
    WITH undelivered AS MATERIALIZED (
        SELECT topic, aggregate_id, position, status FROM outbox_log
        WHERE status IN ('pending', 'dead') AND created_at <= %s AND topic <> ALL (%s))
    SELECT topic, aggregate_id, count(*) FROM undelivered event
    WHERE status = 'pending' AND NOT EXISTS (
        SELECT FROM undelivered dead
        WHERE dead.status = 'dead' AND (dead.topic, dead.aggregate_id) = (event.topic, event.aggregate_id)
            AND dead.position < event.position)
    GROUP BY 1, 2
"""
# The first emit after an administrative change reads every segment, and so can wait for the relay's TRUNCATE of one.
# That is the only AccessShareLock that a relay blocks. The fault suspend_relay shows that other emits do not wait.
WRITERS_BLOCKED_BY_RELAY = """
    SELECT writer.datname, locktype, mode, relation, relay.pid
    FROM pg_stat_activity writer
    JOIN pg_stat_activity relay ON relay.backend_type = 'outbox relay'
    JOIN pg_locks ON pg_locks.pid = writer.pid AND NOT granted AND mode <> 'AccessShareLock'
    WHERE CASE WHEN writer.application_name = 'order writer' AND writer.wait_event_type = 'Lock'
        THEN relay.pid = ANY (pg_blocking_pids(writer.pid)) END
"""


def count_deliverable_events(workload: Workload, until: datetime, held_topics: Collection[str]) -> int:
    """Count the pending events committed by `until` that are not in held_topics or behind a dead letter."""
    return sum(count for *_, count in workload.db.fetch_rows(DELIVERABLE_EVENTS, [until, list(held_topics)]))


def count_stuck_events(workload: Workload, until: datetime, held_topics: Collection[str] = ()) -> int:
    """Wait until count_deliverable_events() is 0, or has not decreased for STUCK_TIMEOUT, and return it.

    This makes no call that restarts the relay or ends a back-off, unless the outbox is paused.
    """
    db = workload.db
    lowest_count, deadline = math.inf, math.inf
    while count := count_deliverable_events(workload, until, held_topics):
        if count < lowest_count:
            lowest_count, deadline = count, time.monotonic() + STUCK_TIMEOUT
        elif time.monotonic() > deadline:
            print(
                f"stuck: {workload.delivery}: {db.fetch_rows(DELIVERABLE_EVENTS, [until, list(held_topics)])}"
            )
            print(db.get_status(), *db.fetch_dicts("SELECT * FROM outbox_topics"), sep="\n")
            break
        # A crash or a full disk can separate a pause from its resume.
        if db.get_status()["state"] == "paused":
            db.execute("SELECT outbox_resume()")
        # This makes the relay write its journal, from which an event's status comes.
        db.execute("SELECT outbox_wait('0.3 s')")
    fetch_dead_letters(db)
    return count


@contextmanager
def record_waits_for_relay(
    server: Postgres, waits: list[object], is_disk_full: Callable[[], bool]
) -> Iterator[None]:
    """Sample the lock waits during this block, and add those in which a relay blocks a writer to waits."""
    stop = threading.Event()

    def sample_waits() -> None:
        exempt_until = 0.0
        while not stop.wait(0.2):
            with (
                suppress(psycopg.OperationalError),
                Session.connect(server.admin.dsn, autocommit=True) as session,
            ):
                while not stop.wait(0.1):
                    if is_disk_full():
                        exempt_until = time.monotonic() + RECLAIM_SECONDS
                    if time.monotonic() > exempt_until:
                        waits.extend(
                            (time.strftime("%X"), *row)
                            for row in session.fetch_rows(WRITERS_BLOCKED_BY_RELAY)
                        )

    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(sample_waits)
        try:
            yield
        finally:
            stop.set()
    task.result()
