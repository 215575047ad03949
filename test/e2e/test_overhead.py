"""What an outbox must not cost the rest of the server. These count work; `make bench` times it."""

import time

import psutil

from harness import wait_until

ORDERS = "outbox.event.order"
STORAGE_SIZE = """
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relnamespace = 'outbox_private'::regnamespace AND relkind = 'r'"""


def test_rollbacks_leave_nothing_and_idle_transactions_delay_nothing(db, kafka):
    kafka.create_topic(ORDERS)
    elsewhere = db.server.create_database("elsewhere").connect(autocommit=False)
    elsewhere.execute("CREATE TABLE held_open ()")
    first = db.emit()
    db.wait_delivered()
    size = db.fetch_value(STORAGE_SIZE)

    many = "count(outbox_emit('order', n, 'Undone', '{}')) FROM generate_series(1, 10000) n"
    db.execute(f"BEGIN; SELECT {many}; ROLLBACK")
    db.execute(f"BEGIN; SAVEPOINT s; SELECT {many}; ROLLBACK TO s; COMMIT")
    db.execute(f"DO $$ BEGIN PERFORM {many}; RAISE 'undo'; EXCEPTION WHEN raise_exception THEN NULL; END $$")
    assert db.fetch_value(STORAGE_SIZE) == size

    second = db.emit()
    assert kafka.read_ids(ORDERS, count=2) == [first, second]


def test_idle_outbox_costs_nothing_while_others_write(new_server, kafka):
    kafka.create_topic(ORDERS)
    db = new_server({"autovacuum": "off"}).create_database().install(kafka)
    db.execute("CREATE TABLE busy (n int)")
    db.emit()
    db.wait_delivered()
    relay = psutil.Process(db.wait_relay_pid())
    holds_nothing = "SELECT backend_xmin IS NULL AND backend_xid IS NULL FROM pg_stat_activity WHERE pid = %s"
    db.wait_for(holds_nothing, [relay.pid])

    def activity():
        next_xid = db.fetch_value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint")
        return next_xid, relay.num_ctx_switches().voluntary

    def is_quiet_beside_writes():
        xid_before, wakeups_before = activity()
        writes = 500
        for _ in range(writes):
            db.execute("INSERT INTO busy SELECT generate_series(1, 100)")
            time.sleep(0.005)
        xid_after, wakeups_after = activity()
        # The relay takes a transaction id whenever it writes.
        return xid_after - xid_before == writes and wakeups_after - wakeups_before <= 10

    # The relay may still be finishing with the first event.
    wait_until(is_quiet_beside_writes, "the relay to be quiet", timeout=20)
    assert db.fetch_value(holds_nothing, [relay.pid])
    assert db.fetch_rows("SELECT * FROM pg_replication_slots") == []
    assert db.fetch_column("SELECT locktype FROM pg_locks WHERE pid = %s", [relay.pid]) == []


def test_commits_that_emit_do_not_wait_for_each_other(new_server, kafka, background):
    """All 64 are past their writing at once, so they can share one flush of the WAL, as plain INSERTs do."""
    kafka.create_topic(ORDERS)
    db = new_server({"fsync": "on"}).create_database().install(kafka)
    db.emit()
    db.wait_delivered()

    with db.server.points.arm_temporarily("commit_after_write"):
        commits = [background(db.connect(application_name="writer").emit) for _ in range(64)]
        db.wait_for(
            "SELECT count(backend_xid) = 64 FROM pg_stat_activity"
            " WHERE application_name = 'writer' AND wait_event IS NULL"
        )

    assert sorted(kafka.read_ids(ORDERS, count=65)[1:]) == sorted(commit.result() for commit in commits)
