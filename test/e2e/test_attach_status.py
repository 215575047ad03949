"""A broken attachment shows in outbox_status, outbox_check() and outbox_metrics(), with a hint that repairs it."""

import pytest
from attached import INSERT, PARTITIONED, STANDARD, attach, get_attachment_faults, keys, run_hint
from psycopg import DatabaseError

CREATE_NOOP = "CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'"
FUNCTION = "EXECUTE FUNCTION outbox_private.attached()"
INSERT_DAYS = "INSERT INTO outbox (aggregateid, day) VALUES (1, 1), (2, 2)"

# The statements, a phrase of the cause, and the expected value of outbox_attachments.emitting.
FAULTS = {
    "disable": ("ALTER TABLE outbox DISABLE TRIGGER outbox_attach", "is disabled", False),
    "disable all": ("ALTER TABLE outbox DISABLE TRIGGER USER", "is disabled", False),
    "replica": ("ALTER TABLE outbox ENABLE REPLICA TRIGGER outbox_attach", "only for replicas", False),
    "disable on partition": ("ALTER TABLE day_2 DISABLE TRIGGER outbox_attach", "public.day_2", False),
    "disable all on partition": ("ALTER TABLE day_2 DISABLE TRIGGER ALL", "public.day_2", False),
    "disable on parent only": ("ALTER TABLE ONLY outbox DISABLE TRIGGER outbox_attach", "is disabled", False),
    "drop": ("DROP TRIGGER outbox_attach ON outbox", "is missing", False),
    "drop mapping": ("DROP TRIGGER outbox_attach_mapping ON outbox", "lost its mapping", False),
    "drop all": (
        """DROP TRIGGER outbox_attach ON outbox; DROP TRIGGER outbox_attach_mark ON outbox;
           DROP TRIGGER outbox_attach_mapping ON outbox""",
        "lost its mapping",
        None,
    ),
    "add condition": (
        f"CREATE OR REPLACE TRIGGER outbox_attach AFTER INSERT ON outbox FOR EACH ROW WHEN (false) {FUNCTION}",
        "WHEN condition",
        False,
    ),
    "rule": ("CREATE RULE divert AS ON INSERT TO outbox DO INSTEAD NOTHING", 'rule "divert"', False),
    "conditional rule on partition": (
        """CREATE TABLE other (id int);
           CREATE RULE divert AS ON INSERT TO day_1 WHERE NEW.id > 5 DO INSTEAD INSERT INTO other VALUES (NEW.id)""",
        "public.day_1",
        False,
    ),
    "owner": ("CREATE ROLE successor; ALTER TABLE outbox OWNER TO successor", "its owner may not", False),
    "disable mark": ("ALTER TABLE day_1 DISABLE TRIGGER outbox_attach_mark", "not marked", True),
    "duplicate": (
        f"CREATE TRIGGER second AFTER INSERT ON outbox FOR EACH ROW {FUNCTION}",
        "did not create",
        True,
    ),
}


def get_broken_count(db):
    return db.fetch_value("SELECT value FROM outbox_metrics() WHERE name = 'outbox_broken_attachments'")


@pytest.fixture
def partitioned(db, kafka):
    kafka.create_topic("outbox.event.order")
    db.execute(f"{PARTITIONED}; ALTER TABLE outbox ADD sent bool")
    attach(db, mark="sent")
    return db


@pytest.mark.parametrize(("statements", "phrase", "emitting"), FAULTS.values(), ids=FAULTS)
def test_fault_is_reported_until_its_hints_are_followed(partitioned, statements, phrase, emitting):
    db = partitioned
    db.execute(statements)
    status = db.get_status()
    assert status["state"] == "degraded" and phrase in status["last_error"]
    assert get_attachment_faults(db) == [(status["last_error"], status["hint"])]
    assert get_broken_count(db) == 1
    assert db.fetch_value("SELECT bool_and(emitting) FROM outbox_attachments") is emitting

    run_hint(db, status["hint"])
    if "USER" in statements or "ALL" in statements:
        assert "not marked" in db.get_status()["last_error"]
        run_hint(db, db.get_status()["hint"])
    db.execute(INSERT_DAYS)
    assert keys(db) == ["1", "2"] and db.fetch_value("SELECT bool_and(sent) FROM outbox")
    assert db.get_status()["state"] == "running" and get_broken_count(db) == 0


@pytest.mark.parametrize("trigger", ["outbox_attach", "outbox_attach_mapping"])
def test_trigger_that_is_replaced_by_another_function_is_reported(partitioned, trigger):
    level = "ROW" if trigger == "outbox_attach" else "STATEMENT"
    partitioned.execute(f"""{CREATE_NOOP}; CREATE OR REPLACE TRIGGER {trigger} AFTER INSERT ON outbox
                            FOR EACH {level} EXECUTE FUNCTION noop()""")
    status = partitioned.get_status()
    assert status["state"] == "degraded"
    run_hint(partitioned, status["hint"])
    partitioned.execute(INSERT_DAYS)
    assert keys(partitioned) == ["1", "2"] and partitioned.get_status()["state"] == "running"


