"""The records of each format. test_debezium.py compares Connect's with the real thing."""

import base64
import json
import random
from datetime import UTC, datetime

import pytest
from attached import STANDARD, attach, keys, records, refused
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event
from psycopg import errors
from psycopg.types.json import Jsonb

TOPIC = "outbox.event.order"
FORMATS = ["raw", "connect_json", "connect_json_schema", "cloudevents", "cloudevents_json"]
JSON_SCHEMA = '{"type":"string","optional":true,"name":"io.debezium.data.Json","version":1}'


@pytest.fixture
def local(empty_db):
    return empty_db.install()


def payload_of(value, format):
    """The text of the payload in a record's value."""
    if format == "connect_json":
        return json.loads(value)
    if format == "connect_json_schema":
        return json.loads(value)["payload"]
    return value.decode().partition(',"data":')[2][:-1] if format == "cloudevents_json" else value.decode()


def read_cloudevent(value, headers, key=None):
    return from_kafka_event(KafkaMessage(headers, key, value))


def test_payloads_are_sent_unchanged_in_every_format(db, kafka):
    kafka.create_topic(TOPIC)
    payloads = [
        "[1]",
        "[]",
        '"s"',
        '{"n":1e400}',
        "1" * 30,
        "1.10",
        '{"b":null, "a":[]}',
        "[" * 2000 + "]" * 2000,
    ]
    payloads += [' {"é": "🤖\\u0000\\ud83e\\udd16"}\n']
    db.execute(STANDARD + "; ALTER TABLE outbox ALTER payload TYPE text")
    attach(db)
    db.execute("SELECT outbox_pause()")
    for format in FORMATS:
        db.alter_outbox(format=format)
        for payload in payloads:
            db.emit(payload=payload)
            db.execute("INSERT INTO outbox (payload) VALUES (%s)", [payload])
    db.alter_outbox(format="raw", type_header="later")
    db.execute("SELECT outbox_resume()")

    expected = [(format, payload) for format in FORMATS for payload in payloads for _ in range(2)]
    received = kafka.read_records(TOPIC, len(expected))
    for (format, payload), record, preview in zip(expected, received, records(db), strict=True):
        assert payload_of(record.value, format) == payload
        headers = {name: value.decode() for name, value in record.header_list}
        assert preview == {
            "topic": record.topic,
            "key": record.key,
            "value": record.value,
            "headers": headers,
        }
        assert "later" not in headers


def test_plain_emit_looks_like_debeziums_standard_table(local):
    local.execute(
        STANDARD + "; ALTER TABLE outbox ALTER aggregateid SET NOT NULL, ALTER payload DROP DEFAULT"
    )
    attach(local)
    for format in FORMATS[:3]:
        local.alter_outbox(format=format, key_format=format)
        local.execute("""SELECT outbox_emit('order', 42, 'Placed', '{"a":"🤖/"}'::jsonb);
                         INSERT INTO outbox (aggregateid, payload) VALUES (42, '{"a":"🤖/"}')""")
    sent = [(record["key"].decode(), record["value"].decode()) for record in records(local)]
    quoted = r'"{\"a\": \"\uD83E\uDD16/\"}"'
    assert sent[::2] == sent[1::2]
    assert sent[::2] == [
        ("42", '{"a": "🤖/"}'),
        ('"42"', quoted),
        (
            '{"schema":{"type":"string","optional":false},"payload":"42"}',
            f'{{"schema":{JSON_SCHEMA},"payload":{quoted}}}',
        ),
    ]


def test_any_text_and_any_bytes_survive_connects_json(local):
    rng = random.Random(1)
    local.alter_outbox(format="connect_json_schema", key_format="connect_json")
    letters = [chr(code) for code in [*range(1, 0x90), 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF]]
    texts = ["".join(rng.choices(letters, k=size)) for size in [0, 1, 2, 3, 4090, 4096, 20000]]
    texts += ["\x01" * 9000, *("x" * (4093 + shift) + "🤖" for shift in range(4))]
    for text in texts:
        local.emit(key=text, payload=text.encode())
    for text, record in zip(texts, records(local), strict=True):
        value = json.loads(record["value"])
        assert json.loads(record["key"]) == text
        assert value["schema"]["type"] == "bytes" and base64.b64decode(value["payload"]).decode() == text


