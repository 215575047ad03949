"""The setting indexes: the same answers, from far fewer pages."""

import random
import re
from pathlib import Path

from harness import wait_until
from harness.order_checker import OrderChecker
from harness.storage import SMALL_RECORDS, emit_many, emit_too_large, list_private_tables, wait_log_empty

BOTH = ["id", "aggregate_id"]
GIN_INDEXES = "SELECT count(*) FROM pg_indexes WHERE schemaname = 'outbox_private' AND indexdef LIKE '%gin%'"


def pages_read(db, column, value):
    query = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT id FROM outbox_log WHERE {column} = '{value}'"
    db.execute(query)
    plan = db.fetch_value(query)[0]["Plan"]
    return plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]


def assert_lookups_agree(db, samples=30):
    rows = db.fetch_rows("SELECT id, aggregate_id FROM outbox_log ORDER BY position")
    for event, key in random.Random(0).sample(rows, samples):
        assert db.fetch_column("SELECT id FROM outbox_log WHERE id = %s", [event]) == [event]
        found = db.fetch_column(
            "SELECT id FROM outbox_log WHERE aggregate_id = %s ORDER BY position DESC", [key]
        )
        assert found[::-1] == [each for each, its_key in rows if key is not None and its_key == key]


def test_indexes_come_and_go_with_the_setting(empty_db):
    db = empty_db.install()
    before = emit_many(db, 10_000, keys=5000)
    db.emit(key=None)
    assert pages_read(db, "id", before[5000]) > 300

    db.alter_outbox(indexes=BOTH)
    after = emit_many(db, 10_000, keys=5000)
    assert_lookups_agree(db)
    for column, value in [
        ("id", before[5000]),
        ("id", after[5000]),
        ("aggregate_id", 7),
        ("aggregate_id", "none"),
    ]:
        assert pages_read(db, column, value) < 100

    db.alter_outbox(indexes=["aggregate_id"])
    assert db.fetch_value(GIN_INDEXES) == 4
    assert_lookups_agree(db, 3)
    db.execute("ALTER FOREIGN TABLE outbox_log OPTIONS (DROP indexes)")
    assert db.fetch_value(GIN_INDEXES) == 0


def test_segment_without_its_index_is_read_in_full(empty_db):
    db = empty_db.install(indexes=BOTH)
    emit_many(db, 100)
    db.execute(f"DROP INDEX {list_private_tables(db, 'log')[0]}_id")
    assert_lookups_agree(db)
    db.alter_outbox(indexes=BOTH)
    assert db.fetch_value(GIN_INDEXES) == 8


def test_setting_keeps_the_indexes_that_the_manual_builds_concurrently(empty_db):
    db = empty_db.install()
    db.create_outbox(name="other")
    emit_many(db, 100)
    manual = (Path(__file__).parents[2] / "docs" / "retention.md").read_text()
    [recipe] = re.findall(r"```pgsql\n(.*?)```", manual, re.DOTALL)
    db.server.run("psql", "-v", "ON_ERROR_STOP=1", "-d", db.name, input=recipe)
    assert db.fetch_value(GIN_INDEXES) == 8

    indexes = "SELECT indexrelid FROM pg_index ORDER BY 1"
    built = db.fetch_column(indexes)
    db.alter_outbox(indexes=BOTH)
    assert db.fetch_column(indexes) == built
    assert_lookups_agree(db, 3)


def test_lookup_keeps_to_its_snapshot_and_holds_no_lock(empty_db):
    db = empty_db.install(indexes=BOTH)
    first = db.emit()
    with db.connect() as session:
        session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        session.execute("SELECT 1")
        db.emit()
        assert session.fetch_column("SELECT id FROM outbox_log WHERE aggregate_id = '1'") == [first]
        select_locks = (
            "SELECT mode FROM pg_locks WHERE pid = %s AND relation::regclass::text ~ '^outbox_private'"
        )
        assert db.fetch_rows(select_locks, [session.info.backend_pid]) == []


def test_plain_role_emits_to_an_indexed_outbox(empty_db):
    empty_db.execute("ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
    db = empty_db.install(indexes=BOTH)
    db.execute("CREATE ROLE app; GRANT INSERT, SELECT ON outbox_log TO app; SET ROLE app")
    db.execute(
        "INSERT INTO outbox_log (aggregate_type, aggregate_id, event_type, payload) VALUES ('a', 1, 'b', '1')"
    )
    assert_lookups_agree(db, 1)


def test_lookup_finds_a_dead_letter_that_the_log_has_lost(db, kafka, fast_rotation):
    kafka.create_topic("outbox.event.order", config=SMALL_RECORDS)
    db.alter_outbox(indexes=BOTH, retention="0")
    emit_too_large(db)
    wait_log_empty(db)
    assert_lookups_agree(db, 1)


def test_indexes_survive_dump_and_restore(empty_db, server):
    db = empty_db.install(indexes=BOTH)
    events = emit_many(db, 10_000, keys=5000)
    copy = server.create_database("copy")
    server.run("psql", "-v", "ON_ERROR_STOP=1", "-d", "copy", input=server.run("pg_dump", db.name).stdout)

    events.append(copy.emit())
    assert_lookups_agree(copy, 5)
    assert pages_read(copy, "id", events[-1]) < 100
    copy.execute("SELECT outbox_drop('outbox_log')")
    assert copy.fetch_value(GIN_INDEXES) == 0


def test_indexing_and_reindexing_under_load_loses_nothing(db, kafka):
    db.execute("CREATE EXTENSION amcheck")
    checker = OrderChecker(db, kafka, writers=4, pause=0.002, kill_sessions=False)
    with checker.run_writers():
        checker.wait_for_commits(100)
        db.alter_outbox(indexes=BOTH)
        for table in list_private_tables(db, "log|journal") * 2:
            before = db.fetch_value("SELECT count(*) FROM ledger")
            db.execute(f"REINDEX TABLE CONCURRENTLY {table}")
            wait_until(
                lambda before=before: db.fetch_value("SELECT count(*) FROM ledger") > before, "more commits"
            )
    checker.build_report().assert_exact()

    missing = (
        "SELECT count(*) FROM ledger l WHERE NOT EXISTS (SELECT FROM outbox_log WHERE id = l.id OFFSET 0)"
    )
    assert db.fetch_value(missing) == 0
    for table in list_private_tables(db, "log|journal"):
        db.execute("SELECT bt_index_check(%s, true)", [f"{table}_pkey"])


def test_dropping_indexes_waits_for_a_dump_without_blocking_emits_or_queries(empty_db, background):
    db = empty_db.install(indexes=["id"])
    db.execute("SET lock_timeout = '10 s'")
    with db.connect(autocommit=False) as dump:
        dump.execute(f"LOCK {', '.join(list_private_tables(db, 'log'))} IN ACCESS SHARE MODE")
        altered = background(db.connect().alter_outbox, indexes=[])
        db.wait_for(
            "SELECT true FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        )
        assert [db.emit()] == db.fetch_column("SELECT id FROM outbox_log")
    altered.result()
    assert db.fetch_value(GIN_INDEXES) == 0
