"""Every promise about delivery, under random faults. SEED=n repeats a run's choices."""

import random
import secrets

import pytest

from harness.chaos.cluster_faults import create_cluster, limit_relay_rate
from harness.chaos.progress import count_deliverable_events
from harness.chaos.run import Chaos
from harness.chaos.server_faults import SERVER_SETTINGS
from harness.chaos.workload import BUSY_KEYS, LOGIN, generate_oversized_payload, generate_payload
from harness.kafka import Record
from harness.leaders import move_leaders
from harness.order_checker import DELIVERIES, TOPIC, OrderChecker
from harness.producer_epochs import BATCH_HEADER, LENGTH_END, TRANSACTIONAL, count_renumbered_records
from harness.waiting import DEFAULT_TIMEOUT, wait_until

# In a long run, a quick fault is this many times as frequent as any other.
QUICK_FAULT_WEIGHT = 4


@pytest.fixture(scope="module")
def cluster():
    with create_cluster() as cluster:
        yield cluster


@pytest.fixture
def new_chaos(new_server, cluster):
    return lambda **options: Chaos(new_server(SERVER_SETTINGS), cluster, **options)


def create_checker(server, cluster, delivery, **options):
    prefix = f"t{secrets.token_hex(4)}."
    db = server.create_database(delivery)
    db.execute("CREATE EXTENSION outbox")
    db.connect_kafka(cluster.create_proxied_client(prefix), LOGIN)
    db.create_outbox(cluster.create_proxied_client(prefix), delivery=delivery, retention="0")
    return OrderChecker(db, cluster.create_direct_client(prefix), **options)


def assert_relay_repeated_nothing(report, cluster, kafka):
    topics = [
        name
        for name in kafka.admin.list_topics(timeout=DEFAULT_TIMEOUT).topics
        if name.startswith(kafka.prefix)
    ]
    records = (record for topic in topics for record in kafka.stream_records(topic))
    report.assert_exact(count_renumbered_records(cluster.directory, records) if report.duplicates else 0)


def check_result(chaos, title, has_crashes):
    chaos.drain()
    reports = {each.delivery: chaos.build_report(each) for each in chaos.workloads}
    print(f"\n{chaos.format_result(title, reports)}\n")
    for workload in chaos.workloads:
        report = reports[workload.delivery]
        if has_crashes:
            report.assert_after_crashes(workload.delivery)
        else:
            assert_relay_repeated_nothing(report, chaos.cluster, workload.kafka)
        retained_count = workload.db.fetch_value("SELECT count(*) FROM outbox_log")
        assert retained_count < report.events, "no segment was emptied"
    assert chaos.relay_waits == []


def run_faults(chaos, title, faults, count):
    with chaos.run_writers():
        chaos.inject_faults(faults, count)
    check_result(chaos, title, has_crashes=any(fault in chaos.crashes for fault in faults))


def test_keys_arrive_ascending_and_once_while_leaders_move(new_server, cluster):
    server = new_server()
    checkers = [create_checker(server, cluster, each, replication=3, pause=0.2) for each in DELIVERIES]
    moved = 0
    with checkers[0].run_writers(), checkers[1].run_writers():
        while moved < 48:
            for checker in checkers:
                checker.wait_for_commits(30)
                moved += move_leaders(checker.kafka, TOPIC, cluster.nodes[0].ports["PLAINTEXT"])
    for checker in checkers:
        assert_relay_repeated_nothing(checker.build_report(), cluster, checker.kafka)


def test_only_a_repeat_under_a_higher_epoch_counts_as_renumbered(tmp_path):
    batches = [(7, 0, 0), (7, 1, 0), (8, 2, 0), (9, 0, TRANSACTIONAL), (9, 1, TRANSACTIONAL)]
    segment = tmp_path / "broker-0" / "orders-0" / "0.log"
    segment.parent.mkdir(parents=True)
    segment.write_bytes(
        b"".join(
            BATCH_HEADER.pack(offset, BATCH_HEADER.size - LENGTH_END, attributes, 0, producer_id, epoch)
            for offset, (producer_id, epoch, attributes) in enumerate(batches)
        )
    )
    records = [Record("orders", 0, offset, 0, None, None, [("id", b"1")]) for offset in range(len(batches))]
    assert count_renumbered_records(tmp_path, records) == 1


