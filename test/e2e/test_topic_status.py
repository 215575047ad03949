"""The state of each topic, and remedies that work for the role that is told them."""

import psycopg
import pytest

from harness.processes import LOOPBACK, find_free_port
from harness.storage import SMALL_RECORDS, emit_too_large, wait_parked

ORDERS = "outbox.event.order"
TOPIC_STATES = "SELECT state, count(*) FROM outbox_topics GROUP BY 1 ORDER BY 1"
EMIT_TO_TOPICS = "SELECT count(outbox_emit(%s || n, 1, 'Happened', '{}')) FROM generate_series(1, %s) n"


def test_topic_has_the_state_that_stops_its_outbox(db, kafka):
    kafka.create_topic(ORDERS)
    db.emit()
    db.wait_delivered()
    db.execute("SELECT outbox_pause()")
    assert db.fetch_rows("SELECT state, hint FROM outbox_topics") == [("paused", db.get_status()["hint"])]

    db.execute("SELECT outbox_connect(%s)", [f"{LOOPBACK}:{find_free_port()}"])
    db.execute("SELECT outbox_resume()")
    db.emit()
    db.wait_for("SELECT state = 'retrying' AND last_error IS NOT NULL FROM outbox_topics")


@pytest.mark.parametrize("missing_count", [60, pytest.param(10_000, marks=pytest.mark.soak)])
def test_held_topics_beyond_max_topics_show_as_held(new_server, kafka, missing_count):
    healthy_count = 16
    for number in range(1, healthy_count + 1):
        kafka.create_topic(f"outbox.event.healthy{number}")
    db = new_server({"outbox.max_topics": healthy_count}).create_database().install(kafka)
    db.execute(EMIT_TO_TOPICS, ["healthy", healthy_count])
    db.wait_delivered()
    db.execute(EMIT_TO_TOPICS, ["missing", missing_count])
    wait_parked(db, missing_count, timeout=max(60, missing_count / 20))
    db.wait_for("SELECT held_topics = %s AND last_error ~ 'missing' FROM outbox_status", [missing_count])

    # Half of the healthy topics lose their statistics, and are listed only for the latest 10,000 events.
    listed_count = healthy_count if missing_count < 10_000 else healthy_count // 2
    assert db.fetch_rows(TOPIC_STATES) == [("held", missing_count), ("running", listed_count)]
    assert db.fetch_value("SELECT bool_and(hint IS NOT NULL) FROM outbox_topics WHERE state = 'held'")
    assert db.fetch_value("SELECT bool_and(delivered = 1) FROM outbox_topics WHERE state = 'running'")
    assert (
        db.fetch_value("SELECT value FROM outbox_metrics() WHERE name = 'outbox_held_topics'")
        == missing_count
    )
    db.wait_for("SELECT 1 FROM outbox_history WHERE action = 'entries omitted'")
    assert db.fetch_value("SELECT count(*) FROM outbox_history WHERE action = 'topic held'") < missing_count


def test_monitor_sees_dead_letters_without_their_data(db, kafka):
    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    dead_id = emit_too_large(db)
    db.wait_for("SELECT hint ~ 'outbox_dead_letters' FROM outbox_status")
    db.execute("SET ROLE pg_monitor")
    assert db.fetch_rows(
        "SELECT id, error IS NOT NULL, num_nonnulls(aggregate_id, payload, payload_bytes, headers) "
        "FROM outbox_dead_letters"
    ) == [(dead_id, True, 0)]


def test_hint_of_delete_removes_a_pending_event(db, kafka):
    event = db.emit()
    wait_parked(db, 1)
    with pytest.raises(psycopg.errors.FeatureNotSupported, match=r"outbox_cancel\(\)"):
        db.execute("DELETE FROM outbox_log")
    assert db.fetch_value("SELECT outbox_cancel(ARRAY[%s::uuid])", [event]) == 1
    db.execute("TRUNCATE outbox_log")


def test_invalid_topic_template_is_quoted_as_it_was_given(empty_db):
    with pytest.raises(psycopg.errors.InvalidName, match=r'(?s)"\$\{aggregate_type\}".*without "\$"'):
        empty_db.install(topic="${aggregate_type}")
