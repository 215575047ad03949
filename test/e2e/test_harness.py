"""What the other tests rely on the harness for."""

import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from confluent_kafka import Producer

from harness import wait_until
from harness.order_checker import Report


def test_reading_returns_records_beyond_the_expected_count(kafka):
    topic = kafka.create_topic("plain", partitions=3)
    producer = Producer(kafka.properties)
    for number in range(9):
        producer.produce(topic, partition=number % 3, headers={"id": str(number)})
    producer.flush()

    assert sorted(kafka.read_ids("plain", count=1)) == list("012345678")


def test_unexpected_crash_fails_the_test(new_server):
    server = new_server()
    psutil.Process(server.admin.fetch_value("SELECT pg_backend_pid()")).send_signal(signal.SIGKILL)
    server.wait_recovered()

    with pytest.raises(AssertionError, match="signal 9"):
        server.log.check()


def test_server_ends_with_a_killed_harness(cleanup):
    script = "import harness; s = harness.Postgres().start(); print(s.pid, s.directory, flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        pid, directory = run.stdout.readline().split()
        cleanup.callback(shutil.rmtree, directory)
        postmaster = psutil.Process(int(pid))
        run.kill()

    wait_until(lambda: not postmaster.is_running(), "the server to end")


def test_order_checker_counts_each_kind_of_fault():
    ledger = {"a1": (0, 1), "a2": (0, 2), "a3": (0, 3), "b1": (1, 1), "b2": (1, 2)}

    assert Report.compare(ledger, ["a1", "b1", "a2", "a3", "b2"]) == Report(5, 0, 0, 0, 0)
    assert Report.compare(ledger, ["a2", "a1", "a3", "a1", "a2", "a3", "x", "y"]) == Report(
        events=5, lost=2, phantom=2, misordered=1, duplicates=3
    )
