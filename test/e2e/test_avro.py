"""JSON payloads reach consumers as Avro, or are refused with a path and a rule."""

import math
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from random import Random
from uuid import UUID

import psycopg
import pytest
from avro_cases import (
    Generator,
    array,
    decimal,
    decode,
    encode,
    enum,
    fixed,
    logical,
    record,
    register,
    to_json,
)

from harness.cache import CHECKOUT

ID = "0193f6a2-7c1e-7000-8000-00000000002a"
MICROS = logical("timestamp-micros")
SAME_FIELDS = [record("shop.Sale", id="int"), record("shop.Refund", id="int")]


@pytest.fixture
def db(empty_db):
    return empty_db.install()


def whole_message(error):
    return " | ".join(
        filter(None, [error.diag.message_primary, error.diag.message_detail, error.diag.message_hint])
    )


@pytest.mark.parametrize("seed", range(3))
def test_fastavro_reads_back_what_was_emitted(db, seed):
    for case in range(60):
        generator = Generator(Random(f"{seed}.{case}"))
        register(db, generator.schema, event_type=f"T{case}")
        for _ in range(4):
            payload, expected = generator.payload()
            assert decode(generator.schema, encode(db, payload, f"T{case}")) == expected, case


def test_kafka_gets_framed_avro_and_select_shows_json(empty_db, kafka):
    db = empty_db.install(kafka)
    kafka.create_topic("outbox.event.order")
    schema = record(id="long", note=(["null", "string"], None))
    db.execute("SELECT outbox_register_schema('Happened', %s, 'avro', registry_id => 258)", [to_json(schema)])
    db.emit(payload={"id": 42})

    [sent] = kafka.read_records("outbox.event.order", count=1)
    assert sent.value[:5] == b"\0\0\0\1\2"
    assert decode(schema, sent.value[5:]) == {"id": 42, "note": None}
    assert sent.headers["schema_version"] == b"1"
    assert db.fetch_value("SELECT payload FROM outbox_log") == {"id": 42}


def test_the_manuals_example(db):
    [example] = re.findall(r"```sql\n(.*?)```", (CHECKOUT / "docs/avro.md").read_text(), re.DOTALL)
    db.execute(example)
    assert db.fetch_value("SELECT value FROM outbox_log, outbox_preview(id)").startswith(b"\x54\x04\x03\xde")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "America/St_Johns"])
def test_rows_from_to_jsonb_do_not_depend_on_settings(db, zone):
    columns = {
        "at": (
            MICROS,
            "timestamptz '2025-01-31 13:45:00.25Z'",
            datetime(2025, 1, 31, 13, 45, 0, 250000, UTC),
        ),
        "old": (MICROS, "timestamptz '1800-01-01 00:00Z'", datetime(1800, 1, 1, tzinfo=UTC)),
        "naive": (MICROS, "timestamp '2025-01-02 03:04'", datetime(2025, 1, 2, 3, 4, tzinfo=UTC)),
        "wall": (
            logical("local-timestamp-millis"),
            "timestamp '2025-01-02 03:04'",
            datetime(2025, 1, 2, 3, 4),
        ),
        "day": (logical("date"), "date '2024-02-29'", date(2024, 2, 29)),
        "clock": (logical("time-micros"), "time '23:59:59.999999'", time(23, 59, 59, 999999)),
        "id": (logical("uuid"), f"uuid '{ID}'", UUID(ID)),
        "price": (decimal(6, 2), "-9.9", Decimal("-9.90")),
        "raw": ("bytes", r"bytea '\x00ff5c'", b"\x00\xff\\"),
        "ratio": ("double", "float8 '-Infinity'", -math.inf),
    }
    schema = record(**{name: column[0] for name, column in columns.items()})
    register(db, schema)
    db.execute(f"SET timezone = '{zone}'; SET datestyle = 'SQL, DMY'")
    row = ", ".join(f'{column[1]} AS "{name}"' for name, column in columns.items())
    payload = db.fetch_value(f"SELECT to_jsonb(r) FROM (SELECT {row}) r")
    assert decode(schema, encode(db, payload)) == {name: column[2] for name, column in columns.items()}


