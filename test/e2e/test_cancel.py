"""outbox_cancel(): an event that it counts never reaches the broker, and every other one does."""

import random
import secrets
import time

import pytest
from failures import INVOICES, ORDERS, both_deliveries, wait_held
from psycopg import errors

from harness.order_checker import choose_seed
from harness.proxy import ProxiedCluster
from harness.storage import (
    SMALL_RECORDS,
    emit_many,
    emit_too_large,
    fetch_retained_ids,
    wait_log_empty,
    wait_parked,
)

SUMMARY = "SELECT backlog, dead_letters FROM outbox_status"


def cancel(session, ids, force=False):
    return session.fetch_value("SELECT outbox_cancel(%s::uuid[], force => %s)", [list(ids), force])


def pause(db):
    db.execute("SELECT outbox_pause()")
    db.wait_for("SELECT pid IS NULL FROM outbox_status")


def exclude(ids, excluded):
    excluded = set(excluded)
    return [id for id in ids if id not in excluded]


def assert_delivered(db, kafka, topic, expected):
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(topic, len(expected)) == expected


def collect_warnings(session):
    messages = []
    session.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    return messages


@pytest.fixture(scope="module")
def proxied_cluster():
    properties = {"transaction.state.log.replication.factor": 1, "transaction.state.log.min.isr": 1}
    with ProxiedCluster(1, properties) as cluster:
        yield cluster


@pytest.fixture
def proxied(proxied_cluster, empty_db):
    """A database whose relay connects through a proxy, a direct client, and the network."""
    prefix = f"t{secrets.token_hex(4)}."
    kafka = proxied_cluster.create_direct_client(prefix)
    kafka.create_topic(ORDERS)
    yield empty_db.install(proxied_cluster.create_proxied_client(prefix)), kafka, proxied_cluster.network
    kafka.close()


@pytest.mark.parametrize("indexes", [[], ["id"]])
def test_cancelled_events_leave_the_backlog_of_a_paused_outbox_at_once(db, kafka, indexes):
    kafka.create_topic(ORDERS)
    db.alter_outbox(indexes=indexes)
    delivered = [db.emit()]
    db.wait_delivered()
    pause(db)
    oldest = db.emit()
    events = emit_many(db, 3000) + [db.emit() for _ in range(20)]
    cancelled = [oldest, *events[::3]]

    assert cancel(db, [*cancelled[:500], *delivered, oldest]) == 500
    assert cancel(db, cancelled) == len(cancelled) - 500
    expected = exclude(events, cancelled)
    assert fetch_retained_ids(db) == delivered + expected
    assert (
        db.fetch_column("SELECT backlog FROM outbox_topics")
        == [db.get_status()["backlog"]]
        == [len(expected)]
    )
    db.wait_for("SELECT backlog = %s FROM outbox_workers", [len(expected)], timeout=30)
    assert db.fetch_value(
        "SELECT lag <= clock_timestamp() - (SELECT created_at FROM outbox_log WHERE id = %s) FROM outbox_status",
        [expected[0]],
    )
    assert db.fetch_column("SELECT detail FROM outbox_history WHERE action = 'cancel'") == [
        "500 events",
        "508 events",
    ]
    assert_delivered(db, kafka, ORDERS, delivered + expected)
    assert db.get_status()["delivered"] == 1 + len(expected)


def test_outbox_whose_backlog_is_cancelled_can_be_dropped_while_paused(db):
    pause(db)
    assert cancel(db, emit_many(db, 20_000)) == 20_000
    assert db.fetch_rows("SELECT backlog, lag = '0', outbox_wait('0') FROM outbox_status") == [
        (0, True, True)
    ]
    db.execute("SELECT outbox_drop('outbox_log')")


@both_deliveries
@pytest.mark.parametrize("commits", [True, False])
def test_later_events_wait_for_the_cancelling_transaction(db, kafka, delivery, commits):
    kafka.create_topic(ORDERS)
    db.alter_outbox(delivery=delivery)
    pause(db)
    earlier = db.emit()
    first, cancelled, last = emit_many(db, 3)
    with db.connect(autocommit=False) as session:
        assert cancel(session, [cancelled]) == 1
        db.execute("SELECT outbox_resume()")
        later = db.emit()
        db.wait_for("SELECT delivered = 1 FROM outbox_status")
        if commits:
            db.wait_for(
                "SELECT state = 'waiting' AND strpos(hint, %s) > 0 FROM outbox_status",
                [str(session.info.backend_pid)],
            )
        assert kafka.read_ids(ORDERS, 1) == [earlier]
        session.commit() if commits else session.rollback()
        db.wait_delivered()
    assert kafka.read_ids(ORDERS, 4) == [earlier, first, *([] if commits else [cancelled]), last, later]


