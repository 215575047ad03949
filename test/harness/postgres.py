"""A temporary PostgreSQL server."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import psutil
import psycopg
from psycopg.sql import SQL, Identifier

from harness.database import Database
from harness.installation import Installation, stage
from harness.processes import (
    LOOPBACK,
    Command,
    chown_to_server,
    create_server_directory,
    find_free_port,
    run,
    spawn,
)
from harness.server_log import ServerLog
from harness.wait_points import WaitPoints
from harness.waiting import DEFAULT_TIMEOUT, wait_until

Settings = Mapping[str, object]
StopMode = Literal["smart", "fast", "immediate"]

STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
DEFAULT_SETTINGS: Settings = {
    "shared_preload_libraries": "outbox",
    "listen_addresses": LOOPBACK,
    # Killing processes loses nothing that was written, synced or not.
    "fsync": "off",
    "shared_buffers": "32MB",
    "max_prepared_transactions": 50,
    "max_worker_processes": 24,
    "log_line_prefix": "%m [%p] %b %d ",
    "log_checkpoints": "off",
    "timezone": "UTC",
}


class Postgres:
    """A new cluster with the superuser postgres, not yet started; `with` starts it and then removes it."""

    def __init__(
        self,
        settings: Settings | None = None,
        installation: Installation | None = None,
        backup_of: "Postgres | None" = None,
    ) -> None:
        self.installation = installation or stage()
        self.directory = create_server_directory("postgres")
        self.data = self.directory / "data"
        self.port = find_free_port()
        self.log = ServerLog(self.directory / "server.log")
        self.points = WaitPoints(self.data, self.log)
        self.settings: dict[str, object] = {**DEFAULT_SETTINGS, **(settings or {})}
        self.variables: dict[str, str] = {}  # added to the environment of the next start()
        self._process: subprocess.Popen[bytes] | None = None
        self._databases: dict[str, Database] = {}
        self._copies: list[Postgres] = []

        if backup_of:
            backup_of.run("pg_basebackup", "--pgdata", self.data, "--checkpoint=fast", "--no-sync")
            self.points.release_all()
        else:
            shutil.copytree(self.installation.template, self.data)
            with (self.data / "postgresql.conf").open("a") as file:
                file.write("include 'harness.conf'\n")
        self._write_settings()
        chown_to_server(self.data)

    def __enter__(self) -> "Postgres":
        try:
            return self.start()
        except BaseException:
            self.remove()
            raise

    def __exit__(self, *exception: object) -> None:
        self.remove()

    @property
    def host(self) -> str:
        return LOOPBACK if self.settings["listen_addresses"] else str(self.directory)

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables with which a libpq client connects to this server."""
        return {"PGHOST": self.host, "PGPORT": str(self.port), "PGUSER": "postgres"}

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, "the server was never started"
        return self._process.pid

    def start(self) -> "Postgres":
        assert not self.running
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        command: Command = [
            "env",
            *variables,
            self.installation.get_program_path("postgres"),
            "-D",
            self.data,
        ]
        self._process = spawn(command, self.log.path, as_server=True, death_signal="QUIT")
        self.wait_ready()
        return self

    def wait_ready(self) -> None:
        """Wait until connections are accepted."""

        def is_ready() -> bool:
            if not self.running:
                raise RuntimeError(f"the server has ended:\n{self.log.text[-4000:]}")
            with suppress(psycopg.OperationalError), psycopg.connect(self.admin.dsn):
                return True
            return False

        wait_until(is_ready, "the server to accept connections")

    def stop(self, mode: StopMode = "fast", timeout: float = DEFAULT_TIMEOUT) -> None:
        for database in self._databases.values():
            database.disconnect()
        if self._process:
            self._process.send_signal(STOP_SIGNALS[mode])
            self._process.wait(timeout)

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def kill(self, children: bool = True) -> None:
        """SIGKILL the postmaster, and its children too if children is true. Wait until they have all exited."""
        assert self._process
        postmaster = psutil.Process(self.pid)
        postmaster.suspend()
        orphans = postmaster.children()
        self._process.kill()
        self._process.wait()
        for orphan in orphans if children else []:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
        wait_until(lambda: all(map(_has_ended, orphans)), "the postmaster's children to end")

    def crash(self, pid: int) -> None:
        """SIGKILL one of the server's processes, and wait for the recovery that follows."""
        assert psutil.Process(pid).ppid() == self.pid
        recoveries = self.log.text.count("reinitializing")
        self.log.expect_kill()
        os.kill(pid, signal.SIGKILL)
        self.wait_recovered(recoveries + 1)

    def wait_recovered(self, crashes: int = 1) -> None:
        """Wait until the server has recovered from `crashes` crashes of its processes."""
        wait_until(lambda: self.log.text.count("reinitializing") >= crashes, "crash recovery")
        self.wait_ready()

    def configure(self, settings: Settings) -> None:
        """Change settings (None removes one), and reload if the server runs. Some need a restart()."""
        self.settings.update(settings)
        self._write_settings()
        if self.running:
            self.reload()

    def reload(self) -> None:
        """Returns when the postmaster has read the files and signalled its children."""

        def fetch_load_time() -> object:
            with self.admin.connect() as session:
                return session.fetch_value("SELECT pg_conf_load_time()")

        before = fetch_load_time()
        os.kill(self.pid, signal.SIGHUP)
        wait_until(lambda: fetch_load_time() != before, "the reload")

    def _write_settings(self) -> None:
        settings = {"port": self.port, "unix_socket_directories": self.directory, **self.settings}
        quoted = {
            name: str(value).replace("'", "''") for name, value in settings.items() if value is not None
        }
        (self.data / "harness.conf").write_text("".join(f"{n} = '{v}'\n" for n, v in quoted.items()))

    def get_database(self, name: str) -> Database:
        """A handle on a database that exists."""
        return self._databases.setdefault(name, Database(self, name))

    @property
    def admin(self) -> Database:
        return self.get_database("postgres")

    def create_database(self, name: str = "test", options: str = "") -> Database:
        """An empty database. options follow the name in CREATE DATABASE."""
        self.admin.execute(SQL("CREATE DATABASE {} {}").format(Identifier(name), SQL(options)))
        return self.get_database(name)

    def drop_database(self, name: str) -> None:
        self.get_database(name).close()
        self.admin.execute(SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(Identifier(name)))

    def run(
        self, program: str, *arguments: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run psql, pg_dump, pgbench or the like against this server, in and as the owner of its directory."""
        command = [self.installation.get_program_path(program), *arguments]
        return run(
            command, as_server=True, cwd=self.directory, env=self.environment, input=input, check=check
        )

    def create_backup(self, settings: Settings | None = None) -> "Postgres":
        """A base backup as a server of its own, not yet started. It is removed along with this one."""
        copy = Postgres({**self.settings, **(settings or {})}, self.installation, backup_of=self)
        self._copies.append(copy)
        return copy

    def start_standby(self, name: str = "standby", settings: Settings | None = None) -> "Postgres":
        """A running standby, known to synchronous_standby_names by that name."""
        standby = self.create_backup(settings)
        standby.follow(self, name)
        streaming = "SELECT 1 FROM pg_stat_replication WHERE application_name = %s AND state = 'streaming'"
        wait_until(lambda: self.admin.fetch_rows(streaming, [name]), "the standby to stream")
        return standby

    def follow(self, primary: "Postgres", name: str = "standby") -> None:
        """Start this stopped server as a standby of primary."""
        (self.data / "standby.signal").touch()
        chown_to_server(self.data / "standby.signal")
        self.configure({"primary_conninfo": f"{primary.admin.dsn} application_name={name}"})
        self.start()

    def catch_up(self, primary: "Postgres") -> None:
        """Wait until this standby has replayed all that primary has committed, asynchronously too."""
        primary.admin.execute(
            "SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, '', '')"
        )
        target = primary.admin.fetch_value("SELECT pg_current_wal_flush_lsn()")
        self.admin.wait_for("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [target])

    def promote(self) -> None:
        assert self.admin.fetch_value("SELECT pg_promote()")

    def switch_over(self, standby: "Postgres") -> None:
        """Swap roles with standby. A clean shutdown first sends it all WAL."""
        self.stop()
        standby.promote()
        self.follow(standby)

    def upgrade(self, installation: Installation) -> "Postgres":
        """Run pg_upgrade on this stopped server, and return the new server, not yet started."""
        new = Postgres(self.settings, installation)
        self._copies.append(new)
        arguments: list[str | Path] = ["--no-sync"]
        for side, server in [("old", self), ("new", new)]:
            arguments += [
                f"--{side}-bindir",
                server.installation.get_path("bindir"),
                f"--{side}-datadir",
                server.data,
            ]
            arguments += [f"--{side}-port", str(server.port)]
        command = [installation.get_program_path("pg_upgrade"), "--username=postgres", *arguments]
        run(command, as_server=True, cwd=new.directory)
        return new

    def wait_for_process(self, backend_type: str) -> psutil.Process:
        """The first process of that type, once there is one."""
        query = "SELECT pid FROM pg_stat_activity WHERE backend_type = %s"
        return psutil.Process(self.admin.wait_for(query, [backend_type]))

    @contextmanager
    def freeze_process(self, backend_type: str) -> Iterator[None]:
        """SIGSTOP that process during this block."""
        process = self.wait_for_process(backend_type)
        process.suspend()
        try:
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def list_with_descendants(self) -> "list[Postgres]":
        """This server, and the backups and standbys that descend from it."""
        return [self, *(member for copy in self._copies for member in copy.list_with_descendants())]

    def remove(self) -> None:
        """Stop this server and its copies, and delete their files. Fails if a log shows a crash or a leak."""
        family = [server for server in self.list_with_descendants() if server.directory.exists()]
        try:
            for server in family:
                server._shut_down()
            for server in family:
                server.log.check()
        finally:
            for server in family:
                if server.running:
                    server.kill()
                shutil.rmtree(server.directory)

    def _shut_down(self) -> None:
        self.points.release_all()
        for database in self._databases.values():
            database.close()
        # Only a process that exits normally writes its coverage counts.
        self.stop("fast" if os.environ.get("OUTBOX_FLAVOUR") == "coverage" else "immediate")


def _has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    return True
