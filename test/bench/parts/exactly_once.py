"""What Kafka's transactions cost."""

from functools import partial

from bench import measures
from bench.environment import Run
from bench.measures import MEDIAN, RATE
from bench.relays import Outbox
from bench.results import Measurement, Target

AT_LEAST_ONCE, EXACTLY_ONCE = "`at_least_once`", "`exactly_once`"


def exactly_once(run: Run) -> None:
    outboxes = {name: Outbox(run, delivery=name.strip("`")) for name in (AT_LEAST_ONCE, EXACTLY_ONCE)}

    def drain(outbox: Outbox) -> Measurement:
        return measures.measure_drain(outbox, run.scale_count(1_000_000))

    drains = run.compare(
        "Draining a backlog", {name: partial(drain, each) for name, each in outboxes.items()}
    )
    cases = {name: partial(measures.measure_latency, run, each, seconds=2) for name, each in outboxes.items()}
    latencies = run.compare("Emit to a `read_committed` consumer at 200/s", cases)
    share = 100 * drains.get_median(EXACTLY_ONCE, RATE) / drains.get_median(AT_LEAST_ONCE, RATE)
    run.add_targets(
        Target(f"Drain, against {AT_LEAST_ONCE}", share, 50, unit="%"),
        Target("Median latency", latencies.get_median(EXACTLY_ONCE, MEDIAN), 15, at_most=True, unit=" ms"),
    )
