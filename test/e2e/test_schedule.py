"""A scheduled event enters the log when it is due: once, and in order."""

from datetime import timedelta

import pytest
from psycopg import errors
from scheduling import (
    AT_COMMIT,
    TOPIC,
    fetch_scheduled_ids,
    get_scheduled_table,
    schedule_event,
    schedule_many,
    stop_relays,
)

from harness import wait_until
from harness.clock import Clock
from harness.disk import Disk
from harness.order_checker import DELIVERIES
from harness.storage import fetch_retained_ids, wait_last_error, wait_log_empty, wait_retained


@pytest.fixture
def local(empty_db):
    """A database whose outbox has no cluster, so its events stay in the log."""
    return empty_db.install()


def begin_transaction(db, isolation="READ COMMITTED"):
    session = db.connect()
    session.execute(f"BEGIN ISOLATION LEVEL {isolation}; SELECT 1")
    return session


def test_event_is_sent_when_due_and_is_no_backlog_before(db, kafka, fast_rotation):
    kafka.create_topic(TOPIC)
    db.alter_outbox(retention="0", time_header="time")
    later = schedule_event(db, "1 day")
    deliver_at = db.fetch_value("SELECT date_trunc('ms', now()) + '0.3 s'")
    soon = schedule_event(db, deliver_at)

    [record] = kafka.read_records(TOPIC, 1)
    assert record.id == soon
    assert int(record.headers["time"]) >= round(deliver_at.timestamp() * 1000)
    db.wait_delivered()
    wait_log_empty(db)
    status = db.get_status()
    assert (status["state"], status["backlog"], status["lag"]) == ("running", 0, timedelta(0))
    assert fetch_scheduled_ids(db) == [later]


def test_events_are_ordered_by_time_and_then_by_commit(db, kafka):
    kafka.create_topic(TOPIC)
    with stop_relays(db):
        first, second, third = (begin_transaction(db) for _ in range(3))
        deliver_at = db.fetch_value("SELECT now()")
        latest = schedule_event(first, deliver_at + timedelta(microseconds=1))
        of_third = [schedule_event(third, deliver_at) for _ in range(2)]
        # This writes the transaction's scheduled events to their table before its commit.
        schedule_event(third, deliver_at, key=2)
        assert third.fetch_value("SELECT outbox_erase('order', 2)") == 1
        of_third.append(schedule_event(third, deliver_at))
        of_second = schedule_event(second, deliver_at)
        of_first = schedule_event(first, deliver_at)
        earliest = schedule_event(third, deliver_at - timedelta(microseconds=1))
        for session in (first, second, third):
            session.execute("COMMIT")
        expected = [earliest, of_first, of_second, *of_third, latest]
        assert fetch_scheduled_ids(db) == expected

    assert kafka.read_ids(TOPIC, len(expected)) == expected


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_transaction_of_several_batches_keeps_its_order(db, kafka, delivery):
    """It spills to a file, has a savepoint that is rolled back, and has an event that is stored out of line."""
    kafka.create_topic(TOPIC)
    db.alter_outbox(delivery=delivery)
    session = begin_transaction(db)
    session.execute("SET LOCAL work_mem = '64kB'")
    scheduled = schedule_many(session, 1500)
    session.execute("SAVEPOINT discarded")
    schedule_many(session, 500)
    session.execute("ROLLBACK TO discarded")
    noise = session.fetch_value(
        "SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n"
    ).encode()
    query = "SELECT outbox_schedule_bytes(now() + %s::interval, 'order', 1, 'Happened', %s)"
    scheduled.append(session.fetch_value(query, [AT_COMMIT, noise]))
    scheduled += schedule_many(session, 1500)
    emitted = session.emit()
    assert fetch_scheduled_ids(session) == scheduled
    session.execute("COMMIT")

    records = kafka.read_records(TOPIC, len(scheduled) + 1)
    assert [record.id for record in records] == [emitted, *scheduled]
    assert records[1501].value == noise


def test_commit_behind_later_releases_is_found(db, kafka):
    kafka.create_topic(TOPIC)
    schedule_event(db, "1 day")
    session = begin_transaction(db)
    late = schedule_event(session, AT_COMMIT)
    overtaking = schedule_event(db, AT_COMMIT)
    assert kafka.read_ids(TOPIC, 1) == [overtaking]
    session.execute("COMMIT")
    assert kafka.read_ids(TOPIC, 2) == [overtaking, late]


