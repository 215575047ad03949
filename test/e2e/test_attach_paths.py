"""Values that a mapping takes from inside a column, with "path" and "as"."""

import json

import pytest
from attached import attach, keys, records, refused
from psycopg import errors

JSON_TYPES = ["jsonb", "json", "text", "varchar(1000)"]
INSERT = "INSERT INTO outbox (content) VALUES (%s)"


@pytest.fixture
def db(empty_db):
    return empty_db.install(topic="t")


def create_table(db, column_type):
    db.execute(f"CREATE TABLE outbox (number serial, content {column_type})")


def make_path(*steps, **members):
    return {"column": "content", "path": list(steps), **members}


@pytest.mark.parametrize("column_type", JSON_TYPES)
def test_every_key_takes_a_path(empty_db, kafka, column_type):
    db = empty_db.install(kafka)
    kafka.create_topic("orders", partitions=3)
    create_table(db, column_type)
    mapping = attach(
        db,
        id=make_path("meta", "id"),
        aggregate_type=make_path("meta", "about", 0),
        aggregate_id=make_path("meta", "about", "1"),
        event_type=make_path("meta", "type"),
        topic=make_path("to"),
        partition=make_path("meta", "partition"),
        timestamp=make_path("meta", "time"),
        trace_context=make_path("trace"),
        payload=make_path("body"),
        header_object=make_path("headers"),
        headers={"total": make_path("body", "total"), "absent": make_path("to", "x")},
    )
    traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    meta = {
        "id": "m-1",
        "about": ["order", 42],
        "type": 'Pl"acé',
        "partition": 2,
        "time": "2027-01-02T03:04:05.678",
    }
    document = {
        "meta": meta,
        "to": kafka.qualify_topic("orders"),
        "trace": traceparent,
        "body": {"total": 9.9},
    }
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    db.execute(INSERT, [json.dumps(document | {"headers": {"tenant": "acme"}}, indent=2)])

    [record] = kafka.read_records("orders", count=1)
    assert (record.key, json.loads(record.value)) == (b"42", {"total": 9.9})
    assert (record.partition, record.timestamp) == (2, 1798859045678)
    assert {name: value and value.decode() for name, value in record.headers.items()} == {
        "id": "m-1",
        "type": 'Pl"acé',
        "total": "9.9",
        "absent": None,
        "tenant": "acme",
        "traceparent": traceparent,
    }
    assert db.fetch_value("SELECT aggregate_type FROM outbox_log") == "order"
    assert attach(db, **mapping) == mapping


@pytest.mark.parametrize("column_type", ["jsonb", "json", "text"])
def test_path_finds_what_the_operator_does(db, column_type):
    documents = [
        '{"a": {"b": 1}, "a": {"b": 2}}',
        ' {"x": "}]\\\\", "y": [{"a": "\\""}, []], "\\u0061" :\r\n{ "b" : "\\u00e9\\n\\ud83d\\ude00" } } ',
        '{"a": [10, {"b": true}], "b": -1.5}',
        '{"a": {"b": null, "1": "", "": 0}}',
        '{"a": {"b": [1, {"c": {}}]}}',
        '{"a": "text", "A": {"b": 1}}',
        '[["first"], false]',
        '"scalar"',
        "{}",
        "[]",
        "null",
        "7",
        None,
    ]
    paths = [[], ["a"], ["a", "b"], ["a", 1], ["a", 1, "b"], ["a", ""], ["b"], [0], [0, 0], [1], ["a", 2]]
    create_table(db, column_type)
    headers = {f"h{index}": make_path(*path) for index, path in enumerate(paths)}
    attach(db, aggregate_id=None, headers=headers)
    for document in documents:
        db.execute(INSERT, [document])
    source = "content" if column_type == "jsonb" else "content::json"
    for index, path in enumerate(paths):
        steps = [str(step) for step in path]
        expected = db.fetch_column(f"SELECT {source} #>> %s::text[] FROM outbox ORDER BY number", [steps])
        assert [record["headers"][f"h{index}"] for record in records(db)] == expected, path


def test_payload_keeps_its_bytes_unless_it_is_decoded(db):
    create_table(db, "text")
    for form, value, expected in [
        (None, '{"z":1.0e1,  "a":"\\u0000"}', b'{"z":1.0e1,  "a":"\\u0000"}'),
        (None, '"hello"', b'"hello"'),
        (None, "null", None),
        ("text", '"{\\"a\\": 1}"', b'{"a": 1}'),
        ("base64", '"AP8\\/"', b"\x00\xff?"),
    ]:
        attach(db, payload=make_path("body", **{"as": form}), aggregate_id=make_path("key"))
        db.execute(INSERT, [f'{{"body": {value}, "key": "k"}}'])
        assert records(db)[-1]["value"] == expected


def test_contract_applies_to_the_payload_at_a_path(db):
    create_table(db, "text")
    db.execute("""SELECT outbox_register_schema('Placed', '{"required": ["total"]}')""")
    attach(db, payload=make_path("body"), aggregate_id=None, event_type={"value": "Placed"})
    db.execute(INSERT, ['{"body": {"total": 1}}'])
    with pytest.raises(errors.CheckViolation, match="total"):
        db.execute(INSERT, ['{"body": {}, "total": 1}'])


