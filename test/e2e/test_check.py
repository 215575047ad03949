"""For each mistake that a new user makes, outbox_status or outbox_check() names the cause and the fix."""

import os
import socket

import psycopg
import pytest
from psycopg.types.json import Jsonb

from harness import wait_until
from harness.processes import LOOPBACK, find_free_port
from harness.secured_cluster import PASSWORD

TOPIC = "outbox.event.order"


def fetch_check_rows(db):
    return {row["item"]: row for row in db.fetch_dicts("SELECT * FROM outbox_check()")}


def fetch_failed_checks(db):
    """The detail and the hint of each item that is not ok."""
    rows = db.fetch_rows("SELECT item, detail, hint FROM outbox_check() WHERE NOT ok")
    assert all(detail and hint for _, detail, hint in rows)
    return {item: f"{detail} | {hint}" for item, detail, hint in rows}


def wait_for_error_and_hint(db, state):
    status = wait_until(lambda: (row := db.get_status())["state"] == state and row, f"the state {state}")
    return f"{status['last_error']} | {status['hint']}"


def list_probe_pids(db):
    return db.fetch_column("SELECT pid FROM pg_stat_activity WHERE backend_type = 'outbox probe'")


def test_correct_setup_passes_every_item(db, kafka):
    topic = kafka.create_topic(TOPIC, partitions=3)
    db.emit()
    db.wait_delivered()

    rows = fetch_check_rows(db)
    assert [item for item, row in rows.items() if not row["ok"]] == []
    assert list(rows) == [
        *["preload", "version", "worker slots", "standbys", "prepared transactions"],
        *["state", "retention", "connection to kafka", "broker 0"],
        *[f"topic {topic}", f"size limit of {topic}", f"replication of {topic}"],
    ]
    assert "3 partitions" in rows[f"topic {topic}"]["detail"]
    assert "replication factor of 3" in rows[f"replication of {topic}"]["hint"]


def test_cluster_can_be_checked_before_it_has_an_outbox_and_before_commit(bare_db, kafka):
    with bare_db.connect(autocommit=False) as session:
        session.connect_kafka(kafka)
        assert fetch_check_rows(session)["connection to kafka"]["ok"]


def test_wrong_port(empty_db):
    db = empty_db.install()
    db.fetch_value("SELECT outbox_connect(%s)", [address := f"{LOOPBACK}:{find_free_port()}"])
    db.emit()
    for text in fetch_failed_checks(db)["connection to kafka"], wait_for_error_and_hint(db, "retrying"):
        assert address in text
        assert "refused" in text
        assert "port" in text.split("|")[1]


def test_wrong_password(empty_db, secured):
    db = secured.install(
        empty_db, "PASSWORD", {**secured.build_login_options(), "sasl.password": "not the one"}
    )
    db.emit()
    for text in fetch_failed_checks(db)["connection to kafka"], wait_for_error_and_hint(db, "retrying"):
        assert "uthentication" in text
        assert "the password" in text.split("|")[1]


def test_unreachable_advertised_listener(empty_db, secured):
    secured.create_topic(TOPIC)
    db = secured.install(empty_db, "UNREACHABLE", {})
    db.emit()
    [text] = [
        text for item, text in fetch_failed_checks(db).items() if item in ("connection to kafka", "broker 0")
    ]
    assert secured.advertised["UNREACHABLE"] in text
    assert "advertised.listeners" in text


def test_no_topic(db, kafka):
    db.emit()
    for text in (
        wait_for_error_and_hint(db, "degraded"),
        fetch_failed_checks(db)[f"topic {kafka.qualify_topic(TOPIC)}"],
    ):
        assert kafka.qualify_topic(TOPIC) in text
        assert "create_topics" in text
    assert not kafka.fetch_leaders(TOPIC)


def test_fixed_topic_is_checked_before_its_first_event(empty_db, kafka):
    db = empty_db.install(kafka, topic="orders")
    assert list(fetch_failed_checks(db)) == [f"topic {kafka.qualify_topic('orders')}"]
    db.alter_outbox(create_topics=True)
    assert fetch_failed_checks(db) == {}
    assert not kafka.fetch_leaders("orders")


def test_no_preload(new_server, kafka):
    server = new_server()
    db = server.create_database().install(kafka)
    server.configure({"shared_preload_libraries": ""})
    server.restart()

    rows = fetch_check_rows(db)
    assert not rows["preload"]["ok"]
    assert "shared_preload_libraries" in rows["preload"]["hint"]
    assert rows["connection to kafka"]["ok"]
    for relation in "outbox_status", "outbox_topics", "outbox_workers", "outbox_metrics()":
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="shared_preload_libraries"):
            db.fetch_rows(f"SELECT * FROM {relation}")


