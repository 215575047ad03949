"""Held topics, and the administrative functions."""

from collections.abc import Callable
from functools import partial

from bench import measures, relays, workload
from bench.environment import Run
from bench.measures import MEDIAN, RATE, measure_elapsed
from bench.relays import DEFAULT_SHAPE, Outbox
from bench.results import Measurement, Table, Target, compute_ratio, format_number
from bench.topics import Topics
from harness.storage import wait_parked

SIZES = (10_000, 1_000_000)
PARK, UNPARK, REPLAY, ARCHIVE = "Parking", "Un-parking", "`outbox_replay`", "Archiving"
REPLAY_PARKED = f"{REPLAY} of events that were parked"
ARCHIVE_TABLE = "CREATE TABLE archive (LIKE outbox_log, archived_at timestamptz DEFAULT clock_timestamp())"
TIMEOUT_SECONDS = 300

Recorder = Callable[[str, float], None]


def enqueue_for_missing_topic(run: Run, outbox: Outbox, events: int) -> Topics:
    """Returns the topic, not yet created."""
    kind = run.env.generate_name()
    statement = relays.build_emit_statement(workload.SAMPLE_RANGE).replace("kind", f"'{kind}'")
    outbox.db.execute(workload.build_fill_block(statement, events, DEFAULT_SHAPE))
    return Topics(outbox.link.cluster, [outbox.get_topic_name(kind)], DEFAULT_SHAPE.partitions)


def park_events(run: Run, outbox: Outbox, events: int) -> tuple[Topics, float]:
    """Return the missing topic and the seconds taken. Pauses the outbox, so that nothing starts before it is timed."""
    missing = enqueue_for_missing_topic(run, outbox, events)
    seconds = measure_elapsed(outbox.resume) + measure_elapsed(
        lambda: wait_parked(outbox.db, events, TIMEOUT_SECONDS)
    )
    outbox.pause()
    return missing, seconds


def time_function_call(outbox: Outbox, function: str, expected: int) -> float:
    def check() -> None:
        affected = outbox.db.fetch_value(f"SELECT {function}")
        assert affected == expected, f"{function} gave {affected}, not {expected}"

    return measure_elapsed(check)


def time_delivery(topics: Topics, events: int) -> float:
    seconds = measure_elapsed(lambda: topics.wait(events))
    topics.verify(events)
    topics.delete_records()
    return seconds


def _held_and_replayed(run: Run, outbox: Outbox, events: int, record: Recorder) -> None:
    topics, seconds = park_events(run, outbox, events)
    record(PARK, seconds)
    run.callback(topics.create().delete)
    record(UNPARK, measure_elapsed(outbox.resume) + time_delivery(topics, events))
    outbox.db.wait_delivered()
    replay = f"outbox_replay('-infinity', topic => '{topics.names[0]}')"
    record(REPLAY_PARKED, time_function_call(outbox, replay, events) + time_delivery(topics, events))


def _replayed(run: Run, outbox: Outbox, events: int, record: Recorder) -> None:
    outbox.enqueue(events)
    outbox.resume()
    time_delivery(outbox.topics, events)
    outbox.db.wait_delivered()
    record(
        REPLAY,
        time_function_call(outbox, "outbox_replay('-infinity')", events)
        + time_delivery(outbox.topics, events),
    )


def _skipped_and_retried(run: Run, outbox: Outbox, events: int, record: Recorder) -> None:
    topics, _ = park_events(run, outbox, events)
    record("`outbox_skip`", time_function_call(outbox, f"outbox_skip('{topics.names[0]}')", events))
    run.callback(topics.create().delete)
    seconds = time_function_call(outbox, "outbox_retry(everything => true)", events) + measure_elapsed(
        outbox.resume
    )
    record("`outbox_retry`", seconds + time_delivery(topics, events))


def _discarded(run: Run, outbox: Outbox, events: int, record: Recorder) -> None:
    topics, _ = park_events(run, outbox, events)
    time_function_call(outbox, f"outbox_skip('{topics.names[0]}')", events)
    record("`outbox_discard`", time_function_call(outbox, "outbox_discard(everything => true)", events))


