"""Hostile schemas and payloads end in a clear error or an answer, and can be cancelled."""

import json

import psycopg
import pytest
from psycopg.errors import InvalidParameterValue, ProgramLimitExceeded, QueryCanceled

COUNT = "SELECT count(*) FROM outbox_validate(%s::jsonb, %s::jsonb)"


def violations(bare_db, schema, payload):
    return bare_db.fetch_value(COUNT, [text(schema), text(payload)])


class Raw(str):
    """JSON text, for what is too deep or too large for Python's own values."""


def text(value):
    return str(value) if isinstance(value, Raw) else json.dumps(value)


def chain(length, link, end=True):
    """Definitions that each use the next, as link(reference) says."""
    definitions = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{length}": end}}


def doubling(keyword, end):
    return chain(60, lambda reference: {keyword: [reference, reference]}, end)


TOO_BIG = {
    "nesting": (Raw('{"not":' * 101 + "{}" + "}" * 101), "at most 100 deep"),
    "subschemas": ({"anyOf": [{}] * 20000}, "at most 20000 subschemas"),
    "size": ({"description": "x" * 4200000}, "at most 4194304 bytes"),
    "references": (chain(1100, lambda reference: reference), "at most 1000 long"),
    "patterns": ({"anyOf": [{"pattern": "(ab){1000}"}] * 1000}, "at most 16 MB"),
    "URI": ({"$id": "x" * 3000}, "at most 2048 bytes"),
}


@pytest.mark.parametrize("case", TOO_BIG)
def test_schema_past_a_limit_is_refused(bare_db, case):
    schema, limit = TOO_BIG[case]
    with pytest.raises(ProgramLimitExceeded, match=limit):
        violations(bare_db, schema, 1)


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"anyOf": [{"type": "string"}, {"not": {"$ref": "#"}}]},
        chain(50, lambda reference: {"allOf": [reference]}, {"$ref": "#/$defs/d7"}),
    ],
)
def test_circular_schema_is_refused(bare_db, schema):
    with pytest.raises(InvalidParameterValue, match="endless circle"):
        violations(bare_db, schema, 1)


DYNAMIC_CIRCLE = {
    "$id": "outer",
    "$dynamicAnchor": "a",
    "$ref": "inner",
    "$defs": {"inner": {"$id": "inner", "$dynamicRef": "#a", "$defs": {"end": {"$dynamicAnchor": "a"}}}},
}
BACKTRACKING = {"pattern": "^(a+)+$"}
TOO_MUCH = {
    "deep payload": ({"items": {"$ref": "#"}}, Raw("[" * 2000 + "]" * 2000)),
    "dynamic circle": (DYNAMIC_CIRCLE, 1),
    "exponential allOf": (doubling("allOf", True), 1),
    "exponential anyOf": (doubling("anyOf", False), 1),
    "exponential in the payload": ({"items": {"allOf": [{"$ref": "#"}] * 2}}, Raw("[" * 60 + "]" * 60)),
    "exponential sorting": (doubling("allOf", {"uniqueItems": True}), list(range(1000))),
    "exponential scanning": (doubling("allOf", {"minLength": 9999}), "x" * 10000),
    "exponential flags": (doubling("allOf", True) | {"unevaluatedItems": False}, [0] * 1000),
    "backtracking": (BACKTRACKING, "a" * 60 + "!"),
    "backtracking under not": ({"not": BACKTRACKING}, "a" * 60 + "!"),
    "backtracking in a name": ({"patternProperties": {"^(a+)+$": True}}, {"a" * 60 + "!": 1}),
    "backtracking spread thin": ({"items": {"not": BACKTRACKING}}, ["a" * 16 + "!"] * 500),
    "quadratic search": ({"pattern": "[a-z]+[0-9]"}, "a" * 100000),
    "quadratic counted repeat": ({"pattern": "[a-z]{60000}"}, ("a" * 59999 + "!") * 3),
    "quadratic back reference": ({"pattern": "^(a+)b.*?\\1c"}, "a" * 60000 + "b" + ("a" * 59999 + "c") * 3),
    "long class": ({"pattern": f"[{''.join(map(chr, range(256, 2000, 2)))}]*[0-9]"}, chr(1998) * 50000),
    "long name": (doubling("allOf", {"dependentRequired": {"a" * 500000: []}}), {"a" * 499999 + "b": 1}),
    "matcher's memory": ({"pattern": "^(((((a)))))*$"}, "a" * 1000000),
    "long division": (Raw('{"items": {"multipleOf": ' + "7" * 30000 + "}}"), Raw("[1e131000, 2e131000]")),
}


