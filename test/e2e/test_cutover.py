"""Switching from Debezium or a poller under load, and back, with the statements of docs/migrating.md."""

import random
import re
import threading
from contextlib import contextmanager

from confluent_kafka import Producer

from harness import wait_until
from harness.cache import CHECKOUT
from harness.debezium import SERVER_SETTINGS, Debezium
from harness.order_checker import Report

TOPIC = "outbox.event.order"
KEYS = 8


def steps(heading):
    section = (CHECKOUT / "docs" / "migrating.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```pgsql\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def follow(db, step):
    """Run a step in psql, and return the last line of its output."""
    output = db.server.run("psql", "-XAtq", "--set=ON_ERROR_STOP=1", db.name, input=step).stdout
    return output.strip().rpartition("\n")[2]


@contextmanager
def looping(background, step, threads=1):
    """Repeat step() in threads until the block ends."""
    done = threading.Event()

    def loop():
        for _ in step():
            if done.is_set():
                break

    futures = [background(loop) for _ in range(threads)]
    try:
        yield
    finally:
        done.set()
        for future in futures:
            future.result(timeout=60)


class Application:
    """Each row raises its key's counter under a lock, and holds the new count."""

    def __init__(self, db, key_column):
        self.db = db
        db.execute("CREATE TABLE counters (key int PRIMARY KEY, count int DEFAULT 0)")
        db.execute(f"INSERT INTO counters SELECT generate_series(1, {KEYS})")
        self.key_column = key_column

    def write(self):
        with self.db.connect() as session:
            while True:
                with session.transaction(force_rollback=random.random() < 0.1):
                    session.execute(
                        f"""WITH raised AS (UPDATE counters SET count = count + 1 WHERE key = %s RETURNING *)
                            INSERT INTO outbox ({self.key_column}, payload) SELECT key, to_jsonb(count) FROM raised""",
                        [random.randint(1, KEYS)],
                    )
                    session.execute("SELECT pg_sleep(0.005)")
                yield

    def wait_for_more(self, rows=150):
        self.db.wait_for(
            "SELECT count(*) >= %s FROM outbox", [self.db.fetch_value("SELECT count(*) FROM outbox") + rows]
        )

    def check(self, kafka, is_theirs):
        """Everything arrived once and in order; for each key from them, then from us, then from them."""
        rows = self.db.fetch_rows(f"SELECT id::text, {self.key_column}::int, payload FROM outbox")
        ledger = {event: (key, count) for event, key, count in rows}
        records = kafka.read_records(TOPIC, count=len(ledger))
        Report.compare(ledger, [record.id for record in records]).assert_exact()
        for key in {record.key for record in records}:
            of_key = [record for record in records if record.key == key]
            assert len({record.partition for record in of_key}) == 1
            assert re.fullmatch("t+o+t+", "".join("t" if is_theirs(record) else "o" for record in of_key))


def test_from_debezium_and_back(new_server, kafka, background):
    db = new_server(SERVER_SETTINGS).create_database().install(kafka, type_header="")
    kafka.create_topic(TOPIC, partitions=3)
    db.execute("""CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregateid text NOT NULL,
                                       aggregatetype text NOT NULL DEFAULT 'order', type text, payload jsonb)""")
    application = Application(db, "aggregateid")
    list_tables, switch, has_passed, resume, switch_back = steps("From Debezium")
    connector = {"slot.name": "debezium", "publication.name": "dbz_publication", "heartbeat.interval.ms": 200}
    connector["topic.heartbeat.prefix"] = kafka.qualify_topic("heartbeat")
    kafka.create_topic(f"heartbeat.{kafka.qualify_topic('debezium')}")

    with Debezium(db, kafka, connector=connector) as debezium:
        with looping(background, application.write, threads=4):
            application.wait_for_more()
            assert db.fetch_value("SELECT puballtables FROM pg_publication")
            follow(db, list_tables)
            debezium.connector["publication.autocreate.mode"] = "disabled"

            # Debezium is behind at the switch, so the pause matters.
            debezium.freeze()
            application.wait_for_more()
            follow(db, switch)
            application.wait_for_more()
            debezium.thaw()
            wait_until(lambda: debezium.check() and follow(db, has_passed) == "t", "the slot to pass")
            debezium.stop()
            follow(db, resume)

            application.wait_for_more()
            assert follow(db, switch_back) == "t"
            application.wait_for_more()
            debezium.start()
            application.wait_for_more()
        application.check(kafka, lambda record: "__debezium.context.taskId" in record.headers)


def test_from_a_poller_with_a_backlog_and_back(db, kafka, background):
    topic = kafka.create_topic(TOPIC, partitions=3)
    db.execute("""CREATE TABLE outbox (id serial PRIMARY KEY, aggregate_id int, event_type text DEFAULT 'Raised',
                                       payload jsonb, created_at timestamp DEFAULT now(), processed_at timestamp)""")
    application = Application(db, "aggregate_id")
    switch, switch_back = steps("From a poller")

    def poll(batch, seconds):
        producer = Producer({**kafka.properties, "enable.idempotence": True, "partitioner": "murmur2_random"})
        with db.connect() as session:
            while True:
                with session.transaction():
                    rows = session.fetch_rows(
                        "SELECT id, aggregate_id, payload FROM outbox WHERE processed_at IS NULL "
                        f"ORDER BY id LIMIT {batch} FOR UPDATE SKIP LOCKED"
                    )
                    for event, key, payload in rows:
                        producer.produce(topic, str(payload), str(key), headers={"id": str(event)})
                    assert producer.flush(60) == 0
                    session.execute("SELECT pg_sleep(%s)", [seconds])
                    sent = [row[0] for row in rows]
                    session.execute("UPDATE outbox SET processed_at = now() WHERE id = ANY (%s)", [sent])
                yield

    with looping(background, application.write, threads=4):
        with looping(background, lambda: poll(10, 0.1)):
            db.wait_for(
                f"SELECT count(DISTINCT aggregate_id) = {KEYS} FROM outbox WHERE processed_at IS NOT NULL"
            )
            db.wait_for("SELECT count(*) > 300 FROM outbox WHERE processed_at IS NULL")
            follow(db, switch)
            application.wait_for_more()
        assert db.fetch_value("SELECT detail FROM outbox_history WHERE action = 'attach'").split()[-1] != "0"
        assert follow(db, switch_back) == "t"
        application.wait_for_more()
    with looping(background, lambda: poll(1000, 0)):
        db.wait_for("SELECT count(*) = 0 FROM outbox WHERE processed_at IS NULL")
    application.check(kafka, lambda record: "type" not in record.headers)