def test_tombstone_and_missing_key_stay_null_in_every_format(local):
    for format in FORMATS:
        local.alter_outbox(format=format, key_format="connect_json_schema", tombstones=True)
        local.emit(key=None, payload=None)
    assert [(record["key"], record["value"]) for record in records(local)] == [(None, None)] * len(FORMATS)
    assert records(local)[-1]["headers"]["ce_type"] == "Happened"


def test_type_and_time_headers(db, kafka):
    kafka.create_topic(TOPIC)
    db.alter_outbox(type_header="eventType", time_header="at")
    named = db.emit()
    own = db.emit(headers={"eventType": "Mine", "at": "noon"})
    db.alter_outbox(type_header="", time_header=None)
    bare = db.emit()

    millis = db.fetch_column("SELECT floor(extract(epoch FROM created_at) * 1000) FROM outbox_log")[0]
    assert [record.header_list for record in kafka.read_records(TOPIC, 3)] == [
        [("id", named.encode()), ("eventType", b"Happened"), ("at", str(millis).encode())],
        [("id", own.encode()), ("at", b"noon"), ("eventType", b"Mine")],
        [("id", bare.encode())],
    ]


def test_size_limit_counts_the_formatted_record_exactly(local):
    for format in FORMATS:
        local.alter_outbox(format=format, key_format="connect_json", time_header="at", max_event_size=10000)
        local.emit(payload=['"'] * 9)
        record = records(local)[-1]
        size = len(record["key"] + record["value"]) + sum(map(len, sum(record["headers"].items(), ())))
        local.alter_outbox(max_event_size=size)
        local.emit(payload=['"'] * 9)
        local.alter_outbox(max_event_size=size - 1)
        with refused(errors.ProgramLimitExceeded):
            local.emit(payload=['"'] * 9)


@pytest.mark.parametrize("format", ["cloudevents", "cloudevents_json"])
def test_cloudevents_sdk_reads_the_records(db, kafka, format):
    kafka.create_topic(TOPIC)
    db.alter_outbox(format=format)
    db.execute("""CREATE TABLE "my events" (id serial, aggregatetype text DEFAULT 'order', key text, type text,
                                           payload text, at timestamp)""")
    attach(db, '"my events"', timestamp="at")
    plain = db.emit(key='é"', event_type="Placed", payload={"total": 9.9})
    own = {
        "ce_source": "/shop",
        "ce_subject": "s",
        "ce_tenant": "acme",
        "ce_gone": None,
        "content-type": "image/png",
    }
    db.emit(payload=b"\x89\xff", headers=own | {"other": "kept"})
    db.execute(
        """INSERT INTO "my events" (type, payload, at) VALUES ('Noted', 'a "note"', '2021-01-02 03:04:05.678')"""
    )

    received = kafka.read_records(TOPIC, 3)
    first, second, third = (read_cloudevent(record.value, record.headers) for record in received)
    assert first.get_data() == {"total": 9.9}
    assert first.get_attributes() == {
        "specversion": "1.0",
        "id": plain,
        "source": f"/{db.name}/public",
        "type": "Placed",
        "subject": 'é"',
        "time": db.fetch_value("SELECT created_at FROM outbox_log WHERE id = %s", [plain]),
        "datacontenttype": "application/json",
    }
    assert (second.get_source(), second.get_subject(), second.get_extension("tenant")) == (
        "/shop",
        "s",
        "acme",
    )
    assert (second.get_datacontenttype(), second.get_data()) == ("image/png", b"\x89\xff")
    assert "gone" not in second.get_attributes() and received[1].headers["other"] == b"kept"
    assert (third.get_id(), third.get_source()) == ("1", f"/{db.name}/public/my%20events")
    assert (third.get_datacontenttype(), third.get_data(), third.get_subject()) == (
        "text/plain",
        'a "note"',
        None,
    )
    assert third.get_time() == datetime(2021, 1, 2, 3, 4, 5, 678000, UTC)
    for record in received:
        assert len(record.headers) == len(record.header_list)
        assert ("ce_id" in record.headers) == (format == "cloudevents")


