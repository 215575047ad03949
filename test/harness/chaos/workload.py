"""An outbox under the load of an OrderChecker's writers, and the events that faults add to those."""

import random
import secrets
from contextlib import suppress
from dataclasses import dataclass

from psycopg import errors

from harness.chaos.accounting import SCHEMA, ReceivedEvent
from harness.database import Queries
from harness.disk import Disk
from harness.order_checker import OrderChecker
from harness.postgres import Postgres
from harness.proxy import ProxiedCluster

# The relay authenticates, so that ACLs and quotas can distinguish it from the brokers and the harness.
RELAY_USER = "relay"
LOGIN = {
    "security.protocol": "sasl_plaintext",
    "sasl.mechanism": "PLAIN",
    "sasl.username": RELAY_USER,
    "sasl.password": "relay-password",
}
MAX_MESSAGE_BYTES = 20_000

BUSY_TOPIC_COUNT = 3
BUSY_KEYS = range(12)
# In the same topics, but no writer uses them, so that outbox_erase() can find nothing pending.
IDLE_KEYS = range(12, 15)
# Likewise, but all their events are scheduled, each no earlier than the one before.
SCHEDULED_KEYS = range(15, 18)


@dataclass(frozen=True)
class DeadLetter:
    id: str
    topic: str
    key: int
    blocked_count: int


class Workload:
    """A database in the tablespace of a Disk. The caller creates the topics."""

    def __init__(
        self,
        server: Postgres,
        cluster: ProxiedCluster,
        delivery: str,
        seed: int,
        properties: dict[str, object],
        batch: int,
    ) -> None:
        prefix = f"t{secrets.token_hex(4)}."
        self.delivery = delivery
        self.kafka = cluster.create_direct_client(prefix)
        self.db = db = server.create_database(delivery, Disk.DATABASE_OPTIONS)
        db.execute("CREATE EXTENSION outbox")
        db.connect_kafka(cluster.create_proxied_client(prefix), {**LOGIN, **properties})
        db.create_outbox(self.kafka, delivery=delivery, retention="0")

        # The harness's tables must not take the space that retention frees.
        db.execute("SET default_tablespace = pg_default")
        self.checker = OrderChecker(
            db,
            self.kafka,
            seed=seed,
            writers=3,
            keys=len(BUSY_KEYS),
            batch=batch,
            pause=0.1,
            two_phase=True,
            topics=BUSY_TOPIC_COUNT,
            partitions=0,
        )
        db.execute(SCHEMA)
        db.execute("RESET default_tablespace")
        for key in [*IDLE_KEYS, *SCHEDULED_KEYS]:
            self.add_key(key, self.get_aggregate_type(key))

        self.busy_topics = [self.kafka.qualify_topic(name) for name in self.checker.topics]
        # For new_topic. It accepts oversized events.
        self.redirect_topic = self.kafka.qualify_topic("redirected")
        self.deleted_records: list[ReceivedEvent] = []  # what topics held when they were deleted

    def get_aggregate_type(self, key: int) -> str:
        """key is one of BUSY_KEYS, IDLE_KEYS or SCHEDULED_KEYS."""
        return f"counter{key % BUSY_TOPIC_COUNT or ''}"

    def get_topic(self, aggregate_type: str) -> str:
        return self.kafka.qualify_topic(f"outbox.event.{aggregate_type}")

    def add_key(self, key: int, aggregate_type: str) -> None:
        """Commits synchronously, so that no crash removes the key."""
        with self.db.connect(options="-c synchronous_commit=on") as session:
            session.execute("INSERT INTO counters VALUES (%s, %s)", [key, aggregate_type])

    def emit_events(self, key: int, count: int = 1, payload: str = "{}") -> None:
        """Emits nothing if the tablespace is full."""
        with suppress(errors.DiskFull):
            self.db.execute("SELECT increment_counter(%s, %s, %s)", [key, count, payload])


def generate_payload(rng: random.Random, compressed_bytes: int) -> str:
    """A JSON string that no codec compresses to less than compressed_bytes."""
    return f'"{rng.randbytes(compressed_bytes).hex()}"'


def generate_oversized_payload(rng: random.Random) -> str:
    return generate_payload(rng, MAX_MESSAGE_BYTES + 1000)


def fetch_dead_letters(session: Queries) -> list[DeadLetter]:
    """Fails if one is neither oversized nor skipped."""
    rows = session.fetch_rows(
        "SELECT id, topic, aggregate_id::int, holding, length(payload_bytes), error FROM outbox_dead_letters"
    )
    for id, *_, size, error in rows:
        assert size > MAX_MESSAGE_BYTES or "outbox_skip" in error, (
            f"event {id} with a payload of {size} bytes became a dead letter: {error}"
        )
    return [DeadLetter(*row[:4]) for row in rows]
