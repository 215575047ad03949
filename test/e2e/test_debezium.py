"""The same tables feed a live Debezium and this extension, into the same topics. The records must be equal."""

import json
import os
import random
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import zip_longest

from psycopg.types.json import Jsonb

from harness import wait_until
from harness.debezium import SERVER_SETTINGS, Debezium

FORMATS = {"string": "raw", "binary": "raw", "json": "connect_json", "json_schema": "connect_json_schema"}
GENERATED_ROWS = 25
ALPHABET = "ab Z09\"\\/'{}[],:\t\n\r\b\f\x01\x1f\x7f\x80é€\u2028\ufffd\uffff\U00010000🤖\U0010ffff"


def text(rng):
    return "".join(rng.choices(ALPHABET, k=rng.randrange(12)))


def document(rng, depth=3):
    scalars = [text(rng), rng.randrange(-(10**20), 10**20), rng.random(), None, True]
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(scalars)
    children = [document(rng, depth - 1) for _ in range(rng.randrange(4))]
    return children if rng.random() < 0.4 else {text(rng): child for child in children}


def json_text(rng):
    return json.dumps([document(rng)], ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))


def integer(bits):
    return lambda rng: rng.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1)) >> rng.randrange(bits)


def decimal(digits, scale):
    return lambda rng: (
        f"{rng.randrange(-(10**digits) + 1, 10**digits) // 10 ** rng.randrange(digits)}e{-scale}"
    )


def moment(rng):
    return datetime(1900, 1, 1) + timedelta(microseconds=rng.randrange(200 * 365 * 86400 * 10**6))


def one_of(*values):
    return lambda rng: rng.choice(values)


def floating(rng):
    """Java 17 prints some numbers above this range with more digits than they need."""
    return f"{rng.randrange(-999, 999)}e{rng.randrange(-9, 6)}"


PAYLOADS = ["[1]", "[]", '"s"', '{"n":1e400}', "1" * 30, "1.10", '{"a":null}', "[" * 50 + "]" * 50, "null"]
UNICODE = ["", " ", "42", ALPHABET, "x" * 5000 + "🤖" * 3000]

# Each type's chosen values, and a maker of others.
TYPES = {
    "text": (UNICODE, text),
    "varchar(8000)": (UNICODE, text),
    "char(4)": (["a"], one_of("é", "abcd")),
    "citext": (["Ab"], text),
    "json": (PAYLOADS, json_text),
    "jsonb": (PAYLOADS, json_text),
    "xml": (["<a/>"], one_of("<a b='é'>c</a>")),
    "bytea": (
        ["", r"\x00", r"\x00ff", r"\xfbff3e"],
        lambda rng: r"\x" + rng.randbytes(rng.randrange(99)).hex(),
    ),
    "uuid": ([uuid.UUID(int=0)], lambda rng: uuid.UUID(int=rng.getrandbits(128))),
    "boolean": ([], one_of("true", "false")),
    "smallint": ([-32768, 0], integer(16)),
    "integer": ([2**31 - 1, 0], integer(32)),
    "bigint": ([-(2**63), 2**63 - 1], integer(64)),
    "real": (["NaN", "-Infinity", "0", "1e7", "9999999", "0.001", "0.0001"], floating),
    "float8": (["Infinity", "-0", "1e-300", "0.1", "100", "1.7976931348623157e308"], floating),
    "numeric(10,2)": (["0", "1.27", "1.28", "-1.28", "-1.29", "2.56", "-2.56", "NaN"], decimal(10, 2)),
    "numeric(40,12)": (["0", "0.000001", "0.0000001"], decimal(40, 12)),
    "numeric": (["0", "0.00", "100", "9.900"], decimal(30, 9)),
    "money": (["0", "-12.30"], one_of("1", "99.99")),
    "date": (["1970-01-01", "1969-12-31"], lambda rng: moment(rng).date()),
    "time": (["00:00"], lambda rng: moment(rng).time()),
    "time(3)": (["00:00"], lambda rng: moment(rng).time()),
    "timetz": (["01:02:03.5+02", "12:00:00-11"], lambda rng: f"{moment(rng).time()}+05:30"),
    "timestamp": (["epoch", "1969-12-31 23:59:59.999999"], moment),
    "timestamp(3)": (["1969-12-31 23:59:59.999"], moment),
    "timestamp(0)": ([], moment),
    "timestamptz": (["2027-01-02 03:04+02", "infinity", "-infinity", "12000-03-15", "0044-03-15 BC"], moment),
    "timestamptz(3)": (["epoch"], moment),
    "timestamptz(0)": ([], moment),
    "interval": (["0", "1 year 1 month 2 days 3.5 s"], lambda rng: f"{rng.randrange(-(10**6), 10**6)} s"),
    "inet": ([], one_of("10.0.0.1", "10.0.0.0/8")),
    "mood": ([], one_of("sad", "ok")),
    "price": (["3"], decimal(6, 2)),
    "integer[]": (["{}", "{1,NULL}"], one_of("{1,2,3}")),
    "text[]": ([r'{"a\"b\\c",NULL}'], one_of("{a,é}")),
}
DEFAULTS = [
    "text NOT NULL DEFAULT 'it''s'",
    "varchar(9) NOT NULL DEFAULT 'x'",
    "text NOT NULL DEFAULT md5('a')",
    "uuid NOT NULL DEFAULT gen_random_uuid()",
    "serial",
    "bigint GENERATED ALWAYS AS IDENTITY",
    "bigint NOT NULL DEFAULT 3",
    "integer DEFAULT -5",
    "boolean DEFAULT false",
    "float8 DEFAULT 1.5",
    "numeric(5,2) DEFAULT 1.5",
    "jsonb DEFAULT '{\"a\":1}'",
    "jsonb DEFAULT jsonb_build_object()",
    "bytea DEFAULT 'ab'",
    "mood DEFAULT 'ok'",
    "date DEFAULT CURRENT_DATE",
    "timestamp DEFAULT (now() AT TIME ZONE 'utc')",
    "timestamp(3) DEFAULT CURRENT_TIMESTAMP(3)",
    "timestamptz DEFAULT now()",
    "timestamptz DEFAULT '2020-01-01'",
]
TYPED = {f"t{number}": name for number, name in enumerate(TYPES)}
DEFAULTED = {f"d{number}": definition for number, definition in enumerate(DEFAULTS)}
KEYS = [
    "text NOT NULL",
    "varchar(8000)",
    "integer NOT NULL",
    "bigint",
    "uuid NOT NULL DEFAULT gen_random_uuid()",
]


