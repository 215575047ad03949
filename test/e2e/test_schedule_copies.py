"""Standbys and copies keep scheduled events, and release none until they take over."""

import pytest
from psycopg import errors
from scheduling import AT_COMMIT, TOPIC, fetch_scheduled_ids, schedule_event, stop_relays

from harness.storage import fetch_retained_ids, wait_retained

REPLICATION = {"wal_level": "logical", "wal_retrieve_retry_interval": 20}


def copy_by_dump(source, target, *options):
    dump = source.server.run("pg_dump", *options, source.name).stdout
    target.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", target.name, input=dump)


def wait_relay_exit(db):
    """Wait until a relay has loaded the copy and exited."""
    db.wait_for("SELECT state = 'copied' AND pid IS NULL FROM outbox_workers WHERE database = %s", [db.name])


def test_promoted_standby_releases_only_what_the_primary_has_not(new_server, kafka):
    kafka.create_topic(TOPIC)
    primary = new_server()
    db = primary.create_database().install(kafka, delivery="exactly_once")
    standby = primary.start_standby()
    replica = standby.get_database(db.name)
    events = [schedule_event(db, AT_COMMIT)]
    assert kafka.read_ids(TOPIC, 1) == events
    primary.configure({"outbox.publish": "off"})
    db.wait_for("SELECT state = 'disabled' AND pid IS NULL FROM outbox_status")
    events.append(schedule_event(db, AT_COMMIT))
    standby.catch_up(primary)
    assert fetch_scheduled_ids(replica) == events[1:]
    assert (
        replica.fetch_value("SELECT value FROM outbox_metrics() WHERE name = 'outbox_scheduled_events'") == 1
    )
    primary.kill()

    standby.promote()
    assert kafka.read_ids(TOPIC, 2) == events


def test_restored_copy_releases_nothing_until_it_is_adopted(db, kafka):
    kafka.create_topic(TOPIC)
    copy = db.server.create_database("copy")
    with stop_relays(db):
        restored = schedule_event(db, AT_COMMIT)
        copy_by_dump(db, copy)
        db.execute("SELECT outbox_drop('outbox_log', force => true)")
        own = schedule_event(copy, AT_COMMIT)
    wait_relay_exit(copy)
    assert (fetch_scheduled_ids(copy), fetch_retained_ids(copy)) == ([restored, own], [])

    copy.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(TOPIC, 2) == [restored, own]


def test_subscriber_follows_the_releases_of_its_publisher_and_then_takes_over(new_server, kafka):
    kafka.create_topic(TOPIC)
    publisher = new_server(REPLICATION).create_database().install(kafka)
    subscriber = new_server(REPLICATION).create_database().install(kafka)
    publisher.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    distant = schedule_event(publisher, "1 day", key=2)

    # Its own scheduled event keeps the subscription from overwriting the outbox.
    own = schedule_event(subscriber)
    subscriber.execute(f"CREATE SUBSCRIPTION follower CONNECTION '{publisher.dsn}' PUBLICATION everything")
    assert fetch_scheduled_ids(subscriber) == [own]
    subscriber.execute("SELECT outbox_drop('outbox_log', force => true)")
    subscriber.create_outbox(kafka)
    subscriber.execute("ALTER SUBSCRIPTION follower REFRESH PUBLICATION")
    subscriber.wait_for("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")

    events = [schedule_event(publisher, AT_COMMIT)]
    wait_retained(subscriber, events)
    publisher.wait_delivered()
    publisher.server.configure({"outbox.publish": "off"})
    publisher.wait_for("SELECT state = 'disabled' AND pid IS NULL FROM outbox_status")
    events.append(schedule_event(publisher, AT_COMMIT))
    subscriber.wait_for("SELECT count(*) = 2 FROM outbox_scheduled")
    for statement in [
        "outbox_schedule('2999-01-01', 'order', 1, 'Happened', '{}')",
        "outbox_erase('order', 2)",
    ]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match='subscription "follower"'):
            subscriber.execute(f"SELECT {statement}")
    assert fetch_scheduled_ids(subscriber) == [events[1], distant]

    subscriber.execute("DROP SUBSCRIPTION follower")
    subscriber.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(TOPIC, 2) == events


def test_outbox_of_layout_1_can_schedule_once_it_is_migrated(release_1_0, new_server, empty_db):
    copy_by_dump(new_server(installation=release_1_0).create_database().install(), empty_db)
    db = empty_db
    emitted = schedule_event(db, "0")
    assert (fetch_scheduled_ids(db), fetch_retained_ids(db)) == ([], [emitted])
    assert db.fetch_value("SELECT value FROM outbox_metrics() WHERE name = 'outbox_scheduled_events'") == 0
    assert db.fetch_value("SELECT outbox_erase('order', 2)") == 0
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="has storage layout 1") as refusal:
        schedule_event(db)

    db.execute(refusal.value.diag.message_hint.partition(" with ")[2].removesuffix("."))
    scheduled = schedule_event(db, AT_COMMIT)
    db.execute("SELECT outbox_resume(adopt => true)")
    wait_retained(db, [emitted, scheduled])
