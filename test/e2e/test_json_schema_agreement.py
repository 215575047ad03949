"""Validation agrees with Python's jsonschema, on seeded random schemas and payloads."""

import json
from decimal import Decimal
from fractions import Fraction
from random import Random

import pytest
from json_schemas import Generator
from jsonschema.validators import validator_for

VERDICTS = """
    SELECT NOT EXISTS (SELECT FROM outbox_validate(%s::jsonb, payload))
    FROM jsonb_array_elements(%s::jsonb) WITH ORDINALITY AS p (payload, n) ORDER BY n"""


@pytest.mark.parametrize("draft_7", [False, True], ids=["2020-12", "draft 7"])
def test_validation_agrees_with_jsonschema(bare_db, draft_7):
    verdicts = []
    for seed in range(1000):
        generator = Generator(seed, draft_7)
        schema = generator.schema()
        payloads = [generator.payload(schema, schema) for _ in range(15)]
        reference = validator_for(schema)(schema)
        ours = bare_db.fetch_column(VERDICTS, [json.dumps(schema), json.dumps(payloads)])
        for payload, valid in zip(payloads, ours, strict=True):
            assert valid == reference.is_valid(payload), f"{json.dumps(schema)} on {json.dumps(payload)}"
        verdicts += ours
    assert 0.25 < sum(verdicts) / len(verdicts) < 0.75


def test_numbers_are_exact_at_any_size(bare_db):
    random = Random(1)

    def number():
        digits = random.choice([0, 1, 3, 9999, 10000, 10001, 2**63, random.getrandbits(100)])
        return Decimal(
            f"{random.choice('+-')}{digits}e{random.choice([0, 0, -1, -2, -4, -5, 3, 4, 17, -70, 300])}"
        )

    rules = {
        "minimum": lambda value, limit: value >= limit,
        "exclusiveMaximum": lambda value, limit: value < limit,
        "const": lambda value, limit: value == limit,
        "multipleOf": lambda value, limit: value % limit == 0,
    }
    for _ in range(100):
        values = [number() for _ in range(40)]
        payloads = f"[{', '.join(map(str, values))}]"
        integers = bare_db.fetch_column(VERDICTS, ['{"type": "integer"}', payloads])
        assert integers == [Fraction(value).denominator == 1 for value in values]
        for keyword, rule in rules.items():
            limit = (values[0].copy_abs() or Decimal("0.01")) if keyword == "multipleOf" else values[0]
            ours = bare_db.fetch_column(VERDICTS, [f'{{"{keyword}": {limit}}}', payloads])
            assert ours == [rule(Fraction(value), Fraction(limit)) for value in values], (keyword, limit)
