"""A logical copy keeps everything, and publishes nothing until it is adopted."""

import os
import re

import pytest
from psycopg import errors

from harness.cache import CHECKOUT
from harness.order_checker import DELIVERIES, OrderChecker
from harness.processes import run
from harness.sample_outbox import ORDERS, SampleOutbox, describe_outbox
from harness.storage import FAST_ROTATION, get_storage_prefix

BACKUP_PAGE = CHECKOUT / "docs/backup.md"
CREATE_EVENTS = (
    "CREATE TABLE events (id uuid, aggregatetype text, aggregateid text, type text, payload jsonb)"
)
INSERT_EVENT = "INSERT INTO events VALUES (gen_random_uuid(), 'order', '1', 'Happened', '{}') RETURNING id"
RESTORES = {
    "plain": (["--format=plain"], ["psql", "-X", "--set=ON_ERROR_STOP=1", "--file"]),
    "inserts": (["--inserts"], ["psql", "-X", "--set=ON_ERROR_STOP=1", "--single-transaction", "--file"]),
    "tar": (["--format=tar"], ["pg_restore", "--single-transaction"]),
    "parallel": (["--format=directory", "--jobs=3"], ["pg_restore", "--jobs=3"]),
    "clean": (["--format=custom"], ["pg_restore", "--clean", "--if-exists"]),
}


@pytest.fixture
def source(new_server):
    return new_server(FAST_ROTATION).create_database()


def restore(source, target, way="plain", options=()):
    dump_options, (program, *restore_options) = RESTORES[way]
    file = source.server.directory / way
    if not file.exists():
        source.server.run("pg_dump", *dump_options, *options, "--file", file, source.name)
    target.server.run(program, "--dbname", target.name, *restore_options, file)


def assert_waits_for_adoption(sample, copy):
    copy.wait_state("copied")
    sample.assert_unchanged(copy)
    assert "adopt" in copy.get_status()["hint"]


def adopt(sample, copy):
    new = copy.emit()
    assert not copy.fetch_value("SELECT outbox_wait('0.2 s')")
    copy.execute("SELECT outbox_resume(adopt => true)")
    sample.assert_delivers(copy, [new])


def test_dump_in_every_format_keeps_everything(source, server, kafka):
    sample = SampleOutbox(source, kafka)
    for way in RESTORES:
        copy = server.create_database(way)
        restore(source, copy, way)
        assert_waits_for_adoption(sample, copy)

    # Over what is there, and what is there has been restored itself.
    copy.emit()
    restore(source, copy, "clean")
    assert_waits_for_adoption(sample, copy)
    adopt(sample, copy)


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_dump_of_a_whole_cluster_waits_for_adoption_through_restarts(source, new_server, kafka, delivery):
    """Its database gets the same OID as the original."""
    sample = SampleOutbox(source, kafka, delivery)
    server = new_server()
    server.run("psql", "-X", input=source.server.run("pg_dumpall").stdout)
    copy = server.get_database(source.name)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="cop"):
        copy.execute("SELECT outbox_resume()")
    copy.execute("SELECT outbox_pause()")
    server.restart()

    assert_waits_for_adoption(sample, copy)
    adopt(sample, copy)


def test_dump_restored_over_its_own_running_database_waits_for_adoption(source, kafka):
    sample = SampleOutbox(source, kafka)
    restore(source, source, "clean")
    source.server.configure({"outbox.publish": "on"})

    assert_waits_for_adoption(sample, source)
    adopt(sample, source)


def consume_transaction_ids(db, next_id):
    while db.fetch_value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int") < next_id:
        db.execute("SELECT pg_current_xact_id()")


@pytest.mark.parametrize("from_image", [False, True], ids=["new servers", "servers from one image"])
def test_dump_restored_with_the_same_database_oid_and_transaction_id_is_a_copy(new_server, kafka, from_image):
    source = new_server({"outbox.publish": "off", "autovacuum": "off"}).create_database()
    if from_image:
        source.execute("CREATE EXTENSION outbox")
        copy = source.server.create_backup().start().get_database(source.name)
    else:
        copy = new_server({"autovacuum": "off"}).create_database()
    for db in (source, copy):
        consume_transaction_ids(db, 900)
    source.execute("CREATE EXTENSION IF NOT EXISTS outbox; SELECT outbox_create()")
    source.connect_kafka(kafka)
    restore(source, copy, "tar")

    state = f"{get_storage_prefix(source)}_state"
    query = f"SELECT s.xmin::text, d.oid FROM pg_database d, {state} s WHERE datname = current_database()"
    assert copy.fetch_rows(query) == source.fetch_rows(query)
    assert copy.get_status()["state"] == "copied"