@pytest.mark.parametrize("replace_relay", [False, True], ids=["same relay", "next relay"])
def test_prepared_transaction_delays_only_its_own_events(db, kafka, replace_relay):
    kafka.create_topic(TOPIC)
    prepared = {}
    for name in ("committed", "aborted"):
        session = begin_transaction(db)
        prepared[name] = schedule_event(session, AT_COMMIT)
        session.execute(f"PREPARE TRANSACTION '{name}'")
    other = schedule_event(db, AT_COMMIT)
    assert kafka.read_ids(TOPIC, 1) == [other]

    if replace_relay:
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [db.wait_relay_pid()])
    db.execute("ROLLBACK PREPARED 'aborted'")
    db.execute("COMMIT PREPARED 'committed'")
    assert kafka.read_ids(TOPIC, 2) == [other, prepared["committed"]]
    assert fetch_scheduled_ids(db) == []


def test_open_erasure_delays_only_its_own_events(db, kafka):
    kafka.create_topic(TOPIC)
    with stop_relays(db):
        kept, _, other = (schedule_event(db, AT_COMMIT, key) for key in (1, 2, 3))
        session = begin_transaction(db)
        assert session.fetch_value("SELECT outbox_erase('order', 2)") == 1
        session.execute("SAVEPOINT undone")
        assert session.fetch_value("SELECT outbox_erase('order', 1)") == 1

    assert kafka.read_ids(TOPIC, 1) == [other]
    session.execute("ROLLBACK TO undone")
    assert kafka.read_ids(TOPIC, 2) == [other, kept]
    session.execute("COMMIT")
    last = schedule_event(db, AT_COMMIT)
    assert kafka.read_ids(TOPIC, 3) == [other, kept, last]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_erasure_that_waits_for_a_release_finds_the_event_in_the_log(local, background, isolation):
    with local.server.points.arm_temporarily("release_before_commit"):
        event = schedule_event(local, AT_COMMIT)
        local.server.points.wait("release_before_commit")
        session = begin_transaction(local, isolation)
        erasure = background(session.fetch_value, "SELECT outbox_erase('order', 1)")
        local.wait_for("SELECT cardinality(pg_blocking_pids(%s))", [session.info.backend_pid])

    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="events of the aggregate are pending"):
        erasure.result()
    assert fetch_retained_ids(local) == [event]


def test_cancel_that_waits_for_a_release_cancels_the_event_in_the_log(db, kafka, background):
    kafka.create_topic(TOPIC)
    db.execute("SELECT outbox_pause()")
    with db.server.points.arm_temporarily("release_before_commit"):
        cancelled, kept = schedule_many(db, 2)
        db.server.points.wait("release_before_commit")
        session = db.connect()
        cancel = background(session.fetch_value, "SELECT outbox_cancel(ARRAY[%s::uuid])", [cancelled])
        db.wait_for("SELECT cardinality(pg_blocking_pids(%s))", [session.info.backend_pid])

    assert cancel.result() == 1
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(TOPIC) == [kept]


def test_cancelled_event_can_be_scheduled_again_with_its_id(db, kafka):
    kafka.create_topic(TOPIC)
    event = schedule_event(db, "1 day")
    session = begin_transaction(db)
    for delay in ["2 days", AT_COMMIT]:
        assert session.fetch_value("SELECT outbox_cancel(ARRAY[%s::uuid])", [event]) == 1
        query = "SELECT outbox_schedule(now() + %s::interval, 'order', 1, 'Happened', '{}', id => %s)"
        session.execute(query, [delay, event])
    session.execute("COMMIT")
    assert kafka.read_ids(TOPIC, 1) == [event]
    assert fetch_scheduled_ids(db) == []


def test_paused_outbox_releases_due_events_and_sends_them_after_the_resume(db, kafka):
    kafka.create_topic(TOPIC)
    db.execute("SELECT outbox_pause()")
    db.wait_for("SELECT pid IS NULL FROM outbox_status")
    events = schedule_many(db, 2500)
    wait_retained(db, events)
    assert db.get_status()["backlog"] == len(events)
    assert kafka.read_ids(TOPIC) == []

    events.append(db.emit())
    db.execute("SELECT outbox_resume()")
    assert kafka.read_ids(TOPIC, len(events)) == events


