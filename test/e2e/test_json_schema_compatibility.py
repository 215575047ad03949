"""A new version of a JSON Schema is accepted only if it is certain to be compatible."""

import json
from collections import Counter

import pytest
from json_schemas import DRAFT_7, Generator, applied_in_place
from jsonschema.validators import validator_for
from psycopg.errors import IntegrityConstraintViolation, ProgramLimitExceeded

REGISTER = "SELECT outbox_register_schema('Happened', %s::jsonb, compatibility => %s)"
STRING, INTEGER, NUMBER, NULL = ({"type": name} for name in ("string", "integer", "number", "null"))


@pytest.fixture
def session(empty_db):
    return empty_db.install().connect()


def refusal(session, old, new, compatibility):
    """Why new cannot follow old, or None."""
    with session.transaction(force_rollback=True):
        session.execute(REGISTER, [json.dumps(old), "none"])
        try:
            session.execute(REGISTER, [json.dumps(new), compatibility])
        except (IntegrityConstraintViolation, ProgramLimitExceeded) as error:
            return str(error)
    return None


def holding(required="", **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


def closed(schema):
    return schema | {"additionalProperties": False}


def tagged(*tags):
    return {"oneOf": [holding("kind", kind={"const": tag}, **{tag: STRING}) for tag in tags]}


def tree(value):
    return holding(value=value, children={"type": "array", "items": {"$ref": "#"}})


def pydantic(**address):
    """As Pydantic writes a model with an optional nested one."""
    field = {"anyOf": [{"$ref": "#/$defs/Address"}, NULL], "default": None}
    return holding(address=field) | {"title": "Order", "$defs": {"Address": holding("city", **address)}}


# The first of each pair accepts less, so the change is backward compatible and its reverse is not.
WIDENINGS = [
    (closed(holding(a=STRING)), closed(holding(a=STRING, b=STRING))),
    (holding("a b", a=STRING, b=STRING), holding("a", a=STRING)),
    (holding("a", a=STRING), holding(a=STRING)),
    (INTEGER, NUMBER),
    (STRING, {"type": ["string", "null"]}),
    (STRING, {"anyOf": [STRING, NULL]}),
    ({"enum": ["a", "b"]}, {"enum": ["b", "c", "a"]}),
    ({"enum": ["a", "b"]}, STRING),
    ({"minimum": 1}, {"minimum": 0.5}),
    ({"exclusiveMaximum": 5}, {"maximum": 5}),
    ({"multipleOf": 0.1}, {"multipleOf": 0.01}),
    ({"maxLength": 5}, {"maxLength": 6}),
    (STRING | {"pattern": "^a"}, STRING),
    ({"items": INTEGER, "uniqueItems": True}, {"items": INTEGER}),
    ({"additionalProperties": INTEGER}, {"additionalProperties": NUMBER}),
    (tagged("card", "cash"), tagged("card", "cash", "gift")),
    (tree(INTEGER), tree(NUMBER)),
    (pydantic(city=STRING | {"minLength": 1}), pydantic(city=STRING)),
]
HARMLESS = [
    (holding("a", a=STRING), holding("a", a=STRING, b=INTEGER)),
    (pydantic(city=STRING), pydantic(city=STRING, zip=STRING)),
    (STRING, STRING | {"description": "A name", "format": "email"}),
    (holding(a=STRING), holding(a={"$ref": "#/$defs/name"}) | {"$defs": {"name": STRING}}),
    (INTEGER | {"exclusiveMinimum": 0}, INTEGER | {"minimum": 1}),
    ({"$schema": DRAFT_7, "items": [STRING]}, {"prefixItems": [STRING]}),
]
BREAKING = [(STRING, INTEGER), ({"pattern": "^a"}, {"pattern": "^b"}), ({"const": 1}, {"const": 2})]


@pytest.mark.parametrize(
    ("changes", "backward", "forward"),
    [(WIDENINGS, True, False), (HARMLESS, True, True), (BREAKING, False, False)],
)
def test_the_manuals_table_of_changes(session, changes, backward, forward):
    modes = ("backward", "forward", "full")
    for old, new in changes:
        full = backward and forward
        assert [not refusal(session, old, new, mode) for mode in modes] == [backward, forward, full], (
            old,
            new,
        )
        assert [not refusal(session, new, old, mode) for mode in modes] == [forward, backward, full], (
            old,
            new,
        )


def test_a_refusal_names_the_path_and_the_rule(session):
    old, new = (holding(lines={"items": holding(price={"minimum": least})}) for least in (0, 1))
    assert 'At "/lines/*/price": minimum: is stricter.' in refusal(session, old, new, "backward")


def without_undeclared(payload, schemas, root):
    """The payload with only the properties that its schemas name."""
    parts = [part for part in schemas if isinstance(part, dict)]
    parts += [inner for part in parts for inner in applied_in_place(part, root, matches(payload, root))]
    if isinstance(payload, dict):
        declared = [part.get("properties", {}) for part in parts]
        names = {name for each in declared + [part.get("required", []) for part in parts] for name in each}
        return {
            name: without_undeclared(value, [each.get(name) for each in declared], root)
            for name, value in payload.items()
            if name in names
        }
    if isinstance(payload, list):
        return [
            without_undeclared(value, [item_schema(part, index) for part in parts], root)
            for index, value in enumerate(payload)
        ]
    return payload


def item_schema(schema, index):
    items = schema.get("items")
    prefix, rest = (items, schema.get("additionalItems")) if isinstance(items, list) else ([], items)
    prefix = schema.get("prefixItems", prefix)
    return prefix[index] if index < len(prefix) else rest


def matches(payload, root):
    return lambda branch: validator_for(root)(root).evolve(schema=branch).is_valid(payload)


@pytest.mark.parametrize("draft_7", [False, True], ids=["2020-12", "draft 7"])
def test_what_is_accepted_as_backward_compatible_accepts_the_old_payloads(session, draft_7):
    counts = Counter()
    for seed in range(500):
        generator = Generator(seed, draft_7)
        old = generator.schema()
        new = generator.changed(old)
        if refusal(session, old, new, "backward"):
            counts["refused"] += 1
            continue
        counts["accepted"] += 1
        writer, reader = validator_for(old)(old), validator_for(new)(new)
        for _ in range(20):
            payload = without_undeclared(generator.payload(old, old), [old], old)
            if writer.is_valid(payload) and without_undeclared(payload, [old], old) == payload:
                assert reader.is_valid(payload), "\n".join(map(json.dumps, [seed, old, new, payload]))
                counts["payloads"] += 1
    assert min(counts["refused"], counts["accepted"]) > 100 and counts["payloads"] > 2000, counts


def test_a_comparison_that_explodes_is_an_error(session):
    """Each of the old schema's 2^40 combinations would have to be tried."""
    choices = [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]
    old = {"type": "object", "allOf": choices}
    new = {"anyOf": [{"required": ["b39"]}, {"required": ["a39"]}]}
    assert "too complex to compare" in refusal(session, old, new, "backward")


def test_a_wide_schema_can_be_compared(session):
    fields = {f"field{n}": {"anyOf": [STRING | {"maxLength": n}, NULL]} for n in range(3000)}
    assert not refusal(session, holding(**fields), holding(**fields, more=STRING), "full")