@dataclass
class Case:
    """One connector and one outbox, with a table for each pair of a key and a payload type."""

    name: str
    key: str
    value: str
    shapes: list[tuple[str, str]]
    placed: dict[str, str] = field(default_factory=dict)
    router: dict[str, object] = field(default_factory=dict)
    mapping: dict[str, object] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=lambda: {"type_header": ""})


def placing(place, columns):
    """The same placement in the router's terms and in ours."""
    return {
        "placed": columns,
        "router": {
            "table.fields.additional.placement": ",".join(f"{c}:{place}:{c.upper()}" for c in columns)
        },
        "mapping": {"headers" if place == "header" else place: [{c.upper(): c} for c in columns]},
    }


def all_shapes(*payloads):
    return [(key, payload) for key in KEYS for payload in payloads]


STANDARD = [("text NOT NULL", "jsonb")]
CASES = [
    Case("Strings", "string", "string", all_shapes("json", "jsonb", "text")),
    Case("json", "json", "json", all_shapes("json", "jsonb", "text", "bytea")),
    Case("schemas", "json_schema", "json_schema", all_shapes("json NOT NULL", "jsonb", "text", "bytea")),
    Case("bytes", "binary", "binary", [("bytea NOT NULL", "bytea NOT NULL")]),
    Case("headers", "string", "json", STANDARD, **placing("header", TYPED)),
    Case("envelope", "json_schema", "json", STANDARD, **placing("envelope", TYPED)),
    Case("struct", "json", "json_schema", STANDARD, **placing("envelope", TYPED | DEFAULTED)),
    Case(
        "routed",
        "json",
        "json_schema",
        [("text NOT NULL", "text")],
        placed={"part": "integer DEFAULT (random() * 6)::int", "at": "timestamp DEFAULT clock_timestamp()"},
        router={
            "table.fields.additional.placement": "type:header:eventType,part:partition",
            "table.field.event.timestamp": "at",
            "route.tombstone.on.empty.payload": True,
        },
        mapping={"partition": "part", "timestamp": "at"},
        settings={"type_header": "eventType", "tombstones": True},
    ),
]


