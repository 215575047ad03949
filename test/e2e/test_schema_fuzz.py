"""Damaged schemas and payloads, of both formats, get an answer or a clear error."""

import copy
import os
import time
from collections import Counter
from itertools import count, takewhile
from random import Random

import avro_cases
import json_schemas
import psycopg
import pytest
from avro_cases import places, to_json

REGISTER = "SELECT outbox_register_schema('Happened', %s::jsonb, %s, %s)"
EMIT = "SELECT outbox_emit('order', 1, 'Happened', %s::jsonb)"

JUNK = [None, True, 0, -1, 0.5, 2**31, 2**63, 1e300, 1e-300, "", "\\x", "-", "1e", "é", "x" * 300, [], {}]
JUNK += ["null", "record", "#", "#a", "#/", "#/$defs/shared/allOf/0", "#/%ff~2", "../a", "urn:a#a", "a"]
JUNK += ["(a|a)*\\1", "[\\w-.]{2,}", "\\p{Letter}+?", "(?<!\\ud83d\\ude00)\\S"]
INSERTIONS = ["", *"09-+:.eTZ\\/#%~()[]{}*?^|", "\\u", "\\p{", "(?"]
KEYS = {
    "avro": "type name namespace aliases default fields symbols items values size logicalType precision scale",
    "json": """$id $ref $anchor $dynamicRef $dynamicAnchor $schema $defs type enum pattern multipleOf not if
               items allOf oneOf properties patternProperties required unevaluatedProperties unknown""",
}


def damage(random, value, keys):
    root = [copy.deepcopy(value)]
    for _ in range(random.randrange(3)):
        everywhere = list(places(root))
        (parent, key), (other, other_key) = random.choice(everywhere), random.choice(everywhere)
        replacement = copy.deepcopy(random.choice([other[other_key], random.choice(JUNK)]))
        action = random.randrange(4)
        if action == 0 and parent is not root:
            del parent[key]
        elif action == 1 and isinstance(parent, dict):
            parent[random.choice(keys)] = replacement
        elif action == 2 and isinstance(text := parent[key], str):
            cut = random.randint(0, len(text))
            parent[key] = text[:cut] + random.choice(INSERTIONS) + text[cut + random.choice([0, 1, 99]) :]
        else:
            parent[key] = replacement
    return root[0]


def sound_case(schema_format, seed):
    """A schema, its next version, and payloads."""
    if schema_format == "avro":
        avro = avro_cases.Generator(Random(seed))
        return avro.schema, avro.next_version(), [avro.payload()[0] for _ in range(8)]
    json = json_schemas.Generator(seed, draft_7=seed % 3 == 0)
    schema = json.schema()
    return schema, json.changed(schema), [json.payload(schema, schema) for _ in range(8)]


def fuzz(db, schema_format, seeds):
    session, outcomes = db.connect(), Counter()

    def attempt(seed, query, document, *arguments):
        damaged = damage(random, document, KEYS[schema_format].split())
        try:
            with session.transaction():
                session.execute(query, [to_json(damaged), *arguments])
        except psycopg.Error as error:
            assert (error.sqlstate or "")[:2] in ("0A", "22", "23", "54"), f"seed {seed}"
            outcomes[query, False] += 1
            return False
        outcomes[query, True] += 1
        return True

    for seed in seeds:
        random = Random(seed)
        schema, next_version, payloads = sound_case(schema_format, seed)
        with session.transaction(force_rollback=True):
            if attempt(seed, REGISTER, schema, schema_format, "none"):
                attempt(seed, REGISTER, next_version, schema_format, random.choice(["backward", "forward"]))
                for payload in payloads:
                    attempt(seed, EMIT, payload)
    print(f"{outcomes.total()} statements")
    assert len(outcomes) == 4, "each statement should both succeed and fail"


@pytest.mark.parametrize("schema_format", KEYS)
def test_fuzz_briefly(empty_db, schema_format):
    fuzz(empty_db.install(), schema_format, range(150))


@pytest.mark.soak
@pytest.mark.parametrize("schema_format", KEYS)
def test_fuzz(empty_db, schema_format):
    deadline = time.monotonic() + float(os.environ.get("OUTBOX_FUZZ_SECONDS", 600))
    seeds = count(int(os.environ.get("SEED") or time.time_ns()))
    fuzz(empty_db.install(), schema_format, takewhile(lambda _: time.monotonic() < deadline, seeds))
