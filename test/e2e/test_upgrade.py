"""New versions of PostgreSQL and of the extension."""

import json
import re
import shutil
import threading
import time

import pytest
from avro_cases import record
from psycopg import errors

from harness import stage
from harness.installation import RELEASE_1_0, stage_conda, temporary_extension
from harness.order_checker import DELIVERIES, OrderChecker
from harness.sample_outbox import INVOICES, ORDERS, SampleOutbox, describe_outbox
from harness.storage import dump_schema

UPDATE = "ALTER EXTENSION outbox UPDATE"
PAYMENTS = "outbox.event.payment"
LIST_FAILED_VERSION_CHECKS = "SELECT hint FROM outbox_check() WHERE item = 'version' AND NOT ok"


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize(
    "versions", [None, pytest.param((15, 18), marks=pytest.mark.soak)], ids=["same version", "15 to 18"]
)
def test_pg_upgrade_carries_on_with_the_backlog(new_server, kafka, versions, delivery):
    old, new = map(stage_conda, versions) if versions else [stage()] * 2
    db = new_server(installation=old).create_database()
    sample = SampleOutbox(db, kafka, delivery)
    db.server.stop()
    # The servers that pg_upgrade starts must send nothing, though they may.
    db.server.configure({"outbox.publish": "on"})
    server = db.server.upgrade(new)
    server.configure({"outbox.publish": "off"})
    db = server.start().get_database(db.name)
    sample.assert_unchanged(db)

    server.configure({"outbox.publish": "on"})
    sample.assert_delivers(db, [db.emit()])
    db.execute("DROP FOREIGN TABLE outbox_log")
    assert db.fetch_column("SELECT tablename FROM pg_tables WHERE tablename ~ '^o[0-9]+_'") == []


def switch_library(server):
    """Restart a server of version 1.0.0 with the working tree's library."""
    server.installation = stage()
    server.restart()


def fill_database(db, kafka):
    """Store everything that version 1.0.0 can store, and leave outbox.publish off."""
    sample = SampleOutbox(db, kafka, "exactly_once")
    kafka.create_topic(PAYMENTS)
    db.create_outbox(kafka, "ledger", delivery="exactly_once", indexes=["id"])
    db.execute(
        "SELECT outbox_register_schema('Paid', %s::jsonb, 'avro', registry_id => 7, outbox => 'ledger')",
        [json.dumps(record(total="int"))],
    )
    db.execute("""
        SELECT outbox_register_schema('Counted', '{}'), outbox_retire_schema('Counted', 2);
        CREATE TABLE payments (id uuid DEFAULT gen_random_uuid(), aggregate_type text, type text, payload jsonb);
        SELECT outbox_attach('payments', outbox => 'ledger'), outbox_claim('billing', 1), outbox_pause()""")

    # The server crashes when only the cursor in Kafka records the delivery of this event.
    db.server.configure({"outbox.publish": "on"})
    with db.server.points.arm_temporarily("relay_after_kafka_commit"):
        payment = insert_payment(db)
        assert kafka.read_ids(PAYMENTS, 1) == [payment]
        db.server.stop("immediate")
    db.server.configure({"outbox.publish": "off"})
    db.server.start()
    db.execute("SELECT outbox_resume()")
    assert db.fetch_column("SELECT status FROM ledger") == ["pending"]
    sample.snapshot = describe_outbox(db)
    return sample, payment


def insert_payment(db, payload='{"total": 1}'):
    query = "INSERT INTO payments VALUES (DEFAULT, 'payment', 'Paid', %s) RETURNING id"
    return db.fetch_value(query, [payload])


def assert_contents_unchanged(db, contents):
    sample, payment = contents
    sample.assert_unchanged(db)
    assert db.fetch_column("SELECT id FROM ledger WHERE id = %s", [payment]) == [payment]
    assert not db.fetch_value("SELECT outbox_claim('billing', 1)")
    with pytest.raises(errors.CheckViolation):
        db.emit(event_type="Counted", payload='"text"')
    with pytest.raises(errors.CheckViolation):
        insert_payment(db, "{}")


def verify_database(db, kafka, contents, is_copy=False):
    """Check that db has what fill_database() stored, in layout 2, and delivers it. A copy has no cursor in Kafka."""
    sample, payment = contents
    assert_contents_unchanged(db, contents)
    assert db.fetch_column("SELECT count(*) FROM pg_tables WHERE tablename ~ '^o[0-9]+_runs_0'") == [2]
    db.server.configure({"outbox.publish": "on"})
    sample.assert_delivers(db, [db.emit()])
    expected = [payment] * (2 if is_copy else 1) + [insert_payment(db)]
    assert kafka.read_ids(PAYMENTS, len(expected)) == expected
    assert {message.value for message in kafka.read_records(PAYMENTS, len(expected))} == {b"\0\0\0\0\7\2"}


