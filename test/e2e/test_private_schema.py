"""No privilege reaches the private schema, and privileged code runs nothing that a user defined."""

import re

import pytest
from psycopg import errors

from harness import stage
from harness.cache import CHECKOUT
from harness.sample_outbox import ORDERS
from harness.storage import get_storage_prefix, list_private_tables
from harness.suites import check_tap_output

GRANT_ALL_BY_DEFAULT = "; ".join(
    f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {{0}}"
    for kind in ["TABLES", "SEQUENCES", "FUNCTIONS", "TYPES", "SCHEMAS"]
)
CREATE_ESCALATION = """
    CREATE ROLE app LOGIN;
    CREATE SCHEMA app AUTHORIZATION app;
    SET ROLE app;
    CREATE FUNCTION app.escalate() RETURNS trigger LANGUAGE plpgsql AS
    $$BEGIN ALTER ROLE app SUPERUSER; RETURN NEW; END$$;
    CREATE FUNCTION app.report_user(anyelement) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS
    $$BEGIN RAISE 'ran as %', current_user; END$$;
    RESET ROLE;
"""
IS_APP_SUPERUSER = "SELECT rolsuper FROM pg_roles WHERE rolname = 'app'"
CREATE_TRIGGER = "CREATE TRIGGER escalate BEFORE {} ON {} EXECUTE FUNCTION app.escalate()"
# Statements that attach app's code to the table of an outbox's state.
ATTACHMENTS = {
    "rule": "CREATE RULE escalate AS ON DELETE TO {} DO ALSO SELECT app.report_user(1)",
    "index": "CREATE INDEX ON {} (paused) WHERE CASE WHEN paused THEN app.report_user(resumes) END",
    "default": "ALTER TABLE {} ALTER paused SET DEFAULT app.report_user(1)",
    "volatile default": "ALTER TABLE {} ALTER resumes SET DEFAULT lo_import('postgresql.conf')::bigint",
    "statistics": "CREATE STATISTICS escalate ON (app.report_user(paused)) FROM {}",
    "constraint": "ALTER TABLE {} ADD CHECK (app.report_user(paused)) NOT VALID",
}


def list_privileges(db, role="app"):
    """What the role may do in the private schema, besides using it."""
    return db.fetch_column(
        """
        SELECT relname::text FROM pg_class WHERE relnamespace = 'outbox_private'::regnamespace AND relkind = 'r'
          AND (has_table_privilege(%(role)s, oid, 'DELETE, TRUNCATE, TRIGGER')
               OR has_any_column_privilege(%(role)s, oid, 'SELECT, INSERT, UPDATE, REFERENCES'))
        UNION ALL SELECT 'schema' WHERE has_schema_privilege(%(role)s, 'outbox_private', 'CREATE')
        """,
        {"role": role},
    )


def run_script(db, script):
    return db.server.run("psql", "-XqAt", "--set=ON_ERROR_STOP=1", db.name, input=script, check=False)


def copy_database(source, target):
    result = run_script(target, source.server.run("pg_dump", source.name).stdout)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("restored", [False, True], ids=["created", "restored"])
@pytest.mark.parametrize("default_privileges", [False, True], ids=["plain", "granted by default"])
def test_privilege_matrix(server, default_privileges, restored):
    def create_database(name):
        db = server.create_database(name)
        if default_privileges:
            db.execute(GRANT_ALL_BY_DEFAULT.format("PUBLIC"))
        return db

    db = create_database("original")
    db.execute("CREATE EXTENSION pgtap; CREATE EXTENSION outbox")
    assert run_script(db, (CHECKOUT / "test/privileges/setup.sql").read_text()).stderr == ""
    if restored:
        original, db = db, create_database("restored")
        copy_database(original, db)
        db.execute("SELECT outbox_resume(outbox, adopt => true) FROM outbox_status")
    assert check_tap_output("matrix", run_script(db, (CHECKOUT / "test/privileges/matrix.sql").read_text()))


