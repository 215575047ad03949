"""A row that has been sent is not sent again, a new row always is, and no two rows have one id on a topic."""

import pytest
from attached import (
    INSERT,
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

from harness.processes import run

MOVE_ROWS = """CREATE TEMPORARY TABLE moved AS TABLE outbox; DELETE FROM outbox;
               INSERT INTO outbox TABLE moved; DROP TABLE moved"""
SERIAL = "(id serial, aggregatetype text DEFAULT 'order', type text, aggregateid text, payload text)"


@pytest.fixture
def db(empty_db):
    return empty_db.install()


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("timestamptz", None),
        ("timestamp", None),
        ("timestamptz DEFAULT 'epoch'", "now()"),
        ("timestamptz", "1999-01-01"),
        ("date", None),
        ("bool DEFAULT false", None),
        ("varchar(10) DEFAULT 'NEW'", "SENT"),
        ("smallint DEFAULT 0", 2),
    ],
)
def test_marked_row_is_not_sent_again_and_keeps_its_mark(db, column, value):
    db.execute(f"{STANDARD}; ALTER TABLE outbox ADD sent {column}")
    attach(db, mark={"column": "sent", "value": value})
    db.execute("""INSERT INTO outbox (aggregateid, payload)
                  VALUES (1, NULL), (2, (SELECT jsonb_agg(md5(n::text)) FROM generate_series(1, 999) AS n))""")
    if column.startswith(("timestamp", "date")) and value != "1999-01-01":
        db.execute("UPDATE outbox SET sent = sent - interval '2 days'")
    before = db.fetch_rows("SELECT * FROM outbox ORDER BY id")
    db.execute(f"{MOVE_ROWS}; INSERT INTO outbox (aggregateid) VALUES (3)")
    assert keys(db) == ["1", "2", "3"]
    assert db.fetch_rows("SELECT * FROM outbox WHERE aggregateid <> '3' ORDER BY id") == before


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (
            "timestamptz",
            ["NULL", "now()", "'epoch'", "'0001-01-01'", "'9999-12-31'", "'infinity'", "'-infinity'"],
        ),
        ("timestamptz", ["clock_timestamp()", "now() + '30 s'", "now() - interval '30 s'"]),
        ("timestamp", ["now() AT TIME ZONE 'Pacific/Honolulu'", "now() AT TIME ZONE 'Asia/Tokyo'"]),
        ("date", ["'epoch'", "'2000-01-01'", "'infinity'", "current_date"]),
        ("timestamptz DEFAULT 'now'", ["DEFAULT", "'2020-01-01'"]),
        ("timestamptz DEFAULT clock_timestamp()", ["DEFAULT"]),
        ("date DEFAULT current_date", ["DEFAULT"]),
        ("timestamptz NOT NULL", ["now() - interval '1 s'"]),
        ("bool DEFAULT true", ["DEFAULT", "false"]),
    ],
)
def test_placeholder_or_default_is_not_taken_for_the_mark(db, column, values):
    db.execute(f"{STANDARD}; ALTER TABLE outbox ADD sent {column}")
    attach(db, mark="sent")
    for value in values:
        db.execute(f"INSERT INTO outbox (aggregateid, sent) VALUES (%s, {value})", [value])
    assert keys(db) == values


@pytest.mark.parametrize("key_column", ["key text", "key text GENERATED ALWAYS AS (source) STORED"])
def test_new_rows_among_marked_ones_are_sent(db, key_column):
    db.execute(f"""CREATE TABLE outbox (slot int UNIQUE, source text, {key_column}, topic text DEFAULT 't',
                                        payload text, sent timestamptz)""")
    attach(db, mark="sent")
    column = "source" if "GENERATED" in key_column else "key"
    db.execute(f"""INSERT INTO outbox (slot, {column}, sent)
                   VALUES (1, 'new', NULL), (2, 'old', '2020-01-01'), (1, 'conflict', '2020-01-01'),
                          (3, 'conflict', NULL), (4, 'twin', NULL), (5, 'twin', '2020-01-01'),
                          (6, 'old', '2020-01-01')
                   ON CONFLICT DO NOTHING""")
    assert keys(db) == ["new", "conflict", "twin"]


MARK_COLUMNS = ["bool NOT NULL DEFAULT false", "timestamptz", "timestamp(0)", "date"]


