"""Which columns of an attached table make which parts of an event."""

import json

import pytest
from attached import STANDARD, attach, keys, listening, records, refused
from psycopg import errors

ID = "0b9e3f0e-7c1d-4c58-9d3a-5a1f6c2e8b47"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
PLACED = {
    "topic": "outbox.event.order",
    "key": b"42",
    "value": b'{"a": 1}',
    "headers": {"id": ID, "type": "Placed"},
}
USUAL = f"'{ID}', 'order', '42', 'Placed', '{{\"a\": 1}}'"

# Columns, the values of a row, the mapping, and how the record differs from PLACED.
TABLES_IN_USE = {
    "debezium": (
        "id uuid, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload jsonb",
        USUAL,
        {},
        {},
    ),
    "quarkus": (
        """id uuid, aggregatetype varchar(255), aggregateid varchar(255), type varchar(255), payload varchar(8000),
           timestamp timestamp, tracingspancontext varchar(256)""",
        f"{USUAL}, now(), E'#Tue Jan 05 17:00:00 UTC 2027\\ntraceparent={TRACEPARENT}\\r\\ntracestate=a\\\\=b\\nx=y'",
        {},
        {"headers": PLACED["headers"] | {"traceparent": TRACEPARENT, "tracestate": "a=b"}},
    ),
    "snake_case": (
        "event_id uuid, aggregate_type text, aggregate_id bigint, event_type text, payload json, created_at date",
        USUAL,
        {},
        {},
    ),
    "poller": (
        "id serial, aggregate_id uuid, event_type text, payload jsonb, processed_at timestamp, publish_attempts int",
        f"7, '{ID}', 'Placed', '{{\"a\": 1}}'",
        {"aggregate_type": {"value": "order"}},
        {"key": ID.encode(), "headers": {"id": "7", "type": "Placed"}},
    ),
    "topic_column": (
        "id text, topic text, message_key bytea, payload bytea",
        f"'{ID}', 'orders', '\\xff', '\\x00ff'",
        {},
        {"topic": "orders", "key": b"\xff", "value": b"\x00\xff", "headers": {"id": ID}},
    ),
    "fixed_topic": (
        "id uuid, kind text, aggregate_id int, type text, payload text",
        USUAL,
        {"topic": {"value": "orders"}},
        {"topic": "orders"},
    ),
    "spring": (
        "id uuid, aggregate_type text, aggregate_id text, event_type text, payload text",
        USUAL,
        {"headers": {"__TypeId__": "event_type"}},
        {"headers": PLACED["headers"] | {"__TypeId__": "Placed"}},
    ),
    "dotnet": (
        '"Id" uuid, "AggregateType" text, "AggregateId" text, "Type" text, "Content" text',
        USUAL,
        {},
        {},
    ),
}


@pytest.fixture
def db(empty_db):
    return empty_db.install()


def test_tables_in_use_attach_with_at_most_one_key(db):
    for name, (columns, values, mapping, differences) in TABLES_IN_USE.items():
        with db.connect() as session, session.transaction(force_rollback=True):
            session.execute(f"CREATE TABLE outbox ({columns})")
            attach(session, **mapping)
            session.execute(f"INSERT INTO outbox VALUES ({values})")
            assert records(session) == [PLACED | differences], name


def test_text_that_holds_a_uuid_is_the_events_id(db):
    db.execute("CREATE TABLE outbox (id text, topic text DEFAULT 't', key text, payload text)")
    attach(db)
    db.execute("INSERT INTO outbox VALUES (%s), (%s), (NULL)", [ID.upper(), "z" * 36])
    ids = db.fetch_column("SELECT id FROM outbox_log")
    assert ids[0] == ID and len(set(ids)) == 3
    assert [record["headers"]["id"] for record in records(db)] == [ID.upper(), "z" * 36, ids[2]]