def test_envelope_embeds_json_and_quotes_text(db):
    create_table(db, "text")
    envelope = [{"all": {"column": "content", "as": "json"}}, {"n": make_path("n")}, {"none": make_path("x")}]
    attach(db, payload={"column": "content", "as": "text"}, aggregate_id=None, envelope=envelope)
    db.execute(INSERT, ['{"n": 1}'])
    assert records(db)[0]["value"] == b'{"payload":"{\\"n\\": 1}","all":{"n": 1},"n":1,"none":null}'


def test_backlog_is_ordered_by_a_path_that_follows_a_rename(db):
    create_table(db, "text")
    db.execute(
        "INSERT INTO outbox (content) SELECT json_build_object('n', n) FROM unnest('{10,9,11}'::int[]) n"
    )
    attach(db, backlog="true", aggregate_id=make_path("n"), order_by=[make_path("n"), "number"])
    db.execute(
        """ALTER TABLE outbox RENAME content TO body; INSERT INTO outbox (body) VALUES ('{"n": 1}'), (' ')"""
    )
    assert keys(db) == ["9", "10", "11", "1", None]
    assert db.fetch_value("SELECT mapping -> 'aggregate_id' FROM outbox_attachments")["column"] == "body"


@pytest.mark.parametrize("column_type", ["json", "text"])
def test_backlog_is_ordered_by_a_path_in_any_document_that_an_insert_accepts(db, column_type):
    create_table(db, column_type)
    documents = [
        '{"n": null}',
        r'{"n": 3, "s": "\u0000"}',
        " \r\n" if column_type == "text" else "{}",
        r'{"n": 2, "s": "\ud83d \uDE00 \ud83d\ude00"}',
        r'{"n": 1, "s": "\\u0000\"\\"}',
    ]
    for document in documents:
        db.execute(INSERT, [document])
    attach(db, backlog="true", aggregate_id="number", order_by=[make_path("n"), "number"])
    assert keys(db) == ["5", "4", "2", "1", "3"]


@pytest.mark.parametrize("column_type", ["jsonb", "json"])
def test_json_column_is_decoded_without_a_path(db, column_type):
    create_table(db, column_type)
    attach(
        db, aggregate_id={"column": "content", "as": "text"}, payload={"column": "content", "as": "base64"}
    )
    db.execute(f"{INSERT}, (%s)", ['"YWJj"', "null"])
    assert [(record["key"], record["value"]) for record in records(db)] == [(b"YWJj", b"abc"), (None, None)]


def test_path_reads_a_database_of_another_encoding(server):
    server.admin.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    db = server.get_database("latin").install(topic="t")
    create_table(db, "text")
    attach(db, aggregate_id=make_path("clé"), payload=make_path("é"))
    db.execute(INSERT, ['{"cl\\u00e9": "\\u00e0é", "é": ["ü"]}'])
    assert [(record["key"], record["value"]) for record in records(db)] == [("àé".encode(), '["ü"]'.encode())]


def test_invalid_rows_fail_without_quoting_their_data(db):
    create_table(db, "text")
    attach(
        db,
        aggregate_id=make_path("key"),
        partition=make_path("partition"),
        timestamp=make_path("time"),
        payload=make_path("body", **{"as": "base64"}),
    )
    for document, phrase in [
        ('{"key": "secret"', "valid JSON"),
        ('{"key": "secret\\u0000"}', "/key"),
        ('{"partition": "secret"}', "an integer"),
        ('{"time": "secret"}', "ISO 8601"),
        ('{"time": "01/02/2027"}', "ISO 8601"),
        ('{"time": 99999999999999999}', "ISO 8601"),
        ('{"body": "secret!"}', "base64"),
    ]:
        with pytest.raises(errors.InvalidTextRepresentation, match=phrase) as caught:
            db.execute(INSERT, [document])
        assert "secret" not in str(caught.value) and '"content"' in str(caught.value)
    db.execute(INSERT, ['{"time": 1798859045678, "partition": "0"}'])


def test_invalid_paths_are_refused_at_attach(db):
    create_table(db, "text")
    for mapping, error, phrase in [
        ({"id": {"column": "content", "path": "a.b"}}, errors.InvalidParameterValue, "array"),
        ({"id": make_path(-1)}, errors.InvalidParameterValue, "from 0"),
        ({"id": make_path(None)}, errors.InvalidParameterValue, "from 0"),
        ({"id": make_path(["a"])}, errors.InvalidParameterValue, "from 0"),
        ({"id": {"path": ["a"]}}, errors.InvalidParameterValue, '"column"'),
        ({"id": {"value": "x", "path": []}}, errors.InvalidParameterValue, '"column"'),
        ({"id": make_path(**{"as": "hex"})}, errors.InvalidParameterValue, "base64"),
        ({"id": {"column": "number", "path": []}}, errors.DatatypeMismatch, "integer"),
        ({"partition": make_path(**{"as": "text"})}, errors.DatatypeMismatch, "leave out"),
        ({"headers": make_path("a")}, errors.InvalidParameterValue, "header_object"),
        ({"mark": make_path("a", value=1)}, errors.InvalidParameterValue, "mark"),
        ({"order_by": {"value": 1}}, errors.InvalidParameterValue, "order_by"),
    ]:
        with refused(error, phrase):
            attach(db, aggregate_id=None, **mapping)