def test_terminated_session_and_rolled_back_savepoint_cancel_nothing(db, kafka):
    kafka.create_topic(ORDERS)
    pause(db)
    events = emit_many(db, 3)
    with db.connect(autocommit=False) as session:
        session.execute("SAVEPOINT s")
        assert cancel(session, events[:2]) == 2
        session.execute("ROLLBACK TO s")
        db.execute("SELECT outbox_resume()")
        assert kafka.read_ids(ORDERS, 3) == events
    pause(db)
    events.append(db.emit())
    session = db.connect(autocommit=False)
    assert cancel(session, events) == 1

    # The relay finds the lock released between its load and its first read.
    with db.server.points.arm_temporarily("relay_after_load"):
        db.execute("SELECT outbox_resume()")
        db.server.points.wait("relay_after_load")
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [session.info.backend_pid])
    assert kafka.read_ids(ORDERS, 4) == events


@both_deliveries
def test_cancel_that_races_the_relay_counts_exactly_the_events_that_never_arrive(db, kafka, delivery):
    seed = choose_seed()
    print(f"SEED={seed}")
    rng = random.Random(seed)
    kafka.create_topic(ORDERS)
    db.alter_outbox(delivery=delivery)
    emitted, cancelled = [], set()
    with db.connect(autocommit=False) as session:
        for _ in range(25):
            batch = emit_many(db, rng.choice([1, 20, 3000]))
            emitted += batch
            ids = rng.sample(batch, min(len(batch), 200))
            time.sleep(rng.choice([0, 0, 0.002, 0.01]))
            count = cancel(session, ids)
            kept = session.fetch_column("SELECT id FROM outbox_log WHERE id = ANY (%s)", [ids])
            assert count == len(ids) - len(kept)
            if rng.random() < 0.8:
                cancelled.update(exclude(ids, kept))
                session.commit()
            else:
                session.rollback()
    print(f"{len(cancelled)} events were cancelled")
    db.wait_delivered()
    expected = exclude(emitted, cancelled)
    assert kafka.read_ids(ORDERS, len(expected)) == expected


@both_deliveries
@pytest.mark.parametrize("pauses", [False, True])
def test_events_that_wait_in_the_client_during_an_outage_are_cancelled(proxied, delivery, pauses):
    db, kafka, network = proxied
    db.alter_outbox(delivery=delivery)
    first = db.emit()
    db.wait_delivered()
    with network.refuse_connections():
        events = emit_many(db, 1000)
        if pauses:
            db.wait_state("retrying")
            db.execute("SELECT outbox_pause()")
        assert cancel(db, events[:-1]) == 999
    assert_delivered(db, kafka, ORDERS, [first, events[-1]])


def test_event_without_a_reply_stays_in_doubt_through_a_restart(proxied_cluster, new_server):
    prefix = f"t{secrets.token_hex(4)}."
    kafka = proxied_cluster.create_direct_client(prefix)
    kafka.create_topic(ORDERS)
    db = new_server().create_database().install(proxied_cluster.create_proxied_client(prefix))
    first = db.emit()
    db.wait_delivered()
    with proxied_cluster.network.stall_traffic():
        transmitted = db.emit()
        db.wait_state("retrying")
        with db.connect() as session:
            warnings = collect_warnings(session)
            session.execute("SELECT outbox_pause()")
            unsent = db.emit()
            assert cancel(session, [transmitted, unsent]) == 1
            assert warnings == ["did not cancel 1 event that the broker may have received"]
        db.server.restart()
        assert cancel(db, [transmitted]) == 0
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="may have received"):
            db.execute("SELECT outbox_erase_events(%s::uuid[])", [[transmitted]])
        assert cancel(db, [transmitted], force=True) == 1

    # The proxy delivers what it had accepted.
    assert kafka.read_ids(ORDERS, 2) == [first, transmitted]
    last = db.emit()
    assert_delivered(db, kafka, ORDERS, [first, transmitted, last])
    kafka.close()


