"""outbox_erase() and outbox_erase_events()."""

import pytest
from psycopg import errors

from harness.storage import (
    SMALL_RECORDS,
    emit_many,
    emit_too_large,
    fetch_retained_ids,
    list_private_tables,
    wait_parked,
)

TOPIC = "outbox.event.order"


@pytest.fixture
def db(db, kafka):
    kafka.create_topic(TOPIC, config=SMALL_RECORDS)
    return db


def erase(session, key, aggregate_type="order"):
    return session.fetch_value("SELECT outbox_erase(%s, %s)", [aggregate_type, key])


def is_stored(db, text):
    dump = db.server.run("pg_dump", db.name).stdout
    return text in dump or text.encode().hex() in dump


@pytest.mark.parametrize("indexes", [[], ["id", "aggregate_id"]])
def test_erase_leaves_the_neighbours_as_they_were(db, kafka, indexes):
    db.alter_outbox(indexes=indexes)
    emit_many(db, 10_000, keys=7)
    db.emit("invoice", 3, topic=kafka.qualify_topic(TOPIC))
    db.wait_delivered()
    rows = "SELECT md5(e::text) FROM outbox_log e"
    others = db.fetch_column(f"{rows} WHERE (aggregate_type, aggregate_id) <> ('order', '3')")

    assert erase(db, 3) == 10_001 - len(others) == 1429
    assert db.fetch_column(rows) == others
    assert erase(db, 3) == 0
    assert db.fetch_value("SELECT outbox_replay('-infinity', dry_run => true)") == len(others)
    assert db.fetch_column("SELECT detail FROM outbox_history WHERE action = 'erase'") == ["1429 events"]
    assert db.get_status()["backlog"] == 0


def test_erase_reaches_dead_discarded_retried_and_replayed_events(db, kafka):
    kafka.create_topic("large")
    db.alter_outbox(on_reject="continue")
    db.emit(key="alice", payload={"name": "alice"}, headers={"user": "alice"})
    _, discarded, retried = (emit_too_large(db, key="alice") for _ in range(3))
    bob = emit_too_large(db, key="bob")
    db.wait_delivered()
    db.execute("SELECT outbox_replay('-infinity')")
    db.execute("SELECT outbox_discard(%s)", [discarded])
    db.execute("SELECT outbox_retry(%s, new_topic => %s)", [retried, kafka.qualify_topic("large")])
    db.wait_delivered()
    assert is_stored(db, "alice")

    assert erase(db, "alice") == 5
    assert not is_stored(db, "alice")
    assert "alice" not in db.server.log.text
    assert fetch_retained_ids(db) == db.fetch_column("SELECT id FROM outbox_dead_letters") == [bob]
    assert db.get_status()["dead_letters"] == 1


def test_null_aggregate_type_matches_only_null(db, kafka):
    insert = (
        "INSERT INTO outbox_log (aggregate_type, aggregate_id, topic, payload) "
        "VALUES (%s, %s, %s, '1') RETURNING id"
    )
    rows = [(None, "1"), (None, "2"), (None, None), ("", "1"), ("order", "1")]
    events = [db.fetch_value(insert, [*row, kafka.qualify_topic(TOPIC)]) for row in rows]
    db.wait_delivered()
    assert erase(db, 1, aggregate_type=None) == 1
    assert fetch_retained_ids(db) == events[1:]


@pytest.mark.parametrize(
    "setting",
    [
        "gin_fuzzy_search_limit = 10",
        "enable_indexscan = off; SET enable_nestloop = off",
        "work_mem = 64",
        "search_path = decoy, pg_catalog, public",
        "transform_null_equals = on; SET array_nulls = off; SET standard_conforming_strings = off",
        "client_encoding = LATIN1; SET bytea_output = escape; SET DateStyle = German",
        "default_transaction_isolation = serializable",
        "session_replication_role = replica",
    ],
)
def test_session_setting_changes_no_result(db, kafka, setting):
    db.alter_outbox(indexes=["id", "aggregate_id"])
    db.execute(
        "CREATE SCHEMA decoy; CREATE FUNCTION decoy.never(bigint, bigint) RETURNS boolean RETURN false"
    )
    db.execute("CREATE OPERATOR decoy.= (LEFTARG = bigint, RIGHTARG = bigint, FUNCTION = decoy.never)")
    emit_many(db, 3000, keys=2)
    db.wait_delivered()
    invoices = emit_many(db, 3, "invoice", keys=1)
    wait_parked(db, 3)

    with db.connect() as session:
        session.execute(f"SET {setting}")
        assert session.fetch_value("SELECT count(*) FROM outbox_log WHERE aggregate_id = '1'") == 1500
        assert (
            session.fetch_value("SELECT outbox_replay('-infinity', aggregate_id => '1', dry_run => true)")
            == 1500
        )
        assert erase(session, 1) == 1500
        assert (
            session.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic("outbox.event.invoice")]) == 3
        )
        assert session.fetch_value("SELECT outbox_discard(%s)", [invoices[0]]) == 1
        assert session.fetch_value("SELECT outbox_retry(everything => true)") == 2
    assert len(fetch_retained_ids(db)) == 1502


