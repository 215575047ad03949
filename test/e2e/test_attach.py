"""An attached table emits each insert once, through all that can happen to the table."""

import pytest
from attached import INSERT, PARTITIONED, STANDARD, attach, keys, listening, records, refused
from psycopg import errors


@pytest.fixture
def local(empty_db):
    """The standard table, attached to an outbox without Kafka."""
    db = empty_db.install()
    db.execute(STANDARD)
    attach(db)
    return db


def test_each_inserted_row_emits_and_nothing_else_does(local):
    local.execute("""
        CREATE UNIQUE INDEX ON outbox (aggregateid);
        CREATE FUNCTION edit() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN NEW.aggregateid = replace(NEW.aggregateid, 'draft', 'edited');
                 RETURN CASE WHEN NEW.aggregateid <> 'vetoed' THEN NEW END; END $$;
        CREATE TRIGGER z_edit BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION edit();
        INSERT INTO outbox (aggregateid) VALUES ('inserted'), ('draft'), ('vetoed');
        INSERT INTO outbox (aggregateid) VALUES ('inserted') ON CONFLICT DO NOTHING;
        INSERT INTO outbox (aggregateid) VALUES ('inserted') ON CONFLICT (aggregateid) DO UPDATE SET type = 'x';
        MERGE INTO outbox USING (SELECT) AS one ON false WHEN NOT MATCHED THEN INSERT (aggregateid) VALUES ('merged');
        UPDATE outbox SET payload = '1';
        DELETE FROM outbox""")
    with local.connect() as session, session.transaction():
        with session.cursor().copy("COPY outbox (aggregateid) FROM STDIN") as copy:
            copy.write_row(["copied"])
        with session.transaction(force_rollback=True):
            session.execute(INSERT, ["rolled back"])
    assert keys(local) == ["inserted", "edited", "merged", "copied"]


def test_attach_and_detach_are_transactional_and_reach_other_sessions(local):
    writer, admin = local.connect(), local.connect(autocommit=False)
    writer.execute(INSERT, ["attached"])
    admin.execute("SELECT outbox_detach('outbox')")
    admin.rollback()
    writer.execute(INSERT, ["still"])
    attach(local, aggregate_id="type")
    writer.execute(INSERT, ["remapped"])
    local.execute("SELECT outbox_detach('outbox')")
    writer.execute(INSERT, ["detached"])
    attach(admin)
    admin.rollback()
    writer.execute(INSERT, ["never"])
    assert keys(local) == ["attached", "still", "Placed"]
    assert local.fetch_value("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'outbox'::regclass") == 0
    assert local.fetch_value("SELECT detail FROM outbox_history WHERE action = 'detach'") == "public.outbox"


def test_new_mapping_moves_a_table_to_another_outbox_only_if_that_is_named(local):
    local.execute("SELECT outbox_attach('outbox', outbox => outbox_create('second'))")
    with refused(errors.ObjectNotInPrerequisiteState, "outbox => 'public.second'"):
        attach(local, aggregate_id="type")
    local.execute(INSERT, [1])
    local.execute("SELECT outbox_attach('outbox', outbox => 'outbox_log')")
    local.execute(INSERT, [2])
    assert local.fetch_column("SELECT aggregate_id FROM second") == ["1"] and keys(local) == ["2"]


def test_rows_need_not_be_kept(local):
    attach(local, keep_rows=False)
    inserted = local.execute("INSERT INTO outbox (aggregateid) VALUES (1), (2) RETURNING aggregateid")
    assert inserted.fetchall() == [("1",), ("2",)] and inserted.rowcount == 2
    large = "(SELECT jsonb_agg(md5(n::text)) FROM generate_series(1, 999) AS n)"
    local.execute(f"INSERT INTO outbox (aggregateid, payload) VALUES (3, {large})")
    assert keys(local) == ["1", "2", "3"] and local.fetch_value("SELECT count(*) FROM outbox") == 0
    assert local.fetch_value(f"SELECT payload = {large} FROM outbox_log WHERE aggregate_id = '3'")

    local.execute("CREATE TABLE receipts (event uuid REFERENCES outbox)")
    with refused(errors.FeatureNotSupported, "foreign key"):
        local.execute(INSERT, [4])
    with refused(errors.FeatureNotSupported, "foreign key"):
        attach(local, keep_rows=False)


