"""pg_repack, pg_partman and pg-osc on an attached table."""

import pytest
from attached import INSERT, STANDARD, attach, get_attachment_faults, keys, refused
from psycopg import errors

from harness.processes import run


@pytest.fixture
def db(empty_db):
    return empty_db.install()


def create_packaged_extension(db, name):
    """CREATE EXTENSION for a package of test/packages.txt."""
    installation = db.server.installation
    if not installation.get_original_path("bindir").is_relative_to("/usr/lib/postgresql"):
        pytest.skip(
            f"Debian's {name} is built for Debian's PostgreSQL, not for conda-forge's or a private build"
        )
    # The private copy of the installation may be older than the package.
    for item, directory in ("pkglibdir", "."), ("sharedir", "extension"):
        for file in (installation.get_original_path(item) / directory).glob(f"{name}*"):
            if not (link := installation.get_path(item) / directory / file.name).exists():
                link.symlink_to(file)
    db.execute(f"CREATE EXTENSION {name}")


@pytest.mark.parametrize("keep_rows", [True, False])
def test_rows_inserted_around_pg_repack_are_sent_once(db, background, keep_rows):
    create_packaged_extension(db, "pg_repack")
    db.execute(STANDARD)
    attach(db, keep_rows=keep_rows)
    db.execute(INSERT, ["before"])
    filenode = db.fetch_value("SELECT pg_relation_filenode('outbox')")

    # pg_repack creates its trigger, and then waits for the transactions that were open before it copies.
    blocker = db.connect(autocommit=False)
    blocker.execute("SELECT pg_current_xact_id()")
    program = db.server.installation.get_original_path("bindir") / "pg_repack"
    repack = background(
        run, [program, "--table=outbox", "--no-kill-backend", db.name], env=db.server.environment
    )
    db.wait_for("SELECT count(*) FROM pg_trigger WHERE tgname = 'repack_trigger'")
    db.execute(INSERT, ["during"])
    blocker.commit()
    repack.result(timeout=60)

    db.execute(INSERT, ["after"])
    assert db.fetch_value("SELECT pg_relation_filenode('outbox')") != filenode
    assert keys(db) == ["before", "during", "after"] and get_attachment_faults(db) == []


@pytest.mark.parametrize("mark", ["sent_at", None])
@pytest.mark.parametrize(
    "job",
    [
        "SELECT partition_data_time('public.outbox', 10)",
        "CALL partition_data_proc('public.outbox', p_wait => 0)",
    ],
)
def test_rows_that_pg_partman_moves_are_sent_once(db, mark, job):
    create_packaged_extension(db, "pg_partman")
    db.execute("""CREATE TABLE outbox (id bigserial, topic text DEFAULT 't', aggregateid text, payload jsonb,
                                       created_at timestamptz NOT NULL DEFAULT now(), sent_at timestamptz)
                  PARTITION BY RANGE (created_at)""")
    attach(db, mark=mark)
    is_version_4 = db.fetch_value("SELECT extversion ~ '^4' FROM pg_extension WHERE extname = 'pg_partman'")
    interval = "'native', 'daily'" if is_version_4 else "'1 day'"
    db.execute(f"SELECT create_parent('public.outbox', 'created_at', {interval})")
    db.execute("""INSERT INTO outbox (aggregateid, created_at)
                  VALUES (1, now() - interval '30 days'), (2, now() - interval '20 days'), (3, now())""")
    assert db.fetch_value("SELECT count(*) FROM outbox_default") == 2
    if mark:
        db.execute("UPDATE outbox SET sent_at = created_at")

    with db.connect() as session:
        if mark is None:
            session.execute("SET outbox.rows_already_sent = on")
        session.execute(job)
    assert db.fetch_value("SELECT count(*) FROM outbox_default") == 0
    db.execute("INSERT INTO outbox (aggregateid, created_at) VALUES (4, now() - interval '30 days')")

    db.execute("UPDATE part_config SET retention = '10 days', premake = 8; SELECT run_maintenance()")
    db.execute("INSERT INTO outbox (aggregateid, created_at) VALUES (5, now() + interval '7 days')")
    assert db.fetch_column("SELECT aggregateid FROM outbox ORDER BY 1") == ["3", "5"]
    assert keys(db) == ["1", "2", "3", "4", "5"] and get_attachment_faults(db) == []


