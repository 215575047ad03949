"""Headers, keys and payloads in each type and shape in which drivers pass them."""

import itertools
import json

import pytest
from attached import attach, records, refused
from psycopg import errors, sql

ID = "0190a5c2-7b3e-7000-8000-00000000000a"
HEADER_ROUTES = [
    "jsonb",
    "json",
    "bytes",
    "insert",
    "copy",
    "attached jsonb",
    "attached json",
    "attached text",
]


@pytest.fixture
def db(empty_db):
    return empty_db.install(topic="t", type_header="")


def emit_with_headers(db, route, headers):
    """Emit an event with the id ID, and return its record's headers."""
    if route == "bytes":
        db.execute("SELECT outbox_emit_bytes('o', 1, 'E', 'x', %s::json, %s)", [headers, ID])
    elif route == "insert":
        db.execute("INSERT INTO outbox_log (payload, headers, id) VALUES ('{}', %s::json, %s)", [headers, ID])
    elif route == "copy":
        with db.connect().cursor().copy("COPY outbox_log (payload, headers, id) FROM STDIN") as copy:
            copy.write_row(["{}", headers, ID])
    elif route.startswith("attached"):
        db.execute(f"CREATE TABLE IF NOT EXISTS outbox (id uuid, payload text, extra {route.split()[1]})")
        attach(db, aggregate_id=None, header_object="extra")
        db.execute("INSERT INTO outbox VALUES (%s, '{}', %s)", [ID, headers])
    else:
        db.execute(
            f"SELECT outbox_emit('o', 1, 'E', '{{}}', id => %s, headers => %s::{route})", [ID, headers]
        )
    [record] = records(db)
    db.execute("TRUNCATE outbox_log")
    return record["headers"]


@pytest.mark.parametrize("route", HEADER_ROUTES)
def test_headers_of_each_shape(db, route):
    for headers, expected in [
        ("[]", {}),
        ("null", {}),
        ('{"a": {"b": [1, "é"]}, "c": [], "d": 1}', {"a": '{"b": [1, "é"]}', "c": "[]", "d": "1"}),
        (json.dumps({"id": ID}), {}),
        (json.dumps({"id": ID.upper(), "tenant": "acme"}), {"tenant": "acme"}),
        ('{"id": null}', {}),
    ]:
        assert emit_with_headers(db, route, headers) == {"id": ID} | expected
    for headers, error, phrase in [
        ('["a"]', errors.InvalidParameterValue, "JSON object"),
        ('"{}"', errors.InvalidParameterValue, "only once"),
        (json.dumps({"id": ID.replace("a", "b")}), errors.ReservedName, "differs"),
    ]:
        with refused(error, phrase):
            emit_with_headers(db, route, headers)


def test_header_object_in_a_text_column(db):
    assert emit_with_headers(db, "attached text", " ") == {"id": ID}
    with refused(errors.InvalidTextRepresentation, "headers are not valid JSON"):
        emit_with_headers(db, "attached text", "tenant=acme")
    with refused(errors.UntranslatableCharacter, "headers"):
        emit_with_headers(db, "attached text", '{"a": "\\u0000"}')


def test_header_id_may_repeat_a_rows_id_with_or_without_its_prefix(db, kafka):
    db.connect_kafka(kafka)
    kafka.create_topic("t")
    db.execute("CREATE TABLE outbox (id serial, payload text, extra text)")
    attach(
        db,
        aggregate_id=None,
        topic={"value": kafka.qualify_topic("t")},
        header_object="extra",
        id_prefix="p-",
    )
    db.execute("""INSERT INTO outbox (payload, extra) VALUES ('', '{"id": 1}'), ('', '{"id": "p-2"}')""")
    assert [record.header_list for record in kafka.read_records("t", count=2)] == [
        [("id", b"p-1")],
        [("id", b"p-2")],
    ]
    with refused(errors.ReservedName):
        db.execute("""INSERT INTO outbox (payload, extra) VALUES ('', '{"id": 1}')""")