@pytest.mark.parametrize("column", MARK_COLUMNS)
def test_row_that_a_trigger_routes_to_an_attached_child_is_sent(db, column):
    db.execute(f"""{STANDARD}; ALTER TABLE outbox ADD sent {column}; CREATE TABLE child () INHERITS (outbox);
        CREATE FUNCTION route_row() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO child VALUES (NEW.*); RETURN NULL; END';
        CREATE TRIGGER route_row BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION route_row()""")
    attach(db, mark="sent")
    attach(db, "child", mark="sent")
    db.execute("INSERT INTO outbox (aggregateid) VALUES (1), (2)")
    assert keys(db) == ["1", "2"]


@pytest.mark.parametrize("column", MARK_COLUMNS)
@pytest.mark.parametrize("target", ["outbox", "second"])
def test_copy_of_a_row_that_this_transaction_marked_is_sent(db, column, target):
    db.execute(f"{STANDARD}; ALTER TABLE outbox ADD sent {column}; CREATE TABLE second (LIKE outbox)")
    attach(db, mark="sent")
    attach(db, "second", mark="sent")
    db.execute(f"""WITH inserted AS (INSERT INTO outbox (aggregateid) VALUES (1) RETURNING *)
        INSERT INTO {target} SELECT gen_random_uuid(), aggregatetype, 2, type, payload, sent FROM inserted""")
    assert sorted(keys(db)) == ["1", "2"]


@pytest.mark.parametrize(("column", "mark"), [("bool", "true"), ("timestamptz", "'2020-01-01'")])
def test_discarded_marked_row_does_not_suppress_an_equal_new_row(db, column, mark):
    db.execute(f"CREATE TABLE outbox (id int UNIQUE, key text, topic text, payload text, sent {column})")
    attach(db, mark="sent")
    db.execute(
        f"INSERT INTO outbox VALUES (1, 1, 't', '', NULL), (1, 1, 't', '', {mark}) ON CONFLICT DO NOTHING"
    )
    db.execute(f"INSERT INTO outbox VALUES (1, 2, 't', '', {mark}) ON CONFLICT DO NOTHING")
    assert keys(db) == ["1"]


def test_client_is_notified_of_marked_rows_once_per_transaction(db):
    db.execute(f"{STANDARD}; ALTER TABLE outbox ADD sent bool")
    attach(db, mark="sent")
    session, notices = listening(db)
    session.execute("SET client_min_messages = notice")
    for _ in range(2):
        session.execute(
            "INSERT INTO outbox (sent) VALUES (true), (true); INSERT INTO outbox (sent) VALUES (true)"
        )
    session.execute(INSERT, [1])
    assert keys(db) == ["1"] and ["already have the mark" in notice for notice in notices] == [True, True]


def test_dump_with_marked_and_unmarked_rows_sends_only_the_unmarked(db, server):
    db.execute(f"""{STANDARD}; ALTER TABLE outbox ADD sent bool;
                   INSERT INTO outbox (aggregateid, sent) VALUES (1, true), (2, false), (3, true)""")
    attach(db, mark="sent")
    script = server.run("pg_dump", "--data-only", "--table=outbox", db.name).stdout
    db.execute("TRUNCATE outbox")
    server.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", db.name, input=script)
    assert keys(db) == ["2"]


@pytest.mark.parametrize("mark", ["sent", None])
@pytest.mark.parametrize("dump_options", [[], ["--inserts"]])
def test_data_only_dump_loaded_by_psql_sends_nothing(db, server, mark, dump_options):
    db.execute(f"{STANDARD}; ALTER TABLE outbox ADD sent timestamptz")
    attach(db, mark=mark)
    db.execute(INSERT, [1])
    script = server.run("pg_dump", "--data-only", "--table=outbox", *dump_options, db.name).stdout
    db.execute("TRUNCATE outbox")
    environment = server.environment | ({} if mark else {"PGOPTIONS": "-c outbox.rows_already_sent=on"})
    run(
        [server.installation.get_program_path("psql"), "-Xq", "--set=ON_ERROR_STOP=1", db.name],
        env=environment,
        input=script,
    )
    db.execute(INSERT, [2])
    assert keys(db) == ["1", "2"] and db.fetch_value("SELECT count(*) FROM outbox") == 2


