"""With outbox_claim, a consumer applies each event once."""

import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import psycopg
import pytest
from attached import attach

from harness.cache import CHECKOUT
from harness.processes import spawn

CLAIM = "SELECT outbox_claim('billing', %s)"


def example(language, index=0):
    manual = (CHECKOUT / "docs/consumers.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", manual, re.DOTALL)[index]


def test_the_manuals_consumer_applies_each_event_once_though_killed(db, kafka, tmp_path, cleanup):
    topic = kafka.create_topic("outbox.event.order", partitions=3)
    db.execute(example("sql"))
    # A killed member keeps its partitions for the session timeout, unless its successor has its instance id.
    program = tmp_path / "consumer.py"
    program.write_text(
        example("python").replace('"revenue",\n', f'"{topic}", "group.instance.id": "only",\n', 1)
    )
    assert topic in program.read_text()

    def start():
        consumer = spawn([sys.executable, program, db.dsn, kafka.brokers, topic], tmp_path / "consumer.log")
        cleanup.callback(consumer.wait)
        cleanup.callback(consumer.kill)
        return consumer

    def emit(orders):
        """Each order adds 1 to a customer of its own, and is sent twice."""
        db.execute(
            """SELECT outbox_emit('order', n, 'OrderPlaced', '{"total": 1}', id => md5(n::text)::uuid)
               FROM generate_series(1, 2), unnest(%s::int[]) n""",
            [list(orders)],
        )

    random, emitted = Random(1), 0
    applied = "SELECT count(*) >= %s FROM revenue"
    for round_number in range(8):
        emit([*range(emitted, emitted + 200), *random.sample(range(emitted), min(emitted, 50))])
        emitted += 200
        if round_number % 2:
            consumer = start()
            db.wait_for(applied, [emitted - random.randint(20, 180)])
            consumer.kill()
            continue
        # Kill it for certain between a claim and its effect.
        with db.connect(autocommit=False) as blocker:
            blocker.execute("LOCK revenue IN SHARE MODE")
            consumer = start()
            db.wait_for("SELECT true FROM pg_locks WHERE relation = 'revenue'::regclass AND NOT granted")
            consumer.kill()

    # New customers at the end of every partition show when all the duplicates have been seen.
    emit(range(emitted, emitted + 50))
    start()
    db.wait_for(applied, [emitted + 50])
    assert db.fetch_rows("SELECT total, count(*) FROM revenue GROUP BY total") == [(1, emitted + 50)]


def test_the_manuals_consumer_applies_equal_ids_from_two_topics(db, kafka, tmp_path, cleanup):
    db.execute(example("sql"))
    program = tmp_path / "consumer.py"
    for name in "orders", "invoices":
        topic = kafka.create_topic(name)
        db.execute(f"CREATE TABLE {name} (id serial, key text, payload jsonb)")
        attach(db, name, topic={"value": topic})
        db.execute(f"""INSERT INTO {name} (key, payload) VALUES ('{name}', '{{"total": 1}}')""")

        program.write_text(example("python").replace('"revenue",\n', f'"{topic}",\n', 1))
        consumer = spawn([sys.executable, program, db.dsn, kafka.brokers, topic], tmp_path / f"{name}.log")
        cleanup.callback(consumer.wait)
        cleanup.callback(consumer.kill)
        db.wait_for("SELECT total = 1 FROM revenue WHERE customer = %s", [name])
        assert kafka.read_ids(name) == ["1"]


def test_of_concurrent_consumers_exactly_one_wins_each_id(bare_db):
    bare_db.execute("SET outbox.claim_retention = '1 microsecond'")
    bare_db.execute("SELECT outbox_claim('billing', n) FROM generate_series(0, 5000, 2) n")

    def consume(seed):
        session, random, won = bare_db.connect(), Random(seed), []
        for number in range(400):
            commit = seed == 0 or random.random() < 0.7
            with session.transaction(force_rollback=not commit):
                if session.fetch_value(CLAIM, [number]) and commit:
                    won.append(number)
        return won

    with ThreadPoolExecutor() as pool:
        wins = Counter(number for won in pool.map(consume, range(4)) for number in won)
    assert wins == Counter(range(400))


def test_a_roles_claims_are_its_own(bare_db):
    bare_db.execute("CREATE ROLE revenue LOGIN; CREATE ROLE other_role LOGIN")
    with bare_db.connect(user="revenue") as session:
        session.execute(example("sql", 1))
    revenue, other_role = bare_db.connect(user="revenue"), bare_db.connect(user="other_role")
    assert revenue.fetch_value(CLAIM, [1])

    other_role.execute("SET outbox.claim_retention = '1 microsecond'")
    assert [other_role.fetch_value(CLAIM, [1]) for _ in range(3)] == [True] * 3
    for statement in ("SELECT FROM outbox_private.claims", "DELETE FROM outbox_private.claims"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            other_role.execute(statement)

    assert not revenue.fetch_value(CLAIM, [1])
    assert revenue.fetch_value("SELECT current_user") == "revenue"
    assert bare_db.fetch_column(
        "SELECT role FROM outbox_private.claims WHERE expires_at > now() + '29 days'"
    ) == ["revenue"]


def test_an_id_is_the_same_under_any_settings(bare_db):
    claim = "SELECT outbox_claim('billing', timestamptz '2025-01-02 03:04Z')"
    assert bare_db.fetch_value(claim)
    bare_db.execute("SET timezone = 'Asia/Tokyo'; SET datestyle = 'German'")
    assert not bare_db.fetch_value(claim)


def test_claims_need_no_preload_and_survive_the_owners_dump(new_server):
    server = new_server({"shared_preload_libraries": "", "outbox.claim_retention": "2 days"})
    server.admin.execute("CREATE ROLE shop LOGIN")
    original, restored = server.create_database("original", "OWNER shop"), server.create_database("restored")
    original.execute("CREATE EXTENSION outbox")
    assert original.connect(user="shop").fetch_value(CLAIM, [1])

    dump = server.run("pg_dump", "--username=shop", "original").stdout
    server.run("psql", "--set=ON_ERROR_STOP=1", "restored", input=dump)
    shop = restored.connect(user="shop")
    assert [shop.fetch_value(CLAIM, [1]), shop.fetch_value(CLAIM, [2])] == [False, True]
    assert restored.fetch_value(
        "SELECT bool_and(expires_at - now() BETWEEN '1 day' AND '2 days') FROM outbox_private.claims"
    )


def test_expiry_reaches_a_subscriber_of_all_tables(new_server):
    db = new_server({"wal_level": "logical"}).create_database()
    db.execute("CREATE EXTENSION outbox; CREATE PUBLICATION everything FOR ALL TABLES")
    db.execute("SELECT pg_create_logical_replication_slot('slot', 'pgoutput', temporary => true)")
    db.execute("SET outbox.claim_retention = '1 microsecond'")
    assert db.fetch_value(CLAIM, ["first"]) and db.fetch_value(CLAIM, ["second"])

    messages = db.fetch_column(
        """SELECT data FROM pg_logical_slot_get_binary_changes(
               'slot', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')"""
    )
    [deletion] = [message for message in messages if message.startswith(b"D")]
    assert b"first".hex().encode() in deletion
