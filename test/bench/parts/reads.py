"""Queries on an outbox that holds many events."""

from collections.abc import Mapping

from bench.environment import Run
from bench.measures import measure_elapsed
from bench.relays import Outbox
from bench.results import Table, Target, format_number

MAX_EVENT_COUNT = 10_000_000
VIEWS = [
    "status",
    "topics",
    "dead_letters",
    "history",
    "workers",
    "settings",
    "clusters",
    "schemas",
    "metrics()",
]
STATUS, STATUS_RESTARTED = (
    "`outbox_status`, all pending",
    "`outbox_status`, all pending, first after a restart",
)
EVENTS = "SELECT * FROM outbox_log"
BY_ID = {"By id": f"{EVENTS} WHERE id = %(id)s", "By key": f"{EVENTS} WHERE aggregate_id = 'needle'"}
PENDING = {
    STATUS: "SELECT * FROM outbox_status",
    "`outbox_topics`, all pending": "SELECT * FROM outbox_topics",
    "`outbox_metrics()`, all pending": "SELECT * FROM outbox_metrics()",
    "100 pending events, all pending": f"{EVENTS} WHERE status = 'pending' LIMIT 100",
}
RETAINED = {
    "By time, 100 events": f"{EVENTS} WHERE created_at >= %(created_at)s LIMIT 100",
    "By time, one instant": f"{EVENTS} WHERE created_at = %(created_at)s",
    "By position": f"{EVENTS} WHERE position = %(position)s",
    "The latest 100": f"{EVENTS} ORDER BY position DESC LIMIT 100",
    "By status, pending": f"{EVENTS} WHERE status = 'pending'",
    "By status, dead": f"{EVENTS} WHERE status = 'dead'",
    **BY_ID,
    "`count(*)`": "SELECT count(*) FROM outbox_log",
    **{f"`outbox_{view}`": f"SELECT * FROM outbox_{view}" for view in VIEWS},
}
# A query that takes longer is run only once.
MAX_REPEATED_SECONDS = 0.5


class ReadBenchmark:
    """One outbox of one size, with a known event in the middle."""

    def __init__(self, run: Run, table: Table, events: int, **settings: object) -> None:
        self.run, self.table, self.events = run, table, events + 1
        self.column = f"{format_number(events)} events, ms"
        self.outbox = Outbox(run, **settings)  # type: ignore[arg-type]
        db = self.outbox.db
        self.outbox.enqueue(events // 2)
        before = db.fetch_value("SELECT clock_timestamp()")
        db.emit("order", "needle")
        [self.target_event] = db.fetch_dicts(
            "SELECT id, position, created_at FROM outbox_log WHERE created_at >= %s", [before]
        )
        self.outbox.enqueue(events - events // 2)

    def measure_milliseconds(self, query: str) -> float:
        return 1000 * measure_elapsed(lambda: self.outbox.db.fetch_rows(query, self.target_event))

    def time_queries(self, queries: Mapping[str, str]) -> None:
        for name, query in queries.items():
            with self.run.catch_failure(name):
                first = self.measure_milliseconds(query)
                rounds = self.run.get_rounds(5) if first < 1000 * MAX_REPEATED_SECONDS else []
                for sample in [self.measure_milliseconds(query) for _ in rounds] or [first]:
                    self.table.add(name, {self.column: sample})

    def time_restart(self) -> None:
        self.outbox.db.server.restart()
        self.outbox.db.fetch_value("SELECT count(*) FROM pg_foreign_table")
        self.table.add(STATUS_RESTARTED, {self.column: self.measure_milliseconds(PENDING[STATUS])})

    def deliver_events(self) -> None:
        self.outbox.resume()
        self.outbox.topics.wait(self.events)
        self.outbox.topics.verify(self.events)
        self.outbox.db.wait_delivered()


def reads(run: Run) -> None:
    table = run.add_table("Query")
    # The default scale already includes sizes a factor of ten apart, so SCALE only reduces them.
    event_count = min(run.scale_count(MAX_EVENT_COUNT, minimum=20), MAX_EVENT_COUNT)
    for events in [event_count // 10, event_count]:
        benchmark = ReadBenchmark(run, table, events)
        benchmark.time_queries(PENDING)
        benchmark.time_restart()
        benchmark.deliver_events()
        benchmark.time_queries(RETAINED)
        benchmark.outbox.reset()

        with run.catch_failure("with indexes"):
            indexed = ReadBenchmark(run, table, events, indexes=["id", "aggregate_id"])
            indexed.time_queries({f"{name}, with `indexes`": query for name, query in BY_ID.items()})
            indexed.outbox.db.server.drop_database(indexed.outbox.name)

    for name in [STATUS, STATUS_RESTARTED]:
        milliseconds = table.get_median(name, benchmark.column)
        run.add_targets(
            Target(f"{name}, {format_number(event_count)} events", milliseconds, 20, at_most=True, unit=" ms")
        )
