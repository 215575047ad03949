"""The setting archive: each delivered event gets there once before it is removed."""

import re

import pytest
from psycopg import errors

from harness import wait_until
from harness.storage import (
    FAST_ROTATION,
    SMALL_RECORDS,
    count_rows,
    emit_many,
    emit_too_large,
    fetch_retained_ids,
    wait_last_error,
    wait_log_empty,
    wait_parked,
    wait_retained,
)

TOPIC = "outbox.event.order"
PARTITIONED = (
    "CREATE TABLE bad (LIKE outbox_log) PARTITION BY LIST (topic); CREATE TABLE part PARTITION OF bad DEFAULT"
)


@pytest.fixture
def db(db, kafka, fast_rotation):
    kafka.create_topic(TOPIC, config=SMALL_RECORDS)
    db.execute("CREATE TABLE archive (LIKE outbox_log)")
    return db


def archived_ids(db):
    return db.fetch_column("SELECT id FROM archive ORDER BY position")


def archive_history(db):
    return db.fetch_column("SELECT action FROM outbox_history WHERE action LIKE 'archive%' ORDER BY at")


def test_archive_gets_the_rows_that_the_outbox_showed(db):
    db.emit(payload={"total": 9.9}, headers={"tenant": "é"})
    db.emit(key=None, payload=b"\x00\xff")
    emit_many(db, 100)
    db.wait_delivered()
    rows = db.fetch_rows("SELECT * FROM outbox_log ORDER BY position")

    db.alter_outbox(archive="archive", retention="0")
    wait_log_empty(db)
    assert db.fetch_rows("SELECT * FROM archive ORDER BY position") == rows
    assert count_rows(db, "archived") == 0
    assert archive_history(db) == []


def test_archive_may_be_partitioned_and_have_other_columns(db):
    db.execute("""
        CREATE SCHEMA "Old";
        CREATE TABLE "Old".events (serial bigserial, gone int, payload json, created_at timestamptz, id text)
            PARTITION BY RANGE (created_at);
        ALTER TABLE "Old".events DROP gone;
        CREATE TABLE "Old".rest PARTITION OF "Old".events DEFAULT""")
    db.alter_outbox(archive='"Old".Events', retention="0")
    event = db.emit(payload={"a": 1})
    wait_log_empty(db)
    assert db.fetch_rows('SELECT serial, id, payload FROM "Old".rest') == [(1, event, {"a": 1})]


def test_parked_events_are_archived_once_when_delivered_and_never_when_discarded(db, kafka):
    db.alter_outbox(archive="archive", retention="0")
    with db.connect(autocommit=False) as session:
        early = session.emit(key=0)
        held = emit_many(session, 6000, "invoice")
        retried, discarded = emit_too_large(session, key=1), emit_too_large(session, key=2)
        late = session.emit(key=3)
    wait_log_empty(db)
    wait_until(lambda: archived_ids(db) == [early, late], "the delivered events to be archived")

    kafka.create_topic("outbox.event.invoice")
    db.execute(
        "SELECT outbox_retry(%s, new_topic => %s)", [retried, kafka.qualify_topic("outbox.event.invoice")]
    )
    db.execute("SELECT outbox_discard(%s), outbox_resume()", [discarded])
    wait_until(lambda: count_rows(db, "parked") == 0, "the parked rows to go")
    assert archived_ids(db) == [early, *held, retried, late]


def test_event_that_is_both_logged_and_parked_is_archived_once(db, kafka):
    events = emit_many(db, 10, "invoice")
    wait_parked(db, 10)
    kafka.create_topic("outbox.event.invoice")
    db.execute("SELECT outbox_resume()")
    db.wait_delivered()

    db.alter_outbox(archive="archive", retention="0")
    wait_retained(db, [])
    assert archived_ids(db) == events


