"""What the tests of attached tables and of formats share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import pytest
from psycopg.types.json import Jsonb

from harness.database import Database, Queries, Session

STANDARD = """CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype text DEFAULT 'order',
                                   aggregateid text, type text DEFAULT 'Placed', payload jsonb DEFAULT '{}')"""

INSERT = "INSERT INTO outbox (aggregateid) VALUES (%s)"
PARTITIONED = """
CREATE TABLE outbox (id serial, aggregatetype text DEFAULT 'order', aggregateid int, payload jsonb, day int)
PARTITION BY LIST (day);
CREATE TABLE day_1 PARTITION OF outbox FOR VALUES IN (1);
CREATE TABLE day_2 (gone int, day int, payload jsonb, aggregateid int, aggregatetype text, id int NOT NULL);
ALTER TABLE day_2 DROP gone;
ALTER TABLE outbox ATTACH PARTITION day_2 FOR VALUES IN (2)"""


def attach(db: Queries, table: str = "outbox", backlog: str | None = None, **mapping: object) -> Any:
    return db.fetch_value("SELECT outbox_attach(%s, %s, %s)", [table, Jsonb(mapping), backlog])


def records(db: Queries) -> list[dict[str, Any]]:
    """Every event of the default outbox as its record, in order."""
    return db.fetch_dicts("SELECT record.* FROM outbox_log, outbox_preview(id) AS record")


def keys(db: Queries) -> list[str]:
    return db.fetch_column("SELECT aggregate_id FROM outbox_log")


def get_attachment_faults(db: Queries) -> list[tuple[str, str]]:
    """The detail and the hint of each attachment that outbox_check() reports."""
    return db.fetch_rows("SELECT detail, hint FROM outbox_check() WHERE item ~ '^attachment' AND NOT ok")


def run_hint(db: Database, hint: str) -> None:
    """Execute the first statement that a hint tells the user to run."""
    statement = re.search(r"Run (.*?)(?:, or |\.(?:  |$))", hint)
    assert statement, hint
    db.execute(statement[1])


def listening(db: Database) -> tuple[Session, list[str | None]]:
    """A new session, and a list that collects its warnings."""
    session = db.connect()
    warnings: list[str | None] = []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    return session, warnings


@contextmanager
def refused(error: type[psycopg.Error], *phrases: str) -> Iterator[None]:
    """The block must fail so, with a hint, and with the phrases in the message, the detail or the hint."""
    with pytest.raises(error) as caught:
        yield
    assert caught.value.diag.message_hint
    for phrase in phrases:
        assert phrase in str(caught.value)