def test_harmless_ddl_is_not_reported(partitioned):
    for statements in [
        "ALTER TABLE outbox ENABLE TRIGGER outbox_attach",
        "ALTER TABLE outbox DISABLE TRIGGER ALL; ALTER TABLE outbox ENABLE TRIGGER ALL",
        "ALTER TRIGGER outbox_attach ON outbox RENAME TO renamed",
        "CREATE RULE also AS ON INSERT TO outbox DO ALSO NOTIFY inserted",
        "CREATE RULE pass AS ON INSERT TO day_1 DO INSTEAD INSERT INTO day_2 (id, day) VALUES (NEW.id, 2)",
        "CREATE TABLE day_3 PARTITION OF outbox FOR VALUES IN (3)",
        "ALTER TABLE outbox DETACH PARTITION day_3 CONCURRENTLY",
        "ALTER TABLE outbox ATTACH PARTITION day_3 FOR VALUES IN (3)",
        "DROP TABLE day_3",
        "CREATE TABLE day_3 (id int)",
        "VACUUM FULL outbox",
        "ALTER TABLE outbox RENAME TO events",
        "DROP TABLE events",
    ]:
        partitioned.execute(statements)
        assert partitioned.get_status()["state"] == "running", statements


def test_partition_cannot_lose_its_trigger(partitioned):
    for statement in [
        "DROP TRIGGER outbox_attach ON day_1",
        f"""{CREATE_NOOP}; CREATE OR REPLACE TRIGGER outbox_attach AFTER INSERT ON day_1
            FOR EACH ROW EXECUTE FUNCTION noop()""",
    ]:
        with pytest.raises(DatabaseError, match="outbox_attach"):
            partitioned.execute(statement)


def test_backlog_sends_the_rows_that_a_broken_partition_missed(partitioned):
    partitioned.execute(f"ALTER TABLE day_2 DISABLE TRIGGER outbox_attach; {INSERT_DAYS}")
    attach(partitioned, mark="sent", backlog="sent IS NULL")
    assert keys(partitioned) == ["1", "2"] and partitioned.get_status()["state"] == "running"


def test_duplicate_triggers_send_a_row_once(partitioned):
    partitioned.execute(f"""CREATE TRIGGER a AFTER INSERT ON outbox FOR EACH ROW {FUNCTION};
                            CREATE TRIGGER b BEFORE INSERT ON outbox FOR EACH ROW {FUNCTION};
                            CREATE TRIGGER z AFTER INSERT ON day_1 FOR EACH ROW {FUNCTION}; {INSERT_DAYS}""")
    assert keys(partitioned) == ["1", "2"]


def test_trigger_that_routes_rows_to_an_unattached_child_is_reported(empty_db):
    db = empty_db.install()
    db.execute(STANDARD)
    attach(db)
    db.execute("CREATE TABLE child () INHERITS (outbox)")
    assert get_attachment_faults(db) == []
    db.execute("""CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS
                  'BEGIN INSERT INTO child VALUES (NEW.*); RETURN NULL; END';
                  CREATE TRIGGER route BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION route()""")
    [(cause, _)] = get_attachment_faults(db)
    assert "public.child" in cause
    attach(db, "child")
    db.execute(INSERT, [1])
    assert keys(db) == ["1"] and get_attachment_faults(db) == []


def test_table_whose_outbox_was_dropped_fails_a_check(partitioned):
    partitioned.execute("DROP FOREIGN TABLE outbox_log CASCADE; CREATE ROLE stranger LOGIN")
    [(cause, _)] = get_attachment_faults(partitioned)
    assert "lost its mapping" in cause and get_attachment_faults(partitioned.connect(user="stranger")) == []


def test_status_does_not_wait_for_a_locked_table(partitioned):
    partitioned.execute("ALTER TABLE day_1 DISABLE TRIGGER outbox_attach")
    partitioned.connect(autocommit=False).execute("LOCK outbox")
    assert partitioned.get_status()["state"] == "degraded"


def test_dead_letter_has_its_rows_id_for_readers_and_operators(empty_db, kafka):
    db = empty_db.install(kafka, on_reject="continue")
    topic = kafka.qualify_topic("missing")
    row_id = "0190a5c2-7b3e-7000-8000-00000000000a"
    for index, (id_type, value, prefix) in enumerate(
        [
            ("int", 7, None),
            ("int", 8, "é1"),
            ("uuid", row_id, None),
            ("uuid", row_id, "p"),
            ("text", None, "q"),
        ]
    ):
        db.execute(f"CREATE TABLE table_{index} (id {id_type}, key text, payload text)")
        attach(db, f"table_{index}", topic={"value": topic}, id_prefix=prefix)
        db.execute(f"INSERT INTO table_{index} VALUES (%s, 'k', '')", [value])
    db.emit(topic=topic)
    db.wait_for("SELECT state = 'held' FROM outbox_topics")
    db.wait_for("SELECT outbox_skip(%s) >= 0 AND count(*) = 6 FROM outbox_dead_letters", [topic])

    query = "SELECT source_id FROM outbox_dead_letters ORDER BY position"
    db.execute("CREATE ROLE monitor IN ROLE pg_monitor; CREATE ROLE on_call; CREATE ROLE reader")
    db.execute("GRANT SELECT ON outbox_log TO reader")
    db.alter_outbox(operators="on_call")
    for role in ["reader", "on_call"]:
        db.execute(f"SET ROLE {role}")
        assert db.fetch_column(query) == ["7", "8", row_id, row_id, None, None]
    db.execute("SET ROLE monitor")
    assert db.fetch_column(query) == [None] * 6
