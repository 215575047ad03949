"""A setting or property that is accepted does what was meant; what 1.0 stored still loads."""

import pytest
from attached import attach
from psycopg import errors
from psycopg.sql import SQL

from harness import stage

MISTAKES = [
    ("cluster", '["kafka"]', "list or an address"),
    ("cluster", "kafka:9092", "list or an address"),
    ("allowed_topics", "orders,payments", 'character ","'),
    ("allowed_topics", "orders payments", 'character " "'),
    ("allowed_topics", "orders | payments", 'character " "'),
    ("allowed_topics", "{orders;payments}", 'character "{"'),
    ("allowed_topics", "/orders.*/", 'character "/"'),
    ("allowed_topics", "shop.%", 'character "%"'),
    ("allowed_topics", '["orders,payments"]', 'character ","'),
    ("allowed_topics", "['orders', 'payments']", "bracket expression"),
    ("allowed_topics", "shop-*", "only repetitions"),
    ("allowed_topics", "false", "only a topic named"),
    ("topic", "none", "Every event would go"),
    ("type_header", "no", "not a name"),
    ("time_header", '["time"]', "not a name"),
    ("time_header", "type", "same header"),
    ("max_event_size", "2", "any size"),
    ("max_size", "10", "any size"),
]


def test_value_that_cannot_do_what_was_meant_is_refused_by_every_route(empty_db):
    db = empty_db.install()
    for name, value, cause in MISTAKES:
        with pytest.raises(errors.InvalidParameterValue, match=cause):
            db.alter_outbox(**{name: value})
        with pytest.raises(errors.InvalidParameterValue, match=cause):
            db.create_outbox(None, "other_log", **{name: value})
        with pytest.raises(errors.InvalidParameterValue, match=cause):
            db.execute(SQL(f"ALTER FOREIGN TABLE outbox_log OPTIONS ({name} {{}})").format(value))


def test_regular_expression_with_punctuation_is_accepted(empty_db):
    db = empty_db.install()
    for pattern in [
        r"(?:shop|billing)\.[a-z]{1,20}",
        r"(?!internal)(?<!x)[^, ]+",
        r"[[:alpha:]]{4}[],.][[:alnum:]_-]*",
        r"^shop\.\w*$",
        r"(?#one, two)shop.*",
        r"shop[.](order)*",
        ["orders", "shop.order"],
    ]:
        db.alter_outbox(allowed_topics=pattern)
        assert db.emit(topic="shop.order")


def test_constant_topic_must_be_allowed(empty_db):
    db = empty_db.install()
    with pytest.raises(errors.InsufficientPrivilege, match='topic "orders" is not allowed'):
        db.alter_outbox(topic="orders", allowed_topics="order")
    db.alter_outbox(topic="orders", allowed_topics="orders")
    for settings in {"topic": "{schema}"}, {"allowed_topics": "order"}:
        with pytest.raises(errors.InsufficientPrivilege, match="is not allowed"):
            db.alter_outbox(**settings)
    assert db.emit()


@pytest.mark.parametrize(
    ("mapping", "name", "value", "cause"),
    [
        ({}, "format", "cloudevents", "no column for the event_type"),
        ({}, "topic", "shop.{event_type}", "no column for the event_type"),
        ({"topic": {"value": "orders"}}, "allowed_topics", "invoices", 'topic "orders" is not allowed'),
    ],
)
def test_setting_that_would_fail_an_attached_tables_inserts_is_refused(empty_db, mapping, name, value, cause):
    db = empty_db.install()
    db.execute("CREATE TABLE outbox (aggregatetype text DEFAULT 'order', aggregateid text, payload jsonb)")
    attach(db, **mapping)
    with pytest.raises(errors.ProgrammingError, match=f"(?s){cause}.*attached table public.outbox"):
        db.alter_outbox(**{name: value})
    with pytest.raises(errors.ProgrammingError, match=cause):
        db.execute(SQL(f"ALTER FOREIGN TABLE outbox_log OPTIONS ({name} {{}})").format(value))
    db.execute("INSERT INTO outbox DEFAULT VALUES")
    assert db.fetch_value("SELECT count(*) FROM outbox_log") == 1


