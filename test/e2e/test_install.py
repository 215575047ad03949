"""The extension installs and works in any database."""

from urllib.parse import quote

import pytest

from harness.installation import temporary_extension
from harness.sample_outbox import ORDERS


def test_users_overloads_of_the_extensions_functions_do_not_fail_the_installation(bare_db, server):
    names = bare_db.fetch_column(
        "SELECT DISTINCT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
    )
    db = server.create_database()
    for name in names:
        db.execute(f"CREATE FUNCTION {name}(inet, inet) RETURNS int RETURN 1")
    assert [db.install().emit()] == db.fetch_column("SELECT id FROM outbox_log")


@pytest.mark.parametrize(
    ("name", "encoding", "shown_name"),
    [
        ("注文", "EUC_JP", "注文"),
        ("注文", "LATIN1", "??????"),
        ("café", "LATIN1", "café"),
        ("注文", "UTF8", "注文"),
    ],
)
def test_database_name_need_not_be_in_the_databases_encoding(server, kafka, name, encoding, shown_name):
    kafka.create_topic(ORDERS)
    db = server.create_database(name, f"ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    db.install(kafka, format="cloudevents")
    db.execute(
        "CREATE TABLE attached (aggregate_type text, type text, payload text); SELECT outbox_attach('attached')"
    )
    db.execute("INSERT INTO attached VALUES ('order', 'Placed', '{}')")
    db.emit()

    assert [
        quote(name).encode() in record.headers["ce_source"] for record in kafka.read_records(ORDERS, 2)
    ] == [
        True,
        True,
    ]
    assert db.fetch_column("SELECT DISTINCT labels->>'database' FROM outbox_metrics()") == [shown_name]
    assert shown_name in db.fetch_column("SELECT database FROM outbox_workers")


def test_dropping_the_extensions_schema_frees_the_shared_entries(new_server):
    db = new_server({"outbox.publish": "off", "outbox.max_outboxes": 2}).create_database()
    for _ in range(20):
        assert [db.install().emit()] == db.fetch_column("SELECT id FROM outbox_log")
        db.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


def test_outbox_that_another_extensions_script_created_keeps_its_events_in_a_dump(server, cleanup):
    script = "SELECT outbox_create(), outbox_register_schema('Happened', '{}');"
    name = cleanup.enter_context(temporary_extension(script, server.installation))
    original, copy = server.create_database("original"), server.create_database("copy")
    original.execute(f"CREATE EXTENSION {name} CASCADE")
    event = original.emit()
    original.execute("SELECT outbox_register_schema('Happened', 'true')")

    server.run(
        "psql", "-X", "--set=ON_ERROR_STOP=1", copy.name, input=server.run("pg_dump", original.name).stdout
    )
    assert copy.fetch_column("SELECT id FROM outbox_log") == [event]
    assert copy.get_status()["state"] == "copied"
    assert copy.fetch_column("SELECT version FROM outbox_schemas") == [1, 2]
    copy.execute(f"DROP EXTENSION {name}; DROP EXTENSION outbox")
