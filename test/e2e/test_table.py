"""An outbox as a table, where SQL tests do not reach: with Kafka, a standby, other encodings, or no preload."""

import random
import uuid

import psycopg
import pytest

from harness.storage import list_private_tables

STORAGE = r"SELECT count(*) FROM pg_tables WHERE schemaname = 'outbox_private' AND tablename ~ '^o\d+_'"
EVENTS = "SELECT id, status, processed_at >= created_at, publish_attempts FROM outbox_log"


def test_status_follows_delivery_and_truncate_loses_nothing(db, kafka):
    kafka.create_topic("outbox.event.order")
    first = db.emit()
    db.wait_delivered()
    db.execute("SELECT outbox_pause()")
    db.wait_state("paused")
    second = db.emit()
    assert db.fetch_rows(EVENTS) == [(first, "delivered", True, 1), (second, "pending", None, 0)]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="1 undelivered event"):
        db.execute("TRUNCATE outbox_log")

    db.execute("SELECT outbox_resume()")
    db.wait_delivered()
    db.execute("TRUNCATE outbox_log")
    third = db.emit()
    db.wait_delivered()
    assert db.fetch_rows(EVENTS) == [(third, "delivered", True, 1)]
    assert kafka.read_ids("outbox.event.order", count=3) == [first, second, third]


def test_dead_letter_keeps_its_outbox_from_being_dropped(db, kafka):
    kafka.create_topic("outbox.event.order", config={"max.message.bytes": "1000"})
    dead = db.emit(payload=random.Random(1).randbytes(5000))
    db.wait_delivered()
    assert db.fetch_column("SELECT id FROM outbox_log WHERE status = 'dead'") == [dead]
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="1 undelivered event"):
        db.execute("SELECT outbox_drop('outbox_log')")


def test_standby_shows_events_and_refuses_new_ones(new_server):
    primary = new_server()
    db = primary.create_database().install()
    events = [db.emit(), db.emit()]
    standby = primary.start_standby()
    standby.catch_up(primary)

    replica = standby.get_database(db.name)
    assert (
        replica.fetch_column("SELECT id FROM outbox_log WHERE created_at <= now() AND status = 'pending'")
        == events
    )
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction, match="Connect to the primary"):
        replica.emit()


def test_without_the_preload_an_outbox_can_be_read_and_dropped(new_server):
    server = new_server()
    db = server.create_database().install()
    event = db.emit()
    server.configure({"shared_preload_libraries": ""})
    server.restart()

    assert db.fetch_column("SELECT id FROM outbox_log WHERE created_at <= now()") == [event]
    for statement in [
        "SELECT outbox_emit('order', 1, 'Placed', '{}')",
        "INSERT INTO outbox_log (aggregate_type, payload) VALUES ('order', '{}')",
        "TRUNCATE outbox_log",
        "SELECT outbox_create('other')",
        "SELECT outbox_alter('{}')",
    ]:
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="shared_preload_libraries"):
            db.execute(statement)
    db.execute("DROP FOREIGN TABLE outbox_log")
    assert db.fetch_value(STORAGE) == 0


@pytest.mark.parametrize(
    "drop", ["DROP FOREIGN TABLE shop.events", "DROP SCHEMA shop CASCADE", "DROP OWNED BY shopkeeper"]
)
@pytest.mark.parametrize("part", ["--schema-only", "--section=pre-data"])
def test_restored_outbox_takes_its_storage_along(bare_db, server, drop, part):
    bare_db.execute("CREATE SCHEMA shop; CREATE ROLE shopkeeper; SELECT outbox_create('shop.events')")
    bare_db.execute("ALTER FOREIGN TABLE shop.events OWNER TO shopkeeper")
    copy = server.create_database("copy")
    server.run(
        "psql", "-X", "--set=ON_ERROR_STOP=1", "copy", input=server.run("pg_dump", part, bare_db.name).stdout
    )

    assert copy.fetch_value(STORAGE) > 0
    copy.execute(drop)
    assert copy.fetch_value(STORAGE) == 0


