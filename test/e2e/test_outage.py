"""When the cluster is away, events wait: none dies, no topic is held, and the status says why."""

import pytest
from failures import ORDERS, assert_numbered, emit_numbered, fetch_dead_letter_ids, wait_last_error

from harness.processes import LOOPBACK, find_free_port


def test_frozen_and_then_killed_broker_only_delays(empty_db, secured):
    once = empty_db.server.create_database("once")
    databases = {"plain": empty_db.install(secured), "once": once.install(secured, delivery="exactly_once")}
    for kind, db in databases.items():
        secured.create_topic(f"outbox.event.{kind}", partitions=3)
        emit_numbered(db, kind, 1, 100)
        db.wait_delivered()

    for first, stop, reason in [(101, secured.freeze, "no answer"), (201, secured.kill, "Nothing listens")]:
        stop()
        for kind, db in databases.items():
            emit_numbered(db, kind, first, first + 99)
        for db in databases.values():
            wait_last_error(db, reason)
            assert db.fetch_rows("SELECT topic FROM outbox_topics WHERE state = 'held'") == []

    secured.start()
    for kind, db in databases.items():
        db.wait_delivered()
        assert_numbered(secured, f"outbox.event.{kind}", 300)
        db.wait_state("running")
        assert fetch_dead_letter_ids(db) == []
        assert db.fetch_value("SELECT count(*) FROM outbox_history WHERE action = 'cluster unreachable'") == 1


def test_wrong_address_is_corrected_without_a_restart(db, kafka):
    kafka.create_topic(ORDERS)
    db.execute("SELECT outbox_connect(%s)", [f"{LOOPBACK}:{find_free_port()}"])
    order = db.emit()
    assert wait_last_error(db, "Connection refused")["backlog"] == 1

    db.connect_kafka(kafka)
    assert kafka.read_ids(ORDERS, 1) == [order]
    assert db.fetch_value("SELECT count(*) FROM outbox_history WHERE action = 'connect'") == 2


def test_events_wait_while_their_cluster_is_disconnected(db, kafka):
    kafka.create_topic(ORDERS)
    first = db.emit()
    db.wait_delivered()
    assert db.fetch_value("SELECT outboxes::text FROM outbox_clusters") == "{outbox_log}"

    db.execute("DROP SERVER kafka")
    db.wait_state("no cluster")
    second = db.emit()
    assert not db.fetch_value("SELECT outbox_wait('200 ms')")
    db.connect_kafka(kafka)
    assert kafka.read_ids(ORDERS, 2) == [first, second]


@pytest.mark.parametrize("listener", ["UNREACHABLE", "UNRESOLVABLE"])
def test_wrong_advertised_address_is_named(empty_db, secured, listener):
    secured.create_topic(ORDERS)
    db = secured.install(empty_db, listener, {})
    db.emit()
    assert secured.advertised[listener] in wait_last_error(db, "advertised.listeners")["last_error"]
