"""The views tell how each outbox is doing, in every state and whatever else is going on."""

import os
import signal
from datetime import timedelta

import psycopg
import pytest
from psycopg.sql import Identifier

from harness import wait_until
from harness.storage import count_rows, get_storage_prefix

TOPIC = "outbox.event.order"
EMIT_MANY = "SELECT count(outbox_emit(%s, n, 'Happened', '{}')) FROM generate_series(1, %s) n"


def explained(db, state, outbox="outbox_log"):
    """The status in that state, which must come with a hint."""
    status = wait_until(
        lambda: (row := db.get_status(outbox))["state"] == state and row, f"the state {state}"
    )
    assert status["hint"]
    return status


def metric(db, name, **labels):
    rows = db.fetch_rows("SELECT labels, value FROM outbox_metrics() WHERE name = %s", [name])
    [value] = [value for found, value in rows if labels.items() <= found.items()]
    return value


def test_healthy_outbox_counts_what_it_has_delivered(db, kafka):
    kafka.create_topic(TOPIC)
    db.fetch_value(EMIT_MANY, ["order", 50])
    db.wait_delivered()

    status = db.get_status()
    assert status.pop("size") > 0
    assert status.pop("retained_since") == db.fetch_value("SELECT min(created_at) FROM outbox_log")
    assert (
        db.fetch_value("SELECT backend_type FROM pg_stat_activity WHERE pid = %s", [status.pop("pid")])
        == "outbox relay"
    )
    assert status == {
        "outbox": "outbox_log",
        "state": "running",
        "backlog": 0,
        "lag": timedelta(0),
        "delivered": 50,
        "dead_letters": 0,
        "held_topics": 0,
        "last_error": None,
        "last_error_at": None,
        "hint": None,
    }
    db.wait_for("SELECT delivered = 50 FROM outbox_topics")
    assert db.fetch_rows("SELECT topic, state, backlog FROM outbox_topics") == [
        (kafka.qualify_topic(TOPIC), "running", 0)
    ]


def test_outbox_without_a_cluster_shows_its_backlog_by_topic(empty_db):
    db = empty_db.install()
    db.fetch_value(EMIT_MANY, ["order", 12_000])
    db.fetch_value(EMIT_MANY, ["invoice", 12_000])

    status = explained(db, "no cluster")
    assert "outbox_connect" in status["hint"]
    assert status["backlog"] == 24_000
    assert (
        timedelta(0)
        < status["lag"]
        <= db.fetch_value("SELECT clock_timestamp() - min(created_at) FROM outbox_log")
    )
    assert db.fetch_rows("SELECT topic, backlog FROM outbox_topics") == [
        ("outbox.event.invoice", 12_000),
        (TOPIC, 12_000),
    ]


def test_owner_who_names_a_cluster_that_it_may_not_use_is_told_the_grant(bare_db, kafka):
    db = bare_db
    kafka.create_topic(TOPIC)
    db.create_outbox(kafka)
    db.execute("CREATE ROLE shop LOGIN; ALTER FOREIGN TABLE outbox_log OWNER TO shop")
    shop = db.connect(user="shop")
    shop.execute("ALTER FOREIGN TABLE outbox_log OPTIONS (ADD cluster 'theirs')")
    db.connect_kafka(kafka, name="theirs")
    event = shop.emit()

    db.wait_for("SELECT state = 'stopped' FROM outbox_workers WHERE database = current_database()")
    assert kafka.fetch_end_offset(TOPIC) == 0
    assert shop.fetch_rows("SELECT item FROM outbox_check() WHERE item ~ '^connection'") == []
    db.execute(explained(db, "no cluster")["hint"].split("Run ")[1].rstrip("."))
    assert kafka.read_ids(TOPIC, count=1) == [event]
    db.wait_state("running")


