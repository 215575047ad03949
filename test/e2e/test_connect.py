"""Configuring a cluster: what is accepted, who may do it, and where secrets may go. Nothing here connects."""

import json
import random
import re

import psycopg
import pytest
from psycopg import errors
from psycopg.types.json import Jsonb

from harness.cache import CHECKOUT
from harness.processes import LOOPBACK, find_free_port

SECRET = "hunter2hunter2"
LOGIN = {
    "security.protocol": "sasl_ssl",
    "sasl.mechanism": "PLAIN",
    "sasl.username": "relay",
    "sasl.password": SECRET,
}
BROKERS = f"{LOOPBACK}:{find_free_port()}"


@pytest.fixture
def db(empty_db):
    empty_db.execute("CREATE EXTENSION outbox")
    return empty_db


def connect(session, options, brokers=BROKERS):
    session.execute("SELECT outbox_connect(%s, %s)", [brokers, Jsonb(options)])


def fetch_cluster_options(session):
    return session.fetch_value("SELECT options FROM outbox_clusters")


def test_properties_are_accepted_in_any_spelling(db):
    input_options = {
        " Security.Protocol ": "SASL-SSL ",
        "sasl.mechanisms": "scram_sha_512",
        "SASL_USERNAME": "relay ",
        "sasl.password": " with spaces \r\n",
        "socket.keepalive.enable": "on",
        "enable.ssl.certificate.verification": True,
        "linger.ms": " 2.50",
        "batch.size": "016384",
        "compression.codec": "ZSTD",
        "ssl.endpoint.identification.algorithm": "",
    }
    connect(db, input_options, f' "SASL_SSL://{BROKERS}/", localhost; [::1]:9093,')

    assert db.fetch_value("SELECT brokers FROM outbox_clusters") == f"{BROKERS},localhost:9092,[::1]:9093"
    assert fetch_cluster_options(db) == {
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "********",
        "sasl.password": "********",
        "socket.keepalive.enable": "true",
        "enable.ssl.certificate.verification": "true",
        "linger.ms": "2.5",
        "batch.size": "16384",
        "compression.type": "zstd",
        "ssl.endpoint.identification.algorithm": "none",
    }
    secrets = db.fetch_value("SELECT umoptions FROM pg_user_mapping")
    assert sorted(secrets) == ["sasl.password= with spaces ", "sasl.username=relay"]


def test_brokers_may_be_an_array(db):
    for input_options in [[BROKERS, "[::1]"], f"{{{BROKERS},[::1]}}", f"{BROKERS}\r\n[::1]"]:
        connect(db, {"bootstrap.servers": input_options}, brokers=None)
        assert db.fetch_value("SELECT brokers FROM outbox_clusters") == f"{BROKERS},[::1]:9092"


@pytest.mark.parametrize(
    ("template", "protocol"),
    [
        ("SSL://{0}", "ssl"),
        ("sasl-ssl://{0}/", "sasl_ssl"),
        ("SASL_PLAINTEXT://{0}", "sasl_plaintext"),
        ("PLAINTEXT_HOST://{0}", "plaintext"),
        ("kafka+ssl://{0},kafka+ssl://{0}", "ssl"),
        ("{0}, tls://{0}", "ssl"),
        ('["https://{0}"]', "ssl"),
        ("EXTERNAL_SSL://{0}", "ssl"),
        ("kafka://{0}", None),
    ],
)
def test_scheme_of_a_broker_sets_the_protocol(db, template, protocol):
    connect(db, {}, template.format(BROKERS))
    assert fetch_cluster_options(db).get("security.protocol") == protocol

    db.execute("SELECT outbox_disconnect()")
    connect(db, {"metadata.broker.list": template.format(BROKERS)}, brokers=None)
    assert fetch_cluster_options(db).get("security.protocol") == protocol


