"""One real broker with a listener for each authentication method, and with ACLs."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from psycopg.types.json import Jsonb

from harness.database import Database
from harness.kafka_cluster import KafkaCluster
from harness.processes import LOOPBACK, chown_to_server, create_server_directory, find_free_port, run
from harness.waiting import wait_until

# A superuser, who can authenticate by password, certificate or token.
USER, PASSWORD = "relay", "open sesame"
ACCENTED_LOGIN = {"sasl.username": "accented", "sasl.password": "sésame"}
KEY_PASSWORD = "key phrase"
OAUTH_SCOPE = "events"
LIMITED_USERS = [f"limited{number}" for number in range(50)]
# A DNS label has at most 63 bytes, so resolution fails without a query.
UNRESOLVABLE_HOST = "x" * 64 + ".invalid"

LISTENERS = {
    "TLS": "SSL",
    "CERTIFICATE": "SSL",
    "PASSWORD": "SASL_SSL",
    "OAUTH": "SASL_PLAINTEXT",
    # These two accept connections, but advertise an address that does not.
    "UNREACHABLE": "PLAINTEXT",
    "UNRESOLVABLE": "PLAINTEXT",
}
LOGIN_MODULES = "org.apache.kafka.common.security"


def make_certificates(directory: Path) -> None:
    """Create NAME.pem and NAME.key for: ca; broker and client, signed by ca; and stranger, self-signed."""

    def run_openssl(command: str, *arguments: str) -> None:
        run(["openssl", *command.split(), *arguments], cwd=directory)

    new = "req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {0}.key -out {0}.pem"
    signed = new + " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    run_openssl(new.format("ca"), "-subj", "/CN=ca")
    run_openssl(new.format("stranger"), "-subj", "/CN=stranger")
    run_openssl(signed.format("client"), "-subj", f"/CN={USER}")
    run_openssl(signed.format("broker"), "-subj", "/CN=broker", "-addext", f"subjectAltName=IP:{LOOPBACK}")
    run_openssl("pkey -in client.key -aes256 -out client-encrypted.key -passout", f"pass:{KEY_PASSWORD}")
    run_openssl(
        "pkcs12 -export -in client.pem -inkey client.key -out client.p12 -passout", f"pass:{KEY_PASSWORD}"
    )
    key_and_certificate = [(directory / name).read_text() for name in ("broker.key", "broker.pem")]
    (directory / "broker-store.pem").write_text("".join(key_and_certificate))


class SecuredCluster(KafkaCluster):
    """The harness itself connects in plaintext, as a superuser. The directory self.files has the certificates."""

    def __init__(self, properties: Mapping[str, object] | None = None) -> None:
        self.files = create_server_directory("secrets")
        make_certificates(self.files)
        chown_to_server(self.files)
        self._unused_users = list(LIMITED_USERS)

        passwords = " ".join(f'user_{name}="{PASSWORD}"' for name in [USER, *LIMITED_USERS])
        passwords += r' user_accented="s\u00e9same"'
        scram = f"{LOGIN_MODULES}.scram.ScramLoginModule required;"
        secured = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER};User:CN={USER};User:accented",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.files / "broker-store.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.files / "ca.pem",
            "listener.name.certificate.ssl.client.auth": "required",
            "listener.name.password.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.password.plain.sasl.jaas.config": (
                f"{LOGIN_MODULES}.plain.PlainLoginModule required {passwords};"
            ),
            "listener.name.password.scram-sha-256.sasl.jaas.config": scram,
            "listener.name.password.scram-sha-512.sasl.jaas.config": scram,
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": (
                f"{LOGIN_MODULES}.oauthbearer.OAuthBearerLoginModule required"
                f' unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{OAUTH_SCOPE}";'
            ),
        }
        super().__init__(properties={**secured, **(properties or {})}, listeners=LISTENERS)

        advertised = {name: self.get_bootstrap_servers(name) for name in ["PLAINTEXT", *LISTENERS]}
        advertised["UNREACHABLE"] = f"{LOOPBACK}:{find_free_port()}"
        advertised["UNRESOLVABLE"] = f"{UNRESOLVABLE_HOST}:9092"
        self.advertised = advertised
        self._server_properties["advertised.listeners"] = ",".join(
            f"{n}://{a}" for n, a in advertised.items()
        )

    def __enter__(self) -> "SecuredCluster":
        super().__enter__()
        return self

    def remove(self) -> None:
        super().remove()
        shutil.rmtree(self.files, ignore_errors=True)

    def prepare_file(self, name: str, content: bytes | None = None) -> str:
        """The path of a file that PostgreSQL can read, after replacing it if content is given."""
        if content is not None:
            temporary_file = self.files / f"{name}.new"
            temporary_file.write_bytes(content)
            chown_to_server(temporary_file).replace(self.files / name)
        return str(self.files / name)

    def build_login_options(self, user: str = USER, mechanism: str = "PLAIN") -> dict[str, object]:
        """The options of outbox_connect() for the listener PASSWORD."""
        return {
            "security.protocol": "sasl_ssl",
            "ssl.ca.location": self.prepare_file("ca.pem"),
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": PASSWORD,
        }

    def install(
        self, db: Database, listener: str, options: Mapping[str, object], **settings: object
    ) -> Database:
        """Database.install(), connected to one of the listeners."""
        db.execute("CREATE EXTENSION outbox")
        db.execute("SELECT outbox_connect(%s, %s)", [self.get_bootstrap_servers(listener), Jsonb(options)])
        db.create_outbox(self, "outbox_log", **settings)
        return db

    def set_scram_password(self, user: str, password: str, mechanism: str = "SCRAM-SHA-512") -> None:
        info = ScramCredentialInfo(ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = UserScramCredentialUpsertion(user, info, password.encode())
        self.admin.alter_user_scram_credentials([change])[user].result()

    def allocate_user(self) -> str:
        """A user for build_login_options() who has no ACL yet."""
        return self._unused_users.pop()

    def allow(self, user: str, operations: str, name: str, resource: str = "TOPIC") -> None:
        """operations are such as "READ WRITE". A name that ends in * is a prefix."""
        rules = [AclBinding(*rule) for rule in _build_rules(user, operations, name, resource)]
        for future in self.admin.create_acls(rules).values():
            future.result()
        for rule in _build_rules(user, operations, name, resource):
            self._wait_for_acl(AclBindingFilter(*rule), True)

    def revoke(self, user: str, operations: str, name: str, resource: str = "TOPIC") -> None:
        for rule in _build_rules(user, operations, name, resource):
            [future] = self.admin.delete_acls([AclBindingFilter(*rule)]).values()
            future.result()
            self._wait_for_acl(AclBindingFilter(*rule), False)

    def _wait_for_acl(self, rule: AclBindingFilter, present: bool) -> None:
        wait_until(lambda: bool(self.admin.describe_acls(rule).result()) == present, "the ACL to change")


Rule = tuple[ResourceType, str, ResourcePatternType, str, str, AclOperation, AclPermissionType]


def _build_rules(user: str, operations: str, name: str, resource: str) -> list[Rule]:
    pattern = ResourcePatternType.PREFIXED if name.endswith("*") else ResourcePatternType.LITERAL
    target = ResourceType[resource], name.removesuffix("*"), pattern
    return [
        (*target, f"User:{user}", "*", AclOperation[each], AclPermissionType.ALLOW)
        for each in operations.split()
    ]