def infer_parameter_types(db, call, declared_types):
    """The types that the server reports to a driver for a call's parameters."""
    db.execute(f"DEALLOCATE ALL; PREPARE call ({', '.join(declared_types)}) AS SELECT {call}", prepare=False)
    return db.execute(
        "SELECT parameter_types::text[] FROM pg_prepared_statements WHERE name = 'call'", prepare=False
    ).fetchone()[0]


def test_untyped_headers_resolve_to_jsonb_whatever_the_other_types(db):
    session = db.connect(prepare_threshold=None)
    calls = [
        "outbox_emit($1, $2, $3, $4, $5)",
        "outbox_emit(headers => $5, payload => $4, event_type => $3, aggregate_id => $2, aggregate_type => $1)",
    ]
    text_types = ["unknown", "text", "varchar", "bpchar", "name"]
    for call, text, payload in itertools.product(calls, text_types, ["unknown", "jsonb", "json", "varchar"]):
        for headers, expected in [("unknown", "jsonb"), ("jsonb", "jsonb"), ("json", "json")]:
            types = infer_parameter_types(session, call, [text, "unknown", text, payload, headers])
            assert types[4] == expected and (payload != "unknown" or types[3] == "text")
    for function, headers in itertools.product(
        ["outbox_schedule", "outbox_schedule_bytes"], ["unknown", "json"]
    ):
        call = f"{function}(now() + '1 day', 'o', 1, 'E', '{{}}', $1)"
        assert infer_parameter_types(session, call, [headers]) == [headers.replace("unknown", "jsonb")]
        session.execute("""EXECUTE call ('{"a": []}')""")
    assert db.fetch_column("SELECT headers FROM outbox_scheduled") == [{"a": "[]"}] * 4
    types = infer_parameter_types(session, "outbox_emit_bytes($1, $2, $3, $4, $5)", ["unknown"])
    assert types == ["text", "text", "text", "bytea", "jsonb"]


def test_validate_takes_each_json_type(db):
    schema, payload = sql.Literal('{"required": ["a"]}').as_string(), "'{}'"
    expected = db.fetch_rows(f"SELECT * FROM outbox_validate({schema}::jsonb, {payload}::jsonb)")
    assert len(expected) == 1
    casts = ["", "::json", "::text", "::varchar"]
    for first, second in [*itertools.product([*casts, "::jsonb"], casts), ("", "::jsonb")]:
        for arguments in ["{0}, {1}", "payload => {1}, schema => {0}"]:
            call = arguments.format(schema + first, payload + second)
            assert db.fetch_rows(f"SELECT * FROM outbox_validate({call})") == expected
    session = db.connect(prepare_threshold=None)
    for declared_types in [["jsonb", "unknown"], ["unknown", "jsonb"]]:
        assert infer_parameter_types(session, "outbox_validate($1, $2)", declared_types) == ["jsonb", "jsonb"]
    with refused(errors.DatatypeMismatch, "integer"):
        db.execute("SELECT outbox_validate(1, '{}'::json)")
    with pytest.raises(errors.InvalidTextRepresentation):
        db.execute("SELECT outbox_validate('{}', 'x'::text)")


def test_replay_takes_a_key_as_emit_does(db):
    keys = [
        "111",
        "5000000000",
        "1.50",
        f"'{ID}'::uuid",
        "'\\xff00'::bytea",
        "'plain'::bytea",
        "'pad'::char(5)",
    ]
    keys += ["'2027-01-02 03:04+09'::timestamptz", "'\"quoted\"'::jsonb", "'untyped'", "'typed'::varchar"]
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    for key in keys:
        db.execute(f"SELECT outbox_emit('o', {key}, 'E', '{{}}')")
    for key in [*keys, "'111'", "'\\xff00'"]:
        assert db.fetch_value(f"SELECT outbox_replay('-infinity', aggregate_id => {key})") == 1, key
    for arguments in [
        "",
        ", aggregate_id => NULL",
        ", NULL, NULL, NULL, NULL, NULL",
        ", aggregate_id => NULL::int",
    ]:
        assert db.fetch_value(f"SELECT outbox_replay('-infinity'{arguments}, dry_run => true)") == len(keys)
    with refused(errors.NullValueNotAllowed, "JSON null"):
        db.execute("SELECT outbox_replay('-infinity', aggregate_id => 'null'::jsonb)")