def test_held_topic_degrades_the_outbox_until_it_exists(db, kafka):
    db.emit("order")
    status = explained(db, "degraded")
    assert (status["held_topics"], status["backlog"]) == (1, 1)
    db.wait_for(
        "SELECT state = 'held' AND backlog = 1 AND attempts > 0 AND next_attempt IS NOT NULL FROM outbox_topics"
    )
    assert metric(db, "outbox_topic_held", topic=kafka.qualify_topic(TOPIC)) == 1

    kafka.create_topic(TOPIC)
    db.fetch_value("SELECT outbox_resume()")
    db.wait_delivered()
    db.wait_state("running")
    assert db.get_status()["last_error"] is None
    assert kafka.qualify_topic(TOPIC) in db.fetch_value(
        "SELECT detail FROM outbox_history WHERE action = 'topic held'"
    )
    db.wait_for(
        "SELECT state = 'running' AND backlog = 0 AND num_nonnulls(hint, last_error) = 0 FROM outbox_topics"
    )


def test_dead_letter_degrades_the_outbox_across_a_restart(new_server, kafka):
    kafka.create_topic(TOPIC, config={"max.message.bytes": 1000})
    db = new_server().create_database().install(kafka)
    db.emit(payload=os.urandom(5000))
    db.emit()
    db.wait_for("SELECT dead_letters = 1 AND backlog = 1 FROM outbox_status")

    db.server.restart()
    status = db.get_status()
    assert (status["state"], status["dead_letters"], status["backlog"]) == ("degraded", 1, 1)
    assert "exceeds max.message.bytes" in status["last_error"]
    assert "outbox_retry" in status["hint"]
    assert db.fetch_rows("SELECT state, backlog, dead_letters FROM outbox_topics") == [("degraded", 1, 1)]

    db.fetch_value("SELECT outbox_discard(everything => true)")
    db.wait_state("running")


@pytest.mark.parametrize("action", ["retry", "discard"])
def test_open_erasure_that_keeps_parked_events_back_shows_as_waiting(db, kafka, action):
    kafka.create_topic(TOPIC, config={"max.message.bytes": 1000})
    db.emit(payload=os.urandom(5000))
    db.emit()
    db.wait_for("SELECT holding = 1 FROM outbox_dead_letters")
    with db.connect(autocommit=False) as eraser:
        with db.server.points.arm_temporarily("relay_before_watermark"):
            db.emit()
            db.server.points.wait("relay_before_watermark")
            db.execute(f"SELECT outbox_{action}(everything => true)")
            eraser.execute("SELECT outbox_erase('customer', 1)")
        assert "erased" in explained(db, "waiting")["last_error"]
        eraser.rollback()
    db.wait_for("SELECT state <> 'waiting' FROM outbox_status")


def test_failing_relay_shows_as_stopped(db, kafka):
    kafka.create_topic(TOPIC)
    with db.server.points.arm_temporarily("relay_before_watermark", "error"):
        db.emit()
        assert "error at wait point" in explained(db, "stopped")["last_error"]
    db.fetch_value("SELECT outbox_resume()")
    db.wait_delivered()
    db.wait_state("running")


def test_unfinished_commit_shows_as_waiting(db, background):
    with db.server.points.arm_temporarily("commit_after_reserve"):
        emitting = background(db.connect().emit)
        assert "COMMIT" in explained(db, "waiting")["last_error"]
    emitting.result()


@pytest.mark.soak
def test_frozen_relay_does_not_pass_for_running(db, kafka, cleanup):
    kafka.create_topic(TOPIC)
    db.emit()
    db.wait_delivered()
    os.kill(relay := db.wait_relay_pid(), signal.SIGSTOP)
    cleanup.callback(os.kill, relay, signal.SIGCONT)
    db.emit()
    assert "no progress" in explained(db, "waiting")["last_error"]


def test_disabled_server_and_its_standby_say_so(new_server):
    primary = new_server({"outbox.publish": "off"})
    db = primary.create_database().install()
    db.emit()
    assert "outbox.publish" in explained(db, "disabled")["hint"]

    replica = primary.start_standby().get_database(db.name)
    assert explained(replica, "standby")["backlog"] == 1
    assert replica.fetch_rows("SELECT topic, backlog FROM outbox_topics") == [(TOPIC, 1)]
    assert metric(replica, "outbox_state", state="standby") == 1
    assert replica.fetch_rows("SELECT item FROM outbox_check() WHERE NOT ok") == []


