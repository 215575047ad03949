"""Every emit route, compared with the same route into the textbook table."""

import json
import statistics
from collections.abc import Callable
from functools import partial

from bench import costs, relays, workload
from bench.environment import Run
from bench.measures import measure_backend_cpu, measure_elapsed
from bench.relays import Outbox
from bench.results import SLOWDOWN, Measurement
from bench.workload import SAMPLE_RANGE, SAMPLES

OUTBOX, TEXTBOOK = "outbox, µs an event", "Textbook table, µs an event"

FORMS = """
CREATE TABLE forms AS
    SELECT n, kind, key, payload::json AS as_json, payload::text AS as_text,
           convert_to(payload::text, 'UTF8') AS as_bytes FROM samples;
ALTER TABLE forms ADD PRIMARY KEY (n);
CREATE TABLE attached (LIKE textbook INCLUDING ALL)"""
FORM_RANGE = SAMPLE_RANGE.replace("samples", "forms")
ATTACH = """SELECT outbox_attach('attached', '{"aggregate_type": {"value": "order"}}')"""
HEADERS = {"tenant": "acme", "source": "checkout", "traceparent": f"00-{'4bf92f35' * 4}-00f067aa0ba902b7-01"}
ORDER_SCHEMA = {
    "type": "object",
    "required": ["order_id", "status", "items"],
    "properties": {
        "order_id": {"type": "integer", "minimum": 0},
        "status": {"enum": ["new", "paid"]},
        "total": {"type": "number"},
        "items": {"type": "array", "items": {"type": "object", "required": ["sku", "quantity"]}},
    },
}
EMIT, INSERT = relays.build_emit_statement(SAMPLE_RANGE), relays.build_insert_statement(SAMPLE_RANGE)
INTO_OUTBOX = "outbox_log (aggregate_type, aggregate_id, event_type, payload)"

# Returns the microseconds per event of a statement that writes the given number of events.
Timer = Callable[[Outbox, str, int], float]


def time_in_one_transaction(outbox: Outbox, body: str, events: int) -> float:
    """body runs for each sample r."""
    block = f"""
        DO $$ DECLARE r samples; BEGIN
            FOR i IN 1..{events} LOOP
                SELECT * INTO r FROM samples WHERE n = i % {SAMPLES};
                {body};
            END LOOP;
        END $$"""
    return measure_backend_cpu(outbox.db, block) / events * 1e6


def time_in_one_statement(outbox: Outbox, statement: str, events: int) -> float:
    source = f"FROM (SELECT * FROM generate_series(0, {events // SAMPLES}), samples LIMIT {events}) AS s"
    block = f"DO $$ BEGIN {workload.to_plpgsql(statement.replace(SAMPLE_RANGE, source))}; END $$"
    return measure_backend_cpu(outbox.db, block) / events * 1e6


def time_copy(outbox: Outbox, target: str, events: int) -> float:
    file = outbox.db.server.directory / "events.copy"
    columns = "kind, key, 'OrderPlaced', payload" if target == INTO_OUTBOX else "key, 'OrderPlaced', payload"
    source = f"generate_series(0, {events // SAMPLES}), samples"
    outbox.db.execute(f"COPY (SELECT {columns} FROM {source} LIMIT {events}) TO '{file}'")
    return measure_backend_cpu(outbox.db, f"COPY {target} FROM '{file}'") / events * 1e6


def time_on_new_connections(outbox: Outbox, statement: str, events: int) -> float:
    """Return the median elapsed microseconds of a session's first statement, excluding the connection time."""

    def time_first_statement() -> float:
        with outbox.db.connect() as session:
            return measure_elapsed(lambda: session.execute(statement))

    return statistics.median(time_first_statement() for _ in range(events)) * 1e6


def routes(run: Run) -> None:
    plain, validated = costs.create_paused_outbox(run), costs.create_paused_outbox(run)
    plain.db.execute(FORMS)
    plain.db.execute("VACUUM (FREEZE, ANALYZE) forms")
    with run.catch_failure("attaching"):
        plain.db.execute(ATTACH)
    with run.catch_failure("registering a schema"):
        validated.register("OrderPlaced", ORDER_SCHEMA)

    def run_case(
        statement: str,
        baseline_statement: str = INSERT,
        timer: Timer = costs.measure_bulk_cost,
        base_count: int = 60_000,
        outbox: Outbox = plain,
    ) -> Measurement:
        events = run.scale_count(base_count)
        cost, baseline = timer(outbox, statement, events), timer(outbox, baseline_statement, events)
        plain.db.execute("TRUNCATE attached")
        costs.verify_and_clear(outbox, events)
        return {OUTBOX: cost, TEXTBOOK: baseline, SLOWDOWN: cost / baseline}

    def format_statements(template: str) -> tuple[str, str]:
        return template.format(costs.ONE_EMIT), template.format(costs.ONE_INSERT)

    parsed = relays.build_insert_statement(FORM_RANGE, "as_text::jsonb")
    released = "BEGIN {0}; EXCEPTION WHEN division_by_zero THEN NULL; END"
    rolled_back = "BEGIN {0}; RAISE division_by_zero; EXCEPTION WHEN division_by_zero THEN {0}; END"
    constant = "FROM (SELECT 'order' AS kind, '1' AS key, '{}'::jsonb AS payload) AS s"
    cases = {
        "jsonb": partial(run_case, EMIT),
        "json": partial(run_case, relays.build_emit_statement(FORM_RANGE, "as_json"), parsed),
        "text": partial(run_case, relays.build_emit_statement(FORM_RANGE, "as_text"), parsed),
        "bytes": partial(
            run_case, relays.build_emit_statement(FORM_RANGE, "as_bytes", function="outbox_emit_bytes")
        ),
        "INSERT": partial(
            run_case, f"INSERT INTO {INTO_OUTBOX} SELECT kind, key, 'OrderPlaced', payload {SAMPLE_RANGE}"
        ),
        "COPY": partial(run_case, INTO_OUTBOX, "textbook (aggregate_id, event_type, payload)", time_copy),
        "An attached table": partial(run_case, INSERT.replace("textbook", "attached")),
        "Three headers": partial(
            run_case, relays.build_emit_statement(SAMPLE_RANGE, extra_arguments=f", '{json.dumps(HEADERS)}'")
        ),
        "A JSON schema": partial(run_case, EMIT, outbox=validated),
        "One INSERT a transaction": partial(
            run_case,
            f"INSERT INTO {INTO_OUTBOX} VALUES (r.kind, r.key, 'OrderPlaced', r.payload)",
            costs.ONE_INSERT,
            costs.measure_added_cost,
            20_000,
        ),
        "A savepoint for each event": partial(
            run_case, *format_statements(released), time_in_one_transaction, 20_000
        ),
        "A rollback to a savepoint for each": partial(
            run_case, *format_statements(rolled_back), time_in_one_transaction, 10_000
        ),
        "A transaction that spills": partial(run_case, EMIT, INSERT, time_in_one_statement, 200_000),
        "The first emit of a connection": partial(
            run_case,
            relays.build_emit_statement(constant),
            relays.build_insert_statement(constant),
            time_on_new_connections,
            30,
        ),
    }
    run.compare("Server time by route", cases)
