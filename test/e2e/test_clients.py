"""The examples of docs/clients.md, run by the real clients. test/clients/ has the programs around them."""

import asyncio
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from client_examples import PROGRAMS, read_examples, write_program

from harness import maven
from harness.cache import get_cache_entry
from harness.processes import run

pytestmark = pytest.mark.clients

JDBC = "org.postgresql:postgresql:42.7.15"
HIBERNATE = [
    "org.hibernate.orm:hibernate-core:7.4.17.Final",
    "tools.jackson.core:jackson-databind:3.3.0",
]
NODE_PACKAGES = ["pg@8.23.1", "postgres@4.4.0"]
ORDER_PLACED = ("outbox.event.order", b"42", "OrderPlaced", {"total": 9.9})

DJANGO = """
import os, django
from django.conf import settings
from django.db import models
from psycopg.conninfo import conninfo_to_dict

names = {"dbname": "NAME", "host": "HOST", "port": "PORT", "user": "USER"}
database = {names[name]: value for name, value in conninfo_to_dict(os.environ["DATABASE_URL"]).items()}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}})
django.setup()

class Order(models.Model):
    id = models.BigIntegerField(primary_key=True)
    total = models.FloatField()

    class Meta:
        app_label = "shop"
        db_table = "orders"
"""


@pytest.fixture
def shop(empty_db):
    """An outbox without Kafka, and orders that can be committed only together with an event."""
    db = empty_db.install()
    db.execute("""
        CREATE TABLE orders (id bigint PRIMARY KEY, total numeric NOT NULL);
        CREATE FUNCTION require_event() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT EXISTS (SELECT FROM outbox_log WHERE status = 'uncommitted'), 'no event in this transaction';
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER require_event AFTER INSERT ON orders INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION require_event()""")
    return db


def url(db):
    return f"postgresql://postgres@{db.server.host}:{db.server.port}/{db.name}"


def run_client(db, *command, cwd=None):
    jdbc = f"jdbc:postgresql://{db.server.host}:{db.server.port}/{db.name}?user=postgres"
    run(command, cwd=cwd, env={"DATABASE_URL": url(db), "JDBC_URL": jdbc})


def assert_placed(db):
    assert db.fetch_column("SELECT id FROM orders") == [42]
    assert events(db) == [ORDER_PLACED]


def events(db):
    return db.fetch_rows("""SELECT record.topic, key, record.headers ->> 'type', convert_from(value, 'UTF8')::jsonb
                      FROM outbox_log, outbox_preview(id) AS record ORDER BY position""")


def test_psycopg(shop):
    exec(read_examples("psycopg")[0], {"connection": shop.connect()})
    assert_placed(shop)


def test_asyncpg(shop):
    import asyncpg

    names = {}
    exec("async def place(connection):\n" + textwrap.indent(read_examples("asyncpg")[0], "    "), names)

    async def main():
        connection = await asyncpg.connect(url(shop))
        await names["place"](connection)
        await connection.close()

    asyncio.run(main())
    assert_placed(shop)


@pytest.mark.parametrize("example", [0, 1], ids=["function", "model"])
def test_sqlalchemy(shop, example):
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)
        total: Mapped[float]

    with Session(create_engine(url(shop).replace(":", "+psycopg:", 1), poolclass=NullPool)) as session:
        exec(read_examples("SQLAlchemy")[example], {"session": session, "Base": Base, "Order": Order})
    assert_placed(shop)


@pytest.mark.parametrize("example", [0, 1], ids=["function", "model"])
def test_django(shop, example):
    run_client(shop, sys.executable, "-c", DJANGO + read_examples("Django")[example])
    assert_placed(shop)


def test_django_model_orders_events_by_commit(shop):
    script = """
for number in range(20):
    Event.objects.create(aggregate_type="order", aggregate_id=number, event_type="Counted", payload={})
    assert Event.objects.last().aggregate_id == str(number)
assert Event.objects.first().event_type == "OrderPlaced"
"""
    run_client(shop, sys.executable, "-c", DJANGO + read_examples("Django")[1] + script)


def run_java(db, source, libraries):
    """Hibernate cannot find the classes of a program that is run from its source."""
    classpath = f"{source.parent}:{maven.fetch_jars(libraries)}/*"
    run(["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classpath, source])
    run_client(db, "java", "-XX:TieredStopAtLevel=1", "-cp", classpath, source.stem)


def test_jdbc(shop, tmp_path):
    run_java(shop, write_program("Jdbc.java", "JDBC and Spring", tmp_path), [JDBC])
    assert_placed(shop)
    assert shop.fetch_value("SELECT headers ->> 'tenant' FROM outbox_log") == "acme"


def test_hibernate_saves_an_entity_on_an_outbox_and_on_an_attached_table(shop, tmp_path):
    shop.execute("""
        CREATE TABLE attached (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                               aggregatetype text, aggregateid text, type text, payload jsonb);
        SELECT outbox_attach('attached', '{"keep_rows": false}')""")
    run_java(shop, write_program("Hibernate.java", "Hibernate", tmp_path), [JDBC, *HIBERNATE])
    assert shop.fetch_column("SELECT id FROM orders ORDER BY id") == [42, 43]
    assert events(shop) == [ORDER_PLACED, ("outbox.event.order", b"43", "OrderPlaced", {"total": 9.9})]


@pytest.mark.parametrize(
    ("name", "heading"), [("node-postgres.mjs", "node-postgres"), ("postgres-js.mjs", "postgres.js")]
)
def test_node(shop, tmp_path, name, heading):
    def install(directory: Path):
        run(["npm", "install", "--ignore-scripts", "--no-audit", "--prefix", directory, *NODE_PACKAGES])

    (tmp_path / "node_modules").symlink_to(
        get_cache_entry("-".join(["npm", *NODE_PACKAGES]), install) / "node_modules"
    )
    run_client(shop, "node", write_program(name, heading, tmp_path))
    assert_placed(shop)


@pytest.mark.parametrize("mode", ["cache_statement", "simple_protocol"])
def test_pgx(shop, tmp_path, mode):
    for name in ("go.mod", "go.sum"):
        shutil.copy(PROGRAMS / name, tmp_path)
    run_client(
        shop,
        "go",
        "run",
        "-trimpath",
        write_program("pgx.go", "pgx and lib/pq", tmp_path),
        mode,
        cwd=tmp_path,
    )
    assert_placed(shop)


def test_rails_query_cache_drops_a_repeated_select_value_but_not_an_execute(shop, tmp_path):
    run_client(shop, "ruby", write_program("rails.rb", "Rails", tmp_path))
    placed, *repeated = events(shop)
    assert placed == ORDER_PLACED
    assert [event[2] for event in repeated] == ["select_value", "execute", "execute"]
