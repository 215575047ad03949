"""The mapping's key "where", and marks of several columns."""

import pytest
from attached import PARTITIONED, attach, get_attachment_faults, keys, refused, run_hint
from psycopg import errors

from harness import stage

TABLE = """CREATE TABLE outbox (id serial, topic text DEFAULT 't', key text, kind text, payload jsonb DEFAULT '{}',
                                status text DEFAULT 'NEW', sent_at timestamptz)"""
INSERT_KINDS = "INSERT INTO outbox (key, kind) VALUES ('a', 'external'), ('b', 'internal'), ('c', NULL)"
EXTERNAL = "kind = 'external'"
SENT = {"column": "status", "value": "SENT"}


@pytest.fixture
def db(empty_db):
    empty_db.install().execute(TABLE)
    return empty_db


def get_condition(db):
    return db.fetch_value("SELECT mapping ->> 'where' FROM outbox_attachments")


def get_marks(db):
    return db.fetch_rows("SELECT key, status, sent_at IS NOT NULL FROM outbox ORDER BY id")


def test_only_matching_rows_emit_and_are_marked_in_the_backlog_and_after_it(db):
    db.execute(INSERT_KINDS)
    mapping = attach(db, backlog="sent_at IS NULL OR true -- all", where=EXTERNAL, mark=["sent_at", SENT])
    db.execute(INSERT_KINDS)
    with db.connect().cursor().copy("COPY outbox (key, kind) FROM STDIN") as copy:
        copy.write("a\texternal\nb\tinternal\nc\t\\N\n")
    db.execute("UPDATE outbox SET kind = 'external'")

    assert keys(db) == ["a"] * 3
    assert get_marks(db) == [("a", "SENT", True), ("b", "NEW", False), ("c", "NEW", False)] * 3
    assert mapping["mark"] == ["sent_at", SENT]
    assert attach(db, **mapping) == mapping and get_attachment_faults(db) == []


def test_only_matching_rows_are_deleted(db):
    db.execute(INSERT_KINDS)
    attach(db, backlog="true", where=EXTERNAL, keep_rows=False)
    db.execute(INSERT_KINDS)
    assert keys(db) == ["a", "a"]
    assert db.fetch_column("SELECT key FROM outbox ORDER BY id") == ["b", "c", "b", "c"]


@pytest.mark.parametrize("default", ["'NEW'", "'SENT'"])
def test_condition_reads_a_mark_as_the_application_wrote_it(db, default):
    db.execute(f"ALTER TABLE outbox ALTER status SET DEFAULT {default}")
    attach(db, where="status = 'NEW' AND sent_at IS NULL", mark=[SENT, "sent_at"])
    db.execute("""INSERT INTO outbox (key, status, sent_at)
                  VALUES ('a', 'NEW', NULL), ('b', 'SENT', now()), ('c', 'DRAFT', NULL), ('d', 'SENT', NULL),
                         ('e', 'NEW', now()), ('f', 'NEW', NULL)""")
    assert keys(db) == ["a", "f"]
    assert [key for key, *marks in get_marks(db) if marks == ["SENT", True]] == ["a", "b", "f"]


def test_discarded_row_that_looked_marked_does_not_suppress_an_equal_one(db):
    attach(db, where="status = 'NEW'", mark=SENT)
    db.execute("""BEGIN; INSERT INTO outbox (id, key) VALUES (1, 'a');
                  ALTER TABLE outbox ADD CHECK (kind IS NULL); SAVEPOINT before_failure""")
    with pytest.raises(errors.CheckViolation):
        db.execute("INSERT INTO outbox (id, key, status, kind) VALUES (2, 'b', 'SENT', 'x')")
    db.execute("ROLLBACK TO before_failure; INSERT INTO outbox (id, key) VALUES (2, 'b'); COMMIT")
    assert keys(db) == ["a", "b"]


