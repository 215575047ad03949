"""An event that breaks its type's contract never commits, whichever way it comes."""

import json

import psycopg
import pytest
from attached import refused
from avro_cases import decimal, decode, encode, record
from psycopg.errors import CheckViolation, IntegrityConstraintViolation

from harness import stage

ORDER = {"properties": {"total": {"type": "number", "minimum": 0}}, "required": ["total"]}
AVRO_ORDER = record(total="int")
GOOD, BAD = '{"total": 1}', '{"total": "secret"}'


@pytest.fixture
def local(empty_db):
    """An outbox without a cluster."""
    return empty_db.install()


def register(db, schema, event_type="Happened", **named):
    arguments = "".join(f", {name} => %s" for name in named)
    query = f"SELECT outbox_register_schema(%s, %s::jsonb{arguments})"
    return db.fetch_value(query, [event_type, json.dumps(schema), *named.values()])


def retire(db, version):
    db.execute("SELECT outbox_retire_schema('Happened', %s)", [version])


def version_of(db, payload=GOOD, **named):
    """Emit, and return the header schema_version."""
    event = db.emit(payload=payload, **named)
    return db.fetch_value("SELECT headers ->> 'schema_version' FROM outbox_log WHERE id = %s", [event])


def notices(session):
    heard = []
    session.add_notice_handler(
        lambda notice: heard.append(f"{notice.message_primary} {notice.message_detail}")
    )
    return heard


COLUMNS = "aggregate_type, aggregate_id, event_type"
ROUTES = {
    **{kind: f"SELECT outbox_emit('order', 1, 'Happened', %s::{kind})" for kind in ("jsonb", "json", "text")},
    "bytes": "SELECT outbox_emit_bytes('order', 1, 'Happened', convert_to(%s, 'UTF8'))",
    "insert": f"INSERT INTO outbox_log ({COLUMNS}, payload) VALUES ('order', 1, 'Happened', %s)",
    "insert bytes": f"""INSERT INTO outbox_log ({COLUMNS}, payload_bytes)
                        VALUES ('order', 1, 'Happened', convert_to(%s, 'UTF8'))""",
    "copy": f"COPY outbox_log ({COLUMNS}, payload) FROM STDIN",
    "attached": "INSERT INTO attached VALUES ('order', 1, 'Happened', %s)",
    "attached text": "INSERT INTO attached_text VALUES ('order', 1, 'Happened', %s)",
    "attached copy": "COPY attached FROM STDIN",
}


def send(db, statement, payload):
    if not statement.startswith("COPY"):
        db.execute(statement, [payload])
        return
    with db.connect() as session, session.cursor().copy(statement) as copy:
        copy.write_row(["order", 1, "Happened", payload])


@pytest.mark.parametrize("schema_format", ["json", "avro"])
def test_every_route_is_checked(db, kafka, schema_format):
    kafka.create_topic("outbox.event.order")
    for table, kind in (("attached", "jsonb"), ("attached_text", "text")):
        db.execute(
            f"CREATE TABLE {table} (aggregate_type text, aggregate_id text, event_type text, payload {kind})"
        )
        db.execute("SELECT outbox_attach(%s)", [table])
    register(db, ORDER if schema_format == "json" else AVRO_ORDER, format=schema_format)

    for route, statement in ROUTES.items():
        with pytest.raises(CheckViolation, match='At "/total"') as caught:
            print("accepted:", route, send(db, statement, BAD))
        assert "secret" not in str(caught.value).partition("CONTEXT:  COPY")[0], route
        send(db, statement, GOOD)

    assert db.fetch_value("SELECT count(*) FROM outbox_log") == len(ROUTES)
    for sent in kafka.read_records("outbox.event.order", count=len(ROUTES)):
        assert sent.headers["schema_version"] == b"1"
        assert (json.loads(sent.value) if schema_format == "json" else decode(AVRO_ORDER, sent.value)) == {
            "total": 1
        }


def test_a_contract_binds_only_its_own_event_type_and_outbox(local):
    local.create_outbox(name="other")
    register(local, ORDER)
    assert version_of(local, BAD, event_type="happened") is None
    local.emit(payload=BAD, outbox="other")
    with pytest.raises(CheckViolation):
        local.emit(payload=BAD)


