"""Whatever headers an event has, its record is a valid CloudEvent that the Java and Python SDKs read."""

import json
import random
import re
from urllib.parse import unquote

import pytest
from attached import STANDARD, attach, listening, records, refused
from avro_cases import record, register
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event
from java_readers import read_in_java
from psycopg import errors

MODES = ["cloudevents", "cloudevents_json"]
TEXT_TABLE = STANDARD + "; ALTER TABLE outbox ALTER payload TYPE text"


@pytest.fixture
def local(empty_db):
    return empty_db.install()


def read_with_both_sdks(db):
    """Each event's attributes and "data" as Java reads them. Python must agree on the attributes."""
    sent = records(db)
    events = read_in_java(
        "cloudevents", [{"value": each["value"], "headers": each["headers"]} for each in sent]
    )
    for each, event in zip(sent, events, strict=True):
        assert "$error" not in event, (each, event)
        event["data"] = bytes.fromhex(event["data"])
        headers = {name: value.encode() for name, value in each["headers"].items()}
        attributes = from_kafka_event(KafkaMessage(headers, None, each["value"])).get_attributes()
        for name in (attributes.keys() | event.keys()) - {"time", "data"}:
            assert attributes.get(name) == event.get(name), each
    return events


VALID_SOURCES = ["/shop", "shop", "urn:shop:1", "https://u:p@example.com:8080/a%20b?c=d#e", "//[::1]:80/a"]
VALID_SOURCES += ["file:///a", "mailto:a@example.com", "1-555-123-4567", "a/b:c", "?q", "#f"]
INVALID_SOURCES = {
    "Order Service": "Order%20Service",
    "https://example.com/caffè 100%": "https://example.com/caff%C3%A8%20100%25",
    "Order Service: EU": "Order%20Service%3A%20EU",
    "shop:": "shop%3A",
    "/orders[1]#a#b": "/orders%5B1%5D#a%23b",
    "http://my host/a": "http%3A//my%20host/a",
    "//": "/%2F",
}


@pytest.mark.parametrize("format", MODES)
def test_source_is_percent_encoded_where_it_is_not_a_uri_reference(local, format):
    local.alter_outbox(format=format)
    chance = random.Random(1)
    pieces = ["http:", "//", "[::1]", "%41", *"a1:/?#[]@%. é\n\\+"]
    generated = ["".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(600)]
    given = [*VALID_SOURCES, *INVALID_SOURCES, *generated]
    for source in given:
        local.emit(headers={"ce_source": source})

    sources = [event["source"] for event in read_with_both_sdks(local)]
    assert sources[: -len(generated)] == [*VALID_SOURCES, *INVALID_SOURCES.values()]
    for original, source in zip(given, sources, strict=True):
        assert re.fullmatch("[!-~]+", source) and unquote(source) == unquote(original)


@pytest.mark.parametrize("format", MODES)
def test_data_is_read_under_any_content_type(local, format):
    local.alter_outbox(format=format)
    cases = [
        ("content-type", "text/plain", "text/plain", '{"a":1}'),
        ("content-type", "text/plain", "text/plain", "12"),
        ("content-type", "application/jsonl", "application/jsonl", "[1]"),
        ("Content-Type", 'text/xml; a="b;\\"c"', 'text/xml; a="b;\\"c"', b"<a/>"),
        ("content-type", " Application/JSON ; charset=UTF-8", "application/json; charset=UTF-8", '{"a":1}'),
        ("content-type", "application/ld+json", "application/ld+json", '{"a":1}'),
        ("content-type", "application/json", "application/json", b'{"a":1}'),
    ]
    for name, given, _, payload in cases:
        local.emit(payload=payload, headers={name: given})
    local.execute(TEXT_TABLE)
    attach(local, headers={"content-type": {"value": "text/plain"}})
    local.execute("""INSERT INTO outbox (payload) VALUES ('"quoted"')""")

    stored = local.fetch_column("SELECT payload_bytes FROM outbox_log")
    *events, attached = read_with_both_sdks(local)
    for (_, _, content_type, _), payload, event in zip(cases, stored, events, strict=False):
        assert event["datacontenttype"] == content_type
        if content_type.partition(";")[0].endswith("json"):
            assert json.loads(event["data"]) == json.loads(payload)
        else:
            assert event["data"] == payload
    assert attached["data"] == b'"quoted"'


def test_a_json_string_is_the_text_of_structured_data(local):
    local.alter_outbox(format="cloudevents_json")
    local.emit(payload='"<a/>"', headers={"content-type": "application/xml"})
    assert json.loads(records(local)[0]["value"])["data"] == "<a/>"


INVALID_EVENTS = {
    "no media type": ({"headers": {"content-type": "json"}}, "media type"),
    "parameter without a value": ({"headers": {"content-type": "text/plain; utf-8"}}, "media type"),
    "unterminated parameter": ({"headers": {"content-type": 'text/plain; a="b\\'}}, "media type"),
    "bytes as JSON": ({"headers": {"content-type": "application/json"}, "payload": b'"\xff"'}, "not JSON"),
    "Avro as JSON": ({"headers": {"content-type": "application/json"}, "event_type": "Avro"}, "not JSON"),
    "relative dataschema": ({"headers": {"ce_dataschema": "order.json"}}, "absolute URI"),
    "upper-case prefix": ({"headers": {"CE_id": "1"}}, "CE_id"),
    "line break in the subject": ({"headers": {"ce_subject": "a\nb"}}, "control characters"),
    "noncharacter in an extension": ({"headers": {"ce_tenant": "\uffff"}}, "noncharacters"),
    "control character in the type": ({"event_type": "Pla\x85ced"}, "event type"),
}


@pytest.mark.parametrize("case", INVALID_EVENTS)
def test_an_attribute_without_a_valid_form_is_refused(local, case):
    arguments, phrase = INVALID_EVENTS[case]
    register(local, record(), event_type="Avro")
    local.emit(**arguments)
    for format in MODES:
        local.alter_outbox(format=format)
        with refused(errors.InvalidParameterValue, phrase):
            local.emit(**arguments)


def test_binary_mode_cannot_claim_to_be_structured(local):
    local.alter_outbox(format="cloudevents")
    with refused(errors.InvalidParameterValue, '"raw"'):
        local.emit(headers={"content-type": "application/cloudevents+json"})


@pytest.mark.parametrize("format", MODES)
def test_stored_mappings_and_settings_do_not_fail_an_insert(local, format):
    local.execute(TEXT_TABLE)
    constants = {"ce_source": "Order Service", "ce_dataschema": "a.json", "content-type": "json", "CE_x": "1"}
    attach(local, headers={name: {"value": value} for name, value in constants.items()})
    with refused(errors.InvalidParameterValue, "CE_x"):
        local.alter_outbox(format=format)

    # Version 1.0.0 accepted that setting.
    local.execute("UPDATE pg_foreign_table SET ftoptions = ftoptions || %s::text", [f"format={format}"])
    local.disconnect()
    local.alter_outbox(time_header="Content-Type")
    session, warnings = listening(local)
    session.execute("INSERT INTO outbox (aggregateid, payload) VALUES (E'a\\tb', 'text')")

    [event] = read_with_both_sdks(local)
    assert (event["source"], event["datacontenttype"]) == ("Order%20Service", "text/plain")
    assert not event.keys() & {"dataschema", "subject", "x"}
    assert len(warnings) == 4