def test_row_counts_as_sent_only_with_every_mark(db):
    attach(db, mark=["sent_at", SENT])
    for key, status, sent_at in [
        ("a", "SENT", "2020-01-01"),
        ("b", "NEW", "2020-01-01"),
        ("c", "SENT", None),
    ]:
        db.execute("INSERT INTO outbox (key, status, sent_at) VALUES (%s, %s, %s)", [key, status, sent_at])
    assert keys(db) == ["b", "c"]
    assert get_marks(db) == [(key, "SENT", True) for key in "abc"]


def test_without_a_mark_the_condition_reads_final_values_once(db):
    db.execute("""
        ALTER TABLE outbox ADD is_external bool GENERATED ALWAYS AS (kind = 'external') STORED;
        CREATE SEQUENCE evaluations;
        CREATE FUNCTION set_kind() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN NEW.kind = coalesce(NEW.kind, 'external'); RETURN NEW; END$$;
        CREATE TRIGGER set_kind BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION set_kind()""")
    attach(db, where="nextval('evaluations') > 0 AND is_external")
    db.execute(INSERT_KINDS)
    assert keys(db) == ["a", "c"] and db.fetch_value("SELECT last_value FROM evaluations") == 3


def test_condition_runs_with_the_privileges_of_each_inserting_role(db):
    db.execute("""
        CREATE ROLE writer; GRANT INSERT ON outbox TO writer; GRANT USAGE ON outbox_id_seq TO writer;
        CREATE TABLE kinds AS SELECT 'external' AS name;
        CREATE FUNCTION is_listed(kind text) RETURNS bool LANGUAGE plpgsql STABLE
        AS 'BEGIN RETURN kind IN (SELECT name FROM kinds); END';
        REVOKE EXECUTE ON FUNCTION is_listed FROM PUBLIC""")
    attach(db, where="is_listed(kind) OR key = 'b' AND current_user = 'writer'", mark="sent_at")
    session = db.connect()
    session.execute(f"{INSERT_KINDS}; SET ROLE writer")
    for denied in ["function is_listed", "table kinds"]:
        with pytest.raises(errors.InsufficientPrivilege, match=denied):
            session.execute(INSERT_KINDS)
        db.execute(f"GRANT ALL ON {denied} TO writer")
    session.execute(INSERT_KINDS)
    assert keys(db) == ["a", "a", "b"]


@pytest.mark.parametrize("key", ["where", "backlog"])
def test_condition_must_be_one_expression_without_parameters(db, key):
    for condition, error in [
        ("*", errors.SyntaxError),
        ("ALL true", errors.SyntaxError),
        ("DISTINCT true", errors.SyntaxError),
        ("true, false", errors.SyntaxError),
        ("true AS matches", errors.SyntaxError),
        ("true FROM outbox", errors.SyntaxError),
        ("true WHERE false", errors.SyntaxError),
        ("true GROUP BY ()", errors.SyntaxError),
        ("true LIMIT ALL", errors.SyntaxError),
        ("true UNION SELECT true", errors.SyntaxError),
        ("CURRENT OF position", errors.SyntaxError),
        ("-- comment", errors.SyntaxError),
        ("DEFAULT", errors.SyntaxError),
        ("outbox.*", errors.DatatypeMismatch),
        ("(outbox).*", errors.FeatureNotSupported),
        ("unnest('{t}'::bool[])", errors.FeatureNotSupported),
        ("bool_and(true)", errors.GroupingError),
        ("bool_and(true) OVER ()", errors.WindowingError),
        ("sent_at < $1", errors.UndefinedParameter),
        ("(SELECT $1 IS NULL)", errors.UndefinedParameter),
    ]:
        with pytest.raises(error):
            attach(db, mark="sent_at", **{key: condition})