def test_local_trigger_on_a_subscriber_emits(new_server):
    server = new_server({"wal_level": "logical"})
    publisher, subscriber = (
        server.create_database("publisher"),
        server.create_database("subscriber").install(),
    )
    for db in publisher, subscriber:
        db.execute(f"CREATE TABLE orders (id text PRIMARY KEY); {STANDARD}; ALTER TABLE outbox ADD sent bool")
    attach(subscriber, mark="sent")
    subscriber.execute("""
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO public.outbox (aggregateid) VALUES (NEW.id); RETURN NULL; END';
        CREATE TRIGGER announce AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce();
        ALTER TABLE orders ENABLE ALWAYS TRIGGER announce""")
    publisher.execute(
        "INSERT INTO orders VALUES ('copied'); CREATE PUBLICATION shop FOR TABLE orders, outbox"
    )
    publisher.execute("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')")
    subscriber.execute(
        f"CREATE SUBSCRIPTION shop CONNECTION '{publisher.dsn}' PUBLICATION shop WITH (create_slot = off)"
    )
    subscriber.wait_for("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
    publisher.execute(
        "INSERT INTO orders VALUES ('streamed'); INSERT INTO outbox (aggregateid) VALUES ('replicated')"
    )
    subscriber.wait_for("SELECT count(*) = 3 FROM outbox")

    # A tool that replicates through an ordinary session.
    subscriber.connect().execute("""
        SELECT pg_replication_origin_create('tool'), pg_replication_origin_session_setup('tool');
        SET session_replication_role = replica; INSERT INTO orders VALUES ('tool')""")
    assert keys(subscriber) == ["copied", "streamed", "tool"]
    assert subscriber.fetch_column("SELECT aggregateid FROM outbox WHERE sent IS NULL") == ["replicated"]


def constant(value):
    return {"value": value}


@pytest.mark.parametrize(
    ("first", "second", "collides"),
    [
        ({}, {}, True),
        ({"topic": constant("a")}, {"topic": constant("a")}, True),
        ({"topic": constant("a")}, {"topic": constant("ab")}, False),
        ({"topic": constant("a")}, {"topic": "type"}, True),
        ({}, {"topic": constant("outbox.event.order")}, True),
        ({}, {"topic": constant("orders")}, False),
        ({"aggregate_type": constant("order")}, {"aggregate_type": constant("invoice")}, False),
        ({"aggregate_type": constant("order")}, {}, True),
        ({}, {"id_prefix": "second-"}, False),
        ({"id_prefix": "first-"}, {}, False),
        ({"id_prefix": "a"}, {"id_prefix": "a"}, True),
        ({"id_prefix": "a"}, {"id_prefix": "a1"}, True),
        ({}, {"id_prefix": ""}, False),
        ({}, {"id": None}, False),
    ],
)
def test_second_table_with_serial_ids_on_a_topic_needs_a_prefix(db, first, second, collides):
    db.execute(f"CREATE TABLE first {SERIAL}; CREATE TABLE second {SERIAL}")
    attach(db, "first", **first)
    if collides:
        with refused(errors.InvalidObjectDefinition, "public.first", "id_prefix"):
            attach(db, "second", **second)
    else:
        complete = attach(db, "second", **second)
        assert attach(db, "second", **complete) == complete


def test_ids_collide_across_outboxes_of_one_cluster(db):
    db.execute(f"CREATE TABLE first {SERIAL}; CREATE TABLE second {SERIAL}")
    attach(db, "first")
    with refused(errors.InvalidObjectDefinition, "id_prefix"):
        db.execute("SELECT outbox_attach('second', outbox => outbox_create('second_log'))")


def test_shared_sequence_and_replacement_need_no_prefix(db):
    db.execute(f"CREATE TABLE first {SERIAL}")
    attach(db, "first")
    db.execute("CREATE TABLE twin (LIKE first INCLUDING DEFAULTS)")
    attach(db, "twin")
    db.execute(
        f"DROP TABLE twin; ALTER TABLE first RENAME TO old; CREATE TABLE first {SERIAL}; SELECT outbox_attach('first')"
    )
    assert db.fetch_value("SELECT count(*) FROM outbox_attachments WHERE emitting") == 2


def test_prefix_goes_before_an_id_of_any_type(db):
    db.execute(f"CREATE TABLE numbered {SERIAL}; {STANDARD}; INSERT INTO numbered DEFAULT VALUES")
    attach(db, "numbered", backlog="true", id_prefix="é-")
    attach(db, id_prefix="u:")
    db.execute("INSERT INTO numbered DEFAULT VALUES")
    uuid = db.fetch_value("INSERT INTO outbox DEFAULT VALUES RETURNING id")
    assert [record["headers"]["id"] for record in records(db)] == ["é-1", "é-2", f"u:{uuid}"]
    assert db.fetch_column("SELECT id FROM outbox_log")[2] == uuid
    with refused(errors.InvalidParameterValue, "id_prefix"):
        attach(db, id_prefix={"value": "u:"})


IDENTITY = SERIAL.replace("serial", "bigint GENERATED BY DEFAULT AS IDENTITY")


def get_ids(db):
    return [record["headers"]["id"] for record in records(db)]


def create_used_table(db, columns=SERIAL):
    db.execute(f"CREATE TABLE outbox {columns}; SELECT outbox_attach('outbox')")
    db.execute("INSERT INTO outbox (aggregateid) VALUES (1), (2)")


@pytest.mark.parametrize("columns", [SERIAL, IDENTITY])
@pytest.mark.parametrize("vacate", ["DROP TABLE outbox", "ALTER TABLE outbox RENAME TO retired"])
def test_replacement_must_continue_the_ids(db, columns, vacate):
    create_used_table(db, columns)
    with refused(errors.InvalidObjectDefinition, "setval", "id_prefix"):
        db.execute(f"{vacate}; CREATE TABLE outbox {columns}; SELECT outbox_attach('outbox')")

    db.execute(vacate)
    db.execute(f"CREATE TABLE outbox {columns}")
    with pytest.raises(errors.InvalidObjectDefinition) as caught:
        attach(db)
    run_hint(db, caught.value.diag.message_hint)
    attach(db)
    db.execute(INSERT, [3])
    assert get_ids(db) == ["1", "2", "3"]


@pytest.mark.parametrize("mapping", [{"id_prefix": "b-"}, {"id_prefix": ""}, {"topic": constant("other")}])
def test_replacement_with_another_prefix_or_topic_may_restart_the_ids(db, mapping):
    create_used_table(db)
    db.execute("ALTER TABLE outbox RENAME TO retired")
    db.execute(f"CREATE TABLE outbox {SERIAL}")
    assert attach(db, **mapping).items() >= mapping.items()


@pytest.mark.parametrize("columns", [SERIAL, IDENTITY])
@pytest.mark.parametrize(
    ("statements", "warns"),
    [
        ("TRUNCATE outbox", False),
        ("TRUNCATE outbox RESTART IDENTITY", True),
        ("TRUNCATE outbox RESTART IDENTITY; SELECT setval('outbox_id_seq', 2)", False),
        (
            f"""CREATE TABLE shadow {SERIAL}; SELECT outbox_attach('shadow', '{{"id": null}}'); DROP TABLE outbox;
                ALTER TABLE shadow RENAME TO outbox""",
            False,
        ),
    ],
)
def test_restarted_ids_cause_a_warning(db, columns, statements, warns):
    create_used_table(db, columns)
    session, warnings = listening(db)
    session.execute(statements)
    assert ["would repeat ids" in warning for warning in warnings] == [True] * warns


def test_swapped_in_table_with_copied_triggers_and_a_new_sequence_causes_a_warning(db):
    create_used_table(db, IDENTITY)
    triggers = db.fetch_column(
        "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'outbox'::regclass"
    )
    session, warnings = listening(db)
    session.execute(f"""ALTER TABLE outbox RENAME TO retired; CREATE TABLE outbox (LIKE retired INCLUDING ALL);
                        {";".join(triggers)}""")
    assert len(warnings) == 1 and "would repeat ids" in warnings[0]


def test_successor_can_be_repaired_and_rotated_beside_its_predecessors(db):
    create_used_table(db)
    for generation in 1, 2:
        db.execute(f"""ALTER TABLE outbox RENAME TO outbox_{generation}; CREATE TABLE outbox {SERIAL};
                       SELECT setval(pg_get_serial_sequence('outbox', 'id'), {generation * 100});
                       SELECT outbox_attach('outbox')""")
        for trigger in "outbox_attach", "outbox_attach_mapping":
            db.execute(f"DROP TRIGGER {trigger} ON outbox")
            run_hint(db, get_attachment_faults(db)[0][1])
        db.execute(INSERT, [generation])
    db.alter_outbox(topic="orders")
    assert get_ids(db) == ["1", "2", "101", "201"] and get_attachment_faults(db) == []


def test_id_check_follows_the_changes_of_its_own_transaction(db):
    db.execute("; ".join(f"CREATE TABLE {name} {SERIAL}" for name in ("first", "second", "third")))
    with db.connect() as session, session.transaction():
        with session.transaction(force_rollback=True):
            attach(session, "first")
            with refused(errors.InvalidObjectDefinition, "public.first"), session.transaction():
                attach(session, "second")
        attach(session, "second")
        session.execute("SELECT outbox_detach('second')")
        attach(session, "third")
        attach(session, "first", topic=constant("orders"))
        with refused(errors.InvalidObjectDefinition, "public.third"), session.transaction():
            session.alter_outbox(topic="orders")
        session.alter_outbox(topic="invoices")
        with refused(errors.InvalidObjectDefinition, "public.third"), session.transaction():
            attach(session, "second", topic=constant("invoices"))
