"""Nothing reaches Kafka that a crash or a synchronous failover could take back."""

import pytest

from harness import wait_until

TOPIC = "outbox.event.order"


@pytest.fixture
def db(new_server, kafka):
    """On a server of its own, with a relay that has sent one event. Its sessions wait for no standby."""
    kafka.create_topic(TOPIC, config={"max.message.bytes": 10_000})
    db = new_server({"synchronous_commit": "local"}).create_database().install(kafka)
    db.emit()
    db.wait_delivered()
    return db


def require(db, standbys):
    db.server.configure({"synchronous_standby_names": standbys})


def sent(kafka, count=0):
    """Without the fixture's event."""
    return kafka.read_ids(TOPIC, count + 1)[1:]


def assert_waits(db, kafka):
    wait_until(lambda: db.get_status()["state"] == "waiting" or sent(kafka), "the relay to wait")
    assert not db.fetch_value("SELECT outbox_wait('0.3 s')")
    assert sent(kafka) == []
    assert "synchronous" in db.get_status()["hint"]


def test_asynchronous_commit_is_flushed_before_it_is_sent(db, kafka):
    db.execute("SET synchronous_commit = off")
    # With these three out of the way, only the relay's own care flushes the commit.
    db.server.points.arm("relay_before_journal")
    with db.server.freeze_process("walwriter"), db.server.freeze_process("background writer"):
        event = db.emit()
        assert sent(kafka, 1) == [event]
        db.server.kill()
    db.server.points.release_all()
    db.server.start()

    assert event in db.fetch_column("SELECT id FROM outbox_log")


@pytest.mark.parametrize("synchronous_commit", ["off", "local"])
def test_event_waits_for_the_synchronous_standby(db, kafka, synchronous_commit):
    db.server.start_standby()
    require(db, "standby")
    db.execute(f"SET synchronous_commit = {synchronous_commit}")
    with db.server.freeze_process("walsender"):
        event = db.emit()
        assert_waits(db, kafka)

    assert sent(kafka, 1) == [event]
    db.wait_state("running")


def test_event_waits_for_as_many_standbys_as_the_setting_asks(db, kafka):
    _, two, _ = (db.server.start_standby(name) for name in ("one", "two", "unlisted"))
    two.stop()
    require(db, "FIRST 2 (one, two)")
    event = db.emit()
    assert_waits(db, kafka)
    require(db, "ANY 2 (one, two)")
    assert_waits(db, kafka)

    require(db, "ANY 1 (two, one)")
    assert sent(kafka, 1) == [event]
    require(db, "ANY 2 (one, two)")
    two.start()
    assert [event, db.emit()] == sent(kafka, 2)


def test_no_longer_requiring_a_standby_ends_the_wait(db, kafka):
    require(db, "absent")
    event = db.emit()
    assert_waits(db, kafka)

    require(db, None)
    assert sent(kafka, 1) == [event]


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_restart_does_not_end_the_wait(db, kafka, mode):
    require(db, "absent")
    event = db.emit()
    db.server.restart(mode)
    assert_waits(db, kafka)

    db.server.start_standby("absent")
    assert sent(kafka, 1) == [event]


def test_commit_prepared_waits_although_the_prepare_was_replicated(db, kafka):
    standby = db.server.start_standby()
    require(db, "standby")
    db.execute("BEGIN")
    event = db.emit()
    db.execute("PREPARE TRANSACTION 'later'")
    db.wait_delivered()
    standby.catch_up(db.server)

    with db.server.freeze_process("walsender"):
        db.execute("COMMIT PREPARED 'later'")
        assert_waits(db, kafka)
    assert sent(kafka, 1) == [event]


def test_emitter_that_cancels_its_own_wait_does_not_end_the_relays(db, kafka, background):
    require(db, "absent")
    emitter = db.connect(options="-c synchronous_commit=on")
    emitting = background(emitter.emit)
    db.wait_for("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
    event = emitting.result()
    assert_waits(db, kafka)

    require(db, None)
    assert sent(kafka, 1) == [event]


def test_cancelled_or_terminated_relay_goes_on_waiting(db, kafka):
    require(db, "absent")
    db.emit()
    db.wait_state("waiting")
    pid = db.wait_relay_pid()
    db.execute("SELECT pg_cancel_backend(%s)", [pid])
    assert_waits(db, kafka)

    db.execute("SELECT pg_terminate_backend(%s)", [pid])
    states = set()

    def has_successor():
        status = db.get_status()
        states.add(status["state"])
        return status["pid"] not in (pid, None)

    wait_until(has_successor, "another relay")
    assert not db.fetch_value("SELECT outbox_wait('0.3 s')")
    assert states | {db.get_status()["state"]} == {"waiting"}
    assert_waits(db, kafka)


@pytest.mark.parametrize("parked", [True, False])
def test_discard_that_a_failover_could_undo_releases_nothing(db, kafka, parked):
    """Or the dead letter could come back, be retried, and arrive after its successor."""
    standby = db.server.start_standby()
    require(db, "standby")
    dead = db.emit(payload=b"x" * 20_000)
    db.wait_delivered()
    if not parked:
        db.server.points.arm("relay_before_watermark")
    successor = db.emit()
    db.wait_for("SELECT holding = %s FROM outbox_dead_letters", [int(parked)])
    standby.catch_up(db.server)

    with db.server.freeze_process("walsender"):
        assert db.fetch_value("SELECT outbox_discard(%s)", [dead]) == 1
        db.server.points.release_all()
        assert_waits(db, kafka)
    assert sent(kafka, 1) == [successor]


def test_commit_that_a_failover_loses_was_never_sent(db, kafka):
    standby = db.server.start_standby()
    require(db, "standby")
    replicated = db.emit()
    db.wait_delivered()
    standby.catch_up(db.server)
    with db.server.freeze_process("walsender"):
        lost = db.emit()
        db.wait_state("waiting")
        db.server.kill()
    standby.promote()

    promoted = standby.get_database(db.name)
    later = promoted.emit()
    promoted.wait_delivered()
    assert lost not in promoted.fetch_column("SELECT id FROM outbox_log")
    assert sent(kafka) == [replicated, later]