@pytest.mark.parametrize("has_stamped", [False, True])
def test_row_that_looks_marked_emits_only_if_it_matches(db, has_stamped):
    """A later trigger changes a mapped column, or a matching row has the same mapped columns."""
    attach(db, where=f"status = 'NEW' AND {EXTERNAL}", mark=SENT, id=None)
    db.execute("""CREATE FUNCTION set_key() RETURNS trigger LANGUAGE plpgsql
                  AS $$BEGIN NEW.key = coalesce(NEW.key, NEW.kind); RETURN NEW; END$$;
                  CREATE TRIGGER set_key BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION set_key();
                  ALTER TABLE outbox ADD PRIMARY KEY (id)""")
    session = db.connect(autocommit=False)
    for rows, expected in [
        ("(1, NULL, 'internal', 'SENT')", []),
        ("(1, NULL, 'internal', 'SENT'), (2, NULL, 'external', 'NEW')", ["external"]),
        ("(1, NULL, 'external', 'NEW'), (2, NULL, 'internal', 'SENT')", ["external"]),
        ("(1, 'a', 'internal', 'SENT'), (2, 'a', 'external', 'NEW')", ["a"]),
        ("(1, 'a', 'external', 'SENT'), (2, 'a', 'external', 'NEW')", ["a"]),
        ("(1, 'a', 'external', 'SENT'), (2, 'b', 'external', 'NEW')", ["b"]),
        ("(1, 'a', 'external', 'NEW'), (1, 'a', 'external', 'SENT')", ["a"]),
    ]:
        if has_stamped:
            session.execute("INSERT INTO outbox (id, key, kind) VALUES (0, 'first', 'external')")
        session.execute(f"INSERT INTO outbox (id, key, kind, status) VALUES {rows} ON CONFLICT DO NOTHING")
        assert keys(session) == ["first"] * has_stamped + expected, rows
        session.rollback()


def test_invalid_conditions_and_marks_are_refused_at_attach(db):
    db.execute("ALTER TABLE outbox ADD upper_kind text GENERATED ALWAYS AS (upper(kind)) STORED")
    for condition, error in [
        ("", errors.SyntaxError),
        ("kind =", errors.SyntaxError),
        ("true) OR (true", errors.SyntaxError),
        ("true; DROP TABLE outbox", errors.SyntaxError),
        ("true, false", errors.SyntaxError),
        ("true FROM outbox", errors.SyntaxError),
        ("kind = 'a' external", errors.SyntaxError),
        ("missing = 1", errors.UndefinedColumn),
        ("old.kind = 'a'", errors.UndefinedTable),
        ("kind", errors.DatatypeMismatch),
        ("kind = $1", errors.UndefinedParameter),
        ("kind IN (SELECT 'a')", errors.FeatureNotSupported),
        ("count(*) > 0", errors.GroupingError),
        ("xmin::text = '1'", errors.InvalidColumnReference),
        ("outbox IS NOT NULL", errors.InvalidColumnReference),
        ("id > 1 / 0", errors.DivisionByZero),
    ]:
        with pytest.raises(error, match='"where"'):
            attach(db, where=condition)
    for mapping, error, phrase in [
        ({"where": True}, errors.InvalidParameterValue, "SQL condition"),
        ({"where": "true", "WHERE": "false"}, errors.InvalidParameterValue, "twice"),
        ({"where": "random() < 1", "mark": "sent_at"}, errors.FeatureNotSupported, "volatile"),
        ({"where": "upper_kind = 'A'", "mark": "sent_at"}, errors.FeatureNotSupported, "upper_kind"),
        ({"mark": ["sent_at", "SentAt"]}, errors.InvalidParameterValue, "only once"),
        ({"mark": ["sent_at", "status"]}, errors.DatatypeMismatch, "text"),
        ({"mark": [["sent_at"]]}, errors.InvalidParameterValue, "array"),
        ({"mark": [SENT, {"column": "upper_kind", "value": "A"}]}, errors.FeatureNotSupported, "generated"),
    ]:
        with refused(error, phrase):
            attach(db, **mapping)


@pytest.mark.parametrize("condition", ["WHERE {};", "where({})", " NEW.{} -- comment", "outbox.{}\r\n"])
def test_condition_is_read_as_it_is_pasted(db, condition):
    assert attach(db, where=condition.format(EXTERNAL))["where"] == "(kind = 'external'::text)"