@both_deliveries
def test_crash_leaves_in_doubt_what_the_relay_may_have_sent_and_no_parked_event(new_server, kafka, delivery):
    kafka.create_topic(ORDERS)
    db = new_server().create_database().install(kafka, delivery=delivery)
    parked = emit_many(db, 10, "invoice")
    wait_parked(db, 10)
    db.server.points.arm("relay_before_journal")
    sent = emit_many(db, 5)
    assert kafka.read_ids(ORDERS, 5) == sent
    db.server.kill()
    db.server.points.release_all()
    db.server.configure({"outbox.publish": "off"})
    db.server.start()

    assert db.get_status()["backlog"] == 15
    assert cancel(db, sent) == 0
    assert cancel(db, [*parked, db.emit()]) == 11


def test_cancel_survives_a_crash_a_failover_and_a_dump(new_server, kafka):
    db = new_server().create_database().install(kafka)
    standby = db.server.start_standby()
    parked = emit_many(db, 6, "invoice")
    wait_parked(db, 6)
    pause(db)
    pending = emit_many(db, 6)
    assert cancel(db, [parked[2], pending[2]]) == 2
    db.execute("SELECT pg_switch_wal()")
    db.server.kill()
    db.server.start()
    assert cancel(db, [parked[3], pending[3]]) == 2

    standby.catch_up(db.server)
    db.server.kill()
    standby.promote()
    promoted = standby.get_database(db.name)
    assert cancel(promoted, [parked[0], pending[0]]) == 2

    restored = standby.create_database("restored")
    standby.run(
        "psql", "-X", "--set=ON_ERROR_STOP=1", restored.name, input=standby.run("pg_dump", db.name).stdout
    )
    assert cancel(restored, [parked[5], pending[5]]) == 2
    assert restored.get_status()["backlog"] == 4
    for topic in ORDERS, INVOICES:
        kafka.create_topic(topic)
    restored.execute("SELECT outbox_resume(adopt => true)")
    assert_delivered(restored, kafka, ORDERS, pending[1::3])
    assert kafka.read_ids(INVOICES, 2) == parked[1::3]


def test_promoted_standby_and_dump_doubt_what_their_original_was_free_to_send(new_server, kafka):
    db = new_server({"outbox.publish": "off"}).create_database().install(kafka)
    standby = db.server.start_standby()
    inherited = db.emit()
    standby.catch_up(db.server)
    standby.promote()
    restored = standby.create_database("restored")
    standby.run(
        "psql", "-X", "--set=ON_ERROR_STOP=1", restored.name, input=db.server.run("pg_dump", db.name).stdout
    )
    for copy in standby.get_database(db.name), restored:
        own = copy.emit()
        copy.execute("SELECT outbox_pause()")
        assert cancel(copy, [inherited, own]) == 1
        assert fetch_retained_ids(copy) == [inherited]


def test_forced_cancel_of_the_last_committed_event_repeats_no_other(new_server, kafka):
    kafka.create_topic(ORDERS)
    db = new_server().create_database().install(kafka, delivery="exactly_once")
    db.server.points.arm("relay_after_broker_commit")
    events = emit_many(db, 5)
    db.server.points.wait("relay_after_broker_commit")
    db.server.kill()
    db.server.points.release_all()
    db.server.configure({"outbox.publish": "off"})
    db.server.start()
    assert cancel(db, events[-1:], force=True) == 1
    db.server.configure({"outbox.publish": "on"})
    events.append(db.emit())
    assert_delivered(db, kafka, ORDERS, events)


def test_events_of_an_aborted_broker_transaction_are_cancelled(db, kafka):
    kafka.create_topic(ORDERS)
    db.alter_outbox(delivery="exactly_once")
    with db.server.points.arm_temporarily("relay_after_send"):
        events = emit_many(db, 5000)
        db.server.points.wait("relay_after_send")
        db.execute("SELECT outbox_pause()")
    assert cancel(db, events[1:]) == len(events) - 1
    assert_delivered(db, kafka, ORDERS, events[:1])


