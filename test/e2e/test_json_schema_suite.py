"""The official JSON Schema Test Suite, from the directory that JSON_SCHEMA_SUITE names."""

import json
import os
from pathlib import Path

import psycopg
import pytest
from json_schemas import DRAFT_7

SUITE = os.environ.get("JSON_SCHEMA_SUITE")
if not SUITE:
    pytest.skip(
        "set JSON_SCHEMA_SUITE to the directory that holds draft2020-12/ and draft7/", allow_module_level=True
    )

# The groups, outside refRemote.json, that refer to a metaschema or to another document.
NEED_OTHER_DOCUMENTS = {
    "remote ref, containing refs itself",
    "validate definition against metaschema",
    "schema that uses custom metaschema with with no validation vocabulary",
    "ignore unrecognized optional vocabulary",
    "strict-tree schema, guards against misspelled properties",
    "tests for implementation dynamic anchor and reference link",
    "$ref and $dynamicAnchor are independent of order - $defs first",
    "$ref and $dynamicAnchor are independent of order - $ref first",
    "$ref to $dynamicRef finds detached $dynamicAnchor",
}


def outcome(db, schema, payload):
    try:
        return db.fetch_value(
            "SELECT count(*) = 0 FROM outbox_validate(%s::jsonb, %s::jsonb)", [schema, payload]
        )
    except psycopg.errors.FeatureNotSupported:
        return "refused"
    except psycopg.errors.UntranslatableCharacter:
        return "no jsonb"


@pytest.mark.parametrize("draft", ["draft2020-12", "draft7"])
def test_every_case_passes_or_is_refused_for_a_stated_reason(bare_db, draft):
    wrong, passed, refused = [], 0, 0
    for file in sorted(Path(SUITE, draft).glob("*.json")):
        for group in json.loads(file.read_text()):
            schema = group["schema"]
            if draft == "draft7" and isinstance(schema, dict):
                schema = {"$schema": DRAFT_7} | schema
            for case in group["tests"]:
                texts = json.dumps(schema), json.dumps(case["data"])
                expected = case["valid"]
                if any("\\u0000" in text for text in texts):
                    expected = "no jsonb"
                elif file.name == "refRemote.json" or group["description"] in NEED_OTHER_DOCUMENTS:
                    expected = "refused"
                if (got := outcome(bare_db, *texts)) != expected:
                    wrong.append((file.name, group["description"], case["description"], got))
                passed += isinstance(got, bool)
                refused += isinstance(got, str)
    print(f"{draft}: {passed} answered, {refused} refused")
    assert wrong == []
    assert passed > 800
