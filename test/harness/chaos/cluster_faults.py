"""Faults of the brokers, and of the networks to and between them."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaException

from harness.chaos.accounting import PARTITIONS
from harness.chaos.active_faults import ActiveFaults
from harness.chaos.workload import RELAY_USER
from harness.kafka_cluster import Broker
from harness.proxy import ProxiedCluster
from harness.quotas import set_producer_quota
from harness.waiting import DEFAULT_TIMEOUT, wait_until

BROKER_PROPERTIES = {
    "listener.name.proxied.sasl.enabled.mechanisms": "PLAIN",
    "listener.name.proxied.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain.PlainLoginModule"
    ' required user_relay="relay-password";',
    "super.users": "User:ANONYMOUS",
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "auto.leader.rebalance.enable": "false",
    # A run without auto-creation sets the client's allow.auto.create.topics, so that all runs share a cluster.
    "auto.create.topics.enable": "true",
    "num.partitions": PARTITIONS,
    "default.replication.factor": 3,
    "replica.lag.time.max.ms": 5000,
    # By default a client may send 10 seconds' worth of its quota at once.
    "quota.window.num": 2,
    # By default a transaction can outlive its timeout by 10 seconds.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
}


def create_cluster() -> ProxiedCluster:
    return ProxiedCluster(3, BROKER_PROPERTIES, "SASL_PLAINTEXT", proxy_replication=True)


def get_ready_port(cluster: ProxiedCluster) -> int:
    return next(node for node in cluster.nodes if node.running and node.is_ready()).ports["PLAINTEXT"]


def retry_admin_request(cluster: ProxiedCluster, request: Callable[[], object]) -> None:
    """Retry request until it reaches a controller. Frozen brokers are resumed first, or they would not respond."""

    def try_request() -> bool:
        try:
            request()
        except (KafkaException, OSError) as error:
            print(f"    {error}")
            # The client would go on waiting for a controller that has been killed.
            cluster.close()
            return False
        return True

    cluster.thaw()
    wait_until(try_request, "the cluster to accept a request", 3 * DEFAULT_TIMEOUT)


@contextmanager
def limit_relay_rate(cluster: ProxiedCluster, bytes_per_second: int) -> Iterator[None]:
    """All relays together get this quota on each broker."""

    def set_quota(rate: int | None) -> None:
        retry_admin_request(
            cluster, lambda: set_producer_quota(get_ready_port(cluster), "user", RELAY_USER, rate)
        )

    set_quota(bytes_per_second)
    yield
    set_quota(None)


class ClusterFaults:
    def __init__(self, cluster: ProxiedCluster, active: ActiveFaults, rng: random.Random) -> None:
        self._cluster, self._active, self._random = cluster, active, rng
        self._starting_broker: Broker | None = None

    def _choose_broker(self) -> Broker:
        """Only one broker is down at a time, so that the others keep a quorum."""
        self._active.end("broker")
        node = self._random.choice(self._cluster.nodes)
        return (
            self._starting_broker if self._starting_broker and not self._starting_broker.is_ready() else node
        )

    @contextmanager
    def _stop_broker_temporarily(self, node: Broker, stop: Callable[[], None]) -> Iterator[None]:
        stop()
        yield
        node.start(wait=False)
        self._starting_broker = node

    @contextmanager
    def _freeze_broker_temporarily(self, node: Broker) -> Iterator[None]:
        node.freeze()
        yield
        node.thaw()

    def kill_broker(self) -> None:
        node = self._choose_broker()
        self._active.begin("broker", self._stop_broker_temporarily(node, node.kill))

    def stop_broker(self) -> None:
        node = self._choose_broker()
        self._active.begin("broker", self._stop_broker_temporarily(node, node.stop))

    def freeze_broker(self) -> None:
        self._active.begin("broker", self._freeze_broker_temporarily(self._choose_broker()))

    def stall_replication(self) -> None:
        """The longer stalls outlast replica.lag.time.max.ms."""
        stall = self._cluster.replication_network.stall_traffic()
        self._active.begin("replication", stall, self._random.randint(1, 6))

    def set_quota(self) -> None:
        rate = self._random.choice([30_000, 100_000, 300_000])
        self._active.begin("quota", limit_relay_rate(self._cluster, rate), self._random.randint(2, 6))

    def cut_connections(self) -> None:
        """Add latency first, so that requests are in flight when the connections close."""
        self._active.end("latency")
        with self._cluster.network.add_latency(0.05):
            time.sleep(0.15)
            self._cluster.network.close_connections()

    def delay_round_trips(self) -> None:
        """By 100 ms."""
        self._active.begin("latency", self._cluster.network.add_latency(0.05))

    def take_network_down(self) -> None:
        self._active.begin("network", self._cluster.network.refuse_connections(), duration=1)
