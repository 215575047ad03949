"""With logical replication exactly one copy sends, no event is lost, and the subscription keeps running."""

import re
import shlex

import pytest
from psycopg import errors

from harness.cache import CHECKOUT
from harness.installation import stage_conda
from harness.order_checker import DELIVERIES
from harness.sample_outbox import ORDERS
from harness.storage import FAST_ROTATION, wait_log_empty

SETTINGS = {"wal_level": "logical", "wal_retrieve_retry_interval": 20, **FAST_ROTATION}
ALL_TABLES_READY = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
REFRESH = "ALTER SUBSCRIPTION follower REFRESH PUBLICATION"
CREATE_ORDERS = "CREATE TABLE orders (id uuid PRIMARY KEY DEFAULT gen_random_uuid())"


@pytest.fixture
def publisher(new_server, kafka):
    kafka.create_topic(ORDERS)
    db = new_server(SETTINGS).create_database()
    db.execute(f"{CREATE_ORDERS}; CREATE PUBLICATION everything FOR ALL TABLES")
    return db


@pytest.fixture
def subscriber(new_server):
    db = new_server(SETTINGS).create_database()
    db.execute(CREATE_ORDERS)
    return db


def collect_notices(db, statement):
    session, notices = db.connect(), []
    session.add_notice_handler(
        lambda notice: notices.append(f"{notice.message_primary}: {notice.message_detail}")
    )
    session.execute(statement)
    return "\n".join(notices)


def subscribe(subscriber, publisher, copy_data=True, name="follower"):
    notices = collect_notices(
        subscriber,
        f"CREATE SUBSCRIPTION {name} CONNECTION '{publisher.dsn}' PUBLICATION everything "
        f"WITH (copy_data = {copy_data})",
    )
    subscriber.wait_for(ALL_TABLES_READY)
    return notices


def assert_replicating(subscriber, publisher):
    """Changes apply in order, so this also waits for all earlier ones."""
    order = publisher.fetch_value("INSERT INTO orders DEFAULT VALUES RETURNING id")
    subscriber.wait_for("SELECT 1 FROM orders WHERE id = %s", [order])


def switch_over(subscriber, publisher, subscription="follower"):
    publisher.wait_delivered()
    assert_replicating(subscriber, publisher)
    subscriber.execute(f"DROP SUBSCRIPTION {subscription}")
    assert subscriber.get_status()["state"] == "copied"
    publisher.server.stop()
    subscriber.execute("SELECT outbox_resume(adopt => true)")


def stop_publishing(db):
    db.server.configure({"outbox.publish": "off"})
    db.wait_for("SELECT bool_and(state = 'disabled' AND pid IS NULL) FROM outbox_status")


def test_subscriber_refuses_what_the_publisher_would_overwrite(publisher, subscriber, kafka):
    publisher.install(kafka, retention="0")
    schema = publisher.server.run(
        "pg_dump", "--schema-only", "--no-publications", "-T", "orders", publisher.name
    )
    subscriber.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", subscriber.name, input=schema.stdout)
    subscriber.execute(
        "CREATE TABLE attached (aggregate_type text, payload text); SELECT outbox_attach('attached')"
    )
    subscribe(subscriber, publisher)

    for statement in [
        "SELECT outbox_emit('order', 1, 'Placed', '{}')",
        "INSERT INTO outbox_log (aggregate_type, event_type, payload) VALUES ('order', 'Placed', '{}')",
        "INSERT INTO attached VALUES ('order', '{}')",
        "SELECT outbox_retry(everything => true)",
        "SELECT outbox_erase('order', 1)",
        "SELECT outbox_erase_events(ARRAY[gen_random_uuid()])",
        "SELECT outbox_resume(adopt => true)",
    ]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match='subscription "follower"'):
            subscriber.execute(statement)

    events = [publisher.emit()]
    wait_log_empty(publisher)
    switch_over(subscriber, publisher)
    events.append(subscriber.emit())
    assert kafka.read_ids(ORDERS, 2) == events


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("copy_data", [True, False])
def test_same_migration_on_both_sides_leaves_one_sender(publisher, subscriber, kafka, copy_data, delivery):
    subscriber.execute("CREATE TABLE shifts_oids ()")
    for db in (publisher, subscriber):
        db.install(kafka, delivery=delivery)
        db.execute("SELECT outbox_register_schema('Happened', '{}')")
    events = [publisher.emit()]
    publisher.wait_delivered()
    subscribe(subscriber, publisher, copy_data)
    assert subscriber.get_status()["state"] == "copied"

    # A later migration, on the subscriber first.
    for db in (subscriber, publisher):
        db.execute(
            """SELECT outbox_register_schema('Shipped', '{}'), outbox_alter('{"retention": "2 days"}')"""
        )
    events.append(publisher.emit())
    switch_over(subscriber, publisher)
    assert subscriber.fetch_column("SELECT event_type FROM outbox_schemas ORDER BY 1") == [
        "Happened",
        "Shipped",
    ]
    events.append(subscriber.emit())
    assert kafka.read_ids(ORDERS, 3) == events