def test_the_newest_version_that_accepts_a_payload_is_named(local):
    assert register(local, ORDER) == 1
    assert register(local, ORDER | {"required": ["total", "currency"]}, compatibility="forward") == 2
    assert version_of(local, {"total": 1, "currency": "EUR"}) == "2"
    assert version_of(local) == "1"
    with pytest.raises(CheckViolation, match=r"version 2 [^$]* No older active version"):
        local.emit(payload=BAD)

    retire(local, 1)
    with pytest.raises(CheckViolation, match='"currency"'):
        local.emit(payload=GOOD)
    retire(local, 2)
    assert version_of(local, BAD) is None


def test_a_given_version_header_is_replaced_and_the_others_are_kept(local):
    register(local, ORDER)
    local.emit(payload=GOOD, headers={"schema_version": "7", "a": None, "tenant": "x"})
    assert local.fetch_value("SELECT headers FROM outbox_log") == {
        "schema_version": "1",
        "a": None,
        "tenant": "x",
    }


def test_a_migration_can_be_repeated(local):
    wider = ORDER | {"required": []}
    for _ in range(2):
        assert [register(local, ORDER), register(local, wider)] == [1, 2]
        retire(local, 1)
        retire(local, 1)
        assert local.fetch_rows("SELECT version, active FROM outbox_schemas") == [(1, False), (2, True)]
    actions = local.fetch_column("SELECT action FROM outbox_history WHERE action LIKE '%schema' ORDER BY at")
    assert actions == [f"{verb}_schema" for verb in ("register", "register", "retire", "register", "retire")]


def test_another_registry_id_is_another_version(local):
    ids = [7, 8, 7]
    assert [register(local, AVRO_ORDER, format="avro", registry_id=each) for each in ids] == [1, 2, 1]


NEXT_AVRO_ORDER = record(total="int", count=("int", 1))


@pytest.mark.parametrize("retired", [False, True], ids=["active", "retired"])
@pytest.mark.parametrize(("old_id", "new_id"), [(7, None), (None, 7)])
def test_confluent_framing_changes_only_without_compatibility(local, old_id, new_id, retired):
    register(local, AVRO_ORDER, format="avro", registry_id=old_id)
    if retired:
        retire(local, 1)
    for compatibility in "backward", "forward", "full":
        with refused(IntegrityConstraintViolation, "version 1", "framing"):
            register(local, NEXT_AVRO_ORDER, format="avro", registry_id=new_id, compatibility=compatibility)
    assert register(local, NEXT_AVRO_ORDER, format="avro", registry_id=new_id, compatibility="none") == 2

    retire(local, 1)
    assert register(local, record(total="int", n=("int", 0)), format="avro", registry_id=new_id and 8) == 3


JSON_CONTRACT = {"schema": ORDER}
AVRO_CONTRACT = {"schema": AVRO_ORDER, "format": "avro"}
FORMAT_CHANGES = {
    "framed Avro to JSON": (AVRO_CONTRACT | {"registry_id": 7}, JSON_CONTRACT),
    "Avro to JSON": (AVRO_CONTRACT, JSON_CONTRACT),
    "JSON to Avro": (JSON_CONTRACT, AVRO_CONTRACT),
}


@pytest.mark.parametrize("change", FORMAT_CHANGES)
def test_format_of_a_retired_contract_changes_only_without_compatibility(local, change):
    old, new = FORMAT_CHANGES[change]
    register(local, **old)
    retire(local, 1)
    assert version_of(local, BAD) is None
    for compatibility in "backward", "forward", "full":
        with refused(IntegrityConstraintViolation, "version 1", "Avro"):
            register(local, **new, compatibility=compatibility)
    assert register(local, **new, compatibility="none") == 2

    retire(local, 2)
    assert register(local, **new) == 2


def test_a_registry_id_stands_for_one_schema(local):
    register(local, AVRO_ORDER, format="avro", registry_id=7)
    assert register(local, AVRO_ORDER, "Same", format="avro", registry_id=7) == 1
    for event_type in "Happened", "Other":
        with refused(IntegrityConstraintViolation, "registry_id 7", '"Happened"'):
            register(local, NEXT_AVRO_ORDER, event_type, format="avro", registry_id=7)
    assert register(local, NEXT_AVRO_ORDER, format="avro", registry_id=7, compatibility="none") == 2


