"""A caller's settings do not steer a SECURITY DEFINER function."""

import pytest
from psycopg import errors

EMIT = "PERFORM public.outbox_emit('order', 1, 'Placed', '{}')"
OUTBOXES = ["public.outbox_log", "public.audit", "mine.mine", "mine.outbox_log"]


@pytest.fixture
def shop(empty_db):
    """The role caller owns two outboxes in the schema mine, to which the role definer may emit."""
    db = empty_db.install()
    db.create_outbox(name="audit")
    db.execute(
        """
        CREATE ROLE definer; CREATE ROLE caller LOGIN;
        GRANT INSERT ON outbox_log, audit TO definer;
        GRANT USAGE ON FOREIGN SERVER outbox TO caller;
        CREATE SCHEMA mine AUTHORIZATION caller;
        SET ROLE caller;
        SELECT outbox_create('mine.mine'), outbox_create('mine.outbox_log');
        GRANT USAGE ON SCHEMA mine TO PUBLIC;
        GRANT INSERT ON ALL TABLES IN SCHEMA mine TO PUBLIC;
        RESET ROLE
        """
    )
    return db


def create_definer_function(db, body=EMIT, clauses=""):
    db.execute(
        f"CREATE FUNCTION place_order() RETURNS void LANGUAGE plpgsql SECURITY DEFINER {clauses} "
        f"AS $$BEGIN {body}; END$$; ALTER FUNCTION place_order OWNER TO definer"
    )


def list_used_outboxes(db):
    return [name for name in OUTBOXES if db.fetch_rows(f"SELECT 1 FROM {name}")]


@pytest.mark.parametrize("database_default", [None, "audit"])
@pytest.mark.parametrize("route", ["set", "wrapper", "role", "connection"])
def test_callers_default_table_does_not_redirect_a_definers_events(shop, route, database_default):
    create_definer_function(shop, clauses="SET search_path = public")
    if database_default:
        shop.execute(f"ALTER DATABASE {shop.name} SET outbox.default_table = {database_default}")
    if route == "role":
        shop.connect(user="caller").execute("ALTER ROLE caller SET outbox.default_table = 'mine.mine'")
    options = "-c outbox.default_table=mine.mine" if route == "connection" else ""
    caller = shop.connect(user="caller", options=options)
    if route == "set":
        caller.execute("SET outbox.default_table = 'mine.mine'")
    clause = "SET outbox.default_table = 'mine.mine'" if route == "wrapper" else ""
    caller.execute(f"CREATE FUNCTION mine.wrap() RETURNS void {clause} RETURN place_order()")

    caller.execute("SELECT mine.wrap()")
    assert list_used_outboxes(shop) == [f"public.{database_default or 'outbox_log'}"]


@pytest.mark.parametrize(
    ("body", "clauses"),
    [(EMIT, "SET outbox.default_table = audit"), (f"SET LOCAL outbox.default_table = audit; {EMIT}", "")],
    ids=["clause", "body"],
)
def test_definers_own_default_table_applies(shop, body, clauses):
    create_definer_function(shop, body, clauses)
    caller = shop.connect(user="caller")
    caller.execute("SET outbox.default_table = 'mine.mine'")

    caller.execute("SELECT place_order()")
    caller.emit()
    assert list_used_outboxes(shop) == ["public.audit", "mine.mine"]


@pytest.mark.parametrize("timing", ["BEFORE", "AFTER"])
def test_trigger_that_a_foreign_key_fires_uses_the_sessions_default_table(shop, timing):
    create_definer_function(shop, "RAISE 'failed'")
    shop.execute(
        f"""
        CREATE TABLE orders (id int PRIMARY KEY);
        CREATE TABLE items (order_id int REFERENCES orders ON DELETE CASCADE);
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {EMIT}; RETURN OLD; END$$;
        CREATE TRIGGER announce {timing} DELETE ON items FOR EACH ROW EXECUTE FUNCTION announce();
        INSERT INTO orders VALUES (1); INSERT INTO items VALUES (1);
        ALTER TABLE items OWNER TO definer; GRANT DELETE ON orders TO caller; GRANT INSERT ON audit TO caller
        """
    )
    caller = shop.connect(user="caller")
    with pytest.raises(errors.RaiseException):
        caller.execute("SELECT place_order()")

    caller.execute("SET outbox.default_table = audit; DELETE FROM orders")
    assert list_used_outboxes(shop) == ["public.audit"]


def test_callers_search_path_cannot_choose_the_callers_own_outbox(shop):
    create_definer_function(shop)
    caller = shop.connect(user="caller")
    caller.execute("SET search_path = mine, public")
    with pytest.raises(errors.InsufficientPrivilege) as refusal:
        caller.execute("SELECT place_order()")
    assert "SET search_path" in refusal.value.diag.message_hint
    shop.execute("CREATE ROLE reader ROLE caller")
    with pytest.raises(errors.InsufficientPrivilege):
        caller.execute("SET ROLE reader; SELECT place_order()")

    # It can still choose a tenant's outbox that another role owns.
    shop.execute("ALTER FOREIGN TABLE mine.outbox_log OWNER TO definer")
    caller.execute("SELECT place_order()")
    assert list_used_outboxes(shop) == ["mine.outbox_log"]


def test_callers_claim_retention_does_not_shorten_a_definers_claims(shop):
    create_definer_function(shop, "PERFORM outbox_claim('billing', 1)")
    caller = shop.connect(user="caller")
    caller.execute("SET outbox.claim_retention = '1 microsecond'; SELECT place_order()")
    assert shop.fetch_value("SELECT expires_at > now() + interval '6 days' FROM outbox_private.claims")
