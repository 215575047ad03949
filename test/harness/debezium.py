"""A live Debezium with its outbox router, in a standalone Kafka Connect worker."""

import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import maven
from harness.database import Database
from harness.kafka import Kafka
from harness.kafka_cluster import QUICK_JVM
from harness.processes import LOOPBACK, find_free_port, spawn
from harness.waiting import DEFAULT_TIMEOUT, wait_until

Properties = Mapping[str, object]

VERSION = "3.7.1.Final"
CONNECT_VERSION = "4.4.0"
# Settings that the server needs. With no wal_sender_timeout, a frozen Debezium keeps its connection.
SERVER_SETTINGS: Properties = {"wal_level": "logical", "wal_sender_timeout": 0}

CONVERTERS: Mapping[str, Properties] = {
    "string": {"": "org.apache.kafka.connect.storage.StringConverter"},
    "json": {"": "org.apache.kafka.connect.json.JsonConverter", ".schemas.enable": False},
    "json_schema": {"": "org.apache.kafka.connect.json.JsonConverter", ".schemas.enable": True},
    "binary": {"": "io.debezium.converters.BinaryDataConverter"},
}


def _build_connect_classpath() -> str:
    names = ("connect-runtime", "connect-json", "connect-transforms")
    return maven.build_classpath([f"org.apache.kafka:{name}:{CONNECT_VERSION}" for name in names])


def _add_prefix(prefix: str, properties: Properties | None) -> Properties:
    return {prefix + name: value for name, value in (properties or {}).items()}


def _write_properties(path: Path, properties: Properties) -> None:
    def format_value(value: object) -> str:
        plain = str(value).lower() if isinstance(value, bool) else str(value)
        # Java reads these files as Latin-1, with escapes for UTF-16 units.
        units = memoryview(plain.encode("utf-16")).cast("H")[1:]
        return "".join(chr(u) if 32 < u < 127 and chr(u) != "\\" else f"\\u{u:04x}" for u in units)

    path.write_text("".join(f"{n}={format_value(v)}\n" for n, v in properties.items() if v is not None))