def test_parked_event_that_waits_for_a_standby_is_cancelled(new_server, kafka):
    db = new_server({"synchronous_commit": "local"}).create_database().install(kafka)
    events = emit_many(db, 2, "invoice")
    wait_parked(db, 2)
    pause(db)
    kafka.create_topic(INVOICES)
    db.server.configure({"synchronous_standby_names": "absent"})
    db.execute("SELECT outbox_resume()")
    db.wait_state("waiting")
    assert cancel(db, events[:1]) == 1
    db.server.configure({"synchronous_standby_names": None})
    assert_delivered(db, kafka, INVOICES, events[1:])


def test_replay_copies_no_cancelled_event(db, background):
    replay = "SELECT outbox_replay('-infinity')"
    pause(db)
    first, second = db.emit(), db.emit()
    with db.connect(autocommit=False) as session:
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        assert cancel(db, [first]) == 1
        assert session.fetch_value(replay) == 1
        count = background(cancel, db.connect(), [second])
        db.wait_for("SELECT true FROM pg_locks WHERE NOT granted")
    assert count.result() == 2
    assert fetch_retained_ids(db) == []


def test_index_build_locks_no_segment_while_it_waits_for_a_cancel(db, background):
    pause(db)
    event = db.emit()
    with db.connect(autocommit=False) as session:
        assert cancel(session, [event]) == 1
        altered = background(db.connect().alter_outbox, indexes=["id"])
        db.wait_for("SELECT true FROM pg_locks WHERE NOT granted")
        locked_segments = db.fetch_column(
            "SELECT relname FROM pg_locks JOIN pg_class ON oid = relation WHERE mode = 'ShareLock'"
        )
    altered.result()
    assert locked_segments == []


def test_cancel_in_an_old_snapshot_fails_on_a_row_that_another_has_changed(db):
    pause(db)
    events = emit_many(db, 3)
    with db.connect(autocommit=False) as session:
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        assert cancel(db, events[:1]) == 1
        with pytest.raises(errors.SerializationFailure):
            cancel(session, events[1:])


@pytest.mark.parametrize("retention", ["1 day", "0"], ids=["runs", "rows"])
def test_random_parts_of_a_held_topics_queue_are_cancelled(db, kafka, fast_rotation, retention):
    seed = choose_seed()
    print(f"SEED={seed}")
    rng = random.Random(seed)
    kafka.create_topic(ORDERS)
    db.alter_outbox(retention=retention)
    queue = []
    for _ in range(12):
        queue += emit_many(db, rng.choice([1, 30, 1500]), "invoice")
        db.emit()
        wait_parked(db, len(queue))
        if retention == "0" and rng.random() < 0.3:
            wait_log_empty(db)
        count = rng.randint(1, len(queue))
        ids = rng.choice([queue[:count], queue[-count:], queue[::2], rng.sample(queue, count)])
        assert cancel(db, ids) == len(ids)
        queue = exclude(queue, ids)
        assert db.fetch_column("SELECT id FROM outbox_log WHERE aggregate_type = 'invoice'") == queue
        db.wait_for("SELECT backlog = %s FROM outbox_status", [len(queue)])
    queue.append(db.emit("invoice"))
    kafka.create_topic(INVOICES)
    assert_delivered(db, kafka, INVOICES, queue)
    assert db.fetch_rows(SUMMARY) == [(0, 0)]


def test_topic_whose_queue_is_cancelled_is_released_and_delays_no_other(db, kafka):
    kafka.create_topic(ORDERS)
    parked = emit_many(db, 100, "invoice")
    wait_held(db, kafka.qualify_topic(INVOICES))
    wait_parked(db, 100)
    with db.connect(autocommit=False) as session:
        assert cancel(session, parked) == 100
        healthy = db.emit()
        assert kafka.read_ids(ORDERS, 1) == [healthy]
    db.wait_state("running")


def test_cancelled_dead_letter_and_blocked_events_release_their_key_in_order(db, kafka):
    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    dead = emit_too_large(db)
    blocked = [db.emit() for _ in range(4)]
    db.wait_for("SELECT holding = 4 FROM outbox_dead_letters")
    assert cancel(db, blocked[::2]) == 2
    assert db.fetch_column("SELECT holding FROM outbox_dead_letters") == [2]
    assert db.fetch_rows(SUMMARY) == [(2, 1)]
    assert cancel(db, [dead]) == 1
    assert kafka.read_ids(ORDERS, 2) == blocked[1::2]
    db.wait_state("running")