def test_condition_follows_renames_and_protects_what_it_reads(db):
    db.execute("CREATE FUNCTION is_external(text) RETURNS bool IMMUTABLE RETURN $1 = 'external'")
    attach(db, where="is_external(kind)")
    db.execute(INSERT_KINDS)
    db.execute("""ALTER TABLE outbox RENAME kind TO "Audience"; ALTER TABLE outbox ADD kind text;
                  ALTER FUNCTION is_external RENAME TO is_public""")
    db.execute(
        """INSERT INTO outbox (key, "Audience", kind) VALUES ('d', 'external', ''), ('e', '', 'external')"""
    )
    assert keys(db) == ["a", "d"] and get_condition(db) == 'public.is_public("Audience")'
    with refused(errors.DependentObjectsStillExist, "outbox_detach"):
        db.execute('ALTER TABLE outbox DROP "Audience" CASCADE')
    with refused(errors.DependentObjectsStillExist, "outbox_attach_where"):
        db.execute("DROP FUNCTION is_public")


def test_inserts_fail_while_the_condition_is_missing(db):
    create_function = "CREATE FUNCTION is_external(text) RETURNS bool IMMUTABLE RETURN $1 = 'external'"
    db.execute(create_function)
    attach(db, where="is_external(kind)")
    db.execute(f"{INSERT_KINDS}; DROP FUNCTION is_external CASCADE")
    with refused(errors.ObjectNotInPrerequisiteState, "outbox_attach_where"):
        db.execute(INSERT_KINDS)
    assert not db.fetch_value("SELECT emitting FROM outbox_attachments")

    [(_, hint)] = get_attachment_faults(db)
    db.execute(create_function)
    run_hint(db, hint)
    db.execute(INSERT_KINDS)
    assert keys(db) == ["a", "a"] and get_attachment_faults(db) == []


def test_condition_applies_to_every_partition(db):
    db.execute(f"DROP TABLE outbox; {PARTITIONED}; ALTER TABLE outbox ADD sent bool")
    attach(db, where="aggregateid % 2 = 1 AND sent IS NULL", mark="sent")
    db.execute("CREATE TABLE day_3 PARTITION OF outbox FOR VALUES IN (3)")
    db.execute("INSERT INTO outbox (aggregateid, day) SELECT n, (n + 1) / 2 FROM generate_series(1, 6) n")
    db.execute(
        "INSERT INTO day_2 (id, aggregatetype, aggregateid, day) VALUES (0, 'o', 7, 2), (0, 'o', 8, 2)"
    )
    db.execute("UPDATE outbox SET day = day % 3 + 1")
    assert keys(db) == ["1", "3", "5", "7"] and get_attachment_faults(db) == []
    assert db.fetch_column("SELECT aggregateid FROM outbox WHERE sent ORDER BY 1") == [1, 3, 5, 7]
    db.execute("SELECT outbox_detach('outbox')")
    assert db.fetch_column("SELECT tgname FROM pg_trigger") == []


@pytest.mark.parametrize("method", ["attach", "hint", "copy_triggers"])
def test_replacement_keeps_the_condition(db, method):
    db.execute("""CREATE SCHEMA rules; ALTER TABLE outbox DROP id; SET DateStyle = 'SQL, DMY';
                  CREATE FUNCTION rules.is_external(text) RETURNS bool IMMUTABLE RETURN $1 = 'external';
                  SET search_path = public, rules""")
    attach(db, where="is_external(kind) AND date '13/01/2020' < current_date", mark=["sent_at", SENT])
    triggers = db.fetch_column("SELECT pg_get_triggerdef(oid) FROM pg_trigger")
    session = db if method == "copy_triggers" else db.connect()
    db.execute("CREATE TABLE outbox_new (extra int, LIKE outbox INCLUDING ALL)")
    statements = ["SELECT outbox_attach('outbox')"] if method == "attach" else triggers
    if method == "hint":
        db.execute("DROP TABLE outbox")
        with pytest.raises(errors.ObjectNotInPrerequisiteState) as caught:
            session.execute("ALTER TABLE outbox_new RENAME TO outbox; SELECT outbox_attach('outbox')")
        statements = [caught.value.diag.message_hint.removeprefix("Run ").removesuffix(".")]
    session.execute(
        f"DROP TABLE IF EXISTS outbox; ALTER TABLE outbox_new RENAME TO outbox; {';'.join(statements)}"
    )
    db.execute(INSERT_KINDS)
    assert keys(db) == ["a"] and get_attachment_faults(db) == []


