"""A reader that is accepted as compatible gets the values that were written, in fastavro and in Java."""

import copy
import re
from collections import Counter
from ctypes import c_float
from io import BytesIO
from random import Random
from uuid import UUID

import fastavro
import pytest
from avro_cases import (
    LOGICAL_TYPES,
    PRIMITIVES,
    Generator,
    array,
    decimal,
    encode,
    logical,
    places,
    record,
    register,
    to_json,
)
from java_readers import read_in_java
from psycopg import errors

RENAMED = "_renamed"
DEFAULT_SYMBOL = "UNKNOWN"
SCALARS = [*PRIMITIVES, *map(logical, LOGICAL_TYPES), decimal(4, 2), decimal(9, 2), decimal(9, 3)]
SCALARS += ["int", "long", "string", "bytes", logical("timestamp-millis"), decimal(9, 2)] * 2


class EvolutionGenerator:
    """Small schemas with many unions, logical types and equal short names, and changes to them."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.scalar_generator = Generator(self.random)
        self.name_count = 0

    def make_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def make_field(self, depth):
        field = {"name": self.make_name("f"), "type": self.make_type(depth)}
        if self.random.random() < 0.3:
            field |= {"type": "int", "default": 7}
        return field

    def make_record(self, depth):
        fields = [self.make_field(depth - 1) for _ in range(self.random.randint(1, 2))]
        return {"type": "record", "name": self.make_name("a.T"), "fields": fields}

    def make_type(self, depth):
        choice = self.random.randrange(12 if depth > 0 else 6)
        if choice < 4:
            return copy.deepcopy(self.random.choice(SCALARS))
        if choice == 4:
            return {"type": "enum", "name": self.make_name("a.E"), "symbols": ["A", "B"]}
        if choice == 5:
            return {"type": "fixed", "name": self.make_name("a.F"), "size": 2}
        if choice == 6:
            return array(self.make_type(depth - 1))
        if choice == 7:
            return self.make_record(depth)
        if choice < 10:
            return [self.make_type(0), self.make_type(0)]
        first = self.make_record(1)
        return [first, self.random.choice([first, self.make_record(1)]) | {"name": "b" + first["name"][1:]}]

    def make_next_version(self, schema):
        """The schema after one or two changes, which may leave it invalid."""
        changed = copy.deepcopy(schema)
        for _ in range(self.random.randint(1, 2)):
            nodes = [changed, *(parent[key] for parent, key in places(changed))]
            named = [each for each in nodes if isinstance(each, dict) and "name" in each]
            node = self.random.choice([each for each in named if not each["name"].endswith(RENAMED)])
            (self.change_named_type if "." in node["name"] else self.change_field)(node)
        return changed

    def change_named_type(self, node):
        choice = self.random.randrange(4)
        if choice == 0:
            node["name"] = "c" + node["name"][1:]
        elif choice == 1:
            node |= {"aliases": [node["name"]], "name": node["name"] + RENAMED}
        elif "symbols" in node:
            node |= {"symbols": ["B", DEFAULT_SYMBOL], "default": DEFAULT_SYMBOL}
        elif "fields" in node:
            field = self.make_field(0)
            first_name = node["fields"][0]["name"].removesuffix(RENAMED)
            if choice == 2:
                field |= {"name": first_name + RENAMED, "aliases": [first_name]}
            node["fields"].append(field)

    def change_field(self, field):
        choice = self.random.randrange(5)
        if choice == 0 or "default" in field:
            field |= {"aliases": [field["name"]], "name": field["name"] + RENAMED}
            return
        branches = field["type"] if isinstance(field["type"], list) else [field["type"], "null"]
        first, second = self.make_type(0), self.make_type(0)
        field["type"] = [first, [first, second], [first, *branches], branches[::-1]][choice - 1]

    def make_payload(self, schema):
        """A value in which every union's branch is named by a wrapper."""
        if isinstance(schema, list):
            branch = self.random.choice(schema)
            name = branch if isinstance(branch, str) else branch.get("name", branch["type"])
            return {name: self.make_payload(branch)}
        if isinstance(schema, dict) and "fields" in schema:
            return {field["name"]: self.make_payload(field["type"]) for field in schema["fields"]}
        if isinstance(schema, dict) and "items" in schema:
            return [self.make_payload(schema["items"])]
        # Avro lets a string read bytes, which is meaningful only for UTF-8.
        if schema == "bytes":
            return self.random.choice(["", "text"])
        return self.scalar_generator.payload(schema)[0]