def test_settings_that_conflict_under_1_0_are_restored(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    db = server.create_database().install()
    db.execute("CREATE TABLE outbox (aggregatetype text, aggregateid text, payload jsonb)")
    attach(db)
    db.alter_outbox(format="cloudevents", topic="orders", allowed_topics="order")
    script = server.run("pg_dump", db.name).stdout
    target = new_server()
    copy = target.create_database("copy")
    target.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", "copy", input=script)
    copy.alter_outbox(retention="3 days")
    assert copy.fetch_value("SELECT count(*) FROM outbox_attachments") == 1


def test_template_is_checked_with_the_name_of_the_schema(bare_db):
    bare_db.execute('CREATE SCHEMA "my shop"')
    with pytest.raises(errors.InvalidName, match="my shop"):
        bare_db.create_outbox(None, '"my shop".outbox_log', topic="{schema}.{aggregate_type}")


def test_outbox_cannot_move_to_a_missing_cluster_while_clusters_exist(db):
    for name, hint in [("nwe", "outbox_connect"), ("Kafka", 'set "cluster" to "kafka"')]:
        with pytest.raises(errors.UndefinedObject, match='The clusters are: "kafka"') as refusal:
            db.alter_outbox(cluster=name)
        assert hint in refusal.value.diag.message_hint
    with pytest.raises(errors.UndefinedObject):
        db.execute("ALTER FOREIGN TABLE outbox_log OPTIONS (cluster 'nwe')")
    with pytest.raises(errors.UndefinedObject):
        db.create_outbox(None, "other_log", cluster="Kafka")


def test_outbox_may_precede_its_cluster(db, kafka):
    topic = kafka.create_topic("outbox.event.order")
    session, warnings = db.connect(), []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    session.create_outbox(kafka, "other_log", cluster="second")
    assert warnings == ['cluster "second" does not exist']

    event_id = db.emit(outbox="other_log")
    db.connect_kafka(kafka, name="second")
    assert kafka.read_ids(topic, count=1) == [event_id]


@pytest.mark.parametrize(
    "options",
    [
        {"reconnect.backoff.ms": 1000},
        {"reconnect.backoff.max.ms": 10},
        {"retry.backoff.ms": 1100},
        {"socket.timeout.ms": 120_000},
        {"transaction.timeout.ms": 15_000},
    ],
    ids=lambda options: next(iter(options)),
)
def test_default_adapts_to_the_property_that_it_would_conflict_with(empty_db, kafka, options):
    topic = kafka.create_topic("outbox.event.order")
    db = empty_db.install(delivery="exactly_once", topic=topic)
    db.connect_kafka(kafka, options)
    event_id = db.emit()
    db.wait_for("SELECT backlog = 0 OR last_error IS NOT NULL FROM outbox_status")
    assert db.get_status()["last_error"] is None
    assert kafka.read_ids(topic, count=1) == [event_id]


def test_values_that_1_0_stored_still_load_and_restore(release_1_0, new_server, kafka):
    server = new_server({"outbox.publish": "off"}, installation=release_1_0)
    db = server.create_database().install(kafka)
    db.connect_kafka(kafka, {"reconnect.backoff.ms": 900, "reconnect.backoff.max.ms": 100})
    db.connect_kafka(kafka, {"security.protocol": "plaintext", "ssl.ca.location": "unused.pem"})
    for index, (name, value, _) in enumerate(MISTAKES):
        db.create_outbox(None, f"log_{index}", **{name: value})
    stored_settings = (
        "SELECT outbox::text, name, value FROM outbox_settings WHERE value IS NOT NULL ORDER BY 1, 2"
    )
    expected = db.fetch_rows(stored_settings)
    dump = server.run("pg_dump", db.name).stdout

    server.installation = stage()
    server.restart()
    db.execute("ALTER EXTENSION outbox UPDATE")
    restored = server.create_database("restored")
    server.run("psql", "-v", "ON_ERROR_STOP=1", restored.name, input=dump)
    for database in [db, restored]:
        assert database.fetch_rows(stored_settings) == expected
        assert database.emit(outbox="log_0")
        database.alter_outbox("log_2", retention="1 hour")

    topic = kafka.create_topic("outbox.event.order")
    server.configure({"outbox.publish": "on"})
    event_id = db.emit()
    assert kafka.read_ids(topic, count=1) == [event_id]
