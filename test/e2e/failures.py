"""What the tests of failed deliveries share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import pytest

from harness import Database, Kafka, wait_until

ORDERS, INVOICES = "outbox.event.order", "outbox.event.invoice"

both_deliveries = pytest.mark.parametrize("delivery", ["at_least_once", "exactly_once"])


def emit_numbered(db: Database, aggregate_type: str, first: int, last: int, keys: int = 10) -> None:
    """In one transaction, events whose payload is their number."""
    db.execute(
        "SELECT count(outbox_emit(%s, n %% %s, 'Happened', to_jsonb(n))) FROM generate_series(%s::int, %s::int) n",
        [aggregate_type, keys, first, last],
    )


def assert_numbered(kafka: Kafka, topic: str, count: int) -> None:
    """The topic has the numbers from 1 to count, once each, and in order within each partition."""
    latest: dict[int, int] = {}
    numbers = []
    for record in kafka.stream_records(topic, count):
        number = int(record.value or b"")
        assert number > latest.get(record.partition, 0)
        latest[record.partition] = number
        numbers.append(number)
    assert sorted(numbers) == list(range(1, count + 1))


def wait_held(db: Database, topic: str, text: str = "") -> dict[str, Any]:
    """Wait until the topic is held, with this text in its error. Returns the row of outbox_topics."""
    held = "SELECT * FROM outbox_topics WHERE topic = %s AND state = 'held' AND strpos(last_error, %s) > 0"
    return wait_until(lambda: db.fetch_dicts(held, [topic, text]), f"{topic} to be held with {text!r}")[0]


def wait_last_error(db: Database, text: str) -> dict[str, Any]:
    """Wait until the relay is retrying, with this text in its error or hint. Returns the status."""

    def reported() -> dict[str, Any] | None:
        status = db.get_status()
        told = text in f"{status['last_error']} {status['hint']}"
        return status if status["state"] == "retrying" and told else None

    return wait_until(reported, f"the status to say {text!r}")


def fetch_dead_letter_ids(db: Database) -> list[UUID]:
    return db.fetch_column("SELECT id FROM outbox_dead_letters ORDER BY position")


def get_event_status(db: Database, event: UUID) -> tuple[Any, ...]:
    [row] = db.fetch_rows("SELECT status, publish_attempts FROM outbox_log WHERE id = %s", [event])
    return row


@contextmanager
def suspend_batch_in_flight(db: Database, kafka: Kafka) -> Iterator[None]:
    """Create the missing topic, and suspend the relay once it has sent the first parked event."""
    db.execute("SELECT outbox_pause()")
    db.wait_for("SELECT pid IS NULL FROM outbox_status")
    kafka.create_topic(INVOICES)
    with db.server.points.arm_temporarily("relay_after_send"):
        db.execute("SELECT outbox_resume()")
        db.server.points.wait("relay_after_send")
        yield