@pytest.mark.timeout(600)
def test_every_kind_of_fault_keeps_the_promises(new_chaos):
    chaos = new_chaos()
    faults = chaos.crashes + chaos.outages + chaos.quick_faults + chaos.other_faults
    run_faults(chaos, "Every kind of fault", faults, len(faults))


def test_faults_without_a_crash_or_a_rejection_repeat_nothing(new_chaos):
    chaos = new_chaos(auto_create=True)
    faults = [fault for fault in chaos.quick_faults + chaos.other_faults if fault not in chaos.rejections]
    run_faults(chaos, "No crash or rejection, with auto-creation", faults, len(faults))


def test_backlog_drains_under_a_quota_beside_a_held_topic_and_dead_letters(new_chaos, cluster):
    """The quota admits less than the backlog within transaction.timeout.ms."""
    chaos = new_chaos(properties={"transaction.timeout.ms": 4000})
    payload_bytes, event_count = 5000, 400
    # The payloads are hexadecimal, and need not be compressed.
    max_request_bytes = 2 * len(chaos.workloads) * event_count * 2 * payload_bytes
    rng = random.Random(chaos.seed)

    with chaos.run_writers():
        for workload in chaos.workloads:
            workload.emit_events(BUSY_KEYS[0], 1, generate_oversized_payload(rng))
        chaos.check_progress()
        for workload in chaos.workloads:
            workload.db.wait_for("SELECT held_topics = 1 FROM outbox_status")
        chaos.active.begin("quota", limit_relay_rate(cluster, 60_000))
        held_topics = chaos.topic_faults.get_held_topics()
        start_bytes = cluster.network.request_bytes
        for workload in chaos.workloads:
            workload.db.execute("SELECT outbox_pause()")
            keys = [
                key
                for key in BUSY_KEYS
                if workload.get_topic(workload.get_aggregate_type(key)) not in held_topics
            ]
            for _ in range(event_count):
                workload.emit_events(rng.choice(keys), 1, generate_payload(rng, payload_bytes))
        for workload in chaos.workloads:
            workload.db.execute("SELECT outbox_resume()")
        resumed_at = chaos.workloads[0].db.fetch_value("SELECT now()")

        def is_backlog_delivered():
            assert cluster.network.request_bytes - start_bytes < max_request_bytes
            return not any(
                count_deliverable_events(each, resumed_at, held_topics) for each in chaos.workloads
            )

        wait_until(is_backlog_delivered, "the backlog to be delivered", 3 * DEFAULT_TIMEOUT)
        print(f"{cluster.network.request_bytes - start_bytes} bytes of requests")
        chaos.check_progress()
        for workload in chaos.workloads:
            status = workload.db.get_status()
            assert status["held_topics"] > 0 and status["dead_letters"] > 0
    check_result(chaos, "A quota, a held topic and dead letters", has_crashes=False)


@pytest.mark.soak
@pytest.mark.parametrize(
    ("title", "count", "excluded_groups", "auto_create"),
    [
        pytest.param("Every kind of fault", 400, [], False, id="crashes"),
        pytest.param("The same, with auto-creation", 400, [], True, id="auto_creation"),
        pytest.param(
            "No crash, outage or rejection",
            100,
            ["crashes", "outages", "rejections"],
            True,
            id="no_rejection",
        ),
        pytest.param(
            "No crash, outage or lost reply",
            100,
            ["crashes", "outages", "lost_replies"],
            False,
            id="no_lost_reply",
        ),
    ],
)
def test_thousand_faults(new_chaos, title, count, excluded_groups, auto_create):
    chaos = new_chaos(auto_create=auto_create, batch=10)
    faults = QUICK_FAULT_WEIGHT * chaos.quick_faults + chaos.other_faults + chaos.crashes + chaos.outages
    excluded_faults = [fault for group in excluded_groups for fault in getattr(chaos, group)]
    run_faults(chaos, title, [fault for fault in faults if fault not in excluded_faults], count)


@pytest.mark.soak
def test_two_hundred_crashes_of_the_server(new_chaos):
    chaos = new_chaos()
    run_faults(chaos, "Only crashes of the server", chaos.crashes, 200)
