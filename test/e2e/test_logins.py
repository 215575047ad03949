"""Each way of connecting securely, against a real broker, and what the status says when it is wrong."""

import re

import pytest
from failures import ORDERS, wait_last_error
from psycopg import errors
from psycopg.types.json import Jsonb

from harness.secured_cluster import ACCENTED_LOGIN, KEY_PASSWORD, OAUTH_SCOPE, PASSWORD, USER
from harness.token_endpoint import CLIENT_ID, CLIENT_SECRET, TokenEndpoint


class Client:
    """A database that connects to the secured broker in one way after another."""

    def __init__(self, db, secured):
        self.db, self.secured, self.sent_ids = db, secured, []
        secured.create_topic(ORDERS)
        db.execute("CREATE EXTENSION outbox")
        db.create_outbox(secured)

    def connect(self, listener, options):
        with self.db.connect(autocommit=False) as session:
            session.execute("SELECT outbox_disconnect(cluster) FROM outbox_clusters")
            session.execute(
                "SELECT outbox_connect(%s, %s)",
                [self.secured.get_bootstrap_servers(listener), Jsonb(options)],
            )
        # So that the next event is not sent on the old connection.
        if pid := self.db.get_status()["pid"]:
            self.db.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])

    def assert_fails(self, reason):
        self.sent_ids.append(self.db.emit())
        wait_last_error(self.db, reason)
        assert not self.db.fetch_value("SELECT outbox_wait('10 ms')")

    def assert_delivers(self):
        self.sent_ids.append(self.db.emit())
        self.db.wait_delivered()
        assert self.secured.read_ids(ORDERS, len(self.sent_ids)) == self.sent_ids


@pytest.fixture
def client(empty_db, secured):
    yield Client(empty_db, secured)
    reports = str(empty_db.fetch_rows("SELECT * FROM outbox_history")) + empty_db.server.log.text
    assert not re.search("|".join([PASSWORD, KEY_PASSWORD, CLIENT_SECRET, "PRIVATE KEY"]), reports)


def build_tls_options(secured, **more):
    return {"security.protocol": "ssl", "ssl.ca.location": secured.prepare_file("ca.pem"), **more}


def build_password_file_options(secured, content, **login):
    return {
        **secured.build_login_options(**login),
        "sasl.password": None,
        "sasl.password.file": secured.prepare_file("password", content),
    }


def test_tls_verifies_the_broker(client, secured):
    client.connect("TLS", {})
    client.assert_fails("security.protocol")
    client.connect(
        "TLS", {**build_tls_options(secured), "ssl.ca.location": secured.prepare_file("stranger.pem")}
    )
    client.assert_fails("authority that signed")
    client.connect(
        "TLS", {**build_tls_options(secured), "ssl.ca.location": secured.prepare_file("absent.pem")}
    )
    client.assert_fails("Files must be readable")
    client.connect("TLS", build_tls_options(secured))
    client.assert_delivers()
    client.connect("TLS", {"security.protocol": "ssl", "ssl.ca.pem": (secured.files / "ca.pem").read_text()})
    client.assert_delivers()


def test_tls_property_alone_turns_tls_on(client, secured):
    client.connect("TLS", {"ssl.ca.location": secured.prepare_file("ca.pem")})
    client.assert_delivers()
    assert "security.protocol ssl" in str(client.db.fetch_column("SELECT detail FROM outbox_check()"))


def test_plaintext_listener_gets_nothing_where_tls_was_asked_for(empty_db, secured):
    secured.create_topic(ORDERS)
    address = secured.get_bootstrap_servers("PLAINTEXT")
    empty_db.execute("CREATE EXTENSION outbox")
    empty_db.execute("SELECT outbox_connect(%s, cluster => 'by_scheme')", [f"SSL://{address}"])
    empty_db.execute(
        "CREATE SERVER by_ddl FOREIGN DATA WRAPPER outbox_kafka"
        f" OPTIONS (\"bootstrap.servers\" '{address}', \"ssl.ca.location\" '{secured.prepare_file('ca.pem')}')"
    )
    for name in ["by_scheme", "by_ddl"]:
        empty_db.create_outbox(secured, name, cluster=name)
        empty_db.emit(outbox=name)
    empty_db.wait_for("SELECT bool_and(state = 'retrying' OR backlog = 0) FROM outbox_status")
    assert secured.fetch_end_offset(ORDERS) == 0


def test_tls_verifies_the_host_name(client, secured):
    client.connect("TLS", build_tls_options(secured))
    client.db.execute("SELECT outbox_connect(%s)", [f"localhost:{secured.nodes[0].ports['TLS']}"])
    client.db.execute("""SELECT outbox_connect(options => '{"broker.address.family": "v4"}')""")
    client.assert_fails("host name")