def column_values(definition, count, rng):
    """A NULL if it may be, the chosen values, and generated ones."""
    chosen, generate = TYPES[definition.split()[0]]
    values = [None] * ("NOT NULL" not in definition) + [str(value) for value in chosen]
    values += [str(generate(rng)) for _ in range(count - len(values))]
    rng.shuffle(values)
    return values


def fill(db, table, case, key, payload, rng):
    columns = {"aggregateid": key, "payload": payload, "type": "text"}
    columns |= {name: definition for name, definition in case.placed.items() if name in TYPED}
    count = GENERATED_ROWS * (4 if case.placed else 1)
    rows = zip(*(column_values(each, count, rng) for each in columns.values()), strict=True)
    with db.connect() as session, session.cursor() as cursor:
        cursor.executemany(
            f"INSERT INTO {table} (aggregatetype, {', '.join(columns)}) VALUES (%s{', %s' * len(columns)})",
            [(case.name, *row) for row in rows],
        )
    return count


def comparable(record, case):
    """Without a key any partition will do, and without a column for it the time is that of sending."""
    return {
        "partition": record.partition if record.key is not None else None,
        "timestamp": record.timestamp if "timestamp" in case.mapping else None,
        "key": record.key,
        "value": record.value,
        "headers": [header for header in record.header_list if not header[0].startswith("__debezium.")],
    }


def differences(kafka, case, count, debezium):
    topic = f"outbox.event.{case.name}"
    wait_until(
        lambda: debezium.check() and len(kafka.read_records(topic)) >= 2 * count,
        f"the records of {case.name}",
    )
    theirs, ours = {}, {}
    for record in kafka.read_records(topic):
        side = theirs if "__debezium.context.taskId" in record.headers else ours
        assert record.id not in side
        side[record.id] = comparable(record, case)
    assert ours.keys() == theirs.keys() and len(ours) == count

    for event, expected in theirs.items():
        for part, value in expected.items():
            if (got := ours[event][part]) != value:
                yield f"{case.name} {part}: {near_difference(value, got)} != {near_difference(got, value)}"


def near_difference(value, other):
    start = next(at for at, (a, b) in enumerate(zip_longest(repr(value), repr(other))) if a != b)
    return repr(value)[max(0, start - 40) : start + 40]


def test_records_equal_debeziums_byte_for_byte(new_server, kafka):
    rng = random.Random(os.environ.get("SEED", 1))
    server = new_server({**SERVER_SETTINGS, "max_replication_slots": 20, "max_wal_senders": 20})
    db = server.create_database().install(kafka, type_header="")
    db.execute("""CREATE EXTENSION citext; CREATE DOMAIN price AS numeric(6, 2);
                  CREATE TYPE mood AS ENUM ('ok'); ALTER TYPE mood ADD VALUE 'sad' BEFORE 'ok'""")
    db.execute("CREATE TABLE unused (id int PRIMARY KEY)")
    debezium = Debezium(db, kafka, table="public.unused")

    tables = []
    for case in CASES:
        name = case.name.lower()
        kafka.create_topic(f"outbox.event.{case.name}", partitions=7)
        prefix = debezium.add_connector(f"public.{name}_.*", case.key, case.value, case.router)
        db.create_outbox(
            kafka, f"to_{name}", key_format=FORMATS[case.key], format=FORMATS[case.value], **case.settings
        )
        for number, (key, payload) in enumerate(case.shapes):
            table = f"{name}_{number}"
            placed = "".join(f", {column} {definition}" for column, definition in case.placed.items())
            identity = ["uuid DEFAULT gen_random_uuid()", "bigserial", "text DEFAULT md5(random()::text)"]
            db.execute(f"""CREATE TABLE {table} (id {identity[min(number, 2)]} PRIMARY KEY, aggregatetype text,
                                                 aggregateid {key}, type text, payload {payload} {placed})""")
            mapping = case.mapping | {"schema_prefix": f"{prefix}.public.{table}", "id_prefix": ""}
            db.execute("SELECT outbox_attach(%s, %s, outbox => %s)", [table, Jsonb(mapping), f"to_{name}"])
            tables.append((table, case, key, payload))

    with debezium:
        counts = dict.fromkeys((case.name for case in CASES), 0)
        for table, case, key, payload in tables:
            counts[case.name] += fill(db, table, case, key, payload, rng)
        found = [line for case in CASES for line in differences(kafka, case, counts[case.name], debezium)]
    assert not found, f"{len(found)} differences, Debezium's first:\n" + "\n".join(found[:40])
