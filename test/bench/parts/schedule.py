"""Scheduled events that become due while a million others wait."""

import time
from functools import partial

from bench import measures, workload
from bench.environment import Run
from bench.measures import MEDIAN, RATE, measure_elapsed
from bench.relays import Outbox
from bench.results import Measurement, Target

WAITING_EVENTS, BURST_EVENTS = 1_000_000, 100_000
STEADY_EVENTS, STEADY_INTERVAL = 500, "5.003 ms"
STEADY, BURST = "200 due each second", f"{BURST_EVENTS:,} due at once"
SECONDS = "Until the last is stored, s"

# The time allowed for scheduling events before they are due.
MIN_LEAD_SECONDS, LEAD_SECONDS_PER_EVENT = 0.5, 30e-6


def build_schedule_statement(deliver_at: str, source: str, payload: str = "payload") -> str:
    return f"SELECT outbox_schedule({deliver_at}, kind, key, 'OrderPlaced', {payload}) {source}"


def schedule_events(outbox: Outbox, deliver_at: str, event_count: int) -> None:
    statement = build_schedule_statement(deliver_at, workload.SAMPLE_RANGE)
    outbox.db.execute(workload.build_fill_block(statement, event_count, outbox.shape))


def choose_due_time(event_count: int) -> float:
    return time.time() + MIN_LEAD_SECONDS + event_count * LEAD_SECONDS_PER_EVENT


def sleep_until(due_time: float) -> None:
    remaining_seconds = due_time - time.time()
    assert remaining_seconds > 0, "the events were due before all were scheduled"
    time.sleep(remaining_seconds)


def measure_steady(run: Run, outbox: Outbox) -> Measurement:
    """Measure from each event's deliver_at until a consumer has it."""
    event_count = run.scale_count(STEADY_EVENTS, minimum=20)
    payload = "payload || jsonb_build_object('sent_at', (date_part('epoch', deliver_at) * 1e6)::bigint)"
    with outbox.topics.consuming(event_count) as finish:
        due_time = choose_due_time(event_count)
        source = (
            f"FROM (SELECT *, to_timestamp({due_time}) + n * interval '{STEADY_INTERVAL}' AS deliver_at "
            f"FROM samples WHERE n < {event_count}) events"
        )
        outbox.db.execute(build_schedule_statement("deliver_at", source, payload))
        sleep_until(due_time)
        delays = finish().delays
    outbox.topics.delete_records()
    return measures.compute_percentiles(delays)


def measure_burst(run: Run, outbox: Outbox) -> Measurement:
    """Measure from the events' deliver_at until the broker has them all."""
    event_count = run.scale_count(BURST_EVENTS)
    measures.touch_memory(2 * event_count * outbox.shape.size)
    due_time = choose_due_time(event_count)
    schedule_events(outbox, f"to_timestamp({due_time})", event_count)
    sleep_until(due_time)
    outbox.topics.wait(event_count)
    seconds = time.time() - due_time
    outbox.topics.verify(event_count)
    outbox.topics.delete_records()
    return {SECONDS: seconds, RATE: event_count / seconds}


def schedule(run: Run) -> None:
    outbox = Outbox(run)
    waiting_count = run.scale_count(WAITING_EVENTS)
    measures.set_fsync(outbox.db.server, False)
    seconds = measure_elapsed(
        partial(schedule_events, outbox, "now() + (1 + random() * 30) * interval '1 day'", waiting_count)
    )
    run.add_table("Scheduling, 1,000 a transaction").add("For random times", {RATE: waiting_count / seconds})
    outbox.db.execute("CHECKPOINT")
    measures.set_fsync(outbox.db.server, run.env.options.fsync)

    outbox.start()
    title = f"While {waiting_count:,} others wait"
    steady = run.compare(
        f"{title}: `deliver_at` to a consumer", {STEADY: partial(measure_steady, run, outbox)}
    )
    burst = run.compare(f"{title}: `deliver_at` to the broker", {BURST: partial(measure_burst, run, outbox)})
    outbox.pause()
    run.add_targets(
        Target(
            "Median delay of a due event", steady.get_median(STEADY, MEDIAN), 10, at_most=True, unit=" ms"
        ),
        Target(BURST, burst.get_median(BURST, SECONDS), 1, at_most=True, unit=" s"),
    )
