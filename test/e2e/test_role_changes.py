"""Delivery follows the owner's privilege on the cluster, from whichever database it is changed."""

import pytest

TOPIC = "outbox.event.order"
NO_RELAY = "SELECT pid IS NULL FROM outbox_status"

# The statement that gives the role shop the privileges of the role senders, and the one that removes them.
CHANGES = {
    "membership": ("GRANT senders TO shop", "REVOKE senders FROM shop"),
    "superuser": ("ALTER ROLE shop SUPERUSER", "ALTER ROLE shop NOSUPERUSER"),
    "intermediate role": ("CREATE ROLE team IN ROLE senders ROLE shop", "DROP ROLE team"),
    "inheritance": ("ALTER ROLE shop INHERIT; GRANT senders TO shop", "ALTER ROLE shop NOINHERIT"),
    "database owner": ("ALTER DATABASE {} OWNER TO shop", "ALTER DATABASE {} OWNER TO postgres"),
}


@pytest.fixture
def db(db, kafka):
    kafka.create_topic(TOPIC)
    db.execute("""
        CREATE ROLE shop; CREATE ROLE senders;
        GRANT USAGE ON FOREIGN SERVER kafka TO senders, pg_database_owner;
        ALTER FOREIGN TABLE outbox_log OWNER TO shop""")
    db.wait_for("SELECT last_error IS NOT NULL AND pid IS NULL FROM outbox_status")
    return db


def commit_statement(db, statement, prepared):
    if prepared:
        db.execute(f"BEGIN; {statement}; PREPARE TRANSACTION 'roles'")
        with db.connect() as session:
            session.execute("COMMIT PREPARED 'roles'")
    else:
        db.execute(statement)


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_role_change_in_another_database_starts_and_stops_delivery(db, kafka, change, prepared):
    grant, revoke = (statement.format(db.name) for statement in CHANGES[change])
    if change == "inheritance" and db.fetch_value(
        "SELECT current_setting('server_version_num')::int >= 160000"
    ):
        grant, revoke = (f"GRANT senders TO shop WITH INHERIT {value}" for value in ["TRUE", "FALSE"])

    events = [db.emit()]
    commit_statement(db.server.admin, grant, prepared)
    assert kafka.read_ids(TOPIC, 1) == events

    commit_statement(db.server.admin, revoke, prepared)
    events.append(db.emit())
    db.wait_for(NO_RELAY)
    assert db.get_status()["state"] == "no cluster"
    assert kafka.read_ids(TOPIC) == events[:1]

    commit_statement(db.server.admin, grant, prepared)
    assert kafka.read_ids(TOPIC, 2) == events
    db.wait_state("running")


def test_event_after_a_revoke_is_not_sent_by_a_read_that_began_before_it(db, kafka):
    db.execute("GRANT senders TO shop")
    events = [db.emit()]
    db.wait_delivered()
    with db.server.points.arm_temporarily("relay_before_watermark"):
        db.emit()
        db.server.points.wait("relay_before_watermark")
        db.server.admin.execute("REVOKE senders FROM shop")
        db.emit()
    db.wait_for("SELECT pid IS NULL OR backlog = 0 FROM outbox_status")
    assert kafka.read_ids(TOPIC) == events


def test_prepared_drop_owned_stops_an_idle_relay(db):
    db.execute("GRANT senders TO shop")
    db.emit()
    db.wait_delivered()
    commit_statement(db, "DROP OWNED BY senders", prepared=True)
    db.wait_for(NO_RELAY)
    assert db.get_status()["state"] == "no cluster"
