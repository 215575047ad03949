"""Kafka gets exactly the committed events, in commit order."""

import psycopg
import pytest

from harness.order_checker import OrderChecker

ORDERS = "outbox.event.order"
COMMIT_POINTS = ["commit_after_reserve", "commit_after_write"]


@pytest.mark.parametrize("two_phase", [False, True], ids=["one_phase", "two_phase"])
def test_concurrent_writers_events_arrive_once_each_and_in_order(db, kafka, two_phase):
    checker = OrderChecker(db, kafka, writers=32, keys=20, two_phase=two_phase)
    with checker.run_writers():
        while checker.commits < 5000 or checker.killed_sessions < 20:
            checker.wait_for_commits(100)

    checker.build_report().assert_exact()


def test_open_transaction_delays_nobody_and_is_not_skipped(db, kafka):
    kafka.create_topic(ORDERS)
    slow = db.connect(autocommit=False)
    emitted_first = slow.emit()

    committed_first = db.emit()
    assert kafka.read_ids(ORDERS, count=1) == [committed_first]

    slow.commit()
    assert kafka.read_ids(ORDERS, count=2) == [committed_first, emitted_first]


@pytest.mark.parametrize("commit_point", COMMIT_POINTS)
def test_watermark_keeps_the_relay_behind_a_commit_in_flight(db, kafka, background, commit_point):
    kafka.create_topic(ORDERS)
    points = db.server.points
    with points.arm_temporarily(commit_point):
        lower = background(db.connect().emit)
        points.wait(commit_point)
        points.disarm_for_others(commit_point)
        higher = db.emit()
        assert not db.fetch_value("SELECT outbox_wait('1 s')")

    db.wait_delivered()
    assert kafka.read_ids(ORDERS, count=2) == [lower.result(), higher]


@pytest.mark.parametrize("commit_point", COMMIT_POINTS)
@pytest.mark.parametrize(
    "relay_point", ["relay_before_watermark", "relay_after_watermark", "relay_after_scan"]
)
def test_watermark_first_snapshot_second(db, kafka, background, relay_point, commit_point):
    """A commit ends at each step of the relay's read.

    A relay that took its snapshot, or scanned, before reading the watermark would not see the event, and would
    still move its cursor past it.
    """
    kafka.create_topic(ORDERS)
    points = db.server.points
    points.arm("relay_before_watermark")
    earlier = db.emit()
    points.wait("relay_before_watermark")

    with points.arm_temporarily(commit_point):
        racing = background(db.connect().emit)
        points.wait(commit_point)
        if relay_point != "relay_before_watermark":
            points.arm(relay_point)
            points.release("relay_before_watermark")
            points.wait(relay_point)
    expected = [earlier, racing.result(), db.emit()]
    points.release(relay_point)

    db.wait_delivered()
    assert kafka.read_ids(ORDERS) == expected


@pytest.mark.parametrize("commit_point", COMMIT_POINTS)
def test_commit_that_fails_in_flight_is_not_sent_and_blocks_nothing(db, kafka, commit_point):
    kafka.create_topic(ORDERS)
    with (
        db.server.points.arm_temporarily(commit_point, "error"),
        pytest.raises(psycopg.Error, match=commit_point),
    ):
        db.emit()
    later = db.emit()

    db.wait_delivered()
    assert kafka.read_ids(ORDERS) == [later]


@pytest.mark.parametrize("start_count", [15, pytest.param(50, marks=pytest.mark.soak)])
def test_backlog_for_a_just_created_topic_is_complete_and_in_order(db, kafka, start_count):
    """A broker refuses the first batches for a partition that it is still creating, and takes later ones."""
    events, keys = 6000, 60
    for start in range(start_count):
        # A new outbox has a new relay, with a new producer.
        outbox, topic = f"start_{start}", f"outbox.event.cold{start}"
        db.create_outbox(kafka, outbox)
        db.execute("SELECT outbox_pause(%s)", [outbox])
        db.execute(
            "SELECT count(outbox_emit(%s, n %% %s, 'Counted', to_jsonb(n), outbox => %s))"
            " FROM generate_series(0, %s::int - 1) n",
            [f"cold{start}", keys, outbox, events],
        )
        kafka.create_topic(topic, partitions=12, wait=False)
        db.execute("SELECT outbox_resume(%s)", [outbox])
        db.wait_delivered(outbox)

        received = {key: [] for key in range(keys)}
        for record in kafka.read_records(topic):
            received[int(record.key)].append(record.json)
        assert received == {key: list(range(key, events, keys)) for key in range(keys)}, f"start {start}"
        db.execute("SELECT outbox_drop(%s)", [outbox])
        kafka.delete_topic(topic)