def test_parked_event_in_flight_is_not_counted(db, kafka, background):
    first, second = emit_many(db, 2, "invoice")
    wait_parked(db, 2)
    pause(db)
    kafka.create_topic(INVOICES)
    with db.server.points.arm_temporarily("relay_after_send"):
        db.execute("SELECT outbox_resume()")
        db.server.points.wait("relay_after_send")
        count = background(cancel, db.connect(), [first, second])
        db.wait_for(
            "SELECT true FROM pg_stat_activity WHERE query ~ '^SELECT outbox_cancel' AND wait_event = 'Extension'"
        )
    assert count.result() == 1
    assert_delivered(db, kafka, INVOICES, [first])


def test_later_events_wait_until_an_asynchronous_cancel_is_durable(new_server, kafka):
    kafka.create_topic(ORDERS)
    db = (
        new_server({"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"})
        .create_database()
        .install(kafka)
    )
    pause(db)
    cancelled, later = db.emit(), db.emit()
    with db.connect(autocommit=False, options="-c synchronous_commit=off") as session:
        assert cancel(session, [cancelled]) == 1
        db.execute("SELECT outbox_resume()")
        db.wait_relay_pid()
    assert kafka.read_ids(ORDERS, 1) == [later]
    db.server.kill()
    db.server.start()
    assert fetch_retained_ids(db) == [later]


def test_scheduled_events_are_cancelled_without_waiting_for_another_cancel(db):
    schedule = "SELECT outbox_schedule(now() + '1 day', 'order', 1, 'Reminder', '{}')"
    first, second, kept = (db.fetch_value(schedule) for _ in range(3))
    with db.connect(autocommit=False) as session:
        assert cancel(session, [first, session.fetch_value(schedule)]) == 2
        assert cancel(db, [second]) == 1
    assert db.fetch_column("SELECT id FROM outbox_scheduled") == [kept]


def test_wait_behind_its_own_cancel_fails(db):
    pause(db)
    events = emit_many(db, 2)
    with db.connect(autocommit=False, options="-c deadlock_timeout=10ms") as session:
        cancel(session, events[:1])
        with pytest.raises(errors.DeadlockDetected):
            session.wait_delivered()


def test_cancel_checks_its_arguments_and_its_transaction(db):
    pause(db)
    event = db.emit()
    for ids in ["NULL", "'{}'", "'{NULL}'", "ARRAY[gen_random_uuid()]"]:
        assert db.fetch_value(f"SELECT outbox_cancel({ids})") == 0
    with db.connect(autocommit=False) as session:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="in this transaction"):
            cancel(session, [session.emit()])
        session.rollback()
        cancel(session, [event])
        with pytest.raises(errors.FeatureNotSupported, match="PREPARE"):
            session.execute("PREPARE TRANSACTION 'cancel'")
        session.rollback()
        session.execute("SET TRANSACTION READ ONLY")
        with pytest.raises(errors.ReadOnlySqlTransaction):
            cancel(session, [event])
    assert db.fetch_value("SELECT outbox_cancel(%s)", [f"{{{{NULL,{event}}},{{{event},NULL}}}}"]) == 1


def test_cancel_fails_instead_of_waiting_for_a_relay_that_its_transaction_locks_out(db, kafka):
    parked = db.emit("invoice")
    wait_parked(db, 1)
    with db.connect(autocommit=False, options="-c deadlock_timeout=10ms") as session:
        session.execute("ALTER FOREIGN TABLE outbox_log ALTER headers SET DEFAULT NULL")
        with pytest.raises(errors.LockNotAvailable, match="waits for a lock"):
            cancel(session, [parked])


@pytest.mark.parametrize(
    ("statement", "function"),
    [("DELETE FROM outbox_log", "outbox_cancel"), ("UPDATE outbox_log SET topic = 'a'", "outbox_amend")],
)
def test_refused_statement_names_the_function_for_it(db, statement, function):
    db.emit()
    with pytest.raises(errors.FeatureNotSupported) as refusal:
        db.execute(statement)
    assert f"{function}()" in refusal.value.diag.message_hint