class Debezium:
    """One connector on a table, not yet started; `with` starts it and then removes it, with its slot.

    The server needs SERVER_SETTINGS, and the table and the topics must exist. Rows from before the first start are
    not sent. Topic names get the prefix of kafka, unless router has its own route.topic.replacement.

    table: a regular expression for schema.table. key, value: names in CONVERTERS. router: the router's options, as
    its manual names them. connector, worker: any other properties, which override the defaults; None removes one.
    """

    def __init__(
        self,
        db: Database,
        kafka: Kafka,
        table: str = "public.outbox",
        key: str = "string",
        value: str = "string",
        router: Properties | None = None,
        connector: Properties | None = None,
        worker: Properties | None = None,
        jvm: Sequence[str] = QUICK_JVM,
    ) -> None:
        plugin = maven.fetch_jars([f"io.debezium:debezium-connector-postgres:{VERSION}"])
        self._java = [
            "java",
            *jvm,
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            "-cp",
            _build_connect_classpath(),
        ]
        self.db = db
        self.slot = self.publication = f"debezium_{secrets.token_hex(4)}"
        self.directory = Path(tempfile.mkdtemp(prefix="outbox-debezium-"))
        self.log = self.directory / "connect.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._extra_connectors: list[Properties] = []

        (self.directory / "plugins").mkdir()
        (self.directory / "plugins" / "postgres").symlink_to(plugin)
        self.worker: dict[str, object] = {
            "bootstrap.servers": kafka.brokers,
            "listeners": f"http://{LOOPBACK}:{find_free_port()}",
            "plugin.path": self.directory / "plugins",
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": self.directory / "offsets",
            "offset.flush.interval.ms": 1000,
            **_add_prefix("key.converter", CONVERTERS[key]),
            **_add_prefix("value.converter", CONVERTERS[value]),
            **(worker or {}),
        }
        self.connector: dict[str, object] = {
            "name": self.slot,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": LOOPBACK,
            "database.port": db.server.port,
            "database.user": "postgres",
            "database.dbname": db.name,
            "topic.prefix": kafka.qualify_topic("debezium"),
            "plugin.name": "pgoutput",
            "slot.name": self.slot,
            "publication.name": self.publication,
            "table.include.list": table,
            "snapshot.mode": "no_data",
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
            "transforms.outbox.route.topic.replacement": kafka.qualify_topic("outbox.event.${routedByValue}"),
            **_add_prefix("transforms.outbox.", router),
            **(connector or {}),
        }

    def add_connector(self, table: str, key: str, value: str, router: Properties) -> str:
        """Add a connector to this worker, before start(). Returns its name, which is also its topic.prefix."""
        name = f"{self.slot}_{len(self._extra_connectors)}"
        self._extra_connectors.append(
            {
                **self.connector,
                **dict.fromkeys(["name", "slot.name", "publication.name", "topic.prefix"], name),
                "table.include.list": table,
                **_add_prefix("key.converter", CONVERTERS[key]),
                **_add_prefix("value.converter", CONVERTERS[value]),
                **_add_prefix("transforms.outbox.", router),
            }
        )
        return name

    def __enter__(self) -> "Debezium":
        try:
            return self.start()
        except BaseException:
            self.remove()
            raise

    def __exit__(self, *exception: object) -> None:
        self.remove()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, "Debezium was never started"
        return self._process.pid

    @property
    def walsender_pid(self) -> int | None:
        query = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
        return next(iter(self.db.fetch_column(query, [self.connector["slot.name"]])), None)

    def start(self, wait: bool = True) -> "Debezium":
        """Start, or resume from the stored offset, with the current self.worker and self.connector."""
        assert not self.running
        files = []
        for number, properties in enumerate([self.worker, self.connector, *self._extra_connectors]):
            files.append(self.directory / f"{number}.properties")
            _write_properties(files[-1], properties)
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        self._process = spawn(
            [*self._java, "org.apache.kafka.connect.cli.ConnectStandalone", *files], self.log
        )
        if wait:
            self.wait_ready()
        return self

    def check(self) -> str:
        """Return the log since start(). Raises RuntimeError if the worker or its task has exited."""
        text = self.log.read_bytes()[self._log_start :].decode(errors="replace")
        failure = text.find("Task threw an uncaught and unrecoverable exception")
        if failure >= 0:
            raise RuntimeError(f"Debezium's task has failed:\n{text[failure : failure + 8000]}")
        if not self.running:
            raise RuntimeError(f"Debezium has ended:\n{text[-4000:]}")
        return text

    def wait_ready(self) -> None:
        """Wait until it streams changes."""
        markers = ("Processing messages", "Searching for WAL resume position")
        wait_until(
            lambda: max(map(self.check().count, markers)) > len(self._extra_connectors),
            "Debezium to stream",
            3 * DEFAULT_TIMEOUT,
        )

    def wait_confirmed(self, lsn: str) -> None:
        """Wait until the slot has passed lsn. Beyond the last event it moves only with heartbeat.interval.ms."""
        query = "SELECT confirmed_flush_lsn >= %s::pg_lsn FROM pg_replication_slots WHERE slot_name = %s"
        wait_until(
            lambda: self.check() and self.db.fetch_value(query, [lsn, self.connector["slot.name"]]),
            f"Debezium's slot to pass {lsn}",
        )

    def _send_signal(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def freeze(self) -> None:
        self._send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._send_signal(signal.SIGCONT)

    def stop(self, number: signal.Signals = signal.SIGTERM) -> None:
        """By default a clean stop, which stores the offset. The slot stays."""
        self._send_signal(number)
        self.thaw()
        if self._process:
            self._process.wait(DEFAULT_TIMEOUT)

    def remove(self) -> None:
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.directory, ignore_errors=True)
        if self.db.server.running:
            wait_until(lambda: not self.walsender_pid, "Debezium's walsender to end")
            drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
            self.db.execute(drop, [self.connector["slot.name"]])