def test_locked_table_of_scheduled_events_delays_no_other_event(db, kafka):
    kafka.create_topic(TOPIC)
    with stop_relays(db):
        scheduled = schedule_event(db, AT_COMMIT)
        session = begin_transaction(db)
        session.execute(f"LOCK {get_scheduled_table(db)}")
    emitted = db.emit()
    assert kafka.read_ids(TOPIC, 1) == [emitted]
    session.execute("COMMIT")
    assert kafka.read_ids(TOPIC, 2) == [emitted, scheduled]


def test_releases_do_not_reread_dead_index_entries_under_an_old_snapshot(db, kafka):
    """There are dead entries both before the due events and after them."""
    kafka.create_topic(TOPIC)
    begin_transaction(db, "REPEATABLE READ")
    schedule_many(db, 3000, "1 day", key=2)
    assert db.fetch_value("SELECT outbox_erase('order', 2)") == 3000
    events = schedule_many(db, 3000)
    wait_retained(db, events)

    def count_entries_read():
        # A process reports its statistics when it exits.
        with stop_relays(db):
            db.wait_for("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'outbox relay'")
            query = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = %s::regclass"
            return db.fetch_value(query, [get_scheduled_table(db)])

    count_before = count_entries_read()
    for _ in range(10):
        events.append(schedule_event(db, AT_COMMIT))
        db.wait_for("SELECT count(*) = %s FROM outbox_log", [len(events)])
    assert 10 <= count_entries_read() - count_before < 3000


def test_outbox_with_only_future_events_gives_up_its_worker_slot(new_server, kafka):
    kafka.create_topic(TOPIC)
    server = new_server({"max_worker_processes": 4})
    clock = Clock(server)
    server.restart()
    db = server.create_database().install(kafka)
    scheduled = schedule_event(db, "1 hour")
    db.create_outbox(kafka, "other")
    emitted = db.emit(outbox="other")
    db.wait_delivered("other")
    wait_until(lambda: db.get_status()["pid"] is None, "the relay to exit")

    kafka.configure_topic(TOPIC, "message.timestamp.after.max.ms", 2**62)
    clock.set_offset(1)
    assert kafka.read_ids(TOPIC, 2) == [emitted, scheduled]


def test_clock_jumps_neither_lose_nor_reorder_events(new_server, kafka):
    kafka.create_topic(TOPIC, config={"message.timestamp.after.max.ms": 2**62})
    server = new_server()
    clock = Clock(server)
    server.restart()
    db = server.create_database().install(kafka)
    deliver_at = db.fetch_value("SELECT now() + '1 hour'")
    events = [schedule_event(db, deliver_at)]
    distant = schedule_event(db, "10 days")

    # After a restart, only the stored rows show that the clock is behind the last sequence number.
    clock.set_offset(-3)
    server.restart()
    events.append(schedule_event(db, deliver_at))
    events.insert(0, schedule_event(db, AT_COMMIT))
    assert kafka.read_ids(TOPIC, 1) == events[:1]
    clock.set_offset(1)
    assert kafka.read_ids(TOPIC, 3) == events

    clock.set_offset(-6)
    events.append(schedule_event(db, AT_COMMIT))
    assert kafka.read_ids(TOPIC, 4) == events
    assert fetch_scheduled_ids(db) == [distant]


def test_error_and_crash_during_a_release_repeat_nothing(new_server, kafka):
    kafka.create_topic(TOPIC)
    server = new_server()
    db = server.create_database().install(kafka, delivery="exactly_once")
    with server.points.arm_temporarily("release_before_commit", "error"):
        events = schedule_many(db, 1500)
        wait_last_error(db, "release_before_commit")
    assert kafka.read_ids(TOPIC, len(events)) == events

    for point in ["release_before_commit", "relay_after_broker_commit"]:
        db.wait_delivered()
        with server.points.arm_temporarily(point):
            events += schedule_many(db, 1500)
            server.points.wait(point)
            server.kill()
        server.start()
        assert kafka.read_ids(TOPIC, len(events)) == events
    db.wait_delivered()
    assert fetch_retained_ids(db) == events