def test_erased_dead_letter_lets_go_of_its_key(db, kafka):
    emit_too_large(db)
    behind = db.emit("invoice", topic=kafka.qualify_topic(TOPIC))
    db.wait_for("SELECT holding FROM outbox_dead_letters")
    assert erase(db, 1) == 1
    assert kafka.read_ids(TOPIC, count=1) == [behind]


def test_erase_is_refused_while_an_event_is_pending(db, kafka):
    def assert_refused(session, key, aggregate_type="order"):
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="pending"):
            erase(session, key, aggregate_type)

    with db.connect(autocommit=False) as session:
        session.emit(key="uncommitted")
        assert_refused(session, "uncommitted")

    db.emit("invoice", "held")
    wait_parked(db, 1)
    assert_refused(db, "held", "invoice")
    db.execute("SELECT outbox_skip(%s)", [kafka.qualify_topic("outbox.event.invoice")])
    assert erase(db, "held", "invoice") == 1

    db.emit(key="unsent")
    db.emit(key="sent")
    db.wait_delivered()
    db.execute("SELECT outbox_pause()")
    db.wait_state("paused")
    db.emit(key="unsent")
    assert_refused(db, "unsent")
    assert erase(db, "sent") == 1
    assert len(fetch_retained_ids(db)) == 2


def test_delivered_event_is_erased_from_a_row_that_has_pending_ones(db, kafka):
    db.execute("SELECT outbox_pause()")
    db.wait_state("paused")
    _, second = emit_many(db, 2)

    # What the journal says when an outage begins between the two. Only a copy accepts the row.
    db.execute("SET allow_system_table_mods = on")
    db.execute(f"UPDATE {list_private_tables(db, 'state')[0]} SET stamp = 0")
    db.execute(
        f"INSERT INTO {list_private_tables(db, 'journal')[0]} "
        "SELECT position, 1000, now(), 1, 1, false, '{}' FROM outbox_log WHERE id = %s",
        [second],
    )
    assert db.fetch_column("SELECT status FROM outbox_log") == ["delivered", "pending"]
    assert erase(db, 1) == 1
    assert fetch_retained_ids(db) == [second]
    db.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(TOPIC, 1) == [second]


def test_events_are_erased_by_id_in_every_state(db, kafka):
    def emit(name, aggregate_type="order", **payload):
        return db.emit(aggregate_type, name, payload={"name": f"secret {name}", **payload})

    events = [emit("delivered"), emit("dead", noise="x" * 20_000), emit("dead"), emit("parked", "invoice")]
    kept = db.emit(key="dead")
    wait_parked(db, 4)
    db.wait_for("SELECT holding = 2 FROM outbox_dead_letters")
    db.execute("SELECT outbox_pause()")
    events.append(emit("pending"))
    events.append(db.fetch_value("""SELECT outbox_schedule('2999-01-01', 'order', 1, 'Due', '"secret"')"""))

    assert db.fetch_value("SELECT outbox_erase_events(%s::uuid[])", [events]) == len(events)
    assert not is_stored(db, "secret")
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(TOPIC, 2) == [events[0], kept]
    assert db.fetch_column("SELECT detail FROM outbox_history WHERE action = 'erase'") == ["6 events"]


def test_erasures_of_one_row_take_turns_and_roll_back(db, background):
    events = emit_many(db, 3)
    db.wait_delivered()
    with db.connect(autocommit=False) as first:
        erase(first, 3)
        first.rollback()
        erase(first, 1)
        second = background(erase, db.connect(), 2)
        db.wait_for("SELECT true FROM pg_locks WHERE NOT granted")

        # Delivery does not wait for either.
        events.append(db.emit(key=4))
        db.wait_delivered()
    assert second.result() == 1
    assert fetch_retained_ids(db) == events[2:]


def test_erase_checks_its_caller_and_arguments(db):
    for arguments in ["NULL, NULL", "'order', NULL"]:
        with pytest.raises(errors.NullValueNotAllowed):
            db.execute(f"SELECT outbox_erase({arguments})")
    db.execute("CREATE ROLE app; GRANT ALL ON outbox_log TO app")
    db.execute("SET default_transaction_read_only = on")
    with pytest.raises(errors.ReadOnlySqlTransaction):
        erase(db, 1)
    db.execute("SET ROLE app")
    with pytest.raises(errors.InsufficientPrivilege):
        erase(db, 1)