def test_what_is_no_cloudevent_is_refused_at_emit(local):
    local.alter_outbox(format="cloudevents")
    for name in ["ce_id", "ce_data", "ce_Tenant", "ce_a_b", "ce_"]:
        with refused(errors.InvalidParameterValue, name):
            local.emit(headers={name: "x"})
    local.execute("CREATE TABLE outbox (id text, topic text DEFAULT 't', key text, kind text, payload text)")
    with refused(errors.UndefinedColumn, "event_type"):
        attach(local)
    attach(local, event_type="kind")
    for row in [("1", None), ("1", ""), ("", "Placed")]:
        with refused(errors.NotNullViolation, "CloudEvent"):
            local.execute("INSERT INTO outbox (id, kind) VALUES (%s, %s)", row)


def test_envelope_embeds_json_except_in_connects_formats(local):
    local.execute(STANDARD + "; ALTER TABLE outbox ALTER payload TYPE text")
    attach(local, envelope=[{"eventType": "type"}, {"v": {"value": 2}}])
    for format in ["raw", "connect_json", "cloudevents_json"]:
        local.alter_outbox(format=format)
        local.execute(
            """INSERT INTO outbox (payload) VALUES ('{"n": 1.10, "gone": null}'), ('{"n'), (NULL)"""
        )
    local.alter_outbox(tombstones=True)
    local.execute("INSERT INTO outbox (payload) VALUES (' ')")

    embedded = ['{"n": 1.10, "gone": null}', r'"{\"n"', "null"]
    quoted = [json.dumps(embedded[0]), *embedded[1:]]
    raw, connect = (
        [f'{{"payload":{p},"eventType":"Placed","v":2}}' for p in each] for each in (embedded, quoted)
    )
    *values, tombstone = [record["value"] for record in records(local)]
    assert [value.decode() for value in values[:6]] == raw + connect and tombstone is None
    assert [payload_of(value, "cloudevents_json") for value in values[6:]] == raw


def test_avro_is_sent_as_it_is_in_every_format(local):
    schema = {"type": "record", "name": "R", "fields": [{"name": "n", "type": "int"}]}
    local.execute("SELECT outbox_register_schema('Placed', %s, 'avro')", [Jsonb(schema)])
    for format in FORMATS:
        local.alter_outbox(format=format)
        local.emit(event_type="Placed", payload={"n": 1})
    *plain, structured = records(local)
    assert [record["value"] for record in plain] == [b"\x02"] * 4
    assert plain[3]["headers"]["content-type"] == "application/avro"
    assert json.loads(structured["value"])["data_base64"] == "Ag=="

    local.execute(STANDARD)
    attach(local, envelope=["type"])
    with refused(errors.FeatureNotSupported, "envelope"):
        local.execute("""INSERT INTO outbox (payload) VALUES ('{"n": 1}')""")


def test_preview_shows_each_event_of_an_id_whether_committed_or_not(local):
    event = local.emit(key="committed")
    local.emit(key="other")
    with local.connect() as session, session.transaction():
        session.emit(key="own", id=event)
        session.emit(key="another")
        assert session.fetch_column("SELECT key FROM outbox_preview(%s)", [event]) == [b"committed", b"own"]
    assert (
        local.fetch_rows("SELECT outbox_preview(NULL) UNION ALL SELECT outbox_preview(gen_random_uuid())")
        == []
    )


def test_outer_select_and_unreferenced_insert_both_emit(local):
    local.execute("""
        WITH placed AS (SELECT 'selected' AS id) SELECT outbox_emit('order', id, 'Placed', '{}') FROM placed;
        WITH unused AS (INSERT INTO outbox_log (aggregate_type, aggregate_id, event_type, payload)
                        VALUES ('order', 'inserted', 'Placed', '{}')) SELECT 1""")
    assert keys(local) == ["selected", "inserted"]