@pytest.mark.parametrize(
    "flags",
    [
        ["--no-owner", "--no-acl"],
        ["--column-inserts", "--rows-per-insert=3", "--on-conflict-do-nothing"],
        ["--use-set-session-authorization", "--quote-all-identifiers", "--disable-dollar-quoting"],
        ["--no-comments", "--no-toast-compression", "--no-table-access-method", "--no-tablespaces"],
        ["--serializable-deferrable", "--enable-row-security", "--encoding=LATIN1"],
    ],
    ids=lambda flags: flags[0],
)
def test_dump_with_any_flags_waits_for_adoption(db, server, kafka, flags):
    kafka.create_topic(ORDERS)
    db.execute("SELECT outbox_pause()")
    event = db.emit()
    copy = server.create_database("copy")
    server.run(
        "psql", "-X", "--set=ON_ERROR_STOP=1", copy.name, input=server.run("pg_dump", *flags, db.name).stdout
    )

    assert copy.get_status()["state"] == "copied"
    copy.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(ORDERS, 1) == [event]


@pytest.mark.parametrize("flags", [[], ["--inserts"], ["--disable-triggers"]], ids=str)
def test_data_only_dump_makes_a_running_outbox_a_copy(source, server, kafka, flags):
    kafka.create_topic(ORDERS)
    events = [source.install(kafka).emit()]
    source.wait_delivered()
    source.server.configure({"outbox.publish": "off"})
    source.wait_for("SELECT state = 'disabled' AND pid IS NULL FROM outbox_status")
    events.append(source.emit())
    copy = server.create_database().install(kafka)
    copy.wait_relay_pid()

    restore(source, copy, options=["--data-only", *flags])
    events.append(copy.emit())
    assert not copy.fetch_value("SELECT outbox_wait('0.2 s')")
    assert kafka.read_ids(ORDERS) == events[:1]
    copy.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(ORDERS, 3) == events


def test_data_only_dump_leaves_an_outbox_that_has_events_unchanged(source, db, kafka):
    SampleOutbox(source, kafka)
    db.execute("SELECT outbox_pause()")
    db.emit()
    description = describe_outbox(db)
    dump = source.server.run("pg_dump", "--data-only", source.name).stdout

    for _ in range(2):
        assert "has events of its own" in db.server.run("psql", "-X", db.name, input=dump).stderr
        assert describe_outbox(db) == description
        assert db.get_status()["state"] == "paused"


def test_commit_fails_if_the_binding_was_dropped_since_the_emit(db):
    session = db.connect(autocommit=False)
    session.emit()
    db.execute(f"DROP FUNCTION {get_storage_prefix(db)}")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="has no storage"):
        session.commit()


def test_commit_succeeds_if_the_transaction_itself_dropped_the_outbox(db):
    db.execute("SELECT outbox_emit('order', 1, 'Placed', '{}'); DROP FOREIGN TABLE outbox_log")
    assert db.fetch_rows("SELECT * FROM outbox_status") == []


def test_template_copy_waits_for_adoption(source, kafka):
    sample = SampleOutbox(source, kafka)
    source.disconnect()
    copy = source.server.create_database("copy", f"TEMPLATE {source.name}")
    source.server.drop_database(source.name)
    source.server.configure({"outbox.publish": "on"})

    assert_waits_for_adoption(sample, copy)
    adopt(sample, copy)


def test_original_stays_the_original_through_freezing_and_rewriting(source, kafka):
    sample = SampleOutbox(source, kafka)
    source.execute("VACUUM FREEZE")
    for table in source.fetch_column("SELECT tablename FROM pg_tables WHERE schemaname = 'outbox_private'"):
        source.execute(f"VACUUM (FULL, FREEZE) outbox_private.{table}")
    source.server.configure({"outbox.publish": "on"})
    source.server.restart()

    sample.assert_delivers(source, [])


