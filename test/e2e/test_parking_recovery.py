"""With exactly_once, the broker's record of the last parked batch is merged after a crash or a restore."""

import pytest
from failures import INVOICES, ORDERS, emit_numbered, suspend_batch_in_flight

from harness.storage import wait_parked


@pytest.fixture
def db(new_server, kafka):
    return new_server().create_database().install(kafka, delivery="exactly_once")


def crash_before_recording_batch(db, kafka):
    """Return an event that Kafka has and the database shows as pending. Leaves outbox.publish off."""
    server = db.server
    event = db.emit("invoice", 1)
    wait_parked(db, 1)
    with suspend_batch_in_flight(db, kafka):
        server.points.arm("relay_before_journal")
    server.points.wait("relay_before_journal")
    assert kafka.read_ids(INVOICES, 1) == [event]
    server.kill()
    server.points.release_all()
    server.configure({"outbox.publish": "off"})
    server.start()
    assert db.fetch_column("SELECT status FROM outbox_log") == ["pending"]
    return event


def test_skipped_event_that_was_delivered_unblocks_its_key(db, kafka):
    first = crash_before_recording_batch(db, kafka)
    assert db.fetch_value("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)]) == 1
    db.server.configure({"outbox.publish": "on"})
    second = db.emit("invoice", 1)
    db.wait_for("SELECT holding = 1 FROM outbox_dead_letters")

    # The retry stream recovers when it next has a topic to send.
    db.emit("order", 1)
    db.wait_for("SELECT count(*) = 0 FROM outbox_dead_letters")
    kafka.create_topic(ORDERS)
    db.wait_delivered()
    assert kafka.read_ids(INVOICES) == [first, second]


def test_event_that_was_delivered_before_its_retry_to_another_topic_shows_the_first_topic(db, kafka):
    event = crash_before_recording_batch(db, kafka)
    db.execute("SELECT outbox_skip(%s)", [kafka.qualify_topic(INVOICES)])
    db.execute("SELECT outbox_retry(everything => true, new_topic => %s)", [kafka.create_topic("other")])
    db.server.configure({"outbox.publish": "on"})
    db.wait_delivered()
    assert db.fetch_rows("SELECT id, topic, status FROM outbox_log") == [
        (event, kafka.qualify_topic(INVOICES), "delivered")
    ]
    assert kafka.read_ids("other") == []


def test_restored_backup_sends_its_whole_queue_again(db, kafka):
    emit_numbered(db, "invoice", 1, 100, keys=1)
    wait_parked(db, 100)
    backup = db.server.create_backup()
    kafka.create_topic(INVOICES)
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    db.server.stop()

    backup.start().get_database(db.name).wait_delivered()
    assert [int(record.value) for record in kafka.read_records(INVOICES)] == [*range(1, 101)] * 2