def test_versions_that_1_0_accepted_still_emit(release_1_0, new_server):
    server = new_server(installation=release_1_0)
    db = server.create_database().install()
    register(db, record(total="string"), format="avro", registry_id=7)
    register(db, record(total=decimal(4, 2)), format="avro")

    server.installation = stage()
    server.restart()
    db.execute("ALTER EXTENSION outbox UPDATE")
    assert register(db, record(total=decimal(4, 2)), format="avro") == 2
    assert [encode(db, {"total": total}) for total in (9.9, "x")] == [b"\4\3\xde", b"\0\0\0\0\7\2x"]


def test_every_active_version_is_compared(local):
    register(local, {"type": "string"})
    register(local, {"type": "integer"}, compatibility="none")
    with pytest.raises(IntegrityConstraintViolation, match="not backward compatible with version 1"):
        register(local, {"type": "number"})
    retire(local, 1)
    assert register(local, {"type": "number"}) == 3
    with pytest.raises(IntegrityConstraintViolation, match="one is an Avro schema"):
        register(local, "double", format="avro")


def test_registration_rolls_back(local):
    session = local.connect()
    with session.transaction():
        assert version_of(session) is None
        with session.transaction(force_rollback=True):
            register(session, ORDER)
            assert version_of(session) == "1"
        assert version_of(session, BAD) is None
    assert local.fetch_rows("SELECT FROM outbox_schemas") == []


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE"])
def test_an_open_transaction_follows_a_change_once_it_commits(local, isolation):
    emitter, migration = local.connect(), local.connect(autocommit=False)
    emitter.execute(f"BEGIN ISOLATION LEVEL {isolation}")
    emitter.emit(payload=BAD)
    register(migration, ORDER)
    emitter.emit(payload=BAD)
    migration.commit()
    with pytest.raises(CheckViolation):
        emitter.emit(payload=BAD)


def test_concurrent_registrations_are_compared_with_each_other(local, background):
    first, second = local.connect(autocommit=False), local.connect()
    second.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    register(first, {"type": "string"})
    waiting = background(register, second, {"type": "integer"})
    local.wait_for("SELECT true FROM pg_locks WHERE NOT granted")
    first.commit()
    with pytest.raises(IntegrityConstraintViolation):
        waiting.result()


def test_the_setting_validate(local):
    register(local, ORDER)
    session = local.connect()
    heard = notices(session)
    local.alter_outbox(validate="warn")
    assert [version_of(session), version_of(session, BAD, headers={"schema_version": "1"})] == ["1", None]
    local.alter_outbox(validate="off")
    assert [version_of(session), version_of(session, BAD)] == [None, None]
    [warning] = heard
    assert 'At "/total"' in warning and "secret" not in warning


@pytest.mark.parametrize("validate", ["warn", "off"])
def test_json_never_goes_in_place_of_avro(local, validate):
    local.alter_outbox(validate=validate)
    register(local, AVRO_ORDER, format="avro")
    with pytest.raises(CheckViolation, match="whatever the setting"):
        local.emit(payload=BAD)
    assert local.fetch_value("SELECT value FROM outbox_preview(%s)", [local.emit(payload=GOOD)]) == b"\2"


def test_a_payload_without_a_jsonb_form_is_a_violation(local):
    register(local, True)
    deep = b"[" * 400000 + b"]" * 400000
    for payload in (b"secret", b"", b"{}\0secret", b'"\xffsecret"', b'"secret\\u0000"', b"1e999999", deep):
        with pytest.raises(CheckViolation, match="not JSON") as caught:
            local.emit(payload=payload)
        assert "secret" not in str(caught.value)


def test_text_is_sent_as_written_and_a_tombstone_is_not_checked(local):
    local.alter_outbox(tombstones=True)
    register(local, ORDER)
    local.execute(ROUTES["text"], ['{ "total":1e0 }'])
    local.emit(payload=None)
    assert local.fetch_column("SELECT payload_bytes FROM outbox_log") == [b'{ "total":1e0 }', None]