def test_renames_are_followed_and_mapped_columns_are_protected(local):
    local.execute(INSERT, ["before"])
    local.execute("""ALTER TABLE outbox RENAME aggregateid TO swap; ALTER TABLE outbox RENAME type TO aggregateid;
                     ALTER TABLE outbox ADD other int; ALTER TABLE outbox DROP other;
                     ALTER TABLE outbox RENAME TO events; ALTER TABLE outbox_log RENAME TO moved;
                     INSERT INTO events (swap) VALUES ('after'); ALTER TABLE moved RENAME TO outbox_log""")
    assert keys(local) == ["before", "after"]
    assert local.fetch_value("SELECT mapping ->> 'aggregate_id' FROM outbox_attachments") == "swap"

    for command in ["DROP swap", "DROP swap CASCADE"]:
        with refused(errors.DependentObjectsStillExist, "outbox_detach"):
            local.execute(f"ALTER TABLE events {command}")
    with refused(errors.FeatureNotSupported, "outbox_detach"):
        local.execute("ALTER TABLE events ALTER payload TYPE json")
    local.execute("DROP TABLE events; DROP EXTENSION outbox CASCADE")


def test_table_that_lost_its_outbox_refuses_inserts(local):
    local.execute(INSERT, [1])
    with pytest.raises(errors.DependentObjectsStillExist):
        local.execute("SELECT outbox_drop('outbox_log')")
    local.execute("DROP FOREIGN TABLE outbox_log CASCADE")
    with refused(errors.ObjectNotInPrerequisiteState, "lost its mapping"):
        local.execute(INSERT, [2])
    assert local.fetch_rows("SELECT * FROM outbox_attachments") == [("outbox", None, None, False)]
    local.execute("SELECT outbox_detach('outbox')")
    local.execute(INSERT, [3])