def test_client_certificate_in_each_form(client, secured):
    client.connect("CERTIFICATE", build_tls_options(secured))
    client.assert_fails("client certificate")

    certificate = {"ssl.certificate.location": secured.prepare_file("client.pem")}
    password_file = secured.prepare_file("key-password", f"{KEY_PASSWORD}\n".encode())
    for form in [
        {**certificate, "ssl.key.location": secured.prepare_file("client.key")},
        {
            **certificate,
            "ssl.key.location": secured.prepare_file("client-encrypted.key"),
            "ssl.key.password": KEY_PASSWORD,
        },
        {
            **certificate,
            "ssl.key.location": secured.prepare_file("client-encrypted.key"),
            "ssl.key.password.file": password_file,
        },
        {"ssl.keystore.location": secured.prepare_file("client.p12"), "ssl.keystore.password": KEY_PASSWORD},
        {
            "ssl.keystore.location": secured.prepare_file("client.p12"),
            "ssl.keystore.password.file": password_file,
        },
        {
            "ssl.certificate.pem": (secured.files / "client.pem").read_text(),
            "ssl.key.pem": (secured.files / "client.key").read_text(),
        },
    ]:
        client.connect("CERTIFICATE", build_tls_options(secured, **form))
        client.assert_delivers()


def test_encrypted_key_without_its_password_is_reported(client, secured):
    key = {
        "ssl.certificate.location": secured.prepare_file("client.pem"),
        "ssl.key.location": secured.prepare_file("client-encrypted.key"),
    }
    client.connect("CERTIFICATE", build_tls_options(secured, **key))
    client.assert_fails("ssl.key.location")


def test_plain_login(client, secured):
    client.connect("PASSWORD", {**secured.build_login_options(), "sasl.password": f"not {PASSWORD}"})
    client.assert_fails("refused the login")
    client.db.execute("SELECT outbox_connect(options => %s)", [Jsonb({"sasl.password": PASSWORD})])
    client.assert_delivers()


def test_password_file_in_the_forms_that_files_take(client, secured):
    for form in ["{}", "{}\n", "{}\r\n", "\n {} \n \n", "\ufeff{}\r\n"]:
        client.connect("PASSWORD", build_password_file_options(secured, form.format(PASSWORD).encode()))
        client.assert_delivers()

    # Kubernetes mounts a secret behind links; a relative path starts at the data directory.
    (client.db.server.data / "kafka-password").symlink_to(secured.prepare_file("password"))
    client.connect(
        "PASSWORD", {**build_password_file_options(secured, None), "sasl.password.file": "kafka-password"}
    )
    client.assert_delivers()
    (client.db.server.data / "kafka-password").unlink()


def test_unusable_password_file_is_reported_until_it_is_corrected(client, secured):
    client.connect("PASSWORD", build_password_file_options(secured, b"\n"))
    client.assert_fails("it is empty")
    secured.prepare_file("password", PASSWORD.encode("utf-16"))
    client.assert_fails("not UTF-8")
    secured.prepare_file("password", f"{USER}\n{PASSWORD}\n".encode())
    client.assert_fails("more than one line")
    secured.prepare_file("password", "sésame".encode("latin-1"))
    client.assert_fails("not UTF-8")
    secured.prepare_file("password", PASSWORD.encode())
    client.assert_delivers()


def test_accents_in_a_login_do_not_depend_on_the_encoding_of_the_database(new_server, secured):
    db = new_server().create_database("latin", "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    client = Client(db, secured)
    client.connect("PASSWORD", secured.build_login_options() | ACCENTED_LOGIN)
    client.assert_delivers()


def test_password_file_is_read_again_after_a_failed_login(client, secured):
    client.connect("PASSWORD", build_password_file_options(secured, b"the old one\n"))
    client.assert_fails("refused the login")
    relay = client.db.wait_relay_pid()
    secured.prepare_file("password", f"{PASSWORD}\n".encode())
    client.assert_delivers()
    assert client.db.wait_relay_pid() == relay


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram_works_or_names_the_librdkafka_that_would(client, secured, mechanism):
    secured.set_scram_password(USER, PASSWORD, mechanism)
    client.connect("PASSWORD", secured.build_login_options(mechanism=mechanism))
    if client.db.server.installation.librdkafka >= (2, 6, 1) or secured.version < "4":
        client.assert_delivers()
    else:
        client.assert_fails("librdkafka 2.6.1")


def test_oauth_works_or_names_the_librdkafka_that_would(client, secured):
    with TokenEndpoint() as endpoint:
        login = {
            "security.protocol": "sasl_plaintext",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.token.endpoint.url": endpoint.url,
            "sasl.oauthbearer.client.id": CLIENT_ID,
            "sasl.oauthbearer.client.secret": CLIENT_SECRET,
            "sasl.oauthbearer.scope": OAUTH_SCOPE,
        }
        if not client.db.server.installation.has_oidc:
            with pytest.raises(errors.FeatureNotSupported, match="built with libcurl"):
                client.connect("OAUTH", login)
            return
        client.connect("OAUTH", {**login, "sasl.oauthbearer.client.secret": f"not-{CLIENT_SECRET}"})
        client.assert_fails("client's id, secret and scope")
        client.connect("OAUTH", login)
        client.assert_delivers()
        secret_file = secured.prepare_file("client-secret", CLIENT_SECRET.encode())
        login |= {"sasl.oauthbearer.client.secret": None, "sasl.oauthbearer.client.secret.file": secret_file}
        client.connect("OAUTH", login)
        client.assert_delivers()