def _erased_and_archived(run: Run, outbox: Outbox, events: int, record: Recorder) -> None:
    db = outbox.db
    outbox.enqueue(events // 2)
    db.emit("order", "needle")
    outbox.enqueue(events - events // 2)
    outbox.resume()
    time_delivery(outbox.topics, events + 1)
    db.wait_delivered()
    record("`outbox_erase` of one key", time_function_call(outbox, "outbox_erase('order', 'needle')", 1))

    db.execute(ARCHIVE_TABLE)
    db.alter_outbox(archive="public.archive", retention="1 second")
    db.wait_for("SELECT NOT EXISTS (SELECT FROM outbox_log)", timeout=TIMEOUT_SECONDS)
    [(count, span)] = db.fetch_rows("SELECT count(*), max(archived_at) - min(archived_at) FROM archive")
    assert count == events, f"the archive has {count} of {events} events"
    record(ARCHIVE, span.total_seconds())


def _run_round(run: Run, table: Table, events: int, column: str) -> None:
    for scenario in [_held_and_replayed, _replayed, _skipped_and_retried, _discarded, _erased_and_archived]:
        with run.catch_failure(f"{scenario.__name__.strip('_').replace('_', ' ')}, {events} events"):
            outbox = Outbox(run)
            try:
                scenario(
                    run, outbox, events, lambda name, seconds: table.add(name, {column: events / seconds})
                )
            finally:
                run.server.drop_database(outbox.name)


def operations(run: Run) -> None:
    table = run.add_table("Operation")
    run.server.configure({"outbox.min_rotation_age": "500ms"})
    small_count, large_count = (run.scale_count(size, minimum=10) for size in SIZES)
    small, large = (f"{format_number(events)} events, events/s" for events in (small_count, large_count))
    for _ in run.get_rounds(2):
        _run_round(run, table, small_count, small)
    for _ in run.get_rounds(1):
        _run_round(run, table, large_count, large)

    for name in [REPLAY, REPLAY_PARKED, UNPARK, ARCHIVE]:
        run.add_targets(
            Target(
                f"{name}, {format_number(large_count)} events",
                table.get_median(name, large),
                200_000,
                unit="/s",
            )
        )
    growth = max(
        compute_ratio(table.get_median(name, small), table.get_median(name, large)) for name in table.rows
    )
    run.add_targets(
        Target("Worst cost of an event, the larger size against the smaller", growth, 1.5, 1, at_most=True)
    )


def held(run: Run) -> None:
    queued = run.scale_count(300_000)
    normal, with_held_topic = Outbox(run), Outbox(run)
    healthy_table = run.add_table("A healthy topic's event")
    name, column = f"Behind {format_number(queued)} events of a missing topic", "Seconds"
    missing = enqueue_for_missing_topic(run, with_held_topic, queued)
    with_held_topic.enqueue(1)
    # Parked rows fill shared buffers, files and WAL.
    measures.touch_memory(8 * queued * DEFAULT_SHAPE.size)
    healthy_table.add(
        name, {column: measure_elapsed(with_held_topic.resume) + time_delivery(with_held_topic.topics, 1)}
    )
    wait_parked(with_held_topic.db, queued, TIMEOUT_SECONDS)
    with_held_topic.pause()

    def drain(outbox: Outbox) -> Measurement:
        return measures.measure_drain(outbox, run.scale_count(500_000))

    # Emptying the outbox would lose what is parked.
    normal.keeps_events = with_held_topic.keeps_events = True
    outboxes = {"Nothing held": normal, "Beside the held topic": with_held_topic}
    drains = run.compare(
        "Draining a backlog", {name: partial(drain, each) for name, each in outboxes.items()}
    )
    cases = {name: partial(measures.measure_latency, run, each) for name, each in outboxes.items()}
    latencies = run.compare("Emit to consumer at 200/s", cases)

    def compute_percent(table: Table, column: str) -> float:
        before, after = (table.get_median(name, column) for name in outboxes)
        return 100 * after / before

    run.add_targets(
        Target(
            f"{healthy_table.title}, {name.lower()}",
            healthy_table.get_median(name, column),
            3,
            at_most=True,
            unit=" s",
        ),
        Target("Drain beside a held topic, against normal", compute_percent(drains, RATE), 80, unit="%"),
        Target(
            "Median latency beside it, against normal",
            compute_percent(latencies, MEDIAN),
            120,
            at_most=True,
            unit="%",
        ),
    )
    run.callback(missing.create().delete)
    with_held_topic.resume()
    missing.verify(queued)
