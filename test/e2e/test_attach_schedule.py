"""The mapping's key "deliver_at"."""

from datetime import UTC, datetime

import pytest
from attached import attach, keys, refused
from psycopg import errors

FUTURE = datetime(2100, 1, 2, 3, 4, 5, tzinfo=UTC)
SCHEDULED = "SELECT aggregate_id, deliver_at FROM outbox_scheduled"


def create_table(db, column_type):
    db.execute(
        f"CREATE TABLE outbox (id serial, key text, payload text DEFAULT '', due {column_type}, sent bool)"
    )


@pytest.mark.parametrize(
    ("column_type", "future", "past"),
    [
        ("timestamptz", "2100-01-02 12:04:05+09", "-infinity"),
        ("timestamp", "2100-01-02 03:04:05", "2020-01-01"),
        ("bigint", "4102542245000", str(-(2**63))),
        ("text", '{"at": "2100-01-02T03:04:05"}', '{"at": 0}'),
        ("jsonb", '{"at": 4102542245000}', '{"at": null}'),
    ],
)
def test_future_rows_are_scheduled_in_the_backlog_and_after_it(empty_db, column_type, future, past):
    db = empty_db.install(topic="t")
    create_table(db, column_type)
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    insert = "INSERT INTO outbox (key, due) VALUES ('future', %s), ('past', %s), ('null', NULL)"
    db.execute(insert, [future, past])
    source = {"column": "due", "path": ["at"]} if future.startswith("{") else "due"
    assert attach(db, backlog="true", deliver_at=source, mark="sent")["deliver_at"] == source
    db.execute(insert, [future, past])
    assert keys(db) == ["past", "null"] * 2
    assert db.fetch_rows(SCHEDULED) == [("future", FUTURE)] * 2
    assert db.fetch_value("SELECT bool_and(sent) FROM outbox")


def test_row_with_the_clients_current_time_keeps_its_order(empty_db):
    db = empty_db.install(topic="t")
    create_table(db, "timestamptz")
    attach(db, deliver_at="due")
    session = db.connect(autocommit=False)
    now = session.fetch_value("SELECT clock_timestamp()")
    session.execute("INSERT INTO outbox (key, due) VALUES ('first', %s), ('second', NULL)", [now])
    assert keys(session) == ["first", "second"]


def test_due_row_arrives_with_its_id_unless_it_is_rolled_back(db, kafka):
    kafka.create_topic("t")
    create_table(db, "timestamptz")
    attach(db, deliver_at="due", topic={"value": kafka.qualify_topic("t")}, id_prefix="p", keep_rows=False)
    insert = "INSERT INTO outbox (key, due) VALUES ('k', clock_timestamp() + '200 ms')"
    db.execute(f"BEGIN; {insert}; ROLLBACK; {insert}; INSERT INTO outbox (key) VALUES ('k')")
    assert kafka.read_ids("t", count=2) == ["p3", "p2"]
    assert db.fetch_rows(SCHEDULED) == []


def test_invalid_times_are_refused(empty_db):
    db = empty_db.install(topic="t")
    create_table(db, "timestamptz, micros bigint, document jsonb")
    with refused(errors.DatatypeMismatch, "deliver_at"):
        attach(db, deliver_at="id")
    for column, value in [("due", "infinity"), ("micros", "4102542245000000")]:
        attach(db, deliver_at=column)
        with refused(errors.DatetimeFieldOverflow, "deliver_at"):
            db.execute(f"INSERT INTO outbox ({column}) VALUES (%s)", [value])
    attach(db, deliver_at={"column": "document", "path": []})
    with refused(errors.DatetimeFieldOverflow, "deliver_at"):
        db.execute("INSERT INTO outbox (document) VALUES ('4102542245000000')")


def test_scheduled_event_is_cancelled_by_the_id_of_its_row(empty_db):
    db = empty_db.install(topic="t")
    create_table(db, "timestamptz")
    attach(db, deliver_at="due", id_prefix="p")
    db.execute("CREATE ROLE on_call; CREATE ROLE watcher IN ROLE pg_monitor")
    db.alter_outbox(operators="on_call")
    db.execute("""INSERT INTO outbox (key, due) VALUES ('a', '2100-01-01'), ('b', '2100-01-02');
                  SELECT outbox_schedule('2100-01-03', 'order', 'c', 'Placed', '{}')""")
    for role, expected in [
        ("on_call", ["1", "2", None]),
        ("watcher", [None] * 3),
        ("NONE", ["1", "2", None]),
    ]:
        db.execute(f"SET ROLE {role}")
        assert db.fetch_column("SELECT source_id FROM outbox_scheduled") == expected
    db.execute("SELECT outbox_cancel(array_agg(id)) FROM outbox_scheduled WHERE source_id = '1'")
    assert db.fetch_column("SELECT aggregate_id FROM outbox_scheduled") == ["b", "c"]
