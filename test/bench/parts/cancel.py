"""outbox_cancel() of a million events, in each form that they can be stored in."""

from collections.abc import Callable

from bench.environment import Run
from bench.measures import RATE
from bench.parts.operations import park_events, time_function_call
from bench.parts.schedule import schedule_events
from bench.relays import Outbox
from bench.results import Target

EVENTS = 1_000_000
EMIT_SINGLY = """
DO $$ BEGIN
    SET synchronous_commit = off;
    FOR n IN 1..{event_count} LOOP
        PERFORM outbox_emit('order', n, 'OrderPlaced', jsonb_build_object('n', n, 'text', repeat('x', 220)));
        COMMIT;
    END LOOP;
    RESET synchronous_commit;
END $$
"""


def enqueue_in_bulk(run: Run, outbox: Outbox, event_count: int) -> None:
    outbox.enqueue(event_count)


def enqueue_singly(run: Run, outbox: Outbox, event_count: int) -> None:
    outbox.db.execute(EMIT_SINGLY.format(event_count=event_count))


def schedule_for_tomorrow(run: Run, outbox: Outbox, event_count: int) -> None:
    schedule_events(outbox, "now() + '1 day'", event_count)


def skip_parked(run: Run, outbox: Outbox, event_count: int) -> None:
    topics, _ = park_events(run, outbox, event_count)
    time_function_call(outbox, f"outbox_skip('{topics.names[0]}')", event_count)


# For each case: what stores the events, the view that lists them, and every how many are cancelled.
CASES: dict[str, tuple[Callable[[Run, Outbox, int], object], str, int]] = {
    "Pending, emitted in bulk": (enqueue_in_bulk, "outbox_log", 1),
    "Every second one of those": (enqueue_in_bulk, "outbox_log", 2),
    "Pending, a transaction each": (enqueue_singly, "outbox_log", 1),
    "Parked": (park_events, "outbox_log", 1),
    "Scheduled": (schedule_for_tomorrow, "outbox_scheduled", 1),
    "Dead letters": (skip_parked, "outbox_dead_letters", 1),
}


def measure_case(run: Run, name: str, event_count: int) -> dict[str, float]:
    store_events, view, step = CASES[name]
    outbox = Outbox(run)
    try:
        store_events(run, outbox, event_count)
        outbox.db.execute(
            f"CREATE TABLE chosen AS SELECT array_agg(id) AS ids "
            f"FROM (SELECT id, row_number() OVER () AS n FROM {view}) events WHERE n % {step} = 0"
        )
        cancelled_count = event_count // step
        return {
            RATE: cancelled_count
            / time_function_call(outbox, "outbox_cancel(ids) FROM chosen", cancelled_count)
        }
    finally:
        run.server.drop_database(outbox.name)


def cancel(run: Run) -> None:
    event_count = run.scale_count(EVENTS, minimum=10)
    table = run.add_table(f"Cancelling, of {event_count:,} events")
    for _ in run.get_rounds(1):
        for name in CASES:
            table.add(name, measure_case(run, name, event_count))
    run.add_targets(
        *(
            Target(f"Cancelling: {name.lower()}", table.get_median(name, RATE), 200_000, unit="/s")
            for name in CASES
        )
    )
