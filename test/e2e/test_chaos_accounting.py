"""The chaos test's accounting detects each kind of violation, and excuses only what a committed call explains."""

from dataclasses import replace

import pytest

from harness.chaos.accounting import (
    PARTITIONS,
    SCHEMA,
    ReceivedEvent,
    compare_events,
    fetch_expected_events,
    list_key_partitions,
)
from harness.order_checker import SCHEMA as LEDGER_SCHEMA
from harness.postgres import Postgres

TOPIC = "counter"
KEY = b"1"
[PARTITION] = list_key_partitions(KEY, PARTITIONS)
[NEW_PARTITION] = list_key_partitions(KEY, PARTITIONS + 2) - list_key_partitions(KEY, PARTITIONS + 1)


@pytest.fixture(scope="module")
def ledger_server():
    with Postgres({"track_commit_timestamp": "on"}) as server:
        server.admin.execute(LEDGER_SCHEMA + SCHEMA)
        server.admin.execute("INSERT INTO counters VALUES (1, %s)", [TOPIC])
        yield server


@pytest.fixture
def db(ledger_server):
    """Its ledger has the events 1 to 4 of one key."""
    db = ledger_server.admin
    db.execute("TRUNCATE ledger, replayed, changed, on_reject_changes")
    for count in range(1, 5):
        db.execute("INSERT INTO ledger VALUES (%s, 1, %s)", [format_id(count), count])
    return db


def format_id(count):
    return f"00000000-0000-0000-0000-{count:012}"


def build_records(*counts, topic=TOPIC, partition=PARTITION, is_copy=False):
    return [ReceivedEvent((format_id(count), is_copy), (topic, partition), KEY) for count in counts]


def record_change(db, count, function, new_topic=None):
    db.execute("INSERT INTO changed VALUES (%s, false, %s, %s)", [format_id(count), function, new_topic])


def count_violations(db, records, partition_count=PARTITIONS):
    """The counts of the report that are not zero."""
    report = compare_events(
        fetch_expected_events(db, ""), records, {TOPIC: partition_count, "other": PARTITIONS}
    )
    return {name: count for name, count in vars(report).items() if count and name != "events"}


def test_removed_invented_swapped_and_repeated_events_are_counted(db):
    assert count_violations(db, build_records(1, 2, 3, 4)) == {}
    assert count_violations(db, build_records(1, 3, 4)) == {"lost": 1}
    assert count_violations(db, build_records(1, 2, 3, 4, 5)) == {"phantom": 1}
    assert count_violations(db, build_records(1, 3, 2, 4)) == {"misordered": 1}
    assert count_violations(db, build_records(1, 2, 3, 2, 3, 4)) == {"duplicates": 2}
    assert count_violations(db, build_records(1, 2, 3) + build_records(4, topic="other")) == {
        "lost": 1,
        "phantom": 1,
    }


@pytest.mark.parametrize("function", ["outbox_discard", "outbox_erase"])
def test_only_the_removed_dead_letter_may_be_missing(db, function):
    record_change(db, 2, function)
    record_change(db, 3, "outbox_skip")

    assert count_violations(db, build_records(1, 3, 4)) == {}
    assert count_violations(db, build_records(1, 4)) == {"lost": 1}
    assert count_violations(db, build_records(1, 3, 2, 4)) == {"misordered": 1}


def test_redirected_event_must_reach_its_new_topic(db):
    record_change(db, 2, "outbox_retry", "other")

    assert count_violations(db, build_records(1, 3, 4) + build_records(2, topic="other")) == {}
    assert count_violations(db, build_records(1, 2, 3, 4)) == {"lost": 1}


def test_copies_of_a_replay_are_checked_apart_from_their_originals(db):
    db.execute("INSERT INTO replayed SELECT id, key, %s, now() FROM ledger WHERE count <= 2", [TOPIC])
    originals = build_records(1, 2, 3, 4)

    assert count_violations(db, originals + build_records(1, 2, is_copy=True)) == {}
    assert count_violations(db, originals + build_records(1, is_copy=True)) == {"lost": 1}
    assert count_violations(db, originals + build_records(1, 2, 3, is_copy=True)) == {"phantom": 1}
    assert count_violations(db, originals + build_records(2, 1, is_copy=True)) == {"misordered": 1}


def test_retried_event_may_be_late_only_after_on_reject_continue(db):
    record_change(db, 1, "outbox_retry")
    db.execute("INSERT INTO on_reject_changes VALUES ('continue')")
    db.execute("INSERT INTO on_reject_changes VALUES ('hold_key')")
    record_change(db, 2, "outbox_retry")
    for count in (5, 6):
        db.execute("INSERT INTO ledger VALUES (%s, 1, %s)", [format_id(count), count])
    record_change(db, 5, "outbox_retry")

    assert count_violations(db, build_records(1, 3, 4, 2, 5, 6)) == {}
    assert count_violations(db, build_records(2, 1, 3, 4, 5, 6)) == {"misordered": 1}
    assert count_violations(db, build_records(1, 2, 4, 3, 5, 6)) == {"misordered": 1}
    assert count_violations(db, build_records(1, 2, 3, 4, 6, 5)) == {"misordered": 1}


def test_key_may_move_only_to_its_partition_in_the_larger_topic(db):
    def count_after_move(before, after, partition_count=PARTITIONS + 2):
        records = build_records(*after, partition=NEW_PARTITION) + build_records(*before)
        return count_violations(db, records, partition_count)

    assert count_after_move([1], [2, 3, 4]) == {}
    assert count_after_move([1], [4, 2, 3]) == {}
    assert count_after_move([1, 2], [3, 4, 1, 2]) == {"duplicates": 2}
    assert count_after_move([1], [2, 4, 3]) == {"misordered": 1}
    assert count_after_move([2, 1], [3, 4]) == {"misordered": 1}
    assert count_after_move([1, 2, 3], [4], PARTITIONS + 1) == {"misordered": 1}


def test_cancelled_event_must_not_arrive(db):
    record_change(db, 2, "outbox_cancel")
    expected = fetch_expected_events(db, "")
    compare_events(expected, build_records(1, 3, 4), {TOPIC: PARTITIONS}).assert_exact()
    assert compare_events(expected, build_records(1, 2, 3, 4), {TOPIC: PARTITIONS}).phantom == 1


def test_only_an_amended_event_arrives_with_the_amended_payload(db):
    record_change(db, 1, "outbox_amend")
    expected = fetch_expected_events(db, "")
    first, second, *others = build_records(1, 2, 3, 4)
    compare_events(
        expected, [replace(first, is_amended=True), second, *others], {TOPIC: PARTITIONS}
    ).assert_exact()
    report = compare_events(expected, [first, replace(second, is_amended=True), *others], {TOPIC: PARTITIONS})
    assert (report.lost, report.phantom) == (1, 1)