def test_mapping_is_read_as_people_type_it_and_reads_back_the_same(db):
    db.execute('CREATE TABLE outbox (id uuid, "OrderId" int, body text, "Body" text, extra json, state text)')
    typed = {
        " Aggregate-ID ": "order_id",
        "PAYLOAD": "Body",
        "aggregateType": {"Value": "order"},
        "headers": ['"OrderId"', {"version": {"value": 2}}, {"gone": None}],
        "header_object": "EXTRA",
        "keep_rows": "True",
        "mark": {"column": "state", "value": "SENT"},
        "partition": {"value": " 3"},
        "timestamp": {"value": "2027-01-02 03:04:05+02"},
    }
    complete = attach(db, **typed)
    assert complete == {
        **dict.fromkeys(["event_type", "topic", "trace_context"]),
        "id": "id",
        "aggregate_id": "OrderId",
        "payload": "Body",
        "aggregate_type": {"value": "order"},
        "headers": [{"OrderId": "OrderId"}, {"version": {"value": 2}}],
        "header_object": "extra",
        "mark": {"column": "state", "value": "SENT"},
        "partition": {"value": 3},
        "timestamp": {"value": 1798851845000},
    }
    assert attach(db, **complete) == complete
    assert db.fetch_rows("SELECT * FROM outbox_attachments") == [("outbox", "outbox_log", complete, True)]

    db.execute("""INSERT INTO outbox VALUES (%s, 5, 'no', 'yes', '{"tenant": "a", "none": null}')""", [ID])
    [record] = records(db)
    assert record["value"] == b"yes" and db.fetch_value("SELECT state FROM outbox") == "SENT"
    assert record["headers"] == {"id": ID, "OrderId": "5", "version": "2", "tenant": "a", "none": None}


def test_bad_mappings_are_refused_with_a_hint(db):
    db.execute(STANDARD + "; ALTER TABLE outbox ADD n int, ADD twice int GENERATED ALWAYS AS (n * 2) STORED")
    for mapping, error, phrase in [
        ({"paylod": "payload"}, errors.InvalidParameterValue, "order_by"),
        ({"aggregate_id": "n", "aggregateId": "type"}, errors.InvalidParameterValue, "twice"),
        ({"payload": "nothing"}, errors.UndefinedColumn, '"aggregateid"'),
        ({"payload": "ctid"}, errors.UndefinedColumn, "does not exist"),
        ({"payload": None}, errors.UndefinedColumn, "payload"),
        ({"payload": "n"}, errors.DatatypeMismatch, "jsonb"),
        ({"payload": 0}, errors.InvalidParameterValue, "name of a column"),
        ({"topic": {"valu": "x"}}, errors.InvalidParameterValue, '"value"'),
        ({"topic": {}}, errors.InvalidParameterValue, '"value"'),
        ({"topic": {"value": "a b"}}, errors.InvalidName, "topic name"),
        ({"aggregate_type": None}, errors.UndefinedColumn, "{aggregate_type}"),
        ({"partition": "type"}, errors.DatatypeMismatch, "integer"),
        ({"partition": {"value": 1.5}}, errors.InvalidParameterValue, "integer"),
        ({"timestamp": "n"}, errors.DatatypeMismatch, "milliseconds"),
        ({"timestamp": {"value": "infinity"}}, errors.InvalidParameterValue, "time"),
        ({"headers": "type"}, errors.InvalidParameterValue, "header_object"),
        ({"headers": [["type"]]}, errors.InvalidParameterValue, "name of a column"),
        ({"headers": ["id"]}, errors.InvalidParameterValue, "always sent"),
        ({"headers": ["n", "n"]}, errors.InvalidParameterValue, "unique"),
        ({"envelope": {"payload": "n"}}, errors.InvalidParameterValue, "always sent"),
        ({"mark": "type"}, errors.DatatypeMismatch, '"column"'),
        ({"mark": {"value": 1}}, errors.InvalidParameterValue, '"column"'),
        ({"mark": {"column": "twice", "value": 1}}, errors.FeatureNotSupported, "generated"),
        ({"keep_rows": "perhaps"}, errors.InvalidParameterValue, "true or false"),
        ({"order_by": 1}, errors.InvalidParameterValue, "array"),
        ({"schema_prefix": 1}, errors.InvalidParameterValue, "string"),
    ]:
        with refused(error, phrase):
            attach(db, **mapping)
    for mapping in ["[]", json.dumps("{}")]:
        with refused(errors.InvalidParameterValue, "JSON object"):
            db.execute("SELECT outbox_attach('outbox', %s)", [mapping])
    for source in ["outbox_log", "outbox_status", "outbox_private.claims"]:
        with refused(errors.WrongObjectType):
            attach(db, source)
    with refused(errors.UndefinedTable):
        attach(db, None)
    with refused(errors.ObjectNotInPrerequisiteState, "not attached"):
        db.execute("SELECT outbox_detach('outbox')")


