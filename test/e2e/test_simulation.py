"""The relay under seeded fault schedules, on the scripted sink. No broker runs.

SIMULATION_SEED=n runs only that schedule. Its faults repeat exactly, but its timing does not.
"""

import os

import pytest

from harness.simulation import FAULTS, SERVER_SETTINGS, connect_scripted_sink, run_schedules

SCHEDULE_COUNT = 500


@pytest.fixture
def db(new_server):
    db = new_server(SERVER_SETTINGS).create_database()
    db.execute("CREATE EXTENSION outbox")
    return db


def list_violations(results):
    return [violation for result in results for violation in result.list_violations()]


@pytest.mark.parametrize(
    ("key_gate", "first_seed"), [(True, 0), (False, SCHEDULE_COUNT)], ids=["key_gate", "gapless"]
)
def test_no_schedule_loses_delays_or_misorders_an_event(db, key_gate, first_seed):
    seed = os.environ.get("SIMULATION_SEED")
    seeds = range(int(seed), int(seed) + 1) if seed else range(first_seed, first_seed + SCHEDULE_COUNT)
    results = run_schedules(db, connect_scripted_sink(db, gapless=not key_gate, key_gate=key_gate), seeds)

    assert sorted(result.seed for result in results) == list(seeds)
    assert list_violations(results) == []
    # A relay that exits with an error is restarted, which would hide it.
    assert [line for line in db.server.log.text.splitlines() if "ERROR:" in line] == []
    if not seed:
        assert set().union(*(result.faults for result in results)) == FAULTS
        assert any(result.dead_letter_count for result in results)
        assert any(result.poll_count for result in results)


def test_sink_with_gaps_misorders_events_without_the_key_gate(db):
    results = run_schedules(db, connect_scripted_sink(db, gapless=False, key_gate=False), range(8))
    assert any("misordered" in violation for violation in list_violations(results))