@pytest.mark.parametrize("copy_data", [True, False])
def test_outbox_with_events_of_its_own_stays_out_of_a_subscription(publisher, subscriber, kafka, copy_data):
    for db in (publisher, subscriber):
        db.install(kafka, retention="0")
    subscriber.execute("SELECT outbox_pause()")
    own_event = subscriber.emit()
    assert "does not replicate outbox public.outbox_log" in subscribe(subscriber, publisher, copy_data)

    published_event = publisher.emit()
    wait_log_empty(publisher)
    assert_replicating(subscriber, publisher)
    subscriber.execute("SELECT outbox_resume()")
    assert [published_event, own_event, subscriber.emit()] == kafka.read_ids(ORDERS, 3)


def test_creating_an_outbox_on_the_publisher_stops_no_subscription(publisher, subscriber, kafka):
    subscribe(subscriber, publisher)
    publisher.execute("CREATE EXTENSION outbox")
    publisher.connect_kafka(kafka)
    assert 'publication "everything"' in collect_notices(publisher, "SELECT outbox_create()")
    publisher.alter_outbox(topic=kafka.qualify_topic(ORDERS), delivery="exactly_once")
    publisher.wait_relay_pid()
    assert_replicating(subscriber, publisher)

    # The subscriber gets the tables as it gets any new one.
    subscriber.install(kafka)
    events = [publisher.emit()]
    assert_replicating(subscriber, publisher)
    subscriber.execute(REFRESH)
    subscriber.wait_for(ALL_TABLES_READY)
    switch_over(subscriber, publisher)
    events.append(subscriber.emit())
    assert kafka.read_ids(ORDERS, 2) == events


@pytest.mark.parametrize("publish", ["on", "off"], ids=["sent after promotion", "publish off"])
def test_standby_that_is_converted_by_hand_becomes_a_copy(publisher, kafka, publish):
    """Until it subscribes, a promoted standby cannot be told from a failover, and sends unless told not to."""
    publisher.install(kafka)
    stop_publishing(publisher)
    events = [publisher.emit()]
    publisher.execute("SELECT pg_create_logical_replication_slot('follower', 'pgoutput')")
    standby = publisher.server.start_standby(settings={"outbox.publish": publish})
    standby.catch_up(publisher.server)
    standby.promote()
    subscriber = standby.get_database(publisher.name)
    if publish == "on":
        subscriber.wait_delivered()
        events *= 2
    subscriber.execute(
        f"CREATE SUBSCRIPTION follower CONNECTION '{publisher.dsn}' PUBLICATION everything "
        "WITH (create_slot = false, copy_data = false)"
    )

    for server in (standby, publisher.server):
        server.configure({"outbox.publish": "on"})
    publisher.wait_delivered()
    events.append(publisher.emit())
    switch_over(subscriber, publisher)
    events.append(subscriber.emit())
    assert kafka.read_ids(ORDERS, len(events)) == events


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_demoted_standby_is_a_copy_through_a_restart(publisher, kafka, delivery):
    publisher.install(kafka, delivery=delivery)
    stop_publishing(publisher)
    events = [publisher.emit()]
    standby = publisher.server.start_standby()
    standby.promote()
    subscriber = standby.get_database(publisher.name)
    subscriber.execute("SELECT outbox_demote(outbox) FROM outbox_status")
    standby.configure({"outbox.publish": "on"})
    standby.restart()
    assert "does not replicate" not in subscribe(subscriber, publisher, copy_data=False)

    publisher.server.configure({"outbox.publish": "on"})
    events.append(publisher.emit())
    switch_over(subscriber, publisher)
    events.append(subscriber.emit())
    assert kafka.read_ids(ORDERS, 3) == events