def test_ambiguous_columns_are_listed_and_a_missing_key_is_pointed_out(db):
    db.execute('CREATE TABLE outbox (id serial, "EventId" uuid, topic text, payload text)')
    with refused(errors.AmbiguousColumn, '"id", "EventId"'):
        attach(db)

    session, warnings = listening(db)
    attach(session, id="event_id", aggregate_id=None)
    assert warnings == []
    attach(session, id="event_id")
    assert warnings == ['table "outbox" has no column for the key']


def test_mapped_timestamp_gives_milliseconds_or_a_clear_error(db, kafka):
    db.connect_kafka(kafka)
    topic = kafka.create_topic("times", config={"retention.ms": -1})
    db.execute("SET timezone = 'Asia/Kolkata'")
    good = [
        ("timestamp(3)", "2021-01-02 01:04:05.678", 1609549445678),
        ("timestamp(6)", "2021-01-02 01:04:05.678999", 1609549445678),
        ("timestamptz", "2021-01-02 03:04:05.678999+02", 1609549445678),
        ("timestamp", "1970-01-01 00:00:00.001999", 1),
        ("bigint", "1609549445678", 1609549445678),
        ("timestamp", None, None),
    ]
    before = db.fetch_value("SELECT extract(epoch FROM now()) * 1000 - 1")
    for number, (column, value, _) in enumerate(good):
        db.execute(f"CREATE TABLE t{number} (at {column}, key int, payload text)")
        attach(db, f"t{number}", timestamp="at", topic={"value": topic})
        db.execute(f"INSERT INTO t{number} VALUES (%s)", [value])
    *mapped, unmapped = [record.timestamp for record in kafka.read_records(topic, len(good))]
    assert mapped == [case[2] for case in good[:-1]] and unmapped >= before

    for value in ["infinity", "-infinity", "1969-12-31 23:59:59.999", "epoch", "10000-01-01"]:
        with refused(errors.DatetimeFieldOverflow, "1970"):
            db.execute("INSERT INTO t1 VALUES (%s)", [value])


def test_negative_partition_is_refused(db):
    db.execute(STANDARD + "; ALTER TABLE outbox ADD part smallint")
    attach(db, partition="part")
    with refused(errors.NumericValueOutOfRange):
        db.execute("INSERT INTO outbox (part) VALUES (-1)")


def test_values_beyond_debezium_keep_their_meaning(db):
    db.execute("""CREATE TABLE outbox (key int, payload text, trace text, grid int[], rounded numeric(5, -2),
                                       never date, ever timestamp, ages interval, place point, unset int DEFAULT 5)""")
    placed = ["grid", "rounded", "never", "ever", "ages", "place", "unset"]
    attach(db, topic={"value": "t"}, headers=placed, trace_context="trace")
    db.execute(f"""INSERT INTO outbox VALUES (1, '', ' {TRACEPARENT} ', '{{{{1,2}},{{3,4}}}}', 1200,
                                              'infinity', '-infinity', '1000000 years', '(1,2)', NULL)""")
    [record] = records(db)
    del record["headers"]["id"]
    assert record["headers"] == {
        "traceparent": TRACEPARENT,
        "grid": "[[1,2],[3,4]]",
        "rounded": "1.2E+3",
        "never": str(2**31 - 1),
        "ever": str(-(2**63)),
        "ages": str(2**63 - 1),
        "place": "(1,2)",
        "unset": None,
    }


def test_text_of_another_encoding_goes_as_utf8(server):
    db = server.create_database("latin", "TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'").install(
        format="connect_json"
    )
    db.execute(STANDARD + "; ALTER TABLE outbox ADD \"é\" text DEFAULT 'ü'")
    attach(db, headers=["é"], envelope=["é"])
    db.execute("""INSERT INTO outbox (aggregateid, payload) VALUES ('ñ', '"ß"')""")
    [record] = records(db.connect(client_encoding="UTF8"))
    assert record["key"].decode() == "ñ" and record["headers"]["é"] == "ü"
    assert json.loads(record["value"]) == {"payload": '"ß"', "é": "ü"}