def test_logical_replica_follows_and_carries_on_when_adopted(new_server, kafka):
    source = new_server({"wal_level": "logical"}).create_database()
    source.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    sample = SampleOutbox(source, kafka)
    copy = new_server({"wal_retrieve_retry_interval": 20}).create_database()
    restore(source, copy, options=["--schema-only", "--no-publications"])
    # Looking before the rows are there must not make it an outbox in its own right.
    copy.get_status()
    copy.execute(f"CREATE SUBSCRIPTION follower CONNECTION '{source.dsn}' PUBLICATION everything")
    copy.wait_for("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
    assert_waits_for_adoption(sample, copy)

    sample.pending.append(source.emit())
    copy.wait_for("SELECT 1 FROM outbox_log WHERE id = %s", [sample.pending[-1]])
    assert copy.get_status()["state"] == "copied"
    copy.execute("DROP SUBSCRIPTION follower")
    adopt(sample, copy)


def test_schema_only_dump_gives_an_empty_outbox_that_works_when_adopted(db, server, kafka):
    kafka.create_topic(ORDERS)
    old = db.emit()
    db.wait_delivered()
    copy = server.create_database("copy")
    restore(db, copy, "tar", ["--schema-only"])
    (server.directory / "tar").unlink()

    new = copy.emit()
    assert copy.fetch_column("SELECT id FROM outbox_log") == [new]
    assert copy.get_status()["state"] == "copied"
    copy.execute("SELECT outbox_resume(adopt => true)")
    assert kafka.read_ids(ORDERS, 2) == [old, new]


@pytest.fixture
def pending_event(db, kafka):
    """The id of an undelivered event in db, which came from the attached table "events"."""
    kafka.create_topic(ORDERS)
    db.execute(f"{CREATE_EVENTS}; SELECT outbox_attach('events'); SELECT outbox_pause()")
    db.execute("SELECT outbox_register_schema('Happened', '{}')")
    return db.fetch_value(INSERT_EVENT)


def load_dump(source, target, options):
    dump = source.server.run("pg_dump", *options.split(), source.name).stdout
    return target.server.run("psql", "-Xq", target.name, input=dump)


def assert_reports_left_out_events(copy, state):
    """Check the status and outbox_check(), and return the function call that their hint recommends."""
    status = copy.get_status()
    assert status["state"] == state
    assert "events were left out" in status["last_error"]
    assert copy.fetch_rows("SELECT detail, hint FROM outbox_check() WHERE NOT ok") == [
        (f"{state}: {status['last_error']}", status["hint"])
    ]
    [call] = re.findall(r"call (outbox_\w+\(.*\))", status["hint"])
    return call


@pytest.mark.parametrize(
    "options", ["--schema=public", "--table=outbox_log --table=events", "--exclude-schema=outbox_private"]
)
def test_outbox_restored_without_its_storage_refuses_events_until_repaired(
    db, server, kafka, pending_event, options
):
    copy = server.create_database("copy")
    copy.execute("CREATE EXTENSION outbox")
    load_dump(db, copy, options)
    copy.connect_kafka(kafka)

    remedy = assert_reports_left_out_events(copy, "stopped")
    for statement in [INSERT_EVENT, "SELECT outbox_emit('order', 1, 'Placed', '{}')", "TABLE outbox_log"]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="events were left out") as refusal:
            copy.execute(statement)
        assert remedy in refusal.value.diag.message_hint

    copy.execute(f"SELECT {remedy}")
    assert copy.fetch_rows("SELECT * FROM outbox_schemas") == []
    assert [copy.fetch_value(INSERT_EVENT)] == kafka.read_ids(ORDERS, 1)


@pytest.mark.parametrize("loads_data", [False, True], ids=["starts empty", "loads data"])
@pytest.mark.parametrize("options", ["--schema-only", "--exclude-table-data=outbox_private.*"])
def test_outbox_restored_without_its_data_reports_it_until_repaired(
    db, server, kafka, pending_event, options, loads_data
):
    copy = server.create_database("copy")
    assert load_dump(db, copy, options).stderr == ""
    assert_reports_left_out_events(copy, "copied")
    assert copy.fetch_column("SELECT event_type FROM outbox_schemas") == ["Happened"]
    events = [copy.fetch_value(INSERT_EVENT)]
    copy.execute("SELECT outbox_pause()")
    remedy = assert_reports_left_out_events(copy, "copied")

    if loads_data:
        [data_options] = re.findall(r"pg_dump (.*?)\. ", copy.get_status()["hint"])
        assert load_dump(db, copy, data_options).stderr == ""
        assert copy.get_status()["last_error"] is None
        events.insert(0, pending_event)
    else:
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="events were left out"):
            copy.execute("SELECT outbox_resume()")
    session, warnings = copy.connect(), []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    session.execute(f"SELECT {remedy}")
    assert any("events were left out" in warning for warning in warnings) != loads_data
    assert kafka.read_ids(ORDERS, len(events)) == events
    assert copy.get_status()["last_error"] is None


def test_attached_table_restored_without_its_outbox_refuses_rows(db, server, pending_event):
    copy = server.create_database("copy")
    copy.execute("CREATE EXTENSION outbox")
    load_dump(db, copy, "--table=events")

    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="lost its mapping"):
        copy.execute(INSERT_EVENT)
    assert copy.fetch_column("SELECT item FROM outbox_check() WHERE NOT ok") == [
        "attachment of public.events"
    ]


