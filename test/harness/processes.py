"""Child processes that cannot outlive the harness, with their ports and directories."""

import os
import pwd
import random
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Command = Sequence[str | int | Path]

LOOPBACK = "127.0.0.1"

# The kernel signals a child when the thread that forked it exits, so one long-lived thread forks them all.
_spawner = ThreadPoolExecutor(max_workers=1)
_port_locks: list[socket.socket] = []


def _get_server_account() -> pwd.struct_passwd | None:
    """Return the account postgres if this is root, as which PostgreSQL does not run; otherwise None."""
    return pwd.getpwnam("postgres") if os.geteuid() == 0 else None


def _wrap_command(command: Command, as_server: bool, death_signal: str) -> list[str]:
    wrapper = ["setpriv", f"--pdeathsig={death_signal}"]
    if as_server and (account := _get_server_account()):
        wrapper += [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
    return wrapper + [str(argument) for argument in command]


def _build_environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """Return os.environ and extra, without the variables that select the user's cluster or configure make."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("PG", "MAKE", "MFLAGS"))
    }
    return inherited | {"LC_ALL": "C.UTF-8"} | dict(extra or {})


def run(
    command: Command,
    *,
    as_server: bool = False,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    input: str | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end and capture its output. as_server: as the account that servers run as."""
    result = subprocess.run(
        _wrap_command(command, as_server, "KILL"),
        cwd=cwd or ("/" if as_server else None),
        env=_build_environment(env),
        input=input or "",
        capture_output=True,
        text=True,
        errors="replace",
    )
    if check and result.returncode != 0:
        command_line = " ".join(map(str, command))
        raise RuntimeError(
            f"{command_line} ended with status {result.returncode}:\n{result.stdout}{result.stderr}"
        )
    return result


def spawn(
    command: Command,
    log: Path,
    *,
    as_server: bool = False,
    env: Mapping[str, str] | None = None,
    death_signal: str = "KILL",
) -> subprocess.Popen[bytes]:
    """Start a daemon in the directory of its log. It gets death_signal when this process ends in any way."""
    with log.open("ab") as output:
        return _spawner.submit(
            lambda: subprocess.Popen(
                _wrap_command(command, as_server, death_signal),
                cwd=log.parent,
                env=_build_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        ).result()


def chown_to_server(path: Path) -> Path:
    """Give a file or a directory tree to the account that servers run as."""
    if account := _get_server_account():
        for entry in [path, *path.rglob("*")]:
            os.lchown(entry, account.pw_uid, account.pw_gid)
    return path


def create_server_directory(purpose: str) -> Path:
    """A new temporary directory that servers can write to. The caller removes it."""
    # Root's TMPDIR may be inaccessible to other users.
    parent = "/tmp" if _get_server_account() else None
    return chown_to_server(Path(tempfile.mkdtemp(prefix=f"outbox-{purpose}-", dir=parent)))


def find_free_port() -> int:
    """Return a loopback port that stays reserved while its server restarts.

    It is below the kernel's ephemeral range, and an abstract socket named after it locks out other test runs until
    this process exits.
    """
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        port_lock = socket.socket(socket.AF_UNIX)
        try:
            port_lock.bind(f"\0outbox-port-{port}")
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            port_lock.close()
            continue
        _port_locks.append(port_lock)
        return port