@pytest.mark.parametrize("target", ["outbox", "storage"])
def test_locked_outbox_hides_no_other(db, target):
    db.create_outbox(name="other")
    with db.connect(autocommit=False) as locker:
        if target == "outbox":
            locker.execute("ALTER FOREIGN TABLE outbox_log RENAME TO renamed")
        else:
            prefix = get_storage_prefix(db)
            locker.execute(f"LOCK {prefix}_state, {prefix}_history")

        states = db.fetch_rows("SELECT outbox::text, state, hint ~ 'pg_locks' FROM outbox_status ORDER BY 1")
        assert states == [("other", "running", None), ("outbox_log", "waiting", True)]

        watcher, warnings = db.connect(), []
        watcher.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        assert "outbox_log" not in watcher.fetch_column("SELECT outbox::text FROM outbox_history")
        assert warnings == [
            'skipping outbox "outbox_log": another transaction has the outbox or its storage locked'
        ]
        locker.rollback()


def test_list_of_clusters_neither_waits_for_an_outbox_nor_locks_it(db):
    with db.connect(autocommit=False) as locker:
        locker.execute("ALTER FOREIGN TABLE outbox_log RENAME TO renamed")
        watcher = db.connect(options="-c statement_timeout=2000")
        assert watcher.fetch_value("SELECT outboxes::text FROM outbox_clusters") == "{outbox_log}"
        locker.rollback()


def test_statement_timeout_is_not_taken_for_a_state(db):
    with db.connect(autocommit=False) as locker:
        locker.execute("ALTER FOREIGN TABLE outbox_log RENAME TO renamed")
        with pytest.raises(psycopg.errors.QueryCanceled):
            db.connect(options="-c statement_timeout=100").fetch_rows("SELECT * FROM outbox_status")


def test_damaged_outbox_hides_no_other(db):
    db.create_outbox(name="other")
    db.execute(f"ALTER TABLE {get_storage_prefix(db, 'other')}_tally RENAME TO t")

    status = explained(db, "stopped", "other")
    assert "incomplete" in status["last_error"]
    assert db.get_status()["state"] == "running"
    assert metric(db, "outbox_state", outbox="public.other", state="stopped") == 1
    assert db.fetch_rows("SELECT outbox::text, item FROM outbox_check() WHERE NOT ok") == [("other", "state")]


def test_watcher_keeps_no_lock_and_sees_the_present_from_an_old_snapshot(empty_db):
    db = empty_db.install()
    with db.connect() as watcher:
        watcher.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        assert watcher.get_status()["backlog"] == 0
        db.emit()
        assert watcher.get_status()["backlog"] == 1
        assert watcher.fetch_column("SELECT backlog FROM outbox_topics") == [1]
        assert watcher.fetch_value("SHOW lock_timeout") == "0"
        db.execute("SET lock_timeout = '10s'; SELECT outbox_drop('outbox_log')")
        assert watcher.fetch_rows("SELECT * FROM outbox_status") == []


def test_settings_show_their_values_and_defaults(empty_db):
    db = empty_db.install(delivery="Exactly-Once")
    settings = {
        name: rest for name, *rest in db.fetch_rows("SELECT name, value, default_value FROM outbox_settings")
    }
    assert settings["delivery"] == ["exactly_once", "at_least_once"]
    assert settings["retention"] == ["24 hours", "24 hours"]
    assert settings["max_size"] == [None, None]


