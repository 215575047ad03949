"""Ten minutes of steady load with a short retention, while another session holds an old snapshot."""

import statistics
from collections.abc import Callable

from bench import measures
from bench.environment import Run
from bench.measures import MEDIAN
from bench.relays import Outbox, Poller, Relay
from bench.results import Table, Target

RATE, PERIODS, PERIOD_SECONDS = 5000, 10, 60
SIZE, CHANGED = "Size, MB", "Rows updated or deleted"
# Whatever the relay writes to, with its indexes.
TOTALS = """
SELECT sum(pg_total_relation_size(relid))::float8 / 1e6, sum(n_tup_upd + n_tup_del)::float8
FROM pg_stat_user_tables WHERE relname <> 'samples'"""


def _get_retention(run: Run) -> str:
    return f"{run.scale_count(PERIOD_SECONDS / 2)} seconds"


def _run_periods(run: Run, relay: Relay, title: str, delete_expired: Callable[[], object]) -> Table:
    table = run.add_table(title)
    relay.start()
    # Otherwise the update that resumed the outbox would be counted late, as part of the load.
    relay.db.execute("SELECT pg_stat_force_next_flush()")
    measures.run_steady_load(run, relay, RATE, 2)
    with relay.db.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM samples")
        [(_, changed_before)] = relay.db.fetch_rows(TOTALS)
        for period in range(1, PERIODS + 1):
            relay.topics.delete_records()
            delays = measures.run_steady_load(run, relay, RATE, PERIOD_SECONDS)
            delete_expired()
            [(size, changed)] = relay.db.fetch_rows(TOTALS)
            measurement = {
                SIZE: size,
                CHANGED: changed - changed_before,
                **measures.compute_percentiles(delays),
            }
            table.add(f"Minute {period * PERIOD_SECONDS * run.scale / 60:.3g}", measurement)
    return table


def endurance(run: Run) -> None:
    table = _run_periods(run, Outbox(run, retention=_get_retention(run)), "outbox", lambda: None)

    def compute_growth(column: str) -> float:
        """Skips the first period, during which the retained data is still growing."""
        values = table.get_medians("", column)
        return 100 * statistics.mean(values[-3:]) / statistics.mean(values[1:4])

    run.add_targets(
        Target(
            "Size, the last three periods against early ones",
            compute_growth(SIZE),
            125,
            at_most=True,
            unit="%",
        ),
        Target("Median latency, likewise", compute_growth(MEDIAN), 125, at_most=True, unit="%"),
        Target(CHANGED, table.get_medians("", CHANGED)[-1], 0, at_most=True),
    )


def endurance_poller(run: Run) -> None:
    poller = Poller(run)
    expired = f"DELETE FROM textbook WHERE processed_at < now() - interval '{_get_retention(run)}'"
    _run_periods(run, poller, "Batching poller", lambda: poller.db.execute(expired))