def test_text_is_sent_as_utf8_from_any_database(server):
    db = server.create_database("latin", "ENCODING 'LATIN9' LOCALE 'C' TEMPLATE template0").install()
    schema = record(names={"type": "map", "values": "string"}, raw="bytes", unit=("string", "€"))
    register(db, schema)
    value = encode(db, {"names": {"é": "€5"}, "raw": "ÿ"})
    assert decode(schema, value) == {"names": {"é": "€5"}, "raw": b"\xff", "unit": "€"}


# A type, a value, and the encoding: in hexadecimal, or as the long that it holds.
ENCODINGS = [
    ("int", Decimal("1.0"), 1),
    ("long", Decimal("5e3"), 5000),
    ("long", Decimal("7." + "0" * 100), 7),
    ("float", Decimal("7.038531e-26"), "fd43ae15"),
    ("float", Decimal("16777217.000000001"), "0100804b"),
    ("double", "NaN", "000000000000f87f"),
    ("double", Decimal("1e-400"), "0000000000000000"),
    (decimal(4, 2), Decimal("1.28"), "040080"),
    (decimal(4, 2), Decimal("-1.280"), "0280"),
    (decimal(4, 2), "-0.00", "0200"),
    (decimal(4, 2), "+.5", "0232"),
    (decimal(4, 2), "0e99999999999999999999", "0200"),
    (decimal(4, 0, **fixed(3)), -2, "fffffe"),
    (decimal(1000, 0), Decimal("-" + "9" * 1000), "c006" + (1 - 10**1000).to_bytes(416, signed=True).hex()),
    (fixed(16, logicalType="uuid"), ID.upper(), ID.replace("-", "")),
    (logical("date"), "0001-12-31 BC", -719163),
    (logical("date"), "10000-01-01", 2932897),
    (logical("date"), 20000, 20000),
    (logical("time-millis"), "00:01", 60000),
    (MICROS, "1970-01-01t00:00:01z", 10**6),
    (MICROS, "1970-01-01 01:00:00+01", 0),
    (MICROS, "1970-01-01 01:30:00 +0130", 0),
    (MICROS, "1969-12-31T23:59:60Z", 0),
    (MICROS, "0001-12-31T23:59:59+00:00 BC", -62135596801 * 10**6),
    (logical("timestamp-millis"), "1969-12-31T23:59:59.9999Z", -1),
    (logical("timestamp-nanos"), "1677-09-21T00:12:43.145224192Z", -(2**63)),
    (logical("local-timestamp-nanos"), "2262-04-11T23:47:16.854775807", 2**63 - 1),
    ({"type": "string", "logicalType": "date"}, "x", "0278"),
    ({"type": "int", "logicalType": "unheard-of"}, 1, 1),
    (["float", "double", "long"], 1, "0402"),
    (["float", "double", "long"], 0.5, "02000000000000e03f"),
    (["int", "long"], 2**31, "028080808010"),
    (["bytes", "string"], "a", "020261"),
    ([enum("A"), "string"], "B", "020242"),
    (["null", "string"], {"string": "a"}, "020261"),
    (SAME_FIELDS, {"shop.Refund": {"id": 1}}, "0202"),
    (["int", {"type": "map", "values": "int"}], {"int": 1}, "020206696e740200"),
    (record("S", a=["int", "null"]), {}, "02"),
    (record("S", a=(["double", "int"], 0)), {}, "000000000000000000"),
    (record("S", a=(["null", "int"], 1)), {}, "0202"),
    (record("S", a=(record("T", b=("int", 3)), {})), {}, "06"),
    (record("S", a=("bytes", "\\ÿ"), b=(decimal(4, 2), "\1"), c=(decimal(4, 2), 0)), {}, "045cff02010200"),
    (record("a.S", x=fixed(1), y="F", z={"type": "a.F"}), {"x": "a", "y": "b", "z": "c"}, "616263"),
]


def test_encodings(db):
    for case, (kind, value, expected) in enumerate(ENCODINGS):
        register(db, record(v=kind), event_type=f"T{case}")
        encoded = encode(db, {"v": value}, f"T{case}")
        assert (encoded.hex() if isinstance(expected, str) else decode("long", encoded)) == expected, (
            kind,
            value,
        )


