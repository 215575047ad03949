"""Only a table's owner decides whether and where its rows are sent."""

import json

import pytest
from attached import INSERT, PARTITIONED, STANDARD, attach, get_attachment_faults, keys, refused
from psycopg import errors

from harness import stage

FUNCTION = "EXECUTE FUNCTION outbox_private.attached"
CREATE_MAPPING_TRIGGER = f"""CREATE OR REPLACE TRIGGER {{}} AFTER UPDATE OF payload ON outbox
    WHEN ('outbox_log'::regclass IS NULL) {FUNCTION}('{{{{"payload": 0, "topic": {{{{"value": "other"}}}}}}}}')"""
CREATE_EMIT_TRIGGER = f"CREATE OR REPLACE TRIGGER {{}} AFTER INSERT ON outbox FOR EACH ROW {FUNCTION}()"
DUMP_SETTINGS = "SET check_function_bodies = off; SET search_path = ''"
QUALIFIED_INSERT = "INSERT INTO public.outbox (aggregateid) VALUES (%s)"


def create_roles(db, table=STANDARD):
    """The role "owner" owns the table and may emit. "writer" has every privilege on the table, but may not emit."""
    db.execute("""CREATE ROLE owner LOGIN; CREATE ROLE writer LOGIN; GRANT INSERT ON outbox_log TO owner;
                  GRANT CREATE ON SCHEMA public TO owner, writer""")
    db.connect(user="owner").execute(f"{table}; GRANT ALL ON outbox TO writer")
    return db


@pytest.fixture
def db(empty_db):
    return create_roles(empty_db.install())


@pytest.mark.parametrize("attached", [False, True])
def test_trigger_privilege_does_not_allow_the_attachments_triggers(db, attached):
    if attached:
        attach(db)
    writer = db.connect(user="writer")
    for statement in [
        CREATE_MAPPING_TRIGGER.format("outbox_attach_mapping"),
        CREATE_MAPPING_TRIGGER.format("z"),
        CREATE_EMIT_TRIGGER.format("outbox_attach"),
        CREATE_EMIT_TRIGGER.format("z"),
        f"CREATE CONSTRAINT TRIGGER z AFTER INSERT ON outbox FOR EACH ROW {FUNCTION}()",
        f"CREATE TRIGGER z BEFORE INSERT ON outbox FOR EACH ROW {FUNCTION}()",
        f"{DUMP_SETTINGS}; CREATE TRIGGER z AFTER INSERT ON public.outbox FOR EACH ROW {FUNCTION}()",
    ]:
        with refused(errors.InsufficientPrivilege, "must be owner"):
            writer.execute(statement)
    writer.execute(INSERT, [1])
    assert db.fetch_column("SELECT topic FROM outbox_log") == ["outbox.event.order"] * attached


def test_trigger_privilege_does_not_allow_replacing_them_with_another_function(db):
    attach(db)
    writer = db.connect(user="writer")
    writer.execute("CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'")
    statement = "CREATE OR REPLACE TRIGGER {} AFTER INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION noop()"
    for name in "outbox_attach", "outbox_attach_mapping":
        with refused(errors.InsufficientPrivilege, "must be owner"):
            writer.execute(statement.format(name))
    writer.execute(statement.format("unrelated"))
    writer.execute(INSERT, [1])
    assert keys(db) == ["1"]


def test_owner_that_may_not_emit_cannot_prepare_a_mapping_for_the_next_owner(db):
    db.execute("ALTER TABLE outbox OWNER TO writer")
    with refused(errors.InsufficientPrivilege, "outbox_log"):
        db.connect(user="writer").execute(CREATE_MAPPING_TRIGGER.format("outbox_attach_mapping"))


def test_table_stops_emitting_under_a_new_owner_that_may_not_emit(db):
    attach(db)
    writer = db.connect(user="writer")
    writer.execute(INSERT, [1])
    db.execute("REASSIGN OWNED BY owner TO writer")
    with refused(errors.InsufficientPrivilege, "TO writer"):
        writer.execute(INSERT, [2])
    assert keys(db) == ["1"] and len(get_attachment_faults(db)) == 1