@pytest.mark.parametrize("slots", [0, 1], ids=["launcher", "relay"])
def test_no_worker_slot(new_server, kafka, slots):
    server = new_server({"max_worker_processes": slots, "max_logical_replication_workers": 0})
    db = server.create_database().install(kafka)
    db.emit()

    assert "max_worker_processes" in wait_for_error_and_hint(db, "waiting")
    rows = fetch_failed_checks(db)
    assert list(rows) == ["worker slots", "state", "connection to kafka"]
    assert all("max_worker_processes" in text for text in rows.values())


def test_forgotten_pause(db):
    db.fetch_value("SELECT outbox_pause()")
    assert "outbox_resume()" in wait_for_error_and_hint(db, "paused")
    assert list(fetch_failed_checks(db)) == ["state"]


def test_restored_dump(db, server):
    copy = server.create_database("restored")
    server.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.name, input=server.run("pg_dump", db.name).stdout)
    for text in wait_for_error_and_hint(copy, "copied"), fetch_failed_checks(copy)["state"]:
        assert "outbox_resume(adopt => true)" in text


@pytest.mark.parametrize("synchronous_commit", ["on", "off"])
def test_absent_standby(new_server, kafka, background, synchronous_commit):
    kafka.create_topic(TOPIC)
    server = new_server()
    db = server.create_database().install(kafka)
    server.configure({"synchronous_standby_names": "absent"})
    wait_until(lambda: "standbys" in fetch_failed_checks(db), "the reload")

    emitting = background(db.connect(options=f"-c synchronous_commit={synchronous_commit}").emit)
    for text in wait_for_error_and_hint(db, "waiting"), fetch_failed_checks(db)["standbys"]:
        assert "synchronous_standby_names" in text

    server.start_standby("absent")
    emitting.result()
    db.wait_delivered()
    assert fetch_failed_checks(db) == {}


def test_forgotten_prepared_transaction(db, kafka):
    kafka.create_topic(TOPIC)
    db.execute("BEGIN; SELECT outbox_emit('order', 1, 'Happened', '{}'); PREPARE TRANSACTION 'o''clock'")
    db.wait_for("SELECT prepared < now() - interval '5 s' FROM pg_prepared_xacts")

    text = fetch_failed_checks(db)["prepared transactions"]
    db.execute(text[text.index("COMMIT PREPARED") : text.index(" or ROLLBACK")])
    kafka.read_records(TOPIC, count=1)
    assert fetch_failed_checks(db) == {}


def test_topic_whose_size_limit_is_below_max_event_size(db, kafka):
    topic = kafka.create_topic(TOPIC, config={"max.message.bytes": 5000})
    db.emit()
    assert "max_event_size" in fetch_failed_checks(db)[f"size limit of {topic}"]
    db.alter_outbox(max_event_size=4000)
    assert fetch_failed_checks(db) == {}


def test_forbidden_topics(empty_db, secured):
    topic = secured.create_topic(TOPIC)
    db = secured.install(
        empty_db, "PASSWORD", secured.build_login_options(secured.allocate_user()), delivery="exactly_once"
    )
    db.emit()
    rows = fetch_failed_checks(db)
    assert "ACL" in rows[f"topic {topic}"]
    assert 'Create, Read and Write on topics with the prefix "outbox.cursor."' in rows["cursor topic"]


def test_cursor_topic_that_is_gone_or_would_lose_the_cursor(empty_db, kafka):
    kafka.create_topic(TOPIC)
    db = empty_db.install(kafka, delivery="exactly_once")
    db.emit()
    db.wait_delivered()
    rows = fetch_check_rows(db)["cursor topic"]
    assert rows["ok"]

    name = rows["detail"].split('"')[1]
    kafka.prefix = ""
    kafka.delete_topic(name)
    assert "outbox_resume()" in fetch_failed_checks(db)["cursor topic"]
    kafka.create_topic(name, partitions=2)
    assert "cleanup.policy" in fetch_failed_checks(db)["cursor topic"]


@pytest.fixture
def unresponsive_broker():
    with socket.create_server((LOOPBACK, find_free_port())) as listener:
        yield "{}:{}".format(*listener.getsockname())


def test_check_returns_when_the_broker_is_unresponsive_and_can_be_cancelled(
    bare_db, unresponsive_broker, background
):
    bare_db.fetch_value("SELECT outbox_connect(%s)", [unresponsive_broker])
    assert list(fetch_failed_checks(bare_db)) == ["connection to kafka"]

    session = bare_db.connect()
    checking = background(fetch_check_rows, session)
    wait_until(lambda: list_probe_pids(bare_db), "the probe")
    assert len(os.listdir(f"/proc/{session.info.backend_pid}/task")) == 1
    session.cancel()
    with pytest.raises(psycopg.errors.QueryCanceled):
        checking.result()
    wait_until(lambda: not list_probe_pids(bare_db), "the probe to end")


def test_terminated_probe_is_reported_as_a_failure(bare_db, unresponsive_broker, background):
    bare_db.fetch_value("SELECT outbox_connect(%s)", [unresponsive_broker])
    checking = background(fetch_failed_checks, bare_db.connect())
    bare_db.fetch_value(
        "SELECT pg_terminate_backend(%s)", wait_until(lambda: list_probe_pids(bare_db), "the probe")
    )
    assert "without an answer" in checking.result()["connection to kafka"]


