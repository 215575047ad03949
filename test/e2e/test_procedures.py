"""The procedures of docs/failures.md, run from the page against a broker."""

import re
import textwrap

import pytest
from failures import ORDERS, both_deliveries

from harness import Kafka, KafkaCluster
from harness.cache import CHECKOUT
from harness.order_checker import TOPIC, OrderChecker, Report
from harness.storage import SMALL_RECORDS, fetch_retained_ids

CUSTOMERS = "outbox.event.customer"


def read_sql_blocks(title):
    sections = re.split(r"^#+ (.*)\n", (CHECKOUT / "docs/failures.md").read_text(), flags=re.MULTILINE)
    section = sections[sections.index(title) + 1]
    return [textwrap.dedent(block) for block in re.findall(r"```sql\n(.*?)```", section, re.DOTALL)]


def run_script(db, script, user="postgres"):
    return db.server.run(
        "psql", "-XqAt", "--set=ON_ERROR_STOP=1", f"--username={user}", "--file=-", db.name, input=script
    ).stdout


def test_operator_stops_a_bad_deploy_without_reading_payloads(db, kafka):
    db.execute("CREATE ROLE on_call; CREATE ROLE engineer LOGIN IN ROLE on_call")
    db.execute("GRANT SELECT (id, aggregate_id, event_type, status) ON outbox_log TO on_call")
    db.alter_outbox(operators="on_call")
    db.execute("SELECT outbox_pause()")
    kafka.create_topic(ORDERS)
    right = db.fetch_column(
        "WITH emitted AS ("
        " SELECT n, outbox_emit('order', 1, CASE WHEN n % 100 = 0 THEN 'Right' ELSE 'Wrong' END, '{}') id"
        " FROM generate_series(1, 1000) n) SELECT id FROM emitted WHERE n % 100 = 0"
    )
    db.execute("SELECT outbox_schedule(now() + '1 hour', 'order', 1, 'Wrong', '{}')")

    [script] = read_sql_blocks("A bad deploy")
    assert run_script(db, script, "engineer").split() == ["1", "990"]
    db.wait_delivered()
    assert kafka.read_ids(ORDERS, len(right)) == right
    assert db.fetch_column("SELECT DISTINCT role FROM outbox_history WHERE action = 'cancel'") == ["engineer"]


def test_corrected_dead_letter_arrives_in_its_keys_order(db, kafka):
    kafka.create_topic(ORDERS, config=SMALL_RECORDS)
    placed = db.emit(event_type="OrderPlaced", payload={"total": 1, "attachment": "x" * 20_000})
    shipped = db.emit(event_type="OrderShipped")
    db.wait_for("SELECT holding = 1 FROM outbox_dead_letters")
    run_script(db, *read_sql_blocks("Correcting a dead letter"))
    assert [(each.id, each.json) for each in kafka.read_records(ORDERS, 2)] == [
        (placed, {"total": 1}),
        (shipped, {}),
    ]


@pytest.mark.parametrize("is_paused", [False, True])
def test_erasure_request_leaves_nothing_in_a_dump(db, kafka, is_paused):
    for topic in ORDERS, CUSTOMERS:
        kafka.create_topic(topic)

    def emit_events():
        with db.connect(autocommit=False) as session:
            session.emit("customer", 42, payload={"name": "alice"})
            session.emit("order", 1, payload={"customer": 42, "name": "alice"})
            return session.emit("order", 2, payload={"customer": 43})

    kept = [emit_events()]
    db.execute("""SELECT outbox_schedule(now() + '1 day', 'customer', 42, 'Birthday', '{"name": "alice"}')""")
    notify, erase = read_sql_blocks("An erasure request")
    if is_paused:
        db.wait_delivered()
        db.execute("SELECT outbox_pause()")
        kept.append(emit_events())
    else:
        run_script(db, notify)
    run_script(db, erase)

    assert b"alice".hex() not in db.server.run("pg_dump", db.name).stdout
    assert fetch_retained_ids(db) == kept
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    assert kafka.read_ids(ORDERS)[1:] == kept


@pytest.fixture(scope="module")
def second_cluster():
    with KafkaCluster() as cluster:
        yield cluster


@both_deliveries
def test_move_to_another_cluster_under_load_loses_and_repeats_nothing(db, kafka, second_cluster, delivery):
    new_kafka = Kafka(second_cluster.brokers, kafka.prefix)
    db.alter_outbox(delivery=delivery)
    checker = OrderChecker(db, kafka, writers=2, pause=0.01, kill_sessions=False)
    new_kafka.create_topic(TOPIC, partitions=6)
    connect, pause, switch = read_sql_blocks("A move to another cluster")
    with checker.run_writers():
        db.wait_for("SELECT delivered > 50 FROM outbox_status")
        run_script(db, connect.replace("new-kafka.example.com:9092", new_kafka.brokers))
        run_script(db, pause)
        db.wait_for("SELECT pid IS NULL FROM outbox_status")
        checker.wait_for_commits(10)
        run_script(db, switch)
        checker.wait_for_commits(10)
    db.wait_delivered()

    ledger = {id: (key, count) for id, key, count in db.fetch_rows("SELECT * FROM ledger")}
    old_ids = kafka.read_ids(TOPIC)
    new_ids = new_kafka.read_ids(TOPIC, len(ledger) - len(old_ids))
    new_kafka.close()
    assert old_ids and new_ids
    Report.compare(ledger, old_ids + new_ids).assert_exact()
