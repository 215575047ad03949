"""Real Kafka brokers on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import maven
from harness.kafka import Kafka
from harness.processes import LOOPBACK, find_free_port, run, spawn
from harness.waiting import DEFAULT_TIMEOUT, wait_until

DEFAULT_VERSION = os.environ.get("KAFKA_VERSION", "4.4.0")
QUICK_JVM = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
CLUSTER_ID = "b3V0Ym94LXRlc3RzLTAwMQ"


def build_kafka_classpath(version: str = DEFAULT_VERSION) -> str:
    """The broker, its tools and the Java client."""
    artifacts = [f"org.apache.kafka:{name}:{version}" for name in ("kafka_2.13", "kafka-tools")]
    return maven.build_classpath(artifacts)


class Broker:
    """One process, which is both broker and controller."""

    def __init__(self, number: int, directory: Path, java: Sequence[str], listeners: Sequence[str]) -> None:
        self.id = number
        self.ports = {name: find_free_port() for name in listeners}
        self.advertised = {name: port for name, port in self.ports.items() if name != "CONTROLLER"}
        self.log = directory / f"broker-{number}.log"
        self._data = directory / f"broker-{number}"
        self._config = directory / f"broker-{number}.properties"
        self._java = java
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def format_storage(self, properties: Mapping[str, object], arguments: Sequence[str]) -> None:
        def format_urls(ports: Mapping[str, int]) -> str:
            return ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in ports.items())

        node_properties = {
            "node.id": self.id,
            "log.dirs": self._data,
            "listeners": format_urls(self.ports),
            "advertised.listeners": format_urls(self.advertised),
        }
        self._config.write_text(
            "".join(f"{name}={value}\n" for name, value in {**node_properties, **properties}.items())
        )
        run(
            [
                *self._java,
                "kafka.tools.StorageTool",
                "format",
                "-t",
                CLUSTER_ID,
                "-c",
                self._config,
                *arguments,
            ]
        )

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, "the broker was never started"
        return self._process.pid

    def start(self, wait: bool = True) -> None:
        assert not self.running
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        self._process = spawn([*self._java, "kafka.Kafka", self._config], self.log)
        if wait:
            self.wait_ready()

    def is_ready(self) -> bool:
        """Whether the broker has finished starting. Raises RuntimeError if it has exited."""
        with self.log.open(errors="replace") as file:
            file.seek(self._log_start)
            text = file.read()
        if not self.running:
            raise RuntimeError(f"broker {self.id} has ended:\n{text[-4000:]}")
        return "Kafka Server started" in text

    def wait_ready(self) -> None:
        wait_until(self.is_ready, f"broker {self.id} to start", 3 * DEFAULT_TIMEOUT)

    def _send_signal(self, number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(number)

    def _terminate(self, number: signal.Signals, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._send_signal(number)
        self.thaw()
        if self._process:
            self._process.wait(timeout)

    def stop(self) -> None:
        """A controlled shutdown, which moves leadership first. Kills a broker that hangs while starting."""
        try:
            self._terminate(signal.SIGTERM, DEFAULT_TIMEOUT / 3)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self._terminate(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def freeze(self) -> None:
        self._send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._send_signal(signal.SIGCONT)


class KafkaCluster(Kafka):
    """A private cluster, not yet started; `with` starts it and then removes it.

    Topics are not created automatically unless properties enable that. listeners maps names to security protocols,
    in addition to the plaintext listener that the harness uses. format_arguments are passed to kafka-storage, for
    --add-scram. The cluster's directory is created in parent.
    """

    def __init__(
        self,
        size: int = 1,
        properties: Mapping[str, object] | None = None,
        listeners: Mapping[str, str] | None = None,
        version: str = DEFAULT_VERSION,
        format_arguments: Sequence[str] = (),
        jvm: Sequence[str] = QUICK_JVM,
        parent: Path | None = None,
    ) -> None:
        java = [
            "java",
            *jvm,
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            "-cp",
            build_kafka_classpath(version),
        ]
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.version = version
        self.directory = Path(tempfile.mkdtemp(prefix="outbox-kafka-", dir=parent))
        self.nodes = [Broker(number, self.directory, java, list(protocols)) for number in range(size)]
        super().__init__(self.get_bootstrap_servers("PLAINTEXT"))

        self._format_arguments = format_arguments
        self._server_properties = {
            "process.roles": "broker,controller",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(
                f"{n.id}@{LOOPBACK}:{n.ports['CONTROLLER']}" for n in self.nodes
            ),
            "inter.broker.listener.name": "PLAINTEXT",
            "listener.security.protocol.map": ",".join(f"{name}:{each}" for name, each in protocols.items()),
            "auto.create.topics.enable": "false",
            "group.initial.rebalance.delay.ms": 0,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": size,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": size,
            "transaction.state.log.min.isr": size // 2 + 1,
            "min.insync.replicas": size // 2 + 1,
            "log.cleaner.dedupe.buffer.size": 2**21,
            # Tests send timestamps from the distant past.
            "log.retention.ms": -1,
            # A killed broker cannot register again until its session has expired.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
            **(properties or {}),
        }

    def __enter__(self) -> "KafkaCluster":
        try:
            with ThreadPoolExecutor() as pool:
                list(
                    pool.map(
                        lambda n: n.format_storage(self._server_properties, self._format_arguments),
                        self.nodes,
                    )
                )
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def get_bootstrap_servers(self, listener: str) -> str:
        """The bootstrap list of a listener."""
        return ",".join(f"{LOOPBACK}:{node.advertised[listener]}" for node in self.nodes)

    def start(self) -> None:
        """Start the brokers that are not running."""
        for node in self.nodes:
            if not node.running:
                node.start(wait=False)
        for node in self.nodes:
            node.wait_ready()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def freeze(self) -> None:
        for node in self.nodes:
            node.freeze()

    def thaw(self) -> None:
        for node in self.nodes:
            node.thaw()

    def remove(self) -> None:
        self.close()
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)