@pytest.mark.parametrize("options", [[], ["--use-set-session-authorization"]])
def test_restored_table_and_its_new_partitions_emit(empty_db, server, options):
    db = create_roles(empty_db.install(), PARTITIONED)
    attach(db.connect(user="owner"))
    copy = server.create_database("copy")
    copy.execute("GRANT CREATE ON SCHEMA public TO owner")
    script = server.run("pg_dump", *options, db.name).stdout
    server.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", "copy", input=script)
    copy.connect(user="owner").execute("""CREATE TABLE day_3 PARTITION OF outbox FOR VALUES IN (3);
                                          INSERT INTO outbox (aggregateid, day) VALUES (1, 1), (2, 3)""")
    assert keys(copy) == ["1", "2"] and get_attachment_faults(copy) == []


def test_triggers_that_another_role_created_under_1_0_are_reported(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    db = create_roles(server.create_database().install())
    db.connect(user="writer").execute(
        f"{CREATE_MAPPING_TRIGGER.format('outbox_attach_mapping')}; {CREATE_EMIT_TRIGGER.format('outbox_attach')}"
    )
    attached = server.create_database("attached").install()
    attached.execute(f"{STANDARD}; GRANT ALL ON outbox TO writer")
    attach(attached)
    attached.connect(user="writer").execute(
        f"{CREATE_MAPPING_TRIGGER.format('z_mapping')}; {CREATE_EMIT_TRIGGER.format('z_emit')}"
    )
    server.installation = stage()
    server.restart()

    for database, phrase in (db, "other than its owner"), (attached, "did not create"):
        database.execute("ALTER EXTENSION outbox UPDATE")
        [(cause, _)] = get_attachment_faults(database)
        assert phrase in cause
    attached.execute(INSERT, [1])
    assert attached.fetch_column("SELECT topic FROM outbox_log") == ["outbox.event.order"]


def test_invalid_mapping_of_one_table_fails_nothing_else(db):
    db.execute(f"""CREATE TRIGGER invalid AFTER UPDATE ON outbox WHEN ('outbox_log'::regclass IS NULL) {FUNCTION}('[');
                   CREATE TABLE other (id serial, topic text, key text, payload text)""")
    attach(db, "other")
    assert db.fetch_column("SELECT emitting FROM outbox_attachments ORDER BY source") == [False, True]
    assert len(get_attachment_faults(db)) == 1
    db.execute("DROP TABLE outbox")


def test_owner_of_an_outbox_cannot_reserve_the_names_of_others(db):
    db.execute("ALTER FOREIGN TABLE outbox_log OWNER TO writer; CREATE SCHEMA private")
    writer = db.connect(user="writer")
    statement = "SECURITY LABEL FOR outbox ON FOREIGN TABLE outbox_log IS '{}'"
    for schema, table in ("public", "outbox"), ("private", "future"), ("future", "future"):
        with refused(errors.InsufficientPrivilege, f"{schema}.{table}"):
            writer.execute(
                statement.format(json.dumps([{"schema": schema, "table": table, "mapping": "{}"}]))
            )
    for label in "secret", "1", "[1]", '[{"schema": "public"}]':
        with refused(errors.InvalidParameterValue):
            writer.execute(statement.format(label))


def test_superusers_ddl_and_monitoring_run_no_function_of_the_owner(db):
    owner = db.connect(user="owner")
    owner.execute("""
        CREATE FUNCTION reject_superuser() RETURNS bool IMMUTABLE LANGUAGE plpgsql AS
        $$ BEGIN ASSERT current_user = 'owner'; RETURN true; END $$;
        CREATE DOMAIN state AS text CHECK (reject_superuser());
        ALTER TABLE outbox ADD state state, ADD flag bool DEFAULT reject_superuser()""")
    attach(owner, mark={"column": "state", "value": "SENT"}, headers=["flag"])
    db.execute("ALTER TABLE outbox RENAME TO events")
    db.execute("ALTER TABLE events RENAME TO outbox")
    assert db.fetch_value("SELECT emitting FROM outbox_attachments") and get_attachment_faults(db) == []
    db.execute("DROP TABLE outbox")


def test_only_the_owners_own_pg_restore_counts_as_a_restore(db):
    attach(db)
    for key, (user, name) in enumerate([("writer", "pg_restore"), ("owner", "application")]):
        session = db.connect(user=user, application_name=name)
        session.execute(f"SET application_name = pg_restore; {DUMP_SETTINGS}")
        session.execute(QUALIFIED_INSERT, [key])

    for setting in "application_name = pg_restore", "check_function_bodies = off":
        db.execute(f"ALTER DATABASE {db.name} SET {setting}")
    db.connect(user="owner").execute(INSERT, [2])
    db.execute(
        f"SELECT set_config('search_path', '', true); ALTER DATABASE {db.name} SET search_path FROM CURRENT"
    )
    db.connect(user="owner").execute(QUALIFIED_INSERT, [3])
    assert keys(db) == ["0", "1", "2", "3"]


def test_only_the_owners_own_session_can_declare_rows_sent(db):
    attach(db)
    owner, writer = db.connect(user="owner"), db.connect(user="writer")
    owner.execute("""CREATE FUNCTION place() RETURNS void SECURITY DEFINER
                     BEGIN ATOMIC INSERT INTO outbox (aggregateid) VALUES (1); END""")
    writer.execute("""CREATE FUNCTION suppress() RETURNS text SECURITY DEFINER
                      RETURN set_config('outbox.rows_already_sent', 'on', false)""")
    writer.execute("SET outbox.rows_already_sent = on")
    for statement in "INSERT INTO outbox (aggregateid) VALUES (1)", "SELECT place()":
        with refused(errors.InsufficientPrivilege, "RESET outbox.rows_already_sent"):
            writer.execute(statement)
    with pytest.raises(errors.InsufficientPrivilege):
        owner.execute("SELECT suppress()")


@pytest.mark.parametrize("target", ["DATABASE {}", "ROLE owner"])
def test_default_of_rows_already_sent_has_no_effect(db, target):
    attach(db)
    db.execute(f"ALTER {target.format(db.name)} SET outbox.rows_already_sent = on")
    db.connect(user="owner").execute(INSERT, [1])
    assert keys(db) == ["1"]


def test_procedure_can_declare_its_rows_sent(db):
    attach(db)
    owner = db.connect(user="owner")
    owner.execute("""CREATE PROCEDURE load_rows() SET outbox.rows_already_sent = on
                     BEGIN ATOMIC INSERT INTO outbox (aggregateid) VALUES (1); END""")
    owner.execute("CALL load_rows()")
    owner.execute(INSERT, [2])
    assert keys(db) == ["2"] and db.fetch_value("SELECT count(*) FROM outbox") == 2


def test_superuser_restores_a_reserved_name_in_a_schema_closed_to_the_outboxs_owner(db, server):
    attach(db)
    db.execute("""ALTER TABLE outbox OWNER TO CURRENT_USER; CREATE SCHEMA app; ALTER TABLE outbox SET SCHEMA app;
                  GRANT USAGE ON FOREIGN SERVER outbox TO owner; ALTER FOREIGN TABLE outbox_log OWNER TO owner""")
    db.execute("ALTER TABLE app.outbox RENAME TO events")
    server.run("pg_dump", "--format=custom", "--file=reserved.dump", db.name)
    copy = server.create_database("copy")
    copy.execute("""CREATE EXTENSION outbox; GRANT USAGE ON FOREIGN SERVER outbox TO owner;
                    GRANT CREATE ON SCHEMA public TO owner""")
    server.run("pg_restore", "--use-set-session-authorization", "--dbname=copy", "reserved.dump")
    query = "SELECT label FROM pg_seclabel WHERE provider = 'outbox'"
    assert copy.fetch_value(query) == db.fetch_value(query)