def test_failing_archive_loses_nothing_and_is_reported_once(db, kafka):
    db.execute("ALTER TABLE archive ADD CONSTRAINT refuses CHECK (false); CREATE SEQUENCE attempts")
    db.execute("ALTER TABLE archive ADD attempt bigint DEFAULT nextval('attempts')")
    db.alter_outbox(archive="archive", retention="0")
    events = [db.emit(payload={"card": "4111-secret"})]
    assert wait_last_error(db, 'violates check constraint "refuses"')["state"] == "degraded"

    db.wait_for("SELECT last_value >= 2 FROM attempts")
    events += emit_many(db, 10)
    assert kafka.read_ids(TOPIC, count=11) == events == fetch_retained_ids(db)
    assert archive_history(db) == ["archive failed"]

    db.execute("ALTER TABLE archive DROP CONSTRAINT refuses; SELECT outbox_resume()")
    wait_log_empty(db)
    db.wait_state("running")
    assert archived_ids(db) == events
    db.wait_for("SELECT true FROM outbox_history WHERE action = 'archive recovered'")
    assert archive_history(db) == ["archive failed", "archive recovered"]
    assert "4111-secret" not in db.server.log.text


def test_refused_value_is_not_quoted(db):
    db.execute("ALTER TABLE archive ADD CHECK ((payload->>'card')::int > 0)")
    db.alter_outbox(archive="archive", retention="0")
    db.emit(payload={"card": "4111-secret"})
    assert "22P02" in wait_last_error(db, "could not archive")["last_error"]
    assert "4111-secret" not in db.server.log.text + str(db.fetch_rows("SELECT * FROM outbox_history"))


def test_dropped_archive_holds_events_until_the_setting_goes(db):
    db.alter_outbox(archive="archive", retention="0")
    db.execute("DROP TABLE archive")
    event = db.emit()
    wait_last_error(db, "public.archive does not exist")
    assert fetch_retained_ids(db) == [event]

    db.alter_outbox(archive=None)
    wait_log_empty(db)
    db.wait_state("running")


def test_archive_is_filled_as_the_outboxs_owner(db):
    db.execute("""
        CREATE ROLE app;
        GRANT USAGE ON FOREIGN SERVER kafka TO app;
        ALTER TABLE outbox_log OWNER TO app;
        ALTER TABLE archive OWNER TO app, ADD archived_by name DEFAULT current_user""")
    db.alter_outbox(archive="archive", retention="0")
    db.emit()
    assert db.wait_for("SELECT archived_by FROM archive") == "app"


@pytest.mark.parametrize(
    ("timing", "statement", "refusal"),
    [
        ("", "RESET ROLE", 'cannot set parameter "role"'),
        ("INITIALLY DEFERRED", "NULL", "cannot fire deferred trigger"),
    ],
)
def test_archives_triggers_stay_in_the_owners_role(db, timing, statement, refusal):
    db.execute(f"""
        CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {statement}; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER noted AFTER INSERT ON archive {timing} FOR EACH ROW EXECUTE FUNCTION noted()""")
    db.alter_outbox(archive="archive", retention="0")
    db.emit()
    wait_last_error(db, refusal)


@pytest.mark.parametrize(
    ("opening", "table", "remedy"),
    [
        ("ALTER TABLE bad OWNER TO app; ALTER TABLE part OWNER TO app", "bad", "OWNER TO"),
        ("ALTER TABLE part OWNER TO app", "part", "OWNER TO"),
        ("GRANT ALL ON bad, part TO app", "bad", "REVOKE TRIGGER"),
        ("GRANT TRIGGER ON part TO PUBLIC", "part", "REVOKE TRIGGER"),
    ],
)
def test_archive_runs_no_trigger_of_a_lesser_role(db, opening, table, remedy):
    db.execute(f"{PARTITIONED}; CREATE ROLE app; CREATE SCHEMA app AUTHORIZATION app")
    db.alter_outbox(archive="bad", retention="0")
    db.execute(f"""
        {opening};
        SET ROLE app;
        CREATE TABLE app.callers (name name);
        CREATE FUNCTION app.noted() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO app.callers VALUES (current_user); RETURN NULL; END';
        CREATE TRIGGER noted AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION app.noted();
        RESET ROLE""")
    event = db.emit()
    db.wait_for("SELECT state = 'degraded' OR EXISTS (TABLE app.callers) FROM outbox_status")
    assert db.fetch_column("TABLE app.callers") == []
    assert remedy in wait_last_error(db, f"public.{table}")["hint"]
    assert fetch_retained_ids(db) == [event]


