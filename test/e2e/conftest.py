"""The fixtures of the end-to-end tests.

Cheap, on servers that tests share: db, empty_db, kafka. A test that stops, kills or reconfigures a server makes
its own with new_server or new_kafka. Every test fails if a server logs a crash or a leak that it did not expect.
"""

import secrets
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import pytest
from psycopg.sql import SQL, Identifier

from harness import Database, Installation, Kafka, KafkaCluster, Postgres, stage
from harness.cache import CHECKOUT
from harness.installation import RELEASE_1_0
from harness.secured_cluster import SecuredCluster
from harness.storage import FAST_ROTATION

SHARED_CLUSTER = pytest.StashKey[KafkaCluster]()
SERVERS = pytest.StashKey[list[Postgres]]()


def get_shared_cluster(config: pytest.Config) -> KafkaCluster:
    if SHARED_CLUSTER not in config.stash:
        config.stash[SHARED_CLUSTER] = cluster = KafkaCluster().__enter__()
        config.add_cleanup(cluster.remove)
    return config.stash[SHARED_CLUSTER]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """With pytest-xdist, all workers use the controller's broker."""
    node.workerinput["brokers"] = get_shared_cluster(node.config).brokers


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.get_closest_marker("soak"):
            item.add_marker(pytest.mark.timeout(0))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the end of each server's log with a failure."""
    report = yield
    if report.failed:
        for server in (
            member for each in item.stash.get(SERVERS, []) for member in each.list_with_descendants()
        ):
            if server.log.path.exists():
                report.sections.append((f"log of the server on port {server.port}", server.log.text[-6000:]))
    return report


@pytest.fixture(scope="session")
def shared_brokers(pytestconfig: pytest.Config) -> str:
    if worker := getattr(pytestconfig, "workerinput", None):
        return str(worker["brokers"])
    return get_shared_cluster(pytestconfig).brokers


@pytest.fixture(scope="session")
def shared_server() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture
def kafka(shared_brokers: str) -> Iterator[Kafka]:
    """The shared broker, under a topic prefix of this test's own. It does not create topics by itself."""
    with closing(Kafka(shared_brokers, prefix=f"t{secrets.token_hex(4)}.")) as view:
        yield view


@pytest.fixture(scope="session")
def secured_cluster() -> Iterator[SecuredCluster]:
    with SecuredCluster() as cluster:
        yield cluster


@pytest.fixture
def secured(secured_cluster: SecuredCluster) -> Iterator[SecuredCluster]:
    """A broker with logins and ACLs, under a topic prefix. It serves one test at a time, which may stop it."""
    secured_cluster.prefix = f"t{secrets.token_hex(4)}."
    yield secured_cluster
    secured_cluster.thaw()
    secured_cluster.start()


@pytest.fixture
def server(shared_server: Postgres, request: pytest.FixtureRequest) -> Iterator[Postgres]:
    """The shared server, which runs one test at a time. The test's databases and roles are dropped after it."""
    request.node.stash.setdefault(SERVERS, []).append(shared_server)
    yield shared_server
    try:
        drop_test_objects(shared_server)
    finally:
        shared_server.log.check()


def drop_test_objects(server: Postgres) -> None:
    server.points.release_all()
    server.wait_ready()
    for name, gid in server.admin.fetch_rows("SELECT database, gid FROM pg_prepared_xacts"):
        with server.get_database(name).connect() as session:
            session.execute(SQL("ROLLBACK PREPARED {}").format(gid))
    first_user_oid = 16384
    for name in server.admin.fetch_column(
        "SELECT datname FROM pg_database WHERE oid >= %s", [first_user_oid]
    ):
        server.drop_database(name)
    for name in server.admin.fetch_column("SELECT rolname FROM pg_roles WHERE oid >= %s", [first_user_oid]):
        server.admin.execute(SQL("DROP OWNED BY {0}; DROP ROLE {0}").format(Identifier(name)))


@pytest.fixture
def empty_db(server: Postgres) -> Database:
    """A new database on the shared server, without the extension."""
    return server.create_database(f"test_{secrets.token_hex(4)}")


@pytest.fixture
def bare_db(empty_db: Database) -> Database:
    """A new database with the extension and no outbox, as a consumer's has."""
    empty_db.execute("CREATE EXTENSION outbox")
    return empty_db


@pytest.fixture
def db(kafka: Kafka, empty_db: Database) -> Database:
    """A new database whose default outbox sends to the kafka fixture, under its prefix."""
    return empty_db.install(kafka)


@pytest.fixture
def fast_rotation(server: Postgres) -> Iterator[None]:
    """Lets outboxes on the shared server with a short retention remove their events at once."""
    server.configure(FAST_ROTATION)
    yield
    server.configure(dict.fromkeys(FAST_ROTATION))


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    """For whatever must be undone when the test ends."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def background() -> Iterator[Callable[..., Future[Any]]]:
    """Calls a function in a thread, for a statement that is going to block."""
    pool = ThreadPoolExecutor(max_workers=100)
    yield pool.submit
    # After a failure, a thread may stay blocked until its server is cleaned up.
    pool.shutdown(wait=False)


@pytest.fixture
def new_server(cleanup: ExitStack, request: pytest.FixtureRequest) -> Callable[..., Postgres]:
    """Starts a server of the test's own; the arguments are those of Postgres."""

    def start(*arguments: Any, **named: Any) -> Postgres:
        server = cleanup.enter_context(Postgres(*arguments, **named))
        request.node.stash.setdefault(SERVERS, []).append(server)
        return server

    return start


@pytest.fixture(scope="session")
def release_1_0() -> Installation:
    """An installation of version 1.0.0, for new_server."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("an archive has no earlier revisions")
    return stage("unoptimised", revision=RELEASE_1_0)


@pytest.fixture
def new_kafka(cleanup: ExitStack) -> Callable[..., KafkaCluster]:
    """Starts a cluster of the test's own, with no topic prefix; the arguments are those of KafkaCluster."""
    return lambda *arguments, **named: cleanup.enter_context(KafkaCluster(*arguments, **named))
