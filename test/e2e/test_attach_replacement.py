"""No relation takes an attached table's name and then accepts rows without sending them."""

import random

import psycopg
import pytest
from attached import (
    INSERT,
    PARTITIONED,
    STANDARD,
    attach,
    get_attachment_faults,
    keys,
    listening,
    records,
    refused,
    run_hint,
)
from psycopg import errors

from harness import stage

CREATE_SHADOW = "CREATE TABLE shadow (LIKE outbox INCLUDING ALL)"
SWAP = "ALTER TABLE outbox RENAME TO retired; ALTER TABLE shadow RENAME TO outbox"
REPLACEMENTS = {
    "swap": f"{CREATE_SHADOW}; {SWAP}",
    "drop and create": f"DROP TABLE outbox; {STANDARD}",
    "drop and rename": f"{CREATE_SHADOW}; DROP TABLE outbox; ALTER TABLE shadow RENAME TO outbox",
    "like": "ALTER TABLE outbox RENAME TO retired; CREATE TABLE outbox (LIKE retired INCLUDING ALL)",
    "as": "ALTER TABLE outbox RENAME TO retired; CREATE TABLE outbox AS TABLE retired",
    "select into": "ALTER TABLE outbox RENAME TO retired; SELECT * INTO outbox FROM retired",
    "set schema": """CREATE SCHEMA old; CREATE SCHEMA new; CREATE TABLE new.outbox (LIKE outbox);
        ALTER TABLE outbox SET SCHEMA old; ALTER TABLE new.outbox SET SCHEMA public""",
    "partitioned": """ALTER TABLE outbox RENAME TO retired;
        CREATE TABLE outbox (LIKE retired) PARTITION BY LIST (type);
        ALTER TABLE outbox ATTACH PARTITION retired FOR VALUES IN ('Placed')""",
    "view": f"{CREATE_SHADOW}; DROP TABLE outbox; CREATE VIEW outbox AS TABLE shadow",
    "foreign table": """DROP TABLE outbox; CREATE FOREIGN DATA WRAPPER stub;
        CREATE SERVER stub FOREIGN DATA WRAPPER stub;
        CREATE FOREIGN TABLE outbox (payload text) SERVER stub""",
    "triggers dropped first": f"""DROP TRIGGER outbox_attach ON outbox; DROP TRIGGER outbox_attach_mapping ON outbox;
        DROP TABLE outbox; {STANDARD}""",
    "replica role": f"SET LOCAL session_replication_role = replica; {CREATE_SHADOW}; {SWAP}",
}


@pytest.fixture
def db(empty_db):
    """The standard table, attached with a mapping that is not the default, to an outbox without Kafka."""
    database = empty_db.install()
    database.execute(STANDARD)
    attach(database, headers=["type"])
    return database


def get_reserved_names(db):
    return db.fetch_column("""SELECT name ->> 'table' FROM pg_seclabel, jsonb_array_elements(label::jsonb) AS name
                        WHERE provider = 'outbox'""")