def simulate_pg_osc(db, alteration):
    """The statements by which pg-osc 0.9.10 alters "outbox", in its order and its transactions.

    The gem is in no registry that the tests use. One row is inserted while it copies.
    """
    triggers = db.fetch_column(
        "SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'outbox'::regclass AND NOT tgisinternal"
    )
    db.execute("""
        CREATE TABLE pgosc_at_outbox (LIKE outbox);
        CREATE OR REPLACE FUNCTION primary_to_audit_table_trigger() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
        AS 'BEGIN INSERT INTO pgosc_at_outbox SELECT NEW.*; RETURN NEW; END';
        CREATE TRIGGER primary_to_audit_table_trigger AFTER INSERT OR UPDATE OR DELETE ON outbox
        FOR EACH ROW EXECUTE PROCEDURE primary_to_audit_table_trigger()""")
    try:
        db.execute(
            "CREATE TABLE pgosc_st_outbox (LIKE outbox INCLUDING ALL) WITH (autovacuum_enabled = false)"
        )
        db.execute(f"""SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; ALTER TABLE pgosc_st_outbox {alteration};
                       DELETE FROM pgosc_at_outbox;
                       INSERT INTO pgosc_st_outbox (id, aggregateid) SELECT id, aggregateid FROM ONLY outbox""")
        db.execute(INSERT, ["during"])
        db.execute(f"""LOCK TABLE outbox IN ACCESS EXCLUSIVE MODE;
                       INSERT INTO pgosc_st_outbox (id, aggregateid) SELECT id, aggregateid FROM pgosc_at_outbox;
                       ALTER TABLE outbox RENAME TO pgosc_op_table_outbox;
                       ALTER TABLE pgosc_st_outbox RENAME TO outbox;
                       {";".join(triggers)};
                       ALTER TABLE outbox RESET (autovacuum_enabled, toast.autovacuum_enabled);
                       DROP TRIGGER IF EXISTS primary_to_audit_table_trigger ON outbox""")
    finally:
        db.execute("""DROP TRIGGER IF EXISTS primary_to_audit_table_trigger ON outbox;
                      DROP TABLE IF EXISTS pgosc_at_outbox, pgosc_st_outbox, pgosc_op_table_outbox""")


@pytest.mark.parametrize("keep_rows", [True, False])
def test_rows_inserted_around_pg_osc_are_sent_once(db, keep_rows):
    db.execute(STANDARD)
    attach(db, keep_rows=keep_rows)
    db.execute(INSERT, ["before"])
    simulate_pg_osc(db, "ADD extra int")
    simulate_pg_osc(db, "ALTER payload TYPE json")
    db.execute(INSERT, ["after"])
    db.execute("SET session_replication_role = replica")
    db.execute(INSERT, ["loaded"])
    assert keys(db) == ["before", "during", "during", "after", "loaded"] and get_attachment_faults(db) == []


def test_pg_osc_cannot_swap_in_a_table_that_would_not_emit(db):
    db.execute(f"{STANDARD}; CREATE ROLE stranger")
    attach(db)
    with refused(errors.DatatypeMismatch, "payload"):
        simulate_pg_osc(db, "ALTER payload DROP DEFAULT, ALTER payload TYPE int USING 0")
    with refused(errors.ObjectNotInPrerequisiteState, "GRANT INSERT"):
        simulate_pg_osc(db, "OWNER TO stranger")
    with pytest.raises(errors.UndefinedColumn):
        simulate_pg_osc(db, "DROP payload")
    assert keys(db) == ["during"] * 3 and get_attachment_faults(db) == []
