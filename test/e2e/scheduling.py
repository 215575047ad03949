"""Helpers for the tests of scheduled events."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from harness import Database
from harness.database import Queries
from harness.storage import get_storage_prefix

TOPIC = "outbox.event.order"

# After the start of the transaction, so not a plain emit, and due by the time of its commit.
AT_COMMIT = "1 microsecond"


def schedule_event(
    session: Queries, when: str | datetime = "1 day", key: object = 1, outbox: str | None = None
) -> str:
    """Schedule an event for a time, or for an interval after now(), and return its id."""
    deliver_at = "%s" if isinstance(when, datetime) else "now() + %s::interval"
    query = f"SELECT outbox_schedule({deliver_at}, 'order', %s, 'Happened', '{{}}', outbox => %s)"
    return str(session.fetch_value(query, [when, key, outbox]))


def schedule_many(session: Queries, count: int, delay: str = AT_COMMIT, key: object = 1) -> list[str]:
    """Schedule count events for one time, and return their ids. The payloads have about 250 bytes."""
    return session.fetch_column(
        "SELECT outbox_schedule(now() + %s::interval, 'order', %s, 'Happened', "
        "jsonb_build_object('n', n, 'text', repeat('x', 220))) FROM generate_series(1, %s) n",
        [delay, key, count],
    )


def fetch_scheduled_ids(session: Queries) -> list[str]:
    return session.fetch_column("SELECT id FROM outbox_scheduled")


def get_scheduled_table(session: Queries) -> str:
    return f"{get_storage_prefix(session)}_scheduled"


@contextmanager
def stop_relays(db: Database) -> Iterator[None]:
    db.server.configure({"outbox.publish": "off"})
    try:
        db.wait_for("SELECT bool_and(state = 'disabled' AND pid IS NULL) FROM outbox_status")
        yield
    finally:
        db.server.configure({"outbox.publish": None})