PLACED, CANCELLED = record("shop.Placed", id="int"), record("shop.Cancelled", id="int")
WITH_REASON = record("shop.Cancelled", id="int", reason=(["null", "string"], None))
INT_MAP = {"type": "map", "values": "int"}

# An event type, a schema, a payload, and the encoding in hexadecimal. A branch's index is doubled in it.
BRANCH_CHOICES = {
    "short name": ("Cancelled", [PLACED, CANCELLED], {"id": 1}, "0202"),
    "full name": ("shop.Cancelled", [PLACED, CANCELLED], {"id": 1}, "0202"),
    "event type before exact match": ("Cancelled", [PLACED, WITH_REASON], {"id": 1}, "020200"),
    "event type in a field": ("Cancelled", record(event=[PLACED, CANCELLED]), {"event": {"id": 1}}, "0202"),
    "event type only once": ("Order", record("Order", part=["Order", PLACED]), {"part": {"id": 1}}, "0202"),
    "wrapper before event type": ("Cancelled", [PLACED, CANCELLED], {"shop.Placed": {"id": 1}}, "0002"),
    "wrapper by short name": ("Happened", [PLACED, CANCELLED], {"Cancelled": {"id": 1}}, "0202"),
    "wrapper before map": (
        "Happened",
        [INT_MAP | {"values": INT_MAP}, PLACED],
        {"shop.Placed": {"id": 1}},
        "0202",
    ),
    "field before wrapper": (
        "Happened",
        ["null", record("N", N=["null", "N"])],
        {"N": {"N": None}},
        "020200",
    ),
    "exact match": ("Happened", [WITH_REASON, PLACED], {"id": 1}, "0202"),
    "only match": ("Happened", [record("Other", n="int"), WITH_REASON], {"id": 1}, "020200"),
    "ambiguity in a branch that fails": (
        "Happened",
        [record("A", x=[PLACED, CANCELLED], tag="int"), record("B", x="shop.Placed", tag="boolean")],
        {"x": {"id": 1}, "tag": True},
        "020201",
    ),
}


@pytest.mark.parametrize("choice", BRANCH_CHOICES)
def test_choice_of_a_unions_branch(db, choice):
    event_type, schema, payload, expected = BRANCH_CHOICES[choice]
    register(db, schema, event_type=event_type)
    assert encode(db, payload, event_type).hex() == expected


# A logical type, the name of its branch, and a string that it accepts.
LOGICAL_STRINGS = {
    "decimal": (decimal(6, 2), "bytes", "007"),
    "fixed decimal": (fixed(4, logicalType="decimal", precision=6, scale=2), "F", "007"),
    "fixed uuid": (fixed(16, logicalType="uuid"), "F", ID),
    "date": (logical("date"), "int", "2025-01-31"),
    "timestamp": (MICROS, "long", "2025-01-31T13:45:00+01:00"),
}


@pytest.mark.parametrize("case", LOGICAL_STRINGS)
def test_a_string_prefers_a_string_branch_to_a_logical_type(db, case):
    logical_type, branch_name, text = LOGICAL_STRINGS[case]
    register(db, [logical_type, "string"])
    assert encode(db, text) == encode(db, {"string": text}) == bytes([2, 2 * len(text)]) + text.encode()
    assert encode(db, {branch_name: text})[0] == 0

    register(db, [logical_type, "null"], event_type="WithoutString")
    assert encode(db, text, "WithoutString") == encode(db, {branch_name: text})


def test_a_string_branch_leaves_numbers_and_defaults_to_a_decimal(db):
    schema = record(price=([decimal(6, 2), "string"], "d"))
    register(db, schema)
    assert decode(schema, encode(db, {"price": 7})) == {"price": Decimal("7.00")}
    assert decode(schema, encode(db, {})) == {"price": Decimal("1.00")}


# A union, a value that fits two of its branches, and the name of the second.
AMBIGUITIES = {
    "two exact records": ([PLACED, CANCELLED], {"id": 1}, "shop.Cancelled"),
    "two inexact records": ([record("A", id="int", n=("int", 0)), WITH_REASON], {"id": 1}, "shop.Cancelled"),
    "record and map": ([PLACED, INT_MAP], {"id": 1}, "map"),
    "two enums": ([enum("A"), enum("A", name="Other")], "A", "Other"),
    "two fixed types": ([fixed(1), fixed(1, name="Other")], "a", "Other"),
    "timestamp and double": (["double", MICROS], 5, "double"),
    "date and timestamp": ([logical("date"), MICROS], 5, "long"),
}


