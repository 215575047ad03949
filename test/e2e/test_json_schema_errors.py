"""What JSON Schema's violations and refusals say, and how patterns are read."""

import json

import psycopg
import pytest
from json_schemas import DRAFT_7

VALIDATE = "SELECT * FROM outbox_validate(%s::jsonb, %s::jsonb)"


def validate(db, schema, payload):
    return db.fetch_rows(VALIDATE, [json.dumps(schema), json.dumps(payload)])


PAYMENT = {
    "oneOf": [
        {"properties": {"kind": {"const": "card"}}, "required": ["number"]},
        {"properties": {"kind": {"const": "bank"}, "iban": {"type": "string"}}},
    ]
}
VIOLATIONS = [
    ({"type": ["integer", "null"]}, "secret", "", "type: must be integer or null, not string"),
    ({"items": {"enum": ["a", "b"]}}, ["a", "secret"], "/1", "enum: must be one of the allowed values"),
    ({"properties": {"a/b": {"maxLength": 2}}}, {"a/b": "secret"}, "/a~1b", "maxLength: "),
    ({"required": ["id"]}, {"a": "secret"}, "", 'required: must have the property "id"'),
    ({"additionalProperties": False}, {"a": "secret"}, "/a", "additionalProperties: is not allowed"),
    ({"dependentRequired": {"a": ["b"]}}, {"a": "secret"}, "", '"b", since it has "a"'),
    ({"pattern": "^\\d+$"}, "secret", "", "pattern: must match ^\\d+$"),
    ({"multipleOf": 0.01}, 0.075, "", "multipleOf: must be a multiple of 0.01"),
    ({"uniqueItems": True}, ["secret", "secret"], "", "uniqueItems: "),
    ({"anyOf": [{"type": "null"}, {"items": {"minimum": 1}}]}, [0], "/0", "minimum: must be at least 1"),
    (PAYMENT, {"kind": "bank", "iban": 1}, "/iban", " (in alternative 2, the closest of the 2 in oneOf)"),
    (PAYMENT, {"kind": "card", "holder": "secret"}, "", 'must have the property "number" (in alternative 1,'),
]


def test_a_violation_names_its_path_and_rule_but_not_the_value(bare_db):
    for schema, payload, path, rule in VIOLATIONS:
        [(found_path, error)] = validate(bare_db, schema, payload)
        assert found_path == path and rule in error and "secret" not in error, schema


BAD_SCHEMAS = [
    ('{"type": "object"}', "#", "encode the schema only once"),
    ({"properties": {"id": "integer"}}, "#/properties/id", '{"type": "string"}'),
    ({"properties": {"id": {"required": True}}}, "#/properties/id/required", "an array of property names"),
    ({"type": "record", "fields": []}, "#/type", "format => 'avro'"),
    ({"minimum": "0"}, "#/minimum", "must be a number"),
    ({"minlength": 1}, "#/minlength", 'Write "minLength"'),
    ({"items": [{}]}, "#/items", "prefixItems"),
    ({"dependencies": {}}, "#/dependencies", "would check nothing"),
    ({"$schema": DRAFT_7, "prefixItems": [{}]}, "#/prefixItems", "not part of draft 7"),
    ({"$schema": "http://json-schema.org/draft-04/schema#"}, "#/$schema", "Only the dialects"),
    ({"$ref": "address.json"}, "#/$ref", "nothing is ever fetched"),
    ({"$ref": "#/$defs/address"}, "#/$ref", "leads to nothing"),
    *[
        ({"pattern": each}, "#/pattern", "cannot be used")
        for each in ("(?i)a", "\\Aa", "[[:alpha:]]", "(", "\\")
    ],
]


def test_a_bad_schema_is_refused_with_its_place(bare_db):
    for schema, place, reason in BAD_SCHEMAS:
        with pytest.raises(psycopg.Error) as caught:
            print("accepted:", schema, validate(bare_db, schema, 1))
        assert f'JSON Schema at "{place}"' in str(caught.value) and reason in str(caught.value), schema


# Where ECMA-262 and PCRE2 differ: a pattern, a match and a miss.
PATTERNS = [
    ("^a$", "a", "a\n"),
    ("^.$", "😀", "\r"),
    ("^\\d\\w$", "1a", "١é"),
    ("^\\s$", "\u00a0", "\u0085"),
    ("^[\\S]$", "\u0085", "\ufeff"),
    ("^\\v$", "\v", "\n"),
    ("^[^]$", "\n", ""),
    ("^[\\w-.]+$", "a-b.c", "a,b"),
    ("^[[.]$", "[", "a"),
    ("^\\ud83d\\ude00\\u{e9}$", "😀é", "é"),
    ("^\\p{Letter}\\p{Script=Greek}$", "éλ", "éa"),
]


def test_patterns_are_read_as_javascript_reads_them(bare_db):
    for pattern, match, miss in PATTERNS:
        violations = validate(bare_db, {"items": {"pattern": pattern}}, [match, miss])
        assert [path for path, _ in violations] == ["/1"], pattern