def test_scheme_that_conflicts_or_is_unclear_is_refused(db):
    for brokers, options, message in [
        (f"SSL://{BROKERS}", {"security.protocol": "plaintext"}, "conflicts"),
        (f"SSL://{BROKERS}", {"security.protocol": "sasl_ssl"}, "conflicts"),
        (f"tls://{BROKERS}", {"security.protocol": "sasl_plaintext"}, "conflicts"),
        (f"PLAINTEXT://{BROKERS},SSL://{BROKERS}", {}, "conflicts"),
        (f"PLAINTEXT://{BROKERS}", {"bootstrap.servers": f"SSL://{BROKERS}"}, "conflicts"),
        (f"SSL://{BROKERS}", {"security.protocol": None}, "needs a value"),
        (f"SLL://{BROKERS}", {}, "needs a value"),
        (f"SASL://{BROKERS}", {}, "needs a value"),
        (f"SSL {BROKERS}", {}, "name of a protocol"),
        (f"{BROKERS}|SSL://{BROKERS}", {}, "invalid scheme"),
        (f"SSL://{BROKERS}", {"sasl.username": "relay"}, "no effect"),
        (BROKERS, {"security.protocol": "sasl_plaintext", "ssl.ca.location": "ca.pem"}, "no effect"),
    ]:
        with pytest.raises(errors.InvalidParameterValue, match=message):
            connect(db, options, brokers)

    connect(db, {"security.protocol": "sasl_ssl"}, f"EXTERNAL://{BROKERS}")
    assert fetch_cluster_options(db) == {"security.protocol": "sasl_ssl"}


def test_scheme_adds_tls_to_a_stored_protocol_but_never_removes_it(db):
    connect(db, {}, f"PLAINTEXT://{BROKERS}")
    with pytest.raises(errors.InvalidParameterValue, match="no effect"):
        connect(db, {"ssl.ca.location": "ca.pem"})
    connect(db, {}, f"SSL://{BROKERS}")
    connect(db, {})
    with pytest.raises(errors.InvalidParameterValue, match="conflicts"):
        connect(db, {}, f"PLAINTEXT://{BROKERS}")
    assert fetch_cluster_options(db) == {"security.protocol": "ssl"}


def test_hint_for_a_scheme_in_ddl_keeps_the_protocol(db):
    connect(db, {})
    with pytest.raises(errors.InvalidParameterValue) as raised:
        db.execute(f"ALTER SERVER kafka OPTIONS (SET \"bootstrap.servers\" 'SSL://{BROKERS}')")
    assert "security.protocol" in raised.value.diag.message_hint


def test_durations_that_cannot_work_are_refused(db):
    connect(db, {"reconnect.backoff.max.ms": 500, "transaction.timeout.ms": 5000})
    for options, message in [
        ({"reconnect.backoff.ms": 1000}, "must not exceed"),
        ({"socket.timeout.ms": 60_000}, "must not exceed"),
        ({"linger.ms": 6000}, "must not exceed"),
        ({"linger.ms": 60_000, "transaction.timeout.ms": None}, "stalled"),
    ]:
        with pytest.raises(errors.InvalidParameterValue, match=message):
            connect(db, options)


def test_incomplete_login_is_reported_at_once(db):
    session, warnings = db.connect(), []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    connect(session, {**LOGIN, "sasl.password": None})
    connect(session, {"sasl.password": SECRET})
    assert warnings == ["PLAIN needs sasl.password.file, which is not set"]


def test_mistyped_cluster_name_defines_no_second_cluster(db):
    connect(db, {})
    db.execute("SELECT outbox_connect(%s, cluster => 'kafka ')", [BROKERS])
    with pytest.raises(errors.DuplicateObject, match="only in case"):
        db.execute("SELECT outbox_connect(%s, cluster => 'Kafka')", [BROKERS])
    assert db.fetch_column("SELECT cluster FROM outbox_clusters") == ["kafka"]


def test_spaces_of_pasted_text_are_spaces(db):
    db.create_outbox(retention="7\u00a0days", max_size="\ufeff1\u202fGB", cluster="other\u200b")
    options = db.fetch_value("SELECT ftoptions FROM pg_foreign_table")
    assert {"retention=7 days", "max_size=1 GB", "cluster=other"} <= set(options)

    connect(db, {"client.id\u00a0": "\u3000voilà\u00a0"}, f"{BROKERS},\u00a0localhost")
    assert fetch_cluster_options(db) == {"client.id": "voilà"}


