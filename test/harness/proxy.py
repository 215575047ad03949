"""A network between the relay and Kafka that a test can cut, slow down and stall."""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from harness.kafka import Kafka
from harness.kafka_cluster import KafkaCluster
from harness.processes import LOOPBACK, find_free_port


class Network:
    """Forwards loopback ports."""

    def __init__(self) -> None:
        self.delay = 0.0  # seconds, for each chunk of data in either direction
        self.accepted = 0
        self.request_bytes = 0  # forwarded from clients to servers
        self.rewrite: Callable[[bytes], bytes] = bytes  # applied to each chunk of data in either direction
        self._is_down = False
        self._counter_lock = threading.Lock()
        self._forwarding = threading.Event()
        self._forwarding.set()
        self._listeners: list[socket.socket] = []
        self._connections: set[socket.socket] = set()

    def forward_port(self, target: int) -> int:
        """Return a new port that is forwarded to the port target."""
        port = find_free_port()
        self._listeners.append(socket.create_server((LOOPBACK, port)))
        threading.Thread(
            target=self._accept_connections, args=(self._listeners[-1], target), daemon=True
        ).start()
        return port

    def close_connections(self) -> None:
        """Close every connection. Data in flight is lost, including responses."""
        for connection in self._connections.copy():
            _shut_down_socket(connection)

    @contextmanager
    def refuse_connections(self) -> Iterator[None]:
        self._is_down = True
        self.close_connections()
        try:
            yield
        finally:
            self._is_down = False

    @contextmanager
    def add_latency(self, delay: float) -> Iterator[None]:
        self.delay = delay
        try:
            yield
        finally:
            self.delay = 0

    @contextmanager
    def stall_traffic(self) -> Iterator[None]:
        """During the block, connections stay open but forward no data."""
        self._forwarding.clear()
        try:
            yield
        finally:
            self._forwarding.set()

    def close(self) -> None:
        for listener in self._listeners:
            _shut_down_socket(listener)
            listener.close()
        self.close_connections()

    def _accept_connections(self, listener: socket.socket, target: int) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve_connection, args=(listener.accept()[0], target), daemon=True
                ).start()

    def _serve_connection(self, client: socket.socket, target: int) -> None:
        with suppress(OSError), client, socket.create_connection((LOOPBACK, target)) as server:
            self._connections |= {client, server}
            if not self._is_down:
                self.accepted += 1
                response_thread = threading.Thread(
                    target=self._copy_stream, args=(server, client), daemon=True
                )
                response_thread.start()
                self._copy_stream(client, server, is_request=True)
                response_thread.join()
            self._connections -= {client, server}

    def _copy_stream(
        self, source: socket.socket, destination: socket.socket, is_request: bool = False
    ) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if delay := self.delay:
                    time.sleep(delay)
                self._forwarding.wait()
                destination.sendall(self.rewrite(data))
                if is_request:
                    with self._counter_lock:
                        self.request_bytes += len(data)
        _shut_down_socket(source)
        _shut_down_socket(destination)


def _shut_down_socket(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class ProxiedCluster(KafkaCluster):
    """A cluster with a second listener, which is proxied by self.network. The harness itself uses the direct one.

    With proxy_replication, brokers reach each other through self.replication_network; controllers stay direct.
    """

    def __init__(
        self,
        size: int = 1,
        properties: Mapping[str, object] | None = None,
        protocol: str = "PLAINTEXT",
        proxy_replication: bool = False,
    ) -> None:
        listeners = {"PROXIED": protocol}
        if proxy_replication:
            listeners["REPLICATION"] = "PLAINTEXT"
            properties = {"inter.broker.listener.name": "REPLICATION", **(properties or {})}
        super().__init__(size, properties, listeners)
        self.network, self.replication_network = Network(), Network()
        for node in self.nodes:
            node.advertised["PROXIED"] = self.network.forward_port(node.ports["PROXIED"])
            if proxy_replication:
                node.advertised["REPLICATION"] = self.replication_network.forward_port(
                    node.ports["REPLICATION"]
                )

    def create_direct_client(self, prefix: str) -> Kafka:
        """Return a client that bypasses the proxy, for creating and reading topics."""
        return Kafka(self.brokers, prefix)

    def create_proxied_client(self, prefix: str) -> Kafka:
        """Return a client with the proxy's address, for Database.install()."""
        return Kafka(self.get_bootstrap_servers("PROXIED"), prefix)

    def remove(self) -> None:
        self.network.close()
        self.replication_network.close()
        super().remove()
