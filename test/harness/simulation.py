"""Seeded fault schedules for the real relay, on the scripted sink (src/sink/scripted)."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from psycopg.sql import SQL

from harness.database import Database, Session
from harness.processes import chown_to_server
from harness.waiting import DEFAULT_TIMEOUT, wait_until

FAULTS = {"reject_message", "reject_topic", "stall", "outage", "throttle", "lose_reply", "disconnect"}
# After these, a message can be stored without being acknowledged.
CONNECTION_FAULTS = {"lose_reply", "disconnect"}
# While a seed's lasting faults are on, the sink rejects this topic, and the events marked as invalid.
MISSING_TOPIC = "missing"
# The relay's iterations in which all other events must then be stored. A relay that polled without progress for two
# seconds would exceed this; one that has less of the processor needs fewer.
MAX_POLL_COUNT = 4000
RELAY_COUNT = 32
SERVER_SETTINGS = {"max_worker_processes": RELAY_COUNT + 16, "outbox.min_rotation_age": "500ms"}

EMIT_QUERY = """
    SELECT count(outbox_emit_bytes(topic, key, 'Happened', convert_to(payload, 'UTF8'), outbox => %s))
    FROM unnest(%s::text[], %s::text[], %s::text[]) AS event (topic, key, payload)
"""


@dataclass(frozen=True)
class Event:
    number: int
    topic: str
    key: str | None
    is_invalid: bool = False


class Outcome(NamedTuple):
    kind: str  # "stored" or a fault
    number: int
    poll_index: int


@dataclass(frozen=True)
class ScheduleResult:
    seed: int
    events: list[Event]
    outcomes: list[Outcome]
    dead_letter_count: int
    final_backlog: int
    # How long the unaffected events took beside the lasting faults; None if the schedule had none.
    poll_count: int | None

    @property
    def faults(self) -> set[str]:
        return {outcome.kind for outcome in self.outcomes} & FAULTS

    def list_violations(self) -> list[str]:
        """Events that were lost, delayed, stored before an earlier one of their key, or repeated without a cause."""
        store_counts = Counter(list_stored_numbers(self.outcomes))
        violations = [f"lost {event}" for event in self.events if event.number not in store_counts]
        if self.final_backlog != 0:
            violations.append(f"final backlog {self.final_backlog}")
        if self.poll_count is not None and self.poll_count > MAX_POLL_COUNT:
            violations.append(f"unaffected events took {self.poll_count} polls")
        last_numbers: dict[tuple[str, str | None], int] = {}
        # A Counter iterates in the order of first insertion.
        for number, count in store_counts.items():
            event = self.events[number]
            if event.key is not None and number < last_numbers.get((event.topic, event.key), -1):
                violations.append(f"misordered {event}")
            last_numbers[event.topic, event.key] = number
            if count > 1 and not self.faults & CONNECTION_FAULTS:
                violations.append(f"repeated {event}")
        return [f"seed {self.seed}: {violation}" for violation in violations]


def connect_scripted_sink(db: Database, *, gapless: bool, key_gate: bool) -> Path:
    """Define the cluster "scripted", and return its output directory."""
    output_directory = db.server.directory / f"scripted-{db.name}"
    output_directory.mkdir()
    chown_to_server(output_directory)
    db.execute(
        SQL(
            "CREATE SERVER scripted FOREIGN DATA WRAPPER outbox_kafka"
            """ OPTIONS ("outbox.sink" 'scripted', "output.directory" {}, gapless {}, "key.gate" {})"""
        ).format(str(output_directory), str(gapless).lower(), str(key_gate).lower())
    )
    return output_directory


def read_outcomes(output_directory: Path, seed: int) -> list[Outcome]:
    path = output_directory / str(seed)
    lines = path.read_text().splitlines() if path.exists() else []
    return [Outcome(kind, int(number), int(poll)) for kind, number, poll in map(str.split, lines)]


def list_stored_numbers(outcomes: list[Outcome]) -> list[int]:
    return [outcome.number for outcome in outcomes if outcome.kind == "stored"]


def emit_events(session: Database | Session, outbox: str, seed: int, events: list[Event]) -> None:
    """Emit them in one transaction."""
    topics, keys = [event.topic for event in events], [event.key for event in events]
    payloads = [f"{seed} {event.number}{' invalid' * event.is_invalid}" for event in events]
    session.execute(EMIT_QUERY, [outbox, topics, keys, payloads])


def retry_dead_letters(session: Session, outbox: str) -> int:
    return int(session.fetch_value("SELECT outbox_retry(everything => true, outbox => %s)", [outbox]))


def list_unaffected_numbers(events: list[Event]) -> set[int]:
    """The events that neither a lasting fault nor an earlier invalid event of their key keeps from the broker."""
    blocked_keys: set[tuple[str, str | None]] = set()
    numbers = set()
    for event in events:
        if event.is_invalid and event.key is not None:
            blocked_keys.add((event.topic, event.key))
        if not (event.is_invalid or event.topic == MISSING_TOPIC or (event.topic, event.key) in blocked_keys):
            numbers.add(event.number)
    return numbers


def wait_unaffected_events(
    session: Session, outbox: str, output_directory: Path, seed: int, events: list[Event]
) -> int:
    """Retry dead letters until those events are stored, and return the number of polls since the first outcome."""
    expected_numbers = list_unaffected_numbers(events)

    def read_if_complete() -> list[Outcome] | None:
        outcomes = read_outcomes(output_directory, seed)
        if expected_numbers <= set(list_stored_numbers(outcomes)):
            return outcomes
        time.sleep(0.1)
        retry_dead_letters(session, outbox)
        return None

    outcomes = wait_until(
        read_if_complete, f"the events of seed {seed} that its lasting faults do not affect"
    )
    return outcomes[-1].poll_index - outcomes[0].poll_index


def run_schedule(session: Session, outbox: str, output_directory: Path, seed: int) -> ScheduleResult:
    """Emit the seed's events, and retry dead letters until the relay has nothing left."""
    generator = random.Random(seed)
    has_lasting_faults = generator.random() < 0.25
    topics = ["a", "b", "c"][: generator.randint(1, 3)] + [MISSING_TOPIC] * has_lasting_faults
    keys = ["1", "2", "3", "4", None][: generator.randint(1, 5)]
    events = [
        Event(number, generator.choice(topics), generator.choice(keys), generator.random() < 0.1)
        for number in range(24)
    ]
    faults_path = output_directory / f"{seed}.faults"
    if has_lasting_faults:
        faults_path.touch()

    # Later transactions commit while the relay handles the faults of earlier ones.
    boundaries = sorted(generator.sample(range(1, len(events)), 2))
    for start, end in zip([0, *boundaries], [*boundaries, len(events)], strict=True):
        time.sleep(generator.choice([0, 0.005, 0.05, 0.2]) if start else 0)
        emit_events(session, outbox, seed, events[start:end])

    poll_count = None
    if has_lasting_faults:
        poll_count = wait_unaffected_events(session, outbox, output_directory, seed, events)
        faults_path.unlink()

    dead_letter_count = 0
    deadline = time.monotonic() + DEFAULT_TIMEOUT
    while time.monotonic() < deadline:
        # This is false while events are blocked behind a dead letter.
        is_finished = session.fetch_value("SELECT outbox_wait('200 ms', %s)", [outbox])
        retry_count = retry_dead_letters(session, outbox)
        if is_finished and retry_count == 0:
            outcomes = read_outcomes(output_directory, seed)
            backlog = session.get_status(outbox)["backlog"]
            return ScheduleResult(seed, events, outcomes, dead_letter_count, backlog, poll_count)
        dead_letter_count += retry_count
    raise TimeoutError(f"seed {seed} makes no progress: {session.get_status(outbox)}")


def run_schedules(db: Database, output_directory: Path, seeds: range) -> list[ScheduleResult]:
    """A schedule spends most of its time in back-offs, so several outboxes share the seeds."""
    outboxes = [f"outbox_{index}" for index in range(min(RELAY_COUNT, len(seeds)))]
    for index, outbox in enumerate(outboxes):
        # Without retention, segments expire while their events are parked.
        db.create_outbox(name=outbox, cluster="scripted", retention="0" if index % 4 == 3 else "1 day")
    remaining_seeds = iter(seeds)

    def run_on_outbox(outbox: str) -> list[ScheduleResult]:
        with db.connect() as session:
            return [run_schedule(session, outbox, output_directory, seed) for seed in remaining_seeds]

    with ThreadPoolExecutor(len(outboxes)) as pool:
        return [result for results in pool.map(run_on_outbox, outboxes) for result in results]
