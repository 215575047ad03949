"""An outbox with events in every state, to be verified after a restore or an upgrade."""

from psycopg.rows import TupleRow

from harness.database import Database
from harness.kafka import Kafka

ORDERS = "outbox.event.order"
INVOICES = "outbox.event.invoice"
SNAPSHOT_QUERIES = [
    "SELECT id, aggregate_type, aggregate_id, event_type, payload_bytes, headers, topic, position, created_at,"
    " status, processed_at FROM outbox_log",
    "SELECT id, error, failed_at, holding FROM outbox_dead_letters",
    "SELECT backlog, delivered, dead_letters FROM outbox_status",
    "SELECT outbox, name, value, default_value FROM outbox_settings WHERE value IS NOT NULL",
    "SELECT * FROM outbox_clusters",
    "SELECT * FROM outbox_schemas",
    # Newer servers give an owner more privileges.
    "SELECT relowner::regrole::text, grantee::regrole::text, privilege_type FROM pg_class, aclexplode(relacl)"
    " WHERE oid = 'outbox_log'::regclass AND grantee <> relowner",
]


def describe_outbox(db: Database) -> list[list[TupleRow]]:
    return [db.fetch_rows(query) for query in SNAPSHOT_QUERIES]


class SampleOutbox:
    """Fills db, and leaves its server with outbox.publish off."""

    def __init__(self, db: Database, kafka: Kafka, delivery: str = "at_least_once") -> None:
        self._kafka = kafka
        kafka.create_topic(ORDERS, config={"max.message.bytes": 10_000})
        db.install(kafka, delivery=delivery, retention="3 days")
        db.connect_kafka(kafka, {"client.id": "sample"})
        db.execute("""SELECT outbox_register_schema('Counted', '{"type": "integer"}')""")
        db.execute("GRANT INSERT ON outbox_log TO pg_monitor")

        self.delivered = [db.emit(key=1), db.emit(key=2, headers={"région": "Süd"})]
        self.dead = db.emit(key=3, payload=b"x" * 20_000)
        self.blocked = db.emit(key=3)
        db.wait_for("SELECT holding = 1 FROM outbox_dead_letters")
        self.missing_topic_event = db.emit("invoice")
        db.wait_for("SELECT 1 FROM outbox_topics WHERE state = 'held'")
        db.server.configure({"outbox.publish": "off"})
        db.wait_for("SELECT state = 'disabled' AND pid IS NULL FROM outbox_status")
        self.pending = [db.emit(key=1, event_type="Counted", payload=number) for number in range(5)]
        self.snapshot = describe_outbox(db)

    def assert_unchanged(self, db: Database) -> None:
        for actual, expected in zip(describe_outbox(db), self.snapshot, strict=True):
            assert actual == expected, [
                row for row in actual + expected if (row in actual) != (row in expected)
            ]
        assert self._kafka.read_ids(ORDERS) == self.delivered

    def assert_delivers(self, db: Database, new: list[str]) -> None:
        """db must be publishing. new lists the ids of the orders emitted since the sample was created."""
        expected = [*self.delivered, *self.pending, *new]
        assert self._kafka.read_ids(ORDERS, len(expected)) == expected

        self._kafka.create_topic(INVOICES)
        db.execute("SELECT outbox_resume()")
        assert [self.missing_topic_event, db.emit("invoice")] == self._kafka.read_ids(INVOICES, 2)

        also_blocked = db.emit(key=3)
        assert db.fetch_value("SELECT outbox_discard(%s)", [self.dead]) == 1
        expected += [self.blocked, also_blocked]
        assert self._kafka.read_ids(ORDERS, len(expected)) == expected