def test_connecting_again_merges_and_null_removes(db):
    connect(db, {**LOGIN, "client.id": "shop", "linger.ms": 5})
    connect(db, {"client.id": None, "linger.ms": 7, "batch.size": None}, brokers=None)
    assert db.fetch_value("SELECT brokers FROM outbox_clusters") == BROKERS
    assert set(fetch_cluster_options(db)) == {*LOGIN, "linger.ms"}
    assert fetch_cluster_options(db)["linger.ms"] == "7"


def test_password_file_replaces_the_typed_password_and_is_checked(db):
    connect(db, LOGIN)
    session, warnings = db.connect(), []
    session.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    connect(session, {"sasl.password.file": "absent"})
    assert warnings == ['could not read sasl.password.file "absent": No such file or directory']
    assert SECRET not in db.server.run("pg_dump", db.name).stdout


def test_bad_input_is_refused_with_a_hint(db):
    for options, expected_hint in [
        ({"acks": 1}, "no event is lost"),
        ({"plugin.library.paths": "absent"}, "outside code"),
        ({"sasl.kerberos.kinit.cmd": "true"}, "Kerberos ticket"),
        ({"test.mock.num.brokers": 1}, "lists the properties"),
        ({"sasl.jaas.config": "x"}, "Java client"),
        ({"sasl.pasword": "x"}, '"sasl.password"'),
        ({"linger.ms": "5s"}, "without a unit"),
        ({"batch.size": 1.5}, "whole number"),
        ({"batch.size": 0}, "lists the values"),
        ({"security.protocol": "tls"}, "lists the values"),
        ({"sasl.mechanism": "AWS_MSK_IAM"}, "Use PLAIN"),
        ({"client.id": " "}, "JSON null"),
        ({"bootstrap.servers": "localhost"}, "once"),
        ({"sasl.password": "x", "sasl.password.file": "y"}, "only the file"),
        (json.dumps({"client.id": "x"}), "only once"),
    ]:
        with pytest.raises(errors.InvalidParameterValue) as raised:
            connect(db, options)
        assert expected_hint in raised.value.diag.message_hint, options
    for brokers in [None, "", "9092", "localhost:0", "localhost:kafka", "[::1", "me:pw@localhost"]:
        with pytest.raises(errors.InvalidParameterValue, match="brokers"):
            connect(db, {}, brokers)
    assert db.fetch_rows("SELECT * FROM outbox_clusters") == []


def test_disconnect_drops_the_secrets_and_keeps_other_servers(db):
    connect(db, LOGIN)
    db.execute("SELECT outbox_disconnect()")
    assert db.fetch_rows("SELECT * FROM pg_user_mapping") == []

    db.execute("CREATE FOREIGN DATA WRAPPER other; CREATE SERVER kafka FOREIGN DATA WRAPPER other")
    with pytest.raises(errors.UndefinedObject):
        db.execute("SELECT outbox_disconnect()")
    with pytest.raises(errors.WrongObjectType):
        connect(db, {})


def test_two_migrations_can_connect_at_once(db, background):
    first = db.connect(autocommit=False)
    connect(first, {"client.id": "first"})
    second = background(connect, db.connect(), {"linger.ms": 1})
    db.wait_for("SELECT count(*) FROM pg_locks WHERE NOT granted")
    first.commit()
    second.result()
    assert fetch_cluster_options(db) == {"client.id": "first", "linger.ms": "1"}