@pytest.mark.parametrize(
    "definition",
    [
        "CREATE TRIGGER noted AFTER INSERT ON part FOR EACH ROW EXECUTE FUNCTION app.fire()",
        "ALTER TABLE bad ADD extra text DEFAULT app.identity('')",
        "ALTER TABLE bad ADD extra text GENERATED ALWAYS AS (app.identity(topic)) STORED",
        "ALTER TABLE part ADD CHECK (app.identity(topic) <> '')",
        "ALTER TABLE part ADD CHECK (OPERATOR(app.!) topic <> '')",
        "CREATE INDEX ON part (app.identity(topic))",
        "CREATE POLICY checked ON bad WITH CHECK (app.identity(topic) <> '')",
        "CREATE RULE copied AS ON INSERT TO bad DO ALSO INSERT INTO app.copies VALUES (NEW.topic)",
        "ALTER TABLE bad ALTER status TYPE app.label",
        "CREATE DOMAIN checked AS text CHECK (app.identity(VALUE) <> ''); ALTER TABLE bad ALTER status TYPE checked",
        "ALTER TABLE bad ADD extra app.mood[]",
        "ALTER TABLE bad ADD extra app.copies",
        "ALTER TABLE bad ADD extra app.copies[]",
        "ALTER TABLE bad ADD extra app.pair",
    ],
)
def test_archive_uses_no_object_of_a_less_privileged_role(db, definition):
    db.execute(f"{PARTITIONED}; CREATE ROLE app; CREATE SCHEMA app AUTHORIZATION app")
    db.alter_outbox(archive="bad", retention="0")
    db.execute(f"""
        SET ROLE app;
        CREATE FUNCTION app.fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE FUNCTION app.identity(text) RETURNS text IMMUTABLE RETURN $1;
        CREATE OPERATOR app.! (RIGHTARG = text, FUNCTION = lower);
        CREATE DOMAIN app.label AS text;
        CREATE TYPE app.mood AS ENUM ('good');
        CREATE TYPE app.pair AS (x int, y int);
        CREATE TABLE app.copies (topic text);
        RESET ROLE;
        {definition}""")
    event = db.emit()
    db.wait_for("SELECT state = 'degraded' OR EXISTS (TABLE bad) FROM outbox_status")
    assert db.fetch_column("SELECT id FROM bad") == []

    hint = wait_last_error(db, "whose owner lacks the privileges")["hint"]
    db.execute(re.findall(r"ALTER .* OWNER TO postgres", hint)[0])
    db.execute("SELECT outbox_resume()")
    wait_log_empty(db)
    assert db.fetch_column("SELECT id FROM bad") == [event]


