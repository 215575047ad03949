"""What schemas add to an emit."""

from functools import partial

from bench import costs, relays
from bench.environment import Run
from bench.relays import Outbox
from bench.results import Measurement, Target, compute_ratio
from bench.workload import SAMPLE_RANGE, Shape

# Five fields of each: a value in SQL, its JSON schema and its Avro type.
FIELD_KINDS = {
    "count": ("n + {}", {"type": "integer", "minimum": 0}, "long"),
    "name": ("left(md5(n || '{}'), 8)", {"type": "string", "maxLength": 40}, "string"),
    "price": ("round(n / 7.0 + {}, 2)", {"type": "number"}, "double"),
    "flag": ("n % 7 > {}", {"type": "boolean"}, "boolean"),
}
FIELDS = {
    f"{kind}{i}": (sql.format(i), *types) for kind, (sql, *types) in FIELD_KINDS.items() for i in range(5)
}
RECORD = "jsonb_build_object({})".format(", ".join(f"'{name}', {field[0]}" for name, field in FIELDS.items()))
RECORD_BYTES = 360
JSON_SCHEMA = {
    "type": "object",
    "required": list(FIELDS),
    "additionalProperties": False,
    "properties": {name: field[1] for name, field in FIELDS.items()},
}
AVRO_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": n, "type": f[2]} for n, f in FIELDS.items()],
}
# An event type for each, with its format.
SCHEMAS = {
    "Json": (JSON_SCHEMA, "json"),
    "Avro": (AVRO_SCHEMA, "avro"),
    "JsonList": ({"type": "array", "items": JSON_SCHEMA}, "json"),
    "AvroList": ({"type": "array", "items": AVRO_SCHEMA}, "avro"),
    "Unique": ({"type": "array", "uniqueItems": True}, "json"),
}
PLAIN, OTHER_TYPE = "No schema", "No schema, beside types that have one"
VALIDATED, ENCODED = "JSON Schema", "Avro"
SIZES = {"10 kB, ns a byte": 10_000, "100 kB, ns a byte": 100_000, "900 kB, ns a byte": 900_000}


def _create_outbox(run: Run, shape: Shape, payload: str, registered: bool = True) -> Outbox:
    outbox = costs.create_paused_outbox(run, shape)
    outbox.db.execute(f"UPDATE samples SET payload = {payload}")
    outbox.db.execute("VACUUM (FULL, ANALYZE) samples")
    for event_type, (schema, format) in SCHEMAS.items() if registered else []:
        outbox.register(event_type, schema, format)
    return outbox


def _measure_emit_microseconds(outbox: Outbox, event_type: str, events: int) -> float:
    cost = costs.measure_bulk_cost(
        outbox, relays.build_emit_statement(SAMPLE_RANGE).replace("OrderPlaced", event_type), events
    )
    costs.verify_and_clear(outbox, events)
    return cost


def _measure_default_size(run: Run) -> None:
    without_schemas, with_schemas = (
        _create_outbox(run, Shape(), RECORD, registered) for registered in (False, True)
    )

    def run_case(outbox: Outbox, event_type: str) -> Measurement:
        return {costs.BULK: _measure_emit_microseconds(outbox, event_type, run.scale_count(90_000))}

    cases = {
        PLAIN: partial(run_case, without_schemas, "Free"),
        OTHER_TYPE: partial(run_case, with_schemas, "Free"),
        VALIDATED: partial(run_case, with_schemas, "Json"),
        ENCODED: partial(run_case, with_schemas, "Avro"),
    }
    table = run.compare(f"Emitting {len(FIELDS)} fields", cases, repeats=5)
    plain = table.get_median(PLAIN, costs.BULK)
    for name in (VALIDATED, ENCODED):
        extra = table.get_median(name, costs.BULK) - plain
        run.add_targets(
            Target(f"What {name} adds to an emit", extra, max(2, plain), at_most=True, unit=" µs")
        )
    percent = 100 * table.get_median(OTHER_TYPE, costs.BULK) / plain
    run.add_targets(
        Target("A type without a schema, against no schemas at all", percent, 105, at_most=True, unit="%")
    )


def _measure_large_payloads(run: Run) -> None:
    outboxes = {}
    for column, size in SIZES.items():
        records = f"(SELECT jsonb_agg({RECORD}) FROM generate_series(1, {size // RECORD_BYTES}) AS n)"
        outboxes[column] = _create_outbox(run, Shape(size=size), records)

    def measure_nanoseconds_per_byte(outbox: Outbox, event_type: str) -> float:
        size = outbox.db.fetch_value("SELECT octet_length(payload::text) FROM samples WHERE n = 0")
        return (
            1000
            * _measure_emit_microseconds(outbox, event_type, run.scale_count(9_000_000 / size))
            / int(size)
        )

    def run_case(event_type: str) -> Measurement:
        return {
            column: measure_nanoseconds_per_byte(outbox, event_type) for column, outbox in outboxes.items()
        }

    types = {PLAIN: "Free", VALIDATED: "JsonList", ENCODED: "AvroList", "`uniqueItems`": "Unique"}
    table = run.compare(
        "Emitting an array of such records", {name: partial(run_case, t) for name, t in types.items()}
    )
    smallest, *_, largest = SIZES
    for name in list(types)[1:]:
        growth = compute_ratio(table.get_median(name, largest), table.get_median(name, smallest))
        run.add_targets(Target(f"{name}, cost of a byte at 900 kB against 10 kB", growth, 2, at_most=True))


def contracts(run: Run) -> None:
    with run.catch_failure("the default size"):
        _measure_default_size(run)
    _measure_large_payloads(run)