def test_ddl_obeys_the_same_rules(db):
    connect(db, LOGIN)
    db.execute("CREATE ROLE app")
    for statement, message in [
        ("ALTER SERVER kafka OPTIONS (acks '1')", "not supported"),
        ("ALTER SERVER kafka OPTIONS (\"ssl.key.password\" 'x')", "is secret"),
        ("ALTER SERVER kafka OPTIONS (\"compression.codec\" 'LZ4')", "standard spelling"),
        ("ALTER USER MAPPING FOR PUBLIC SERVER kafka OPTIONS (\"client.id\" 'x')", "foreign server"),
        ("ALTER FOREIGN DATA WRAPPER outbox_kafka OPTIONS (\"client.id\" 'x')", "foreign server"),
        ("CREATE USER MAPPING FOR app SERVER kafka", "only for PUBLIC"),
        ("ALTER SERVER kafka OWNER TO app", "must be a superuser"),
        ("CREATE FOREIGN TABLE topic () SERVER kafka", "no foreign tables"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            db.execute(statement)
    db.execute("ALTER SERVER kafka OPTIONS (\"compression.type\" 'gzip')")
    assert fetch_cluster_options(db)["compression.type"] == "gzip"


def test_former_superuser_with_usage_can_neither_configure_nor_read_secrets(db):
    db.execute("CREATE ROLE app LOGIN SUPERUSER")
    app = db.connect(user="app")
    connect(app, LOGIN)
    db.execute("ALTER ROLE app NOSUPERUSER; GRANT pg_monitor TO app")
    db.execute("GRANT USAGE ON FOREIGN SERVER kafka TO app")
    db.execute("GRANT USAGE ON FOREIGN DATA WRAPPER outbox_kafka TO app")

    for statement in [
        'SELECT outbox_connect(options => \'{"client.id": "x"}\')',
        "SELECT outbox_disconnect()",
        "CREATE SERVER mine FOREIGN DATA WRAPPER outbox_kafka",
        "ALTER SERVER kafka OPTIONS (\"client.id\" 'x')",
        "CREATE USER MAPPING FOR app SERVER kafka",
        "DROP USER MAPPING FOR PUBLIC SERVER kafka",
        "DROP SERVER kafka CASCADE",
    ]:
        with pytest.raises(errors.InsufficientPrivilege):
            app.execute(statement)

    assert SECRET in str(db.fetch_rows("SELECT * FROM pg_user_mappings"))
    for view in [
        "outbox_clusters",
        "pg_user_mappings",
        "pg_foreign_server",
        "information_schema.user_mapping_options",
    ]:
        assert SECRET not in str(app.fetch_rows(f"SELECT * FROM {view}"))


def test_reader_of_all_data_sees_only_the_secrets_that_are_not_in_files(db):
    db.execute("CREATE ROLE analyst LOGIN IN ROLE pg_read_all_data")
    analyst = db.connect(user="analyst")
    secrets = dict.fromkeys(["sasl.password", "ssl.key.password", "ssl.keystore.password"], SECRET)
    connect(db, LOGIN | secrets)
    assert str(analyst.fetch_rows("SELECT umoptions FROM pg_user_mapping")).count(SECRET) == len(secrets)

    connect(db, {f"{name}.file": "secret" for name in secrets})
    assert analyst.fetch_column("SELECT umoptions FROM pg_user_mapping") == [["sasl.username=relay"]]


@pytest.mark.parametrize("user", ["postgres", "app"])
def test_every_error_is_logged_without_the_password(db, user):
    connect(db, {})
    db.execute(
        "CREATE FUNCTION set_up(password text) RETURNS void LANGUAGE sql"
        " AS $$ SELECT outbox_connect('', jsonb_build_object('sasl.password', password)) $$"
    )
    db.execute(
        "CREATE FUNCTION set_up_dynamically(password text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN"
        " EXECUTE format('SELECT outbox_connect(NULL, %L)', '{\"sasl.password\": ' || password || '}'); END $$"
    )
    db.execute("CREATE ROLE app LOGIN")
    session = db.connect(user=user)
    session.execute("SET log_parameter_max_length_on_error = -1")
    member = f'"sasl.password": "{SECRET}"'
    for statement, params in [
        (f"SELECT outbox_connect(NULL, '{{{member}, \"acks\": 1}}')", None),
        (f"SELECT outbox_connect(NULL, '{{{member},}}')", None),
        (f"SELECT outbox_connect(NULL, '{{\"sasl.password\": {SECRET}}}')", None),
        (f"SELECT outbox_connect(NULL, '{{{member}}})", None),
        (f"SELECT outbox_conect(NULL, '{{{member}}}')", None),
        (f"SELECT outbox_connect(NULL, '{{\"sasl.password={SECRET}\": 1}}')", None),
        (f"SELECT outbox_connect('me:{SECRET}@localhost')", None),
        (f"SELECT outbox_connect('{{{member}}}')", None),
        (f"DO $$ BEGIN PERFORM outbox_connect(option => '{{{member}}}'); END $$", None),
        (f"ALTER SERVER kafka OPTIONS (\"sasl.password\" '{SECRET}')", None),
        (f"ALTER USER MAPPING FOR PUBLIC SERVER kafka OPTIONS (SET \"sasl.password\" '{SECRET}')", None),
        (f"SELECT set_up('{SECRET}')", None),
        (f"SELECT set_up_dynamically('{SECRET}')", None),
        (f'SELECT OUTBOX_CONNECT(NULL, \'{{"password": "{SECRET}",}}\')', None),
        (f'SELECT \'{{"SASL_PASSWORD": "{SECRET}",}}\'::jsonb', None),
        (f'SELECT outbox_connect(NULL, \'{{"sasl.password": "it\'s {SECRET}"}}\')', None),
        (f"SELECT outbox_connect(NULL, jsonb_build_object('sasl.password', \"{SECRET}\"))", None),
        (f"SELECT outbox_connect(E'\\' {SECRET}', $j${{{member}}}$j$, 1, 2)", None),
        (f"SELECT 1 / 0 -- outbox_connect(NULL, '{{{member}}}')", None),
        ("SELECT outbox_connect(NULL, %s)", [f"{{{member},}}"]),
        ("SELECT outbox_connect('', %s)", [f"{{{member}}}"]),
    ]:
        error_count = db.server.log.text.count("ERROR:")
        with pytest.raises(psycopg.Error):
            session.execute(statement, params)
        assert SECRET not in db.server.log.text, statement
        assert db.server.log.text.count("ERROR:") == error_count + 1, statement


def test_password_under_an_unknown_name_is_not_logged(db):
    connect(db, {})
    with pytest.raises(errors.InvalidParameterValue):
        db.execute(f"ALTER SERVER kafka OPTIONS (password '{SECRET}')")
    assert 'ERROR:  Kafka property "password" is not supported' in db.server.log.text
    assert SECRET not in db.server.log.text


def test_statement_that_sets_no_secret_is_logged_whole(db):
    db.execute("CREATE ROLE app LOGIN")
    app = db.connect(user="app")
    for statement in [
        "SELECT * FROM pg_authid WHERE rolname = 'postgres' /* outbox_connect */",
        "SELEC 'one' /* outbox_connect() */",
        "SELECT 'two'::int -- sasl.password",
        "SELECT 1 / 0, 'outbox_connect()', 'sasl.password' AS outbox_connect",
        "DO $$ BEGIN /* outbox_connect() */ EXECUTE 'TABLE absent'; END $$",
    ]:
        with pytest.raises(psycopg.Error) as failure:
            app.execute(statement)
        assert f"ERROR:  {failure.value.diag.message_primary}" in db.server.log.text
        assert f"STATEMENT:  {statement}" in db.server.log.text


def test_statement_with_a_secret_is_logged_without_its_constants(db):
    db.execute("CREATE ROLE app LOGIN")
    app = db.connect(user="app")
    with pytest.raises(errors.InsufficientPrivilege):
        app.execute("DO $$ BEGIN DELETE FROM pg_authid; PERFORM outbox_connect('host'); END $$")
    assert "ERROR:  permission denied for table pg_authid" in db.server.log.text
    assert "DO $$ BEGIN DELETE FROM pg_authid; PERFORM outbox_connect('...'); END $$" in db.server.log.text

    with pytest.raises(errors.InvalidTextRepresentation) as failure:
        app.execute(f"SELECT outbox_connect(NULL, '{SECRET}')")
    assert SECRET in failure.value.diag.message_detail


def test_statement_logging_masks_only_a_superusers_secrets(db):
    db.execute("CREATE ROLE app LOGIN; ALTER ROLE app SET log_statement = 'all'")
    session = db.connect()
    session.execute("SET log_statement = 'all'; SET log_min_duration_statement = 0")
    connect(session, LOGIN)
    session.execute(f"ALTER USER MAPPING FOR PUBLIC SERVER kafka OPTIONS (SET \"sasl.password\" '{SECRET}')")
    assert "SELECT outbox_connect($1, $2)" in db.server.log.text
    assert "OPTIONS (SET \"sasl.password\" '...')" in db.server.log.text
    assert SECRET not in db.server.log.text

    statement = "SELECT 'audited' WHERE false AND outbox_connect() IS NULL"
    db.connect(user="app").execute(statement)
    assert statement in db.server.log.text


@pytest.mark.parametrize("plan_format", ["text", "json"])
def test_auto_explain_logs_no_secret(db, plan_format):
    session = db.connect()
    session.execute("LOAD 'auto_explain'")
    session.execute(
        "SET auto_explain.log_min_duration = 0; SET auto_explain.log_verbose = on;"
        f" SET auto_explain.log_nested_statements = on; SET auto_explain.log_format = {plan_format}"
    )
    call = f"outbox_connect('{BROKERS}', '{json.dumps(LOGIN)}')"
    session.execute(f"SELECT {call}")
    session.execute(f"DO $$ BEGIN PERFORM {call}; END $$")
    session.execute(f"PREPARE set_up AS SELECT {call}")
    session.execute("EXECUTE set_up")
    connect(session, LOGIN)
    session.execute("SELECT 'ordinary constant'")
    assert SECRET not in db.server.log.text
    assert db.server.log.text.count("plan:") >= 5
    assert "ordinary constant" in db.server.log.text


def test_statement_logging_omits_the_secret_of_a_prepared_statement(db):
    session = db.connect()
    session.execute("SET log_statement = 'all'; SET log_min_duration_statement = 0")
    session.execute(f"PREPARE set_up AS SELECT outbox_connect('{BROKERS}', '{json.dumps(LOGIN)}')")
    session.execute("EXECUTE set_up")
    session.execute("PREPARE rotate AS SELECT outbox_connect(NULL, jsonb_build_object($1::text, $2::text))")
    session.execute(f"EXECUTE rotate('sasl.' || 'password', '{SECRET}')")
    assert "statement: EXECUTE set_up" in db.server.log.text
    assert SECRET not in db.server.log.text


def test_statement_logging_masks_a_secret_in_double_quotes(db):
    session = db.connect()
    session.execute("SET log_statement = 'all'; SET log_min_messages = notice")
    # The second exceeds the length of an identifier, and a notice quotes it.
    for password in [SECRET, SECRET * 5]:
        with pytest.raises(errors.UndefinedColumn):
            session.execute(f"""SELECT outbox_connect('{BROKERS}', "{{'sasl.password': '{password}'}}")""")
    assert """statement: SELECT outbox_connect('...', "...")""" in db.server.log.text
    assert SECRET not in db.server.log.text


def test_random_text_around_a_call_is_logged_once(db):
    fragments = [
        "'",
        '"',
        "$$",
        "$a$",
        "$",
        "/*",
        "*/",
        "--",
        "\n",
        "E'",
        "\\",
        " do ",
        "é",
        "sasl.password",
        ":",
    ]
    generator = random.Random(1)
    for _ in range(500):
        text = "".join(generator.choices(fragments, k=generator.randint(0, 12)))
        with pytest.raises(psycopg.Error):
            db.execute(f"SELECT outbox_connect(,{text}")
    assert db.server.log.text.count("ERROR:") == 500


def test_dump_restores_the_cluster(db):
    connect(db, {**LOGIN, "linger.ms": 0.5})
    copy = db.server.create_database("copy")
    db.server.run("psql", "-v", "ON_ERROR_STOP=1", "copy", input=db.server.run("pg_dump", db.name).stdout)
    assert copy.fetch_rows("SELECT * FROM outbox_clusters") == db.fetch_rows("SELECT * FROM outbox_clusters")
    assert SECRET in str(copy.fetch_rows("SELECT umoptions FROM pg_user_mapping"))


def test_manual_lists_the_allowed_properties_and_its_examples_are_accepted(db):
    manual = (CHECKOUT / "docs/connecting.md").read_text()
    rows = [line for line in manual.split("## Properties")[1].splitlines() if line.startswith("|")]
    listed = {name: bool(star) for name, star in re.findall(r"`(.*?)`(\\\*)?", "".join(rows))}
    source = re.findall(r'\{"(.*?)", SINK_OPTION_(\w+)', (CHECKOUT / "src/sink/kafka/type.c").read_text())
    assert listed == {name: kind == "SECRET" for name, kind in source}

    # There is no outbox, so their hosts are never looked up.
    for example in re.findall(r"```pgsql\n(.*?)```", manual, re.DOTALL):
        if "OAUTHBEARER" not in example or db.server.installation.has_oidc:
            db.execute(example.replace("/etc/postgresql", str(db.server.directory)))
    assert set(db.fetch_column("SELECT cluster FROM outbox_clusters")) - {"hosted"} == {"kafka"}
