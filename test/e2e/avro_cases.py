"""Random Avro schemas, payloads that fit them, and later versions of them."""

import copy
import json
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from io import BytesIO
from random import Random
from typing import Any
from uuid import UUID

import fastavro

from harness.database import Queries

Json = Any

PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]
LOGICAL_TYPES = {
    "uuid": "string",
    "date": "int",
    "time-millis": "int",
    "time-micros": "long",
    "timestamp-millis": "long",
    "timestamp-micros": "long",
    "local-timestamp-millis": "long",
    "local-timestamp-micros": "long",
}


def record(name: str = "R", /, **types: Json) -> Json:
    """A record schema. A tuple is a type and its default."""
    fields = [
        {
            "name": key,
            **(
                dict(zip(("type", "default"), spec, strict=True))
                if isinstance(spec, tuple)
                else {"type": spec}
            ),
        }
        for key, spec in types.items()
    ]
    return {"type": "record", "name": name, "fields": fields}


def array(items: Json) -> Json:
    return {"type": "array", "items": items}


def enum(*symbols: str, **attributes: Json) -> Json:
    return {"type": "enum", "name": "E", "symbols": list(symbols), **attributes}


def fixed(size: int, **attributes: Json) -> Json:
    return {"type": "fixed", "name": "F", "size": size, **attributes}


def logical(name: str) -> Json:
    return {"type": LOGICAL_TYPES.get(name, "long"), "logicalType": name}


