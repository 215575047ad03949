"""This extension against Debezium, a poller and librdkafka alone."""

import functools
import math
from collections.abc import Callable, Mapping
from functools import partial

from bench import costs, measures, relays, workload
from bench.brokers import Link
from bench.chart import Panel
from bench.costs import ADDED, BULK
from bench.environment import BenchEnvironment, Case, Run, Scope
from bench.measures import COMMITS, CPU, END_TO_END, MEDIAN, MEMORY, P99, RATE
from bench.relays import Debezium, Librdkafka, Outbox, Poller, Relay, Sender
from bench.results import Measurement, Result, Target, compute_ratio

OUTBOX, PAUSED, POLLER = "outbox", "outbox, relay paused", "Batching poller"
ALONE = "librdkafka alone"
DEBEZIUM = "Debezium"
STOCK, FOR_BACKLOG, FOR_LATENCY = "Debezium, stock", "Debezium, for backlog", "Debezium, for latency"

RELAYS: Mapping[str, Callable[[Scope], Relay]] = {
    OUTBOX: Outbox,
    FOR_BACKLOG: partial(Debezium, tuning=relays.FOR_BACKLOG),
    FOR_LATENCY: partial(Debezium, tuning=relays.FOR_LATENCY),
    STOCK: partial(Debezium, tuning=relays.STOCK),
    POLLER: Poller,
}
# In events. With batches of one, the per-batch code is compiled sooner.
JIT_WARM_UPS = {FOR_BACKLOG: 1_000_000, FOR_LATENCY: 400_000, STOCK: 500_000, ALONE: 3_000_000}
SMALL_REQUESTS = 150_000
# Each takes one to three seconds.
BACKLOGS = {OUTBOX: 1_000_000, FOR_BACKLOG: 400_000, FOR_LATENCY: 50_000, STOCK: 300_000, POLLER: 200_000}


def warm_up_jit[AnySender: Sender](env: BenchEnvironment, name: str, sender: AnySender) -> AnySender:
    if name in JIT_WARM_UPS:
        measures.measure_drain(sender, math.ceil(JIT_WARM_UPS[name] * min(env.options.scale, 1)))
    return sender


@functools.cache
def get_relay(env: BenchEnvironment, name: str) -> Relay:
    """Start the relay on first use, and keep it for the other parts."""
    return warm_up_jit(env, name, RELAYS[name](env.shared_scope))


@functools.cache
def warm_up_broker(env: BenchEnvironment) -> None:
    """Otherwise the broker's JIT compiles its path for small requests during the first cases, and competes for CPU."""
    unbatched_link = Link(env.broker, options={"batch.num.messages": 1, "linger.ms": 0})
    events = math.ceil(SMALL_REQUESTS * min(env.options.scale, 1))
    with Scope(env) as scope:
        sender = Librdkafka(scope, link=unbatched_link)
        with sender.topics.consuming(events) as finish:
            sender.enqueue(events)
            sender.resume()
            finish()


def drain(run: Run) -> None:
    def run_case(name: str) -> Measurement:
        return measures.measure_drain(get_relay(run.env, name), run.scale_count(BACKLOGS[name]))

    warm_up_broker(run.env)
    baseline = warm_up_jit(run.env, ALONE, Librdkafka(run))
    cases: dict[str, Case] = {name: partial(run_case, name) for name in RELAYS}
    cases[ALONE] = lambda: measures.measure_drain(baseline, run.scale_count(BACKLOGS[OUTBOX]))
    table = run.compare("Draining a backlog", cases, repeats=5)

    def get_outbox_median(column: str) -> float:
        return table.get_median(OUTBOX, column)

    def compute_debezium_ratio(column: str) -> float:
        return compute_ratio(min(table.get_medians(DEBEZIUM, column)), get_outbox_median(column))

    share = 100 * get_outbox_median(RATE) / table.get_median(ALONE, RATE)
    run.add_targets(
        Target(
            "Backlog drain, times Debezium's",
            get_outbox_median(RATE) / max(table.get_medians(DEBEZIUM, RATE)),
            6,
            10,
        ),
        Target("Backlog drain, share of librdkafka alone", share, 85, 100, unit="%"),
        Target("Relay's CPU for an event, times less than Debezium's", compute_debezium_ratio(CPU), 7, 12),
        Target("Relay's private memory, times less than Debezium's", compute_debezium_ratio(MEMORY), 12, 20),
        Target("Relay's private memory", get_outbox_median(MEMORY), 50, at_most=True, unit=" MB"),
    )