@pytest.mark.parametrize("ambiguity", AMBIGUITIES)
def test_a_value_that_fits_two_branches_needs_a_wrapper(db, ambiguity):
    union, value, name = AMBIGUITIES[ambiguity]
    register(db, ["null", record(v=union), record("Unrelated", n="int")])
    with pytest.raises(psycopg.errors.CheckViolation, match=f'At "/v": matches both .*{{"{name}": '):
        encode(db, {"v": value})
    index = 0 if name == "double" else 1
    assert encode(db, {"v": {name: value}})[:2] == bytes([2, 2 * index])


def test_an_ambiguity_does_not_send_the_value_to_another_outer_branch(db):
    register(db, [record("A", x=[PLACED, CANCELLED]), record("B", x="shop.Placed", n=("int", 0))])
    with pytest.raises(psycopg.errors.CheckViolation, match='At "/x": matches both'):
        encode(db, {"x": {"id": 1}})


def test_a_payload_must_fit_the_record_that_its_event_type_names(db):
    register(db, [PLACED, record("shop.Cancelled", id="int", reason="string")], event_type="Cancelled")
    with pytest.raises(psycopg.errors.CheckViolation, match='At "/reason": required field is missing'):
        encode(db, {"id": 1}, "Cancelled")


@pytest.mark.parametrize("size", [0, 3, 64, 9000])
def test_confluent_framing_omits_the_length_of_top_level_bytes_only(db, size):
    for schema, payload, expected in [
        ("bytes", "\\x" + "ff" * size, b"\xff" * size),
        (decimal(4, 2), 9.9, b"\x03\xde"),
        ("string", "ab", b"\x04ab"),
        (["null", "bytes"], "ab", b"\x02\x04ab"),
    ]:
        db.execute("SELECT outbox_register_schema('Happened', %s, 'avro', 'none', 258)", [to_json(schema)])
        assert encode(db, payload) == b"\0\0\0\1\2" + expected, schema


# A type, a value, the path below the value, and the rule.
VIOLATIONS = [
    ("long", "secret", "", "expected long, found string"),
    ("boolean", "true", "", "expected boolean, found string"),
    ("string", None, "", "expected string, found null"),
    ("double", "secret", "", "expected double, found string"),
    *[("int", value, "", "whole number in the range of int") for value in (2**31, -(2**31) - 1, 0.5)],
    *[("long", value, "", "range of long") for value in (2**63, -(2**63) - 1, 1e30, Decimal("1e9999"))],
    ("float", 1e39, "", "out of the range of float"),
    ("double", Decimal("1e309"), "", "out of the range of double"),
    *[("bytes", value, "", "pairs of hexadecimal digits") for value in ("\\x0", "\\xzz", "a\\000", "€")],
    (fixed(2), "secret", "", "exactly 2 bytes"),
    (enum("A", default="A"), "secret", "", "not a symbol of the enum E"),
    (decimal(4, 2), 1.234, "", "more than 2 digits after the decimal point"),
    *[(decimal(4, 2), value, "", "too large") for value in (100, -100, "1e99999999999999999999")],
    *[
        (decimal(4, 2), value, "", "expected a decimal number")
        for value in ("", ".", "NaN", "1.2.3", "1e", "1e1x")
    ],
    *[
        (logical("uuid"), value, "", "expected a uuid")
        for value in ("secret", ID[:-1] + "g", ID.replace("-", "0"))
    ],
    *[
        (logical("date"), value, "", "YYYY-MM-DD")
        for value in ("2023-02-29", "2025-13-01", "2025-00-01", "25-01-01", "9999999-01-01", "infinity", "")
    ],
    *[
        (logical("time-millis"), value, "", "HH:MM:SS")
        for value in ("24:00:00", "23:59:60", "10:00+01", "10:00:00.")
    ],
    *[(logical("time-millis"), value, "", "out of the range") for value in (-1, 86400000)],
    *[(MICROS, value, "", "YYYY-MM-DDTHH") for value in ("now", "2025-01-01", "2025-01-01T10:00 CET")],
    (logical("local-timestamp-micros"), "2025-01-01T10:00:00Z", "", "without an offset"),
    (logical("timestamp-nanos"), "2262-04-11T23:47:16.854775808Z", "", "out of the range of timestamp-nanos"),
    (array("int"), [1, "secret"], "/1", "expected int"),
    ({"type": "map", "values": "int"}, {"a/~b": "secret"}, "/a~1~0b", "expected int"),
    (record("S", a="int"), {}, "/a", "required field is missing"),
    (record("S", a=("int", 0)), {"b": "secret"}, "/b", "not a field of the record S"),
    (record("S", a=("int", 0)), {"a": None}, "/a", "expected int, found null"),
    (["null", record("S", a="int")], {"a": "secret"}, "/a", "expected int"),
    (["null", "int"], "secret", "", "expected the union [null, int], found string"),
    (SAME_FIELDS, {"id": "secret"}, "", "for the union [shop.Sale, shop.Refund]"),
    (SAME_FIELDS, {"shop.Sale": {}}, "/shop.Sale/id", "required field is missing"),
]