def test_backlog_goes_first_in_order_and_is_marked(db):
    db.execute("""CREATE TABLE outbox (gone int, id int, topic text DEFAULT 't', key int, payload text,
                                       processed_at timestamptz(3));
                  ALTER TABLE outbox DROP gone;
                  INSERT INTO outbox (id, key, processed_at)
                  SELECT n, n, CASE WHEN n <= 50 THEN timestamptz 'epoch' END
                  FROM generate_series(1, 350) AS n ORDER BY random()""")
    attach(db, backlog=" WHERE processed_at IS NULL -- unsent", mark="processed_at")
    db.execute("INSERT INTO outbox (id, key) VALUES (0, 351)")
    assert keys(db) == [str(n) for n in range(51, 352)]
    assert db.fetch_value("SELECT count(*) FROM outbox WHERE processed_at > now() - interval '1 hour'") == 301
    assert db.fetch_column("SELECT detail FROM outbox_history WHERE action = 'attach'") == [
        "public.outbox, with a backlog of 300"
    ]
    with refused(errors.DuplicateObject, "second time"):
        attach(db, backlog="true")


def test_backlog_needs_an_order_a_condition_and_a_fresh_snapshot(db):
    db.execute(
        STANDARD + "; INSERT INTO outbox (aggregateid, type) VALUES (1, 'b'), (2, 'a'), (3, 'b'), (4, 'a')"
    )
    with refused(errors.InvalidParameterValue, "order_by"):
        attach(db, backlog="true")
    with refused(errors.InvalidParameterValue, "empty"):
        attach(db, backlog=" ", order_by="type")
    for condition in ["true) OR (true", "true; SELECT 1", "true FROM outbox", "type ="]:
        with pytest.raises(errors.SyntaxError):
            attach(db, backlog=condition, order_by="type")
    with refused(errors.InvalidTransactionState, "READ COMMITTED"):
        attach(db.connect(options=r"-c default_transaction_isolation=serializable"), backlog="true")

    attach(db, backlog="aggregateid <> '3' ;\n", order_by=["type"], keep_rows=False)
    assert keys(db) == ["2", "4", "1"] and db.fetch_column("SELECT aggregateid FROM outbox") == ["3"]


def test_backlog_has_the_rows_of_a_writer_that_attach_waited_for(db, background):
    db.execute(STANDARD + "; ALTER TABLE outbox ADD created_at timestamp")
    writer = db.connect(autocommit=False)
    writer.execute("INSERT INTO outbox (aggregateid) VALUES (1)")
    attaching = background(attach, db.connect(), backlog="true")
    db.wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted")
    writer.commit()
    attaching.result(timeout=60)
    assert keys(db) == ["1"]


def test_marks_of_each_type(db):
    for number, (column, expected) in enumerate(
        [
            ("timestamptz", "now()"),
            ("timestamp(0)", "now()::timestamp(0)"),
            ("date", "current_date"),
            ("bool", "true"),
        ]
    ):
        with db.connect(options="-c timezone=Pacific/Kiritimati") as session, session.transaction():
            session.execute(
                f"CREATE TABLE t{number} (topic text DEFAULT 't', key int, payload text, sent {column})"
            )
            attach(session, f"t{number}", mark="sent")
            assert session.fetch_value(f"INSERT INTO t{number} DEFAULT VALUES RETURNING sent = {expected}")


def test_mark_of_now_is_the_time_of_each_insert(db):
    db.execute(STANDARD + "; ALTER TABLE outbox ADD sent timestamptz")
    attach(db, mark={"column": "sent", "value": "now()"})
    for _ in range(2):
        assert db.fetch_value("INSERT INTO outbox DEFAULT VALUES RETURNING sent = now()")


def test_mapping_that_would_fail_every_insert_is_refused(empty_db):
    db = empty_db.install()
    db.execute(STANDARD)
    db.alter_outbox(topic="{aggregate_type}.{event_type}", allowed_topics="order.*", format="cloudevents")
    for mapping, phrase in [
        ({"aggregate_type": {"value": "order line"}}, "invalid topic name"),
        ({"event_type": {"value": ""}}, "empty"),
        ({"aggregate_type": {"value": "invoice"}, "event_type": {"value": "Sent"}}, "invoice.Sent"),
        ({"headers": {"ce_type": "type"}}, "CloudEvents attribute"),
    ]:
        with refused(errors.Error, phrase):
            attach(db, **mapping)
    attach(db, event_type={"value": "Sent"}, headers={"ce_kind": "type"})
    db.execute("INSERT INTO outbox DEFAULT VALUES")
    assert records(db)[0]["topic"] == "order.Sent"