@pytest.mark.parametrize("route", ["restore", "failover"])
def test_refresh_on_a_successor_of_the_subscriber_keeps_its_own_events(publisher, subscriber, kafka, route):
    for db in (publisher, subscriber):
        db.install(kafka, retention="0")
    subscriber.execute("SELECT outbox_pause()")
    own_event = subscriber.emit()
    subscribe(subscriber, publisher)
    if route == "restore":
        dump = subscriber.server.run("pg_dump", subscriber.name).stdout
        subscriber.execute("ALTER SUBSCRIPTION follower DISABLE")
        subscriber = subscriber.server.create_database("restored")
        subscriber.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", subscriber.name, input=dump)
        subscriber.execute("ALTER SUBSCRIPTION follower ENABLE")
    else:
        standby = subscriber.server.start_standby()
        subscriber.server.stop()
        standby.promote()
        subscriber = standby.get_database(subscriber.name)

    assert "has events of its own" in collect_notices(subscriber, f"{REFRESH} WITH (copy_data = false)")
    published_event = publisher.emit()
    wait_log_empty(publisher)
    assert_replicating(subscriber, publisher)
    subscriber.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(ORDERS, 2) == [published_event, own_event]


def test_subscription_of_a_role_that_is_no_superuser_leaves_the_outbox_out(publisher, subscriber, kafka):
    subscribe(subscriber, publisher)
    subscriber.execute("CREATE ROLE replicator SUPERUSER; ALTER SUBSCRIPTION follower OWNER TO replicator")
    if subscriber.server.installation.version >= 16:
        subscriber.execute("ALTER SUBSCRIPTION follower SET (password_required = false)")
    subscriber.execute("ALTER ROLE replicator NOSUPERUSER")
    for db in (publisher, subscriber):
        db.install(kafka)

    assert "is not a superuser" in collect_notices(subscriber, f"{REFRESH} WITH (copy_data = false)")
    subscriber.execute("ALTER SUBSCRIPTION follower OWNER TO postgres")
    assert [subscriber.emit()] == kafka.read_ids(ORDERS, 1)


def test_second_publisher_does_not_write_to_a_replicated_outbox(publisher, subscriber, kafka, new_server):
    second = new_server(SETTINGS).create_database()
    second.execute(f"{CREATE_ORDERS}; CREATE PUBLICATION everything FOR ALL TABLES")
    for db in (publisher, second, subscriber):
        db.install(kafka)
    subscribe(subscriber, publisher)
    assert "Another subscription" in subscribe(subscriber, second, name="second")

    for db in (publisher, second):
        db.execute("SELECT outbox_register_schema('Happened', '{}')")
        assert_replicating(subscriber, db)


def test_subscriber_without_the_extension_follows_the_manuals_recipe(publisher, subscriber, kafka):
    subscribe(subscriber, publisher)
    publisher.install(kafka)
    manual = (CHECKOUT / "docs/backup.md").read_text()
    subscriber.execute(re.findall(r"CREATE SCHEMA outbox_private;.*?\);", manual, re.DOTALL)[0])
    [arguments] = re.findall(r"`pg_dump (--schema-only --table=.*?)`", manual)
    dump = publisher.server.run("pg_dump", *shlex.split(arguments), publisher.name).stdout
    subscriber.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", subscriber.name, input=dump)
    subscriber.execute(REFRESH)
    subscriber.wait_for(ALL_TABLES_READY)

    publisher.emit("invoice")
    publisher.wait_for("SELECT 1 FROM outbox_topics WHERE state = 'held'")
    kafka.create_topic("outbox.event.invoice")
    publisher.execute("SELECT outbox_claim('billing', 1), outbox_resume()")
    publisher.wait_delivered()
    assert_replicating(subscriber, publisher)


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("version", [pytest.param(17, marks=pytest.mark.soak), 18])
def test_pg_createsubscriber_leaves_one_sender_in_every_database(new_server, kafka, version, delivery):
    kafka.create_topic(ORDERS)
    primary = new_server(SETTINGS, stage_conda(version))
    publisher, other = (primary.create_database(name).install(kafka, delivery=delivery) for name in "ab")
    publisher.execute(CREATE_ORDERS)
    stop_publishing(publisher)
    stop_publishing(other)
    events = [publisher.emit()]
    other_event = other.emit(event_type="Other")
    standby = primary.start_standby(settings={"outbox.publish": "on"})
    standby.stop()

    options = [f"--pgdata={standby.data}", f"--publisher-server={publisher.dsn}"]
    # The second database does not have the extension.
    options += ["--subscription=follower", "--subscription=plain"]
    standby.run(
        "pg_createsubscriber",
        *options,
        f"--subscriber-port={standby.port}",
        "--database=a",
        "--database=postgres",
    )
    subscriber = standby.start().get_database("a")
    assert [standby.get_database(name).get_status()["state"] for name in "ab"] == ["copied", "copied"]
    assert kafka.read_ids(ORDERS) == []

    primary.configure({"outbox.publish": "on"})
    other.wait_delivered()
    events.append(publisher.emit())
    switch_over(subscriber, publisher)
    events.append(subscriber.emit())
    received = kafka.read_ids(ORDERS, 4)
    received.remove(other_event)
    assert received == events