def test_release_without_disk_space_is_retried_while_other_events_are_sent(new_server, kafka):
    kafka.create_topic(TOPIC)
    server = new_server()
    disk = Disk(server)
    db = server.create_database(options=Disk.DATABASE_OPTIONS).install(kafka)
    events = [db.emit()]
    db.wait_delivered()
    with stop_relays(db):
        scheduled = schedule_many(db, 500)
        events.append(db.emit())
        disk.fill()

    assert kafka.read_ids(TOPIC, 2) == events
    assert wait_last_error(db, "No space left")["state"] == "degraded"
    disk.remove_limit()
    assert kafka.read_ids(TOPIC, 502) == events + scheduled


def test_scheduled_events_fill_the_outbox_until_they_are_removed(local):
    local.alter_outbox(max_size="1 MB")
    with pytest.raises(errors.ConfigurationLimitExceeded):
        schedule_many(local, 5000, "1 day")
    schedule_many(local, 2500, "1 day")
    with pytest.raises(errors.ConfigurationLimitExceeded):
        local.emit()
    local.alter_outbox(max_size=None)
    # This row keeps VACUUM from shortening the file.
    schedule_event(local, key=2)
    local.alter_outbox(max_size="1 MB")
    assert local.get_status()["size"] > 1024 * 1024

    old_snapshot = begin_transaction(local, "REPEATABLE READ")
    assert local.fetch_value("SELECT outbox_erase('order', 1)") == 2500
    assert local.get_status()["size"] > 1024 * 1024
    old_snapshot.execute("COMMIT")
    local.wait_for("SELECT size < 200000 FROM outbox_status")
    local.emit()


def test_metric_counts_a_small_table_and_estimates_a_large_one(local):
    query = "SELECT value FROM outbox_metrics() WHERE name = 'outbox_scheduled_events'"
    assert local.fetch_value(query) == 0
    schedule_many(local, 1234, "1 day")
    assert local.fetch_value(query) == 1234
    schedule_many(local, 15_000, "1 day", key=2)
    assert local.fetch_value("SELECT outbox_erase('order', 1)") == 1234
    assert local.fetch_value(query) == pytest.approx(15_000, rel=0.03)


def test_truncate_and_drop_refuse_to_lose_scheduled_events(db):
    session = begin_transaction(db)
    schedule_event(session)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="has 1 scheduled event"):
        session.execute("TRUNCATE outbox_log")
    session.execute("ROLLBACK")

    schedule_many(db, 2, "1 day")
    for statement in ["TRUNCATE outbox_log", "SELECT outbox_drop('outbox_log')"]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="has 2 scheduled events"):
            db.execute(statement)

    notices = []
    session.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    session.execute("BEGIN")
    schedule_event(session)
    session.execute("SELECT outbox_drop('outbox_log', force => true); COMMIT")
    assert notices == ["dropping outbox public.outbox_log with 3 undelivered events"]


def test_truncate_without_a_cluster_removes_scheduled_events(local):
    schedule_event(local)
    session = begin_transaction(local)
    schedule_event(session)
    session.execute("TRUNCATE outbox_log")
    kept = schedule_event(session)
    session.execute("COMMIT")
    assert fetch_scheduled_ids(local) == [kept]


def test_commit_does_not_use_an_outbox_whose_lock_a_savepoint_has_released(local):
    session = begin_transaction(local)
    session.execute("SET LOCAL lock_timeout = '1s'; SAVEPOINT undone")
    schedule_event(session)
    assert session.fetch_value("SELECT outbox_erase('order', 2)") == 0
    session.execute("ROLLBACK TO undone")

    dropper = begin_transaction(local)
    dropper.execute("SELECT outbox_drop('outbox_log')")
    assert session.execute("COMMIT").statusmessage == "COMMIT"


def test_events_follow_a_rename_and_a_change_of_owner(db, kafka):
    kafka.create_topic(TOPIC)
    with stop_relays(db):
        event = schedule_event(db, AT_COMMIT)
        db.execute("""
            CREATE ROLE successor LOGIN;
            GRANT USAGE ON FOREIGN SERVER kafka TO successor;
            ALTER TABLE outbox_log OWNER TO successor;
            ALTER TABLE outbox_log RENAME TO renamed""")
        rows = db.connect(user="successor").fetch_rows(
            "SELECT outbox::text, id, payload FROM outbox_scheduled"
        )
        assert rows == [("renamed", event, {})]
    assert kafka.read_ids(TOPIC, 1) == [event]
