"""The relays under comparison, behind one interface. Each is paused between its cases, so that it uses no CPU."""

import json
import signal
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from psycopg.types.json import Jsonb

from bench import workload
from bench.brokers import Link
from bench.environment import Scope
from bench.programs import build_program, format_arguments, open_program
from bench.topics import Topics
from bench.workload import Shape
from harness import Database, Kafka, Postgres, debezium
from harness.processes import spawn

DEFAULT_SHAPE = Shape()
WITHOUT_OUTBOX = {"shared_preload_libraries": None}

TEXTBOOK_TABLE = """
CREATE TABLE textbook (
    id bigserial PRIMARY KEY, aggregate_id text, event_type text NOT NULL, payload jsonb,
    created_at timestamptz NOT NULL DEFAULT now(), processed_at timestamptz, publish_attempts int NOT NULL DEFAULT 0);
CREATE INDEX ON textbook (id) WHERE processed_at IS NULL"""
DEBEZIUM_TABLE = """
CREATE TABLE outbox (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype varchar(255) NOT NULL,
    aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb)"""


def build_emit_statement(
    source: str, payload: str = "payload", extra_arguments: str = "", function: str = "outbox_emit"
) -> str:
    return f"SELECT {function}(kind, key, 'OrderPlaced', {payload}{extra_arguments}) {source}"


def build_insert_statement(source: str, payload: str = "payload") -> str:
    return f"INSERT INTO textbook (aggregate_id, event_type, payload) SELECT key, 'OrderPlaced', {payload} {source}"


class Sender(ABC):
    """Accumulates a backlog while paused, and sends it to its own topics when resumed."""

    def __init__(self, scope: Scope, shape: Shape, link: Link | None) -> None:
        self.shape = shape
        self.link = link or scope.link
        self.name = scope.env.generate_name()
        self.topics = Topics(
            self.link.cluster, [self.get_topic_name(kind) for kind in shape.aggregate_types], shape.partitions
        )
        scope.callback(self.topics.create().delete)

    def get_topic_name(self, kind: str) -> str:
        return f"{self.name}.outbox.event.{kind}"

    @abstractmethod
    def enqueue(self, events: int) -> None: ...

    @abstractmethod
    def resume(self) -> None: ...

    @abstractmethod
    def get_pids(self) -> list[int]:
        """Return the ids of the processes that send its events."""

    def reset(self) -> None:
        """Delete the events, which must all have arrived, and pause."""
        self.topics.delete_records()


class Librdkafka(Sender):
    def __init__(self, scope: Scope, shape: Shape = DEFAULT_SHAPE, link: Link | None = None) -> None:
        super().__init__(scope, shape, link)
        file = scope.enter_context(tempfile.NamedTemporaryFile("w"))  # noqa: SIM115
        file.writelines(
            f"{self.get_topic_name(kind)}\t{key or ''}\t{text}\n"
            for _, kind, key, text in shape.generate_rows()
        )
        file.flush()
        # The default would let 100,000 large records take a gigabyte.
        properties = {"bootstrap.servers": self.link.brokers, "queue.buffering.max.kbytes": 65536}
        arguments = format_arguments({**properties, **self.link.options})
        self._process = scope.enter_context(open_program("producer", file.name, *arguments))
        self._queued = 0

    def enqueue(self, events: int) -> None:
        self._queued = events

    def resume(self) -> None:
        print(self._queued, file=self._process.stdin, flush=True)

    def get_pids(self) -> list[int]:
        return [self._process.pid]


class Relay(Sender):
    """A sender with a database of its own."""

    table: str

    def __init__(self, scope: Scope, shape: Shape, link: Link | None, server: Postgres) -> None:
        super().__init__(scope, shape, link)
        self.db: Database = server.create_database(self.name)
        self.events_per_transaction = workload.EVENTS_PER_TRANSACTION
        workload.load_samples(self.db, shape)

    @abstractmethod
    def build_statement(self, source: str, payload: str = "payload") -> str:
        """Return the SQL with which an application writes an event for each row of source."""

    @abstractmethod
    def pause(self) -> None: ...

    def start(self) -> None:
        """Resume, and return when it is ready for the first event."""
        self.resume()

    def enqueue(self, events: int) -> None:
        statement = self.build_statement(workload.SAMPLE_RANGE)
        self.db.execute(workload.build_fill_block(statement, events, self.shape, self.events_per_transaction))

    def reset(self) -> None:
        self.db.execute(f"TRUNCATE {self.table}")
        self.pause()
        self.db.execute("CHECKPOINT")
        super().reset()