@pytest.mark.parametrize("schema_format", ["json", "avro"])
def test_neither_a_null_payload_nor_a_padded_type_evades_a_contract(local, schema_format):
    register(local, ORDER if schema_format == "json" else AVRO_ORDER, format=schema_format)
    local.execute("""CREATE TABLE attached (aggregate_type text, aggregate_id text, event_type text, payload jsonb);
                     CREATE TABLE padded (LIKE attached); ALTER TABLE padded ALTER event_type TYPE char(20);
                     SELECT outbox_attach('attached'), outbox_attach('padded')""")
    for route in "attached", "bytes":
        with pytest.raises(CheckViolation, match="tombstones"):
            local.execute(ROUTES[route], [None])
    with pytest.raises(CheckViolation, match="/total"):
        local.execute(ROUTES["attached"].replace("attached", "padded"), [BAD])


def test_a_payload_that_cannot_be_checked_does_not_pass(local):
    register(local, {"not": {"pattern": "^(a+)+$"}})
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="cannot be checked against version 1"):
        local.emit(payload=json.dumps("a" * 60 + "!"))


def test_arguments_as_people_type_them(local):
    register(local, AVRO_ORDER, " Happened\n", format=" AVRO", compatibility="FULL_TRANSITIVE")
    register(local, ORDER, "Other", format=None, compatibility=None)
    assert local.fetch_rows("SELECT event_type, format, compatibility FROM outbox_schemas") == [
        ("Happened", "avro", "full"),
        ("Other", "json", "backward"),
    ]


def test_bad_arguments_get_a_hint(local):
    for call, sqlstate in {
        "register_schema(NULL, '{}')": "22004",
        "register_schema('A', NULL)": "22004",
        "register_schema(' ', '{}')": "22023",
        "register_schema(repeat('x', 1001), '{}')": "22023",
        "register_schema('A', '{}', 'protobuf')": "22023",
        "register_schema('A', '{}', compatibility => 'sideways')": "22023",
        "register_schema('A', '{}', registry_id => 1)": "22023",
        """register_schema('A', '"int"', 'avro', registry_id => -1)""": "22023",
        "retire_schema('A', NULL)": "22004",
        "retire_schema('A', 1)": "42704",
    }.items():
        with pytest.raises(psycopg.Error) as caught:
            local.execute(f"SELECT outbox_{call}")
        assert caught.value.sqlstate == sqlstate and caught.value.diag.message_hint, call


def test_a_keyword_that_checks_nothing_gets_a_warning(local):
    session = local.connect()
    heard = notices(session)
    register(session, ORDER | {"title": "Order", "x-owner": "sales"})
    register(session, {"requried": ["id"], "items": {"id": {"type": "integer"}}}, "Other")
    [warning] = heard
    assert warning.endswith('Ignored: "#/items/id", "#/requried".')


def test_a_contract_binds_all_but_only_the_owner_changes_it(local):
    local.execute(
        """CREATE ROLE shop LOGIN; CREATE ROLE orm LOGIN; CREATE ROLE stranger LOGIN;
           CREATE ROLE monitor LOGIN IN ROLE pg_monitor;
           ALTER TABLE outbox_log OWNER TO shop; GRANT INSERT ON outbox_log TO orm"""
    )
    sessions = {role: local.connect(user=role) for role in ("shop", "orm", "monitor", "stranger")}
    register(sessions["shop"], ORDER)
    assert [len(each.fetch_rows("SELECT FROM outbox_schemas")) for each in sessions.values()] == [1, 0, 1, 0]
    with pytest.raises(CheckViolation):
        sessions["orm"].emit(payload=BAD)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        register(sessions["orm"], True)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        retire(sessions["orm"], 1)


def test_event_types_and_payloads_in_another_encoding(server):
    db = server.create_database("latin", "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0").install()
    register(db, {"items": {"const": "é"}}, "Créé")
    assert version_of(db, '["é"]'.encode(), event_type="Créé") == "1"
    for payload in ('["e"]', '["€"]'.encode()):
        with pytest.raises(CheckViolation, match='"Créé"'):
            db.emit(event_type="Créé", payload=payload)


def test_changes_do_not_pile_up_in_a_session(local):
    size = """SELECT count(*), sum(total_bytes) FROM pg_backend_memory_contexts
              WHERE name IN ('contract', 'outbox contracts')"""
    sizes = []
    for _ in range(20):
        register(local, ORDER)
        local.emit(payload=GOOD)
        sizes += local.fetch_rows(size)
        retire(local, 1)
    assert sizes[-1] == sizes[0] and sizes[0][0] > 0