def normalize(value):
    """A result of fastavro in the form that JavaReaders.java gives its own."""
    if isinstance(value, tuple):
        return (
            normalize(value[1]) | {"$name": value[0]} if isinstance(value[1], dict) else normalize(value[1])
        )
    if isinstance(value, dict):
        return {key: normalize(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normalize(item) for item in value]
    return str(value).encode() if isinstance(value, str | UUID) else value


def read_in_fastavro(writer, reader, value):
    try:
        return normalize(fastavro.schemaless_reader(BytesIO(value), writer, reader, return_record_name=True))
    except (fastavro.read.SchemaResolutionError, UnicodeDecodeError, KeyError) as error:
        return {"$error": repr(error)}


def is_rounded_integer(written, read):
    """True if read is the float or double nearest to an integer. Java's results are text."""
    if match := re.fullmatch(r"number (-?\d+) number (\S+)", f"{written} {read}"):
        written, read = int(match[1]), float(match[2])
    return (
        isinstance(written, int)
        and isinstance(read, float)
        and read in (float(written), c_float(written).value)
    )


def is_same_value(written, read, reader):
    """True if every field that both versions have is equal, under whichever name."""
    if isinstance(written, list) and isinstance(read, list):
        return all(is_same_value(*pair, reader) for pair in zip(written, read, strict=True))
    if is_rounded_integer(written, read):
        return True
    if not isinstance(written, dict) or not isinstance(read, dict):
        return written == read or read in (DEFAULT_SYMBOL, DEFAULT_SYMBOL.encode())
    if "$error" in written | read:
        return False
    name = written.get("$name")
    if name != read.get("$name", name) and f'"name":"{name}"' in to_json(reader):
        return False
    for key in read.keys() - {"$name"}:
        source = next(
            (each for each in (key, key + RENAMED, key.removesuffix(RENAMED)) if each in written), None
        )
        if source and not is_same_value(written[source], read[key], reader):
            return False
    return True


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 6))])
def test_compatible_reader_gets_the_written_values(empty_db, seed):
    session = empty_db.install().connect()
    outcomes, cases = Counter(), []
    for case in range(1000):
        generator = EvolutionGenerator(f"{seed}.{case}")
        old = record("a.Root", v=generator.make_type(1))
        new = generator.make_next_version(old)
        for writer, reader in (old, new), (new, old):
            try:
                with session.transaction(force_rollback=True):
                    register(session, writer)
                    values = [encode(session, generator.make_payload(writer)) for _ in range(3)]
                    register(session, reader, "backward")
            except (errors.InvalidParameterValue, errors.IntegrityConstraintViolation) as error:
                outcomes[type(error).__name__] += 1
            else:
                outcomes["compatible"] += 1
                cases += [{"writer": writer, "reader": reader, "value": value} for value in values]
    assert min(outcomes["compatible"], outcomes["IntegrityConstraintViolation"]) > 400, outcomes

    requests = [each for case in cases for each in (case | {"reader": case["writer"]}, case)]
    java = read_in_java("avro", [request | {"fast": fast} for fast in (False, True) for request in requests])
    results = {
        "fastavro": [read_in_fastavro(**request) for request in requests],
        "Java": java[: len(requests)],
        "Java's fast reader": java[len(requests) :],
    }
    mismatches = [
        (library, case, written, read)
        for library, decoded in results.items()
        for case, written, read in zip(cases, decoded[::2], decoded[1::2], strict=True)
        if not is_same_value(written, read, case["reader"])
    ]
    assert mismatches[:3] == [], f"{len(mismatches)} values differ"