class Outbox(Relay):
    table = "outbox_log"
    keeps_events = False

    def __init__(
        self,
        scope: Scope,
        shape: Shape = DEFAULT_SHAPE,
        link: Link | None = None,
        server: Postgres | None = None,
        **settings: object,
    ) -> None:
        super().__init__(scope, shape, link, server or scope.server)
        self.db.execute("CREATE EXTENSION outbox")
        options = Jsonb({**scope.env.options.kafka, **self.link.options})
        self.db.fetch_value("SELECT outbox_connect(%s, %s)", [self.link.brokers, options])
        self.db.create_outbox(None, self.table, topic=self.get_topic_name("{aggregate_type}"), **settings)
        self.pause()

    def build_statement(self, source: str, payload: str = "payload") -> str:
        return build_emit_statement(source, payload)

    def pause(self) -> None:
        self.db.fetch_value("SELECT outbox_pause()")

    def resume(self) -> None:
        self.db.fetch_value("SELECT outbox_resume()")

    def start(self) -> None:
        # Unlike the other relays, it has no connection to Kafka while it is paused.
        events = 10 * self.shape.partitions
        self.resume()
        self.enqueue(events)
        self.topics.verify(events)
        self.topics.mark_offsets()

    def get_pids(self) -> list[int]:
        return self.db.fetch_column("SELECT pid FROM outbox_status WHERE pid IS NOT NULL")

    def reset(self) -> None:
        if self.keeps_events:
            self.pause()
            self.topics.delete_records()
        else:
            self.db.wait_delivered()
            super().reset()

    def deliver(self, events: int) -> None:
        """Send and check a backlog whose draining is not being timed."""
        self.resume()
        self.topics.verify(events)
        self.reset()

    def register(self, event_type: str, schema: object, format: str = "json") -> None:
        self.db.fetch_value(
            "SELECT outbox_register_schema(%s, %s::jsonb, %s)", [event_type, json.dumps(schema), format]
        )


class Poller(Relay):
    table = "textbook"

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope, DEFAULT_SHAPE, None, scope.new_server(WITHOUT_OUTBOX))
        self.db.execute(TEXTBOOK_TABLE)
        dsn = f"{self.db.dsn} application_name=poller"
        command = [
            str(build_program("poller")),
            dsn,
            self.get_topic_name("order"),
            f"bootstrap.servers={self.link.brokers}",
        ]
        self._process = spawn(command, self.db.server.directory / "poller.log")
        scope.callback(self._process.wait)
        scope.callback(self._process.kill)
        self._backend = self.db.wait_for("SELECT pid FROM pg_stat_activity WHERE application_name = 'poller'")
        self.pause()

    def build_statement(self, source: str, payload: str = "payload") -> str:
        return build_insert_statement(source, payload)

    def pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def get_pids(self) -> list[int]:
        return [self._process.pid, self._backend]


@dataclass(frozen=True)
class Tuning:
    jvm: tuple[str, ...]
    connector: Mapping[str, object] = field(default_factory=dict)
    worker: Mapping[str, object] = field(default_factory=dict)


def _build_tuning(properties: Mapping[str, object]) -> Tuning:
    common = {
        "skipped.operations": "u,d,t",
        "tombstones.on.delete": False,
        "extended.headers.enabled": False,
        "statistics.metrics.enabled": False,
        "database.sslmode": "disable",
        "producer.override.enable.idempotence": True,
        "producer.override.max.in.flight.requests.per.connection": 5,
    }
    return Tuning(("-Xmx1g", "-XX:+UseParallelGC"), {**common, **properties})


# What connect-standalone.sh and its sample configuration set.
STOCK = Tuning(
    (
        "-Xms256m",
        "-Xmx2g",
        "-XX:+UseG1GC",
        "-XX:MaxGCPauseMillis=20",
        "-XX:InitiatingHeapOccupancyPercent=35",
    ),
    worker={"offset.flush.interval.ms": 10000},
)
FOR_BACKLOG = _build_tuning(
    {
        "poll.interval.ms": 5,
        "max.batch.size": 8192,
        "max.queue.size": 65536,
        "producer.override.linger.ms": 10,
        "producer.override.batch.size": 524288,
    }
)
FOR_LATENCY = _build_tuning({"poll.interval.ms": 1, "max.batch.size": 1, "producer.override.linger.ms": 0})


class Debezium(Relay):
    """It has its own server, because its walsender would otherwise have to read the other relays' WAL."""

    table = "outbox"

    def __init__(self, scope: Scope, tuning: Tuning) -> None:
        super().__init__(
            scope, DEFAULT_SHAPE, None, scope.new_server({**WITHOUT_OUTBOX, **debezium.SERVER_SETTINGS})
        )
        self.db.execute(DEBEZIUM_TABLE)
        connect = debezium.Debezium(
            self.db,
            Kafka(self.link.brokers, prefix=f"{self.name}."),
            router={"table.fields.additional.placement": "type:header"},
            connector=tuning.connector,
            worker=tuning.worker,
            jvm=tuning.jvm,
        )
        self._connect = scope.enter_context(connect)
        self.pause()

    def build_statement(self, source: str, payload: str = "payload") -> str:
        columns = "aggregatetype, aggregateid, type, payload"
        return f"INSERT INTO outbox ({columns}) SELECT kind, key, 'OrderPlaced', {payload} {source}"

    def pause(self) -> None:
        self._connect.freeze()

    def resume(self) -> None:
        self._connect.thaw()

    def get_pids(self) -> list[int]:
        return [self._connect.pid, *filter(None, [self._connect.walsender_pid])]
