"""How long a healthy topic's events take while the relay is busy with failures."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench import measures, workload
from bench.environment import Run
from bench.measures import MEDIAN, measure_elapsed
from bench.parts.operations import TIMEOUT_SECONDS, park_events, time_function_call
from bench.relays import Outbox
from bench.results import Measurement, Target, format_number
from harness.storage import get_storage_prefix, wait_parked

WORST, SECONDS, RELAY_CPU = "Worst, ms", "Duration, s", "Relay's CPU, %"
EMIT_INTERVAL_SECONDS = 0.02
MAX_HEALTHY_EVENTS = round(TIMEOUT_SECONDS / EMIT_INTERVAL_SECONDS)
OBSERVED_SECONDS = 10

Scenario = Callable[[Run, Outbox, int], Measurement]


def emit_healthy_events(outbox: Outbox, is_finished: threading.Event) -> int:
    """Emit to the outbox's own topic until is_finished is set, and return the number of events."""
    statement = outbox.build_statement(workload.ONE_SAMPLE.replace(":n", "%s"), workload.WITH_CLOCK)
    event_count = 0
    with outbox.db.connect() as session:
        while not is_finished.wait(EMIT_INTERVAL_SECONDS) and event_count < MAX_HEALTHY_EVENTS:
            session.execute(statement, [event_count])
            event_count += 1
    return event_count


def measure_during(outbox: Outbox, action: Callable[[], object]) -> Measurement:
    """Measure the latency of healthy events, and the relay's use of the processor, while action runs."""
    outbox.start()
    meter = measures.ResourceMeter(outbox)
    is_finished = threading.Event()
    with outbox.topics.consuming(MAX_HEALTHY_EVENTS) as finish, ThreadPoolExecutor() as pool:
        writer = pool.submit(emit_healthy_events, outbox, is_finished)
        try:
            seconds = measure_elapsed(action)
        finally:
            is_finished.set()
        cpu_seconds = meter.get_cpu_seconds()
        # The consumer waits for a fixed number of events. These carry no time.
        outbox.enqueue(MAX_HEALTHY_EVENTS - writer.result())
        delays = finish().delays
    return {
        MEDIAN: measures.compute_percentiles(delays)[MEDIAN],
        WORST: max(delays) / 1000,
        SECONDS: seconds,
        RELAY_CPU: 100 * cpu_seconds / seconds,
    }


def measure_missing_topics(run: Run, outbox: Outbox, count: int) -> Measurement:
    def emit_and_observe() -> None:
        outbox.db.execute(
            "SELECT count(outbox_emit('missing' || n, n, 'Happened', '{}')) FROM generate_series(1, %s) n",
            [count],
        )
        time.sleep(OBSERVED_SECONDS)
        wait_parked(outbox.db, count, TIMEOUT_SECONDS)

    return measure_during(outbox, emit_and_observe)


def measure_retry(run: Run, outbox: Outbox, count: int) -> Measurement:
    topics, _ = park_events(run, outbox, count)
    time_function_call(outbox, f"outbox_skip('{topics.names[0]}')", count)
    run.callback(topics.create().delete)

    def retry() -> None:
        time_function_call(outbox, "outbox_retry(everything => true)", count)
        topics.wait(count)

    measurement = measure_during(outbox, retry)
    topics.verify(count)
    return measurement


def measure_discard(run: Run, outbox: Outbox, count: int) -> Measurement:
    topics, _ = park_events(run, outbox, count)
    time_function_call(outbox, f"outbox_skip('{topics.names[0]}')", count)
    last_state = f"SELECT state FROM {get_storage_prefix(outbox.db)}_parked ORDER BY position DESC LIMIT 1"

    def discard() -> None:
        time_function_call(outbox, "outbox_discard(everything => true)", count)
        outbox.db.wait_for(f"SELECT ({last_state}) = 'X'", timeout=TIMEOUT_SECONDS)

    return measure_during(outbox, discard)


def measure_prepared_transactions(run: Run, outbox: Outbox, count: int) -> Measurement:
    with outbox.db.connect() as session:
        for index in range(count):
            session.execute("BEGIN")
            session.emit()
            session.execute(f"PREPARE TRANSACTION 'p{index}'")
        try:
            return measure_during(outbox, lambda: time.sleep(OBSERVED_SECONDS))
        finally:
            for index in range(count):
                session.execute(f"ROLLBACK PREPARED 'p{index}'")


def progress(run: Run) -> None:
    topic_count, dead_letter_count, prepared_count = map(run.scale_count, (10_000, 1_000_000, 4000))
    server = run.new_server({"max_prepared_transactions": prepared_count})
    missing = f"Beside {format_number(topic_count)} missing topics"
    dead_letters = f"{format_number(dead_letter_count)} dead letters"
    cases: list[tuple[str, Scenario, int, str]] = [
        (missing, measure_missing_topics, topic_count, "at_least_once"),
        (f"{missing}, `exactly_once`", measure_missing_topics, topic_count, "exactly_once"),
        (f"During a retry of {dead_letters}", measure_retry, dead_letter_count, "at_least_once"),
        (
            f"During a retry of {dead_letters}, `exactly_once`",
            measure_retry,
            dead_letter_count,
            "exactly_once",
        ),
        (f"During a discard of {dead_letters}", measure_discard, dead_letter_count, "at_least_once"),
        (
            f"Beside {format_number(prepared_count)} prepared transactions",
            measure_prepared_transactions,
            prepared_count,
            "at_least_once",
        ),
    ]
    table = run.add_table("A healthy topic's events, 50 a second")
    for name, scenario, count, delivery in cases:
        for _ in run.get_rounds(1):
            with run.catch_failure(name):
                outbox = Outbox(run, server=server, delivery=delivery)
                try:
                    table.add(name, scenario(run, outbox, count))
                finally:
                    server.drop_database(outbox.name)
    worst_ms = max(table.get_median(name, WORST) for name, *_ in cases)
    run.add_targets(
        Target("Worst latency of a healthy topic's event", worst_ms, 1000, at_most=True, unit=" ms")
    )