def test_update_keeps_what_1_0_stored_also_after_a_crash(release_1_0, new_server, kafka):
    db = new_server(installation=release_1_0).create_database()
    contents = fill_database(db, kafka)
    switch_library(db.server)
    assert_contents_unchanged(db, contents)

    db.server.points.arm("migration_after_rename", "crash")
    with pytest.raises(errors.OperationalError):
        db.execute(UPDATE)
    db.server.wait_recovered()
    assert db.fetch_value("SELECT extversion FROM pg_extension WHERE extname = 'outbox'") == "1.0.0"
    assert_contents_unchanged(db, contents)

    db.execute(UPDATE)
    verify_database(db, kafka, contents)


@pytest.mark.parametrize(
    "versions", [None, pytest.param((15, 18), marks=pytest.mark.soak)], ids=["same version", "15 to 18"]
)
def test_pg_upgrade_and_update_keep_what_1_0_stored(release_1_0, new_server, kafka, versions):
    old, new = release_1_0, stage()
    if versions:
        old, new = stage_conda(versions[0], RELEASE_1_0), stage_conda(versions[1])
    db = new_server(installation=old).create_database()
    contents = fill_database(db, kafka)
    db.server.stop()
    db = db.server.upgrade(new).start().get_database(db.name)
    assert_contents_unchanged(db, contents)

    db.execute(UPDATE)
    verify_database(db, kafka, contents)


@pytest.mark.parametrize(
    ("dump_format", "restore_command"),
    [("plain", ["psql", "-X", "--set=ON_ERROR_STOP=1", "--file"]), ("custom", ["pg_restore", "--jobs=3"])],
    ids=["plain", "custom in parallel"],
)
def test_dump_of_1_0_opens_and_is_migrated_by_adoption(
    release_1_0, new_server, kafka, dump_format, restore_command
):
    source = new_server(installation=release_1_0).create_database()
    contents = fill_database(source, kafka)
    server, dump = source.server, source.server.directory / "dump"
    server.run("pg_dump", f"--format={dump_format}", "--file", dump, source.name)
    server.drop_database(source.name)
    switch_library(server)
    copy = server.create_database("copy")
    server.run(restore_command[0], "--dbname", copy.name, *restore_command[1:], dump)
    assert_contents_unchanged(copy, contents)

    copy.execute("SELECT outbox_resume(outbox, adopt => true) FROM outbox_status WHERE state = 'copied'")
    verify_database(copy, kafka, contents, is_copy=True)


APPLICATION_MIGRATION = """
    CREATE EXTENSION outbox;
    SELECT outbox_create(settings => '{"indexes": ["id", "aggregate_id"]}'), outbox_create('other');
    ALTER FOREIGN TABLE other OWNER TO pg_monitor;
    SELECT outbox_register_schema('B', '{}'), outbox_register_schema('A', '"int"', 'avro', registry_id => 7);
    SELECT outbox_register_schema('B', 'true'), outbox_retire_schema('B', 1);
"""
REGISTRATION = "SELECT outbox_register_schema('C', '{}', outbox => 'other')"