def test_dump_of_selected_schemas_in_the_manual_includes_the_events(db, server, kafka, pending_event):
    [options] = re.findall(r"^pg_dump (--extension.*) shop", BACKUP_PAGE.read_text(), re.MULTILINE)
    copy = server.create_database("copy")
    copy.execute("DROP SCHEMA public")
    assert load_dump(db, copy, options).stderr == ""

    assert copy.get_status()["last_error"] is None
    copy.connect_kafka(kafka)
    copy.execute("SELECT outbox_resume(adopt => true)")
    assert [pending_event, copy.fetch_value(INSERT_EVENT)] == kafka.read_ids(ORDERS, 2)


def test_owner_loads_a_schema_dump_by_the_recipe_in_the_manual(new_server):
    section = BACKUP_PAGE.read_text().split("### Loading a schema dump as the owner")[1]
    prepare, dump, load = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:3]
    server = new_server()

    def run_script(script, user):
        path = f"{server.installation.get_program_path('psql').parent}:{os.environ['PATH']}"
        environment = {**server.environment, "PATH": path, "PGUSER": user}
        result = run(["bash", "-ec", script], as_server=True, cwd=server.directory, env=environment)
        assert not re.search("ERROR|WARNING", result.stderr)

    server.admin.execute("CREATE ROLE shop LOGIN CREATEDB")
    run_script(prepare, "postgres")
    run_script("createdb --template=outbox_template shop_development", "shop")
    original = server.get_database("shop_development").connect(user="shop")
    original.execute("CREATE SCHEMA billing")
    original.create_outbox(indexes="id")
    original.create_outbox(name='billing."Outbox"', retention="1 hour")
    original.execute(f"{CREATE_EVENTS}; SELECT outbox_attach('events')")
    original.execute("CREATE TABLE dropped (LIKE events); SELECT outbox_attach('dropped')")
    original.execute("DROP TABLE dropped")
    original.execute("""
        SELECT outbox_register_schema('Placed', '{"required": ["id"]}');
        SELECT outbox_register_schema('Placed', '{"required": ["total"]}', compatibility => 'none');
        SELECT outbox_retire_schema('Placed', 1);
        SELECT outbox_register_schema('Paid', '"long"', 'avro', registry_id => 7, outbox => 'billing."Outbox"');
    """)

    run_script(dump + load, "shop")
    assert "SECURITY LABEL" in (server.directory / "structure.sql").read_text()
    copy = server.get_database("shop_test").connect(user="shop")
    for query in [
        "SELECT outbox::text, event_type, version, active, format, registry_id, schema FROM outbox_schemas",
        "SELECT outbox::text, name, value FROM outbox_settings",
        "SELECT outbox::text, state, last_error FROM outbox_status",
    ]:
        assert copy.fetch_rows(f"{query} ORDER BY 1, 2, 3") == original.fetch_rows(
            f"{query} ORDER BY 1, 2, 3"
        )
    with pytest.raises(errors.CheckViolation):
        copy.emit(event_type="Placed", payload={"id": 1})
    assert [copy.fetch_value(INSERT_EVENT)] == copy.fetch_column("SELECT id FROM outbox_log")


def test_dump_under_load_is_restored_without_a_gap(source, server, kafka):
    """What Kafka has from before the dump, with what the copy sends, is all that the copy has committed."""
    checker = OrderChecker(source.install(kafka, retention="0"), kafka, writers=4, pause=0.005)
    copy = server.create_database()
    with checker.run_writers():
        checker.wait_for_commits(50)
        source.wait_delivered()
        source.server.configure({"outbox.publish": "off"})
        source.wait_for("SELECT state = 'disabled' AND pid IS NULL FROM outbox_status")
        checker.wait_for_commits(50)
        restore(source, copy, "parallel")

    checker.db, checker.dsn = copy, copy.dsn
    with checker.run_writers():
        checker.wait_for_commits(20)
        copy.execute("SELECT outbox_resume(adopt => true)")
        checker.wait_for_commits(20)
    checker.build_report().assert_exact()


def test_restore_needs_no_preload(source, new_server, kafka):
    sample = SampleOutbox(source, kafka)
    copy = new_server({"shared_preload_libraries": ""}).create_database()
    restore(source, copy, "parallel")
    copy.server.run("pg_dump", copy.name)

    copy.server.configure({"shared_preload_libraries": "outbox"})
    copy.server.restart()
    assert_waits_for_adoption(sample, copy)