def decimal(precision: int, scale: int, **attributes: Json) -> Json:
    return {"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale, **attributes}


def to_json(value: Json) -> str:
    """Like json.dumps, but a Decimal is a number with all its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(key)}:{to_json(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def register(db: Queries, schema: Json, compatibility: str = "none", event_type: str = "Happened") -> int:
    query = "SELECT outbox_register_schema(%s, %s::jsonb, 'avro', %s)"
    return int(db.fetch_value(query, [event_type, to_json(schema), compatibility]))


def encode(db: Queries, payload: Json, event_type: str = "Happened") -> bytes:
    """Emit a payload, and return the value that Kafka would get."""
    query = "SELECT outbox_emit('order', 1, %s, %s::jsonb)"
    event = db.fetch_value(query, [event_type, to_json(payload)])
    return bytes(db.fetch_value("SELECT value FROM outbox_preview(%s)", [event]))


def decode(schema: Json, value: bytes) -> Any:
    stream = BytesIO(value)
    result = fastavro.schemaless_reader(stream, schema)
    assert stream.read() == b"", "bytes are left over"
    return result


def places(value: Json) -> Iterator[tuple[Json, Any]]:
    """Every container inside a JSON value, with each of its keys or indexes."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


class Generator:
    """Generates one schema, then payloads or new versions of it. A payload never matches two branches of a union."""

    def __init__(self, random: Random, logical_types: bool = True) -> None:
        self.random = random
        self.logical_types = logical_types
        self.named: dict[str, Json] = {}
        self.decoded_defaults: dict[str, Any] = {}
        self.serial = 0
        self.schema = self._generate_record(depth=3)

    def _generate_name(self, prefix: str) -> str:
        self.serial += 1
        return f"{prefix}{'_' * self.random.randrange(3)}{self.serial}"

    def _define_type(self, kind: str, **attributes: Json) -> Json:
        name = self._generate_name(self.random.choice(["shop.T", "shop.old.T"]))
        self.named[name] = {**attributes, "type": kind, "name": name}
        return self.named[name]

    def _generate_record(self, depth: int) -> Json:
        schema = self._define_type("record", fields=[{"name": self._generate_name("tag"), "type": "boolean"}])
        for _ in range(self.random.choice([0, 2, 4, 6] if depth < 3 else [2, 5, 40])):
            schema["fields"].append(self._generate_field(depth - 1))
        if self.random.random() < 0.3:
            recursive_type = self.random.choice([["null", schema["name"]], array(schema["name"])])
            schema["fields"].append({"name": self._generate_name("again"), "type": recursive_type})
        return schema

    def _generate_field(self, depth: int) -> Json:
        field = {"name": self._generate_name(self.random.choice("abc")), "type": self._generate_type(depth)}
        first = field["type"][0] if isinstance(field["type"], list) else field["type"]
        if first in PRIMITIVES and first != "bytes" and self.random.random() < 0.5:
            field["default"], self.decoded_defaults[field["name"]] = self._generate_primitive(first)
        return field

    def _generate_type(self, depth: int) -> Json:
        choice = self.random.randrange(14 if depth > 0 else 10)
        if choice < 5 or (choice < 8 and not self.logical_types):
            return self.random.choice(PRIMITIVES)
        if choice < 7:
            return logical(self.random.choice(list(LOGICAL_TYPES)))
        if choice == 7:
            precision = self.random.choice([1, 4, 17, 18, 19, 38, 300])
            schema = decimal(precision, self.random.randint(0, precision))
            if self.random.random() < 0.5:
                return schema
            return self._define_type("fixed", **schema, size=precision // 2 + 1)
        if choice == 8:
            return self._define_type(
                "enum", symbols=[self._generate_name("S") for _ in range(self.random.randint(1, 70))]
            )
        if choice == 9:
            return self._define_type("fixed", size=self.random.randint(1, 5))
        if choice == 10:
            kind, key = self.random.choice([("array", "items"), ("map", "values")])
            return {"type": kind, key: self._generate_type(depth - 1)}
        return self._generate_union(depth) if choice > 11 else self._generate_record(depth)

    def _generate_union(self, depth: int) -> Json:
        scalar = self._generate_type(0)
        branches = [scalar, *(["null"] if scalar != "null" else [])]
        branches += [self._generate_record(depth - 1) for _ in range(self.random.randrange(3))]
        if self.random.random() < 0.3:
            branches.append(array(self._generate_type(depth - 1)))
        self.random.shuffle(branches)
        return branches

    def _generate_text(self) -> str:
        return "".join(self.random.choices('ab "\\\n/é€😀', k=self.random.choice([0, 1, 5, 70])))

    def _generate_primitive(self, kind: str) -> tuple[Json, Any]:
        random = self.random
        value: Json = None
        if kind in ("int", "long"):
            bound = 1 << random.choice([6, 14, 31] if kind == "int" else [6, 31, 53, 63])
            value = random.choice([-bound, bound - 1, random.randrange(-bound, bound)])
        elif kind in ("float", "double"):
            bound = 10 ** random.randint(1, 7 if kind == "float" else 20)
            value = Decimal(f"{random.randint(-bound, bound)}e{random.randint(-25, 25)}")
            return value, float(value) if kind == "double" else struct.unpack("f", struct.pack("f", value))[0]
        elif kind == "bytes":
            return self._generate_bytes(random.randrange(5))
        elif kind == "string":
            value = self._generate_text()
        elif kind == "boolean":
            value = random.random() < 0.5
        return value, value

    def _generate_bytes(self, size: int) -> tuple[Json, Any]:
        value = self.random.randbytes(size)
        if b"\0" in value or b"\\" in value or self.random.random() < 0.5:
            return "\\x" + value.hex(), value
        return value.decode("latin-1"), value

    def _generate_logical(self, schema: Json) -> tuple[Json, Any]:
        random, name = self.random, schema["logicalType"]
        if name == "decimal":
            bound = 10 ** random.randint(0, schema["precision"]) - 1
            unscaled = random.choice([bound, -bound, random.randint(-bound, bound)])
            number = Decimal(f"{unscaled}e-{schema['scale']}")
            return random.choice([number, str(number)]), number
        if name == "uuid":
            uuid = UUID(bytes=random.randbytes(16))
            return str(uuid), uuid

        timestamp = datetime(1, 1, 2) + timedelta(microseconds=random.randrange(9990 * 365 * 86400 * 10**6))
        truncated = timestamp - timedelta(
            microseconds=timestamp.microsecond % 1000 if name.endswith("millis") else 0
        )
        if name == "date":
            return timestamp.date().isoformat(), timestamp.date()
        if name.startswith("time-"):
            return timestamp.time().isoformat(), truncated.time()
        if name.startswith("local-"):
            return timestamp.isoformat(random.choice("T ")), truncated
        zone = timezone(timedelta(minutes=random.randint(-800, 800)))
        return timestamp.replace(tzinfo=UTC).astimezone(zone).isoformat(), truncated.replace(tzinfo=UTC)

    def payload(self, schema: Json = None, depth: int = 5) -> tuple[Json, Any]:
        """Return a payload, and the value that a reader is expected to decode."""
        schema = schema or self.schema
        if isinstance(schema, str):
            return (
                self.payload(self.named[schema], depth)
                if schema in self.named
                else self._generate_primitive(schema)
            )
        if isinstance(schema, list):
            return self.payload(self.random.choice(schema) if depth > 0 else "null", depth)
        if "logicalType" in schema:
            return self._generate_logical(schema)
        if schema["type"] == "enum":
            symbol = self.random.choice(schema["symbols"])
            return symbol, symbol
        if schema["type"] == "fixed":
            return self._generate_bytes(schema["size"])

        size = self.random.randrange(3) if depth > 2 else 0
        if schema["type"] == "array":
            items = [self.payload(schema["items"], depth - 1) for _ in range(size)]
            return [item[0] for item in items], [item[1] for item in items]
        if schema["type"] == "map":
            pairs = {self._generate_text(): self.payload(schema["values"], depth - 1) for _ in range(size)}
        else:
            pairs = {field["name"]: self.payload(field["type"], depth - 1) for field in schema["fields"]}
        absent = {
            key: self.decoded_defaults[key]
            for key in pairs
            if key in self.decoded_defaults and self.random.random() < 0.5
        }
        payload = {key: pair[0] for key, pair in pairs.items() if key not in absent}
        return payload, {key: pair[1] for key, pair in pairs.items()} | absent

    def next_version(self) -> Json:
        """The schema after a few changes, which may leave it invalid."""
        root = [copy.deepcopy(self.schema)]
        for _ in range(self.random.randint(1, 2)):
            nodes = [parent[key] for parent, key in places(root) if isinstance(parent[key], dict)]
            self._mutate_node(self.random.choice(nodes))
        return root[0]

    def _mutate_node(self, node: Json) -> None:
        random = self.random
        members = node.get("fields", node.get("symbols"))
        choice = random.randrange(4)
        if choice == 0 and "name" in node:
            old, node["name"] = (
                node["name"],
                random.choice([node["name"] + "x", node["name"].replace("shop", "sale")]),
            )
            node["aliases"] = random.choice([[old], [old], ["other"]])
        elif choice == 1 and members:
            members.pop(random.randrange(len(members)))
        elif "fields" in node:
            node["fields"].insert(random.randint(0, len(members)), self._generate_field(1))
        elif "symbols" in node:
            node["symbols"].append(self._generate_name("S"))
            if choice == 2:
                del node["symbols"][0]
                node["default"] = node["symbols"][0]
        elif "size" in node:
            node["size"] += 1
        else:
            key = next(key for key in ("items", "values", "type") if key in node)
            old, other = node[key], random.choice(PRIMITIVES)
            branches = old if isinstance(old, list) else [old]
            node[key] = random.choice([other, [other, *branches], branches[1:] or other, branches[0]])
            node.pop("default", None)
