"""outbox_replay()."""

import pytest
from psycopg import errors

from harness.storage import SMALL_RECORDS, emit_many, emit_too_large, wait_log_empty

TOPIC = "outbox.event.order"


def replay(session, since="-infinity", **named):
    arguments = "".join(f", {name} => %s" for name in named)
    return session.fetch_value(f"SELECT outbox_replay(%s{arguments})", [since, *named.values()])


def test_replay_sends_the_same_records_with_one_more_header(db, kafka):
    kafka.create_topic(TOPIC)
    db.alter_outbox(time_header="time")
    db.emit(payload={"a": 1}, headers={"tenant": "x"})
    db.emit(key=None, payload=b"\x00")
    emit_many(db, 98)
    db.wait_delivered()

    assert replay(db) == 100
    db.wait_delivered()
    records = kafka.read_records(TOPIC)
    assert [(r.key, r.value, r.header_list) for r in records[100:]] == [
        (r.key, r.value, [*r.header_list, ("outbox_replay", b"true")]) for r in records[:100]
    ]
    assert db.fetch_value("SELECT detail FROM outbox_history WHERE action = 'replay'").startswith(
        "100 events"
    )


def test_copies_and_dead_letters_are_not_replayed(db, kafka):
    kafka.create_topic(TOPIC, config=SMALL_RECORDS)
    emit_too_large(db, key=2)
    event = db.emit()
    db.wait_delivered()
    assert [replay(db), replay(db)] == [1, 1]
    db.wait_delivered()
    assert kafka.read_ids(TOPIC) == [event] * 3


def test_filters_select_events(empty_db):
    db = empty_db.install()
    ids = [
        db.emit("order", 1, "Placed"),
        db.emit("order", "é", "Paid"),
        db.emit("invoice", 1, "Paid"),
        db.emit("invoice", b"\xff", "Sent"),
    ]
    times = db.fetch_column("SELECT created_at FROM outbox_log ORDER BY position")
    for filters, expected in [
        ({"since": times[1], "until": times[2]}, [1, 2]),
        ({"since": "infinity"}, []),
        ({"topic": " outbox.event.order "}, [0, 1]),
        ({"event_type": "Paid"}, [1, 2]),
        ({"aggregate_id": "1"}, [0, 2]),
        ({"aggregate_id": "é"}, [1]),
        ({"aggregate_id": r"\xff"}, [3]),
        ({"aggregate_id": "1", "event_type": "Paid"}, [2]),
    ]:
        with db.connect(autocommit=False) as session:
            assert replay(session, dry_run=True, **filters) == len(expected), filters
            assert replay(session, **filters) == len(expected), filters
            copies = session.fetch_column("SELECT id FROM outbox_log WHERE status = 'uncommitted'")
            assert copies == [ids[i] for i in expected], filters
            session.rollback()
    assert db.fetch_value("SELECT count(*) FROM outbox_log") == 4


def test_new_topic_must_be_valid_and_allowed(db, kafka):
    kafka.create_topic(TOPIC)
    copy = kafka.create_topic("outbox.event.copy")
    db.alter_outbox(allowed_topics=r".*outbox\.event\..*")
    event = db.emit()
    for topic, words in [("no spaces", "invalid topic"), ("payments", "not allowed"), ("", "invalid topic")]:
        with pytest.raises(errors.Error, match=words):
            replay(db, new_topic=topic)

    assert replay(db, new_topic=copy) == 1
    db.wait_delivered()
    assert kafka.read_ids(copy) == kafka.read_ids(TOPIC) == [event]


def test_replay_of_removed_events_is_refused(db, kafka, fast_rotation):
    kafka.create_topic(TOPIC)
    start = db.fetch_value("SELECT now()")
    db.alter_outbox(retention="0")
    db.emit()
    wait_log_empty(db)
    db.alter_outbox(retention="1 day")
    db.emit()

    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no longer has all events"):
        replay(db, start, dry_run=True)
    assert replay(db, db.get_status()["retained_since"]) == replay(db) == 1


@pytest.mark.parametrize("storage", ["log", "parked", "expired"])
def test_replay_of_truncated_events_is_refused(db, kafka, fast_rotation, storage):
    start = db.fetch_value("SELECT now()")
    if storage != "parked":
        kafka.create_topic(TOPIC)
    if storage != "log":
        db.alter_outbox(retention="0")
    db.emit()
    if storage != "log":
        wait_log_empty(db)
        db.alter_outbox(retention="1 day")
    if storage == "parked":
        kafka.create_topic(TOPIC)
    db.wait_delivered()

    for _ in range(2):
        db.execute("TRUNCATE outbox_log")
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no longer has all events"):
            replay(db, start)
    db.emit()
    assert replay(db, db.get_status()["retained_since"], dry_run=True) == replay(db) == 1


def test_truncate_of_an_empty_outbox_restricts_no_replay(empty_db):
    db = empty_db.install()
    db.execute("TRUNCATE outbox_log")
    assert replay(db, "2020-01-01") == 0


def test_replay_checks_its_caller_and_arguments(empty_db):
    db = empty_db.install(max_size="1 MB")
    emit_many(db, 2000)
    with pytest.raises(errors.ConfigurationLimitExceeded):
        replay(db)
    with pytest.raises(errors.NullValueNotAllowed):
        replay(db, None)
    with pytest.raises(errors.InvalidParameterValue):
        replay(db, "today", until="yesterday")

    db.execute("CREATE ROLE app; GRANT ALL ON outbox_log TO app")
    db.execute("SET default_transaction_read_only = on")
    assert replay(db, dry_run=True) == 2000
    with pytest.raises(errors.ReadOnlySqlTransaction):
        replay(db)
    db.execute("SET ROLE app")
    with pytest.raises(errors.InsufficientPrivilege):
        replay(db, dry_run=True)
