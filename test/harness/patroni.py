"""Two PostgreSQL servers in synchronous mode under Patroni and etcd."""

import json
import shutil
import subprocess
from contextlib import ExitStack, suppress
from typing import Any
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import psutil

from harness.cache import CHECKOUT
from harness.postgres import Postgres
from harness.processes import LOOPBACK, create_server_directory, find_free_port, run, spawn
from harness.waiting import DEFAULT_TIMEOUT, wait_until

# Patroni keeps these equal on all members.
CLUSTER_WIDE_SETTINGS = ["max_prepared_transactions", "max_worker_processes"]


class Member(Postgres):
    """A server whose start() and stop() are Patroni's, and whose log has the lines of both."""

    def __init__(self, name: str, etcd: str) -> None:
        super().__init__()
        shutil.rmtree(self.data)
        self.name = name
        self._api = f"{LOOPBACK}:{find_free_port()}"
        self._config = self.directory / "patroni.yml"
        self._config.write_text(json.dumps(self._build_configuration(etcd)))

    def _build_configuration(self, etcd: str) -> dict[str, Any]:
        address = f"{LOOPBACK}:{self.port}"
        return {
            "scope": "outbox",
            "name": self.name,
            "restapi": {"listen": self._api, "connect_address": self._api},
            "etcd3": {"host": etcd},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {
                    "ttl": 20,
                    "loop_wait": 1,
                    "retry_timeout": 8,
                    "synchronous_mode": True,
                    "postgresql": {
                        "use_pg_rewind": True,
                        # pg_rewind needs the WAL back to the last checkpoint that both servers have.
                        "parameters": {"wal_keep_size": "1GB"}
                        | {name: self.settings[name] for name in CLUSTER_WIDE_SETTINGS},
                    },
                },
                "initdb": [{"auth": "trust"}, {"encoding": "UTF8"}, "data-checksums"],
            },
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self.data),
                "bin_dir": str(self.installation.get_path("bindir")),
                "pgpass": str(self.directory / "pgpass"),
                "authentication": {role: {"username": "postgres"} for role in ("superuser", "replication")},
                "basebackup": {"checkpoint": "fast"},
                "parameters": self.settings | {"unix_socket_directories": str(self.directory)},
            },
        }

    def start(self) -> "Member":
        self._process = spawn(["patroni", self._config], self.log.path, as_server=True, death_signal="TERM")
        self.wait_ready()
        return self

    def kill(self, children: bool = True) -> None:
        """SIGKILL Patroni and every server process, as in a power failure."""
        assert self._process
        self._process.kill()
        self._process.wait()
        postmaster = psutil.Process(int((self.data / "postmaster.pid").read_text().split()[0]))
        postmaster.suspend()
        for process in [*postmaster.children(), postmaster]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _shut_down(self) -> None:
        for database in self._databases.values():
            database.close()
        self.stop("smart")

    def call_api(self, path: str, body: dict[str, str] | None = None) -> bool:
        """Return whether Patroni's REST API responds with success."""
        data = json.dumps(body).encode() if body else None
        opener = build_opener(ProxyHandler({}))
        with (
            suppress(URLError, ConnectionError),
            opener.open(f"http://{self._api}/{path}", data, DEFAULT_TIMEOUT),
        ):
            return True
        return False


class PatroniCluster:
    """`with` starts it and then removes it."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        self._stack = ExitStack()

    def __enter__(self) -> "PatroniCluster":
        # test/packages.txt omits these, because only the soak tests need them.
        script = "source test/scripts/common.sh; need patroni python3-etcd etcd-server"
        run(["bash", "-ec", script], cwd=CHECKOUT)
        with ExitStack() as stack:
            etcd = _start_etcd(stack)
            for name in ("north", "south"):
                self.members.append(Member(name, etcd))
                stack.enter_context(self.members[-1])
            self.wait_synchronous()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def get_primary_dsn(self, database: str) -> str:
        """Return a connection string that selects whichever member is the primary."""
        hosts, ports = zip(*((member.host, str(member.port)) for member in self.members), strict=True)
        addresses = f"host={','.join(hosts)} port={','.join(ports)}"
        return f"{addresses} user=postgres dbname={database} target_session_attrs=read-write"

    def _wait_for_role(self, role: str) -> Member:
        return wait_until(
            lambda: next((m for m in self.members if m.call_api(role)), None), role, 3 * DEFAULT_TIMEOUT
        )

    def wait_primary(self) -> Member:
        return self._wait_for_role("primary")

    def wait_synchronous(self) -> Member:
        """The standby, once Patroni would promote it."""
        return self._wait_for_role("synchronous")

    def switch_over(self) -> None:
        standby, primary = self.wait_synchronous(), self.wait_primary()
        primary.call_api("switchover", {"leader": primary.name, "candidate": standby.name})
        wait_until(lambda: standby.call_api("primary"), "the switchover")


def _start_etcd(stack: ExitStack) -> str:
    directory = create_server_directory("etcd")
    stack.callback(shutil.rmtree, directory)
    client, peer = (f"{LOOPBACK}:{find_free_port()}" for _ in range(2))
    command = ["etcd", "--name=only", f"--data-dir={directory}/data", f"--initial-cluster=only=http://{peer}"]
    command += [f"--{use}-client-urls=http://{client}" for use in ("listen", "advertise")]
    command += [f"--{use}-peer-urls=http://{peer}" for use in ("listen", "initial-advertise")]
    process: subprocess.Popen[bytes] = spawn(command, directory / "etcd.log", as_server=True)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return client
