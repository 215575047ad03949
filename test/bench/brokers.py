"""Kafka as it runs in production, with a listener for each kind of link."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bench.programs import build_program
from harness import KafkaCluster
from harness.processes import LOOPBACK, chown_to_server, create_server_directory, find_free_port, spawn
from harness.secured_cluster import make_certificates

# As in kafka-server-start.sh.
JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35")
PROPERTIES = {
    "broker.heartbeat.interval.ms": 2000,
    "broker.session.timeout.ms": 30000,
    # Records are deleted once they are counted, and their disk space must be freed soon.
    "log.segment.bytes": 32 * 2**20,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 0,
}
# The round trip in microseconds, and megabits a second (0: no limit).
SLOW_LISTENERS = {"DISTANT": (5000, 0), "NARROW": (5000, 100)}
TMPFS, TMPFS_MIN_FREE_BYTES = Path("/dev/shm"), 8 * 2**30


@dataclass(frozen=True)
class Link:
    """The network path from a relay to a cluster. Counting and consuming always use the plaintext listener."""

    cluster: KafkaCluster
    listener: str = "PLAINTEXT"
    options: Mapping[str, object] = field(default_factory=dict)

    @property
    def brokers(self) -> str:
        if isinstance(self.cluster, LinkedBroker):
            return self.cluster.advertised[self.listener]
        return self.cluster.get_bootstrap_servers(self.listener)


def _choose_parent_directory() -> Path | None:
    """Prefer tmpfs: Kafka never waits for its disk, but one case's write-back would slow the next one's commits."""
    return TMPFS if TMPFS.is_dir() and shutil.disk_usage(TMPFS).free >= TMPFS_MIN_FREE_BYTES else None


def create_plain_cluster(size: int = 1) -> KafkaCluster:
    return KafkaCluster(size, PROPERTIES, jvm=JVM, parent=_choose_parent_directory())


class LinkedBroker(KafkaCluster):
    """One broker that can also be reached over TLS, and through each of SLOW_LISTENERS."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()
        files = create_server_directory("certificates")
        self._cleanup.callback(shutil.rmtree, files)
        make_certificates(files)
        self.tls = {"security.protocol": "ssl", "ssl.ca.location": str(chown_to_server(files) / "ca.pem")}

        keystore = {"ssl.keystore.type": "PEM", "ssl.keystore.location": files / "broker-store.pem"}
        listeners = {"TLS": "SSL"} | dict.fromkeys(SLOW_LISTENERS, "PLAINTEXT")
        super().__init__(1, PROPERTIES | keystore, listeners, jvm=JVM, parent=_choose_parent_directory())

        self.advertised = {name: self.get_bootstrap_servers(name) for name in ["PLAINTEXT", "TLS"]}
        for name, limits in SLOW_LISTENERS.items():
            port = find_free_port()
            link = spawn(
                [build_program("link"), port, self.nodes[0].ports[name], *limits], files / "link.log"
            )
            self._cleanup.callback(link.wait)
            self._cleanup.callback(link.kill)
            self.advertised[name] = f"{LOOPBACK}:{port}"
        addresses = (f"{name}://{address}" for name, address in self.advertised.items())
        self._server_properties["advertised.listeners"] = ",".join(addresses)

    def remove(self) -> None:
        super().remove()
        self._cleanup.close()
