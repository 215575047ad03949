"""A small value whose text is huge is refused before that text is built."""

import json
import re
from pathlib import Path

import pytest
from psycopg.errors import ProgramLimitExceeded

MB = 2**20
NUMBERS = "array_fill(1e131000, '{3000}')"
JSON_NUMBERS = "('[' || repeat('1e131000, ', 3000) || '1]')::jsonb"
HEADERS = "'{" + ", ".join(f'"{number}": 1e131000' for number in range(3000)) + "}'"
CONTROL_CHARACTERS = "repeat(chr(1), 20000000)"


def read_peak_memory(db):
    status = Path(f"/proc/{db.fetch_value('SELECT pg_backend_pid()')}/status").read_text()
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", status)
    return int(kilobytes) * 1024


def assert_refused_early(db, statement):
    db.disconnect()
    initial_peak = read_peak_memory(db)
    with pytest.raises(ProgramLimitExceeded, match="event is too large"):
        db.execute(statement)
    assert read_peak_memory(db) - initial_peak < 100 * MB, statement[:100]


def test_arguments_of_an_emit(empty_db):
    db = empty_db.install(key_format="connect_json")
    for statement in [
        f"SELECT outbox_emit('order', 1, 'Happened', {JSON_NUMBERS})",
        f"SELECT outbox_emit('order', {JSON_NUMBERS}, 'Happened', '{{}}')",
        f"SELECT outbox_emit('order', {NUMBERS}, 'Happened', '{{}}')",
        f"SELECT outbox_emit('order', ROW(1, {JSON_NUMBERS}), 'Happened', '{{}}')",
        f"SELECT outbox_emit('order', {CONTROL_CHARACTERS}, 'Happened', '{{}}')",
        f"SELECT outbox_emit('order', 1, 'Happened', '{{}}', headers => {HEADERS})",
        f"INSERT INTO outbox_log (aggregate_type, event_type, payload) VALUES ('order', 'Happened', {JSON_NUMBERS})",
    ]:
        assert_refused_early(db, statement)


def test_columns_of_an_attached_table(empty_db):
    db = empty_db.install()
    db.execute("""
        CREATE TABLE events (id uuid DEFAULT gen_random_uuid(), aggregatetype text DEFAULT 'order', aggregateid text,
                             type text, payload jsonb DEFAULT '{}', document jsonb, documents jsonb[]);
        SELECT outbox_attach('events', '{"headers": ["document"], "envelope": ["documents"]}')""")
    for column, value in [
        ("payload", JSON_NUMBERS),
        ("document", JSON_NUMBERS),
        ("documents", "array_fill(to_jsonb(1e131000), '{3000}')"),
    ]:
        assert_refused_early(db, f"INSERT INTO events ({column}) VALUES ({value})")


def test_defaults_of_an_avro_schema(empty_db):
    db = empty_db.install()
    fields = [{"name": "text", "type": "string", "default": "x" * 10_000}]
    schema = {"type": "array", "items": {"type": "record", "name": "Item", "fields": fields}}
    db.execute("SELECT outbox_register_schema('Happened', %s, format => 'avro')", [json.dumps(schema)])
    db.execute("CREATE TABLE payloads AS SELECT ('[' || repeat('{}, ', 500000) || '{}]')::jsonb AS payload")
    assert_refused_early(db, "SELECT outbox_emit('order', 1, 'Happened', payload) FROM payloads")