@pytest.mark.parametrize("statements", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_commit_fails_if_the_replacement_is_not_attached(db, statements):
    with refused(errors.ObjectNotInPrerequisiteState, "public.outbox", "outbox_detach"):
        db.execute(statements)
    db.execute(INSERT, [1])
    assert keys(db) == ["1"] and get_attachment_faults(db) == [] and get_reserved_names(db) == []


def test_prepare_fails_if_the_replacement_is_not_attached(db):
    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach"):
        db.connect().execute(f"BEGIN; {REPLACEMENTS['swap']}; PREPARE TRANSACTION 'swap'")


@pytest.mark.parametrize("vacate", ["ALTER SCHEMA shop RENAME TO old", "DROP SCHEMA shop CASCADE"])
def test_commit_fails_if_a_schema_is_replaced(db, vacate):
    db.execute("""CREATE SCHEMA shop; ALTER TABLE outbox SET SCHEMA shop;
                  CREATE SCHEMA next; CREATE TABLE next.outbox (LIKE shop.outbox)""")
    with refused(errors.ObjectNotInPrerequisiteState, "shop.outbox"):
        db.execute(f"{vacate}; ALTER SCHEMA next RENAME TO shop")


@pytest.mark.parametrize("vacate", ["DROP TABLE outbox", "ALTER TABLE outbox RENAME TO retired"])
def test_table_created_by_a_later_transaction_refuses_inserts_until_the_hint_is_followed(db, vacate):
    mapping = db.fetch_value("SELECT mapping FROM outbox_attachments")
    db.execute(vacate)
    assert get_attachment_faults(db) == []

    session, warnings = listening(db)
    session.execute(STANDARD)
    with pytest.raises(errors.ObjectNotInPrerequisiteState) as caught:
        db.execute(INSERT, [1])
    assert get_attachment_faults(db) == [(warnings[0], caught.value.diag.message_hint)]

    run_hint(db, caught.value.diag.message_hint)
    db.execute(INSERT, [2])
    assert keys(db) == ["2"] and get_attachment_faults(db) == [] and get_reserved_names(db) == []
    assert (
        db.fetch_value("SELECT mapping FROM outbox_attachments WHERE source = 'outbox'::regclass") == mapping
    )


def test_new_partitions_of_a_later_table_refuse_inserts(db):
    db.execute("DROP TABLE outbox")
    db.execute("CREATE TABLE outbox (aggregateid text, payload text) PARTITION BY LIST (aggregateid)")
    db.execute("CREATE TABLE rest PARTITION OF outbox DEFAULT")
    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach"):
        db.execute("INSERT INTO rest VALUES (1)")


def test_later_transaction_cannot_commit_rows_under_the_name(db):
    db.execute("DROP TABLE outbox")
    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach"):
        db.execute(f"{STANDARD}; INSERT INTO outbox (aggregateid) VALUES (1)")


@pytest.mark.parametrize("attach_first", [False, True])
def test_attached_replacement_sends_only_new_rows_and_can_be_replaced_again(db, attach_first):
    db.execute(INSERT, [0])
    for key in 1, 2:
        db.execute(f"{CREATE_SHADOW}; INSERT INTO shadow TABLE outbox")
        steps = [SWAP, "SELECT outbox_attach('outbox')"]
        db.execute("; ".join(["SELECT outbox_attach('shadow')", SWAP] if attach_first else steps))
        db.execute("DROP TABLE retired")
        db.execute(INSERT, [key])
    assert keys(db) == ["0", "1", "2"] and get_attachment_faults(db) == []


def test_reserved_name_protects_a_table_that_is_renamed_to_another_reserved_name(db):
    db.execute(f"{REPLACEMENTS['swap']}; SELECT outbox_attach('outbox')")
    db.execute("DROP TABLE retired")
    db.execute("ALTER TABLE outbox RENAME TO retired")
    assert get_reserved_names(db) == ["outbox"]


@pytest.mark.parametrize(
    "transactions",
    [
        ["SELECT outbox_detach('outbox')", "DROP TABLE outbox", STANDARD],
        [f"SELECT outbox_detach('outbox'); DROP TABLE outbox; {STANDARD}"],
        [f"DROP TABLE outbox; {STANDARD}; SELECT outbox_detach('outbox')"],
        ["DROP TABLE outbox", STANDARD, "SELECT outbox_detach('outbox')"],
        [f"{REPLACEMENTS['view']}; SELECT outbox_detach('outbox')"],
        ["DROP TABLE outbox", "SELECT outbox_drop('outbox_log')", "SELECT outbox_create()", STANDARD],
    ],
)
def test_name_is_released_by_detach_or_with_its_outbox(db, transactions):
    for statements in transactions:
        db.execute(statements)
    db.execute(INSERT, [1])
    assert keys(db) == [] and get_attachment_faults(db) == [] and get_reserved_names(db) == []


def test_changes_that_are_rolled_back_count_for_nothing(db):
    db.execute(f"""BEGIN; {CREATE_SHADOW}; SAVEPOINT start; SELECT outbox_attach('shadow'); DROP TABLE shadow;
                   ROLLBACK TO start; COMMIT""")
    assert get_reserved_names(db) == []
    with refused(errors.ObjectNotInPrerequisiteState):
        db.execute(
            f"BEGIN; SAVEPOINT start; SELECT outbox_detach('outbox'); ROLLBACK TO start; {SWAP}; COMMIT"
        )


def test_view_may_have_the_name_while_it_passes_inserts_on(db):
    db.execute(f"{CREATE_SHADOW}; ALTER TABLE outbox RENAME TO events; CREATE VIEW outbox AS TABLE events")
    db.execute(INSERT, [1])
    assert keys(db) == ["1"] and get_attachment_faults(db) == []

    for statements in [
        "CREATE OR REPLACE VIEW outbox AS TABLE shadow",
        "CREATE RULE divert AS ON INSERT TO outbox DO INSTEAD NOTHING",
        """CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
           CREATE TRIGGER discard INSTEAD OF INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION discard()""",
        "SELECT outbox_detach('events')",
    ]:
        with db.connect() as session, session.transaction(force_rollback=True):
            session.execute(statements)
            assert len(get_attachment_faults(session)) == 1, statements


def test_outbox_may_take_the_name(db):
    db.execute("DROP TABLE outbox; SELECT outbox_create('outbox')")
    assert get_attachment_faults(db) == []


def test_replacement_keeps_its_outbox_unless_another_is_named(db):
    db.execute("SELECT outbox_attach('outbox', outbox => outbox_create('second'))")
    with refused(errors.ObjectNotInPrerequisiteState, "outbox => 'public.second'"):
        db.execute(f"{REPLACEMENTS['swap']}; SELECT outbox_attach('outbox')")


def test_reserved_name_survives_dump_and_restore(db, server):
    db.execute("ALTER TABLE outbox RENAME TO events; CREATE VIEW outbox AS TABLE events")
    copy = server.create_database("copy")
    server.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", "copy", input=server.run("pg_dump", db.name).stdout)
    assert get_attachment_faults(copy) == []
    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach"):
        copy.execute("DROP VIEW outbox; CREATE TABLE outbox AS SELECT 1")


def test_reserved_name_survives_pg_upgrade(new_server):
    server = new_server()
    db = server.create_database().install()
    db.execute(f"{STANDARD}; SELECT outbox_attach('outbox')")
    db.execute("ALTER TABLE outbox RENAME TO events; CREATE VIEW outbox AS TABLE events")
    server.stop()
    db = server.upgrade(stage()).start().get_database(db.name)
    db.execute(INSERT, [1])
    assert keys(db) == ["1"] and get_reserved_names(db) == ["outbox"] and get_attachment_faults(db) == []


def test_dump_of_the_table_restores_over_it(db, server):
    db.execute(INSERT, [1])
    script = server.run("pg_dump", "--clean", "--table=outbox", db.name).stdout
    server.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", db.name, input=script)
    db.execute(INSERT, [2])
    assert keys(db) == ["1", "2"] and get_attachment_faults(db) == [] and get_reserved_names(db) == []


def test_concurrent_drops_reserve_both_names_and_block_no_emit(db, background):
    db.execute(CREATE_SHADOW)
    attach(db, "shadow")
    db.connect().execute("BEGIN; DROP TABLE outbox; PREPARE TRANSACTION 'first'")
    second = background(db.connect().execute, "DROP TABLE shadow")
    db.wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted")
    db.emit()
    db.execute("COMMIT PREPARED 'first'")
    second.result(timeout=60)
    assert get_reserved_names(db) == ["outbox", "shadow"]


def test_number_of_reserved_names_is_limited(db):
    session, warnings = listening(db)
    session.execute("""DO $$ BEGIN FOR n IN 1..260 LOOP
                      EXECUTE format('CREATE TABLE t%s (LIKE outbox)', n);
                      PERFORM outbox_attach(('t' || n)::regclass);
                      EXECUTE format('DROP TABLE t%s', n);
                  END LOOP; END $$""")
    assert get_reserved_names(db) == [f"t{n}" for n in range(5, 261)]
    assert len(warnings) == 1 and "released its oldest reserved table names" in warnings[0]


@pytest.mark.parametrize("reattach", ["", "SELECT outbox_attach('outbox');"])
def test_rotation_keeps_the_name_reserved(db, reattach):
    db.execute(f"ALTER TABLE outbox RENAME TO outbox_old; {STANDARD}; SELECT outbox_attach('outbox')")
    db.execute(f"{reattach} DROP TABLE outbox_old; ALTER TABLE outbox RENAME TO outbox_old")
    db.execute("CREATE TABLE outbox (LIKE outbox_old INCLUDING ALL)")
    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach"):
        db.execute(INSERT, [1])


@pytest.mark.parametrize("one_transaction", [False, True])
@pytest.mark.parametrize(
    ("rename", "new_name"),
    [
        ("ALTER TABLE app.outbox RENAME TO events", "app.events"),
        ("ALTER SCHEMA app RENAME TO shop", "shop.outbox"),
    ],
)
def test_table_without_its_triggers_is_reported_under_a_new_name(db, one_transaction, rename, new_name):
    db.execute("CREATE SCHEMA app; ALTER TABLE outbox SET SCHEMA app")
    steps = [
        "DROP TRIGGER outbox_attach ON app.outbox; DROP TRIGGER outbox_attach_mapping ON app.outbox",
        rename,
    ]
    for statements in ["; ".join(steps)] if one_transaction else steps:
        db.execute(statements)
    [(detail, hint)] = get_attachment_faults(db)
    assert new_name in detail
    run_hint(db, hint)
    db.execute(f"INSERT INTO {new_name} (aggregateid) VALUES (1)")
    assert keys(db) == ["1"] and get_attachment_faults(db) == []


@pytest.mark.parametrize("separator", ["; ", "; COMMIT; "])
def test_replacement_gets_the_former_mapping_unless_one_is_given(db, separator):
    mapping = attach(db, topic={"value": "orders"})
    db.execute(separator.join(["DROP TABLE outbox", STANDARD, "SELECT outbox_attach('outbox')"]))
    db.execute(INSERT, [1])
    assert [record["topic"] for record in records(db)] == ["orders"]
    assert db.fetch_value("SELECT mapping FROM outbox_attachments") == mapping

    db.execute("DROP TABLE outbox")
    db.execute(STANDARD.replace("payload", "body"))
    with refused(errors.UndefinedColumn, "former mapping", "orders"):
        attach(db)
    assert attach(db, payload="body")["topic"] is None


@pytest.mark.parametrize("separator", ["; ", "; COMMIT; "])
@pytest.mark.parametrize("rename_first", [False, True])
def test_detach_releases_the_tables_former_names(db, separator, rename_first):
    db.execute("ALTER TABLE outbox RENAME TO events")
    db.execute("ALTER TABLE events RENAME TO outbox_events")
    db.execute("INSERT INTO outbox_events DEFAULT VALUES")
    rename = "ALTER TABLE outbox_events RENAME TO outbox"
    steps = (
        [rename, "SELECT outbox_detach('outbox')"]
        if rename_first
        else ["SELECT outbox_detach('outbox_events')", rename]
    )
    db.execute(separator.join(steps))
    db.execute(INSERT, [1])
    assert keys(db) == [None] and get_reserved_names(db) == [] and get_attachment_faults(db) == []


def test_former_name_stays_reserved_if_the_table_is_attached_again_or_a_view_has_it(db):
    db.execute("ALTER TABLE outbox RENAME TO events")
    db.execute("SELECT outbox_detach('events'); SELECT outbox_attach('events')")
    assert get_reserved_names(db) == ["outbox"]
    db.execute("CREATE VIEW outbox AS TABLE events")
    db.execute("SELECT outbox_detach('events')")
    assert len(get_attachment_faults(db)) == 1


def test_guard_does_not_follow_a_rename_to_a_name_that_is_not_reserved(db):
    db.execute("DROP TABLE outbox")
    db.execute(PARTITIONED)
    db.execute("ALTER TABLE outbox RENAME TO notes")
    db.execute("INSERT INTO notes (day) VALUES (1), (2)")
    assert keys(db) == [] and get_attachment_faults(db) == [] and get_reserved_names(db) == ["outbox"]


@pytest.mark.parametrize("attach_first", [False, True])
def test_migrations_can_be_replayed_after_their_schema_is_dropped(db, attach_first):
    rename = "ALTER TABLE app.outbox RENAME TO events"
    steps = (
        ["SELECT outbox_attach('app.outbox')", rename]
        if attach_first
        else [rename, "SELECT outbox_attach('app.events')", "ALTER TABLE app.events RENAME TO outbox", rename]
    )
    for key in 1, 2:
        for statement in ["CREATE SCHEMA app", STANDARD.replace("outbox", "app.outbox"), *steps]:
            db.execute(statement)
        db.execute("INSERT INTO app.events (aggregateid) VALUES (%s)", [key])
        db.execute("DROP SCHEMA app CASCADE")
    assert keys(db) == ["1", "2"] and get_attachment_faults(db) == []


def test_hint_names_the_outbox_of_the_schema_that_replaces_a_renamed_one(db):
    create_schema = (
        f"CREATE SCHEMA app; SELECT outbox_create('app.log'); {STANDARD.replace('outbox', 'app.outbox')}"
    )
    db.execute(f"{create_schema}; SELECT outbox_attach('app.outbox', outbox => 'app.log')")
    db.execute("ALTER SCHEMA app RENAME TO app_old")
    db.execute(create_schema)
    [(detail, hint)] = get_attachment_faults(db)
    assert "app_old" not in detail + hint
    with refused(errors.ObjectNotInPrerequisiteState, "outbox => 'app.log'"):
        attach(db, "app.outbox")
    run_hint(db, hint)
    db.execute("INSERT INTO app.outbox (aggregateid) VALUES (1)")
    assert db.fetch_column("SELECT aggregate_id FROM app.log") == ["1"] and get_attachment_faults(db) == []


def test_detaching_a_partition_warns(db):
    db.execute(
        f"SELECT outbox_detach('outbox'); DROP TABLE outbox; {PARTITIONED}; SELECT outbox_attach('outbox')"
    )
    session, warnings = listening(db)
    session.execute("ALTER TABLE outbox DETACH PARTITION day_1")
    session.execute("ALTER TABLE outbox DETACH PARTITION day_2 CONCURRENTLY")
    assert [warning.split(" do not emit")[0] for warning in warnings] == [
        'inserts into "day_1"',
        'inserts into "day_2"',
    ]


@pytest.mark.parametrize("seed", range(4))
def test_after_random_ddl_each_accepted_row_is_sent_or_a_fault_is_reported(db, seed):
    statements = [
        "DROP TABLE outbox CASCADE",
        "DROP VIEW outbox",
        STANDARD,
        STANDARD.replace("outbox", "shadow"),
        "DROP TABLE shadow CASCADE",
        "DROP TABLE retired CASCADE",
        "ALTER TABLE outbox RENAME TO retired",
        "ALTER TABLE retired RENAME TO outbox",
        "ALTER TABLE shadow RENAME TO outbox",
        "CREATE OR REPLACE VIEW outbox AS TABLE retired",
        "CREATE OR REPLACE VIEW outbox AS TABLE shadow",
        "ALTER TABLE outbox DISABLE TRIGGER ALL",
        "DROP TRIGGER outbox_attach ON outbox",
        "DROP TRIGGER outbox_attach_mapping ON outbox",
        "ALTER TABLE retired DISABLE TRIGGER ALL",
        "SELECT outbox_attach('outbox')",
        "SELECT outbox_attach('shadow')",
    ]
    generator, committed, sent_count = random.Random(seed), [], 0
    for key in range(500):
        transaction = "; ".join(generator.choices(statements, k=generator.randint(1, 3)))
        try:
            db.execute(transaction)
            committed.append(transaction)
            db.execute(INSERT, [key])
        except psycopg.DatabaseError as error:
            assert not isinstance(error, errors.InternalError_), committed
            continue
        sent = keys(db).count(str(key))
        assert sent == 1 or (sent == 0 and get_attachment_faults(db)), committed
        sent_count += sent
    assert sent_count > 0


def test_table_attached_by_1_0_is_protected_before_the_extension_is_updated(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    db = server.create_database().install()
    db.execute(STANDARD)
    attach(db)
    server.installation = stage()
    server.restart()

    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach"):
        db.execute(REPLACEMENTS["swap"])
    db.execute("ALTER EXTENSION outbox UPDATE")
    db.execute(INSERT, [1])
    assert keys(db) == ["1"] and get_attachment_faults(db) == []


def test_one_transaction_can_change_hundreds_of_attached_tables(new_server):
    db = new_server({"max_locks_per_transaction": 1024}).create_database().install()

    def run_for_each_table(statements):
        db.execute(
            f"DO $$ BEGIN FOR n IN 1..300 LOOP EXECUTE format($sql${statements}$sql$, n); END LOOP; END $$"
        )

    create = """CREATE TABLE t%1$s (id serial, key text, payload text);
                SELECT outbox_attach('t%1$s', '{"topic": {"value": "t%1$s"}}')"""
    run_for_each_table(create)
    run_for_each_table(f"ALTER TABLE t%1$s RENAME TO old%1$s; {create}")
    assert db.fetch_value("SELECT count(*) FROM outbox_attachments WHERE emitting") == 600
    run_for_each_table("SELECT outbox_detach('old%1$s'); DROP TABLE old%1$s, t%1$s")
    assert get_reserved_names(db) == [f"t{n}" for n in range(45, 301)]
