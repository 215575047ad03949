"""What `make demo BROKERS=...` shows."""

import sys

from harness.processes import run


def test_demo_shows_only_the_committed_order_on_a_real_cluster(kafka):
    for _ in range(2):
        output = run([sys.executable, "-m", "demo", kafka.brokers]).stdout
        received = output.partition("A consumer received")[2]
        assert [line.split() for line in received.splitlines() if line.startswith(("key", "value"))] == [
            ["key", "42"],
            ["value", '{"total":', "9.90}"],
        ]
