"""Failover as people run it."""

import pytest

from harness.order_checker import DELIVERIES, OrderChecker
from harness.patroni import PatroniCluster


@pytest.mark.soak
@pytest.mark.parametrize("delivery", DELIVERIES)
def test_two_switchovers_and_a_killed_primary(cleanup, kafka, delivery):
    patroni = cleanup.enter_context(PatroniCluster())
    db = patroni.wait_primary().create_database().install(kafka, delivery=delivery)
    # These writers wait for no standby, so only the relay stands between a lost commit and Kafka.
    db.execute("ALTER DATABASE test SET synchronous_commit = off")
    checker = OrderChecker(db, kafka, writers=8, pause=0.02, two_phase=True)
    checker.dsn = patroni.get_primary_dsn("test")

    def wait_for_delivery():
        checker.wait_for_commits(500)
        checker.db = patroni.wait_primary().get_database("test")
        checker.db.wait_delivered()

    with checker.run_writers():
        for _ in range(2):
            wait_for_delivery()
            patroni.switch_over()

        wait_for_delivery()
        standby, primary = patroni.wait_synchronous(), patroni.wait_primary()
        with primary.freeze_process("walsender"):
            checker.wait_for_commits(100)
            primary.kill()
        assert patroni.wait_primary() is standby
        wait_for_delivery()

        primary.start()
        assert patroni.wait_synchronous() is primary
        wait_for_delivery()
    checker.build_report().assert_after_crashes(delivery)
