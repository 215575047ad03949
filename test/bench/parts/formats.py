"""The cost of the migration features: attached tables, and other relays' wire formats."""

from functools import partial

from bench import costs, measures, relays
from bench.costs import ADDED, BULK
from bench.environment import Case, Run
from bench.measures import MEGABYTES, RATE
from bench.parts.routes import ATTACH, EMIT, INSERT
from bench.relays import Outbox
from bench.results import Measurement, Target, compute_ratio

FORMATS = ["raw", "connect_json", "connect_json_schema", "cloudevents", "cloudevents_json"]


def _measure_attached_tables(run: Run) -> None:
    outbox = costs.create_paused_outbox(run)
    outbox.db.execute(relays.TEXTBOOK_TABLE.replace("textbook", "attached"))
    outbox.db.execute(ATTACH)
    run_case = partial(costs.measure_write_cost, run, outbox)

    def measure_attached() -> Measurement:
        outbox.db.execute("TRUNCATE attached")
        single_statement, bulk_statement = (
            each.replace("textbook", "attached") for each in (costs.ONE_INSERT, INSERT)
        )
        return run_case(single_statement, bulk_statement, emits=True)

    cases: dict[str, Case] = {
        "`outbox_emit`": partial(run_case, costs.ONE_EMIT, EMIT, emits=True),
        "INSERT": partial(run_case, costs.ONE_INSERT, INSERT, emits=False),
        "INSERT into an attached table": measure_attached,
    }
    table = run.compare("Server time", cases)
    for column, name in [(ADDED, "one INSERT"), (BULK, "an INSERT in bulk")]:
        emit, insert, both = (table.get_median(row, column) for row in cases)
        run.add_targets(
            Target(
                f"What attaching adds to {name}, in emits",
                compute_ratio(both - insert, emit),
                1.3,
                at_most=True,
            )
        )


def _measure_wire_formats(run: Run) -> None:
    def drain(outbox: Outbox) -> Measurement:
        return measures.measure_drain(outbox, run.scale_count(400_000))

    def create_outbox(format: str) -> Outbox:
        return Outbox(run, format=format, key_format=format if format.startswith("connect") else "raw")

    table = run.compare(
        "Draining, by `format`", {f"`{each}`": partial(drain, create_outbox(each)) for each in FORMATS}
    )
    for each in FORMATS[1:]:
        share = max(
            table.get_median(f"`{each}`", column) / table.get_median("`raw`", column)
            for column in (RATE, MEGABYTES)
        )
        run.add_targets(Target(f"`{each}` against `raw`, in events or bytes", 100 * share, 70, unit="%"))


def formats(run: Run) -> None:
    with run.catch_failure("attached tables"):
        _measure_attached_tables(run)
    _measure_wire_formats(run)