def test_a_violation_names_its_path_and_rule_but_not_the_value(db):
    for case, (kind, value, path, rule) in enumerate(VIOLATIONS):
        register(db, record(v=kind), event_type=f"T{case}")
        with pytest.raises(psycopg.errors.CheckViolation) as caught:
            print("accepted:", kind, value, encode(db, {"v": value}, f"T{case}"))
        message = whole_message(caught.value)
        assert re.search(rf"/v{re.escape(path)}(?![/\w])", message), (kind, value)
        assert rule in message, (kind, value)
        assert "secret" not in message


BAD_SCHEMAS = [
    (5, "", "expected the name of a type"),
    ({}, "/type", "is required"),
    (record(a="integer"), "/fields/0/type", 'unknown type "integer"'),
    (record(a="array"), "/fields/0/type", "Write this type as an object"),
    (record(a="F", b=fixed(1)), "/fields/0/type", 'unknown type "F"'),
    (record(a=fixed(1), b=fixed(1)), "/fields/1/type/name", "already defined"),
    (record("int"), "/name", "already defined"),
    *[(record(name), "/name", "not a valid name") for name in ("", "1a", "a-b", "a.", "a..b", "é")],
    (record(**{"a.b": "int"}), "/fields/0/name", "not a valid name"),
    ({**record("x" * 200), "namespace": "y" * 200}, "/name", "longer than 255 bytes"),
    ({"type": "record", "name": "R"}, "/fields", "an array is required"),
    ({**record(), "fields": ["a"]}, "/fields/0", "expected an object"),
    ({**record(), "fields": [{"name": "a", "type": "int"}] * 2}, "/fields", '"a" appears twice'),
    ({**record(), "aliases": "a"}, "/aliases", "expected an array"),
    (enum("A", "A"), "/symbols", "appears twice"),
    (enum("A", default="B"), "/default", "not one of the symbols"),
    *[(fixed(size), "/size", "whole number") for size in (-1, 1.5, 2**31)],
    ({"type": "array"}, "/items", "is required"),
    (["null", ["int"]], "/1", "cannot contain a union"),
    (["long", MICROS], "/1", "has long twice"),
    ([record(a=["null", "R"]), "R"], "/1", "has R twice"),
    (decimal(1001, 0), "/precision", "from 1 to 1000"),
    (decimal(2, 3), "/scale", "from 0 to 2"),
    (decimal(5, 0, **fixed(2)), "/precision", "from 1 to 4"),
    ({"type": "bytes", "logicalType": "big-decimal"}, "/logicalType", "not supported"),
    (record(a=("string", None)), "/fields/0/default", "expected string, found null"),
    (record(a=(array("int"), ["x"])), "/fields/0/default/0", "expected int"),
    (record(a=(decimal(9, 2), "0.00")), "/fields/0/default", "unless it is a JSON number"),
]


def test_a_bad_schema_is_refused_with_its_path(db):
    for schema, path, reason in BAD_SCHEMAS:
        with pytest.raises(psycopg.errors.InvalidParameterValue) as caught:
            print("accepted:", schema, register(db, schema))
        assert f'at "{path}"' in whole_message(caught.value), schema
        assert reason in whole_message(caught.value), schema