def test_table_emits_with_its_owners_privileges(local):
    local.execute("""SELECT outbox_detach('outbox'); CREATE ROLE owner LOGIN; CREATE ROLE writer LOGIN;
                     ALTER TABLE outbox OWNER TO owner; GRANT INSERT ON outbox TO writer""")
    owner, writer = local.connect(user="owner"), local.connect(user="writer")
    with refused(errors.InsufficientPrivilege, "GRANT INSERT ON public.outbox_log TO owner"):
        attach(local)
    local.execute("GRANT INSERT ON outbox_log TO owner")
    local.execute("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    with refused(errors.InsufficientPrivilege, "row-level security"):
        attach(owner, backlog="true")
    local.execute("ALTER TABLE outbox DISABLE ROW LEVEL SECURITY")
    attach(owner)
    for statement in ["SELECT outbox_attach('outbox')", "SELECT outbox_detach('outbox')"]:
        with refused(errors.InsufficientPrivilege, "owner"):
            writer.execute(statement)

    writer.execute(INSERT, [1])
    with refused(errors.InsufficientPrivilege):
        writer.execute("SELECT outbox_preview(gen_random_uuid())")
    local.execute("REVOKE INSERT ON outbox_log FROM owner")
    with refused(errors.InsufficientPrivilege):
        writer.execute(INSERT, [2])
    assert keys(local) == ["1"]


def test_triggers_written_by_hand_fail_cleanly(local):
    local.execute("CREATE TABLE other (payload text)")
    function = "EXECUTE FUNCTION outbox_private.attached"
    local.execute(f"CREATE TRIGGER a AFTER INSERT ON other FOR EACH ROW {function}()")
    with refused(errors.ObjectNotInPrerequisiteState):
        local.execute("INSERT INTO other VALUES ('')")
    for mapping, error in [("{}", errors.UndefinedColumn), ('{"payload": 1}', errors.InvalidParameterValue)]:
        local.execute(f"""CREATE OR REPLACE TRIGGER b AFTER UPDATE OF payload ON other
                          WHEN ('outbox_log'::regclass IS NULL) {function}('{mapping}')""")
        with refused(error):
            local.execute("INSERT INTO other VALUES ('')")
    local.execute(f"CREATE TRIGGER c BEFORE INSERT ON other {function}()")
    with refused(errors.TriggerProtocolViolated):
        local.execute("INSERT INTO other VALUES ('')")


def test_partitions_come_and_go_during_a_drain(db, kafka):
    kafka.create_topic("outbox.event.order")
    db.execute(PARTITIONED)
    attach(db)
    sent = 0

    def insert(day, table="outbox", rows=2000):
        nonlocal sent
        db.execute(
            f"""INSERT INTO {table} (id, aggregatetype, aggregateid, day)
                SELECT n, 'order', n, {day} FROM generate_series(%s::int, %s) AS n""",
            [sent + 1, sent + rows],
        )
        sent += rows

    insert("n %% 2 + 1")
    insert(2, "day_2")
    db.execute("""CREATE TABLE day_3 PARTITION OF outbox FOR VALUES IN (3) PARTITION BY HASH (id);
                  CREATE TABLE day_3_all PARTITION OF day_3 FOR VALUES WITH (MODULUS 1, REMAINDER 0)""")
    insert(3)
    db.execute("ALTER TABLE outbox DETACH PARTITION day_2 CONCURRENTLY")
    db.execute("INSERT INTO day_2 VALUES (2, NULL, -1, 'order', -1); DROP TABLE day_1")
    insert(3, "day_3_all")
    db.execute("ALTER TABLE outbox ATTACH PARTITION day_2 FOR VALUES IN (2)")
    insert(2)
    db.wait_delivered()
    assert kafka.read_ids("outbox.event.order") == [str(n) for n in range(1, sent + 1)]


def test_row_that_moves_to_another_partition_is_not_sent_again(empty_db):
    db = empty_db.install()
    db.execute(PARTITIONED + "; INSERT INTO outbox (aggregateid, day) VALUES (1, 2), (2, 1)")
    attach(db, backlog="true")
    db.execute("""
        UPDATE outbox SET day = 3 - day;
        WITH moved AS (UPDATE outbox SET day = 3 - day RETURNING aggregateid)
        INSERT INTO outbox (aggregateid, day) SELECT aggregateid + 2, 1 FROM moved ORDER BY 1;
        WITH gone AS (DELETE FROM outbox WHERE aggregateid = 4 RETURNING 1)
        INSERT INTO outbox (aggregateid, day) SELECT 5, 2 FROM gone""")
    assert keys(db) == ["1", "2", "3", "4", "5"]


def test_insert_beside_a_move_that_a_trigger_vetoes_is_sent(empty_db):
    db = empty_db.install()
    db.execute(PARTITIONED + "; INSERT INTO outbox (aggregateid, day) VALUES (1, 1)")
    attach(db)
    db.execute("""
        CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER veto BEFORE INSERT ON outbox FOR EACH ROW WHEN (NEW.day = 2) EXECUTE FUNCTION veto();
        WITH moved AS (UPDATE outbox SET day = 2 RETURNING 1)
        INSERT INTO outbox (aggregateid, day) SELECT 2 + count(*), 1 FROM moved""")
    assert keys(db) == ["2"]


def test_old_row_that_moves_is_neither_sent_nor_deleted_though_new_ones_are(empty_db):
    db = empty_db.install()
    db.execute(PARTITIONED + "; INSERT INTO outbox (aggregateid, day) VALUES (1, 1)")
    attach(db, keep_rows=False)
    db.execute("UPDATE outbox SET day = 2; INSERT INTO outbox (aggregateid, day) VALUES (2, 2)")
    assert keys(db) == ["2"] and db.fetch_column("SELECT aggregateid FROM outbox") == [1]


def test_partitioned_table_is_attached_as_a_whole(empty_db):
    db = empty_db.install()
    db.execute(PARTITIONED)
    attach(db, "day_1")
    with refused(errors.DuplicateObject, "day_1"):
        attach(db)
    db.execute("SELECT outbox_detach('day_1')")
    with refused(errors.FeatureNotSupported, "partition key"):
        attach(db, mark={"column": "day", "value": 2})
    attach(db, keep_rows=False)
    for statement in ["SELECT outbox_attach('day_1')", "SELECT outbox_detach('day_1')"]:
        with refused(errors.ObjectNotInPrerequisiteState, "as a whole"):
            db.execute(statement)
    db.execute("INSERT INTO outbox (aggregateid, day) VALUES (1, 1), (2, 2)")
    assert keys(db) == ["1", "2"] and db.fetch_value("SELECT count(*) FROM outbox") == 0


@pytest.mark.parametrize("restore", ["psql", "pg_restore"])
def test_restore_emits_nothing_and_keeps_the_attachment(empty_db, server, restore):
    db = empty_db.install()
    db.execute(PARTITIONED + "; ALTER TABLE outbox ADD gone int, ADD sent bool; ALTER TABLE outbox DROP gone")
    attach(db, mark="sent", headers=["sent"])
    db.execute(
        "INSERT INTO outbox (aggregateid, day) VALUES (1, 1), (2, 2); ALTER TABLE outbox RENAME aggregateid TO k"
    )

    copy, dump = server.create_database("copy"), server.directory / f"{db.name}.dump"
    if restore == "psql":
        server.run(
            "psql", "-Xq", "--set=ON_ERROR_STOP=1", "copy", input=server.run("pg_dump", db.name).stdout
        )
    else:
        server.run("pg_dump", "--format=custom", "--file", dump, db.name)
        server.run("pg_restore", "--exit-on-error", "--jobs=2", "--dbname=copy", dump)
        server.run("pg_restore", "--exit-on-error", "--data-only", "--table=day_1", "--dbname=copy", dump)

    copy.execute("SET session_replication_role = replica; INSERT INTO outbox (k, day) VALUES (3, 2)")
    assert keys(copy) == ["1", "2", "3"] and records(copy)[2]["headers"]["sent"] == "true"
    copy.execute("DROP TABLE outbox")


def test_role_of_a_replica_emits_even_after_triggers_were_switched_off_and_on(local):
    session, warnings = listening(local)
    session.execute("SET session_replication_role = replica")
    session.execute(INSERT, ["loaded"])
    session.execute("ALTER TABLE outbox DISABLE TRIGGER ALL")
    assert warnings == ['inserts into attached table "outbox" do not emit now']
    assert not local.fetch_value("SELECT emitting FROM outbox_attachments")
    session.execute(INSERT, ["fixture"])
    session.execute("ALTER TABLE outbox ENABLE TRIGGER ALL")
    session.execute(INSERT, ["again"])

    session.execute(
        "SELECT pg_replication_origin_create('tool'), pg_replication_origin_session_setup('tool')"
    )
    session.execute(INSERT, ["replicated"])
    session.execute("SELECT pg_replication_origin_session_reset(), pg_replication_origin_drop('tool')")
    session.execute("ALTER TABLE outbox ENABLE TRIGGER outbox_attach")
    assert len(warnings) == 2 and "session_replication_role" in warnings[1]
    session.execute(INSERT, ["replicated without an origin"])
    assert keys(local) == ["loaded", "again"]


@pytest.mark.parametrize("switch", ["DISABLE", "ENABLE"])
def test_row_that_does_not_emit_is_not_marked_so_a_backlog_finds_it(local, switch):
    local.execute("ALTER TABLE outbox ADD sent bool")
    attach(local, mark="sent")
    local.execute(f"""ALTER TABLE outbox {switch} TRIGGER outbox_attach; SET session_replication_role = replica;
                      INSERT INTO outbox (aggregateid) VALUES (1); SELECT outbox_detach('outbox')""")
    assert keys(local) == []
    attach(local, mark="sent", backlog="sent IS NULL", order_by="id")
    assert keys(local) == ["1"]


def test_logical_replica_sends_only_its_own_rows_unless_told_otherwise(new_server):
    server = new_server({"wal_level": "logical"})
    publisher, replica, sender = (
        server.create_database(name).install() for name in ("publisher", "replica", "sender")
    )
    for db in publisher, replica, sender:
        db.execute(STANDARD)
        attach(db, send_replicated=db is sender)
    publisher.execute(INSERT, ["copied"])
    publisher.execute("CREATE PUBLICATION events FOR TABLE outbox")
    for db in replica, sender:
        publisher.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [db.name])
        db.execute(
            f"CREATE SUBSCRIPTION {db.name} CONNECTION '{publisher.dsn}' PUBLICATION events WITH (create_slot = off)"
        )
        db.wait_for("SELECT srsubstate = 'r' FROM pg_subscription_rel")
    publisher.execute(INSERT, ["streamed"])
    for db in replica, sender:
        db.wait_for("SELECT count(*) = 2 FROM outbox")
    replica.execute(INSERT, ["own"])

    assert keys(publisher) == keys(sender) == ["copied", "streamed"] and keys(replica) == ["own"]
    assert "left for their publisher to send" in server.log.text
    session, warnings = listening(replica)
    attach(session)
    assert "subscription" in warnings[0]


