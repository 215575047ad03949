"""outbox_dead_letters, and what outbox_retry(), outbox_discard() and outbox_skip() select and refuse."""

import pytest
from psycopg import errors

from harness import wait_until
from harness.storage import (
    SMALL_RECORDS,
    count_rows,
    emit_many,
    emit_too_large,
    fetch_retained_ids,
    wait_parked,
)

TOPIC = "outbox.event.order"
INVOICES = "outbox.event.invoice"


@pytest.fixture
def db(db, kafka):
    kafka.create_topic(TOPIC, config=SMALL_RECORDS)
    return db


def fetch_dead_letter_ids(db):
    return db.fetch_column("SELECT id FROM outbox_dead_letters ORDER BY position")


def test_view_shows_the_event_its_error_and_what_it_holds(db):
    first, second = emit_too_large(db, key=1), emit_too_large(db, key=2)
    keyless = emit_too_large(db, key=None)
    emit_many(db, 6, keys=2)
    db.wait_for("SELECT count(*) = 3 AND sum(holding) >= 3 FROM outbox_dead_letters")

    letters = db.fetch_dicts("SELECT * FROM outbox_dead_letters ORDER BY position")
    assert [(row["id"], row["holding"]) for row in letters] == [(first, 3), (second, 0), (keyless, 0)]
    [event] = db.fetch_dicts("SELECT * FROM outbox_log WHERE id = %s", [first])
    assert event.items() <= letters[0].items()
    assert letters[0]["outbox"] == "outbox_log"
    assert "exceeds max.message.bytes" in letters[0]["error"]
    assert letters[0]["failed_at"] >= event["created_at"]


def test_readers_and_monitors_see_dead_letters_and_only_the_owner_changes_them(db):
    emit_too_large(db)
    db.wait_delivered()
    db.execute("""
        CREATE ROLE reader; GRANT ALL ON outbox_log TO reader;
        CREATE ROLE emitter; GRANT INSERT, SELECT (id) ON outbox_log TO emitter;
        CREATE ROLE monitor IN ROLE pg_monitor""")
    for role, visible in [("reader", 1), ("emitter", 0), ("monitor", 1)]:
        db.execute(f"SET ROLE {role}")
        assert len(fetch_dead_letter_ids(db)) == visible
        for call in ["retry(everything => true)", "discard(everything => true)", "skip('a')"]:
            with pytest.raises(errors.InsufficientPrivilege):
                db.execute(f"SELECT outbox_{call}")


def test_skip_retry_and_discard_act_on_what_they_are_told(db, kafka):
    order = emit_too_large(db)
    db.wait_delivered()
    invoices = emit_many(db, 4, "invoice")
    wait_parked(db, 5)
    assert db.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic(TOPIC)]) == 0
    assert db.fetch_value("SELECT outbox_skip(%s)", [f" {kafka.qualify_topic(INVOICES)} "]) == 4
    assert fetch_dead_letter_ids(db) == [order, *invoices]
    assert (db.get_status()["backlog"], db.get_status()["dead_letters"]) == (0, 5)

    assert db.fetch_value("SELECT outbox_discard(%s, %s)", [invoices[0], kafka.qualify_topic(TOPIC)]) == 0
    assert db.fetch_value("SELECT outbox_discard(%s)", [invoices[0]]) == 1
    assert db.fetch_value("SELECT outbox_retry(%s)", [invoices[0]]) == 0
    with db.connect(autocommit=False) as session:
        assert session.fetch_value("SELECT outbox_discard(everything => true)") == 4
        session.rollback()

    kafka.create_topic(INVOICES)
    assert db.fetch_value("SELECT outbox_retry(topic => %s)", [kafka.qualify_topic(INVOICES)]) == 3
    db.wait_delivered()
    assert kafka.read_ids(INVOICES) == invoices[1:]
    assert fetch_retained_ids(db) == [order, *invoices[1:]]
    assert (db.get_status()["backlog"], db.get_status()["dead_letters"]) == (0, 1)
    assert db.fetch_rows(
        "SELECT action, detail FROM outbox_history WHERE action ~ 'skip|retry|discard' ORDER BY at"
    ) == [
        ("skip", "4 events"),
        ("discard", f"1 event, id {invoices[0]}"),
        ("retry", "3 events"),
    ]


def test_retry_to_a_new_topic_frees_the_key_in_the_old_one(db, kafka):
    large = kafka.create_topic("large")
    dead, behind = emit_too_large(db), db.emit()
    db.wait_for("SELECT holding FROM outbox_dead_letters")
    assert db.fetch_value("SELECT outbox_retry(everything => true, new_topic => %s)", [large]) == 1
    db.wait_delivered()
    assert (kafka.read_ids(large), kafka.read_ids(TOPIC)) == ([dead], [behind])
    assert db.fetch_value("SELECT topic FROM outbox_log WHERE id = %s", [dead]) == large


def test_settling_dead_letters_one_by_one_reads_each_a_few_times(db, kafka):
    count = 1000
    emit_many(db, count, "invoice")
    wait_parked(db, count)
    assert db.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)]) == count

    with db.connect(autocommit=False) as session:
        assert session.fetch_value("SELECT sum(outbox_discard(id)) FROM outbox_dead_letters") == count
        read = session.fetch_value(
            "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables "
            "WHERE schemaname = 'outbox_private'"
        )
        session.commit()
    assert read < 10 * count
    wait_until(lambda: count_rows(db, "tally") < 10, "the counts to be summed")


def test_bad_calls_are_refused(empty_db):
    db = empty_db.install(allowed_topics="outbox.*")
    for call, words in [
        ("retry()", "requires one of the arguments"),
        ("retry(new_topic => 'outbox')", "requires one of the arguments"),
        ("discard(NULL, NULL, NULL)", "requires one of the arguments"),
        ("retry(everything => true, new_topic => 'outbox b')", "invalid topic"),
        ("retry(everything => true, new_topic => 'other')", "not allowed"),
        ("skip(NULL)", "must not be null"),
    ]:
        with pytest.raises(errors.Error, match=words) as refusal:
            db.execute(f"SELECT outbox_{call}")
        assert refusal.value.diag.message_hint

    db.execute("SET default_transaction_read_only = on")
    for call in ["retry(everything => true)", "discard(everything => true)", "skip('a')"]:
        with pytest.raises(errors.ReadOnlySqlTransaction):
            db.execute(f"SELECT outbox_{call}")
