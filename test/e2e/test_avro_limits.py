"""Hostile Avro schemas and payloads end in a clear error, and never in a crash."""

import pytest
from avro_cases import array, decimal, decode, encode, fixed, record, register
from psycopg.errors import ProgramLimitExceeded, QueryCanceled


@pytest.fixture
def db(empty_db):
    return empty_db.install()


def nest(opening, core, closing, depth):
    return opening * depth + core + closing * depth


def register_text(db, schema):
    db.execute("SELECT outbox_register_schema('Happened', %s::jsonb, 'avro')", [schema])


def test_depth_of_a_schema(db):
    with pytest.raises(ProgramLimitExceeded, match="nested too deeply"):
        register_text(db, nest('{"type": "array", "items": ', '"int"', "}", 501))
    register_text(db, nest('{"type": "array", "items": ', '"int"', "}", 499))


def test_depth_of_a_payload(db):
    register(db, record(next=["null", "R"]))
    db.emit(payload=nest('{"next": ', "null", "}", 500))
    with pytest.raises(ProgramLimitExceeded, match="nested too deeply"):
        db.emit(payload=nest('{"next": ', "null", "}", 501))


def test_size_of_a_schema(db):
    with pytest.raises(ProgramLimitExceeded, match="too large"):
        register(db, {**record(), "doc": "x" * 2**20})


def test_a_default_that_contains_itself(db):
    with pytest.raises(ProgramLimitExceeded, match="no default contains itself"):
        register(db, record(again=("R", {})))


def doubling_defaults(levels):
    schema = record("R0", text=("string", "x"))
    for level in range(1, levels + 1):
        schema = record(f"R{level}", left=(schema, {}), right=(f"R{level - 1}", {}))
    return schema


def test_defaults_that_double_at_each_level(db):
    with pytest.raises(ProgramLimitExceeded, match="too complex"):
        register(db, doubling_defaults(60))


@pytest.mark.parametrize(
    ("items", "item"),
    [(doubling_defaults(15), {}), (decimal(4, 0, **fixed(2**31 - 1)), 1)],
    ids=["default", "fixed"],
)
def test_a_small_payload_cannot_grow_without_bound(db, items, item):
    register(db, array(items))
    with pytest.raises(ProgramLimitExceeded, match="too complex"):
        encode(db, [item] * 1000)


BACKTRACKING = record("A", next=["null", "A", record("B", next=["null", "A", "B"], tag="string")], tag="int")


def test_unions_that_backtrack_exponentially(db):
    register(db, BACKTRACKING)
    with pytest.raises(ProgramLimitExceeded, match="too complex"):
        db.emit(payload=nest('{"tag": true, "next": ', "null", "}", 60))


def test_encoding_can_be_cancelled(db):
    """A large payload earns so many steps that the cancel always comes first."""
    db.alter_outbox(max_event_size=60_000_000)
    register(db, record(tree=BACKTRACKING, padding="string"))
    tree = nest('{"tag": true, "next": ', "null", "}", 60)
    db.execute(
        "CREATE TABLE big AS SELECT jsonb_build_object('tree', %s::jsonb, 'padding', repeat('x', 5e7::int)) j",
        [tree],
    )
    db.execute("SET statement_timeout = '1s'")
    with pytest.raises(QueryCanceled):
        db.execute("SELECT outbox_emit('order', 1, 'Happened', j) FROM big")


def test_shared_records_are_compared_once(db):
    def doubling(leaf):
        schema = record("R0", n=leaf)
        for level in range(1, 60):
            schema = record(f"R{level}", left=schema, right=f"R{level - 1}")
        return schema

    register(db, doubling("int"))
    assert register(db, doubling("long"), "backward") == 2


def test_a_comparison_of_huge_unions(db):
    branches = [record(f"space{n}.R", **{f"f{n}": "int"}) for n in range(2500)]
    register(db, branches)
    with pytest.raises(ProgramLimitExceeded, match="too complex"):
        register(db, ["null", *branches], "backward")


def test_a_megabyte_is_within_the_limits(db):
    schema = array(record(id="long", price=decimal(40, 2), ratio="double", note=(["null", "string"], None)))
    register(db, schema)
    rows = [{"id": n, "price": 10**30, "ratio": 1 / 3} for n in range(11000)]
    assert decode(schema, encode(db, rows)) == [{**row, "note": None} for row in rows]