def writers(run: Run) -> None:
    def run_case(name: str, paused: bool = False) -> Measurement:
        return measures.measure_writers(run, get_relay(run.env, name), 8, 20_000, paused)

    warm_up_broker(run.env)
    cases = {PAUSED: partial(run_case, OUTBOX, paused=True)} | {
        name: partial(run_case, name) for name in RELAYS
    }
    table = run.compare("8 writers, one event a commit", cases, repeats=5)
    speedup = table.get_median(OUTBOX, END_TO_END) / max(table.get_medians(DEBEZIUM, END_TO_END))
    rate_percent = 100 * table.get_median(OUTBOX, COMMITS) / table.get_median(PAUSED, COMMITS)
    run.add_targets(
        Target("8 writers, end to end, times Debezium's rate", speedup, 1.3, 1.7),
        Target("Writers' rate with the relay running, against paused", rate_percent, 88, 95, unit="%"),
    )


def latency(run: Run) -> None:
    def run_case(name: str, rate: int, seconds: float) -> Measurement:
        # The relays that cannot have the lowest latency need fewer samples.
        seconds *= 1 if name in (OUTBOX, FOR_LATENCY) else 0.4
        return measures.measure_latency(run, get_relay(run.env, name), rate, seconds)

    warm_up_broker(run.env)
    for rate, seconds in [(5000, 2), (200, 3.5)]:
        title = f"Emit to consumer at {rate:,}/s"
        table = run.compare(title, {name: partial(run_case, name, rate, seconds) for name in RELAYS})
        for column, name in [(MEDIAN, "median"), (P99, "99th percentile")]:
            speedup = min(table.get_medians(DEBEZIUM, column)) / table.get_median(OUTBOX, column)
            limit = 1.3 if (rate, column) == (200, MEDIAN) else 1
            run.add_targets(Target(f"{title}, {name}, times lower than Debezium's", speedup, limit, 2))
    run.add_targets(
        Target(f"{title}, median", table.get_median(OUTBOX, MEDIAN), 1.5, at_most=True, unit=" ms")
    )


def emit(run: Run) -> None:
    run_case = partial(costs.measure_write_cost, run, costs.create_paused_outbox(run))
    emit_case, insert_case = "`outbox_emit`", "INSERT into the textbook table"
    cases = {
        emit_case: partial(
            run_case, costs.ONE_EMIT, relays.build_emit_statement(workload.SAMPLE_RANGE), emits=True
        ),
        insert_case: partial(
            run_case, costs.ONE_INSERT, relays.build_insert_statement(workload.SAMPLE_RANGE), emits=False
        ),
    }
    table = run.compare("Server time", cases, repeats=5)
    single, bulk = (
        compute_ratio(table.get_median(insert_case, column), table.get_median(emit_case, column))
        for column in (ADDED, BULK)
    )
    run.add_targets(
        Target("One emit, times cheaper than an INSERT", single, 1.5, 2),
        Target("Emits in bulk, times cheaper than INSERT … SELECT", bulk, 1.5, 2.5),
    )


def build_panels(results: Mapping[str, Result]) -> list[Panel]:
    specifications = [
        ("drain", 0, RATE, "Backlog drain, events/s (more is better)"),
        ("drain", 0, CPU, "Relay's CPU for an event, µs (less is better)"),
        ("writers", 0, END_TO_END, "8 writers, end to end, events/s (more is better)"),
        ("latency", 1, MEDIAN, "Emit to consumer at 200/s, median, ms (less is better)"),
    ]
    found = [
        Panel(title, results[part].tables[number], column)
        for part, number, column, title in specifications
        if part in results and number < len(results[part].tables)
    ]
    return [panel for panel in found if panel.bars]