def test_every_route_of_migration_gives_the_schema_of_a_new_outbox(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    updated = server.create_database("updated")
    updated.execute(APPLICATION_MIGRATION)
    dump = server.run("pg_dump", "--schema-only", updated.name).stdout
    switch_library(server)
    created, restored = server.create_database("created"), server.create_database("restored")
    created.execute(APPLICATION_MIGRATION + REGISTRATION)

    updated.execute(f"{UPDATE}; {REGISTRATION}")
    assert dump_schema(updated) == dump_schema(created)

    # Such a dump has no contracts.
    server.run("psql", "-X", "--set=ON_ERROR_STOP=1", restored.name, input=dump)
    assert sorted(hint.split("run ")[-1] for hint in restored.fetch_column(LIST_FAILED_VERSION_CHECKS)) == [
        "SELECT outbox_create('public.other').",
        "SELECT outbox_create('public.outbox_log').",
    ]
    restored.execute(
        f"{REGISTRATION}; SELECT outbox_create('public.outbox_log'), outbox_create('public.other')"
    )
    assert restored.fetch_column(LIST_FAILED_VERSION_CHECKS) == []
    restored.execute(APPLICATION_MIGRATION.partition("pg_monitor;")[2])
    assert dump_schema(restored) == dump_schema(created)


def test_update_waits_for_emitters_and_prepared_transactions_without_a_deadlock(
    release_1_0, new_server, kafka, background
):
    kafka.create_topic(ORDERS)
    db = new_server({"deadlock_timeout": "200ms"}, release_1_0).create_database().install(kafka)
    db.create_outbox(kafka, "other")
    prepared = db.connect()
    prepared.execute("BEGIN")
    events = [prepared.emit(outbox="other")]
    prepared.execute("PREPARE TRANSACTION 'open'")
    switch_library(db.server)
    emitter, updater = db.connect(autocommit=False), db.connect()
    events.append(emitter.emit(outbox="other"))

    # The emitter locks the outboxes in the opposite order of the update.
    update = background(updater.execute, UPDATE)
    db.wait_for("SELECT true FROM pg_locks WHERE relation = 'other'::regclass AND NOT granted")
    events.append(emitter.emit())
    emitter.commit()
    assert not update.done()
    db.execute("COMMIT PREPARED 'open'")
    update.result()

    events.append(emitter.emit())
    emitter.commit()
    assert sorted(kafka.read_ids(ORDERS, len(events))) == sorted(events)
    assert "deadlock detected" not in db.server.log.text


def test_update_finishes_while_every_outbox_has_overlapping_transactions(release_1_0, new_server, background):
    db = new_server({"deadlock_timeout": "100ms"}, release_1_0).create_database().install()
    db.create_outbox(None, "other")
    switch_library(db.server)
    stop = threading.Event()

    def emit_until_stopped(outbox):
        with db.connect(autocommit=False) as session:
            while not stop.is_set():
                session.emit(outbox=outbox)
                time.sleep(0.3)
                session.commit()

    writers = []
    for outbox in ["outbox_log", "other"] * 2:
        writers.append(background(emit_until_stopped, outbox))
        time.sleep(0.07)
    try:
        db.connect(options="-c statement_timeout=30s").execute(UPDATE)
    finally:
        stop.set()
    for writer in writers:
        writer.result()


def test_start_up_calls_before_the_update_wait_for_no_emitter(release_1_0, new_server):
    db = new_server(installation=release_1_0).create_database().install()
    switch_library(db.server)
    with db.connect() as emitter:
        emitter.execute("BEGIN")
        emitter.emit()
        db.execute("SET lock_timeout = '5 s'")
        db.execute("SELECT outbox_create(if_not_exists => true), outbox_register_schema('Happened', 'false')")
        with pytest.raises(errors.CheckViolation):
            emitter.emit(event_type="Happened")
        emitter.execute("ROLLBACK")
        db.execute("SELECT outbox_retire_schema('Happened', 1)")
        emitter.emit(event_type="Happened")
    db.execute(UPDATE)
    assert db.fetch_rows("SELECT event_type, version, active FROM outbox_schemas") == [("Happened", 1, False)]


def test_update_passes_an_event_trigger_that_emits(release_1_0, new_server):
    db = new_server(installation=release_1_0).create_database().install()
    db.execute("""
        CREATE FUNCTION emit_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM public.outbox_emit('ddl', 1, 'Changed', to_jsonb(tg_tag), outbox => 'public.outbox_log');
        END $$;
        CREATE EVENT TRIGGER emit_ddl ON ddl_command_end EXECUTE FUNCTION emit_ddl()""")
    switch_library(db.server)
    db.execute(UPDATE)
    assert "ALTER EXTENSION" in db.fetch_column("SELECT payload FROM outbox_log")


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_update_under_load_fails_no_emit_and_repeats_no_event(release_1_0, new_server, kafka, delivery):
    db = new_server(installation=release_1_0).create_database().install(kafka, delivery=delivery)
    switch_library(db.server)
    checker = OrderChecker(db, kafka, writers=4, pause=0.005)
    with checker.run_writers():
        checker.wait_for_commits(30)
        db.execute(UPDATE)
        checker.wait_for_commits(30)
    checker.build_report().assert_exact()
    assert "ERROR" not in db.server.log.text


def test_logical_replication_continues_across_the_update(release_1_0, new_server, kafka):
    kafka.create_topic(ORDERS)
    settings = {"wal_level": "logical", "wal_retrieve_retry_interval": 20}
    publisher, subscriber = (new_server(settings, release_1_0).create_database() for _ in range(2))
    publisher.install(kafka).execute("SELECT outbox_register_schema('Counted', '{\"type\": \"integer\"}')")
    schema = publisher.server.run("pg_dump", "--schema-only", publisher.name).stdout
    subscriber.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", subscriber.name, input=schema)
    publisher.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    subscriber.execute(f"CREATE SUBSCRIPTION follower CONNECTION '{publisher.dsn}' PUBLICATION everything")
    all_tables_ready = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
    subscriber.wait_for(all_tables_ready)

    def replicate_event():
        event = publisher.emit()
        publisher.wait_delivered()
        subscriber.wait_for("SELECT status = 'delivered' FROM outbox_log WHERE id = %s", [event])
        return event

    events = []
    for db in (publisher, subscriber):
        switch_library(db.server)
        db.execute(UPDATE)
        events.append(replicate_event())
    [hint] = subscriber.fetch_column(LIST_FAILED_VERSION_CHECKS)
    assert "REFRESH PUBLICATION" in hint

    parked = publisher.emit("invoice")
    publisher.wait_for("SELECT 1 FROM outbox_topics WHERE state = 'held'")
    subscriber.execute("ALTER SUBSCRIPTION follower REFRESH PUBLICATION")
    subscriber.wait_for(all_tables_ready)
    assert subscriber.fetch_column(LIST_FAILED_VERSION_CHECKS) == []
    subscriber.wait_for("SELECT 1 FROM outbox_log WHERE id = %s", [parked])

    subscriber.execute("DROP SUBSCRIPTION follower")
    publisher.server.stop()
    kafka.create_topic(INVOICES)
    subscriber.execute("SELECT outbox_resume(adopt => true)")
    events.append(subscriber.emit(event_type="Counted", payload=1))
    assert kafka.read_ids(INVOICES, 1) == [parked]
    assert kafka.read_ids(ORDERS, len(events)) == events
    with pytest.raises(errors.CheckViolation):
        subscriber.emit(event_type="Counted")
    subscriber.execute("DROP FOREIGN TABLE outbox_log; DROP EXTENSION outbox CASCADE")


def test_update_keeps_an_outbox_in_the_extension_whose_script_created_it(release_1_0, new_server, cleanup):
    script = "SELECT outbox_create(), outbox_register_schema('Happened', '{}');"
    name = cleanup.enter_context(temporary_extension(script, release_1_0, stage()))
    db = new_server(installation=release_1_0).create_database()
    db.execute(f"CREATE EXTENSION {name} CASCADE")
    event = db.emit()
    switch_library(db.server)
    db.execute(UPDATE)

    copy = db.server.create_database("copy")
    dump = db.server.run("pg_dump", db.name).stdout
    db.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", copy.name, input=dump)
    assert copy.fetch_column("SELECT id FROM outbox_log") == [event]
    assert copy.fetch_rows("SELECT * FROM outbox_schemas") == db.fetch_rows("SELECT * FROM outbox_schemas")
    db.execute(f"DROP EXTENSION {name}; DROP EXTENSION outbox")


def emit_by_every_route(db):
    """The ids of an emit, of an INSERT into the outbox and of an INSERT into the attached table."""
    assert db.fetch_value("SELECT outbox_claim('billing', gen_random_uuid())")
    return [
        db.emit(),
        db.fetch_value("INSERT INTO outbox_log VALUES (NULL, 'order', '1', 'A', '1') RETURNING id"),
        db.fetch_value("INSERT INTO attached VALUES (gen_random_uuid(), 'order', 'A', '1') RETURNING id"),
    ]


@pytest.mark.parametrize("failover", [False, True], ids=["restart", "promoted standby"])
def test_new_library_writes_and_delivers_before_the_update(release_1_0, new_server, kafka, failover):
    kafka.create_topic(ORDERS)
    server = new_server(installation=release_1_0)
    db = server.create_database().install(kafka, indexes=["id"])
    db.execute("CREATE TABLE attached (id uuid, aggregate_type text, type text, payload jsonb)")
    db.execute("""SELECT outbox_attach('attached'), outbox_register_schema('A', '{"type": "integer"}')""")
    events = emit_by_every_route(db)
    db.wait_delivered()
    if failover:
        primary, server = server, server.create_backup()
        server.installation = stage()
        server.follow(primary)
        server.catch_up(primary)
        primary.stop()
        server.promote()
        db = server.get_database(db.name)
    else:
        switch_library(server)

    events += emit_by_every_route(db)
    assert kafka.read_ids(ORDERS, len(events)) == events
    assert db.get_status()["state"] == "running"
    for view in [
        "topics",
        "history",
        "workers",
        "settings",
        "clusters",
        "schemas",
        "attachments",
        "metrics()",
    ]:
        db.fetch_rows(f"SELECT * FROM outbox_{view}")
    assert [UPDATE in hint for hint in db.fetch_column(LIST_FAILED_VERSION_CHECKS)] == [True, True]

    # The updating transaction has buffered events itself.
    session = db.connect(autocommit=False)
    events += emit_by_every_route(session)
    session.execute(UPDATE)
    events += emit_by_every_route(session)
    session.commit()
    assert kafka.read_ids(ORDERS, len(events)) == events
    assert db.fetch_column("SELECT ok FROM outbox_check() WHERE item = 'version'") == [True]


@pytest.mark.parametrize("version", ["0.9.0", "9.0.0"])
def test_extension_version_other_than_the_librarys_fails_no_write(empty_db, kafka, version):
    kafka.create_topic(ORDERS)
    db = empty_db.install(kafka)
    db.execute("UPDATE pg_extension SET extversion = %s WHERE extname = 'outbox'", [version])
    assert [db.connect().emit()] == kafka.read_ids(ORDERS, 1)


def test_update_before_the_restart_is_refused_and_fails_no_write(release_1_0, new_server, cleanup):
    db = new_server(installation=release_1_0).create_database().install()
    [script] = (stage().get_path("sharedir") / "extension").glob("outbox--1.0.0--*.sql")
    version = script.stem.split("--")[-1]
    installed = release_1_0.get_path("sharedir") / "extension" / script.name
    cleanup.callback(installed.unlink)
    shutil.copy(script, installed)

    with pytest.raises(errors.ObjectNotInPrerequisiteState) as refusal:
        db.execute(f"ALTER EXTENSION outbox UPDATE TO '{version}'")
    assert "Restart the server" in refusal.value.diag.message_hint
    assert [db.emit()] == db.fetch_column("SELECT id FROM outbox_log")


def describe_extension(db):
    """The definitions, privileges and comments of the extension's objects."""
    dump = db.server.run("pg_dump", "--binary-upgrade", "--schema-only", db.name).stdout
    varying_lines = r"(-- For binary|SELECT pg_catalog.binary_upgrade|\\|SET rel|WHERE oid).*\n"
    dump = re.sub(rf"^{varying_lines}|(?<=AS \$\$SELECT )\d+", "", dump, flags=re.MULTILINE)
    return sorted(re.sub(r"\n+", "\n", entry) for entry in dump.split("-- Name: "))


def test_update_gives_the_same_objects_as_a_new_installation(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    updated, created = server.create_database("updated"), server.create_database("created")
    updated.execute("CREATE EXTENSION outbox")
    switch_library(server)
    updated.execute(UPDATE)
    created.execute("CREATE EXTENSION outbox")
    assert describe_extension(updated) == describe_extension(created)


def set_storage_layout(db):
    query = "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE 'layout' = ANY (proargnames)"
    definition = db.fetch_value(query)
    db.execute(definition.replace("SELECT ", "SELECT 9", 1))
    return definition


def test_storage_of_an_unknown_layout_is_refused_and_left_untouched(new_server, kafka):
    kafka.create_topic(ORDERS)
    server = new_server({"outbox.publish": "off"})
    db = server.create_database().install(kafka)
    event = db.emit()
    repair = set_storage_layout(db)
    server.stop()
    server.configure({"outbox.publish": "on"})
    server.start()

    for statement in [
        "SELECT outbox_emit('order', 1, 'Placed', '{}')",
        "INSERT INTO outbox_log (aggregate_type, event_type, payload) VALUES ('order', 'Placed', '{}')",
        "SELECT * FROM outbox_log",
        "SELECT outbox_retry(everything => true)",
        "SELECT outbox_wait()",
    ]:
        with pytest.raises(errors.ObjectNotInPrerequisiteState) as refusal:
            db.execute(statement)
        assert "ALTER EXTENSION outbox UPDATE" in refusal.value.diag.message_hint
    server.log.wait_for("outbox (relay|launcher).*HINT: .*ALTER EXTENSION outbox UPDATE")
    server.run("pg_dump", db.name)
    assert kafka.read_ids(ORDERS) == []

    db.execute(repair)
    assert [event, db.emit()] == kafka.read_ids(ORDERS, 2)