@pytest.mark.parametrize("case", TOO_MUCH)
def test_excessive_work_is_an_error_and_never_a_pass(bare_db, case):
    with pytest.raises(ProgramLimitExceeded, match="cannot be checked") as error:
        violations(bare_db, *TOO_MUCH[case])
    assert "limit:" in error.value.diag.message_detail
    assert violations(bare_db, BACKTRACKING, "aaa") == 0


@pytest.mark.parametrize(
    "schema", [doubling("allOf", True), {"pattern": "^(a{1,2}){1,60}$"}], ids=["subschemas", "pattern"]
)
def test_long_check_can_be_cancelled(bare_db, schema):
    """The payload is large enough for a budget that outlasts the timeout many times."""
    bare_db.execute("CREATE TABLE big AS SELECT to_jsonb(repeat('a', 20000000) || '!') AS payload")
    with bare_db.connect() as session:
        session.execute("SET statement_timeout = '300ms'")
        with pytest.raises(QueryCanceled):
            session.execute(
                "SELECT FROM big, outbox_validate(%s::jsonb, payload)",
                [json.dumps(schema)],
            )


def test_explaining_stops_when_its_budget_is_spent(bare_db):
    """The verdict is quick, but listing every violation would try each pattern on each name."""
    schema = {"maxProperties": 1, "patternProperties": {f"^z{i}": True for i in range(19000)}}
    assert violations(bare_db, schema, {f"k{i}": 1 for i in range(20000)}) == 1


def test_values_too_deep_to_compare_do_not_overflow_the_stack(bare_db):
    bare_db.execute("CREATE TABLE deep AS SELECT (repeat('[', 3000) || repeat(']', 3000))::jsonb AS value")
    bare_db.execute("CREATE TABLE pair AS SELECT jsonb_build_array(value, value) AS payload FROM deep")
    bare_db.execute("SET max_stack_depth = '100kB'")
    with pytest.raises(psycopg.errors.StatementTooComplex):
        bare_db.execute("""SELECT FROM pair, outbox_validate('{"uniqueItems": true}', payload)""")


def test_honest_megabytes_fit_the_budget(bare_db):
    item = {"type": "object", "properties": {"sku": {"pattern": "^[A-Z]+-[0-9]+$"}}, "required": ["sku"]}
    items = [{"sku": f"AB-{i}"} for i in range(50000)]
    assert violations(bare_db, {"items": item, "uniqueItems": True}, items) == 0
    assert violations(bare_db, {"uniqueItems": True}, [*range(150000), 7.0]) == 1
    assert violations(bare_db, {"pattern": "^(?:[A-Za-z0-9+/]{4})*$"}, "QUJD" * 250000) == 0
    assert violations(bare_db, {"pattern": "^.*$"}, "é" * 500000) == 0
    assert violations(bare_db, {"items": False}, items) == 100


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_lengths_and_patterns_count_characters_in_any_encoding(server, encoding):
    server.admin.execute(f"CREATE DATABASE other ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    with server.get_database("other").connect(client_encoding="UTF8") as session:
        session.execute("CREATE EXTENSION outbox")
        schema = '{"maxLength": 2, "pattern": "^é\\\\p{Lu}$"}'
        assert session.fetch_value(COUNT, [schema, '"éÖ"']) == 0
        assert session.fetch_value(COUNT, [schema, '"éöö"']) == 2