def test_no_error_log_line_or_view_shows_a_payload_or_a_password(empty_db, secured):
    secret, wrong = "4111-1111-1111-1111", "hunter2-hunter2"
    secured.create_topic(TOPIC, config={"max.message.bytes": 1000})

    db = secured.install(empty_db, "PASSWORD", secured.build_login_options(), max_event_size=20_000)
    db.fetch_value(
        "SELECT outbox_register_schema('Strict', %s)", [Jsonb({"additionalProperties": {"const": 1}})]
    )
    shown = []

    def fetch_all_output():
        views = db.fetch_column(
            "SELECT viewname FROM pg_views WHERE viewname ~ '^outbox_' AND viewname <> 'outbox_dead_letters'"
        )
        for relation in [*views, "outbox_check()", "outbox_metrics()"]:
            shown.append(db.fetch_rows(f"SELECT * FROM {relation}"))
        shown.append(db.fetch_rows("SELECT error FROM outbox_dead_letters"))
        shown.append(db.fetch_rows("SELECT query FROM pg_stat_activity WHERE backend_type ~ '^outbox'"))

    for call, arguments in [
        (db.emit, ["order", 1, "Happened", f'{{"card": "{secret}"']),
        (db.emit, ["order", 1, "Happened", f'"{{\\"card\\": \\"{secret}\\"}}"']),
        (db.emit, ["order", 1, "Happened", {"card": secret * 2000}]),
        (db.emit, ["order", 1, "Strict", {"card": secret}]),
        (db.emit, ["no such topic", 1, "Happened", {"card": secret}]),
        (db.fetch_value, ["SELECT outbox_connect(options => %s)", [Jsonb({"sasl.pasword": wrong})]]),
        (
            db.fetch_value,
            ["SELECT outbox_connect(options => %s)", [Jsonb({"sasl.password": wrong, "linger.ms": "soon"})]],
        ),
        (db.fetch_value, ["SELECT outbox_connect(%s)", [f"kafka://relay:{wrong}@{secured.brokers}"]]),
    ]:
        with pytest.raises(psycopg.Error) as raised:
            call(*arguments)
        shown.append(str(raised.value))

    db.emit(payload={"card": secret, "padding": os.urandom(4000).hex()})
    db.emit("missing", payload={"card": secret})
    db.wait_for("SELECT dead_letters = 1 AND held_topics = 1 FROM outbox_status")
    fetch_all_output()
    db.fetch_value("SELECT outbox_connect(options => %s)", [Jsonb({"sasl.password": wrong})])
    db.emit(key=2, payload={"card": secret})
    db.wait_state("retrying")
    fetch_all_output()

    for text in [*map(str, shown), db.server.log.text]:
        for hidden in secret, wrong, PASSWORD:
            assert hidden not in text
    assert secret in str(db.fetch_value("SELECT payload FROM outbox_dead_letters"))


def test_outage_leaves_a_few_lines_of_history(db, kafka):
    kafka.create_topic(TOPIC)
    db.fetch_value("SELECT outbox_connect(%s)", [f"{LOOPBACK}:{find_free_port()}"])
    db.emit()
    db.wait_state("retrying")
    lines = db.server.log.text.count("\n")
    for _ in range(100):
        db.emit()
        db.execute("SELECT pg_sleep(0.02)")
    assert db.server.log.text.count("\n") - lines <= 4

    db.connect_kafka(kafka)
    db.wait_delivered()
    db.wait_for("SELECT count(*) BETWEEN 2 AND 4 FROM outbox_history WHERE role IS NULL")


def test_reader_that_blocks_retention(fast_rotation, empty_db, kafka):
    kafka.create_topic(TOPIC)
    db = empty_db.install(kafka, retention=0)
    segments = db.fetch_value(
        "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class WHERE relname ~ '_log_\\d$'"
    )
    with db.connect(autocommit=False) as dump:
        dump.execute(f"LOCK {segments} IN ACCESS SHARE MODE")
        db.emit()
        for text in wait_for_error_and_hint(db, "degraded"), fetch_failed_checks(db)["retention"]:
            assert "pg_locks" in text
    db.wait_state("running")


@pytest.mark.soak
def test_topics_that_would_lose_events_with_one_broker(empty_db, new_kafka):
    kafka = new_kafka(2)
    db = empty_db.install(kafka)
    for name, copies, required in ("unreplicated", 1, 1), ("unsafe", 2, 1), ("strict", 2, 2):
        db.emit(topic=kafka.create_topic(name, replication=copies, config={"min.insync.replicas": required}))
    db.wait_delivered()

    assert set(fetch_failed_checks(db)) == {"replication of unsafe", "replication of unreplicated"}
    assert "held whenever" in fetch_check_rows(db)["replication of strict"]["hint"]
