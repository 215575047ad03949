"""What happens under a real broker's ACLs, and that the fewest which the manual lists are enough."""

import re

import pytest
from failures import (
    INVOICES,
    ORDERS,
    assert_numbered,
    both_deliveries,
    emit_numbered,
    fetch_dead_letter_ids,
    wait_held,
    wait_last_error,
)


@pytest.fixture
def user(secured):
    return secured.allocate_user()


def install(db, secured, user, delivery="at_least_once", **settings):
    if delivery == "exactly_once":
        secured.allow(user, "WRITE", "outbox.cursor.*", "TRANSACTIONAL_ID")
        secured.allow(user, "CREATE READ WRITE", "outbox.cursor.*")
    return secured.install(db, "PASSWORD", secured.build_login_options(user), delivery=delivery, **settings)


@both_deliveries
def test_forbidden_topics_are_held_and_the_others_flow(empty_db, secured, user, delivery):
    allowed, hidden, visible = (secured.create_topic(f"outbox.event.{kind}", 3) for kind in "abc")
    secured.allow(user, "WRITE", allowed)
    secured.allow(user, "DESCRIBE", visible)
    db = install(empty_db, secured, user, delivery)
    for first in (1, 101):
        for kind in "cba":
            emit_numbered(db, kind, first, first + 99)
        assert_numbered(secured, allowed, first + 99)
        for topic in (hidden, visible):
            assert "authorization" in wait_held(db, topic)["last_error"]

    for topic in (hidden, visible):
        secured.allow(user, "WRITE", topic)
    db.wait_delivered()
    for topic in (allowed, hidden, visible):
        assert_numbered(secured, topic, 200)
    assert fetch_dead_letter_ids(db) == []


@both_deliveries
def test_acl_revoked_in_mid_stream_loses_and_repeats_nothing(empty_db, secured, user, delivery, background):
    orders, invoices = secured.create_topic(ORDERS, 3), secured.create_topic(INVOICES, 3)
    secured.allow(user, "WRITE", orders)
    secured.allow(user, "WRITE DESCRIBE", invoices)
    db = install(empty_db, secured, user, delivery)
    emit_numbered(db, "invoice", 1, 20)
    emit_numbered(db, "order", 1, 20)
    db.wait_delivered()

    revoked, count = background(secured.revoke, user, "WRITE", invoices), 20
    while not (revoked.done() and db.get_status()["state"] == "degraded"):
        for kind in ("order", "invoice"):
            emit_numbered(db, kind, count + 1, count + 20)
        count += 20
    assert_numbered(secured, ORDERS, count)

    secured.allow(user, "WRITE", invoices)
    db.wait_delivered()
    assert_numbered(secured, INVOICES, count)


def test_exactly_once_finds_the_forbidden_topic_among_many(empty_db, secured, user):
    topics = [secured.create_topic(f"outbox.event.{number // 19}.{number}") for number in range(20)]
    secured.allow(user, "WRITE", secured.qualify_topic("outbox.event.0.*"))
    secured.allow(user, "DESCRIBE", topics[-1])
    db = install(empty_db, secured, user, "exactly_once")
    db.execute("SELECT outbox_emit(n / 19 || '.' || n, 1, 'Happened', '1') FROM generate_series(0, 19) n")

    db.wait_for("SELECT delivered = 19 FROM outbox_status")
    assert db.fetch_column("SELECT topic FROM outbox_topics WHERE state = 'held'") == [topics[-1]]
    assert "cluster unreachable" not in db.fetch_column("SELECT action FROM outbox_history")


def test_user_with_no_acl_at_all_waits_for_one(empty_db, secured, user):
    orders = secured.create_topic(ORDERS)
    db = install(empty_db, secured, user)
    order = db.emit()
    db.wait_for("SELECT hint LIKE '%allows Write%' FROM outbox_status")
    secured.allow(user, "WRITE", orders)
    assert secured.read_ids(ORDERS, 1) == [order]


def test_create_topics_needs_the_acl_to_create(empty_db, secured, user):
    secured.allow(user, "WRITE", f"{secured.prefix}*")
    db = install(empty_db, secured, user, create_topics={})
    order = db.emit()
    wait_held(db, secured.qualify_topic(ORDERS), "uthorization")
    secured.allow(user, "CREATE", f"{secured.prefix}*")
    assert secured.read_ids(ORDERS, 1) == [order]


def test_small_limit_that_the_user_may_not_see_makes_no_dead_letter(empty_db, secured, user):
    orders = secured.create_topic(ORDERS, config={"max.message.bytes": 5000})
    secured.allow(user, "WRITE", orders)
    db = install(empty_db, secured, user)
    emit_numbered(db, "order", 1, 10_000)
    db.wait_delivered()
    assert_numbered(secured, ORDERS, 10_000)
    # The estimated limit is kept, so rejections do not recur every few batches.
    assert db.fetch_value("SELECT value FROM outbox_metrics() WHERE name LIKE '%failures%'") < 10


def test_exactly_once_names_each_acl_that_it_lacks(empty_db, secured, user):
    secured.allow(user, "WRITE", secured.create_topic(ORDERS))
    db = secured.install(empty_db, "PASSWORD", secured.build_login_options(user), delivery="exactly_once")
    order = db.emit()

    def wait_for_error(text):
        db.execute("SELECT outbox_resume()")
        name = re.search('"(.*?)"', wait_last_error(db, text)["last_error"])[1]
        assert secured.read_ids(ORDERS) == []
        return name

    secured.allow(user, "WRITE", wait_for_error("TransactionalId"), "TRANSACTIONAL_ID")
    cursor_topic = wait_for_error("could not read the cursor's topic")
    secured.allow(user, "READ", cursor_topic)
    wait_for_error("could not create the cursor's topic")
    secured.allow(user, "CREATE", cursor_topic)
    assert wait_for_error("allows Write on the topic") == cursor_topic
    secured.allow(user, "WRITE", cursor_topic)

    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert secured.read_ids(ORDERS, 1) == [order]