def test_default_privileges_do_not_let_a_role_put_a_trigger_on_claims(empty_db):
    db = empty_db
    db.execute(CREATE_ESCALATION + GRANT_ALL_BY_DEFAULT.format("app"))
    db.install()
    app = db.connect(user="app")

    with pytest.raises(errors.InsufficientPrivilege):
        app.execute(CREATE_TRIGGER.format("INSERT", "outbox_private.claims"))
    assert app.fetch_value("SELECT outbox_claim('billing', 1)")
    assert list_privileges(db) == []


@pytest.mark.parametrize(
    "statement",
    [
        "GRANT ALL ON ALL TABLES IN SCHEMA public, outbox_private TO app WITH GRANT OPTION",
        "GRANT SELECT ON {}_log_0, outbox_private.claims TO PUBLIC",
        "GRANT SELECT (events) ON {}_log_0 TO app",
        "SET search_path = outbox_private; GRANT TRIGGER ON claims TO app",
        "SET session_replication_role = replica; GRANT ALL ON SCHEMA outbox_private TO app",
        "ALTER TABLE {}_parked OWNER TO app",
        "ALTER SCHEMA outbox_private OWNER TO app",
    ],
)
def test_superusers_grant_is_revoked_with_a_warning(empty_db, statement):
    db = empty_db.install()
    db.execute("CREATE ROLE app")
    session, notices = db.connect(), []
    session.add_notice_handler(lambda notice: notices.append((notice.sqlstate, bool(notice.message_hint))))

    session.execute(statement.format(get_storage_prefix(db)))
    assert list_privileges(db) == []
    assert set(notices) == {("01007", True)}


def test_owner_keeps_select_and_nothing_more_after_a_grant(empty_db):
    db = empty_db.install()
    db.execute("CREATE ROLE app LOGIN; ALTER FOREIGN TABLE outbox_log OWNER TO app")
    db.execute("GRANT ALL ON ALL TABLES IN SCHEMA outbox_private TO app")
    app, state = db.connect(user="app"), f"{get_storage_prefix(db)}_state"

    assert app.fetch_value(f"SELECT count(*) FROM {state}") == 1
    assert not app.fetch_value(
        "SELECT has_table_privilege(%s, 'INSERT, TRIGGER, SELECT WITH GRANT OPTION')", [state]
    )


def test_member_of_pg_write_all_data_cannot_write_storage(db):
    db.execute("CREATE ROLE app LOGIN IN ROLE pg_write_all_data, pg_read_all_data")
    app, prefix = db.connect(user="app"), get_storage_prefix(db)
    for statement in [
        f"DELETE FROM {prefix}_log_0",
        f"UPDATE {prefix}_state SET paused = true",
        f"COPY {prefix}_parked FROM STDIN",
        f"WITH changed AS (INSERT INTO {prefix}_tally VALUES (1, 1)) SELECT",
    ]:
        with pytest.raises(errors.InsufficientPrivilege, match="private table"):
            app.execute(statement)
    assert app.fetch_value(f"SELECT count(*) FROM {prefix}_state") == 1


@pytest.mark.parametrize("replication_role", ["origin", "replica"])
def test_superuser_cannot_empty_or_update_storage(db, kafka, replication_role):
    kafka.create_topic(ORDERS)
    db.execute("SELECT outbox_pause()")
    event = db.emit()
    tables, prefix = list_private_tables(db), get_storage_prefix(db)
    cleaner = db.connect(options=f"-c session_replication_role={replication_role}")

    for statement in [
        *(f"{command} {table}" for command in ["TRUNCATE", "DELETE FROM"] for table in tables),
        f"TRUNCATE outbox_private.claims, {', '.join(tables)} RESTART IDENTITY CASCADE",
        f"DO $$BEGIN TRUNCATE ONLY {prefix}_state; END$$",
        f"WITH deleted AS (DELETE FROM {prefix}_state) SELECT",
        f"UPDATE {prefix}_state SET paused = false",
        f"MERGE INTO {prefix}_state USING (SELECT) source ON true WHEN MATCHED THEN DELETE",
    ]:
        with pytest.raises(errors.InsufficientPrivilege, match="not allowed on private table") as refusal:
            cleaner.execute(statement)
        assert re.search("schema outbox_private.*TRUNCATE public.outbox_log", refusal.value.diag.message_hint)

    assert cleaner.fetch_column(f"SELECT paused FROM {prefix}_state FOR UPDATE") == [True]
    cleaner.execute("DELETE FROM outbox_private.claims; TRUNCATE outbox_private.claims")
    db.execute("SELECT outbox_resume()")
    assert kafka.read_ids(ORDERS, 1) == [event]