def test_renaming_or_dropping_a_schema_reserves_the_name_with_its_condition(db):
    create_objects = f"""CREATE SCHEMA shop; SET search_path = shop, public; {TABLE};
                         CREATE FUNCTION is_external(text) RETURNS bool IMMUTABLE RETURN $1 = 'external'"""
    db.execute(create_objects)
    attach(db, where="is_external(kind)", id=None)
    for statement in ["ALTER SCHEMA shop RENAME TO former", "DROP SCHEMA shop CASCADE"]:
        db.execute(statement)
        with pytest.raises(errors.ObjectNotInPrerequisiteState) as caught:
            db.execute(f"{create_objects}; SELECT outbox_attach('outbox')")
        db.execute(f"BEGIN; {create_objects}")
        run_hint(db, caught.value.diag.message_hint)
        db.execute(f"{INSERT_KINDS}; COMMIT")
    assert keys(db) == ["a", "a"]


def test_condition_that_another_role_left_under_a_name_is_not_adopted(db):
    db.execute(f"""DROP TABLE outbox; CREATE ROLE former_owner; GRANT CREATE ON SCHEMA public TO former_owner;
                   GRANT INSERT ON outbox_log TO former_owner; SET ROLE former_owner; {TABLE}""")
    attach(db, where="current_user <> ''", id=None)
    db.execute("DROP TABLE outbox; RESET ROLE")
    with refused(errors.ObjectNotInPrerequisiteState, "CURRENT_USER"):
        db.execute(f"{TABLE}; SELECT outbox_attach('outbox')")


def test_dump_keeps_the_condition_marks_and_paths(db):
    attach(
        db,
        where=f"{EXTERNAL} AND key <> 'x'",
        mark=["sent_at", SENT],
        event_type={"column": "payload", "path": ["t"]},
    )
    db.execute(f"{INSERT_KINDS}; ALTER TABLE outbox RENAME kind TO audience")
    restored = db.server.create_database("restored")
    script = db.server.run("pg_dump", db.name).stdout
    db.server.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", restored.name, input=script)
    restored.execute(INSERT_KINDS.replace("kind", "audience"))
    assert keys(restored) == ["a", "a"] and get_attachment_faults(restored) == []
    query = "SELECT mapping FROM outbox_attachments"
    assert restored.fetch_value(query) == db.fetch_value(query)


def test_mapping_that_1_0_stored_works_before_and_after_the_update(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    db = server.create_database().install()
    db.execute(TABLE)
    mapping = attach(db, mark=SENT, headers={"path": "kind", "as": {"value": "x"}})
    server.installation = stage()
    server.restart()
    with refused(errors.ObjectNotInPrerequisiteState, "ALTER EXTENSION"):
        attach(db, deliver_at="sent_at")
    for statement in ["SELECT FROM outbox_dead_letters", "ALTER EXTENSION outbox UPDATE"]:
        db.execute(statement)
        db.execute(INSERT_KINDS)
        assert db.fetch_value("SELECT mapping FROM outbox_attachments") == mapping
        assert db.fetch_value("SELECT outbox_replay('-infinity', aggregate_id => 'a', dry_run => true)") > 0
    assert keys(db) == list("abcabc") and get_marks(db) == [(key, "SENT", False) for key in "abcabc"]
