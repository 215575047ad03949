"""Helpers that fill an outbox and inspect its private tables."""

import re
from collections.abc import Sequence

from psycopg.sql import SQL, Identifier

from harness.database import Database, Queries
from harness.waiting import DEFAULT_TIMEOUT, wait_until

FAST_ROTATION = {"outbox.min_rotation_age": "100ms"}

# A topic configuration under which the events of emit_too_large() become dead letters.
SMALL_RECORDS = {"max.message.bytes": 10_000}


def emit_many(session: Queries, count: int, aggregate_type: str = "order", keys: int = 100) -> list[str]:
    """Emit count events in one statement, and return their ids. The payloads have about 250 bytes."""
    return session.fetch_column(
        "SELECT outbox_emit(%s, n %% %s, 'Happened', jsonb_build_object('n', n, 'text', repeat('x', 220))) "
        "FROM generate_series(1, %s) n",
        [aggregate_type, keys, count],
    )


def emit_too_large(session: Queries, aggregate_type: str = "order", key: object = 1) -> str:
    """Emit an event that a topic with SMALL_RECORDS rejects, with any compression."""
    noise = session.fetch_value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n")
    return session.emit(aggregate_type, key, payload={"noise": noise})


def fetch_retained_ids(session: Queries) -> list[str]:
    return session.fetch_column("SELECT id FROM outbox_log ORDER BY position")


def wait_retained(session: Queries, ids: Sequence[str]) -> None:
    wait_until(lambda: fetch_retained_ids(session) == ids, f"the outbox to hold just {len(ids)} events")


def get_storage_prefix(session: Queries, outbox: str = "outbox_log") -> str:
    """The qualified name of the outbox's binding, with which the names of its private tables start."""
    query = (
        "SELECT objid::regproc::text FROM pg_depend JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid) "
        "WHERE refobjid = %s::regclass AND 'layout' = ANY (proargnames)"
    )
    return str(session.fetch_value(query, [outbox]))


def dump_schema(db: Database) -> str:
    """The output of pg_dump --schema-only, without the random key of psql's restricted mode."""
    dump = db.server.run("pg_dump", "--schema-only", db.name).stdout
    return re.sub(r"^\\(un)?restrict .*", "", dump, flags=re.MULTILINE)


def list_private_tables(db: Queries, pattern: str = ".") -> list[str]:
    """List the only outbox's private tables whose name suffix, such as log_0 or parked, matches pattern."""
    return db.fetch_column(
        "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'outbox_private'::regnamespace "
        "AND relkind = 'r' AND substring(relname FROM '^o[0-9]+_(.*)') ~ %s ORDER BY relname",
        [pattern],
    )


def count_rows(db: Database, pattern: str) -> int:
    queries = (
        SQL("SELECT count(*) FROM {}").format(Identifier(*t.split(".")))
        for t in list_private_tables(db, pattern)
    )
    return sum(int(db.fetch_value(query)) for query in queries)


def wait_parked(db: Database, count: int, timeout: float = DEFAULT_TIMEOUT) -> None:
    """Reads a private table, since no view distinguishes parked events from other pending ones."""
    db.wait_for(f"SELECT sum(waiting + dead) = {count} FROM {get_storage_prefix(db)}_tally", timeout=timeout)


def measure_log_size(db: Database) -> int:
    """The bytes of the log's heaps."""
    query = "SELECT sum(pg_relation_size(t)) FROM unnest(%s::regclass[]) t"
    return int(db.fetch_value(query, [list_private_tables(db, "log")]))


def wait_log_empty(db: Database) -> None:
    wait_until(lambda: measure_log_size(db) == 0, "the log to be emptied")


def wait_last_error(db: Database, text: str) -> dict[str, object]:
    """Wait until outbox_status.last_error contains text, and return the row."""
    return wait_until(
        lambda: status if text in ((status := db.get_status())["last_error"] or "") else None,
        f"a report of {text!r}",
    )
