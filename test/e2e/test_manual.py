"""The manual's SQL runs, and nothing that the extension installs goes undocumented."""

import re

import pytest

from harness.cache import CHECKOUT
from harness.processes import LOOPBACK, find_free_port

PAGES = [*CHECKOUT.glob("README.md"), *sorted(CHECKOUT.glob("docs/*.md"))]
SQL_BLOCK = re.compile(r"^( *)```sql\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
MEMBERS = """
    (SELECT classid, objid FROM pg_depend JOIN pg_extension ON pg_extension.oid = refobjid
     WHERE deptype = 'e' AND extname = 'outbox') members
"""


def script_of(page):
    """The page's SQL, on the lines that it has there, so that psql's errors lead to it."""
    text, script = page.read_text(), ""
    for block in SQL_BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def with_own_addresses(script, broker):
    """No example may lead the server to the hosts that it names."""
    script = re.sub(
        r"""((?:outbox_connect\(\s*|brokers\s*=>\s*|bootstrap\.servers"?\s+))'[^']*'""",
        rf"\1'{broker}'",
        script,
    )
    script = re.sub(r'("bootstrap\.servers"\s*:\s*)"[^"]*"', rf'\1"{broker}"', script)
    return re.sub(r"""(\.url"?:?\s*["']https?://)[^/"']*""", rf"\g<1>{LOOPBACK}:{find_free_port()}", script)


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_sql_of_a_page_runs_in_order(page, new_server, kafka):
    """A page has the extension and the default outbox, unless it creates them itself."""
    # Nothing is delivered here, so a wait would last until its timeout.
    script = with_own_addresses(script_of(page), kafka.brokers).replace("outbox_wait()", "outbox_wait('0')")
    server = new_server({"outbox.publish": "off"})
    db = server.create_database("app")
    if "CREATE EXTENSION outbox" not in script:
        db.execute("CREATE EXTENSION outbox")
    if not re.search(r"outbox_create\(\s*(\)|settings|'outbox_log')", script):
        db.create_outbox()
    server.run("psql", "-Xq", "--set=ON_ERROR_STOP=1", "--file=-", db.name, input=script)


def test_trigger_for_every_change_emits_for_each_kind(empty_db):
    db = empty_db.install()
    blocks = SQL_BLOCK.findall((CHECKOUT / "docs/emitting.md").read_text())
    [trigger] = [sql for _, sql in blocks if "announce_order" in sql]
    db.execute(f"CREATE TABLE orders (id bigint, total int); {trigger}")
    db.execute("INSERT INTO orders VALUES (7, 1); UPDATE orders SET total = 2; DELETE FROM orders")
    assert db.fetch_rows("SELECT aggregate_id, event_type FROM outbox_log ORDER BY position") == [
        ("7", "OrderChanged"),
        ("7", "OrderChanged"),
        ("7", "OrderDeleted"),
    ]


def test_stated_number_of_worker_slots_runs_every_relay_beside_a_check(new_server, kafka, reference):
    [reserved_count] = re.findall(r"least (\d+) plus the number of busy", reference["Server settings"])
    db = new_server({"max_worker_processes": int(reserved_count) + 2}).create_database().install(kafka)
    db.create_outbox(kafka, "second")
    db.wait_for("SELECT count(pid) = 2 FROM outbox_status")
    db.wait_for("SELECT bool_and(ok) FROM outbox_check()")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles]


def test_every_object_has_a_comment(empty_db):
    db = empty_db.install()
    storage = "SELECT tableoid, oid FROM pg_class WHERE relkind = 'r' AND relnamespace = 'outbox_private'::regnamespace"
    objects = db.fetch_column(
        f"""
        SELECT pg_describe_object(classid, objid, 0) FROM (SELECT * FROM {MEMBERS} UNION {storage}) objects
        WHERE classid <> 'pg_type'::regclass
          AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, 0))
        """
    )
    columns = db.fetch_column(
        """
        SELECT relname || '.' || attname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
        WHERE relnamespace = 'public'::regnamespace AND attnum > 0 AND col_description(attrelid, attnum) IS NULL
          AND (relname, attname) NOT IN (SELECT view, column_name FROM information_schema.columns,
                                             unnest('{outbox_dead_letters, outbox_scheduled}'::text[]) view
                                         WHERE table_name = 'outbox_log')
        """
    )
    assert objects + columns == []


@pytest.fixture(scope="module")
def reference():
    """The text under each heading."""
    parts = re.split(r"^#+ `?(.*?)`?\n", (CHECKOUT / "docs/reference.md").read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def table_keys(section):
    """The names in the first column of a table."""
    return {
        name
        for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
        for name in re.findall("`(.*?)`", cell)
    }


def test_reference_has_every_function_view_and_column_and_no_others(empty_db, reference):
    db = empty_db.install()
    functions = db.fetch_rows(
        "SELECT proname, coalesce(proargnames, '{}') FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
    )
    relations = db.fetch_rows(
        "SELECT relname, array_agg(attname::text) FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid "
        "WHERE relnamespace = 'public'::regnamespace AND attnum > 0 GROUP BY 1"
    )
    assert {title for title in reference if title.startswith("outbox_")} == {
        name for name, _ in functions + relations
    }
    for name, arguments in functions:
        [signature] = re.findall(r"```pgsql\n(.*?)```", reference[name], re.DOTALL)
        assert re.findall(r"[(,]\s*([a-z_]+) ", signature) == arguments, name
    for name, columns in relations:
        assert table_keys(reference[name]) == set(columns), name


def test_reference_has_every_setting_with_its_default(empty_db, reference):
    db = empty_db.install()
    settings = db.fetch_rows("SELECT name, default_value FROM outbox_settings")
    assert table_keys(reference["Settings of an outbox"]) == {name for name, _ in settings}
    for name, default in settings:
        assert f"| `{name}` | {f'`{default}`' if default else 'none'} |" in reference["Settings of an outbox"]

    settings = db.fetch_rows("SELECT name, current_setting(name) FROM pg_settings WHERE name ~ '^outbox\\.'")
    assert table_keys(reference["Server settings"]) == {name for name, _ in settings}
    for name, default in settings:
        assert f"| `{name}` | {f'`{default}`' if default else 'none'} |" in reference["Server settings"]
