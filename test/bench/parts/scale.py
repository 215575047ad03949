"""Many databases, and many topics."""

import time
from contextlib import suppress
from functools import partial

import psutil

from bench import brokers, measures
from bench.brokers import Link
from bench.environment import Run
from bench.measures import RATE, measure_elapsed
from bench.relays import Outbox
from bench.results import Measurement, Target
from bench.topics import Topics
from bench.workload import Shape
from harness import Postgres

DATABASES, TOPICS = 50, 2000
IDLE_SECONDS = 5
STEADY = "After the first 5%, events/s"
IDLE, ALL_DELIVER = "Idle server, % of a core", "An event from each, seconds"


def _get_server_cpu_seconds(server: Postgres) -> float:
    """Include all of the server's processes, also those that have exited."""
    postmaster = psutil.Process(server.pid)
    total = measures.get_cpu_seconds(server.pid)
    for child in postmaster.children():
        with suppress(OSError):
            total += measures.get_cpu_seconds(child.pid)
    times = postmaster.cpu_times()
    return total + times.children_user + times.children_system


def _measure_idle_percent(run: Run, server: Postgres) -> float:
    seconds = IDLE_SECONDS * min(run.scale, 1)
    # Relays write their last cursors first.
    time.sleep(2)
    before = _get_server_cpu_seconds(server)
    time.sleep(seconds)
    return max(0, 100 * (_get_server_cpu_seconds(server) - before) / seconds)


def _measure_many_databases(run: Run) -> None:
    count = run.scale_count(DATABASES, minimum=10)
    table, row = (
        run.add_table("On the default `max_worker_processes`"),
        f"{count} databases with an outbox each",
    )
    server = run.new_server({"max_worker_processes": None, "autovacuum": "off"})
    table.add("No outbox", {IDLE: _measure_idle_percent(run, server)})

    topics = Topics(run.env.broker, [f"{run.env.generate_name()}.everyone"], 1)
    run.callback(topics.create().delete)
    databases = [server.create_database(f"tenant{number}") for number in range(count)]
    for db in databases:
        db.install(run.env.broker, topic=topics.names[0]).disconnect()

    def emit_in_each() -> None:
        for db in databases:
            db.emit()
            db.disconnect()
        topics.wait(count)

    for _ in run.get_rounds(3):
        table.add(row, {ALL_DELIVER: measure_elapsed(emit_in_each)})
        topics.verify(count)
        topics.delete_records()
    table.add(row, {IDLE: _measure_idle_percent(run, server)})
    extra = max(0, table.get_median(row, IDLE) - table.get_median("No outbox", IDLE))
    run.add_targets(
        Target(f"What {count} idle outboxes add, of one core", extra, 0.5, at_most=True, unit="%")
    )


def _measure_many_topics(run: Run) -> None:
    count = min(run.scale_count(TOPICS, minimum=10), TOPICS)
    # A separate broker, because this many partitions would slow the shared one for the rest of the run.
    link = Link(run.enter_context(brokers.create_plain_cluster()))
    one, many = Shape(), Shape(topics=count, partitions=1)
    names = {"1 topic": one, f"{count:,} topics": many}
    outboxes = {name: Outbox(run, shape, link) for name, shape in names.items()}

    def drain(outbox: Outbox) -> Measurement:
        events = run.scale_count(1_500_000, minimum=100_000)
        outbox.enqueue(events)
        resumed_at = time.perf_counter()
        outbox.resume()
        early = outbox.topics.wait(events // 20)
        started = time.perf_counter()
        outbox.topics.wait(events)
        ended = time.perf_counter()
        outbox.deliver(events)
        return {RATE: events / (ended - resumed_at), STEADY: (events - early) / (ended - started)}

    cases = {name: partial(drain, outbox) for name, outbox in outboxes.items()}
    table = run.compare("Draining a backlog", cases, repeats=2)
    few_rate, many_rate = (table.get_median(name, STEADY) for name in names)
    title = f"Drain to {count:,} topics once under way, against one"
    run.add_targets(Target(title, 100 * many_rate / few_rate, 25, unit="%"))


def scale(run: Run) -> None:
    with run.catch_failure("many databases"):
        _measure_many_databases(run)
    _measure_many_topics(run)
