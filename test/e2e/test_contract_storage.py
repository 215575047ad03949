"""Contracts are part of the database's schema, not of its data."""

import json

import pytest
from avro_cases import encode, record
from psycopg import errors

from harness.storage import dump_schema, get_storage_prefix

LIST_SCHEMAS = (
    "SELECT event_type, version, active, format, compatibility, registry_id, schema FROM outbox_schemas"
)
LIST_CONTRACT_FUNCTIONS = "SELECT oid::regproc::text FROM pg_proc WHERE proname ~ '^o[0-9]+_schema_'"


def register_schema(db, event_type, schema):
    return db.fetch_value("SELECT outbox_register_schema(%s, %s::jsonb)", [event_type, json.dumps(schema)])


def run_migrations(db):
    db.install()
    register_schema(db, "Counted", {"type": "integer"})
    register_schema(db, "Counted", {"type": "number"})
    db.execute("SELECT outbox_retire_schema('Counted', 1)")
    db.execute(
        "SELECT outbox_register_schema('Paid', %s::jsonb, 'avro', 'full', 7)",
        [json.dumps(record(total="int"))],
    )
    return db


def run_script(db, script):
    db.server.run("psql", "-X", "--set=ON_ERROR_STOP=1", db.name, input=script)
    return db


def test_schema_only_dump_keeps_contracts(empty_db, server):
    source = run_migrations(empty_db)
    copy = run_script(server.create_database("copy"), dump_schema(source))

    assert copy.fetch_rows(LIST_SCHEMAS) == source.fetch_rows(LIST_SCHEMAS)
    assert set(copy.fetch_column("SELECT created_at FROM outbox_schemas")) == {None}
    assert encode(copy, {"total": 1}, "Paid") == b"\0\0\0\0\7\2"
    with pytest.raises(errors.CheckViolation):
        copy.emit(event_type="Counted")

    for db in (source, copy):
        assert register_schema(db, "Counted", {}) == 3
        db.execute("SELECT outbox_retire_schema('Counted', 2)")
    assert dump_schema(copy) == dump_schema(source)


def test_equal_migrations_give_equal_dumps_and_accept_a_data_only_restore(empty_db, server):
    source, copy = run_migrations(empty_db), run_migrations(server.create_database("copy"))
    assert dump_schema(copy) == dump_schema(source)

    event = source.emit(event_type="Counted", payload=1)
    run_script(copy, server.run("pg_dump", "--data-only", source.name).stdout)
    assert copy.fetch_column("SELECT id FROM outbox_log") == [event]
    assert copy.fetch_rows("TABLE outbox_schemas") == source.fetch_rows("TABLE outbox_schemas")
    assert None not in copy.fetch_column("SELECT created_at FROM outbox_schemas")


def test_any_characters_and_the_largest_schema_survive_a_dump(empty_db, server):
    text = "'); END; $$ $_$ \\ \\' \" @state %s :x -- /* \n\\q\n\t é 注文 😀"
    source = empty_db.install()
    session = source.connect(options="-c standard_conforming_strings=off")
    schemas = {text: {"const": text}, "x" * 1000: {"description": "é" * 2_000_000, "type": "null"}}
    for event_type, schema in schemas.items():
        register_schema(session, event_type, schema)
    copy = run_script(server.create_database("copy"), dump_schema(source))

    assert dict(copy.fetch_rows("SELECT event_type, schema FROM outbox_schemas")) == schemas
    copy.emit(event_type=text, payload=json.dumps(text))
    for event_type in schemas:
        with pytest.raises(errors.CheckViolation):
            copy.emit(event_type=event_type)


def test_event_types_with_the_same_checksum_have_separate_contracts(empty_db):
    db, first, second = empty_db.install(), "Typegjlnltg", "Typeyaydajr"
    register_schema(db, first, {"type": "integer"})
    db.emit(event_type=second, payload="true")
    assert register_schema(db, second, {"type": "string"}) == 1
    assert len({name.split("_schema_")[1][:8] for name in db.fetch_column(LIST_CONTRACT_FUNCTIONS)}) == 1

    db.emit(event_type=second, payload='"text"')
    db.execute("SELECT outbox_retire_schema(%s, 1)", [second])
    db.emit(event_type=second, payload="true")
    with pytest.raises(errors.CheckViolation):
        db.emit(event_type=first, payload='"text"')


@pytest.mark.parametrize("is_restored", [False, True], ids=["created", "restored"])
def test_dropping_the_outbox_drops_its_contracts(empty_db, server, is_restored):
    db = run_migrations(empty_db)
    if is_restored:
        db = run_script(server.create_database("copy"), dump_schema(db))
    assert len(db.fetch_column(LIST_CONTRACT_FUNCTIONS)) == 3
    db.execute("DROP FOREIGN TABLE outbox_log; SELECT outbox_create()")
    assert db.fetch_rows(LIST_SCHEMAS) == []


def test_clean_restore_drops_contracts_that_the_dump_lacks(empty_db, server, cleanup):
    db, dump = run_migrations(empty_db), server.directory / f"{empty_db.name}.dump"
    server.run("pg_dump", "--format=custom", "--file", dump, db.name)
    cleanup.callback(dump.unlink)
    expected = db.fetch_rows(LIST_SCHEMAS)
    register_schema(db, "Later", False)

    server.run("pg_restore", "--clean", "--exit-on-error", "--dbname", db.name, dump)
    assert db.fetch_rows(LIST_SCHEMAS) == expected
    db.emit(event_type="Later")


def test_owner_of_the_outbox_cannot_change_a_contract_by_ddl(empty_db):
    db = empty_db.install()
    db.execute("CREATE ROLE shop LOGIN; ALTER FOREIGN TABLE outbox_log OWNER TO shop")
    db.execute("CREATE SCHEMA shop AUTHORIZATION shop")
    owner = db.connect(user="shop")
    register_schema(owner, "Counted", {"type": "integer"})
    [function] = db.fetch_column(LIST_CONTRACT_FUNCTIONS)
    definition = db.fetch_value("SELECT pg_get_functiondef(%s::regproc)", [function])
    permissive = definition.replace('{"type": "integer"}', "{}")

    for statement in [f"DROP FUNCTION {function}", permissive, permissive.replace("_1()", "_2()")]:
        with pytest.raises(errors.InsufficientPrivilege):
            owner.execute(statement)
    owner.execute(permissive.replace("outbox_private.", "shop."))
    with pytest.raises(errors.CheckViolation):
        owner.emit(event_type="Counted")


def test_private_names_do_not_depend_on_the_encoding(empty_db, server):
    latin = server.create_database("latin", "TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    for db in empty_db, latin:
        db.execute("""CREATE EXTENSION outbox; SELECT outbox_create('"é"')""")
    assert get_storage_prefix(latin, '"é"') == get_storage_prefix(empty_db, '"é"')


def test_contract_does_not_pass_to_an_outbox_that_takes_its_prefix(empty_db, server):
    db = empty_db.install()
    db.execute("SELECT outbox_register_schema('Happened', 'false')")
    db.execute("ALTER FOREIGN TABLE outbox_log RENAME TO old_log; SELECT outbox_create()")
    copy = server.create_database("copy")
    dump = server.run("pg_dump", "--exclude-table=outbox_private.*", db.name).stdout
    server.run("psql", "-X", copy.name, input=dump)
    copy.execute("SELECT outbox_create()")
    copy.emit(event_type="Happened")
    assert copy.fetch_rows("SELECT * FROM outbox_schemas WHERE outbox = 'outbox_log'::regclass") == []