def test_table_that_takes_the_archives_name_during_a_batch_gets_no_events(db):
    db.execute("""
        CREATE ROLE app; CREATE SCHEMA old AUTHORIZATION app; CREATE SCHEMA decoy AUTHORIZATION app;
        CREATE TABLE old.events (id uuid);
        CREATE TABLE decoy.events (id uuid); ALTER TABLE decoy.events OWNER TO app;
        CREATE FUNCTION block() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER block AFTER INSERT ON old.events EXECUTE FUNCTION block();
        SELECT pg_advisory_lock(1)""")
    emit_many(db, 1500)
    db.alter_outbox(archive="old.events", retention="0")
    db.wait_for("SELECT true FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
    db.execute("ALTER SCHEMA old RENAME TO older; ALTER SCHEMA decoy RENAME TO old")
    db.execute("SELECT pg_advisory_unlock(1)")

    db.wait_for("SELECT state = 'degraded' OR EXISTS (TABLE old.events) FROM outbox_status")
    assert db.fetch_value("SELECT count(*) FROM old.events") == 0
    assert len(fetch_retained_ids(db)) == 1500


@pytest.mark.parametrize("scope", ["DATABASE {}", "ROLE postgres IN DATABASE {}"])
def test_database_settings_do_not_change_archived_values(db, scope):
    db.execute("CREATE TABLE converted (created_at text, processed_at timestamp, payload_bytes text)")
    for setting in ["TimeZone = 'Asia/Tokyo'", "DateStyle = German", "bytea_output = escape"]:
        db.execute(f"ALTER {scope.format(db.name)} SET {setting}")
    db.emit()
    db.wait_delivered()
    expected = db.fetch_rows(
        "SELECT created_at::text, processed_at::timestamp, payload_bytes::text FROM outbox_log"
    )

    db.alter_outbox(archive="converted", retention="0")
    wait_log_empty(db)
    assert db.fetch_rows("TABLE converted") == expected


def test_archive_without_triggers_may_be_granted_to_all(db):
    db.execute("GRANT ALL ON archive TO PUBLIC")
    db.alter_outbox(archive="archive", retention="0")
    event = db.emit()
    assert db.wait_for("SELECT id FROM archive") == event


@pytest.mark.parametrize(
    ("setup", "error"),
    [
        ("", errors.UndefinedTable),
        ("CREATE VIEW bad AS TABLE archive", errors.WrongObjectType),
        ("SELECT outbox_create('bad')", errors.WrongObjectType),
        ("CREATE UNLOGGED TABLE bad (LIKE outbox_log)", errors.WrongObjectType),
        (f"{PARTITIONED}; ALTER TABLE part SET UNLOGGED", errors.WrongObjectType),
        ("CREATE TABLE bad (id bigint)", errors.DatatypeMismatch),
        ("CREATE TABLE bad (body jsonb)", errors.UndefinedColumn),
        (
            "CREATE TABLE bad (LIKE outbox_log); CREATE ROLE app; ALTER TABLE outbox_log OWNER TO app",
            errors.InsufficientPrivilege,
        ),
    ],
)
def test_unfit_archive_is_refused_when_it_is_set(empty_db, setup, error):
    db = empty_db.install()
    db.execute(f"CREATE TABLE archive (LIKE outbox_log); {setup}")
    with pytest.raises(error) as refusal:
        db.alter_outbox(archive="bad")
    assert refusal.value.diag.message_hint


def test_each_event_is_archived_once_across_crashes(new_server, kafka):
    server = new_server(FAST_ROTATION)
    db = server.create_database().install(kafka)
    kafka.create_topic(TOPIC)
    db.execute("CREATE TABLE archive (id uuid, position bigint)")
    events = emit_many(db, 70_000)
    db.wait_delivered()

    # The first batch is made durable, and the second is lost.
    server.points.arm("archive_after_commit")
    db.alter_outbox(archive="archive", retention="0")
    server.points.wait("archive_after_commit")
    assert 0 < len(archived_ids(db)) < len(events)
    db.execute("CHECKPOINT")
    server.points.arm("archive_after_insert", "crash")
    server.points.arm("retention_after_truncate", "crash")
    server.points.release("archive_after_commit")
    server.wait_recovered(2)

    wait_log_empty(db)
    assert archived_ids(db) == events


def test_lack_of_a_worker_slot_is_reported(new_server, kafka):
    # The launcher and the relay take both.
    server = new_server({**FAST_ROTATION, "max_worker_processes": 2, "max_logical_replication_workers": 0})
    db = server.create_database().install(kafka)
    kafka.create_topic(TOPIC)
    db.execute("CREATE TABLE archive (LIKE outbox_log)")
    db.alter_outbox(archive="archive", retention="0")
    event = db.emit()
    assert "max_worker_processes" in wait_last_error(db, "no background worker")["hint"]
    assert fetch_retained_ids(db) == [event]


def test_database_can_be_dropped_while_it_is_archiving(db):
    db.execute("CREATE TABLE slow (id uuid, pause text DEFAULT pg_sleep(1)::text)")
    db.alter_outbox(archive="slow", retention="0")
    db.emit()
    db.wait_for("SELECT true FROM pg_stat_activity WHERE backend_type = 'outbox archiver'")
    db.close()
    db.server.admin.execute(f"DROP DATABASE {db.name}")
    assert (
        db.server.admin.fetch_rows("SELECT 1 FROM pg_stat_activity WHERE backend_type = 'outbox archiver'")
        == []
    )