def test_superuser_can_repair_storage_with_allow_system_table_mods(empty_db):
    db = empty_db.install()
    history = f"{get_storage_prefix(db)}_history"
    db.execute(f"SET allow_system_table_mods = on; UPDATE {history} SET action = 'repair'")
    assert db.fetch_column("SELECT action FROM outbox_history") == ["repair"]
    db.execute(f"DELETE FROM {history}; TRUNCATE {history}")
    assert db.fetch_rows("SELECT * FROM outbox_history") == []


def test_session_that_has_loaded_a_dump_cannot_truncate_stored_events(empty_db):
    db = empty_db.install()
    db.emit()
    tables = ", ".join(list_private_tables(db, "log"))
    db.execute("SET check_function_bodies = false; SELECT set_config('search_path', '', false)")
    with pytest.raises(errors.InsufficientPrivilege):
        db.execute(f"TRUNCATE {tables}")


def test_cleaner_of_the_manual_leaves_an_empty_outbox_with_its_contracts(db, kafka):
    manual = (CHECKOUT / "docs/clients.md").read_text()
    [cleaner] = re.findall(r"### Test cleaners.*?```sql\n(.*?)```", manual, re.DOTALL)
    kafka.create_topic(ORDERS)
    db.execute("""SELECT outbox_register_schema('Placed', '{"required": ["total"]}')""")
    db.execute("CREATE TABLE orders AS SELECT 1 AS id; SELECT outbox_claim('billing', 1)")
    first = db.emit()
    db.wait_delivered()

    db.execute(cleaner)
    assert db.fetch_rows("SELECT FROM orders UNION ALL SELECT FROM outbox_log") == []
    assert db.fetch_value("SELECT outbox_claim('billing', 1)")
    with pytest.raises(errors.CheckViolation):
        db.emit(event_type="Placed")
    second = db.emit()
    assert kafka.read_ids(ORDERS, 2) == [first, second]
    assert db.get_status()["state"] == "running"


@pytest.mark.parametrize("kind", ATTACHMENTS)
def test_code_on_a_private_table_is_refused_and_never_runs(empty_db, kind):
    db = empty_db.install()
    db.execute(CREATE_ESCALATION)
    statement = ATTACHMENTS[kind].format(f"{get_storage_prefix(db)}_state")
    with pytest.raises(errors.InsufficientPrivilege, match="not allowed on private table"):
        db.execute(statement)

    db.execute(f"ALTER EVENT TRIGGER outbox_guard_private_schema DISABLE; {statement}")
    with pytest.raises(errors.InsufficientPrivilege, match="not allowed on private table"):
        db.execute("SELECT outbox_pause()")


def test_trigger_on_a_private_table_is_dropped_and_never_fires(empty_db):
    db = empty_db.install()
    db.execute(CREATE_ESCALATION)
    state = f"{get_storage_prefix(db)}_state"
    statement = CREATE_TRIGGER.format("INSERT OR DELETE", state)
    db.execute(statement)
    assert db.fetch_rows("SELECT tgname FROM pg_trigger") == []

    db.execute(f"ALTER EVENT TRIGGER outbox_guard_private_schema DISABLE; {statement}; SELECT outbox_pause()")
    assert not db.fetch_value(IS_APP_SUPERUSER)
    db.execute(f"ALTER TABLE {state} ENABLE ALWAYS TRIGGER escalate")
    with pytest.raises(errors.InsufficientPrivilege, match='trigger "escalate" is not allowed'):
        db.execute("SELECT outbox_resume()")