def test_ddl_that_concerns_no_outbox_can_be_prepared(bare_db):
    bare_db.create_outbox()
    bare_db.execute("""
        BEGIN;
        CREATE ROLE reader; CREATE ROLE writer; GRANT reader TO writer;
        CREATE SCHEMA shop; CREATE TABLE shop.orders (); ALTER TABLE shop.orders OWNER TO reader;
        ALTER SCHEMA shop RENAME TO store; REASSIGN OWNED BY reader TO writer; DROP OWNED BY writer;
        CREATE FOREIGN DATA WRAPPER other; CREATE SERVER other FOREIGN DATA WRAPPER other;
        GRANT USAGE ON FOREIGN SERVER other TO reader; DROP SERVER other;
        PREPARE TRANSACTION 'ddl'
    """)
    assert bare_db.fetch_column("SELECT gid FROM pg_prepared_xacts") == ["ddl"]


@pytest.mark.parametrize("way", ["grant", "membership"])
def test_relay_notices_when_the_owner_may_use_the_cluster(db, kafka, way):
    kafka.create_topic("outbox.event.order")
    db.execute("CREATE ROLE shopkeeper; CREATE ROLE senders; GRANT USAGE ON FOREIGN SERVER kafka TO senders")
    db.execute("ALTER FOREIGN TABLE outbox_log OWNER TO shopkeeper")
    event = db.emit()
    db.wait_for("SELECT last_error IS NOT NULL FROM outbox_status")
    assert db.fetch_value("SELECT status FROM outbox_log") == "pending"

    privilege = "USAGE ON FOREIGN SERVER kafka" if way == "grant" else "senders"
    db.execute(f"GRANT {privilege} TO shopkeeper")
    assert kafka.read_ids("outbox.event.order", count=1) == [event]


def test_stored_event_has_the_same_bytes_on_every_architecture(empty_db):
    db = empty_db.install()
    event = db.emit("a", "k", "E", b"x" * 300, topic="t", headers={"h": "v"})
    fields = (
        b"\x01t" + b"\x01a" + b"\x01k" + b"\x01E" + b"\xac\x02" + b"x" * 300 + b"\x04\x01h\x02v" + b"\x04type"
    )
    body = uuid.UUID(event).bytes + b"\x02\x00\x00" + (0b1111111).to_bytes(2, "big") + fields
    stored = db.fetch_value(f"SELECT events FROM {list_private_tables(db, 'log')[0]}")
    assert stored == (4 + len(body)).to_bytes(4, "big") + body


def encoded_database(server, encoding):
    db = server.create_database("encoded", f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    session = db.connect(client_encoding="UTF8")
    session.execute("CREATE EXTENSION outbox; SELECT outbox_create()")
    return session


@pytest.mark.parametrize(
    ("encoding", "word"), [("UTF8", "café 🙂"), ("LATIN1", "café"), ("EUC_JP", "注文"), ("SQL_ASCII", "café")]
)
def test_text_is_stored_as_utf8_and_read_back_as_it_was(server, encoding, word):
    session = encoded_database(server, encoding)
    payload = f'["{word}"]'
    session.execute(
        "SELECT outbox_emit(%(w)s, %(w)s::text, %(w)s, %(p)s::jsonb, jsonb_build_object(%(w)s::text, %(w)s::text),"
        " topic => 't')",
        {"w": word, "p": payload},
    )
    session.execute("INSERT INTO outbox_log SELECT * FROM outbox_log")
    columns = "aggregate_type, aggregate_id, event_type, payload, payload_bytes, headers"
    assert session.fetch_rows(f"SELECT {columns} FROM outbox_log WHERE aggregate_id = %s", [word]) == 2 * [
        (word, word, word, [word], payload.encode(), {word: word})
    ]


def test_what_the_database_encoding_lacks_is_shown_as_bytes(server):
    session = encoded_database(server, "LATIN1")
    session.emit(key="注".encode(), payload='"注"'.encode())
    session.emit(key=None, payload=r'"\u6ce8"')
    assert session.fetch_rows("SELECT aggregate_id, payload, payload_bytes FROM outbox_log") == [
        (r"\xe6b3a8", None, '"注"'.encode()),
        (None, None, rb'"\u6ce8"'),
    ]


def test_text_of_no_known_encoding_is_refused(server):
    session = encoded_database(server, "SQL_ASCII")
    with pytest.raises(psycopg.errors.CharacterNotInRepertoire, match="outbox_emit_bytes"):
        session.execute(r"SELECT outbox_emit('order', E'caf\351'::text, 'Placed', '{}')")
