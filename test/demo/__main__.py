"""Commit one order, roll another back, and show what a consumer receives."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from confluent_kafka import KafkaException, Producer

from harness import Database, Kafka, Postgres, stage

TOPIC = "outbox.event.order"
TRANSACTION = """
BEGIN;
INSERT INTO orders VALUES ({order}, {total});
SELECT outbox_emit('order', {order}, 'OrderPlaced', '{{"total": {total}}}');
{ending};
"""


@contextmanager
def start_embedded_broker() -> Iterator[Kafka]:
    """librdkafka's mock cluster, which exists as long as the client that created it."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = owner.list_topics(TOPIC, timeout=10).brokers.values()
    with closing(Kafka(f"{broker.host}:{broker.port}")) as kafka:
        yield kafka


@contextmanager
def connect_to_cluster(brokers: str) -> Iterator[Kafka]:
    """The topic gets a prefix, because the cluster may have consumers of real orders."""
    with closing(Kafka(brokers, prefix="demo.")) as kafka:
        try:
            if kafka.qualify_topic(TOPIC) not in kafka.admin.list_topics(timeout=10).topics:
                kafka.create_topic(TOPIC, replication=-1)
        except KafkaException as error:
            sys.exit(f"Cannot use the topic {kafka.qualify_topic(TOPIC)} at {brokers}: {error.args[0].str()}")
        yield kafka


def print_heading(text: str) -> None:
    print(f"\n-- {text}")


def run_psql(db: Database, script: str, *options: str) -> None:
    """Run a script, showing its statements."""
    options = ("-Xq", "--echo-queries", "--set=ON_ERROR_STOP=1", *options)
    print(db.server.run("psql", *options, db.name, input=script).stdout, end="")


def run_demo(db: Database, kafka: Kafka) -> None:
    topic = kafka.qualify_topic("outbox.event.{aggregate_type}")
    settings = f"""settings => '{{"topic": "{topic}"}}'"""
    setup = f"""
        CREATE EXTENSION outbox;
        SELECT outbox_connect('{kafka.brokers}');
        SELECT outbox_create({settings if kafka.prefix else ""});
        CREATE TABLE orders (id int PRIMARY KEY, total numeric);
    """
    without_results = "--output=/dev/null"
    existing_records = kafka.read_records(TOPIC)

    print_heading("Set up")
    run_psql(db, setup, without_results)
    print_heading("Commit one order")
    run_psql(db, TRANSACTION.format(order=42, total="9.90", ending="COMMIT"), without_results)
    print_heading("Roll another back")
    run_psql(db, TRANSACTION.format(order=43, total="5.00", ending="ROLLBACK"), without_results)
    db.wait_delivered(timeout=30)

    print_heading("A consumer received")
    for record in kafka.read_records(TOPIC, count=len(existing_records) + 1):
        if record not in existing_records:
            print("topic  ", record.topic)
            print("key    ", format_bytes(record.key))
            print("value  ", format_bytes(record.value))
            print("headers", ", ".join(f"{name}={format_bytes(value)}" for name, value in record.header_list))
    print_heading("The state of the outbox")
    run_psql(db, "SELECT outbox, state, backlog, delivered, dead_letters FROM outbox_status;")


def format_bytes(data: bytes | None) -> str:
    return "NULL" if data is None else data.decode()


def main(brokers: str) -> None:
    with connect_to_cluster(brokers) if brokers else start_embedded_broker() as kafka:
        print("Building the extension and starting a throwaway PostgreSQL ...", flush=True)
        # No TCP: the server trusts whoever reaches it.
        with Postgres({"listen_addresses": ""}, stage("plain")) as server:
            run_demo(server.create_database("shop"), kafka)


main(sys.argv[1])