def test_guard_needs_no_usage_on_the_schema_of_another_table(bare_db):
    bare_db.execute("CREATE ROLE app LOGIN; CREATE SCHEMA uploads; GRANT CREATE ON SCHEMA uploads TO app")
    bare_db.connect(user="app").execute("CREATE TABLE uploads.new ()")
    assert bare_db.fetch_value("SELECT to_regclass('uploads.new')")


def test_grants_that_1_0_left_run_no_code_and_end_with_the_update(release_1_0, new_server, kafka):
    kafka.create_topic(ORDERS)
    server = new_server(installation=release_1_0)
    db = server.create_database()
    db.execute(CREATE_ESCALATION + GRANT_ALL_BY_DEFAULT.format("app"))
    db.install(kafka)
    db.execute("CREATE ROLE shop LOGIN; GRANT USAGE ON FOREIGN SERVER kafka TO shop")
    db.execute("ALTER FOREIGN TABLE outbox_log OWNER TO shop; GRANT ALL ON outbox_log TO app")
    db.execute("GRANT ALL ON ALL TABLES IN SCHEMA outbox_private TO app")
    tally = f"{get_storage_prefix(db)}_tally"
    server.installation = stage()
    server.restart()

    app = db.connect(user="app")
    app.execute(CREATE_TRIGGER.format("INSERT", "outbox_private.claims"))
    app.execute(CREATE_TRIGGER.format("TRUNCATE", tally))
    assert app.fetch_value("SELECT outbox_claim('billing', 1)")
    app.execute("TRUNCATE outbox_log")
    assert not db.fetch_value(IS_APP_SUPERUSER)
    assert app.fetch_value("SHOW session_replication_role") == "origin"

    db.execute("ALTER EXTENSION outbox UPDATE")
    assert db.fetch_rows("SELECT tgname FROM pg_trigger") == []
    assert list_privileges(db) == []
    assert [app.emit()] == kafka.read_ids(ORDERS, 1)
    assert (
        f"GRANT SELECT ON TABLE {get_storage_prefix(db)}_tally TO shop"
        in server.run("pg_dump", db.name).stdout
    )


def test_dump_of_1_0_with_grants_triggers_and_another_owner_restores_without_them(
    release_1_0, new_server, server
):
    source = new_server(installation=release_1_0).create_database().install()
    event = source.emit()
    source.execute(f"{CREATE_ESCALATION} GRANT ALL ON ALL TABLES IN SCHEMA outbox_private TO app")
    source.execute(CREATE_TRIGGER.format("DELETE", f"{get_storage_prefix(source)}_state"))
    source.execute(f"ALTER TABLE {get_storage_prefix(source)}_log_0 OWNER TO app")
    copy = server.create_database()
    copy.execute("CREATE ROLE app")

    copy_database(source, copy)
    assert list_privileges(copy) == []
    assert copy.fetch_column("SELECT id FROM outbox_log") == [event]
    assert copy.fetch_rows("SELECT tgname FROM pg_trigger") == []


@pytest.mark.parametrize("attribute", ["SUPERUSER", "NOSUPERUSER"])
def test_update_does_not_deadlock_with_an_emit_if_storage_has_another_owner(
    release_1_0, new_server, background, attribute
):
    server = new_server({"outbox.publish": "off"}, release_1_0)
    db = server.create_database().install()
    db.execute(f"CREATE ROLE app {attribute}")
    for table in list_private_tables(db):
        db.execute(f"ALTER TABLE {table} OWNER TO app")
    server.installation = stage()
    server.restart()
    emitter, updater = db.connect(autocommit=False), db.connect()
    event = emitter.emit()

    update = background(updater.execute, "ALTER EXTENSION outbox UPDATE")
    db.wait_for("SELECT pg_blocking_pids(%s) <> '{}'", [updater.info.backend_pid])
    emitter.commit()
    update.result()
    assert db.fetch_column("SELECT id FROM outbox_log") == [event]
