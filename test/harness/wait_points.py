"""Stopping or crashing a server process at a named point in the code: see src/util/wait_point.h."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from harness.processes import chown_to_server
from harness.server_log import ServerLog
from harness.waiting import wait_until


class WaitPoints:
    """A point applies to every process of the server, in all its databases."""

    def __init__(self, data: Path, log: ServerLog) -> None:
        self._directory = data / "outbox_points"
        self._log = log

    def arm(self, name: str, action: Literal["wait", "crash", "error"] = "wait") -> None:
        if not self._directory.exists():
            self._directory.mkdir()
            chown_to_server(self._directory)
        if action == "crash":
            self._log.expect_kill()
        (self._directory / f"{name}.reached").unlink(missing_ok=True)
        (self._directory / name).write_text(action)

    def is_reached(self, name: str) -> bool:
        """Whether a process has reached the point since it was armed."""
        return (self._directory / f"{name}.reached").exists()

    def wait(self, name: str) -> None:
        wait_until(lambda: self.is_reached(name), f"a process to reach {name}")

    def disarm_for_others(self, name: str) -> None:
        """Keep the processes that are already waiting blocked, but let later ones pass."""
        (self._directory / name).write_text("")

    def release(self, name: str) -> None:
        (self._directory / name).unlink(missing_ok=True)

    def release_all(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    @contextmanager
    def arm_temporarily(
        self, name: str, action: Literal["wait", "crash", "error"] = "wait"
    ) -> Iterator[None]:
        self.arm(name, action)
        try:
            yield
        finally:
            self.release(name)