def test_workers_show_the_relays_of_other_databases(bare_db, server, kafka):
    latin = server.create_database("latin", "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    latin.execute("CREATE EXTENSION outbox")
    latin.connect_kafka(kafka)
    latin.create_outbox(kafka, "boîte")
    latin.fetch_value("SELECT outbox_pause('boîte')")
    latin.wait_for("SELECT state = 'paused' AND pid IS NULL FROM outbox_status")
    for _ in range(3):
        latin.emit(outbox="boîte")

    query = "SELECT outbox, state, backlog, lag > '0' FROM outbox_workers WHERE database = 'latin'"
    wait_until(
        lambda: bare_db.fetch_rows(query) == [('public."bo?te"', "paused", 3, True)],
        "the other relay's report",
    )
    assert latin.fetch_column(query) == ['public."boîte"']


def test_history_says_who_did_what_and_stays_bounded(db):
    db.execute("CREATE ROLE night_shift SUPERUSER; SET ROLE night_shift; SELECT outbox_pause()")
    assert db.fetch_rows("SELECT role FROM outbox_history WHERE action = 'pause'") == [("night_shift",)]
    db.server.log.wait_for("outbox public.outbox_log: pause, by night_shift")

    db.execute("DO $$BEGIN FOR i IN 1..550 LOOP PERFORM outbox_resume(), outbox_pause(); END LOOP; END$$")
    assert 990 <= db.fetch_value("SELECT count(*) FROM outbox_history") <= 1010
    assert db.fetch_value("SELECT action FROM outbox_history ORDER BY at DESC LIMIT 1") == "pause"
    db.execute("SELECT outbox_resume()")
    assert count_rows(db, "history") <= 1010


def test_metrics_count_each_delivery_once(db, kafka):
    kafka.create_topic(TOPIC)
    db.fetch_value(EMIT_MANY, ["order", 200])
    db.wait_delivered()
    wait_until(lambda: metric(db, "outbox_delivery_seconds_count") == 200, "the relay's report")

    buckets = db.fetch_rows(
        "SELECT (labels ->> 'le')::float8, value FROM outbox_metrics() "
        "WHERE name = 'outbox_delivery_seconds_bucket' ORDER BY 1"
    )
    assert [count for _, count in buckets] == sorted(count for _, count in buckets)
    assert buckets[-1] == (float("inf"), 200)
    assert 0 < metric(db, "outbox_delivery_seconds_sum") < 200 * 60
    assert metric(db, "outbox_delivered_events_total", database=db.name, outbox="public.outbox_log") == 200
    assert metric(db, "outbox_delivered_bytes_total") >= 200 * len("{}")
    assert db.fetch_column(
        "SELECT labels ->> 'state' FROM outbox_metrics() WHERE name = 'outbox_state' AND value = 1"
    ) == ["running"]


def test_delivery_counter_starts_at_zero_after_a_crash(new_server, kafka):
    kafka.create_topic(TOPIC)
    db = new_server().create_database().install(kafka)
    db.execute(EMIT_MANY, ["order", 10])
    db.wait_delivered()
    db.server.restart()
    with db.server.points.arm_temporarily("relay_before_journal"):
        db.execute(EMIT_MANY, ["order", 5])
        db.server.points.wait("relay_before_journal")
        db.server.configure({"outbox.publish": "off"})
        db.server.restart("immediate")
    assert metric(db, "outbox_delivered_events_total") == 0


def test_odd_names_make_valid_labels(bare_db):
    name = 'a "quoted" \\ name'
    quoted = Identifier(name).as_string()
    bare_db.create_outbox(name=quoted)
    assert bare_db.fetch_column("SELECT DISTINCT labels ->> 'outbox' FROM outbox_metrics()") == [
        f"public.{quoted}"
    ]


def test_full_outbox_is_degraded(empty_db, kafka):
    kafka.create_topic(TOPIC)
    db = empty_db.install(kafka)
    db.emit(payload=os.urandom(300_000))
    db.alter_outbox(max_size="200 kB")
    assert "max_size" in explained(db, "degraded")["hint"]
    assert metric(db, "outbox_size_bytes") > metric(db, "outbox_max_size_bytes") == 200 * 1024


def test_relay_shows_in_pg_stat_activity(db):
    activity = "SELECT state, wait_event_type, query FROM pg_stat_activity WHERE pid = %s"
    expected = [("idle", "Extension", "outbox public.outbox_log: sending")]
    wait_until(lambda: db.fetch_rows(activity, [db.wait_relay_pid()]) == expected, "an idle relay")


@pytest.mark.soak
def test_status_reads_a_few_pages_of_a_huge_backlog_even_after_a_restart(new_server):
    db = new_server().create_database().install()
    for _ in range(100):
        db.fetch_value(EMIT_MANY, ["order", 100_000])
    db.server.restart()

    assert db.get_status()["backlog"] == 10_000_000
    [explanation] = db.fetch_value("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM outbox_status")
    print(explanation["Execution Time"], "ms")
    assert explanation["Plan"]["Shared Hit Blocks"] + explanation["Plan"]["Shared Read Blocks"] < 3000