def test_session_notices_a_new_label_of_an_enum(local):
    local.execute("CREATE TYPE kind AS ENUM ('a'); ALTER TABLE outbox ADD kind kind")
    local.alter_outbox(key_format="connect_json_schema")
    attach(local, aggregate_id="kind")
    local.execute("INSERT INTO outbox (kind) VALUES ('a')")
    local.connect().execute("ALTER TYPE kind ADD VALUE 'b'")
    local.execute("INSERT INTO outbox (kind) VALUES ('b')")
    assert b'{"allowed":"a,b"}' in records(local)[1]["key"]


def test_session_notices_that_a_domain_has_become_not_null(local):
    local.execute("CREATE DOMAIN code AS text; ALTER TABLE outbox ADD code code")
    local.alter_outbox(key_format="connect_json_schema")
    attach(local, aggregate_id="code")
    local.execute("INSERT INTO outbox (code) VALUES ('a')")
    local.connect().execute("ALTER DOMAIN code SET NOT NULL")
    local.execute("INSERT INTO outbox (code) VALUES ('a')")
    assert [b'"optional":false' in record["key"] for record in records(local)] == [False, True]


def test_children_by_inheritance_are_left_out_with_a_warning(local):
    local.execute("""SELECT outbox_detach('outbox'); CREATE TABLE child () INHERITS (outbox);
                     INSERT INTO child (aggregateid) VALUES ('child');
                     INSERT INTO outbox (aggregateid) VALUES ('own')""")
    session, warnings = listening(local)
    attach(session, backlog="true", order_by="id")
    assert keys(local) == ["own"] and "inherit" in warnings[0]
