"""Payload sizes, keys, partition counts and loads other than the default."""

from collections.abc import Sequence
from functools import partial

from bench import measures
from bench.environment import Case, Run
from bench.measures import COMMITS, END_TO_END, RATE
from bench.relays import DEFAULT_SHAPE, Librdkafka, Outbox, Poller
from bench.results import SLOWDOWN, Measurement
from bench.workload import Shape

EVENTS = 250_000
SHAPES = {
    "50 B": (Shape(size=50), 400_000),
    "10 kB": (Shape(size=10_000), 10_000),
    "900 kB": (Shape(size=900_000), 100),
    "One hot key": (Shape(keys=1), EVENTS),
    "No key": (Shape(keys=0), EVENTS),
    "1 partition": (Shape(partitions=1), EVENTS),
    "200 partitions": (Shape(partitions=200), EVENTS),
}
BUSY_OUTBOXES = 4


def measure_concurrent_drain(outboxes: Sequence[Outbox], producer: Librdkafka, events: int) -> Measurement:
    events_per_outbox = events // len(outboxes) + 1
    for outbox in outboxes:
        outbox.enqueue(events_per_outbox)

    def send() -> None:
        for outbox in outboxes:
            outbox.resume()
        for outbox in outboxes:
            outbox.topics.wait(events_per_outbox)

    rate = events_per_outbox * len(outboxes) / measures.measure_elapsed(send)
    for outbox in outboxes:
        outbox.deliver(events_per_outbox)
    baseline = measures.measure_drain(producer, events)[RATE]
    return {RATE: rate, measures.ALONE: baseline, SLOWDOWN: baseline / rate}


def _measure_backlogs(run: Run) -> None:
    def make_case(outbox: Outbox, producer: Librdkafka, events: int) -> Case:
        return lambda: measures.compare_drain(outbox, producer, run.scale_count(events))

    default, single_event, producer = Outbox(run), Outbox(run), Librdkafka(run)
    single_event.events_per_transaction = 1
    small_cache = Outbox(run, server=run.new_server({"shared_buffers": "16MB"}))
    busy = [Outbox(run) for _ in range(BUSY_OUTBOXES)]
    cases = {f"{DEFAULT_SHAPE.size} B": make_case(default, producer, EVENTS)}
    for name, (shape, events) in SHAPES.items():
        cases[name] = make_case(Outbox(run, shape), Librdkafka(run, shape), events)
    cases |= {
        "One event a transaction": make_case(single_event, producer, 100_000),
        "Larger than shared buffers": make_case(small_cache, producer, EVENTS),
        f"{BUSY_OUTBOXES} outboxes at once": lambda: measure_concurrent_drain(
            busy, producer, run.scale_count(2 * EVENTS)
        ),
    }
    run.compare("Draining a backlog", cases)


def _measure_writers(run: Run) -> None:
    outbox, poller = Outbox(run), Poller(run)

    def run_case(clients: int, events: int) -> Measurement:
        measurement, poller_measurement = (
            measures.measure_writers(run, relay, clients, events) for relay in (outbox, poller)
        )
        slowdown = poller_measurement[END_TO_END] / measurement[END_TO_END]
        return {
            **measurement,
            f"With a poller, {COMMITS.lower()}": poller_measurement[COMMITS],
            SLOWDOWN: slowdown,
        }

    run.compare(
        "One event a commit",
        {"1 writer": partial(run_case, 1, 3000), "64 writers": partial(run_case, 64, 20_000)},
    )


def shapes(run: Run) -> None:
    with run.catch_failure("backlogs"):
        _measure_backlogs(run)
    _measure_writers(run)
