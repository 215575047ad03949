"""outbox_amend() and outbox_amend_bytes()."""

import json

import pytest
from failures import INVOICES, ORDERS, both_deliveries
from psycopg import errors
from psycopg.types.json import Jsonb

from harness.storage import SMALL_RECORDS, emit_too_large, wait_parked

FORMATS = ["raw", "connect_json", "connect_json_schema", "cloudevents", "cloudevents_json"]
PREVIEW = "SELECT topic, key, value, headers - 'ce_time' FROM outbox_preview(%s)"


def amend(session, id, payload):
    session.execute("SELECT outbox_amend(%s, %s)", [id, payload])


def skip_invoices(db, kafka, count):
    """Make dead letters of the events for that missing topic."""
    wait_parked(db, count)
    assert db.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)]) == count


@both_deliveries
def test_amended_event_keeps_its_id_and_precedes_the_events_that_it_held(db, kafka, delivery):
    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    db.alter_outbox(delivery=delivery)
    events = [emit_too_large(db), db.emit(payload=2), db.emit(payload=3)]
    db.wait_for("SELECT holding = 2 FROM outbox_dead_letters")
    with db.connect(autocommit=False) as session:
        amend(session, events[0], "0")
        session.rollback()
        assert "noise" in session.fetch_value("SELECT payload FROM outbox_dead_letters")
        amend(session, events[0], "1")
    assert db.fetch_rows("SELECT payload, holding FROM outbox_dead_letters") == [(1, 2)]

    db.execute("SELECT outbox_retry(%s)", [events[0]])
    assert [(each.id, each.json) for each in kafka.read_records(ORDERS, 3)] == list(
        zip(events, [1, 2, 3], strict=True)
    )
    assert db.fetch_column("SELECT payload FROM outbox_log") == [1, 2, 3]
    assert db.fetch_column("SELECT detail FROM outbox_history WHERE action = 'amend'") == [
        f"1 event, id {events[0]}"
    ]


def test_amendment_survives_a_crash_and_a_dump_of_a_paused_outbox(new_server, kafka):
    db = new_server().create_database().install(kafka)
    event = db.emit("invoice", payload=1)
    skip_invoices(db, kafka, 1)
    db.execute("SELECT outbox_pause()")
    amend(db, event, Jsonb({"corrected": True}))
    db.server.kill()
    db.server.start()
    restored = db.server.create_database("restored")
    db.server.run(
        "psql", "-X", "--set=ON_ERROR_STOP=1", restored.name, input=db.server.run("pg_dump", db.name).stdout
    )
    kafka.create_topic(INVOICES)
    restored.execute("SELECT outbox_resume(adopt => true); SELECT outbox_retry(everything => true)")
    assert [(each.id, each.json) for each in kafka.read_records(INVOICES, 1)] == [
        (event, {"corrected": True})
    ]


@pytest.mark.parametrize(
    "mapping",
    [{}, {"envelope": ["type"]}, {"envelope": ["type"], "payload": {"column": "payload", "as": "text"}}],
    ids=["no_envelope", "envelope", "text_in_envelope"],
)
def test_amended_message_is_the_one_that_emitting_that_payload_gave(db, kafka, mapping):
    """The outbox's format has changed since, and the old payloads resemble the envelope's own text."""
    db.execute(
        "CREATE TABLE invoices (id uuid, aggregatetype text, aggregateid text, type text, payload text)"
    )
    db.execute("SELECT outbox_attach('invoices', %s)", [Jsonb(mapping)])
    insert = "INSERT INTO invoices VALUES (coalesce(%s, gen_random_uuid()), 'invoice', '1', 'Sent', %s) RETURNING id"
    new_payload = '{"n": "\\"é"}'
    expected = {}
    for format in FORMATS:
        db.alter_outbox(format=format)
        for old_payload in ['{"payload":1}', "not JSON", None]:
            with db.connect(autocommit=False) as session:
                id = session.fetch_value(insert, [None, new_payload])
                expected[id] = session.fetch_rows(PREVIEW, [id])
                session.rollback()
            db.execute(insert, [id, old_payload])
    db.alter_outbox(format="raw", type_header="kind")
    skip_invoices(db, kafka, len(expected))

    def remove_time(rows):
        [(topic, key, value, headers)] = rows
        return (
            topic,
            key,
            value if b'"specversion"' not in value else {**json.loads(value), "time": None},
            headers,
        )

    for id, message in expected.items():
        amend(db, id, new_payload)
        assert remove_time(db.fetch_rows(PREVIEW, [id])) == remove_time(message)


def test_payload_is_checked_and_encoded_as_at_emit(db, kafka):
    register = "SELECT outbox_register_schema(%s, %s, %s)"
    db.execute(register, ["Counted", Jsonb({"type": "integer"}), "json"])
    db.execute(register, ["Encoded", Jsonb({"type": "int"}), "avro"])
    counted, encoded, plain = (
        db.emit("invoice", event_type=each, payload=1) for each in ["Counted", "Encoded", "Plain"]
    )
    skip_invoices(db, kafka, 3)
    db.alter_outbox(max_event_size=200)

    for id, payload, error in [
        (counted, '"one"', errors.CheckViolation),
        (encoded, '"one"', errors.CheckViolation),
        (plain, "{", errors.InvalidTextRepresentation),
        (plain, json.dumps("x" * 200), errors.ProgramLimitExceeded),
        (None, "1", errors.NullValueNotAllowed),
        (db.emit(), "1", errors.UndefinedObject),
    ]:
        with pytest.raises(error):
            amend(db, id, payload)
    amend(db, encoded, "2")
    db.execute("SELECT outbox_amend_bytes(%s, %s)", [plain, b"\xff"])
    values = [
        db.fetch_value("SELECT value FROM outbox_preview(%s)", [id]) for id in (counted, encoded, plain)
    ]
    assert values == [b"1", b"\x04", b"\xff"]
